"""Notices containers that ran out of memory, and holds what it saw until the leader stores it.

It looks at each pod as the watch delivers it, because an engine may delete a killed worker within a second.
"""

import threading
from collections.abc import Callable
from typing import NamedTuple

from webhook.budget import BoundedDict
from webhook.controller.duties.oom.announcement import Announcement, announcements_of
from webhook.controller.duties.oom.samples import sample_of
from webhook.engines import engine_of
from webhook.evidence.source import ErrorReport
from webhook.evidence.statuses import ending_of, is_unexplained
from webhook.evidence.tracking import ContainerTrack, PodTrack, as_admitted
from webhook.formats.digest import Suspect
from webhook.formats.history import MOST_ENTRIES
from webhook.jvm.errors import HOOK
from webhook.kube.facts import Facts
from webhook.kube.live import LivePod
from webhook.kube.status import OOM_KILLED, Termination, unix_time
from webhook.policy import Policy
from webhook.shaping import decide
from webhook.shaping.decision import MemoryNeed
from webhook.sizing.history import Sample

MOST_PENDING = MOST_ENTRIES  # A new leader may find a whole history's worth of kills in its first listing.

_MOST_ACTIVE = 2 * MOST_ENTRIES


class Held(NamedTuple):
    """An observation, which waits with the Events about it and without its pod."""

    seen: Sample
    announcements: list[Announcement]


Pending = dict[tuple[object, ...], Held]  # keyed so that many like kills are held as one


class OomDetector:
    """Runs on every replica, so that a kill during a change of leader is not lost."""

    def __init__(self, found: Callable[[], None], suspect: Callable[[Suspect], None]) -> None:
        """`found` is called when there is a new observation to store, and `suspect` if there may be one."""
        self._suspect = suspect
        self.dropped = 0
        self._found = found
        self._lock = threading.Lock()
        self._pending: Pending = {}
        self._active: dict[tuple[str, str], int] = {}
        self._doubted = BoundedDict[tuple[object, ...], int](MOST_PENDING)  # for the watch's thread alone

    def examine(self, pod: LivePod, track: PodTrack, policy: Policy, facts: Facts, now: int) -> None:
        """Holds an observation for each failure that a pod shows, at the limit that it had then."""
        pod = as_admitted(pod, track)
        containers, needs = {each.name: each for each in pod.containers}, _needs(pod, track, policy, facts)
        for status in pod.container_statuses:
            for end in status.terminations if status.name in needs else ():
                need, tracked = needs[status.name]
                ending = ending_of(pod, containers[status.name], status, end, need.jvm)
                at = max(pod.born, unix_time(end.finished_at))
                report = ErrorReport(pod.key, pod.born, status.name, ending.fault, at, ending.sizes)
                seen = sample_of(report, pod, track, need, tracked.limit_at(end), now)
                if track.grows and need.jvm and engine_of(need.jvm).silent_kinds.get(need.jvm.kind):
                    # A hook would explain this end, or else has been there and found nothing.
                    is_hooked = containers[status.name].mentions(HOOK)
                    lacks_heap = ending.fault.is_of_heap and not (seen and seen.heap)
                    if not ending.fault if is_hooked else lacks_heap or is_unexplained(end, ending):
                        self._suspect(Suspect(pod.metadata.namespace, track.workload, at, is_hooked))
                if not seen:
                    continue
                # To give the owner's size back needs no proof, but a step beyond it does.
                if not ending.is_in_doubt or need.is_only_guarded or self._has_happened_before(seen, end):
                    self._hold(seen, pod, policy, facts, is_certain=end.reason == OOM_KILLED)

    def take_report(
        self, report: ErrorReport, pod: LivePod, track: PodTrack, policy: Policy, facts: Facts, now: int
    ) -> None:
        """Holds an observation for an error that a pod's engine has told of."""
        pod = as_admitted(pod, track)
        if found := _needs(pod, track, policy, facts).get(report.container):
            need, tracked = found
            if seen := sample_of(report, pod, track, need, tracked.real, now):
                self._hold(seen, pod, policy, facts, is_certain=True)

    def pending_in(self, namespace: str) -> list[Sample]:
        with self._lock:
            return [seen for seen, _ in self._pending.values() if seen.key[0] == namespace]

    def pending(self) -> Pending:
        with self._lock:
            return dict(self._pending)

    def settle(self, stored: Pending) -> None:
        """Lets go of observations that are now in the history, unless a later one has taken their place."""
        with self._lock:
            for key, held in stored.items():
                if self._pending.get(key) is held:
                    del self._pending[key]

    def take_active(self) -> dict[tuple[str, str], int]:
        """Returns the `forget_after` of each workload that has had a pod since the last call."""
        with self._lock:
            found, self._active = self._active, {}
        return found

    def note_active(self, namespace: str, track: PodTrack, facts: Facts) -> None:
        """Notes that a workload has a pod, if it has a history for that to keep alive."""
        if not facts.oom_records(namespace, track.workload):
            return
        with self._lock:
            self._active[namespace, track.workload] = track.forget_after
            if len(self._active) > _MOST_ACTIVE:  # Nobody takes them from a standby.
                self._active = {key: each for key, each in self._active.items() if facts.oom_records(*key)}

    def _has_happened_before(self, seen: Sample, end: Termination) -> bool:
        """Says whether a doubtful kill follows another at the same limit. If not, it is kept as the first.

        Kills of one instant count as one, as they suggest a cause on the node.
        """
        key, at = (seen.key, seen.basis, seen.limit), unix_time(end.finished_at)
        if 0 < abs(at - self._doubted.get(key, at)) <= seen.forget_after:
            return True
        self._doubted[key] = at
        return False

    def _hold(self, seen: Sample, pod: LivePod, policy: Policy, facts: Facts, *, is_certain: bool) -> None:
        key = seen.key, seen.basis, seen.fault, seen.limit, seen.heap, seen.cap
        new = Held(seen, announcements_of(seen, pod, policy, facts, is_certain=is_certain))
        with self._lock:
            held = self._pending.pop(key, None)
            if not held or (held.seen.at, held.seen.born) <= (seen.at, seen.born):
                held = new
            self._pending[key] = held
            if len(self._pending) > MOST_PENDING:
                namespace, workload, container = self._pending.pop(next(iter(self._pending))).seen.key
                # A standby goes on holding what the leader has stored, and to push that out is no loss.
                self.dropped += container not in facts.oom_records(namespace, workload)
        self._found()


def _needs(
    pod: LivePod, track: PodTrack, policy: Policy, facts: Facts
) -> dict[str, tuple[MemoryNeed, ContainerTrack]]:
    """Asks the webhook's own code which containers the policy learns about, and on what basis."""
    return {
        need.container: (need, tracked)
        for need in decide(pod, policy, facts).demands
        if need.basis and (tracked := track.container(need.container)) and tracked.is_sure_of(need.basis)
    }
