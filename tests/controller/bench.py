"""A controller with no threads: a test feeds it pods, moves its clock and makes each pass itself."""

import msgspec

from tests import builders
from webhook.cluster.digest import DigestEditor
from webhook.cluster.install import Install
from webhook.controller.events import Events
from webhook.controller.manager import Clock, DutyContext
from webhook.controller.records import ClusterRecords
from webhook.controller.writes import WriteQueue
from webhook.kube.facts import NO_FACTS
from webhook.kube.live import LivePod


class HandClock(Clock):
    def __init__(self):
        self.elapsed = 0
        self.started = super().now()

    def monotonic(self):
        return self.elapsed

    def now(self):
        return self.started + int(self.elapsed)


def send_next(queue):
    """Sends one write whose turn has come, as a worker would, and says whether there was one."""
    with queue._changed:
        taken = queue._take()
    if taken:
        queue._send(*taken)
    return taken is not None


class Bench:
    """Without a client it serves for whatever does no I/O."""

    def __init__(self, client=None, namespace="podshaper-system", *, policy=None, facts=NO_FACTS):
        self.clock, self.is_leader = HandClock(), True
        self.policy, self.facts = policy or builders.policy({"memory": {}}), facts
        install, writes = Install(client, namespace), WriteQueue(self.clock.monotonic, lambda: self.is_leader)
        self.context = DutyContext(
            install=install,
            identity="us",
            clock=self.clock,
            records=ClusterRecords(client),
            writes=writes,
            events=Events(client, writes),
            digest=DigestEditor(install.client, install.namespace),
            policy=lambda: self.policy,
            facts=lambda: self.facts,
            is_leader=lambda: self.is_leader,
        )

    def show(self, obj):
        """Delivers a stored pod as the watch would."""
        records, pod = self.context.records, msgspec.convert(obj, LivePod)
        records.observe(pod)
        records.pods.put(pod.key, records.record_of(pod))

    def run(self, duty):
        """Makes one pass, and sends every write that is due."""
        duty.reconcile()
        while send_next(self.context.writes):
            pass
