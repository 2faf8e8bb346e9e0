"""Recommends a size for every JVM of an inventory, adds up what that saves, and says what was not seen."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence

from webhook.engines import engine_of
from webhook.evidence import EvidenceError, EvidenceRefused
from webhook.evidence.prometheus.client import Prometheus
from webhook.evidence.prometheus.past import WorkloadPast
from webhook.evidence.prometheus.queries import CPU_SERIES
from webhook.formats import contract
from webhook.formats.sizes import Hold
from webhook.kube.facts import Facts
from webhook.kube.pod import Pod
from webhook.policy import Policy
from webhook.reports.audit.report import plural
from webhook.reports.inventory.gather import Inventory
from webhook.reports.recommend.advice import Adviser, date_of
from webhook.reports.recommend.nodes import NodePacker
from webhook.reports.recommend.report import (
    GroupTotal,
    NodeEstimate,
    Prices,
    Recommendation,
    Recommendations,
)
from webhook.reports.recommend.workloads import NamespaceWorkloads, WorkloadJvm, find_jvms

_BYTES_A_MILLICORE = 4 << 20  # Without prices, a core ranks with 4 GiB, as on most nodes.


def recommend_sizes(
    inventory: Inventory,
    facts: Facts,
    policy: Policy,
    prometheus: Prometheus | None,
    now: int,
    progress: Callable[[], object],
    *,
    prices: Prices,
    totals_by: str = "",
) -> Recommendations:
    """`totals_by` is the key of a label. Without one, the totals are by namespace."""
    notes, namespaces = list(inventory.notes), find_jvms(inventory, facts, policy, now)
    measured = _with_pasts(namespaces, facts, prometheus, now, notes, progress)
    kept_since = (
        _kept_since(prometheus, [row.past for _, row in measured], now, notes) if prometheus else None
    )
    adviser = Adviser(facts, now, prices, kept_since)
    rows = [adviser.recommendation(name, row) for name, row in measured]
    engines = (
        engine_of(jvm.newest.memory.terms.jvm)
        for (_, jvm), row in zip(measured, rows, strict=True)
        if row.setting
    )
    notes += dict.fromkeys(each.settings_note for each in engines if each.settings_note)
    if adviser.unchecked:
        notes.append(
            f"{adviser.unchecked:,} of the cuts rest on a size after GC alone, which may be out of date; "
            "scrape jvm_memory_used_bytes too, so that it can be checked"
        )
    rows.sort(key=_rank)
    notes += _notes(rows, len(inventory.skipped), has_prometheus=bool(prometheus))
    notes += _cpu_notes(rows, inventory, has_prometheus=bool(prometheus))

    packer, totals = NodePacker(inventory.nodes, policy), dict[str, GroupTotal]()
    by_key = {(row.namespace, row.workload, row.container): row for row in rows}
    for pod in (each.pod for each in inventory.listed() if not each.is_finished):
        name = pod.metadata.namespace
        jvms = namespaces[name].pods.get(pod.metadata.name, ()) if name in namespaces else ()
        own = [by_key[name, each.memory.workload, each.memory.name] for each in jvms]
        packer.add(pod, {row.container: row for row in own}, facts)
        if own:
            _add_to(totals, _group_of(pod, totals_by, facts), own)
    for total in totals.values():
        total.monthly_saving = prices.of(total.saving, total.cpu_saving)
    nodes = packer.estimate()
    notes += _node_notes(nodes, inventory) if nodes else ()
    saving, cpu_saving = sum(row.saving for row in rows), sum(row.cpu_saving for row in rows)
    return Recommendations(
        source=inventory.source,
        prometheus=prometheus.url if prometheus else "",
        price=prices.memory,
        cpu_price=prices.cpu,
        saving=saving,
        cpu_saving=cpu_saving,
        monthly_saving=prices.of(saving, cpu_saving),
        recommendations=rows,
        nodes=nodes,
        totals_by=totals_by,
        totals=sorted(totals.values(), key=lambda each: (-_weight(each), each.group)),
        skipped=inventory.skipped,
        notes=notes,
    )


def _with_pasts(
    namespaces: Mapping[str, NamespaceWorkloads],
    facts: Facts,
    prometheus: Prometheus | None,
    now: int,
    notes: list[str],
    progress: Callable[[], object],
) -> list[tuple[str, WorkloadJvm]]:
    """Returns the containers that get a row, each with its namespace."""
    measured, unfound = [], []
    for name, namespace in sorted(namespaces.items()):
        try:
            namespace.read_pasts(name, facts, prometheus, now)
        except EvidenceRefused as error:
            notes.append(f"the namespace {name} is not measured: {error}")
        for row in namespace.rows.values():
            if row.pods or row.past.past_pods or row.past.peaks or row.refusal:
                measured.append((name, row))
            else:
                unfound.append(f"{name}/{row.newest.memory.workload}")
        for _ in namespace.pods:
            progress()
    if unfound:
        others = f" and {len(unfound) - 1:,} more" * (len(unfound) > 1)
        notes.append(
            f"no executors were found for {unfound[0]}{others}; those that are gone are found only if "
            "they and their containers had Spark's own names"
        )
    return measured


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
            f"{date_of(first)}, {missed}"
        )
        return 0
    if kept_since := empty and starts[empty - 1] + period:
        notes.append(
            "Prometheus keeps too little history, or has only just begun: its figures start on "
            f"{date_of(kept_since)}, {missed}"
        )
    return kept_since


def _weight(of: Recommendation | GroupTotal) -> int:
    return abs(of.saving) + abs(of.cpu_saving) * _BYTES_A_MILLICORE


def _rank(row: Recommendation) -> tuple[int, int, int]:
    current, recommended = row.current, row.recommended
    return -_weight(row), -abs(current.limit - recommended.limit), -abs(current.cpu - recommended.cpu)


def _group_of(pod: Pod, key: str, facts: Facts) -> str:
    """Returns a pod's namespace or, given a key, that label of the pod or else of its namespace."""
    namespace = pod.metadata.namespace
    labels = (facts.namespace(namespace).labels or {}) | (pod.metadata.labels or {})
    return labels.get(key, "") if key else namespace


def _add_to(totals: dict[str, GroupTotal], group: str, rows: Sequence[Recommendation]) -> None:
    """Adds one running pod, which has its share of each of its containers' savings."""
    total = totals.setdefault(group, GroupTotal(group))
    total.pods += 1
    total.saving += sum(row.saving // row.running for row in rows)
    total.cpu_saving += sum(row.cpu_saving // row.running for row in rows)


def _notes(rows: list[Recommendation], skipped: int, *, has_prometheus: bool) -> Iterator[str]:
    """Yields what could not be seen, so that silence is not taken for a right size."""
    if blind := sum(row.evidence.hold in (Hold.NO_FIGURES, Hold.STALE) for row in rows):
        source = "Prometheus" if has_prometheus else contract.SIZES
        text = f"{source} has no recent figures for {blind:,} of {len(rows):,} containers' memory"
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


def _cpu_notes(rows: list[Recommendation], inventory: Inventory, *, has_prometheus: bool) -> Iterator[str]:
    if blind := sum(not row.cpu_evidence.cpu for row in rows if row.evidence.periods):
        source = f"Prometheus has no {CPU_SERIES}" if has_prometheus else f"{contract.SIZES} has no figures"
        yield f"the CPU of {blind:,} of {len(rows):,} containers is not measured, as {source} for them"
    if count := sum(bool(row.cpu_setting) for row in rows):
        yield (
            f"{count:,} of the CPU cuts are for a JVM with no CPU limit, which may count its processors from "
            "its request if it is older than 11.0.17, 17.0.5 or 19; podshaper cuts those only within the "
            "same number of cores, unless a rule has `cpu.processors` or an agent has seen a later version"
        )
    if not inventory.has_autoscalers and any(row.changes_cpu for row in rows):
        yield "the input has no HorizontalPodAutoscaler; add any, as one on CPU holds its pods' request"


def _node_notes(nodes: NodeEstimate, inventory: Inventory) -> Iterator[str]:
    if inventory.namespace:
        yield f"only the pods of the namespace {inventory.namespace} are packed; -A packs all"
    if nodes.unplaced:
        yield f"the count of nodes leaves out {plural(nodes.unplaced, 'pod')} that no pool can take"
    if nodes.outgrown:
        yield (
            f"the new sizes of {plural(nodes.outgrown, 'pod')} are more than their nodes hold, so each "
            "counts as filling one; podshaper raises a pod only as far as it fits"
        )
