"""This module says what replacing one policy with another does to a pod, for `audit --against`."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from webhook.formats import contract
from webhook.kube.pod import Pod
from webhook.kube.quantity import readable_bytes
from webhook.kube.resources import Amounts
from webhook.policy import Policy
from webhook.policy.scheduling import Affinity
from webhook.policy.schema import Placement, Rule
from webhook.shaping import Decision, Reason, patch

_ANNOTATIONS = "/metadata/annotations"
_RECORD_PATHS = frozenset(patch.child(_ANNOTATIONS, key) for key in contract.RECORDS)
# The notes of these changes do not quote their values, so only the patch shows an edit to one.
_UNQUOTED = {
    Reason.AFFINITY: "/spec/affinity",
    Reason.SPREAD: "/spec/topologySpreadConstraints",
    Reason.ANNOTATION: _ANNOTATIONS,
}


def without_additions(arrived: Pod, stored: Pod, old: Policy) -> Pod:
    """Returns the pod without what the old policy's rules added to it.

    Left on, those additions would pass for the owner's and hide the effect of the edit.
    """
    names = (stored.metadata.annotations or {}).get(contract.RULES, "").split(",")
    for rule in old.rules:
        if rule.name in names:
            arrived = _without_rule(arrived, rule)
    return arrived


def _without_rule(pod: Pod, rule: Rule) -> Pod:
    spec, placement = pod.spec, rule.placement or Placement()
    given = (*placement.tolerations, *(each for tier in placement.tiers for each in tier.tolerations))
    tolerated = {(each.key, each.value, each.effect) for each in given}
    spread = [each.topology_key for each in placement.topology_spread_constraints]
    # A rule's affinity is merged into the pod's own and cannot be told from it. All of it is therefore
    # removed, so that both policies start from none and the difference between them is still right.
    attracts = (
        placement.affinity != Affinity()
        or placement.pin_by == "affinity"
        or placement.tiers
        or placement.near_driver
    )
    spec = replace(
        spec,
        tolerations=tuple(t for t in spec.tolerations or () if (t.key, t.value, t.effect) not in tolerated),
        node_selector=_without(spec.node_selector, placement.node_selector),
        affinity=None if attracts else spec.affinity,
        topology_spread_constraints=tuple(
            each for each in spec.topology_spread_constraints or () if each.get("topologyKey") not in spread
        ),
    )
    labels = _without(pod.metadata.labels, rule.metadata.labels)
    annotations = _without(pod.metadata.annotations, rule.metadata.annotations)
    return Pod(replace(pod.metadata, labels=labels, annotations=annotations), spec)


def _without(own: Mapping[str, str] | None, given: Mapping[str, str]) -> dict[str, str]:
    """Returns the entries of `own` that `given` does not have with the same value."""
    return {key: value for key, value in (own or {}).items() if given.get(key) != value}


def differences(old: Decision, new: Decision, before: Amounts, after: Amounts) -> Iterator[str]:
    """Yields a line for each difference between two decisions, marked `+`, `-` or `~`.

    Only results count: a renamed rule, or other arithmetic with the same sum, is no difference.
    """
    if old.denial or new.denial:
        if not (old.denial and new.denial):
            yield f"+ denied: {new.denial}" if new.denial else f"- denied: {old.denial}"
        return
    yield from _resized(before, after)
    was, will = _changes(old), _changes(new)
    yield from (f"- {text}" for text in was if text not in will)
    for text, reason in will.items():
        if text not in was:
            yield f"+ {text}"
        elif (path := _UNQUOTED.get(reason)) and _written(old, path) != _written(new, path):
            yield f"~ {text}, with other values"


def _resized(before: Amounts, after: Amounts) -> Iterator[str]:
    sides = {"request": (before.request, after.request), "limit": (before.limit, after.limit)}
    if sides["request"] == sides["limit"]:
        sides = {"request and limit": sides["limit"]}
    for side, (was, will) in sides.items():
        if was != will:
            first, second = (readable_bytes(each) if each else "none" for each in (was, will))
            yield f"~ memory {side}: {first} to {second}"


def _changes(decision: Decision) -> dict[str, Reason]:
    """Returns the text of each change, apart from those to memory, with its reason."""
    changes = (note for note in decision.notes if note.level == "changed")
    return {note.text: note.reason for note in changes if note.reason != Reason.MEMORY}


def _written(decision: Decision, field: str) -> list[tuple[str, object]]:
    """Returns the paths and values that a decision writes under `field`, apart from podshaper's records.

    A pod as it arrived always has a map of annotations, so each annotation has an operation of its own.
    """
    ops = (op for op in decision.patch if op.path.startswith(field))
    return [(op.path, op.value) for op in ops if op.path not in _RECORD_PATHS]
