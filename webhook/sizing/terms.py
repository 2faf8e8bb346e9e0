"""This module gives a container its measured size, as far as that is safe. All sizes here are whole MiB.

The size comes from a ConfigMap that the pod's team can edit, so nothing in it is taken on trust.
`recommender` works that size out, from the same terms.
"""

from bisect import bisect_right

from msgspec import Struct
from msgspec.structs import replace

from webhook.formats.digest import OwnerSize
from webhook.formats.sizes import Evidence, Hold, MemorySize
from webhook.jvm import Jvm
from webhook.jvm.rewrite import HeapSite
from webhook.kube.quantity import MIB, ceil_mib
from webhook.policy.schema import DEFAULT_MARGIN, DEFAULT_WINDOW, Measure, Memory
from webhook.sizing.formula import Hints, need_of, need_of_share

MOST_GROWTH = 2  # Where no rule gives `memory.max`, a raise stops at this multiple of the unmeasured size.
LIVE_FACTOR = 2  # A heap is this many times its live size.

_ABSURD_GROWTH = 64
_PERIODS = 14

_HOLDS = {
    Hold.KILLED: "it was OOMKilled",
    Hold.EXHAUSTED: "it exhausted its heap",
    Hold.CRASHED: "it crashed",
    Hold.HEAVY_GC: "it spent over a tenth of its time collecting garbage",
    Hold.STALLS: "its threads stalled while they waited for heap",
    Hold.SPILL: "Spark spilled to disk",
    Hold.OTHER_HEAP: "its JVM reports a larger heap than its pod shows",
    Hold.ABSURD: "some figures are impossible for a container of its size, and are ignored",
    Hold.NO_FIGURES: "there are no figures for it",
    Hold.STALE: "its figures are stale",
    Hold.TOO_EARLY: "it has not been measured for long enough",
    Hold.UNKNOWN_HEAP: "its heap is not known",
    Hold.UNSEEN_HEAP: "its heap is in none of its figures",
    Hold.HEAP_FILLED: "it fills its heap, and nothing shows how much of that is garbage",
    Hold.FLOOR: "a smaller size has led to trouble",
}


class MeasureTerms(Struct, frozen=True, gc=False):
    """These are the terms on which one container is sized from its measured use."""

    basis: OwnerSize  # what its owner asked for, under which its size is kept
    base: MemorySize  # what it gets unmeasured
    jvm: Jvm  # with its owner's heap
    hints: Hints
    memory: Memory
    ceiling: int  # the highest limit that a raise may reach
    least_limit: int = 0
    least_heap: int = (
        0  # The heap can be rewritten down to this. It is zero if it cannot be rewritten at all.
    )

    @property
    def measure(self) -> Measure:
        return self.memory.measure or Measure()

    @property
    def margin(self) -> float:
        return DEFAULT_MARGIN if self.measure.margin is None else self.measure.margin

    @property
    def window(self) -> int:
        return self.measure.window or DEFAULT_WINDOW

    @property
    def period(self) -> int:
        """Returns the seconds for which one peak is kept: a day, or a fourteenth of a shorter window."""
        return min(self.window, DEFAULT_WINDOW) // _PERIODS

    def with_site(self, site: HeapSite | None) -> "MeasureTerms":
        """Returns the terms for a heap that is written there. One that an annotation gives stays as it is."""
        own = self.base.heap
        is_rewritable = site and own == ceil_mib(self.jvm.heap or 0)
        return replace(self, least_heap=min(site.least or own, own) if site and is_rewritable else 0)

    def need(self, heap: int) -> int:
        """Returns heap + overhead for a fixed heap of this size."""
        jvm, own = self.jvm, self.base.heap
        process = ceil_mib(jvm.process)
        if process and own:  # Flink divides its process size anew, and gives only a part of it to the heap.
            process = max(process + heap - own, process * heap // own)
        hints = replace(self.hints, annotated_heap=None)
        need = need_of(replace(jvm, heap=heap * MIB, process=process * MIB), hints, self.memory)
        return max(need.total if need else 0, self.least_limit)

    def has_room(self, limit: int) -> bool:
        """Says whether a heap that is a percentage of this limit leaves its overhead beside it."""
        need = need_of_share(self.jvm, limit * MIB, self.hints, self.memory)
        return limit >= max(need.total if need else 0, self.least_limit)


class MeasuredChange(Struct, frozen=True):
    """This is what a container gets of its stored size, and why that is not all of it, if it is not."""

    size: MemorySize
    refusal: str = ""
    wanted: int = 0  # the limit that a ceiling has kept it from


def apply_measured(terms: MeasureTerms, stored: MemorySize, has: MemorySize, no_cut: str) -> MeasuredChange:
    """Returns the size of a container that has `has` so far. `no_cut` is any reason not to lower it."""
    is_fixed = bool(has.heap)
    wanted = MemorySize(stored.heap if is_fixed else 0, stored.limit)
    if not wanted.heap < wanted.limit <= _ABSURD_GROWTH * has.limit or (is_fixed and not wanted.heap):
        return MeasuredChange(has, "it is impossible for this container")
    if wanted.is_under(has) and (refusal := no_cut or _refusal_of_cut(terms, wanted, has)):
        wanted = wanted.at_least(has)
        if wanted == has:
            return MeasuredChange(has, refusal)
    if is_fixed:
        heap = wanted.heap if terms.least_heap else has.heap
        wanted = MemorySize(heap, max(wanted.limit - (wanted.heap - heap), terms.need(heap)))
        wanted = wanted.at_least(has) if no_cut else wanted
    if wanted.limit <= (ceiling := max(terms.ceiling, has.limit)):
        return MeasuredChange(wanted)
    return MeasuredChange(within(terms, wanted, has.heap, ceiling), wanted=wanted.limit)


def _refusal_of_cut(terms: MeasureTerms, wanted: MemorySize, has: MemorySize) -> str:
    if wanted.heap < has.heap and not 0 < terms.least_heap <= wanted.heap:
        return "its heap cannot safely be rewritten to that"
    if not (has.heap or terms.jvm.share):
        return "its heap is not known"
    if not (has.heap or terms.has_room(wanted.limit)):
        return "that would leave too little beside its heap"
    return ""


def within(terms: MeasureTerms, size: MemorySize, least_heap: int, ceiling: int) -> MemorySize:
    """Cuts a raise down to a ceiling. The heap gives way first, as the room beside it prevents a kill."""
    if size.limit <= ceiling:
        return size
    heaps = range(min(least_heap, size.heap), size.heap + 1)
    room = size.limit - terms.need(size.heap)
    fitting = bisect_right(heaps, ceiling, key=lambda heap: terms.need(heap) + room)
    return MemorySize(heaps[max(0, fitting - 1)], ceiling)


def size_in_words(size: MemorySize) -> str:
    return f"{size.limit}Mi{f' with a heap of {size.heap}Mi' if size.heap else ''}"


def hold_in_words(hold: Hold) -> str:
    return _HOLDS[hold]


def evidence_in_words(evidence: Evidence, period: int) -> str:
    """Returns the evidence as a clause, such as `over 14 days it peaked at 812Mi of RSS`."""
    figures = {
        "of RSS": evidence.rss,
        "of working set": evidence.working_set,
        "of live heap": evidence.live,
        "of heap for Spark's memory pool": evidence.spark_heap,
    }
    peaks = ", ".join(f"{size}Mi {name}" for name, size in figures.items() if size)
    if not peaks:
        return _HOLDS[evidence.hold or Hold.NO_FIGURES]
    seconds = max(0, evidence.until - evidence.since) + period
    count, unit = next(
        (seconds // each, name)
        for each, name in ((86400, "day"), (3600, "hour"), (1, "second"))
        if seconds >= each
    )
    span = f"{count} {unit}{'s' * (count != 1)}"
    runs = f" and {evidence.runs} run{'s' * (evidence.runs > 1)}" if evidence.runs else ""
    is_bound = (
        evidence.least_heap > max(LIVE_FACTOR * evidence.live, evidence.spark_heap) and not evidence.hold
    )
    bound = f"; its peaks or its time in GC call for a heap of {evidence.least_heap}Mi" * is_bound
    hold = f"; it is not lowered, as {_HOLDS[evidence.hold]}" if evidence.hold else ""
    return f"in {span}{runs} it peaked at {peaks}{bound}{hold}"
