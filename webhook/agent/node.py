"""Watches the JVMs in a node's pods, and keeps their summaries until the controller has them."""

import heapq
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from webhook.agent.cgroups import Cgroup, CgroupTree, ContainerPlace, container_of
from webhook.agent.load import LoadLog
from webhook.agent.processes import JvmProcess, jvm_at, pids_in
from webhook.agent.spans import UseLog
from webhook.agent.turns import Turns
from webhook.formats.agent import (
    MOST_CONTAINERS,
    AgentAnswer,
    AgentRequest,
    ContainerReport,
    GarbageCollector,
    JvmSettings,
    Obstacle,
)
from webhook.formats.sizes import CpuSampling, Spans
from webhook.process.timeshare import TimeShare

MOST_CHECKS = 5000  # of processes in one look; the others wait for the next
MOST_PODS = 2048
MOST_CONTAINERS_A_POD = 64  # with those that have ended
MOST_JVMS_A_POD = 32
KEPT_SECONDS = 900  # for a pod that has ended, and has not been collected
NAMED_WITHIN_SECONDS = 30  # The controller knows of a pod by then.
NO_JVM_SECONDS = 300  # A container that shows no JVM for this long is taken to have none.

_LONGEST_RECHECK_SECONDS = 60  # A process may become a JVM at any time, but mostly does as it starts.
_UNREADABLE_SECONDS = 5  # Until then, a JVM that cannot be read may only be starting.
_MOST_WAITING = 1024
_BURST_SECONDS = 0.5


@dataclass(slots=True)
class _Process:
    seen_at: float
    due_at: float


@dataclass(slots=True)
class _Jvm:
    """What outlasts a JVM's process."""

    settings: JvmSettings | None
    obstacle: Obstacle
    found_at: float
    is_init: bool = False
    peak: int = 0
    seconds: float = 0


class _Container:
    def __init__(self, place: ContainerPlace, now: float) -> None:
        self.place, self.first_seen_at, self.seen_at, self.examined_at = place, now, now, now
        self.running: dict[int, tuple[JvmProcess, _Jvm]] = {}
        self.log, self.load = UseLog(), LoadLog()
        self._main: _Jvm | None = None
        self._jvms = self._peak = 0
        self._lock = threading.Lock()  # It is never held during a read.
        self._cgroup: Cgroup | None = None

    def adopt(self, pid: int, process: JvmProcess, cgroups: CgroupTree) -> None:
        """Takes a JVM in, or a further try at one that could not be read."""
        self._cgroup = self._cgroup or cgroups.find(self.place)
        with self._lock:
            jvm = self.running[pid][1] if pid in self.running else _Jvm(None, Obstacle.NONE, self.examined_at)
            jvm.settings, jvm.obstacle, jvm.is_init = process.settings, process.obstacle, process.is_init
            self._jvms += pid not in self.running
            self.running[pid] = process, jvm

    def sample(self, clock: Callable[[], float]) -> None:
        heap, main = None, self._main
        for pid, (process, jvm) in list(self.running.items()):
            try:
                size, sample = process.anonymous(), process.sample()
            except OSError:
                del self.running[pid]
                continue
            jvm.peak = max(jvm.peak, size + (sample.committed if sample and _is_zgc(jvm) else 0))
            jvm.seconds = clock() - jvm.found_at
            if main is None or jvm.peak >= main.peak:
                main, heap = jvm, sample
        cgroup = self._cgroup.sample() if self._cgroup else None
        with self._lock:
            if main is not self._main:
                self.log.change_jvm()
            self._main, self._peak = main, max(self._peak, cgroup.anonymous if cgroup else 0)
            self.seen_at = clock()
            if cgroup:
                self.load.add(self.seen_at, cgroup)
            self.log.add(self.seen_at, cgroup, heap, is_zgc=bool(main and _is_zgc(main)))

    def report(self, since: float, now: float, unix_time: int) -> ContainerReport | None:
        pod, container, _ = self.place
        with self._lock:
            if not (main := self._main):
                is_sure = self.examined_at - self.first_seen_at >= NO_JVM_SECONDS
                return ContainerReport(pod, container) if is_sure else None
            use, is_minor = self.log.since(since, now, is_over=not self.running), 2 * main.peak < self._peak
            if use:
                use = replace(use, **self.load.percentiles(unix_time, is_over=not self.running)._asdict())
            return ContainerReport(
                pod,
                container,
                self._jvms,
                main.settings,
                main.obstacle,
                is_minor,
                use,
                main.is_init,
                main.seconds,
            )


def _is_zgc(jvm: _Jvm) -> bool:
    return bool(jvm.settings and jvm.settings.collector == GarbageCollector.ZGC)


class _Pod:
    def __init__(self, now: float) -> None:
        self.first_seen_at = self.seen_at = now
        self.is_wanted = True  # until a request leaves it out
        self.containers: dict[str, _Container] = {}
        self.waiting: dict[int, tuple[_Container, float]] = {}  # the processes to examine, each with its age

    def offer(self, pid: int, place: ContainerPlace, age: float, now: float) -> None:
        """Has a process examined in the pod's next turn, unless it is being read already."""
        container = self.containers.get(place.id) or _Container(place, now)
        container.seen_at, self.containers[place.id] = now, container
        if len(self.containers) > MOST_CONTAINERS_A_POD:
            idlest = min(self.containers.values(), key=lambda each: (bool(each.running), each.seen_at))
            del self.containers[idlest.place.id]
        known = container.running.get(pid)
        if not (known and known[0].hotspot) and len(self.waiting) < _MOST_WAITING:
            self.waiting[pid] = container, age


class NodeWatch:
    """One thread calls `look` again and again, and any other may `collect`."""

    def __init__(self, proc: Path, cgroups: Path, clock: Callable[[], float] = time.monotonic) -> None:
        self.turns = Turns()
        self._proc, self._cgroups, self._clock = proc, CgroupTree(cgroups), clock
        self._memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
        self._processes: dict[int, _Process] = {}  # The kernel bounds these.
        self._pods: dict[str, _Pod] = {}
        self._lock = threading.Lock()  # for `_pods`, and for each pod's `containers`
        self._time = TimeShare(_BURST_SECONDS, clock)

    def __len__(self) -> int:
        return len(self._pods)

    def look(self) -> None:
        """Finds new JVMs, and takes one sample of each."""
        self._find_processes()
        with self._lock:
            now = self._clock()
            self._pods = {uid: pod for uid, pod in self._pods.items() if _is_kept(pod, now)}
            pods = {uid: (pod, list(pod.containers.values())) for uid, pod in self._pods.items()}
        self.turns.run(
            {
                uid: partial(self._look_at, uid, pod, containers)
                for uid, (pod, containers) in pods.items()
                if pod.waiting or any(each.running for each in containers)
            }
        )

    def _find_processes(self) -> None:
        now, known = self._clock(), self._processes
        self._processes = {pid: known.get(pid) or _Process(now, now) for pid in pids_in(self._proc)}
        due = (each for each in self._processes.items() if each[1].due_at <= now)
        for pid, process in heapq.nsmallest(MOST_CHECKS, due, key=lambda each: each[1].due_at):
            age = now - process.seen_at
            process.due_at = now + min(age / 2, _LONGEST_RECHECK_SECONDS)
            with suppress(OSError):
                if place := container_of(self._proc / str(pid)):
                    self._offer(pid, place, age, now)

    def _offer(self, pid: int, place: ContainerPlace, age: float, now: float) -> None:
        with self._lock:
            if place.pod in self._pods or len(self._pods) < MOST_PODS:
                pod = self._pods[place.pod] = self._pods.get(place.pod) or _Pod(now)
                pod.seen_at = now
                if pod.is_wanted:
                    pod.offer(pid, place, age, now)

    def _look_at(self, uid: str, pod: _Pod, containers: list[_Container]) -> None:
        waiting = pod.waiting
        while waiting and self._time.allows(uid):
            pid, (container, age) = waiting.popitem()
            if sum(len(each.running) for each in containers) >= MOST_JVMS_A_POD:
                continue
            with self._time.charging(uid), suppress(OSError):
                found = jvm_at(self._proc / str(pid))
                container.examined_at = self._clock()
                if found and (not found.hotspot.is_tool if found.hotspot else age >= _UNREADABLE_SECONDS):
                    container.adopt(pid, found, self._cgroups)
        for container in containers:
            if container.running:
                container.sample(self._clock)

    def collect(self, request: AgentRequest) -> AgentAnswer:
        """Returns the summaries of the pods that are asked for. It forgets the others, and leaves them be."""
        now, reports = self._clock(), []
        with self._lock:
            for uid, pod in self._pods.items():
                if wanted := request.pods.get(uid):
                    pod.is_wanted = True
                    for container in pod.containers.values():
                        container.log.spans = Spans.of(wanted.period) if wanted.period else Spans()
                        if wanted.cpu_period:
                            container.load.sampling = CpuSampling(wanted.cpu_period, wanted.is_job)
                        # The clock starts anew with the node, and a pod may outlast that.
                        reports.append(
                            container.report(wanted.since * (wanted.since <= now), now, request.time)
                        )
                elif now - pod.first_seen_at >= NAMED_WITHIN_SECONDS:
                    pod.is_wanted, pod.containers, pod.waiting = False, {}, {}
        return AgentAnswer(1, now, tuple(filter(None, reports))[:MOST_CONTAINERS], self._memory)


def _is_kept(pod: _Pod, now: float) -> bool:
    """Drops a pod's containers that are long gone, and says whether the pod itself stays."""
    pod.containers = {key: each for key, each in pod.containers.items() if now - each.seen_at < KEPT_SECONDS}
    return bool(pod.containers) or now - pod.seen_at < 2 * _LONGEST_RECHECK_SECONDS
