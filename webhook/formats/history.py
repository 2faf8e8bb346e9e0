"""The OOM history as it is stored, in version 1. Sizes are in MiB, and times in Unix seconds.

Its first page is in the digest, and any further ones are ConfigMaps of their own. An entry stays on the page
where it was first put, so a write that fails between two pages loses nothing.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Annotated, Literal

from msgspec import Meta, field
from msgspec.structs import replace

from webhook.formats import codec, contract
from webhook.kube.objects import ConfigMap
from webhook.kube.pod import View

KEY = "history.json"
PAGES = tuple(f"{contract.HISTORY}-{number}" for number in range(1, 9))
MOST_ENTRIES = 20_000
MOST_BYTES = 7 << 20

_ROOM = (240 << 10, *(900 << 10 for _ in PAGES))  # The digest is rewritten often, so it holds little.
_BYTES_BESIDE_NAMES = 224
_BYTES_OF_CAPS = 128
_OVERFILL = 10  # Entries that have grown may overfill their page by this part, and only then move.

_Mebibytes = Annotated[int, Meta(ge=0, le=1 << 62)]


class OwnerSize(View, frozen=True):
    """What a container's owner asked for: the heap or, where that is unknown, the limit, or else its CPU."""

    heap: _Mebibytes = 0
    limit: _Mebibytes = 0
    cpu: Annotated[int, Meta(ge=0)] | None = None  # the request in thousandths of a core; None for memory


Cap = Literal["direct", "metaspace"]
CAPS: tuple[Cap, ...] = "direct", "metaspace"


class JvmSizes(View, frozen=True):
    """A JVM's maximum heap, and its caps on direct memory and metaspace. Zero is unknown, or no cap."""

    heap: _Mebibytes = 0
    direct: _Mebibytes = 0
    metaspace: _Mebibytes = 0

    def __bool__(self) -> bool:
        return bool(self.heap or self.direct or self.metaspace)

    def __or__(self, other: "JvmSizes") -> "JvmSizes":
        """Returns these sizes, with the other's for those that are unknown."""
        return JvmSizes(
            self.heap or other.heap, self.direct or other.direct, self.metaspace or other.metaspace
        )

    def cap(self, name: Cap) -> int:
        return self.direct if name == "direct" else self.metaspace


NO_SIZES = JvmSizes()


class OomRecord(View, frozen=True):
    """The largest sizes at which a container whose owner asked for `basis` ran out of memory, if it did."""

    basis: OwnerSize
    killed: int = 0  # the largest limit at which it was OOMKilled
    killed_heap: int = 0  # its heap at that kill
    exhausted: int = 0  # the largest heap that it filled or, where the heap is unknown, its limit then
    filled: JvmSizes = NO_SIZES  # the largest caps that it filled; 1 for one of unknown size
    own: JvmSizes = NO_SIZES  # what it has without podshaper, where its pod does not show that

    def __bool__(self) -> bool:
        return bool(self.killed or self.exhausted or self.filled)

    def heap_beyond(self, heap: int) -> int:
        """Returns by how much a heap is larger than the one that was killed, if both are known."""
        return max(0, heap - self.killed_heap) if self.killed_heap else 0


class HistoryEntry(View, frozen=True, gc=False):
    """An OOM record, with whose it is and when it lapses.

    One whose record is empty stays for a while, so that old pods cannot bring back what was forgotten.
    """

    namespace: str
    workload: str
    container: str
    record: OomRecord = field(name="lesson")
    born: int  # when the newest pod that made the record grow was created
    seen: int  # when the workload last had a pod
    forget_after: int
    forgotten: int = 0  # when `podshaper oom forget` emptied the record

    @property
    def key(self) -> tuple[str, str, str]:
        return self.namespace, self.workload, self.container

    @property
    def weight(self) -> int:
        """The most bytes that the entry may take, however its numbers grow."""
        has_caps = bool(self.record.filled or self.record.own)
        return len(codec.encode(self.key).encode()) + _BYTES_BESIDE_NAMES + has_caps * _BYTES_OF_CAPS


Page = tuple[HistoryEntry, ...]
OomRecords = Mapping[str, Mapping[str, Mapping[str, tuple[OomRecord, ...]]]]
"""By namespace, workload and container. One container's differ in their basis."""


def arranged(entries: Iterable[HistoryEntry]) -> OomRecords:
    """Returns the records that are not empty, arranged for a review to look up."""
    records: dict[str, dict[str, dict[str, tuple[OomRecord, ...]]]] = defaultdict(dict)
    for entry in entries:
        if entry.record:
            own = records[entry.namespace].setdefault(entry.workload, {})
            own[entry.container] = (*own.get(entry.container, ()), entry.record)
    return dict(records)


def forgetting(history: Page, chosen: Container[HistoryEntry], now: int) -> Page:
    return tuple(
        replace(each, record=OomRecord(each.record.basis), forgotten=now) if each in chosen else each
        for each in history
    )


def paged(history: Iterable[HistoryEntry], before: Sequence[Page]) -> list[Page]:
    """Returns the pages of a history that was stored as `before`. A new entry goes where there is room."""
    homes = {(each.key, each.record.basis): number for number, page in enumerate(before) for each in page}
    pages: list[list[HistoryEntry]] = [[] for _ in _ROOM]
    room = list(_ROOM)
    placed = [(homes.get((each.key, each.record.basis)), each) for each in history]
    for home, entry in sorted(placed, key=lambda each: each[0] is None):
        weight = entry.weight
        if home is None or room[home] < weight - _ROOM[home] // _OVERFILL:
            home = next((number for number, left in enumerate(room) if left >= weight), len(PAGES))
        pages[home].append(entry)
        room[home] -= weight
    used = max(len(before), 1, *(number + 1 for number, page in enumerate(pages) if page))
    return [tuple(sorted(page, key=lambda each: (each.key, each.born))) for page in pages[:used]]


class _Document(View, frozen=True):
    version: int
    history: Page


def read_page(config_map: ConfigMap) -> Page:
    return codec.decode(config_map.metadata.name, config_map.entries().get(KEY, b""), _Document).history


def write_page(page: Page) -> dict[str, str]:
    return {KEY: codec.encode(_Document(1, page))}
