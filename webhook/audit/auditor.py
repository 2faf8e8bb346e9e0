"""This module audits every pod of an inventory, and adds the results up to a report."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice

from webhook.audit.inventory import Inventory
from webhook.audit.pod import ContainerRisk, PodAudit, PodAuditor, UnreadablePodError
from webhook.audit.report import (
    BARE,
    RISKS,
    Coverage,
    QuotaUse,
    Report,
    RequestTotals,
    RiskFinding,
    WorkloadMessage,
)
from webhook.kube.facts import Facts
from webhook.kube.names import quoted
from webhook.kube.paths import Key
from webhook.kube.pod import Pod
from webhook.kube.quota import Quota, QuotaInUse
from webhook.kube.resources import Amounts
from webhook.kube.workload import workload_of
from webhook.offline.jvms import NEEDS_FLAG
from webhook.policy import Policy
from webhook.policy.teams import refused_teams, unread_teams

_MOST_NOTES = 10

Group = tuple[str, str]  # Pods are grouped by namespace and workload.


def audit(
    inventory: Inventory, facts: Facts, policy: Policy, old: Policy | None, progress: Callable[[], object]
) -> Report:
    """Returns the report on what `policy` would do to the inventory's pods.

    With `old`, the report compares the two policies. `progress` is called once for each pod.
    """
    auditor, totals, quotas = PodAuditor(policy, old, facts), _ReportTotals(), QuotaTotals(inventory.quotas)
    for title, cause in refused_teams(policy):
        inventory.skip(title, cause)
    for pod, chose_its_node, replicas, template_of in inventory.pods(facts):
        title = template_of or f"Pod {pod.metadata.namespace}/{pod.metadata.name}"
        try:
            result = auditor.audit(pod, chose_its_node=chose_its_node)
        except UnreadablePodError as error:
            inventory.skip(title, str(error))
        except Exception as error:  # The webhook, too, would let this one pod go and carry on.
            inventory.skip(title, f"cannot be shaped: {type(error).__name__}: {error}")
        else:
            if template_of:  # The webhook has not been sent a template, so it has not missed one.
                result.missed = []
            totals.add(pod, result, replicas, template_of)
            quotas.add(pod, result.now, result.before, result.after, replicas)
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
        not_looked_at=inventory.not_looked_at,
    )


class _Messages(dict[tuple[Group, str], WorkloadMessage]):
    """This counts, for each workload and text, the pods that the text applies to."""

    def add(self, group: Group, name: str, pods: int, texts: Iterable[str]) -> None:
        for text in texts:
            message = WorkloadMessage(namespace=group[0], workload=group[1], text=text)
            self.setdefault((group, text), message).count(name, pods)

    def by_pods(self) -> list[WorkloadMessage]:
        """Returns the messages, starting with the one that applies to the most pods."""
        return sorted(self.values(), key=lambda row: (-row.pods, row.namespace, row.workload))


class _ReportTotals:
    """This keeps a report's running sums, so that no pod has to stay in memory once it is counted."""

    def __init__(self) -> None:
        self.rules: set[str] = set()
        self.total = RequestTotals()
        self.namespaces: dict[str, RequestTotals] = {}
        self.workloads: dict[Group, RequestTotals] = {}
        self.findings: dict[tuple[Group, ContainerRisk], RiskFinding] = {}
        self.missed, self.warnings, self.edits = _Messages(), _Messages(), _Messages()
        self.unknown_heaps, self.unrecognised, self.first_limits = _Messages(), _Messages(), _Messages()
        self.coverage = Coverage()
        self.resting_on_config_maps = 0

    def add(self, pod: Pod, result: PodAudit, pods: int, template_of: str) -> None:
        """Counts a pod `pods` times."""
        name = template_of or pod.metadata.name or pod.metadata.generate_name
        group = namespace, workload = pod.metadata.namespace, workload_of(pod.metadata) or BARE
        before, after = pods * result.before.request, pods * result.after.request
        own = RequestTotals(pods=pods, changed=pods * result.is_changed, before=before, after=after)
        self.total.add(own)
        self.namespaces.setdefault(namespace, RequestTotals(namespace=namespace)).add(own)
        self.workloads.setdefault(group, RequestTotals(namespace=namespace, workload=workload)).add(own)
        self.rules.update(result.rules)
        for risk in result.risks:
            self.findings.setdefault((group, risk), _finding(group, risk)).count(name, pods)
        self.missed.add(group, name, pods, result.missed)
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


def _finding(group: Group, risk: ContainerRisk) -> RiskFinding:
    return RiskFinding(
        namespace=group[0],
        workload=group[1],
        risk=risk.level,
        cause=risk.cause,
        container=risk.demand.container,
        heap=risk.demand.heap,
        need=risk.demand.need,
        request=risk.has.request,
        limit=risk.has.limit,
        product=risk.demand.jvm.title if risk.demand.jvm else "",
        certainty=risk.demand.certainty,
    )


def _rank(finding: RiskFinding) -> tuple[int, int, str, str]:
    """Returns a sort key that puts the gravest risk first and, within a risk, the most memory at stake."""
    return RISKS.index(finding.risk), -finding.gap * finding.pods, finding.namespace, finding.workload


def _by_change(rows: Iterable[RequestTotals]) -> list[RequestTotals]:
    """Returns the rows, starting with the one whose requests change the most."""
    return sorted(rows, key=lambda row: (-abs(row.added), -row.after, row.namespace, row.workload))


def _notes(inventory: Inventory, facts: Facts, policy: Policy, resting_on_config_maps: int) -> Iterator[str]:
    """Yields what the audit could not see or left out, so that silence is not taken for safety."""
    yield from inventory.notes
    if count := resting_on_config_maps:
        yield f"ConfigMaps give the heaps of {count:,} pod{'s' * (count > 1)}, and {NEEDS_FLAG}"
    if unknown := sum(facts.namespace(name).labels is None for name in inventory.namespaces):
        yield (
            f"the labels of {unknown:,} namespace{'s' * (unknown > 1)} are not known, so missed pods are "
            "not looked for there, and rules that need those labels do not match"
        )
    if audited := [rule.name for rule in policy.all_rules() if rule.mode == "audit"]:
        yield f"rules in audit mode change nothing, so they add nothing here: {', '.join(audited)}"
    yield from islice(unread_teams(facts, policy), _MOST_NOTES)
    if count := len(inventory.not_looked_at):
        yield f"the totals leave out the pods of {count:,} object{'s' * (count > 1)} not looked at"
    if skipped := len(inventory.skipped):
        yield f"the totals leave out {skipped:,} skipped object{'s' * (skipped > 1)}"


@dataclass
class _QuotaSums:
    """This holds the memory of the pods that one quota covers. Each sum is in bytes, by resource."""

    quota: Quota
    used: dict[str, int]  # This comes from the quota's status.
    now: Counter[str] = field(default_factory=Counter)
    before: Counter[str] = field(default_factory=Counter)
    after: Counter[str] = field(default_factory=Counter)


class QuotaTotals:
    """This adds up the pods' memory under each ResourceQuota, to find those that shaping would exhaust."""

    def __init__(self, quotas: Mapping[Key, QuotaInUse]) -> None:
        self._by_namespace: dict[str, dict[str, _QuotaSums]] = defaultdict(dict)
        for key, listed in quotas.items():
            self._by_namespace[key.namespace][key.name] = _QuotaSums(listed.quota, listed.used)

    def add(self, pod: Pod, now: Amounts, before: Amounts, after: Amounts, pods: int = 1) -> None:
        """Counts a pod's memory against every quota that covers it."""
        for each in self._by_namespace[pod.metadata.namespace].values():
            if each.quota.covers(pod.spec):
                for sums, amounts in ((each.now, now), (each.before, before), (each.after, after)):
                    sums["requests.memory"] += pods * amounts.request
                    sums["limits.memory"] += pods * amounts.limit

    def exhausted(self) -> Iterator[QuotaUse]:
        """Yields the quotas that would be used up.

        One that is full already counts only if its use would grow.
        """
        for namespace, quotas in sorted(self._by_namespace.items()):
            for name, each in quotas.items():
                for resource, hard in each.quota.hard.items():
                    # The status also counts pods that a saved list leaves out, and RuntimeClass overhead.
                    unseen = max(0, each.used.get(resource, 0) - each.now[resource])
                    before, after = each.before[resource] + unseen, each.after[resource] + unseen
                    if after > before and after >= hard:
                        yield QuotaUse(namespace, name, resource, hard, before, after)
