"""Says what replacing one policy with another does to a pod, for `audit --against`."""

from collections.abc import Iterator

from webhook.formats import contract
from webhook.kube.quantity import readable_bytes
from webhook.kube.resources import Amounts
from webhook.shaping import Decision, Reason, patch

_ANNOTATIONS = "/metadata/annotations"
_RECORD_PATHS = frozenset(patch.child(_ANNOTATIONS, key) for key in contract.RECORDS)
# The notes of these changes do not quote their values, so only the patch shows an edit to one.
_UNQUOTED = {
    Reason.AFFINITY: "/spec/affinity",
    Reason.SPREAD: "/spec/topologySpreadConstraints",
    Reason.ANNOTATION: _ANNOTATIONS,
}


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
