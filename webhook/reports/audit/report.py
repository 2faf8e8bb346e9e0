"""An audit's result. `-o json` prints it as it is, with sizes in bytes, so the fields' names are public."""

from typing import Literal, get_args

from msgspec import Struct, field

from webhook.jvm.model import Certainty

Risk = Literal["critical", "high", "medium", "low"]
RISKS: tuple[Risk, ...] = ("critical", "high", "medium", "low")

BARE = "(bare pods)"  # stands for the workload of pods that have none

_MOST_EXAMPLES = 10


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count > 1)}"


class WorkloadPods(Struct, kw_only=True):
    """Counts the pods of one workload that have something in common, and names the first few."""

    namespace: str
    workload: str
    pods: int = 0
    examples: list[str] = field(default_factory=list)
    file: str = ""  # where the workload is written, if several files were read

    def count(self, name: str, pods: int = 1) -> None:
        self.pods += pods
        if len(self.examples) < _MOST_EXAMPLES:
            self.examples.append(name)


class RiskFinding(WorkloadPods, kw_only=True):
    """A JVM container that is at the same risk in one or more pods of a workload."""

    risk: Risk
    cause: str
    container: str
    heap: int  # This and the next three are zero where they are unknown or absent.
    need: int
    request: int
    limit: int
    product: str = ""
    certainty: Certainty = "unknown"  # how far `heap` can be trusted

    @property
    def gap(self) -> int:
        """The bytes by which what the container may or must use exceeds what it requests."""
        return max(self.need, self.limit) - self.request


class WorkloadMessage(WorkloadPods, kw_only=True):
    """A text, such as a warning, that applies to one or more pods of a workload."""

    text: str


class RequestTotals(Struct, kw_only=True):
    """The summed memory requests of a workload, a namespace or all pods, before and after."""

    namespace: str = ""
    workload: str = ""
    pods: int = 0
    changed: int = 0  # the pods that would differ in any way
    before: int = 0
    after: int = 0
    file: str = ""

    @property
    def added(self) -> int:
        return self.after - self.before

    def add(self, other: "RequestTotals") -> None:
        self.pods += other.pods
        self.changed += other.changed
        self.before += other.before
        self.after += other.after


class QuotaUse(Struct):
    """The use of one resource of a ResourceQuota that the policy would exhaust."""

    namespace: str
    quota: str
    resource: str
    hard: int
    before: int
    after: int


class RolloutQuota(QuotaUse, kw_only=True):
    """A quota that a rollout would no longer fit in. `before` and `after` are its use during the rollout."""

    workload: str
    file: str
    pods: int  # how many of the workload's run at once
    stalls: bool  # Otherwise it may stop a pod first, and is only slower.
    assumed: bool  # The workload's strategy was not seen, and is taken to be the default.


class FileCounts(Struct, rename="camel", kw_only=True):
    """The files that were given, each counted once by what became of it."""

    total: int = 0
    read: int = 0  # Their objects are counted. Plain kustomizations are among these.
    no_manifest: int = 0
    not_looked_at: int = 0
    skipped: int = 0  # Some or all of each could not be read.


class ObjectCounts(Struct, rename="camel", kw_only=True):
    """The objects that were read, each counted once by what became of it."""

    total: int = 0
    judged: int = 0
    facts: int = 0
    no_pods: int = 0
    left_out: int = 0  # finished, in another namespace, or counted by another object
    not_looked_at: int = 0
    skipped: int = 0


class Coverage(Struct, rename="camel", kw_only=True):
    """Counts containers by how much the audit could tell of them."""

    containers: int = 0
    jvms: dict[Certainty, int] = field(default_factory=lambda: dict.fromkeys(get_args(Certainty), 0))
    not_jvms: int = 0  # These run an image or a program that is known to be no JVM.
    unrecognised: int = 0  # These show no JVM, but their images may start one.
    not_judged: int = 0  # the unrecognised containers, and the JVMs whose heaps are unknown


class SkippedObject(Struct):
    """An object that the audit could not read or shape, and why."""

    object: str
    cause: str

    def __str__(self) -> str:
        return f"{self.object}: {self.cause}"


class NotLookedAt(SkippedObject):
    """Something that may lead to pods, which are in no total."""

    command: str  # what would have them judged, if one command can
    unrendered: bool  # Some tool makes manifests from it. Otherwise only a cluster shows its pods.
    files: list[str]  # the files that it stands for; none if it is one object

    def __str__(self) -> str:
        return f"{self.object}: {self.cause}" + f"; run: {self.command}" * bool(self.command)


class Report(Struct, rename="camel", kw_only=True):
    """The whole result of one audit. It names each policy by its hash."""

    version: int = 1
    source: str
    policy: str
    against: str | None  # Each `before` is under this policy or, without one, as the pods are now.
    total: RequestTotals
    findings: list[RiskFinding]
    missed: list[WorkloadMessage]
    idle_rules: list[str]
    namespaces: list[RequestTotals]
    workloads: list[RequestTotals]
    exhausted_quotas: list[QuotaUse]
    warnings: list[WorkloadMessage]
    edits: list[WorkloadMessage]
    skipped: list[SkippedObject]
    notes: list[str]  # These say what was not taken into account.
    coverage: Coverage = field(default_factory=Coverage)
    not_judged: list[WorkloadMessage] = field(default_factory=list)
    first_limits: list[WorkloadMessage] = field(default_factory=list)
    policy_source: str = ""  # the files of the policy
    installed: str | None = None  # the hash of the cluster's own policy, where that could be read
    not_looked_at: list[NotLookedAt] = field(default_factory=list)
    files: FileCounts = field(default_factory=FileCounts)
    objects: ObjectCounts = field(default_factory=ObjectCounts)
    rollout_quotas: list[RolloutQuota] = field(default_factory=list)
    autoscaled: list[WorkloadMessage] = field(default_factory=list)
    likely_heaps: list[WorkloadMessage] = field(default_factory=list)
    observed_heaps: list[WorkloadMessage] = field(default_factory=list)
    misleading: list[WorkloadMessage] = field(default_factory=list)
    cpu_traps: list[WorkloadMessage] = field(default_factory=list)
