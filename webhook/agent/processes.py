"""Tells from `/proc` which processes are JVMs, and keeps hold of each one that is."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from webhook.agent import UnreadableJvm
from webhook.agent.hotspot import HeapSample, HotSpot
from webhook.agent.memory import ProcessMemory
from webhook.formats.agent import JvmSettings, Obstacle
from webhook.jvm import override
from webhook.jvm.processors import without_count_in

_IS_INIT = re.compile(rb"^NSpid:.*\t1$", re.MULTILINE)
_PAGE = os.sysconf("SC_PAGESIZE")
_MOST_MAPS = 300_000  # Elasticsearch asks for a limit of 262,144.
_LONGEST_LINE = 8192
_LINES_A_MAP = 30
_MOST_VARIABLE_BYTES = 1 << 20


def pids_in(proc: Path) -> Iterator[int]:
    return (int(each.name) for each in os.scandir(proc) if each.name.isdecimal())


def read_start(path: Path | str, most: int = 8192) -> bytes:
    """Returns the start of a file of the kernel's, in one read."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        return os.read(descriptor, most)
    finally:
        os.close(descriptor)


def _open(path: Path) -> BinaryIO:
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))


def _lines(path: Path, most: int) -> Iterator[bytes]:
    with _open(path) as file:
        yield from islice(iter(partial(file.readline, _LONGEST_LINE), b""), most)


class JvmProcess:
    """A process that is a JVM, or says that it is. Each method raises OSError once it has ended."""

    def __init__(self, folder: Path, base: int = 0, obstacle: Obstacle = Obstacle.NONE) -> None:
        self.obstacle, self.is_init = obstacle, False
        self.hotspot: HotSpot | None = None
        self._folder, self._statm = folder, str(folder / "statm")
        if not obstacle:
            self._read(folder, base)

    @property
    def settings(self) -> JvmSettings | None:
        return self.hotspot.settings if self.hotspot else None

    def _read(self, folder: Path, base: int) -> None:
        try:
            memory = ProcessMemory(folder)
            self.is_init = bool(_IS_INIT.search(read_start(folder / "status", 1 << 16)))
            self.hotspot = HotSpot(memory, base, has_variable=_has_variable(folder))
        except PermissionError:
            self.obstacle = Obstacle.NO_PERMISSION
        except UnreadableJvm as error:
            self.obstacle = error.obstacle

    def anonymous(self) -> int:
        """Returns its resident memory that is neither a file's nor shared."""
        _, resident, shared, *_ = map(int, read_start(self._statm).split())
        if not resident:
            raise ProcessLookupError
        return max(0, resident - shared) * _PAGE

    def beside_heap(self) -> int:
        """Returns its anonymous memory outside the heap. The kernel walks its pages for that, so ask once."""
        heap, total, is_heap = self.hotspot.extent if self.hotspot else (), 0, False
        for line in _lines(self._folder / "smaps", _LINES_A_MAP * _MOST_MAPS):
            if line.startswith(b"Anonymous:"):
                total += 0 if is_heap else int(line.split()[1]) << 10
            elif not line[:1].isupper():
                is_heap = int(line.partition(b"-")[0], 16) in heap
        return total

    def sample(self) -> HeapSample | None:
        with suppress(UnreadableJvm):  # It unmaps its counters as it exits.
            return self.hotspot.sample() if self.hotspot else None
        return None


def jvm_at(folder: Path) -> JvmProcess | None:
    """Returns the JVM that has this folder in `/proc`, or None for any other process."""
    base = 0
    try:
        for line in _lines(folder / "maps", _MOST_MAPS):
            if b"/libj9vm" in line:  # It has a libjvm.so too.
                return JvmProcess(folder, obstacle=Obstacle.OPENJ9)
            if not base and line.endswith((b"/libjvm.so\n", b"/libjvm.so (deleted)\n")):
                base = int(line.partition(b"-")[0], 16)
    except PermissionError:
        is_java = read_start(folder / "comm") == b"java\n"
        return JvmProcess(folder, obstacle=Obstacle.NO_PERMISSION) if is_java else None
    return JvmProcess(folder, base) if base else None


def _has_variable(folder: Path) -> bool:
    """Says whether a process may have a _JAVA_OPTIONS of its own, which ours would replace."""
    with _open(folder / "environ") as file:
        variables = file.read(_MOST_VARIABLE_BYTES)
    _, found, rest = (b"\0" + variables).partition(f"\0{override.VARIABLE}=".encode())
    value = rest.partition(b"\0")[0].decode("latin-1")
    if not found:
        return len(variables) == _MOST_VARIABLE_BYTES
    others = without_count_in(value)
    return not (override.is_override(others) or (value and not others))
