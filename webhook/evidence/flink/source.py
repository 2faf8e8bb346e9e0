"""Polls each JobManager for its jobs' OutOfMemoryErrors, and for how much memory its TaskManagers use."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from webhook.engines.flink import ENGINE
from webhook.engines.flink import labels as flink
from webhook.engines.flink.heap import is_native_task_manager, role_in
from webhook.evidence.figures import Figures
from webhook.evidence.flink.api import FlinkJob, RestApi
from webhook.evidence.flink.jobs import REPEAT_SECONDS, JobError, JobHistory, histories, obstacle, work_in
from webhook.evidence.pods import PodAddress, PodPoll, address_of
from webhook.evidence.source import ErrorReport, Failing, Source, SourceContext
from webhook.formats.history import NO_SIZES, JvmSizes
from webhook.formats.sizes import Spans
from webhook.jvm.model import Fault
from webhook.kube.live import LivePod
from webhook.kube.paths import Key

QUICK_SECONDS, CALM_SECONDS = 2, 10  # between polls while a job is new or in trouble, and otherwise

_GONE_SECONDS = 60  # A TaskManager that has gone can still be named in an error for this long.
_MOST_GONE = 256
_REPORT_SECONDS = 30  # One pod's errors of one kind are reported no more often.
_MOST_AT_ONCE = 32  # TaskManagers that one poll asks about, for each purpose
_USED, _MAX = "Status.JVM.Memory.Heap.Used", "Status.JVM.Memory.Heap.Max"
_MANAGED, _GC_TIME = "Status.Flink.Memory.Managed.Used", "Status.JVM.GarbageCollector.All.Time"


class FlinkPod(NamedTuple):
    key: Key
    born: int
    container: str
    cluster: str  # its id, if Flink's labels give one
    ip: str
    is_native: bool = False  # It is a TaskManager that goes by its pod's name, and whose pod shows its sizes.
    address: PodAddress | None = None  # Only a JobManager has one.


@dataclass(slots=True)
class _Span:
    """The least heap in use since a time, with the milliseconds that had been spent on GC by then."""

    since: int
    gc_time: float
    least: float = math.inf


@dataclass(slots=True)
class _Use:
    slots: int = 0
    asked_at: int = 0
    spans: dict[str, _Span] = field(default_factory=dict)
    last: Figures = field(default_factory=lambda: Figures(0))

    def add(self, metrics: Mapping[str, float], spans: Spans, now: int) -> Figures:
        """Returns the figures of one look, with those of the last whole span of each length."""
        used, gc_time = metrics[_USED], metrics.get(_GC_TIME, 0)
        for name in ("trough", "brief_trough", "gc"):
            span = self.spans.setdefault(name, _Span(now, gc_time))
            span.least = min(span.least, used)
            if now - span.since >= getattr(spans, name):
                share = max(0, gc_time - span.gc_time) / 1000 / (now - span.since)
                self.last = replace(self.last, **{"gc_share": share} if name == "gc" else {name: span.least})
                self.spans[name] = _Span(now, gc_time)
        sizes = {"used": used, "max_heap": metrics.get(_MAX, 0), "managed": metrics[_MANAGED]}
        return replace(self.last, start=now, slots=self.slots, **sizes)


@dataclass(slots=True)
class _Cluster:
    """What is kept of one JobManager. `members` is replaced whole, and only its poll touches the rest."""

    members: dict[FlinkPod, int] = field(
        default_factory=dict
    )  # its TaskManagers, and when each was last seen
    reported: dict[tuple[FlinkPod, Fault], int] = field(default_factory=dict)  # the time of each last error
    uses: dict[FlinkPod, _Use] = field(default_factory=dict)
    failing: list[FlinkPod] = field(default_factory=list)  # as of the last poll


class FlinkSource(Source[FlinkPod]):
    name = "flink"
    failure = "cannot read a Flink JobManager's API"

    def __init__(self, context: SourceContext) -> None:
        super().__init__(context)
        self._clusters: dict[FlinkPod, _Cluster] = {}

    def subject_of(self, pod: LivePod) -> FlinkPod | None:
        if not (found := role_in(pod)):
            return None
        (role, container), labels = found, pod.metadata.labels or {}
        cluster = labels.get(flink.CLUSTER, "") if ENGINE.has_made(labels) else ""
        subject = FlinkPod(pod.key, pod.born, container.name, cluster, pod.status.pod_ip)
        if role == flink.TASKMANAGER:
            return subject._replace(is_native=is_native_task_manager(container))
        address = address_of(pod, "rest", 8081)
        return address and subject._replace(address=address)

    def targets(self, pods: Mapping[Key, FlinkPod]) -> Iterable[tuple[str, FlinkPod]]:
        """Returns the JobManagers of the clusters that have a pod which is followed or measured."""
        context, now = self.context, self.context.now()
        wanted = {
            each
            for each in pods.values()
            if context.faults.is_followed(each.key) or context.ledger.pod(each.key, each.born)
        }
        workers: dict[tuple[str, str], dict[FlinkPod, int]] = defaultdict(dict)
        for each in (each for each in wanted if not each.address):
            workers[each.key.namespace, each.cluster][each] = now
        clusters = {}
        for manager in (each for each in pods.values() if each.address):
            cluster, present = (
                self._clusters.get(manager) or _Cluster(),
                workers[manager.key.namespace, manager.cluster],
            )
            gone = [
                each
                for each in cluster.members.items()
                if each[0] not in present and now - each[1] <= _GONE_SECONDS
            ]
            cluster.members = dict(gone[-_MOST_GONE:]) | present if gone else present
            if cluster.members or manager in wanted:
                clusters[manager] = cluster
        self._clusters = clusters
        return [(each.key.namespace, each) for each in clusters]

    def longest_back_off(self, subject: FlinkPod) -> float:
        """A job with no restart strategy takes its cluster with it within seconds of its first error."""
        return QUICK_SECONDS if self.context.now() - subject.born <= REPEAT_SECONDS else Spans().interval

    def fields_of(self, namespace: str, subject: FlinkPod) -> dict[str, str]:
        return {"pod": f"{namespace}/{subject.key.name}"}

    def poll(self, namespace: str, subject: FlinkPod) -> float:
        if not (subject.address and (cluster := self._clusters.get(subject))):
            return CALM_SECONDS
        with PodPoll(namespace, subject.address) as requests:
            poll = _Poll(self.context, RestApi(requests), subject, cluster)
            jobs = poll.api.jobs()
            found = histories(poll.api, jobs)
            poll.report_errors(found)
            poll.note_failing(jobs, found)
            pause = poll.measure([each for each in jobs if each.state == "RUNNING"])
        last = max([subject.born, *(each.changed // 1000 for each in jobs)])
        return min(pause, QUICK_SECONDS if poll.now - last <= REPEAT_SECONDS else CALM_SECONDS)


SOURCE = FlinkSource


class _Poll:
    """One look at a cluster."""

    def __init__(self, context: SourceContext, api: RestApi, manager: FlinkPod, cluster: _Cluster) -> None:
        self.api, self.now = api, context.now()
        self._context, self._manager, self._cluster = context, manager, cluster
        self._members = members = cluster.members
        self._by_name: dict[str, list[FlinkPod]] = defaultdict(list)
        for each in sorted(members, key=lambda each: -each.born):
            for name in filter(None, (each.key.name, each.ip)):
                self._by_name[name].append(each)
        cluster.uses = {pod: use for pod, use in cluster.uses.items() if pod in members}
        cluster.reported = {
            key: at for key, at in cluster.reported.items() if key[0] in members or key[0] == manager
        }

    def report_errors(self, found: Sequence[JobHistory]) -> None:
        """Reports each pod's newest error of each kind. It outlives its pod, and counts for no other."""
        newest = {
            (pod, error.fault): error
            for error in sorted(
                (each for history in found for each in history.errors), key=lambda each: each.at
            )
            if (pod := self._pod_of(error))
        }
        reported = self._cluster.reported
        news = [each for each in newest.items() if each[1].at >= reported.get(each[0], 0) + _REPORT_SECONDS]
        for (pod, fault), error in news[:_MOST_AT_ONCE]:
            at = min(error.at, self.now)
            self._add(pod, Figures(at, has_run_out=True))
            if self._context.faults.is_followed(pod.key) or self._members.get(pod, self.now) < self.now:
                sizes = NO_SIZES if pod.is_native else self._sizes_of(pod, error)
                self._context.faults.report(ErrorReport(pod.key, pod.born, pod.container, fault, at, sizes))
            reported[pod, fault] = error.at

    def _sizes_of(self, pod: FlinkPod, error: JobError) -> JvmSizes:
        return self.api.job_manager_sizes() if pod.address else self.api.details(error.task_manager).sizes

    def note_failing(self, jobs: Sequence[FlinkJob], found: Sequence[JobHistory]) -> None:
        """Notes the TaskManagers on which a job keeps failing, and the idle ones on which one has failed."""
        failing = [each for each in found if each.failing_on(self.now)]
        errors = [each for history in failing for each in history.failing_on(self.now)]
        ids = {pod: each.task_manager for each in errors if (pod := self._pod_of(each)) and not pod.address}
        # Flink lets go of a native one that is idle, but the next job would fail on a standalone one again.
        last = (each for history in found if history.job.state == "FAILED" for each in history.errors[:1])
        left = {
            pod: each.task_manager
            for each in last
            if (pod := self._pod_of(each)) and not (pod.address or pod.is_native)
        }
        notes: dict[FlinkPod, Failing | None] = dict.fromkeys(self._cluster.failing)
        for pod, name in list((ids | left).items())[:_MOST_AT_ONCE]:
            details = self.api.details(name)
            if pod in ids or details.allocated_slots == ():
                notes[pod] = Failing(pod.container, obstacle(self.api, details, jobs, failing, self.now))
        self._cluster.failing = [pod for pod, note in notes.items() if note]
        for pod, note in notes.items():
            self._context.faults.note_failing(pod.key, note)

    def measure(self, running: Sequence[FlinkJob]) -> float:
        """Adds the figures of the TaskManagers that are due, and returns the seconds until more are."""
        ledger, uses = self._context.ledger, self._cluster.uses
        measured = {pod: found for pod in self._members if (found := ledger.pod(pod.key, pod.born))}
        periods = {pod: each.terms.period for pod, found in measured.items() for each in found.memory[:1]}
        if not (running and periods):
            uses.clear()  # A trough that spanned a restart would show an empty heap.
            return CALM_SECONDS
        pause = Spans.of(min(periods.values())).interval / 2
        due = [each for each in periods if self.now >= uses.setdefault(each, _Use()).asked_at + pause]
        due = sorted(due, key=lambda each: uses[each].asked_at)[:_MOST_AT_ONCE]
        work = work_in(self.api, running) if due else 0
        for pod, name in self._ids_of(due):
            use, metrics = uses[pod], self.api.metrics(name, _USED, _MAX, _MANAGED, _GC_TIME)
            use.slots = use.slots or (0 if pod.is_native else self.api.details(name).slots_number)
            if _USED in metrics and _MANAGED in metrics:
                self._add(pod, replace(use.add(metrics, Spans.of(periods[pod]), self.now), work=work))
        for each in due:
            uses[each].asked_at = self.now
        return pause if len(due) < _MOST_AT_ONCE else 0

    def _add(self, pod: FlinkPod, figures: Figures) -> None:
        ledger = self._context.ledger
        if measured := ledger.pod(pod.key, pod.born):
            for each in (each for each in measured.memory if each.name == pod.container):
                ledger.add(pod.key.namespace, measured, each, figures)

    def _ids_of(self, pods: Sequence[FlinkPod]) -> Iterator[tuple[FlinkPod, str]]:
        yield from ((each, each.key.name) for each in pods if each.is_native)
        if others := {each for each in pods if not each.is_native}:
            named = {self._named(self.now, each): each for each in self.api.task_managers()}
            yield from ((each, named[each]) for each in others if each in named)

    def _pod_of(self, error: JobError) -> FlinkPod | None:
        if error.task_manager:
            return self._named(error.at, error.task_manager, error.host)
        return self._manager if error.at >= self._manager.born else None

    def _named(self, at: int, *names: str) -> FlinkPod | None:
        """Returns the pod that had one of these ids or addresses at a time, as both are used again."""
        for name in names:
            host = name.rpartition(":")[0].strip("[]")
            label = host.partition(".")[0]
            for each in (name, host, label, label.replace("-", ".")):
                if pod := next((pod for pod in self._by_name.get(each, ()) if pod.born <= at), None):
                    return pod
        return None
