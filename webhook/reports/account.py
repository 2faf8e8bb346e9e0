"""This module says what a stored pod got when it was created, from the records in its annotations.

The records hold sizes and rules, but not the arithmetic. That is worked out again, and is given only if the
policy is still the one that shaped the pod.
"""

from collections.abc import Iterator

import jsonpatch
import msgspec
from msgspec import Struct
from msgspec.structs import replace

from webhook.engines.read import find_heap_site, read_jvms
from webhook.formats import codec, contract
from webhook.formats.audit import AuditRecord
from webhook.formats.memory import SizingRecord, read_records
from webhook.formats.placement import read_record
from webhook.formats.tiers import read_tiers
from webhook.jvm.rewrite import path_of
from webhook.kube.facts import Facts
from webhook.kube.names import quoted
from webhook.kube.pod import Json, Named, Pod, Toleration
from webhook.kube.quantity import MIB, ceil_mib
from webhook.kube.resources import Amounts
from webhook.offline.stored import as_it_arrived, chose_its_node
from webhook.policy import Policy
from webhook.policy.schema import Rule
from webhook.shaping import Note, Reason, decide, patch
from webhook.shaping.decision import MemoryNeed
from webhook.shaping.input import knowledge_of
from webhook.shaping.memory.write import in_words

_MOST_LISTED = 50


class PodAccount(Struct):
    """This is what podshaper did to a pod when it was created."""

    policy: str | None  # the hash of the policy that shaped it, if one did
    rules: list[str]
    notes: list[Note]


def account_of(stored: Pod, new: Pod, policy: Policy, facts: Facts) -> PodAccount:
    """Returns the account of a stored pod. `new` is the same pod as its owner would create it again."""
    annotations = stored.metadata.annotations or {}
    shaped_by, needs = annotations.get(contract.POLICY), {}
    if shaped_by == policy.hash:  # History and measured sizes have moved on since, so they are left out.
        objects = {title: each for title, each in facts.objects.items() if title != contract.SIZES}
        learned = {each.container: each.record for each in decide(new, policy, facts).demands}
        for need in decide(new, policy, replace(facts, lessons={}, objects=objects)).demands:
            needs[need.container] = replace(need, record=learned.get(need.container))
    notes = [*_memory(stored, needs), *_additions(stored, new), *_audit(annotations.get(contract.AUDIT))]
    return PodAccount(shaped_by and shaped_by[:64], _rule_names(stored)[:_MOST_LISTED], notes)


def _rule_names(pod: Pod) -> list[str]:
    return [
        each[:127] for each in (pod.metadata.annotations or {}).get(contract.RULES, "").split(",") if each
    ]


def _memory(pod: Pod, needs: dict[str, MemoryNeed]) -> Iterator[Note]:
    records = read_records((pod.metadata.annotations or {}).get(contract.MEMORY))
    for container in pod.containers:
        if record := records.containers.get(container.name):
            title, given = f"container {quoted(container.name, 63)}", record.given
            text = f"{title} got {in_words(given)} (came with {record.came})"
            why = "; ".join(_causes(record, needs.get(container.name)))
            yield Note("changed", Reason.MEMORY, f"{text}: {why}" if why else text)
            if (now := Amounts.of(container.resources)) != given:
                yield Note("kept", Reason.LIVE, f"{title} has been resized since, and has {now}")
    if records.pod and records.pod.came != records.pod.set:
        text = "spec.resources got request {}, limit {} (came with request {}, limit {})"
        yield Note("changed", Reason.MEMORY, text.format(*records.pod.set, *records.pod.came))


def _causes(record: SizingRecord, need: MemoryNeed | None) -> Iterator[str]:
    """Yields what a size is owed to.

    `need` is what the same policy gives with no history, but has the OOM record that applies today.
    """
    more = record.given.larger - need.size if need else 0
    is_learned = bool(need and need.record and more > 0 and not record.measured)
    if need and need.why and (not more or record.measured or is_learned):
        yield need.why
    elif need:
        yield "the arithmetic is not known, as the OOM history or the cluster's limits have changed since"
    if record.grown:
        yield f"its heap was rewritten from {record.heap}Mi to {record.grown}Mi"
    if record.measured:
        yield f"by its measured use at the time, {record.measured}Mi"
    elif is_learned:
        yield f"+ {ceil_mib(more)}Mi, most likely for its workload's OOM history"


def _additions(stored: Pod, new: Pod) -> Iterator[Note]:
    """Yields what the stored pod has beyond the new one, and what its other records say."""
    annotations = stored.metadata.annotations or {}
    for reason, what, has, own in (
        (Reason.SELECTOR, "nodeSelector", stored.spec.node_selector, new.spec.node_selector),
        (Reason.LABEL, "label", stored.metadata.labels, new.metadata.labels),
    ):
        for key, value in sorted((has or {}).items() - (own or {}).items())[:_MOST_LISTED]:
            yield Note("changed", reason, f"it got the {what} {key}={value}")
    for each in [e for e in stored.spec.tolerations or () if e not in (new.spec.tolerations or ())][
        :_MOST_LISTED
    ]:
        yield Note("changed", Reason.TOLERATION, f"it got a toleration for {each.key or 'every taint'}")
    if (stored.spec.affinity or None) != (new.spec.affinity or None):
        yield Note("changed", Reason.AFFINITY, "it got terms of affinity")
    if (stored.spec.topology_spread_constraints or None) != (new.spec.topology_spread_constraints or None):
        yield Note("changed", Reason.SPREAD, "it got spread constraints")
    if tiers := read_tiers(annotations.get(contract.TIERS)):
        yield Note("changed", Reason.TIER, f"it got the tiers {', '.join(each.name for each in tiers.tiers)}")
    for reason, what, key in (
        (Reason.NODE, "nodeName", contract.NODE),
        (Reason.QUEUE, "queue", contract.QUEUE),
    ):
        if key in annotations:
            yield Note("changed", reason, f"it got the {what} {quoted(annotations[key], 253)}")
    if stored.spec.scheduling_gates != new.spec.scheduling_gates:
        yield Note("changed", Reason.GATE, f"it got the scheduling gate {contract.GATE}")


def _audit(annotation: str | None) -> Iterator[Note]:
    if not (record := codec.decode_or_none(annotation, AuditRecord)):
        return
    for text in record.changes[:_MOST_LISTED]:
        yield Note(
            "kept", Reason.AUDIT, f"in audit mode, so only recorded: {text[:1000]}", ",".join(record.rules)
        )


def as_created_anew(data: Json, policy: Policy, facts: Facts) -> Pod:
    """Returns a stored pod without all that podshaper can be seen to have given it."""
    stored = msgspec.convert(_with_owners_heaps(data, policy, facts), Pod)
    annotations, names = stored.metadata.annotations or {}, set(_rule_names(stored))
    pod = as_it_arrived(stored, keeps_node=chose_its_node(data))
    spec, labels = read_record(annotations.get(contract.PLACEMENT)).without(pod.spec), pod.metadata.labels
    # Tolerations and labels are not recorded, and neither was any placement by the first release.
    rules = [rule for rule in policy.rules if rule.name in names]
    ours = set(_tolerations(rules))
    if tiers := read_tiers(annotations.get(contract.TIERS)):
        ours.update(each for tier in tiers.tiers for each in tier.tolerations)
    kept = tuple(each for each in spec.tolerations or () if each not in ours)
    spec = replace(spec, tolerations=kept)
    if spec.node_selector and contract.PLACEMENT not in annotations:
        given = {entry for rule in rules if rule.placement for entry in rule.placement.node_selector.items()}
        spec = replace(spec, node_selector=dict(spec.node_selector.items() - given))
    if Named(contract.GATE) in (gates := spec.scheduling_gates or ()):
        spec = replace(spec, scheduling_gates=tuple(each for each in gates if each.name != contract.GATE))
    written = {entry for rule in rules for entry in rule.metadata.labels.items()}
    return Pod(replace(pod.metadata, labels=labels and dict(labels.items() - written), uid=""), spec)


def _tolerations(rules: list[Rule]) -> Iterator[Toleration]:
    for placement in (rule.placement for rule in rules if rule.placement):
        for some in (placement.tolerations, *(tier.tolerations for tier in placement.tiers)):
            yield from (each.as_in_pod() for each in some)


def _with_owners_heaps(data: Json, policy: Policy, facts: Facts) -> Json:
    """Returns a pod in which each heap that we rewrote is its owner's again."""
    pod, ops = msgspec.convert(data, Pod), []
    records = read_records((pod.metadata.annotations or {}).get(contract.MEMORY))
    knowledge, inits = knowledge_of(pod.metadata.namespace, policy, facts), len(pod.spec.init_containers)
    for index, (container, jvm) in enumerate(zip(pod.containers, read_jvms(pod, knowledge), strict=True)):
        record = records.containers.get(container.name)
        if (
            record
            and jvm
            and record.owners_heap(jvm.heap)
            and (site := find_heap_site(pod, container, jvm, knowledge))
        ):
            path = f"/spec/initContainers/{index}" if index < inits else f"/spec/containers/{index - inits}"
            texts = site.texts(record.heap, record.grown * MIB if record.measured else 0)
            ops += [patch.overwrite(path + path_of(place), text) for place, text in texts.items()]
            records.containers[container.name] = replace(record, heap=0, grown=0)
    if ops:
        ops.append(patch.add(patch.child("/metadata/annotations", contract.MEMORY), str(records)))
    return dict(jsonpatch.apply_patch(data, msgspec.to_builtins(ops)))
