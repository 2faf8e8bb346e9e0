"""Gives one container of a workload the memory and the CPU at which the controller's steps would end."""

from datetime import UTC, datetime

from msgspec.structs import replace

from webhook.engines import engine_of
from webhook.evidence import PartialAnswer
from webhook.evidence.figures import MeasuredContainer
from webhook.evidence.prometheus.past import WorkloadPast
from webhook.formats.sizes import Evidence, Hold, MeasuredSize, Peaks, ResourceSize
from webhook.jvm.processors import OPTION, whole_processors
from webhook.kube.facts import Facts
from webhook.kube.quantity import MIB
from webhook.reports.recommend.report import (
    ContainerResources,
    CpuEvidence,
    PeriodCpu,
    PeriodUse,
    Prices,
    Recommendation,
    UseEvidence,
)
from webhook.reports.recommend.workloads import WorkloadJvm
from webhook.sizing.cpu import CpuRecommender
from webhook.sizing.history import Histories, History
from webhook.sizing.next_size import next_size
from webhook.sizing.recommender import Advice, Recommender
from webhook.sizing.words import evidence_in_words

# Only a report has these holds. The first two are the server's doing.
_PARTIAL_ANSWER, _SHORT_HISTORY, _UNKNOWN_REQUEST = "partial-answer", "short-history", "unknown-request"


class Adviser:
    def __init__(self, facts: Facts, now: int, prices: Prices, kept_since: int | None) -> None:
        """`kept_since` is when Prometheus's history starts: zero if early enough, and None without one."""
        self._facts, self._now, self._prices, self._kept_since = facts, now, prices, kept_since
        self.unchecked = 0  # the cuts that rest on a size after GC alone

    def recommendation(self, namespace: str, row: WorkloadJvm) -> Recommendation:
        container = row.newest.memory
        history = Histories(self._facts, namespace, container.workload).of(container.name) or History()
        advice = _memory_advice(container, row.past.peaks, history, self._now)
        size, evidence, terms = advice.size, advice.evidence, container.terms
        cpu, cpu_evidence, cpu_setting = self._cpu(row, history)
        current = ContainerResources(container.heap * MIB, container.limit * MIB, row.newest.request)
        recommended, saving, setting, is_fixed = replace(current, cpu=cpu), 0, None, False
        if size.limit != container.limit or size.heap not in (0, container.heap):
            limit, start = size.limit * MIB, _starting_size(container)
            recommended = ContainerResources(
                size.heap * MIB or terms.jvm.heap_in(limit) // MIB * MIB, limit, cpu
            )
            saving = row.running * ((current.limit or start.limit * MIB) - limit)
            engine = engine_of(terms.jvm)
            is_fixed = size.heap != start.heap and not 0 < terms.least_heap <= size.heap
            if is_fixed or (engine.settings_note and size.heap):
                setting = engine.setting_for(terms.jvm, replace(advice.caps, heap=size.heap), size.limit)
        # Only the heap's use gives a least heap.
        self.unchecked += evidence.live > 0 and not evidence.least_heap and recommended.heap < current.heap
        peaks = evidence.rss * MIB, evidence.working_set * MIB, evidence.live * MIB
        cpu_saving = row.running * (current.cpu - cpu)
        return Recommendation(
            namespace=namespace,
            workload=container.workload,
            container=container.name,
            pods=row.pods + row.past.past_pods,
            running=row.running,
            current=current,
            recommended=recommended,
            evidence=UseEvidence(
                *self._in_words(row, row.past, evidence), evidence.runs, *peaks, _periods(row.past)
            ),
            saving=saving,
            monthly_saving=self._prices.of(saving, cpu_saving),
            setting=setting,
            rewritable=not is_fixed,
            cpu_evidence=cpu_evidence,
            cpu_saving=cpu_saving,
            cpu_setting=cpu_setting,
        )

    def _cpu(self, row: WorkloadJvm, history: History) -> tuple[int, CpuEvidence, str | None]:
        """Returns the request, its evidence, and any option that its owner must set with it.

        A JVM of unknown version is taken to ignore its request, as its owner can see to that.
        """
        (_, container, request), past = row.newest, row.cpu_past
        if not (container and past):
            return request, CpuEvidence("the policy does not size its CPU", Hold.NO_FIGURES, 0, []), None
        terms, stored = container.terms, history.measured_at(container.terms.basis)
        freed = terms if terms.counts_request else replace(terms, same_count=0)
        floor = terms.believable(stored.floor) if stored and stored.floor else None
        advice = CpuRecommender(freed, past.peaks, ResourceSize(cpu=request), self._now, floor=floor).advise()
        size, (summary, hold) = advice.size.cpu, self._in_words(row, past, advice.evidence)
        if not row.pods and advice.evidence.cpu:
            size, hold = request, _UNKNOWN_REQUEST
            figures = evidence_in_words(replace(advice.evidence, hold=Hold.NONE), terms)
            summary = f"{figures}; none of its pods is left to show its request"
        by_start = {
            each.start: each.cpu for each in sorted(past.peaks, key=lambda each: each.cpu) if each.cpu
        }
        periods = [PeriodCpu(*each) for each in sorted(by_start.items())]
        setting = (
            f"{OPTION}{whole_processors(terms.base.cpu)}" if size < min(request, terms.same_count) else None
        )
        return size, CpuEvidence(summary, hold, advice.evidence.cpu, periods), setting

    def _in_words(self, row: WorkloadJvm, past: WorkloadPast, evidence: Evidence) -> tuple[str, str]:
        """Returns the evidence in words and its hold, which blames the server where that is the cause."""
        terms, kept_since = past.newest.terms, self._kept_since
        if row.refusal and evidence.hold == Hold.NO_FIGURES:
            is_partial = isinstance(row.refusal, PartialAnswer)
            words = "answered with only a part of its data" if is_partial else "refused to give its figures"
            return f"Prometheus {words}", _PARTIAL_ANSWER if is_partial else evidence.hold
        if kept_since is None:
            return evidence_in_words(evidence, terms), evidence.hold
        is_older = 0 < row.created < evidence.since - terms.period
        may_be_older = evidence.since <= kept_since and bool(past.past_pods or not row.created)
        if evidence.hold == Hold.TOO_EARLY and (is_older or may_be_older):
            figures = evidence_in_words(replace(evidence, hold=Hold.NONE), terms)
            since = date_of(evidence.since)
            cause = f"Prometheus keeps too little history: it has no figures from before {since}"
            return f"{figures}; it is not lowered, as {cause}", _SHORT_HISTORY
        return evidence_in_words(evidence, terms), evidence.hold


def date_of(time: int) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d}"


def _starting_size(container: MeasuredContainer) -> ResourceSize:
    """Returns the size that a container has, without any headroom, or that which it would get for a limit."""
    terms = container.terms
    if terms.memory.headroom or not container.limit:
        return container.step or terms.base
    return ResourceSize(container.heap if terms.base.heap else 0, container.limit)


def _memory_advice(
    container: MeasuredContainer, peaks: tuple[Peaks, ...], history: History, now: int
) -> Advice:
    """Returns the size where the steps would end if any heap could be rewritten, as its owner can do that."""
    terms, start = replace(container.terms, jvm=container.terms.jvm.as_if_seen()), _starting_size(container)
    stored, record = history.measured_at(terms.basis), history.record_at(terms.fault_basis)
    if terms.base.heap and terms.least_heap in (0, terms.base.heap):
        terms = replace(terms, least_heap=min(engine_of(terms.jvm).least_heap_of(terms.jvm), terms.base.heap))
    if stored and stored.evidence.pool_heap:  # The controller has the engine's figures, and Prometheus not.
        advice = Advice(stored.target or terms.base, stored.evidence)
    else:
        floor = stored.floor if stored else None
        # The advice sets managed memory, and only its engine can say that none of its use is that.
        if terms.idle and not any(each.work for each in peaks):
            peaks = tuple(replace(each, managed=each.rss or each.working_set) for each in peaks)
        advice = Recommender(terms, peaks, start, now, floor=floor, record=record).advise()
    if not start.limit or (advice.size == start and not record):
        return replace(advice, size=ResourceSize(container.heap, container.limit))
    ended = replace(stored or MeasuredSize(*container.key), size=advice.size)
    memory = replace(terms.memory, measure=replace(terms.measure, apply="both"))
    ceilings = replace(terms.ceilings, room=0)
    following = next_size(
        replace(terms, memory=memory, ceilings=ceilings, beside=None), History(history.records, (ended,))
    )
    return replace(advice, size=following.size, caps=following.caps)


def _periods(past: WorkloadPast) -> list[PeriodUse]:
    periods: dict[int, PeriodUse] = {}
    for each in (each for each in past.peaks if each.has_figures):
        was = periods.get(each.start, PeriodUse(each.start, 0, 0, 0))
        sizes = (was.rss, each.rss), (was.working_set, each.working_set), (was.live, each.live)
        periods[each.start] = PeriodUse(each.start, *(max(old, new * MIB) for old, new in sizes))
    return list(periods.values())
