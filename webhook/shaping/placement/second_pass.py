"""Judges the placement of an earlier pass again, and takes back what now harms the pod.

Later webhooks, such as the Spark operator's, add selectors, affinity, volumes and gates after ours. Those
count as the pod's own. Once our constraints are gone, `place` adds again whatever still goes with them.
"""

from msgspec.structs import replace

from webhook.formats import contract
from webhook.formats.digest import NodeSummary
from webhook.formats.placement import PlacementRecord, node_constraints, read_record
from webhook.kube.constraints import is_satisfiable, repeats_a_spread
from webhook.kube.pod import PodSpec
from webhook.notes import Notes, Reason
from webhook.policy.merge import MergedRules
from webhook.shaping import patch
from webhook.shaping.decision import Draft
from webhook.shaping.input import PodInput
from webhook.shaping.memory.limits import new_objection, quota_objections
from webhook.shaping.placement.affinity import with_volumes
from webhook.shaping.placement.stranding import why_stranded
from webhook.shaping.placement.tiers import usable_tiers
from webhook.shaping.placement.zone import risk_of_requiring


def as_unplaced(pod: PodInput) -> PodInput:
    """Returns the pod without the constraints of an earlier pass."""
    annotation = pod.annotation(contract.PLACEMENT)
    return replace(pod, spec=read_record(annotation).without(pod.spec)) if annotation else pod


def quota_objection(pod: PodInput, before: PodSpec, after: PodSpec, draft: Draft) -> str | None:
    """Says why a quota would refuse the pod for the change from one affinity to another, if one would."""
    if not (pod.quotas and draft.memory):
        return None
    old, new = (quota_objections(replace(pod, spec=each), draft.memory) for each in (before, after))
    return new_objection(old, new)


def rules_by_size(rules: MergedRules) -> list[str]:
    """Returns the names of the placing rules that would not match the pod at every size."""
    return [
        rule.name
        for rule in rules.rules
        if rule.placement and any(block.memory for block in (rule.match, *rule.exclude))
    ]


def take_back(
    pod: PodInput, record: PlacementRecord, rules: MergedRules, draft: Draft, known: NodeSummary | None
) -> PlacementRecord:
    """Removes all of our constraints if they now harm the pod, and returns the record to go on with."""
    spec, own, rule = draft.spec, record.without(draft.spec), rules.rule_of("placement")
    is_in_doubt = record.pinned_with not in ("", node_constraints(own))
    if spec.node_name and not pod.is_pinned and own != spec:
        cause = "the pod has been given a nodeName, and that node may not meet it"
    elif is_in_doubt:
        cause = "the pod has been given other node constraints since it was pinned"
    elif record.by_size != rules_by_size(rules):
        cause = "the pod's size has changed, and with it the rules that place it"
    elif pod.annotation(contract.TIERS) and own != spec and _has_lost_its_tiers(rules, own):
        cause = "the pod has been given constraints that rule its tiers out"
    elif record.in_zone and (risk := risk_of_requiring(pod, own)):
        cause = f"the pod has changed, and {risk}"
    elif repeats_a_spread(spec) and not repeats_a_spread(own):
        cause = "the pod has been given its own spread over the same topology"
    elif own != spec and not record.pinned_with and why_stranded(pod, own, spec, known):
        cause = "the pod has been given constraints or a volume that contradict it"
    elif not is_satisfiable(with_volumes(spec, pod.volume_terms)) and is_satisfiable(
        with_volumes(own, pod.volume_terms)
    ):
        cause = "the pod has been given constraints or a volume that rule its node out"
    elif not (cause := quota_objection(pod, own, spec, draft) or ""):
        return record
    draft.warn(Reason.TAKEN_BACK, f"an earlier placement is taken back: {cause}", rule)
    if own != spec:
        text = "the selector, affinity and spread that podshaper added are removed"
        draft.change(Reason.TAKEN_BACK, text, rule, _ops(spec, own))
        draft.spec = own
    return PlacementRecord(1, in_doubt=record.in_doubt or is_in_doubt)


def _has_lost_its_tiers(rules: MergedRules, own: PodSpec) -> bool:
    tiers = rules.placement.tiers if rules.placement else ()
    return bool(tiers) and not usable_tiers(tiers, own, own, "", Notes())


def _ops(spec: PodSpec, own: PodSpec) -> list[patch.Op]:
    """Returns the operations that turn one spec's constraints into the other's, which has fewer."""
    selector = own.node_selector or {}
    changes: dict[str, object] = {
        patch.child("/spec/nodeSelector", key): selector.get(key)
        for key, value in (spec.node_selector or {}).items()
        if selector.get(key) != value
    }
    if own.affinity != spec.affinity:
        changes["/spec/affinity"] = own.affinity
    if own.topology_spread_constraints != spec.topology_spread_constraints:
        changes["/spec/topologySpreadConstraints"] = own.topology_spread_constraints
    return [patch.remove(at) if value is None else patch.add(at, value) for at, value in changes.items()]
