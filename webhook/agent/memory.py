"""Reads another process's memory, and finds a library's symbols in it.

The symbols come from the loaded image and not from the file, which may be gone, stripped, or a trap. An ELF
library would want the file, and would follow its counts without a bound.
"""

import os
import struct
import weakref
from collections.abc import Collection
from pathlib import Path

from webhook.agent import UnreadableJvm
from webhook.formats.agent import LARGEST

_HEADER = struct.Struct("<6s26xQ16xH")  # its magic, and its segments' offset and count
_SEGMENT = struct.Struct("<I12xQ16xQ8x")  # type, address, size
_TAG = struct.Struct("<qQ")
_SYMBOL = struct.Struct("<I4xQ8x")  # its name's offset, and its address
_ELF_64_LITTLE = b"\x7fELF\x02\x01"
_DYNAMIC, _STRINGS, _SYMBOLS, _STRINGS_SIZE = 2, 5, 6, 10

_MOST_SEGMENTS = 64
_MOST_TAG_BYTES = 4096
_MOST_STRING_BYTES = 4 << 20
_MOST_SYMBOLS = 65_536
_SYMBOLS_A_READ = 512


class ProcessMemory:
    """A process's memory, opened read-only. It stays that process's even if its pid is used again."""

    def __init__(self, process: Path) -> None:
        self._descriptor = os.open(process / "mem", os.O_RDONLY | os.O_NONBLOCK)
        weakref.finalize(self, os.close, self._descriptor)  # No thread can be reading it by then.

    def read(self, address: int, size: int) -> bytes:
        """Returns up to `size` bytes, or raises ProcessLookupError once the process has ended."""
        if not (0 < address < 2 * LARGEST and size > 0):
            raise UnreadableJvm
        try:
            data = os.pread(self._descriptor, size, address)
        except OSError:
            raise UnreadableJvm from None
        if not data:
            raise ProcessLookupError
        return data

    def number(self, address: int, size: int = 8) -> int:
        return int.from_bytes(self.read(address, size), "little")

    def text(self, address: int, longest: int = 64) -> str:
        return self.read(address, longest).partition(b"\0")[0].decode("latin-1")

    def rows(self, address: int, count: int, layout: struct.Struct) -> list[tuple[int, ...]]:
        """Returns up to `count` rows of a table, as far as it is mapped."""
        data = self.read(address, count * layout.size)
        return list(layout.iter_unpack(data[: len(data) - len(data) % layout.size]))


def find_symbols(memory: ProcessMemory, base: int, names: Collection[str]) -> dict[str, int]:
    """Returns the address of each of these symbols, which the library at `base` must all export."""
    tags = _dynamic_tags(memory, base)
    # glibc relocates these two addresses in place, and musl does not.
    strings_at, symbols_at = (tags[each] + base * (tags[each] < base) for each in (_STRINGS, _SYMBOLS))
    strings = memory.read(strings_at, min(tags[_STRINGS_SIZE], _MOST_STRING_BYTES))
    wanted, found = tuple(f"{name}\0".encode() for name in names), {}
    for first in range(0, _MOST_SYMBOLS, _SYMBOLS_A_READ):  # Nothing in the image gives the table's length.
        for name, address in memory.rows(symbols_at + first * _SYMBOL.size, _SYMBOLS_A_READ, _SYMBOL):
            if strings.startswith(wanted, name):
                found[strings[name : strings.index(0, name)].decode()] = base + address
                if len(found) == len(wanted):
                    return found
    raise UnreadableJvm


def _dynamic_tags(memory: ProcessMemory, base: int) -> dict[int, int]:
    magic, offset, count = _HEADER.unpack(memory.read(base, _HEADER.size).ljust(_HEADER.size))
    if magic != _ELF_64_LITTLE:
        raise UnreadableJvm
    tags: dict[int, int] = {}
    for kind, address, size in memory.rows(base + offset, min(count, _MOST_SEGMENTS), _SEGMENT):
        if kind == _DYNAMIC:
            for tag, value in memory.rows(base + address, min(size, _MOST_TAG_BYTES) // _TAG.size, _TAG):
                tags.setdefault(tag, value)
            break
    if not tags.keys() >= {_STRINGS, _SYMBOLS, _STRINGS_SIZE}:
        raise UnreadableJvm
    return tags
