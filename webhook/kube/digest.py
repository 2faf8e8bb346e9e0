"""The digest is what the controller publishes for the webhook: the OOM history and a summary of the nodes.

It is stored as JSON in a ConfigMap. The field names here are those of the stored format, version 1.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from typing import Annotated

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from webhook.kube import contract
from webhook.kube.nodes import FreeRoom, NodeSummary
from webhook.kube.objects import ConfigMap
from webhook.kube.pod import View

VERSION = 1
KEY = "digest.json"


_Mebibytes = Annotated[int, Meta(ge=0, le=1 << 62)]


class OwnerSize(View, frozen=True):
    """This is what a container's owner asked for, in MiB: the heap or, where that is unknown, the limit."""

    heap: _Mebibytes = 0
    limit: _Mebibytes = 0


class OomRecord(View, frozen=True):
    """This records the largest sizes, in MiB, at which one container of one workload ran out of memory.

    It applies only to pods whose owner asks for `basis`. A record with no failure in it is false.
    """

    basis: OwnerSize
    killed: int = 0  # the largest limit at which it was OOMKilled
    killed_heap: int = 0  # its heap at that kill
    exhausted: int = 0  # the largest heap that it filled

    def __bool__(self) -> bool:
        return bool(self.killed or self.exhausted)


class HistoryEntry(View, frozen=True):
    """An entry says whose OOM record this is, and when it lapses. Times are in Unix seconds.

    Entries with one key differ in their records' basis. An entry with an empty record stays for a while,
    so that old pods cannot bring back what was forgotten.
    """

    namespace: str
    workload: str
    container: str
    lesson: OomRecord
    born: int  # when the newest pod that made the record grow was created
    seen: int  # when the workload last had a pod
    forget_after: int
    forgotten: int = 0  # when `podshaper oom forget` emptied the record

    @property
    def key(self) -> tuple[str, str, str]:
        return self.namespace, self.workload, self.container


OomRecords = Mapping[str, Mapping[str, Mapping[str, OomRecord | tuple[OomRecord, ...]]]]
"""These are OOM records by namespace, then by workload, then by container.

A container has one record or, if its owner has asked for several sizes, a tuple with one for each.
"""


def arranged(entries: Iterable[HistoryEntry]) -> OomRecords:
    """Returns the records that are not empty, arranged for a review to look up."""
    found: dict[tuple[str, str, str], list[OomRecord]] = defaultdict(list)
    for entry in entries:
        if entry.lesson:
            found[entry.key].append(entry.lesson)
    records: dict[str, dict[str, dict[str, OomRecord | tuple[OomRecord, ...]]]] = defaultdict(dict)
    for (namespace, workload, container), each in found.items():
        records[namespace].setdefault(workload, {})[container] = tuple(each) if each[1:] else each[0]
    return dict(records)


def without_records(digest: "Digest", chosen: Container[HistoryEntry], now: int) -> "Digest":
    """Returns the digest with these entries forgotten as of `now`."""
    entries = (
        replace(each, lesson=OomRecord(each.lesson.basis), forgotten=now) if each in chosen else each
        for each in digest.history
    )
    return replace(digest, history=tuple(entries))


class ContestedPod(View, frozen=True):
    """The name of a pod that its operator deletes and makes again whenever it is shaped."""

    namespace: str
    name: str
    operator: str  # its owner's uid
    seen: int  # when that was noticed, in Unix seconds

    @property
    def key(self) -> tuple[str, str, str]:
        return self.namespace, self.name, self.operator


class Digest(View, frozen=True):
    version: int
    leader: str = ""  # The digest is current only while this replica holds the Lease.
    history: tuple[HistoryEntry, ...] = ()
    nodes: NodeSummary | None = None
    can_release: bool = True  # The controller has the right to take a scheduling gate off a pod.
    can_create_groups: bool = True  # It has the right to create Volcano's PodGroups.
    free_room: FreeRoom | None = None
    contested: tuple[ContestedPod, ...] = ()


EMPTY = Digest(VERSION)


class DigestError(Exception):
    """The stored digest is corrupt, or of a version that this release does not read."""


class _Versioned(View, frozen=True):
    version: int


def read_digest(config_map: ConfigMap) -> Digest:
    """Returns the digest in a ConfigMap, or raises DigestError."""
    data = config_map.entries().get(KEY, b"")
    try:
        version = msgspec.json.decode(data, type=_Versioned).version
        if version != VERSION:
            raise DigestError(
                f"{contract.DIGEST} has format version {version}, and this release reads {VERSION}"
            )
        return msgspec.json.decode(data, type=Digest)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        raise DigestError(f"{contract.DIGEST} is corrupt: {error}") from None


def write_digest(digest: Digest) -> dict[str, str]:
    """Returns the `data` of a ConfigMap that holds the digest."""
    return {KEY: msgspec.json.encode(digest, order="deterministic").decode()}
