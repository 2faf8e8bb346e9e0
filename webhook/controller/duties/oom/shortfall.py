"""This module finds the containers of a stored pod that have less than the OOM history gives a new pod."""

from collections.abc import Mapping
from typing import NamedTuple

from webhook.controller.duties.oom.tracking import PodTrack, as_admitted
from webhook.controller.pods import LivePod
from webhook.jvm.faults import fault_of
from webhook.kube.digest import OomRecord
from webhook.kube.facts import Facts
from webhook.kube.pod import Container, ResizePolicy
from webhook.kube.quantity import ceil_mib, format_bytes
from webhook.kube.resources import Amounts
from webhook.policy import Policy
from webhook.shaping import decide

_RESTARTS = ResizePolicy("memory", "RestartContainer")


class Shortfall(NamedTuple):
    """This compares what one container has with what it would get in a new pod, in bytes."""

    container: str
    had: int  # the limit that it really has
    asked: int  # the limit in its spec, which is higher while a resize is pending
    limit: int
    heap: int  # the heap of a new pod if that is larger, which no resize can give; otherwise zero
    wants_limit: bool  # The higher limit is owed to a kill, and so helps without the heap.
    is_running: bool
    is_looping: bool  # It is in crash back-off because it ran out of memory.
    obstacle: str  # why it should not be resized in place, if so
    request: int  # that of a new pod
    requested: int  # the one in its spec

    @property
    def amounts(self) -> Amounts:
        return Amounts(self.request, self.limit)

    def __str__(self) -> str:
        heap = f" with a heap of {format_bytes(self.heap)}" if self.heap else ""
        return f"container {self.container} from {format_bytes(self.had)} to {format_bytes(self.limit)}{heap}"


def may_fall_short(track: PodTrack, records: Mapping[str, tuple[OomRecord, ...]]) -> bool:
    """Says whether a pod is worth reading: it is no larger than one that was killed, or its heap may be."""
    return any(
        ceil_mib(each.real) <= record.killed or (record.exhausted and each.state != "running")
        for each in track.containers
        for record in records.get(each.name, ())
    )


def shortfalls(pod: LivePod, track: PodTrack, policy: Policy, facts: Facts) -> list[Shortfall]:
    """Asks the webhook's code what the pod would get now. At a ceiling that is no more than it has."""
    containers, statuses = (
        {each.name: each for each in pod.containers},
        {each.name: each for each in pod.container_statuses},
    )
    found = []
    for need in decide(as_admitted(pod, track), policy, facts).demands:
        tracked, container = track.container(need.container), containers[need.container]
        if not (tracked and need.record and tracked.is_sure_of(need.record.basis)):
            continue
        had = tracked.real or tracked.reported
        wants_limit = bool(need.record.killed) and ceil_mib(need.limit) > ceil_mib(had)
        heap = need.grown_heap if need.jvm and need.grown_heap > (need.jvm.heap or 0) else 0
        ends = statuses[need.container].terminations if need.container in statuses else []
        has_failed = bool(ends and fault_of(ends[0], container, need.jvm))
        if wants_limit or heap:
            states = tracked.state == "running", tracked.state == "backing-off" and has_failed
            sizes = had, tracked.asked, need.limit, heap
            obstacle, requests = (
                _obstacle(pod, container),
                (need.request, Amounts.of(container.resources).request),
            )
            found.append(Shortfall(need.container, *sizes, wants_limit, *states, obstacle, *requests))
    return found


def _obstacle(pod: LivePod, container: Container) -> str:
    if pod.spec.resources and (pod.spec.resources.requests or pod.spec.resources.limits):
        return "Kubernetes cannot resize a pod that has spec.resources"
    if pod.spec.node_name and _RESTARTS in container.resize_policy:
        return f"container {container.name} would be restarted, as its resizePolicy says"
    return ""
