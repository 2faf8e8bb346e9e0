"""Checks podshaper's place among the cluster's other webhooks, and its batch schedulers."""

from collections.abc import Iterator

from webhook.cluster import Forbidden
from webhook.cluster.install import Install, takes_new_pods
from webhook.doctor.results import REAPPLY, CheckResult, broken, ok, unchecked, warning
from webhook.formats import batch, contract
from webhook.kube import paths
from webhook.kube.pod import Json
from webhook.policy import Policy

_ORDER = "order"
_KUEUE = "mpod.kb.io"
_VOLCANO = "validatepod.volcano.sh"
_MOST_NAMED = 5

Webhooks = list[tuple[str, Json]]
"""The webhooks that are called for new pods, in order, each with its configuration's name."""


def check_neighbours(install: Install, policy: Policy | None) -> Iterator[CheckResult]:
    """Yields the result for the order of webhooks, and one for each batch scheduler that has limits."""
    schedulers = policy.schedulers if policy else ()
    mutating = _webhooks(install, paths.MUTATING_WEBHOOKS)
    if mutating is None or not install.webhook:
        yield unchecked(_ORDER, "you may not list MutatingWebhookConfigurations")
    else:
        yield _check_order(install, mutating, "kueue" in schedulers)
    if policy and "kueue" in schedulers and mutating is not None:
        yield _check_kueue(policy, mutating)
    if "volcano" in schedulers:
        yield _check_volcano(install)


def _webhooks(install: Install, resource: paths.Resource) -> Webhooks | None:
    """Returns the webhooks of one kind, or None if they are hidden. Configurations run in name order."""
    try:
        found = sorted(install.client.list(resource.path()), key=lambda each: each["metadata"]["name"])
    except Forbidden:
        return None
    return [
        (each["metadata"]["name"], webhook)
        for each in found
        for webhook in each.get("webhooks") or ()
        if takes_new_pods(webhook)
    ]


def _check_order(install: Install, webhooks: Webhooks, uses_kueue: bool) -> CheckResult:
    ours = install.configuration
    kueues = [name for name, webhook in webhooks if webhook["name"] == _KUEUE and name < ours]
    later = [(name, webhook) for name, webhook in webhooks if name > ours]
    if kueues:
        usual = contract.WEBHOOK_CONFIGURATION
        fix = f"name podshaper's configuration so that it sorts first, as {usual} does"
        text = f"Kueue's {kueues[0]} runs before podshaper, and so does not see the queue or size of a pod"
        return (broken if uses_kueue else warning)(_ORDER, text, fix)
    if not later:
        return ok(_ORDER, "no webhook for new pods runs after podshaper")
    listed = _listing(later)
    if install.webhook.get("reinvocationPolicy") != "IfNeeded":
        text = f"podshaper is not called again after {listed}, so it cannot take back what they spoil"
        return broken(_ORDER, text, f"set reinvocationPolicy: IfNeeded, or {REAPPLY}")
    last_word = [each for each in later if each[1].get("reinvocationPolicy") == "IfNeeded"]
    text = f"podshaper looks at each pod again after {listed}"
    return ok(_ORDER, text + (f"; {_listing(last_word)} may then change it once more" if last_word else ""))


def _listing(webhooks: Webhooks) -> str:
    names = list(dict.fromkeys(name for name, _ in webhooks))
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def _check_kueue(policy: Policy, mutating: Webhooks) -> CheckResult:
    if not any(webhook["name"] == _KUEUE for _, webhook in mutating):
        text = f"the policy names Kueue, but its webhook {_KUEUE} is not installed, so no pod is queued"
        return warning("kueue", text, "install Kueue, with `pod` among its integrations")
    limits = (batch.KUEUE_TEMPLATES, *([batch.KUEUE_HELD] if policy.executor_caps else ()))
    return ok("kueue", "its webhook for pods is installed", *limits)


def _check_volcano(install: Install) -> CheckResult:
    if install.client.get_or_none(paths.POD_GROUPS.root) is None:
        text = "the policy names Volcano, but the cluster has no PodGroups, so nothing may schedule its pods"
        return warning("volcano", text, "install Volcano, or take `scheduler: volcano` out of the policy")
    validating = _webhooks(install, paths.VALIDATING_WEBHOOKS)
    if validating is None:
        return unchecked("volcano", "you may not list ValidatingWebhookConfigurations")
    if any(webhook["name"] == _VOLCANO for _, webhook in validating):
        fix = "upgrade Volcano, or take /pods/validate out of its --enabled-admission and delete that webhook"
        return warning("volcano", batch.VOLCANO_GANGS, fix)
    return ok("volcano", f"PodGroups are served, and {_VOLCANO} is off")
