"""The JVMs that the agents have seen, in version 1: a ConfigMap in each namespace. Sizes are in MiB.

Its team may edit it, and can do no more by that than by the annotation `podshaper.io/heap`, or by an -Xmx.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from webhook.formats import contract
from webhook.formats.agent import GarbageCollector, Obstacle, Version
from webhook.formats.entries import EntryList
from webhook.formats.sizes import Figure, Seconds
from webhook.kube import paths
from webhook.kube.objects import FactKind
from webhook.kube.pod import View

JVMS = EntryList(contract.JVMS, "jvms.json", "jvms")
MOST_A_CONTAINER = 4  # so that a rollback finds its image known

_MOST_A_WORKLOAD = 32  # A review unpacks them all.

ObservedKey = tuple[str, str, str]  # a workload, its container, and their `settings`


class ObservedJvm(View, frozen=True):
    """What has run in a workload's container under one image and one set of settings."""

    workload: Annotated[str, Meta(max_length=200)]
    container: Annotated[str, Meta(max_length=63)]
    settings: Annotated[str, Meta(max_length=16)]  # a hash of its image's name, command and variables
    image: Annotated[str, Meta(max_length=16)] = ""  # a hash of what that name stood for
    born: Seconds = 0  # when the newest pod that was seen was created
    seen: Seconds = 0  # the start of the last day on which one was
    jvms: Figure = 0  # how many have run in one container. With none, the rest is empty.
    obstacle: Obstacle = Obstacle.NONE
    version: Version = (0, 0, 0)
    collector: GarbageCollector = GarbageCollector.UNKNOWN
    is_collector_chosen: bool = False
    heap: Figure = 0  # without any change of ours; zero if it is not known
    limit: Figure = 0  # the one under which it had that heap
    asked: Figure = 0  # the limit that its owner had asked for then
    percent: Annotated[float, Meta(ge=0, le=100)] = 0  # of the limit, if the JVM takes a share of that
    is_scripted: bool = False  # A script works its -Xmx out from the limit.
    is_confirmed: bool = False  # None does, as it has had the same under two limits.
    is_brief: bool = False  # It may only have been preparing the start of another JVM.
    is_stated: bool = False  # The pod's spec tells its heap.
    is_unsteady: bool = False  # The same settings have led to another image, or to another heap.
    is_minor: bool = False  # Other processes take more of the container's memory than it.
    initial: Figure = 0
    least: Figure = 0  # the smallest heap that its other flags allow
    takes_override: bool = False  # It has an -Xmx, and no _JAVA_OPTIONS of its own.
    direct: Figure = 0  # These two are caps, and zero if there is none.
    metaspace: Figure = 0
    beside: Figure = 0  # the most that its container has had outside the heap
    exits_when_full: bool = False

    @property
    def key(self) -> ObservedKey:
        return self.workload, self.container, self.settings

    @property
    def may_follow_limit(self) -> bool:
        """Whether it has an -Xmx that nothing yet shows to be a script's, or to be none."""
        return not (self.percent or self.is_stated or self.is_scripted or self.is_confirmed)

    @property
    def gist(self) -> "ObservedJvm":
        """The record without its times, which change though nothing new is known."""
        return replace(self, born=0, seen=0)


def write_observed(records: Iterable[ObservedJvm]) -> tuple[dict[str, str], int]:
    """Returns the `data` of a ConfigMap, and for how many containers it has no room."""
    ranks, ranked = defaultdict[tuple[str, str], int](int), []
    for each in sorted(records, key=lambda each: (-each.seen, -each.born, each.key)):
        ranked.append((ranks[each.key[:2]], each))
        ranks[each.key[:2]] += 1
    ranked.sort(key=lambda each: each[0])
    data, count = JVMS.write([each for rank, each in ranked if rank < MOST_A_CONTAINER])
    return data, max(0, len(ranks) - count)


class NamespaceJvms(Struct, frozen=True):
    """A namespace's records, packed because objects would take far more memory."""

    packed: Mapping[str, bytes] = {}  # by workload
    revision: int = 0  # It differs whenever a record's gist does.
    error: str = ""  # why some or all of them could not be read

    @classmethod
    def of(cls, records: Iterable[ObservedJvm], error: str = "") -> "NamespaceJvms":
        by_workload, newest_first = (
            defaultdict(list),
            sorted(records, key=lambda each: (-each.born, each.key)),
        )
        for each in newest_first:
            by_workload[each.workload].append(each)
        revision = zlib.crc32(_pack(sorted((each.gist for each in newest_first), key=lambda each: each.key)))
        return cls(
            {name: _pack(each[:_MOST_A_WORKLOAD]) for name, each in by_workload.items()}, revision, error
        )

    def records(self, workload: str) -> tuple[ObservedJvm, ...]:
        """Returns a workload's records, those of the newest pods first."""
        return _unpack(packed) if (packed := self.packed.get(workload)) else ()


_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(tuple[ObservedJvm, ...]).decode


class JvmsConfigMap(FactKind[NamespaceJvms], frozen=True):
    resource = paths.CONFIG_MAPS
    only_name = contract.JVMS
    is_optional = True
    page_size = 8  # One object may be a MiB.

    data: Any = None

    def fact(self) -> NamespaceJvms:
        return NamespaceJvms.of(*JVMS.salvage(self.data, ObservedJvm))
