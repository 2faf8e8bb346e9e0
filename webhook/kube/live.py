"""A pod as the API server has stored it, with its age and its status."""

import math
from datetime import datetime

import msgspec

from webhook.kube.names import LONGEST_NAME
from webhook.kube.paths import Key
from webhook.kube.pod import Metadata, Owner, Pod, Resources, View
from webhook.kube.status import ContainerStatus, unix_time


class PodCondition(View, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class _Status(View, frozen=True):
    phase: str = ""
    reason: str = ""
    message: str = ""
    start_time: datetime | None = None
    pod_ip: str = msgspec.field(default="", name="podIP")
    conditions: tuple[PodCondition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resources: Resources | None = None  # the pod's own, as the kubelet has applied them
    resize: str = ""  # Before Kubernetes 1.33, this stands in place of a condition.


class _ManagedFields(View, frozen=True):
    subresource: str = ""
    time: datetime | None = None


class _LiveMetadata(Metadata, frozen=True):
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    managed_fields: tuple[_ManagedFields, ...] = ()


class LivePod(Pod, frozen=True):
    metadata: _LiveMetadata
    status: _Status = _Status()

    @property
    def key(self) -> Key:
        return Key(self.metadata.namespace, self.metadata.name)

    @property
    def born(self) -> int:
        """When the pod was created, in Unix seconds."""
        return unix_time(self.metadata.creation_timestamp)

    @property
    def is_finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def is_stopped(self) -> bool:
        """Whether the pod is being ended from outside, as by a deletion, an eviction or its deadline."""
        return bool(
            self.metadata.deletion_timestamp or self.status.reason or self.condition("DisruptionTarget")
        )

    @property
    def owners(self) -> list[Owner]:
        """The owners that could exist. The API server lets a reference to one be of any length."""
        return [
            each
            for each in self.metadata.owner_references
            if max(map(len, (each.kind, each.name, each.api_version, each.uid))) <= LONGEST_NAME
        ]

    @property
    def container_statuses(self) -> tuple[ContainerStatus, ...]:
        return self.status.init_container_statuses + self.status.container_statuses

    @property
    def resized_at(self) -> float:
        """When the pod was last resized in place, in Unix seconds, or zero if it never was.

        Only its managed fields tell. If they are gone, a pod whose spec has changed gives infinity.
        """
        managed = self.metadata.managed_fields
        if not managed and self.metadata.generation > 1:
            return math.inf
        return max((unix_time(each.time) for each in managed if each.subresource == "resize"), default=0)

    @property
    def pending_resize(self) -> str:
        """`Deferred` or `Infeasible` while the kubelet has not made a resize for that reason."""
        condition = self.condition("PodResizePending")
        reason = condition.reason if condition else self.status.resize
        return reason if reason in ("Deferred", "Infeasible") else ""

    @property
    def unscheduled(self) -> PodCondition | None:
        """Any condition that says why the pod has no node."""
        return self.condition("PodScheduled", "False")

    def condition(self, kind: str, status: str = "True") -> PodCondition | None:
        conditions = self.status.conditions
        return next((each for each in conditions if (each.type, each.status) == (kind, status)), None)
