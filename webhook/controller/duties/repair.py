"""Mends the pods that are already there when their workload's OOM record grows (`oom.repair`).

A running container is resized in place. That does not work for one in crash back-off, so its pod is evicted,
and the pod's controller makes a new one, which the webhook sizes. So is one that runs on, if its engine says
that its job keeps failing for want of a heap or cap.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial

from prometheus_client.core import Metric

from webhook.cluster.pods import EvictionRefused, ResizeRefused, evict_pod, resize_pod
from webhook.cluster.store import Change
from webhook.controller.duties.oom.shortfall import Shortfall, lacking_room, may_fall_short, shortfalls
from webhook.controller.events import LONGEST_MESSAGE
from webhook.controller.manager import Duty, DutyContext
from webhook.controller.pods import PodRecord, read_pod
from webhook.controller.writes import Priority, Send
from webhook.engines import engine_of_pod
from webhook.evidence.source import Failing
from webhook.evidence.tracking import PodTrack, track_of
from webhook.formats import contract
from webhook.formats.history import OomRecord
from webhook.kube import paths
from webhook.kube.live import LivePod
from webhook.kube.names import printable
from webhook.kube.owners import workload_reference
from webhook.kube.paths import Key
from webhook.kube.quantity import format_bytes
from webhook.kube.resources import Amounts
from webhook.process.metrics import counters

SETTLE_SECONDS = 2  # The webhook's replicas get this long to hear of a record before a pod is evicted for it.
NAMESPACE_SECONDS = 2  # These two are the least time between evictions in one namespace, and in one workload.
WORKLOAD_SECONDS = 10
REFUSED_SECONDS = 300  # A refused resize is tried again after this long.
FUTILE_SECONDS = 600  # A workload's new pods are spared up to this long if evicting makes them no larger.
FAILING_SECONDS = 15  # An engine's word that a running container keeps failing holds for this long.

_BACK_OFF = 4  # One replacement may just have met a full quota, so that wait starts short and grows by this.
_USEFUL_SHARE = 0.25  # A pod is evicted only if there is room for this much of its raise.

# These owners make a new pod for one that is evicted. Of any other kind we cannot be sure.
_REPLACING = frozenset(
    {"CloneSet", "DaemonSet", "Job", "ReplicaSet", "ReplicationController", "StatefulSet", "StrimziPodSet"}
)
_HELPER = re.compile("agent|exporter|fluent|jmx|metrics|proxy|reloader|sidecar")


class RepairEvent(StrEnum):
    """The reasons of the Events about a repair."""

    RESIZED = "PodResized"
    DEFERRED = "ResizeDeferred"
    INFEASIBLE = "ResizeInfeasible"
    NOT_RESIZED = "ResizeRefused"
    EVICTED = "PodEvicted"
    NOT_EVICTED = "EvictionRefused"


_PENDING = {
    "Deferred": (RepairEvent.DEFERRED, "waits until its node has room for its resize"),
    "Infeasible": (RepairEvent.INFEASIBLE, "cannot be resized on its node"),
}


@dataclass
class _Case:
    """Where the repair of one pod stands."""

    track: PodTrack
    judged: object = None  # all that the last look went by; the pod is looked at again when that changes
    retry_at: float | None = None
    evicts_next: bool = False  # Only the limits on the rate of evictions keep it waiting.
    told: set[RepairEvent] = field(default_factory=set)  # the setbacks that have had an Event
    failing: Failing | None = None
    failing_until: float = 0

    def failing_at(self, now: float) -> Failing | None:
        return self.failing if now < self.failing_until else None


@dataclass
class _Workload:
    """The pods of one workload that may be repaired, and its records as we last saw them."""

    cases: dict[str, _Case] = field(default_factory=dict)
    records: Mapping[str, tuple[OomRecord, ...]] = field(default_factory=dict)
    learned_at: float = 0


@dataclass
class _Evictions:
    """A workload's evictions under its present records. That of a replacement starts another round."""

    records: Mapping[str, tuple[OomRecord, ...]]
    began: int  # when this round did, in Unix seconds, to compare with a pod's age
    last: float = 0
    spared: float = _BACK_OFF * WORKLOAD_SECONDS  # how long a replacement is, after the last


class RepairDuty(Duty):
    """Its cases and its times are kept under the lock of the records."""

    name = "repair"
    interval = 0.5

    def __init__(self, context: DutyContext) -> None:
        super().__init__(context)
        self._workloads: dict[Key, _Workload] = {}  # by namespace and workload
        self._evictions: dict[Key, _Evictions] = {}  # These outlast a workload's pods, for a while.
        self._evicted_in: dict[str, float] = {}  # by namespace
        self._announced: Counter[RepairEvent] = Counter()
        context.writes.declare("repair", paths.PODS, Priority.URGENT)

    def pod_changed(self, change: Change[PodRecord]) -> None:
        key = change.key
        old, new = (each and not each.held and each.detail(PodTrack) for each in (change.old, change.new))
        case = None
        if old and old.repairs:
            cases = self._workloads[Key(key.namespace, old.workload)].cases
            case = cases.pop(key.name)
        if new and new.repairs:
            case = case if case and case.track.born == new.born else _Case(new)
            case.track = new
            self._workloads.setdefault(Key(key.namespace, new.workload), _Workload()).cases[key.name] = case
        if old and old.repairs and not cases:
            del self._workloads[Key(key.namespace, old.workload)]

    def note_failing(self, key: Key, failing: Failing | None) -> None:
        """Takes an engine's word that a running container keeps running out of memory, or no longer does."""
        records = self.context.records
        with records.lock:
            track = (record := records.pods.records.get(key)) and record.detail(PodTrack)
            workload = track and self._workloads.get(Key(key.namespace, track.workload))
            if workload and (case := workload.cases.get(key.name)):
                case.failing, case.failing_until = failing, self.context.clock.monotonic() + FAILING_SECONDS

    def reconcile(self) -> None:
        context, now = self.context, self.context.clock.monotonic()
        with context.records.lock:
            recent = now - 2 * FUTILE_SECONDS
            self._evictions = {key: each for key, each in self._evictions.items() if each.last > recent}
            self._evicted_in = {ns: at for ns, at in self._evicted_in.items() if now < at + NAMESPACE_SECONDS}
            due = dict(self._due(now)) if context.records.are_current() else {}
        context.writes.want("repair", due)

    def metrics(self) -> Iterator[Metric]:
        events = {reason: self._announced[reason] for reason in RepairEvent}
        yield counters("podshaper_controller_repairs", "What repairs led to.", "reason", events)

    def _due(self, now: float) -> Iterator[tuple[Key, Send]]:
        """Yields a look at each pod that may be too small, unless nothing has changed since the last one."""
        facts, policy = self.context.facts(), self.context.policy()
        for namespace, names in facts.oom_history.items():
            for name in names if self._workloads and facts.namespace(namespace).is_enabled else ():
                if not (workload := self._workloads.get(Key(namespace, name))):
                    continue
                if (records := facts.oom_records(namespace, name)) != workload.records:
                    workload.records, workload.learned_at = records, now
                for pod, case in workload.cases.items():
                    grounds = case.track, records, policy.for_namespace(namespace).hash, case.failing_at(now)
                    is_due = grounds != case.judged or (case.retry_at is not None and now >= case.retry_at)
                    is_due |= case.evicts_next and self._may_evict(namespace, workload, case.track)
                    if is_due and (case.failing_at(now) or may_fall_short(case.track, records)):
                        key = Key(namespace, pod)
                        yield key, partial(self._look, key, workload, case, grounds)

    def _may_evict(self, namespace: str, workload: _Workload, track: PodTrack) -> bool:
        now, earlier = self.context.clock.monotonic(), self._evictions.get(Key(namespace, track.workload))
        times = [workload.learned_at + SETTLE_SECONDS]
        if namespace in self._evicted_in:
            times.append(self._evicted_in[namespace] + NAMESPACE_SECONDS)
        if earlier:
            is_futile = earlier.records == workload.records and track.born >= earlier.began
            times.append(earlier.last + (earlier.spared if is_futile else WORKLOAD_SECONDS))
        return now >= max(times)

    def _look(self, key: Key, workload: _Workload, case: _Case, grounds: object) -> bool:
        """Reads the pod afresh, does what it needs, and says whether that changed it."""
        pod = read_pod(self.context.install.client, key)
        policy, facts = self.context.policy(), self.context.facts()
        track = pod and track_of(pod, case.track, policy, facts)
        case.retry_at, case.evicts_next, has_changed = None, False, False
        if pod and track and track.repairs and not (pod.is_finished or pod.metadata.deletion_timestamp):
            short = shortfalls(pod, track, policy, facts)
            failing = case.failing_at(self.context.clock.monotonic())
            ailing = [each for each in short if failing and each.container == failing.container]
            if looping := [each for each in short if each.is_looping]:
                largest = max(looping, key=lambda each: each.had)
                has_changed = self._evict(pod, workload, case, short, largest, _why_spared(pod, largest))
            elif failing and ailing and (ailing[0].heap or ailing[0].caps):
                cause = failing.obstacle or why_not_replaced(pod)
                has_changed = self._evict(pod, workload, case, short, ailing[0], cause)
            elif running := [each for each in short if each.is_running and each.wants_limit]:
                has_changed = self._resize(pod, case, running)
        case.judged = grounds
        return has_changed

    def _resize(self, pod: LivePod, case: _Case, short: list[Shortfall]) -> bool:
        if not (sizes := {each.container: each.amounts for each in short if each.asked < each.limit}):
            if setback := _PENDING.get(pod.pending_resize):
                reason, text = setback
                self._tell_once(pod, case, reason, f"{text}, and runs on at {format_bytes(short[0].had)}")
            return False
        try:
            if obstacle := next((each.obstacle for each in short if each.obstacle), None):
                raise ResizeRefused(obstacle)
            # With the version, the resize fails if the container has been seen to die in the meantime.
            client, version = self.context.install.client, pod.metadata.resource_version
            if not resize_pod(client, pod, sizes, short[0].pod_level, version):
                case.retry_at = self.context.clock.monotonic()
                return False
        except ResizeRefused as refusal:
            case.retry_at = self.context.clock.monotonic() + REFUSED_SECONDS
            self._tell_once(pod, case, RepairEvent.NOT_RESIZED, f"is not resized: {refusal}")
            return False
        case.told.clear()
        changes = ", ".join(str(each) for each in short if each.container in sizes)
        self._tell(pod, RepairEvent.RESIZED, f"is resized in place: {changes}")
        return True

    def _evict(
        self,
        pod: LivePod,
        workload: _Workload,
        case: _Case,
        short: list[Shortfall],
        looping: Shortfall,
        cause: str,
    ) -> bool:
        """Evicts a pod for its `looping` container, unless there is a `cause` to spare it."""
        context, namespace = self.context, pod.metadata.namespace
        if cause:
            text = f"keeps running out of memory, but {cause}; make it anew ({looping})"
            self._tell_once(pod, case, RepairEvent.NOT_EVICTED, text)
            return False
        with context.records.lock:
            case.evicts_next = not self._may_evict(namespace, workload, case.track)
        if case.evicts_next:
            return False
        try:
            if lacking := lacking_room(pod, short, context.facts(), context.records, _USEFUL_SHARE):
                raise EvictionRefused(f"{lacking} room for a larger replacement")
            was_there = evict_pod(context.install.client, pod.key, pod.metadata.uid)
        except EvictionRefused as refusal:
            case.retry_at = context.clock.monotonic() + WORKLOAD_SECONDS
            text = f"keeps running out of memory, but may not be evicted: {refusal}"
            self._tell_once(pod, case, RepairEvent.NOT_EVICTED, text)
            return False
        with context.records.lock:
            key, now = Key(namespace, case.track.workload), context.clock.monotonic()
            evictions = self._evictions.get(key)
            if not evictions or evictions.records != workload.records:
                evictions = self._evictions[key] = _Evictions(workload.records, context.clock.now())
            elif case.track.born >= evictions.began:
                evictions.began = context.clock.now()
                evictions.spared = min(FUTILE_SECONDS, _BACK_OFF * evictions.spared)
            evictions.last = self._evicted_in[namespace] = now
        if was_there:
            text = f"is evicted, as it keeps running out of memory and its replacement gets more: {looping}"
            self._tell(pod, RepairEvent.EVICTED, text)
        return was_there

    def _tell_once(self, pod: LivePod, case: _Case, reason: RepairEvent, text: str) -> None:
        if reason not in case.told:
            case.told.add(reason)
            self._tell(pod, reason, text)

    def _tell(self, pod: LivePod, reason: RepairEvent, text: str) -> None:
        self._announced[reason] += 1
        message = printable(f"pod {pod.metadata.name} {text}"[:LONGEST_MESSAGE])
        self.context.events.warn(workload_reference(pod), reason, message)


def why_not_replaced(pod: LivePod) -> str:
    """Says so if nothing is known to make a new pod for this one. An engine may be what does."""
    engine, labels = engine_of_pod(pod.metadata.labels), pod.metadata.labels or {}
    is_engines = f"{engine.name}-{engine.role_of(labels)}" in engine.replaced_kinds
    is_replaced = (is_engines and pod.owners) or any(
        owner.controller and owner.kind in _REPLACING for owner in pod.owners
    )
    return "" if is_replaced else "no controller would replace it"


def _why_spared(pod: LivePod, looping: Shortfall) -> str:
    """Says why evicting a pod could do more harm than its looping container does, if so."""
    if cause := why_not_replaced(pod):
        return cause
    running = {each.name for each in pod.container_statuses if each.state.running}
    if (main := _main_container(pod)) in running:
        return f"its main container {main} still runs"
    for each in pod.containers:
        if each.name in running and Amounts.of(each.resources).request > looping.had:
            return f"its larger container {each.name} still runs"
    return ""


def _main_container(pod: LivePod) -> str:
    """Returns the name of the default container, or else of the first that is not named as a sidecar is."""
    names = [each.name for each in pod.spec.containers or ()]
    default = (pod.metadata.annotations or {}).get(contract.DEFAULT_CONTAINER)
    return min(names, key=lambda name: (name != default, bool(_HELPER.search(name))))
