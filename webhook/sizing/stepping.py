"""Moves a stored size one step towards what the recommender advises.

A raise is made whole and at once. A cut is made in steps, each of which a pod must have survived before the
next. Trouble at a size that was cut takes that cut back, and sets a floor.
"""

from collections.abc import Collection
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from webhook.formats.history import OomRecord
from webhook.formats.sizes import Hold, MeasuredEntry, MeasuredSize, ResourceSize
from webhook.sizing.cpu import CpuRecommender, with_slow_runs
from webhook.sizing.recommender import Recommender, recent
from webhook.sizing.terms import CpuTerms, ResourceTerms, Terms

_WINDOWS_KEPT = 3  # An entry lapses once its workload has had no pod for this many windows.


class StepKind(StrEnum):
    """The reasons of the Events that announce a step."""

    RAISED = "MeasuredSizeRaised"
    LOWERED = "MeasuredSizeLowered"
    UNDONE = "MeasuredCutUndone"


class Trouble(Struct, frozen=True, gc=False, order=True):
    """A sign that a container had too little at a measured size."""

    hold: Hold
    size: ResourceSize


class SizeStep(Struct, frozen=True):
    """An entry after one look at its evidence. It has no `kind` if the size stays."""

    entry: MeasuredEntry
    before: ResourceSize
    after: ResourceSize
    kind: StepKind | None = None
    cause: Hold = Hold.NONE  # the trouble that has undone a cut


def take_step(
    entry: MeasuredEntry,
    terms: Terms | CpuTerms,
    now: int,
    *,
    troubles: Collection[Trouble] = (),
    tried: Collection[ResourceSize] = (),
    record: OomRecord | None = None,
) -> SizeStep:
    """Steps once. `tried` has the measured sizes with which a pod has run for long enough."""
    apply, base = terms.measure.apply or "none", terms.base
    if isinstance(terms, CpuTerms):
        entry, slow = with_slow_runs(entry, terms)
        troubles = [*troubles, *(Trouble(Hold.SLOWER, ResourceSize(cpu=each.request)) for each in slow)]
    before = terms.believable(entry.size) if apply != "none" else base
    before = before if apply == "both" else before.at_least(base)
    floor, cause = _floor(entry, terms, troubles)
    current = before.at_least(floor) if floor else before

    recommender = (
        CpuRecommender(terms, entry.peaks, current, now, floor=floor)
        if isinstance(terms, CpuTerms)
        else Recommender(terms, entry.peaks, current, now, floor=floor, record=record)
    )
    advice = recommender.advise(is_falling=entry.is_falling)
    target, previous = advice.size, entry.previous
    if advice.evidence.hold == Hold.MORE_WORK and before.is_under(base):
        cause = cause or Hold.MORE_WORK
    on_trial = entry.on_trial and current == before and current not in tried
    cut = current
    if terms.may_cut and not (on_trial or cause) and target.amount < current.amount:
        cut = recommender.cut_towards(target)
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
        evidence=replace(advice.evidence, seconds=entry.evidence.seconds),
        previous=previous if after.is_under(base) else None,
        on_trial=on_trial,
        is_falling=target.amount < after.amount and (is_cut or entry.is_falling),
        keep_until=(now // terms.period + 1) * terms.period + _WINDOWS_KEPT * terms.window,
        peaks=tuple(recent(entry.peaks, terms, now)),
    )
    return SizeStep(entry, before, after, kind if after != before else None, cause)


def after_faults(stored: MeasuredSize, terms: Terms, record: OomRecord | None) -> ResourceSize:
    """Returns a stored size as the next step will leave it, if a record shows that its cut has failed.

    A fault reaches the OOM history before that step is stored, and the next pod may come in between.
    """
    size, troubles = stored.size or terms.base, []
    if record and record.killed >= size.limit:
        troubles.append(Trouble(Hold.KILLED, ResourceSize(size.heap and record.killed_heap, record.killed)))
    if record and record.exhausted >= (size.heap or size.limit):
        full = ResourceSize(size.heap and record.exhausted, max(size.limit, record.exhausted))
        troubles.append(Trouble(Hold.EXHAUSTED, full))
    floor, cause = _floor(stored, terms, troubles)
    return size.at_least(floor) if floor and cause else size


def _floor(
    entry: MeasuredSize, terms: ResourceTerms, troubles: Collection[Trouble]
) -> tuple[ResourceSize | None, Hold]:
    """Returns the floor, and any trouble that has just raised it.

    The first trouble takes back one cut. If that was not enough, all of them are taken back.
    """
    base, cause = terms.base, Hold.NONE
    floor = entry.floor and terms.believable(entry.floor)
    for trouble in sorted(troubles):
        size = trouble.size
        if size.is_under(base) and not (floor and size.is_under(floor)):
            previous = terms.believable(entry.previous)
            floor, cause = previous if not floor and size.is_under(previous) else base, trouble.hold
    return floor, cause
