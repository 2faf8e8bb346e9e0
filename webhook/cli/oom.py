"""`podshaper oom` lists and forgets entries of the OOM history, which the controller keeps in its digest."""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec
from msgspec.structs import replace

from webhook.cli import common
from webhook.cli.common import Failure, kubectl_client, option, print_table, say
from webhook.cluster import Forbidden
from webhook.formats.codec import FormatError
from webhook.formats.digest import EMPTY, Digest
from webhook.formats.history import CAPS, HistoryEntry, forgetting

if TYPE_CHECKING:
    from webhook.cluster.install import Install


@click.group(short_help="List and forget what OOM kills have taught.")
def oom() -> None:
    """List and forget what the controller has learned from OOM kills."""


@contextmanager
def _install(kubeconfig: Path | None, context: str | None) -> Iterator[tuple["Install", str]]:
    """Yields the install and the context's namespace, and reports an unreadable digest as a failure."""
    from webhook.cluster.install import Install

    with kubectl_client(kubeconfig, context) as (client, default):
        try:
            yield Install.find_or_assume(client), default
        except FormatError as error:
            raise Failure(str(error)) from None


@oom.command("list")
@option("--namespace", "-n", metavar="NS", help="Without it, all that you may see.")
@common.output_option("table", "json")
@common.cluster_options
def list_entries(namespace: str | None, output: str, kubeconfig: Path | None, context: str | None) -> None:
    """Show each workload and container that gets more for having run out of memory."""
    with _install(kubeconfig, context) as (install, default):
        try:
            history = (install.read_digest() or EMPTY).history
        except Forbidden as refusal:
            history = _own_history(install, namespace or default, refusal)
    entries = [entry for entry in history if entry.record and namespace in (None, entry.namespace)]
    if output == "json":
        click.echo(json.dumps(msgspec.to_builtins(entries), indent=2))
    elif entries:
        header = "NAMESPACE", "WORKLOAD", "CONTAINER", "HEAP", "KILLED AT", "HEAP EXHAUSTED", "SEEN"
        caps = ("CAPS EXHAUSTED",) * any(each.record.filled for each in entries)
        print_table((*header, *caps), (_row(each)[: len(header) + len(caps)] for each in entries))
    else:
        say("Nothing has been learned.")


def _own_history(install: "Install", namespace: str, refusal: Forbidden) -> tuple[HistoryEntry, ...]:
    """Returns one namespace's history, for a user who has been refused the digest."""
    from webhook.cluster.teamstatus import status_instead

    notes: list[str] = []
    status = status_instead(install.client, namespace, refusal, notes)
    for note in notes:
        say(f"warning: {note}", err=True)
    return status.history


def _row(entry: HistoryEntry) -> tuple[str, ...]:
    record = entry.record
    heap = f"{record.basis.heap}Mi" if record.basis.heap else f"limit:{record.basis.limit}Mi"
    seen = datetime.fromtimestamp(entry.seen, UTC).strftime("%Y-%m-%d %H:%M")
    sizes = (f"{size}Mi" if size else "-" for size in (record.killed, record.exhausted))
    filled = {name: size for name in CAPS if (size := record.filled.cap(name))}
    caps = ",".join(f"{name}:{size}Mi" if size > 1 else name for name, size in filled.items())
    return *entry.key, heap, *sizes, seen, caps or "-"


@oom.command()
@option("--namespace", "-n", metavar="NS", help="Without it, the context's namespace.")
@option("--all-namespaces", "-A", is_flag=True, help="In every namespace.")
@common.cluster_options
@click.argument("workload")
def forget(
    workload: str, namespace: str | None, all_namespaces: bool, kubeconfig: Path | None, context: str | None
) -> None:
    """Let a workload's next pods start from their own size again.

    WORKLOAD is as `oom list` shows it, or a glob such as 'spark/etl/*'.
    """
    from webhook.cluster.digest import DigestEditor
    from webhook.cluster.teamstatus import ask_to_forget

    chosen: list[HistoryEntry] = []

    def choose(history: Iterable[HistoryEntry], where: str | None) -> set[HistoryEntry]:
        """A second attempt may find some already forgotten by the first."""
        chosen.extend(
            entry
            for entry in history
            if entry.record and where in (None, entry.namespace)
            if entry.workload == workload or fnmatchcase(entry.workload, workload)
        )
        if not chosen:
            place = where or "any namespace"
            raise Failure(f"nothing is known of {workload} in {place}; see `podshaper oom list`")
        return set(chosen)

    with _install(kubeconfig, context) as (install, default):
        where = None if all_namespaces else namespace or default

        def without_chosen(digest: Digest) -> Digest:
            history = forgetting(digest.history, choose(digest.history, where), int(time.time()))
            return replace(digest, history=history)

        try:
            DigestEditor(install.client, install.namespace).edit(without_chosen)
        except Forbidden as refusal:
            if where is None:
                raise
            entries = choose(_own_history(install, where, refusal), where)
            ask_to_forget(install.client, where, (each.workload for each in entries))
    for where, name, container in dict.fromkeys(entry.key for entry in chosen):
        say(f"forgot container {container} of {name} in {where}")
