"""Polls one source of figures: on schedule, with back-off, and so that a namespace delays only itself."""

import logging
import threading
from collections import Counter, deque
from collections.abc import Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

from prometheus_client.core import Metric

from webhook.cluster import ClusterError
from webhook.cluster.store import Change
from webhook.controller.duties.measure import MeasureDuty
from webhook.controller.duties.observed import ObservedDuty
from webhook.controller.duties.oom import OomDuty
from webhook.controller.duties.repair import RepairDuty
from webhook.controller.manager import Duty, DutyContext
from webhook.controller.pods import PodRecord
from webhook.evidence import EvidenceRefused
from webhook.evidence.source import Faults, Source, SourceContext
from webhook.kube.live import LivePod
from webhook.kube.paths import Key
from webhook.process.metrics import counters
from webhook.process.timeshare import TimeShare

log = logging.getLogger(__name__)

POLLS_A_NAMESPACE = 2

_BURST_SECONDS = 0.2


class _Subject(NamedTuple):
    source: str
    value: Hashable


@dataclass(slots=True)
class _Target:
    namespace: str
    subject: Hashable
    due_at: float = float("-inf")  # It is infinite during a poll.
    failures: int = 0


class Poller(Duty):
    """Each pass lines up the targets that are due, and workers take them from that line."""

    interval = 1

    def __init__(self, context: DutyContext, kind: type[Source[Any]]) -> None:
        super().__init__(context)
        measure, clock = context.duty(MeasureDuty), context.clock
        assert measure, "the measure duty must be made first"
        self.name = kind.name
        observed = context.duty(ObservedDuty)
        oom, repair = context.duty(OomDuty), context.duty(RepairDuty)
        faults = Faults(oom.is_followed, oom.report, repair.note_failing) if oom and repair else Faults()
        sources = context.prometheus, observed.agents if observed else None, faults
        self._source = kind(
            SourceContext(measure.ledger, context.facts, clock.now, clock.monotonic, *sources)
        )
        self._most_workers = 1 if kind.is_one_server else kind.polls_at_once
        self._pool = ThreadPoolExecutor(self._most_workers, f"{kind.name}-poll")
        self._time = TimeShare(_BURST_SECONDS, clock.monotonic)
        self._pods: dict[Key, Hashable] = {}  # It is under the records' lock, and all below under our own.
        self._lock = threading.Lock()
        self._targets: dict[tuple[str, Hashable], _Target] = {}
        self._line: deque[_Target] = deque()
        self._busy: Counter[str] = Counter()
        self._workers = self._outages = 0
        self._paused_until = float("-inf")
        self._has_skipped = False  # A target that is due waits for its namespace's turn.
        self._reads: Counter[str] = Counter()

    def detail_of(self, pod: LivePod) -> _Subject | None:
        subject = self._source.subject_of(pod)
        return None if subject is None else _Subject(self.name, subject)

    def pod_changed(self, change: Change[PodRecord]) -> None:
        self._pods.pop(change.key, None)
        for detail in change.new.details if change.new else ():
            if isinstance(detail, _Subject) and detail.source == self.name:
                self._pods[change.key] = detail.value

    def reconcile(self) -> None:
        records, now = self.context.records, self.context.clock.monotonic()
        with records.lock:  # Unless the records are current, an address may be another pod's by now.
            pods = dict(self._pods) if records.are_current() else {}
        wanted = list(self._source.targets(pods))
        with self._lock:
            self._targets = {each: self._targets.get(each) or _Target(*each) for each in wanted}
            due = (each for each in self._targets.values() if max(each.due_at, self._paused_until) <= now)
            self._line = deque(sorted(due, key=lambda each: each.due_at))
            self._has_skipped = False
            for _ in range(min(len(self._line), self._most_workers - self._workers)):
                self._workers += 1
                self._pool.submit(self._work)

    def stand_by(self) -> None:
        with self._lock:
            self._targets, self._line = {}, deque()

    def metrics(self) -> Iterator[Metric]:
        text = f"Reads of figures from {self.name.title()}."
        reads = {result: self._reads[result] for result in ("done", "failed")}
        yield counters(f"podshaper_controller_{self.name}_reads", text, "result", reads)

    def _work(self) -> None:
        while target := self._take():
            # A tenant's program may answer at any length. The platform's own server is not held to a share.
            with nullcontext() if self._source.is_one_server else self._time.charging(target.namespace):
                pause = self._poll(target)
            with self._lock:
                target.due_at = self.context.clock.monotonic() + pause
                self._busy -= Counter([target.namespace])
                self._reads["failed" if target.failures else "done"] += 1
            if pause <= 0 or self._has_skipped:
                self.wake()

    def _take(self) -> _Target | None:
        """Returns the next target whose namespace may have a turn. The others wait for the next pass."""
        with self._lock:
            while self._line and self.context.clock.monotonic() >= self._paused_until:
                target = self._line.popleft()
                if self._busy[target.namespace] < POLLS_A_NAMESPACE and self._time.allows(target.namespace):
                    self._busy[target.namespace] += 1
                    target.due_at = float("inf")
                    return target
                self._has_skipped = True
            self._workers -= 1
            return None

    def _poll(self, target: _Target) -> float:
        """Returns the seconds until the target's next poll."""
        source = self._source
        try:
            pause = source.poll(target.namespace, target.subject)
        except Exception as error:
            target.failures += 1
            if target.failures == 1 or source.is_one_server:
                cause = str(error) if isinstance(error, ClusterError) else type(error).__name__
                fields = source.fields_of(target.namespace, target.subject) | {"error": cause}
                log.warning(source.failure, extra={"fields": fields})
            longest = source.longest_back_off(target.subject)
            if source.is_one_server and not isinstance(error, EvidenceRefused):  # The others would fail too.
                self._outages += 1
                self._paused_until = self.context.clock.monotonic() + _back_off(self._outages, longest)
            return _back_off(target.failures, longest)
        target.failures = self._outages = 0
        return pause


def _back_off(failures: int, longest: float) -> float:
    return min(1 << min(failures, 16), longest)
