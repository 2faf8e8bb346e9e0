"""Nodes, as far as they decide whether a pod can run on one."""

from collections.abc import Callable, Sequence

from msgspec import field

from webhook.budget import spend
from webhook.kube.constraints import HOSTNAME
from webhook.kube.pod import Json, PodSpec, Toleration, View
from webhook.kube.resources import PodRequests
from webhook.kube.selectors import required_terms, satisfies

MOST_LISTED = 8  # A vacancy lists this many nodes by their free memory, and as many by their free CPU.
ANY_CPU = 1 << 60  # the CPU of a pool for which a policy states none


class Taint(View, frozen=True):
    key: str
    value: str = ""
    effect: str = ""

    def is_tolerated_by(self, toleration: Toleration) -> bool:
        return (
            toleration.effect in ("", self.effect)
            and toleration.key in ("", self.key)
            and (toleration.operator not in ("", "Equal") or toleration.value == self.value)
        )


class NodePool(View, frozen=True):
    """One node, or several that are alike, with the room that one has beside its DaemonSet pods."""

    memory: int  # bytes
    cpu: int  # thousandths of a core
    labels: dict[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()

    def holds(self, requests: PodRequests) -> bool:
        """Says whether a pod with these requests fits on one that is empty."""
        return requests.memory <= self.memory and requests.cpu <= self.cpu

    def tolerated(self, spec: PodSpec, effects: tuple[str, ...] = ("NoSchedule", "NoExecute")) -> bool:
        """Says whether a pod tolerates every taint of these nodes that has one of these effects."""
        tolerations = spec.tolerations or ()
        spend(1 + len(self.taints) * (2 + len(tolerations)) // 5)
        return all(
            any(map(taint.is_tolerated_by, tolerations)) for taint in self.taints if taint.effect in effects
        )

    def selected(self, spec: PodSpec, is_vague: Callable[[str], bool], name: str | None = None) -> bool:
        """Says whether these nodes meet a pod's selector and required affinity.

        A label for which `is_vague` holds may have any value, and so may the node's name if none is given.
        """

        def is_met(each: Json, labels: dict[str, str], key: str) -> bool:
            return satisfies(labels, key, each["operator"], each.get("values") or ())

        def meets(requirement: Json) -> bool:
            return is_vague(key := requirement["key"]) or is_met(requirement, self.labels, key)

        def is_named(requirement: Json) -> bool:
            return name is None or is_met(requirement, {"": name}, "")

        def holds(term: Json) -> bool:
            labels, fields = term.get("matchExpressions") or (), term.get("matchFields") or ()
            spend(1 + len(labels) + len(fields))
            return bool(labels or fields) and all(map(meets, labels)) and all(map(is_named, fields))

        selector = spec.node_selector or {}
        spend(2 + len(selector) // 6)
        if any(self.labels.get(key) != value and not is_vague(key) for key, value in selector.items()):
            return False
        terms = required_terms(spec.affinity)
        return not terms or any(map(holds, terms))


def pools_having(names: Sequence[str], pools: list[NodePool]) -> list[NodePool]:
    """Returns the pools that these nodes may be in. A node's hostname label is not always its name."""
    if not names:
        return pools
    hostnames = {each for name in names for each in (name, name.partition(".")[0])}
    return [each for each in pools if each.labels.get(HOSTNAME) in hostnames] or pools
