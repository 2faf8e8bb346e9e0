"""Checks that the node agents run, and that the controller can collect from them."""

from collections.abc import Iterator

from webhook.cluster import Forbidden
from webhook.cluster.install import Install
from webhook.doctor.results import REAPPLY, CheckResult, broken, ok, unchecked, warning
from webhook.formats import contract
from webhook.formats.codec import FormatError
from webhook.formats.digest import AgentSummary
from webhook.kube import paths

_LINK = "agents"
_MOST_DETAILS = 3


def check_agents(install: Install) -> Iterator[CheckResult]:
    """Yields a result if the install has agents."""
    if namespace := install.flag("--agent-namespace"):
        try:
            yield _check(install, namespace)
        except Forbidden:
            yield unchecked(
                _LINK, f"you may not read the digest, or the DaemonSet and ConfigMap in {namespace}"
            )
        except FormatError as error:
            yield unchecked(_LINK, str(error))


def _check(install: Install, namespace: str) -> CheckResult:
    client, name = install.client, f"{namespace}/{contract.AGENT}"
    if not (daemons := client.get_or_none(paths.DAEMON_SETS.path(namespace, contract.AGENT))):
        return broken(_LINK, f"the DaemonSet {name} does not exist", REAPPLY)
    status, look = daemons.get("status", {}), f"`kubectl -n {namespace} describe daemonset,pods`"
    wanted, ready = status.get("desiredNumberScheduled", 0), status.get("numberReady", 0)
    if not wanted:
        return broken(_LINK, "no node is to have one", f"check its nodeSelector and tolerations with {look}")
    if not ready:
        fix = f"see why with {look}; its namespace must allow the Pod Security level privileged"
        return broken(_LINK, f"none of {wanted} is ready", fix, *_refusals(install, namespace))
    trust = client.get_or_none(paths.CONFIG_MAPS.path(namespace, contract.AGENT)) or {}
    if not trust.get("data", {}).get(contract.AGENT_TRUST_KEY):
        fix = f"see that the controller runs with --agent-namespace, and may patch it; {REAPPLY}"
        return broken(_LINK, f"the ConfigMap {name} lacks the controller's certificate", fix)
    digest = install.read_digest()
    summary = (digest and digest.agents) or AgentSummary()
    text = f"{ready} of {wanted} are ready, and the controller collects from {summary.working}"
    if summary.working >= ready == wanted:
        return ok(_LINK, text)
    fix = f"see why with {look}"
    if summary.working < ready:
        fix = "a new leader is trusted within two minutes; past that, see docs/guides/agent.md for each cause"
    details = (f"{node}: {cause}" for node, cause in summary.causes.items())
    return (warning if summary.working else broken)(_LINK, text, fix, *details)


def _refusals(install: Install, namespace: str) -> list[str]:
    """Returns why the DaemonSet could not create its pods."""
    events = install.client.list(paths.EVENTS.path(namespace), {"fieldSelector": "reason=FailedCreate"})
    return [each.get("message", "") for each in events][-_MOST_DETAILS:]
