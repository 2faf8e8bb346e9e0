"""Repeats the sums by which Flink splits a process's memory when it starts.

Settings come under their full keys. Where Flink would refuse them, the functions raise `Unknown`.
"""

import re
import struct
from collections.abc import Mapping
from typing import NamedTuple

from webhook.engines.flink.labels import JOBMANAGER
from webhook.formats.history import JvmSizes
from webhook.jvm.model import Unknown
from webhook.kube.quantity import MIB, SHIFTS, ceil_mib

FRAMEWORK_HEAP = 128 * MIB

_REFUSED = "Flink would refuse its memory settings"
_SIZE = re.compile(r"([0-9]{1,18}) ?(?:([kmgt])(?:b|[a-z]{3}bytes)?|b|bytes)?", re.IGNORECASE | re.ASCII)
_FRACTION = re.compile(r"0(?:\.[0-9]{1,9})?")


class FlinkMemory(NamedTuple):
    """A process's sizes, in bytes. `direct` is zero where Flink passes no cap on direct memory."""

    heap: int
    direct: int
    process: int
    metaspace: int = 0
    managed: int = 0
    parts: tuple[int, ...] = ()  # a TaskManager's `TaskManagerParts`, or a JobManager's off-heap memory


class TaskManagerParts(NamedTuple):
    framework_heap: int
    task_off_heap: int
    network: int


def parse_size(text: str) -> int | None:
    """Returns the bytes in a size as Flink writes it, if it is one."""
    match = _SIZE.fullmatch(text)
    return int(match[1]) << SHIFTS[(match[2] or "").lower()] if match else None


def task_manager(settings: Mapping[str, str]) -> FlinkMemory:
    given = _Settings(settings, "taskmanager")
    framework_heap = given.size("framework.heap.size", FRAMEWORK_HEAP)
    task_off_heap = given.size("task.off-heap.size", 0)
    off_heap = given.size("framework.off-heap.size", 128 * MIB) + task_off_heap
    task_heap, managed = given.optional("task.heap.size"), given.optional("managed.size")
    total, network_range = given.optional("flink.size"), given.range("network", 64 * MIB, 1 << 62)
    if total is None and task_heap is not None and managed is not None:
        parts = framework_heap + off_heap + task_heap + managed
        total = parts + network_range.beside(parts)
    total, process = given.totals(total)
    if managed is None:
        managed = int(total * given.fraction("managed.fraction", "0.4"))
    rest = total - framework_heap - off_heap - managed
    network = network_range.part_of(total) if task_heap is None else rest - task_heap
    if network > rest or not network_range.holds(network):
        raise Unknown(_REFUSED)
    sizes = framework_heap + rest - network, off_heap + network, process, given.metaspace, managed
    return FlinkMemory(*sizes, (framework_heap, task_off_heap, network))


def job_manager(settings: Mapping[str, str]) -> FlinkMemory:
    """Returns a JobManager's sizes. Its direct memory is part of them, but is not capped by default."""
    given = _Settings(settings, "jobmanager")
    heap, off_heap = given.optional("heap.size"), given.size("off-heap.size", 128 * MIB)
    total = given.optional("flink.size")
    total, process = given.totals(heap + off_heap if total is None and heap else total)
    heap = heap or total - off_heap
    if not 0 < heap <= total:
        raise Unknown(_REFUSED)
    return FlinkMemory(heap, 0, process, given.metaspace, 0, (total - heap,))


def settings_for(role: str, has: FlinkMemory, sizes: JvmSizes, process: int) -> dict[str, str]:
    """Returns the settings that turn a process's sizes into others, which are in MiB.

    Flink would divide a process size alone by its fractions, so each part that has one is pinned. Managed
    memory gives way to the others, and what is left over is overhead.
    """
    metaspace = max(has.metaspace, sizes.metaspace * MIB)
    left = (process - sizes.heap) * MIB - metaspace
    if role == JOBMANAGER:
        parts = {"heap.size": sizes.heap * MIB}
        left -= has.parts[0]
    else:
        own, direct = TaskManagerParts(*has.parts), max(has.direct, sizes.direct * MIB)
        overhead = has.process - has.heap - has.direct - has.metaspace - has.managed
        network = own.network // MIB * MIB
        managed = max(0, min(has.managed, left - direct - overhead)) // MIB * MIB
        parts = {"task.heap.size": sizes.heap * MIB - own.framework_heap, "managed.size": managed}
        parts |= {"network.min": network, "network.max": network}
        if more := ceil_mib(direct - has.direct) * MIB:
            parts["task.off-heap.size"] = own.task_off_heap + more
        left -= managed + has.direct + more - own.network + network
    if metaspace > has.metaspace:
        parts["jvm-metaspace.size"] = metaspace
    parts = {"process.size": process * MIB} | parts
    parts |= {"jvm-overhead.min": left // MIB * MIB, "jvm-overhead.max": ceil_mib(left) * MIB}
    return {
        f"{role}.memory.{key}": f"{size}b" if size % MIB else f"{size // MIB}m" for key, size in parts.items()
    }


class _Range(NamedTuple):
    """A part of the memory that is a fraction of a whole, within bounds."""

    fraction: float
    least: int
    most: int

    def holds(self, size: int) -> bool:
        return self.least <= size <= self.most

    def part_of(self, whole: int) -> int:
        return min(max(int(whole * self.fraction), self.least), self.most)

    def beside(self, rest: int) -> int:
        """Returns the part, given the whole without it."""
        return min(max(int(rest * (self.fraction / (1 - self.fraction))), self.least), self.most)


class _Settings:
    def __init__(self, settings: Mapping[str, str], role: str) -> None:
        if any(key.startswith(f"{role}.heap.") for key in settings):
            raise Unknown("Flink's memory is given by a key from before 1.10")
        self._settings = settings
        self._prefix = f"{role}.memory."

    def optional(self, key: str) -> int | None:
        if (text := self._settings.get(self._prefix + key)) is None:
            return None
        if (size := parse_size(text)) is None:
            raise Unknown(f"{self._prefix}{key} cannot be read")
        return size

    def size(self, key: str, default: int) -> int:
        return default if (size := self.optional(key)) is None else size

    def fraction(self, key: str, default: str) -> float:
        if not _FRACTION.fullmatch(text := self._settings.get(self._prefix + key, default)):
            raise Unknown(f"{self._prefix}{key} cannot be read")
        # Flink holds a fraction in 32 bits, and the rounding shows in the last bytes of each size.
        return min(float(struct.unpack("f", struct.pack("f", float(text)))[0]), 0.999)

    def range(self, key: str, least: int, most: int) -> _Range:
        fraction = self.fraction(f"{key}.fraction", "0.1")
        return _Range(fraction, self.size(f"{key}.min", least), self.size(f"{key}.max", most))

    @property
    def metaspace(self) -> int:
        return self.size("jvm-metaspace.size", 256 * MIB)

    def totals(self, flink: int | None) -> tuple[int, int]:
        """Returns Flink's own memory and the whole process's, from whichever of the two is given."""
        process, metaspace = self.optional("process.size"), self.metaspace
        overhead = self.range("jvm-overhead", 192 * MIB, 1024 * MIB)
        if flink is None:
            if process is None:
                raise Unknown("Flink's configuration gives no memory size")
            return process - metaspace - overhead.part_of(process), process
        if process is None:
            return flink, flink + metaspace + overhead.beside(flink + metaspace)
        if not overhead.holds(process - flink - metaspace):
            raise Unknown(_REFUSED)
        return flink, process
