"""`podshaper release-gates` frees the pods that wait for a controller which is down or gone."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from webhook.cli.common import FILE, Failure, cluster_options, kubectl_client, option, say
from webhook.cli.policies import Paths, last_good_teams, open_policy, policy_in_force
from webhook.cluster import ClusterError
from webhook.formats import contract
from webhook.formats.tiers import read_tiers
from webhook.kube import paths
from webhook.kube.facts import NamespaceFacts, facts_of
from webhook.kube.names import namespace_name
from webhook.kube.pod import Json, Pod, Toleration
from webhook.policy import Policy
from webhook.policy.teams import with_teams_in
from webhook.shaping.placement.grants import granted_tiers, refused_tiers

if TYPE_CHECKING:
    from webhook.cluster.install import Install

_MOST_NAMED = 20


@click.command()
@click.option("--namespace", "-n", type=namespace_name, metavar="NS", help="Without it, every namespace.")
@option(
    "--policy",
    type=FILE,
    multiple=True,
    metavar="FILE",
    help="It says what a tier grants. Without it, the installed policy, or else its last good copy.",
)
@option(
    "--own-namespace",
    type=namespace_name,
    metavar="NS",
    help="Where that is installed, if the webhook's configuration is gone and it is not podshaper-system.",
)
@cluster_options
def release_gates(
    namespace: str | None,
    policy: Paths,
    own_namespace: str | None,
    kubeconfig: Path | None,
    context: str | None,
) -> None:
    """Take podshaper's scheduling gate off every pod that has it, and open every tier that a pod waits for.

    Run it when you uninstall, or if the controller will be down for long. Other gates stay. A pod gets only
    the tolerations that the policy gives it, and in a namespace that has opted out only if -n names that.
    """
    from webhook.cluster.install import Install
    from webhook.cluster.pods import release_all

    given = open_policy(policy) if policy else None
    with kubectl_client(kubeconfig, context) as (client, _):

        @cache
        def install() -> Install:
            return Install(client, own_namespace) if own_namespace else Install.find_or_assume(client)

        tiers = _Tiers(install, given, namespace)
        released, failures = release_all(client, namespace, tiers.tolerations_for)
    say(f"released {released} pod{'' if released == 1 else 's'}")
    for cause, pods in tiers.closed.items():
        more = f" and {len(pods) - _MOST_NAMED:,} more" if pods[_MOST_NAMED:] else ""
        say(f"warning: a tier stays closed to {', '.join(pods[:_MOST_NAMED])}{more}: {cause}", err=True)
    if failures:
        raise Failure("\n".join(f"{key}: {error}" for key, error in sorted(failures.items())))


class _Tiers:
    """Finds what the policy grants each waiting pod. It reads the cluster only once some pod has tiers."""

    def __init__(self, install: Callable[[], "Install"], given: Policy | None, named: str | None) -> None:
        self.closed: dict[str, list[str]] = {}  # the pods that get less than they ask for, by the cause
        self._install = install
        self._named = named
        self._central = cache(lambda: given or policy_in_force(install()))
        self._rules_of = cache(self._read_namespace)

    def tolerations_for(self, data: Json) -> list[Toleration]:
        metadata, granted = data["metadata"], []
        if not (record := read_tiers(metadata.get("annotations", {}).get(contract.TIERS))):
            return []
        try:
            pod = msgspec.convert(data, Pod)
            if not any(each.lacking(pod.spec.tolerations) for each in record.tiers):
                return []
            if isinstance(found := self._rules_of(pod.metadata.namespace), str):
                cause = found
            else:
                granted = list(granted_tiers(pod, record, *found))
                cause = "the policy does not give it that" if refused_tiers(pod, record, granted) else ""
        except Exception as error:  # One tenant's pod must not keep the others' waiting.
            is_expected = isinstance(error, ClusterError)
            cause = str(error) if is_expected else f"it cannot be judged: {type(error).__name__}"
        if cause:
            self.closed.setdefault(cause, []).append(f"{metadata['namespace']}/{metadata['name']}")
        return list(dict.fromkeys(each for tier in granted for each in tier.lacking(pod.spec.tolerations)))

    def _read_namespace(self, name: str) -> tuple[Policy, dict[str, str] | None] | str:
        """Returns the policy and the labels of a namespace, or why its pods get nothing."""
        if isinstance(central := self._central(), str):
            advice = "run this again with --policy or --own-namespace"
            return f"no policy says what it grants ({central}); {advice}"
        install = self._install()
        labels = install.client.get(paths.NAMESPACES.path(name=name))["metadata"].get("labels", {})
        if name != self._named and not NamespaceFacts(labels).is_enabled:
            return "its namespace has not opted in; name that with --namespace if it once had"
        path = paths.CONFIG_MAPS.path(name, contract.POLICY_CONFIG_MAP)
        own = install.client.get_or_none(path) if central.lets_add_rules(name) else None
        return with_teams_in(facts_of([own] if own else []), central, last_good_teams(install)), labels
