"""Says whether a constraint would leave a pod with no node, when it had one without it."""

from webhook.budget import spend
from webhook.formats.digest import NodeSummary
from webhook.kube.constraints import constrained_labels, is_satisfiable, sole_node, topology_keys
from webhook.kube.nodes import NodePool, pools_having
from webhook.kube.pod import PodSpec
from webhook.kube.selectors import required_terms
from webhook.shaping.input import PodInput
from webhook.shaping.placement.affinity import with_volumes
from webhook.shaping.poolindex import index_of, pools_in

_CONTRADICTS = "no node could meet it together with the pod's other constraints"


def why_stranded(pod: PodInput, before: PodSpec, after: PodSpec, known: NodeSummary | None) -> str | None:
    """Says why the change from one spec to the other would strand the pod, if it would.

    A pod that no node suits today may get one from an autoscaler, so that alone is no cause. But nothing can
    move a bound volume, or the one node that a pod names.
    """
    spend(8)
    if not is_satisfiable(after):
        return _CONTRADICTS if is_satisfiable(before) else None
    if _asks_of_nodes(before) == _asks_of_nodes(after):
        return None
    old, new = with_volumes(before, pod.volume_terms), with_volumes(after, pod.volume_terms)
    if not ((node := sole_node(old)) or pod.volume_terms):
        return None
    where = "the nodes that reach its volume" if pod.volume_terms else "the node that it names"
    cause = f"{where} may not meet it"
    if not is_satisfiable(new):
        return cause if is_satisfiable(old) else None
    if not (known and known.pools):
        return cause if node and pod.volume_terms else None

    def meeting(spec: PodSpec) -> list[NodePool]:
        return pools_in(index_of(known).selected(spec, topology_keys(spec)), known.pools)

    reachable = pools_having([node] if node else [], meeting(old))
    suitable = {*map(id, reachable)}.intersection(map(id, meeting(new)))
    # A label with a value for each node is not in the summary, so the node may be in any of these pools.
    if node or known.vague & (constrained_labels(old) - constrained_labels(before)):
        return cause if len(suitable) < len({*map(id, reachable)}) else None
    return cause if reachable and not suitable and meeting(after) else None


def _asks_of_nodes(spec: PodSpec) -> object:
    return spec.node_selector, required_terms(spec.affinity), topology_keys(spec)
