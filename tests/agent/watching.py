"""A node's agent with no threads of its own: a test changes its JVMs, and moves its clock."""

from testbed.agent import StandInNode
from testbed.waiting import eventually
from webhook.agent.node import NodeWatch
from webhook.formats.agent import AgentRequest, WantedPod


class Watched(StandInNode):
    def __init__(self, directory):
        super().__init__(directory)
        self.now = 1000.0
        self.watch = NodeWatch(self.proc, self.cgroups, lambda: self.now)

    def wait(self, seconds, step=2):
        for _ in range(seconds // step):
            self.now += step
            self.watch.look()
            eventually(lambda: not self.watch.turns.busy, interval=0.001)

    def collect(self, *pods, since=0, period=0):
        return self.watch.collect(AgentRequest(1, dict.fromkeys(pods, WantedPod(since, period))))
