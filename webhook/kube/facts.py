"""What the cluster knows and a pod does not say, such as its namespace's labels and quotas.

A snapshot is immutable. A change makes a new one, so a review reads it without a lock.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from webhook.formats import contract
from webhook.formats.configmap import ConfigMapSettings
from webhook.formats.digest import Digest, FreeRoom, NodeSummary
from webhook.formats.history import OomRecord, OomRecords, arranged
from webhook.formats.observed import JvmsConfigMap, NamespaceJvms
from webhook.formats.sizes import NamespaceSizes, SizesConfigMap, SizesWithPeaks
from webhook.formats.teams import TeamConfigMap
from webhook.kube.autoscaler import HorizontalPodAutoscaler, ScaleTarget
from webhook.kube.limitrange import CpuRange, LimitRange, MemoryRange
from webhook.kube.objects import FactKind, Namespace, RuntimeClass
from webhook.kube.paths import Key
from webhook.kube.pod import Json, Volume
from webhook.kube.quota import Quota, ResourceQuota
from webhook.kube.volumes import PersistentVolume, PersistentVolumeClaim, bound_terms

T = TypeVar("T")

_KINDS: tuple[type[FactKind[Any]], ...] = (
    Namespace,
    LimitRange,
    RuntimeClass,
    ResourceQuota,
    ConfigMapSettings,
    HorizontalPodAutoscaler,
    PersistentVolumeClaim,
    PersistentVolume,
)
FACT_KINDS = {kind.resource.kind: kind for kind in _KINDS}
"""The kinds of object that facts are made from, by the name in their `kind`."""

_NOTHING: Mapping[str, Any] = {}


class NamespaceFacts(Struct, frozen=True):
    """The facts that every review needs of a namespace, gathered ahead of time."""

    labels: dict[str, str] | None = None  # None until the namespace has been seen
    ranges: tuple[MemoryRange, ...] = ()
    node_selector: dict[str, str] = field(default_factory=dict)  # enforced by the PodNodeSelector plugin
    quotas: tuple[Quota, ...] = ()
    cpu_ranges: tuple[CpuRange, ...] = ()
    scaled_on_memory: dict[str, ScaleTarget] = field(default_factory=dict)  # by the autoscaler's name
    scaled_on_cpu: dict[str, ScaleTarget] = field(default_factory=dict)

    @property
    def has_ranges(self) -> bool:
        return bool(self.ranges or self.cpu_ranges)

    @property
    def is_enabled(self) -> bool:
        return (self.labels or _NOTHING).get(contract.ENABLED) == "true"


UNKNOWN_NAMESPACE = NamespaceFacts()


class Facts(Struct, frozen=True):
    """One snapshot of the facts. What came from the digest stays while the controller is down."""

    namespaces: Mapping[str, NamespaceFacts] = field(default_factory=dict)
    runtime_classes: Mapping[str, dict[str, str]] = field(default_factory=dict)  # each one's node selector
    oom_history: OomRecords = field(default_factory=dict)  # read it through `oom_records`
    nodes: NodeSummary | None = None
    controller_is_live: bool = False
    objects: Mapping[str, Mapping[str, Mapping[str, Any]]] = field(default_factory=dict)  # read through `of`
    controller_can_release: bool = True
    controller_can_create_groups: bool = True
    free_room: FreeRoom | None = None  # It is current only while the controller is live.
    contested: frozenset[tuple[str, str, str]] = frozenset()  # the key of each `ContestedPod`
    fallbacks: Mapping[tuple[str, str], int] = field(default_factory=dict)  # each `Fallback`'s request
    suspects: frozenset[tuple[str, str]] = frozenset()  # the key of each `Suspect` that is not cleared

    def namespace(self, name: str) -> NamespaceFacts:
        return self.namespaces.get(name, UNKNOWN_NAMESPACE)

    def of(self, kind: type[FactKind[T]], namespace: str = "") -> Mapping[str, T]:
        """Returns what is kept of each object of a kind in a namespace, by name."""
        found = self.objects.get(kind.only_name or kind.resource.kind)
        return found.get(namespace, _NOTHING) if found else _NOTHING

    def config_maps(self, namespace: str) -> Mapping[str, bytes]:
        """Returns the memory settings of a namespace's ConfigMaps, if those are read."""
        return self.of(ConfigMapSettings, namespace)

    def measured(self, namespace: str) -> NamespaceSizes | None:
        return self.of(SizesConfigMap, namespace).get(contract.SIZES)

    def observed(self, namespace: str) -> NamespaceJvms | None:
        return self.of(JvmsConfigMap, namespace).get(contract.JVMS)

    def volume_terms(self, namespace: str, volumes: Sequence[Volume]) -> tuple[list[Json], ...]:
        """Returns what a pod's bound volumes require of its node."""
        return bound_terms(volumes, self.of(PersistentVolumeClaim, namespace), self.of(PersistentVolume))

    def oom_records(self, namespace: str, workload: str) -> Mapping[str, tuple[OomRecord, ...]]:
        """Returns a workload's records by container."""
        return self.oom_history.get(namespace, {}).get(workload, _NOTHING)

    def with_digest(self, digest: Digest, *, has_new_history: bool = True) -> "Facts":
        return replace(
            self,
            oom_history=arranged(digest.history) if has_new_history else self.oom_history,
            nodes=digest.nodes,
            free_room=digest.free_room,
            contested=frozenset(each.key for each in digest.contested),
            fallbacks={each.key: each.request for each in digest.fallbacks},
            suspects=frozenset(each.key for each in digest.suspects if not each.is_cleared),
            controller_can_release=digest.can_release,
            controller_can_create_groups=digest.can_create_groups,
        )

    def with_objects(self, kind: type[FactKind[T]], changes: Mapping[Key, T | None]) -> "Facts":
        """Replaces these objects, or removes those that are None, and shares all other namespaces."""
        touched = {name: dict(self.of(kind, name)) for name in {key.namespace for key in changes}}
        for key, fact in changes.items():
            if fact is None:
                touched[key.namespace].pop(key.name, None)
            else:
                touched[key.namespace][key.name] = fact
        title = kind.only_name or kind.resource.kind
        by_namespace = {**self.objects.get(title, _NOTHING), **touched}
        for name in (name for name, objects in touched.items() if not objects):
            del by_namespace[name]
        facts = replace(self, objects={**self.objects, title: by_namespace})
        return facts._regathered({key.namespace or key.name for key in changes})

    def _regathered(self, names: Iterable[str]) -> "Facts":
        gathered = {name: new for name in names if (new := self._gather(name)) != self.namespace(name)}
        namespaces = self.namespaces
        if gathered:
            namespaces = {**namespaces, **gathered}
            for name in (name for name, each in gathered.items() if each == UNKNOWN_NAMESPACE):
                del namespaces[name]
        return replace(self, namespaces=namespaces, runtime_classes=self.of(RuntimeClass))

    def _gather(self, name: str) -> NamespaceFacts:
        limit_ranges, quotas = self.of(LimitRange, name), self.of(ResourceQuota, name)
        # Each kind has its own watch, so a LimitRange may be known before its namespace is.
        settings = self.of(Namespace).get(name)
        ranges = [each for key in sorted(limit_ranges) for each in limit_ranges[key]]
        scalings = [(key, each) for key, each in self.of(HorizontalPodAutoscaler, name).items() if each]
        return NamespaceFacts(
            labels=settings.labels if settings else None,
            ranges=tuple(each for each in ranges if isinstance(each, MemoryRange)),
            node_selector=settings.node_selector if settings else {},
            quotas=tuple(quotas[key].quota for key in sorted(quotas)),
            cpu_ranges=tuple(each for each in ranges if isinstance(each, CpuRange)),
            scaled_on_memory={key: each.target for key, each in scalings if "memory" in each.resources},
            scaled_on_cpu={key: each.target for key, each in scalings if "cpu" in each.resources},
        )


NO_FACTS = Facts()


class Fact(NamedTuple):
    kind: type[FactKind[Any]]
    key: Key
    value: Any


class FactSet:
    """Gathers facts an object at a time, so that only what is kept stays in memory."""

    def __init__(self) -> None:
        self._found: dict[type[FactKind[Any]], dict[Key, Any]] = defaultdict(dict)

    def add(self, data: Json, default_namespace: str) -> Fact:
        """Adds an object of `FACT_KINDS`, or raises msgspec.ValidationError if it cannot be read."""
        kind, metadata = FACT_KINDS[data["kind"]], data["metadata"]
        for each in (SizesWithPeaks, JvmsConfigMap, TeamConfigMap):
            if (kind.resource, metadata.get("name")) == (each.resource, each.only_name):
                kind = each
        namespace = str(metadata.get("namespace") or default_namespace) if kind.resource.is_namespaced else ""
        fact = Fact(kind, Key(namespace, str(metadata.get("name"))), msgspec.convert(data, kind).fact())
        self._found[kind][fact.key] = fact.value
        return fact

    def discard(self, kind: type[FactKind[Any]], key: Key) -> None:
        self._found.get(kind, {}).pop(key, None)

    def snapshot(self) -> Facts:
        facts = NO_FACTS
        for kind, changes in self._found.items():
            facts = facts.with_objects(kind, changes)
        return facts


def facts_of(objects: Iterable[Json], default_namespace: str = "default") -> Facts:
    """Returns the facts in some objects, which must all be of `FACT_KINDS`."""
    found = FactSet()
    for each in objects:
        found.add(each, default_namespace)
    return found.snapshot()
