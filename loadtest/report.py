"""A run's results as tables, JSON and a plot."""

import json
import math
import os
import platform
import re
import statistics
from datetime import UTC, datetime
from pathlib import Path

from matplotlib.figure import Figure
from rich.table import Table

from loadtest.results import Run
from webhook import __version__

_PLOTTED = re.compile(r"reviews/s$|pods/s$|bound, s$|p99, ms$|Soak")
_PEERS = ("floor", "stock Flask", "no webhook", "not sent")


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _spread(samples: list[float]) -> tuple[str, str]:
    extremes = f"{_number(min(samples))} to {_number(max(samples))}" if len(samples) > 1 else ""
    return _number(statistics.median(samples)), extremes


def print_tables(run: Run) -> None:
    figures = Table("measure", "contender", "median", "range")
    for measure, series in run.samples.items():
        for index, (contender, samples) in enumerate(series.items()):
            figures.add_row("" if index else measure, contender, *_spread(samples))
        figures.add_section()
    targets = Table("target", "median", "range", "goal", "")
    for target in run.targets:
        verdict = "[green]met" if target.met else "[bold red]MISSED"
        targets.add_row(
            target.name, *_spread(target.samples), f"{target.comparison} {target.bound:g}", verdict
        )
    run.console.print(figures, targets if run.targets else "")


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.processor()


def write_json(run: Run, path: Path) -> None:
    document = {
        "version": 1,
        "podshaper": __version__,
        "date": datetime.now(UTC).date().isoformat(),
        "machine": {"processor": _processor(), "cores": os.cpu_count(), "python": platform.python_version()},
        "samples": {
            measure: {name: [round(value, 3) for value in values] for name, values in series.items()}
            for measure, series in run.samples.items()
        },
        "targets": [
            {
                "name": target.name,
                "median": round(statistics.median(target.samples), 3),
                "goal": f"{target.comparison} {target.bound:g}",
                "met": target.met,
            }
            for target in run.targets
        ],
    }
    path.write_text(json.dumps(document, indent=1, ensure_ascii=False) + "\n")


def write_plot(run: Run, path: Path) -> None:
    """Bars are medians, and whiskers the range over the rounds."""
    measures = [measure for measure in run.samples if _PLOTTED.search(measure)] or list(run.samples)
    rows = math.ceil(len(measures) / 2)
    figure = Figure(figsize=(11, 2.3 * rows), layout="constrained")
    for position, measure in enumerate(measures, start=1):
        series = run.samples[measure]
        medians = [statistics.median(samples) for samples in series.values()]
        whiskers = [
            [abs(extreme(samples) - median) for samples, median in zip(series.values(), medians, strict=True)]
            for extreme in (min, max)
        ]
        colours = ["#b0b7c0" if name in _PEERS else "#326ce5" for name in series]
        axes = figure.add_subplot(rows, 2, position)
        bars = axes.barh(list(series), medians, xerr=whiskers, color=colours, error_kw={"linewidth": 0.8})
        axes.bar_label(bars, [_number(median) for median in medians], padding=4, fontsize=8)
        axes.set_title(measure, loc="left", fontsize=10, fontweight="bold")
        axes.tick_params(labelsize=8)
        axes.margins(x=0.12)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=90, bbox_inches="tight")
