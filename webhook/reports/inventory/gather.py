"""Gathers the objects that an audit looks at, from a cluster or from files.

Pods wait in a temporary file until everything has been read. That way any number of them fit, a list may hold
its Namespaces after its pods, and a cluster's pages are all read before the listing expires.
"""

import contextlib
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple, Self

import msgspec

from webhook.cluster import ApiError, Forbidden
from webhook.documents.errors import render_path
from webhook.documents.files import Document, InputError, name_of
from webhook.documents.objects import ManifestObject, find_objects, settings_named_in
from webhook.documents.reading import check_fact, read_metadata
from webhook.formats.status import TeamStatus
from webhook.formats.teams import TeamConfigMap
from webhook.kube import paths
from webhook.kube.autoscaler import HorizontalPodAutoscaler, autoscaler_made_for
from webhook.kube.facts import Fact, Facts, FactSet
from webhook.kube.limitrange import CpuRange, LimitRange
from webhook.kube.live import LivePod
from webhook.kube.names import printable
from webhook.kube.nodes import NodeRecord, read_node
from webhook.kube.owners import object_behind
from webhook.kube.pod import Json, Pod, View
from webhook.kube.quantity import QuantityError
from webhook.kube.quota import ResourceQuota
from webhook.kube.resources import Amounts, pod_memory
from webhook.kube.status import ContainerStatus
from webhook.offline import kinds
from webhook.offline.manifests import Place, read_manifests, title_of
from webhook.offline.stored import chose_its_node, is_stored
from webhook.offline.surge import Surge, surge_of
from webhook.reports.inventory.checkout import Checkout
from webhook.reports.inventory.exports import Exports, has_none_to_run, role_of
from webhook.reports.inventory.ledger import AuditLedger, ObjectFate
from webhook.reports.inventory.surroundings import Origin, Surroundings
from webhook.reports.inventory.written import WrittenObject

if TYPE_CHECKING:
    from webhook.cluster.client import Client

_LENGTH_BYTES = 4


class ListedPod(NamedTuple):
    """A pod, with what a listing shows of it beyond what admission sees."""

    pod: Pod
    chose_its_node: bool  # It named its node itself, and was not scheduled there.
    phase: str  # This and the statuses are read only if finished pods are kept.
    created: str  # in RFC 3339, which sorts by time
    statuses: tuple[ContainerStatus, ...]
    resized: LivePod | None = None  # all of it, if it has been resized in place

    @property
    def is_finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")


class AuditedPod(NamedTuple):
    """A listed pod, or else a workload's template, which stands for all of its replicas."""

    pod: Pod
    chose_its_node: bool
    facts: Facts  # those of its own environment
    controller: str  # the object that it is rolled out with, as in `Deployment/orders`
    origin: str = ""  # the file that it is written in, if there are several
    replicas: int = 1
    template_of: str = ""  # the title of its workload


class _Pod(NamedTuple):
    listed: ListedPod
    source: Origin
    written: bytes  # Unless a cluster has stored it, this is its JSON, as its defaults go by the facts.


class _Workload(NamedTuple):
    """An object that leads to pods. Those are worked out last, as their defaults go by the facts."""

    title: str
    name: str  # as in `Deployment/orders`
    namespace: str
    source: Origin
    owners: list[str]  # their titles
    roles: list[str]  # those of the pods that an operator makes for it
    is_stored: bool
    may_be_patch: bool
    data: bytes  # in JSON


class _Status(View, frozen=True):
    phase: str = ""
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()


_encode = msgspec.json.Encoder().encode
_decode_pod = msgspec.msgpack.Decoder(_Pod).decode
_decode_workload = msgspec.msgpack.Decoder(_Workload).decode


class Inventory:
    """The pods to audit and the objects that facts are made from. Its ledger accounts for all the rest.

    Use it as a context manager, which removes its temporary files.
    """

    def __init__(
        self, progress: Callable[[], object], *, keeps_finished: bool = False, takes_workloads: bool = False
    ) -> None:
        self.source = ""
        self.count = 0
        self.namespaces: set[str] = set()  # the namespaces that have pods
        self.surges: dict[tuple[str, str, str], Surge] = {}  # by namespace, controller and origin
        self.ledger = AuditLedger()
        self.skip = self.ledger.skip
        self.skipped, self.not_looked_at = self.ledger.skipped, self.ledger.not_looked_at
        self.notes: list[str] = []
        self.nodes: dict[str, NodeRecord] = {}  # A cluster's are read only if finished pods are kept.
        self.has_autoscalers = False  # They were listed, or at least one was in the input.
        self._place = Place()  # With a namespace, pods outside it are left out.
        self._exports = Exports()
        self._facts = FactSet()
        self._surroundings = Surroundings()
        self._progress = progress
        self._keeps_finished = keeps_finished
        self._pods = tempfile.TemporaryFile()  # noqa: SIM115
        self._workloads = tempfile.TemporaryFile() if takes_workloads else None  # noqa: SIM115
        self._deployable: set[str] = set()  # the names of the workloads that have their selectors
        self._doubted: set[object] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pods.close()
        if self._workloads:
            self._workloads.close()

    @property
    def namespace(self) -> str | None:
        """The only one whose pods are kept, if any."""
        return self._place.namespace

    def read_files(self, inputs: Sequence[Path], namespace: str | None) -> None:
        """Adds the objects in files and folders. With a namespace, it leaves out the pods of all others."""
        self._start(", ".join(map(name_of, inputs)), namespace)
        for each in Checkout(inputs, self.ledger).objects():
            self._add_or_skip(each._replace(origin=printable(each.origin)))

    def read_cluster(self, client: "Client", namespace: str | None, status: TeamStatus | None = None) -> None:
        """Adds the objects of one namespace of a cluster or, without a namespace, of all."""
        from webhook.cluster.facts import list_fact_objects

        self._start(client.host, namespace)
        pods = client.list(paths.PODS.path(namespace))
        for listing in (list_fact_objects(client, namespace, self.notes, status), pods):
            for each in listing:
                self._add_or_skip(WrittenObject(Document(each, self.source)))
        if self._workloads:
            self._read_strategies(client, namespace)
        if self._keeps_finished and not namespace:
            with contextlib.suppress(Forbidden):  # The report says that it knows no nodes.
                for each in client.list(paths.NODES.path()):
                    self._add_node(each)
        self.has_autoscalers = True  # A note says if they may not be.
        if namespace and not self.count:
            self.notes.append(f"the namespace {namespace} has no running pod; -A looks in all namespaces")

    def leave_out_central_policy(self, namespace: str) -> None:
        """Keeps the ConfigMap in podshaper's own namespace from being taken for a team's."""
        self._facts.discard(TeamConfigMap, paths.Key(namespace, TeamConfigMap.only_name))

    def facts(self, labels: dict[str, str] | None) -> Facts:
        """Returns the facts in what was read, with `labels` added to those of every namespace."""
        self._place = Place(self._place.namespace, labels)
        return self._place.apply(self._facts.snapshot(), self.namespaces)

    def objects(self, facts: Facts) -> Iterator[list[AuditedPod]]:
        """Yields each pod, and then those of each workload that is not counted by its pods or its owner."""
        for each in map(_decode_pod, _spooled(self._pods)):
            try:
                yield [self._audited_pod(each, facts)]
            except InputError as error:  # It is read strictly only where it needs defaults.
                self.skip(_pod_title(each.listed.pod), _cause_of(error))
                self.ledger.count("skipped")
        self._exports.settle()
        for workload in map(_decode_workload, _spooled(self._workloads) if self._workloads else ()):
            has_pods = workload.is_stored and self._exports.has_pods(workload.title, workload.roles)
            if has_pods or self._exports.has_any(workload.owners):
                self.ledger.count("left_out")
            elif workload.may_be_patch and workload.name in self._deployable:
                self.ledger.pass_over(f"{workload.title} in {workload.source.origin}", kinds.PATCH.cause)
                self.ledger.count("not_looked_at")
            else:
                yield list(self._audited_templates(workload, facts))

    def listed(self) -> Iterator[ListedPod]:
        """Yields the pods as they were listed."""
        return (_decode_pod(each).listed for each in _spooled(self._pods))

    def _audited_pod(self, entry: _Pod, facts: Facts) -> AuditedPod:
        pod, metadata = entry.listed.pod, entry.listed.pod.metadata
        origin = entry.source.origin
        if entry.written and (origin or facts.namespace(metadata.namespace).has_ranges):
            document = Document(msgspec.json.decode(entry.written), self.source)
            facts = self._facts_for(_pod_title(pod), metadata.namespace, entry.source, document, facts)
            if facts.namespace(metadata.namespace).has_ranges:
                pod = _as_written(document, metadata.namespace, facts)
        owners = (object_behind(each, metadata.labels or {}) for each in metadata.owner_references)
        controller = "/".join(next(owners, ("Pod", metadata.name if origin else "")))
        return AuditedPod(pod, entry.listed.chose_its_node, facts, controller, origin)

    def _audited_templates(self, workload: _Workload, facts: Facts) -> Iterator[AuditedPod]:
        document, origin = Document(msgspec.json.decode(workload.data), self.source), workload.source.origin
        facts = self._facts_for(workload.title, workload.namespace, workload.source, document, facts)
        for site in read_manifests([document], Place(workload.namespace), facts).pods:
            controller = f"{workload.name}, {site.made.role}" if site.made else workload.name
            yield AuditedPod(site.pod, True, facts, controller, origin, site.replicas, site.title)

    def _facts_for(
        self, title: str, namespace: str, source: Origin, document: Document, facts: Facts
    ) -> Facts:
        """Returns the facts that bind a workload, and names those that may."""
        if not source.origin:
            return facts
        has_limits = cache(lambda: _has_limits(document))
        for version in self._surroundings.doubts(namespace, source, settings_named_in(document.data)):
            fact, where = version
            if version.name in self._doubted or (
                fact.kind is LimitRange and (_is_of_cpu(fact) or has_limits())
            ):
                continue
            self._doubted.add(version.name)
            self.ledger.pass_over(
                f"{fact.kind.resource.kind} {namespace}/{fact.key.name} in {where.origin}",
                f"the paths do not show whether it binds workloads such as {title} in {source.origin}, "
                "which are judged without it; audit each environment's files by themselves",
                is_unrendered=fact.kind is not ResourceQuota,  # A quota puts no JVM at risk.
            )
        return self._surroundings.facts_for(namespace, source, facts, self._place)

    def _start(self, source: str, namespace: str | None) -> None:
        self._place = Place(namespace)
        self.source = printable(f"{source}, namespace {namespace}" if namespace else source)

    def _read_strategies(self, client: "Client", namespace: str | None) -> None:
        """Notes how a cluster's workloads are rolled out, if a quota is there to hinder that."""
        facts = self._facts.snapshot()
        if not any(facts.of(ResourceQuota, name) for name in self.namespaces):
            return
        for resource in (paths.DEPLOYMENTS, paths.ROLLOUTS):
            with contextlib.suppress(ApiError):  # The report says where it has had to assume a strategy.
                for each in client.list(resource.path(namespace)):
                    metadata, replicas = each["metadata"], each.get("spec", {}).get("replicas", 1)
                    key = metadata["namespace"], f"{resource.kind}/{metadata['name']}", ""
                    self.surges[key] = surge_of(each | {"kind": resource.kind}, replicas)

    def _add_or_skip(self, written: WrittenObject) -> None:
        try:
            if (parts := written.parts()) is not None:
                for each in parts:
                    self._add_or_skip(each)
            elif fate := self._add(written):
                self.ledger.count(fate)
        except (InputError, msgspec.ValidationError, ValueError, ArithmeticError, RecursionError) as error:
            if why := written.excuse():
                self.ledger.count(self._pass_over(written, why))
                return
            self.skip(written.title(), _cause_of(error))
            self.ledger.count("skipped")

    def _add(self, written: WrittenObject) -> ObjectFate | None:
        """Takes an object in, and returns its fate. One that waits to be judged has none yet."""
        written.settle_in()
        data = written.document.data
        # The items of a raw PodList have neither a kind nor a version.
        has_template = isinstance(data.get("spec"), dict) and "template" in data["spec"]
        is_bare = "apiVersion" not in data and not has_template
        if data.get("kind", "Pod" * is_bare) == "Pod":
            return self._add_pod(written)
        if (data.get("apiVersion"), data.get("kind")) == ("v1", "Node") and self._keeps_finished:
            self._add_node(data)
            return "facts"
        (found,) = find_objects(written.document)
        if not (fact := found.data if found.is_fact else autoscaler_made_for(found.data)):
            if kinds.may_lead_to_pods(found):
                return self._add_workload(found, written)
            return self._pass_over(written, kinds.EMBEDDED) if kinds.embeds_pods(found) else "no_pods"
        if why := written.obstacle():
            return self._pass_over(written, why)
        if found.is_fact and not is_stored(data):
            check_fact(found)
        self._add_fact(fact, self._place.namespace or "default", written.source)
        has_pods = not is_stored(data) and kinds.embeds_pods(found)
        return self._pass_over(written, kinds.EMBEDDED) if has_pods else "facts"

    def _pass_over(self, written: WrittenObject, why: kinds.UnseenPods) -> ObjectFate:
        title = written.title(self._place.namespace or "default")
        self.ledger.pass_over(title, why.cause, why.command, is_unrendered=why.is_unrendered)
        return "not_looked_at"

    def _add_fact(self, data: Json, namespace: str, source: Origin) -> None:
        fact = self._facts.add(data, namespace)
        self.has_autoscalers |= fact.kind is HorizontalPodAutoscaler
        if source.origin:
            self._surroundings.add_fact(fact, source)

    def _add_node(self, data: Json) -> None:
        record = read_node(_encode(data))
        self.nodes[str(data["metadata"].get("name"))] = record

    def _add_workload(self, found: ManifestObject, written: WrittenObject) -> ObjectFate | None:
        metadata, title = read_metadata(found), title_of(found, self._place)
        namespace = metadata.namespace or self._place.namespace or "default"
        is_left_out = self._is_left_out(namespace, title, found.data) or has_none_to_run(found.data)
        if is_left_out or not self._workloads:
            return "left_out"
        if why := kinds.unrendered_pods(found, written.file) or written.obstacle():
            return self._pass_over(written, why)
        if not (sites := read_manifests([found.document], self._place).pods):
            return self._pass_over(written, kinds.unknown_pods(found))
        may_be_patch = bool(written.origin) and not written.overlay and kinds.lacks_selector(found)
        if may_be_patch and kinds.is_named_as_patch(written.origin):
            return self._pass_over(written, kinds.PATCH)
        for site in sites:
            if site.made and site.made.config_map:
                self._add_fact(site.made.config_map, namespace, written.source)
        name, data = f"{found.kind}/{metadata.name or metadata.generate_name}", found.document.data
        surge = self.surges[namespace, name, written.origin] = surge_of(found.data, sites[0].replicas)
        if metadata.uid:  # Its pods may be in another file.
            self.surges[namespace, name, ""] = surge
        owners = [f"{each.kind} {namespace}/{each.name}" for each in metadata.owner_references]
        roles = [role_of(site.pod.metadata) for site in sites if site.made]
        marks = bool(metadata.uid), may_be_patch
        workload = _Workload(title, name, namespace, written.source, owners, roles, *marks, _encode(data))
        _write(self._workloads, workload)
        if not kinds.lacks_selector(found):
            self._deployable.add(name)
        self._exports.add_workload(title, owners)
        self._surroundings.add_workload(title, namespace, written.source)
        self.namespaces.add(namespace)
        self.count += len(sites)
        return None

    def _add_pod(self, written: WrittenObject) -> ObjectFate | None:
        data, metadata = written.document.data, written.document.data.get("metadata", {})
        has_finished = has_none_to_run(data) and not self._keeps_finished  # Such a pod holds no memory.
        namespace = metadata.get("namespace")
        if has_finished or self._is_left_out(namespace, f"Pod {namespace}/{metadata.get('name')}", data):
            return "left_out"
        if why := written.obstacle():
            return self._pass_over(written, why)
        pod = _as_stored(data) or _as_written(written.document, self._place.namespace)
        status = msgspec.convert((self._keeps_finished and data.get("status")) or {}, _Status)
        statuses = status.init_container_statuses + status.container_statuses
        created = str(metadata.get("creationTimestamp") or "")
        live = msgspec.convert(data, LivePod) if statuses and _may_be_resized(metadata) else None
        resized = live if live and live.resized_at else None
        listed = ListedPod(pod, chose_its_node(data), status.phase, created, statuses, resized)
        entry = (
            _Pod(listed, Origin(), b"") if is_stored(data) else _Pod(listed, written.source, _encode(data))
        )
        _write(self._pods, entry)
        if pod.metadata.uid:
            self._exports.add_pod(pod.metadata)
        elif written.origin:
            self._surroundings.add_workload(_pod_title(pod), pod.metadata.namespace, written.source)
        self.namespaces.add(pod.metadata.namespace)
        self.count += 1
        self._progress()
        return None

    def _is_left_out(self, namespace: object, title: str, data: Json) -> bool:
        """Says whether an object is in another namespace, or has been seen, as saved lists may overlap."""
        if namespace and self._place.namespace not in (None, namespace):
            return True
        return self._exports.is_repeat(title, data)


def _cause_of(error: Exception) -> str:
    if isinstance(error, InputError):
        return f"{render_path(error.problems[0].path)}: {error.problems[0].cause}"
    return str(error)


def _write(spool: IO[bytes], entry: object) -> None:
    packed = msgspec.msgpack.encode(entry)
    spool.write(len(packed).to_bytes(_LENGTH_BYTES) + packed)


def _spooled(spool: IO[bytes]) -> Iterator[bytes]:
    spool.seek(0)
    while length := spool.read(_LENGTH_BYTES):
        yield spool.read(int.from_bytes(length))


def _is_of_cpu(limit_range: Fact) -> bool:
    return all(isinstance(each, CpuRange) for each in limit_range.value)


def _has_limits(document: Document) -> bool:
    """Says whether each container has its own memory limit, so that no LimitRange gives it one."""
    data = document.data | {"kind": document.data.get("kind", "Pod")}
    sites = read_manifests([Document(data, "")], Place()).pods
    return all(Amounts.of(each.resources).limit for site in sites for each in site.pod.containers)


def _as_stored(data: Json) -> Pod | None:
    """Decodes a pod the quick way. It returns None for one that no API server would have stored so."""
    try:
        pod = msgspec.convert(data, Pod)
        pod_memory(pod)
        amounts = [of(each.resources) for each in pod.containers for of in (Amounts.of, Amounts.of_cpu)]
    except (msgspec.ValidationError, QuantityError):
        return None
    is_defaulted = all(each.request or not each.limit for each in amounts)
    return pod if pod.metadata.namespace and pod.spec.containers and is_defaulted else None


def _as_written(document: Document, namespace: str | None, facts: Facts | None = None) -> Pod:
    """Returns a pod with the API server's defaults, or raises an InputError that names the bad field."""
    data = document.data | {"kind": "Pod", "apiVersion": "v1"}
    (site,) = read_manifests([Document(data, document.source, document.tree)], Place(namespace), facts).pods
    return site.pod


def _pod_title(pod: Pod) -> str:
    return f"Pod {pod.metadata.namespace}/{pod.metadata.name}"


def _may_be_resized(metadata: Json) -> bool:
    return metadata.get("generation", 1) != 1 or "'resize'" in str(metadata.get("managedFields"))
