"""Keeps the digest alive: signed by the leader, present, and with a current summary of the nodes.

The OOM history is in the digest too, and is the `oom` duty's to write.
"""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace
from prometheus_client.core import GaugeMetricFamily, Metric

from webhook.cluster.store import Change
from webhook.controller.manager import Duty, DutyContext
from webhook.controller.nodes import pool_places, summarise
from webhook.controller.pods import PodRecord
from webhook.formats import contract
from webhook.formats.codec import FormatError
from webhook.formats.digest import FreeRoom, NodeSummary
from webhook.kube import paths
from webhook.kube.nodes import NodeRecord
from webhook.kube.owners import reference
from webhook.policy import Policy
from webhook.policy.schema import listed_nodes

REREAD_SECONDS = 2  # A digest that somebody has deleted or broken is noticed this soon.
# The nodes' free room changes with every pod. It alone rewrites the digest no more often than both allow.
_ROOM_SECONDS = 1
_ROOM_BYTES_A_SECOND = 128 * 1024


class DigestDuty(Duty):
    name = "digest"
    interval = 0.5  # It is never woken, so this is also the least time between two summaries of the nodes.

    def __init__(self, context: DutyContext) -> None:
        super().__init__(context)
        self._daemon_memory: Counter[str] = Counter()  # what DaemonSet pods take, by node
        self._daemon_cpu: Counter[str] = Counter()
        self._summary: tuple[Policy, NodeSummary] | None = None
        self._places: dict[str, int] = {}  # each node's pool in that summary
        self._room: tuple[NodeSummary, FreeRoom] | None = None  # dropped when a pod or node changes
        self._reread_at = self._recount_at = float("-inf")
        self._refusal = ""

    def pod_changed(self, change: Change[PodRecord]) -> None:
        self._room = None
        for record, sign in ((change.old, -1), (change.new, 1)):
            if record and record.daemon_node:
                self._summary = None
                for taken, amount in ((self._daemon_memory, record.memory), (self._daemon_cpu, record.cpu)):
                    taken[record.daemon_node] += sign * amount
                    if not taken[record.daemon_node]:
                        del taken[record.daemon_node]

    def node_changed(self, change: Change[NodeRecord]) -> None:
        self._summary = self._room = None

    def summary(self) -> NodeSummary:
        """Returns the summary of the nodes. It is worked out again only after they or the policy change."""
        policy, records = self.context.policy().central, self.context.records
        with records.lock:
            if not self._summary or self._summary[0] is not policy:
                nodes = {key.name: record for key, record in records.nodes.records.items()}
                daemons = {name: (self._daemon_memory[name], self._daemon_cpu[name]) for name in nodes}
                self._summary = policy, summarise(nodes, daemons, listed_nodes(policy.rules))
                self._places = pool_places(nodes, daemons, self._summary[1])
            return self._summary[1]

    def reconcile(self) -> None:
        context, nodes = self.context, self.summary()
        room, last = self._free_room(nodes), context.digest.last_good
        has_news = (nodes, room) != (last.nodes, last.free_room) and not self._refusal
        if not has_news and context.clock.monotonic() < self._reread_at:
            return
        try:
            ours = {"leader": context.identity, "nodes": nodes, "free_room": room}
            rights = {"can_release": context.may_patch_pods, "can_create_groups": context.may_create_groups}
            context.digest.edit(lambda digest: replace(digest, **ours, **rights))
            self._refusal = ""
        except FormatError as error:
            self._refuse(str(error))
        self._reread_at = context.clock.monotonic() + REREAD_SECONDS

    def stand_by(self) -> None:
        """Follows the leader's digest, so as to put it back if it is deleted while nobody leads."""
        self.context.digest.last_good = self.context.watched_digest()
        self._reread_at = float("-inf")

    def metrics(self) -> Iterator[Metric]:
        size = self.context.digest.size
        yield GaugeMetricFamily("podshaper_controller_digest_bytes", "The size of the digest.", size)
        is_broken = self.context.is_leader() and bool(self._refusal)  # Only the leader rereads it.
        text = "1 while the stored digest is corrupt or too new."
        yield GaugeMetricFamily("podshaper_controller_digest_broken", text, is_broken)

    def _free_room(self, nodes: NodeSummary) -> FreeRoom | None:
        """Returns the room in the pools of this summary. Too soon after a change, it is the last one."""
        context, last, now = self.context, self.context.digest.last_good, self.context.clock.monotonic()
        if nodes == last.nodes and now < self._recount_at:
            return last.free_room
        with context.records.lock:
            if not self._room or self._room[0] is not nodes:
                self._room = nodes, context.records.occupancy.free_room(nodes, self._places)
            room = self._room[1]
        if room != last.free_room:
            self._recount_at = now + max(_ROOM_SECONDS, context.digest.size / _ROOM_BYTES_A_SECOND)
        return room

    def _refuse(self, cause: str) -> None:
        if cause != self._refusal:
            about = reference(paths.CONFIG_MAPS, self.context.install.namespace, contract.DIGEST)
            advice = "it is left as it is; run the release that wrote it, mend it, or delete it"
            self.context.events.warn(about, "DigestRefused", f"{cause}; {advice}")
        self._refusal = cause
