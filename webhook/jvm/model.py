"""What the JVM readers share: their answers, their way to give up, and their bounds.

A pod is untrusted input that is read while the API server waits. `WorkBudget` therefore caps the time that
one pod can cost, and `Memo` caps the memory that is kept between pods.
"""

from collections.abc import Callable, Hashable, Sequence
from enum import IntEnum, StrEnum, auto
from functools import lru_cache
from typing import Generic, Literal, NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from webhook.budget import REVIEW_STEPS, spend, steps_left
from webhook.formats.configmap import UNREAD
from webhook.formats.history import Cap
from webhook.formats.observed import ObservedJvm
from webhook.jvm.catalogue.schema import Overhead

Certainty = Literal["observed", "certain", "overridable", "likely", "unknown"]

# These markers stand for text that only exists at run time. They pass through expansion like any other
# character, so a hidden value costs us the heap only if it lands where a heap flag could be.
HIDDEN = UNREAD
LIMIT = "\1"  # the container's own memory, which the downward API supplies

_LEFT_TO_SHAPE = REVIEW_STEPS // 4
CHARS_PER_STEP = 32  # the rate for text that is only copied or searched
SMALL_PERCENT = 50  # HotSpot's default for -XX:MinRAMPercentage
TOO_LARGE = "the pod is too large to read"

_SMALL_HEAP = 125 << 20  # HotSpot's default share gives no less than about this, if it is half the memory.

_MEMO_ENTRIES = 256
MEMO_KEY_SIZE = 4096

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class HeapShare(Struct, frozen=True, omit_defaults=True):
    """A heap that is a percentage of the container's limit. Sizes are in bytes."""

    percent: float
    least: int = 0  # An -Xms raises a smaller share to itself.
    most: int = 0  # A start script may cap the heap that it works out. Zero means no cap.
    is_assumed: bool = False  # The percentage is a default, which the image may have changed.
    small_percent: float = SMALL_PERCENT  # HotSpot goes by this, its MinRAMPercentage, in very little memory.

    def of(self, limit: int) -> int:
        heap = int(limit * self.percent / 100)
        if heap < _SMALL_HEAP and (small := int(limit * self.small_percent / 100)) < _SMALL_HEAP:
            heap = small
        elif self.is_assumed:
            heap = max(heap, _SMALL_HEAP)
        return max(min(heap, self.most or heap), self.least)


class Observation(Struct, frozen=True):
    """What the agents have seen of a container's JVM in its workload's earlier pods."""

    record: ObservedJvm
    shown: "Jvm | None"  # what the pod alone shows
    is_presumed: bool = False  # This image or these settings have not been seen, so it may only raise.
    is_stated: bool = False  # The heap is written in the pod, and is the one that reaches the JVM.
    least_heap: int = 0  # An override may lower the heap to this many MiB. It is zero if none is safe.


class Jvm(Struct, frozen=True, omit_defaults=True):
    """What a pod shows of one container's JVM. Sizes are in bytes."""

    kind: str  # `java`, or one of an engine's kinds, such as `spark-executor`
    heap: int | None = None  # the maximum before the JVM aligns it; None if unknown or following the limit
    # Where the heap was read, or why it is unknown. No code may branch on it.
    source: str = ""  # It is logged, so it never quotes a value from the pod.
    follows_limit: bool = False  # The heap is worked out from the container's memory, and grows with it.
    direct: int = 0  # -XX:MaxDirectMemorySize, if given
    process: int = 0  # the whole process's size, where the engine's configuration gives it
    product: str = ""  # its name in the catalogue, if it is there
    certain: bool = True  # No flag in the image's entrypoint, which a pod does not show, would beat the heap.
    likely_heap: int = 0  # where `heap` is None, one that the pod suggests but does not prove
    share: HeapShare | None = None  # of a heap that follows the limit, if it is known
    overhead: Overhead | None = None  # the catalogue's, for the product
    off_heap_data: bool = False  # The product keeps data in the page cache, mapped files or a native store.
    other_processes: bool = False  # The container also runs further JVMs or other large processes.
    reserved: int = 0  # A memory calculator refuses to start the JVM without this much beside the heap.
    head_room: int = 0  # the percentage of the limit that such a calculator keeps free
    is_configured: bool = False  # The heap is from the engine's configuration, which the pod may not show.
    non_heap: int = 0  # the stated metaspace, Netty's own cap, and any stated code cache above the default
    reads_memory: bool = False  # A size such as -Xms is made from the container's own request or limit.
    by_script: bool = False  # The heap reaches the JVM only if the image's own script passes it on.
    # The heap is in a variable that scripts read by convention, and this one is not known to.
    may_be_ignored: bool = False  # It is still its owner's stated heap, so only reports go by this.
    doubt: str = ""  # why these flags may not bound what the container uses; it quotes nothing either
    observed: Observation | None = None
    seen_beside: int = 0  # the most that an agent has seen outside the heap, in any of its workload's pods
    metaspace: int = 0  # -XX:MaxMetaspaceSize, if given
    managed: int = 0  # the part of `process` that its engine sets aside, and that a job may never use
    parts: tuple[int, ...] = ()  # further parts of `process`, which only its engine reads
    slots: int = 0  # how many tasks its engine gives it at once, if the pod shows that

    @property
    def is_presumed(self) -> bool:
        """Whether its heap is that of other pods, and so may raise a size but do nothing else."""
        return bool(self.observed.is_presumed if self.observed else self.is_configured and self.doubt)

    def as_if_seen(self) -> "Jvm":
        """Returns the JVM as it will be once an agent has seen its pod."""
        return replace(self, observed=replace(self.observed, is_presumed=False)) if self.observed else self

    def with_late_heap(self, heap: int, source: str) -> "Jvm":
        """Returns the JVM with a heap that its owner's pod does not show, and that may only raise a size."""
        doubt = "its heap is settled only as it starts"
        return replace(
            self, heap=heap, likely_heap=0, source=source, is_configured=True, certain=False, doubt=doubt
        )

    @property
    def may_follow_limit(self) -> bool:
        """Whether the true heap may be a share of the limit, whatever the pod says of it."""
        return self.by_script or not self.heap

    def with_caps_of(self, jvms: "Sequence[Jvm]") -> "Jvm":
        """Returns this JVM with the most that any of these may take beside its heap."""
        return replace(
            self,
            direct=max(each.direct for each in jvms),
            non_heap=max(each.non_heap for each in jvms),
            metaspace=max(each.metaspace for each in jvms),
            reads_memory=any(each.reads_memory for each in jvms),
            doubt=max(each.doubt for each in jvms),
        )

    def heap_in(self, limit: int) -> int:
        """Returns the best figure for the heap under a limit, or zero if there is none."""
        if self.share and limit:
            return self.share.of(limit)
        return self.heap or self.likely_heap

    def certainty_in(self, limit: int) -> Certainty:
        """Says how far `heap_in` can be trusted."""
        if not self.heap_in(limit):
            return "unknown"
        if self.observed:
            return "likely" if self.observed.is_presumed else "observed"
        if self.likely_heap or self.may_be_ignored or (self.share and self.share.is_assumed):
            return "likely"
        return "certain" if self.certain else "overridable"


class Fault(StrEnum):
    """The way in which a container ran out of memory."""

    NONE = ""
    KILLED = "killed"  # The kernel killed it at its limit, which more overhead can cure.
    EXHAUSTED = "exhausted"  # It filled its heap, which only a larger heap can cure.
    DIRECT = "direct"  # These two have caps of their own.
    METASPACE = "metaspace"
    HEAP_OR_METASPACE = "heap-or-metaspace"

    @property
    def is_of_heap(self) -> bool:
        return self in (Fault.EXHAUSTED, Fault.HEAP_OR_METASPACE)

    @property
    def cap(self) -> Cap | None:
        """The cap that was filled, or may have been."""
        if self is Fault.DIRECT:
            return "direct"
        return "metaspace" if self in (Fault.METASPACE, Fault.HEAP_OR_METASPACE) else None


class HeapCause(IntEnum):
    """What decided a JVM's heap, or what keeps us from knowing it."""

    NOTHING = auto()  # No option bears on the heap.
    XMX = auto()  # An -Xmx or -XX:MaxHeapSize gives the size.
    XMX_FROM_LIMIT = auto()  # That flag's value is made from the container's own memory.
    XMX_HIDDEN = auto()  # That flag's value exists only at run time.
    MAX_RAM = auto()  # The heap is a share of -XX:MaxRAM.
    PERCENTAGE = auto()  # The heap is a share of the container's limit.
    SCRIPT_PERCENTAGE = auto()  # The image's script makes an -Xmx from a share of the limit.
    OPTIONS_FILE = auto()  # A file that we cannot see may hold a heap flag.
    HIDDEN_VARIABLE = auto()  # A variable holds an option that exists only at run time.
    HIDDEN_PART = auto()  # Some other text that exists only at run time may change the heap.
    ERGONOMICS = auto()  # The JVM picks a size by rules that we do not reproduce.
    REFUSED = auto()  # The JVM would not start with these options.


class PlaceKind(IntEnum):
    """How an option can reach a JVM."""

    COMMAND_LINE = auto()  # The pod spells out the arguments of `java`.
    WEAK_VARIABLE = auto()  # Java reads the variable itself, and the command line beats it.
    STRONG_VARIABLE = auto()  # Java reads the variable itself, and it beats the command line.
    SCRIPT_VARIABLE = auto()  # The image's script puts the variable on the command line.
    SCRIPT_SIZE = auto()  # The image's script makes an -Xmx from a bare size or percentage.


class OptionPlace(NamedTuple):
    """Where an option stood. Code tests `kind`, and `name` is shown to people."""

    kind: PlaceKind
    name: str


class HeapReading(Struct, frozen=True):
    """What a JVM's options say about its heap, for code to branch on."""

    cause: HeapCause
    place: OptionPlace | None  # of the deciding option, if the cause lies in a single place
    jvm: Jvm  # the answer for a reader with nothing to add; its `source` puts cause and place in words


class Unknown(Exception):
    """A reader cannot tell the heap. The message becomes `Jvm.source`."""


def is_hidden(text: str) -> bool:
    """Says whether any of it exists only at run time."""
    return HIDDEN in text or LIMIT in text


class WorkBudget:
    """The share of a review's steps that reading its JVMs may still take. Past it, a heap is unknown.

    Callers pay before they work, and before they ask a memo, so that a memo hit changes no answer.
    """

    __slots__ = ("has_run_out", "is_trial", "left")

    def __init__(self, trial_steps: int = 0) -> None:
        """A trial has that many steps, and whoever uses its answer pays the review for it."""
        self.left = trial_steps or min(REVIEW_STEPS, steps_left()) - _LEFT_TO_SHAPE
        self.has_run_out = False
        self.is_trial = bool(trial_steps)

    def spend(self, steps: int, chars: int = 0) -> None:
        """Pays for steps and for handling characters, or raises `Unknown`."""
        cost = steps + chars // CHARS_PER_STEP
        # Work that is refused costs nothing, so one huge sidecar does not hide its neighbour's heap.
        if cost > self.left:
            self.has_run_out = True
            raise Unknown(TOO_LARGE)
        self.left -= cost
        if cost and not self.is_trial:
            spend(cost)


class Memo(Generic[K, V]):
    """Remembers a pure function's recent answers, since the pods of a job come in bursts."""

    __slots__ = ("_cached", "_function")

    def __init__(self, function: Callable[[K], V]) -> None:
        self._function = function
        self._cached = lru_cache(_MEMO_ENTRIES)(function)

    def get(self, key: K, size: int) -> V:
        """Returns the function's answer, and keeps it only if the key's `size` is small."""
        return self._cached(key) if size <= MEMO_KEY_SIZE else self._function(key)
