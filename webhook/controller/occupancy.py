"""Counts what the pods on each node request, and so knows which nodes have room now."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Mapping
from operator import itemgetter

from msgspec import Struct

from webhook.controller.pods import PodRecord
from webhook.formats.digest import FreeRoom, NodeSummary, Vacancy
from webhook.kube.nodes import MOST_LISTED, NodePool, NodeRecord
from webhook.kube.paths import Key
from webhook.kube.pod import PodSpec
from webhook.kube.quantity import MIB
from webhook.kube.resources import PodRequests


class _Tally(Struct, gc=False):
    memory: int = 0
    cpu: int = 0
    pods: int = 0


_EMPTY = _Tally()


class Occupancy:
    """The sums of the pods' records, by node.

    The scheduler tries again once a pod that is being deleted has gone, so its room counts as free. A kubelet
    that is sent a pod by name fails it at once, so for a named node that room counts as taken.
    """

    def __init__(self, nodes: Mapping[Key, NodeRecord]) -> None:
        self._nodes = nodes
        self._staying: dict[str, _Tally] = {}
        self._leaving: dict[str, _Tally] = {}

    def count(self, pod: PodRecord | None, sign: int) -> None:
        """Adds a pod's record or, with a sign of -1, takes it away."""
        if pod and pod.node:
            tallies = self._leaving if pod.is_leaving else self._staying
            tally = tallies.setdefault(pod.node, _Tally())
            tally.memory, tally.cpu = tally.memory + sign * pod.memory, tally.cpu + sign * pod.cpu
            tally.pods += sign
            if not tally.pods:
                del tallies[pod.node]

    def free_room(self, summary: NodeSummary, places: Mapping[str, int]) -> FreeRoom:
        """Returns the room in the pools of a summary, and on the nodes that it names."""
        by_pool: dict[int, list[tuple[int, int]]] = defaultdict(list)
        named = {}
        for (_, name), node in self._nodes.items():
            staying = self._staying.get(name, _EMPTY)
            if name in places and not node.trouble:
                by_pool[places[name]].append(_in_mebibytes(_free(node, [staying])))
            if isinstance(summary.named.get(name), NodePool):
                named[name] = _in_mebibytes(_free(node, [staying, self._leaving.get(name, _EMPTY)]))
        return FreeRoom(tuple(_vacancy(by_pool[place]) for place in range(len(summary.pools))), named)

    def can_replace(self, old: PodRecord, spec: PodSpec, requests: PodRequests) -> bool:
        """Says whether a node would take a pod with this spec and these requests, once `old` has gone."""
        gone = _Tally(-old.memory, -old.cpu, -1)
        for (_, name), node in self._nodes.items():
            memory, cpu = _free(node, [self._staying.get(name, _EMPTY), gone if name == old.node else _EMPTY])
            has_room = not node.trouble and requests.memory <= memory and requests.cpu <= cpu
            if has_room and node.pool.tolerated(spec) and node.pool.selected(spec, lambda _: False, name):
                return True
        return False


def _free(node: NodeRecord, tallies: Iterable[_Tally]) -> tuple[int, int]:
    """Returns the memory and CPU that a node has left. One that takes no more pods has less than none."""
    memory, cpu, pods = node.pool.memory, node.pool.cpu, node.most_pods
    for each in tallies:
        memory, cpu, pods = memory - each.memory, cpu - each.cpu, pods - each.pods
    return (max(0, memory), max(0, cpu)) if pods > 0 else (0, -1)


def _in_mebibytes(free: tuple[int, int]) -> tuple[int, int]:
    return free[0] // MIB, free[1]


def _vacancy(nodes: list[tuple[int, int]]) -> Vacancy:
    """Lists the nodes with the most memory, and then those with the most CPU, which the first may lack."""
    nodes.sort(reverse=True)
    listed = nodes[:MOST_LISTED] + heapq.nlargest(MOST_LISTED, nodes[MOST_LISTED:], key=itemgetter(1))
    total = sum(memory for memory, _ in nodes)
    return Vacancy(tuple(listed), total, total - sum(memory for memory, _ in listed))
