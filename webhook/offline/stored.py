"""This module takes a pod in a cluster back to how it arrived, so that it can be decided anew."""

from msgspec.structs import replace

from webhook.formats import contract
from webhook.formats.memory import SizingRecord, read_records
from webhook.kube.pod import Container, Json, Pod, Resources
from webhook.kube.resources import Amounts


def is_stored(data: Json) -> bool:
    """Says whether an object comes from a cluster, and so has had all of its defaults."""
    match data:
        case {"metadata": {"uid": str(mark)} | {"resourceVersion": str(mark)}} if mark:
            return True
        case {"kind": "Pod", "status": {"phase": str()}} | {
            "kind": "Pod",
            "metadata": {"creationTimestamp": str()},
        }:
            return True
    return False


def chose_its_node(data: Json) -> bool:
    """Says whether a pod came with its nodeName.

    Only managedFields tells that from one that the scheduler gave it.
    """
    match data:
        case {"metadata": {"managedFields": list(entries)}}:
            return any(_names_node(each) for each in entries)
    return False


def as_it_arrived(pod: Pod, *, keeps_node: bool) -> Pod:
    """Returns the pod with the memory that it came with, and without its node unless `keeps_node` is set.

    Placement that was added to it stays.
    """
    spec, annotations = pod.spec, pod.metadata.annotations or {}
    records, ours = read_records(annotations.get(contract.MEMORY)).containers, contract.RECORDS
    if any(record.grown for record in records.values()):
        ours -= {contract.MEMORY}  # Only the record still knows the heap that it came with.
    elif records:
        spec = replace(
            spec,
            containers=tuple(_restored(each, records.get(each.name)) for each in spec.containers or ()),
            init_containers=tuple(_restored(each, records.get(each.name)) for each in spec.init_containers),
        )
    if not keeps_node:
        spec = replace(spec, node_name="")
    theirs = {key: value for key, value in annotations.items() if key not in ours}
    return Pod(replace(pod.metadata, annotations=theirs), spec)


def _restored(container: Container, record: SizingRecord | None) -> Container:
    """Returns a container with its recorded memory, unless something else has resized it since."""
    given = container.resources
    if record is None or given is None or Amounts.of(given) != record.given:
        return container
    requests = (given.requests or {}) | {"memory": record.request}
    limits = (given.limits or {}) | {"memory": record.limit}
    return replace(container, resources=Resources(requests, limits))


def _names_node(entry: object) -> bool:
    match entry:
        case {"fieldsV1": {"f:spec": {"f:nodeName": _}}}:
            return True
    return False
