"""`podshaper jvms` and `podshaper agent` read this machine's JVMs, by way of `webhook.agent`."""

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from webhook.cli import common
from webhook.cli.common import PATH, Failure, option, print_json, print_table, say
from webhook.documents.values import parse_duration
from webhook.formats.agent import PORT, UNCHOSEN_SERIAL, GarbageCollector, Obstacle
from webhook.kube.quantity import ceil_mib

if TYPE_CHECKING:
    from webhook.agent.survey import JvmRow

_HEADER = "PID", "VERSION", "COLLECTOR", "HEAP", "SIZED", "LIVE", "GC", "METASPACE", "THREADS", "BESIDE"

_proc_option = option(
    "--proc", default="/proc", type=PATH, metavar="DIR", help="Where the machine's processes are listed."
)


def _check_proc(proc: Path) -> None:
    if not proc.is_dir():
        raise Failure(f"there is no {proc}; reading JVMs needs Linux")


@click.command(short_help="Show this machine's JVMs as they really run.")
@click.argument("pids", metavar="[PID]...", nargs=-1, type=click.IntRange(1))
@option("--for", "seconds", default="10s", type=parse_duration, metavar="TIME", help="How long to watch.")
@common.output_option("table", "json")
@_proc_option
def jvms(pids: tuple[int, ...], seconds: int, output: str, proc: Path) -> None:
    """Show the JVMs that run on this machine, or those that are named, as the agent sees them.

    Reads their memory from outside, and never stops, signals or attaches to one. It needs no cluster. For
    other users' JVMs, run it as root. LIVE is the least of the heap that was in use while it watched.
    """
    from webhook.agent.survey import survey

    _check_proc(proc)
    listing = survey(proc, pids, seconds)
    if output == "json":
        print_json(listing)
    elif listing.jvms:
        print_table(_HEADER, map(_cells, listing.jvms))
        remarks = defaultdict(list)
        for row in filter(_remark, listing.jvms):
            remarks[_remark(row)].append(str(row.pid))
        for remark, whose in remarks.items():
            say(f"{', '.join(whose)}: {remark}")
    elif not pids:
        say("No JVM runs on this machine.")
    found = {row.pid for row in listing.jvms}
    causes = [
        f"{pid} is no JVM" if (proc / str(pid)).exists() else f"there is no process {pid}"
        for pid in dict.fromkeys(pids)
        if pid not in found
    ]
    if causes:
        raise Failure("\n".join(causes))


def _cells(row: "JvmRow") -> list[str]:
    def size(amount: int) -> str:
        return f"{ceil_mib(amount)}Mi" if amount else ""

    cells = [
        row.version,
        row.collector,
        size(row.heap),
        row.heap and ("fixed" if row.is_fixed else "by limit"),
    ]
    if not row.error:
        live = "<" * (not row.collections) + size(row.live) if row.live else ""
        cells += live, f"{row.gc_share:.1%}", size(row.metaspace), str(row.threads), size(row.beside)
    return [str(row.pid), *(str(each or "-") for each in cells), *"-" * (len(_HEADER) - len(cells) - 1)]


def _remark(row: "JvmRow") -> str:
    if row.obstacle == Obstacle.NO_PERMISSION:
        return f"{row.error}; run this as root"
    if row.has_ended:
        return "it ended while it was watched"
    if row.error:
        return row.error + ", as under -XX:-UsePerfData" * (not row.obstacle)
    if row.collector == GarbageCollector.SERIAL and not row.is_collector_chosen:
        return UNCHOSEN_SERIAL
    return "" if row.collections else "no collection was seen, so LIVE may be mostly garbage"


@click.command(short_help="Run the node agent, which watches the JVMs in pods.")
@option(
    "--controller-certificate",
    required=True,
    type=PATH,
    metavar="FILE",
    help="Only the holder of this certificate may collect. The file may come and change later.",
)
@option("--host", default="127.0.0.1", help="The address to listen on.")
@option("--port", default=PORT, type=click.IntRange(0, 65535), metavar="PORT", help="The HTTPS port.")
@_proc_option
@option("--cgroups", default="/sys/fs/cgroup", type=PATH, metavar="DIR", help="The node's cgroups.")
@option(
    "--interval", default=2.0, type=click.FloatRange(0.1, 10), metavar="SECONDS", help="Between two samples."
)
@common.log_level_option
def agent(**options: Any) -> None:
    """Watch the JVMs in this node's pods, and hand their figures to the controller.

    It is the process of the chart's DaemonSet, and needs the host's PID namespace, SYS_PTRACE and
    DAC_READ_SEARCH.
    """
    from webhook.agent.serve import AgentSettings, run
    from webhook.process.settings import StartError

    _check_proc(options["proc"])
    try:
        run(AgentSettings(**options))
    except StartError as error:
        raise Failure(str(error)) from None
