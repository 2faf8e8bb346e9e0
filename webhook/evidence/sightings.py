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
from webhook.evidence.cpu import Measured
from webhook.evidence.observations import following, merged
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
from webhook.shaping.observed import asked_limit, settings_hash, shown_jvms
from webhook.shaping.workload import rules_for, workload_under

AWAITED_SECONDS = 600  # An ended pod waits this long for its agent's last word.
MOST_ENDED = 20_000
MOST_PENDING = 4000  # of one namespace

_DAY = 86400
_MOST = 1 << 30  # the largest size that can be stored
_STARTED_SECONDS = 180  # A JVM that has run for this long is taken to be more than a step of a start.
_OF_THE_NODE = 0.2  # Under no limit, so large an -Xmx may be a script's share of the node's memory.
_OWN_ENDS = 0, 3  # It has finished, or its heap was full.
_RUNS_KEPT = 3  # of each container, as it may restart between two polls
_BESIDE_STEP = 64  # Finer figures would only be stored more often.


class _Spec(NamedTuple):
    """What is kept of a container as it was admitted. Pods that are alike share it. Sizes are in MiB."""

    workload: str
    name: str
    settings: str  # empty if it is an engine's, or has no workload
    shown: Jvm | None
    limit: int
    asked: int
    own_heap: int  # its owner's, if we have rewritten that
    override: int
    has_probe: bool  # Its being ready then says that it serves.


class ContainerRun(NamedTuple):
    id: str  # only its start
    spec: _Spec
    image: str
    has_started: bool  # It has served, or has ended by its JVM's own doing.


@dataclass(slots=True)
class NodePod:
    """A pod of an opted-in namespace that has a node."""

    key: Key
    uid: str
    node: str
    born: int
    runs: tuple[ContainerRun, ...] = ()
    is_resized: bool = False
    ended: int = 0
    cursor: float = 0  # how far its figures have been taken in
    read_for: tuple[Measured, ...] = ()  # and for which containers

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
        known = known or NodePod(pod.key, pod.metadata.uid, pod.spec.node_name, pod.born)
        by_name, runs = {each.name: each for each in specs}, known.runs
        for status in pod.container_statuses:
            if (name := status.container_id.rpartition("/")[2][:16]) and (spec := by_name.get(status.name)):
                end = status.last_state.terminated if status.state.waiting else status.state.terminated
                earlier = known.run(name)
                has_started = (status.ready and spec.has_probe) or (end and end.exit_code in _OWN_ENDS)
                has_started = has_started or (earlier and earlier.has_started)
                run = ContainerRun(name, spec, _short_hash(status.image_id), bool(has_started))
                own = [each for each in runs if each.spec.name == spec.name and each.id != name]
                runs = (*(each for each in runs if each.spec.name != spec.name), *own[1 - _RUNS_KEPT :], run)
        known.runs, known.is_resized = runs, bool(pod.resized_at)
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

    def add(
        self,
        pod: NodePod,
        run: ContainerRun,
        report: ContainerReport,
        facts: Facts,
        now: int,
        memory: int = 0,
    ) -> bool:
        """Notes what a report shows of its workload's JVM, and says whether that was unknown.

        `memory` is the node's. Of a pod that was resized in place, nothing tells the limit that its JVM saw.
        """
        namespace, spec = pod.key.namespace, run.spec
        if not spec.settings or pod.is_resized:
            return False
        stored = facts.observed(namespace)
        others = (
            [each for each in stored.records(spec.workload) if each.container == spec.name] if stored else []
        )
        if not (report.jvms or any(each.jvms for each in others)):  # It has never run a JVM.
            return False
        seen = _record_of(pod, run, report, memory, now)
        with self._lock:
            pending = self._pending.get(namespace, {})
            known = pending.get(seen.key) or next((each for each in others if each.key == seen.key), None)
            new = merged(known, seen) if known else following(others[0], seen) if others else seen
            is_rollback = bool(others) and others[0].key != new.key and others[0].born < new.born
            is_news = not known or is_rollback or (new.gist, new.seen) != (known.gist, known.seen)
            if is_news and (seen.key in pending or len(pending) < MOST_PENDING):
                self._pending.setdefault(namespace, {})[seen.key] = new
            return not known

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
        settings = (
            settings_hash(container, pod.spec.volumes, sized)
            if workload and not (jvm and jvm.kind != JAVA.name)
            else ""
        )
        limit = Amounts.of(container.resources).limit or Amounts.of(pod.spec.resources).limit
        own_heap = sized.owners_heap(jvm.heap) if sized and jvm else 0
        sizes = (
            min(ceil_mib(limit), _MOST),
            min(asked_limit(container, sized), _MOST),
            own_heap,
            override.heap if override else 0,
        )
        has_probe = bool(container.readiness_probe or container.startup_probe)
        specs.append(_Spec(workload, container.name, settings, jvm if settings else None, *sizes, has_probe))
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
    return min(ceil_mib(size), _MOST)


def _record_of(
    pod: NodePod, run: ContainerRun, report: ContainerReport, memory: int, now: int
) -> ObservedJvm:
    spec, jvm = run.spec, report.settings
    seen = ObservedJvm(spec.workload, spec.name, spec.settings, run.image, pod.born, now - now % _DAY)
    seen = replace(seen, jvms=min(report.jvms, 2), obstacle=report.obstacle, is_minor=report.is_minor)
    if not jvm:
        return seen
    seen = replace(
        seen, is_brief=not (run.has_started or report.is_init or report.seconds >= _STARTED_SECONDS)
    )
    heap, shown = _heap_of(spec, jvm), spec.shown
    is_stated = bool(jvm.is_fixed and shown and shown.heap and ceil_mib(shown.heap) == heap)
    if shown and shown.share and not shown.share.is_assumed:
        is_stated = math.isclose(shown.share.percent, jvm.percent)
    is_obeyed = not spec.override or (jvm.is_overridden and 0 <= jvm.heap // MIB - spec.override < 512)
    # Nobody types a size that is no whole MiB.
    is_worked_out = bool(jvm.stated % MIB) or (not spec.limit and 0 < _OF_THE_NODE * memory <= heap * MIB)
    beside = ceil_mib(report.use.beside) if report.use else 0
    return replace(
        seen,
        version=jvm.version,
        collector=jvm.collector,
        is_collector_chosen=jvm.is_collector_chosen,
        heap=(is_stated and spec.own_heap) or heap,
        limit=spec.limit,
        asked=spec.asked,
        percent=jvm.percent if heap else 0,
        is_scripted=jvm.is_fixed and is_worked_out and not is_stated,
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
