"""Finds a stored pod's measured containers, and turns their figures into peaks.

The controller and `podshaper recommend` share it, so that they read figures in the same way.
"""

import math
import zlib
from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from webhook.engines import engine_of
from webhook.engines.podnames import NameForm, form_of
from webhook.engines.read import find_heap_site
from webhook.engines.workload import runs_to_end
from webhook.evidence.statuses import ending_of
from webhook.evidence.tracking import PodTrack
from webhook.formats.memory import records_of
from webhook.formats.sizes import EntryKey, Hold, Peaks, ResourceSize
from webhook.jvm.model import Fault
from webhook.kube.facts import Facts
from webhook.kube.pod import Pod
from webhook.kube.quantity import MIB, ceil_mib
from webhook.kube.resources import Amounts
from webhook.kube.status import ContainerStatus, Termination, unix_time
from webhook.policy import Policy
from webhook.policy.merge import merge_rules
from webhook.shaping.decision import MemoryNeed
from webhook.shaping.input import knowledge_of
from webhook.shaping.workload import rules_for, workload_under
from webhook.sizing.recommender import CROWDED
from webhook.sizing.terms import Terms

HEAVY_GC = 0.1

_CRASH_SECONDS = 30
_LEAST_USE = 16 * MIB  # A container that uses less is not running its JVM.
_MOST_USE = 1 << 42
_LEFT_BY_START = 128 * MIB  # A collection during a JVM's start may leave this much.
_OVER_LIMIT = 1.05  # A cgroup's figures are not all read at one instant, so they may pass its limit a little.
_FULL = 0.99  # A concurrent collector starts early, so a heap gets this full only if it falls behind.
_UNEXPLAINED = 0.1  # A smaller share of RSS may be unexplained just because series are sampled apart.
_CEASELESS = 0.8  # A concurrent collector that runs for this share of the time is not keeping up.
# No cut is made that would take pauses, or concurrent cycles, past these shares of the time.
_MOST_GC, _MOST_CYCLES = HEAVY_GC / 2, 2 / 3
_OTHER_HEAP = 1.15  # The maxima of a heap's pools add up to somewhat more than the heap.


class Figures(Struct, gc=False):
    """One container's highest figures in the period from `start`, in bytes and still unchecked."""

    start: int
    rss: float = 0
    working_set: float = 0
    live: float = 0  # what the last collection of the old pool left of it, however long ago that was
    max_heap: float = 0
    committed: float = 0
    gc_share: float = 0  # of the time
    pool_share: float | None = None  # how full its engine's memory pool has been
    has_spilled: bool = False
    used: float = 0  # of the heap
    old: float = 0  # what was in use of its old generation
    beside: float = 0  # RSS less the heap that was committed at that time; above zero if it is known
    trough: float = 0  # the least of its heap that was in use during an hour
    brief_trough: float = 0  # the same for ten minutes
    zgc: float = 0  # above zero if its collector is ZGC
    cycle_share: float = 0  # of the time, for a collector that runs beside the program
    stalls: float = 0  # above zero if the JVM has counted an allocation stall
    oom_kills: int = 0  # of any of its processes
    has_run_out: bool = False  # Its engine has reported a full heap.
    work: int = 0
    slots: int = 0
    managed: float = 0
    cpu: float = 0  # in cores, and above zero if it is known. This and the next two are percentiles.
    throttled: float = 0  # the share of the scheduler's periods in which its limit stopped it
    waiting: float = 0  # the share of the time for which some thread of it waited for a processor
    seconds: float = 0  # for which it has run

    @property
    def touched(self) -> float:
        """The heap that is taken to be in memory, which is the committed one if RSS can hold that."""
        is_untouched = self.used and not self.zgc and 0 < self.rss < self.committed
        return min(self.used, self.committed) if is_untouched else self.committed

    @property
    def unexplained(self) -> float:
        """The RSS that came while the JVM gave no figures, and so may have been heap."""
        size = self.rss - self.committed - self.beside
        return size if self.beside and not self.zgc and size > _UNEXPLAINED * self.rss else 0

    @property
    def has_stalled(self) -> bool:
        """Whether threads have waited for a concurrent collector. Few exporters count that."""
        has_filled = (self.cycle_share or self.zgc) and self.used >= _FULL * self.max_heap > 0
        return bool(self.stalls or has_filled or self.cycle_share >= _CEASELESS)


class MeasuredContainer(Struct, frozen=True, gc=False):
    """The memory of a JVM container in a stored pod. Its sizes are in MiB, and zero where it has none."""

    workload: str
    name: str
    terms: Terms
    form: NameForm  # of its pod's name
    is_job: bool  # Its workload runs to an end, again and again.
    heap: int  # what it runs with, even if that follows its limit
    limit: int
    step: ResourceSize | None = None  # the measured size that it was given
    has_huge_pages: bool = False  # Its heap may be in those, which no figure of a cgroup's memory counts.
    names_zgc: bool = False
    slots: int = 0

    @property
    def key(self) -> EntryKey:
        return self.workload, self.name, self.terms.basis

    def as_past_pod(self) -> "MeasuredContainer":
        """Returns the same container in a pod of which only the name is left.

        We take it to have had no cut, as use then says the least about how small it could be.
        """
        base = self.terms.base
        limit = self.limit and max(self.limit, base.limit)
        heap = base.heap or self.terms.jvm.heap_in(limit * MIB) // MIB
        return replace(self, heap=max(self.heap, heap), limit=limit, step=None, slots=0)

    def as_resized(self, track: PodTrack | None) -> "MeasuredContainer":
        """Returns the container with the limit that a resize in place has left it."""
        tracked = track and track.container(self.name)
        return replace(self, limit=ceil_mib(tracked.asked)) if tracked else self

    def peaks(self, figures: Figures) -> Peaks:
        """Returns the figures in whole MiB or, if they are impossible for this container, only a hold."""
        most = self.limit * MIB * _OVER_LIMIT or _MOST_USE
        is_other_heap = bool(self.terms.base.heap) and figures.max_heap > self.heap * MIB * _OTHER_HEAP
        most_live = self.heap * MIB if self.terms.base.heap and not is_other_heap else most
        bounds = (
            (most, figures.rss, figures.working_set, figures.beside),
            (most_live, figures.live),
            (_MOST_USE, figures.max_heap, figures.committed, figures.trough, figures.brief_trough),
            (_MOST_USE, figures.gc_share, figures.cycle_share, figures.managed),
            (1, figures.pool_share or 0),
        )
        if not all(0 <= each <= bound for bound, *values in bounds for each in values):  # NaN fails too.
            return Peaks(figures.start, self.heap, hold=Hold.ABSURD)
        is_unseen = self.has_huge_pages or (self.names_zgc and not figures.working_set)
        holds = {
            Hold.KILLED: bool(figures.oom_kills),
            Hold.EXHAUSTED: figures.has_run_out,
            Hold.OTHER_HEAP: is_other_heap,
            Hold.SPILL: figures.has_spilled,
            Hold.HEAVY_GC: figures.gc_share > HEAVY_GC,
            Hold.STALLS: figures.has_stalled,
            Hold.UNSEEN_HEAP: is_unseen and bool(figures.rss or figures.working_set) and not figures.used,
        }
        pool, pool_heap = 1 if figures.has_spilled else figures.pool_share, 0
        reserve = engine_of(self.terms.jvm).pool_reserve
        if pool is not None and self.heap > reserve:
            pool_heap = reserve + math.ceil((self.heap - reserve) * pool)
        return Peaks(
            figures.start,
            self.heap,
            rss=_mebibytes(figures.rss and figures.rss + self._shared_heap(figures), _LEAST_USE),
            working_set=_mebibytes(figures.working_set, _LEAST_USE),
            live=_mebibytes(self._live(figures), MIB),
            max_heap=_mebibytes(figures.max_heap, MIB),
            committed=_mebibytes(figures.touched, MIB),
            pool_heap=pool_heap,
            hold=next((hold for hold, is_so in holds.items() if is_so), Hold.NONE),
            least_heap=_mebibytes(self._least_heap(figures), MIB),
            beside=_mebibytes(figures.rss if figures.zgc else figures.beside, MIB),
            slots=self.slots or figures.slots,
            work=figures.work,
            managed=_mebibytes(figures.managed, 1),
        )

    def peaks_of_run(self, start: int, run: str, seconds: int) -> Peaks:
        return Peaks(start, self.heap, runs=(run_hash(run),))

    def _shared_heap(self, figures: Figures) -> float:
        """Returns how much of the heap is shared memory, which a cgroup counts as cache and not as RSS."""
        most = min(filter(None, (figures.committed, figures.max_heap, self.heap * MIB)), default=0)
        return max(0, min(most, figures.working_set - figures.rss)) if figures.zgc else 0

    def _live(self, figures: Figures) -> float:
        """Returns the live size, or zero if it is not known.

        The size after GC may date from the JVM's start. So it counts only beside a trough or, where the
        heap's use is not reported, if it is more than a start leaves. A trough may hold garbage, so it never
        shows that a heap is crowded.
        """
        base = self.terms.base
        heaps = self.heap * MIB, base.heap * MIB or self.terms.jvm.heap_in(base.limit * MIB)
        crowded = CROWDED * min(filter(None, heaps), default=_MOST_USE) // MIB * MIB
        may_be_stale = not figures.trough if figures.used else figures.live < _LEFT_BY_START
        if may_be_stale and figures.live <= crowded:
            return 0
        return max(figures.live, min(figures.trough, crowded))

    def _least_heap(self, figures: Figures) -> float:
        """Returns the heap that would not have been crowded, nor have needed too much of the time for GC.

        We take that time to be inversely proportional to the heap's free part. A job may grow until it ends,
        which no trough shows, so all of its old generation counts.
        """
        if not figures.used:
            return 0
        heap, live = self.heap * MIB, max(figures.live, figures.trough)
        free = (heap - live) * min(1, max(figures.gc_share / _MOST_GC, figures.cycle_share / _MOST_CYCLES))
        unwatched = figures.unexplained and figures.committed + figures.unexplained
        held = max(live, figures.brief_trough, self.is_job * figures.old, unwatched)
        return min(heap, max(live + free, held / CROWDED))

    def peaks_of_ends(
        self,
        pod: Pod,
        statuses: Iterable[ContainerStatus],
        now: int,
        track: PodTrack | None = None,
        *,
        is_recorded: bool = True,
    ) -> Iterator[Peaks]:
        """Yields a sample for each time that the statuses show this container to have run out of memory.

        A kill counts as RSS at the limit, which only its `track` knows once the pod has been resized. One
        that `is_recorded` in the OOM history, and leads to a step or a limit taken back, only holds the size.
        """
        is_answered = is_recorded and (self.terms.learns or (self.terms.is_tighter and not self._is_cut))
        container = next(each for each in pod.containers if each.name == self.name)
        tracked = track and track.container(self.name)
        for status in (each for each in statuses if each.name == self.name):
            for end in status.terminations:
                fault, hold, is_in_doubt, _ = ending_of(pod, container, status, end, self.terms.jvm)
                if hold and (hold != Hold.CRASHED or self._may_crash_for_cut(end)):
                    at = min(now, unix_time(end.finished_at) or now)
                    limit = ceil_mib(tracked.limit_at(end)) if tracked else self.limit
                    rss = limit if fault == Fault.KILLED and not (is_in_doubt or is_answered) else 0
                    yield Peaks(at - at % self.terms.period, self.heap, rss=rss, hold=hold)

    @property
    def _is_cut(self) -> bool:
        return bool(self.step and self.step.is_under(self.terms.base))

    def _may_crash_for_cut(self, end: Termination) -> bool:
        seconds = unix_time(end.finished_at) - unix_time(end.started_at or end.finished_at)
        return self._is_cut and (seconds <= _CRASH_SECONDS or self.is_job)


def _mebibytes(size: float, least: int) -> int:
    return math.ceil(size / MIB) if size >= least else 0


def run_hash(run: str) -> int:
    """Returns the number under which a finished run is counted, so that it counts once."""
    return zlib.crc32(run.encode(errors="replace"))


def place_in_workload(pod: Pod, policy: Policy, facts: Facts) -> tuple[str, NameForm, bool]:
    """Returns a stored pod's workload, the form of its name, and whether it is a job's."""
    metadata, rules = pod.metadata, rules_for(pod, policy.for_namespace(pod.metadata.namespace), facts)
    naming = merge_rules(rules).workload
    workload, form = workload_under(rules, metadata) or "", form_of(metadata, naming.ignore if naming else ())
    return workload, form, runs_to_end(metadata) or workload.startswith("Pod/")


def measured_containers(
    pod: Pod, needs: Iterable[MemoryNeed], policy: Policy, facts: Facts
) -> tuple[MeasuredContainer, ...]:
    """Returns those of a decision's `needs` that are measured. A bare pod's have no workload."""
    if not (measured := {need.container: need for need in needs if need.terms}):
        return ()
    namespace, (workload, form, is_job) = pod.metadata.namespace, place_in_workload(pod, policy, facts)
    policy = policy.for_namespace(namespace)
    records = records_of(pod).containers
    found = []
    for container in pod.containers:
        if not ((need := measured.get(container.name)) and (terms := need.terms)):
            continue
        if need.jvm:
            # A new image's first pods must not undo the steps that its later ones will get.
            jvm, knowledge = need.jvm.as_if_seen(), knowledge_of(namespace, policy, facts)
            terms = terms.with_site(find_heap_site(pod, container, jvm, knowledge))
        record = records.get(container.name)
        limit = Amounts.of(container.resources).limit or Amounts.of(pod.spec.resources).limit
        is_rewritten = record and need.jvm and record.owners_heap(need.jvm.heap)
        fixed = record.grown if record and is_rewritten else terms.base.heap
        step = ResourceSize(fixed, record.measured) if record and record.measured else None
        heap = fixed or terms.jvm.heap_in(limit) // MIB
        limits = (container.resources and container.resources.limits) or ()
        hidden = any(each.startswith("hugepages-") for each in limits), container.mentions("+UseZGC")
        sizes = heap, ceil_mib(limit), step
        found.append(
            MeasuredContainer(workload, container.name, terms, form, is_job, *sizes, *hidden, terms.jvm.slots)
        )
    return tuple(found)
