"""Words the Events that announce a step, as soon as a failure is seen, so that its pod need not be kept."""

from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from msgspec.structs import replace

from webhook.formats.history import JvmSizes, OomRecord
from webhook.formats.sizes import ResourceSize
from webhook.jvm.caps import OPTIONS, TITLES
from webhook.jvm.model import Fault
from webhook.kube.facts import Facts
from webhook.kube.live import LivePod
from webhook.kube.names import printable, quoted
from webhook.kube.owners import workload_reference
from webhook.kube.pod import Json
from webhook.kube.quantity import MIB
from webhook.notes import Reason
from webhook.policy import Policy
from webhook.shaping import decide
from webhook.shaping.decision import MemoryNeed
from webhook.sizing.history import Sample, grown
from webhook.sizing.next_size import NextSize


class OomEvent(StrEnum):
    RAISED = "MemoryRaised"
    CEILING = "MemoryCeilingReached"
    EXHAUSTED = "HeapExhausted"
    DIRECT = "DirectMemoryExhausted"
    METASPACE = "MetaspaceExhausted"
    FOLLOWS = "HeapFollowsLimit"
    TAKEN_BACK = "LimitTakenBack"


class Announcement(NamedTuple):
    """One Event, ready to be sent if its observation turns out to be a step."""

    about: Json
    reason: OomEvent
    message: str


def announcements_of(
    seen: Sample, pod: LivePod, policy: Policy, facts: Facts, *, is_certain: bool
) -> list[Announcement]:
    """Says what the webhook will do once an observation is stored, by asking the webhook's own code."""
    namespace, workload, container = seen.key
    records = facts.oom_records(namespace, workload)
    by_basis = {each.basis: each for each in records.get(container, ())}
    by_basis[seen.basis] = grown(by_basis.get(seen.basis, OomRecord(seen.basis)), seen)
    afterwards = replace(
        facts, oom_history={namespace: {workload: {**records, container: (*by_basis.values(),)}}}
    )
    needs = decide(pod, policy, afterwards).demands
    need = next((each for each in needs if each.container == container), MemoryNeed(container))
    about = workload_reference(pod)
    return [
        Announcement(about, reason, printable(text)) for reason, text in _messages(seen, need, is_certain)
    ]


def _messages(seen: Sample, need: MemoryNeed, is_certain: bool) -> Iterator[tuple[OomEvent, str]]:
    """Yields the Events for one step, given what the container's successors will get."""
    _, workload, container = seen.key
    subject, size, heap = f"container {container} of {workload}", need.limit // MIB, need.grown_heap // MIB
    following = need.following or NextSize(ResourceSize())
    said = following.said
    killed = "was OOMKilled" if is_certain else "was killed, most likely for memory,"
    if said(Reason.LIMIT_TAKEN_BACK):
        failed = killed if seen.fault == Fault.KILLED else "exhausted its heap"
        gets = f"their own {size}Mi" if size else "no limit"
        cure = f"later pods get {gets}, so replace any that keep failing"
        yield OomEvent.TAKEN_BACK, f"{subject} {failed} under podshaper's limit of {seen.limit}Mi; {cure}"
    elif seen.fault != Fault.KILLED:
        yield _exhaustion(subject, seen, replace(following.caps, heap=heap), size or need.request // MIB)
    elif size > seen.limit:
        yield OomEvent.RAISED, f"{subject} {killed} at {seen.limit}Mi; later pods get {size}Mi"
    title = f"{workload}: container {quoted(container, 63)}"
    if (futility := said(Reason.OOM_HEAP_FOLLOWS)) and seen.fault == Fault.KILLED:
        yield OomEvent.FOLLOWS, f"{title} {futility}"
    if ceiling := said(Reason.OOM_CEILING):
        yield OomEvent.CEILING, f"{title} {ceiling}"


def _exhaustion(subject: str, seen: Sample, gets: JvmSizes, size: int) -> tuple[OomEvent, str]:
    """Returns the Event for a full heap or cap, given those of the container's successors that are raised."""
    cap, parts, cures = seen.fault.cap, [], []
    if seen.fault.is_of_heap:
        parts.append("heap")
        cures += [f"a heap of {gets.heap}Mi"] * (gets.heap > seen.heap)
    if cap:
        parts.append(TITLES[cap])
        cures += [f"{gets.cap(cap)}Mi of {TITLES[cap]}"] * (gets.cap(cap) > seen.cap)
    lack = "heap" if seen.fault.is_of_heap or not cap else OPTIONS[cap].rstrip("=")
    cure = f"later pods get {' and '.join(cures)} in {size}Mi" if cures else f"it needs a larger {lack}"
    reason = {Fault.DIRECT: OomEvent.DIRECT, Fault.METASPACE: OomEvent.METASPACE}.get(
        seen.fault, OomEvent.EXHAUSTED
    )
    return reason, f"{subject} exhausted its {' or its '.join(parts)}; more overhead would not help; {cure}"
