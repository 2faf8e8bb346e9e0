"""Sums one container's samples up, in stretches of about a minute. It does no I/O."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import astuple, replace

from webhook.agent.cgroups import CgroupSample
from webhook.agent.hotspot import HeapSample
from webhook.formats.agent import LARGEST, ContainerUse
from webhook.formats.sizes import Spans

MOST_STRETCHES = 96  # Each has at least 0.7 of an interval, so they cover the longest span.

_SUMS = 3  # The first fields of a use add up.


@dataclass(slots=True)
class _Stretch:
    start: float
    end: float
    use: ContainerUse
    low: int = LARGEST  # the least of the heap that was in use
    sweeps: float = 0
    pause_seconds: float = 0
    cycle_seconds: float = 0


def merged(first: ContainerUse, second: ContainerUse) -> ContainerUse:
    one, other = astuple(first), astuple(second)
    sums = (min(a + b, LARGEST) for a, b in zip(one[:_SUMS], other[:_SUMS], strict=True))
    return ContainerUse(*sums, *map(max, one[_SUMS:], other[_SUMS:]))


class UseLog:
    """A container's use over the last hour or more. What is older stays only until it is collected."""

    def __init__(self) -> None:
        self.spans = Spans()
        self._closed: list[_Stretch] = []
        self._open: _Stretch | None = None
        self._cgroup: CgroupSample | None = None
        self._heap: HeapSample | None = None
        self._sampled_at = self._heap_since = self._collected_until = 0.0

    def change_jvm(self) -> None:
        """Notes that the samples of the heap are another JVM's from here on."""
        self._heap = None

    def add(self, now: float, cgroup: CgroupSample | None, heap: HeapSample | None, *, is_zgc: bool) -> None:
        stretch = self._open = self._open or _Stretch(self._sampled_at or now, now, ContainerUse())
        use = ContainerUse(now - (self._sampled_at or now))
        if cgroup:
            use = self._with_cgroup(use, cgroup, heap, is_zgc=is_zgc)
        if heap:
            use = replace(use, used=heap.used, old=heap.old, committed=heap.committed)
            before, self._heap_since = (self._heap, self._heap_since) if self._heap else (heap, now)
            stretch.low = min(stretch.low, heap.used)
            stretch.sweeps += max(0, heap.sweeps - before.sweeps)
            stretch.pause_seconds += max(0, heap.pause_seconds - before.pause_seconds)
            stretch.cycle_seconds += max(0, heap.cycle_seconds - before.cycle_seconds)
        stretch.use, stretch.end = merged(stretch.use, use), now
        self._cgroup, self._heap, self._sampled_at = cgroup or self._cgroup, heap or self._heap, now
        if now - stretch.start >= 1.5 * Spans().interval:
            self._close(stretch, now)

    def _with_cgroup(
        self, use: ContainerUse, cgroup: CgroupSample, heap: HeapSample | None, *, is_zgc: bool
    ) -> ContainerUse:
        before, committed = self._cgroup or cgroup._replace(oom_kills=0), heap.committed if heap else 0
        # ZGC's heap is shared memory. Any other such memory, as in a volume, cannot be reclaimed either.
        resident = cgroup.anonymous + max(0, cgroup.shared - committed * is_zgc)
        # A peak between two samples may have been cache, so it can keep a size from falling but raise none.
        highest = cgroup.peak if cgroup.peak > before.peak else cgroup.current
        return replace(
            use,
            cpu_seconds=max(0, cgroup.cpu_seconds - before.cpu_seconds),
            oom_kills=max(0, cgroup.oom_kills - before.oom_kills),
            anonymous=cgroup.anonymous,
            shared=cgroup.shared,
            cache=cgroup.cache,
            peak=cgroup.peak,
            working_set=max(0, highest - cgroup.inactive),
            resident=resident,
            beside=max(1, resident - committed * (not is_zgc)) if heap else 0,
        )

    def since(self, cursor: float, now: float, *, is_over: bool) -> ContainerUse | None:
        """Returns the use after `cursor`. A stretch that has only just begun waits, unless it `is_over`."""
        if self._open and (is_over or now - self._open.start >= 0.7 * self.spans.interval):
            self._close(self._open, now)
        use, self._collected_until = None, max(self._collected_until, cursor)
        for each in self._closed:
            if each.end > cursor:
                use = merged(use, each.use) if use else each.use
        return use

    def _close(self, stretch: _Stretch, now: float) -> None:
        closed, spans = self._closed, self.spans
        closed.append(stretch)
        long, brief = self._covering(spans.trough), self._covering(spans.brief_trough)
        timed = [each for each in closed if each.end > stretch.end - spans.gc]
        seconds = max(spans.gc, stretch.end - timed[0].start)
        stretch.use = replace(
            stretch.use,
            trough=_low(long),
            brief_trough=_low(brief),
            swept=max(_low(each) if sum(one.sweeps for one in each) >= 1 else 0 for each in (long, brief)),
            gc_share=min(1, sum(each.pause_seconds for each in timed) / seconds),
            cycle_share=min(1, sum(each.cycle_seconds for each in timed) / seconds),
        )
        stretch.end, self._open = now, None
        if len(closed) > MOST_STRETCHES and (oldest := closed.pop(0)).end > self._collected_until:
            closed[0].use = merged(oldest.use, closed[0].use)

    def _covering(self, seconds: int) -> list[_Stretch]:
        """Returns the last stretches that make up this span, unless that reaches into the JVM's start."""
        warm_at, start = self._heap_since + self.spans.brief_trough / 2, self._sampled_at - seconds
        first = max(
            (at for at, each in enumerate(self._closed) if warm_at <= each.start <= start), default=None
        )
        return [] if first is None or not self._heap else self._closed[first:]


def _low(stretches: Sequence[_Stretch]) -> int:
    return min((each.low for each in stretches), default=0) % LARGEST
