"""Every note that podshaper makes about a pod has one of these reasons.

Users meet them in `explain -o json`, in policy tests and as a metric's label, so a value never changes.
`docs/reference/reasons.md` says what each means, and a test holds that page to this list.
"""

from enum import StrEnum
from typing import Literal

from msgspec import Struct, field


class Reason(StrEnum):
    # The pod as a whole
    MIRROR = "mirror"
    NO_CONTAINERS = "no-containers"
    TOO_LARGE = "too-large"
    UNREADABLE = "unreadable"
    INTERNAL_ERROR = "internal-error"
    AUDIT = "audit"
    LABEL = "label"
    ANNOTATION = "annotation"
    CONFLICT = "conflict"
    TAKEN_BACK = "taken-back"
    TEAM_POLICY = "team-policy"
    CONTESTED = "contested"

    # Memory
    MEMORY = "memory"
    SIZED = "sized"
    NO_JVM = "no-jvm"
    NO_LIMIT = "no-limit"
    VPA = "vpa"
    PLACEHOLDER = "placeholder"
    UNKNOWN_HEAP = "unknown-heap"
    BAD_ANNOTATION = "bad-annotation"
    SMALL_OVERHEAD = "small-overhead"
    FIRST_LIMIT = "first-limit"
    NO_FIRST_LIMIT = "no-first-limit"
    LIMIT_TAKEN_BACK = "limit-taken-back"
    REQUEST_KEPT = "request-kept"
    NO_ROOM = "no-room"
    POD_LEVEL = "pod-level"
    SHRUNK = "shrunk"
    ABOVE_MAX = "above-max"
    LIMIT_RANGE = "limit-range"
    QUOTA = "quota"
    OOM = "oom"
    OOM_CEILING = "oom-ceiling"
    OOM_HEAP_FOLLOWS = "oom-heap-follows"
    HEAP_EXHAUSTED = "heap-exhausted"
    CAP_EXHAUSTED = "cap-exhausted"
    MESSAGE = "termination-message"
    MEASURED = "measured"
    MEASURED_CEILING = "measured-ceiling"
    BAD_SIZES = "bad-sizes"

    # CPU
    CPU = "cpu"
    CPU_MEASURED = "cpu-measured"
    CPU_CEILING = "cpu-ceiling"
    PROCESSORS = "processors"

    # Placement and capacity
    TOLERATION = "toleration"
    TIER = "tier"
    NEAR_DRIVER = "near-driver"
    SELECTOR = "selector"
    AFFINITY = "affinity"
    SPREAD = "spread"
    NODE = "node"
    OWN_NODE = "own-node"
    NO_NODE = "no-node"
    DAEMON = "daemon"
    VOLUME_CLAIM = "volume-claim"
    NEEDS_SCHEDULER = "needs-scheduler"
    CAPACITY = "capacity"
    NEVER_FITS = "never-fits"

    # Batch jobs
    GATE = "gate"
    NOT_HELD = "not-held"
    NO_CONTROLLER = "no-controller"
    SPARK_CONF = "spark-conf"
    SCHEDULER = "scheduler"
    QUEUE = "queue"
    BAD_QUEUE = "bad-queue"
    GANG = "gang"
    NO_GANG = "no-gang"
    GANG_MISMATCH = "gang-mismatch"

    # Only `explain` gives these.
    NOT_OPTED_IN = "not-opted-in"
    LIVE = "live"
    WAITING = "waiting"
    CONFIG_MAP = "configmap"


Level = Literal["changed", "kept", "warning", "denied"]


class Note(Struct, frozen=True, gc=False):
    """One sentence on what was done or not done, with the rule that it is owed to.

    Its text is for people: code goes by its level and reason. It never holds the value of a variable.
    """

    level: Level
    reason: Reason
    text: str
    rule: str = ""

    def __str__(self) -> str:
        return f"{self.text} (rule {self.rule})" if self.rule else self.text


class Notes(Struct, kw_only=True):
    """Collects the notes that do not change the pod."""

    notes: list[Note] = field(default_factory=list)

    def keep(self, reason: Reason, text: str, rule: str = "") -> None:
        self.notes.append(Note("kept", reason, text, rule))

    def warn(self, reason: Reason, text: str, rule: str = "") -> None:
        self.notes.append(Note("warning", reason, text, rule))

    def deny(self, reason: Reason, text: str, rule: str = "") -> None:
        self.notes.append(Note("denied", reason, text, rule))

    def said(self, *levels: Level) -> tuple[Note, ...]:
        return tuple([note for note in self.notes if note.level in levels])
