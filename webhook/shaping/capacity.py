"""Says whether a shaped pod can ever fit its nodes and quotas, and what it claims there."""

from functools import partial

from msgspec.structs import replace

from webhook.budget import spend
from webhook.formats import contract
from webhook.formats.digest import NodeSummary
from webhook.kube.constraints import allowed_values, named_nodes
from webhook.kube.nodes import ANY_CPU, NodePool, may_have, pools_having
from webhook.kube.pod import PodSpec
from webhook.kube.quantity import LARGEST, format_cores
from webhook.kube.resources import PodRequests
from webhook.notes import Reason
from webhook.policy.merge import MergedRules
from webhook.shaping.decision import Draft
from webhook.shaping.input import PodInput
from webhook.shaping.memory import limits
from webhook.shaping.memory.plan import MemoryPlan
from webhook.shaping.placement.affinity import with_volumes
from webhook.shaping.poolindex import index_of, pools_in
from webhook.shaping.room import Claim

_NO_NODE = "no node or node shape suits its selector, affinity and tolerations"
_KARPENTER_POOL = "karpenter.sh/nodepool"  # Karpenter adds a node like these for a pod that finds no room.
_MOST_NAMED = 64


def check_capacity(
    pod: PodInput, rules: MergedRules, memory: MemoryPlan, draft: Draft, nodes: NodeSummary | None
) -> None:
    """Warns of, or denies, a pod that can never fit, if a rule has `capacity`."""
    if rules.capacity is None:
        return
    pools = usable_pools(pod, draft, rules, nodes)
    rule = rules.rule_of("capacity", "action") or rules.rule_of("capacity")
    object_to = draft.deny if rules.capacity.action == "deny" else draft.warn
    for objection in limits.quota_objections(_with_its_cpu(memory, pod), memory.after):
        if objection.excess:
            object_to(Reason.NEVER_FITS, f"the pod can never fit: {objection.text}", rule)
    requests = pod.requests(draft.request_bytes)
    asks = f"it asks for {_show(requests)}"
    if pod.is_daemon:
        draft.keep(Reason.CAPACITY, "not held against nodes: a DaemonSet's pod belongs to one", rule)
    elif pools is None:
        draft.keep(Reason.CAPACITY, "not held against nodes: only a running controller knows them", rule)
    elif any(pool.holds(requests) for pool in pools):
        draft.keep(Reason.CAPACITY, f"the pod can fit: {asks}", rule)
    else:
        largest = max(pools, key=lambda pool: pool.memory, default=None)
        has = f"the largest node that it may use has {_show(largest)}" if largest else _NO_NODE
        if pod.controller_is_live:
            object_to(Reason.NEVER_FITS, f"the pod can never fit: {asks}, and {has}", rule)
        else:
            draft.warn(Reason.NEVER_FITS, f"the pod may never fit: {asks}, and when last seen {has}", rule)


def claim_of(
    pod: PodInput, rules: MergedRules, memory: MemoryPlan, draft: Draft, nodes: NodeSummary | None
) -> Claim | None:
    """Returns what the pod takes of its quotas and the nodes, if any are known."""
    if not (pod.quotas or nodes):
        return None
    came, requests = memory.came, pod.requests(draft.request_bytes)
    unraised = {each[:2]: each.amount for each in limits.quota_charges(memory.pod, came)}
    has_failed = any(each.following and each.following.answers_fault for each in memory.needs)
    is_refused = bool(pod.quotas or pod.ranges) and (
        limits.refusal(memory.pod, came) is not None or limits.lacks_stated_memory(memory.pod, came)
    )
    charges = limits.quota_charges(_with_its_cpu(memory, pod), memory.after)
    claim = Claim(
        limits.pod_total(memory.pod, came),
        limits.pod_total(pod, memory.before),
        memory.total,
        requests,
        tuple((each, unraised.get(each[:2], 0)) for each in charges),
        pinned=draft.pinned,
        has_siblings=pod.has_owner,
        is_urgent=has_failed or is_refused,
        is_counted=bool(memory.records.containers or pod.annotation(contract.CPU)),
        raised_cpu=max(0, requests.cpu - memory.pod.requests(0).cpu) if draft.cpu_needs else 0,
        added_cpu=draft.added_cpu,
    )
    # A listed node that cannot take the raised pod is passed over, and a refused pod has nothing to lose.
    if not nodes or draft.pinned or is_refused:
        return claim
    spec = with_volumes(draft.spec, pod.volume_terms)
    own = () if pod.is_stored else (spec.node_name,) if spec.node_name else named_nodes(spec)[:_MOST_NAMED]
    usable = pools_having(own, usable_pools(pod, draft, rules, nodes) or [])
    pools = [each for each in usable if requests.cpu - claim.raised_cpu <= each.cpu]
    largest = max((each.memory for each in pools), default=0)
    denies = rules.capacity and rules.capacity.action == "deny" and pod.controller_is_live
    if denies and any(each.need > largest - requests.memory + each.request for each in memory.needs):
        return claim  # The rule wants a pod denied, and not left as it came, if no node holds what it needs.
    if not pools:  # Its nodes are yet to come. We take them to be no larger than any that the cluster has.
        largest = max((each.memory for each in nodes.pools), default=0)
        cpu = max((each.cpu for each in nodes.pools), default=LARGEST)
        return replace(claim, largest=largest, addable=largest, most_cpu=cpu, addable_cpu=cpu)
    places = {id(each): index for index, each in enumerate(nodes.pools)}
    is_confined = bool(own or allowed_values(spec, nodes.vague))
    addable = [each for each in pools if id(each) not in places or _KARPENTER_POOL in each.labels]
    addable = [] if is_confined else addable

    def most_cpu(among: list[NodePool]) -> int:
        return max((each.cpu for each in among if each.memory >= requests.memory), default=0)

    return replace(
        claim,
        pools=tuple([places[id(each)] for each in pools if id(each) in places]),
        largest=largest,
        addable=max((each.memory for each in addable), default=0),
        most_cpu=most_cpu(pools) if claim.raised_cpu else LARGEST,
        addable_cpu=most_cpu(addable) if claim.raised_cpu else LARGEST,
        own_nodes=tuple(own),
        is_confined=is_confined,
    )


def _with_its_cpu(memory: MemoryPlan, sized: PodInput) -> PodInput:
    """Returns the pod whose memory was planned, which has its owner's CPU, with the CPU that it gets."""
    return replace(memory.pod, containers=sized.containers)


def usable_pools(
    pod: PodInput, draft: Draft, rules: MergedRules, nodes: NodeSummary | None
) -> list[NodePool] | None:
    """Returns the pools and node shapes that a pod may use as it is placed, or None if no node is known."""
    if nodes is None or not nodes.pools:
        return None
    spec = with_volumes(draft.with_all_tiers(draft.spec), pod.volume_terms)
    names = (spec.node_name,) if spec.node_name else draft.nodes
    named = [pool for name in names if isinstance(pool := nodes.named.get(name), NodePool)]
    if named:
        return named

    def admits(shape: NodePool) -> bool:
        is_tolerated = bool(names) or shape.tolerated(spec)
        return is_tolerated and shape.selected(spec, partial(may_have, shape.labels))

    index = index_of(nodes)
    pools = pools_in(index.selected(spec) & (-1 if names else index.tolerated(spec)), nodes.pools)
    listed = rules.capacity.node_shapes if rules.capacity else ()
    spend(2 * len(listed) + len(pools) // 4)  # That also pays for what is done with each.
    return [*pools, *filter(admits, (each.as_pool() for each in listed))]


def why_unusable(name: str, nodes: NodeSummary, spec: PodSpec, requests: PodRequests) -> str | None:
    """Says why the kubelet of a listed node would not run the pod. A node that is not known may run it."""
    node = nodes.named.get(name)
    if not isinstance(node, NodePool):
        return node
    if not node.selected(spec, lambda _: False, name):
        return "does not meet the pod's selector or affinity"
    if not node.tolerated(spec, ("NoExecute",)):
        return "has a NoExecute taint that the pod does not tolerate"
    return None if node.holds(requests) else f"has only {_show(node)}"


def _show(amounts: PodRequests | NodePool) -> str:
    mebibytes = amounts.memory >> 20
    size = f"{mebibytes}Mi ({round(mebibytes / 1024, 1):g}Gi)"
    return size if amounts.cpu in (0, ANY_CPU) else f"{size} and {format_cores(amounts.cpu)}"
