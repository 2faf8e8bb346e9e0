"""This module works out how much more a container gets for its OOM record. All sizes here are whole MiB."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from webhook.formats.digest import OomRecord
from webhook.jvm import Jvm
from webhook.kube.quantity import MIB, ceil_mib
from webhook.policy.schema import Oom
from webhook.sizing.formula import share_of

DEFAULT_STEP = 0.2
DEFAULT_MIN_STEP = 100
DEFAULT_FORGET_AFTER = 7 * 86400
TAKEN_BACK_FOR = 100 * 86400  # A limit that has killed stays away even from a job that runs once a quarter.
MOST_STEPS_AT_ONCE = 5  # This makes a whole step of room beside a heap of up to 80% of the limit.


class KillStep(Struct, frozen=True):
    """This is the limit that a container needs after a kill, and why. It is zero if there was none."""

    limit: int = 0
    why: str = ""
    futility: str = ""  # why that limit gives it little or no more room beside its heap, if so


class OomRaise(Struct, frozen=True):
    """This is a container's size once its OOM record has been applied, and why."""

    size: int
    heap: int  # zero if the heap stays as the owner set it
    why: str
    wanted: int  # more than `size` at a ceiling


def step_after_kill(record: OomRecord, oom: Oom, jvm: Jvm, shrunk_from: int) -> KillStep:
    """Returns the limit that gives a killed container one step more room beside its heap.

    A container that podshaper has shrunk gets at least `shrunk_from`, the size that its owner chose.
    """
    if not (killed := record.killed):
        return KillStep()
    step, why, share = _step(killed, oom), f"OOMKilled at {killed}Mi", jvm.share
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


def raise_for(
    record: OomRecord,
    oom: Oom,
    kill: KillStep,
    size: int,
    spare: int,
    ceiling: int,
    need_for: Callable[[int], int] | None,
) -> OomRaise:
    """Returns one step more than the container failed at, within `ceiling`.

    `size` is what the container would get with no record, and it never gets less. At the ceiling a heap may
    grow into the `spare` part of that. `need_for` gives the need for a heap, or is None if that may not grow.
    """
    own_heap = record.basis.heap

    def size_with(heap: int, without: int = 0) -> int:
        """The container keeps whatever it had beside its heap, by its owner's choice or after a kill."""
        growth = need_for(heap) - need_for(own_heap) if need_for else 0
        since_kill = heap - record.killed_heap if own_heap and record.killed_heap else 0
        return max(size - without + growth, kill.limit + since_kill if kill.limit else 0)

    heap = wanted_heap = own_heap
    reasons = [kill.why] if kill.why else []
    if record.exhausted and need_for:
        wanted_heap = max(own_heap, record.exhausted + _step(record.exhausted, oom))
        heaps = range(own_heap, wanted_heap + 1)
        heap += max(0, bisect_right(heaps, ceiling, key=lambda each: size_with(each, spare)) - 1)
        reasons.append(f"its heap of {record.exhausted}Mi was exhausted, so it is {heap}Mi")
    raised = max(size, min(size_with(heap), ceiling))
    return OomRaise(
        raised, heap if heap != own_heap else 0, "; ".join(reasons), size_with(wanted_heap, spare)
    )


def _step(size: int, oom: Oom) -> int:
    share = share_of(size, DEFAULT_STEP if oom.step is None else oom.step)
    return max(share, ceil_mib(oom.min_step) if oom.min_step else DEFAULT_MIN_STEP)
