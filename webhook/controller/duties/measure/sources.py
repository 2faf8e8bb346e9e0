"""These two duties add figures to the ledger: one from Prometheus, and one from Spark's drivers."""

import ipaddress
import logging
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice

from msgspec import Struct
from prometheus_client.core import CounterMetricFamily, Metric

from webhook.cluster import ClusterError
from webhook.cluster.store import Change
from webhook.controller.duties.measure.duty import LONGEST_INTERVAL, MeasureDuty, interval_for
from webhook.controller.manager import Duty, DutyContext
from webhook.controller.pods import PodRecord
from webhook.engines.spark import labels as spark
from webhook.evidence import EvidenceError, EvidenceRefused
from webhook.evidence.figures import Figures
from webhook.evidence.ledger import LONGEST_LAG, Findings, Ledger
from webhook.evidence.prometheus.client import Prometheus
from webhook.evidence.prometheus.past import WorkloadPast, read_history
from webhook.evidence.spark import DriverAddress, executor_figures
from webhook.kube.live import LivePod
from webhook.kube.paths import Key
from webhook.kube.status import unix_time
from webhook.process.timeshare import TimeShare

log = logging.getLogger(__name__)

LONGEST_BACK_OFF = 600
POLLS_AT_ONCE = 8
POLLS_A_NAMESPACE = 2

_BATCHES_A_TURN = (
    10  # A namespace with a long past gets this many queries, and then the others have their turn.
)
_BURST_SECONDS = 0.2
_HISTORY_SECONDS = 10  # New workloads are looked for this often.
_SPARK_UI, _SPARK_UI_PORT = "spark-ui", 4040


class _Source(Duty):
    """A source reads figures for the measure duty's ledger, and counts how that goes."""

    interval = 1

    def __init__(self, context: DutyContext) -> None:
        super().__init__(context)
        measure = context.duty(MeasureDuty)
        assert measure, "the measure duty must be made first"
        self._ledger: Ledger = measure.ledger
        self._reads: Counter[str] = Counter()

    def metrics(self) -> Iterator[Metric]:
        text = f"Reads of figures from {self.name.title()}."
        reads = CounterMetricFamily(f"podshaper_controller_{self.name}_reads", text, labels=["result"])
        for result in ("done", "failed"):
            reads.add_metric([result], self._reads[result])
        yield reads


@dataclass
class _Reading:
    """This is how far the figures of one namespace have been read, in periods of one length."""

    until: int
    due_at: float = float("-inf")
    history_at: float = float("-inf")
    failures: int = 0
    history: Iterator[None] | None = None


class PrometheusDuty(_Source):
    """This duty reads each workload's past once, and from then on the newest figures of its pods."""

    name = "prometheus"

    def __init__(self, context: DutyContext) -> None:
        super().__init__(context)
        self._readings: dict[tuple[str, int], _Reading] = {}
        self._outages = 0
        self._retry_at = float("-inf")

    def reconcile(self) -> None:
        prometheus, clock = self.context.prometheus, self.context.clock
        if not prometheus or clock.monotonic() < self._retry_at:
            return
        with self._ledger.lock:
            ledgers = self._ledger.namespaces.items()
            groups = {
                (name, each.newest.terms.period) for name, one in ledgers for each in one.findings.values()
            }
        self._readings = {each: self._readings.get(each) or _Reading(clock.now()) for each in groups}
        for (namespace, period), reading in sorted(self._readings.items(), key=lambda each: each[1].due_at):
            try:
                self._read(prometheus, namespace, period, reading)
            except ClusterError as error:
                self._reads["failed"] += 1
                reading.history, reading.failures = None, reading.failures + 1
                reading.due_at = reading.history_at = clock.monotonic() + _back_off(period, reading.failures)
                fields = {"namespace": namespace, "error": str(error)}
                log.warning("cannot read figures; sizes stay as they are", extra={"fields": fields})
                if not isinstance(error, EvidenceRefused):  # It would fail for every other namespace too.
                    self._outages += 1
                    self._retry_at = clock.monotonic() + _back_off(period, self._outages)
                    return

    def stand_by(self) -> None:
        self._readings = {}

    def _read(self, prometheus: Prometheus, namespace: str, period: int, reading: _Reading) -> None:
        clock = self.context.clock
        if clock.monotonic() >= reading.due_at:
            self._read_newest(prometheus, namespace, period, reading)
            reading.due_at = clock.monotonic() + interval_for(period)
            reading.history_at = float("-inf")
            self._reads["done"] += 1
        if not reading.history and clock.monotonic() >= reading.history_at:
            reading.history = self._read_history(prometheus, namespace, period)
            reading.history_at = clock.monotonic() + _HISTORY_SECONDS
        if reading.history and len(list(islice(reading.history, _BATCHES_A_TURN))) < _BATCHES_A_TURN:
            reading.history, reading.failures, self._outages = None, 0, 0

    def _read_newest(self, prometheus: Prometheus, namespace: str, period: int, reading: _Reading) -> None:
        now, lag = self.context.clock.now(), min(LONGEST_LAG, period)
        with self._ledger.lock:
            if not (ledger := self._ledger.namespaces.get(namespace)):
                return
            pods = {
                name: pod
                for name, pod in ledger.pods.items()
                if any(c.terms.period == period for c in pod.containers)
            }
            if reading.failures:  # Pods may have come and gone since the last figures.
                for found in ledger.findings.values():
                    found.has_history = False
        since = max(reading.until, now - period) - lag
        # What a name showed before its pod was created is an earlier pod's, which may have had another size.
        heirs = {
            name
            for name, pod in pods.items()
            if pod.born >= since - since % period and pod.containers[0].form.is_reused
        }
        late = {name for name in heirs if pods[name].born >= since}
        births = max((pods[name].born + 1 for name in late), default=now)
        for names, start in ((pods.keys() - late, since), (late, min(now, births))):
            wanted = {name: pods[name].containers for name in names}
            for batch in prometheus.figures(namespace, wanted, start, now, period):
                with self._ledger.lock:
                    for name, container, figures in batch:
                        # A period that has ended is read whole, and so from before an heir's creation.
                        is_mixed = (
                            name in heirs
                            and figures.start + period <= now
                            and figures.start <= pods[name].born
                        )
                        if not is_mixed:
                            ledger.add(pods[name], container, figures)
        reading.until, ledger.has_news = now, True

    def _read_history(self, prometheus: Prometheus, namespace: str, period: int) -> Iterator[None]:
        """Reads the past of the workloads that are new to us, and pauses after each batch.

        It reaches the ledger only once it is whole, as a part of it might lack the highest peak.
        """
        now = self.context.clock.now()
        with self._ledger.lock:
            if not (ledger := self._ledger.namespaces.get(namespace)):
                return
            new = [
                each
                for each in ledger.findings.values()
                if not each.has_history and each.newest.terms.period == period
            ]
            if not new:
                return
            known = [each.newest for each in ledger.findings.values()]
            pods = {name: pod.containers for name, pod in ledger.pods.items()}
            running = {name for name, pod in ledger.pods.items() if not pod.ended or pod.has_failed}
        pasts = [WorkloadPast(each.newest, self._unread_since(namespace, each, now)) for each in new]
        yield from read_history(prometheus, namespace, pasts, now, pods=pods, running=running, known=known)
        with self._ledger.lock:
            for found, past in zip(new, pasts, strict=True):
                found.add(past.peaks)
                found.has_history = ledger.has_news = True

    def _unread_since(self, namespace: str, found: Findings, now: int) -> int:
        """Returns the time from which an entry lacks figures. An owner's earlier size is not its past."""
        container, sizes = found.newest, self.context.facts().measured(namespace)
        stored = (
            [each for each in sizes.sizes(container.workload) if each.container == container.name]
            if sizes
            else []
        )
        since = now - container.terms.window
        if any(each.key != container.key for each in stored):
            since = max(since, found.first_born)
        # Its first figures can be stored before its past is, so an entry of one period has yet to be read.
        read = (each.evidence for each in stored if each.key == container.key)
        return min(
            now,
            max([since, *(each.until for each in read if each.until - each.since > container.terms.period)]),
        )


def _back_off(period: int, failures: int) -> int:
    return min(1 << min(failures, 16), LONGEST_BACK_OFF, period)


class _Driver(Struct, frozen=True, gc=False):
    """This is kept of each running Spark driver in a namespace that has opted in."""

    address: DriverAddress
    started: int


@dataclass
class _Polling:
    driver: _Driver
    due_at: float = float("-inf")
    poll: Future[dict[str, Figures] | str] | None = None
    failure: str = ""


class SparkDuty(_Source):
    """This duty polls the drivers whose executors are measured. A slow one delays only its own namespace."""

    name = "spark"

    def __init__(self, context: DutyContext) -> None:
        super().__init__(context)
        self._drivers: dict[Key, _Driver] = {}
        self._pollings: dict[Key, _Polling] = {}
        self._pool = ThreadPoolExecutor(POLLS_AT_ONCE, "spark-poll")
        self._time = TimeShare(_BURST_SECONDS, context.clock.monotonic)

    def detail_of(self, pod: LivePod) -> _Driver | None:
        labels = pod.metadata.labels or {}
        is_driver = spark.role(labels) == spark.DRIVER and labels.get(spark.APP)
        # A pod on the host's network has its node's address, where its owner could pick any port for us.
        if (
            not (is_driver and pod.status.phase == "Running" and _is_pods_own(pod.status.pod_ip))
            or pod.spec.host_network
        ):
            return None
        ports = (
            port.container_port for each in pod.containers for port in each.ports if port.name == _SPARK_UI
        )
        address = DriverAddress(pod.status.pod_ip, next(ports, _SPARK_UI_PORT), labels[spark.APP])
        return _Driver(address, unix_time(pod.status.start_time) or pod.born)

    def pod_changed(self, change: Change[PodRecord]) -> None:
        if driver := change.new and change.new.detail(_Driver):
            self._drivers[change.key] = driver
        else:
            self._drivers.pop(change.key, None)

    def reconcile(self) -> None:
        with self.context.records.lock:
            drivers = dict(self._drivers)
        for key, polling in list(self._pollings.items()):
            if polling.poll and polling.poll.done():
                self._take_in(key, polling, polling.poll)
            if not polling.poll and drivers.get(key) != polling.driver:
                del self._pollings[key]
        with self._ledger.lock:
            ledgers = {key.namespace: self._ledger.namespaces.get(key.namespace) for key in drivers}
            apps = {(name, pod.app) for name, each in ledgers.items() if each for pod in each.pods.values()}
        for key, driver in drivers.items():
            if (key.namespace, driver.address.app) in apps:
                self._pollings.setdefault(key, _Polling(driver))
        if self.context.records.are_current():  # Otherwise an address may be another pod's by now.
            self._start_polls()

    def _start_polls(self) -> None:
        now = self.context.clock.monotonic()
        busy = Counter(key.namespace for key, each in self._pollings.items() if each.poll)
        for key, polling in sorted(self._pollings.items(), key=lambda each: each[1].due_at):
            has_room = busy.total() < POLLS_AT_ONCE and busy[key.namespace] < POLLS_A_NAMESPACE
            if has_room and not polling.poll and now >= polling.due_at and self._time.allows(key.namespace):
                busy[key.namespace] += 1
                polling.poll = self._pool.submit(self._poll, key.namespace, polling.driver.address)
                polling.poll.add_done_callback(lambda _: self.wake())

    def _poll(self, namespace: str, address: DriverAddress) -> dict[str, Figures] | str:
        """Returns a driver's figures, or else the cause. An error would keep the whole answer in memory."""
        with self._time.charging(namespace):
            try:
                return executor_figures(address)
            except Exception as error:
                return str(error) if isinstance(error, EvidenceError) else type(error).__name__

    def _take_in(self, key: Key, polling: _Polling, poll: Future[dict[str, Figures] | str]) -> None:
        clock = self.context.clock
        now, polling.poll = clock.now(), None
        # A driver's figures go when it ends, so each poll leaves at most a twentieth of its run unseen.
        polling.due_at = clock.monotonic() + max(
            1, min((now - polling.driver.started) / 20, LONGEST_INTERVAL)
        )
        if isinstance(by_executor := poll.result(), str):
            self._reads["failed"] += 1
            if not polling.failure:
                fields = {"pod": str(key), "error": by_executor}
                log.warning("cannot read a Spark driver's figures", extra={"fields": fields})
            polling.failure = by_executor
            return
        self._reads["done"] += 1
        with self._ledger.lock:
            if not (ledger := self._ledger.namespaces.get(key.namespace)):
                return
            for pod in ledger.pods.values():
                if pod.app == polling.driver.address.app and (figures := by_executor.get(str(pod.executor))):
                    for each in (each for each in pod.containers if each.terms.jvm.kind == "spark-executor"):
                        figures.start = now - now % each.terms.period
                        ledger.add(pod, each, figures)


def _is_pods_own(address: str) -> bool:
    """Says whether a pod can have this address. A cloud's metadata service has a link-local one."""
    try:
        parsed = ipaddress.ip_address(address)
    except ValueError:
        return False
    parsed = getattr(parsed, "ipv4_mapped", None) or parsed
    return not (parsed.is_link_local or parsed.is_multicast or parsed.is_unspecified)
