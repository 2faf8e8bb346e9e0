"""Watches this machine's JVMs for a while, for `podshaper jvms`.

`-o json` prints these types as they are, with sizes in bytes, so the names of their fields are public.
"""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from webhook.agent.cgroups import container_of
from webhook.agent.hotspot import HeapSample
from webhook.agent.processes import JvmProcess, jvm_at, pids_in
from webhook.agent.turns import Turns
from webhook.formats.agent import OBSTACLES, Obstacle

_SAMPLE_SECONDS = 0.1
_RETRY_SECONDS = 1
_GROWTH = 4  # Garbage alone seldom multiplies what a collection leaves by this within a watch.


class JvmRow(Struct, rename="camel"):
    """One JVM. A figure is zero where it is unknown."""

    pid: int
    heap: int = 0  # the maximum
    is_fixed: bool = False  # Otherwise the heap follows the limit.
    live: int = 0  # the least of the heap that was in use
    version: str = ""
    collector: str = ""
    is_collector_chosen: bool = False
    collections: int = 0  # Without any, `live` may be mostly garbage.
    gc_share: float = 0  # of the time
    committed: int = 0
    metaspace: int = 0
    threads: int = 0
    beside: int = 0  # its resident memory outside the heap
    pod: str = ""  # These two are ids, if it runs in a pod.
    container: str = ""
    has_ended: bool = False  # while it was watched
    obstacle: Obstacle = Obstacle.NONE
    error: str = ""  # why it, or its counters, cannot be read


class JvmListing(Struct):
    version: int
    jvms: list[JvmRow]


class _Watched:
    def __init__(self, pid: int, proc: Path) -> None:
        self.row = JvmRow(pid)
        self.process: JvmProcess | None = None
        self.is_examined = False
        self._folder, self._examined_at = proc / str(pid), float("-inf")
        self._first: tuple[float, HeapSample] | None = None
        self._low = self._latest_low = self._collections = 0  # The second is since the last collection.
        self._is_low_early = False

    def look(self) -> None:
        try:
            if self._examined_at + _RETRY_SECONDS < time.monotonic() and not self.row.heap:
                self._examine()
                self.is_examined = True
            if self.process and (sample := self.process.sample()):
                self._add(sample)
        except OSError:
            self.is_examined = self.row.has_ended = True

    def _examine(self) -> None:
        self.process = jvm_at(self._folder) or self.process
        self._examined_at, row = time.monotonic(), self.row
        if not self.process:
            return
        row.obstacle, row.error = self.process.obstacle, OBSTACLES.get(self.process.obstacle, "")
        if settings := self.process.settings:
            row.heap, row.is_fixed, row.error = settings.heap, settings.is_fixed, "it has no counters"
            row.collector, row.is_collector_chosen = settings.collector, settings.is_collector_chosen
            row.version, row.beside = ".".join(map(str, settings.version)), self.process.beside_heap()
        with suppress(OSError):
            row.pod, row.container, _ = container_of(self._folder) or ("", "", "")

    def _live(self, sample: HeapSample, *, has_collected: bool) -> int:
        """Returns the least in use so far, unless that is only from before the JVM loaded its data."""
        is_new = sample.collections != self._collections or not has_collected
        self._latest_low = sample.used if is_new else min(self._latest_low, sample.used)
        self._collections = sample.collections
        if sample.used and not 0 < self._low <= sample.used:
            self._low, self._is_low_early = sample.used, not has_collected
        has_grown = self._is_low_early and self._latest_low > _GROWTH * self._low
        return self._latest_low if has_grown else self._low

    def _add(self, sample: HeapSample) -> None:
        row, now = self.row, time.monotonic()
        started, first = self._first = self._first or (now, sample)
        row.live, row.error = self._live(sample, has_collected=sample.collections != first.collections), ""
        row.committed, row.metaspace, row.threads = sample.committed, sample.metaspace, sample.threads
        row.collections = sample.collections - first.collections
        spent = sample.pause_seconds + sample.cycle_seconds - first.pause_seconds - first.cycle_seconds
        row.gc_share = round(min(1, max(0, spent) / (now - started)), 4) if now > started else 0


def survey(proc: Path, pids: Sequence[int], seconds: float) -> JvmListing:
    """Returns a row for each JVM among `pids`, or all. It ends early on Ctrl-C, or if none can be read."""
    everyone = [_Watched(pid, proc) for pid in sorted(pids_in(proc)) if pid in pids or not pids]
    watched, turns, deadline = everyone, Turns(), 0.0
    with suppress(KeyboardInterrupt):
        while watched and time.monotonic() < (deadline or math.inf):
            turns.run({each.row.pid: each.look for each in watched})
            deadline = deadline or time.monotonic() + seconds
            watched = [each for each in watched if _is_worth_a_look(each)]
            time.sleep(_SAMPLE_SECONDS)
    for each in everyone:
        if not each.is_examined:
            each.row.obstacle, each.row.error = Obstacle.STALLED, OBSTACLES[Obstacle.STALLED]
    return JvmListing(1, [each.row for each in everyone if each.process or not each.is_examined])


def _is_worth_a_look(each: _Watched) -> bool:
    may_start = each.row.obstacle == Obstacle.STARTING
    return not (each.is_examined and (each.row.has_ended or not (each.row.heap or may_start)))
