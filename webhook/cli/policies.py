"""Finds the policy that a command goes by: in files, or in a cluster."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from webhook.cli.common import PATH, Failure, option, say, warn
from webhook.cluster import ApiError
from webhook.formats import contract
from webhook.kube import paths
from webhook.offline.manifests import Manifests
from webhook.policy import DEFAULT_POLICY, Policy, PolicyError
from webhook.policy.load import LAST_GOOD, PolicyFile, files_in, parse_files, read_files, read_trees
from webhook.policy.teams import TeamPolicy, parse_team_files, refused_teams, unread_teams, with_teams_in

if TYPE_CHECKING:
    from webhook.cluster.install import Install

Paths = tuple[Path, ...]

team_policy_option = option(
    "--team-policy",
    type=PATH,
    multiple=True,
    metavar="FILE",
    help="A team's own policy, for its ConfigMap's namespace or else that of -n. May be repeated.",
)


def open_policy(files: Sequence[Path]) -> Policy:
    """Returns the policy that these files make or, without any, the packaged one."""
    parsed = parse_files(read_files(files or [DEFAULT_POLICY]))
    for warning in parsed.warnings():
        say(warning, err=True, colour="yellow")
    return Policy(parsed.document)


def with_team_files(policy: Policy, files: Sequence[Path], namespace: str | None) -> Policy:
    """Returns the policy with the teams' own from these files. One that would be refused is an error."""
    by_namespace: dict[str, list[PolicyFile]] = defaultdict(list)
    for file in read_files(files):
        if not (name := read_trees([file])[0].namespace or namespace):
            raise Failure(f"{file.name}: is no ConfigMap with a namespace, so one must be given")
        refuse_unless_team(policy, file, name)
        by_namespace[name].append(file)
    teams = {
        name: TeamPolicy(name, parse_team_files(each, policy, name).document.rules)
        for name, each in by_namespace.items()
    }
    return policy.with_teams({**policy.teams, **teams})


def refuse_unless_team(central: Policy, file: PolicyFile, namespace: str) -> None:
    if not central.lets_add_rules(namespace):
        cause = f"the central policy's teamPolicies do not name the namespace {namespace}"
        raise Failure(f"{file.name}: would not be read: {cause}")


def warn_of_unseen(found: Manifests, policy: Policy) -> None:
    """Names the objects whose pods are passed over, and the teams' policies that would not be read."""
    for title, why in found.not_looked_at:
        warn(f"{title} is not looked at: {why}")
    for title, why in refused_teams(with_teams_in(found.facts, policy)):
        warn(f"{title}: {why}")
    for text in unread_teams(found.facts, policy):
        warn(text)


def last_good_teams(install: "Install") -> Callable[[str], Mapping[str, bytes] | None]:
    """Returns the way to a team's last good policy, which gives none to a user who may not read those."""
    from webhook.cluster.teamcopies import find_copy

    @cache
    def entries_of(namespace: str) -> Mapping[str, bytes] | None:
        with suppress(ApiError):
            path = paths.CONFIG_MAPS.path(namespace, contract.POLICY_CONFIG_MAP)
            copy = find_copy(install, namespace)
            if copy and copy.uid == install.client.get(path)["metadata"]["uid"]:
                return copy.entries
        return None

    return entries_of


def policy_in_force(install: "Install") -> Policy | str:
    """Returns the installed policy or, if that is broken or gone, its last good copy, or why neither is."""
    causes = []
    for name in (contract.POLICY_CONFIG_MAP, contract.POLICY_CONFIG_MAP + LAST_GOOD):
        try:
            if isinstance(found := installed_policy(install, name), Policy):
                return found
        except PolicyError as error:
            found = error.lines[0]
        causes.append(found)
    return causes[0]


def installed_policy(install: "Install", name: str = contract.POLICY_CONFIG_MAP) -> Policy | str:
    """Returns the central policy in the install's ConfigMap, or why that cannot be read."""
    try:
        found = install.config_map(name)
    except ApiError as error:
        return error.message
    if found is None:
        return f'{paths.CONFIG_MAPS.plural} "{name}" not found'
    files = files_in(found.entries(), f"{name}/")
    return Policy(parse_files(files).document) if files else f"it has no entry {contract.POLICY_KEY}"
