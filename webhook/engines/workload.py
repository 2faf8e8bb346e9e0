"""Names a pod's workload. History is kept under that name, which outlives pods and runs."""

from collections.abc import Sequence

from webhook.engines import engine_of_pod
from webhook.engines.java import JAVA
from webhook.engines.runs import RunPart, without_run
from webhook.formats import contract
from webhook.kube.owners import POD_INDEX, object_behind
from webhook.kube.pod import Metadata

# These keep their names from run to run, so a number or a date in one tells it from its neighbours.
_LASTING = frozenset({"CronJob", "DaemonSet", "Deployment", "Rollout", "StatefulSet"})
_LONGEST = 200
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
    """Returns the uid of the custom resource that owns a pod, unless the pod is part of an engine's job."""
    owners = metadata.owner_references
    is_custom = owners and "." in owners[0].api_version.rpartition("/")[0] and owners[0].kind != "StatefulSet"
    return owners[0].uid[:_LONGEST] if is_custom and not engine_of_pod(metadata.labels).runs_to_end else ""


def runs_to_end(metadata: Metadata) -> bool:
    """Says whether a pod is a job's, so that its workload may have none for a long time."""
    owners = metadata.owner_references
    return engine_of_pod(metadata.labels).runs_to_end or any(each.kind == "Job" for each in owners)


def app_of(metadata: Metadata, workload: str) -> str:
    return engine_of_pod(metadata.labels).app_of(metadata.labels or _NOTHING, workload)


def position_of(metadata: Metadata) -> int:
    """Returns a worker's number or a StatefulSet's ordinal plus 1, and zero for any other pod."""
    labels = metadata.labels or _NOTHING
    if number := engine_of_pod(labels).position_of(labels):
        return number
    if not any(each.kind == "StatefulSet" for each in metadata.owner_references):
        return 0
    ordinal = labels.get(POD_INDEX) or metadata.name.rpartition("-")[2]
    return int(ordinal) + 1 if ordinal.isascii() and ordinal.isdigit() and len(ordinal) < 10 else 0


def _parts(metadata: Metadata, labels: dict[str, str], given: str | None) -> tuple[str, str, str] | None:
    """Returns the workload's kind, its name, and what follows that to tell an engine's roles apart."""
    if (engine := engine_of_pod(labels)) is not JAVA:
        app, role = engine.workload_of(labels, metadata.name)
        if name := given or app:
            return engine.name, name, f"/{role}"
    if given:
        return "named", given, ""
    return (*object_behind(metadata.owner_references[0], labels), "") if metadata.owner_references else None
