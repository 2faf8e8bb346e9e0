"""Works out, from a container's peaks, the size that it should have. Sizes are whole MiB.

A JVM fills whatever heap it is given, so its use alone says little. The heap is therefore sized from its live
size, from its engine's pool, or from RSS only while that stays below the heap. The limit is that heap with
what the container was seen to need beside it.
"""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import reduce
from typing import Generic, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from webhook.engines import engine_of
from webhook.formats.history import NO_SIZES, JvmSizes, OomRecord
from webhook.formats.sizes import ENOUGH_RUNS, Evidence, Hold, Peaks, ResourceSize
from webhook.kube.quantity import MIB
from webhook.sizing.faults import cut_clear_of
from webhook.sizing.formula import unseen_need
from webhook.sizing.terms import LIVE_FACTOR, ResourceTerms, Terms, within

AnyTerms = TypeVar("AnyTerms", bound=ResourceTerms)

ENOUGH_PERIODS = 9  # Nine calendar days are sure to span a whole week.
CROWDED = 0.75  # A heap is raised beyond its owner's once a collection leaves this much of it.

_TOUCHED = 0.9  # RSS cannot show how much of a full heap was touched. We take it to be this much.
_MOST_HEAP_IN_MARGIN = 4096  # A heap cannot grow past its maximum, so a large one needs no margin of its own.
_MORE = 1.1  # Use that is higher by less than this is taken to be the same load.
_SMALLEST_CUT = 0.1
_SMALLEST_RAISE = 0.02
_SMALLEST_SHARED = 512  # In a smaller limit, HotSpot goes by other percentages.


class Advice(Struct, frozen=True):
    """The size at which the steps would end, and its evidence."""

    size: ResourceSize
    evidence: Evidence
    caps: JvmSizes = NO_SIZES  # those that its faults raise, which only a report adds


def recent(peaks: Sequence[Peaks], terms: ResourceTerms, now: int) -> list[Peaks]:
    """Returns the peaks in the window, and as many older ones as it takes to have a rare job's last runs."""
    kept, runs = [], set[int]()
    for each in reversed(peaks):
        is_needed = each.runs and len(runs) < ENOUGH_RUNS
        if each.start <= now and (each.start + terms.period > now - terms.window or is_needed):
            kept.append(each)
            runs.update(each.runs)
    return kept[::-1]


class PeakJudge(ABC, Generic[AnyTerms]):
    """Judges one container, which has the size `current`, by its peaks up to `now`."""

    def __init__(
        self,
        terms: AnyTerms,
        peaks: Sequence[Peaks],
        current: ResourceSize,
        now: int,
        *,
        floor: ResourceSize | None = None,
        waits: bool = True,
    ) -> None:
        """`peaks` are in order of time. Unless it `waits`, one figure is evidence enough for a cut."""
        self._terms = terms
        self._peaks = recent(peaks, terms, now)
        self._current = current
        self._now = now
        self._floor = floor or ResourceSize()
        self._waits = waits
        self._factor = 1 + Fraction(str(terms.margin))

    @abstractmethod
    def advise(self, *, is_falling: bool = False) -> Advice:
        """Returns the advice. A cut of under a tenth is made only to finish a size that `is_falling`."""

    @abstractmethod
    def cut_towards(self, target: ResourceSize) -> ResourceSize:
        """Returns the size nearest to the target that one step may reach."""

    def _is_worth_a_cut(self, size: ResourceSize, *, is_falling: bool) -> bool:
        return size.amount <= self._current.amount * (1 if is_falling else 1 - _SMALLEST_CUT)

    def _is_worth_a_raise(self, size: ResourceSize) -> bool:
        return size.amount > self._current.amount * (1 + _SMALLEST_RAISE)

    def _evidence(self) -> Evidence:
        peaks = self._peaks
        seen = [each for each in peaks if each.has_figures]
        holds = sorted((each.hold for each in reversed(peaks) if each.hold), key=Hold.ABSURD.__eq__)
        if not seen:
            return Evidence(hold=holds[0] if holds else Hold.NO_FIGURES)
        return Evidence(
            since=seen[0].start,
            until=seen[-1].start,
            runs=len({run for each in seen for run in each.runs}),
            hold=Hold.STALE if not self._is_fresh(seen) else holds[0] if holds else Hold.NONE,
        )

    def _is_fresh(self, peaks: Sequence[Peaks]) -> bool:
        """A service must have figures from this period or the last. A job may rest for a whole window."""
        terms = self._terms
        longest_rest = terms.window if any(each.runs for each in peaks) else terms.period
        return self._now - peaks[-1].start < terms.period + longest_rest

    def _is_enough(self, peaks: Sequence[Peaks]) -> bool:
        """Says whether some peaks, which all have one kind of figure, can justify a cut."""
        if not (peaks and self._is_fresh(peaks)):
            return False
        periods, runs = {each.start for each in peaks}, {run for each in peaks for run in each.runs}
        return not self._waits or len(periods) >= ENOUGH_PERIODS or len(runs) >= ENOUGH_RUNS

    def _with_margin(self, size: float) -> int:
        return math.ceil(Fraction(size) * self._factor)


class Recommender(PeakJudge[Terms]):
    """Judges a container's memory."""

    def __init__(
        self,
        terms: Terms,
        peaks: Sequence[Peaks],
        current: ResourceSize,
        now: int,
        *,
        floor: ResourceSize | None = None,
        record: OomRecord | None = None,
        waits: bool = True,
    ) -> None:
        super().__init__(terms, peaks, current, now, floor=floor, waits=waits)
        self._record = record
        self._used = [each for each in self._peaks if each.rss or each.working_set]
        self._live = max((each.live for each in self._peaks), default=0)
        self._pool = max((each.pool_heap for each in self._peaks), default=0)
        self._managed = min(terms.idle, max((each.managed for each in self._peaks), default=0))
        self._least_heap = max((each.least_heap for each in self._peaks), default=0)

    def advise(self, *, is_falling: bool = False) -> Advice:
        current, evidence = self._current, self._evidence()
        has_figures = any(each.has_figures for each in self._peaks)
        if evidence.hold in (Hold.NO_FIGURES, Hold.STALE) or not has_figures:
            return Advice(current.at_least(self._floor), evidence)
        size = self._raised()
        if evidence.hold == Hold.MORE_WORK:
            size = size.at_least(self._terms.base)
        if not evidence.hold:
            lowered, hold = self._lowered() if current.heap else self._lowered_share()
            if lowered.is_under(self._floor):
                lowered, hold = (
                    self._with_heap(max(lowered.heap, self._floor.heap), lowered.limit),
                    Hold.FLOOR,
                )
            if lowered.is_under(current):
                cut = cut_clear_of(self._record, self._terms, lowered, current)
                lowered, hold = cut, hold if cut == lowered else Hold.FLOOR
            if self._is_worth_a_cut(lowered, is_falling=is_falling):
                size = lowered
            evidence = replace(evidence, hold=hold if not size.is_under(current) else Hold.NONE)
        size = within(self._terms, size, current.heap, max(self._terms.ceiling, current.limit))
        return Advice(size.at_least(self._floor), evidence)

    def cut_towards(self, target: ResourceSize) -> ResourceSize:
        """Its heap and its limit are each within `maxCut` of today's."""
        terms, current = self._terms, self._current
        heap = max(target.heap, terms.after_cut(current.heap))
        size = self._with_heap(heap, max(target.limit, terms.after_cut(current.limit)))
        return cut_clear_of(self._record, terms, ResourceSize(heap, min(size.limit, current.limit)), current)

    def _with_heap(self, heap: int, least_limit: int) -> ResourceSize:
        """Returns the size for a heap on the way down, with a limit of at least `least_limit`."""
        limit = self._limit_for(heap, may_cut=True) if heap else 0
        return ResourceSize(heap, max(limit, least_limit, self._floor.limit))

    def _evidence(self) -> Evidence:
        evidence, seen = super()._evidence(), [each for each in self._peaks if each.has_figures]
        if not seen:
            return evidence
        has_more_work = evidence.hold != Hold.STALE and self._has_more_work(seen)
        return replace(
            evidence,
            rss=max(each.rss for each in seen),
            working_set=max(each.working_set for each in seen),
            live=self._live,
            pool_heap=self._pool,
            least_heap=self._least_heap,
            slots=max(each.slots for each in seen),
            hold=Hold.MORE_WORK if has_more_work else evidence.hold,
        )

    def _has_more_work(self, seen: Sequence[Peaks]) -> bool:
        """Says whether its work has grown too lately for the peaks to show what it needs now."""
        known = [each for each in seen if each.work] or [each for each in seen if each.slots] or seen
        newest = reduce(Peaks.merged, (each for each in known if each.start == known[-1].start))
        newest = replace(newest, slots=max(newest.slots, self._terms.jvm.slots))
        as_heavy = [each for each in known if not each.has_less_work(newest)]
        return any(each.has_less_work(newest) for each in seen) and not self._is_enough(as_heavy)

    def _has_filled(self, peaks: Peaks) -> bool:
        return (peaks.rss or peaks.working_set) * (1 + self._terms.margin) > peaks.heap

    # The methods up to `_lowered` are for a heap of a fixed size.

    def _heap_by_jvm(self, heap: int) -> tuple[int, bool]:
        """Returns the heap that the JVM's or its engine's figures ask for, and whether they are enough.

        `heap` is the largest that it has had, and only a crowded one is raised beyond that.
        """
        by_gc = LIVE_FACTOR * self._live
        if self._live <= CROWDED * heap:
            by_gc = min(by_gc, heap)
        reserve = engine_of(self._terms.jvm).pool_reserve
        by_pool = self._pool and reserve + self._with_margin(max(0, self._pool - reserve))
        kinds = [each for each in self._peaks if each.live], [each for each in self._peaks if each.pool_heap]
        is_enough = any(map(self._is_enough, kinds))
        return max(by_gc, min(max(by_pool, self._least_heap, self._heap_unwatched()), heap)), is_enough

    def _heap_unwatched(self) -> int:
        """Returns the heap for the periods that have no live size, and more use than any that has one."""
        watched = max((_touched(each) for each in self._used if each.live), default=0)
        others = (_touched(each) for each in self._used if watched and not each.live)
        return self._with_margin(max((each for each in others if each > watched * _MORE), default=0))

    def _heap_by_use(self) -> int:
        return self._with_margin(max(map(_touched, self._used), default=0))

    def _hold_without_jvm(self) -> Hold:
        return Hold.TOO_EARLY if self._live or self._pool else Hold.HEAP_FILLED

    def _use_with(self, heap: int, peaks: Peaks, used: int, touched: float) -> int:
        """Returns what a period's use would have been with another heap, with the margin on top.

        `touched` is the share of a full heap that is taken to be in that use.
        """
        if not self._has_filled(peaks):
            use = used
        elif heap >= peaks.heap:
            use = used + heap - peaks.heap
        else:
            use = min(used, heap + _beside(peaks, used, touched))
        spared = max(0, min(heap, use) - _MOST_HEAP_IN_MARGIN)
        return spared + self._with_margin(use - spared)

    def _limit_for(self, heap: int, *, may_cut: bool) -> int:
        """Returns the limit for a heap. Only RSS can raise it, and page cache only keeps it from falling."""
        terms, current = self._terms, self._current
        same_room = current.limit + terms.need(heap) - terms.need(current.heap)
        if unseen_need(terms.jvm):  # What it keeps off the heap does not shrink with the heap.
            same_room = max(same_room, current.limit + heap - current.heap)
        needed = kept = terms.need(heap) + self._managed
        if may_cut and self._is_enough([each for each in self._peaks if each.work]):
            # Its engine has shown how much managed memory is idle. The rest of its room stays.
            same_room = min(same_room, needed + terms.base.limit - terms.need(terms.base.heap) - terms.idle)
        for each in self._used:
            used = each.rss or each.working_set
            cache = max(0, each.working_set - used)
            kept = max(kept, self._use_with(heap, each, used, _TOUCHED) + cache)
            # RSS that fitted in a larger heap proves no need of this one's.
            if each.rss and (each.heap <= heap or each.rss > each.heap):
                needed = max(needed, self._use_with(heap, each, each.rss, 1))
        kept = min(kept, max(current.limit, same_room))
        can_tell_room = may_cut and self._is_enough(self._used) and not unseen_need(terms.jvm)
        return max(needed, kept, 0 if can_tell_room else same_room)

    def _raised(self) -> ResourceSize:
        """Returns the size with whatever must be added at once."""
        terms, current = self._terms, self._current
        if not current.heap:
            size = ResourceSize(0, self._raised_share())
        else:
            wanted, _ = self._heap_by_jvm(max(current.heap, terms.base.heap))
            if not (self._live or self._pool):  # Any cut was made on use, and is taken back as that grows.
                wanted = max(wanted, min(self._heap_by_use(), terms.base.heap))
            heap = max(current.heap, wanted) if terms.least_heap else current.heap
            size = ResourceSize(heap, self._limit_for(heap, may_cut=False))
        is_short = current.heap and current.limit < terms.need(current.heap)
        return size if is_short or self._is_worth_a_raise(size) else current

    def _lowered(self) -> tuple[ResourceSize, Hold]:
        """Returns the least size that the evidence supports, and what keeps its heap from being smaller."""
        terms, current = self._terms, self._current
        heap, is_enough = self._heap_by_jvm(max(current.heap, terms.base.heap))
        hold, least_limit = Hold.NONE, 0
        if not is_enough:
            if not self._is_enough(self._used):
                return self._raised(), Hold.TOO_EARLY
            if (by_use := self._heap_by_use()) > current.heap:
                hold = self._hold_without_jvm()
            heap = max(heap, min(by_use, max(current.heap, self._raised().heap)))
            if by_use > (rss := self._with_margin(max(each.rss for each in self._used))):
                least_limit = min(heap + rss, current.limit)  # All of RSS may lie beside the heap.
        if not terms.jvm.direct:  # It is then capped at the heap's size, and may be all that is beside it.
            beside = max((_beside(each, each.rss, 1) for each in self._used), default=0)
            heap = max(heap, min(current.heap, self._with_margin(beside)))
        heap = max(heap, terms.least_heap) if terms.least_heap else current.heap
        return ResourceSize(heap, max(least_limit, self._limit_for(heap, may_cut=True))), hold

    # The rest is for a heap that follows the limit, or may. Use then follows the limit too, so only what lies
    # beside the heap, or is left of it after a collection, may move the limit.

    def _heap_in(self, limit: int) -> int:
        assert self._terms.jvm.share
        return self._terms.jvm.share.of(limit * MIB) // MIB

    def _knows_share(self) -> bool:
        """Says whether the percentage is in the pod, or else is borne out by the JVM's own figure."""
        share = self._terms.jvm.share
        reported = [each for each in self._peaks if each.max_heap]
        is_borne_out = bool(reported) and all(
            0.85 <= each.max_heap / max(1, each.heap) <= 1.1 for each in reported
        )
        return share is not None and (is_borne_out or not share.is_assumed)

    def _raised_share(self) -> int:
        terms, limit = self._terms, self._current.limit
        if not self._knows_share():
            rss = max((each.rss for each in self._used), default=0)
            return max(limit, self._with_margin(min(rss, terms.base.limit)))  # It is raised only once.
        beside = self._with_margin(max((each.rss - each.heap for each in self._used), default=0))
        heap, _ = self._heap_by_jvm(self._heap_in(max(limit, terms.base.limit)))
        most = max(limit, terms.ceiling)
        for_room = _least(limit, 2 * most, lambda each: each - self._heap_in(each) >= beside)
        return max(for_room or limit, _least(limit, 2 * most, lambda each: self._heap_in(each) >= heap))

    def _lowered_share(self) -> tuple[ResourceSize, Hold]:
        terms, raised = self._terms, self._raised()
        if not self._knows_share():
            return raised, Hold.UNKNOWN_HEAP
        heap, is_enough = self._heap_by_jvm(self._heap_in(max(raised.limit, terms.base.limit)))
        if not (is_enough and self._is_enough(self._used)) or unseen_need(terms.jvm):
            return raised, self._hold_without_jvm()
        beside = total = 0
        for each in self._used:
            used = each.rss or each.working_set
            cache = max(0, each.working_set - used)
            if self._has_filled(each):
                beside = max(beside, self._with_margin(_beside(each, used, _TOUCHED)) + cache)
            else:
                total = max(total, self._with_margin(used) + cache)

        def fits(limit: int) -> bool:
            return heap <= self._heap_in(limit) <= limit - beside and terms.has_room(limit)

        least = _least(max(total, _SMALLEST_SHARED), raised.limit, fits)
        return ResourceSize(0, least or raised.limit), Hold.NONE


def _touched(peaks: Peaks) -> int:
    """Returns the most of its heap that a container can have touched.

    A heap is in RSS or, under ZGC, in the rest of the working set. The image may pick the collector.
    """
    return max(peaks.rss, peaks.working_set - peaks.rss)


def _beside(peaks: Peaks, used: int, touched: float) -> int:
    """Returns how much of a use lay outside the heap, of which at most the share `touched` is in that use."""
    return max(peaks.beside, used - min(int(touched * peaks.heap), peaks.committed or peaks.heap))


def _least(lowest: int, highest: int, fits: Callable[[int], bool]) -> int:
    """Returns the least limit in a range from which on all fit, or zero."""
    limits = range(lowest, highest + 1)
    index = bisect_left(limits, True, key=fits)
    return limits[index] if index < len(limits) else 0
