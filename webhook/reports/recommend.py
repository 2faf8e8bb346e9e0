"""Recommends a size for every JVM of an inventory, from its past, as the controller would.

That past is in Prometheus, or in the peaks that the controller has stored from its agents, or in both.

`-o json` prints these types as they are, with sizes in bytes, so the names of their fields are public.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from msgspec import Struct
from msgspec.structs import replace

from webhook.engines import engine_of, engine_of_pod
from webhook.engines.podnames import NameForm
from webhook.evidence import EvidenceError, EvidenceRefused, PartialAnswer
from webhook.evidence.figures import MeasuredContainer, measured_containers
from webhook.evidence.prometheus.client import Prometheus
from webhook.evidence.prometheus.past import WorkloadPast, read_history
from webhook.evidence.tracking import PodTrack, as_admitted, track_of
from webhook.formats import contract
from webhook.formats.sizes import Evidence, Hold, MeasuredSize, MemorySize, Peaks, merge_peaks
from webhook.kube.facts import Facts
from webhook.kube.pod import Pod
from webhook.kube.quantity import MIB
from webhook.policy import Policy
from webhook.policy.matching import MEASURES_ALL
from webhook.reports.audit.report import SkippedObject
from webhook.reports.inventory.gather import Inventory, ListedPod
from webhook.reports.jvms import JvmSurvey
from webhook.shaping import Reason, decide
from webhook.sizing.history import Histories, History
from webhook.sizing.next_size import next_size
from webhook.sizing.recommender import Advice, Recommender
from webhook.sizing.words import evidence_in_words

# These holds are the server's doing, so only a report has them.
_PARTIAL_ANSWER, _SHORT_HISTORY = "partial-answer", "short-history"


class HeapAndLimit(Struct, frozen=True, gc=False):
    """The heap is zero where it is unknown, and the limit where there is none."""

    heap: int
    limit: int


class PeriodUse(Struct, frozen=True, gc=False):
    """The peaks of the period that begins at `start`, in Unix seconds. Zero is unknown."""

    start: int
    rss: int
    working_set: int
    live: int


class UseEvidence(Struct, frozen=True, gc=False):
    summary: str
    hold: str  # why the size is not lowered, if anything keeps it from that
    runs: int
    rss: int
    working_set: int
    live: int
    periods: list[PeriodUse]


class Recommendation(Struct, frozen=True, gc=False):
    namespace: str
    workload: str
    container: str
    pods: int  # including those that are gone
    running: int
    current: HeapAndLimit
    recommended: HeapAndLimit
    evidence: UseEvidence
    saving: int  # over the running pods; negative for a raise
    monthly_saving: float | None
    setting: str | None  # what its owner must change, for Flink or where podshaper cannot rewrite the heap
    rewritable: bool  # whether podshaper can give it that heap


class Recommendations(Struct, kw_only=True):
    version: int = 1
    source: str
    prometheus: str  # empty if there is none
    price: float | None
    saving: int
    monthly_saving: float | None
    recommendations: list[Recommendation]  # The largest change comes first.
    skipped: list[SkippedObject]
    notes: list[str]


@dataclass
class _Row:
    newest: MeasuredContainer
    rank: tuple[bool, str]  # The newest pod is the one that was created last, unless it has finished.
    pods: int = 0  # It has none if it stands for the executors of a driver.
    running: int = 0
    created: int = 0  # that of the oldest pod that runs, if it is known
    ends: tuple[Peaks, ...] = ()  # the kills and full heaps that its pods show
    refusal: EvidenceRefused | None = None


@dataclass
class _Namespace:
    rows: dict[tuple[str, str], _Row] = field(default_factory=dict)
    pods: dict[str, list[MeasuredContainer]] = field(default_factory=dict)
    running: set[str] = field(default_factory=set)  # the pods that have not succeeded
    executors: dict[tuple[str, NameForm], _Row] = field(default_factory=dict)  # those that drivers imply

    def add(
        self,
        listed: ListedPod,
        containers: list[MeasuredContainer],
        now: int,
        track: PodTrack | None,
        *,
        has_digest: bool,
    ) -> None:
        name, is_running = listed.pod.metadata.name, listed.phase not in ("Succeeded", "Failed")
        self.pods[name] = containers = [each.as_resized(track) for each in containers]
        if listed.phase != "Succeeded":
            self.running.add(name)
        for each in containers:
            row = self.rows.setdefault((each.workload, each.name), _Row(each, (False, "")))
            if (is_running, listed.created) >= row.rank:
                row.newest, row.rank = each, (is_running, listed.created)
            row.pods, row.running = row.pods + 1, row.running + is_running
            ends = each.peaks_of_ends(listed.pod, listed.statuses, now, track, is_recorded=has_digest)
            row.ends = merge_peaks((*row.ends, *ends))
            with suppress(ValueError):
                created = int(datetime.fromisoformat(listed.created).timestamp())
                row.created = min(row.created or created, created) if is_running else row.created

    def add_executors(self, driver: ListedPod, containers: list[MeasuredContainer]) -> None:
        """Notes the executors that a driver implies. The newest driver has their size of today."""
        for each in containers:
            row = _Row(each, (False, driver.created))
            if row.rank >= self.executors.setdefault((each.workload, each.form), row).rank:
                self.executors[each.workload, each.form] = row

    def settle_executors(self) -> None:
        """Gives a row to the executors of each job that has none to be seen."""
        seen = {workload for workload, _ in self.rows}
        self.executors = {key: row for key, row in self.executors.items() if key[0] not in seen}
        for row in sorted(self.executors.values(), key=lambda each: each.rank):
            self.rows[row.newest.workload, row.newest.name] = row


def recommend_sizes(
    inventory: Inventory,
    facts: Facts,
    policy: Policy,
    prometheus: Prometheus | None,
    now: int,
    price: float | None,
    progress: Callable[[], object],
) -> Recommendations:
    """`price` is that of one GiB for a month."""
    rows, notes, measured, unfound = [], list(inventory.notes), [], []
    for name, namespace in sorted(_read(inventory, facts, policy, now).items()):
        try:
            pasts = _pasts(prometheus, name, namespace, now)
        except EvidenceRefused as error:
            notes.append(f"the namespace {name} is not measured: {error}")
            pasts = [WorkloadPast(row.newest, now) for row in namespace.rows.values()]
            for row in namespace.rows.values():
                row.refusal = error
        for row, past in zip(namespace.rows.values(), pasts, strict=True):
            past.peaks = merge_peaks((*past.peaks, *_stored_peaks(facts, name, row.newest)))
            if row.pods or past.past_pods or past.peaks or row.refusal:
                measured.append((name, row, past))
            else:
                unfound.append(f"{name}/{row.newest.workload}")
        for _ in namespace.pods:
            progress()
    if unfound:
        others = f" and {len(unfound) - 1:,} more" * (len(unfound) > 1)
        notes.append(
            f"no executors were found for {unfound[0]}{others}; those that are gone are found only if "
            "they and their containers had Spark's own names"
        )
    kept_since = unchecked = 0
    if prometheus:
        kept_since = _kept_since(prometheus, [past for _, _, past in measured], now, notes)
    for name, row, past in measured:
        advice = _advice(name, past, facts, now)
        rows.append(_recommendation(name, row, past, advice, price, kept_since if prometheus else None))
        if rows[-1].setting and (note := engine_of(row.newest.terms.jvm).settings_note) and note not in notes:
            notes.append(note)
        # Only the heap's use gives a least heap.
        is_alone = advice.evidence.live > 0 and not advice.evidence.least_heap
        unchecked += is_alone and rows[-1].recommended.heap < rows[-1].current.heap
    if unchecked:
        notes.append(
            f"{unchecked:,} of the cuts rest on a size after GC alone, which may be out of date; "
            "scrape jvm_memory_used_bytes too, so that it can be checked"
        )
    rows.sort(key=lambda row: (-abs(row.saving), -abs(row.current.limit - row.recommended.limit)))
    saving = sum(row.saving for row in rows)
    return Recommendations(
        source=inventory.source,
        prometheus=prometheus.url if prometheus else "",
        price=price,
        saving=saving,
        monthly_saving=_in_money(saving, price),
        recommendations=rows,
        skipped=inventory.skipped,
        notes=[*notes, *_notes(rows, len(inventory.skipped), has_prometheus=bool(prometheus))],
    )


def _read(inventory: Inventory, facts: Facts, policy: Policy, now: int) -> dict[str, _Namespace]:
    """Returns each namespace's JVMs, measured by the policy or else by the defaults."""
    policy = policy.with_rules((*policy.rules, MEASURES_ALL)).with_teams(policy.teams)
    survey, found = JvmSurvey(policy, facts, (MEASURES_ALL,)), defaultdict[str, _Namespace](_Namespace)

    def containers_of(pod: Pod) -> list[MeasuredContainer]:
        """Returns a pod's JVMs, or raises ValueError with the reason why they cannot be told."""
        try:
            decision = decide(pod, policy, facts)
            containers = measured_containers(pod, survey.needs(pod, decision).values(), policy, facts)
        except Exception as error:  # The webhook, too, would let this one pod go and carry on.
            raise ValueError(f"cannot be shaped: {type(error).__name__}: {error}") from None
        for each in () if containers else decision.warnings:
            if each.reason in (Reason.UNREADABLE, Reason.TOO_LARGE):
                raise ValueError(each.text)
        return [replace(each, workload=each.workload or f"Pod/{pod.metadata.name}") for each in containers]

    for listed in inventory.listed():
        namespace = listed.pod.metadata.namespace
        try:
            track = track_of(listed.resized, None, policy, facts) if listed.resized else None
            pod = as_admitted(listed.resized, track) if listed.resized and track else listed.pod
            if containers := containers_of(pod):
                found[namespace].add(
                    listed, containers, now, track, has_digest=bool(facts.nodes or facts.oom_history)
                )
            engine = engine_of_pod(listed.pod.metadata.labels)
            for executor in engine.workers_of(listed.pod, facts.config_maps(namespace)):
                found[namespace].add_executors(listed, containers_of(executor))
        except ValueError as error:
            inventory.skip(f"Pod {namespace}/{listed.pod.metadata.name}", str(error))
    for each in found.values():
        each.settle_executors()
    return found


def _stored_peaks(facts: Facts, namespace: str, container: MeasuredContainer) -> Iterator[Peaks]:
    """Yields the controller's peaks in this policy's periods, which may be longer than its own."""
    sizes, period = facts.measured(namespace), container.terms.period
    for each in sizes.peaks_of(container.key) if sizes else ():
        yield replace(each, start=each.start - each.start % period)


def _pasts(prometheus: Prometheus | None, name: str, namespace: _Namespace, now: int) -> list[WorkloadPast]:
    """Returns the past of each row. A pod of its owner's earlier size counts, at the heap that it has."""
    rows = namespace.rows
    pasts = [WorkloadPast(row.newest, now - row.newest.terms.window, row.ends) for row in rows.values()]
    if not prometheus:
        return pasts
    pods = {
        pod: [replace(each, terms=rows[each.workload, each.name].newest.terms) for each in containers]
        for pod, containers in namespace.pods.items()
    }
    known = [each for containers in pods.values() for each in containers]
    known += [row.newest for row in namespace.executors.values()]
    for period in {each.newest.terms.period for each in pasts}:
        alike = [each for each in pasts if each.newest.terms.period == period]
        for _ in read_history(
            prometheus, name, alike, now, pods=pods, running=namespace.running, known=known
        ):
            pass
    return pasts


def _kept_since(prometheus: Prometheus, pasts: list[WorkloadPast], now: int, notes: list[str]) -> int:
    """Notes and returns when the server's history starts, if that is within the window, or else zero."""
    first = min((each.start for past in pasts for each in past.peaks if each.has_figures), default=0)
    since, period = min(((each.since, each.newest.terms.period) for each in pasts), default=(now, 1))
    starts = range(since - since % period + period, first, period)
    missed = "so any higher peak earlier in the window is missed"
    try:
        empty = bisect_left(starts, True, key=lambda each: prometheus.has_figures(each, each + period - 1))
    except EvidenceError:  # A tenant's gateway may refuse a question about all namespaces.
        notes.append(
            "Prometheus may keep too little history, and would not say: these workloads' figures start on "
            f"{_date(first)}, {missed}"
        )
        return 0
    if kept_since := empty and starts[empty - 1] + period:
        notes.append(
            "Prometheus keeps too little history, or has only just begun: its figures start on "
            f"{_date(kept_since)}, {missed}"
        )
    return kept_since


def _date(time: int) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d}"


def _starting_size(container: MeasuredContainer) -> MemorySize:
    """Returns the size that a container has, without any headroom, or that which it would get for a limit."""
    terms = container.terms
    if terms.memory.headroom or not container.limit:
        return container.step or terms.base
    return MemorySize(container.heap if terms.base.heap else 0, container.limit)


def _advice(namespace: str, past: WorkloadPast, facts: Facts, now: int) -> Advice:
    """Returns the size where the steps would end if any heap could be rewritten, as its owner can do that."""
    container = past.newest
    terms, start = replace(container.terms, jvm=container.terms.jvm.as_if_seen()), _starting_size(container)
    history = Histories(facts, namespace, container.workload).of(container.name) or History()
    stored, record = history.measured_at(terms.basis), history.record_at(terms.fault_basis)
    if terms.base.heap and terms.least_heap in (0, terms.base.heap):
        terms = replace(terms, least_heap=min(engine_of(terms.jvm).least_heap_of(terms.jvm), terms.base.heap))
    if stored and stored.evidence.pool_heap:  # The controller has the engine's figures, and Prometheus not.
        advice = Advice(stored.target or terms.base, stored.evidence)
    else:
        floor, peaks = stored.floor if stored else None, past.peaks
        # The advice sets managed memory, and only its engine can say that none of its use is that.
        if terms.idle and not any(each.work for each in peaks):
            peaks = tuple(replace(each, managed=each.rss or each.working_set) for each in peaks)
        advice = Recommender(terms, peaks, start, now, floor=floor, record=record).advise()
    if not start.limit or (advice.size == start and not record):
        return replace(advice, size=MemorySize(container.heap, container.limit))
    ended = replace(stored or MeasuredSize(*container.key), size=advice.size)
    memory = replace(terms.memory, measure=replace(terms.measure, apply="both"))
    ceilings = replace(terms.ceilings, room=0)
    following = next_size(
        replace(terms, memory=memory, ceilings=ceilings, beside=None), History(history.records, (ended,))
    )
    return replace(advice, size=following.size, caps=following.caps)


def _recommendation(
    namespace: str, row: _Row, past: WorkloadPast, advice: Advice, price: float | None, kept_since: int | None
) -> Recommendation:
    container, size, evidence = row.newest, advice.size, advice.evidence
    terms = container.terms
    current = recommended = HeapAndLimit(container.heap * MIB, container.limit * MIB)
    saving, setting, is_fixed = 0, None, False
    if size.limit != container.limit or size.heap not in (0, container.heap):
        limit, start = size.limit * MIB, _starting_size(container)
        recommended = HeapAndLimit(size.heap * MIB or terms.jvm.heap_in(limit) // MIB * MIB, limit)
        saving = row.running * ((current.limit or start.limit * MIB) - limit)
        engine = engine_of(terms.jvm)
        is_fixed = size.heap != start.heap and not 0 < terms.least_heap <= size.heap
        if is_fixed or (engine.settings_note and size.heap):
            setting = engine.setting_for(terms.jvm, replace(advice.caps, heap=size.heap), size.limit)
    periods: dict[int, PeriodUse] = {}
    for each in (each for each in past.peaks if each.has_figures):
        was = periods.get(each.start, PeriodUse(each.start, 0, 0, 0))
        sizes = (was.rss, each.rss), (was.working_set, each.working_set), (was.live, each.live)
        periods[each.start] = PeriodUse(each.start, *(max(old, new * MIB) for old, new in sizes))
    peaks = evidence.rss * MIB, evidence.working_set * MIB, evidence.live * MIB
    use = UseEvidence(
        *_summary_and_hold(row, past, evidence, kept_since), evidence.runs, *peaks, list(periods.values())
    )
    whose, pods = (namespace, container.workload, container.name), (row.pods + past.past_pods, row.running)
    savings = saving, _in_money(saving, price)
    return Recommendation(*whose, *pods, current, recommended, use, *savings, setting, not is_fixed)


def _summary_and_hold(
    row: _Row, past: WorkloadPast, evidence: Evidence, kept_since: int | None
) -> tuple[str, str]:
    """Returns the evidence in words and its hold, which blames the server where the server is the cause."""
    period = row.newest.terms.period
    if row.refusal and evidence.hold == Hold.NO_FIGURES:
        is_partial = isinstance(row.refusal, PartialAnswer)
        words = "answered with only a part of its data" if is_partial else "refused to give its figures"
        return f"Prometheus {words}", _PARTIAL_ANSWER if is_partial else evidence.hold
    if kept_since is None:
        return evidence_in_words(evidence, row.newest.terms), evidence.hold
    is_older = 0 < row.created < evidence.since - period
    may_be_older = evidence.since <= kept_since and bool(past.past_pods or not row.created)
    if evidence.hold == Hold.TOO_EARLY and (is_older or may_be_older):
        figures = evidence_in_words(replace(evidence, hold=Hold.NONE), row.newest.terms)
        cause = f"Prometheus keeps too little history: it has no figures from before {_date(evidence.since)}"
        return f"{figures}; it is not lowered, as {cause}", _SHORT_HISTORY
    return evidence_in_words(evidence, row.newest.terms), evidence.hold


def _in_money(size: int, price: float | None) -> float | None:
    return None if price is None else round(size / (1 << 30) * price, 2)


def _notes(rows: list[Recommendation], skipped: int, *, has_prometheus: bool) -> Iterator[str]:
    """Yields what could not be seen, so that silence is not taken for a right size."""
    if blind := sum(row.evidence.hold in (Hold.NO_FIGURES, Hold.STALE) for row in rows):
        source = "Prometheus" if has_prometheus else contract.SIZES
        text = f"{source} has no recent figures for {blind:,} of {len(rows):,} containers"
        advice = "; check that it scrapes the kubelets' /metrics/cadvisor, and any --prometheus-label"
        if not has_prometheus:
            advice = "; the agents watch only opted-in namespaces, and `podshaper doctor` checks them"
        yield text + advice * (blind == len(rows))
    if any(row.evidence.hold == Hold.HEAP_FILLED for row in rows):
        yield "a heap that fills is lowered only on the figures of a JVM exporter, the agent or Spark"
    if any(not row.running and row.current != row.recommended for row in rows):
        yield "the saving counts the pods that run now, so a job adds nothing to it between its runs"
    if skipped:
        yield f"the totals leave out {skipped:,} skipped object{'s' * (skipped > 1)}"
