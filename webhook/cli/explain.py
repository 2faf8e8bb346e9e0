"""`podshaper explain` says what a policy does to the pods in files, or to an object in a cluster."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec
from msgspec.structs import replace

from webhook.cli import common, policies
from webhook.cli.common import Failure, Labels, kubectl_client, merged_labels, say, with_digest, with_status
from webhook.cli.policies import Paths, open_policy, with_team_files
from webhook.documents.files import SUFFIXES, Document, read_documents
from webhook.documents.objects import POD_HOLDERS
from webhook.engines import ENGINES
from webhook.formats import contract
from webhook.kube import names, paths
from webhook.kube.facts import NO_FACTS, Facts
from webhook.kube.live import LivePod
from webhook.kube.pod import Json, Pod
from webhook.offline.manifests import Manifests, Place, read_manifests
from webhook.offline.stored import chose_its_node
from webhook.policy import Policy
from webhook.policy.excerpt import policy_in
from webhook.policy.teams import with_teams_in
from webhook.reports.account import account_of
from webhook.reports.explain import Explanation, explain
from webhook.shaping import Decision, Note, Reason, decide
from webhook.shaping.original import original_pod

if TYPE_CHECKING:
    from webhook.cluster.client import Client

_RESOURCES = {
    name: resource
    for resource in (
        *(resource for resource, _ in POD_HOLDERS.values()),
        *(resource for engine in ENGINES for resource, _ in engine.resources),
    )
    for name in (resource.kind.lower(), resource.plural)
} | {
    "po": paths.PODS,
    "deploy": paths.DEPLOYMENTS,
    "sts": paths.STATEFUL_SETS,
    "ds": paths.DAEMON_SETS,
    "rs": paths.REPLICA_SETS,
    "rc": paths.REPLICATION_CONTROLLERS,
    "cj": paths.CRON_JOBS,
    "dc": paths.DEPLOYMENT_CONFIGS,
    "ro": paths.ROLLOUTS,
    **{short: resource for engine in ENGINES for resource, short in engine.resources if short},
}
_COLOURS = {"matched": "green", "changed": "green", "audited": "cyan", "warning": "yellow", "denied": "red"}


@click.command("explain")
@common.policy_option
@policies.team_policy_option
@common.output_option("text", "json", help="For people, or programs.")
@common.namespace_options
@common.cluster_options
@click.argument(
    "inputs", metavar="INPUT... | KIND/NAME", nargs=-1, required=True, type=click.Path(readable=False)
)
def explain_command(
    policy: Paths,
    team_policy: Paths,
    output: str,
    namespace: str | None,
    namespace_labels: Labels,
    kubeconfig: Path | None,
    context: str | None,
    inputs: tuple[str, ...],
) -> None:
    """Say what a policy does to a pod, and why.

    Shows which rules match, why the others do not, and how memory is worked out.

    INPUT is as for `mutate`. An object in a cluster is given as pod/NAME, deployment/NAME and so on, and a
    name that is no file is a pod's. Without --policy it is explained by the policy installed there. Of a
    pod, it says what that one got, and then what a new one would get.
    """
    place = Place(namespace, merged_labels(namespace_labels))
    if len(inputs) == 1 and (target := _live_object(inputs[0])):
        explanations = _explain_live(*target, place, policy, team_policy, kubeconfig, context)
    else:
        loaded = with_team_files(open_policy(policy), team_policy, namespace)
        found = read_manifests(read_documents(map(Path, inputs)), place)
        policies.warn_of_unseen(found, loaded)
        explanations = _explain_manifests(found, with_teams_in(found.facts, loaded))
    if output == "json":
        click.echo(json.dumps(msgspec.to_builtins(explanations), indent=2))
        return
    for index, explanation in enumerate(explanations):
        if index:
            click.echo()
        _print(explanation)


def _live_object(argument: str) -> tuple[paths.Resource, str] | None:
    """Returns the kind and the name that an argument means, or None if it is a file or was meant as one."""
    if argument == "-" or argument.lower().endswith(SUFFIXES) or os.path.lexists(argument):
        return None
    kind, slash, name = argument.rpartition("/")
    word, _, group = kind.lower().partition(".")  # kubectl prints `deployment.apps/NAME`.
    resource = _RESOURCES.get(word) if slash else paths.PODS
    return (resource, name) if resource and group in ("", resource.api_version.rpartition("/")[0]) else None


def _explain_manifests(found: Manifests, policy: Policy) -> list[Explanation]:
    if not found.pods:
        raise Failure("the input has no pod and no pod template")
    return [explain(site.title, site.pod, policy, site.facts, site.decide(policy)) for site in found.pods]


def _print_notes(notes: list[Note]) -> None:
    for note in notes:
        say(f"  {note.level:9}{note}", colour=_COLOURS.get(note.level))


def _print(explanation: Explanation) -> None:
    subject = explanation.subject
    if got := explanation.got:
        rules = f", with the rule{'s' * (len(got.rules) > 1)} {', '.join(got.rules)}" if got.rules else ""
        what = f"shaped by policy {got.policy}{rules}" if got.policy else "not changed when it was created"
        say(f"{subject} was {what}", bold=True)
        _print_notes(got.notes)
        click.echo()
        subject = "A new pod like it, created now"
    say(f"{subject}: {explanation.outcome} by policy {explanation.policy}", bold=True)
    for verdict in explanation.rules:
        why = f": {verdict.why}" if verdict.why else ""
        say(f"  {verdict.result:9}rule {verdict.rule}{why}", colour=_COLOURS.get(verdict.result))
    for jvm in explanation.jvms:
        say(f"  {'found':9}{jvm}")
        for text in jvm.surprises:
            say(f"  {'':9}{text}", colour=_COLOURS["warning"])
    _print_notes(explanation.notes)


def _explain_live(
    resource: paths.Resource,
    name: str,
    place: Place,
    files: Paths,
    team_files: Paths,
    kubeconfig: Path | None,
    context: str | None,
) -> list[Explanation]:
    """Explains an object in a cluster, with the cluster's facts."""
    kind, caveats = resource.kind.lower(), list[str]()
    try:
        names.object_name(name, kind)
    except ValueError:
        raise Failure(f"{names.quoted(name)} is neither a file nor the name of a {kind}") from None
    try:
        with kubectl_client(kubeconfig, context) as (client, default):
            place = Place(place.namespace or default, place.labels)
            data = client.get_or_none(resource.path(place.namespace, name))
            if data is None:
                raise Failure(f"the namespace {place.namespace} has none of that name")
            policy, facts = _read_cluster(client, place, files, team_files, caveats)
    except Failure as failure:  # The name may be that of a mistyped file.
        raise Failure(f"{name} is not a file, so it is taken for a {kind}: {failure.message}") from None
    if resource == paths.PODS:
        explanations = [_explain_pod(data, policy, facts)]
    else:
        found = read_manifests([Document(data, f"{kind}/{name}")], place, facts)
        policies.warn_of_unseen(Manifests([], NO_FACTS, found.not_looked_at), policy)
        explanations = _explain_manifests(found, policy)
    for each in explanations:
        each.notes += [Note("warning", Reason.LIVE, caveat) for caveat in caveats]
    return explanations


def _read_cluster(
    client: "Client", place: Place, files: Paths, team_files: Paths, caveats: list[str]
) -> tuple[Policy, Facts]:
    """Returns the policy and the facts of one namespace, as far as the user's rights go."""
    from webhook.cluster.facts import read_facts
    from webhook.cluster.install import Install
    from webhook.cluster.teamstatus import find_status

    namespace, install = str(place.namespace), Install.find_or_assume(client)
    status = find_status(install, namespace, caveats)
    facts = with_status(status, namespace, read_facts(client, namespace, caveats, status))
    facts = place.apply(status.known.as_read(facts) if status and status.known else facts, [namespace])
    policy = open_policy(files) if files else policies.policy_in_force(install)
    excerpt = isinstance(policy, str) and status and policy_in(status, with_own_rules=not team_files)
    policy = excerpt or policy
    if excerpt and team_files:
        caveats.append(
            "only `kubectl apply --dry-run=server` can hold these rules against the whole central policy"
        )
    if isinstance(policy, str):
        caveats.append(f"the packaged policy was used, as the installed one cannot be read: {policy}")
        policy = open_policy(())
    policy = with_team_files(policy, team_files, namespace)
    policy = with_teams_in(facts, policy, policies.last_good_teams(install)).for_namespace(namespace)
    return policy, with_digest(install, facts, [policy], caveats, status)


def _explain_pod(data: Json, policy: Policy, facts: Facts) -> Explanation:
    from webhook.controller.duties.tiers import waiting_in_words

    stored = msgspec.convert(data, LivePod)
    was_resized = bool(stored.resized_at)
    new = original_pod(stored, policy, facts, keeps_node=chose_its_node(data), was_resized=was_resized)
    new = replace(new, metadata=replace(new.metadata, uid=""))
    decision = decide(new, policy, facts)
    explanation = explain(f"Pod {stored.key}", new, policy, facts, decision)
    explanation.notes += _creation_notes(stored, policy, decision)
    explanation.got = account_of(stored, new, policy, facts)
    waits = waiting_in_words(stored, policy, facts.namespace(stored.metadata.namespace).labels)
    explanation.got.notes += [Note("kept", Reason.WAITING, text) for text in waits]
    return explanation


def _creation_notes(stored: Pod, policy: Policy, decision: Decision) -> Iterator[Note]:
    """Yields why a new pod may get something else than the stored one did."""
    shaped_by = (stored.metadata.annotations or {}).get(contract.POLICY)
    if shaped_by and shaped_by != policy.hash:
        text = f"this pod was shaped by another policy, {names.quoted(shaped_by)}"
        yield Note("warning", Reason.LIVE, text)
    elif not shaped_by and decision.outcome == "shaped":
        text = "this pod was not shaped when it was created; this is what it would get now"
        yield Note("warning", Reason.LIVE, text)
