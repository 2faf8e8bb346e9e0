"""Finds the Kubernetes objects in a document, also inside lists and AdmissionReviews."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from webhook.documents.errors import FieldPath
from webhook.documents.files import Document, InputError
from webhook.documents.jsonstream import as_item_of
from webhook.kube import paths
from webhook.kube.facts import FACT_KINDS
from webhook.kube.names import quoted
from webhook.kube.pod import Json

_TEMPLATE: FieldPath = ("spec", "template")
# Each kind that holds a pod, and where.
POD_HOLDERS: dict[str, tuple[paths.Resource, FieldPath]] = {
    resource.kind: (resource, path)
    for resource, path in (
        (paths.PODS, ()),
        (paths.REPLICATION_CONTROLLERS, _TEMPLATE),
        (paths.DEPLOYMENTS, _TEMPLATE),
        (paths.REPLICA_SETS, _TEMPLATE),
        (paths.STATEFUL_SETS, _TEMPLATE),
        (paths.DAEMON_SETS, _TEMPLATE),
        (paths.JOBS, _TEMPLATE),
        (paths.CRON_JOBS, ("spec", "jobTemplate", *_TEMPLATE)),
        (paths.ROLLOUTS, _TEMPLATE),
        (paths.DEPLOYMENT_CONFIGS, _TEMPLATE),
    )
}
_NEEDED_FACTS = [name for name, kind in FACT_KINDS.items() if not kind.is_optional]
_KINDS = {kind.lower(): kind for kind in (*POD_HOLDERS, *_NEEDED_FACTS, "List", "AdmissionReview")}
_KEYS = {key.lower(): key for key in ("apiVersion", "kind", "metadata", "spec", "items")}
_KIND = re.compile(r"[A-Za-z][-A-Za-z0-9]*")
_SETTINGS = [(key,) for key in ("configMap", "configMapRef", "configMapKeyRef", "secretRef", "secretKeyRef")]
_TEXT_MAPS = ("labels", "annotations", "nodeSelector")


@dataclass(frozen=True)
class ManifestObject:
    """One Kubernetes object in a document, with its path there so that errors can name a line."""

    document: Document
    path: FieldPath
    data: Json  # a copy with no nulls, and always with a kind and metadata
    review_uid: str = ""  # that of the AdmissionReview that it came in

    @property
    def kind(self) -> str:
        return str(self.data["kind"])

    def error(self, path: FieldPath, cause: str) -> InputError:
        return self.document.error((*self.path, *path), cause)

    @property
    def group(self) -> str:
        return str(self.data.get("apiVersion", "")).rpartition("/")[0]

    @property
    def is_fact(self) -> bool:
        """Whether the object is of `FACT_KINDS`, and is no custom resource of the same name."""
        return self.kind in FACT_KINDS and ("." not in self.group or self.group.endswith(".k8s.io"))

    def pod_path(self) -> FieldPath | None:
        """Returns where the object's pod or pod template is, or None if its kind has neither."""
        if self.kind not in POD_HOLDERS:
            return None
        resource, path = POD_HOLDERS[self.kind]
        group = resource.api_version.rpartition("/")[0]
        given = self.group if "apiVersion" in self.data else group
        if given != group and "." in given:
            return None  # It is a custom resource of the same name, such as Volcano's Job.
        if given != group and resource != paths.DEPLOYMENT_CONFIGS:  # `oc` still takes that one as plain v1.
            raise self.error(("apiVersion",), f"a {self.kind} has apiVersion {resource.api_version}")
        return None if self._borrows_template() else path

    def replicas(self, path: FieldPath) -> int:
        """Returns how many pods of the template at a path run at a time. A DaemonSet counts as one."""
        spec: Any = self.data
        for step in path[:-1]:
            spec = spec[step]
        keys = ("parallelism", "completions") if self.kind in ("Job", "CronJob") else ("replicas",)
        for key in keys:
            if type(spec.get(key, 1)) is not int or spec.get(key, 1) < 0:
                raise self.error((*path[:-1], key), "expected a whole number")
        return int(min(spec.get(keys[0], 1), spec.get(keys[-1], spec.get(keys[0], 1)))) if path else 1

    def why_not_looked_at(self) -> str | None:
        """Says why an object that leads to pods is passed over, and returns None for any other."""
        if self._borrows_template():
            return "its pods are those of the Deployment in its workloadRef, which counts by its own replicas"
        if self.kind == "Template" and holds_pods(self.data.get("objects")):
            return "it is an OpenShift Template, which `oc process` renders"
        if holds_pods(self.data.get("spec")) or holds_pods(self.data.get("template")):
            return "it holds a pod template, but podshaper does not know its kind"
        if self.kind in ("SparkApplication", "SparkCluster", "FlinkCluster"):
            return f"podshaper does not know the pods that {self.group or 'its operator'} makes"
        return None

    def _borrows_template(self) -> bool:
        match self.data:
            case {"kind": "Rollout", "spec": {"workloadRef": _}}:
                return self.group == "argoproj.io"
        return False


def holds_pods(value: Any) -> bool:
    """Says whether a value has a list of containers, at any depth."""
    if isinstance(value, dict):
        containers = value.get("containers")
        if isinstance(containers, list) and any(isinstance(each, dict) for each in containers):
            return True
        value = list(value.values())
    return isinstance(value, list) and any(map(holds_pods, value))


def texts_in(value: Any, path: FieldPath = ()) -> Iterator[tuple[FieldPath, str]]:
    """Yields each text in a value, with its path."""
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from texts_in(item, (*path, step))


def settings_named_in(data: Json) -> list[str]:
    """Returns the names of the ConfigMaps and Secrets that an object's pods may take settings from."""
    texts = texts_in(data.get("spec"))
    return [text for path, text in texts if path[-1:] == ("name",) and path[-2:-1] in _SETTINGS]


def find_objects(document: Document) -> Iterator[ManifestObject]:
    """Yields each object in a document. An AdmissionReview is first replaced by the pod in it."""
    uid = _open_review(document)
    for path, data in _walk(document, document.data, ()):
        yield ManifestObject(document, path, data, uid)


def _open_review(document: Document) -> str:
    """Replaces an AdmissionReview of a pod's creation with that pod, and returns the request's uid."""
    match document.data:
        case {"kind": "AdmissionReview", "request": {"operation": "CREATE", "object": dict(pod)} as request}:
            if pod.get("kind", "Pod") != "Pod" or request.get("subResource"):
                return ""
            document.data = {"apiVersion": "v1", "kind": "Pod"} | pod
            document.tree = document.tree and document.tree.find(("request", "object"))
            if isinstance(pod.get("metadata"), dict) and request.get("namespace"):
                pod["metadata"]["namespace"] = request["namespace"]
            return str(request.get("uid") or "-")
    return ""


def items_of(data: Any) -> list[tuple[FieldPath, Any]] | None:
    """Returns the items of an array or a List, each with its path there, and None for any other value."""
    match data:
        case list(items):
            return [((index,), each) for index, each in enumerate(items)]
        case {"items": list() | None as items} if str(data.get("kind", "List")).endswith("List"):
            return [(("items", index), as_item_of(data, each)) for index, each in enumerate(items or ())]
    return None


def _walk(document: Document, data: Any, path: FieldPath) -> Iterator[tuple[FieldPath, Json]]:
    if isinstance(data, dict):
        document.refuse_run_together(path)
        _check_kind(document, data, path)
    if (items := items_of(data)) is not None:
        for at, item in items:
            yield from _walk(document, item, (*path, *at))
        return
    if not isinstance(data, dict):
        raise document.error(path, "expected a Kubernetes object")
    if data["kind"].endswith("List") and "items" in data:
        raise document.error((*path, "items"), "expected a list")
    found = {"metadata": {}} | _without_nulls(data)
    if not isinstance(found["metadata"], dict):
        raise document.error((*path, "metadata"), "expected a mapping")
    yield path, found


def _check_kind(document: Document, data: Json, path: FieldPath) -> None:
    """Refuses an object with no kind, or with a slip of case that would leave it unshaped."""
    for key in data:
        if (expected := _KEYS.get(key.lower(), key)) != key:
            raise document.error((*path, key), f"unknown key; did you mean {expected!r}?")
    kind = data.get("kind")
    if not (kind and isinstance(kind, str)):
        raise document.error((*path, "kind"), "is required in a Kubernetes object")
    if (expected := _KINDS.get(kind.strip().lower(), kind)) != kind:
        raise document.error((*path, "kind"), f"unknown kind; did you mean {expected!r}?")
    if not _KIND.fullmatch(kind):
        cause = f"{quoted(kind)} is not a kind: it takes ASCII letters and digits"
        raise document.error((*path, "kind"), cause)


def _without_nulls(value: Any, key: str = "") -> Any:
    """Returns a copy as the API server would decode it: a null field is absent, and a null label is empty."""
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    if not isinstance(value, dict):
        return value
    if key in _TEXT_MAPS:
        return {name: "" if item is None else item for name, item in value.items()}
    return {name: _without_nulls(item, name) for name, item in value.items() if item is not None}
