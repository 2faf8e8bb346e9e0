"""The terms on which one container is sized: its owner's size, its rule and its ceilings."""

import math
from bisect import bisect_right
from fractions import Fraction
from typing import ClassVar

from msgspec import Struct
from msgspec.structs import replace

from webhook.documents.values import LARGEST_SIZE
from webhook.engines import engine_of
from webhook.formats.history import NO_SIZES, Cap, JvmSizes, OwnerSize
from webhook.formats.sizes import Hold, ResourceSize
from webhook.jvm import Jvm
from webhook.jvm.override import Override
from webhook.jvm.rewrite import HeapSite
from webhook.kube.quantity import MIB, ceil_mib
from webhook.kube.resources import Amounts
from webhook.policy.schema import DEFAULT_MARGIN, DEFAULT_MAX_CUT, DEFAULT_WINDOW, CpuSizing, Measure, Memory
from webhook.sizing.formula import Hints, need_of, need_of_share

MOST_GROWTH = 2  # Where no rule gives `memory.max`, a raise stops at this multiple of the unmeasured size.
LIVE_FACTOR = 2  # A heap is this many times its live size.

_PERIODS = 14
_LEAST_MANAGED = 128  # A job that needs some must still start.


class Ceilings(Struct, frozen=True, gc=False):
    """What the cluster allows one container, in bytes. Zero is no bound."""

    limit_range: int = 0
    room: int = 0  # what its pod's quotas and nodes leave for it

    def lowest(self, memory: Memory, at_least: int = 0) -> tuple[int, str]:
        """Returns the lowest ceiling in MiB, and its name. `memory.max` counts as `at_least` MiB or more."""
        if not (memory.max or self.limit_range or self.room):
            return LARGEST_SIZE // MIB, "any node"
        named = (
            (memory.max and max(memory.max, at_least * MIB), "memory.max"),
            (self.limit_range, "the LimitRange's max"),
            (self.room, "what can fit"),
        )
        return min((most // MIB, name) for most, name in named if most)


class ResourceTerms(Struct, frozen=True, gc=False):
    """What the terms for memory and for CPU have in common."""

    noun: ClassVar[str]  # what a note calls the owner's choice

    base: ResourceSize  # what it gets with no history and no headroom

    @property
    def measure(self) -> Measure:
        raise NotImplementedError

    @property
    def may_cut(self) -> bool:
        return self.measure.apply == "both"

    @property
    def margin(self) -> float:
        return DEFAULT_MARGIN if self.measure.margin is None else self.measure.margin

    @property
    def window(self) -> int:
        return self.measure.window or DEFAULT_WINDOW

    @property
    def period(self) -> int:
        """The seconds for which one peak is kept: a day, or a fourteenth of a shorter window."""
        return min(self.window, DEFAULT_WINDOW) // _PERIODS

    def after_cut(self, amount: int) -> int:
        """Returns the least that one step may leave of an amount."""
        return math.ceil(amount * (1 - Fraction(str(self.measure.max_cut or DEFAULT_MAX_CUT))))

    def believable(self, size: ResourceSize | None) -> ResourceSize:
        """Returns a stored size as far as it is possible, or else the unmeasured one. A team can edit it."""
        raise NotImplementedError


class CpuCeiling(Struct, frozen=True, gc=False, order=True):
    """The most that a request may be, and what says so."""

    request: int
    cause: str


class CpuTerms(ResourceTerms, frozen=True, gc=False):
    """All that a container's next CPU request rests on, beside its history."""

    noun = "CPU request"

    cpu: CpuSizing
    kind: str  # that of its JVM, if it shows one
    limit: int  # zero for none
    least: int  # Any request of its owner's lies between these two.
    most: CpuCeiling
    room: CpuCeiling  # what its pod's quotas and nodes leave for it just now
    kept: Hold = Hold.NONE  # why its request may not move at all, if so
    same_count: int = 0  # Under this, its JVM may count fewer processors.
    counts_request: bool = False  # Its JVM is known to count them from its request.

    @property
    def basis(self) -> OwnerSize:
        return OwnerSize(cpu=self.base.cpu)

    @property
    def measure(self) -> Measure:
        return self.cpu.measure or Measure()

    def believable(self, size: ResourceSize | None) -> ResourceSize:
        if self.kept or not (size and size.cpu):
            return self.base
        return ResourceSize(cpu=max(self.least, self.same_count, min(size.cpu, self.most.request)))


class Terms(ResourceTerms, frozen=True, gc=False):
    """All that a container's next size of memory rests on, beside its history."""

    noun = "size"

    came: Amounts  # what its owner gave it, in bytes
    jvm: Jvm  # with its owner's heap
    hints: Hints
    memory: Memory
    ceilings: Ceilings = Ceilings()
    basis: OwnerSize = OwnerSize()  # under which its peaks are kept
    fault_basis: OwnerSize = OwnerSize()  # under which its OOM record is kept
    least_limit: int = 0
    least_heap: int = 0  # The heap can be rewritten down to this. It is zero if it cannot be rewritten.
    spare: int = 0  # the part of a first limit that is for direct memory which may never be used
    beside: int | None = None  # If it shares its pod's limit: what the containers beside it request
    is_tighter: bool = False  # `base` has a first limit, or a lower one than its owner's.
    needs_limit: bool = False  # Its pod would be refused if it had none.
    caps: JvmSizes = NO_SIZES  # its owner's, as far as its pod shows them
    movable: tuple[Cap, ...] = ()  # the caps that can be rewritten

    @property
    def learns(self) -> bool:
        """Whether a fault leads to a step."""
        return bool(self.memory.oom and self.memory.max)

    @property
    def ceiling(self) -> int:
        """The highest limit to which its peaks may raise it, if there is room."""
        most = replace(self.ceilings, room=0 if self.memory.max else MOST_GROWTH * self.base.limit * MIB)
        return most.lowest(self.memory)[0]

    @property
    def measure(self) -> Measure:
        return self.memory.measure or Measure()

    @property
    def may_cut(self) -> bool:
        """A driver's ConfigMap is made after its pod, so the webhook sees no heap and would refuse a cut."""
        jvm = self.jvm
        return super().may_cut and not (jvm.kind in engine_of(jvm).late_kinds or jvm.is_presumed)

    def believable(self, size: ResourceSize | None) -> ResourceSize:
        base = self.base
        if not size or size.cpu or bool(size.heap) != bool(base.heap) or not size.heap < size.limit:
            return base
        is_possible = size.heap == base.heap or 0 < self.least_heap <= size.heap
        return size if is_possible and size.limit <= max(self.ceiling, base.limit) else base

    def with_site(self, site: HeapSite | Override | None) -> "Terms":
        """Returns the terms for a heap that is written there. One that an annotation gives stays as it is."""
        own = self.base.heap
        least = min(site.least or own, own) if site and own == ceil_mib(self.jvm.heap or 0) else 0
        return replace(self, least_heap=least)

    @property
    def idle(self) -> int:
        """The part of its engine's process size that it can do without, for as long as it uses none."""
        return max(0, self.jvm.managed // MIB - _LEAST_MANAGED)

    def need(self, heap: int) -> int:
        """Returns heap + overhead for a fixed heap of this size, or the least that is allowed."""
        return max(self.by_formula(heap), self.least_limit)

    def by_formula(self, heap: int) -> int:
        jvm, process = self.jvm, ceil_mib(self.jvm.process)
        if process and self.base.heap:  # Its other parts stay as they are.
            process += heap - self.base.heap - self.idle
        hints = replace(self.hints, annotated_heap=None)
        need = need_of(replace(jvm, heap=heap * MIB, process=process * MIB), hints, self.memory)
        return need.total if need else 0

    def has_room(self, limit: int) -> bool:
        """Says whether a heap that is a percentage of this limit leaves its overhead beside it."""
        need = need_of_share(self.jvm, limit * MIB, self.hints, self.memory)
        return limit >= max(need.total if need else 0, self.least_limit)


def within(terms: Terms, size: ResourceSize, least_heap: int, ceiling: int) -> ResourceSize:
    """Cuts a raise down to a ceiling. The heap gives way first, as the room beside it prevents a kill."""
    if size.limit <= ceiling:
        return size
    heaps = range(min(least_heap, size.heap), size.heap + 1)
    room = size.limit - terms.need(size.heap)
    fitting = bisect_right(heaps, ceiling, key=lambda heap: terms.need(heap) + room)
    return ResourceSize(heaps[max(0, fitting - 1)], ceiling)
