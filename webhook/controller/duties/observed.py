"""Lets the node agents know the leader, and stores the JVMs that they have seen in each namespace."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from msgspec.structs import replace
from prometheus_client.core import Metric

from webhook.cluster.store import Change
from webhook.controller.manager import Duty, DutyContext
from webhook.controller.pods import PodRecord
from webhook.controller.stored import NamespaceStore
from webhook.controller.writes import Priority
from webhook.evidence.observations import merged
from webhook.evidence.sightings import Sightings
from webhook.evidence.source import Agents
from webhook.formats import contract
from webhook.formats.codec import FormatError
from webhook.formats.digest import AgentSummary
from webhook.formats.observed import JVMS, ObservedJvm, write_observed
from webhook.kube import paths
from webhook.kube.live import LivePod
from webhook.kube.paths import Key
from webhook.process.metrics import gauges
from webhook.tls.certificates import self_signed
from webhook.tls.identity import client_context

KEPT_SECONDS = 400 * 86400  # A job's next run may be a year away.

_ACTION = "jvms"
_TRUST_SECONDS = 30
_MOST_NAMED = 5
_LEAST_PAUSE_SECONDS = 5  # between two writes to one namespace
_FULL = f"{contract.JVMS} is full, so some containers' JVMs are not known"


class ObservedDuty(Duty):
    """It does nothing unless there are agents."""

    name = "observed"
    interval = 1

    def __init__(self, context: DutyContext) -> None:
        super().__init__(context)
        self.agents: Agents | None = None
        self._sightings, self._store = Sightings(), NamespaceStore(context, contract.JVMS, "JvmsRefused")
        self._agent_nodes: dict[Key, str] = {}  # It is under the records' lock.
        self._revisions: dict[str, int] | None = None  # of each opted-in namespace's records
        self._written_at: dict[str, float] = {}
        self._troubles: dict[str, str] = {}
        self._trusted_at = self._summed_up_at = float("-inf")
        if context.agent_namespace:
            pair = self_signed()  # Its key never leaves this process.
            self._certificate = pair.certificate_pem.decode()
            tls = client_context(pair.certificate_pem, pair.key_pem)
            self.agents = Agents(context.agent_namespace, tls, self._sightings, self._troubles)
            context.writes.declare(_ACTION, paths.CONFIG_MAPS, Priority.ROUTINE)

    def observe(self, pod: LivePod) -> None:
        context = self.context
        if self.agents and context.facts().namespace(pod.metadata.namespace).is_enabled:
            self._sightings.observe(pod, context.policy(), context.facts(), context.clock.now())

    def pod_changed(self, change: Change[PodRecord]) -> None:
        if self.agents and change.key.namespace == self.agents.namespace:
            self._agent_nodes.pop(change.key, None)
            if change.new and change.new.daemon_node:
                self._agent_nodes[change.key] = change.new.daemon_node
        if self.agents and change.new is None:
            self._sightings.pod_gone(change.key, self.context.clock.now())

    def reconcile(self) -> None:
        if not self.agents:
            return
        self._sweep()
        now = self.context.clock.monotonic()
        self._written_at = {
            name: at for name, at in dict(self._written_at).items() if now - at < _LEAST_PAUSE_SECONDS
        }
        due = (name for name in self._sightings.pending() if name not in self._written_at)
        self.context.writes.want(
            _ACTION, {Key(name, contract.JVMS): partial(self._write, name) for name in due}
        )
        if now - self._trusted_at >= _TRUST_SECONDS:  # A patch that changes nothing is not stored.
            path = paths.CONFIG_MAPS.path(self.agents.namespace, contract.AGENT)
            self.context.install.client.patch(path, {"data": {contract.AGENT_TRUST_KEY: self._certificate}})
            self._trusted_at = now
        summary, digest = self._summary(), self.context.digest
        if summary != digest.last_good.agents and now - self._summed_up_at >= _LEAST_PAUSE_SECONDS:
            self._summed_up_at = now
            with suppress(FormatError):  # The digest duty reports this.
                digest.edit(lambda stored: replace(stored, agents=summary))

    def _summary(self) -> AgentSummary:
        troubles = dict(self._troubles)
        failing = sorted(each for each in troubles.items() if each[1])
        return AgentSummary(len(troubles) - len(failing), len(failing), dict(failing[:_MOST_NAMED]))

    def metrics(self) -> Iterator[Metric]:
        summary, text = self._summary(), "Node agents, by how the leader's last poll of each went."
        counts = {"working": summary.working, "failing": summary.failing}
        yield gauges("podshaper_controller_agents", text, "state", counts)

    def stand_by(self) -> None:
        if self.agents:
            self._sweep()
            self._troubles.clear()
            self._trusted_at = float("-inf")

    def _sweep(self) -> None:
        """Has a namespace's pods looked at again once it opts in, or once more is known of its JVMs."""
        context, facts = self.context, self.context.facts()
        with context.records.lock:
            nodes = set(self._agent_nodes.values())
        for node in dict(self._troubles).keys() - nodes:
            del self._troubles[node]
        self._sightings.sweep(facts, context.clock.now(), nodes)
        enabled = (name for name, each in facts.namespaces.items() if each.is_enabled)
        revisions = {name: found.revision if (found := facts.observed(name)) else 0 for name in enabled}
        for name, _ in (
            revisions.items() - (revisions if self._revisions is None else self._revisions).items()
        ):
            context.records.relist_namespace(name)
        self._revisions = revisions

    def _write(self, namespace: str) -> bool:
        """Adds what is pending to one namespace's ConfigMap. It runs on a worker of the write queue."""
        stored, pending = self._store.read(namespace), self._sightings.pending_in(namespace)
        is_written, since = False, self.context.clock.now() - KEPT_SECONDS
        try:
            found, _ = JVMS.read(stored.get("data"), ObservedJvm)
        except FormatError as error:
            self._store.refuse_corrupt(namespace, error)
        else:
            records = {each.key: each for each in found if each.seen >= since}
            records |= {each.key: merged(records.get(each.key, each), each) for each in pending}
            data, left_out = write_observed(records.values())
            is_written = self._store.write(namespace, stored, data)
            self._store.refuse(namespace, _FULL if left_out else "")
        self._sightings.settle(namespace, pending)  # The agents' next answers bring back what was not stored.
        self._written_at[namespace] = self.context.clock.monotonic()
        return is_written
