"""Watches pods and nodes, keeps a small record of each, and tells the duties what changes."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Any

from webhook.budget import POD_STEPS, REVIEW_STEPS, Budget
from webhook.cluster import ClusterError, asked_delay
from webhook.cluster.client import Client
from webhook.cluster.store import Change, Store
from webhook.cluster.watch import Watch
from webhook.controller.occupancy import Occupancy
from webhook.controller.pods import PodRecord, record_of
from webhook.kube import paths
from webhook.kube.live import LivePod
from webhook.kube.nodes import NodeRecord, read_node
from webhook.process.supervisor import Supervisor
from webhook.process.timeshare import TimeShare

log = logging.getLogger(__name__)

_TOO_COSTLY = "the pod takes too long to examine"
_STALEST_SECONDS = 1
_POLL_SECONDS = 0.25
_RETRY_SECONDS = 2
_BURST_SECONDS = 1


class Listener:
    """Hears of pods and nodes on the watches' threads, so it must be quick and do no I/O."""

    def observe(self, pod: LivePod) -> None:
        """Is shown every version of every pod, finished ones too, before it is reduced to a record."""

    def detail_of(self, pod: LivePod) -> object | None:
        """Returns what to keep of an unfinished pod beyond the usual record, for `PodRecord.detail`."""
        return None

    def pod_changed(self, change: Change[PodRecord]) -> None:
        """Called under `ClusterRecords.lock` when a pod's record comes, changes or goes."""

    def node_changed(self, change: Change[NodeRecord]) -> None:
        """Called under `ClusterRecords.lock` when a node's record comes, changes or goes."""


class ClusterRecords:
    """The records of every node and every unfinished pod. Hold `lock` while you read them.

    Pods are watched in every namespace, because those of a DaemonSet take room on a node wherever they live.
    """

    def __init__(self, client: Client) -> None:
        self.lock = threading.Lock()
        self.listeners: list[Listener] = []
        self.pods = Store[PodRecord](self._pods_changed, self.lock)
        self.nodes = Store[NodeRecord](self._nodes_changed, self.lock)
        self.occupancy = Occupancy(self.nodes.records)
        pods = Watch(client, paths.PODS.path(), LivePod, self.pods, observe=self.observe, keep=self.record_of)
        nodes = Watch(client, paths.NODES.path(), NodeRecord, self.nodes, reduce=read_node)
        self.watches: list[Watch[Any]] = [nodes, pods]
        self.relist_pods = pods.relist
        self._pod_watch = pods
        self._to_relist: set[str] = set()
        self._time = TimeShare(_BURST_SECONDS)

    def start(self, supervisor: Supervisor) -> None:
        supervisor.follow(self.watches)
        supervisor.repeat("relist", self.relist_next, _POLL_SECONDS)

    def relist_namespace(self, namespace: str) -> None:
        """Has one namespace's pods shown to the listeners again, soon. No other pod is listed."""
        self._to_relist.add(namespace)

    def relist_next(self) -> None:
        """Lists the namespaces that wait for it, each within its share of the time."""
        for namespace in filter(self._time.allows, self._to_relist.copy()):
            self._to_relist.discard(namespace)
            try:
                with self._time.charging(namespace):
                    is_done = self._pod_watch.redeliver(paths.PODS.path(namespace))
            except Exception as error:
                cause = str(error) if isinstance(error, ClusterError) else type(error).__name__
                fields = {"namespace": namespace, "error": cause}
                log.warning("cannot list a namespace's pods", extra={"fields": fields})
                time.sleep(max(_RETRY_SECONDS, asked_delay(error)))
                is_done = False
            if not is_done:
                self._to_relist.add(namespace)

    def staleness(self) -> float:
        """Returns for how many seconds the records may have been out of date."""
        return max(watch.staleness() for watch in self.watches)

    def are_current(self) -> bool:
        """Says whether the records are recent enough for a write that cannot be taken back."""
        return self.staleness() <= _STALEST_SECONDS

    def observe(self, pod: LivePod) -> None:
        with Budget(POD_STEPS, _TOO_COSTLY):  # Each kill that it shows asks `decide`.
            for listener in self.listeners:
                _tell(listener.observe, pod)

    def record_of(self, pod: LivePod) -> PodRecord | None:
        """Returns the record to keep of a pod, or None once it has finished."""
        if pod.is_finished:
            return None
        details = [_tell(listener.detail_of, pod) for listener in self.listeners]
        with Budget(REVIEW_STEPS, _TOO_COSTLY):
            return record_of(pod, tuple(detail for detail in details if detail is not None))

    def _pods_changed(self, changes: list[Change[PodRecord]]) -> None:
        for change in changes:
            self.occupancy.count(change.old, -1)
            self.occupancy.count(change.new, 1)
        for listener in self.listeners:
            for change in changes:
                _tell(listener.pod_changed, change)

    def _nodes_changed(self, changes: list[Change[NodeRecord]]) -> None:
        for listener in self.listeners:
            for change in changes:
                _tell(listener.node_changed, change)


def _tell(hear: Callable[[Any], object], news: LivePod | Change[Any]) -> object | None:
    """Calls a listener and logs its error, as one odd object must stop neither the watch nor other duties."""
    try:
        return hear(news)
    except Exception as error:
        fields = {"object": str(news.key), "listener": hear.__qualname__, "error": type(error).__name__}
        log.error("cannot examine an object", extra={"fields": fields})
        return None
