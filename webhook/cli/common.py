"""What the commands share: how they print and fail, their options, and what those open."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeVar

import click
import msgspec
from msgspec.structs import replace

from webhook.cluster import ClusterError
from webhook.formats import contract
from webhook.formats.digest import EMPTY
from webhook.formats.status import TeamStatus
from webhook.kube.facts import UNKNOWN_NAMESPACE, Facts, NamespaceFacts
from webhook.kube.names import label_key, label_value, namespace_name, printable, printable_json
from webhook.policy import Policy

if TYPE_CHECKING:
    from webhook.cluster.client import Client
    from webhook.cluster.install import Install

Command = TypeVar("Command", bound=Callable[..., Any])

PATH = click.Path(path_type=Path, readable=False)  # An unreadable file is bad input, not wrong usage.


class _OnePath(click.Path):
    """A path whose option may be repeated, but whose variable names one file, whatever is in the name."""

    def split_envvar_value(self, rv: str) -> Sequence[str]:
        return [rv]


FILE = _OnePath(path_type=Path, readable=False)

_FORMATS = {"diff", "html", "json", "patch", "table", "text", "yaml"}

Labels = tuple[dict[str, str], ...]  # one for each use of --namespace-labels


class Failure(click.ClickException):
    """An exit with status 1. The message must already say where and why."""

    def show(self, file: IO[Any] | None = None) -> None:
        for line in self.message.split("\n"):
            say(line, err=True)


def say(line: str, *, err: bool = False, colour: str | None = None, bold: bool = False) -> None:
    """Prints a line that may hold other people's text. Only terminals get colour, and not with NO_COLOR."""
    text = printable(line)
    if (colour or bold) and not os.environ.get("NO_COLOR"):
        text = click.style(text, fg=colour, bold=bold or None)
    click.echo(text, err=err)


def warn(text: str) -> None:
    say(f"warning: {text}", err=True, colour="yellow")


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Prints a table whose columns are aligned as kubectl aligns them."""
    table = [header, *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        say("   ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def print_json(value: object) -> None:
    """Prints a struct as indented JSON, in UTF-8 whatever the locale."""
    click.echo(printable_json(msgspec.json.format(msgspec.json.encode(value))))


def option(flag: str, *aliases: str, **attributes: Any) -> Callable[[Command], Command]:
    """Declares an option that a variable can also give: `PODSHAPER_CERT_DIR` stands for `--cert-dir`."""
    variable = "PODSHAPER_" + flag.partition("/")[0].removeprefix("--").replace("-", "_").upper()
    attributes.setdefault("envvar", variable)
    return click.option(flag, *aliases, show_envvar=True, show_default=True, **attributes)


class _OutputOption(click.Option):
    """`PODSHAPER_OUTPUT` is the format to prefer, so a command that does not have that one ignores it."""

    def resolve_envvar_value(self, ctx: click.Context) -> str | None:
        assert isinstance(self.type, click.Choice)
        preferred = super().resolve_envvar_value(ctx)
        return None if preferred in _FORMATS and preferred not in self.type.choices else preferred


def output_option(*formats: str, help: str | None = None) -> Callable[[Command], Command]:
    """Declares --output with these formats, of which the first is the default."""
    assert set(formats) <= _FORMATS
    return option(
        "--output", "-o", cls=_OutputOption, default=formats[0], type=click.Choice(formats), help=help
    )


policy_option = option(
    "--policy",
    type=FILE,
    multiple=True,
    metavar="FILE",
    help="The policy; several files make one, in order. Without it, the packaged one, which sizes JVMs.",
)
policy_configmap_option = option(
    "--policy-configmap", metavar="NAME", help="Watch the policy in this ConfigMap of podshaper's namespace."
)
read_configmaps_option = option(
    "--read-configmaps", is_flag=True, help="Watch all ConfigMaps, for the heaps that are set in them."
)
agent_namespace_option = option(
    "--agent-namespace", type=namespace_name, metavar="NS", help="Go by what the node agents there have seen."
)
own_namespace_option = option(
    "--namespace",
    envvar="PODSHAPER_OWN_NAMESPACE",  # PODSHAPER_NAMESPACE is the workloads' namespace to other commands.
    default=contract.NAMESPACE,
    type=namespace_name,
    metavar="NS",
    help="podshaper's own namespace.",
)
log_level_option = option(
    "--log-level",
    default="info",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    help="The webhook logs each changed pod at info, and every review at debug.",
)
_kubeconfig_option = option(
    "--kubeconfig",
    type=PATH,
    metavar="FILE",
    help="Without it: $KUBECONFIG, then ~/.kube/config, then the pod's own account.",
)
_context_option = option("--context", metavar="NAME", help="Without it, the kubeconfig's current context.")


def cluster_options(command: Command) -> Command:
    return _kubeconfig_option(_context_option(command))


def _parse_labels(text: str) -> dict[str, str]:
    labels = {}
    for pair in filter(None, text.split(",")):
        key, equals, value = pair.partition("=")
        if not equals:
            raise ValueError(f"{pair!r} is not KEY=VALUE")
        labels[label_key(key.strip())] = label_value(value.strip())
    return labels


def merged_labels(labels: Labels) -> dict[str, str] | None:
    """Returns the labels from every use of --namespace-labels, or None if the flag was not given."""
    return {key: value for each in labels for key, value in each.items()} if labels else None


def namespace_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds --namespace and --namespace-labels to a command that reads manifests."""
    command = option(
        "--namespace-labels",
        multiple=True,
        type=_parse_labels,
        metavar="KEY=VALUE,...",
        help="The namespace's labels, for rules that match on them.",
    )(command)
    return option(
        "--namespace",
        "-n",
        type=namespace_name,
        metavar="NS",
        help="For objects that name none; in a cluster, where to look.",
    )(command)


@contextmanager
def kubectl_client(kubeconfig: Path | None, context: str | None) -> Iterator[tuple["Client", str]]:
    """Finds a cluster as kubectl does, and yields a client and its default namespace. It sends no request."""
    from webhook.cluster.client import Client
    from webhook.cluster.kubeconfig import find_context

    try:
        found = find_context(kubeconfig, context)
        client = Client.connect(found.files, found.name, is_patient=True)
    except ClusterError as error:
        raise Failure(str(error)) from None
    with closing(client):
        yield client, found.namespace


def with_digest(
    install: "Install", facts: Facts, policies: Sequence[Policy], notes: list[str], status: TeamStatus | None
) -> Facts:
    """Returns the facts with the OOM history and the nodes that the controller has published.

    If those may not be read, the history comes from the `status` of the one namespace that is looked at.
    A failure is added to `notes` only if one of the policies has a use for what is missing.
    """
    rules = [rule for policy in policies for rule in policy.all_rules()]
    failures: list[str] = []
    facts = install.add_digest_to(facts, failures)
    if failures and status:
        if any(
            rule.memory or rule.cpu or rule.capacity or (rule.placement and rule.placement.node_name)
            for rule in rules
        ):
            notes.append(
                "nodes and their free room are not taken into account, as a status does not have them"
            )
        if any(each.has_waits or each.has_batch for each in policies):
            notes.append(
                "the controller is taken to be running; without it no pod is held, and no tier waits"
            )
        digest = status.known.digest if status.known else EMPTY
        return replace(facts.with_digest(replace(digest, history=status.history)), controller_is_live=True)
    if any(rule.capacity or (rule.memory and rule.memory.oom) for rule in rules):
        notes += failures
    return facts


def with_status(status: TeamStatus | None, namespace: str, facts: Facts) -> Facts:
    """Returns the facts with what a namespace's status has of those that the user may not read."""
    if status is None:
        return facts
    read, told = facts.namespace(namespace), status.known.namespace if status.known else UNKNOWN_NAMESPACE
    whole = NamespaceFacts(
        status.labels if read.labels is None else read.labels,
        read.ranges or told.ranges,
        read.node_selector or told.node_selector,
        read.quotas or told.quotas,
        read.cpu_ranges or told.cpu_ranges,
        read.scaled_on_memory or (status.known.autoscalers if status.known else {}),
        read.scaled_on_cpu or told.scaled_on_cpu,
    )
    return replace(facts, namespaces={**facts.namespaces, namespace: whole})
