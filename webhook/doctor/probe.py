"""Proves an install from end to end with a probe, and chooses the namespace to send it to.

A probe is a dry-run pod that podshaper answers, under any policy, with that policy's hash. Its namespace is
chosen by the selector that the API server really uses.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice

from webhook.cluster import ApiError, Forbidden
from webhook.cluster.install import Install
from webhook.doctor.results import CheckResult, broken, logs_of, ok, unchecked
from webhook.formats import contract
from webhook.kube import paths
from webhook.kube.pod import Json
from webhook.kube.quantity import QuantityError, parse_quantity
from webhook.kube.selectors import Expression, expressions, unmet

_NAMESPACE = "namespace"

_NAME_LABEL = "kubernetes.io/metadata.name"
_MOST_TRIED = 5  # One namespace's full quota should not hide a working install.

_PROBE = "probe"

_UNANSWERED = "unanswered"
_SMALL = {"cpu": "1m", "memory": "4Mi"}  # A quota insists on both, and may have little left.


def choose_namespaces(install: Install, wanted: str | None, fallback: str) -> tuple[list[str], CheckResult]:
    """Returns the namespaces to try, in order, and whether they have opted in.

    `fallback` is tried for a caller who names none and may not list namespaces.
    """
    if wanted == install.namespace:  # podshaper never shapes its own pods.
        wanted = None
    with suppress(Forbidden):
        return _check_namespace(install, wanted) if wanted else _find_namespaces(install)
    if not wanted and fallback == install.namespace:
        return [], unchecked(_NAMESPACE, "you may not list namespaces; name one with --namespace")
    name = wanted or fallback
    return [name], unchecked(_NAMESPACE, f"you may not read namespaces, so {name} is taken to have opted in")


def _selector(install: Install) -> Json:
    """Returns the webhook's namespaceSelector or, if the configuration is hidden, the default one."""
    if not install.webhook:
        return {"matchLabels": {contract.ENABLED: "true"}}
    return dict(install.webhook.get("namespaceSelector", {}))


def _check_namespace(install: Install, name: str) -> tuple[list[str], CheckResult]:
    found = install.client.get_or_none(paths.NAMESPACES.path(name=name))
    if found is None:
        fix = "give --namespace one that does, or leave it out"
        return [], broken(_NAMESPACE, f"{name} does not exist", fix)
    lacking = unmet(_selector(install), found["metadata"].get("labels", {}))
    if not install.webhook:
        text = f"the selector is hidden; {name} {'lacks' if lacking else 'has'} {contract.ENABLED}=true"
        return [name], unchecked(_NAMESPACE, text)
    if not lacking:
        return [name], ok(_NAMESPACE, f"{name} has opted in")
    if any(key == _NAME_LABEL for key, _, _ in lacking):
        fix = f"try another, or change the namespaceSelector of {install.configuration}"
        return [], broken(_NAMESPACE, f"{name} is excluded by name", fix)
    return [], broken(_NAMESPACE, f"{name} has not opted in", _label_command(name, lacking))


def _find_namespaces(install: Install) -> tuple[list[str], CheckResult]:
    selector = _selector(install)
    opted_in = (
        each["metadata"]["name"]
        for each in install.client.list(paths.NAMESPACES.path())
        if not unmet(selector, each["metadata"].get("labels", {}))
        and "deletionTimestamp" not in each["metadata"]
    )
    if names := list(islice(opted_in, _MOST_TRIED)):
        return names, ok(_NAMESPACE, f"opted in: {', '.join(names)}{', ...' if next(opted_in, None) else ''}")
    if not install.webhook:
        return [], unchecked(_NAMESPACE, f"the selector is hidden, and none has {contract.ENABLED}=true")
    positive = (each for each in expressions(selector) if each[1] in ("In", "Exists"))
    needed = [each for each in positive if each[0] != _NAME_LABEL]
    fix = _label_command("NAME", needed) if needed else f"widen the selector of {install.configuration}"
    return [], broken(_NAMESPACE, "no namespace has opted in", fix)


def _label_command(namespace: str, lacking: list[Expression]) -> str:
    """Returns the kubectl command that makes a namespace meet the expressions that it fails."""
    edits = [
        f"{key}={next(iter(values), 'true')}" if operator in ("In", "Exists") else f"{key}-"
        for key, operator, values in lacking
    ]
    return f"`kubectl label --overwrite namespace {namespace} {' '.join(edits)}`"


@dataclass(frozen=True)
class ProbeResult:
    """What came of a probe. If podshaper answered, `hash` is that of the policy in force."""

    result: CheckResult
    namespace: str = ""
    hash: str = ""
    is_unanswered: bool = False  # If so, the fault lies between the API server and podshaper.


def send_probe(install: Install, namespaces: list[str]) -> ProbeResult:
    """Tries each namespace in turn, and returns the result from the first that does not refuse the pod."""
    refusals: list[tuple[str, ApiError]] = []
    for namespace in namespaces:
        # Without resources, the pod takes the defaults of LimitRanges that we may be unable to read.
        for resources in (_smallest_resources(install, namespace), {}):
            try:
                return _attempt(install, namespace, resources)
            except ApiError as error:
                if error.status == 401:
                    raise
                if not _is_denied_by_rbac(error):
                    refusals.append((namespace, error))
    if refusals:
        namespace, refusal = refusals[0]
        fix = "clear that obstacle, or try another namespace with --namespace"
        text = f"{namespace} refuses the dry-run pod, so podshaper's answer cannot be seen"
        return ProbeResult(broken(_PROBE, text, fix, refusal.message))
    if namespaces:
        text = f"you may not create pods, even as a dry run, in {', '.join(namespaces)}"
        return ProbeResult(unchecked(_PROBE, text))
    return ProbeResult(unchecked(_PROBE, "there is no namespace to try"))


def _attempt(install: Install, namespace: str, resources: dict[str, str]) -> ProbeResult:
    """Sends one probe. Any refusal but a failed call to podshaper raises ApiError."""
    path = paths.PODS.path(namespace)
    try:
        pod = install.client.create(path, _probe_pod(install, resources), {"dryRun": "All"})
    except ApiError as error:
        name = re.escape(install.webhook["name"]) if install.webhook else r"[^ ]*podshaper\.io"
        if not re.search(f'failed calling webhook "{name}"', error.message):
            raise
        return _unanswered(install, f"the call fails, so pods in {namespace} are refused", error.message)
    answer = pod["metadata"].get("annotations", {}).get(contract.PROBE, _UNANSWERED)
    if answer == _UNANSWERED:
        return _unanswered(install, f"no answer from podshaper, so pods in {namespace} are created unshaped")
    text = f"a dry-run pod in {namespace} was answered under policy {answer}"
    return ProbeResult(ok(_PROBE, text), namespace, answer)


def _unanswered(install: Install, text: str, *details: str) -> ProbeResult:
    if install.webhook.get("matchConditions"):
        details += ("the webhook has matchConditions, which may leave the probe out",)
    fix = (
        "let the control plane reach podshaper's port (firewall, NetworkPolicy), "
        f"and read {logs_of(install)}; "
        'the API server logs the cause as "Failed calling webhook"'
    )
    return ProbeResult(broken(_PROBE, text, fix, *details), is_unanswered=True)


def _is_denied_by_rbac(error: ApiError) -> bool:
    """Says whether the caller may not create pods. Quotas and Pod Security answer 403 as well."""
    return isinstance(error, Forbidden) and 'cannot create resource "pods"' in error.message


def _smallest_resources(install: Install, namespace: str) -> dict[str, str]:
    """Returns the least CPU and memory that the namespace's LimitRanges let the probe ask for."""
    try:
        ranges = list(install.client.list(paths.LIMIT_RANGES.path(namespace)))
    except ApiError:
        return _SMALL
    limits = [limit for each in ranges for limit in each["spec"].get("limits") or ()]
    resources = dict(_SMALL)
    for limit in limits:
        if limit["type"] in ("Container", "Pod"):
            for name, least in limit.get("min", {}).items():
                resources[name] = max(resources.get(name, least), least, key=_size)
    return resources


def _size(quantity: str) -> Fraction:
    try:
        return parse_quantity(quantity)
    except QuantityError:  # A LimitRange may hold a negative minimum.
        return Fraction(0)


def _probe_pod(install: Install, resources: dict[str, str]) -> Json:
    """Returns a pod that meets the restricted Pod Security profile and the webhook's objectSelector."""
    labels = {
        key: next(iter(values), "true")
        for key, operator, values in expressions(install.webhook.get("objectSelector", {}))
        if operator in ("In", "Exists")
    }
    container = {
        "name": "probe",
        "image": "podshaper-probe:never-pulled",
        "resources": {"requests": resources, "limits": resources},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
            "runAsNonRoot": True,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    annotations = {contract.PROBE: _UNANSWERED}
    metadata = {"generateName": "podshaper-doctor-", "labels": labels, "annotations": annotations}
    return {"metadata": metadata, "spec": {"automountServiceAccountToken": False, "containers": [container]}}
