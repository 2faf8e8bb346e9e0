"""Applies `placement.nearDriver`, which keeps a Spark app's executors in its driver's zone."""

from collections.abc import Sequence

from msgspec.structs import replace

from webhook.budget import spend
from webhook.engines.spark import labels as spark
from webhook.formats.digest import NodeSummary
from webhook.kube.constraints import constrained_labels, topology_keys
from webhook.kube.nodes import NodePool
from webhook.kube.pod import PodSpec
from webhook.policy.scheduling import Affinity, LabelSelector, PodAffinity, PodTerm, PreferredPodTerm
from webhook.policy.schema import Tier
from webhook.shaping.input import PodInput
from webhook.shaping.poolindex import index_of, pools_in

ZONE = "topology.kubernetes.io/zone"

_VIRTUAL_TAINTS = ("virtual-kubelet.io/", "azure.com/aci", "eks.amazonaws.com/compute-type")


def near_driver(app: str, *, is_required: bool) -> Affinity:
    """Returns the affinity for an executor of this app.

    A required term selects any pod of the app, and so the executor itself. The scheduler lets such a pod go
    to any zone while no other is in one. A job whose driver is no pod, or has no zone, therefore still
    starts, and its executors follow the first.
    """
    if is_required:
        return Affinity(pod_affinity=PodAffinity(required=(PodTerm(ZONE, LabelSelector({spark.APP: app})),)))
    driver = LabelSelector({spark.APP: app, spark.ROLE: spark.DRIVER})
    return Affinity(pod_affinity=PodAffinity(preferred=(PreferredPodTerm(100, PodTerm(ZONE, driver)),)))


def risk_of_requiring(
    pod: PodInput, spec: PodSpec, tiers: Sequence[Tier] = (), known: NodeSummary | None = None
) -> str | None:
    """Says why a pod could be stranded if it required its driver's zone, if it could.

    `spec` must lack our own term, and have the tolerations of the tiers that open later.
    """
    selector = spec.node_selector or {}
    is_virtual = any(each.key.startswith(_VIRTUAL_TAINTS) for each in spec.tolerations or ())
    selectors = selector, *(each.node_selector for each in tiers)
    if is_virtual or any(each.get("type") == "virtual-kubelet" for each in selectors):
        return "it may run on a virtual node"
    if ZONE in constrained_labels(spec) | topology_keys(spec):
        return "its other constraints have a say in its zone"
    if pod.has_claim:
        return "its volume may be in another zone"
    if not known or ZONE in known.vague:
        return None
    usable: set[str] = set()
    for part in [each.node_selector for each in tiers] or [{}]:
        within, index = replace(spec, node_selector=selector | part), index_of(known)
        pools = pools_in(index.selected(within) & index.tolerated(within), known.pools)
        if pools and not _zones(pools):
            return "it may have to run on nodes that have no zone"
        usable |= _zones(pools)
    if usable and usable != _zones(known.pools):
        return "its driver may be in a zone that has no node for it"
    return None


def _zones(pools: Sequence[NodePool]) -> set[str]:
    spend(len(pools) // 10)
    return {each.labels[ZONE] for each in pools if ZONE in each.labels}
