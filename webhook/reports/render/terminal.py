"""Prints a report as tables in a terminal.

Squeezing ten columns into a narrow terminal would shred every name. So the figures keep their columns, and
what does not fit beside them goes on a line below each row.
"""

import os
import textwrap
from collections.abc import Iterable, Iterator

from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.text import Text

from webhook.kube.names import printable
from webhook.reports.audit.report import Report
from webhook.reports.render import layout
from webhook.reports.render.layout import NUMERIC, ReportTable, Row

_GAP = "  "
_INDENT = "    "
_NARROWEST = 12
_PIPE_WIDTH = 400  # In a pipe, each row stays on one line for grep.
_STYLES = {"critical": "bold red", "high": "red", "medium": "yellow"}


def print_tables(each_table: Iterable[ReportTable], notes: Iterable[str]) -> Console:
    """Prints tables and then notes, and returns the console for whatever follows them."""
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal and "COLUMNS" not in os.environ:
        console.width = _PIPE_WIDTH
    for table in each_table:
        console.print(table.title, style="bold")
        for line in _table_lines(table, console.width):
            console.print(line, soft_wrap=True)
        console.print(f"... and {table.more:,} more; see --top or -o json\n" if table.more else "")
    for note in notes:
        console.print(f"Note: {printable(note)}.", style="yellow")
    return console


def print_report(report: Report, most: int) -> None:
    """Prints up to `most` rows of each table, then the notes, and last the headline."""
    console = print_tables(layout.tables(report, most), report.notes)
    console.print(layout.policy_summary(report))
    if report.files.total:
        console.print(layout.input_summary(report))
    console.print(layout.coverage_summary(report))
    console.print(layout.verdict(report))
    console.print(layout.headline(report), style="bold")


def _table_lines(table: ReportTable, room: int) -> Iterator[Text]:
    widths = _column_widths(table, room)
    for line in _row_lines({column: column for column in widths}, widths):
        line.stylize("dim")
        yield line
    for row in table.rows:
        yield from _row_lines(row, widths)
        below = {column: cell for column, cell in row.items() if cell and column not in widths}
        command = below.pop("command", "")
        for aside in _lines_below(below):
            for part in textwrap.wrap(aside, max(_NARROWEST, room - len(_INDENT)), break_on_hyphens=False):
                yield Text(_INDENT + part, "dim")
        if command:  # It is never folded, so that it can be copied.
            yield Text(_INDENT + command)


def _lines_below(cells: Row) -> list[str]:
    """Returns the lines for cells that lost their column. With no heading above, they name themselves."""
    names = ", ".join(f"{column} {cell}" for column, cell in cells.items() if column != "detail")
    details = cells.get("detail", "").splitlines()
    return [f"{names}: {details[0]}"] if names and len(details) == 1 else [names, *details]


def _column_widths(table: ReportTable, room: int) -> dict[str, int]:
    """Returns the widths of the columns that stay in a table of at most `room` characters."""
    widths = {
        column: max(cell_len(line) for row in table.rows for line in (column, *row[column].split("\n")))
        for column in table.columns
    }

    def excess() -> int:
        return sum(widths.values()) + len(_GAP) * (len(widths) - 1) - room

    # A namespace can go only where a workload is left to name the row.
    for column in ("command", "file", "detail", "container", *["namespace"] * ("workload" in widths)):
        if excess() > 0:
            widths.pop(column, None)
    if excess() > 0:
        widest = max(widths, key=widths.__getitem__)
        widths[widest] = max(_NARROWEST, widths[widest] - excess())
    return widths


def _row_lines(row: Row, widths: dict[str, int]) -> Iterator[Text]:
    """Yields the lines of one row, in which a cell that is too wide for its column is folded."""
    folded = {
        column: [part for line in row[column].split("\n") for part in chop_cells(line, width)]
        for column, width in widths.items()
    }
    for index in range(max(map(len, folded.values()))):
        cells = [
            _cell(column, "".join(parts[index : index + 1]), widths[column])
            for column, parts in folded.items()
        ]
        line = Text(_GAP).join(cells)
        line.rstrip()
        yield line


def _cell(column: str, text: str, width: int) -> Text:
    cell = Text(text, _STYLES.get(text, "") if column == "risk" else "")
    cell.align("right" if column in NUMERIC else "left", width)
    return cell
