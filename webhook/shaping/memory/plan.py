"""Plans the sizes of a pod's containers, and checks their total. Only `write` changes anything."""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache
from itertools import accumulate

from msgspec import field
from msgspec.structs import replace

from webhook.budget import spend
from webhook.documents.values import parse_positive_size, parse_size
from webhook.engines import engine_of
from webhook.formats import contract
from webhook.formats.memory import NO_RECORDS, MemoryRecords, OriginalMemory, read_records
from webhook.kube.nodes import NodePool
from webhook.kube.quantity import LARGEST, MIB, format_bytes
from webhook.kube.resources import Amounts, peak
from webhook.notes import Note, Notes, Reason
from webhook.policy.conditions import matches_any
from webhook.policy.merge import MergedRules
from webhook.policy.schema import Memory
from webhook.shaping.decision import MemoryNeed
from webhook.shaping.input import ContainerInput, PodInput
from webhook.shaping.memory import limits
from webhook.shaping.memory.container import ContainerSize, Sizer
from webhook.shaping.memory.second_pass import take_back
from webhook.shaping.original import defaulted_sides, original_memory, read_defaults
from webhook.sizing.formula import Hints

_HINTS = (contract.HEAP, parse_positive_size), (contract.OVERHEAD, parse_size)
_NO_HINTS = Hints()
_STEPS_TO_SIZE = 45  # for one container


class MemoryPlan(Notes):
    """What each container has and will have. Containers go by their index in the pod's input."""

    pod: PodInput  # It has its owner's `spec.resources`, without an earlier pass's raise.
    before: list[Amounts]
    after: list[Amounts]
    records: MemoryRecords = NO_RECORDS  # what an earlier pass left on the pod
    sizes: dict[int, ContainerSize] = field(default_factory=dict)  # every container that can be sized
    resized: list[int] = field(default_factory=list)  # those of them that change
    restored: dict[int, Note] = field(default_factory=dict)  # those whose earlier size is taken back, and why
    needs: list[MemoryNeed] = field(default_factory=list)
    raised: int = 0  # the bytes that all containers together get beyond their needs

    @property
    def total(self) -> Amounts:
        return limits.pod_total(self.pod, self.after)

    @property
    def came(self) -> list[Amounts]:
        """What each container would have without podshaper."""
        records = (self.records.containers.get(each.name) for each in self.pod.containers)
        pairs = zip(self.before, records, strict=True)
        return [original_memory(now, record).amounts if record else now for now, record in pairs]


PoolsAt = Callable[[int], list[NodePool] | None]


def plan_memory(pod: PodInput, rules: MergedRules, pools_at: PoolsAt) -> MemoryPlan:
    """Plans a pod. `pools_at` gives the nodes that it could use with a given request."""
    records = read_records(pod.annotation(contract.MEMORY))
    if records.pod and pod.spec.resources:
        pod = replace(pod, spec=replace(pod.spec, resources=records.pod.original(pod.spec.resources)))
    before = [Amounts.of(container.resources) for container in pod.containers]
    plan = MemoryPlan(pod, before, list(before), records)
    is_vpas = pod.annotation(contract.VPA) is not None
    if rules.memory and is_vpas:
        plan.keep(Reason.VPA, "not sized: the Vertical Pod Autoscaler manages this pod")
    elif rules.memory and pod.is_placeholder:
        plan.keep(Reason.PLACEHOLDER, "not sized: this is a YuniKorn placeholder")
    elif rules.memory:
        plan = _fitted(plan, rules, rules.memory, pools_at)
        _drop_if_refused(rules, plan)
    if records.containers:
        judged = {need.container for need in plan.needs}
        for index, (amounts, why) in take_back(pod, records, plan.after, plan.sizes.keys(), judged).items():
            plan.after[index], plan.restored[index] = amounts, replace(why, rule=rules.rule_of("memory"))
        plan.resized = [index for index in plan.resized if index not in plan.restored]
    if rules.memory and is_vpas:
        _warn_of_limits_under_heaps(plan, rules.rule_of("memory"))
    return plan


def _warn_of_limits_under_heaps(plan: MemoryPlan, rule: str) -> None:
    """Warns of a limit that the autoscaler has put under a heap, which we may not change."""
    for container, amounts in zip(plan.pod.containers, plan.after, strict=True):
        if container.jvm and container.jvm.heap and 0 < amounts.limit <= container.jvm.heap:
            sizes = f"{format_bytes(amounts.limit)} under a heap of {format_bytes(container.jvm.heap)}"
            text = f"{container.title} has a limit of {sizes}; set the Vertical Pod Autoscaler's minAllowed"
            plan.warn(Reason.VPA, text, rule)


def _fitted(unchanged: MemoryPlan, rules: MergedRules, memory: Memory, pools_at: PoolsAt) -> MemoryPlan:
    """Returns a plan that sizes every container, and adds to their needs only what there is room for."""

    def plan_within(allowance: int | None) -> tuple[MemoryPlan, int]:
        """Returns the plan within this allowance, and its excess."""
        plan = _Planner(unchanged, rules, memory, allowance).plan()
        # A kill at the pod's own limit raises a request by what the others leave, so those are sized first.
        if plan.pod.spec.resources and any(each.history for each in plan.pod.containers):
            plan = _Planner(unchanged, rules, memory, allowance).plan(others=plan)
        return plan, plan.raised and limits.memory_excess(plan.pod, plan.after, pools_at(plan.total.request))

    plan, excess = plan_within(None)
    if not excess:
        return plan
    plan_within = cache(plan_within)
    raises = [each.raised for each in plan.sizes.values() if each.raised]
    if len(raises) == 1 and not plan_within(cut := max(0, raises[0] - excess))[1]:
        return plan_within(cut)[0]
    # The containers share what there is: the largest raises are cut first, to the most that all can have.
    allowances, level = range(0, max(raises), MIB), _level(raises, excess) // MIB * MIB
    if not plan_within(level)[1] and plan_within(level + MIB)[1]:  # That is so unless some run in turn.
        return plan_within(level)[0]
    fitting = bisect_left(allowances, True, lo=1, key=lambda each: bool(plan_within(each)[1]))
    return plan_within(allowances[fitting - 1])[0]


def _level(raises: list[int], excess: int) -> int:
    """Returns the cap on all raises that takes `excess` off their sum."""
    largest = accumulate(sorted(raises, reverse=True))
    return max(0, *((total - excess) // count for count, total in enumerate(largest, 1)))


class _Planner:
    """Picks the containers to size and sizes each, without regard to the pod's total."""

    def __init__(
        self, unchanged: MemoryPlan, rules: MergedRules, memory: Memory, allowance: int | None
    ) -> None:
        """`allowance` caps what may be added to each container beyond its need, unless it is None."""
        self._pod, self._rules, self._memory, self._allowance = unchanged.pod, rules, memory, allowance
        self._plan = MemoryPlan(unchanged.pod, unchanged.before, list(unchanged.before), unchanged.records)

    @property
    def _rule(self) -> str:
        return self._rules.rule_of("memory")

    def plan(self, others: MemoryPlan | None = None) -> MemoryPlan:
        """Returns the plan. Only with `others`, an earlier one, does a kill raise the pod's own limit."""
        plan, defaults = self._plan, read_defaults(self._pod.annotation(contract.LIMIT_RANGER))
        spend(10 + len(self._pod.containers))
        needs_limit = bool(self._pod.quotas or self._pod.ranges) and limits.wants_limit(self._pod, plan.came)
        for index, hints in self._targets().items():
            container, now = self._pod.containers[index], plan.before[index]
            spend(_STEPS_TO_SIZE + len(self._pod.ranges) // 2)
            if history := container.history:
                spend(2 * _STEPS_TO_SIZE + len(history.measured) + 2 * len(history.records))
            if record := plan.records.containers.get(container.name):
                original = original_memory(now, record)
            elif not defaults:
                original = OriginalMemory(now)
            else:
                phrase = f"{'' if container.stage == 'app' else 'init '}container {container.name}"
                original = OriginalMemory(now, defaulted_sides(phrase, now, defaults, self._pod.ranges))
            sizer = Sizer(self._pod, self._rules, self._memory, plan, container, hints, original, now)
            sizer.needs_limit = needs_limit
            if self._pod.spec.resources and container.history:
                sizer.beside = self._requested_beside(index, others) if others else LARGEST
            size, need = sizer.size(record, self._allowance)
            plan.needs.append(need)
            if size is None:
                continue
            plan.sizes[index], plan.after[index] = size, size.amounts
            plan.raised += size.raised
            rewrites = size.rewrites_heap(container) or size.cap_changes(container, record)
            if plan.after[index] != plan.before[index] or rewrites:
                plan.resized.append(index)
            else:
                text = f"{container.title} stays at {format_bytes(size.size)}: {size.why}"
                plan.keep(Reason.SIZED, text, size.rule(self._rules))
        if self._pod.spec.resources:
            shared = limits.raised_pod_level(self._pod, plan.after).limit
            plan.needs = [
                replace(need, limit=need.limit or shared) if need.basis else need for need in plan.needs
            ]
        return plan

    def _requested_beside(self, index: int, others: MemoryPlan) -> int:
        """Returns what the containers that run together with this one request, as planned so far."""
        plan, requests = self._plan, []
        spend(2 * len(plan.before))
        for position, (each, now) in enumerate(zip(self._pod.containers, plan.before, strict=True)):
            if size := plan.sizes.get(position) or others.sizes.get(position):
                now = size.amounts
            elif record := plan.records.containers.get(each.name):
                now = original_memory(now, record).amounts
            requests.append((each.stage, LARGEST if position == index else now.request))
        return peak(requests) - LARGEST

    def _targets(self) -> dict[int, Hints]:
        """Returns the containers to size. Hints go to those that the rule names, or else the main one."""
        containers, hints = self._pod.containers, self._hints()
        if patterns := self._memory.containers:
            named = [i for i, each in enumerate(containers) if matches_any(patterns, each.name)]
            if not named:
                self._plan.keep(
                    Reason.NO_JVM, "not sized: the pod has none of the rule's containers", self._rule
                )
            return {index: hints for index in named if self._takes_hints(containers[index], hints)}
        targets = {index: _NO_HINTS for index, container in enumerate(containers) if container.jvm}
        main = _main_container(self._pod)
        if main in targets or (
            (hints.annotated_heap or hints.assumed_heap) and self._takes_hints(containers[main], hints)
        ):
            targets[main] = hints
        if not targets:
            self._plan.keep(Reason.NO_JVM, "not sized: no container is recognisably a JVM", self._rule)
        return targets

    def _takes_hints(self, container: ContainerInput, hints: Hints) -> bool:
        """Says whether a container may be sized. Only an annotation beats plain signs that it is no JVM."""
        if container.is_no_jvm and hints.assumed_heap and not hints.annotated_heap:
            text = f"{container.title} is plainly no JVM, so the rule's heap is not assumed for it"
            self._plan.keep(Reason.NO_JVM, text, self._rules.rule_of("memory", "heap"))
            return False
        return True

    def _hints(self) -> Hints:
        sizes, in_doubt = {}, False
        for key, parse in _HINTS if self._pod.annotations else ():
            if (text := self._pod.annotation(key)) is not None:
                try:
                    sizes[key] = parse(text)
                except ValueError as error:
                    self._plan.warn(Reason.BAD_ANNOTATION, f"annotation {key} is ignored: {error}")
                    in_doubt = True
        return Hints(sizes.get(contract.HEAP), sizes.get(contract.OVERHEAD), self._memory.heap, in_doubt)


def _main_container(pod: PodInput) -> int:
    """Returns the index of an engine's container, or else the default one, or else the first."""
    if len(pod.containers) == 1:
        return 0
    apps = [(index, container) for index, container in enumerate(pod.containers) if container.stage == "app"]
    default = pod.annotation(contract.DEFAULT_CONTAINER)
    engines = [index for index, each in apps if each.jvm and engine_of(each.jvm).kinds]
    return [*engines[-1:], *(index for index, each in apps if each.name == default), apps[0][0]][0]


def _drop_if_refused(rules: MergedRules, plan: MemoryPlan) -> None:
    """Leaves every container as it is if the new total would get the pod refused, or leave it no node."""
    pod = plan.pod
    if not (plan.resized and (pod.ranges or pod.quotas or pod.room.cause)):
        return
    before = list(limits.quota_objections(pod, plan.before))
    was_too_large = any(each.excess for each in before)
    if cause := limits.range_refusal(pod, "Pod", plan.total):
        reason, text = Reason.LIMIT_RANGE, f"not sized to a total {plan.total}: {cause}"
    elif not was_too_large and (
        cause := limits.new_objection(before, limits.quota_objections(pod, plan.after))
    ):
        reason, text = Reason.QUOTA, f"not sized, as it would then be refused: {cause}"
    elif pod.room.excess(plan.total):
        reason, text = pod.room.reason, f"not sized to a total {plan.total}: {pod.room.cause}"
    else:
        return
    plan.warn(reason, text, rules.rule_of("memory"))
    plan.sizes = {index: size for index, size in plan.sizes.items() if index not in plan.resized}
    plan.after, plan.resized, plan.raised = list(plan.before), [], 0
