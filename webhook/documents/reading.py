"""Decodes hand-written objects, and names the line of what the API server would only refuse."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, TypeVar, get_args

import msgspec
from msgspec import field
from msgspec.structs import fields

from webhook.documents.errors import FieldPath
from webhook.documents.objects import ManifestObject
from webhook.kube.facts import FACT_KINDS
from webhook.kube.pod import Json, Metadata, Pod, View
from webhook.kube.quantity import QuantityError, parse_quantity
from webhook.kube.selectors import PREFERRED, REQUIRED

ViewT = TypeVar("ViewT", bound=View)

_RANGE_BOUNDS = ("min", "max", "default", "defaultRequest", "maxLimitRequestRatio")
_STEP = re.compile(r"\.(\w+)|\[(\d+)\]")  # one step of a path in msgspec's errors


class _Requirement(View, frozen=True):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class _Selector(View, frozen=True):
    """A selector of labels, or of nodes."""

    match_labels: dict[str, str] | None = None
    match_expressions: tuple[_Requirement, ...] = ()
    match_fields: tuple[_Requirement, ...] = ()


class _PodTerm(View, frozen=True):
    """A term of pod affinity, or a spread constraint."""

    topology_key: str = ""
    when_unsatisfiable: str = ""
    label_selector: _Selector | None = None
    namespace_selector: _Selector | None = None
    namespaces: tuple[str, ...] = ()
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class _Preference(View, frozen=True):
    weight: int = 0
    preference: _Selector | None = None
    pod_affinity_term: _PodTerm | None = None


class _NodeTerms(View, frozen=True):
    node_selector_terms: tuple[_Selector, ...] = ()


class _NodeAffinity(View, frozen=True):
    required: _NodeTerms | None = field(default=None, name=REQUIRED)
    preferred: tuple[_Preference, ...] = field(default=(), name=PREFERRED)


class _PodAffinity(View, frozen=True):
    required: tuple[_PodTerm, ...] = field(default=(), name=REQUIRED)
    preferred: tuple[_Preference, ...] = field(default=(), name=PREFERRED)


class _Affinity(View, frozen=True):
    node_affinity: _NodeAffinity | None = None
    pod_affinity: _PodAffinity | None = None
    pod_anti_affinity: _PodAffinity | None = None


class _SchedulingFields(View, frozen=True):
    """The types of a pod's affinity and spread constraints.

    Shaping keeps these as plain JSON and trusts their types, as the API server has decoded every pod that a
    webhook sees. Nothing has decoded a manifest, so it is held against this view first.
    """

    affinity: _Affinity | None = None
    topology_spread_constraints: tuple[_PodTerm, ...] = ()


def read_metadata(found: ManifestObject) -> Metadata:
    """Returns an object's metadata, or raises an InputError that names the bad field."""
    return _read(found, ("metadata",), found.data["metadata"], Metadata)


def read_view(found: ManifestObject, at: FieldPath, view: type[ViewT]) -> tuple[Json, ViewT]:
    """Returns the mapping at a path, both as it is written and decoded."""
    data = _mapping_at(found, at)
    return data, _read(found, at, data, view)


def _mapping_at(found: ManifestObject, at: FieldPath) -> Json:
    data: Any = found.data
    for depth, step in enumerate(at, start=1):
        _refuse_miscased(found, at[: depth - 1], data, str(step))
        if not isinstance(data := data.get(step), dict):
            raise found.error(at[:depth], f"a {found.kind} needs a mapping here")
    return dict(data)


def read_pod(found: ManifestObject, at: FieldPath) -> tuple[Json, Pod]:
    """Returns the pod or template at a path, both as it is written and decoded."""
    data: Json = {"metadata": {}} | _mapping_at(found, at)
    pod, spec = _read(found, at, data, Pod), (*at, "spec")
    _read(found, spec, data["spec"], _SchedulingFields)
    if not pod.spec.containers:
        raise found.error((*spec, "containers"), "a pod needs at least one container")
    for path, holder in _resource_holders(data["spec"]):
        for side in ("requests", "limits"):
            _check_memory(found, (*spec, *path, "resources", side), holder.get("resources", {}).get(side, {}))
    return data, pod


def check_fact(found: ManifestObject) -> None:
    """Raises an InputError if an object of `FACT_KINDS` cannot be read. An optional kind always can."""
    if (kind := FACT_KINDS[found.kind]).is_optional:
        return
    read_metadata(found)
    _read(found, (), found.data, kind)
    if found.kind == "LimitRange":
        for index, limit in enumerate(found.data.get("spec", {}).get("limits", ())):
            for bound in _RANGE_BOUNDS:
                _check_memory(found, ("spec", "limits", index, bound), limit.get(bound, {}))
    elif found.kind == "ResourceQuota":
        for key in ("memory", "requests.memory", "limits.memory"):
            _check_memory(found, ("spec", "hard"), found.data.get("spec", {}).get("hard", {}), key)


def _read(found: ManifestObject, at: FieldPath, data: Json, view: type[ViewT]) -> ViewT:
    """Decodes data as a view, and turns the path in msgspec's error into a line."""
    _check_case(found, at, data, view)
    try:
        return msgspec.convert(data, view)
    except msgspec.ValidationError as error:
        cause, _, where = str(error).partition(" - at `$")
        steps = [int(index) if index else key for key, index in _STEP.findall(where)]
        raise found.error((*at, *steps), f"not a readable {found.kind}: {cause}") from None


def _resource_holders(spec: Json) -> Iterator[tuple[FieldPath, Json]]:
    """Yields each part of a spec that may have `resources`: the spec itself, and every container."""
    yield (), spec
    for name in ("initContainers", "containers"):
        for index, container in enumerate(spec.get(name, ())):
            yield (name, index), container


def _check_memory(found: ManifestObject, at: FieldPath, amounts: Json, key: str = "memory") -> None:
    _refuse_miscased(found, at, amounts, key)
    try:
        parse_quantity(str(amounts.get(key, 0)))
    except QuantityError as error:
        raise found.error((*at, key), f"{error}; write one like 512Mi or 4Gi") from None


def _check_case(found: ManifestObject, at: FieldPath, data: object, annotation: Any) -> None:
    """Refuses keys that differ only in case from one that podshaper reads. The API server would drop them."""
    if isinstance(data, list):
        for index, item in enumerate(data):
            _check_case(found, (*at, index), item, annotation)
    elif isinstance(data, dict) and (known := _known_keys(annotation)):
        _refuse_miscased(found, at, data, *known)
        for key, item in data.items():
            if key in known:
                _check_case(found, (*at, key), item, known[key])


def _refuse_miscased(found: ManifestObject, at: FieldPath, data: Json, *known: str) -> None:
    spellings = {key.lower(): key for key in known}
    for key in data:
        if (expected := spellings.get(key.strip().lower(), key)) != key:
            raise found.error((*at, key), f"unknown key; did you mean {expected!r}?")


@cache
def _known_keys(annotation: Any) -> dict[str, Any]:
    """Returns the type of each field of a view, which may be an optional or a repeated one."""
    while get_args(annotation):
        annotation = get_args(annotation)[0]
    if not (isinstance(annotation, type) and issubclass(annotation, View)):
        return {}
    return {field.encode_name: field.type for field in fields(annotation)}
