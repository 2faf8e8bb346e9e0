"""Finds the node pools that suit a pod, without trying each of the hundreds that a large cluster has.

A set of pools is an integer, with a bit for each one's place in the summary. `NodePool.selected` says the
same of a single node.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import reduce
from itertools import compress
from operator import and_, or_

from webhook.budget import spend
from webhook.formats.digest import NodeSummary
from webhook.kube.nodes import NodePool, Taint
from webhook.kube.pod import Json, PodSpec
from webhook.kube.selectors import required_terms, satisfies


class PoolIndex:
    def __init__(self, nodes: NodeSummary) -> None:
        self.revision = nodes.revision
        self._vague = nodes.vague
        self._all = (1 << len(nodes.pools)) - 1
        self._by_label: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
        self._by_taint: dict[Taint, int] = defaultdict(int)
        for place, pool in enumerate(nodes.pools):
            for key, value in pool.labels.items():
                self._by_label[key][value] |= 1 << place
            for taint in (each for each in pool.taints if each.effect in ("NoSchedule", "NoExecute")):
                self._by_taint[taint] |= 1 << place
        self._having = {key: reduce(or_, each.values()) for key, each in self._by_label.items()}

    def selected(self, spec: PodSpec, keys: Iterable[str] = ()) -> int:
        """Returns the pools that meet a pod's selector and required affinity, and have these labels."""
        terms, selector = required_terms(spec.affinity), spec.node_selector or {}
        found = [self._meeting(key, "In", (value,)) for key, value in selector.items()]
        found += [self._meeting(key, "Exists", ()) for key in keys]
        return reduce(and_, found, reduce(or_, map(self._holding, terms)) if terms else self._all)

    def tolerated(self, spec: PodSpec) -> int:
        own = spec.tolerations or ()
        spend(len(self._by_taint) * (2 + len(own)) // 5)
        closed = (
            pools for taint, pools in self._by_taint.items() if not any(map(taint.is_tolerated_by, own))
        )
        return self._all & ~reduce(or_, closed, 0)

    def _holding(self, term: Json) -> int:
        labels = term.get("matchExpressions") or ()
        spend(1)
        found = (self._meeting(each["key"], each["operator"], each.get("values") or ()) for each in labels)
        return reduce(and_, found, self._all) if labels or term.get("matchFields") else 0

    def _meeting(self, key: str, operator: str, values: Collection[str]) -> int:
        spend(2 + len(values) // 8)
        if key in self._vague:
            return self._all
        by_value, having = self._by_label.get(key, {}), self._having.get(key, 0)
        if operator in ("In", "NotIn"):
            found = reduce(or_, filter(None, map(by_value.get, values)), 0)
        elif operator in ("Exists", "DoesNotExist"):
            found = having
        else:
            spend(len(by_value))
            met = (
                pools for value, pools in by_value.items() if satisfies({key: value}, key, operator, values)
            )
            found = reduce(or_, met, 0)
        return self._all & ~found if operator in ("NotIn", "DoesNotExist") else found


_latest = [PoolIndex(NodeSummary(""))]


def index_of(nodes: NodeSummary) -> PoolIndex:
    """Returns the index of a summary, which is built once for each revision."""
    if (index := _latest[0]).revision != nodes.revision or not nodes.revision:
        index = _latest[0] = PoolIndex(nodes)
    return index


def pools_in(found: int, pools: Sequence[NodePool]) -> list[NodePool]:
    spend(len(pools) // 16)
    return list(compress(pools, map("1".__eq__, reversed(f"{found:b}"))))
