"""The formula for one JVM container: heap + overhead, but no less than its owner chose."""

import math
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from webhook.engines import engine_of
from webhook.formats import contract
from webhook.formats.memory import OriginalMemory
from webhook.jvm import Jvm
from webhook.jvm.catalogue.schema import Overhead
from webhook.jvm.model import SMALL_PERCENT
from webhook.kube.quantity import MIB, ceil_mib
from webhook.policy.schema import DEFAULT_FACTOR, DEFAULT_MARGIN, DEFAULT_MIN_OVERHEAD, Memory

SAFE_PERCENT = 25  # The JVM's own default share of the limit is taken to leave enough beside the heap.
_BESIDE_SHARE = 512  # A larger share should leave this many MiB, as no raise can make room beside it later.
_MOST_CAP = 16  # A cap of more than this many heaps is a way to say that there is none.


class Hints(Struct, frozen=True):
    """What the pod's annotations and the rule say about one container, in bytes."""

    annotated_heap: int | None = None
    annotated_overhead: int | None = None
    assumed_heap: int | None = None
    in_doubt: bool = False  # An annotation could not be read.


class Need(Struct, frozen=True):
    """What a JVM needs, in whole MiB, with the sum spelled out for a note."""

    heap: int
    overhead: int
    total: int
    is_known: bool  # The heap is from the pod, and neither assumed by the rule nor only likely.
    arithmetic: str
    source: str  # where the heap was read
    is_likely: bool = False  # Such a need may raise a limit, and do nothing else.
    owed_to: tuple[str, ...] = ()  # the field of `memory` that gave the heap or the overhead, if one did
    direct: int = 0  # the part of `total` that is the stated cap on direct memory


def need_of(jvm: Jvm, hints: Hints, memory: Memory) -> Need | None:
    """Returns None where there is no heap to start from."""
    heap_bytes, source = jvm.heap or 0, jvm.source
    if hints.annotated_heap and hints.annotated_heap > heap_bytes:
        heap_bytes, source = hints.annotated_heap, contract.HEAP
    is_known = heap_bytes > 0
    if not is_known:
        guessed = (
            (hints.assumed_heap or 0, "assumed by the rule"),
            (jvm.likely_heap, f"likely, from {source}"),
        )
        heap_bytes, source = max(guessed, key=lambda each: each[0])
        if not heap_bytes:
            return None
    heap = ceil_mib(heap_bytes)
    overhead, basis, owed_to = _overhead(heap, jvm, hints, memory)
    direct = ceil_mib(jvm.direct) if jvm.direct and not is_no_cap(jvm.direct, heap) else 0
    total, plus_direct = heap + overhead + direct, f" + direct {direct}Mi" if direct else ""
    arithmetic = f"heap {heap}Mi ({source}) + overhead {overhead}Mi ({basis}){plus_direct} = {total}Mi"
    if jvm.process > total * MIB:
        total, owed_to = ceil_mib(jvm.process), ()
        arithmetic += f"; {engine_of(jvm).title}'s process size is {total}Mi"
    if jvm.reserved:
        least = math.ceil(Fraction(heap + ceil_mib(jvm.reserved + jvm.direct)) * 100 / (100 - jvm.head_room))
        if least > total:
            total, owed_to = least, ()
            arithmetic += f"; Paketo's memory calculator wants {total}Mi"
    is_assumed = not is_known and bool(hints.assumed_heap)
    is_likely = not (is_known or is_assumed)
    is_known, owed_to = is_known and not hints.in_doubt, ("heap",) if is_assumed else owed_to
    return Need(heap, overhead, total, is_known, arithmetic, source, is_likely, owed_to, direct)


def is_no_cap(cap: int, heap: int) -> bool:
    """Says whether a cap in bytes is too large to be meant, beside a heap in MiB."""
    return cap > _MOST_CAP * heap * MIB


def need_of_share(jvm: Jvm, limit: int, hints: Hints, memory: Memory) -> Need | None:
    """Returns what a heap that is a large percentage of this limit needs, and None for any other."""
    if not ((share := jvm.share) and limit):
        return None
    heap = share.of(limit)
    is_large = share.percent > SAFE_PERCENT or heap > replace(share, small_percent=SMALL_PERCENT).of(limit)
    if not is_large and heap > share.least and not jvm.direct:
        return None
    return need_of(replace(jvm, heap=heap // MIB * MIB), hints, memory)


def safe_need_of_share(jvm: Jvm, limit: int, hints: Hints, memory: Memory) -> Need | None:
    """Returns `need_of_share`, or more if a limit that no measurement vouches for leaves little room.

    An overhead that the pod or the rule states is taken at its word.
    """
    need = need_of_share(jvm, limit, hints, memory)
    if not need or hints.annotated_overhead is not None or memory.overhead.min is not None:
        return need
    least = need.heap + need.direct + _BESIDE_SHARE
    return (
        replace(need, overhead=_BESIDE_SHARE, total=least) if max(need.total, limit // MIB) < least else need
    )


def _overhead(heap: int, jvm: Jvm, hints: Hints, memory: Memory) -> tuple[int, str, tuple[str, ...]]:
    """Returns the overhead in MiB, the words for its basis, and the rule's field that gave it."""
    if hints.annotated_overhead is not None:
        return ceil_mib(hints.annotated_overhead), contract.OVERHEAD, ()
    given, whose = memory.overhead, ""
    if jvm.overhead and given == Overhead():
        given, whose = jvm.overhead, f", for {jvm.product}"
    found = _overhead_by(given, heap, whose, "overhead")
    if jvm.off_heap_data and memory.off_heap_overhead:
        for_data = _overhead_by(memory.off_heap_overhead, heap, f", for {jvm.product}", "off_heap_overhead")
        return max(found, for_data, key=lambda each: each[0])
    return found


def _overhead_by(given: Overhead, heap: int, whose: str, key: str) -> tuple[int, str, tuple[str, ...]]:
    factor = DEFAULT_FACTOR if given.factor is None else given.factor
    least = ceil_mib(DEFAULT_MIN_OVERHEAD if given.min is None else given.min)
    share = share_of(heap, factor)
    if share >= least:
        return share, f"{factor:g} x heap{whose}", (key, "factor")
    return least, f"the minimum{whose}", (key, "min")


def share_of(size: int, factor: float) -> int:
    """Multiplies in decimal, as the factor was typed. In binary, 0.29 * 100 is just under 29."""
    numerator, denominator = _ratio(factor)
    return size * numerator // denominator


@lru_cache(maxsize=64)
def _ratio(factor: float) -> tuple[int, int]:
    return Decimal(str(factor)).as_integer_ratio()


def size_for(need: Need, original: OriginalMemory, least: int, allow_shrink: bool) -> tuple[int, str]:
    """Returns the need, or the highest floor above it, in bytes and with its arithmetic."""
    floor, side, came = least, "", original.amounts
    if not (allow_shrink and need.is_known) and came.larger > least:
        floor, side = came.larger, "limit" if came.limit >= came.request else "request"
    floor = ceil_mib(floor)
    if floor > need.total:
        whose = "the LimitRange's default" if side in original.defaulted else "its own"
        name = f"{whose} {side}" if side else "the LimitRange's minimum"
        return floor * MIB, f"{need.arithmetic}; {name} of {floor}Mi is higher"
    return need.total * MIB, need.arithmetic


def unseen_need(jvm: Jvm) -> str:
    """Says what a product needs memory for that no heap shows, if anything."""
    if jvm.off_heap_data:
        return f"{jvm.product} keeps its data in the page cache or elsewhere off the heap"
    return f"{jvm.product or 'it'} runs further processes in its container" if jvm.other_processes else ""


def seen_beyond(jvm: Jvm, need: Need) -> int:
    """Returns the MiB that the agents have seen beside a heap, with a margin, beyond what a need allows."""
    seen = jvm.seen_beside and share_of(ceil_mib(jvm.seen_beside), 1 + DEFAULT_MARGIN)
    return max(0, seen - (need.total - need.heap))


def ample_overhead(need: Need) -> int:
    """Returns the MiB beside the heap from which we take an unseen need to have been thought of."""
    return max(need.heap, 1024)
