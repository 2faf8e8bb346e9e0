"""The result of `recommend`. `-o json` prints it as it is, so the fields' names are public.

Memory is in bytes, and CPU in thousandths of a core.
"""

from typing import Literal, NamedTuple

from msgspec import Struct

from webhook.reports.audit.report import SkippedObject

Resource = Literal["cpu", "memory", "pods"]


class Prices(NamedTuple):
    """What one GiB and one core cost for a month, where that is given."""

    memory: float | None = None
    cpu: float | None = None

    def of(self, memory: int, cpu: int) -> float | None:
        if self == Prices():
            return None
        return round(memory / (1 << 30) * (self.memory or 0) + cpu / 1000 * (self.cpu or 0), 2)


class ContainerResources(Struct, frozen=True, gc=False):
    """The heap is zero where it is unknown, and the memory limit and the CPU request where there is none."""

    heap: int
    limit: int
    cpu: int


class PeriodUse(Struct, frozen=True, gc=False):
    """The peaks of the period that begins at `start`, in Unix seconds. Zero is unknown."""

    start: int
    rss: int
    working_set: int
    live: int


class UseEvidence(Struct, frozen=True, gc=False):
    summary: str
    hold: str  # why the size is not lowered, if anything keeps it from that
    runs: int
    rss: int
    working_set: int
    live: int
    periods: list[PeriodUse]


class PeriodCpu(Struct, frozen=True, gc=False):
    start: int
    cpu: int  # the 95th percentile


class CpuEvidence(Struct, frozen=True, gc=False):
    summary: str
    hold: str
    cpu: int  # the highest of the periods' figures
    periods: list[PeriodCpu]


class Recommendation(Struct, frozen=True, gc=False):
    namespace: str
    workload: str
    container: str
    pods: int  # including those that are gone
    running: int
    current: ContainerResources
    recommended: ContainerResources
    evidence: UseEvidence
    saving: int  # over the running pods; negative for a raise
    monthly_saving: float | None  # of memory and CPU together
    setting: str | None  # what its owner must change, for Flink or where podshaper cannot rewrite the heap
    rewritable: bool  # whether podshaper can give it that heap
    cpu_evidence: CpuEvidence
    cpu_saving: int
    cpu_setting: str | None  # the option that keeps an old JVM's count of processors at the new request

    @property
    def changes_memory(self) -> bool:
        return (self.current.heap, self.current.limit) != (self.recommended.heap, self.recommended.limit)

    @property
    def changes_cpu(self) -> bool:
        return self.current.cpu != self.recommended.cpu


class GroupTotal(Struct, gc=False):
    """The savings of the running pods that are in one namespace, or have one value of a label."""

    group: str  # empty for those without the label
    pods: int = 0
    saving: int = 0
    cpu_saving: int = 0
    monthly_saving: float | None = None


class PoolNeed(Struct, frozen=True, gc=False):
    nodes: int
    binds: Resource | None  # that of which those nodes have the least left; None with no nodes


class PoolEstimate(Struct, frozen=True, gc=False):
    name: str
    nodes: int  # those that it has now; zero for a shape in the policy
    memory: int  # These two are what one node can allocate. The CPU is zero if a shape states none.
    cpu: int
    before: PoolNeed
    after: PoolNeed


class NodeEstimate(Struct, frozen=True, gc=False):
    """The nodes that the pods need as they are, and with the recommended sizes."""

    method: str
    before: int
    after: int
    unplaced: int  # the pods that have no node and fit no pool, and are left out of both
    outgrown: int  # those whose new size is more than their pool's nodes hold; each counts as filling one
    pools: list[PoolEstimate]


class Recommendations(Struct, kw_only=True):
    version: int = 1
    source: str
    prometheus: str  # empty if there is none
    price: float | None
    cpu_price: float | None
    saving: int
    cpu_saving: int
    monthly_saving: float | None
    recommendations: list[Recommendation]  # The largest change comes first.
    nodes: NodeEstimate | None
    totals_by: str  # a label's key; empty for namespaces
    totals: list[GroupTotal]
    skipped: list[SkippedObject]
    notes: list[str]
