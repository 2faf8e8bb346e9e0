"""Lays recommendations out for people: as tables in a terminal, and as a page with charts."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple, TypeVar

from webhook.kube.quantity import format_cpu, readable_bytes
from webhook.reports.audit.report import plural
from webhook.reports.recommend.report import GroupTotal, PoolEstimate, Prices, Recommendation, Recommendations
from webhook.reports.render.layout import ReportTable, Row, render_template, size_cells, text_cells
from webhook.reports.render.terminal import print_tables

T = TypeVar("T")

_MOST_ROWS = 200
_MOST_CHARTS = 24
_FEWEST_SLOTS = 7
_NO_NODES = "nodes are not counted, as none is known; use -A or save them too, or list capacity.nodeShapes"


class Mark(NamedTuple):
    """A bar or a line of a chart. Its height and a bar's left edge are percentages."""

    kind: str
    height: float
    left: float = 0
    title: str = ""


class UseChart(NamedTuple):
    """One row's use of one resource, against what it has and what it should have."""

    row: Recommendation
    change: str
    summary: str
    bars: list[Mark]
    lines: list[Mark]
    width: float  # of a bar
    times: list[str]


def savings_headline(report: Recommendations) -> str:
    """Returns the sentences that sum the recommendations up."""
    rows = report.recommendations
    changes = [row for row in rows if row.current != row.recommended]
    if not changes:
        return f"Nothing supports a change to any of {len(rows):,} JVM containers."
    raises = sum(_raises_memory(row) or _raises_cpu(row) for row in changes)
    cuts = sum(
        (row.changes_memory and not _raises_memory(row)) or row.recommended.cpu < row.current.cpu
        for row in changes
    )
    counts = (
        f"Of {plural(len(rows), 'JVM container')}, {cuts:,} can be smaller and {raises:,} should be larger"
    )
    counts += ", in memory or in CPU" * (cuts + raises > len(changes))
    amounts = [(report.saving, _gibibytes(abs(report.saving)))] * any(row.changes_memory for row in rows)
    amounts += [(report.cpu_saving, _cores(abs(report.cpu_saving)))] * any(row.changes_cpu for row in rows)
    ways: dict[str, list[str]] = {}
    for amount, text in amounts:
        ways.setdefault("saves" if amount >= 0 else "adds", []).append(text)
    effect = " and ".join(f"{way} {' and '.join(texts)}" for way, texts in ways.items())
    if (money := report.monthly_saving) is not None:
        net = "" if len(ways) == 1 else "a saving of " if money >= 0 else "a cost of "
        effect += f", or {net}{abs(money):,.2f} a month"
    if not (nodes := report.nodes):
        return f"{counts}. That {effect}."
    today = "as they do now" if nodes.after == nodes.before else f"in place of {nodes.before:,}"
    return f"{counts}. That {effect}. The pods would need about {plural(nodes.after, 'node')} {today}."


def print_savings(report: Recommendations, most: int) -> None:
    print_tables(_tables(report, most), _notes(report)).print(savings_headline(report), style="bold")


def render_savings(report: Recommendations) -> str:
    """Returns the page, on which the first workloads that have figures get a chart."""
    rows = report.recommendations
    return render_template(
        "recommend.html",
        report=report,
        notes=_notes(report),
        headline=savings_headline(report),
        memory_charts=list(map(_memory_chart, [row for row in rows if row.evidence.periods][:_MOST_CHARTS])),
        cpu_charts=list(map(_cpu_chart, [row for row in rows if row.cpu_evidence.periods][:_MOST_CHARTS])),
        tables=_tables(report, _MOST_ROWS),
    )


def _notes(report: Recommendations) -> list[str]:
    return [*report.notes, report.nodes.method if report.nodes else _NO_NODES]


def _raises_memory(row: Recommendation) -> bool:
    return row.recommended.limit > row.current.limit > 0 or row.saving < 0


def _raises_cpu(row: Recommendation) -> bool:
    return row.recommended.cpu > row.current.cpu


def _tables(report: Recommendations, most: int) -> list[ReportTable]:
    def table(title: str, items: Sequence[T], cells: Callable[[T], Row]) -> ReportTable:
        return ReportTable(title, list(map(cells, items[:most])), max(0, len(items) - most))

    def memory(row: Recommendation) -> Row:
        return _memory_cells(row, Prices(memory=report.price))

    def cpu(row: Recommendation) -> Row:
        return _cpu_cells(row, Prices(cpu=report.cpu_price))

    rows = report.recommendations
    resized = [row for row in rows if row.changes_memory]
    measured = rows if any(row.cpu_evidence.cpu for row in rows) else []
    totals = report.totals if report.totals_by or len(report.totals) > 1 else []
    by = report.totals_by or "namespace"
    tables = [
        table("Should be larger", [row for row in resized if _raises_memory(row)], memory),
        table("Can be smaller", [row for row in resized if not _raises_memory(row)], memory),
        table("No change", [row for row in rows if not row.changes_memory], memory),
        table("CPU should be larger", [row for row in rows if _raises_cpu(row)], cpu),
        table("CPU can be smaller", [row for row in rows if row.changes_cpu and not _raises_cpu(row)], cpu),
        table("CPU stays", [row for row in measured if not row.changes_cpu], cpu),
        table(f"Savings by {by}", totals, _total_cells),
        table("Nodes, as an estimate", report.nodes.pools if report.nodes else [], _pool_cells),
        table("Skipped", report.skipped, lambda each: text_cells(object=each.object, detail=each.cause)),
    ]
    return [each for each in tables if each.rows]


def _memory_cells(row: Recommendation, prices: Prices) -> Row:
    cells = text_cells(namespace=row.namespace, workload=row.workload, pods=f"{row.pods:,}")
    used = row.evidence.rss or row.evidence.working_set
    cells |= size_cells(heap=row.current.heap, limit=row.current.limit, used=used)
    if row.changes_memory:
        cells |= size_cells(**{"new heap": row.recommended.heap, "new limit": row.recommended.limit})
        cells |= {"saving": _gibibytes(row.saving)} | _money(prices.of(row.saving, 0))
    why = "to make this change yourself," if row.rewritable else "podshaper cannot rewrite this heap, so"
    setting = f"; {why} set {row.setting}" if row.setting else ""
    return cells | text_cells(container=row.container, detail=row.evidence.summary + setting)


def _cpu_cells(row: Recommendation, prices: Prices) -> Row:
    cells = text_cells(namespace=row.namespace, workload=row.workload, pods=f"{row.pods:,}")
    cells |= {"request": _cpu(row.current.cpu, "-"), "used": _cpu(row.cpu_evidence.cpu, "-")}
    if row.changes_cpu:
        cells |= {"new request": _cpu(row.recommended.cpu), "saving": _cores(row.cpu_saving)}
        cells |= _money(prices.of(0, row.cpu_saving))
    setting = f"; for an old JVM, also set {row.cpu_setting}" if row.cpu_setting else ""
    return cells | text_cells(container=row.container, detail=row.cpu_evidence.summary + setting)


def _total_cells(total: GroupTotal) -> Row:
    cells = text_cells(name=total.group or "(none)", pods=f"{total.pods:,}")
    return (
        cells
        | {"memory": _gibibytes(total.saving), "CPU": _cores(total.cpu_saving)}
        | _money(total.monthly_saving)
    )


def _pool_cells(pool: PoolEstimate) -> Row:
    cells = text_cells(pool=pool.name) | {"CPU": _cpu(pool.cpu, "-")} | size_cells(memory=pool.memory)
    cells |= {"has": f"{pool.nodes:,}" if pool.nodes else "-"}
    cells |= {"needs": f"{pool.before.nodes:,}", "bound by": pool.before.binds or "-"}
    return cells | {"would need": f"{pool.after.nodes:,}", "then bound by": pool.after.binds or "-"}


def _money(amount: float | None) -> Row:
    return {} if amount is None else {"a month": f"{amount:,.2f}"}


def _gibibytes(size: int) -> str:
    return f"{size / (1 << 30):,.1f} GiB"


def _cores(thousandths: int) -> str:
    return f"{thousandths / 1000:,.1f} cores"


def _cpu(thousandths: int, none: str = "no request") -> str:
    return format_cpu(thousandths) if thousandths else none


def _memory_chart(row: Recommendation) -> UseChart:
    now, new = row.current, row.recommended
    has = readable_bytes(now.limit) if now.limit else "no limit"
    change = f"{has} → {readable_bytes(new.limit)}" if row.changes_memory else f"stays at {has}"
    change += f", heap {readable_bytes(now.heap)} → {readable_bytes(new.heap)}" * (now.heap != new.heap)
    periods = {
        each.start: [
            ("set", "working set", each.working_set),
            ("rss", "RSS", each.rss),
            ("live", "live heap", each.live),
        ]
        for each in row.evidence.periods
    }
    return _chart(
        row,
        change,
        row.evidence.summary,
        periods,
        (now.limit, new.limit * row.changes_memory),
        readable_bytes,
    )


def _cpu_chart(row: Recommendation) -> UseChart:
    now, new, evidence = row.current.cpu, row.recommended.cpu, row.cpu_evidence
    change = f"{_cpu(now)} → {_cpu(new)}" if row.changes_cpu else f"stays at {_cpu(now)}"
    change += f" ({evidence.hold})" if evidence.hold and not row.changes_cpu else ""
    periods = {each.start: [("rss", "95th percentile", each.cpu)] for each in evidence.periods}
    return _chart(row, change, evidence.summary, periods, (now, new * row.changes_cpu), format_cpu)


def _chart(
    row: Recommendation,
    change: str,
    summary: str,
    periods: dict[int, list[tuple[str, str, int]]],
    sizes: tuple[int, int],
    show: Callable[[int], str],
) -> UseChart:
    """Places each period by its time, so that one without figures shows as a gap."""
    starts = list(periods)
    step = min((later - earlier for earlier, later in pairwise(starts)), default=86400)
    slots = max(_FEWEST_SLOTS, (starts[-1] - starts[0]) // step + 1)
    top = max(1, *sizes, *(amount for each in periods.values() for _, _, amount in each))
    shape = "%d %b" if step % 86400 == 0 else "%d %b %H:%M UTC"
    times = [datetime.fromtimestamp(each, UTC).strftime(shape) for each in starts]
    bars = []
    for start, time in zip(starts, times, strict=True):
        left = round(100 * (slots - 1 - (starts[-1] - start) / step) / slots, 2)
        bars += [
            Mark(kind, round(100 * amount / top, 1), left, f"{time}: {name} {show(amount)}")
            for kind, name, amount in periods[start]
            if amount
        ]
    lines = [
        Mark(kind, round(100 * size / top, 1))
        for kind, size in zip(("now", "next"), sizes, strict=True)
        if size
    ]
    return UseChart(row, change, summary, bars, lines, round(80 / slots, 2), times)
