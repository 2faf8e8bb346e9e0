"""Gives a pod the defaults that bear on shaping, as controllers and the API server do before a webhook."""

import msgspec

from webhook.formats import contract
from webhook.kube.facts import Facts, NamespaceFacts
from webhook.kube.owners import ROLLOUT_REVISION
from webhook.kube.pod import DEFAULT_TOLERATIONS, Container, Json, Pod, Resources
from webhook.kube.quantity import format_bytes
from webhook.kube.resources import memory_of, peak, staged

_GENERATED = "0000000000"  # stands for a hash or a uid
_SCHEDULED_MINUTE = 30_000_000  # A CronJob ends the name of each Job with its minute since the epoch.


def from_controller(pod: Json, workload: Json, name: str) -> None:
    """Gives a template's copy the owner, labels and volumes that its controller would."""
    owner_kind, owner_name, labels = _controlled_by(workload["kind"], name)
    metadata = pod["metadata"]
    metadata["ownerReferences"] = [{"kind": owner_kind, "name": owner_name}]
    metadata["labels"] = labels | metadata.get("labels", {})
    if workload["kind"] == "StatefulSet" and workload["spec"].get("volumeClaimTemplates"):
        pod["spec"].setdefault("volumes", []).append({"persistentVolumeClaim": {}})


def _controlled_by(kind: str, name: str) -> tuple[str, str, dict[str, str]]:
    """Returns the kind and name of the owner of a workload's first pod, and the labels that it adds."""
    match kind:
        case "Deployment":
            return "ReplicaSet", f"{name}-{_GENERATED}", {"pod-template-hash": _GENERATED}
        case "Rollout":
            return "ReplicaSet", f"{name}-{_GENERATED}", {ROLLOUT_REVISION: _GENERATED}
        case "DeploymentConfig":
            return "ReplicationController", f"{name}-1", {"deployment": f"{name}-1", "deploymentconfig": name}
        case "CronJob":
            return _controlled_by("Job", f"{name}-{_SCHEDULED_MINUTE}")
        case "Job":
            legacy = {"job-name": name, "controller-uid": _GENERATED}
            return kind, name, legacy | {f"batch.kubernetes.io/{key}": each for key, each in legacy.items()}
        case "DaemonSet":
            return kind, name, {"controller-revision-hash": _GENERATED, "pod-template-generation": "1"}
        case "StatefulSet":
            first = {"statefulset.kubernetes.io/pod-name": f"{name}-0", "apps.kubernetes.io/pod-index": "0"}
            return kind, name, first | {"controller-revision-hash": f"{name}-{_GENERATED}"}
    return kind, name, {}


def from_api_server(pod: Json, view: Pod, namespace: NamespaceFacts, facts: Facts) -> None:
    """Gives a pod the API server's defaults, in place. `view` is the same pod, decoded."""
    spec = pod["spec"]
    if isinstance(account := spec.get("serviceAccount"), str) and not spec.get("serviceAccountName"):
        spec["serviceAccountName"] = account
    _default_containers(pod, namespace)
    _default_pod_request(spec, view)
    enforced = namespace.node_selector | facts.runtime_classes.get(view.spec.runtime_class_name, {})
    if enforced:
        spec["nodeSelector"] = enforced | spec.get("nodeSelector", {})
    own = view.spec.tolerations or ()
    for default in DEFAULT_TOLERATIONS:
        if not any(each.key in (default.key, "") and each.effect in ("NoExecute", "") for each in own):
            spec.setdefault("tolerations", []).append(msgspec.to_builtins(default))


def _default_containers(pod: Json, namespace: NamespaceFacts) -> None:
    """Makes a lone limit the request too, and then fills in the rest as the LimitRanger plugin does."""
    spec, filled, defaults = pod["spec"], [], _range_defaults(namespace)
    for kind, name in (("container", "containers"), ("init container", "initContainers")):
        for container in spec.get(name, ()):
            resources = container.setdefault("resources", {})
            if limits := resources.get("limits"):
                resources["requests"] = limits | resources.get("requests", {})
            for (resource, side), quantity in defaults.items():
                if resource not in resources.setdefault(f"{side}s", {}):
                    resources[f"{side}s"][resource] = quantity
                    filled.append(f"{resource} {side} for {kind} {container.get('name')}")
    if filled:
        note = f"LimitRanger plugin set: {'; '.join(filled)}"
        pod["metadata"].setdefault("annotations", {})[contract.LIMIT_RANGER] = note


def _default_pod_request(spec: Json, view: Pod) -> None:
    """Gives a pod that has pod-level limits its pod-level memory request.

    The request is the containers' sum before LimitRanger, or else the pod's own limit.
    """
    level = spec.get("resources", {})
    if level.get("limits") and "memory" not in level.get("requests", {}):
        summed = peak((stage, _own_request(container)) for stage, container in staged(view))
        if request := format_bytes(summed) if summed else level["limits"].get("memory"):
            level.setdefault("requests", {})["memory"] = request


def _own_request(container: Container) -> int:
    given = container.resources or Resources()
    return memory_of((given.limits or {}) | (given.requests or {}))


def _range_defaults(namespace: NamespaceFacts) -> dict[tuple[str, str], str]:
    """Returns the requests and limits that the namespace's LimitRanges give to a container without them.

    A LimitRange is itself defaulted: its limit from its max, and its request from its limit or its min.
    """
    defaults: dict[tuple[str, str], str] = {}
    for each in (*namespace.ranges, *namespace.cpu_ranges):
        if each.scope == "Container":
            limit = each.default_limit or each.max
            given = {"request": each.default_request or limit or each.min, "limit": limit}
            own = {(each.resource, side): type(each).format(size) for side, size in given.items() if size}
            defaults = own | defaults
    return defaults
