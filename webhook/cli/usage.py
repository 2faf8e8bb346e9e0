"""`podshaper usage` shows what each batch queue and app uses."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from webhook.cli import common
from webhook.cli.common import Failure, kubectl_client, print_json, print_table, say
from webhook.cluster import Forbidden
from webhook.formats import contract
from webhook.formats.usage import AppUsage, Usage, UsageReport, read_usage, report_of
from webhook.kube.names import namespace_name
from webhook.kube.quantity import readable_bytes

if TYPE_CHECKING:
    from webhook.cluster.client import Client


@click.command()
@click.option(
    "--namespace", "-n", type=namespace_name, metavar="NS", help="Without it, all that you may see."
)
@common.output_option("table", "json")
@common.cluster_options
def usage(namespace: str | None, output: str, kubeconfig: Path | None, context: str | None) -> None:
    """Show requested memory and CPU, and pods, by queue and by app. Needs the controller."""
    from webhook.cluster.teamstatus import status_instead

    notes: list[str] = []
    with kubectl_client(kubeconfig, context) as (client, default):
        try:
            report = _published_usage(client, namespace, notes)
        except Forbidden as refusal:
            report = status_instead(client, namespace or default, refusal, notes).usage
    for note in notes:
        say(f"warning: {note}", err=True)
    if output == "json":
        print_json(report)
    elif report.queues:
        print_table(("QUEUE / APP", "MEMORY", "CPU", "RUNNING", "PENDING", "HELD"), _rows(report))
        if report.queues_left_out or report.apps_left_out:
            left_out = f"{report.queues_left_out} queues and {report.apps_left_out} apps"
            say(f"Left out, as the smallest: {left_out}.")
    else:
        say("No pod is running or waiting in a namespace that has opted in.")


def _published_usage(client: "Client", namespace: str | None, notes: list[str]) -> UsageReport:
    """Returns the cluster's report, or one namespace's part of it."""
    from webhook.cluster.install import Install

    install = Install.find_or_assume(client)
    found = install.config_map(contract.USAGE)
    if found is None:
        hint = "is `podshaper controller` running?"
        raise Failure(f"no usage has been published in {install.namespace}; {hint}")
    if not install.live_leader():
        notes.append("no controller is running, so this is the last usage that it published")
    try:
        report = read_usage(found)
    except ValueError as error:
        raise Failure(str(error)) from None
    if namespace and report.apps_left_out:
        notes.append(f"the report leaves out the cluster's {report.apps_left_out} smallest apps")
    return report_of([each for each in report.apps if each.namespace == namespace]) if namespace else report


def _rows(report: UsageReport) -> Iterator[tuple[str, ...]]:
    """Yields a row for each queue, indented by its depth, and below it a row for each of its apps."""
    apps: dict[str, list[AppUsage]] = defaultdict(list)
    for app in report.apps:
        apps[app.queue].append(app)
    for queue in report.queues:
        indent = "  " * queue.queue.count(".")
        yield _row(indent + queue.queue, queue.total)
        for app in apps[queue.queue]:
            title = f"{app.name} ({app.app})" if app.name not in ("", app.app) else app.app or "(bare pods)"
            yield _row(f"{indent}  - {app.namespace}/{title}", app.total)


def _row(name: str, total: Usage) -> tuple[str, ...]:
    counts = total.running, total.pending, total.held
    return name, readable_bytes(total.memory), f"{total.cpu / 1000:g}", *map(str, counts)
