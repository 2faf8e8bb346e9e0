"""Reduces the records of thousands of nodes to a few pools for the digest."""

import hashlib
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

import msgspec
from msgspec.structs import replace

from webhook.formats.digest import NodeSummary
from webhook.kube.nodes import NodePool, NodeRecord, Taint
from webhook.kube.resources import PodRequests

POOL_BYTES = 160 * 1024
NAMED_BYTES = 96 * 1024

_MOST_SIZES = 4
# A label with more values than this, and with one for nearly every node, tells nodes apart and not pools.
_FEW_VALUES = 64

_Kind = tuple[frozenset[tuple[str, str]], tuple[Taint, ...]]  # the labels and taints of nodes that are alike


def summarise(
    records: Mapping[str, NodeRecord], daemons: Mapping[str, tuple[int, int]], listed: Iterable[str]
) -> NodeSummary:
    """Returns the summary of these nodes that goes into the digest.

    `daemons` has the memory and CPU that DaemonSet pods take on each node, and `listed` the policy's nodes.
    Where the summary must be coarser to stay small, it errs towards "may fit".
    """
    rooms = _beside_daemons(records, daemons)
    pools, vague = _pools([pool for name, pool in rooms.items() if records[name].pool.memory])

    named: dict[str, NodePool | str] = {}
    spent = 0
    for name in sorted(set(listed)):
        entry = records[name].trouble or rooms[name] if name in records else "does not exist"
        spent += len(name) + len(_encode(entry)) + 4
        if spent <= NAMED_BYTES:
            named[name] = entry
    nodes = NodeSummary("", pools, vague, named)
    return replace(nodes, revision=hashlib.sha256(_encode(nodes)).hexdigest()[:16])


def pool_places(
    records: Mapping[str, NodeRecord], daemons: Mapping[str, tuple[int, int]], summary: NodeSummary
) -> dict[str, int]:
    """Returns for each node the place, in the summary, of the first pool of its kind that is as large."""
    by_kind: dict[_Kind, list[tuple[int, NodePool]]] = defaultdict(list)
    for place, pool in enumerate(summary.pools):
        by_kind[_kind(pool, summary.vague)].append((place, pool))
    places = {}
    for name, node in _beside_daemons(records, daemons).items():
        size = PodRequests(node.memory, node.cpu)
        for place, pool in reversed(by_kind[_kind(node, summary.vague)]):
            if pool.holds(size):
                places[name] = place
    return places


def _beside_daemons(
    records: Mapping[str, NodeRecord], daemons: Mapping[str, tuple[int, int]]
) -> dict[str, NodePool]:
    rooms = {}
    for name, record in records.items():
        pool, (memory, cpu) = record.pool, daemons.get(name, (0, 0))
        rooms[name] = replace(pool, memory=max(0, pool.memory - memory), cpu=max(0, pool.cpu - cpu))
    return rooms


def _kind(node: NodePool, vague: frozenset[str]) -> _Kind:
    return frozenset(entry for entry in node.labels.items() if entry[0] not in vague), node.taints


def _encode(value: object) -> bytes:
    return msgspec.json.encode(value, order="deterministic")


def _pools(nodes: list[NodePool]) -> tuple[tuple[NodePool, ...], frozenset[str]]:
    """Returns the pools, and the labels that were left out of them so that they fit in `POOL_BYTES`.

    The labels with the most values go first, and no more of them go than must.
    """
    values = Counter(key for key, _ in {entry for node in nodes for entry in node.labels.items()})
    keys = sorted(values, key=lambda key: (-values[key], key))

    def without(count: int) -> tuple[tuple[NodePool, ...], frozenset[str]]:
        vague = frozenset(keys[:count])
        return _group(nodes, vague), vague

    def fits(count: int) -> bool:
        return len(_encode(without(count))) <= POOL_BYTES

    dropped = sum(values[key] > max(_FEW_VALUES, len(nodes) // 2) for key in keys)
    if len(_encode(summary := without(dropped))) <= POOL_BYTES:
        return summary
    dropped = bisect_left(range(len(keys) + 1), True, lo=dropped + 1, key=fits)
    # Where nothing fits, the nodes are as good as unknown.
    return without(dropped) if dropped <= len(keys) else ((), frozenset())


def _group(nodes: list[NodePool], vague: frozenset[str]) -> tuple[NodePool, ...]:
    sizes: dict[_Kind, set[tuple[int, int]]] = defaultdict(set)
    for node in nodes:
        sizes[_kind(node, vague)].add((node.memory, node.cpu))
    pools = [
        NodePool(memory, cpu, dict(labels), taints)
        for (labels, taints), found in sizes.items()
        for memory, cpu in _unbeaten(found)
    ]
    return tuple(sorted(pools, key=_encode))


def _unbeaten(sizes: set[tuple[int, int]]) -> list[tuple[int, int]]:
    """Returns the sizes that no other beats in both memory and CPU or, if too many, one as large as any."""
    best: list[tuple[int, int]] = []
    for memory, cpu in sorted(sizes, reverse=True):
        if not best or cpu > best[-1][1]:
            best.append((memory, cpu))
    return best if len(best) <= _MOST_SIZES else [(best[0][0], best[-1][1])]
