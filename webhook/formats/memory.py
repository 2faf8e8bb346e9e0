"""The annotation `podshaper.io/memory`, in version 1: the memory that each container came with and got.

A later pass starts from this record and not from our own result, so shaping a shaped pod changes nothing.
"""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct, field

from webhook.budget import spend
from webhook.formats import codec, contract
from webhook.formats.history import Cap
from webhook.kube.pod import Pod, Resources
from webhook.kube.quantity import MIB, QuantityError, format_bytes, parse_bytes
from webhook.kube.resources import Amounts, memory_of

Side = Literal["request", "limit"]


class OriginalMemory(Struct, frozen=True, gc=False):
    """What a container had before podshaper first sized it."""

    amounts: Amounts
    defaulted: tuple[Side, ...] = ()  # the sides that a LimitRange filled in

    def is_looser_than(self, given: Amounts) -> bool:
        """Says whether these amounts have a limit where the container had none, or a lower one."""
        return bool(given.limit) and not 0 < self.amounts.limit <= given.limit


class SizingRecord(Struct, frozen=True, gc=False, omit_defaults=True, kw_only=True):
    """One container's entry in the annotation."""

    request: str = "0"
    limit: str = "0"
    defaulted: tuple[Side, ...] = ()
    set: str
    heap: int = 0  # where the heap was rewritten: from and to, in MiB
    grown: int = 0
    unlimited: bool = False  # Only the request was set.
    measured: int = 0  # the measured limit that was applied, in MiB and before any headroom
    limit_only: bool = field(default=False, name="limitOnly")  # The request was left as it came.
    caps: Mapping[Cap, tuple[int, int]] = {}  # those that were rewritten: from and to, in MiB

    @classmethod
    def of(
        cls,
        original: OriginalMemory,
        given: Amounts,
        heap: int,
        grown: int,
        measured: int = 0,
        caps: Mapping[Cap, tuple[int, int]] = {},
    ) -> "SizingRecord":
        request, limit = _written(original.amounts)
        return cls(
            request=request,
            limit=limit,
            defaulted=original.defaulted,
            set=format_bytes(given.larger),
            heap=heap,
            grown=grown,
            unlimited=not given.limit,
            measured=measured,
            limit_only=given.request < given.limit,
            caps=caps,
        )

    @property
    def given(self) -> Amounts:
        """What the pass that wrote this record set."""
        size = parse_bytes(self.set)
        return Amounts(parse_bytes(self.request) if self.limit_only else size, 0 if self.unlimited else size)

    @property
    def came(self) -> Amounts:
        return Amounts(parse_bytes(self.request), parse_bytes(self.limit))

    @property
    def has_tightened(self) -> bool:
        """Whether that pass set a first limit, or a lower one."""
        return OriginalMemory(self.came).is_looser_than(self.given)

    def owners_heap(self, heap: int | None) -> int:
        """Returns the owner's heap in MiB if `heap`, in bytes, is the one that we wrote, or else zero."""
        return self.heap if self.grown and heap == self.grown * MIB else 0


class PodLevelRecord(Struct, frozen=True, gc=False):
    """The pod's own memory request and limit, as they came and as we left them."""

    came: tuple[str, str]
    set: tuple[str, str]

    @classmethod
    def of(cls, came: Amounts, given: Amounts) -> "PodLevelRecord":
        return cls(_written(came), _written(given))

    def original(self, now: Resources) -> Resources:
        """Returns `spec.resources` without our raise.

        A request that the API server has since worked out from our sizes counts as part of that raise.
        """
        sides = []
        for given, came, ours in zip((now.requests, now.limits), self.came, self.set, strict=True):
            is_ours = "memory" in (given or ()) and parse_bytes(ours) in (0, memory_of(given))
            sides.append((given or {}) | {"memory": came} if is_ours else given)
        return Resources(*sides)


class MemoryRecords(Struct, frozen=True, gc=False, omit_defaults=True):
    version: Literal[1]
    containers: dict[str, SizingRecord]
    pod: PodLevelRecord | None = None

    def __str__(self) -> str:
        return codec.encode(self)


NO_RECORDS = MemoryRecords(1, {})


def read_records(annotation: str | None) -> MemoryRecords:
    """Returns what an earlier pass recorded. Without that, what a container has counts as its owner's."""
    if not annotation:
        return NO_RECORDS
    spend(len(annotation) // 8)
    records = codec.decode_or_none(annotation, MemoryRecords) or NO_RECORDS
    try:
        quantities = [
            text for each in records.containers.values() for text in (each.request, each.limit, each.set)
        ]
        for text in (*quantities, *(records.pod.came + records.pod.set if records.pod else ())):
            parse_bytes(text)
    except QuantityError:
        return NO_RECORDS
    return records


def records_of(pod: Pod) -> MemoryRecords:
    return read_records((pod.metadata.annotations or {}).get(contract.MEMORY))


def _written(amounts: Amounts) -> tuple[str, str]:
    request, limit = amounts.request, amounts.limit
    return format_bytes(request) if request else "0", format_bytes(limit) if limit else "0"
