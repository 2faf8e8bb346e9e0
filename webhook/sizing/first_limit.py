"""The room that a first limit needs beside heap + overhead, or why no limit is safe.

A container that had no limit could take whatever its node had, so ours must hold all that its pod lets it.
"""

from msgspec import Struct
from msgspec.structs import replace

from webhook.engines import engine_of
from webhook.jvm import Jvm
from webhook.jvm.catalogue.schema import Overhead
from webhook.kube.quantity import ceil_mib
from webhook.policy.schema import Memory
from webhook.sizing import formula
from webhook.sizing.formula import Hints, Need

# HotSpot allows as much direct memory as heap. Few JVMs with a large heap use more than a part of that.
_DIRECT_IN_FULL = 1024
_DIRECT_PARTS = 4


class OtherUses(Struct, frozen=True, gc=False):
    """What takes memory in a JVM's container beside that JVM."""

    in_memory: int | None = 0  # the bytes of the memory volumes that it mounts; None if they have no bound
    has_jvm_handler: bool = False  # A probe or a hook may start a JVM.


class FirstLimit(Struct, frozen=True, gc=False):
    """The limit that a container needs. With a `doubt`, it is safer without one."""

    least: int = 0  # for all that the pod states
    wanted: int = 0  # also for direct memory that the pod does not cap
    arithmetic: str = ""
    doubt: str = ""


def first_limit(uses: OtherUses, jvm: Jvm, need: Need, hints: Hints, memory: Memory) -> FirstLimit:
    """Returns the first limit. An overhead that somebody has chosen is not added to."""
    by_formula = FirstLimit(need.total, need.total)
    if hints.annotated_overhead is not None and not jvm.is_presumed:
        return by_formula
    is_chosen = memory.overhead != Overhead() or bool(jvm.off_heap_data and memory.off_heap_overhead)
    if doubt := _doubt(uses, jvm, need, hints, is_chosen=is_chosen):
        return replace(by_formula, doubt=doubt)
    stated = {"what its flags state": ceil_mib(jvm.non_heap), "memory volumes": ceil_mib(uses.in_memory or 0)}
    seen = max(0, formula.seen_beyond(jvm, need) - sum(stated.values()))
    if is_chosen or engine_of(jvm).states_overhead:
        if seen:
            return replace(by_formula, doubt="its overhead cannot hold what has been seen beside its heap")
        if (beside := sum(stated.values())) <= need.total - need.heap - need.direct:
            return by_formula
        return replace(
            by_formula, doubt=f"its overhead cannot hold {beside}Mi of stated caps and memory volumes"
        )

    stated["what has been seen beside its heap"] = seen
    direct = 0 if jvm.direct else max(min(need.heap, _DIRECT_IN_FULL), need.heap // _DIRECT_PARTS)
    least = need.heap + need.overhead + need.direct + sum(stated.values())
    parts = [f"{name} {size}Mi" for name, size in {**stated, "direct memory": direct}.items() if size]
    arithmetic = f"as a first limit it also has room for {' + '.join(parts)}"
    return FirstLimit(max(least, need.total), max(least + direct, need.total), arithmetic)


def _doubt(uses: OtherUses, jvm: Jvm, need: Need, hints: Hints, *, is_chosen: bool) -> str:
    """Says why nothing in the pod bounds what the container may take, if so."""
    unseen = formula.unseen_need(jvm)
    if unseen and not (is_chosen and need.overhead >= formula.ample_overhead(need)):
        return unseen
    if jvm.doubt and not hints.annotated_heap:
        return jvm.doubt
    if formula.is_no_cap(jvm.direct, need.heap) or formula.is_no_cap(jvm.non_heap, need.heap):
        return "its flags lift the cap on memory beside the heap"
    if uses.in_memory is None:
        return "it mounts a memory volume that has no sizeLimit"
    return "a probe or hook may start a second JVM" if uses.has_jvm_handler else ""
