"""Estimates how many nodes each pool needs, by packing the pods as they are and at their new sizes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from webhook.engines.workload import workload_of
from webhook.formats import contract
from webhook.kube.autoscaler import autoscaler_of
from webhook.kube.constraints import HOSTNAME, constrained_labels, keeps_off_own_kind
from webhook.kube.facts import Facts
from webhook.kube.nodes import ANY_CPU, NodePool, NodeRecord, may_have
from webhook.kube.pod import Pod, PodSpec
from webhook.kube.quantity import QuantityError, format_cores
from webhook.kube.resources import Amounts, PodRequests, pod_requests, with_amounts
from webhook.policy import Policy
from webhook.reports.recommend.report import NodeEstimate, PoolEstimate, PoolNeed, Recommendation, Resource
from webhook.shaping.original import with_containers

METHOD = (
    "the count of nodes is an estimate: each pool's running and pending pods are packed, the largest first, "
    "by their CPU, memory and number, onto nodes that also hold its DaemonSets; it leaves no room for "
    "rollouts or failures, and ignores devices, volumes and the spreading of pods over zones"
)

# Karpenter, eksctl, EKS, GKE, AKS and kOps name a node's pool by these labels, and the last gives its type.
_NAMING_LABELS = (
    *("karpenter.sh/nodepool", "alpha.eksctl.io/nodegroup-name", "eks.amazonaws.com/nodegroup"),
    *("cloud.google.com/gke-nodepool", "kubernetes.azure.com/agentpool", "kops.k8s.io/instancegroup"),
    *("pool", "node.kubernetes.io/instance-type"),
)
_KUBELETS_PODS = 110  # its default
_ALIKE_BYTES = 512 << 20  # Nodes of one type differ a little in their memory.
_RESOURCES: tuple[Resource, ...] = ("memory", "cpu", "pods")

Room = tuple[int, int, int]  # in the order of `_RESOURCES`


class _PackedPod(NamedTuple):
    before: PodRequests
    after: PodRequests
    node: str
    placement: bytes  # all of its spec that picks nodes
    owner: str  # only of a pod of which a node takes just one


class _Item(NamedTuple):
    """A size that pods have."""

    memory: int
    cpu: int
    owner: str


@dataclass
class _Pool:
    name: str
    node: NodePool
    most_pods: int
    nodes: int = 0
    daemons: dict[str, _PackedPod] = field(default_factory=dict)
    pods: list[_PackedPod] = field(default_factory=list)

    def admits(self, spec: PodSpec) -> bool:
        return self.node.tolerated(spec) and self.node.selected(
            spec, lambda key: key == HOSTNAME or self._may_have(key)
        )

    def _may_have(self, key: str) -> bool:
        return not self.nodes and may_have(self.node.labels, key)

    def room(self, side: str) -> Room:
        """Returns what one node has beside its DaemonSets, `before` or `after`."""
        taken: list[PodRequests] = [getattr(each, side) for each in self.daemons.values()]
        memory, cpu = sum(each.memory for each in taken), sum(each.cpu for each in taken)
        return self.node.memory - memory, self.node.cpu - cpu, max(0, self.most_pods - len(taken))

    def holds(self, pod: _PackedPod, side: str) -> bool:
        size, (memory, cpu, pods) = getattr(pod, side), self.room(side)
        return bool(size.memory <= memory and size.cpu <= cpu and pods)

    def need(self, side: str) -> PoolNeed:
        """A pod that is larger than a node fills one."""
        if not self.pods:
            return PoolNeed(0, None)
        memory, cpu, pods = (max(1, each) for each in self.room(side))
        room, sizes = (memory, cpu, pods), ((getattr(each, side), each.owner) for each in self.pods)
        items = [_Item(min(size.memory, memory), min(size.cpu, cpu), owner) for size, owner in sizes]
        sums = sum(each.memory for each in items), sum(each.cpu for each in items), len(items)
        shares = [total / has for total, has in zip(sums, room, strict=True)]
        # Pods that may not share a node can need more of them than any resource does.
        shares[-1] = max(shares[-1], *Counter(each.owner for each in items if each.owner).values(), 0)
        return PoolNeed(_nodes_for(items, room), _RESOURCES[shares.index(max(shares))])


class NodePacker:
    """Takes in every pod that is not finished, and then gives the estimate."""

    def __init__(self, nodes: Mapping[str, NodeRecord], policy: Policy) -> None:
        self._nodes = {name: each for name, each in nodes.items() if each.pool.memory}
        listed = (each for rule in policy.rules if rule.capacity for each in rule.capacity.node_shapes)
        self._shapes = list({msgspec.json.encode(each): each for each in listed}.values())
        self._placements: dict[bytes, PodSpec] = {}
        self._pods: list[_PackedPod] = []
        self._daemons: list[_PackedPod] = []
        self._unreadable = 0

    def add(self, pod: Pod, rows: Mapping[str, Recommendation], facts: Facts) -> None:
        """Adds a pod, with the row of each of its JVMs by container."""
        if not (self._nodes or self._shapes):
            return
        metadata, spec = pod.metadata, pod.spec
        try:
            before = pod_requests(pod)
            after = pod_requests(_as_recommended(pod, rows, facts)) if rows else before
        except QuantityError:
            self._unreadable += 1
            return
        is_static = contract.MIRROR in (metadata.annotations or ())
        is_daemon = is_static or any(each.kind == "DaemonSet" for each in metadata.owner_references)
        has_port = any(port.host_port for each in pod.containers for port in each.ports)
        owner = ""
        if is_daemon or has_port or keeps_off_own_kind(spec, metadata.labels or {}):
            own = metadata.name.removesuffix(spec.node_name) if is_static else workload_of(metadata)
            owner = f"{metadata.namespace}/{own or sorted((metadata.labels or {}).items())}"
        affinity = {"nodeAffinity": (spec.affinity or {}).get("nodeAffinity")}
        picks = PodSpec(node_selector=spec.node_selector, affinity=affinity, tolerations=spec.tolerations)
        placement = b"" if is_static else msgspec.json.encode(picks)
        self._placements.setdefault(placement, picks)
        packed = _PackedPod(before, after, spec.node_name, placement, owner)
        (self._daemons if is_daemon else self._pods).append(packed)

    def estimate(self) -> NodeEstimate | None:
        """Returns None if neither nodes nor shapes are known."""
        pools, pool_of = self._pools()
        if not pools:
            return None
        admitting: dict[bytes, list[_Pool]] = {b"": []}

        def pools_for(pod: _PackedPod) -> list[_Pool]:
            """Returns those that it may use, the one with the most nodes first."""
            if pod.placement not in admitting:
                admitting[pod.placement] = [
                    each for each in pools if each.admits(self._placements[pod.placement])
                ]
            return admitting[pod.placement]

        for pod in self._daemons:
            for pool in [pool_of[pod.node]] if pod.node in pool_of else ():
                pool.daemons[pod.owner] = pod
        for pod in {each.owner: each for each in self._daemons}.values():
            for pool in pools_for(pod):
                pool.daemons.setdefault(pod.owner, pod)
        unplaced, outgrown = self._unreadable, 0
        for pod in self._pods:
            fitting = (each for each in pools_for(pod) if each.holds(pod, "before"))
            if found := pool_of.get(pod.node) or next(fitting, None):
                found.pods.append(pod)
                outgrown += pod.after != pod.before and not found.holds(pod, "after")
            else:
                unplaced += 1
        rows = [
            PoolEstimate(
                each.name,
                each.nodes,
                each.node.memory,
                each.node.cpu % ANY_CPU,
                each.need("before"),
                each.need("after"),
            )
            for each in pools
        ]
        before, after = sum(each.before.nodes for each in rows), sum(each.after.nodes for each in rows)
        return NodeEstimate(METHOD, before, after, unplaced, outgrown, rows)

    def _pools(self) -> tuple[list[_Pool], dict[str, _Pool]]:
        """Returns the pools, and each node's. A pool's nodes are of one size, and no pod tells them apart."""
        nodes = [each.pool for each in self._nodes.values()]
        picked = {key for spec in self._placements.values() for key in constrained_labels(spec)} - {HOSTNAME}
        telling = [key for key in sorted(picked) if len({each.labels.get(key) for each in nodes}) > 1]
        keys = list(dict.fromkeys((*_NAMING_LABELS, *telling)))
        alike: dict[object, list[str]] = defaultdict(list)
        for name, record in self._nodes.items():
            node = record.pool
            size = node.cpu, round(node.memory / _ALIKE_BYTES), record.most_pods
            alike[(*map(node.labels.get, keys), frozenset(node.taints), size)].append(name)
        pools, pool_of = [], dict[str, _Pool]()
        for names in sorted(alike.values(), key=lambda each: (-len(each), min(each))):
            record = min((self._nodes[each] for each in names), key=lambda each: each.pool.memory)
            values = dict.fromkeys(filter(None, map(record.pool.labels.get, keys)))
            pools.append(
                _Pool(", ".join(values) or _size_of(record.pool), record.pool, record.most_pods, len(names))
            )
            pool_of |= dict.fromkeys(names, pools[-1])
        shapes = ((each.name, each.as_pool()) for each in self._shapes)
        return pools + [_Pool(name or _size_of(node), node, _KUBELETS_PODS) for name, node in shapes], pool_of


def _size_of(node: NodePool) -> str:
    memory = f"{round(node.memory / (1 << 30), 1):g}Gi"
    return memory if node.cpu == ANY_CPU else f"{format_cores(node.cpu)}, {memory}"


def _as_recommended(pod: Pod, rows: Mapping[str, Recommendation], facts: Facts) -> Pod:
    """Returns a pod with the requests that podshaper would give it at the recommended sizes."""
    containers = list(pod.containers)
    scalers = facts.namespace(pod.metadata.namespace).scaled_on_memory
    for index, each in enumerate(containers):
        if not (row := rows.get(each.name)):
            continue
        resources, limit = each.resources, row.recommended.limit
        if row.changes_memory and not autoscaler_of(pod.metadata, scalers):
            resources = with_amounts(resources, "memory", Amounts(limit, limit))
        if row.changes_cpu:
            resources = with_amounts(resources, "cpu", Amounts(row.recommended.cpu, 0))
        containers[index] = replace(each, resources=resources)
    return with_containers(pod, containers, pod.spec.resources)


def _nodes_for(items: Iterable[_Item], room: Room) -> int:
    """Packs pods first fit, decreasing, and returns how many nodes that takes. Each fits an empty one."""
    counts = Counter(items)
    order = sorted(counts, key=lambda each: (-max(each.memory / room[0], each.cpu / room[1]), each))
    least = min(each.memory for each in order), min(each.cpu for each in order), 1
    nodes, open_nodes = 0, list[tuple[list[int], set[str]]]()
    for item in order:
        left, at, size = counts[item], 0, (item.memory, item.cpu, 1)
        while left:
            if at == len(open_nodes):
                nodes += 1
                open_nodes.append((list(room), set()))
            free, owners = open_nodes[at]
            at += 1
            if free[0] < item.memory or free[1] < item.cpu or item.owner in owners:
                continue
            taken = 1 if item.owner else min(left, _how_many(size, free))
            free[:] = (has - taken * each for has, each in zip(free, size, strict=True))
            owners.update(filter(None, [item.owner]))
            left -= taken
            if not _how_many(least, free):
                del open_nodes[(at := at - 1)]
    return nodes


def _how_many(size: Room, free: Sequence[int]) -> int:
    return min(has // each for has, each in zip(free, size, strict=True) if each)
