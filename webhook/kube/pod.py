"""The fields of a pod that podshaper reads.

Nothing is ever encoded from these types into a patch, so fields that they leave out, including those of newer
Kubernetes versions, cannot be lost.
"""

from typing import Any

from msgspec import Struct

Json = dict[str, Any]


class View(Struct, frozen=True, gc=False, rename="camel", omit_defaults=True):
    """The base of the types that are decoded from the API server's JSON."""


class Named(View, frozen=True):
    name: str = ""


class KeyRef(View, frozen=True):
    name: str = ""
    key: str = ""


class ResourceFieldRef(View, frozen=True):
    resource: str = ""
    container_name: str = ""


class EnvSource(View, frozen=True):
    resource_field_ref: ResourceFieldRef | None = None
    config_map_key_ref: KeyRef | None = None


class EnvFrom(View, frozen=True):
    """A source without a ConfigMap is a Secret, whose name is of no use to us."""

    prefix: str = ""
    config_map_ref: Named | None = None


class VolumeMount(View, frozen=True):
    name: str = ""
    mount_path: str = ""
    sub_path: str = ""


class EnvVar(View, frozen=True):
    name: str = ""
    value: str = ""
    value_from: EnvSource | None = None


class Port(View, frozen=True):
    host_port: int = 0
    name: str = ""
    container_port: int = 0


class Resources(View, frozen=True):
    requests: dict[str, str | float] | None = None
    limits: dict[str, str | float] | None = None


class ResizePolicy(View, frozen=True):
    resource_name: str = ""
    restart_policy: str = ""


class Exec(View, frozen=True):
    command: tuple[str, ...] = ()


class Handler(View, frozen=True):
    """A probe or a lifecycle hook, of which only the command matters."""

    exec: Exec | None = None


class Lifecycle(View, frozen=True):
    post_start: Handler | None = None
    pre_stop: Handler | None = None


class Container(View, frozen=True):
    name: str = ""
    image: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: tuple[EnvVar, ...] = ()
    env_from: tuple[EnvFrom, ...] = ()
    resources: Resources | None = None
    restart_policy: str = ""
    volume_mounts: tuple[VolumeMount, ...] = ()
    ports: tuple[Port, ...] = ()
    resize_policy: tuple[ResizePolicy, ...] = ()
    startup_probe: Handler | None = None
    liveness_probe: Handler | None = None
    readiness_probe: Handler | None = None
    lifecycle: Lifecycle | None = None
    termination_message_path: str = "/dev/termination-log"
    termination_message_policy: str = ""

    @property
    def variables(self) -> dict[str, EnvVar]:
        """The last entry of each name in `env`."""
        return {entry.name: entry for entry in self.env}

    def mentions(self, text: str) -> bool:
        """Says whether its command, arguments or variables hold a text."""
        return any(text in each for each in (*self.command, *self.args, *(one.value for one in self.env)))

    @property
    def handler_commands(self) -> list[tuple[str, ...]]:
        """The commands of its probes and hooks."""
        hooks = (self.lifecycle.post_start, self.lifecycle.pre_stop) if self.lifecycle else ()
        handlers = self.startup_probe, self.liveness_probe, self.readiness_probe, *hooks
        return [each.exec.command for each in handlers if each and each.exec and each.exec.command]


class Toleration(View, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None


class KeyToPath(View, frozen=True):
    key: str = ""
    path: str = ""


class FileSource(View, frozen=True):
    name: str = ""
    items: tuple[KeyToPath, ...] = ()


class Projection(View, frozen=True):
    config_map: FileSource | None = None
    secret: View | None = None


class Projected(View, frozen=True):
    sources: tuple[Projection, ...] = ()


class ClaimSource(View, frozen=True):
    claim_name: str = ""


class EmptyDir(View, frozen=True):
    medium: str = ""
    size_limit: str | float | None = None


class Volume(View, frozen=True):
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: View | None = None
    name: str = ""
    config_map: FileSource | None = None
    secret: View | None = None
    projected: Projected | None = None
    empty_dir: EmptyDir | None = None


class PodSpec(View, frozen=True):
    """Where a patch may have to create a field, its absence is None and not an empty value."""

    containers: tuple[Container, ...] | None = None
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: dict[str, str | float] | None = None
    volumes: tuple[Volume, ...] = ()
    service_account_name: str = ""
    runtime_class_name: str = ""
    priority_class_name: str = ""
    active_deadline_seconds: int | None = None
    scheduler_name: str = ""
    node_name: str = ""
    node_selector: dict[str, str] | None = None
    tolerations: tuple[Toleration, ...] | None = None
    affinity: Json | None = None
    topology_spread_constraints: tuple[Json, ...] | None = None
    scheduling_gates: tuple[Named, ...] | None = None
    resource_claims: tuple[View, ...] = ()
    host_network: bool = False
    os: Named | None = None
    restart_policy: str = ""


class Owner(View, frozen=True):
    kind: str = ""
    name: str = ""
    api_version: str = ""
    uid: str = ""
    controller: bool | None = None


class Metadata(View, frozen=True):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    owner_references: tuple[Owner, ...] = ()
    uid: str = ""  # A pod gets this only when it is stored, after admission.


class Pod(View, frozen=True):
    metadata: Metadata
    spec: PodSpec

    @property
    def containers(self) -> tuple[Container, ...]:
        """The init containers, and then the others."""
        return self.spec.init_containers + (self.spec.containers or ())


DEFAULT_TOLERATIONS = tuple(
    Toleration(f"node.kubernetes.io/{name}", "Exists", "", "NoExecute", 300)
    for name in ("not-ready", "unreachable")
)
"""The API server gives these to a pod that has none for their taints, before any webhook is called."""
