"""The digest, in version 1: what the controller publishes for the webhook, as JSON in a ConfigMap."""

from collections.abc import Iterable
from typing import Annotated

import msgspec
from msgspec import Meta, field
from msgspec.structs import replace

from webhook.formats import codec, contract
from webhook.formats.history import PAGES, Page
from webhook.kube.nodes import NodePool
from webhook.kube.objects import ConfigMap
from webhook.kube.pod import View

VERSION = 1
KEY = "digest.json"


class NodeSummary(View, frozen=True):
    """The cluster's nodes, as the controller sums them up."""

    revision: str  # differs whenever the rest does
    pools: tuple[NodePool, ...] = ()
    vague: frozenset[str] = frozenset()  # label keys left out of the pools, for having too many values
    named: dict[str, NodePool | str] = field(default_factory=dict)  # the policy's nodes, or why not usable


class Vacancy(View, frozen=True):
    """What is not requested now on the nodes of one pool that take pods. Memory is in MiB."""

    nodes: tuple[tuple[int, int], ...] = ()  # the memory and the thousandths of a core of the roomiest ones
    total: int = 0  # the memory of all of them together
    rest: int = 0  # the part of that which is on nodes that are not listed


class FreeRoom(View, frozen=True):
    """The part of the nodes' state that changes with every pod, and so is kept out of their summary."""

    pools: tuple[Vacancy, ...] = ()  # in the order of the summary's
    named: dict[str, tuple[int, int]] = field(default_factory=dict)  # MiB and CPU of the policy's nodes


class ContestedPod(View, frozen=True):
    """The name of a pod that its operator deletes and makes again whenever it is shaped."""

    namespace: str
    name: str
    operator: str  # its owner's uid
    seen: int  # when that was noticed, in Unix seconds

    @property
    def key(self) -> tuple[str, str, str]:
        return self.namespace, self.name, self.operator


class WorkloadEntry(View, frozen=True):
    """Something that holds of a workload for a while."""

    namespace: str
    workload: str
    seen: int  # since when, in Unix seconds

    @property
    def key(self) -> tuple[str, str]:
        return self.namespace, self.workload


class Fallback(WorkloadEntry, frozen=True):
    """A raised pod of the workload has found no node."""

    request: int  # the last that was scheduled, of a whole pod and in bytes. No CPU is raised meanwhile.


class Suspect(WorkloadEntry, frozen=True):
    """A run of the workload has failed, and nothing tells whether that was for want of memory."""

    is_cleared: bool = False  # A later run would have told.


class AgentSummary(View, frozen=True):
    """How the leader's last poll of each node's agent went."""

    working: int = 0
    failing: int = 0
    causes: dict[str, str] = field(default_factory=dict)  # by node, for the first few that fail


class Digest(View, frozen=True):
    version: int
    leader: str = ""  # The digest is current only while this replica holds the Lease.
    history: Page = ()  # As stored, this is its first page. Whoever reads the digest adds the others.
    nodes: NodeSummary | None = None
    can_release: bool = True  # The controller has the right to take a scheduling gate off a pod.
    can_create_groups: bool = True  # It has the right to create Volcano's PodGroups.
    free_room: FreeRoom | None = None
    contested: tuple[ContestedPod, ...] = ()
    pages: Annotated[tuple[str, ...], Meta(max_length=len(PAGES))] = ()  # each further one's resourceVersion
    agents: AgentSummary | None = None
    fallbacks: tuple[Fallback, ...] = ()
    suspects: tuple[Suspect, ...] = ()

    def with_pages(self, further: Iterable[Page]) -> "Digest":
        return replace(self, history=sum(further, self.history))


EMPTY = Digest(VERSION)


def read_digest(config_map: ConfigMap) -> Digest:
    return codec.decode(contract.DIGEST, config_map.entries().get(KEY, b""), Digest)


def write_digest(digest: Digest) -> dict[str, str]:
    return {KEY: msgspec.json.encode(digest, order="deterministic").decode()}
