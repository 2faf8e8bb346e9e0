"""Checks that the controller runs and has its rights, and says what is unguarded without them."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from webhook.cluster import Forbidden
from webhook.cluster.install import Install
from webhook.cluster.pods import held_pods
from webhook.cluster.teamcopies import SHARDS
from webhook.doctor.results import REAPPLY, CheckResult, broken, ok, unchecked, warning
from webhook.formats import contract
from webhook.formats.codec import FormatError
from webhook.kube import paths
from webhook.kube.facts import FACT_KINDS
from webhook.kube.pod import Json
from webhook.policy import Policy

_CONTROLLER = "controller"
_RIGHTS = "rights"
_UNGUARDED = (
    "raises and nodeName are not held against the nodes' size and free room, a limit of podshaper's that "
    "causes OOM kills is not taken back, and a pod that its operator keeps making anew is still changed"
)
_INSTALL = (
    "install it: take `controller.enabled=false` out of the chart's values, or drop components/no-controller"
)
_NO_LAST_GOOD = "a replica that starts while a team's policy is broken lacks its last good rules"
_SCALE = f"give deploy/{contract.CONTROLLER} its replicas back"


class Right(NamedTuple):
    """One verb that the controller uses on a resource."""

    verb: str
    resource: paths.Resource
    is_own: bool = False  # It is needed only in podshaper's own namespace.
    name: str = ""
    subresource: str = ""

    def __str__(self) -> str:
        resource = "/".join(filter(None, (self.resource.plural, self.subresource)))
        return " ".join(filter(None, (self.verb, resource, self.name)))


def _rights(verbs: str, resource: paths.Resource, name: str = "", is_own: bool = False) -> tuple[Right, ...]:
    return tuple(Right(verb, resource, is_own, name) for verb in verbs.split())


_WATCHED = (paths.PODS, paths.NODES, *(kind.resource for kind in FACT_KINDS.values() if not kind.is_optional))
RIGHTS = (
    *(Right(verb, resource) for resource in _WATCHED for verb in ("list", "watch")),
    Right("create", paths.EVENTS),
    *_rights("get update", paths.LEASES, contract.LEASE, is_own=True),
    *_rights("get list watch patch", paths.CONFIG_MAPS, contract.DIGEST, is_own=True),
    Right("update", paths.CONFIG_MAPS, True, contract.USAGE),
    Right("create", paths.LEASES, True),
    Right("create", paths.CONFIG_MAPS, True),
)
_CREATE_GROUPS, _DELETE_GROUPS = _rights("create delete", paths.POD_GROUPS)
_PATCH = Right("patch", paths.PODS)
_RESIZE = Right("patch", paths.PODS, subresource="resize")
_EVICT = Right("create", paths.PODS, subresource="eviction")
_MEASURE = _rights("get list watch create patch", paths.CONFIG_MAPS, contract.SIZES)
_OBSERVE = _rights("get list watch create patch", paths.CONFIG_MAPS, contract.JVMS)
_READ_TEAMS = _rights("list watch", paths.CONFIG_MAPS, contract.POLICY_CONFIG_MAP)
_STATUS = _rights("list watch create patch", paths.CONFIG_MAPS, contract.STATUS)
_COPIES = _rights("get patch", paths.CONFIG_MAPS, SHARDS[0], is_own=True)
_TURN_ON_TEAMS = "set the chart's `teamPolicies`, or add manifests/components/team-policies"


class _Switch(NamedTuple):
    """Rights that an install may leave out, with what a policy that uses them then goes without."""

    rights: tuple[Right, ...]
    effect: str
    fix: str
    result: Callable[[str, str, str], CheckResult] = warning


def _switches(policy: Policy, *, has_agents: bool) -> Iterator[_Switch]:
    """Yields the optional rights that a policy has a use for, the most needed first."""

    def turn_on(value: str, component: str) -> str:
        return f"set the chart's `controller.{value}`, or add manifests/components/{component}"

    learning = [rule.memory.oom for rule in policy.rules if rule.memory and rule.memory.oom]
    if policy.executor_caps or policy.has_waits:
        fix = f"{turn_on('patchPods', 'controller')} without no-patch-pods"
        what = "maxExecutors" if policy.executor_caps else "a tier's `after`"
        yield _Switch((_PATCH,), f"{what} cannot work", fix, broken)
    if any(oom.repair for oom in learning):
        yield _Switch((_RESIZE, _EVICT), "oom.repair cannot work", turn_on("repair", "repair"), broken)
    if policy.measures:
        section = next(key for rule in policy.rules for key in rule.measures)
        yield _Switch(_MEASURE, f"{section}.measure cannot work", turn_on("measure", "measure"), broken)
    if has_agents:
        yield _Switch(_MEASURE + _OBSERVE, "what the agents see is not kept", REAPPLY, broken)
    if policy.team_namespaces:
        effect = "it can neither follow teams' rules nor tell them their history"
        yield _Switch(_READ_TEAMS + _STATUS, effect, _TURN_ON_TEAMS, broken)
        yield _Switch(_COPIES, _NO_LAST_GOOD, _TURN_ON_TEAMS)
    if "volcano" in policy.schedulers:
        fix = turn_on("enabled", "controller")
        yield _Switch((_CREATE_GROUPS,), "Volcano's gangs cannot work", fix, broken)
    if policy.executor_caps and learning:
        effect = "a held executor may start at a size that was killed"
        yield _Switch((_RESIZE,), effect, turn_on("resizePods", "resize-pods"))
    if "volcano" in policy.schedulers:
        effect = "a finished driver's gang may keep its reservation"
        yield _Switch((_DELETE_GROUPS,), effect, turn_on("deletePodGroups", "delete-podgroups"))


def check_controller(install: Install, policy: Policy | None) -> Iterator[CheckResult]:
    """Yields the result for the controller and, if one is installed, that for its rights."""
    deployment = None
    with suppress(Forbidden):
        deployment = install.read(paths.DEPLOYMENTS, contract.CONTROLLER)
    try:
        yield _check_leader(install, policy, deployment)
    except Forbidden:
        yield unchecked(_CONTROLLER, "you may not read its Lease, its digest or the pods that it holds")
    if deployment:
        yield _check_rights(install, policy, deployment)


def _check_leader(install: Install, policy: Policy | None, deployment: Json | None) -> CheckResult:
    logs = f"`kubectl -n {install.namespace} logs deploy/{contract.CONTROLLER}`"
    if leader := install.live_leader():
        try:
            install.read_digest()
        except FormatError as error:
            fix = f"correct or delete the ConfigMap {contract.DIGEST}"
            return broken(_CONTROLLER, f"{leader} leads, but stores nothing: {error}", fix)
        return ok(_CONTROLLER, f"{leader} leads")

    # Only a controller that has run, and so has left its Lease, can have had executors held for it.
    has_run = deployment or install.read(paths.LEASES, contract.LEASE)
    held = len(held_pods(install.client, None)) if has_run else 0
    effects = [f"{held} executor{' is' if held == 1 else 's are'} held"] if held else []
    if needs := policy and sorted(set(_needs(policy))):
        effects.append(f"the policy needs one for {', '.join(needs)}")
    if not (effects or (deployment and deployment["spec"].get("replicas"))):
        return warning(_CONTROLLER, f"none runs, so {_UNGUARDED}", _INSTALL if not deployment else _SCALE)
    if deployment:
        fix = f"see that deploy/{contract.CONTROLLER} has replicas, and read {logs}"
    elif has_run:
        fix = "start it again"
    else:
        fix = _INSTALL
    fix += "; `podshaper release-gates` lets held executors go now" if held else ""
    return broken(_CONTROLLER, ", and ".join(["no replica leads", *effects]), fix, f"Also, {_UNGUARDED}")


def _needs(policy: Policy) -> Iterator[str]:
    """Yields the keys of a policy that do nothing without a controller."""
    if policy.has_waits:
        yield "a tier's `after`"
    for rule in policy.rules:
        if rule.memory and rule.memory.oom:
            yield "memory.oom"
        yield from (f"{section}.measure" for section in rule.measures)
        if rule.batch and rule.batch.max_executors:
            yield "maxExecutors"
        if rule.batch and rule.batch.gang and "volcano" in policy.schedulers:
            yield "Volcano's gangs"


def _account_of(deployment: Json) -> str:
    return str(deployment["spec"]["template"]["spec"].get("serviceAccountName") or "default")


def _is_granted(install: Install, account: str, right: Right) -> bool:
    """Asks the API server whether one of podshaper's accounts has a right. Such a review is not stored."""
    groups = ["system:serviceaccounts", f"system:serviceaccounts:{install.namespace}", "system:authenticated"]
    subject = {"user": f"system:serviceaccount:{install.namespace}:{account}", "groups": groups}
    attributes = {
        "verb": right.verb,
        "group": right.resource.api_version.rpartition("/")[0],
        "resource": right.resource.plural,
        "subresource": right.subresource,
        "namespace": install.namespace if right.is_own else "",
        "name": right.name,
    }
    review = {"spec": subject | {"resourceAttributes": attributes}}
    return bool(install.client.create(paths.ACCESS_REVIEWS.path(), review)["status"]["allowed"])


def check_team_rights(install: Install) -> CheckResult:
    """Checks that the webhook may read the teams' policies, without which it ignores them."""
    needed = _Switch(_READ_TEAMS, "teamPolicies cannot work", _TURN_ON_TEAMS, broken)
    copies = _Switch(_COPIES, _NO_LAST_GOOD, _TURN_ON_TEAMS)
    return _check_webhooks_rights(install, "teams", "the teams' policies", needed, copies)


def check_guards(install: Install) -> CheckResult:
    """Checks that the webhook may read the kinds that it can start without, but is not harmless without."""
    kinds = (kind.resource for kind in FACT_KINDS.values() if kind.is_dispensable)
    rights = tuple(Right(verb, resource) for resource in kinds for verb in ("list", "watch"))
    effect = "a raise may mislead an autoscaler, or a rule may send a pod away from its volume"
    needed = _Switch(rights, effect, REAPPLY)
    return _check_webhooks_rights(install, "guards", "autoscalers and volumes", needed)


def _check_webhooks_rights(install: Install, link: str, what: str, *switches: _Switch) -> CheckResult:
    account = _account_of(install.deployment)
    for needed in switches:
        try:
            lacking = [each for each in needed.rights if not _is_granted(install, account, each)]
        except Forbidden:
            return unchecked(link, "you may not create SubjectAccessReviews")
        if lacking:
            where = "" if lacking[0].is_own else " in all namespaces"
            text = f"{account} may not {', '.join(map(str, lacking))}{where}, so {needed.effect}"
            return needed.result(link, text, needed.fix)
    return ok(link, f"{account} may read {what}")


def _check_rights(install: Install, policy: Policy | None, deployment: Json) -> CheckResult:
    account = _account_of(deployment)
    is_granted = partial(_is_granted, install, account)
    try:
        lacking = [each for each in RIGHTS if not is_granted(each)]
        switches = _switches(policy, has_agents=bool(install.flag("--agent-namespace"))) if policy else ()
        off = [(each, [right for right in each.rights if not is_granted(right)]) for each in switches]
    except Forbidden:
        return unchecked(_RIGHTS, "you may not create SubjectAccessReviews")
    if lacking:
        return broken(_RIGHTS, f"{account} may not {', '.join(map(str, lacking))}", REAPPLY)
    for switch, rights in off:
        if rights:
            text = f"{account} may not {', '.join(map(str, rights))}, so {switch.effect}"
            return switch.result(_RIGHTS, text, switch.fix)
    return ok(_RIGHTS, f"{account} may do what the controller needs")
