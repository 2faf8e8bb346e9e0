"""Finds the pods in manifests, and writes decisions back into those manifests.

Each pod is decided as the webhook would be sent it, with its defaults. The manifest lacks those defaults, so
a patch is adapted before it is applied there.
"""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from dataclasses import replace as replace_fields
from typing import Any

import jsonpatch
import msgspec
from msgspec.structs import replace

from webhook.documents.errors import FieldPath
from webhook.documents.files import Document
from webhook.documents.objects import ManifestObject, find_objects
from webhook.documents.reading import check_fact, read_metadata, read_pod
from webhook.documents.yamltree import Node
from webhook.engines import ENGINES
from webhook.engines.operators import MadePod
from webhook.formats.configmap import ConfigMapSettings
from webhook.jvm.model import Unknown
from webhook.kube.autoscaler import autoscaler_made_for
from webhook.kube.facts import Facts, facts_of
from webhook.kube.paths import Key
from webhook.kube.pod import Json, Pod
from webhook.notes import Reason
from webhook.offline import defaults
from webhook.policy import Policy
from webhook.shaping import Decision, decide, patch


@dataclass(frozen=True)
class Place:
    """Where the manifests would be applied."""

    namespace: str | None = None  # for objects that name none
    labels: Mapping[str, str] | None = None  # added to those of every namespace

    def apply(self, facts: Facts, names: Iterable[str]) -> Facts:
        """Returns the facts of these namespaces alone, with the labels that they would have."""
        namespaces = {name: facts.namespace(name) for name in names}
        for name, known in namespaces.items():
            if known.labels is not None or self.labels is not None:
                labels = {**(known.labels or {}), **(self.labels or {}), "kubernetes.io/metadata.name": name}
                namespaces[name] = replace(known, labels=labels)
        return replace(facts, namespaces=namespaces)


@dataclass(frozen=True)
class ManifestPod:
    """A pod or a pod template in a manifest, with all that is needed to decide on it."""

    document: Document
    path: FieldPath
    title: str
    pod: Pod  # It has the defaults that the manifest leaves out.
    facts: Facts
    uid: str
    implied_request: str | float | None  # the pod-level request, if it was defaulted
    written_tolerations: int  # The pod's further tolerations are defaults.
    replicas: int = 1
    made: MadePod | None = None  # An operator would make this pod, so no manifest has it to be patched.

    def decide(self, policy: Policy) -> Decision:
        """Returns what the webhook would decide for this pod."""
        decision = decide(self.pod, policy, self.facts, uid=self.uid)
        decision = replace(decision, patch=tuple(self._without_defaults(decision.patch)))
        if self.implied_request is None or not any(note.reason == Reason.MEMORY for note in decision.notes):
            return decision
        # Left out, it would be defaulted anew from the resized containers, and so to another value.
        keep = patch.add("/spec/resources/requests/memory", self.implied_request)
        return replace(decision, patch=(keep, *decision.patch))

    def _without_defaults(self, ops: Iterable[patch.Op]) -> Iterator[patch.Op]:
        """Leaves out the removal of a default toleration, which the manifest does not have."""
        written = self.written_tolerations
        for op in ops:
            if op.op == "remove" and op.path.startswith("/spec/tolerations/"):
                if int(op.path.rpartition("/")[2]) >= written:
                    continue
                written -= 1
            yield op


@dataclass(frozen=True)
class Manifests:
    """What some documents hold for podshaper."""

    pods: list[ManifestPod]
    facts: Facts
    not_looked_at: list[tuple[str, str]]  # the title of each object whose pods are passed over, and why


def read_manifests(documents: Sequence[Document], place: Place, facts: Facts | None = None) -> Manifests:
    """Returns each pod and pod template in the documents, and each pod that an operator would make.

    Without `facts`, their objects of `FACT_KINDS`, such as Namespaces, count as being in the cluster.
    """
    objects = [found for document in documents for found in find_objects(document)]
    if facts is None:
        surroundings = [found for found in objects if found.is_fact]
        for found in surroundings:
            check_fact(found)
        made_facts = filter(None, (autoscaler_made_for(found.data) for found in objects))
        facts = facts_of([*(found.data for found in surroundings), *made_facts], place.namespace or "default")
    pods: list[ManifestPod] = []
    not_looked_at = []
    for found in objects:
        if (path := found.pod_path()) is not None:
            site = _site(found, path, place, facts, len(pods))
            pods.append(replace_fields(site, replicas=found.replicas(path)))
        elif made := _made_pods(found):
            pods += [_made_site(found, each, place, facts, len(pods)) for each in made]
        elif why := found.why_not_looked_at():
            not_looked_at.append((title_of(found, place), why))
    return Manifests(pods, facts, not_looked_at)


def _made_pods(found: ManifestObject) -> list[MadePod] | None:
    """Returns the pods that an engine's operator would make. Its own defaults cannot be seen from here."""
    name = str(found.data["metadata"].get("name", "unnamed"))
    try:
        return next(filter(None, (engine.pods_of(found, name) for engine in ENGINES)), None)
    except (ValueError, ArithmeticError, Unknown) as error:
        raise found.error(("spec",), f"its pods cannot be worked out: {error}") from None


def title_of(found: ManifestObject, place: Place) -> str:
    """Returns an object's kind, namespace and name, as in `Deployment shop/orders`."""
    metadata = found.data["metadata"]
    name = metadata.get("name") or metadata.get("generateName") or "(unnamed)"
    return f"{found.kind} {metadata.get('namespace') or place.namespace or 'default'}/{name}"


def _made_site(found: ManifestObject, made: MadePod, place: Place, facts: Facts, index: int) -> ManifestPod:
    namespace = read_metadata(found).namespace or place.namespace or "default"
    if made.config_map and not made.is_map_late:
        settings = msgspec.convert(made.config_map, ConfigMapSettings).fact()
        key = Key(namespace, made.config_map["metadata"]["name"])
        facts = facts.with_objects(ConfigMapSettings, {key: settings})
    document = Document(made.pod, found.document.source, Node("", found.document.line(found.path)))
    site = _site(ManifestObject(document, (), made.pod), (), Place(namespace, place.labels), facts, index)
    title = f"{title_of(found, place)}, {made.role}"
    return replace_fields(site, title=title, replicas=made.replicas, made=made)


def _site(found: ManifestObject, path: FieldPath, place: Place, facts: Facts, index: int) -> ManifestPod:
    """Reads the pod at a path in an object, and gives it the defaults that it would get in a cluster."""
    metadata = read_metadata(found)
    name = metadata.name or metadata.generate_name or "(unnamed)"
    namespace = metadata.namespace or place.namespace or "default"
    facts = place.apply(facts, [namespace])

    data, view = read_pod(found, path)
    pod = copy.deepcopy(data)
    pod["metadata"]["namespace"] = namespace
    if path:
        defaults.from_controller(pod, found.data, name)
    if not found.review_uid:  # The pod of a review has its defaults already.
        defaults.from_api_server(pod, view, facts.namespace(namespace), facts)
    return ManifestPod(
        document=found.document,
        path=(*found.path, *path),
        title=title_of(found, place),
        pod=msgspec.convert(pod, Pod),
        facts=facts,
        uid=found.review_uid or str(index),
        implied_request=_pod_request(pod) if _pod_request(data) is None else None,
        written_tolerations=len(view.spec.tolerations or ()),
    )


def _pod_request(pod: Json) -> str | float | None:
    request: str | float | None = pod["spec"].get("resources", {}).get("requests", {}).get("memory")
    return request


def apply_decisions(data: Any, decisions: Iterable[tuple[FieldPath, Decision]]) -> tuple[Any, list[Json]]:
    """Returns a shaped copy of a document, and the JSON Patch that makes it from the document."""
    shaped, patch = copy.deepcopy(data), []
    for path, decision in decisions:
        prefix = "".join(f"/{step}" for step in path)
        for op in msgspec.json.decode(msgspec.json.encode(decision.patch)):
            op = _with_parents(shaped, op | {"path": prefix + op["path"]})
            patch.append(op)
            shaped = jsonpatch.apply_patch(shaped, [copy.deepcopy(op)], in_place=True)
    return shaped, patch


def _with_parents(data: Any, op: Json) -> Json:
    """Returns the operation, or, if it adds below something that is missing, one that adds that thing too."""
    steps = op["path"].split("/")[1:]
    for depth, step in enumerate(steps[:-1], start=1):
        data = data[int(step)] if isinstance(data, list) else data.get(step)
        if data is None:
            value = op["value"]
            for inner in reversed(steps[depth:]):
                value = [value] if inner == "-" else {inner.replace("~1", "/").replace("~0", "~"): value}
            return {"op": "add", "path": "/" + "/".join(steps[:depth]), "value": value}
    return op
