"""Says what a stored pod got when it was created, from the records in its annotations.

The records hold sizes and rules, but not the arithmetic. That is worked out again, and is given only if the
policy is still the one that shaped the pod.
"""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from webhook.formats import codec, contract
from webhook.formats.audit import AuditRecord
from webhook.formats.cpu import cpu_records_of
from webhook.formats.memory import SizingRecord, records_of
from webhook.formats.sizes import ResourceSize
from webhook.formats.tiers import read_tiers
from webhook.jvm.processors import without_count
from webhook.kube.facts import Facts
from webhook.kube.names import quoted
from webhook.kube.pod import Pod
from webhook.kube.quantity import ceil_mib
from webhook.kube.resources import Amounts
from webhook.policy import Policy
from webhook.shaping import Note, Reason, decide
from webhook.shaping.decision import MemoryNeed
from webhook.shaping.memory.write import in_words
from webhook.shaping.original import rule_names
from webhook.sizing.words import size_in_words

_MOST_LISTED = 50


class PodAccount(Struct):
    """What podshaper did to a pod when it was created."""

    policy: str | None  # the hash of the policy that shaped it, if one did
    rules: list[str]
    notes: list[Note]


def account_of(stored: Pod, new: Pod, policy: Policy, facts: Facts) -> PodAccount:
    """Returns the account of a stored pod. `new` is the same pod as its owner would create it again."""
    annotations = stored.metadata.annotations or {}
    shaped_by, needs = annotations.get(contract.POLICY), {}
    if shaped_by == policy.hash:  # History and measured sizes have moved on since, so they are left out.
        objects = {title: each for title, each in facts.objects.items() if title != contract.SIZES}
        learned = {each.container: each.following for each in decide(new, policy, facts).demands}
        for need in decide(new, policy, replace(facts, oom_history={}, objects=objects)).demands:
            needs[need.container] = replace(need, following=learned.get(need.container))
    notes = [
        *_memory(stored, needs),
        *_cpu(stored),
        *_additions(stored, new),
        *_audit(annotations.get(contract.AUDIT)),
    ]
    return PodAccount(shaped_by and shaped_by[:64], rule_names(stored)[:_MOST_LISTED], notes)


def _memory(pod: Pod, needs: dict[str, MemoryNeed]) -> Iterator[Note]:
    records = records_of(pod)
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


def _cpu(pod: Pod) -> Iterator[Note]:
    records = cpu_records_of(pod)
    for container in pod.containers:
        title = f"container {quoted(container.name, 63)}"
        if record := records.get(container.name):
            given, came = (size_in_words(ResourceSize(cpu=each)) for each in (record.set, record.request))
            yield Note("changed", Reason.CPU, f"{title} got {given} (came with {came}), by its measured use")
        if without_count(container) is not container:
            yield Note("changed", Reason.PROCESSORS, f"{title} was told how many processors it has")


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
    added = [each for each in stored.spec.tolerations or () if each not in (new.spec.tolerations or ())]
    for each in added[:_MOST_LISTED]:
        yield Note("changed", Reason.TOLERATION, f"it got a toleration for {each.key or 'every taint'}")
    if (stored.spec.affinity or None) != (new.spec.affinity or None):
        yield Note("changed", Reason.AFFINITY, "it got terms of affinity")
    if (stored.spec.topology_spread_constraints or None) != (new.spec.topology_spread_constraints or None):
        yield Note("changed", Reason.SPREAD, "it got spread constraints")
    if tiers := read_tiers(annotations.get(contract.TIERS)):
        yield Note("changed", Reason.TIER, f"it got the tiers {', '.join(each.name for each in tiers.tiers)}")
    choices = (Reason.NODE, "nodeName", contract.NODE), (Reason.QUEUE, "queue", contract.QUEUE)
    for reason, what, key in choices:
        if key in annotations:
            yield Note("changed", reason, f"it got the {what} {quoted(annotations[key], 253)}")
    if stored.spec.scheduling_gates != new.spec.scheduling_gates:
        yield Note("changed", Reason.GATE, f"it got the scheduling gate {contract.GATE}")


def _audit(annotation: str | None) -> Iterator[Note]:
    if not (record := codec.decode_or_none(annotation, AuditRecord)):
        return
    rules = ",".join(record.rules)
    for text in record.changes[:_MOST_LISTED]:
        yield Note("kept", Reason.AUDIT, f"in audit mode, so only recorded: {text[:1000]}", rules)
