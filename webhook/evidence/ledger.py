"""The pods that are measured, and what has been seen of them but is not stored yet.

A pod is kept for a while after its end, because its last figures reach Prometheus only then.
"""

import threading
from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TypeVar

from webhook.engines.podnames import run_in
from webhook.engines.workload import app_of, position_of
from webhook.evidence.cpu import Measured, MeasuredCpu, measured_cpu
from webhook.evidence.figures import Figures, MeasuredContainer, measured_containers
from webhook.evidence.tracking import PodTrack, as_admitted
from webhook.formats.sizes import EntryKey, Hold, Peaks, ResourceSize, merge_peaks
from webhook.kube.facts import Facts
from webhook.kube.live import LivePod
from webhook.kube.names import LONGEST_NAME
from webhook.kube.owners import workload_reference
from webhook.kube.paths import Key
from webhook.kube.pod import Json
from webhook.kube.status import unix_time
from webhook.policy import Policy
from webhook.shaping import decide
from webhook.sizing.stepping import Trouble

T = TypeVar("T")

MOST_ENDED = 20_000
MOST_IDLE = 20_000
LONGEST_LAG = 120  # Figures are taken to reach Prometheus within this many seconds, or else within a period.

_LAST_POLL_SECONDS = 2  # A driver's answer may still be on its way when its executors end.
_MOST_SIZES = 16
_LONGEST_START = 600  # A container whose CPU was cut, and that is not ready by then, has failed its probes.


@dataclass(slots=True)
class MeasuredPod:
    """One measured pod. Its times are zero until they come."""

    born: int
    policy: Hashable  # the policy, and the observed JVMs, under which its containers were found
    containers: tuple[Measured, ...]
    run: str
    app: str  # An engine's worker has these two.
    position: int
    started: int = 0
    ended: int = 0
    has_failed: bool = False
    figures_in: dict[EntryKey, int] = field(default_factory=dict)  # the last period in which each had any
    unready: tuple[tuple[str, int], ...] = ()  # each container that runs and is not ready, with its start

    @property
    def memory(self) -> list[MeasuredContainer]:
        return [each for each in self.containers if isinstance(each, MeasuredContainer)]

    @property
    def cpu(self) -> list[MeasuredCpu]:
        return [each for each in self.containers if isinstance(each, MeasuredCpu)]


@dataclass(slots=True)
class Findings:
    """What has been seen of one entry's containers since the entry was last stored."""

    newest: Measured
    born: int  # when the newest pod was created
    first_born: int
    about: Json  # the object that its Events are about
    seen_at: int
    peaks: tuple[Peaks, ...] = ()
    troubles: frozenset[Trouble] = frozenset()
    tried: frozenset[ResourceSize] = frozenset()
    has_history: bool = False  # Prometheus has been asked for its past.

    def add(self, peaks: Iterable[Peaks], step: ResourceSize | None = None) -> None:
        """Adds peaks that were seen at this measured size."""
        for each in (peaks := tuple(peaks)):
            if step and each.hold.is_trouble and len(self.troubles) < _MOST_SIZES:
                self.troubles |= {Trouble(each.hold, step)}
        self.peaks = merge_peaks((*self.peaks, *peaks))


@dataclass(slots=True)
class NamespaceLedger:
    pods: dict[str, MeasuredPod] = field(default_factory=dict)
    findings: dict[EntryKey, Findings] = field(default_factory=dict)
    has_news: bool = False  # A run has ended or Prometheus has been read, so a step may be due.

    def add(self, pod: MeasuredPod, container: Measured, figures: Figures) -> None:
        if found := self.findings.get(container.key):
            peaks = container.peaks(figures)
            found.add([peaks], container.step)
            if peaks.has_figures:
                pod.figures_in[container.key] = max(pod.figures_in.get(container.key, 0), peaks.start)


class Ledger:
    """Every replica has one. Hold `lock` while you use `namespaces`."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.namespaces: dict[str, NamespaceLedger] = {}

    def observe(
        self, pod: LivePod, policy: Policy, facts: Facts, now: int, track: PodTrack | None = None
    ) -> None:
        """Takes in one version of a pod. One that has been resized in place should come with its `track`."""
        namespace, name = pod.key
        earlier = self.pod(pod.key, pod.born)
        observed = facts.observed(namespace)
        under = _shared((policy.hash, observed and observed.revision))
        if earlier and earlier.policy == under:
            containers = earlier.containers
        else:
            admitted = as_admitted(pod, track) if track else pod
            decision = decide(admitted, policy, facts)
            found: tuple[Measured, ...] = (
                *measured_containers(admitted, decision.demands, policy, facts),
                *measured_cpu(admitted, decision.cpu_needs, policy, facts),
            )
            containers = _shared(tuple(each for each in found if each.workload))
        if not (containers or earlier):
            return
        containers = tuple(each.as_resized(track) for each in containers) if track else containers
        position = position_of(pod.metadata)
        app = app_of(pod.metadata, "")[:LONGEST_NAME]
        known = earlier or MeasuredPod(pod.born, "", (), run_in(name), app, position)
        ends = [unix_time(end.finished_at) for each in pod.container_statuses for end in each.terminations]
        with self.lock:
            known.policy, known.containers, known.unready = under, containers, _unready(pod)
            if pod.status.phase == "Running" and not known.started:
                known.started = unix_time(pod.status.start_time) or now
            if pod.is_finished:
                known.ended = known.ended or min(now, max(ends, default=0) or now)
                known.has_failed = pod.status.phase == "Failed"
            ledger = self.namespaces.setdefault(namespace, NamespaceLedger())
            ledger.pods[name] = known
            for container in containers:
                peaks = container.peaks_of_ends(pod, pod.container_statuses, now, track)
                _findings(ledger, container, pod, now).add(peaks, container.step)

    def pods_in(self, namespace: str) -> dict[str, MeasuredPod]:
        with self.lock:
            return dict(self.namespaces[namespace].pods) if namespace in self.namespaces else {}

    def pod(self, key: Key, born: int) -> MeasuredPod | None:
        with self.lock:
            pod = (
                self.namespaces[key.namespace].pods.get(key.name)
                if key.namespace in self.namespaces
                else None
            )
        return pod if pod and pod.born == born else None

    def add(self, namespace: str, pod: MeasuredPod, container: Measured, figures: Figures) -> None:
        """Adds a source's figures to the period in which their `start` lies."""
        figures.start -= figures.start % container.terms.period
        with self.lock:
            if ledger := self.namespaces.get(namespace):
                ledger.add(pod, container, figures)

    def pod_gone(self, key: Key, now: int) -> None:
        with self.lock:
            if (ledger := self.namespaces.get(key.namespace)) and (pod := ledger.pods.get(key.name)):
                pod.ended = pod.ended or now

    def copy_findings(self, namespace: str) -> dict[EntryKey, Findings]:
        """Returns a namespace's findings, to be judged without the lock."""
        with self.lock:
            ledger = self.namespaces.get(namespace) or NamespaceLedger()
            ledger.has_news = False
            return {key: copy(each) for key, each in ledger.findings.items()}

    def settle(self, namespace: str, judged: Mapping[EntryKey, Findings], *, is_stored: bool) -> None:
        """Lets go of the findings that have been acted on. Any that have come since stay."""
        with self.lock:
            for key, found in self.namespaces.get(namespace, NamespaceLedger()).findings.items():
                if was := judged.get(key):
                    found.troubles, found.tried = found.troubles - was.troubles, found.tried - was.tried
                    found.peaks = () if is_stored and found.peaks is was.peaks else found.peaks

    def sweep(self, facts: Facts, now: int, awaited: Container[Key] = (), *, awaits_figures: bool) -> None:
        """Notes the sizes that have been tried and the runs that have ended, and forgets what is over.

        A pod that is `awaited` is not over, as an agent still has its last figures.
        """
        with self.lock:
            pods = (pod for each in self.namespaces.values() for pod in each.pods.values())
            is_crowded = sum(bool(pod.ended) for pod in pods) > MOST_ENDED
            idle = []
            for namespace, ledger in list(self.namespaces.items()):
                kept = {
                    name for name, pod in ledger.pods.items() if pod.ended and (namespace, name) in awaited
                }
                _sweep_pods(ledger, now, kept, awaits_figures=awaits_figures and not is_crowded)
                idle += [
                    (each.seen_at, ledger, key) for key, each in ledger.findings.items() if each.seen_at < now
                ]
                if not (facts.namespace(namespace).is_enabled and (ledger.pods or ledger.findings)):
                    del self.namespaces[namespace]
            for rank, (seen_at, ledger, key) in enumerate(sorted(idle, key=lambda each: -each[0])):
                period = ledger.findings[key].newest.terms.period
                if rank >= MOST_IDLE or now - seen_at > max(LONGEST_LAG, period):
                    del ledger.findings[key]


def _unready(pod: LivePod) -> tuple[tuple[str, int], ...]:
    statuses = () if pod.is_stopped or pod.is_finished else pod.container_statuses
    runs = ((each.name, each.state.running) for each in statuses if not each.ready)
    return tuple((name, unix_time(run.started_at)) for name, run in runs if run and run.started_at)


def _findings(ledger: NamespaceLedger, container: Measured, pod: LivePod, now: int) -> Findings:
    found = ledger.findings.get(container.key)
    if found is None:
        found = Findings(container, pod.born, pod.born, workload_reference(pod), now)
        ledger.findings[container.key] = found
    elif pod.born >= found.born:
        found.newest, found.born, found.about = container, pod.born, workload_reference(pod)
    found.first_born, found.seen_at = min(found.first_born, pod.born), now
    return found


def _sweep_pods(ledger: NamespaceLedger, now: int, kept: set[str], *, awaits_figures: bool) -> None:
    runs: dict[str, list[str]] = defaultdict(list)
    for name, pod in ledger.pods.items():
        runs[pod.run if pod.containers and pod.containers[0].is_job else name].append(name)
        for container in pod.containers:
            if found := ledger.findings.get(container.key):
                found.seen_at = now
                seconds = (pod.ended or now) - pod.started
                is_starting = isinstance(container, MeasuredCpu) and container.name in dict(pod.unready)
                if (
                    pod.started
                    and container.key in pod.figures_in
                    and seconds >= container.terms.period
                    and not is_starting
                ):
                    _note_tried(found, container)
        if pod.unready and not pod.ended:
            _note_late_starts(ledger, pod, now)
    for names in runs.values():
        pods = {name: ledger.pods[name] for name in names}
        over = [name for name, pod in pods.items() if _is_over(pod, now, awaits_figures=awaits_figures)]
        over = [name for name in over if name not in kept]
        if all(pod.ended and not pod.has_failed for pod in pods.values()):
            for name in over:
                _count_run(ledger, pods[name])
        for name in over:
            del ledger.pods[name]


def _note_late_starts(ledger: NamespaceLedger, pod: MeasuredPod, now: int) -> None:
    late = {name for name, since in pod.unready if now - since > _LONGEST_START}
    pod.unready = tuple(each for each in pod.unready if each[0] not in late)
    for each in (each for each in pod.cpu if each.name in late):
        if each.is_cut and (found := ledger.findings.get(each.key)):
            found.add([each.held(now, Hold.PROBES)], each.step)


def _is_over(pod: MeasuredPod, now: int, *, awaits_figures: bool) -> bool:
    periods = (each.terms.period for each in pod.containers)
    lag = min([LONGEST_LAG, *periods]) if awaits_figures else _LAST_POLL_SECONDS
    return not pod.containers or (bool(pod.ended) and now >= pod.ended + lag)


def _count_run(ledger: NamespaceLedger, pod: MeasuredPod) -> None:
    for container in (each for each in pod.containers if each.key in pod.figures_in):
        if container.is_job and (found := ledger.findings.get(container.key)):
            seconds = pod.started and pod.ended - pod.started
            found.add([container.peaks_of_run(pod.figures_in[container.key], pod.run, seconds)])
            ledger.has_news = True
            _note_tried(found, container)


def _note_tried(found: Findings, container: Measured) -> None:
    if len(found.tried) < _MOST_SIZES:
        found.tried |= {container.step or container.terms.base}


@lru_cache(maxsize=1024)
def _shared(value: T) -> T:
    """Returns one copy for all the pods that are alike."""
    return value
