"""Reads a running HotSpot JVM by the tables of its own structures, which it exports for debuggers.

They lead to its flags, its options, and the counters that `jstat` shows. Those are in its memory even where
it writes no file of them.
"""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from webhook.agent import UnreadableJvm
from webhook.agent.memory import ProcessMemory, find_symbols
from webhook.formats.agent import LARGEST, GarbageCollector, JvmSettings, Obstacle
from webhook.jvm.override import own_options

_PREFIX = "gHotSpotVM"
_STRUCT_PARTS = "TypeName", "FieldName", "IsStatic", "Offset", "Address"
_SYMBOLS = (
    *("Structs", "StructEntryArrayStride", *(f"StructEntry{each}Offset" for each in _STRUCT_PARTS)),
    *("Types", "TypeEntryArrayStride", "TypeEntryTypeNameOffset", "TypeEntrySizeOffset"),
)
_MOST_ROWS = 4096  # A real table has up to 1,500.
_LONGEST_OPTION = 64  # Those that we read are shorter.
_MOST_COUNTER_BYTES = 64 << 10
_ALIGNMENT = 512 << 20  # the most by which a JVM rounds its heap up
_G1_OPEN_REGIONS = 2  # G1 allocates from so many at once, and counts a region only when it is full.

_ORIGIN, _UNCHOSEN = 15, (0, 5)  # A flag's low bits say where it is from: these are default and ergonomic.
_WAS_ON_COMMAND_LINE = 1 << 17

_COLLECTORS = {
    "UseSerialGC": GarbageCollector.SERIAL,
    "UseParallelGC": GarbageCollector.PARALLEL,
    "UseConcMarkSweepGC": GarbageCollector.CMS,
    "UseG1GC": GarbageCollector.G1,
    "UseShenandoahGC": GarbageCollector.SHENANDOAH,
    "UseZGC": GarbageCollector.ZGC,
    "UseEpsilonGC": GarbageCollector.EPSILON,
}
# How many counts of which collector prove that the old generation has been swept. A concurrent one counts
# several pauses for each cycle, and frees only in one cycle what has died during the last.
_COUNTS_A_SWEEP = {
    GarbageCollector.SERIAL: {1: 1},
    GarbageCollector.PARALLEL: {1: 1},
    GarbageCollector.CMS: {1: 6},
    GarbageCollector.G1: {1: 1, 2: 6},
    GarbageCollector.SHENANDOAH: {1: 18},
    GarbageCollector.ZGC: {2: 12},
}
_COUNTERS = {
    "used": r"sun\.gc\.generation\.[01]\.space\.[012]\.used",
    "old": r"sun\.gc\.generation\.1\.space\.0\.used",
    "committed": r"sun\.gc\.generation\.[01]\.capacity",
    "metaspace": r"sun\.gc\.metaspace\.used",
    "threads": r"java\.threads\.live",
    "collections": r"sun\.gc\.collector\.[012]\.invocations",
    "ticks": r"sun\.gc\.collector\.[012]\.time",
}
_COUNTER_HEAD = struct.Struct("<iii4xi")  # its length, its name's offset, its items, and its value's offset
_VALUE = struct.Struct("<q")


class HeapSample(NamedTuple):
    """A JVM's counters at one moment. Sizes are in bytes, and the rest counts from its start."""

    used: int
    old: int
    committed: int
    metaspace: int
    threads: int
    collections: int
    sweeps: float
    pause_seconds: float
    cycle_seconds: float


class _Tables:
    """Where a JVM keeps each field: at an address if that is static, and else at an offset in its object."""

    def __init__(self, memory: ProcessMemory, base: int) -> None:
        self._memory = memory
        addresses = find_symbols(memory, base, [_PREFIX + each for each in _SYMBOLS])
        self._exported = {name.removeprefix(_PREFIX): memory.number(at) for name, at in addresses.items()}
        _, name, is_static, offset, address = (
            self._exported[f"StructEntry{each}Offset"] for each in _STRUCT_PARTS
        )
        self.fields = {
            f"{owner}.{memory.text(memory.number(at + name))}": memory.number(
                at + (address if memory.number(at + is_static, 4) else offset)
            )
            for owner, at in self._rows("Struct")
        }

    def _rows(self, kind: str) -> Iterator[tuple[str, int]]:
        """Yields the type and the address of each row. `JVMFlag` was once `Flag`, and goes by that."""
        at, stride = self._exported[f"{kind}s"], self._exported[f"{kind}EntryArrayStride"]
        for _ in range(_MOST_ROWS):
            if not (name := self._memory.number(at + self._exported[f"{kind}EntryTypeNameOffset"])):
                return
            yield self._memory.text(name).removeprefix("JVM"), at
            at += stride
        raise UnreadableJvm

    def place(self, field: str) -> int:
        if field not in self.fields:
            raise UnreadableJvm
        return self.fields[field]

    def value(self, field: str, of: int = 0, size: int = 8) -> int:
        return self._memory.number(of + self.place(field), size)

    def flags(self) -> dict[str, int]:
        """Returns the address of each flag's row."""
        sizes = (
            at + self._exported["TypeEntrySizeOffset"] for name, at in self._rows("Type") if name == "Flag"
        )
        first, size = self.value("Flag.flags"), self._memory.number(next(sizes, 0))
        rows = (first + each * size for each in range(min(self.value("Flag.numFlags") - 1, _MOST_ROWS)))
        return {self._memory.text(self.value("Flag._name", at)): at for at in rows}

    def options(self) -> list[str]:
        """Returns the start of each option. They may hold passwords, so no text of theirs may be kept."""
        first, count = self.value("Arguments._jvm_args_array"), self.value("Arguments._num_jvm_args", size=4)
        strongest = range(max(0, count - _MOST_ROWS), count)
        return [self._memory.text(self._memory.number(first + 8 * at), _LONGEST_OPTION) for at in strongest]


class _Flags:
    def __init__(self, memory: ProcessMemory, tables: _Tables) -> None:
        self._memory, self._tables, self._rows = memory, tables, tables.flags()

    def value(self, name: str, size: int = 8) -> int:
        """Returns a flag's value, or zero if this JVM has no such flag."""
        if name not in self._rows:
            return 0
        return self._memory.number(self._tables.value("Flag._addr", self._rows[name]), size)

    def cap(self, name: str) -> int:
        return size if (size := self.value(name)) < LARGEST else 0

    def is_chosen(self, name: str) -> bool:
        bits = self._tables.value("Flag._flags", self._rows[name], 4) if name in self._rows else 0
        return bits & _ORIGIN not in _UNCHOSEN or bool(bits & _WAS_ON_COMMAND_LINE)

    def percent(self) -> float:
        percent: float = struct.unpack("<d", self.value("MaxRAMPercentage").to_bytes(8, "little"))[0]
        return percent if 0 < percent <= 100 else 100 / max(1, self.value("MaxRAMFraction"))


class HotSpot:
    """One JVM. Making it takes some tens of milliseconds, and a sample then takes one read."""

    def __init__(self, memory: ProcessMemory, base: int, *, has_variable: bool = False) -> None:
        """`base` is where `libjvm.so` is loaded. It raises UnreadableJvm, or ProcessLookupError."""
        self._memory, tables = memory, _Tables(memory, base)
        if not (heap := tables.value("Universe._collectedHeap")):
            raise UnreadableJvm(Obstacle.STARTING)
        flags, options = _Flags(memory, tables), tables.options()
        self.settings = _settings(tables, flags, options, has_variable=has_variable)
        # The JDK's own tools, such as jcmd and keytool, are JVMs too, and their launchers say so.
        self.is_tool = "-Xms8m" in options and any(each.startswith("-Dapplication.home=") for each in options)
        self.extent = _extent(tables, heap)
        self._start = tables.value("PerfMemory._start") if flags.value("UsePerfData", 1) else 0
        self._offsets: dict[str, list[int]] = {}
        self._collections = -1
        if self._start:
            self._find_counters(tables, flags, heap)

    def _find_counters(self, tables: _Tables, flags: _Flags, heap: int) -> None:
        data = self._memory.read(self._start, _MOST_COUNTER_BYTES)
        offsets, collector = dict(_counters_in(data)), self.settings.collector

        def value(name: str) -> int:
            return int(_VALUE.unpack_from(data, offsets[name])[0]) if name in offsets else 0

        # Some counters are made last of all, and so after any Java agent has started.
        if not (value("sun.rt.createVmEndTime") and (frequency := value("sun.os.hrt.frequency")) > 0):
            raise UnreadableJvm(Obstacle.STARTING)
        self._offsets = {
            figure: [at for name, at in offsets.items() if re.fullmatch(pattern, name)]
            for figure, pattern in _COUNTERS.items()
        }
        self._size = max(offsets.values()) + _VALUE.size
        self._tick = 1 / frequency
        mode = flags.value("ShenandoahGCMode") if collector == GarbageCollector.SHENANDOAH else 0
        counts_young_too = mode and self._memory.text(mode) == "generational"
        self._sweeps = [
            (offsets[name], count)
            for index, count in _COUNTS_A_SWEEP.get(collector, {}).items()
            if (name := f"sun.gc.collector.{index}.invocations") in offsets and not counts_young_too
        ]
        self._eden = self._pages = 0
        self._filling = _G1_OPEN_REGIONS * flags.cap("G1HeapRegionSize") * (collector == GarbageCollector.G1)
        with suppress(UnreadableJvm):  # A later JDK may keep these elsewhere.
            if collector == GarbageCollector.ZGC:
                self._pages = _zgc_pages(tables, flags, heap)
            elif "sun.os.hrt.ticks" not in offsets:  # It has no thread that keeps the counters current.
                self._eden, self._bottom = _eden(tables, collector, heap)

    def sample(self) -> HeapSample | None:
        """Returns its counters, or None under -XX:-UsePerfData."""
        if not self._offsets:
            return None
        data = self._memory.read(self._start, self._size).ljust(self._size, b"\0")
        used, old, committed, metaspace, threads, collections, ticks = (
            max(0, sum([_VALUE.unpack_from(data, at)[0] for at in each])) for each in self._offsets.values()
        )
        current = self._current_use(used)
        used = min(used, current) if 0 <= self._collections != collections else current
        self._collections, most = collections, self.settings.heap
        sweeps = sum(_VALUE.unpack_from(data, at)[0] / count for at, count in self._sweeps)
        is_concurrent = self.settings.collector == GarbageCollector.SHENANDOAH  # It times whole cycles.
        times = (0, ticks * self._tick) if is_concurrent else (ticks * self._tick, 0)
        sizes = min(used, most), min(old, most), min(committed, most), min(metaspace, LARGEST)
        return HeapSample(*sizes, threads, collections, sweeps, *times)

    def _current_use(self, used: int) -> int:
        """Returns what is in use now. Some collectors update their counters only as they collect."""
        if self._pages:
            return self._memory.number(self._pages)
        if self._eden:
            return used + max(0, self._memory.number(self._eden) - self._memory.number(self._bottom))
        return used + self._filling


def _settings(tables: _Tables, flags: _Flags, options: list[str], *, has_variable: bool) -> JvmSettings:
    heap, own = flags.value("MaxHeapSize"), own_options(options)
    if not 0 < heap < LARGEST:
        raise UnreadableJvm
    version = _version(tables)
    # JDK 8 sets no flag when it falls back on the Serial collector.
    flag = next((each for each in _COLLECTORS if flags.value(each, 1)), "UseSerialGC" * (version[0] <= 8))
    is_fixed = bool(own.heap) or any(map(flags.is_chosen, ("MaxHeapSize", "MaxRAM")))
    is_borne_out = own.is_overridden or 0 <= heap - own.heap < _ALIGNMENT
    return JvmSettings(
        version,
        _COLLECTORS.get(flag, GarbageCollector.UNKNOWN),
        heap,
        is_fixed,
        flags.is_chosen(flag),
        percent=0 if is_fixed else flags.percent(),
        initial=min(flags.value("InitialHeapSize"), heap),
        direct=flags.cap("MaxDirectMemorySize"),
        metaspace=flags.cap("MaxMetaspaceSize"),
        exits_when_full=bool(flags.value("ExitOnOutOfMemoryError", 1)),
        stated=min(own.heap, LARGEST) if is_borne_out else 0,
        least=min(own.least, LARGEST),
        is_overridden=own.is_overridden,
        has_variable=has_variable,
    )


def _extent(tables: _Tables, heap: int) -> range:
    """Returns the addresses that are reserved for the heap, if they are in one piece."""
    with suppress(UnreadableJvm):
        region = heap + tables.place("CollectedHeap._reserved")
        start = tables.value("MemRegion._start", region)
        return range(start, start + 8 * tables.value("MemRegion._word_size", region))
    return range(0)


def _version(tables: _Tables) -> tuple[int, int, int]:
    def part(name: str) -> int:
        return tables.value(f"Abstract_VM_Version._vm_{name}_version", size=4)

    if "Abstract_VM_Version._vm_security_version" in tables.fields:
        return part("major"), part("minor"), part("security")
    return max(0, part("major") - 17), 0, part("minor")  # JDK 8u472 has HotSpot 25.472.


def _counters_in(data: bytes) -> Iterator[tuple[str, int]]:
    """Yields the name of each counter that is a number, with the offset of its value."""
    at = int.from_bytes(data[24:28], "little")
    while 0 < at <= len(data) - _COUNTER_HEAD.size:
        length, name, items, value = _COUNTER_HEAD.unpack_from(data, at)
        if length < _COUNTER_HEAD.size:
            return
        if not items and name > 0 and 0 < value <= len(data) - at - _VALUE.size:
            yield data[at + name : at + name + 64].partition(b"\0")[0].decode("latin-1"), at + value
        at += length


def _eden(tables: _Tables, collector: GarbageCollector, heap: int) -> tuple[int, int]:
    """Returns where the top and the bottom of the space for new objects are kept, if it is one piece."""
    if collector == GarbageCollector.SERIAL:
        young, kind = tables.value("SerialHeap._young_gen", heap), "ContiguousSpace"
        space = tables.value("DefNewGeneration._eden_space", young)
    elif collector == GarbageCollector.PARALLEL:
        young, kind = tables.value("ParallelScavengeHeap._young_gen"), "MutableSpace"
        space = tables.value("PSYoungGen._eden_space", young)
    else:
        return 0, 0
    return space + tables.place(f"{kind}._top"), space + tables.place(f"{kind}._bottom")


def _zgc_pages(tables: _Tables, flags: _Flags, heap: int) -> int:
    """Returns where ZGC counts the bytes of its pages that are in use, if it does so in one place."""
    z = "X" if "XHeap._page_allocator" in tables.fields and not flags.value("ZGenerational", 1) else "Z"
    allocator = heap + tables.place(f"{z}CollectedHeap._heap") + tables.place(f"{z}Heap._page_allocator")
    if f"{z}PageAllocator._used" in tables.fields:
        return allocator + tables.place(f"{z}PageAllocator._used")
    if tables.value("ZNUMA._count", size=4) != 1:  # Each memory node has a count of its own.
        return 0
    return tables.value("ZPageAllocator._partitions", allocator) + tables.place("ZPartition._used")
