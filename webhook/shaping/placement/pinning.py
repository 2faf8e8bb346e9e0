"""Pins a pod to one of a rule's nodes: by `nodeName`, which skips the scheduler, or by affinity.

The kubelet fails a pod that its node does not suit, and controllers then replace that pod for ever. So a
pod is pinned only where we know of no reason against it.
"""

from msgspec.structs import replace

from webhook.budget import spend
from webhook.formats import contract
from webhook.formats.digest import NodeSummary
from webhook.kube.constraints import is_satisfiable, topology_keys
from webhook.kube.names import quoted
from webhook.kube.nodes import NodePool
from webhook.kube.pod import PodSpec
from webhook.notes import Note, Reason
from webhook.policy.merge import MergedRules
from webhook.policy.schema import Placement
from webhook.shaping import patch
from webhook.shaping.capacity import why_unusable
from webhook.shaping.decision import Draft
from webhook.shaping.input import PodInput

_NODE_NAME = "/spec/nodeName"
_RECORD = patch.child("/metadata/annotations", contract.NODE)
_NO_NODES = NodeSummary("")


def pin_ops(node: str) -> tuple[patch.Op, patch.Op]:
    """Returns the operations that send a pod to a node, and that record that we did."""
    return patch.add(_NODE_NAME, node), patch.add(_RECORD, node)


def listing(nodes: tuple[str, ...]) -> str:
    """Returns a rule's nodes as a note names them."""
    more = f" and {len(nodes) - 3} more" if len(nodes) > 3 else ""
    return nodes[0] if len(nodes) == 1 else f"one of {', '.join(nodes[:3])}{more}"


def scheduler_need(pod: PodInput, draft: Draft) -> Note | None:
    """Says why a pod cannot do without the scheduler, and so cannot have a `nodeName`, if it cannot."""
    spec = draft.spec
    if spec.scheduling_gates or draft.scheduler:
        return Note("kept", Reason.NEEDS_SCHEDULER, "a scheduling gate or a queue")
    if pod.has_claim:
        return Note("warning", Reason.VOLUME_CLAIM, "a volume claim, which only the scheduler may bind")
    limits = [name for each in pod.containers if each.resources for name in each.resources.limits or ()]
    spend((len(pod.containers) + len(limits)) // 4)
    if spec.resource_claims or any("/" in name or name.startswith("hugepages-") for name in limits):
        need = "devices or huge pages, which the scheduler allocates"
    elif pod.has_host_port:
        need = "a host port, which the scheduler allocates"
    elif spec.scheduler_name not in ("", "default-scheduler"):
        need = "a scheduler of its own"
    else:
        return None
    return Note("warning", Reason.NEEDS_SCHEDULER, need)


def unpin_if_unsuited(pod: PodInput, rule: str, draft: Draft, known: NodeSummary | None) -> None:
    """Removes the `nodeName` of an earlier pass if the pod has since been given what rules it out."""
    node, spec = draft.spec.node_name, draft.spec
    if need := scheduler_need(pod, draft):
        unpin(pod, f"the pod has since been given {need.text}", rule, draft)
    elif known and (cause := why_unusable(node, known, spec, pod.requests(draft.request_bytes))):
        unpin(pod, f"that node {cause}", rule, draft)


def keeps_own_node(
    pod: PodInput, placement: Placement, rules: MergedRules, draft: Draft, *, can_pin: bool
) -> bool:
    """Says whether the `nodeName` that a pod came with stands, and removes it from the pod if it does not."""
    own, nodes, rule = pod.spec.node_name, placement.node_name, rules.rule_of("placement", "node_name")
    is_elsewhere = bool(nodes) and own not in nodes
    if is_elsewhere and "nodeName" in placement.override and can_pin:
        unpin(pod, "the rule overrides it", rules.rule_of("placement", "override"), draft)
        return False
    if is_elsewhere:
        text = f"not pinned to {listing(nodes)}: the pod has its own nodeName {quoted(own)}"
        draft.warn(Reason.CONFLICT, text, rule)
    else:
        draft.keep(Reason.OWN_NODE, f"the pod stays on node {quoted(own)}, so it gets only tolerations")
    return True


def unpin(pod: PodInput, why: str, rule: str, draft: Draft) -> None:
    draft.spec = replace(draft.spec, node_name="")
    ops = [patch.remove(_NODE_NAME)]
    if pod.annotation(contract.NODE) is not None:
        ops.append(patch.remove(_RECORD))
    draft.change(Reason.NODE, f"nodeName {quoted(pod.spec.node_name)} is removed: {why}", rule, ops)


def usable_nodes(
    pod: PodInput,
    spec: PodSpec,
    nodes: tuple[str, ...],
    rules: MergedRules,
    draft: Draft,
    known: NodeSummary | None,
    *,
    in_doubt: bool,
) -> tuple[str, ...]:
    """Returns those of the nodes that can take a pod with this spec, and notes why the others cannot.

    If the pod's constraints are `in_doubt`, a node that the controller has not described is not used.
    """
    rule, known = rules.rule_of("placement", "node_name"), known or _NO_NODES
    described = [known.named.get(name) for name in nodes]
    spend(2 * len(nodes))
    requests = pod.requests(draft.request_bytes)
    waits = bool(rules.placement and rules.placement.pin_by == "affinity")
    is_scheduled = scheduler_need(pod, draft) is not None
    keys = topology_keys(spec)

    def why_not(name: str, node: NodePool | str | None) -> str | None:
        if isinstance(node, NodePool):
            is_met = node.selected(spec, lambda _: False, name)
        else:
            is_met = is_satisfiable(spec, name)
        if not is_met:
            return "does not meet the pod's selector or affinity"
        if in_doubt and not isinstance(node, NodePool):
            unknown = "reach its volume" if pod.volume_terms else "meet what a later webhook has added"
            return node or f"is not known to {unknown}"
        if (waits or is_scheduled) and isinstance(node, NodePool) and (lacking := keys - node.labels.keys()):
            return f"lacks the label {quoted(min(lacking))}, by which the pod is spread or kept near others"
        if waits:  # The rule wants the pod to wait for a node that is full, tainted or away.
            return None
        if is_scheduled and isinstance(node, NodePool) and not node.tolerated(spec):
            return "has a taint that the pod does not tolerate"
        cause = why_unusable(name, known, spec, requests)
        return cause or ("has no room for the pod now" if name in pod.room.full else None)

    causes = dict(zip(nodes, map(why_not, nodes, described), strict=True))
    usable = tuple(name for name, cause in causes.items() if not cause)
    skipped = "; ".join([f"{name} {cause}" for name, cause in causes.items() if cause][:3])
    if not usable:
        text = f"no listed node can take the pod, so it goes to the scheduler: {skipped}"
        draft.warn(Reason.NO_NODE, text, rule)
    elif skipped:
        draft.keep(Reason.NO_NODE, f"passed over: {skipped}", rule)
    return usable
