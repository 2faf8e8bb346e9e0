"""Counts and logs each request. With several workers, any one of them reports the sum of all."""

import asyncio
import logging
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from itertools import accumulate

from msgspec import Raw, Struct
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric

from webhook.process.health import scraped_registry
from webhook.process.logs import WRITER
from webhook.server.admission import Answer
from webhook.server.counters import Counters, Series
from webhook.shaping.workload import workload_under

log = logging.getLogger(__name__)

# Rule names come and go with policy edits, while a series stays for the life of the process.
MOST_RULE_LABELS = 500
OTHER_RULES = "(other)"
TEAM_RULES = "(team)"  # In `rule_matches` this stands for the rules of all teams, which may be thousands.
MOST_MEMORY_SERIES = 1500
MOST_MEMORY_SERIES_A_NAMESPACE = 24

_LONGEST = 253  # The pod has not been validated yet, so its names may be of any length.
_MOST_LISTED = 20
_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2)
_BUCKETS = (*(str(float(each)) for each in _SECONDS), "+Inf")
_COUNTERS = {
    "reviews": ("Reviews answered.", ["outcome"]),
    "rule_matches": ("Reviews that a rule matched.", ["rule", "outcome"]),
    "warnings": ("Warnings sent to pods' creators.", ["reason"]),
    "bad_requests": ("Requests that held no review.", ["code"]),
    "connections_dropped": ("Connections that were ended to keep within a limit.", ["limit"]),
    "patch_bytes": ("Bytes of the patches sent.", []),
    "memory_added_bytes": ("Memory added to the requests of pods.", []),
    "rule_memory_added_bytes": ("What new pods' requests were raised by.", ["app_namespace", "rule", "mode"]),
    "rule_memory_freed_bytes": ("What new pods' requests were cut by.", ["app_namespace", "rule", "mode"]),
}


class Metrics:
    """The webhook's Prometheus metrics."""

    def __init__(
        self, state: Callable[[], Iterable[Metric]], workers: Sequence[Counters] = (), slot: int = 0
    ) -> None:
        """`state` gives the figures that all workers share, such as the policy's hash.

        This worker counts in `workers[slot]`, or in counters of its own if there are not that many.
        """
        self._own = own = workers[slot] if slot < len(workers) else Counters()
        self._all = [own, *(each for each in workers if each is not own)]
        self.registry = scraped_registry(lambda: (*state(), *self._collect()))
        self._buckets = [own.position("bucket", each) for each in _BUCKETS]
        self._seconds, self._patch_bytes, self._added_bytes = (
            own.position(name) for name in ("seconds", "patch_bytes", "memory_added_bytes")
        )
        self._rule_labels = {series[1] for series in own.read() if series[0] == "rule_matches"}
        self._memory_series = {series for series in own.read() if series[0].startswith("rule_memory")}
        self._positions = lru_cache(2048)(self._positions_of)
        self._memory_position = lru_cache(2048)(self._memory_position_of)

    def answered(self, answers: Iterable[tuple[Answer, float]]) -> None:
        """Counts some answers, each of which comes with the seconds that it took."""
        values, buckets = self._own.values, self._buckets
        first: Answer | None = None
        count, total_seconds = 0, 0.0
        for answer, seconds in answers:
            values[buckets[bisect_left(_SECONDS, seconds)]] += 1
            total_seconds += seconds
            # The pods of a job share a decision, so each run of them is counted at once.
            if first is None or (
                answer.decision is not first.decision
                or answer.namespace != first.namespace
                or answer.is_dry_run is not first.is_dry_run
            ):
                if first:
                    self._count(first, count)
                first, count = answer, 0
            count += 1
        if first:
            self._count(first, count)
        values[self._seconds] += total_seconds

    def _count(self, answer: Answer, count: int) -> None:
        values, decision = self._own.values, answer.decision
        for position in self._positions(decision.outcome, decision.rules, decision.audited):
            values[position] += count
        for warning in decision.warnings:
            values[self._own.position("warnings", warning.reason)] += count
        values[self._patch_bytes] += count * answer.patch_bytes
        if decision.added_bytes > 0:
            values[self._added_bytes] += count * decision.added_bytes
        for change in () if answer.is_dry_run else decision.request_changes:
            at = self._memory_position(change.added > 0, answer.namespace[:63], change.rule, change.mode)
            values[at] += count * abs(change.added)

    def refused(self, status: int) -> None:
        self._add_one("bad_requests", str(status))

    def dropped(self, limit: str) -> None:
        self._add_one("connections_dropped", limit)

    def render(self) -> bytes:
        return generate_latest(self.registry)

    def _add_one(self, *series: str) -> None:
        self._own.values[self._own.position(*series)] += 1

    def _positions_of(self, outcome: str, rules: tuple[str, ...], audited: tuple[str, ...]) -> list[int]:
        matches = *((rule, outcome) for rule in rules), *((rule, "audited") for rule in audited)
        labelled = dict.fromkeys((self._rule_label(rule), how) for rule, how in matches)
        return [
            self._own.position("reviews", outcome),
            *(self._own.position("rule_matches", *each) for each in labelled),
        ]

    def _memory_position_of(self, is_added: bool, namespace: str, rule: str, mode: str) -> int:
        """Returns where a change is counted. A namespace that keeps renaming rules uses up only its share."""
        name, known = f"rule_memory_{'added' if is_added else 'freed'}_bytes", self._memory_series
        series = name, namespace, rule, mode
        if series not in known and (
            len(known) >= MOST_MEMORY_SERIES
            or sum(each[1] == namespace for each in known) >= MOST_MEMORY_SERIES_A_NAMESPACE
        ):
            series = name, namespace, OTHER_RULES, mode
        if series not in known and len(known) >= MOST_MEMORY_SERIES:
            series = name, OTHER_RULES, OTHER_RULES, mode
        known.add(series)
        return self._own.position(*series)

    def _rule_label(self, rule: str) -> str:
        if "/" in rule:
            return TEAM_RULES
        if rule not in self._rule_labels:
            if len(self._rule_labels) >= MOST_RULE_LABELS:
                return OTHER_RULES
            self._rule_labels.add(rule)
        return rule

    def _collect(self) -> Iterator[Metric]:
        totals: defaultdict[Series, float] = defaultdict(float)
        for counters in self._all:
            for series, value in counters.read().items():
                totals[series] += value
        for name, (text, labels) in _COUNTERS.items():
            family = CounterMetricFamily(f"podshaper_{name}", text, labels=labels)
            for series, value in totals.items():
                if series[0] == name:
                    family.add_metric(series[1:], value)
            yield family
        yield HistogramMetricFamily(
            "podshaper_review_duration_seconds",
            "From a review's last byte to its reply.",
            list(zip(_BUCKETS, accumulate(totals["bucket", each] for each in _BUCKETS), strict=True)),
            totals["seconds",],
        )


class _Line(Struct, gc=False, omit_defaults=True, rename="camel"):
    time: datetime
    level: str
    message: str
    outcome: str
    namespace: str
    pod: str
    uid: str
    rules: tuple[str, ...]
    causes: list[str] | None = None
    workload: str | None = None
    containers: Raw | None = None
    dry_run: bool = False


class Reporter:
    """Counts and logs the requests of one worker."""

    def __init__(self, metrics: Metrics) -> None:
        self.metrics = metrics
        self._answers: list[tuple[Answer, float]] = []
        levels = logging.getLevelNamesMapping()
        self._levels = {name.lower() for name, level in levels.items() if log.isEnabledFor(level)}

    def answered(self, answer: Answer, seconds: float) -> None:
        """Notes an answer, to be counted and logged once this turn of the event loop has sent its replies."""
        if not self._answers:
            asyncio.get_running_loop().call_soon(self._report)
        self._answers.append((answer, seconds))

    def _report(self) -> None:
        answers, self._answers = self._answers, []
        self.metrics.answered(answers)
        now, lines = datetime.now(UTC), []
        for answer, _ in answers:
            decision, causes = answer.decision, None
            if decision.warnings or decision.denial:
                level = "warning"
                causes = [*map(str, decision.warnings[:_MOST_LISTED])] or [decision.denial[:2048]]
            else:
                level = "info" if decision.patch else "debug"
            if level in self._levels:
                namespace, pod, uid = (
                    answer.namespace[:_LONGEST],
                    answer.pod[:_LONGEST],
                    answer.uid[:_LONGEST],
                )
                rules = (decision.rules + decision.audited)[:_MOST_LISTED]
                workload = workload_under(decision.naming, answer.metadata) if answer.metadata else None
                record = workload, decision.encoded_resizes, answer.is_dry_run
                lines.append(
                    _Line(now, level, "review", decision.outcome, namespace, pod, uid, rules, causes, *record)
                )
        WRITER.put(*lines)  # This bypasses `logging`, whose record alone would cost more than a review does.

    def refused(self, status: int, cause: str) -> None:
        self.metrics.refused(status)
        log.warning("bad request", extra={"fields": {"status": status, "cause": cause}})
