"""Reports the JVM pods that a kubelet has evicted because its node ran short of memory.

Such a pod was not at its own limit, so the OOM history learns nothing from it.
"""

import threading
from collections.abc import Iterator
from typing import NamedTuple

from prometheus_client.core import CounterMetricFamily, Metric

from webhook.budget import BoundedDict
from webhook.controller.events import LONGEST_MESSAGE
from webhook.controller.manager import Duty, DutyContext
from webhook.kube.live import LivePod
from webhook.kube.names import printable
from webhook.kube.owners import workload_reference
from webhook.kube.pod import Json
from webhook.kube.resources import pod_memory
from webhook.kube.status import unix_time
from webhook.shaping import decide

MOST_REMEMBERED = 2000
RECENT_SECONDS = 600  # An evicted pod stays for days, and each new controller would find it again.

_FOR_MEMORY = "The node was low on resource: memory."


class _Eviction(NamedTuple):
    at: int
    about: Json
    message: str


class EvictionsDuty(Duty):
    name = "evictions"
    interval = 1

    def __init__(self, context: DutyContext) -> None:
        super().__init__(context)
        self._lock = threading.Lock()
        self._seen = BoundedDict[str, _Eviction | None](MOST_REMEMBERED)  # by uid; None once it is reported
        self._reported = 0

    def observe(self, pod: LivePod) -> None:
        status, context, uid = pod.status, self.context, pod.metadata.uid
        if status.reason != "Evicted" or not status.message.startswith(_FOR_MEMORY) or uid in self._seen:
            return
        facts, disruption = context.facts(), pod.condition("DisruptionTarget")
        if not facts.namespace(pod.metadata.namespace).is_enabled:
            return
        if pod.key in context.records.pods.records:  # Its last version still ran.
            at = context.clock.now()
        else:
            at = unix_time(disruption.last_transition_time if disruption else None)
        if context.clock.now() - at <= RECENT_SECONDS and decide(pod, context.policy(), facts).demands:
            text = f"pod {pod.metadata.name} ({pod_memory(pod)}) was evicted: {status.message}"
            eviction = _Eviction(at, workload_reference(pod), printable(text[:LONGEST_MESSAGE].strip()))
            with self._lock:
                self._seen[uid] = eviction
            self.wake()

    def reconcile(self) -> None:
        with self._lock:
            due = {uid: each for uid, each in self._seen.items() if each}
            self._seen |= dict.fromkeys(due)
        for uid, (at, about, message) in due.items():
            if self.context.clock.now() - at <= RECENT_SECONDS:
                self._reported += 1
                # The last leader may have reported it too, and the name keeps that to one Event.
                self.context.events.warn(about, "EvictedForMemory", message, name=f"evicted-{uid}")

    def metrics(self) -> Iterator[Metric]:
        text = "JVM pods that a kubelet evicted as its node ran short of memory."
        yield CounterMetricFamily("podshaper_controller_memory_evictions", text, self._reported)
