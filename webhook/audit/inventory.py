"""This module reads the objects that an audit looks at, from a cluster or from saved lists.

Pods wait in a temporary file until everything has been read. That way any number of them fit, a list may hold
its Namespaces after its pods, and a cluster's pages are all read before the listing expires.
"""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import IO, TYPE_CHECKING, NamedTuple, Self

import msgspec

from webhook.audit.report import SkippedObject
from webhook.documents.errors import render_path
from webhook.documents.files import Document, InputError
from webhook.kube import paths
from webhook.kube.facts import FACT_KINDS, Facts, FactSet
from webhook.kube.names import printable
from webhook.kube.objects import TeamConfigMap
from webhook.kube.pod import Json, Metadata, Pod, View
from webhook.kube.quantity import QuantityError
from webhook.kube.quota import QuotaInUse, ResourceQuota
from webhook.kube.resources import Amounts, pod_memory
from webhook.kube.status import ContainerStatus
from webhook.offline.manifests import Place, read_manifests
from webhook.offline.stored import chose_its_node

if TYPE_CHECKING:
    from webhook.cluster.client import Client

_LENGTH_BYTES = 4
_LONGEST_TEXT = 400


class ListedPod(NamedTuple):
    """This is a pod, with what a listing shows of it beyond what admission sees."""

    pod: Pod
    chose_its_node: bool  # It named its node itself, and was not scheduled there.
    phase: str  # This and the statuses are read only if finished pods are kept.
    created: str  # in RFC 3339, which sorts by time
    statuses: tuple[ContainerStatus, ...]


class AuditedPod(NamedTuple):
    """This is a listed pod, or else a workload's template, which stands for all of its replicas."""

    pod: Pod
    chose_its_node: bool
    replicas: int = 1
    template_of: str = ""  # the title of its workload


class _Workload(NamedTuple):
    """This is an object that leads to pods. Those are worked out last, as their defaults go by the facts."""

    title: str
    owners: list[str]  # their titles
    is_stored: bool
    data: bytes  # in JSON


class _Status(View, frozen=True):
    phase: str = ""
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()


_decode = msgspec.msgpack.Decoder(ListedPod).decode
_decode_workload = msgspec.msgpack.Decoder(_Workload).decode


class Inventory:
    """An inventory holds the pods to audit and the objects that facts are made from.

    Use it as a context manager, which removes its temporary file. A bad object is listed in `skipped`.
    """

    def __init__(
        self, progress: Callable[[], object], *, keeps_finished: bool = False, takes_workloads: bool = False
    ) -> None:
        self.source = ""
        self.count = 0
        self.namespaces: set[str] = set()  # These are the namespaces that have pods.
        self.quotas: dict[paths.Key, QuotaInUse] = {}
        self.skipped: list[SkippedObject] = []
        self.not_looked_at: list[SkippedObject] = []
        self.notes: list[str] = []
        self._namespace: str | None = None  # Pods outside this namespace are left out.
        self._uids: set[str] = set()
        self._facts = FactSet()
        self._progress = progress
        self._keeps_finished = keeps_finished
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115
        self._workloads = tempfile.TemporaryFile() if takes_workloads else None  # noqa: SIM115
        self._workload_titles: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._spool.close()
        if self._workloads:
            self._workloads.close()

    def read_saved(self, documents: Iterable[Document], source: str, namespace: str | None) -> None:
        """Adds the objects of saved lists. With a namespace, it leaves out the pods of all others."""
        self._start(source, namespace)
        for document in documents:
            self._add_or_skip(document)

    def read_cluster(self, client: "Client", namespace: str | None, *, knows_labels: bool = False) -> None:
        """Adds the objects of one namespace of a cluster or, without a namespace, of all."""
        from webhook.cluster.facts import list_fact_objects

        self._start(client.host, namespace)
        pods = client.list(paths.PODS.path(namespace))
        for listing in (list_fact_objects(client, namespace, self.notes, knows_labels=knows_labels), pods):
            for each in listing:
                self._add_or_skip(Document(each, self.source))
        if namespace and not self.count:
            self.notes.append(f"the namespace {namespace} has no running pod; -A looks in all namespaces")

    def leave_out_central_policy(self, namespace: str) -> None:
        """Keeps the ConfigMap in podshaper's own namespace from being taken for a team's."""
        self._facts.discard(TeamConfigMap, paths.Key(namespace, TeamConfigMap.only_name))

    def facts(self, labels: dict[str, str] | None) -> Facts:
        """Returns the facts in what was read, with `labels` added to those of every namespace."""
        return Place(labels=labels).apply(self._facts.snapshot(), self.namespaces)

    def pods(self, facts: Facts) -> Iterator[AuditedPod]:
        """Yields the pods, and then those of the workloads that are not counted by their pods or owners."""
        yield from (AuditedPod(each.pod, each.chose_its_node) for each in self.listed())
        for workload in map(_decode_workload, _spooled(self._workloads) if self._workloads else ()):
            # A cluster's listing that has its pods has all of them.
            if not (
                (workload.is_stored and self._uids) or self._workload_titles.intersection(workload.owners)
            ):
                document = Document(msgspec.json.decode(workload.data), self.source)
                for site in read_manifests([document], Place(self._namespace), facts).pods:
                    yield AuditedPod(site.pod, True, site.replicas, site.title)

    def listed(self) -> Iterator[ListedPod]:
        return map(_decode, _spooled(self._spool))

    def skip(self, title: str, cause: str) -> None:
        """Records that an object is left out of the audit, and why."""
        self.skipped.append(SkippedObject(printable(title[:_LONGEST_TEXT]), printable(cause[:_LONGEST_TEXT])))

    def _start(self, source: str, namespace: str | None) -> None:
        self._namespace = namespace
        self.source = printable(f"{source}, namespace {namespace}" if namespace else source)

    def _add_or_skip(self, document: Document) -> None:
        try:
            self._add(document)
        except InputError as error:
            problem = error.problems[0]
            self.skip(_title(document), f"{render_path(problem.path)}: {problem.cause}")
        except (msgspec.ValidationError, ValueError, OverflowError, RecursionError) as error:
            self.skip(_title(document), str(error))

    def _add(self, document: Document) -> None:
        data = document.data
        if not isinstance(data, dict) or not isinstance(data.get("metadata", {}), dict):
            raise ValueError("expected a Kubernetes object")
        match data.get("kind", "Pod"):  # The items of a raw PodList have no kind.
            case "Pod":
                self._add_pod(document)
            case kind if kind in FACT_KINDS:
                data = {"metadata": {}} | data
                if kind == "ResourceQuota":
                    self._add_quota(msgspec.convert(data, ResourceQuota))
                self._facts.add(data, self._namespace or "default")
            case _ if self._workloads:
                self._add_workload(document, self._workloads)

    def _add_workload(self, document: Document, spool: IO[bytes]) -> None:
        metadata = document.data.get("metadata", {})
        namespace = str(metadata.get("namespace") or self._namespace or "default")
        if self._namespace not in (None, namespace) or _has_finished(document.data):
            return
        found = read_manifests([document], Place(self._namespace))
        self.not_looked_at += [
            SkippedObject(printable(title[:_LONGEST_TEXT]), why) for title, why in found.not_looked_at
        ]
        title = f"{document.data['kind']} {namespace}/{metadata.get('name') or len(self._workload_titles)}"
        if not found.pods:
            return
        if title in self._workload_titles and metadata.get("uid"):
            return  # Saved lists may overlap.
        for made in (site.made for site in found.pods if site.made):
            if made.config_map:
                self._facts.add(made.config_map, namespace)
        references = msgspec.convert(metadata, Metadata).owner_references
        owners = [f"{each.kind} {namespace}/{each.name}" for each in references]
        _write(spool, _Workload(title, owners, bool(metadata.get("uid")), msgspec.json.encode(document.data)))
        self._workload_titles.add(title)
        self.namespaces.add(namespace)
        self.count += len(found.pods)

    def _add_quota(self, found: ResourceQuota) -> None:
        key = paths.Key(found.metadata.namespace or self._namespace or "default", found.metadata.name)
        self.quotas[key] = found.fact()

    def _add_pod(self, document: Document) -> None:
        match document.data:
            case {"status": {"phase": "Succeeded" | "Failed"}} if not self._keeps_finished:
                return  # A finished pod holds no memory.
            case {"metadata": {"namespace": str(name)}} if name and self._namespace not in (None, name):
                return
            case {"metadata": {"uid": str(uid)}} if uid:
                if uid in self._uids:
                    return  # Saved lists may overlap.
                self._uids.add(uid)
        pod = _as_stored(document.data) or _as_written(document, self._namespace)
        status = msgspec.convert((self._keeps_finished and document.data.get("status")) or {}, _Status)
        created = str(document.data.get("metadata", {}).get("creationTimestamp") or "")
        statuses = status.init_container_statuses + status.container_statuses
        listed = ListedPod(pod, chose_its_node(document.data), status.phase, created, statuses)
        _write(self._spool, listed)
        self.namespaces.add(pod.metadata.namespace)
        self.count += 1
        self._progress()


def _write(spool: IO[bytes], entry: object) -> None:
    packed = msgspec.msgpack.encode(entry)
    spool.write(len(packed).to_bytes(_LENGTH_BYTES) + packed)


def _spooled(spool: IO[bytes]) -> Iterator[bytes]:
    spool.seek(0)
    while length := spool.read(_LENGTH_BYTES):
        yield spool.read(int.from_bytes(length))


def _has_finished(workload: Json) -> bool:
    match workload:
        case {"kind": "Job", "status": {"completionTime": str()}}:
            return True
    return False


def _as_stored(data: Json) -> Pod | None:
    """Decodes a pod the quick way. It returns None for one that no API server would have stored so."""
    try:
        pod = msgspec.convert(data, Pod)
        pod_memory(pod)
        amounts = [Amounts.of(each.resources) for each in pod.containers]
    except (msgspec.ValidationError, QuantityError):
        return None
    is_defaulted = all(each.request or not each.limit for each in amounts)
    return pod if pod.metadata.namespace and pod.spec.containers and is_defaulted else None


def _as_written(document: Document, namespace: str | None) -> Pod:
    """Returns a pod with the API server's defaults, or raises an InputError that names the bad field."""
    data = document.data | {"kind": "Pod", "apiVersion": "v1"}
    (site,) = read_manifests([Document(data, document.source, document.tree)], Place(namespace)).pods
    return site.pod


def _title(document: Document) -> str:
    """Returns the words by which a report points at an object, however malformed it is."""
    where = f"{document.source}:{document.tree.line}" if document.tree else document.source
    match document.data:
        case {"metadata": {"name": str(name)} as metadata}:
            namespace = f"{metadata['namespace']}/" if metadata.get("namespace") else ""
            return f"{document.data.get('kind', 'Pod')} {namespace}{name} in {where}"
    return f"an item in {where}"
