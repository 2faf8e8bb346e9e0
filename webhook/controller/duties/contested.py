"""Notices a pod that its operator makes anew whenever it is shaped, and has the webhook leave it alone.

Some operators compare a pod's resources with those that they asked for, and replace a pod that differs.
"""

import threading
from dataclasses import dataclass

from msgspec.structs import replace

from webhook.budget import BoundedDict
from webhook.cluster.store import Change
from webhook.controller.manager import Duty, DutyContext
from webhook.controller.pods import PodRecord
from webhook.engines.workload import operator_of
from webhook.formats import contract
from webhook.formats.codec import FormatError
from webhook.formats.digest import ContestedPod, Digest
from webhook.formats.shares import recent
from webhook.kube.live import LivePod
from webhook.kube.owners import workload_reference
from webhook.kube.paths import Key
from webhook.kube.pod import Json

SHORT_LIFE_SECONDS = 30
TIMES_IN_A_ROW = 3
FORGET_SECONDS = 86400  # If the operator still objects after this long, its next few pods show that.

_PAUSE_SECONDS = 360  # An operator's back-off may put this long between two of its pods.
_MOST_FOLLOWED = 4096


@dataclass
class _Life:
    """The latest pod of one name, and how many before it were deleted young."""

    uid: str
    operator: str
    about: Json
    began: float
    strikes: int
    is_over: bool = False


class ContestedDuty(Duty):
    name = "contested"
    interval = 60

    def __init__(self, context: DutyContext) -> None:
        super().__init__(context)
        self._lock = threading.Lock()
        self._lives = BoundedDict[Key, _Life](_MOST_FOLLOWED)

    def observe(self, pod: LivePod) -> None:
        metadata, clock = pod.metadata, self.context.clock
        if not (contract.POLICY in (metadata.annotations or ()) and (operator := operator_of(metadata))):
            return
        with self._lock:
            life = self._lives.get(pod.key)
            if not (life and life.uid == metadata.uid):
                if clock.now() - pod.born > _PAUSE_SECONDS:
                    return
                self._lives.pop(pod.key, None)
                is_recent = life and clock.monotonic() < life.began + _PAUSE_SECONDS
                strikes = life.strikes if life and is_recent and life.operator == operator else 0
                life = _Life(metadata.uid, operator, workload_reference(pod), clock.monotonic(), strikes)
                self._lives[pod.key] = life
            ends = (end for each in pod.container_statuses for end in each.terminations)
            if pod.condition("DisruptionTarget"):  # It is preempted or evicted, which is no operator's doing.
                self._end(life, is_blameless=False)
            elif metadata.deletion_timestamp:
                self._end(life, is_blameless=True)
            elif pod.is_finished or any(end.exit_code for end in ends):
                self._end(life, is_blameless=False)

    def pod_changed(self, change: Change[PodRecord]) -> None:
        if not change.new:
            with self._lock:
                if life := self._lives.get(change.key):
                    self._end(life, is_blameless=True)

    def _end(self, life: _Life, *, is_blameless: bool) -> None:
        if life.is_over:
            return
        is_young = self.context.clock.monotonic() - life.began <= SHORT_LIFE_SECONDS
        life.is_over, life.strikes = True, life.strikes + 1 if is_blameless and is_young else 0
        if life.strikes >= TIMES_IN_A_ROW:
            self.wake()

    def reconcile(self) -> None:
        context, now = self.context, self.context.clock.now()
        with self._lock:
            found = {key: life for key, life in self._lives.items() if life.strikes >= TIMES_IN_A_ROW}
        known = {each.key for each in context.digest.last_good.contested}
        if not (found or known):
            return
        new = [ContestedPod(*key, life.operator, now) for key, life in found.items()]

        def with_found(digest: Digest) -> Digest:
            return replace(digest, contested=recent((*digest.contested, *new), now - FORGET_SECONDS))

        try:
            context.digest.edit(with_found)
        except FormatError:  # The digest duty reports this.
            return
        for key, life in found.items():
            with self._lock:
                self._lives.pop(key, None)
            if (*key, life.operator) not in known:
                deleted = f"was deleted {life.strikes} times in a row, just after podshaper had changed it"
                text = f"pod {key.name} {deleted}; for a day it is left as it comes"
                context.events.warn(life.about, "PodContested", text)
