"""Audits every pod of an inventory, and adds the results up to a report."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from webhook.engines import title_of
from webhook.engines.workload import workload_of
from webhook.kube import paths
from webhook.kube.facts import Facts
from webhook.kube.names import quoted
from webhook.kube.quantity import readable_bytes
from webhook.policy import Policy
from webhook.policy.teams import refused_teams, unread_teams
from webhook.reports.audit.pod import ContainerRisk, PodAudit, PodAuditor, UnreadablePodError
from webhook.reports.audit.quotas import QuotaTotals
from webhook.reports.audit.report import (
    BARE,
    RISKS,
    Coverage,
    Report,
    RequestTotals,
    RiskFinding,
    WorkloadMessage,
    plural,
)
from webhook.reports.inventory.gather import AuditedPod, Inventory
from webhook.reports.jvms import NEEDS_FLAG, heap_source, runtime_of, surprises

_MOST_NOTES = 10


class Group(NamedTuple):
    """The pods of one workload. One name in two files makes two workloads."""

    namespace: str
    workload: str
    file: str


def audit(
    inventory: Inventory, facts: Facts, policy: Policy, old: Policy | None, progress: Callable[[], object]
) -> Report:
    """Returns the report on what `policy` would do to the inventory's pods.

    With `old`, the report compares the two policies. `progress` is called once for each pod.
    """
    auditor, ledger = PodAuditor(policy, old), inventory.ledger
    totals, quotas = _ReportTotals(), QuotaTotals()
    for title, cause in refused_teams(policy):
        ledger.skip(title, cause)
    for pods in inventory.objects(facts):
        try:
            results = list(map(auditor.audit, pods))
        except Exception as error:  # The webhook, too, would let this one pod go and carry on.
            is_expected = isinstance(error, UnreadablePodError)
            cause = str(error) if is_expected else f"cannot be shaped: {type(error).__name__}: {error}"
            ledger.skip(_title(pods[0]), cause)
            ledger.count("skipped")
        else:
            ledger.count("judged")
            for each, result in zip(pods, results, strict=True):
                totals.add(each, result)
                quotas.add(each, result)
        for _ in pods:
            progress()

    return Report(
        source=inventory.source,
        policy=policy.hash,
        against=old.hash if old else None,
        total=totals.total,
        findings=sorted(totals.findings.values(), key=_rank),
        missed=totals.missed.by_pods(),
        idle_rules=[rule.name for rule in policy.all_rules() if rule.name not in totals.rules],
        namespaces=_by_change(totals.namespaces.values()),
        workloads=_by_change(totals.workloads.values()),
        exhausted_quotas=list(quotas.exhausted()),
        warnings=totals.warnings.by_pods(),
        edits=totals.edits.by_pods(),
        skipped=inventory.skipped,
        notes=list(_notes(inventory, facts, policy, totals.resting_on_config_maps)),
        coverage=totals.coverage,
        not_judged=totals.unknown_heaps.by_pods() + totals.unrecognised.by_pods(),
        first_limits=totals.first_limits.by_pods(),
        # What can be rendered comes first, and the largest of that at the top.
        not_looked_at=sorted(ledger.not_looked_at, key=lambda row: (not row.unrendered, -len(row.files))),
        files=ledger.files,
        objects=ledger.objects,
        rollout_quotas=sorted(quotas.rollouts(inventory.surges), key=lambda row: not row.stalls),
        autoscaled=totals.autoscaled.by_pods(),
        likely_heaps=totals.likely_heaps.by_pods(),
        observed_heaps=totals.observed_heaps.by_pods(),
        cpu_traps=totals.cpu_traps.by_pods(),
        misleading=totals.misleading.by_pods(),
    )


def _title(audited: AuditedPod) -> str:
    metadata = audited.pod.metadata
    title = audited.template_of or f"Pod {metadata.namespace}/{metadata.name}"
    return f"{title} in {audited.origin}" if audited.origin else title


def _group(audited: AuditedPod) -> Group:
    metadata = audited.pod.metadata
    # The pods of this kind name only a ReplicationController, which is another with each rollout.
    is_config = audited.controller.startswith(f"{paths.DEPLOYMENT_CONFIGS.kind}/")
    workload = audited.controller if is_config else workload_of(metadata) or BARE
    return Group(metadata.namespace, workload, audited.origin)


class _Messages(dict[tuple[Group, str], WorkloadMessage]):
    """For each workload and text, the pods that the text applies to."""

    def add(self, group: Group, name: str, pods: int, texts: Iterable[str]) -> None:
        for text in texts:
            self.setdefault((group, text), WorkloadMessage(**group._asdict(), text=text)).count(name, pods)

    def by_pods(self) -> list[WorkloadMessage]:
        return sorted(self.values(), key=lambda row: (-row.pods, row.namespace, row.workload))


class _ReportTotals:
    """Keeps a report's running sums, so that no pod has to stay in memory once it is counted."""

    def __init__(self) -> None:
        self.rules: set[str] = set()
        self.total = RequestTotals()
        self.namespaces: dict[str, RequestTotals] = {}
        self.workloads: dict[Group, RequestTotals] = {}
        self.findings: dict[tuple[Group, ContainerRisk], RiskFinding] = {}
        self.missed, self.warnings, self.edits = _Messages(), _Messages(), _Messages()
        self.unknown_heaps, self.unrecognised, self.first_limits = _Messages(), _Messages(), _Messages()
        self.autoscaled, self.likely_heaps = _Messages(), _Messages()
        self.observed_heaps, self.misleading = _Messages(), _Messages()
        self.cpu_traps = _Messages()
        self.coverage = Coverage()
        self.resting_on_config_maps = 0

    def add(self, audited: AuditedPod, result: PodAudit) -> None:
        """Counts a pod once for each of its replicas."""
        pod, pods = audited.pod, audited.replicas
        name = audited.template_of or pod.metadata.name or pod.metadata.generate_name
        group = _group(audited)
        before, after = pods * result.before.request, pods * result.after.request
        own = RequestTotals(pods=pods, changed=pods * result.is_changed, before=before, after=after)
        self.total.add(own)
        self.namespaces.setdefault(group.namespace, RequestTotals(namespace=group.namespace)).add(own)
        self.workloads.setdefault(group, RequestTotals(**group._asdict())).add(own)
        self.rules.update(result.rules)
        for risk in result.risks:
            self.findings.setdefault((group, risk), _finding(group, risk)).count(name, pods)
        if not audited.template_of:  # The webhook has not been sent a template, so it has not missed one.
            self.missed.add(group, name, pods, result.missed)
        self.autoscaled.add(group, name, pods, result.autoscaled)
        self.cpu_traps.add(group, name, pods, result.cpu_traps)
        self.warnings.add(group, name, pods, result.warnings)
        self.edits.add(group, name, pods, result.edits)
        self.first_limits.add(group, name, pods, result.first_limits)
        self.resting_on_config_maps += pods * result.rests_on_config_maps
        self._add_coverage(group, name, pods, len(pod.containers), result)

    def _add_coverage(self, group: Group, name: str, pods: int, containers: int, result: PodAudit) -> None:
        coverage, unknown = self.coverage, [each for each in result.jvms if each.certainty == "unknown"]
        coverage.containers += pods * containers
        for each in result.jvms:
            coverage.jvms[each.certainty] += pods
        coverage.unrecognised += pods * len(result.unrecognised)
        coverage.not_jvms += pods * (containers - len(result.jvms) - len(result.unrecognised))
        coverage.not_judged += pods * (len(unknown) + len(result.unrecognised))
        texts = (
            f"the heap of container {quoted(each.container)} is unknown: {each.source}" for each in unknown
        )
        self.unknown_heaps.add(group, name, pods, texts)
        texts = (f"container {quoted(each)} shows no JVM" for each in result.unrecognised)
        self.unrecognised.add(group, name, pods, texts)
        texts = (
            f"container {quoted(each.container)} likely has {readable_bytes(each.heap)}: {heap_source(each)}"
            for each in result.jvms
            if each.certainty == "likely"
        )
        self.likely_heaps.add(group, name, pods, texts)
        texts = (
            f"container {quoted(each.container)} runs {runtime_of(each)}, "
            f"and has a heap of {readable_bytes(each.heap)}"
            for each in result.jvms
            if each.certainty == "observed"
        )
        self.observed_heaps.add(group, name, pods, texts)
        texts = (
            f"container {quoted(each.container)}: {text}" for each in result.jvms for text in surprises(each)
        )
        self.misleading.add(group, name, pods, texts)


def _finding(group: Group, risk: ContainerRisk) -> RiskFinding:
    return RiskFinding(
        **group._asdict(),
        risk=risk.level,
        cause=risk.cause,
        container=risk.demand.container,
        heap=risk.demand.heap,
        need=risk.demand.need,
        request=risk.has.request,
        limit=risk.has.limit,
        product=title_of(risk.demand.jvm),
        certainty=risk.demand.certainty,
    )


def _rank(finding: RiskFinding) -> tuple[int, int, str, str]:
    """Returns a sort key that puts the gravest risk first and, within a risk, the most memory at stake."""
    return RISKS.index(finding.risk), -finding.gap * finding.pods, finding.namespace, finding.workload


def _by_change(rows: Iterable[RequestTotals]) -> list[RequestTotals]:
    return sorted(rows, key=lambda row: (-abs(row.added), -row.after, row.namespace, row.workload))


def _notes(inventory: Inventory, facts: Facts, policy: Policy, resting_on_config_maps: int) -> Iterator[str]:
    """Yields what the audit could not see or left out, so that silence is not taken for safety."""
    yield from inventory.notes
    if count := resting_on_config_maps:
        yield f"ConfigMaps give the heaps of {plural(count, 'pod')}, and {NEEDS_FLAG}"
    if unknown := sum(facts.namespace(name).labels is None for name in inventory.namespaces):
        yield (
            f"the labels of {plural(unknown, 'namespace')} are not known, so missed pods are "
            "not looked for there, and rules that need those labels do not match"
        )
    if audited := [rule.name for rule in policy.all_rules() if rule.mode == "audit"]:
        yield f"rules in audit mode change nothing, so they add nothing here: {', '.join(audited)}"
    yield from islice(unread_teams(facts, policy), _MOST_NOTES)
    errors = ((name, found.error) for name in sorted(inventory.namespaces) if (found := facts.observed(name)))
    unread = (f"what the agents have seen in {name} is left out: {error}" for name, error in errors if error)
    yield from islice(unread, _MOST_NOTES)
    if count := len(inventory.not_looked_at):
        yield f"the totals leave out the pods of {plural(count, 'item')} not looked at"
    if skipped := len(inventory.skipped):
        yield f"the totals leave out {plural(skipped, 'skipped item')}"
