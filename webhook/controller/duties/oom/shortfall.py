"""Finds the containers of a stored pod that have less than the OOM history gives a new pod."""

from collections.abc import Mapping
from typing import NamedTuple

from webhook.controller.records import ClusterRecords
from webhook.evidence.statuses import RESTARTS, ending_of
from webhook.evidence.tracking import PodTrack, as_admitted
from webhook.formats.history import CAPS, NO_SIZES, JvmSizes, OomRecord
from webhook.formats.memory import SizingRecord, records_of
from webhook.jvm.caps import TITLES
from webhook.kube.facts import Facts
from webhook.kube.live import LivePod
from webhook.kube.pod import Container
from webhook.kube.quantity import MIB, ceil_mib, format_bytes
from webhook.kube.quota import ResourceQuota
from webhook.kube.resources import Amounts, PodRequests
from webhook.kube.status import ContainerStatus
from webhook.policy import Policy
from webhook.shaping import Decision, decide
from webhook.shaping.decision import MemoryNeed
from webhook.shaping.original import original_pod
from webhook.shaping.placement.affinity import with_volumes


class Shortfall(NamedTuple):
    """What one container has, and what it would get in a new pod, in bytes."""

    container: str
    had: int  # the limit that it really has
    asked: int  # the limit in its spec, which is higher while a resize is pending
    limit: int
    heap: int  # the heap of a new pod if that is larger, which no resize can give; otherwise zero
    caps: JvmSizes  # likewise
    wants_limit: bool  # The higher limit is owed to a kill, and so helps without the heap.
    is_running: bool
    is_looping: bool  # It is in crash back-off because it ran out of memory.
    obstacle: str  # why it should not be resized in place, if so
    added_request: int  # what a new pod requests beyond its spec
    amounts: Amounts  # what a resize gives it, which has no limit if it goes by its pod's
    pod_level: Amounts  # what that resize gives `spec.resources`, with zero for a side that stays

    def __str__(self) -> str:
        parts = [f"a heap of {format_bytes(self.heap)}"] * bool(self.heap)
        parts += [f"{size}Mi of {TITLES[name]}" for name in CAPS if (size := self.caps.cap(name))]
        heap = f" with {' and '.join(parts)}" if parts else ""
        sizes = f" from {format_bytes(self.had)} to {format_bytes(self.limit)}" if self.limit else ""
        return f"container {self.container}{sizes}{heap}"


def may_fall_short(track: PodTrack, records: Mapping[str, tuple[OomRecord, ...]]) -> bool:
    """Says whether a pod is worth reading: it is no larger than one that was killed, or its heap may be."""
    return any(
        (record.killed and each.asked and ceil_mib(each.real) <= record.killed)
        or ((record.exhausted or record.filled) and each.state != "running")
        for each in track.containers
        for record in records.get(each.name, ())
    )


def shortfalls(pod: LivePod, track: PodTrack, policy: Policy, facts: Facts) -> list[Shortfall]:
    """Asks the webhook's code what the pod would get now. At a ceiling that is no more than it has."""
    containers = {each.name: each for each in pod.containers}
    statuses = {each.name: each for each in pod.container_statuses}
    original, found = original_pod(as_admitted(pod, track), policy, facts, keeps_node=True), []
    decision = decide(original, policy, facts)
    pod_level = _raised_pod_level(pod, original, decision)
    sized = records_of(pod).containers
    for need in decision.demands:
        tracked, container = track.container(need.container), containers[need.container]
        if not (tracked and need.record and need.basis and tracked.is_sure_of(need.basis)):
            continue
        had = tracked.real or tracked.reported
        wants_limit = bool(need.record.killed) and ceil_mib(need.limit) > ceil_mib(had)
        has_heap = (sized[need.container].grown * MIB if need.container in sized else 0) or need.heap
        heap = new_heap if (new_heap := need.grown_heap or need.heap) > has_heap else 0
        status = statuses.get(need.container, ContainerStatus())
        has_failed = any(
            ending_of(pod, container, status, end, need.jvm).fault for end in status.terminations[:1]
        )
        caps = _larger_caps(need, sized.get(need.container))
        if wants_limit or heap or caps:
            states = tracked.state == "running", tracked.state == "backing-off" and has_failed
            sizes = had, tracked.asked, need.limit, heap, caps
            has, obstacle = Amounts.of(container.resources), _obstacle(pod, container, pod_level)
            added = max(0, need.request - has.request)
            resize = Amounts(has.request and need.request, has.limit and need.limit), pod_level
            found.append(Shortfall(need.container, *sizes, wants_limit, *states, obstacle, added, *resize))
    return found


def _larger_caps(need: MemoryNeed, sized: SizingRecord | None) -> JvmSizes:
    gets, has = need.following.caps if need.following else NO_SIZES, sized.caps if sized else {}
    return JvmSizes(0, *(gets.cap(name) * (gets.cap(name) > has.get(name, (0, 0))[1]) for name in CAPS))


def lacking_room(
    pod: LivePod, short: list[Shortfall], facts: Facts, records: ClusterRecords, share: float = 1
) -> str:
    """Says whether a quota or the nodes lack the room for a share of what a pod is short of, and which."""
    namespace = pod.metadata.namespace
    growth = {
        "requests.memory": int(share * sum(each.added_request for each in short)),
        "limits.memory": int(share * sum(max(0, each.limit - each.asked) for each in short)),
    }
    for quota, used in facts.of(ResourceQuota, namespace).values():
        left = {key: max(0, hard - used.get(key, 0)) for key, hard in quota.hard.items()}
        if any(growth.get(key, 0) > left[key] for key in left) and quota.covers(pod.spec):
            return f"ResourceQuota {quota.name} has no"
    spec = with_volumes(pod.spec, facts.volume_terms(namespace, pod.spec.volumes))
    with records.lock:
        if not ((old := records.pods.records.get(pod.key)) and records.nodes.records):
            return ""
        requests = PodRequests(old.memory + growth["requests.memory"], old.cpu)
        return "" if records.occupancy.can_replace(old, spec, requests) else "no node has"


def _raised_pod_level(pod: LivePod, original: LivePod, decision: Decision) -> Amounts:
    """Returns each side of `spec.resources` of which a new pod would have more, or zero."""
    has, came = Amounts.of(pod.spec.resources), Amounts.of(original.spec.resources)
    request, limit = came.request + decision.added_bytes, came.limit + decision.added_limit_bytes
    return Amounts(request if 0 < has.request < request else 0, limit if 0 < has.limit < limit else 0)


def _obstacle(pod: LivePod, container: Container, pod_level: Amounts) -> str:
    """Says why a resize would do harm, if so. Whether it can be made is for the API server to say."""
    # A new limit for the pod is one for each container that has none of its own.
    sharing = [each for each in pod.containers if pod_level.limit and not Amounts.of(each.resources).limit]
    for each in (container, *sharing) if pod.spec.node_name else ():
        if RESTARTS in each.resize_policy:
            return f"container {each.name} would be restarted, as its resizePolicy says"
    return ""
