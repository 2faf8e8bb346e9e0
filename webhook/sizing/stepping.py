"""Moves a stored size one step towards what the recommender advises.

A raise is made whole and at once. A cut is made in steps, each of which a pod must have survived before the
next. Trouble at a size that was cut takes that cut back, and sets a floor.
"""

import math
from collections.abc import Collection
from enum import StrEnum
from fractions import Fraction

from msgspec import Struct
from msgspec.structs import replace

from webhook.engines import engine_of
from webhook.formats.history import OomRecord
from webhook.formats.sizes import Hold, MeasuredEntry, MeasuredSize, MemorySize
from webhook.policy.schema import DEFAULT_MAX_CUT
from webhook.sizing.faults import cut_clear_of
from webhook.sizing.recommender import Recommender, recent
from webhook.sizing.terms import Terms

_WINDOWS_KEPT = 3  # An entry lapses once its workload has had no pod for this many windows.


class StepKind(StrEnum):
    """The reasons of the Events that announce a step."""

    RAISED = "MeasuredSizeRaised"
    LOWERED = "MeasuredSizeLowered"
    UNDONE = "MeasuredCutUndone"


class Trouble(Struct, frozen=True, gc=False, order=True):
    """A sign that a container had too little memory at a measured size."""

    hold: Hold
    heap: int
    limit: int


class SizeStep(Struct, frozen=True):
    """An entry after one look at its evidence. It has no `kind` if the size stays."""

    entry: MeasuredEntry
    before: MemorySize
    after: MemorySize
    kind: StepKind | None = None
    cause: Hold = Hold.NONE  # the trouble that has undone a cut


def take_step(
    entry: MeasuredEntry,
    terms: Terms,
    now: int,
    *,
    troubles: Collection[Trouble] = (),
    tried: Collection[MemorySize] = (),
    record: OomRecord | None = None,
) -> SizeStep:
    """Steps once. `tried` has the measured sizes with which a pod has run for long enough."""
    apply, base = terms.measure.apply or "none", terms.base
    # A driver's ConfigMap is made after its pod, so the webhook never sees its heap and would refuse a cut.
    may_cut = apply == "both" and terms.jvm.kind not in engine_of(terms.jvm).late_kinds
    may_cut = may_cut and not terms.jvm.is_presumed
    before = _believable(entry.size, terms) if apply != "none" else base
    before = before if apply == "both" else before.at_least(base)
    floor, cause = _floor(entry, terms, troubles)
    current = before.at_least(floor) if floor else before

    recommender = Recommender(terms, entry.peaks, current, now, floor=floor, record=record)
    advice = recommender.advise(is_falling=entry.is_falling)
    target, previous = advice.size, entry.previous
    if advice.evidence.hold == Hold.MORE_WORK and before.is_under(base):
        cause = cause or Hold.MORE_WORK
    on_trial = entry.on_trial and current == before and current not in tried
    cut = current
    if may_cut and not (on_trial or cause) and target.limit < current.limit:
        cut = cut_clear_of(record, terms, _cut(recommender, terms, current, target), current)
    if is_cut := cut != current:
        after, previous, on_trial = cut, current, True
    else:
        after = base if apply == "none" else current.at_least(target)
        on_trial = on_trial and after == current
    kind = StepKind.UNDONE if cause else StepKind.LOWERED if is_cut else StepKind.RAISED
    entry = replace(
        entry,
        size=None if after == base else after,
        target=None if target == base else target,
        floor=floor,
        evidence=advice.evidence,
        previous=previous if after.is_under(base) else None,
        on_trial=on_trial,
        is_falling=target.limit < after.limit and (is_cut or entry.is_falling),
        keep_until=(now // terms.period + 1) * terms.period + _WINDOWS_KEPT * terms.window,
        peaks=tuple(recent(entry.peaks, terms, now)),
    )
    return SizeStep(entry, before, after, kind if after != before else None, cause)


def after_faults(stored: MeasuredSize, terms: Terms, record: OomRecord | None) -> MemorySize:
    """Returns a stored size as the next step will leave it, if a record shows that its cut has failed.

    A fault reaches the OOM history before that step is stored, and the next pod may come in between.
    """
    size, troubles = stored.size or terms.base, []
    if record and record.killed >= size.limit:
        troubles.append(Trouble(Hold.KILLED, size.heap and record.killed_heap, record.killed))
    if record and record.exhausted >= (size.heap or size.limit):
        troubles.append(
            Trouble(Hold.EXHAUSTED, size.heap and record.exhausted, max(size.limit, record.exhausted))
        )
    floor, cause = _floor(stored, terms, troubles)
    return size.at_least(floor) if floor and cause else size


def _believable(size: MemorySize | None, terms: Terms) -> MemorySize:
    """Returns a stored size if it is possible, or else the unmeasured one. A team can edit it."""
    base = terms.base
    if not size or bool(size.heap) != bool(base.heap) or not size.heap < size.limit:
        return base
    is_possible = size.heap == base.heap or 0 < terms.least_heap <= size.heap
    return size if is_possible and size.limit <= max(terms.ceiling, base.limit) else base


def _floor(
    entry: MeasuredSize, terms: Terms, troubles: Collection[Trouble]
) -> tuple[MemorySize | None, Hold]:
    """Returns the floor, and any trouble that has just raised it.

    The first trouble takes back one cut. If that was not enough, all of them are taken back.
    """
    base, cause = terms.base, Hold.NONE
    floor = entry.floor and _believable(entry.floor, terms)
    for trouble in sorted(troubles):
        size = MemorySize(trouble.heap, trouble.limit)
        if size.is_under(base) and not (floor and size.is_under(floor)):
            previous = _believable(entry.previous, terms)
            floor, cause = previous if not floor and size.is_under(previous) else base, trouble.hold
    return floor, cause


def _cut(recommender: Recommender, terms: Terms, current: MemorySize, target: MemorySize) -> MemorySize:
    """Returns the size nearest to the target whose heap and limit are each within `maxCut` of today's."""
    kept = 1 - Fraction(str(terms.measure.max_cut or DEFAULT_MAX_CUT))
    heap = max(target.heap, math.ceil(current.heap * kept))
    size = recommender.with_heap(heap, max(target.limit, math.ceil(current.limit * kept)))
    return MemorySize(heap, min(size.limit, current.limit))
