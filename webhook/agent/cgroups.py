"""Tells a process's pod and container from its cgroup, and reads that cgroup, in version 1 or 2."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from webhook.agent.processes import read_start

# The kubelet's two drivers each name a pod's cgroup in their own way, and each runtime a container's. A
# tenant may make cgroups below its own, so it is the first match that counts.
_CONTAINER = re.compile(
    rb"/((?:[\w-]{1,128}-)?pod([0-9a-f_-]{32,36})(?:\.slice)?[/:]"
    rb"(?:cri-containerd[-:]|crio-|docker-)?([0-9a-f]{64})(?:\.scope)?)(?:/|$)"
)
_MOST_DEPTH = 5  # of a pod's cgroup, in a node that is itself a container


class ContainerPlace(NamedTuple):
    pod: str  # its uid
    id: str
    path: str  # the end of its cgroup's path


class CgroupSample(NamedTuple):
    """A cgroup at one moment. Sizes are in bytes, and the rest counts from its start."""

    anonymous: int
    shared: int
    cache: int
    inactive: int  # the part of the cache that is not in the working set
    current: int
    peak: int
    oom_kills: int
    cpu_seconds: float
    periods: int = 0  # those of the scheduler in which it has run under a limit
    throttled: int = 0  # those in which it has met that
    waited_seconds: float = 0  # for which some thread of it has waited for a processor


def container_of(process: Path) -> ContainerPlace | None:
    """Returns the container of the process that has this folder in `/proc`, if it is a pod's."""
    lines = [line.split(b":", 2) for line in read_start(process / "cgroup", 1 << 16).splitlines()]
    paths = {name: line[2] for line in lines if len(line) == 3 for name in line[1].split(b",")}
    if not (found := _CONTAINER.search(paths.get(b"memory") or paths.get(b"", b""))):
        return None
    path, pod, container = (each.decode() for each in found.groups())
    return ContainerPlace(pod.replace("_", "-"), container, path)


class Cgroup:
    def __init__(self, memory: Path, cpu: Path | None = None) -> None:
        """Version 1 has a folder for each controller."""
        self._memory, self._cpu = str(memory), cpu and str(cpu)

    def sample(self) -> CgroupSample | None:
        """Returns None once the cgroup has gone."""
        with suppress(OSError, ValueError):
            return self._version_1() if self._cpu else self._version_2()
        return None

    def _version_1(self) -> CgroupSample:
        stat, folder = read_start(f"{self._memory}/memory.stat"), self._memory
        anonymous, shared, files, inactive = (
            _entry(stat, b"total_" + each) for each in (b"rss", b"shmem", b"cache", b"inactive_file")
        )
        sizes = _number(f"{folder}/memory.usage_in_bytes"), _number(f"{folder}/memory.max_usage_in_bytes")
        kills = _entry(read_start(f"{folder}/memory.oom_control"), b"oom_kill")
        seconds = _number(f"{self._cpu}/cpuacct.usage") / 1e9
        limited = _throttling(_if_kept(f"{self._cpu}/cpu.stat"))
        return CgroupSample(
            anonymous, shared, max(0, files - shared), inactive, *sizes, kills, seconds, *limited
        )

    def _version_2(self) -> CgroupSample:
        stat, folder = read_start(f"{self._memory}/memory.stat"), self._memory
        anonymous, shared, files, inactive = (
            _entry(stat, each) for each in (b"anon", b"shmem", b"file", b"inactive_file")
        )
        sizes = _number(f"{folder}/memory.current"), _number(f"{folder}/memory.peak")
        kills = _entry(read_start(f"{folder}/memory.events"), b"oom_kill")
        times = read_start(f"{folder}/cpu.stat")
        waited = _if_kept(f"{folder}/cpu.pressure").partition(b"\n")[0].partition(b"total=")[2]
        memory = anonymous, shared, max(0, files - shared), inactive, *sizes, kills
        seconds = _entry(times, b"usage_usec") / 1e6
        return CgroupSample(*memory, seconds, *_throttling(times), int(waited or 0) / 1e6)


def _throttling(table: bytes) -> tuple[int, int]:
    return _entry(table, b"nr_periods"), _entry(table, b"nr_throttled")


def _if_kept(path: str) -> bytes:
    """Returns nothing for figures that this kernel does not keep, or refuses to show."""
    with suppress(OSError):
        return read_start(path)
    return b""


def _entry(table: bytes, name: bytes) -> int:
    return int((b"\n" + table).partition(b"\n%b " % name)[2].partition(b"\n")[0] or 0)


def _number(path: str) -> int:
    """Returns zero for a file that this kernel lacks, as one before 5.19 does `memory.peak`."""
    with suppress(FileNotFoundError):
        return int(read_start(path))
    return 0


class CgroupTree:
    """The node's cgroups. A path in `/proc` is relative to the reader's own, so only its end is of use."""

    def __init__(self, root: Path) -> None:
        self._is_version_1 = (root / "memory/memory.stat").exists()
        self._root, self._top = root, root / "memory" if self._is_version_1 else root
        self._parents: list[Path] = []  # There is one for each class of service.

    def find(self, place: ContainerPlace) -> Cgroup | None:
        folder = next((each / place.path for each in self._parents if (each / place.path).is_dir()), None)
        patterns = ("*/" * depth + place.path for depth in range(1, _MOST_DEPTH + 1))
        if not folder and (
            folder := next((found for each in patterns for found in self._top.glob(each)), None)
        ):
            self._parents = [folder.parents[place.path.count("/")], *self._parents[:7]]
        if not folder:
            return None
        return Cgroup(
            folder, self._root / "cpuacct" / folder.relative_to(self._top) if self._is_version_1 else None
        )
