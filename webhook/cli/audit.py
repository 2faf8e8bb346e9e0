"""`podshaper audit` and `recommend` report on a cluster or on saved lists."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import click

from webhook.cli import common, policies
from webhook.cli.common import FILE, PATH, Failure, Labels, kubectl_client, option, print_json
from webhook.cli.policies import Paths, open_policy
from webhook.cli.prometheus import prometheus_options
from webhook.evidence import PrometheusSettings
from webhook.formats import contract
from webhook.kube.facts import Facts
from webhook.kube.names import label_key
from webhook.policy import Policy, PolicyError
from webhook.policy.excerpt import policy_in
from webhook.policy.teams import with_teams_in
from webhook.reports.audit.report import RISKS, Report, Risk, SkippedObject, plural

if TYPE_CHECKING:
    from rich.progress import Progress

    from webhook.cluster.client import Client
    from webhook.reports.inventory.gather import Inventory

_MOST_CAUSES = 5


_installed_option = option(
    "--installed", is_flag=True, help="Use the cluster's own policy in place of --policy."
)


def _inventory_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the input, the output and the flags that `audit` and `recommend` share."""
    for each in (
        click.argument("inputs", metavar="[SAVED]...", nargs=-1, type=PATH),
        common.cluster_options,
        common.namespace_options,
        option("--all-namespaces", "-A", is_flag=True, help="Without this or -n, the context's namespace."),
        option(
            "--top", default=20, type=click.IntRange(1), metavar="N", help="Rows of each table in a terminal."
        ),
        common.output_option("table", "json", "html"),
    ):
        command = each(command)
    return command


@click.command(short_help="Report JVMs at risk, and what a policy would do.")
@common.policy_option
@_installed_option
@policies.team_policy_option
@option(
    "--against",
    type=FILE,
    multiple=True,
    metavar="OLD",
    help="Show what changes when this policy is replaced.",
)
@option(
    "--fail-on",
    type=click.Choice(RISKS),
    help="Exit 1 if a JVM is at this risk or a graver one, or if something is skipped or unrendered.",
)
@option("--allow-unrendered", is_flag=True, help="Pass charts, overlays and templates that are only named.")
@_inventory_options
def audit(
    policy: Paths,
    installed: bool,
    team_policy: Paths,
    against: Paths,
    fail_on: Risk | None,
    allow_unrendered: bool,
    output: str,
    top: int,
    **source: Any,
) -> None:
    """Report which JVMs are at risk, and what a policy would do to a cluster.

    Only reads, and works before podshaper is installed. In place of a cluster, SAVED is a whole checkout, a
    file or - with manifests, whose workloads count by their replicas. What must be rendered first is named,
    with its command. SAVED may also hold the output of: kubectl get
    pods,deployments,namespaces,limitranges,resourcequotas,hpa,configmaps -A -o json
    """
    from webhook.reports.audit import auditor
    from webhook.reports.render import layout as render
    from webhook.reports.render import terminal

    _check_installed(installed, policy, source["inputs"])
    new, old = open_policy(policy), open_policy(against) if against else None
    to_use = None if installed else [new, old or new]
    with _inventory(to_use, "Shaping", takes_workloads=True, **source) as found:
        is_empty = source["inputs"] and not found.inventory.count
        if is_empty and not (found.inventory.skipped or found.inventory.not_looked_at):
            _fail_without_pods(found.inventory)
        new = _installed_policy(found) if installed else new
        if new.has_own_rules and team_policy:
            raise Failure("--team-policy needs the whole central policy, which you may not read")
        new = with_teams_in(found.facts, policies.with_team_files(new, team_policy, source["namespace"]))
        old = old and with_teams_in(found.facts, old)
        report = auditor.audit(found.inventory, found.facts, new, old, found.advance)
    report.policy_source = "the cluster's" if installed else ", ".join(map(str, policy)) or "the packaged one"
    report.installed = found.installed_hash
    if not installed and report.installed not in (None, report.policy, report.against):
        differs = f"the installed policy differs from this one, and has hash {report.installed}"
        report.notes.append(f"{differs}; --installed uses it")
    if output == "json":
        print_json(report)
    elif output == "html":
        click.echo(render.render_page(report).encode())
    else:
        terminal.print_report(report, top)
    if is_empty:
        _fail_without_pods(found.inventory)
    allowed = {each.object for each in found.inventory.ledger.templates if allow_unrendered}
    if fail_on:
        _fail_on(fail_on, report, allowed, allow_unrendered=allow_unrendered)
    _fail_on_unread_files(found.inventory, allowed)


def _check_installed(installed: bool, policy: Paths, inputs: Paths) -> None:
    if installed and (policy or inputs):
        raise click.UsageError("--installed is for a cluster, and goes with neither --policy nor files")


def _installed_policy(found: "_Found") -> Policy:
    if found.installed is None:
        raise Failure("\n".join(["the installed policy cannot be read", *found.inventory.notes]))
    return found.installed


def _fail_on(risk: Risk, report: Report, allowed: Collection[str], *, allow_unrendered: bool) -> None:
    graver = RISKS[: RISKS.index(risk) + 1]
    if count := sum(each.risk in graver for each in report.findings):
        raise Failure(f"failed: {plural(count, 'finding')} at the risk {risk} or a graver one")
    if any(each.object not in allowed for each in report.skipped):
        raise Failure("failed: a risk cannot be ruled out in what was skipped")
    if not allow_unrendered and (count := sum(each.unrendered for each in report.not_looked_at)):
        what = plural(count, "unrendered item")
        raise Failure(f"failed: a risk cannot be ruled out in {what}; see --allow-unrendered")


def _price(text: str) -> float:
    if not 0 <= (price := float(text)) < 1e9:
        raise ValueError("expected a number from 0 up, such as 3.5")
    return price


@click.command(short_help="Recommend JVMs' sizes from their measured use.")
@prometheus_options
@common.policy_option
@_installed_option
@option("--price", type=_price, metavar="AMOUNT", help="What one GiB costs for a month, in any currency.")
@option("--cpu-price", type=_price, metavar="AMOUNT", help="What one core costs for a month.")
@option(
    "--by", type=label_key, metavar="LABEL", help="Add the savings up by this label, in place of namespaces."
)
@_inventory_options
def recommend(
    prometheus: PrometheusSettings | None,
    policy: Paths,
    installed: bool,
    price: float | None,
    cpu_price: float | None,
    by: str | None,
    output: str,
    top: int,
    **source: Any,
) -> None:
    """Recommend each JVM's heap, limit and CPU request, from what Prometheus or the agents have seen it use.

    It also estimates the nodes that this saves. Only reads, and with --prometheus works before podshaper is
    installed. The policy gives the overhead, the ceilings, and any margin and window. In place of a cluster,
    SAVED is a file, a folder or - with the output of: kubectl get
    pods,nodes,namespaces,limitranges,resourcequotas,hpa,configmaps -A -o json
    """
    from webhook.evidence.prometheus.client import Prometheus
    from webhook.reports.recommend.report import Prices
    from webhook.reports.recommend.sizes import recommend_sizes
    from webhook.reports.render import savings

    _check_installed(installed, policy, source["inputs"])
    loaded = open_policy(policy)
    with (
        closing(Prometheus(prometheus)) if prometheus else nullcontext() as client,
        _inventory([], "Measuring", keeps_finished=True, **source) as found,
    ):
        if source["inputs"] and not found.inventory.count:
            _fail_without_pods(found.inventory)
        if not (client or any(map(found.facts.measured, found.inventory.namespaces))):
            raise click.UsageError(
                f"give --prometheus, or turn the agent on: no {contract.SIZES} with its figures was found"
            )
        if installed:
            loaded = _installed_policy(found)
        elif not client and found.installed_hash not in (None, loaded.hash):
            found.inventory.notes.append("the figures were taken under another policy; --installed uses that")
        loaded, now = with_teams_in(found.facts, loaded), int(time.time())
        if count := len(found.inventory.not_looked_at):
            found.inventory.notes.append(f"unrendered items are not measured ({count:,}); `audit` names them")
        report = recommend_sizes(
            found.inventory,
            found.facts,
            loaded,
            client,
            now,
            found.advance,
            prices=Prices(price, cpu_price),
            totals_by=by or "",
        )
    if output == "json":
        print_json(report)
    elif output == "html":
        click.echo(savings.render_savings(report).encode())
    else:
        savings.print_savings(report, top)
    _fail_on_unread_files(found.inventory)


class _Found(NamedTuple):
    inventory: "Inventory"
    facts: Facts
    advance: Callable[[], None]  # to be called as each pod is done
    installed: Policy | None = None  # the cluster's policy, or the excerpt in the namespace's status
    installed_hash: str | None = None  # that of its central part


@contextmanager
def _inventory(
    to_use: Sequence[Policy] | None,
    work: str,
    *,
    inputs: tuple[Path, ...],
    all_namespaces: bool,
    namespace: str | None,
    namespace_labels: Labels,
    kubeconfig: Path | None,
    context: str | None,
    **kept: bool,
) -> Iterator[_Found]:
    """Yields the pods and their facts, with a progress bar for the `work`.

    `to_use` has the policies to be used, or is None for the installed one. `kept` is for the inventory.
    """
    from webhook.reports.inventory.gather import Inventory

    with _failing_without_disk(), _progress() as progress:
        task, labels = progress.add_task("Reading pods", total=None), common.merged_labels(namespace_labels)
        advance = partial(progress.advance, task)
        with Inventory(advance, **kept) as inventory:
            if inputs:
                inventory.read_files(inputs, None if all_namespaces else namespace)
                found = _Found(inventory, inventory.facts(labels), advance)
            else:
                with kubectl_client(kubeconfig, context) as (client, default):
                    only = None if all_namespaces else namespace or default
                    found = _read_cluster(inventory, advance, client, only, labels, to_use)
            progress.reset(task, description=work, total=inventory.count)
            yield found


def _read_cluster(
    inventory: "Inventory",
    advance: Callable[[], None],
    client: "Client",
    namespace: str | None,
    labels: dict[str, str] | None,
    to_use: Sequence[Policy] | None,
) -> _Found:
    """Fills the inventory from one namespace or from all, and reads what podshaper's install has."""
    from webhook.cluster.install import Install
    from webhook.cluster.teamstatus import find_status

    install, installed, central_hash = Install.find_or_assume(client), None, None
    status = find_status(install, namespace, inventory.notes) if namespace else None
    inventory.read_cluster(client, namespace, status)
    inventory.leave_out_central_policy(install.namespace)
    facts = common.with_status(status, namespace or "", inventory.facts(labels))
    try:
        if isinstance(stored := policies.installed_policy(install), Policy):
            installed, central_hash = (
                with_teams_in(facts, stored, policies.last_good_teams(install)),
                stored.hash,
            )
        elif status:
            installed, central_hash = policy_in(status), status.central_hash
    except PolicyError as error:
        inventory.notes.append(f"the installed policy is not valid: {error.lines[0]}")
    used = [with_teams_in(facts, each) for each in ([installed] if to_use is None else to_use) if each]
    facts = common.with_digest(install, facts, used, inventory.notes, status)
    return _Found(inventory, facts, advance, installed, central_hash)


@contextmanager
def _failing_without_disk() -> Iterator[None]:
    """Blames an OSError on the inventory's temporary file, as inputs and the cluster report their own."""
    try:
        yield
    except OSError as error:
        raise Failure(f"cannot keep the pods in a temporary file: {error.strerror}; set TMPDIR") from None


def _progress() -> "Progress":
    """Returns a progress bar that is drawn on standard error, and only in a terminal."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress

    console = Console(stderr=True)
    columns = "{task.description}", BarColumn(), MofNCompleteColumn()
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


def _fail_without_pods(inventory: "Inventory") -> NoReturn:
    """Fails, as the wrong file is more likely than an empty cluster, and a clean report would mislead."""
    nothing = f"{inventory.source}: no running pod was found, and no workload that can be judged as it is"
    _fail_for(nothing, [*inventory.skipped, *inventory.not_looked_at])


def _fail_on_unread_files(inventory: "Inventory", allowed: Collection[str] = ()) -> None:
    if files := [each for each in inventory.ledger.unreadable if each.object not in allowed]:
        _fail_for(f"failed: {plural(len(files), 'file')} could not be read in full", files)


def _fail_for(summary: str, causes: Sequence[SkippedObject]) -> NoReturn:
    raise Failure("\n".join([summary, *map(str, causes[:_MOST_CAUSES])]))
