"""Reads pods as the watch delivers them, and reduces each to the small record that is kept."""

from functools import lru_cache
from typing import TypeVar

import msgspec
from msgspec import Struct

from webhook.budget import OverBudget
from webhook.cluster.client import Client
from webhook.controller.outline import outline_of
from webhook.engines.spark import labels as spark
from webhook.engines.workload import app_of, workload_of
from webhook.formats import batch, contract
from webhook.formats.usage import Usage
from webhook.kube import paths
from webhook.kube.live import LivePod
from webhook.kube.names import LONGEST_NAME
from webhook.kube.paths import Key
from webhook.kube.pod import Named
from webhook.kube.quantity import QuantityError
from webhook.kube.resources import PodRequests, pod_requests

T = TypeVar("T")


def read_pod(client: Client, key: Key) -> LivePod | None:
    """Returns a pod as it is now, if it exists. The controller may list pods, but not get them."""
    for found in client.list(paths.PODS.path(key.namespace), {"fieldSelector": f"metadata.name={key.name}"}):
        return msgspec.convert(found, LivePod)
    return None


class HeldPod(Struct, frozen=True, gc=False):
    """What is kept of a pod while it waits behind podshaper's scheduling gate."""

    uid: str
    born: int
    pod: bytes  # its outline, by which to ask the policy of the day for its cap


class PodRecord(Struct, frozen=True, gc=False):
    """What is kept of every unfinished pod in the cluster, so it is small and its text is shared."""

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
        is_pending = not (self.is_running or is_held)
        return Usage(self.memory, self.cpu, int(self.is_running), int(is_pending), int(is_held))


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
        executor=spark.executor_number(labels),
        held=HeldPod(metadata.uid, pod.born, outline_of(pod)) if is_held else None,
        details=details,
        profile=_shared(labels.get(spark.PROFILE, "0")),
        app_name=_shared(spark.app_name(labels, metadata.name) or "") if spark.APP in labels else "",
        node=_shared(spec.node_name),
        is_leaving=metadata.deletion_timestamp is not None,
    )


@lru_cache(maxsize=16_384)
def _shared(text: str) -> str:
    """Returns one copy of a text for all records. Python 3.12 would never free what `sys.intern` returns."""
    return text
