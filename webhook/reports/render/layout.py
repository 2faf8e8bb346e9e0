"""Lays a report out for people, as titled tables of text and as an HTML page of them.

The terminal prints the same tables, so the two outputs always agree.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from webhook.kube.names import printable
from webhook.kube.quantity import readable_bytes
from webhook.reports.audit import report as audit
from webhook.reports.audit.report import BARE, RISKS, Report, RequestTotals, plural

T = TypeVar("T")
Row = dict[str, str]  # by column

NUMERIC = frozenset(
    {"pods", "changed", "heap", "need", "request", "limit", "before", "after", "change", "hard"}
    | {"used", "new heap", "new limit", "new request", "saving", "a month"}
    | {"memory", "CPU", "has", "needs", "would need"}
)

_MOST_ROWS = 200
_MOST_BARS = 10
_MEANINGS = {
    "critical": "killed before the heap fills",
    "high": "too little room beside the heap",
    "medium": "may use more than it requests",
    "low": "request covers the need, not the limit",
}


@dataclass(frozen=True)
class ReportTable:
    """One titled table of a report. Its cells are text that is safe to print."""

    title: str
    rows: list[Row]  # Only a `detail` cell may have several lines.
    more: int  # how many rows were left out

    @property
    def columns(self) -> list[str]:
        return list(self.rows[0])


def signed(size: int) -> str:
    """Returns a change in size as text with its sign, such as `+2Gi`."""
    return f"{'+' * (size > 0)}{readable_bytes(size)}" if size else "0"


def headline(report: Report) -> str:
    """Returns the one sentence that sums a report up."""
    total = report.total
    subject = "edit" if report.against else "policy"
    changes = f"This {subject} changes {total.changed:,} of {total.pods:,} pods"
    before, after = readable_bytes(total.before), readable_bytes(total.after)
    if not total.added:
        return f"{changes}, and memory requests stay at {before}."
    effect = f"{'adds' if total.added > 0 else 'frees'} {readable_bytes(abs(total.added))}"
    return f"{changes} and {effect} of memory requests: from {before} to {after}."


def policy_summary(report: Report) -> str:
    is_installed = ", which is the one installed" if report.installed == report.policy else ""
    return f"Policy: {printable(report.policy_source)}, hash {report.policy}{is_installed}."


def coverage_summary(report: Report) -> str:
    """Returns the sentences that say how many containers were recognised, and how many were not judged."""
    seen = report.coverage
    jvms, heaps = sum(seen.jvms.values()), [f"{count:,} {name}" for name, count in seen.jvms.items() if count]
    found = f"Containers recognised as JVMs: {jvms:,} of {seen.containers:,}"
    found += f" (heap: {', '.join(heaps)})." if jvms else "."
    if not seen.not_judged:
        return found
    causes = {"with an unknown heap": seen.jvms["unknown"], "that may hide a JVM": seen.unrecognised}
    return f"{found} Not judged: {seen.not_judged:,} ({_counted(causes)})."


def input_summary(report: Report) -> str:
    """Returns the sentences that say what became of each file and object. A cluster has no files."""
    files, objects = report.files, report.objects
    fates = {
        f"Files: {files.total:,}": {
            "read": files.read,
            "no manifest": files.no_manifest,
            "not looked at": files.not_looked_at,
            "skipped": files.skipped,
        },
        f"Objects: {objects.total:,}": {
            "judged": objects.judged,
            "used as facts": objects.facts,
            "without pods": objects.no_pods,
            "finished, elsewhere or counted already": objects.left_out,
            "not looked at": objects.not_looked_at,
            "skipped": objects.skipped,
        },
    }
    said = (f"{whole} ({_counted(parts)})." for whole, parts in fates.items() if any(parts.values()))
    return " ".join(said)


def verdict(report: Report) -> str:
    """Returns the sentence on what is at risk, which always says what was left out."""
    counts = {"not looked at": len(report.not_looked_at), "skipped": len(report.skipped)}
    unjudged = report.coverage.not_judged
    left_out = _counted(counts | {f"container{'s' * (unjudged > 1)} not judged": unjudged})
    if report.findings:
        risks = Counter(each.risk for each in report.findings)
        found = f"Findings: {_counted({risk: risks[risk] for risk in RISKS})}"
    elif not report.objects.judged and left_out:
        found = "Nothing could be judged"
    else:
        found = "No risk was found in what could be judged" if left_out else "No JVM is at risk"
    if likely := report.coverage.jvms["likely"]:
        found += f", with {plural(likely, 'heap')} only likely"
    return f"{found}; left out: {left_out}." if left_out else f"{found}."


def _counted(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)


def tables(report: Report, most: int) -> list[ReportTable]:
    """Returns the report's tables that have rows, each cut to `most` rows."""

    def table(title: str, items: Sequence[T], row: Callable[[T], Row]) -> ReportTable:
        rows = [row(each) for each in items[:most]]
        filled = {column for each in rows for column, cell in each.items() if cell}
        rows = [{column: cell for column, cell in each.items() if column in filled} for each in rows]
        return ReportTable(title, rows, max(0, len(items) - most))

    every = [
        table("Quotas that this would exhaust", report.exhausted_quotas, _quota),
        table("Rollouts that would not fit in their quotas", report.rollout_quotas, _rollout),
        table("What the edit changes", report.edits, _edit),
        table("JVMs at risk now", report.findings, _finding),
        table("Where the spec misleads", report.misleading, _message),
        table("CPU traps", report.cpu_traps, _message),
        table("Heaps that were observed", report.observed_heaps, _message),
        table("Workloads that an autoscaler scales on memory", report.autoscaled, _message),
        table("Heaps that are only likely", report.likely_heaps, _message),
        table("Containers that could not be judged", report.not_judged, _message),
        table("Pods that the webhook missed", report.missed, _message),
        table("Requests by namespace", report.namespaces, _memory),
        table("Requests by workload", report.workloads, _memory),
        table("Warnings and denials", report.warnings, _message),
        table("First limits", report.first_limits, _message),
        table("Rules that match nothing", report.idle_rules, lambda name: {"rule": name}),
        table("Not looked at", report.not_looked_at, _not_looked_at),
        table("Skipped", report.skipped, _skipped),
    ]
    return [each for each in every if each.rows]


def text_cells(**cells: str) -> Row:
    return {column: printable(text) for column, text in cells.items()}


def size_cells(**cells: int) -> Row:
    return {column: readable_bytes(size) if size else "-" for column, size in cells.items()}


def _workload_cells(row: audit.WorkloadPods) -> Row:
    """Returns the cells that say which pods a row is about. Bare pods are named by an example."""
    others = f" and {row.pods - 1:,} more" if row.pods > 1 else ""
    workload = f"Pod/{row.examples[0]}{others}" if row.workload == BARE else row.workload
    return text_cells(namespace=row.namespace, workload=workload, pods=f"{row.pods:,}")


def _quota(row: audit.QuotaUse) -> Row:
    names = text_cells(namespace=row.namespace, quota=row.quota, resource=row.resource)
    return names | size_cells(before=row.before, after=row.after, hard=row.hard)


def _rollout(row: audit.RolloutQuota) -> Row:
    effect = "stall" if row.stalls else "be slowed"
    detail = f"a rollout needs {row.pods:,} pods at once, and would {effect}"
    detail += ", if its strategy is the default" * row.assumed
    return _quota(row) | text_cells(workload=row.workload, detail=detail, file=row.file)


def _finding(row: audit.RiskFinding) -> Row:
    sizes = size_cells(heap=row.heap, need=row.need, request=row.request, limit=row.limit)
    detail = row.cause + "; the heap is only likely" * (row.certainty == "likely")
    asides = text_cells(container=row.container, detail=detail, file=row.file)
    return text_cells(risk=row.risk) | _workload_cells(row) | sizes | asides


def _message(row: audit.WorkloadMessage) -> Row:
    return _workload_cells(row) | text_cells(detail=row.text, file=row.file)


def _edit(row: audit.WorkloadMessage) -> Row:
    detail = "\n".join(map(printable, row.text.split("\n")))
    return _workload_cells(row) | {"detail": detail, "file": row.file}


def _memory(row: RequestTotals) -> Row:
    names = text_cells(namespace=row.namespace) | (text_cells(workload=row.workload) if row.workload else {})
    counts = {"pods": f"{row.pods:,}", "changed": f"{row.changed:,}"}
    sizes = size_cells(before=row.before, after=row.after) | {"change": signed(row.added)}
    return names | counts | sizes | text_cells(file=row.file)


def _not_looked_at(row: audit.NotLookedAt) -> Row:
    return _skipped(row) | text_cells(command=row.command)


def _skipped(row: audit.SkippedObject) -> Row:
    return text_cells(object=row.object, detail=row.cause)


def render_template(name: str, **values: object) -> str:
    """Returns one of this package's HTML pages, which have no script and fetch nothing."""
    from jinja2 import Environment, PackageLoader, StrictUndefined  # Jinja is slow to import.

    environment = Environment(
        loader=PackageLoader("webhook.reports.render", "pages"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"size": readable_bytes, "signed": signed, "printable": printable}
    return environment.get_template(name).render(numeric=NUMERIC, **values)


def render_page(report: Report) -> str:
    at_risk = Counter(dict.fromkeys(RISKS, 0))
    for finding in report.findings:
        at_risk[finding.risk] += finding.pods
    return render_template(
        "audit.html",
        report=report,
        headline=headline(report),
        verdict=verdict(report),
        coverage=f"{input_summary(report)} {coverage_summary(report)}",
        tables=tables(report, _MOST_ROWS),
        at_risk=at_risk,
        meanings=_MEANINGS,
        charts={"namespace": _bars(report.namespaces), "workload": _bars(report.workloads)},
    )


def _bars(rows: list[RequestTotals]) -> list[RequestTotals]:
    """Returns the rows to chart, which are those that change most or, where none changes, the largest."""
    return ([row for row in rows if row.added] or rows)[:_MOST_BARS]
