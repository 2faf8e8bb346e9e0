"""`podshaper mutate` shapes manifests without a cluster, and prints them, their patches or a diff."""

import difflib
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import click

from webhook.cli import common
from webhook.cli.common import PATH, Failure, Labels, merged_labels, say, warn
from webhook.cli.policies import Paths, open_policy, team_policy_option, warn_of_unseen, with_team_files
from webhook.documents.errors import FieldPath
from webhook.documents.files import Document, read_documents
from webhook.documents.yamldata import to_yaml
from webhook.offline.manifests import ManifestPod, Place, apply_decisions, read_manifests
from webhook.policy import Policy
from webhook.policy.teams import with_teams_in
from webhook.shaping import Decision

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_MOST_RULES_NAMED = 20


@click.command()
@common.policy_option
@team_policy_option
@common.output_option(
    "yaml", "json", "patch", "diff", help="The shaped manifests, a JSON Patch for each, or what changed."
)
@common.namespace_options
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=PATH)
def mutate(
    policy: Paths,
    team_policy: Paths,
    output: str,
    namespace: str | None,
    namespace_labels: Labels,
    inputs: tuple[Path, ...],
) -> None:
    """Shape manifests offline, as the webhook would.

    INPUT is a YAML or JSON file, a folder, or - for standard input. Pods, the pod templates of workloads
    and AdmissionReviews are shaped; other kinds pass through. A SparkApplication or FlinkDeployment is
    judged by the pods that it would make. Exits 1 if the policy denies a pod.
    """
    loaded, documents = with_team_files(open_policy(policy), team_policy, namespace), read_documents(inputs)
    if not documents:
        raise Failure("the input is empty")
    found = read_manifests(documents, Place(namespace, merged_labels(namespace_labels)))
    warn_of_unseen(found, loaded)
    decisions = _decide(found.pods, with_teams_in(found.facts, loaded))
    shaped, patches = zip(*(apply_decisions(each.data, decisions[each]) for each in documents), strict=True)
    if output == "yaml":
        click.echo(to_yaml(*shaped).encode(), nl=False)  # kubectl expects UTF-8, whatever the locale.
    elif output == "json":
        click.echo(json.dumps(shaped[0] if len(shaped) == 1 else _as_list(shaped), indent=2))
    elif output == "patch":
        for patch in patches:
            click.echo(json.dumps(patch, indent=2 if len(patches) == 1 else None))
    else:
        for document, data in zip(documents, shaped, strict=True):
            _print_diff(document, data)


def _decide(sites: list[ManifestPod], policy: Policy) -> dict[Document, list[tuple[FieldPath, Decision]]]:
    """Returns each document's decisions, and prints their warnings.

    A denial fails the whole run, so that a pipe to kubectl applies nothing.
    """
    lacks_labels = any(site.facts.namespace(site.pod.metadata.namespace).labels is None for site in sites)
    if lacks_labels and (rules := policy.rules_needing_namespace_labels()):
        warn(f"without --namespace-labels these rules do not match: {', '.join(rules[:_MOST_RULES_NAMED])}")
    decisions: dict[Document, list[tuple[FieldPath, Decision]]] = defaultdict(list)
    denials = []
    for site in sites:
        decision = site.decide(policy)
        decisions[site.document].append((site.path, decision))
        for warning in decision.warnings:
            warn(f"{site.title}: {warning}")
        for note in (note for note in decision.notes if site.made and note.level == "changed"):
            say(f"note: {site.title}: when its pods are made, {note}", err=True)
        is_stateful = any(each.kind == "StatefulSet" for each in site.pod.metadata.owner_references)
        if site.path and is_stateful and policy.for_namespace(site.pod.metadata.namespace).goes_by_ordinal:
            warn(f"{site.title}: rules go by `ordinal`, but all its pods get what the first would")
        if decision.denial:
            denials.append(f"denied: {site.title}: {decision.denial}")
    if denials:
        raise Failure("\n".join(denials))
    return decisions


def _as_list(documents: tuple[Any, ...]) -> dict[str, Any]:
    """Returns the documents as one List, into which any lists among them are flattened."""
    items = []
    for document in documents:
        match document:
            case list(inner) | {"kind": "List", "items": list(inner)}:
                items += inner
            case _:
                items.append(document)
    return {"apiVersion": "v1", "kind": "List", "items": items}


def _print_diff(document: Document, shaped: Any) -> None:
    if shaped != document.data:
        old, new = to_yaml(document.data).splitlines(), to_yaml(shaped).splitlines()
        for line in difflib.unified_diff(old, new, document.source, "shaped", lineterm=""):
            say(line, colour=_COLOURS.get(line[0]))
