"""Applies `placement.tiers`: a pod may run in any of them, and prefers them in order.

A pod's required affinity can never be widened, but tolerations can be added at any time. So the affinity
allows every tier from the start, and a tier that must be waited for is kept closed only by its taint.
"""

from collections.abc import Sequence
from itertools import islice, product

from msgspec.structs import replace

from webhook.formats import contract
from webhook.formats.digest import NodeSummary
from webhook.formats.tiers import PodTier, TierRecord, read_tiers
from webhook.kube.constraints import is_satisfiable
from webhook.kube.pod import PodSpec
from webhook.kube.selectors import required_terms
from webhook.notes import Notes, Reason
from webhook.policy.scheduling import (
    Affinity,
    NodeAffinity,
    NodeRequirement,
    NodeTerm,
    NodeTerms,
    PreferredNodeTerm,
)
from webhook.policy.schema import Tier
from webhook.shaping import patch
from webhook.shaping.decision import Draft
from webhook.shaping.input import PodInput
from webhook.shaping.placement.affinity import with_affinity
from webhook.shaping.placement.tolerations import add_tolerations
from webhook.shaping.poolindex import index_of

_MOST_TERMS = 32
_HEAVIEST = 100

# Karpenter takes the heaviest preference for a requirement while it tries a pod's required terms in turn, and
# gives preferences up only at the last term. Were the first tier's the heaviest, it would rule out every tier
# between the two. An empty preference rules out nothing, and the scheduler ignores it.
_NO_PREFERENCE = PreferredNodeTerm(_HEAVIEST, NodeTerm())


def usable_tiers(tiers: Sequence[Tier], spec: PodSpec, own: PodSpec, rule: str, notes: Notes) -> list[Tier]:
    """Returns the tiers that go with a spec. `own` has only the constraints that the pod's owner chose."""
    usable = []
    for tier in tiers:
        if not tier.node_selector or is_satisfiable(with_affinity(spec, _requiring([tier]))):
            usable.append(tier)
        else:
            text = f"tier {tier.name} is left out: the pod's other constraints rule it out"
            notes.keep(Reason.TIER, text, rule)
    if any(not each.after for each in tiers) and all(each.after for each in usable):
        # A pod that has asked for some other pool must not be left with the overflow as its only choice.
        usable = [each for each in usable if _is_asked_for(each, own)]
    if not usable:
        text = "no tier is applied: the pod's other constraints ask for other nodes"
        notes.warn(Reason.CONFLICT, text, rule)
    return usable


def _is_asked_for(tier: Tier, spec: PodSpec) -> bool:
    """Says whether a spec already allows no node outside a tier."""
    outside = (Affinity(NodeAffinity(NodeTerms((term,)))) for term in _outside([tier]))
    return not any(is_satisfiable(with_affinity(spec, each)) for each in outside)


def _outside(tiers: Sequence[Tier]) -> list[NodeTerm]:
    """Returns terms of which a node meets one if it is in none of these tiers."""
    selectors = [each.node_selector.items() for each in tiers if each.node_selector]
    picks = islice(product(*selectors), _MOST_TERMS) if selectors else ()
    return [NodeTerm(tuple(NodeRequirement(key, "NotIn", (value,)) for key, value in each)) for each in picks]


def as_recorded(usable: list[Tier], tiers: Sequence[Tier], pod: PodInput) -> list[Tier]:
    """Returns an earlier pass's tiers if they include these, so that its affinity need not change."""
    record = read_tiers(pod.annotation(contract.TIERS))
    earlier = [each for each in tiers if record and recorded(each) in record.tiers]
    return earlier if usable and all(each in earlier for each in usable) else usable


def affinity_for(tiers: Sequence[Tier], spec: PodSpec) -> Affinity:
    """Returns the affinity to add to a spec, which allows all of these tiers and prefers them in order.

    The scheduler scales the best node's score to 100, so it is the ratios of the weights that must outweigh
    its taste for empty nodes. They therefore fall geometrically, to 1.
    """
    required = _requiring(tiers).node_affinity if all(each.node_selector for each in tiers) else None
    if len(tiers) == 1:
        return Affinity(required or NodeAffinity())
    has_alternatives = required or len(required_terms(spec.affinity)) > 1
    preferred, top = ([_NO_PREFERENCE], _HEAVIEST - 1) if has_alternatives else ([], _HEAVIEST)
    for index, tier in enumerate(tiers):
        # A tier with no selector is every node but those of the later tiers.
        terms = [_term(tier)] if tier.node_selector else _outside(tiers[index + 1 :])
        preferred += [PreferredNodeTerm(round(top ** (1 - index / (len(tiers) - 1))), each) for each in terms]
    return Affinity(replace(required or NodeAffinity(), preferred=tuple(preferred)))


def _term(tier: Tier) -> NodeTerm:
    return NodeTerm(tuple(NodeRequirement(key, "In", (value,)) for key, value in tier.node_selector.items()))


def _requiring(tiers: Sequence[Tier]) -> Affinity:
    return Affinity(NodeAffinity(NodeTerms(tuple(map(_term, tiers)))))


def open_tiers(
    pod: PodInput, tiers: Sequence[Tier], rule: str, draft: Draft, known: NodeSummary | None
) -> None:
    """Adds the tolerations of the tiers that need no wait, or of all if no controller could add the rest."""
    add_tolerations([(rule, each) for tier in tiers if not tier.after for each in tier.tolerations], draft)
    for tier in (each for each in tiers if each.after):
        title = f"tier {tier.name}"
        if not (lacking := recorded(tier).lacking(draft.spec.tolerations)):
            if recorded(tier).lacking(pod.spec.tolerations):
                draft.warn(Reason.TIER, f"{title} is open at once: a rule gives its tolerations", rule)
            else:
                draft.keep(Reason.TIER, f"{title} is open: the pod has its tolerations already", rule)
        elif "/" in rule and any(each in pod.unopened for each in lacking):
            why = "no central tier with `after` has its tolerations in this namespace"
            draft.warn(Reason.TEAM_POLICY, f"{title} is opened at once: {why}", rule)
            add_tolerations([(rule, each) for each in tier.tolerations], draft)
        elif pod.is_stored or (pod.controller_is_live and pod.controller_can_release):
            draft.later_tolerations += tuple(lacking)
            text = f"{title} opens once the pod has been unschedulable for {tier.after}s"
            draft.keep(Reason.TIER, text, rule)
            if known and _has_open_nodes(tier, draft.spec, known):
                text = f"{title} cannot be kept closed: some of its nodes lack its taint"
                draft.warn(Reason.TIER, text, rule)
        else:
            is_live = pod.controller_is_live
            why = "the controller may not patch pods" if is_live else "no controller is running"
            text = f"{title} is opened at once, and not after {tier.after}s: {why}"
            draft.warn(Reason.NO_CONTROLLER, text, rule)
            add_tolerations([(rule, each) for each in tier.tolerations], draft)


def _has_open_nodes(tier: Tier, spec: PodSpec, known: NodeSummary) -> bool:
    if not (tier.node_selector and known.vague.isdisjoint(tier.node_selector)):
        return False
    index = index_of(known)
    return bool(index.selected(PodSpec(node_selector=tier.node_selector)) & index.tolerated(spec))


def record_tiers(pod: PodInput, tiers: Sequence[Tier], rule: str, draft: Draft) -> None:
    """Brings the pod's annotation up to date. Without tiers, it removes that of an earlier pass."""
    earlier = pod.annotation(contract.TIERS)
    if not tiers:
        if earlier is not None and not pod.is_stored:
            ops = [patch.remove(patch.child("/metadata/annotations", contract.TIERS))]
            draft.change(Reason.TIER, "the tiers of an earlier pass no longer apply", rule, ops)
        return
    was_gated = (record := read_tiers(earlier)) is not None and record.gated
    is_gated = was_gated or bool(draft.spec.scheduling_gates) or draft.scheduler == "kueue"
    text = draft.annotations[contract.TIERS] = str(TierRecord(1, tuple(map(recorded, tiers)), is_gated))
    if text != earlier and not pod.is_stored:
        names = (f"{each.name} after {each.after}s" if each.after else each.name for each in tiers)
        draft.change(Reason.TIER, f"tiers, in order: {', '.join(names)}", rule, [])


def recorded(tier: Tier) -> PodTier:
    """Returns a rule's tier as a pod's annotation has it."""
    tolerations = tuple(each.as_in_pod() for each in tier.tolerations) if tier.after else ()
    return PodTier(tier.name, tier.node_selector, tier.after or 0, tolerations)
