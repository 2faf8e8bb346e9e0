"""`make bench`."""

import sys
import tempfile
from pathlib import Path

import click
from rich.console import Console

from loadtest.agent import agent
from loadtest.agents import agents
from loadtest.cluster import through_api_server, until_bound
from loadtest.commands import commands
from loadtest.configmaps import config_maps
from loadtest.controller import controller
from loadtest.costly import costly
from loadtest.direct import direct
from loadtest.growth import growth
from loadtest.history import history
from loadtest.measured import measured, spark
from loadtest.overload import overload
from loadtest.report import print_tables, write_json, write_plot
from loadtest.results import Run
from loadtest.scale import scale
from loadtest.soak import soak
from loadtest.teams import teams
from loadtest.tenants import tenants
from loadtest.tiers import tiers
from loadtest.wrk import WrongResultError
from testbed.tools import ToolUnavailable

PARTS = {
    "direct": direct,
    "cluster": through_api_server,
    "bind": until_bound,
    "growth": growth,
    "teams": teams,
    "overload": overload,
    "configmaps": config_maps,
    "soak": soak,
    "commands": commands,
    "controller": controller,
    "scale": scale,
    "history": history,
    "tenants": tenants,
    "costly": costly,
    "tiers": tiers,
    "measured": measured,
    "spark": spark,
    "agent": agent,
    "agents": agents,
}


DEFAULT_PARTS = ("direct", "cluster", "growth", "overload", "commands", "costly")


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice([*PARTS, "all"]))
@click.option("--quick", is_flag=True, help="Two rounds and a short soak: too few to trust, enough to try.")
@click.option("--out", default="loadtest/out", show_default=True, type=click.Path(path_type=Path))
def main(parts: tuple[str, ...], quick: bool, out: Path) -> None:
    """Run the named benchmarks, or else those of a review and the commands. Exits 1 if a target is missed."""
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="podshaper-bench-") as scratch:
        run = Run(Path(scratch), quick, Console(highlight=False, width=None if sys.stdout.isatty() else 120))
        try:
            for part in PARTS if "all" in parts else parts or DEFAULT_PARTS:
                PARTS[part](run)
        except (WrongResultError, ToolUnavailable) as error:
            raise click.ClickException(str(error)) from None
    print_tables(run)
    write_json(run, out / "results.json")
    write_plot(run, out / "results.png")
    run.console.print(f"Wrote {out / 'results.json'} and {out / 'results.png'}")
    sys.exit(not all(target.met for target in run.targets))


main()
