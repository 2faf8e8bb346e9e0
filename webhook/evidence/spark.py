"""This module asks a Spark driver how much memory its executors have needed.

The driver is a tenant's program. So we ask only its pod's own address, follow no redirect, give all of its
answers one budget, and keep nothing of them but numbers.
"""

import http.client
import socket
import threading
import time
from contextlib import closing, suppress
from http import HTTPStatus
from typing import Annotated, NamedTuple, TypeVar
from urllib.parse import quote

import msgspec
from msgspec import Meta, Struct, field

from webhook.budget import POLL_BYTES, POLL_ITEMS, POLL_READS, POLL_VALUES, count_values
from webhook.cluster.client import describe_error
from webhook.evidence import EvidenceError, EvidenceRefused
from webhook.evidence.figures import Figures
from webhook.kube.pod import View

T = TypeVar("T")

POLL_SECONDS = 10  # All the requests of one poll must be answered within this time.

_LEAST_TASK_MILLISECONDS = 30_000  # In less, a JVM that is warming up can look as if it were short of heap.

Count = Annotated[int, Meta(ge=0, le=1 << 62)]


class DriverAddress(NamedTuple):
    """This is where a driver serves its REST API, and the id of its app."""

    host: str
    port: int
    app: str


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
    peak_execution_memory: Count = 0  # This is the sum of its tasks' peaks.
    memory_bytes_spilled: Count = 0
    disk_bytes_spilled: Count = 0

    @property
    def mean_peak(self) -> float:
        return self.peak_execution_memory / max(1, self.num_complete_tasks)


class _TaskSummary(View, frozen=True):
    peak_execution_memory: tuple[Annotated[float, Meta(ge=0)], ...] = ()


_EXECUTORS = msgspec.json.Decoder(Annotated[list[_Executor], Meta(max_length=POLL_ITEMS)])
_STAGES = msgspec.json.Decoder(Annotated[list[_Stage], Meta(max_length=POLL_ITEMS)])
_TASK_SUMMARY = msgspec.json.Decoder(_TaskSummary)


def executor_figures(driver: DriverAddress) -> dict[str, Figures]:
    """Returns the figures of each executor that has any, by its id. They cover its whole life so far."""
    poll = _Poll(driver)
    executors: list[_Executor] = [
        each for each in poll.get("allexecutors", _EXECUTORS) if each.id != "driver"
    ]
    stages: list[_Stage] = poll.get("stages", _STAGES)
    has_spilled = any(each.memory_bytes_spilled or each.disk_bytes_spilled for each in stages)
    # An executor samples its peaks only at each heartbeat, and misses short tasks. A task's own is exact.
    task_peak = 0.0
    if (stage := max(stages, key=lambda each: each.mean_peak, default=None)) and stage.mean_peak:
        task_peak, route = (
            stage.mean_peak,
            f"stages/{stage.stage_id}/{stage.attempt_id}/taskSummary?quantiles=1.0",
        )
        with suppress(EvidenceRefused):  # It has no summary until one of the stage's tasks has succeeded.
            task_peak = max((task_peak, *poll.get(route, _TASK_SUMMARY).peak_execution_memory))
    slots = _usual_slots(executors)
    found = {
        each.id: _figures(each, slots[each.resource_profile_id], task_peak, has_spilled) for each in executors
    }
    return {name: figures for name, figures in found.items() if figures}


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


class _Poll:
    """The requests of one poll, with what is left of its budget."""

    def __init__(self, driver: DriverAddress) -> None:
        self._driver = driver
        self._deadline = time.monotonic() + POLL_SECONDS
        self._bytes, self._values, self._reads = POLL_BYTES, POLL_VALUES, POLL_READS

    def get(self, route: str, decoder: msgspec.json.Decoder[T]) -> T:
        try:
            body = self._fetch(f"/api/v1/applications/{quote(self._driver.app, safe='')}/{route}")
            self._values -= count_values(body, self._values)
            if self._values < 0:
                raise EvidenceError(f"it answered with over {POLL_VALUES:,} values")
            return decoder.decode(body)
        except (OSError, http.client.HTTPException, ValueError, RecursionError) as error:
            is_late = time.monotonic() >= self._deadline
            cause = f"it took over {POLL_SECONDS} s" if is_late else describe_error(error)[:200]
        raise EvidenceError(cause)

    def _fetch(self, path: str) -> bytearray:
        host, port, _ = self._driver
        seconds = max(0.01, self._deadline - time.monotonic())
        with closing(http.client.HTTPConnection(host, port, timeout=seconds)) as connection:
            connection.connect()
            # A socket's time-out starts again with each byte, so only this ends an answer that trickles.
            watchdog = threading.Timer(self._deadline - time.monotonic(), _shut, [connection.sock])
            watchdog.start()
            try:
                connection.request("GET", path, headers={"Accept": "application/json"})
                with connection.getresponse() as response:
                    if response.status != HTTPStatus.OK:
                        raise EvidenceRefused(f"it answered {response.status}")
                    return self._read(response)
            finally:
                watchdog.cancel()

    def _read(self, response: http.client.HTTPResponse) -> bytearray:
        body = bytearray()
        while piece := response.read1(1 << 16):
            self._bytes, self._reads = self._bytes - len(piece), self._reads - 1
            if self._bytes < 0:
                raise EvidenceError(f"it answered with over {POLL_BYTES >> 20} MiB")
            if self._reads < 0:
                raise EvidenceError(f"it answered in over {POLL_READS:,} pieces")
            body += piece
        return body


def _shut(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
