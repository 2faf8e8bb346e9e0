"""What a fault asks for: the step after a kill, and the floor that it sets for good."""

from bisect import bisect_left

from msgspec import Struct
from msgspec.structs import replace

from webhook.engines import engine_of
from webhook.formats.history import OomRecord
from webhook.formats.sizes import ResourceSize
from webhook.jvm import Jvm
from webhook.kube.quantity import MIB, ceil_mib
from webhook.policy.schema import Oom
from webhook.sizing.formula import share_of
from webhook.sizing.terms import Terms

DEFAULT_STEP = 0.2
DEFAULT_MIN_STEP = 100
MOST_STEPS_AT_ONCE = 5  # This makes a whole step of room beside a heap of up to 80% of the limit.
_OVERHEADS = 4  # The second step gives this many times the owner's overhead.


class KillStep(Struct, frozen=True):
    """The limit that a container needs after a kill, if there was one, and why."""

    limit: int = 0
    why: str = ""
    futility: str = ""  # why that limit gives it little or no more room beside its heap, if so


def step_after_kill(record: OomRecord, oom: Oom, jvm: Jvm, shrunk_from: int = 0) -> KillStep:
    """Returns the limit that gives a killed container one step more room beside its heap.

    A container that podshaper has shrunk gets at least `shrunk_from`, the size that its owner chose.
    """
    if not (killed := record.killed):
        return KillStep()
    step, why, share = step_from(killed, oom), f"OOMKilled at {killed}Mi", jvm.share
    if shrunk_from >= killed + step:
        return KillStep(shrunk_from, f"{why}, so it has its owner's {shrunk_from}Mi back")
    plain = KillStep(killed + step, f"{why}, + step {step}Mi")
    if not share:
        futility = "its heap is worked out from its limit, and may take all of a step; set -Xmx"
        return replace(plain, futility=futility) if jvm.follows_limit else plain

    def room_gained(limit: int) -> int:
        return limit - killed - (share.of(limit * MIB) // MIB - share.of(killed * MIB) // MIB)

    if 2 * room_gained(plain.limit) >= step:
        return plain
    limits = range(plain.limit, killed + MOST_STEPS_AT_ONCE * step + 1)
    percent = f"{share.percent:g}% of its limit"
    if room_gained(limits[-1]) < step:
        gain = f"a step of {step}Mi adds only {room_gained(plain.limit)}Mi beside it"
        return replace(plain, futility=f"its heap is {percent}, so {gain}; lower the percentage")
    limit = limits[bisect_left(limits, step, key=room_gained)]
    return KillStep(limit, f"{why}, + {limit - killed}Mi for a step of {step}Mi beside a heap of {percent}")


def step_after_kills(record: OomRecord, terms: Terms, plain: KillStep) -> KillStep:
    """Returns a larger step than `plain` if a step has not helped, and further processes may be the cause.

    What those take has nothing to do with the heap, so steps that follow the limit would be far too many.
    """
    base, oom = terms.base, terms.memory.oom or Oom()
    if not (terms.jvm.kind in engine_of(terms.jvm).forking_kinds and base.heap and record.killed_heap):
        return plain
    first = base.limit + share_of(base.limit, terms.memory.headroom or 0)
    had, has = first - base.heap, record.killed - record.killed_heap
    if 2 * (has - had) < step_from(first, oom):
        return plain
    limit = record.killed_heap + max(_OVERHEADS * (base.limit - base.heap), 2 * has - had)
    why = f"OOMKilled again at {record.killed}Mi, + {limit - record.killed}Mi"
    return KillStep(limit, why) if limit > plain.limit else plain


def step_from(size: int, oom: Oom) -> int:
    share = share_of(size, DEFAULT_STEP if oom.step is None else oom.step)
    return max(share, ceil_mib(oom.min_step) if oom.min_step else DEFAULT_MIN_STEP)


def clear_of(record: OomRecord | None, terms: Terms, size: ResourceSize) -> ResourceSize:
    """Returns the least size, from `size` up, that is a step clear of every fault in a record."""
    if not record:
        return size
    oom, heap = terms.memory.oom or Oom(), size.heap
    needed = record.exhausted and record.exhausted + step_from(record.exhausted, oom)
    if heap and needed > heap:
        heap = needed
    after_kill = record.killed and step_after_kill(record, oom, terms.jvm).limit + record.heap_beyond(heap)
    return ResourceSize(heap, max(size.limit + heap - size.heap, after_kill, 0 if heap else needed))


def cut_clear_of(
    record: OomRecord | None, terms: Terms, size: ResourceSize, has: ResourceSize
) -> ResourceSize:
    """Returns as much of a cut from `has` to `size` as a record allows."""
    cleared = clear_of(record, terms, size)
    return cleared if cleared == size or (cleared.limit < has.limit and cleared.heap <= has.heap) else has
