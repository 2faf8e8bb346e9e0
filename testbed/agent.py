"""`podshaper agent` as a process, on a stand-in for a node's `/proc` and cgroups.

The stand-in lists only the processes that are put into it, so an agent reads no other, and no real cgroup
is made. The agent on a real node is tested in QEMU.
"""

import hashlib
import shutil
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import requests
from urllib3.exceptions import InsecureRequestWarning

from testbed.pretender import MIB, hotspot_image
from testbed.process import Process, free_port
from testbed.server import ROOT

BASE = 0x1000  # of a pretended JVM's library

_FILES = "mem", "maps", "smaps", "environ", "statm", "comm"


def container_id(pod: str, name: str = "main") -> str:
    return hashlib.sha256(f"{pod}/{name}".encode()).hexdigest()


class StandInNode:
    """Two folders, laid out as `/proc` and as version 2 of `/sys/fs/cgroup` under the cgroupfs driver."""

    def __init__(self, directory: Path) -> None:
        self.proc, self.cgroups = directory / "proc", directory / "cgroup"
        for each in (self.proc, self.cgroups):
            each.mkdir(parents=True, exist_ok=True)
        (self.cgroups / "cgroup.controllers").touch()

    def add(self, pid: int, pod: str, name: str = "main") -> None:
        """Lists a real process as one of a container's."""
        folder = self._place(pid, pod, name)
        for each in _FILES:
            (folder / each).symlink_to(f"/proc/{pid}/{each}")

    def pretend(
        self,
        pid: int,
        pod: str,
        name: str = "main",
        *,
        rss: int = 500,
        environ: str = "",
        own_pid: int = 1,
        **image: Any,
    ) -> None:
        """Lists a JVM that is only files, or changes one. `own_pid` is its pid in its container."""
        folder = self._place(pid, pod, name, own_pid)
        (folder / "mem").write_bytes(bytes(BASE) + hotspot_image(BASE, **image) + bytes(4096))
        (folder / "maps").write_text(f"{BASE:x}-20000 r--p 00000000 00:00 1 /jdk/lib/server/libjvm.so\n")
        (folder / "environ").write_text(environ)
        (folder / "statm").write_text(f"0 {rss * 256} 0 0 0 0 0\n")
        (folder / "smaps").touch()
        self.use(pod, name, anonymous=rss)

    def end(self, pid: int) -> None:
        shutil.rmtree(self.proc / str(pid))

    def use(
        self, pod: str, name: str = "main", *, anonymous: int, shared: int = 0, peak: int = 0, kills: int = 0
    ) -> None:
        """Writes what a container's cgroup shows, in MiB."""
        files = {
            "memory.stat": f"anon {anonymous * MIB}\nfile {shared * MIB}\nshmem {shared * MIB}",
            "memory.current": (anonymous + shared) * MIB,
            "memory.peak": peak * MIB,
            "memory.events": f"oom {kills}\noom_kill {kills}",
            "cpu.stat": "usage_usec 1000000",
        }
        folder = self.cgroups / "kubepods" / "burstable" / f"pod{pod}" / container_id(pod, name)
        folder.mkdir(parents=True, exist_ok=True)
        for file, text in files.items():
            (folder / "draft").write_text(f"{text}\n")
            (folder / "draft").replace(folder / file)

    def _place(self, pid: int, pod: str, name: str, own_pid: int = 1) -> Path:
        folder = self.proc / str(pid)
        folder.mkdir(exist_ok=True)
        (folder / "cgroup").write_text(f"0::/../../pod{pod}/{container_id(pod, name)}\n")
        (folder / "status").write_text(f"NSpid:\t{pid}\t{own_pid}\n")
        return folder


class AgentProcess:
    """A context manager. It trusts whatever certificate is written to `trust`."""

    def __init__(self, directory: Path, args: Sequence[str] = ()) -> None:
        self.node, self.port, self.trust = StandInNode(directory), free_port(), directory / "controller.crt"
        paths = (
            f"--proc={self.node.proc}",
            f"--cgroups={self.node.cgroups}",
            f"--controller-certificate={self.trust}",
        )
        command = [sys.executable, "-m", "webhook", "agent", f"--port={self.port}", *paths, *args]
        self.process = Process(command, directory / "agent.log", cwd=ROOT)

    def __enter__(self) -> Self:
        self.process.wait_until(lambda: self.request("GET", "/healthz").ok, "the agent to answer")
        return self

    def __exit__(self, *_: object) -> None:
        self.process.stop()

    def request(self, method: str, path: str, **options: Any) -> requests.Response:
        with (
            requests.Session() as session,
            warnings.catch_warnings(action="ignore", category=InsecureRequestWarning),
        ):
            session.trust_env = False
            return session.request(
                method, f"https://127.0.0.1:{self.port}{path}", verify=False, timeout=30, **options
            )
