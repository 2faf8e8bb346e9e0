"""Notices containers that ran out of memory, and holds what it saw until the leader stores it.

It looks at each pod as the watch delivers it, because an engine may delete a killed worker within a second.
"""

import threading
from collections.abc import Callable
from typing import NamedTuple

from webhook.controller.duties.oom.announcement import Announcement, announcements_of
from webhook.evidence.statuses import ending_of
from webhook.evidence.tracking import PodTrack, as_admitted
from webhook.formats.history import MOST_ENTRIES
from webhook.jvm.model import Fault
from webhook.kube.facts import Facts
from webhook.kube.live import LivePod
from webhook.kube.quantity import ceil_mib
from webhook.kube.status import Termination, unix_time
from webhook.policy import Policy
from webhook.shaping import decide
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

    def __init__(self, found: Callable[[], None]) -> None:
        """`found` is called whenever there is a new observation to store."""
        self.dropped = 0
        self._found = found
        self._lock = threading.Lock()
        self._pending: Pending = {}
        self._active: dict[tuple[str, str], int] = {}
        self._doubted: dict[tuple[object, ...], int] = {}  # when each came; for the watch's thread alone

    def examine(self, pod: LivePod, track: PodTrack, policy: Policy, facts: Facts, now: int) -> None:
        """Holds an observation for each failure that a pod shows, at the limit that it had then."""
        pod = as_admitted(pod, track)
        containers = {each.name: each for each in pod.containers}
        # The webhook's own code says whether the policy learns about a container, and on what basis.
        needs = {each.container: each for each in decide(pod, policy, facts).demands}
        for status in pod.container_statuses:
            need, tracked = needs.get(status.name), track.container(status.name)
            if not (need and need.basis and tracked and tracked.is_sure_of(need.basis)):
                continue
            key = pod.metadata.namespace, track.workload, status.name
            heap = ceil_mib((need.jvm and need.jvm.heap) or 0)
            for end in status.terminations:
                fault, _, is_in_doubt = ending_of(pod, containers[status.name], status, end, need.jvm)
                at, limit = max(pod.born, unix_time(end.finished_at)), tracked.limit_at(end)
                is_long_past = pod.is_finished and now - at > track.forget_after
                is_its_own = fault == Fault.EXHAUSTED and need.jvm and not need.jvm.may_follow_limit
                if fault and limit and not (is_long_past or (is_its_own and need.is_only_guarded)):
                    seen = Sample(
                        key, need.basis, pod.born, track.forget_after, now, fault, at, ceil_mib(limit), heap
                    )
                    # To give the owner's size back needs no proof, but a step beyond it does.
                    if not is_in_doubt or need.is_only_guarded or self._has_happened_before(seen, end):
                        self._hold(seen, end, pod, policy, facts)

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
        if len(self._doubted) > MOST_PENDING:
            del self._doubted[next(iter(self._doubted))]
        return False

    def _hold(self, seen: Sample, end: Termination, pod: LivePod, policy: Policy, facts: Facts) -> None:
        key = seen.key, seen.basis, seen.fault, seen.limit, seen.heap
        new = Held(seen, announcements_of(seen, end, pod, policy, facts))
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
