"""Measured sizes, in version 1: a ConfigMap in each namespace. Sizes are in MiB, and times in Unix seconds.

A container's memory and its CPU, which is in thousandths of a core, each have an entry. The namespace's team
may edit it, so its figures are only a proposal: shaping applies its own limits to them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
from msgspec import Meta, Struct, field
from msgspec.structs import astuple, replace

from webhook.formats import contract
from webhook.formats.entries import EntryList
from webhook.formats.history import OwnerSize
from webhook.kube import paths
from webhook.kube.objects import FactKind
from webhook.kube.pod import View

KEY = "sizes.json"
SIZES = EntryList(contract.SIZES, KEY, "sizes")
MOST_PEAKS = 200
ENOUGH_RUNS = 5
PERCENTILE = 0.95  # of a period's samples of CPU

Figure = Annotated[int, Meta(ge=0, le=1 << 30)]
Seconds = Annotated[int, Meta(ge=0, le=1 << 40)]
EntryKey = tuple[str, str, OwnerSize]  # a workload, its container, and what their owner asks for


class Spans(NamedTuple):
    """The seconds over which a source takes each kind of figure."""

    interval: int = 60  # between two looks at a container
    trough: int = 3600
    brief_trough: int = 600
    gc: int = 600  # GC time is averaged over this long, so that one long pause is not heavy GC.

    @classmethod
    def of(cls, period: int) -> "Spans":
        """Returns the spans for a period. A window of minutes has shorter ones than the usual."""
        return cls(*map(min, cls(), (max(1, period // 2), 2 * period, period, 14 * period)))


class CpuSampling(NamedTuple):
    """How a source takes the percentile of a container's CPU, in periods of this many seconds."""

    period: int
    is_job: bool

    @property
    def step(self) -> int:
        """The seconds between two samples."""
        return max(1, min(60 if self.is_job else 300, self.period // 2))

    @property
    def start_up(self) -> int:
        """The seconds until a container has a figure. A job's start is part of its work, and counts then."""
        return max(self.step, self.period // 24)

    def so_far(self, elapsed: int, sampled: int | None = None) -> tuple[int, float]:
        """Returns the seconds and the quantile that give a figure this far into a period, if that is above 0.

        A period keeps its highest figure, so a service's may be no higher than its final one can turn out.
        That is the use which it has passed already for a twentieth of all the time that will count.
        `sampled` is how long it has had samples, if that may be less than the time that has `elapsed`.
        """
        if self.is_job:
            return self.period, PERCENTILE
        seconds = elapsed if sampled is None else min(elapsed, sampled)
        return seconds, round(
            1 - (1 - PERCENTILE) * (seconds + self.period - elapsed) / max(seconds, 1e-9), 6
        )


class ResourceSize(View, frozen=True, order=True):
    """A container's heap and memory limit, or else its CPU request."""

    heap: Figure = 0  # zero if it is unknown, or follows the limit
    limit: Figure = 0
    cpu: Figure = 0

    @property
    def amount(self) -> int:
        """What it takes of a node."""
        return self.limit or self.cpu

    def is_under(self, other: "ResourceSize") -> bool:
        return self.heap < other.heap or self.limit < other.limit or self.cpu < other.cpu

    def at_least(self, other: "ResourceSize") -> "ResourceSize":
        return ResourceSize(*map(max, astuple(self), astuple(other)))


class Hold(StrEnum):
    """A reason not to lower a size."""

    NONE = ""
    KILLED = "killed"
    EXHAUSTED = "heap-exhausted"
    CRASHED = "crashed"
    HEAVY_GC = "heavy-gc"
    STALLS = "allocation-stalls"
    SPILL = "spill"
    OTHER_HEAP = "other-heap"
    ABSURD = "absurd"
    NO_FIGURES = "no-figures"
    STALE = "stale"
    TOO_EARLY = "too-early"
    UNKNOWN_HEAP = "unknown-heap"
    UNSEEN_HEAP = "unseen-heap"
    HEAP_FILLED = "heap-filled"
    FLOOR = "floor"
    MORE_WORK = "more-work"

    # These are of CPU alone.
    THROTTLED = "throttled"
    WAITED = "waited"
    PROBES = "failed-probes"
    SLOWER = "slower-runs"
    GUARANTEED = "guaranteed"
    AUTOSCALED = "autoscaled"
    VPA = "vpa"
    POD_LEVEL = "pod-level"
    READS_REQUEST = "reads-request"
    PROCESSORS = "processor-count"

    @property
    def is_trouble(self) -> bool:
        """Whether this shows that the container had too little, so that a cut must be undone."""
        return self in _TROUBLES


_TROUBLES = {
    Hold.KILLED,
    Hold.EXHAUSTED,
    Hold.CRASHED,
    Hold.HEAVY_GC,
    Hold.STALLS,
    Hold.SPILL,
    Hold.OTHER_HEAP,
    Hold.WAITED,
    Hold.PROBES,
    Hold.SLOWER,
}


class Peaks(Struct, frozen=True, gc=False, array_like=True, omit_defaults=True):
    """The highest figures of one period, over the pods that had one heap or CPU request. Zero is unknown."""

    start: Seconds
    heap: Figure
    rss: Figure = 0
    working_set: Figure = 0
    live: Figure = 0  # what was left of the heap after a collection, or in an hour's trough
    max_heap: Figure = 0  # the maximum heap as the JVM itself reports it
    pool_heap: Figure = 0  # the heap at which its engine's memory pool would just have been full
    runs: Annotated[tuple[Seconds, ...], Meta(max_length=ENOUGH_RUNS)] = ()  # hashes of finished runs
    hold: Hold = Hold.NONE
    committed: Figure = 0  # the most of its heap that the JVM says it has taken from the system
    least_heap: Figure = 0  # the heap that its brief troughs and its time in GC call for
    beside: Figure = 0  # the most RSS that lay outside the heap at one time
    slots: Figure = 0  # how many tasks its engine gave it at once
    work: Figure = 0  # how much of its engine's jobs one slot may have run, as `work_of` counts that
    managed: Figure = 0  # what it used of its engine's managed memory; known only with `work`
    request: Figure = 0  # This and the rest are of CPU, and with them only `runs` and `hold` are known.
    cpu: Figure = 0  # the percentile of its use
    seconds: Figure = 0  # how long a job's pod has run

    @property
    def has_figures(self) -> bool:
        return bool(self.rss or self.working_set or self.live or self.pool_heap or self.cpu)

    def merged(self, other: "Peaks") -> "Peaks":
        """Returns the higher of each figure. Merging the same figures twice changes nothing."""
        return Peaks(
            self.start,
            self.heap,
            max(self.rss, other.rss),
            max(self.working_set, other.working_set),
            max(self.live, other.live),
            max(self.max_heap, other.max_heap),
            max(self.pool_heap, other.pool_heap),
            tuple(sorted({*self.runs, *other.runs})[:ENOUGH_RUNS]),
            other.hold if other.hold.is_trouble and not self.hold.is_trouble else self.hold or other.hold,
            max(self.committed, other.committed),
            max(self.least_heap, other.least_heap),
            max(self.beside, other.beside),
            max(self.slots, other.slots),
            max(self.work, other.work),
            max(self.managed, other.managed),
            self.request,
            max(self.cpu, other.cpu),
            max(self.seconds, other.seconds),
        )

    def has_less_work(self, other: "Peaks") -> bool:
        """Says whether the container is known to have had fewer slots, or a smaller share of its jobs."""
        slots, theirs = (self.slots, other.slots) if self.slots and other.slots else (1, 1)
        return slots < theirs or 0 < slots * self.work < theirs * other.work


def work_of(parallelisms: Iterable[int]) -> int:
    """Returns a slot's shares of some operators, added up in millionths. A slot may run a task of each."""
    return min(sum(1_000_000 // each for each in parallelisms if each > 0), 1 << 30)


def merge_peaks(peaks: Iterable[Peaks]) -> tuple[Peaks, ...]:
    """Returns one entry for each period and size, oldest first, up to `MOST_PEAKS`."""
    found: dict[tuple[int, int, int], Peaks] = {}
    for each in peaks:
        key = each.start, each.heap, each.request
        found[key] = found[key].merged(each) if key in found else each
    return tuple(found[key] for key in sorted(found)[-MOST_PEAKS:])


class Evidence(View, frozen=True):
    """A container's peaks summed up, and what keeps its size from being lowered, if anything does."""

    since: Seconds = 0  # the start of the first period that has figures
    until: Seconds = 0  # the start of the last
    runs: Figure = 0
    rss: Figure = 0
    working_set: Figure = 0
    live: Figure = 0
    pool_heap: Figure = field(default=0, name="sparkHeap")
    hold: Hold = Hold.NONE
    least_heap: Figure = 0
    slots: Figure = 0
    cpu: Figure = 0
    seconds: Figure = 0  # the longest run of a job at its owner's request, which outlasts the window


class MeasuredSize(View, frozen=True):
    """The part of an entry that admission reads. It applies to pods whose owner asks for `basis`."""

    workload: Annotated[str, Meta(max_length=200)]
    container: Annotated[str, Meta(max_length=63)]
    basis: OwnerSize
    size: ResourceSize | None = None  # what the next pod gets, unless that is what it would get anyway
    target: ResourceSize | None = None  # where the steps would end
    floor: ResourceSize | None = None  # A smaller size has led to trouble.
    evidence: Evidence = Evidence()
    previous: ResourceSize | None = None  # the size before the last cut

    @property
    def key(self) -> EntryKey:
        return self.workload, self.container, self.basis

    @property
    def is_of_cpu(self) -> bool:
        return self.basis.cpu is not None


class MeasuredEntry(MeasuredSize, frozen=True):
    """A whole entry, with what the controller needs for the next step."""

    on_trial: bool = False  # No pod has run with the last cut for long enough yet.
    is_falling: bool = False  # The last cut stopped short of the target.
    keep_until: Seconds = 0
    peaks: Annotated[tuple[Peaks, ...], Meta(max_length=MOST_PEAKS)] = ()


Entry = TypeVar("Entry", bound=MeasuredSize)


def read_sizes(data: object, kind: type[Entry]) -> tuple[list[Entry], int]:
    """Returns the entries in a ConfigMap's `data`, and how many are unreadable or too many."""
    return SIZES.read(data, kind)


def write_sizes(entries: Iterable[MeasuredEntry]) -> tuple[dict[str, str], list[EntryKey]]:
    """Returns the `data` of a ConfigMap with an entry on each line, and the keys of those that did not fit.

    Entries that are in force come first, then memory's, and then those whose workloads have run most lately.
    """

    def rank(entry: MeasuredEntry) -> tuple[bool, bool, int, str]:
        return not (entry.size or entry.floor), entry.is_of_cpu, -entry.keep_until, entry.workload

    ranked = sorted(entries, key=rank)
    data, count = SIZES.write([replace(each, peaks=tuple(map(_trimmed, each.peaks))) for each in ranked])
    return data, [each.key for each in ranked[count:]]


def _trimmed(peaks: Peaks) -> Any:
    """Returns peaks as they are stored: without the unknown figures at their end, as most have many."""
    fields = list(astuple(peaks))
    while len(fields) > 2 and not fields[-1]:
        fields.pop()
    return fields


class NamespaceSizes(Struct, frozen=True):
    """A namespace's measured sizes, packed because objects would take far more memory."""

    packed: Mapping[str, bytes] = {}  # by workload
    error: str = ""  # why some or all of them could not be read
    peaks: Mapping[EntryKey, bytes] = {}  # Only the commands keep these.

    @classmethod
    def of(cls, sizes: Iterable[MeasuredSize], error: str = "") -> "NamespaceSizes":
        by_workload = defaultdict(list)
        counts = Counter[tuple[str, bool]]()
        for each in sizes:
            counts[kind := (each.workload, each.is_of_cpu)] += 1
            if counts[kind] <= _MOST_A_WORKLOAD:
                by_workload[each.workload].append(each)
        return cls({name: _pack(each) for name, each in by_workload.items()}, error)

    def sizes(self, workload: str) -> tuple[MeasuredSize, ...]:
        return _unpack(packed) if (packed := self.packed.get(workload)) else ()

    def peaks_of(self, key: EntryKey) -> tuple[Peaks, ...]:
        return msgspec.msgpack.decode(self.peaks[key], type=tuple[Peaks, ...]) if key in self.peaks else ()


_MOST_A_WORKLOAD = 32  # for each resource. A review unpacks them all.
_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(tuple[MeasuredSize, ...]).decode


class SizesConfigMap(FactKind[NamespaceSizes], frozen=True):
    resource = paths.CONFIG_MAPS
    only_name = contract.SIZES
    is_optional = True
    page_size = 8  # One object may be a MiB.

    data: Any = None

    def fact(self) -> NamespaceSizes:
        return NamespaceSizes.of(*SIZES.salvage(self.data, MeasuredSize))


class SizesWithPeaks(SizesConfigMap, frozen=True):
    """The same ConfigMap as the commands read it, since `recommend` has a use for its peaks."""

    def fact(self) -> NamespaceSizes:
        sizes = super().fact()
        entries = read_sizes(self.data, MeasuredEntry)[0] if sizes.packed else ()
        return replace(sizes, peaks={each.key: _pack(each.peaks) for each in entries})
