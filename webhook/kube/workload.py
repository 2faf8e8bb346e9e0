"""A pod's workload is a name that outlives its pods and its runs. History is kept under that name."""

import re
from collections.abc import Sequence

from webhook.kube import contract, engines, paths
from webhook.kube.pod import Metadata, Owner
from webhook.kube.runs import RunPart, without_run

INDIRECT_OWNERS = {"ReplicaSet": paths.DEPLOYMENTS, "Job": paths.CRON_JOBS}
"""A Deployment or CronJob owns its pods through an object of another kind, which is the key here."""

POD_INDEX = "apps.kubernetes.io/pod-index"
ROLLOUT_REVISION = "rollouts-pod-template-hash"

# These keep their names from run to run, so a number or a date in one tells it from its neighbours.
_LASTING = frozenset({"CronJob", "DaemonSet", "Deployment", "Rollout", "StatefulSet"})
_LONGEST = 200
_REVISION = "pod-template-hash"
# A CronJob ends each Job's name with the minute since the epoch. From 2019 to 2084 that has eight digits,
# the first two from 26 to 59. A date such as 20261225 is smaller, and one such as 30122026 is left out.
_SCHEDULED_JOB = re.compile(r"(.+)-(?![0-3][0-9](?:0[1-9]|1[0-2])20[23][0-9])(?:2[6-9]|[3-5][0-9])[0-9]{6}")
_NOTHING: dict[str, str] = {}


def workload_of(
    metadata: Metadata, from_labels: Sequence[str] = (), ignore: Sequence[RunPart] = ()
) -> str | None:
    """Returns a name such as `spark/etl/executor/0`, `flink/demo/taskmanager` or `Deployment/web`.

    The first of `from_labels` that the pod has gives the name, and the parts in `ignore` are taken out of
    it. The pod's own annotation beats both. A bare pod mostly has no workload, and then gives None.
    """
    labels = metadata.labels or _NOTHING
    annotated = (metadata.annotations or _NOTHING).get(contract.WORKLOAD)
    given = annotated or next(filter(None, map(labels.get, from_labels)), None)
    if found := _parts(metadata, labels, given):
        kind, name, role = found
        if ignore and not (annotated or kind in _LASTING):
            name = without_run(name[:_LONGEST], ignore)
        return f"{kind}/{name}{role}"[:_LONGEST]
    # The API server may not have made a name from `generateName` yet, so only that prefix is gone by.
    if metadata.generate_name:
        name = without_run(metadata.generate_name[:_LONGEST], ignore).rstrip("-.")
        return f"Pod/{name}" if "ids" in ignore else None
    name = without_run(metadata.name[:_LONGEST], ignore)
    return f"Pod/{name}" if name != metadata.name[:_LONGEST] else None


def bare_workload(metadata: Metadata) -> str:
    """Returns the name under which a pod with no workload is spared a limit of ours that has killed it."""
    return f"Pod/{(metadata.generate_name or metadata.name)[:_LONGEST].rstrip('-.')}"


def operator_of(metadata: Metadata) -> str:
    """Returns the uid of the custom resource that owns a pod, unless the pod is a run of a Spark job."""
    owners = metadata.owner_references
    is_custom = owners and "." in owners[0].api_version.rpartition("/")[0] and owners[0].kind != "StatefulSet"
    return (
        owners[0].uid[:_LONGEST] if is_custom and not engines.spark_role(metadata.labels or _NOTHING) else ""
    )


def app_of(metadata: Metadata, workload: str) -> str:
    """Returns what usage and caps group a pod by: a Spark job's run, a Flink cluster, or the workload."""
    if run := (metadata.labels or _NOTHING).get(engines.SPARK_APP):
        return run
    return workload.rpartition("/")[0] if workload.startswith("flink/") else workload


def position_of(metadata: Metadata) -> int:
    """Returns a pod's place among its kind, from 1: an executor's id, or a StatefulSet's ordinal plus 1.

    It is zero for any other pod.
    """
    labels = metadata.labels or _NOTHING
    if number := engines.executor_number(labels):
        return number
    if not any(each.kind == "StatefulSet" for each in metadata.owner_references):
        return 0
    ordinal = labels.get(POD_INDEX) or metadata.name.rpartition("-")[2]
    return int(ordinal) + 1 if ordinal.isascii() and ordinal.isdigit() and len(ordinal) < 10 else 0


def object_behind(owner: Owner, labels: engines.Labels) -> tuple[str, str]:
    """Returns the kind and name of the Deployment, Rollout or CronJob behind an owner, or else its own."""
    if owner.kind == "ReplicaSet" and (revision := labels.get(ROLLOUT_REVISION)):
        return paths.ROLLOUTS.kind, owner.name.removesuffix(f"-{revision}")
    if owner.kind == "ReplicaSet" and (revision := labels.get(_REVISION)):
        return paths.DEPLOYMENTS.kind, owner.name.removesuffix(f"-{revision}")
    if owner.kind == "Job" and (scheduled := _SCHEDULED_JOB.fullmatch(owner.name[:_LONGEST])):
        return paths.CRON_JOBS.kind, scheduled[1]
    return owner.kind, owner.name


def _parts(metadata: Metadata, labels: dict[str, str], given: str | None) -> tuple[str, str, str] | None:
    """Returns the workload's kind, its name, and what follows that to tell an engine's roles apart."""
    if role := engines.spark_role(labels):
        profile = f"/{labels.get(engines.SPARK_PROFILE, '0')}" if role == engines.EXECUTOR else ""
        app = given or labels.get(engines.SPARK_SCHEDULE) or engines.spark_app_name(labels, metadata.name)
        if app:
            return "spark", app, f"/{role}{profile}"
    elif engines.is_flink(labels) and (cluster := given or labels.get(engines.FLINK_CLUSTER)):
        return "flink", cluster, f"/{labels.get(engines.FLINK_COMPONENT, '')}"
    if given:
        return "named", given, ""
    return (*object_behind(metadata.owner_references[0], labels), "") if metadata.owner_references else None
