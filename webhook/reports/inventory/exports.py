"""Tells which objects that were saved from a cluster are counted already, or have no pod to run."""

from collections.abc import Iterable

import msgspec

from webhook.engines.workload import workload_of
from webhook.kube import paths
from webhook.kube.owners import object_behind
from webhook.kube.pod import Json, Metadata

_CONFIG_NAME = "openshift.io/deployment-config.name"

_encode = msgspec.json.Encoder(order="sorted").encode


class Exports:
    """The saved objects seen so far. Lists may overlap, but people also copy an export and edit it."""

    def __init__(self) -> None:
        self._seen: set[int] = set()  # hashes of an identity with its content
        self._versions: dict[int, str] = {}  # the first resourceVersion of each identity
        self._edited: set[str] = set()
        self._running: set[str] = set()  # the titles of the objects whose pods were seen
        self._owners: dict[str, list[str]] = {}

    def is_repeat(self, title: str, data: Json) -> bool:
        """Notes an object, and says whether it has been seen. A pod is the same one at any later time."""
        metadata, spec = data.get("metadata", {}), data.get("spec")
        if not metadata.get("uid"):
            return False
        is_pod = isinstance(spec, dict) and "containers" in spec
        identity, version = hash((title, str(metadata["uid"]))), str(metadata.get("resourceVersion", ""))
        content = hash((identity, _encode(data["spec"]["containers"] if is_pod else spec)))
        if content in self._seen:
            return True
        self._seen.add(content)
        first = self._versions.get(identity)
        self._versions.setdefault(identity, version)
        is_later = bool(first and version and first != version)
        if first is not None and not is_later:
            self._edited.add(title)
        return is_pod and is_later

    def add_pod(self, metadata: Metadata) -> None:
        """Notes what a running pod belongs to."""
        owners = [(each.kind, each.name) for each in metadata.owner_references]
        owners += (object_behind(each, metadata.labels or {}) for each in metadata.owner_references)
        if config := (metadata.annotations or {}).get(_CONFIG_NAME):
            owners.append((paths.DEPLOYMENT_CONFIGS.kind, config))
        self._running.update(f"{kind} {metadata.namespace}/{name}" for kind, name in owners)
        self._running.add(role_of(metadata))

    def add_workload(self, title: str, owners: list[str]) -> None:
        """Notes a workload, with the titles of its owners."""
        self._owners[title] = owners

    def settle(self) -> None:
        """Credits each workload's pods to its owners too, once all have been added."""
        pending = list(self._running)
        while pending:
            owners = set(self._owners.get(pending.pop(), ())) - self._running
            self._running |= owners
            pending += owners

    def has_pods(self, title: str, roles: Iterable[str]) -> bool:
        """Says whether a workload's own pods were seen. Those stand for none of its edited copies."""
        return title not in self._edited and not self._running.isdisjoint((title, *roles))

    def has_any(self, titles: Iterable[str]) -> bool:
        """Says whether any of these workloads was added."""
        return any(each in self._owners for each in titles)


def role_of(metadata: Metadata) -> str:
    """Returns what an operator's pod is known by, as its owners need not lead to the operator's resource."""
    return f"{metadata.namespace} {workload_of(metadata)}"


def has_none_to_run(data: Json) -> bool:
    """Says whether a pod or a workload has finished, or is only kept as history."""
    match data:
        case {"kind": "Job", "status": {"completionTime": str()}}:
            return True
        case {"kind": "Job", "status": {"conditions": list(conditions)}}:
            ends = [each.get("type") for each in conditions if isinstance(each, dict) and _holds(each)]
            return "Failed" in ends or "Complete" in ends
        case {
            "kind": "ReplicaSet" | "ReplicationController",
            "metadata": {"uid": _},
            "spec": {"replicas": 0},
        }:
            return True
        case {"kind": "DaemonSet", "status": {"desiredNumberScheduled": 0, "observedGeneration": _}}:
            return True
        case {"status": {"applicationState": {"state": "COMPLETED" | "FAILED"}}}:
            return True
        case {"status": {"phase": "Succeeded" | "Failed"}}:
            return bool(data.get("kind", "Pod") == "Pod")
    return False


def _holds(condition: Json) -> bool:
    return str(condition.get("status")) == "True"
