"""Gathers what the `batch` section needs to know of a pod, under a policy that has one."""

from bisect import bisect_left
from collections.abc import Sequence

from msgspec import Struct, field

from webhook.engines.flink import labels as flink
from webhook.engines.spark import labels as spark
from webhook.formats import batch
from webhook.kube.pod import Pod, PodSpec
from webhook.kube.quantity import format_bytes, format_cpu

YUNIKORN_APP_LABELS = (batch.YUNIKORN_APP, "applicationId", spark.APP)

_LABELS = frozenset(
    {spark.ROLE, flink.TYPE, flink.CLUSTER, batch.KUEUE_MANAGED, *batch.QUEUE_LABELS, *YUNIKORN_APP_LABELS}
)


class GangMembers(Struct, frozen=True):
    """Pods of a gang that are alike, as they will be once they are shaped."""

    count: int
    memory: int
    cpu: int
    spec: PodSpec
    labels: dict[str, str]


class BatchJob(Struct, frozen=True, gc=False):
    """A pod's part in a batch job."""

    namespace: str
    labels: dict[str, str]  # those that batch scheduling reads, and all of a driver's
    executor_number: int  # zero for none; see `job_of`
    has_driver: bool  # It is owned by a pod.
    driver_args: tuple[tuple[str, ...], ...]  # of each container, for a Spark driver only
    executors: GangMembers | str | None = None  # of a driver's gang, or why they cannot be reserved
    # The task groups that the pod came with, by name, placed as their pods will be.
    task_groups: dict[str, GangMembers] = field(default_factory=dict)

    @property
    def role(self) -> str:
        return spark.role(self.labels)


def job_of(pod: Pod, namespace: str, caps: Sequence[int]) -> BatchJob:
    """Returns a pod's job. `caps` has the policy's values of maxExecutors, in order.

    An executor's number is moved up to the next cap, or to just past the last. That changes no comparison
    with a cap, and lets a job's executors share a remembered decision.
    """
    labels = pod.metadata.labels or {}
    number = spark.executor_number(labels)
    if number:
        at = bisect_left(caps, number)
        number = caps[at] if at < len(caps) else caps[-1] + 1 if caps else 1
    is_driver = spark.role(labels) == spark.DRIVER
    return BatchJob(
        namespace,
        {key: value for key, value in labels.items() if is_driver or key in _LABELS},
        number,
        "Pod" in [owner.kind for owner in pod.metadata.owner_references],
        tuple(container.args for container in pod.containers) if is_driver else (),
    )


def quantities(memory: int, cpu: int) -> dict[str, str]:
    """Returns memory and CPU as a resource list, without those that are zero."""
    amounts = {"cpu": format_cpu(cpu), "memory": format_bytes(memory)}
    return {name: amount for name, amount in amounts.items() if amount not in ("0", "0Mi")}
