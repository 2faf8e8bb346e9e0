"""The memory of a process that only pretends to be a JVM: just what the agent reads of a real one.

As a program, `python -m testbed.pretender FILE LIE` maps that memory from a file, and then waits.
"""

import ctypes
import mmap
import struct
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

MIB = 1 << 20
LIES = "none", "endless-table", "endless-flags", "endless-options", "wild-pointer", "no-symbols", "huge-heap"

_ERGONOMIC = 5
_SIZE = 1 << 16


class _Image:
    def __init__(self, base: int) -> None:
        self.base, self.data = base, bytearray(128)  # room for the header and one segment

    def put(self, data: bytes) -> int:
        self.data += data
        return self.base + len(self.data) - len(data)

    def words(self, *values: int) -> int:
        return self.put(struct.pack(f"<{len(values)}Q", *values))

    def text(self, text: str) -> int:
        return self.put(text.encode() + b"\0")


def hotspot_image(
    base: int,
    *,
    heap: int = 1024 * MIB,
    options: Sequence[str] = ("-Xmx1g",),
    collector: str = "UseG1GC",
    counters: Mapping[str, int] | None = None,
    is_relocated: bool = True,
    lie: str = "none",
) -> bytes:
    """Returns the memory that belongs at `base`. `counters` go without `sun.gc.`, and never move."""
    image = _Image(base)
    numbers = {"sun.rt.createVmEndTime": 1, "sun.os.hrt.frequency": 1000, "sun.os.hrt.ticks": 1}
    named = {"generation.1.space.0.used": 0, "generation.1.capacity": heap}
    named |= {f"collector.{index}.{what}": 0 for index in (0, 1) for what in ("invocations", "time")}
    numbers |= {f"sun.gc.{name}": value for name, value in (named | dict(counters or {})).items()}
    entries = (
        struct.pack("<iii4xi40sq", 68, 20, 0, 60, name.encode(), each) for name, each in numbers.items()
    )
    perf = image.put(struct.pack("<24xii", 32, len(numbers)) + b"".join(entries))
    values = {
        "MaxHeapSize": 1 << 62 if lie == "huge-heap" else heap,
        "InitialHeapSize": heap // 64,
        "MaxRAMPercentage": struct.unpack("<Q", struct.pack("<d", 25))[0],
        "UsePerfData": 1,
        collector: 1,
    }
    flags = [(image.text(name), image.words(value), _ERGONOMIC) for name, value in values.items()]
    statics = {
        "JVMFlag.flags": 1 << 46 if lie == "wild-pointer" else image.words(*sum(flags, ())),
        "JVMFlag.numFlags": 1 << 60 if lie == "endless-flags" else len(flags) + 1,
        "Universe._collectedHeap": base,
        "PerfMemory._start": perf,
        "Arguments._jvm_args_array": image.words(*map(image.text, options)),
        "Arguments._num_jvm_args": 1 << 30 if lie == "endless-options" else len(options),
        **{
            f"Abstract_VM_Version._vm_{part}_version": each
            for part, each in (("major", 21), ("minor", 0), ("security", 1))
        },
    }
    fields = [(name, 1, image.words(value)) for name, value in statics.items()]
    fields += [(f"JVMFlag.{name}", 0, 8 * at) for at, name in enumerate(("_name", "_addr", "_flags"))]
    rows = [(*map(image.text, name.split(".")), is_static, place) for name, is_static, place in fields]
    exported = {
        "Structs": image.words(*sum(rows, ()), 0),
        "StructEntryArrayStride": 0 if lie == "endless-table" else 32,
        **{
            f"StructEntry{part}Offset": 8 * at
            for at, part in enumerate(("TypeName", "FieldName", "IsStatic", "Offset"))
        },
        "StructEntryAddressOffset": 24,
        "Types": image.words(image.text("JVMFlag"), 24, 0),
        "TypeEntryArrayStride": 16,
        "TypeEntryTypeNameOffset": 0,
        "TypeEntrySizeOffset": 8,
    }
    return _as_library(image, {} if lie == "no-symbols" else exported, is_relocated=is_relocated)


def _as_library(image: _Image, exported: Mapping[str, int], *, is_relocated: bool) -> bytes:
    names, symbols, base = b"\0", b"", image.base
    for name, value in exported.items():
        symbols += struct.pack("<I4xQ8x", len(names), image.words(value) - base)
        names += f"gHotSpotVM{name}\0".encode()
    shift = 0 if is_relocated else base
    tags = image.words(5, image.put(names) - shift, 6, image.put(symbols) - shift, 10, len(names), 0, 0)
    image.data[:64] = struct.pack("<6s26xQ16xH6x", b"\x7fELF\x02\x01", 64, 1)
    image.data[64:120] = struct.pack("<I12xQ16xQ8x", 2, tags - base, 64)
    return bytes(image.data)


if __name__ == "__main__":
    with Path(sys.argv[1]).open("w+b") as file:
        file.truncate(_SIZE)
        mapped = mmap.mmap(file.fileno(), _SIZE, mmap.MAP_PRIVATE)
    mapped.write(hotspot_image(ctypes.addressof(ctypes.c_char.from_buffer(mapped)), lie=sys.argv[2]))
    print("mapped", flush=True)
    time.sleep(300)
