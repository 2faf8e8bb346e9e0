"""Lays recommendations out for people: as tables in a terminal, and as a page with charts."""

from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

from webhook.reports.recommend import Recommendation, Recommendations
from webhook.reports.render.layout import ReportTable, Row, render_template, size_cells, text_cells
from webhook.reports.render.terminal import print_tables

_MOST_ROWS = 200
_MOST_CHARTS = 24
_FEWEST_SLOTS = 7


class UseChart(NamedTuple):
    """One row's chart. Its `top` is in bytes, and each bar's left edge and width are percentages."""

    row: Recommendation
    top: int
    lefts: list[float]
    width: float
    times: list[str]


def savings_headline(report: Recommendations) -> str:
    """Returns the one sentence that sums the recommendations up."""
    rows = report.recommendations
    changes = [row for row in rows if row.current != row.recommended]
    if not changes:
        return f"Nothing supports a change to any of {len(rows):,} JVM containers."
    raises = sum(_is_raise(row) for row in changes)
    cuts = len(changes) - raises
    counts = f"Of {len(rows):,} JVM containers, {cuts:,} can be smaller and {raises:,} should be larger"
    money = "" if report.monthly_saving is None else f", or {abs(report.monthly_saving):,.2f} a month"
    effect = "saves" if report.saving >= 0 else "adds"
    return f"{counts}. That {effect} {_gibibytes(abs(report.saving))}{money}."


def print_savings(report: Recommendations, most: int) -> None:
    print_tables(_tables(report, most), report.notes).print(savings_headline(report), style="bold")


def render_savings(report: Recommendations) -> str:
    """Returns the page, on which the first workloads that have figures get a chart."""
    charted = [row for row in report.recommendations if row.evidence.periods][:_MOST_CHARTS]
    return render_template(
        "recommend.html",
        report=report,
        headline=savings_headline(report),
        charts=[_chart(row) for row in charted],
        tables=_tables(report, _MOST_ROWS),
    )


def _is_raise(row: Recommendation) -> bool:
    return row.recommended.limit > row.current.limit > 0 or row.saving < 0


def _tables(report: Recommendations, most: int) -> list[ReportTable]:
    changes = [row for row in report.recommendations if row.current != row.recommended]
    groups = {
        "Should be larger": [row for row in changes if _is_raise(row)],
        "Can be smaller": [row for row in changes if not _is_raise(row)],
        "No change": [row for row in report.recommendations if row.current == row.recommended],
    }
    tables = [
        ReportTable(title, list(map(_cells, rows[:most])), max(0, len(rows) - most))
        for title, rows in groups.items()
    ]
    skipped = [text_cells(object=each.object, detail=each.cause) for each in report.skipped[:most]]
    tables.append(ReportTable("Skipped", skipped, len(report.skipped) - len(skipped)))
    return [each for each in tables if each.rows]


def _cells(row: Recommendation) -> Row:
    cells = text_cells(namespace=row.namespace, workload=row.workload, pods=f"{row.pods:,}")
    used = row.evidence.rss or row.evidence.working_set
    cells |= size_cells(heap=row.current.heap, limit=row.current.limit, used=used)
    if row.current != row.recommended:
        cells |= size_cells(**{"new heap": row.recommended.heap, "new limit": row.recommended.limit})
        cells["saving"] = _gibibytes(row.saving)
        if row.monthly_saving is not None:
            cells["a month"] = f"{row.monthly_saving:,.2f}"
    why = "to make this change yourself," if row.rewritable else "podshaper cannot rewrite this heap, so"
    setting = f"; {why} set {row.setting}" if row.setting else ""
    return cells | text_cells(container=row.container, detail=row.evidence.summary + setting)


def _gibibytes(size: int) -> str:
    return f"{size / (1 << 30):,.1f} GiB"


def _chart(row: Recommendation) -> UseChart:
    """Places each period by its time, so that one without figures shows as a gap."""
    periods = row.evidence.periods
    starts = [each.start for each in periods]
    step = min((later - earlier for earlier, later in pairwise(starts)), default=86400)
    slots = max(_FEWEST_SLOTS, (starts[-1] - starts[0]) // step + 1)
    lefts = [round(100 * (slots - 1 - (starts[-1] - each) / step) / slots, 2) for each in starts]
    peaks = (max(each.rss, each.working_set, each.live) for each in periods)
    top = max(row.current.limit, row.recommended.limit, *peaks)
    shape = "%d %b" if step % 86400 == 0 else "%d %b %H:%M UTC"
    times = [datetime.fromtimestamp(each, UTC).strftime(shape) for each in starts]
    return UseChart(row, top, lefts, round(80 / slots, 2), times)
