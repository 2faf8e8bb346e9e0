"""Nodes, as far as they decide whether a pod can run on one."""

from collections.abc import Callable, Sequence

import msgspec
from msgspec import Raw, Struct, field

from webhook.budget import spend
from webhook.kube.constraints import HOSTNAME
from webhook.kube.pod import Json, PodSpec, Toleration, View
from webhook.kube.quantity import QuantityError
from webhook.kube.resources import PodRequests, cpu_of, memory_of
from webhook.kube.selectors import required_terms, satisfies

MOST_LISTED = 8  # A vacancy lists this many nodes by their free memory, and as many by their free CPU.
ANY_CPU = 1 << 60  # the CPU of a pool for which a policy states none

_ANY_PODS = 1 << 30
# These taints come and go, so they are no reason to say that a pod can never fit.
_PASSING_TAINTS = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
    "karpenter.sh/disrupt",
    "karpenter.sh/unregistered",
    "node.cilium.io/agent-not-ready",
)
_NOT_READY = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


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


class _Metadata(View, frozen=True):
    labels: dict[str, str] = field(default_factory=dict)


class _Spec(View, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class _Condition(View, frozen=True):
    type: str = ""
    status: str = ""


class _Status(View, frozen=True):
    allocatable: dict[str, str] | None = None
    conditions: tuple[_Condition, ...] = ()


class _Node(View, frozen=True):
    metadata: _Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()


class NodeRecord(Struct, frozen=True, gc=False):
    """What is kept of a node. A kubelet's heartbeat changes none of it."""

    pool: NodePool
    trouble: str  # why it takes no pod now
    most_pods: int = _ANY_PODS


_decode = msgspec.json.Decoder(_Node).decode


def read_node(raw: Raw | bytes) -> NodeRecord:
    node = _decode(raw)
    spec, status = node.spec, node.status
    ready = next((each.status == "True" for each in status.conditions if each.type == "Ready"), None)
    if ready is None:
        ready = not any(taint.key in _NOT_READY for taint in spec.taints)
    trouble = "is not ready" if not ready else "is cordoned" if spec.unschedulable else ""
    try:
        memory, cpu = memory_of(status.allocatable), cpu_of(status.allocatable)
    except QuantityError:
        memory = cpu = 0
    pods = (status.allocatable or {}).get("pods", "")
    lasting = (each for each in spec.taints if each.effect != "PreferNoSchedule")
    taints = tuple(each for each in lasting if not each.key.startswith(_PASSING_TAINTS))
    pool = NodePool(memory, cpu, node.metadata.labels, taints)
    return NodeRecord(pool, trouble, int(pods) if pods.isdecimal() else _ANY_PODS)


def may_have(labels: dict[str, str], key: str) -> bool:
    """Says whether a node shape may have a label that it does not list.

    A shape with no labels may have any. One with some may also have those that Kubernetes adds.
    """
    return not labels or (key not in labels and key.partition("/")[0].endswith("kubernetes.io"))


def pools_having(names: Sequence[str], pools: list[NodePool]) -> list[NodePool]:
    """Returns the pools that these nodes may be in. A node's hostname label is not always its name."""
    if not names:
        return pools
    hostnames = {each for name in names for each in (name, name.partition(".")[0])}
    return [each for each in pools if each.labels.get(HOSTNAME) in hostnames] or pools
