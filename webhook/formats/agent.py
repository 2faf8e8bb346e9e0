"""What the controller asks an agent and what that answers, in version 1. Sizes are in bytes.

An answer has only numbers, fixed words, and the ids of pods and containers. No field can hold a text of a
tenant's.
"""

from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta

from webhook.kube.pod import View

ROUTE = "/collect"
PORT = 10251
MOST_CONTAINERS = 4096
LARGEST = 1 << 47  # No address space has room for more.

Amount = Annotated[int, Meta(ge=0, le=LARGEST)]
Measure = Annotated[float, Meta(ge=0, le=LARGEST)]
Version = tuple[Amount, Amount, Amount]  # such as 17, 0, 18


class GarbageCollector(StrEnum):
    UNKNOWN = ""
    SERIAL = "Serial"
    PARALLEL = "Parallel"
    CMS = "CMS"
    G1 = "G1"
    SHENANDOAH = "Shenandoah"
    ZGC = "ZGC"
    EPSILON = "Epsilon"


UNCHOSEN_SERIAL = "nobody chose its Serial collector, which a JVM picks under 2 processors or 1792Mi"


class Obstacle(StrEnum):
    """Why a JVM cannot be read."""

    NONE = ""
    NO_PERMISSION = "no-permission"
    OPENJ9 = "openj9"
    STARTING = "starting"
    MALFORMED = "malformed"
    STALLED = "stalled"


OBSTACLES = {
    Obstacle.NO_PERMISSION: "reading its memory is not permitted",
    Obstacle.OPENJ9: "it is OpenJ9, and only HotSpot can be read",
    Obstacle.STARTING: "it has not finished starting",
    Obstacle.MALFORMED: "its memory is not that of a 64-bit HotSpot",
    Obstacle.STALLED: "a read of its memory does not return",
}


class JvmSettings(View, frozen=True):
    """What a JVM has settled on as it started."""

    version: Version
    collector: GarbageCollector
    heap: Amount
    is_fixed: bool = False  # Otherwise the heap follows the limit.
    is_collector_chosen: bool = False
    percent: Annotated[float, Meta(ge=0, le=100)] = 0  # of the limit, if the heap follows that
    initial: Amount = 0
    direct: Amount = 0  # These two are caps, and zero if there is none.
    metaspace: Amount = 0
    exits_when_full: bool = False
    stated: Amount = 0  # its owner's -Xmx, which an override of ours may have beaten
    least: Amount = 0  # the smallest heap that its other flags allow
    is_overridden: bool = False
    has_variable: bool = False  # It has a _JAVA_OPTIONS that is not our override.


class ContainerUse(View, frozen=True):
    """The highest figures of a stretch of time, but for the three sums. Zero is unknown."""

    seconds: Measure = 0
    cpu_seconds: Measure = 0
    oom_kills: Amount = 0
    anonymous: Amount = 0
    shared: Amount = 0
    cache: Amount = 0
    peak: Amount = 0  # the kernel's own, since the container began, and with the cache
    working_set: Amount = 0
    resident: Amount = 0  # what cannot be reclaimed, without a heap of ZGC's
    used: Amount = 0  # This and the next eight are of its main JVM's heap.
    old: Amount = 0
    committed: Amount = 0
    beside: Amount = 0
    trough: Amount = 0
    brief_trough: Amount = 0
    swept: Amount = 0  # a trough of a span in which the old generation was collected
    gc_share: Measure = 0
    cycle_share: Measure = 0
    cpu: Measure = 0  # in cores. This and the rest are its container's percentiles in the present period.
    throttled: Measure = 0
    waiting: Measure = 0


class ContainerReport(View, frozen=True):
    """One container. One with no `jvms` has been watched for a while, and has shown none."""

    pod: Annotated[str, Meta(max_length=36)]  # its uid
    id: Annotated[str, Meta(max_length=64)]
    jvms: Amount = 0  # those that have run in it, at once or in turn
    settings: JvmSettings | None = None  # of the one that has taken the most memory
    obstacle: Obstacle = Obstacle.NONE
    is_minor: bool = False  # Other processes have taken more of its memory than that JVM.
    use: ContainerUse | None = None
    is_init: bool = False  # That JVM is the container's first process, so no other can follow it.
    seconds: Measure = 0  # for which it has been watched


class WantedPod(View, frozen=True, array_like=True):
    since: Measure  # the `cursor` of the last answer that was taken in, or zero for all that is kept
    period: Amount  # for which one of its peaks is kept
    cpu_period: Amount = 0  # the same for its CPU; zero if that is not measured
    is_job: bool = False


class AgentRequest(View, frozen=True):
    """It names the node's pods that are in opted-in namespaces. The agent forgets all others."""

    version: Literal[1]
    pods: dict[str, WantedPod]
    time: Amount = 0  # the controller's, in Unix seconds, by which periods start


class AgentAnswer(View, frozen=True):
    version: Literal[1]
    cursor: Measure
    containers: Annotated[tuple[ContainerReport, ...], Meta(max_length=MOST_CONTAINERS)]
    memory: Amount = 0  # the node's
