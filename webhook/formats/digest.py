"""The digest is what the controller publishes for the webhook: the OOM history and a summary of the nodes.

It is stored as JSON in a ConfigMap. The field names here are those of the stored format, version 1.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from typing import Annotated

import msgspec
from msgspec import Meta, field
from msgspec.structs import replace

from webhook.formats import codec, contract
from webhook.kube.nodes import NodePool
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


class NodeSummary(View, frozen=True):
    """The controller reduces the cluster's nodes to this summary, which is part of the digest."""

    revision: str  # differs whenever the rest does
    pools: tuple[NodePool, ...] = ()
    vague: frozenset[str] = frozenset()  # label keys left out of the pools, for having too many values
    named: dict[str, NodePool | str] = field(
        default_factory=dict
    )  # the policy's nodes, or why one is unusable


class Vacancy(View, frozen=True):
    """What is not requested now on the nodes of one pool that take pods. Memory is in MiB."""

    nodes: tuple[tuple[int, int], ...] = ()  # the memory and the thousandths of a core of the roomiest ones
    total: int = 0  # the memory of all of them together
    rest: int = 0  # the part of that which is on nodes that are not listed


class FreeRoom(View, frozen=True):
    """The part of the nodes' state that changes with every pod, and so is kept out of their summary."""

    pools: tuple[Vacancy, ...] = ()  # in the order of the summary's
    named: dict[str, tuple[int, int]] = field(default_factory=dict)  # MiB and CPU of the policy's nodes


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


def read_digest(config_map: ConfigMap) -> Digest:
    """Returns the digest in a ConfigMap, or raises FormatError."""
    return codec.decode(contract.DIGEST, config_map.entries().get(KEY, b""), Digest)


def write_digest(digest: Digest) -> dict[str, str]:
    """Returns the `data` of a ConfigMap that holds the digest."""
    return {KEY: msgspec.json.encode(digest, order="deterministic").decode()}
