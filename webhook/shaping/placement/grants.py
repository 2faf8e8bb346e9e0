"""Says which tiers a policy gives a stored pod, whatever its annotation claims.

The controller and `release-gates` add tolerations after admission, where no admission policy for new pods
sees them. So they add only what the webhook would have promised this very pod.
"""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from webhook.budget import OverBudget
from webhook.formats import contract
from webhook.formats.placement import read_record
from webhook.formats.tiers import PodTier, TierRecord, lacking
from webhook.kube.pod import Pod
from webhook.kube.quantity import QuantityError
from webhook.kube.resources import pod_memory
from webhook.notes import Notes
from webhook.policy import Policy
from webhook.policy.bounds import bounds_of
from webhook.policy.conditions import Target
from webhook.policy.merge import merge_rules
from webhook.shaping.decide import review_budget
from webhook.shaping.placement.tiers import recorded, usable_tiers


def granted_tiers(
    pod: Pod, claimed: TierRecord, policy: Policy, namespace_labels: dict[str, str] | None
) -> tuple[PodTier, ...]:
    """Returns those of a pod's tiers under the policy that its annotation lists, with the longer wait."""
    try:
        with review_budget(policy):
            given = _given_tiers(pod, policy, namespace_labels)
    except (OverBudget, QuantityError):  # The webhook gives such a pod nothing.
        return ()
    granted = []
    for tier in given:
        listed = (each for each in claimed.tiers if _is_same(each, tier))
        if (claim := next(listed, None)) is not None:
            granted.append(replace(tier, after=max(tier.after, claim.after)))
    return tuple(granted)


def ungranted(claimed: Iterable[PodTier], granted: Sequence[PodTier]) -> list[PodTier]:
    """Returns the claimed tiers that are not among those granted."""
    return [each for each in claimed if not any(_is_same(each, other) for other in granted)]


def refused_tiers(pod: Pod, claimed: TierRecord, granted: Sequence[PodTier]) -> list[PodTier]:
    """Returns the claimed tiers that are not granted, and are still closed to the pod."""
    return [each for each in ungranted(claimed.tiers, granted) if each.lacking(pod.spec.tolerations)]


def _is_same(one: PodTier, other: PodTier) -> bool:
    """Says whether two tiers have one name or, as after a renaming, wait for the same tolerations."""
    return one.name == other.name or (bool(one.tolerations) and one.tolerations == other.tolerations)


def _given_tiers(pod: Pod, policy: Policy, labels: dict[str, str] | None) -> list[PodTier]:
    namespace, spec = pod.metadata.namespace, pod.spec
    own = policy.for_namespace(namespace)
    matching = own.rules_at(own.candidates(Target(pod, namespace, labels)), pod_memory(pod).request)
    rules = merge_rules([each for each in matching if each.mode == "enforce"])
    is_daemon = any(each.kind == "DaemonSet" for each in pod.metadata.owner_references)
    if is_daemon or not (rules.placement and (tiers := list(rules.placement.tiers))):
        return []
    if not spec.node_name:  # A pod that has its node is past opening, and is only counted by its tier.
        placed = read_record((pod.metadata.annotations or {}).get(contract.PLACEMENT))
        tiers = usable_tiers(tiers, spec, placed.without(spec), "", Notes())
    given = list(map(recorded, tiers))
    if "/" not in rules.rule_of("placement", "tiers"):
        return given
    opened = bounds_of(policy.central).opened_in(namespace, labels)  # a team's own tiers
    return [each for each in given if not lacking(each.tolerations, opened)]
