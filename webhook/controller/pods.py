"""This module reads pods as the watch delivers them, and reduces each to the small record that is kept."""

import math
from datetime import datetime
from functools import lru_cache
from typing import TypeVar

import msgspec
from msgspec import Struct

from webhook.budget import OverBudget
from webhook.cluster.client import Client
from webhook.controller.outline import outline_of
from webhook.kube import batch, contract, engines, paths
from webhook.kube.names import LONGEST_NAME
from webhook.kube.paths import Key
from webhook.kube.pod import Metadata, Named, Owner, Pod, Resources, View
from webhook.kube.quantity import QuantityError
from webhook.kube.resources import PodRequests, pod_requests
from webhook.kube.status import ContainerStatus, unix_time
from webhook.kube.usage import Usage
from webhook.kube.workload import app_of, workload_of

T = TypeVar("T")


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
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    managed_fields: tuple[_ManagedFields, ...] = ()


class LivePod(Pod, frozen=True):
    """A live pod is one that the API server has stored, so it has a uid, an age and a status."""

    metadata: _LiveMetadata
    status: _Status = _Status()

    @property
    def key(self) -> Key:
        return Key(self.metadata.namespace, self.metadata.name)

    @property
    def born(self) -> int:
        """Returns when the pod was created, in Unix seconds."""
        return unix_time(self.metadata.creation_timestamp)

    @property
    def is_finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def is_stopped(self) -> bool:
        """Says whether the pod is being ended from outside, as by a deletion, an eviction or its deadline."""
        return bool(
            self.metadata.deletion_timestamp or self.status.reason or self.condition("DisruptionTarget")
        )

    @property
    def owners(self) -> list[Owner]:
        """Returns the owners that could exist. The API server lets a reference to one be of any length."""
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
        """Returns when the pod was last resized in place, in Unix seconds, or zero if it never was.

        Only its managed fields tell. If they are gone, a pod whose spec has changed gives infinity.
        """
        managed = self.metadata.managed_fields
        if not managed and self.metadata.generation > 1:
            return math.inf
        return max((unix_time(each.time) for each in managed if each.subresource == "resize"), default=0)

    @property
    def pending_resize(self) -> str:
        """Returns `Deferred` or `Infeasible` while the kubelet has not made a resize for that reason."""
        condition = self.condition("PodResizePending")
        reason = condition.reason if condition else self.status.resize
        return reason if reason in ("Deferred", "Infeasible") else ""

    @property
    def unscheduled(self) -> PodCondition | None:
        """Returns the condition that says why the pod has no node, if it has one."""
        return next(
            (
                each
                for each in self.status.conditions
                if (each.type, each.status) == ("PodScheduled", "False")
            ),
            None,
        )

    def condition(self, kind: str) -> PodCondition | None:
        """Returns the pod's condition of this type, if that holds."""
        return next(
            (each for each in self.status.conditions if (each.type, each.status) == (kind, "True")), None
        )


def read_pod(client: Client, key: Key) -> LivePod | None:
    """Returns a pod as it is now, if it exists. The controller may list pods, but not get them."""
    for found in client.list(paths.PODS.path(key.namespace), {"fieldSelector": f"metadata.name={key.name}"}):
        return msgspec.convert(found, LivePod)
    return None


class HeldPod(Struct, frozen=True, gc=False):
    """This is what is kept of a pod while it waits behind podshaper's scheduling gate."""

    uid: str
    born: int
    pod: bytes  # This is its outline, by which to ask the policy of the day for its cap.


class PodRecord(Struct, frozen=True, gc=False):
    """There is one record for each unfinished pod in the cluster, so it is small and its text is shared."""

    workload: str = ""
    daemon_node: str = ""  # the node of a DaemonSet's pod
    memory: int = 0
    cpu: int = 0
    is_running: bool = False
    queue: str = ""
    app: str = ""
    executor: int = 0  # a Spark executor's number
    held: HeldPod | None = None
    details: tuple[object, ...] = ()
    profile: str = ""  # a Spark executor's resource profile
    app_name: str = ""  # a Spark app's name
    node: str = ""
    is_leaving: bool = False  # It is being deleted.

    def detail(self, kind: type[T]) -> T | None:
        """Returns what a duty has asked to keep of this pod, which is found by its type."""
        return next((each for each in self.details if isinstance(each, kind)), None) if self.details else None

    def usage(self) -> Usage:
        is_held = self.held is not None
        return Usage(
            self.memory, self.cpu, int(self.is_running), int(not (self.is_running or is_held)), int(is_held)
        )


def record_of(pod: LivePod, details: tuple[object, ...]) -> PodRecord:
    metadata, spec, labels = pod.metadata, pod.spec, pod.metadata.labels or {}
    try:
        requests = pod_requests(pod)
    except (QuantityError, OverBudget):  # It asks for more than any node has, or has thousands of containers.
        requests = PodRequests(0, 0)
    is_daemon = any(owner.kind == "DaemonSet" for owner in metadata.owner_references)
    is_held = Named(contract.GATE) in (spec.scheduling_gates or ())
    workload = workload_of(metadata) or ""
    return PodRecord(
        workload=_shared(workload),
        daemon_node=_shared(spec.node_name) if is_daemon else "",
        memory=requests.memory,
        cpu=requests.cpu,
        is_running=pod.status.phase == "Running" and not is_held,
        queue=_shared(batch.queue_of(metadata)),
        app=_shared(app_of(metadata, workload)[:LONGEST_NAME]),
        executor=engines.executor_number(labels),
        held=HeldPod(metadata.uid, pod.born, outline_of(pod)) if is_held else None,
        details=details,
        profile=_shared(labels.get(engines.SPARK_PROFILE, "0")),
        app_name=_shared(engines.spark_app_name(labels, metadata.name) or "")
        if engines.SPARK_APP in labels
        else "",
        node=_shared(spec.node_name),
        is_leaving=metadata.deletion_timestamp is not None,
    )


@lru_cache(maxsize=16_384)
def _shared(text: str) -> str:
    """Returns one copy of a text for all records. Python 3.12 would never free what `sys.intern` returns."""
    return text
