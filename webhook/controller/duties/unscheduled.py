"""Looks after pods that ask for more than exists, so that a raise never turns a restart into an outage.

A raised pod that finds no node has its workload fall back to the last size that was scheduled. Its owner is
told of that, of a raise that had no room, and of a pod that can never fit.
"""

import math
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import partial

from msgspec.structs import replace
from prometheus_client.core import Metric

from webhook.budget import BoundedDict, OverBudget
from webhook.cluster.pods import EvictionRefused, evict_pod
from webhook.cluster.store import Change
from webhook.controller.duties.oom import OomDuty
from webhook.controller.duties.oom.shortfall import Shortfall, lacking_room, shortfalls
from webhook.controller.duties.repair import SETTLE_SECONDS, why_not_replaced
from webhook.controller.events import LONGEST_MESSAGE
from webhook.controller.manager import Duty, DutyContext
from webhook.controller.pods import PodRecord, read_pod
from webhook.controller.writes import Priority, Send
from webhook.engines.workload import position_of, runs_to_end
from webhook.evidence.tracking import PodTrack
from webhook.formats.codec import FormatError
from webhook.formats.digest import Digest, Fallback
from webhook.formats.shares import recent
from webhook.kube import paths
from webhook.kube.facts import Facts
from webhook.kube.live import LivePod, PodCondition
from webhook.kube.names import printable
from webhook.kube.owners import workload_reference
from webhook.kube.paths import Key
from webhook.kube.pod import Json
from webhook.kube.quantity import LARGEST, QuantityError, format_bytes
from webhook.kube.resources import pod_memory, pod_requests
from webhook.kube.status import unix_time
from webhook.notes import Reason
from webhook.policy import Policy
from webhook.policy.matching import CHECKS_ALL, with_last_rule
from webhook.process.metrics import counters
from webhook.shaping import decide
from webhook.shaping.original import original_pod
from webhook.shaping.workload import rules_for, workload_under

WAIT_SECONDS = 60  # A raised pod may wait this long for a node,
AUTOSCALER_SECONDS = 240  # or this long if an autoscaler would add one. Flink gives up after five minutes.
FORGET_SECONDS = 1800  # After this long, a raise is tried again.

_ACTION = "fallback"
_NEW_SECONDS = 60
_MOST_KEPT = 20_000
_SIZES_KEPT = 4


class RoomEvent(StrEnum):
    WITHHELD = "RaiseWithheld"
    FALLEN_BACK = "RaiseTakenBack"
    NEVER_FITS = "PodNeverFits"


@dataclass(slots=True)
class _Wait:
    """What is kept of a pod that has found no node. Sizes are its whole request, in bytes."""

    name: str
    uid: str
    about: Json
    workload: str
    has: int
    own: int  # its owner's
    raised_cpu: int  # what it requests beyond its owner's, in thousandths of a core
    lacks: frozenset[str]  # which of memory and CPU the nodes are short of
    overhead: int  # that of its RuntimeClass
    hopelessness: str  # why no node will ever take it, if so
    is_worker: bool  # Its job runs on the workers that it has, and it is usual for more to wait.
    is_replaced: bool
    due: float  # in Unix seconds
    fallback: Fallback | None = None  # what its wait has led to


class UnscheduledDuty(Duty):
    name = "unscheduled"
    interval = 1

    def __init__(self, context: DutyContext) -> None:
        super().__init__(context)
        self._lock = threading.Lock()
        self._waits = BoundedDict[Key, _Wait](_MOST_KEPT)
        self._short = BoundedDict[Key, int](_MOST_KEPT)  # new pods, and when their quotas will show them
        self._scheduled = BoundedDict[tuple[str, str], tuple[int, ...]](_MOST_KEPT)  # the last few requests
        self._told = BoundedDict[tuple[object, ...], int](_MOST_KEPT)  # when each Event was last given
        self._lifted: set[Fallback] = set()  # Their pods have found nodes after all.
        self._announced: Counter[RoomEvent] = Counter()
        context.writes.declare(_ACTION, paths.PODS, Priority.URGENT)

    def observe(self, pod: LivePod) -> None:
        with suppress(OverBudget, QuantityError):  # The webhook leaves such a pod as it comes.
            self._observe(pod)

    def _observe(self, pod: LivePod) -> None:
        context, facts, known = self.context, self.context.facts(), self._waits.get(pod.key)
        if pod.is_finished or not facts.namespace(pod.metadata.namespace).is_enabled:
            return
        if (waiting := pod.unscheduled) and waiting.reason == "Unschedulable":
            known = known if known and known.uid == pod.metadata.uid else None
            if not known or (known.lacks != _lacks(waiting) and not known.fallback):
                # The condition keeps its time when its cause changes, as when a volume has been bound.
                since = context.clock.now() if known else unix_time(waiting.last_transition_time) or pod.born
                wait = _wait_of(pod, _lacks(waiting), since, context.policy(), facts)
                with self._lock:
                    self._waits[pod.key] = wait
        elif known and pod.spec.node_name:
            with self._lock:
                self._waits.pop(pod.key, None)
                self._lifted.update(filter(None, [known.fallback]))
        is_new = (
            pod.key not in context.records.pods.records and context.clock.now() - pod.born <= _NEW_SECONDS
        )
        if is_new and pod.metadata.namespace in facts.oom_history and self._shortfalls(pod):
            with self._lock:
                self._short[pod.key] = context.clock.now() + SETTLE_SECONDS

    def pod_changed(self, change: Change[PodRecord]) -> None:
        new = change.new
        with self._lock:
            if not new:
                self._waits.pop(change.key, None)
                self._short.pop(change.key, None)
            elif new.node and (track := new.detail(PodTrack)) and not (change.old and change.old.node):
                key = change.key.namespace, track.workload
                sizes = [each for each in self._scheduled.pop(key, ()) if each != new.memory]
                self._scheduled[key] = (new.memory, *sizes)[:_SIZES_KEPT]

    def reconcile(self) -> None:
        context, now = self.context, self.context.clock.now()
        with self._lock:
            due = {key: each for key, each in self._waits.items() if each.due <= now}
            short, lifted = [key for key, at in self._short.items() if at <= now], set(self._lifted)
        if any(
            each in lifted or each.seen <= now - FORGET_SECONDS for each in context.digest.last_good.fallbacks
        ):
            self._store([], lifted)
        with self._lock:
            self._lifted -= lifted
        writes: dict[Key, Send] = {key: partial(self._tell_if_withheld, key) for key in short}
        for key, wait in due.items():
            if wait.fallback:
                writes[key] = partial(self._evict, key, wait)
            else:
                self._judge(key, wait)
        context.writes.want(_ACTION, writes)

    def stand_by(self) -> None:
        with self._lock:
            self._lifted.clear()

    def metrics(self) -> Iterator[Metric]:
        events = {reason: self._announced[reason] for reason in RoomEvent}
        yield counters("podshaper_controller_room_events", "What a lack of room led to.", "reason", events)

    def _shortfalls(self, pod: LivePod) -> list[Shortfall]:
        facts, oom = self.context.facts(), self.context.duty(OomDuty)
        track = oom and oom.detail_of(pod)
        has_record = track and facts.oom_records(pod.metadata.namespace, track.workload)
        return shortfalls(pod, track, self.context.policy(), facts) if track and has_record else []

    def _tell_if_withheld(self, key: Key) -> bool:
        context = self.context
        pod, record = read_pod(context.install.client, key), context.records.pods.records.get(key)
        short = self._shortfalls(pod) if pod else []
        if (
            pod
            and record
            and short
            and (lacking := lacking_room(pod, short, context.facts(), context.records))
        ):
            text = f"pod {key.name} gets less than it needs, as {lacking} room to take {short[0]}"
            self._tell(workload_reference(pod), RoomEvent.WITHHELD, text, record.workload, record.memory)
        with self._lock:
            self._short.pop(key, None)
        return False

    def _judge(self, key: Key, wait: _Wait) -> None:
        """Has a pod's workload fall back, if its raise is what keeps it waiting."""
        now, whose = self.context.clock.now(), (key.namespace, wait.workload)
        with self._lock:
            sizes = [each - wait.overhead for each in self._scheduled.get(whose, ())]
        last = max(wait.own, next((each for each in sizes if each < wait.has), 0))
        has_others = wait.is_worker and max(sizes[:1], default=0) >= wait.has
        is_for_memory = last < wait.has and "memory" in wait.lacks and not has_others
        if not (wait.workload and (is_for_memory or (wait.raised_cpu and "cpu" in wait.lacks))):
            wait.due = math.inf
            if wait.hopelessness:
                text = f"pod {wait.name} waits for a node, and {wait.hopelessness}"
                self._tell(wait.about, RoomEvent.NEVER_FITS, text, wait.workload or wait.uid, wait.has)
            return
        last = last if is_for_memory else LARGEST  # Any fallback takes a raise of CPU back.
        stored = (each for each in self.context.digest.last_good.fallbacks if each.key == whose)
        fallback = next((each for each in stored if each.request <= last), Fallback(*whose, now, last))
        if fallback not in self.context.digest.last_good.fallbacks and not self._store([fallback], set()):
            wait.due = now + WAIT_SECONDS
            return
        wait.fallback, wait.due = fallback, now + SETTLE_SECONDS
        raised, gets = "CPU request", "its owner's"
        if is_for_memory:
            size = format_bytes(fallback.request) if last else "no request"
            raised, gets = format_bytes(wait.has), f"{size}, the last size that was scheduled"
        text = f"pod {wait.name} has found no node with its raised {raised}; later pods get {gets}"
        self._tell(wait.about, RoomEvent.FALLEN_BACK, text, wait.workload, wait.has)

    def _store(self, new: list[Fallback], lifted: set[Fallback]) -> bool:
        since = self.context.clock.now() - FORGET_SECONDS

        def changed(digest: Digest) -> Digest:
            kept = (each for each in digest.fallbacks if each not in lifted)
            return replace(digest, fallbacks=recent((*kept, *new), since))

        try:
            return set(new) <= set(self.context.digest.edit(changed).fallbacks)
        except FormatError:  # The digest duty reports this.
            return False

    def _evict(self, key: Key, wait: _Wait) -> bool:
        """Evicts a pod that still waits under `oom.repair`, so that its replacement falls back."""
        records, was_there = self.context.records, False
        record = records.pods.records.get(key)
        if not records.are_current():
            return False
        track = record and not record.node and record.detail(PodTrack)
        try:
            if track and track.repairs and wait.is_replaced:
                was_there = evict_pod(self.context.install.client, key, wait.uid)
            wait.due = math.inf
        except EvictionRefused:
            wait.due = self.context.clock.now() + WAIT_SECONDS
        return was_there

    def _tell(self, about: Json, reason: RoomEvent, text: str, workload: str, size: int) -> None:
        """Gives an Event, unless a pod of the same workload and size has had it lately."""
        key, now = (about["namespace"], workload, reason, size), self.context.clock.now()
        with self._lock:
            if now < self._told.get(key, 0) + FORGET_SECONDS:
                return
            self._told[key] = now
        self._announced[reason] += 1
        self.context.events.warn(about, reason, printable(text[:LONGEST_MESSAGE]))


def _lacks(waiting: PodCondition) -> frozenset[str]:
    return frozenset(each for each in ("memory", "cpu") if each in (waiting.message.lower() or each))


def _wait_of(pod: LivePod, lacks: frozenset[str], since: float, policy: Policy, facts: Facts) -> _Wait:
    own_policy = policy.for_namespace(pod.metadata.namespace)
    has, requested = pod_memory(pod).request, pod_requests(pod).memory
    decision = decide(pod, with_last_rule(own_policy, CHECKS_ALL.name), facts)
    claim, notes = decision.claim, (each.text for each in decision.notes if each.reason == Reason.NEVER_FITS)
    is_too_large = claim and 0 < claim.largest < requested
    hopelessness = next(notes, "no node that it may use is large enough" if is_too_large else "")
    original = original_pod(pod, policy, facts)
    own, raised_cpu = pod_memory(original).request, max(0, pod_requests(pod).cpu - pod_requests(original).cpu)
    is_awaited = claim and claim.pools and claim.addable >= requested
    is_hopeless = hopelessness and (own >= has or "memory" not in lacks) and not raised_cpu
    patience = 0 if is_hopeless else AUTOSCALER_SECONDS if is_awaited else WAIT_SECONDS
    return _Wait(
        pod.metadata.name,
        pod.metadata.uid,
        workload_reference(pod),
        workload_under(rules_for(pod, own_policy, facts), pod.metadata) or "",
        has,
        own,
        raised_cpu,
        lacks,
        requested - has,
        hopelessness,
        runs_to_end(pod.metadata) and bool(position_of(pod.metadata)),
        # A Job counts an eviction as a failure, and may have none to spare.
        not (why_not_replaced(pod) or any(each.kind == "Job" for each in pod.owners)),
        since + patience,
    )
