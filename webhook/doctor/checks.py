"""Checks the links of an install, in the order in which a pod's creation depends on them.

Those of the webhook configuration, the Service, its replicas and the policy are here too.
"""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from urllib.parse import urlsplit

from webhook.cluster import ApiError, ClusterError, Forbidden, NotFound
from webhook.cluster.client import Client
from webhook.cluster.install import Install
from webhook.doctor.agents import check_agents
from webhook.doctor.controller import check_controller, check_guards, check_team_rights
from webhook.doctor.neighbours import check_neighbours
from webhook.doctor.probe import ProbeResult, choose_namespaces, send_probe
from webhook.doctor.results import REAPPLY, CheckResult, broken, logs_of, ok, unchecked, warning
from webhook.doctor.trust import Address, check_trust
from webhook.formats import contract
from webhook.kube import paths
from webhook.policy import Policy, PolicyError
from webhook.policy.load import files_in, parse_files, unread_entries

_MOST_DETAILS = 5

_MOST_ERRORS = 10
_SETTLE_SECONDS = 2  # An edit may take this long to come into force.


def run_checks(
    client: Client, configuration: str, namespace: str | None, fallback: str
) -> Iterator[CheckResult]:
    """Yields the result for each link as soon as it is known.

    `namespace` is the one to send the probe to. `fallback` stands in if none is given or can be listed.
    """
    try:
        version = client.get("/version").get("gitVersion", "an unknown version")
        yield ok("cluster", f"{client.host} runs {version}")
        install, result = check_configuration(client, configuration)
        yield result
        if not result.is_broken:
            yield from _check_links(install, namespace, fallback)
    except ClusterError as error:
        is_unknown = isinstance(error, ApiError) and error.status == 401
        fix = "log in again" if is_unknown else "check --kubeconfig and --context with `kubectl version`"
        yield broken("cluster", str(error), fix)


def _check_links(install: Install, wanted: str | None, fallback: str) -> Iterator[CheckResult]:
    """Yields the results for the links that come after the webhook configuration."""
    address, service = check_service(install)
    yield service
    # The probe is sent before it is reported, because its answer outranks what the other checks infer.
    namespaces, opted_in = choose_namespaces(install, wanted, fallback)
    probe = send_probe(install, namespaces)

    causes = [*check_trust(install, address, datetime.now(UTC), is_answering=bool(probe.hash))]
    if probe.is_unanswered and not address and not service.is_broken:
        causes.insert(0, check_replicas(install))
    yield from causes
    yield opted_in
    policy, result = check_policy(install, probe)
    yield result

    if probe.is_unanswered and any(each.is_broken for each in (service, *causes)):
        yield replace(probe.result, fix="mend the first broken link above")
    elif probe.is_unanswered and opted_in.status != "ok":
        yield replace(probe.result, fix=f"see that the namespace has opted in; then {probe.result.fix}")
    else:
        yield probe.result
    if install.deployment:
        yield check_guards(install)
    if policy and policy.team_namespaces and install.deployment:
        yield check_team_rights(install)
    yield from check_neighbours(install, policy)
    yield from check_controller(install, policy)
    yield from check_agents(install)


def check_configuration(client: Client, name: str) -> tuple[Install, CheckResult]:
    """Checks the webhook configuration, and returns the install that it points at or the default one."""
    link, assumed = "configuration", Install(client, configuration=name)
    try:
        install = Install.find(client, name)
    except Forbidden:
        return assumed, unchecked(link, f"you may not read the MutatingWebhookConfiguration {name}")
    except NotFound:
        fix = "install it as docs/getting-started.md says, or check --context"
        return assumed, broken(link, f"not installed: there is no MutatingWebhookConfiguration {name}", fix)
    if not install.webhook:
        return install, broken(link, f"no webhook in {name} is called when a pod is created", REAPPLY)
    return install, ok(link, f"{name}, failurePolicy {install.webhook['failurePolicy']}")


def check_service(install: Install) -> tuple[Address | None, CheckResult]:
    """Checks the Service, and also returns the address of a webhook that runs outside the cluster."""
    link, name = "service", f"{install.namespace}/{install.service}"
    if url := install.client_config.get("url"):
        parts = urlsplit(url)
        return (str(parts.hostname), parts.port or 443), ok(link, f"none: the API server calls {url}")
    if not install.webhook:
        return None, unchecked(link, "the configuration that names it is hidden")
    try:
        service = install.read(paths.SERVICES, install.service)
    except Forbidden:
        return None, unchecked(link, f"you may not read the Service {name}")
    if service is None:
        return None, broken(link, f"the Service {name} does not exist", REAPPLY)
    if host := service["spec"].get("externalName"):
        return (host, install.port), ok(link, f"{name} points at {host}:{install.port}")
    if install.port not in [each["port"] for each in service["spec"].get("ports", ())]:
        return None, broken(link, f"{name} lacks port {install.port}, which the API server calls", REAPPLY)
    return None, ok(link, f"{name}, port {install.port}")


def check_replicas(install: Install) -> CheckResult:
    """Checks that the Service has a ready endpoint. It is called only to explain an unanswered probe."""
    link = "replicas"
    slices = paths.ENDPOINT_SLICES.path(install.namespace)
    selector = {"labelSelector": f"kubernetes.io/service-name={install.service}"}
    try:
        found = list(install.client.list(slices, selector))
    except Forbidden:
        return unchecked(link, f"you may not list EndpointSlices in {install.namespace}")
    endpoints = [endpoint for each in found for endpoint in each.get("endpoints") or ()]
    if ready := sum(each.get("conditions", {}).get("ready", True) for each in endpoints):
        return ok(link, f"{ready} of {len(endpoints)} endpoints are ready")
    fix = f"see why with `kubectl -n {install.namespace} describe pods` and {logs_of(install)}"
    if install.deployment and not install.deployment["spec"].get("replicas"):
        fix = f"`kubectl -n {install.namespace} scale deploy/{install.service} --replicas=2`"
    details = _deployment_problems(install)[:_MOST_DETAILS]
    return broken(link, "every replica is down: no endpoint is ready", fix, *details)


def _deployment_problems(install: Install) -> list[str]:
    """Returns what the Deployment and its pods say about why no replica is ready."""
    if not install.deployment:
        return []
    spec, status = install.deployment["spec"], install.deployment.get("status", {})
    ready = status.get("readyReplicas", 0)
    problems = [f"the Deployment has {ready} of {spec.get('replicas')} replicas ready"]
    for condition in status.get("conditions", ()):
        if (condition["status"] == "True") == (condition["type"] == "ReplicaFailure"):
            problems.append(f"{condition.get('reason')}: {condition.get('message')}")
    labels = ",".join(f"{key}={value}" for key, value in spec["selector"].get("matchLabels", {}).items())
    with suppress(ApiError):
        for pod in install.client.list(paths.PODS.path(install.namespace), {"labelSelector": labels}):
            for container in pod.get("status", {}).get("containerStatuses", ()):
                if waiting := container.get("state", {}).get("waiting"):
                    problems.append(f"{pod['metadata']['name']} is waiting: {waiting.get('reason')}")
    return problems


def check_policy(install: Install, probe: ProbeResult) -> tuple[Policy | None, CheckResult]:
    """Checks that the ConfigMap's policy is valid and in force, and returns it if it is valid."""
    link = "policy"
    configured = install.flag("--policy-configmap")
    name = configured or contract.POLICY_CONFIG_MAP
    try:
        found = install.config_map(name)
    except Forbidden:
        return None, unchecked(link, f"you may not read the ConfigMap {name}")
    if found is None:
        if configured:
            return None, broken(link, f"the ConfigMap {name} does not exist", REAPPLY)
        return None, unchecked(link, f"there is no ConfigMap {name}; the policy may come from a file")

    edit = "correct the policy's file and apply it again; `podshaper check FILE` validates offline"
    if not (files := files_in(found.entries())):
        return None, broken(link, f"the ConfigMap {name} has no entry {contract.POLICY_KEY}", edit)
    try:
        policy = Policy(parse_files(files).document)
    except PolicyError as error:
        kept = f"; the last good one, {probe.hash}, stays in force" if probe.hash else ""
        errors = str(error).splitlines()[:_MOST_ERRORS]
        return None, broken(link, f"the policy in {name} is not valid{kept}", edit, *errors)

    if not probe.hash:
        return policy, ok(link, f"{name} is valid, hash {policy.hash}")
    in_force = probe.hash
    if in_force != policy.hash:
        time.sleep(_SETTLE_SECONDS)
        in_force = send_probe(install, [probe.namespace]).hash or in_force
    if in_force != policy.hash:
        fix = (
            f"look for a failed watch in {logs_of(install)}, check --policy-configmap, "
            "and run the doctor of the same release as the server"
        )
        return policy, broken(link, f"{name} has hash {policy.hash}, but {in_force} is in force", fix)
    text = f"{name} is valid and in force, hash {policy.hash}"
    if unread := unread_entries(found.entries()):
        return policy, warning(link, f"{text}, but {next(iter(unread.values()))}", "rename it, or remove it")
    return policy, ok(link, text)
