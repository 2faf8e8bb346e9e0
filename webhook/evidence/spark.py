"""Spark's drivers as a source: each tells how much memory and CPU its executors have needed."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import accumulate
from typing import Annotated, NamedTuple
from urllib.parse import quote

import msgspec
from msgspec import Meta, Struct, field
from msgspec.structs import replace

from webhook.budget import POLL_ITEMS
from webhook.engines.spark import labels as spark
from webhook.evidence import EvidenceRefused
from webhook.evidence.cpu import Measured
from webhook.evidence.figures import Figures
from webhook.evidence.pods import PodAddress, PodPoll, address_of
from webhook.evidence.source import Source
from webhook.formats.sizes import PERCENTILE, Spans
from webhook.kube.live import LivePod
from webhook.kube.paths import Key
from webhook.kube.pod import View
from webhook.kube.status import unix_time

_LEAST_TASK_MILLISECONDS = 30_000  # In less, a JVM that is warming up can look as if it were short of heap.

_SIGNS_OF_WORKERS = ("PythonRunner", "RRunner", "pyspark", "PYSPARK", ".py", "SparkConnectServer")

Count = Annotated[int, Meta(ge=0, le=1 << 62)]


class _PeakMetrics(Struct, frozen=True, gc=False):
    unified: Count = field(default=0, name="OnHeapUnifiedMemory")
    storage: Count = field(default=0, name="OnHeapStorageMemory")
    execution: Count = field(default=0, name="OnHeapExecutionMemory")


class _Pool(View, frozen=True):
    used_on_heap_storage_memory: Count = 0
    total_on_heap_storage_memory: Count = 0


class _Executor(View, frozen=True):
    id: Annotated[str, Meta(max_length=64)]
    resource_profile_id: Count = 0
    max_tasks: Count = 1
    total_cores: Count = 0
    completed_tasks: Count = 0
    total_duration: Count = 0
    total_gc_time: Count = field(default=0, name="totalGCTime")
    max_memory: Count = 0
    disk_used: Count = 0
    memory_metrics: _Pool | None = None
    peak_memory_metrics: _PeakMetrics | None = None


class _Stage(View, frozen=True):
    stage_id: Count
    attempt_id: Count = 0
    num_complete_tasks: Count = 0
    peak_execution_memory: Count = 0  # the sum of its tasks' peaks
    memory_bytes_spilled: Count = 0
    disk_bytes_spilled: Count = 0
    executor_run_time: Count = 0  # This and the time in GC are in milliseconds, and the rest in nanoseconds.
    jvm_gc_time: Count = 0
    executor_cpu_time: Count = 0
    executor_deserialize_cpu_time: Count = 0

    @property
    def cpu_share(self) -> float:
        """How much of its core a task has used. The collector's threads are taken to use as much."""
        own = (self.executor_cpu_time + self.executor_deserialize_cpu_time) / 1e6
        return min(1, (own + self.jvm_gc_time) / max(1, self.executor_run_time))

    @property
    def mean_peak(self) -> float:
        return self.peak_execution_memory / max(1, self.num_complete_tasks)


class _TaskSummary(View, frozen=True):
    peak_execution_memory: tuple[Annotated[float, Meta(ge=0)], ...] = ()


_EXECUTORS = msgspec.json.Decoder(Annotated[list[_Executor], Meta(max_length=POLL_ITEMS)])
_STAGES = msgspec.json.Decoder(Annotated[list[_Stage], Meta(max_length=POLL_ITEMS)])
_TASK_SUMMARY = msgspec.json.Decoder(_TaskSummary)


class Driver(NamedTuple):
    """A running driver, with the address of its REST API and its app's id."""

    address: PodAddress
    app: str
    started: int = 0
    pod: str = ""
    has_workers: bool = False  # Its tasks may run in other processes, whose CPU Spark does not count.


class SparkSource(Source[Driver]):
    name = "spark"
    failure = "cannot read a Spark driver's figures"

    def subject_of(self, pod: LivePod) -> Driver | None:
        labels = pod.metadata.labels or {}
        if spark.role(labels) != spark.DRIVER or not labels.get(spark.APP):
            return None
        address = address_of(pod, "spark-ui", 4040)
        started = unix_time(pod.status.start_time) or pod.born
        has_workers = any(each.mentions(sign) for each in pod.containers for sign in _SIGNS_OF_WORKERS)
        return address and Driver(address, labels[spark.APP], started, pod.metadata.name, has_workers)

    def targets(self, pods: Mapping[Key, Driver]) -> Iterable[tuple[str, Driver]]:
        """Yields the drivers whose executors are measured."""
        namespaces, pods_in = {key.namespace for key in pods}, self.context.ledger.pods_in
        apps = {(name, pod.app) for name in namespaces for pod in pods_in(name).values() if pod.position}
        return ((key.namespace, each) for key, each in pods.items() if (key.namespace, each.app) in apps)

    def longest_back_off(self, subject: Driver) -> float:
        """A driver's figures go when it ends, so each poll leaves at most a twentieth of its run unseen."""
        return max(1, min((self.context.now() - subject.started) / 20, Spans().interval))

    def fields_of(self, namespace: str, subject: Driver) -> dict[str, str]:
        return {"pod": f"{namespace}/{subject.pod}"}

    def poll(self, namespace: str, subject: Driver) -> float:
        by_executor, ledger = executor_figures(namespace, subject), self.context.ledger
        for pod in ledger.pods_in(namespace).values():
            if pod.app == subject.app and (figures := by_executor.get(str(pod.position))):
                executors = [each for each in pod.memory if each.terms.jvm.kind == "spark-executor"]
                cpu = [
                    each
                    for each in pod.cpu
                    if each.terms.kind == "spark-executor" and not subject.has_workers
                ]
                measured: list[Measured] = [*executors, *cpu]
                for each in measured:
                    ledger.add(namespace, pod, each, replace(figures, start=self.context.now()))
        return self.longest_back_off(subject)


SOURCE = SparkSource


def executor_figures(namespace: str, driver: Driver) -> dict[str, Figures]:
    """Returns each executor's figures by its id. They cover its whole life so far."""
    with PodPoll(namespace, driver.address, f"/api/v1/applications/{quote(driver.app, safe='')}/") as poll:
        return _ask_for_figures(poll)


def _ask_for_figures(poll: PodPoll) -> dict[str, Figures]:
    executors: list[_Executor] = [
        each for each in poll.get("allexecutors", _EXECUTORS) if each.id != "driver"
    ]
    stages: list[_Stage] = poll.get("stages", _STAGES)
    has_spilled = any(each.memory_bytes_spilled or each.disk_bytes_spilled for each in stages)
    # An executor samples its peaks only at each heartbeat, and misses short tasks. A task's own is exact.
    task_peak = 0.0
    if (stage := max(stages, key=lambda each: each.mean_peak, default=None)) and stage.mean_peak:
        task_peak = stage.mean_peak
        route = f"stages/{stage.stage_id}/{stage.attempt_id}/taskSummary?quantiles=1.0"
        with suppress(EvidenceRefused):  # It has no summary until one of the stage's tasks has succeeded.
            task_peak = max((task_peak, *poll.get(route, _TASK_SUMMARY).peak_execution_memory))
    slots = _usual_slots(executors)
    found = {
        each.id: _figures(each, slots[each.resource_profile_id], task_peak, has_spilled) for each in executors
    }
    for each in executors if (share := _cpu_share(stages)) else ():
        if each.completed_tasks:
            cores = max(each.total_cores, slots[each.resource_profile_id])
            found[each.id] = replace(found[each.id] or Figures(0), cpu=cores * share)
    return {name: figures for name, figures in found.items() if figures}


def _cpu_share(stages: list[_Stage]) -> float:
    """Returns the percentile, over all task time, of the share of its core that a task has used."""
    timed = sorted((each for each in stages if each.executor_cpu_time), key=lambda each: each.cpu_share)
    sums = list(accumulate(each.executor_run_time for each in timed))
    return timed[bisect_left(sums, PERCENTILE * sums[-1])].cpu_share if timed else 0


def _usual_slots(executors: list[_Executor]) -> dict[int, int]:
    """Returns how many tasks an executor of the next run will take at once, by resource profile.

    From Spark 4.2, those that start after an OOM take only one. The earlier ones stay listed when they end.
    """
    fewest_first = sorted(executors, key=lambda each: each.max_tasks)
    return {each.resource_profile_id: each.max_tasks for each in fewest_first}


def _figures(executor: _Executor, slots: int, task_peak: float, has_spilled: bool) -> Figures | None:
    """Returns an executor's figures, as they would be with this many tasks at once."""
    memory, sampled = executor.memory_metrics or _Pool(), executor.peak_memory_metrics
    pool = memory.total_on_heap_storage_memory or executor.max_memory
    has_spilled = has_spilled or bool(executor.disk_used)
    if not (has_spilled or (pool and executor.completed_tasks and (sampled or task_peak))):
        return None
    sampled = sampled or _PeakMetrics()
    by_tasks = max(sampled.storage, memory.used_on_heap_storage_memory) + slots * task_peak
    by_samples = sampled.unified + (slots / max(1, executor.max_tasks) - 1) * sampled.execution
    has_worked = executor.total_duration >= _LEAST_TASK_MILLISECONDS
    return Figures(
        0,
        gc_share=executor.total_gc_time / executor.total_duration if has_worked else 0,
        pool_share=max(sampled.unified, min(max(by_tasks, by_samples), pool)) / max(1, pool),
        has_spilled=has_spilled,
    )
