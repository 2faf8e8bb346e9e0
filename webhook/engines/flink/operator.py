"""Works out the pods of a FlinkDeployment, as Apache's Flink operator and Flink make them."""

import math
from collections.abc import Iterator
from typing import Any

from msgspec import field

from webhook.documents.objects import ManifestObject
from webhook.documents.reading import read_view
from webhook.engines import operators
from webhook.engines.flink import labels as flink
from webhook.engines.flink import memory as flink_memory
from webhook.engines.flink.heap import MAIN_CONTAINER, SLOTS, native_task_manager
from webhook.engines.operators import MadePod, PodTemplate, Scalar, Settings, as_text, filled, first_of, under
from webhook.kube.pod import Json, Resources, View
from webhook.kube.quantity import MIB, format_bytes, parse_bytes, parse_quantity

_FIELDS = {flink.JOBMANAGER: "jobManager", flink.TASKMANAGER: "taskManager"}
_VARIABLES = {
    flink.JOBMANAGER: "containerized.master.env.",
    flink.TASKMANAGER: "containerized.taskmanager.env.",
}
_MERGES_BY_NAME = "kubernetes.operator.pod-template.merge-arrays-by-name"


class _OldResource(View, frozen=True):
    cpu: Scalar | None = None
    memory: Scalar | None = None
    ephemeral_storage: Scalar | None = None


class _Role(View, frozen=True):
    resources: Resources = field(default_factory=Resources)
    resource: _OldResource = _OldResource()
    replicas: int | None = None
    pod_template: PodTemplate = field(default_factory=PodTemplate)

    @property
    def has_resources(self) -> bool:
        """Whether `resources` has anything, as the operator then ignores `resource`."""
        return bool(self.resources.requests or self.resources.limits)

    @property
    def amounts(self) -> tuple[Settings, Settings]:
        """The requests and the limits that the role states, in either field."""
        if self.has_resources:
            return as_text(self.resources.requests or {}), as_text(self.resources.limits or {})
        storage = as_text(filled({"ephemeral-storage": self.resource.ephemeral_storage}))
        return as_text(filled({"cpu": self.resource.cpu, "memory": self.resource.memory})) | storage, storage


class _Job(View, frozen=True):
    parallelism: int = 0


class _Cluster(View, frozen=True):
    image: str = ""
    mode: str = "native"
    service_account: str = ""
    flink_configuration: Json = field(default_factory=dict)
    pod_template: PodTemplate = field(default_factory=PodTemplate)
    job_manager: _Role = field(default_factory=_Role)
    task_manager: _Role = field(default_factory=_Role)
    job: _Job = _Job()


def pods_of(found: ManifestObject, name: str) -> list[MadePod] | None:
    if (found.group, found.kind) != ("flink.apache.org", "FlinkDeployment"):
        return None
    _, cluster = read_view(found, ("spec",), _Cluster)
    conf = dict(_flattened(cluster.flink_configuration))
    roles = {flink.JOBMANAGER: cluster.job_manager, flink.TASKMANAGER: cluster.task_manager}
    return [_made(name, cluster, role, given, conf | _sizes(role, given)) for role, given in roles.items()]


def _made(name: str, cluster: _Cluster, role: str, given: _Role, conf: Settings) -> MadePod:
    settings = {key: value for key, value in conf.items() if key.startswith(f"{role}.memory.")}
    if not settings:
        lacking = "resources has no memory" if given.has_resources else "resource.memory is not set"
        raise ValueError(f"{_FIELDS[role]}.{lacking}")
    is_worker = role == flink.TASKMANAGER
    is_native_worker = is_worker and cluster.mode == "native"
    memory = (flink_memory.task_manager if is_worker else flink_memory.job_manager)(settings)
    by_name = conf.get(_MERGES_BY_NAME, "").lower() == "true"
    template = _merged(cluster.pod_template.as_pod(), given.pod_template.as_pod(), by_name=by_name)

    image = cluster.image or first_of(conf, "kubernetes.container.image.ref", "kubernetes.container.image")
    own_mains = (
        each for each in operators.containers_in(template["spec"]) if each.get("name") == MAIN_CONTAINER
    )
    start = native_task_manager(memory) if is_native_worker else {"args": [role], "env": []}
    main = {
        "name": MAIN_CONTAINER,
        "image": image or next(own_mains, {}).get("image") or "flink",
        "args": start["args"],
        "env": operators.variables(under(conf, _VARIABLES[role])) + start["env"],
        "resources": _resources(conf, role, given, memory.process // MIB),
    }
    own = {flink.CLUSTER: name, flink.COMPONENT: role, flink.TYPE: f"flink-{cluster.mode}-kubernetes"}
    metadata = {
        "name": f"{name}-{role}",
        "labels": _map(conf, f"kubernetes.{role}.labels") | own,
        "annotations": _map(conf, f"kubernetes.{role}.annotations"),
        "ownerReferences": [{"kind": "Deployment" if is_native_worker else "ReplicaSet", "name": name}],
    }
    account = conf.get(f"kubernetes.{role}.service-account") or cluster.service_account
    spec = {
        "serviceAccountName": account or conf.get("kubernetes.service-account"),
        "nodeSelector": _map(conf, f"kubernetes.{role}.node-selector"),
        "tolerations": _tolerations(conf.get(f"kubernetes.{role}.tolerations", "")),
        "containers": [filled(main)],
    }
    pod = operators.built_on(template, metadata, spec)
    file = {"config.yaml": "\n".join(f"{key}: {value}" for key, value in settings.items())}
    config = (
        None if is_native_worker else operators.mount_config(pod, MAIN_CONTAINER, "/opt/flink/conf", file)
    )
    return MadePod(role, given.replicas or (_task_managers(cluster, conf) if is_worker else 1), pod, config)


def _sizes(role: str, given: _Role) -> Settings:
    """Returns the settings that the operator makes of a role's resources. A limit stands in for a request."""
    requests, limits = given.amounts
    stated, settings = limits | requests, {}
    if text := stated.get("memory"):  # Flink's units come first, so 2048m is 2Gi.
        settings[f"{role}.memory.process.size"] = f"{flink_memory.parse_size(text) or parse_bytes(text)}b"
    if text := stated.get("cpu"):
        settings[f"kubernetes.{role}.cpu.amount"] = text
    for name in {"cpu", "memory"} & requests.keys() & limits.keys():
        if request := parse_quantity(requests[name]):
            factor = float(parse_quantity(limits[name]) / request)
            settings[f"kubernetes.{role}.{name}.limit-factor"] = str(factor)
    return settings


def _resources(conf: Settings, role: str, given: _Role, mebibytes: int) -> Json:
    """Returns the main container's resources: Flink's own CPU and memory, and the role's others."""

    def factor(name: str) -> float:
        return float(conf.get(f"kubernetes.{role}.{name}.limit-factor", 1))

    def amounts(cores: float, memory: int) -> Settings:
        return {"cpu": f"{round(cores * 1000)}m", "memory": format_bytes(memory * MIB)}

    usual = conf.get(SLOTS, "1") if role == flink.TASKMANAGER else "1"
    stated = first_of(conf, f"kubernetes.{role}.cpu.amount", f"kubernetes.{role}.cpu")
    cpu = float(parse_quantity(stated or usual))
    requests, limits = given.amounts
    return {
        "requests": requests | amounts(cpu, mebibytes),
        "limits": limits | amounts(cpu * factor("cpu"), int(mebibytes * factor("memory"))),
    }


def _task_managers(cluster: _Cluster, conf: Settings) -> int:
    overrides = _map(conf, "pipeline.jobvertex-parallelism-overrides") if cluster.mode == "standalone" else {}
    parallelism = max(map(int, overrides.values()), default=0) or cluster.job.parallelism
    return math.ceil((parallelism or int(conf.get("parallelism.default", 1))) / int(conf.get(SLOTS, 1)))


def _merged(common: Any, own: Any, *, by_name: bool) -> Any:
    """Returns a role's template on top of the common one, as the operator merges them.

    Lists merge by position, unless `by_name` is set and all of their items have names.
    """
    if isinstance(common, dict) and isinstance(own, dict):
        return common | {key: _merged(common.get(key), each, by_name=by_name) for key, each in own.items()}
    if not (isinstance(common, list) and isinstance(own, list)):
        return common if own is None else own
    if by_name and all(isinstance(each, dict) and "name" in each for each in common + own):
        named = ({str(each["name"]): each for each in items} for items in (common, own))
        return list(_merged(*named, by_name=by_name).values())
    # Where both have a plain value, as in `args`, the common one stays.
    shared = [
        _merged(first, second, by_name=by_name) if isinstance(first, dict) else first
        for first, second in zip(common, own, strict=False)
    ]
    return shared + common[len(shared) :] + own[len(shared) :]


def _tolerations(text: str) -> list[Json]:
    return [
        {key: int(value) if key == "tolerationSeconds" else value for key, value in pairs.items()}
        for pairs in map(_pairs, text.split(";"))
        if pairs
    ]


def _map(conf: Settings, key: str) -> Settings:
    """Returns a map, which Flink takes as `a:b,c:d` under its key, or as an entry under each longer key."""
    return _pairs(conf.get(key, "")) | under(conf, f"{key}.")


def _pairs(text: str) -> Settings:
    found = (each.partition(":") for each in text.split(","))
    return {key.strip(" '\""): value.strip(" '\"") for key, colon, value in found if colon}


def _flattened(settings: Json, prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        elif isinstance(value, list):
            yield prefix + key, ";".join(map(str, value))
        else:
            yield from as_text({prefix + key: value}).items()
