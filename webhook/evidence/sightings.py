"""Says whose container each of an agent's reports is about, and what it teaches of that workload's JVM."""

import hashlib
import math
import threading
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from webhook.engines.java import JAVA
from webhook.evidence.figures import MeasuredContainer
from webhook.formats.agent import ContainerReport, JvmSettings
from webhook.formats.memory import records_of
from webhook.formats.observed import ObservedJvm, ObservedKey
from webhook.jvm import Jvm
from webhook.jvm.model import HeapShare
from webhook.jvm.override import override_in
from webhook.kube.facts import Facts
from webhook.kube.live import LivePod
from webhook.kube.paths import Key
from webhook.kube.quantity import MIB, ceil_mib
from webhook.kube.resources import Amounts
from webhook.policy import Policy
from webhook.shaping.input import knowledge_of
from webhook.shaping.observed import settings_hash, shown_jvms
from webhook.shaping.workload import rules_for, workload_under

AWAITED_SECONDS = 600  # An ended pod waits this long for its agent's last word.
MOST_ENDED = 20_000
MOST_PENDING = 4000  # of one namespace

_DAY = 86400
_RUNS_KEPT = 3  # of each container, as it may restart between two polls
_BESIDE_STEP = 64  # Finer figures would only be stored more often.


class _Spec(NamedTuple):
    """What is kept of a container as it was admitted. Pods that are alike share it. Sizes are in MiB."""

    workload: str
    name: str
    settings: str  # empty if it is an engine's, or has no workload
    shown: Jvm | None
    limit: int
    own_heap: int  # its owner's, if we have rewritten that
    override: int


class ContainerRun(NamedTuple):
    id: str  # only its start
    spec: _Spec
    image: str
    is_settled: bool  # It is ready or has ended, so a JVM that only prepares its start is behind it.


@dataclass(slots=True)
class NodePod:
    """A pod of an opted-in namespace that has a node."""

    key: Key
    uid: str
    node: str
    born: int
    specs: tuple[_Spec, ...]
    runs: tuple[ContainerRun, ...] = ()
    is_resized: bool = False
    ended: int = 0
    cursor: float = 0  # how far its figures have been taken in
    read_for: tuple[MeasuredContainer, ...] = ()  # and for which containers

    def run(self, container_id: str) -> ContainerRun | None:
        return next((each for each in self.runs if container_id.startswith(each.id)), None)


class Sightings:
    """The pods that the agents are asked about, and what has been seen of them but is not stored yet."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pods: dict[Key, NodePod] = {}  # the newest of each name
        self._on_node: dict[str, dict[str, NodePod]] = defaultdict(dict)  # by uid
        self._ended: dict[str, NodePod] = {}  # by uid, in the order of their ends
        self._pending: dict[str, dict[ObservedKey, ObservedJvm]] = {}

    def observe(self, pod: LivePod, policy: Policy, facts: Facts, now: int) -> None:
        """Takes in one version of a pod."""
        known = self._pods.get(pod.key)
        if known and known.uid != pod.metadata.uid:
            self.pod_gone(pod.key, now)
            known = None
        if not pod.spec.node_name or (pod.is_finished and not known):
            return
        specs = _specs_of(pod, policy, facts)
        known = known or NodePod(pod.key, pod.metadata.uid, pod.spec.node_name, pod.born, specs)
        by_name, runs = {each.name: each for each in specs}, {each.id: each for each in known.runs}
        for status in pod.container_statuses:
            if (name := status.container_id.rpartition("/")[2][:16]) and status.name in by_name:
                is_settled = (
                    status.ready or bool(status.state.terminated) or (name in runs and runs[name].is_settled)
                )
                runs[name] = ContainerRun(
                    name, by_name[status.name], _short_hash(status.image_id), is_settled
                )
        known.specs, known.is_resized = specs, bool(pod.resized_at)
        known.runs = tuple(runs.values())[-_RUNS_KEPT * len(specs) :]
        with self._lock:
            self._pods[pod.key] = self._on_node[known.node][known.uid] = known
        if pod.is_finished:
            self.pod_gone(pod.key, now)

    def pod_gone(self, key: Key, now: int) -> None:
        with self._lock:
            if pod := self._pods.pop(key, None):
                pod.ended, self._ended[pod.uid] = now, pod

    def forget(self, pod: NodePod) -> None:
        with self._lock:
            self._ended.pop(pod.uid, None)
            self._on_node[pod.node].pop(pod.uid, None)
            if not self._on_node[pod.node]:
                del self._on_node[pod.node]

    def sweep(self, facts: Facts, now: int, nodes: Container[str]) -> None:
        """Forgets the ended pods that no agent of these `nodes` will tell of, and namespaces that opt out."""
        with self._lock:
            ended = list(self._ended.values())
            self._pending = {
                name: each for name, each in self._pending.items() if facts.namespace(name).is_enabled
            }
        for rank, pod in enumerate(reversed(ended)):
            if rank >= MOST_ENDED or now - pod.ended > AWAITED_SECONDS or pod.node not in nodes:
                self.forget(pod)

    def awaited(self) -> set[Key]:
        """Returns the pods that have ended, and whose last figures are still with their agents."""
        with self._lock:
            return {each.key for each in self._ended.values()}

    def pods_on(self, node: str) -> list[NodePod]:
        with self._lock:
            return list(self._on_node[node].values()) if node in self._on_node else []

    def add(self, pod: NodePod, run: ContainerRun, report: ContainerReport, facts: Facts, now: int) -> bool:
        """Notes what a report shows of its workload's JVM, and says whether that was unknown."""
        namespace, spec = pod.key.namespace, run.spec
        if not (spec.settings and run.is_settled):
            return False
        stored = facts.observed(namespace)
        others = (
            [each for each in stored.records(spec.workload) if each.container == spec.name] if stored else []
        )
        seen = _record_of(pod, run, report, now)
        with self._lock:
            pending = self._pending.get(namespace, {})
            known = pending.get(seen.key) or next((each for each in others if each.key == seen.key), None)
            # That a container runs no JVM is worth storing only if it once did.
            if not (report.jvms or any(each.jvms for each in others)) or (known and pod.is_resized):
                return False
            new = merged(known, seen) if known else seen
            is_rollback = bool(others) and others[0].key != new.key and others[0].born < new.born
            is_news = not known or is_rollback or (new.gist, new.seen) != (known.gist, known.seen)
            if is_news and (seen.key in pending or len(pending) < MOST_PENDING):
                self._pending.setdefault(namespace, {})[seen.key] = new
            return is_news and not known

    def pending(self) -> list[str]:
        """Returns the namespaces that have something to store."""
        with self._lock:
            return list(self._pending)

    def pending_in(self, namespace: str) -> list[ObservedJvm]:
        with self._lock:
            return list(self._pending.get(namespace, {}).values())

    def settle(self, namespace: str, stored: list[ObservedJvm]) -> None:
        """Lets go of the records that are stored now, unless a later one has taken their place."""
        with self._lock:
            pending = self._pending.get(namespace, {})
            for each in stored:
                if pending.get(each.key) is each:
                    del pending[each.key]
            if not pending:
                self._pending.pop(namespace, None)


def _specs_of(pod: LivePod, policy: Policy, facts: Facts) -> tuple[_Spec, ...]:
    policy, records = policy.for_namespace(pod.metadata.namespace), records_of(pod).containers
    workload = workload_under(rules_for(pod, policy, facts), pod.metadata) or ""
    jvms, specs = shown_jvms(pod, knowledge_of(pod.metadata.namespace, policy, facts)), []
    for container, jvm in zip(pod.containers, jvms, strict=True):
        sized, override = records.get(container.name), override_in(container)
        settings = settings_hash(container, sized) if workload and not (jvm and jvm.kind != JAVA.name) else ""
        limit = Amounts.of(container.resources).limit or Amounts.of(pod.spec.resources).limit
        own_heap = sized.owners_heap(jvm.heap) if sized and jvm else 0
        sizes = ceil_mib(limit), own_heap, override.heap if override else 0
        specs.append(_Spec(workload, container.name, settings, jvm if settings else None, *sizes))
    return _shared(tuple(specs))


@lru_cache(maxsize=4096)
def _shared(specs: tuple[_Spec, ...]) -> tuple[_Spec, ...]:
    return specs


@lru_cache(maxsize=1024)
def _short_hash(text: str) -> str:
    """Hashes an image's id by its digest alone, as a node may have pulled that under another name."""
    return (
        text and hashlib.blake2s(text.rpartition(":")[2].encode(errors="replace"), digest_size=4).hexdigest()
    )


def _mebibytes(size: int) -> int:
    return min(ceil_mib(size), 1 << 30)


def _record_of(pod: NodePod, run: ContainerRun, report: ContainerReport, now: int) -> ObservedJvm:
    spec, jvm = run.spec, report.settings
    seen = ObservedJvm(spec.workload, spec.name, spec.settings, run.image, pod.born, now - now % _DAY)
    seen = replace(seen, jvms=min(report.jvms, 2), obstacle=report.obstacle, is_minor=report.is_minor)
    if not jvm:
        return seen
    heap, shown = _heap_of(spec, jvm), spec.shown
    is_stated = bool(jvm.is_fixed and shown and shown.heap and ceil_mib(shown.heap) == heap)
    if shown and shown.share and not shown.share.is_assumed:
        is_stated = math.isclose(shown.share.percent, jvm.percent)
    is_obeyed = not spec.override or (jvm.is_overridden and 0 <= jvm.heap // MIB - spec.override < 512)
    beside = ceil_mib(report.use.beside) if report.use else 0
    return replace(
        seen,
        version=jvm.version,
        collector=jvm.collector,
        is_collector_chosen=jvm.is_collector_chosen,
        heap=(is_stated and spec.own_heap) or heap,
        limit=min(spec.limit, 1 << 30),
        percent=jvm.percent if heap else 0,
        is_scripted=bool(spec.limit and jvm.stated % MIB and not is_stated),  # Nobody types such a size.
        is_stated=is_stated,
        initial=0 if jvm.is_overridden or spec.own_heap else _mebibytes(jvm.initial),
        least=_mebibytes(jvm.least),
        takes_override=bool(jvm.stated) and is_obeyed and not jvm.has_variable,
        direct=_mebibytes(jvm.direct),
        metaspace=_mebibytes(jvm.metaspace),
        beside=math.ceil(beside / _BESIDE_STEP) * _BESIDE_STEP,
        exits_when_full=jvm.exits_when_full,
    )


def _heap_of(spec: _Spec, jvm: JvmSettings) -> int:
    """Returns the heap that a JVM has without our override, or zero if nothing tells what it will be."""
    if jvm.is_overridden or jvm.is_fixed:
        return _mebibytes(jvm.stated or (0 if jvm.is_overridden else jvm.heap))
    expected = max(HeapShare(jvm.percent, is_assumed=True).of(spec.limit * MIB), jvm.initial)
    # An old JVM may not see its cgroup, and take its share of the whole node.
    return _mebibytes(jvm.heap) if not spec.limit or jvm.heap <= 1.1 * expected + 32 * MIB else 0


def merged(known: ObservedJvm, seen: ObservedJvm) -> ObservedJvm:
    """Returns what two records of the same settings show together. Whatever calls for care stays."""
    old, new = sorted((known, seen), key=lambda each: (bool(each.jvms), each.born, each.heap))
    has_both, are_flags = bool(old.heap and new.heap), not (old.percent or new.percent)
    is_other_heap = has_both and (old.heap != new.heap if are_flags else old.percent != new.percent)
    is_scripted = old.is_scripted or new.is_scripted
    if (
        has_both and are_flags and old.limit != new.limit
    ):  # A script's -Xmx moves the way that the limit does.
        has_risen = (new.limit or math.inf) > (old.limit or math.inf)
        is_scripted = new.is_scripted or (is_other_heap and has_risen == (new.heap > old.heap))
    is_unexplained = not is_scripted and (is_other_heap or old.is_scripted)
    is_other_image = bool(old.image and new.image) and old.image != new.image
    return replace(
        new,
        seen=max(old.seen, new.seen),
        jvms=max(old.jvms, new.jvms),
        is_scripted=is_scripted,
        is_stated=new.is_stated and (old.is_stated or not old.heap),
        is_unsteady=old.is_unsteady or new.is_unsteady or is_other_image or is_unexplained,
        is_minor=new.is_minor and (old.is_minor or not old.jvms),
        initial=new.initial or old.initial,
        takes_override=new.takes_override and (old.takes_override or not old.heap),
        beside=max(old.beside, new.beside),
    )
