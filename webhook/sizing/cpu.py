"""Works out, from a container's peaks, the CPU request that it should have, in thousandths of a core.

That is the highest of its periods' percentiles, plus the margin. A container that has less than it wants
only runs slower, and so looks no hungrier than what it got. Any sign of that holds a cut.
"""

from msgspec.structs import replace

from webhook.formats.sizes import Evidence, Hold, MeasuredEntry, Peaks, ResourceSize
from webhook.policy.schema import DEFAULT_MIN_CPU
from webhook.sizing.recommender import Advice, PeakJudge
from webhook.sizing.terms import CpuTerms

_SLOWER = 1.2  # A run is slower if it takes this many times as long as the longest at its owner's request,
_GRACE_SECONDS = 30  # and this much more, as no source times a run exactly.


class CpuRecommender(PeakJudge[CpuTerms]):
    """Judges a container's CPU request."""

    def advise(self, *, is_falling: bool = False) -> Advice:
        terms, current, evidence = self._terms, self._current, self._evidence()
        if terms.kept:
            return Advice(terms.base, replace(evidence, hold=terms.kept))
        if evidence.hold == Hold.STALE or not evidence.cpu:
            return Advice(current.at_least(self._floor), evidence)
        # The default keeps a JVM able to start. It raises no request that an owner has chosen.
        least = terms.cpu.min or (0 if terms.base.cpu else DEFAULT_MIN_CPU)
        wanted = ResourceSize(cpu=max(self._with_margin(evidence.cpu), least))
        size = terms.believable(wanted).at_least(self._floor)
        if current.is_under(size):
            return Advice(size if self._is_worth_a_raise(size) or current.cpu < least else current, evidence)
        hold = evidence.hold or self._hold_on_cut(wanted, size, is_falling=is_falling)
        is_cut = not hold and self._is_worth_a_cut(size, is_falling=is_falling)
        return Advice(size if is_cut else current, replace(evidence, hold=hold))

    def cut_towards(self, target: ResourceSize) -> ResourceSize:
        return ResourceSize(cpu=max(target.cpu, self._terms.after_cut(self._current.cpu)))

    def _evidence(self) -> Evidence:
        return replace(super()._evidence(), cpu=max((each.cpu for each in self._peaks), default=0))

    def _hold_on_cut(self, wanted: ResourceSize, size: ResourceSize, *, is_falling: bool) -> Hold:
        if not self._is_enough([each for each in self._peaks if each.cpu]):
            return Hold.TOO_EARLY
        is_cut = size != self._current and self._is_worth_a_cut(size, is_falling=is_falling)
        if is_cut or not wanted.is_under(size):
            return Hold.NONE
        return {self._terms.same_count: Hold.PROCESSORS, self._floor.cpu: Hold.FLOOR}.get(size.cpu, Hold.NONE)


def with_slow_runs(entry: MeasuredEntry, terms: CpuTerms) -> tuple[MeasuredEntry, list[Peaks]]:
    """Returns an entry in which the runs that a cut has slowed are marked, and those that were not yet."""
    uncut = (each.seconds for each in entry.peaks if each.request >= terms.base.cpu)
    usual = max([*uncut, entry.evidence.seconds if entry.size else 0])
    slow = [
        each
        for each in entry.peaks
        if each.request < terms.base.cpu and not each.hold.is_trouble
        if usual and each.seconds > _SLOWER * usual + _GRACE_SECONDS
    ]
    peaks = tuple(replace(each, hold=Hold.SLOWER) if each in slow else each for each in entry.peaks)
    return replace(entry, peaks=peaks, evidence=replace(entry.evidence, seconds=usual)), slow
