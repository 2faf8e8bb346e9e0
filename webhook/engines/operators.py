"""What Spark and Flink have in common: settings as text, and a pod that is built on top of a template."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from msgspec import field

from webhook.kube.pod import Json, View

Settings = dict[str, str]
Scalar = str | int | float | bool


@dataclass(frozen=True)
class MadePod:
    """A pod that stands for all those of one role."""

    role: str
    replicas: int
    pod: Json
    config_map: Json | None = None  # It holds the pod's heap.
    is_map_late: bool = False  # That is made after the pod, and so the webhook never sees it.


class _TemplateMetadata(View, frozen=True):
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)


class PodTemplate(View, frozen=True):
    """The parts of an owner's template that reach the pod."""

    metadata: _TemplateMetadata = field(default_factory=_TemplateMetadata)
    spec: Json = field(default_factory=dict)

    def as_pod(self) -> Json:
        metadata = {"labels": self.metadata.labels, "annotations": self.metadata.annotations}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": self.spec}


def containers_in(spec: Json) -> list[Json]:
    """Returns a template's containers. Whatever is malformed is left for the pod's reader to report."""
    listed = spec.get("containers")
    return [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []


def built_on(template: Json, metadata: Json, spec: Json) -> Json:
    """Returns a pod with an engine's values on top of its template's."""
    return dict(_overlaid(template, {"metadata": metadata, "spec": filled(spec)}))


def mount_config(pod: Json, container: str, folder: str, files: Settings) -> Json:
    """Mounts a ConfigMap of these files into a container, and returns it."""
    name = f"{pod['metadata']['name']}-made-config"
    mount = {"name": container, "volumeMounts": [{"name": name, "mountPath": folder}]}
    volume = {"name": name, "configMap": {"name": name}}
    pod["spec"] = _overlaid(pod["spec"], {"containers": [mount], "volumes": [volume]})
    return {"kind": "ConfigMap", "metadata": {"name": name}, "data": files}


def filled(fields: Json) -> Json:
    """Returns the fields that have a value, so that an empty one hides nothing of a template's."""
    return {key: value for key, value in fields.items() if value}


def variables(values: Settings) -> list[Json]:
    return [{"name": name, "value": value} for name, value in values.items()]


def under(conf: Settings, prefix: str) -> Settings:
    """Returns the settings under a prefix, by the rest of each key."""
    return {key.removeprefix(prefix): value for key, value in conf.items() if key.startswith(prefix)}


def first_of(conf: Settings, *keys: str) -> str:
    return next(filter(None, map(conf.get, keys)), "")


def as_text(settings: Mapping[str, object]) -> Settings:
    return {key: str(each).lower() if isinstance(each, bool) else str(each) for key, each in settings.items()}


def _overlaid(below: Any, above: Any) -> Any:
    """Merges mappings by key, mounts by path and other named things by name, and joins the unnamed."""
    if isinstance(below, dict) and isinstance(above, dict):
        return below | {key: _overlaid(below.get(key), value) for key, value in above.items()}
    are_lists = isinstance(below, list) and isinstance(above, list)
    if are_lists and all(isinstance(each, dict) for each in below + above):
        merged: dict[object, Json] = {}
        for index, each in enumerate(below + above):
            key = str(each.get("mountPath", each["name"])) if "name" in each else index
            merged[key] = _overlaid(merged.get(key), each)
        return list(merged.values())
    return above
