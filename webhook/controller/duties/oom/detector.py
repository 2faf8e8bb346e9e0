"""This module notices containers that ran out of memory, and holds what it saw until the leader stores it.

It looks at each pod as the watch delivers it, because Spark deletes a killed executor within a second.
"""

import threading
from collections.abc import Callable
from typing import NamedTuple

from webhook.controller.duties.oom.announcement import Announcement, announcements_of
from webhook.controller.duties.oom.endings import ending_of
from webhook.controller.duties.oom.history import OomObservation
from webhook.controller.duties.oom.tracking import PodTrack, as_admitted
from webhook.jvm.model import Fault
from webhook.kube.facts import Facts
from webhook.kube.live import LivePod
from webhook.kube.quantity import ceil_mib
from webhook.kube.status import Termination, unix_time
from webhook.policy import Policy
from webhook.shaping import decide

MOST_PENDING = 2000

_MOST_ACTIVE = 10_000  # This is several times what the history can hold.


class PendingObservation(NamedTuple):
    """An observation waits with the Events about it, and without its pod."""

    observation: OomObservation
    announcements: list[Announcement]


Pending = dict[tuple[object, ...], PendingObservation]
"""These are observations under all that tells one from another, so that many like kills are held as one."""


class OomDetector:
    """A detector runs on every replica, so that a kill during a change of leader is not lost."""

    def __init__(self, found: Callable[[], None]) -> None:
        """`found` is called whenever there is a new observation to store."""
        self.dropped = 0
        self._found = found
        self._lock = threading.Lock()
        self._pending: Pending = {}
        self._active: set[tuple[str, str]] = set()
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
            key, heap = (
                (pod.metadata.namespace, track.workload, status.name),
                (need.jvm and need.jvm.heap) or 0,
            )
            for end in status.terminations:
                fault, is_in_doubt = ending_of(pod, containers[status.name], end, need.jvm)
                at, limit = max(pod.born, unix_time(end.finished_at)), tracked.limit_at(end)
                is_long_past = pod.is_finished and now - at > need.forget_after
                is_its_own = fault == Fault.EXHAUSTED and need.jvm and not need.jvm.may_follow_limit
                if fault and limit and not (is_long_past or (is_its_own and need.is_only_guarded)):
                    seen = OomObservation(
                        key,
                        need.basis,
                        pod.born,
                        need.forget_after,
                        now,
                        fault=fault,
                        at=at,
                        limit=ceil_mib(limit),
                        heap=ceil_mib(heap),
                    )
                    # To give the owner's size back needs no proof, but a step beyond it does.
                    if not is_in_doubt or need.is_only_guarded or self._has_happened_before(seen, end):
                        self._hold(seen, end, pod, policy, facts)

    def pending(self) -> Pending:
        with self._lock:
            return dict(self._pending)

    def settle(self, stored: Pending) -> None:
        """Lets go of observations that are now in the history, unless a later one has taken their place."""
        with self._lock:
            for key, held in stored.items():
                if self._pending.get(key) is held:
                    del self._pending[key]

    def take_active(self) -> set[tuple[str, str]]:
        """Returns the workloads with a history that have had a pod since the last call, however briefly."""
        with self._lock:
            found, self._active = self._active, set()
        return found

    def note_active(self, namespace: str, workload: str, facts: Facts) -> None:
        """Notes that a workload has a pod, if it has a history for that to keep alive."""
        if not facts.oom_records(namespace, workload):
            return
        with self._lock:
            self._active.add((namespace, workload))
            if len(self._active) > _MOST_ACTIVE:  # Nobody takes them from a standby.
                self._active = {each for each in self._active if facts.oom_records(*each)}

    def _has_happened_before(self, seen: OomObservation, end: Termination) -> bool:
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

    def _hold(
        self, seen: OomObservation, end: Termination, pod: LivePod, policy: Policy, facts: Facts
    ) -> None:
        key = seen.key, seen.basis, seen.fault, seen.limit, seen.heap
        new = PendingObservation(seen, announcements_of(seen, end, pod, policy, facts))
        with self._lock:
            held = self._pending.pop(key, None)
            if not held or (held.observation.at, held.observation.born) <= (seen.at, seen.born):
                held = new
            self._pending[key] = held
            if len(self._pending) > MOST_PENDING:
                namespace, workload, container = self._pending.pop(next(iter(self._pending))).observation.key
                # A standby goes on holding what the leader has stored, and to push that out is no loss.
                self.dropped += container not in facts.oom_records(namespace, workload)
        self._found()
