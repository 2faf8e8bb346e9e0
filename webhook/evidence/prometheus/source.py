"""Prometheus as a source: each workload's past once, and then its pods' newest figures."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

from webhook.evidence.cpu import MeasuredCpu
from webhook.evidence.ledger import LONGEST_LAG, Findings, MeasuredPod
from webhook.evidence.prometheus.client import Prometheus
from webhook.evidence.prometheus.past import WorkloadPast, read_history
from webhook.evidence.source import LONGEST_BACK_OFF, Source, SourceContext
from webhook.formats.sizes import CpuSampling, Spans
from webhook.kube.paths import Key

_BATCHES_A_TURN = 10  # A namespace with a long past gets this many, and then the others have their turn.
_CPU_READS = 24  # A percentile is of a whole period's samples, so it is read only this often in one.
_HISTORY_SECONDS = 10  # New workloads are looked for this often.


@dataclass
class _Reading:
    """How far one namespace's figures of one period length have been read."""

    until: int
    due_at: float = float("-inf")
    cpu_until: int = 0
    has_failed: bool = False
    history: Iterator[None] | None = None


class PrometheusSource(Source[int]):
    """Its subjects are the lengths of the periods in which a namespace's containers are measured."""

    name = "prometheus"
    is_one_server = True

    def __init__(self, context: SourceContext) -> None:
        super().__init__(context)
        self._client = Prometheus(context.prometheus) if context.prometheus else None
        self._readings: dict[tuple[str, int], _Reading] = {}

    def targets(self, pods: Mapping[Key, int]) -> Iterable[tuple[str, int]]:
        with self.context.ledger.lock:
            ledgers = self.context.ledger.namespaces.items() if self._client else ()
            groups = {(ns, each.newest.terms.period) for ns, one in ledgers for each in one.findings.values()}
        self._readings = {each: self._readings.get(each) or _Reading(self.context.now()) for each in groups}
        return groups

    def longest_back_off(self, subject: int) -> float:
        return min(subject, LONGEST_BACK_OFF)

    def poll(self, namespace: str, subject: int) -> float:
        if not (self._client and (reading := self._readings.get((namespace, subject)))):
            return _HISTORY_SECONDS
        monotonic = self.context.monotonic
        try:
            if monotonic() >= reading.due_at:
                self._read_newest(self._client, namespace, subject, reading)
                reading.due_at = monotonic() + Spans.of(subject).interval
            reading.history = reading.history or self._read_history(self._client, namespace, subject)
            if len(list(islice(reading.history, _BATCHES_A_TURN))) == _BATCHES_A_TURN:
                return 0
        except Exception:
            reading.history, reading.has_failed, reading.due_at = None, True, float("-inf")
            raise
        reading.history, reading.has_failed = None, False
        return min(_HISTORY_SECONDS, reading.due_at - monotonic())

    def _read_newest(self, prometheus: Prometheus, namespace: str, period: int, reading: _Reading) -> None:
        now, lag = self.context.now(), min(LONGEST_LAG, period)
        with self.context.ledger.lock:
            if not (ledger := self.context.ledger.namespaces.get(namespace)):
                return
            pods = {
                name: pod
                for name, pod in ledger.pods.items()
                if any(c.terms.period == period for c in pod.containers)
            }
            if reading.has_failed:  # Pods may have come and gone since the last figures.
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
            wanted = {
                name: [each for each in pods[name].memory if each.terms.period == period] for name in names
            }
            for batch in prometheus.figures(namespace, wanted, start, now, period):
                with self.context.ledger.lock:
                    for name, container, figures in batch:
                        # A period that has ended is read whole, and so from before an heir's creation.
                        has_ended = figures.start + period <= now
                        if not (name in heirs and has_ended and figures.start <= pods[name].born):
                            ledger.add(pods[name], container, figures)
        self._read_cpu(prometheus, namespace, period, pods, reading)
        reading.until, ledger.has_news = now, True

    def _read_cpu(
        self,
        prometheus: Prometheus,
        namespace: str,
        period: int,
        pods: Mapping[str, MeasuredPod],
        reading: _Reading,
    ) -> None:
        """Reads every pod's percentiles if they are due, and else only those of the pods that have ended."""
        now, ledger = self.context.now(), self.context.ledger
        is_due = now >= reading.cpu_until + period // _CPU_READS
        since = max(reading.cpu_until or reading.until, now - period) - min(LONGEST_LAG, period)
        # A name that is used again may show how an earlier pod has fared, at another request.
        wanted = {
            name: [
                each.as_past_pod() if each.form.is_reused and pod.born >= since - since % period else each
                for each in pod.cpu
                if each.terms.period == period
                if pod.ended or now - pod.born >= CpuSampling(period, each.is_job).start_up
            ]
            for name, pod in pods.items()
            if is_due or pod.ended
        }
        for batch in prometheus.figures(namespace, wanted, since, now, period):
            for name, container, figures in batch:
                pod, start_up = pods[name], CpuSampling(period, container.is_job).start_up
                # For a service that has not had samples all through the period, the query gives too much.
                if not (container.is_job or pod.ended) and now - period < figures.start < pod.born + start_up:
                    figures.cpu = 0
                ledger.add(namespace, pod, container, figures)
        reading.cpu_until = now if is_due else reading.cpu_until

    def _read_history(self, prometheus: Prometheus, namespace: str, period: int) -> Iterator[None]:
        """Reads the past of the workloads that are new to us, and pauses after each batch.

        It reaches the ledger only once it is whole, as a part of it might lack the highest peak.
        """
        now = self.context.now()
        with self.context.ledger.lock:
            if not (ledger := self.context.ledger.namespaces.get(namespace)):
                return
            unread = (each for each in ledger.findings.values() if not each.has_history)
            new = [each for each in unread if each.newest.terms.period == period]
            if not new:
                return
            known = [each.newest for each in ledger.findings.values()]
            pods = {name: pod.containers for name, pod in ledger.pods.items()}
            running = {name for name, pod in ledger.pods.items() if not pod.ended or pod.has_failed}
        pasts = [WorkloadPast(each.newest, self._unread_since(namespace, each, now)) for each in new]
        yield from read_history(prometheus, namespace, pasts, now, pods=pods, running=running, known=known)
        with self.context.ledger.lock:
            for found, past in zip(new, pasts, strict=True):
                found.add(past.peaks)
                found.has_history = ledger.has_news = True

    def _unread_since(self, namespace: str, found: Findings, now: int) -> int:
        """Returns the time from which an entry lacks figures. An owner's earlier size is not its past."""
        container, sizes = found.newest, self.context.facts().measured(namespace)
        is_of_cpu = isinstance(container, MeasuredCpu)
        entries = sizes.sizes(container.workload) if sizes else ()
        stored = [each for each in entries if (each.container, each.is_of_cpu) == (container.name, is_of_cpu)]
        since = now - container.terms.window
        if any(each.key != container.key for each in stored):
            since = max(since, found.first_born)
        # Its first figures can be stored before its past is, so an entry of one period has yet to be read.
        read = (each.evidence for each in stored if each.key == container.key)
        ends = (each.until for each in read if each.until - each.since > container.terms.period)
        return min(now, max([since, *ends]))


SOURCE = PrometheusSource
