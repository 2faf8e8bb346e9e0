"""The policy file as types. A field that is None or empty was not given, so a later rule may give it."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import field

from webhook.documents.convert import ONE_OR_MANY, Section
from webhook.documents.errors import Faults, FieldPath
from webhook.documents.values import (
    INT32,
    AnnotationKey,
    Boolean,
    Count,
    Cpu,
    Duration,
    Executors,
    Factor,
    Glob,
    LabelKey,
    LabelValue,
    Name,
    NodeName,
    PositiveSize,
    Queue,
    Size,
)
from webhook.engines import ENGINES
from webhook.engines.runs import RunPart
from webhook.formats import batch, contract
from webhook.formats.tiers import LONGEST_RECORD, MOST_TIERS, lacking
from webhook.jvm.catalogue.schema import JvmProduct, Overhead
from webhook.kube.names import ANNOTATIONS_LIMIT, annotations_size
from webhook.kube.nodes import ANY_CPU, NodePool, Taint
from webhook.kube.owners import INDIRECT_OWNERS, POD_INDEX
from webhook.policy.scheduling import Affinity, LabelSelector, RuleToleration, SpreadConstraint

DEFAULT_FACTOR = 0.1
DEFAULT_MIN_OVERHEAD = 384 << 20
DEFAULT_MARGIN = 0.15
DEFAULT_MAX_CUT = 0.2
DEFAULT_MIN_CPU, DEFAULT_MAX_CPU = 100, 16_000
MOST_CPU = 1_000_000  # No node has a thousand cores, and a pod that asks for more is left as it is.
DEFAULT_WINDOW = 14 * 86400
ORDINAL_LABELS = frozenset({POD_INDEX, *(key for each in ENGINES for key in each.ordinal_labels)})

_DIRECT_OWNERS = {resource.kind: direct for direct, resource in INDIRECT_OWNERS.items()}

# The API server checks these against the rest of the pod, which a policy cannot know.
_CHECKED_ANNOTATIONS = (
    "container.apparmor.security.beta.kubernetes.io/",
    "container.seccomp.security.alpha.kubernetes.io/",
    "seccomp.security.alpha.kubernetes.io/",
    "scheduler.alpha.kubernetes.io/tolerations",
)
_DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"

_RECOGNISED_LABELS = {key: values for each in ENGINES for key, values in each.marks.items()} | {
    contract.YUNIKORN_PLACEHOLDER: ("true",)
}


class SizeRange(Section, frozen=True):
    """A range of memory that includes `atLeast` and excludes `below`. Without a bound it is false."""

    at_least: Size | None = None
    below: PositiveSize | None = None

    def __contains__(self, size: int) -> bool:
        return size >= (self.at_least or 0) and (self.below is None or size < self.below)

    def __bool__(self) -> bool:
        return self.at_least is not None or self.below is not None

    def faults(self) -> Faults:
        if (self.at_least or 0) not in self:
            yield ("below",), "must be more than atLeast"


class Ordinal(Section, frozen=True):
    """Picks Spark executors or a StatefulSet's pods by their place among their kind, counted from 1."""

    first: Count | None = None
    every: Count | None = None

    def __contains__(self, position: int) -> bool:
        return position > 0 and (position <= self.first if self.first else position % (self.every or 1) == 0)

    @classmethod
    def refuse_blank(cls) -> str:
        return "is blank; write `{first: N}` or `{every: N}`, or remove the key"

    def faults(self) -> Faults:
        if (self.first is None) == (self.every is None):
            yield (), "takes one of `first` and `every`; for both, write two rules"


class Match(Section, frozen=True):
    """A `match` or `exclude` block. It holds for a pod when all the conditions that it gives do."""

    checks_partial = True

    namespaces: tuple[Glob, ...] = ()
    selector: LabelSelector | None = None
    namespace_selector: LabelSelector | None = None
    annotations: dict[AnnotationKey, str] = field(default_factory=dict)
    images: tuple[Glob, ...] = ()
    service_accounts: tuple[Glob, ...] = ()
    owner_kinds: tuple[Glob, ...] = ()
    memory: SizeRange = SizeRange()
    ordinal: Ordinal | None = None

    def is_empty(self) -> bool:
        selects = any(each and each.requirements() for each in (self.selector, self.namespace_selector))
        lists = self.namespaces or self.images or self.service_accounts or self.owner_kinds
        return not (selects or lists or self.annotations or self.memory or self.ordinal)

    def faults(self) -> Faults:
        for index, kind in enumerate(self.owner_kinds):
            if direct := _DIRECT_OWNERS.get(kind):
                yield ("ownerKinds", index), f"a {kind}'s pods are owned by a {direct}; write {direct}"


class RuleMetadata(Section, frozen=True):
    """The labels and annotations that a rule adds to a pod."""

    checks_partial = True

    labels: dict[LabelKey, LabelValue] = field(default_factory=dict)
    annotations: dict[AnnotationKey, str] = field(default_factory=dict)

    def faults(self) -> Faults:
        for key, value in self.labels.items():
            if value in _RECOGNISED_LABELS.get(key, ()):
                yield ("labels", key), "podshaper recognises pods by this label, so a policy may not write it"
        for key, value in self.annotations.items():
            if key in contract.INPUTS or key in contract.RECORDS:
                yield ("annotations", key), "podshaper reads this annotation, so a policy may not write it"
            elif key.startswith(_CHECKED_ANNOTATIONS):
                yield ("annotations", key), "the API server refuses pods whose own fields disagree with this"
            elif key == _DELETION_COST and not _is_int32(value):
                yield ("annotations", key), "must be a 32-bit whole number with no '+' or leading zero"
        if annotations_size(self.annotations) > ANNOTATIONS_LIMIT:
            yield ("annotations",), "a pod's annotations may total 256 KiB at most"


def _is_int32(text: str) -> bool:
    try:
        return str(INT32.parse(text)) == text
    except ValueError:
        return False


class Workload(Section, frozen=True):
    """Under which name a pod's history is kept, for jobs whose runs each have a new one."""

    from_label: Annotated[tuple[LabelKey, ...], ONE_OR_MANY] = ()
    ignore: Annotated[tuple[RunPart, ...], ONE_OR_MANY] = ()


class Oom(Section, frozen=True):
    """How a workload's memory is raised after an OOM kill, and for how long."""

    step: Factor | None = None
    min_step: PositiveSize | None = None
    forget_after: Duration | None = None
    grow_heap: Boolean | None = None
    repair: Boolean | None = None

    @classmethod
    def refuse_blank(cls) -> str:
        return "is blank; write `oom: {}` to learn with the defaults, or remove the key"


class Measure(Section, frozen=True):
    """Whether, and how far, containers are sized from what they were seen to use."""

    apply: Literal["none", "up", "both"] | None = None
    margin: Factor | None = None
    window: Duration | None = None
    max_cut: Factor | None = None

    @classmethod
    def refuse_blank(cls) -> str:
        return "is blank; write `measure: {}` to measure without changing anything, or remove the key"

    def faults(self) -> Faults:
        if self.max_cut is not None and not 0 < self.max_cut < 1:
            yield ("maxCut",), "must be more than 0 and less than 1; twenty percent is 0.2"
        if self.window is not None and not 60 <= self.window <= 90 * 86400:
            yield ("window",), "must be from 1m to 90d"


class Memory(Section, frozen=True):
    """How a pod's JVM containers are sized."""

    containers: tuple[Glob, ...] = ()
    heap: PositiveSize | None = None
    overhead: Overhead = Overhead()
    allow_shrink: Boolean | None = None
    if_no_limit: Literal["set", "skip"] | None = None
    max: PositiveSize | None = None
    on_exceed: Literal["warn", "deny"] | None = None
    oom: Oom | None = None
    headroom: Factor | None = None
    measure: Measure | None = None
    off_heap_overhead: Overhead | None = None

    @classmethod
    def refuse_blank(cls) -> str:
        return "is blank; write `memory: {}` to size pods with the defaults, or remove the key"


class CpuSizing(Section, frozen=True):
    """How the CPU requests of a pod's JVM containers are sized."""

    containers: tuple[Glob, ...] = ()
    min: Cpu | None = None
    max: Cpu | None = None
    measure: Measure | None = None
    processors: Boolean | None = None

    @classmethod
    def refuse_blank(cls) -> str:
        return "is blank; write `cpu: {measure: {}}` to measure without changing anything, or remove the key"

    def faults(self) -> Faults:
        if self.max and self.max > MOST_CPU:
            yield ("max",), f"is over {MOST_CPU // 1000:,} cores; write cores as 4, and thousandths as 500m"
        if self.min and self.min > (self.max or DEFAULT_MAX_CPU):
            yield ("min",), f"is over max, by default {DEFAULT_MAX_CPU // 1000} cores; a tenth of one is 100m"


class Tier(Section, frozen=True):
    """Some nodes. With `after`, a pod gets them only once it has been unschedulable that long."""

    name: Name
    node_selector: dict[LabelKey, LabelValue] = field(default_factory=dict)
    tolerations: tuple[RuleToleration, ...] = ()
    after: Duration | None = None

    def faults(self) -> Faults:
        for index in (index for index, each in enumerate(self.tolerations) if self.after and not each.key):
            yield ("tolerations", index), "needs a key, as a tier with `after` must name its taint"
        if self.after and all(each.effect == "PreferNoSchedule" for each in self.tolerations):
            cause = (
                "needs tolerations for a NoSchedule or NoExecute taint, as only that keeps the tier closed"
            )
            yield ("after",), cause


class Placement(Section, frozen=True):
    """On which nodes a pod may or should run."""

    checks_partial = True

    tolerations: tuple[RuleToleration, ...] = ()
    node_selector: dict[LabelKey, LabelValue] = field(default_factory=dict)
    node_name: Annotated[tuple[NodeName, ...], ONE_OR_MANY] = ()
    pin_by: Literal["nodeName", "affinity"] | None = None
    affinity: Affinity = Affinity()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    override: tuple[Literal["nodeSelector", "nodeName"], ...] = ()
    tiers: tuple[Tier, ...] = ()
    near_driver: Literal["preferred", "required"] | None = None

    def faults(self) -> Faults:
        yield from self._tier_faults()
        for index in _repeats(self.node_name):
            yield ("nodeName", index), "is listed twice"
        spread = [(each.topology_key, each.when_unsatisfiable) for each in self.topology_spread_constraints]
        for index in _repeats(spread):
            yield ("topologySpreadConstraints", index), "repeats a topologyKey and whenUnsatisfiable"

    def _tier_faults(self) -> Faults:
        for key, value in (("tiers", self.tiers), ("nearDriver", self.near_driver)):
            if value and self.node_name:
                cause = (
                    "leaves the choice of a node to the scheduler, so the rule cannot also have `nodeName`"
                )
                yield (key,), cause
        if len(self.tiers) > MOST_TIERS or len(msgspec.json.encode(self.tiers)) > LONGEST_RECORD // 2:
            yield ("tiers",), f"may be at most {MOST_TIERS} tiers, of {LONGEST_RECORD >> 11} KiB in all"
            return
        for index in _repeats([each.name for each in self.tiers]):
            yield ("tiers", index, "name"), "is listed twice"
        for index, tier in enumerate(self.tiers):
            earlier = (other for other in self.tiers if (other.after or 0) < (tier.after or 0))
            sooner = [each for other in earlier for each in other.tolerations]
            others = [each.node_selector for each in self.tiers if not each.after]
            if tier.after and not tier.node_selector and others and all(others):
                cause = "needs a nodeSelector, or every node with no taint is open to pods at once"
                yield ("tiers", index), cause
            given = [each.as_in_pod() for each in (*self.tolerations, *sooner)]
            keys = (each.as_in_pod() for each in tier.tolerations if each.effect != "PreferNoSchedule")
            if tier.after and tier.tolerations and not lacking(keys, given):
                cause = "has no effect, as pods get all of this tier's tolerations sooner"
                yield ("tiers", index, "after"), cause


class NodeTaint(Section, frozen=True):
    key: LabelKey
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
    value: LabelValue = ""


class NodeShape(Section, frozen=True):
    """What a node has room for, in a pool that grows from zero and so may have none yet."""

    shorthand = "memory"

    memory: PositiveSize
    cpu: Cpu | None = None
    name: str = ""
    labels: dict[LabelKey, LabelValue] = field(default_factory=dict)
    taints: tuple[NodeTaint, ...] = ()

    def as_pool(self) -> NodePool:
        taints = tuple(Taint(each.key, each.value, each.effect) for each in self.taints)
        return NodePool(self.memory, self.cpu or ANY_CPU, self.labels, taints)


class Capacity(Section, frozen=True):
    """What to do with a pod that no node could ever fit."""

    action: Literal["warn", "deny"] | None = None
    node_shapes: tuple[NodeShape, ...] = ()

    @classmethod
    def refuse_blank(cls) -> str:
        return "is blank; write `capacity: {}` to warn of pods that can never fit, or remove the key"


class Gang(Section, frozen=True):
    """The executors for which a batch scheduler reserves room together with a Spark driver."""

    executors: Executors | None = None
    executor_memory: PositiveSize | None = None  # the heap, as in spark.executor.memory
    executor_overhead: Size | None = None
    executor_cpu: Cpu | None = None


class Batch(Section, frozen=True):
    """Caps a Spark app's executors, and hands pods to a batch scheduler's queue."""

    max_executors: Count | None = None
    max_pending_executors: Count | None = None
    scheduler: Literal["volcano", "yunikorn", "kueue"] | None = None
    queue: Queue | None = None
    gang: Gang | None = None

    def faults(self) -> Faults:
        if self.gang and self.scheduler == "kueue":
            cause = "Kueue admits a group only once all its pods exist, and a Spark driver creates the rest"
            yield ("gang",), cause


class Rule(Section, frozen=True):
    """Which pods a rule applies to, and what is done to them. The first rule to give a field wins."""

    name: Name
    mode: Literal["enforce", "audit"] = "enforce"
    match: Match = Match()
    exclude: tuple[Match, ...] = ()
    metadata: RuleMetadata = RuleMetadata()
    memory: Memory | None = None
    placement: Placement | None = None
    capacity: Capacity | None = None
    batch: Batch | None = None
    workload: Workload | None = None
    cpu: CpuSizing | None = None

    @property
    def measures(self) -> dict[str, Measure]:
        """The `measure` of each section that has one, by that section's key."""
        sections = {"memory": self.memory, "cpu": self.cpu}
        return {key: each.measure for key, each in sections.items() if each and each.measure}

    def blocks(self) -> Iterator[tuple[FieldPath, Match]]:
        """Yields the `match` block and each `exclude` block, with its path in the rule."""
        yield ("match",), self.match
        for index, block in enumerate(self.exclude):
            yield ("exclude", index), block

    def faults(self) -> Faults:
        for index, block in enumerate(self.exclude):
            if block.is_empty():
                yield ("exclude", index), "an empty block would exclude every pod"
        is_pinned = self.placement and self.placement.node_name and self.placement.pin_by != "affinity"
        if is_pinned and self.batch and (self.batch.queue or self.batch.scheduler):
            yield ("placement", "nodeName"), "skips the scheduler, and so its queue; add `pinBy: affinity`"
        for path, block in self.blocks():
            for key in ("memory", "cpu", "workload"):
                if block.memory and getattr(self, key) is not None:
                    cause = f"is the size after sizing, so this rule cannot also have `{key}`"
                    yield (*path, "memory"), cause


class TeamRule(Rule, frozen=True):
    """A rule from a namespace's own policy. Its name is `NAMESPACE/NAME`."""


class TeamPolicies(Section, frozen=True):
    """Which namespaces may add rules, in a ConfigMap of their own."""

    namespaces: Annotated[tuple[Glob, ...], ONE_OR_MANY]


class PolicyPart(Section, frozen=True):
    """One file of a policy. Its rules are judged together with those of the other files."""

    api_version: Literal["podshaper.io/v1"]
    kind: Literal["Policy"]
    rules: tuple[Rule, ...]
    jvms: tuple[JvmProduct, ...] = ()
    mode: Literal["enforce", "audit"] = "enforce"
    team_policies: TeamPolicies | None = None


class PolicyDocument(PolicyPart, frozen=True):
    """A whole policy, from one file or from several. Its faults are those that lie between rules."""

    def faults(self) -> Faults:
        for index in _repeats([entry.name for entry in self.jvms]):
            yield ("jvms", index, "name"), f"duplicate name {self.jvms[index].name!r}"
        yield from faults_between(self.rules, RuleTraits.of(self.rules))


class RuleTraits(NamedTuple):
    """What some rules do that bears on other rules. Each map gives a key's rule."""

    labels: dict[str, str]  # those that they write
    annotations: dict[str, str]
    schedulers: dict[str, str]
    has_max: bool

    @classmethod
    def of(cls, rules: Sequence[Rule]) -> "RuleTraits":
        labels = {key: rule.name for rule in rules for key in rule.metadata.labels}
        annotations = {key: rule.name for rule in rules for key in rule.metadata.annotations}
        schedulers: dict[str, str] = {
            rule.batch.scheduler: rule.name for rule in rules if rule.batch and rule.batch.scheduler
        }
        for scheduler, name in schedulers.items():
            labels |= dict.fromkeys(batch.LABELS_WRITTEN[scheduler], name)
            annotations |= dict.fromkeys(batch.ANNOTATIONS_WRITTEN[scheduler], name)
        return cls(labels, annotations, schedulers, any(rule.memory and rule.memory.max for rule in rules))

    def plus(self, other: "RuleTraits") -> "RuleTraits":
        return RuleTraits(
            self.labels | other.labels,
            self.annotations | other.annotations,
            self.schedulers | other.schedulers,
            self.has_max or other.has_max,
        )


def listed_nodes(rules: Sequence[Rule]) -> list[str]:
    return [name for rule in rules if rule.placement for name in rule.placement.node_name]


def faults_between(rules: Sequence[Rule], traits: RuleTraits) -> Faults:
    """Yields what is wrong with these rules in a policy that has these traits."""
    for index in _repeats([rule.name for rule in rules]):
        yield ("rules", index, "name"), f"duplicate rule name {rules[index].name!r}"
    has_gangs = traits.schedulers.keys() - {"kueue"}
    for index, rule in enumerate(rules):
        if rule.memory and rule.memory.oom and not traits.has_max:
            yield ("rules", index, "memory", "oom"), "needs memory.max, where learning stops"
        if rule.batch and rule.batch.gang and not (rule.batch.scheduler or has_gangs):
            cause = "needs `scheduler: volcano` or `yunikorn`; Kueue has no Spark gangs"
            yield ("rules", index, "batch", "gang"), cause
        for path, block in rule.blocks():
            for at, cause in _feedback(block, traits.labels, traits.annotations):
                yield ("rules", index, *path, *at), f"{cause}; a policy may not match on what it writes"


def _feedback(block: Match, labels: dict[str, str], annotations: dict[str, str]) -> Faults:
    """Yields the conditions that shaping itself would change, given the rule that writes each key."""
    for requirement in block.selector.requirements() if block.selector else ():
        if requirement.key in labels:
            yield ("selector",), f"rule {labels[requirement.key]!r} writes the label {requirement.key!r}"
    for key in labels.keys() & ORDINAL_LABELS if block.ordinal else ():
        yield ("ordinal",), f"rule {labels[key]!r} writes the label {key!r}"
    for key in block.annotations:
        if key in annotations:
            yield ("annotations", key), f"rule {annotations[key]!r} writes this annotation"
        elif key in contract.RECORDS:
            yield ("annotations", key), "podshaper writes this annotation"


def _repeats(items: Sequence[object]) -> list[int]:
    """Returns the index of each item that equals an earlier one."""
    first: dict[object, int] = {}
    return [index for index, item in enumerate(items) if first.setdefault(item, index) != index]
