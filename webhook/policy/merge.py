"""Works out what several matching rules ask for together, and which rule gave each value."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from webhook.budget import spend
from webhook.documents.convert import Section
from webhook.policy.scheduling import Affinity
from webhook.policy.schema import (
    DEFAULT_FACTOR,
    DEFAULT_MIN_CPU,
    DEFAULT_MIN_OVERHEAD,
    Batch,
    Capacity,
    CpuSizing,
    Memory,
    Placement,
    Rule,
    TeamRule,
    Workload,
)

_NOT_GIVEN = (None, (), Affinity())


class MergedRules(Struct, frozen=True):
    """Some rules' sections, merged. One is None if no rule has it."""

    rules: Sequence[Rule]
    memory: Memory | None
    placement: Placement | None
    capacity: Capacity | None
    batch: Batch | None
    workload: Workload | None
    cpu: CpuSizing | None
    overruled: tuple[tuple[str, str], ...] = ()  # each team's rule that gave way, with the key that did

    def rule_of(self, *path: str) -> str:
        """Returns the rule, if any, that won at a path such as `"placement", "node_selector", "pool"`."""
        if len(self.rules) > 2:
            spend(len(self.rules) // 3)
        for rule in self.rules:
            value: Any = rule
            for step in path:
                if value is None:
                    break
                value = value.get(step) if type(value) is dict else getattr(value, step)
            if value not in _NOT_GIVEN:
                return rule.name
        return ""


def merge_rules(rules: Sequence[Rule]) -> MergedRules:
    """Merges rules so that for each field, down to single map keys, the first rule to give it wins.

    Tolerations and metadata add up instead, so shaping takes those from each of `MergedRules.rules` in turn.
    A team's rules come last, and `MergedRules.rules` has them as far as the central ones leave them room.
    """
    if not (rules and type(rules[-1]) is TeamRule):
        return _merged(rules)
    central = _merged([rule for rule in rules if type(rule) is not TeamRule])
    confined, overruled = list(central.rules), []
    for rule in rules[len(confined) :]:
        spend(3)
        confined.append(within := _within(rule, central))
        overruled += [(rule.name, key) for key in _differences(rule, within)]
    return replace(_merged(confined), overruled=tuple(overruled))


def _merged(rules: Sequence[Rule]) -> MergedRules:
    spend(len(rules))
    if len(rules) == 1:
        rule = rules[0]
        return MergedRules(
            rules, rule.memory, rule.placement, rule.capacity, rule.batch, rule.workload, rule.cpu
        )
    memory = placement = capacity = batch = workload = cpu = None
    for rule in rules:
        memory, placement = _merge(memory, rule.memory), _merge(placement, rule.placement)
        capacity, batch = _merge(capacity, rule.capacity), _merge(batch, rule.batch)
        workload, cpu = _merge(workload, rule.workload), _merge(cpu, rule.cpu)
    return MergedRules(rules, memory, placement, capacity, batch, workload, cpu)


def _within(rule: Rule, central: MergedRules) -> Rule:
    """Returns a team's rule without what would undo a central value from another field."""
    if rule.memory and central.memory:
        rule = replace(rule, memory=_memory_within(rule.memory, central.memory))
    if rule.cpu and central.cpu:
        rule = replace(rule, cpu=_cpu_within(rule.cpu, central.cpu))
    if rule.capacity and central.capacity:  # A made-up shape would make any pod fit.
        rule = replace(rule, capacity=replace(rule.capacity, node_shapes=()))
    if rule.placement and central.placement:
        rule = replace(rule, placement=_placement_within(rule.placement, central.placement))
    return rule


def _memory_within(team: Memory, central: Memory) -> Memory | None:
    """A team may not narrow what the centre sizes, nor take more off a container than the centre would."""
    if team.containers not in ((), central.containers):
        return None  # Its other values are meant for those containers, and would land on others.
    if team.if_no_limit == "skip" and central.if_no_limit != "skip":
        team = replace(team, if_no_limit=None)
    if central.allow_shrink or (central.measure and central.measure.apply == "both"):
        factor, least = team.overhead.factor, team.overhead.min
        factor = factor if (factor or 0) >= DEFAULT_FACTOR else None
        least = least if (least or 0) >= DEFAULT_MIN_OVERHEAD else None
        team = replace(team, overhead=replace(team.overhead, factor=factor, min=least))
    return team


def _cpu_within(team: CpuSizing, central: CpuSizing) -> CpuSizing | None:
    """A team may not narrow what the centre sizes, nor have it cut a container further than it would."""
    if team.containers not in ((), central.containers):
        return None
    if central.measure and central.measure.apply == "both" and (team.min or 0) < DEFAULT_MIN_CPU:
        return replace(team, min=None)
    return team


def _placement_within(team: Placement, central: Placement) -> Placement:
    """Shaping leaves out what contradicts a pod's selector, so a team may not select on a central key."""
    if central.node_name:
        return Placement(tolerations=team.tolerations)
    spend(8 + len(central.tiers))
    nodes = central.affinity.node_affinity
    terms = nodes.required.node_selector_terms if nodes and nodes.required else ()
    taken = {each.key for term in terms for each in term.match_expressions}
    taken.update(key for tier in central.tiers for key in tier.node_selector)
    # A toleration with no key is for every taint.
    closed = {
        key for tier in central.tiers if tier.after for each in tier.tolerations for key in (each.key, "")
    }
    return replace(
        team,
        node_selector={key: value for key, value in team.node_selector.items() if key not in taken},
        tolerations=tuple(each for each in team.tolerations if each.key not in closed),
        affinity=replace(team.affinity, node_affinity=None) if central.tiers else team.affinity,
    )


def _differences(rule: Rule, within: Rule) -> Iterator[str]:
    """Yields the keys, such as `memory.containers`, at which two rules differ."""
    for name in ("memory", "cpu", "capacity", "placement"):
        section, other = getattr(rule, name), getattr(within, name)
        if section and not other:
            yield f"{name}, as it names `containers`,"
        elif section != other:
            fields = zip(section.__struct_fields__, section.__struct_encode_fields__, strict=True)
            yield from (
                f"{name}.{key}" for field, key in fields if getattr(section, field) != getattr(other, field)
            )


def _merge(first: Any, second: Any) -> Any:
    if first is None or first == ():
        return second
    if second is None or second is first:
        return first
    if isinstance(first, dict):
        spend(len(first) // 32 + len(second) // 8)
        return first | {key: value for key, value in second.items() if key not in first}
    if isinstance(first, Section):
        fields = first.__struct_fields__
        spend(1 + len(fields) // 3)
        return type(first)(*(_merge(getattr(first, name), getattr(second, name)) for name in fields))
    return first
