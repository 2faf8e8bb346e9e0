"""Undoes shaping, from the records in a pod's annotations.

A second pass must patch the pod as it is, so it takes the steps of `original_pod` apart: `original_memory`
for each container, and the placement record's `without`.
"""

import re
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import TypeVar

from msgspec.structs import replace

from webhook.budget import spend
from webhook.engines.read import find_heap_site, read_jvms
from webhook.formats import contract
from webhook.formats.cpu import cpu_records_of
from webhook.formats.memory import OriginalMemory, Side, SizingRecord, records_of
from webhook.formats.placement import read_record
from webhook.formats.tiers import read_tiers
from webhook.jvm.caps import with_own_caps
from webhook.jvm.model import WorkBudget
from webhook.jvm.override import override_in, without_override
from webhook.jvm.processors import without_count
from webhook.jvm.rewrite import HeapSite, with_texts
from webhook.kube.facts import Facts
from webhook.kube.limitrange import MemoryRange
from webhook.kube.pod import Container, Pod, PodSpec, Resources
from webhook.kube.quantity import MIB
from webhook.kube.resources import Amounts, with_amounts
from webhook.kube.selectors import PREFERRED
from webhook.policy import Policy
from webhook.policy.scheduling import Affinity
from webhook.policy.schema import Placement
from webhook.shaping.input import knowledge_of

AnyPod = TypeVar("AnyPod", bound=Pod)

_SIDES: tuple[Side, ...] = ("request", "limit")
# For example: "LimitRanger plugin set: cpu, memory request for container a; memory limit for container a".
_DEFAULTED = re.compile(r" memory(?:, [^ ,;]+){0,8} ((?:request|limit) for [^;]+)")


def original_pod(
    pod: AnyPod, policy: Policy, facts: Facts, *, keeps_node: bool = False, was_resized: bool = False
) -> AnyPod:
    """Returns a stored pod as its owner wrote it. It has no nodeName unless it `keeps_node`.

    Memory that is not what we gave counts as its owner's, unless the pod `was_resized` in place.
    Tolerations, labels and preferences are not recorded, so those of the rules that shaped it are removed.
    """
    annotations = pod.metadata.annotations or {}
    if not keeps_node:
        pod = replace(pod, spec=replace(pod.spec, node_name=""))
    if contract.RECORDS.isdisjoint(annotations):
        return pod
    pod = _with_own_cpu(pod) if contract.CPU in annotations else pod
    pod, is_whole = _with_own_memory(pod, policy, facts, was_resized=was_resized)
    names = set(rule_names(pod))
    rules = [rule for rule in policy.for_namespace(pod.metadata.namespace).rules if rule.name in names]
    spec = _with_own_placement(pod.spec, annotations, [rule.placement for rule in rules if rule.placement])
    ours = contract.RECORDS if is_whole else contract.RECORDS - {contract.MEMORY}
    theirs = {key: value for key, value in annotations.items() if key not in ours}
    metadata = replace(
        pod.metadata,
        labels=_without(pod.metadata.labels, (rule.metadata.labels for rule in rules)),
        annotations=_without(theirs, (rule.metadata.annotations for rule in rules)),
    )
    return replace(pod, metadata=metadata, spec=spec)


def rule_names(pod: Pod) -> list[str]:
    return [
        each[:127] for each in (pod.metadata.annotations or {}).get(contract.RULES, "").split(",") if each
    ]


def with_containers(pod: AnyPod, containers: Sequence[Container], level: Resources | None) -> AnyPod:
    """Returns the pod with these in place of `pod.containers`, and with `level` as its `spec.resources`."""
    inits = len(pod.spec.init_containers)
    spec = replace(pod.spec, init_containers=tuple(containers[:inits]), containers=tuple(containers[inits:]))
    return replace(pod, spec=replace(spec, resources=level))


def with_memory(resources: Resources | None, memory: Amounts | None) -> Resources | None:
    """Returns the resources with this memory, unless that is None."""
    if memory is None or memory == Amounts.of(resources):
        return resources
    return with_amounts(resources, "memory", memory)


def _with_own_cpu(pod: AnyPod) -> AnyPod:
    records, containers = cpu_records_of(pod), list(map(without_count, pod.containers))
    for index, each in enumerate(containers):
        if record := records.get(each.name):
            came = record.original(Amounts.of_cpu(each.resources))
            containers[index] = replace(each, resources=with_amounts(each.resources, "cpu", came))
    return with_containers(pod, containers, pod.spec.resources)


def _with_own_memory(pod: AnyPod, policy: Policy, facts: Facts, *, was_resized: bool) -> tuple[AnyPod, bool]:
    """Returns the pod with its owner's memory and heaps, and whether every heap could be written back.

    If one cannot, the pod is returned as it is, since only its record still knows that heap.
    """
    records = records_of(pod)
    containers, budget = list(pod.containers), WorkBudget()
    knowledge = knowledge_of(pod.metadata.namespace, policy, facts)
    has_grown = any(each.grown for each in records.containers.values())
    jvms = read_jvms(pod, knowledge, budget) if has_grown else ()
    for index, container in enumerate(pod.containers):
        if not (record := records.containers.get(container.name)):
            continue
        container = with_own_caps(container, record)
        if override_in(container):
            container = without_override(container)
        elif jvms and (jvm := jvms[index]) and record.owners_heap(jvm.heap):
            if not isinstance(site := find_heap_site(pod, container, jvm, knowledge, budget), HeapSite):
                return pod, False
            container = with_texts(
                container, site.texts(record.heap, record.grown * MIB if record.measured else 0)
            )
        came = (
            record.came if was_resized else original_memory(Amounts.of(container.resources), record).amounts
        )
        containers[index] = replace(container, resources=with_memory(container.resources, came))
    if (level := pod.spec.resources) and records.pod:
        level = records.pod.original(level)
    return with_containers(pod, containers, level), True


def _with_own_placement(spec: PodSpec, annotations: Mapping[str, str], rules: Sequence[Placement]) -> PodSpec:
    tiers = read_tiers(annotations.get(contract.TIERS))
    tolerated = {each.as_in_pod() for rule in rules for each in rule.tolerations}
    tolerated.update(each.as_in_pod() for rule in rules for tier in rule.tiers for each in tier.tolerations)
    tolerated.update(each for tier in (tiers.tiers if tiers else ()) for each in tier.tolerations)
    spec = replace(
        read_record(annotations.get(contract.PLACEMENT)).without(spec),
        tolerations=spec.tolerations and tuple(each for each in spec.tolerations if each not in tolerated),
        scheduling_gates=spec.scheduling_gates
        and tuple(each for each in spec.scheduling_gates if each.name != contract.GATE),
    )
    attracts = any(rule.affinity != Affinity() or rule.tiers for rule in rules)
    if contract.PLACEMENT not in annotations:  # The pod is from before that record, so only the rules tell.
        spread = {each.topology_key for rule in rules for each in rule.topology_spread_constraints}
        spreads = spec.topology_spread_constraints
        is_ours = attracts or any(rule.pin_by == "affinity" or rule.near_driver for rule in rules)
        spreads = spreads and tuple(each for each in spreads if each.get("topologyKey") not in spread)
        selector = _without(spec.node_selector, (rule.node_selector for rule in rules))
        own = None if is_ours else spec.affinity
        return replace(spec, node_selector=selector, affinity=own, topology_spread_constraints=spreads)
    prefers = any(
        rule.tiers or (rule.affinity.node_affinity and rule.affinity.node_affinity.preferred)
        for rule in rules
    )
    if not (prefers and spec.affinity):
        return spec
    nodes = {key: each for key, each in (spec.affinity.get("nodeAffinity") or {}).items() if key != PREFERRED}
    affinity = {key: each for key, each in (spec.affinity | {"nodeAffinity": nodes}).items() if each}
    return replace(spec, affinity=affinity or None)


def _without(entries: dict[str, str] | None, added: Iterable[Mapping[str, str]]) -> dict[str, str] | None:
    ours = {entry for each in added for entry in each.items()}
    return entries and {key: value for key, value in entries.items() if (key, value) not in ours}


def original_memory(now: Amounts, record: SizingRecord) -> OriginalMemory:
    """Returns what a container that we have sized would have without us.

    Where somebody has changed its request or its limit since, that choice counts as the owner's.
    """
    is_ours = {side: getattr(now, side) == getattr(record.given, side) for side in _SIDES}
    request, limit = (getattr(record.came if is_ours[side] else now, side) for side in _SIDES)
    return OriginalMemory(Amounts(request, limit), tuple(side for side in record.defaulted if is_ours[side]))


def read_defaults(annotation: str | None) -> set[str]:
    """Returns the memory that LimitRanger says it filled in, as phrases like "limit for container app"."""
    if not annotation:
        return set()
    spend(len(annotation) // 32)
    return set(_DEFAULTED.findall(annotation))


def defaulted_sides(
    phrase: str, now: Amounts, defaults: Set[str], ranges: Sequence[MemoryRange]
) -> tuple[Side, ...]:
    """Returns the sides that a LimitRange filled in for the container that LimitRanger calls `phrase`."""

    def is_defaulted(side: Side) -> bool:
        # The annotation stays when an earlier webhook, or a copy of the pod, puts another value there.
        values = {getattr(each, f"default_{side}") for each in ranges} - {None}
        return not values or getattr(now, side) in values

    return tuple(side for side in _SIDES if f"{side} for {phrase}" in defaults and is_defaulted(side))
