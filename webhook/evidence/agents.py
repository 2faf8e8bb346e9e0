"""The node agents as a source: each tells of the JVMs in its node's pods."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec

from webhook.evidence import EvidenceError
from webhook.evidence.cpu import Measured
from webhook.evidence.figures import Figures
from webhook.evidence.ledger import MeasuredPod
from webhook.evidence.pods import PodAddress, PodPoll, address_of
from webhook.evidence.sightings import NodePod
from webhook.evidence.source import Agents, Source
from webhook.formats.agent import (
    PORT,
    ROUTE,
    AgentAnswer,
    AgentRequest,
    ContainerReport,
    ContainerUse,
    GarbageCollector,
    JvmSettings,
    Obstacle,
    WantedPod,
)
from webhook.formats.sizes import Spans
from webhook.kube.live import LivePod
from webhook.kube.paths import Key
from webhook.sizing.recommender import CROWDED

_ANSWER = msgspec.json.Decoder(AgentAnswer)
_LONGEST_BACK_OFF = 30  # A new leader is refused until the kubelet has handed its certificate on.
_AFTER_NEWS_SECONDS = 10  # A JVM that was unknown is measured by then, and its pod may not last long.
_EARLY = 0.9  # A poll waits for its turn, and must still come once in each interval.
_LAST_SAMPLE_SECONDS = 3  # An agent has seen a pod's end by then.


class Agent(NamedTuple):
    node: str
    address: PodAddress


class _Asked(NamedTuple):
    pod: NodePod
    measured: MeasuredPod | None
    containers: tuple[Measured, ...]  # as they were when it was asked about

    @classmethod
    def of(cls, pod: NodePod, measured: MeasuredPod | None) -> "_Asked":
        return cls(pod, measured, measured.containers if measured else ())

    @property
    def wanted(self) -> WantedPod:
        """Once its JVM is known, or its terms have changed, all that the agent has of a pod is news."""
        since = self.pod.cursor if self.pod.read_for == self.containers else 0
        memory, cpu = (self.measured.memory, self.measured.cpu) if self.measured else ([], [])
        period, cpu_period = (min((each.terms.period for each in one), default=0) for one in (memory, cpu))
        return WantedPod(since, period, cpu_period, any(each.is_job for each in cpu))


class AgentSource(Source[Agent]):
    """An agent is polled under its node's name, so that no node's can hold up another's."""

    name = "agent"
    failure = "cannot collect from a node's agent"
    polls_at_once = 16

    def subject_of(self, pod: LivePod) -> Agent | None:
        agents = self.context.agents
        address = (
            agents and agents.is_agent(pod) and pod.condition("Ready") and address_of(pod, "https", PORT)
        )
        return Agent(pod.spec.node_name, address) if address else None

    def targets(self, pods: Mapping[Key, Agent]) -> Iterable[tuple[str, Agent]]:
        return ((each.node, each) for each in pods.values())

    def longest_back_off(self, subject: Agent) -> float:
        return _LONGEST_BACK_OFF

    def fields_of(self, namespace: str, subject: Agent) -> dict[str, str]:
        return {"node": subject.node}

    def poll(self, namespace: str, subject: Agent) -> float:
        context, agents, asked_at = self.context, self.context.agents, self.context.now()
        assert agents
        facts, pods = context.facts(), agents.sightings.pods_on(subject.node)
        asked = {
            each.uid: _Asked.of(each, context.ledger.pod(each.key, each.born))
            for each in pods
            if facts.namespace(each.key.namespace).is_enabled
        }
        request = AgentRequest(1, {uid: each.wanted for uid, each in asked.items()}, asked_at)
        try:
            with PodPoll(subject.node, subject.address, tls=agents.tls) as poll:
                answer = poll.get(ROUTE, _ANSWER, msgspec.json.encode(request))
        except EvidenceError as error:
            agents.troubles[subject.node] = str(error)
            raise
        agents.troubles[subject.node] = _trouble_in(answer)
        # An agent is believed only about the pods on its own node.
        new = [
            self._take_in(agents, asked[each.pod], each, answer.memory)
            for each in answer.containers
            if each.pod in asked
        ]
        for pod, _, containers in asked.values():
            pod.cursor, pod.read_for = answer.cursor, containers
            if pod.ended and pod.ended + _LAST_SAMPLE_SECONDS <= asked_at:
                agents.sightings.forget(pod)
        periods = (one for each in request.pods.values() for one in (each.period, each.cpu_period) if one)
        pause = _AFTER_NEWS_SECONDS if any(new) else Spans().interval
        return _EARLY * min([pause, *(Spans.of(each).interval for each in periods)])

    def _take_in(self, agents: Agents, asked: _Asked, report: ContainerReport, memory: int) -> bool:
        """Passes a report on, and says whether its JVM was unknown."""
        (pod, measured, containers), now = asked, self.context.now()
        if not (run := pod.run(report.id)):
            return False
        for container in containers:
            if measured and report.use and container.name == run.spec.name:
                figures = _figures(pod.ended or now, report.use, report.settings)
                self.context.ledger.add(pod.key.namespace, measured, container, figures)
        return agents.sightings.add(pod, run, report, self.context.facts(), now, memory)


SOURCE = AgentSource


def _trouble_in(answer: AgentAnswer) -> str:
    """Says what is wrong with an agent's rights or mounts, if none of its node's JVMs shows otherwise."""
    jvms = [each for each in answer.containers if each.jvms]
    uses = [each.use for each in jvms if each.use]
    if jvms and all(each.obstacle == Obstacle.NO_PERMISSION for each in jvms):
        return "it may not read any JVM's memory"
    return "it finds no container's cgroup" if uses and not any(each.working_set for each in uses) else ""


def _figures(at: int, use: ContainerUse, jvm: JvmSettings | None) -> Figures:
    heap = jvm.heap if jvm else 0
    return Figures(
        at,
        rss=use.resident,
        working_set=use.working_set,
        live=use.swept if use.swept > CROWDED * heap else 0,  # Below that, the longer trough says more.
        max_heap=heap,
        committed=use.committed,
        gc_share=use.gc_share,
        used=use.used,
        old=use.old,
        beside=use.beside,
        trough=use.trough,
        brief_trough=use.brief_trough,
        zgc=bool(jvm and jvm.collector == GarbageCollector.ZGC),
        cycle_share=use.cycle_share,
        oom_kills=use.oom_kills,
        cpu=use.cpu,
        throttled=use.throttled,
        waiting=use.waiting,
    )
