"""Follows the limit that each container really has, from one version of its pod to the next.

A pod's spec says only what is asked for now. After an in-place resize it is wrong about the kills that came
before, and about a resize that the kubelet has put off. A kubelet also reports a resize during crash back-off
as done, although the pod's cgroup keeps the old limit and the kills go on.
"""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from webhook.budget import OverBudget
from webhook.engines.workload import bare_workload, runs_to_end
from webhook.formats.history import OomRecord, OwnerSize
from webhook.formats.memory import MemoryRecords, records_of
from webhook.kube.facts import Facts
from webhook.kube.live import LivePod
from webhook.kube.pod import Container
from webhook.kube.quantity import MIB, QuantityError, parse_bytes
from webhook.kube.resources import Amounts
from webhook.kube.status import ContainerStatus, Termination, unix_time
from webhook.policy import Policy
from webhook.policy.merge import merge_rules
from webhook.shaping.decide import review_budget
from webhook.shaping.input import pay_for_pod
from webhook.shaping.original import with_containers, with_memory
from webhook.shaping.workload import rules_for, workload_under
from webhook.sizing.history import retention

State = Literal["running", "backing-off", "other"]
_BACK_OFF_RESET_SECONDS = 600  # The kubelet restarts a container at once if it has not failed for this long.


class ContainerTrack(Struct, frozen=True, gc=False):
    """What is known of one container's memory, in bytes. A limit of zero is none, or is unknown."""

    name: str
    admitted: Amounts | None  # what it was created with, unless a resize has hidden that
    asked: int  # the limit in the spec: its own, or else its pod's
    reported: int  # the limit that the kubelet says it has
    real: int  # the limit at which it would be killed now
    is_stuck: bool = False  # It was resized while it was down, so `real` stays below `reported`.
    ends: tuple[tuple[int, int], ...] = ()  # the hash of each termination that it shows, and its limit then
    state: State = "other"

    def limit_at(self, end: Termination) -> int:
        return dict(self.ends).get(hash(end), 0)

    def is_sure_of(self, basis: OwnerSize) -> bool:
        """Says whether this is the size that the owner asked for, and not one that a resize has left."""
        return bool(self.admitted or not basis.limit)


class PodTrack(Struct, frozen=True, gc=False):
    """What is kept of a pod under `memory.oom`, or with a limit of ours. Replicas share `containers`."""

    workload: str
    born: int
    containers: tuple[ContainerTrack, ...]
    forget_after: int
    repairs: bool = False  # Its rules have `oom.repair`.
    pending_resize: str = ""  # the kubelet's reason for not having made one
    admitted: Amounts | None = None  # the `spec.resources` that it was created with, if it has any
    grows: bool = False  # Its rules have `oom.growHeap`.

    def container(self, name: str) -> ContainerTrack | None:
        return next((each for each in self.containers if each.name == name), None)


def track_of(pod: LivePod, earlier: PodTrack | None, policy: Policy, facts: Facts) -> PodTrack | None:
    """Returns a pod's track, given its last one, or None if it gets no OOM history."""
    if not facts.namespace(pod.metadata.namespace).is_enabled:
        return None
    try:
        with review_budget(policy):
            return _track_of(pod, earlier, policy.for_namespace(pod.metadata.namespace), facts)
    except (OverBudget, QuantityError):  # The webhook leaves such a pod as it comes.
        return None


def _track_of(pod: LivePod, earlier: PodTrack | None, policy: Policy, facts: Facts) -> PodTrack | None:
    sized = records_of(pod)
    # A pod whose limit was taken back is followed too, as it keeps its workload's record from lapsing.
    is_guarded = any(each.has_tightened or each.unlimited for each in sized.containers.values())
    if not (policy.learning or is_guarded):
        return None
    pay_for_pod(pod)
    rules = rules_for(pod, policy, facts)
    memory = merge_rules(rules).memory
    if not (memory and (memory.oom or is_guarded)):
        return None
    workload = workload_under(rules, pod.metadata) or (bare_workload(pod.metadata) if is_guarded else "")
    if not workload:
        return None
    # A pod of another age is another pod of the same name.
    earlier = earlier if earlier and earlier.born == pod.born else None
    known = {each.name: each for each in earlier.containers} if earlier else {}
    statuses = {each.name: each for each in pod.container_statuses}
    records = facts.oom_records(pod.metadata.namespace, workload)
    admitted = earlier.admitted if earlier else _admitted_pod_level(pod, sized)
    tracks = tuple(
        _follow(pod, each, statuses.get(each.name, ContainerStatus()), known.get(each.name), records, sized)
        for each in pod.containers
    )
    grows = bool(memory.oom and memory.oom.grow_heap)  # A heap can be full under no limit, too.
    workload, tracks = _shared(workload, tuple(each for each in tracks if each.asked or grows))
    repairs = bool(memory.oom and memory.oom.repair)
    is_job = runs_to_end(pod.metadata) or pod.spec.restart_policy in ("Never", "OnFailure")
    forget_after = retention(memory, is_job=is_job)
    return PodTrack(workload, pod.born, tracks, forget_after, repairs, pod.pending_resize, admitted, grows)


def as_admitted(pod: LivePod, track: PodTrack) -> LivePod:
    """Returns the pod with the memory that it was created with, as a resize is not its owner's choice."""
    came = {each.name: each.admitted for each in track.containers}
    containers = [
        replace(each, resources=with_memory(each.resources, came.get(each.name))) for each in pod.containers
    ]
    return with_containers(pod, containers, with_memory(pod.spec.resources, track.admitted))


def _admitted_pod_level(pod: LivePod, sized: MemoryRecords) -> Amounts | None:
    """Returns the `spec.resources` that a pod was created with. After a resize only our annotation tells."""
    if not pod.spec.resources:
        return None
    has = Amounts.of(pod.spec.resources)
    if not (pod.resized_at and sized.pod):
        return has
    request, limit = map(parse_bytes, sized.pod.set)
    return Amounts(request or has.request, limit)  # The API server may have filled the request in.


def _follow(
    pod: LivePod,
    container: Container,
    status: ContainerStatus,
    earlier: ContainerTrack | None,
    records: Mapping[str, Sequence[OomRecord]],
    sized: MemoryRecords,
) -> ContainerTrack:
    amounts = Amounts.of(container.resources)
    asked = amounts.limit or Amounts.of(pod.spec.resources).limit
    shared = 0 if amounts.limit else Amounts.of(pod.status.resources).limit
    reported = shared or Amounts.of(status.resources).limit or asked
    if earlier is None:
        as_shown = ContainerTrack(container.name, amounts, asked, reported, reported)
        earlier = _first_sight(pod, status, as_shown, records.get(container.name, ()), sized)

    is_stuck = earlier.is_stuck
    if (asked, reported) != (earlier.asked, earlier.reported):
        is_down = bool(status.terminations) and not status.state.running
        is_stuck = is_down or (is_stuck and asked == earlier.asked)
    real = min(earlier.real, reported) if is_stuck else reported
    # Of a new termination and a new limit that arrive together, either may have been the first.
    known, limit = dict(earlier.ends), min(earlier.real, real)
    ends = tuple((hash(end), known.get(hash(end), limit)) for end in status.terminations)
    return ContainerTrack(
        container.name, earlier.admitted, asked, reported, real, is_stuck, ends, _state(status)
    )


def _first_sight(
    pod: LivePod,
    status: ContainerStatus,
    track: ContainerTrack,
    records: Sequence[OomRecord],
    sized: MemoryRecords,
) -> ContainerTrack:
    """Works out the past of a container that may have been resized while the controller was not looking."""
    if not (resized_at := pod.resized_at):
        return track
    sizing = sized.containers.get(track.name)
    has_own_limit = bool(track.admitted and track.admitted.limit)
    admitted = sizing.given if sizing else _owners_memory(records, track.asked) if has_own_limit else None
    if track.reported != track.asked:  # The kubelet has not made the last resize.
        return replace(track, admitted=admitted)
    before = min(sizing.given.limit, track.reported) if sizing else 0

    runs = [(unix_time(end.started_at), float(unix_time(end.finished_at))) for end in status.terminations]
    if status.state.running:
        runs.append((unix_time(status.state.running.started_at), math.inf))
    has_run_through = any(start <= resized_at < end for start, end in runs)
    has_taken = has_run_through or not status.terminations or resized_at <= unix_time(pod.status.start_time)
    ends = tuple(
        (hash(end), track.reported if has_taken and unix_time(end.finished_at) > resized_at else before)
        for end in status.terminations
    )
    real = track.reported if has_taken else before
    return replace(track, admitted=admitted, real=real, is_stuck=not has_taken, ends=ends)


def _owners_memory(records: Sequence[OomRecord], asked: int) -> Amounts | None:
    """Returns the limit that a resized container came with, if just one OOM record explains `asked`."""
    limits = [each.basis.limit * MIB for each in records if 0 < each.basis.limit * MIB <= asked]
    return Amounts(limits[0], limits[0]) if len(limits) == 1 else None


def _state(status: ContainerStatus) -> State:
    """A kubelet shows a container in back-off as waiting, or else as terminated for the second time."""
    state, last = status.state, status.last_state.terminated
    if state.running:
        return "running"
    if state.terminated and last:
        seconds_apart = unix_time(state.terminated.finished_at) - unix_time(last.finished_at)
        return "backing-off" if seconds_apart < _BACK_OFF_RESET_SECONDS else "other"
    return "backing-off" if state.waiting and state.waiting.reason == "CrashLoopBackOff" else "other"


@lru_cache(maxsize=1024)
def _shared(workload: str, containers: tuple[ContainerTrack, ...]) -> tuple[str, tuple[ContainerTrack, ...]]:
    """Returns one copy for all the pods that are alike."""
    return workload, containers
