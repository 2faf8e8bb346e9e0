"""Finds the object behind a pod's owner, such as the Deployment behind a ReplicaSet, and refers to it."""

import re
from collections.abc import Mapping

from webhook.kube import paths
from webhook.kube.live import LivePod
from webhook.kube.pod import Json, Owner

INDIRECT_OWNERS = {"ReplicaSet": paths.DEPLOYMENTS, "Job": paths.CRON_JOBS}  # by the kind in between

POD_INDEX = "apps.kubernetes.io/pod-index"
ROLLOUT_REVISION = "rollouts-pod-template-hash"

_REVISION = "pod-template-hash"
# A CronJob ends each Job's name with the minute since the epoch. From 2019 to 2084 that has eight digits,
# the first two from 26 to 59. A date such as 20261225 is smaller, and one such as 30122026 is left out.
_SCHEDULED_JOB = re.compile(r"(.+)-(?![0-3][0-9](?:0[1-9]|1[0-2])20[23][0-9])(?:2[6-9]|[3-5][0-9])[0-9]{6}")


def object_behind(owner: Owner, labels: Mapping[str, str]) -> tuple[str, str]:
    """Returns the kind and name of the Deployment, Rollout or CronJob behind an owner, or else its own."""
    if owner.kind == "ReplicaSet" and (revision := labels.get(ROLLOUT_REVISION)):
        return paths.ROLLOUTS.kind, owner.name.removesuffix(f"-{revision}")
    if owner.kind == "ReplicaSet" and (revision := labels.get(_REVISION)):
        return paths.DEPLOYMENTS.kind, owner.name.removesuffix(f"-{revision}")
    if owner.kind == "Job" and (scheduled := _SCHEDULED_JOB.fullmatch(owner.name[:200])):
        return paths.CRON_JOBS.kind, scheduled[1]
    return owner.kind, owner.name


def reference(resource: paths.Resource, namespace: str, name: str) -> Json:
    """Returns how an Event names the object that it is about."""
    return {"apiVersion": resource.api_version, "kind": resource.kind, "namespace": namespace, "name": name}


def workload_reference(pod: LivePod) -> Json:
    """Returns where people would look for Events: the Deployment or CronJob, or else the owner or the pod."""
    namespace, owners = pod.metadata.namespace, pod.owners
    if not owners:
        return reference(paths.PODS, namespace, pod.metadata.name) | {"uid": pod.metadata.uid}
    owner = owners[0]
    kind, name = object_behind(owner, pod.metadata.labels or {})
    if (behind := INDIRECT_OWNERS.get(owner.kind)) and behind.kind == kind:
        return reference(behind, namespace, name)
    resource = paths.Resource(owner.api_version, owner.kind, "")
    return reference(resource, namespace, owner.name) | {"uid": owner.uid}
