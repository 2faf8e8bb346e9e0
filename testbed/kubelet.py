"""Stands in for a kubelet: runs a namespace's pods as local processes, and writes their statuses.

Each pod has a loopback address and a folder of its own. Its memory limit is held against the RSS of its
processes a few times a second, as no cgroup is made.
"""

import contextlib
import itertools
import os
import re
import shutil
import signal
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from testbed.api import Api, Json, Refused
from testbed.controller import BACKING_OFF, ended, pod_path, report, running
from testbed.pods import memory_of
from testbed.process import Process
from webhook.kube.quantity import parse_bytes

_POLL_SECONDS = 0.2
_BACK_OFF_SECONDS = 10
_LOG_TAIL_LINES, _LOG_TAIL_BYTES, _MESSAGE_BYTES = 80, 2048, 4096
_addresses = (f"127.{1 + os.getpid() % 250}.{each // 250}.{1 + each % 250}" for each in itertools.count())


class LocalImage(NamedTuple):
    """What every container's image is taken to have. `$(POD_IP)` and `$(POD_DIR)` stand for the pod's own."""

    entrypoint: Path
    variables: Mapping[str, str]


@dataclass
class _Run:
    pod: Json
    address: str
    folder: Path
    process: Process | None = None
    last: Json | None = None  # how it last ended
    restarts_at: float = 0
    is_over: bool = False
    paths: dict[str, str] = field(default_factory=dict)  # where each path of the container's is here


class Kubelet:
    """A context manager. It runs only the last container of each pod."""

    def __init__(self, api: Api, namespace: str, directory: Path, image: LocalImage) -> None:
        self._api, self._namespace, self._directory, self._image = api, namespace, directory, image
        self._runs: dict[str, _Run] = {}
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._loop)
        self.hosts = directory / "hosts"  # a hosts file with each Service, for -Djdk.net.hosts.file

    def __enter__(self) -> Self:
        self._directory.mkdir(parents=True, exist_ok=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()
        for run in self._runs.values():
            _kill(run)

    def pods(self, **labels: str) -> list[Json]:
        """Returns every pod that has come, even if it is gone, as it was last seen and the oldest first."""
        found = (run.pod for run in list(self._runs.values()))
        return [each for each in found if labels.items() <= each["metadata"].get("labels", {}).items()]

    def output(self, pod: Json) -> str:
        process = self._runs[pod["metadata"]["uid"]].process
        return process.output() if process else ""

    def _loop(self) -> None:
        while not self._stopping.wait(_POLL_SECONDS):
            listed = {each["metadata"]["uid"]: each for each in self._api.pods(self._namespace)}
            for uid, pod in listed.items():
                self._runs.setdefault(uid, _Run(pod, "", self._directory / uid)).pod = pod
            for uid, run in self._runs.items():
                if uid in listed:
                    with contextlib.suppress(Refused):  # It has just gone, or its ConfigMap is yet to come.
                        self._sync(run)
                else:
                    _kill(run)

    def _sync(self, run: _Run) -> None:
        pod, process = run.pod, run.process
        is_down = not process or process.popen.poll() is not None
        if "deletionTimestamp" in pod["metadata"]:
            if is_down:
                if process and not (run.is_over or run.restarts_at):
                    self._end(run, "Error" if process.popen.returncode else "Completed")
                self._api.delete(pod_path(pod))
            elif process:
                process.terminate()
        elif run.is_over or pod["spec"].get("schedulingGates"):
            return
        elif not process or run.restarts_at:
            if time.monotonic() >= run.restarts_at:
                self._start(run)
        elif is_down:
            self._end(run, "Error" if process.popen.returncode else "Completed")
        elif (limit := memory_of(pod, -1)[1]) and memory_in_use(process.pid) > parse_bytes(limit):
            self._end(run, "OOMKilled")

    def _start(self, run: _Run) -> None:
        pod, container = run.pod, run.pod["spec"]["containers"][-1]
        run.address = run.address or next(_addresses)
        self._mount(run, container)
        self._write_hosts()
        if "nodeName" not in pod["spec"]:
            binding = {"metadata": {"name": pod["metadata"]["name"]}, "target": {"name": "local"}}
            self._api.create(f"{pod_path(pod)}/binding", binding)
        fields = {"status.podIP": run.address, "metadata.name": pod["metadata"]["name"]}
        variables = dict(self._image.variables)
        for each in container.get("env", ()):
            source = each.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath")
            variables[each["name"]] = each.get("value", fields.get(source, ""))
        command = [*container.get("command", [str(self._image.entrypoint)]), *container.get("args", ())]
        env = {name: _localised(run, value) for name, value in variables.items()}
        self._api.patch(f"{pod_path(pod)}/status", {"status": {"podIP": run.address}})
        log = run.folder / f"{time.time_ns()}.log"
        run.process = Process([_localised(run, each) for each in command], log, env=env, cwd=run.folder)
        run.restarts_at = 0
        report(self._api, pod, running(), last=run.last, container=-1)

    def _mount(self, run: _Run, container: Json) -> None:
        shutil.rmtree(run.folder / "volumes", ignore_errors=True)
        (run.folder / "volumes").mkdir(parents=True)
        message = run.folder / "volumes" / "termination-log"
        message.touch()
        run.paths = {container["terminationMessagePath"]: str(message)}
        run.paths |= {"$(POD_IP)": run.address, "$(POD_DIR)": str(run.folder)}
        entrypoint = self._image.entrypoint
        run.paths |= dict.fromkeys((f"/{entrypoint.name}", str(entrypoint)), str(entrypoint))
        volumes = {each["name"]: each for each in run.pod["spec"].get("volumes", ())}
        for mount in container.get("volumeMounts", ()):
            folder = run.folder / "volumes" / mount["name"]
            folder.mkdir()
            run.paths[mount["mountPath"]] = str(folder)
            if source := volumes[mount["name"]].get("configMap"):
                found = self._api.get(f"/api/v1/namespaces/{self._namespace}/configmaps/{source['name']}")
                for name, text in found["data"].items():
                    (folder / name).write_text(_localised(run, text))

    def _write_hosts(self) -> None:
        lines = ["127.0.0.1 localhost " + os.uname().nodename]
        for service in self._api.get(f"/api/v1/namespaces/{self._namespace}/services")["items"]:
            name, selector = service["metadata"]["name"], service["spec"]["selector"]
            names = f"{name} {name}.{self._namespace} {name}.{self._namespace}.svc"
            for pod in self.pods(**selector)[-1:]:
                lines.append(f"{self._runs[pod['metadata']['uid']].address} {names}")
        self.hosts.write_text("\n".join(lines) + "\n")

    def _end(self, run: _Run, reason: str) -> None:
        status = _kill(run)
        code = 128 - status if status < 0 else status
        end, pod = ended(reason, code), run.pod
        end["terminated"]["message"] = self._message(run, has_failed=bool(code))
        if pod["spec"]["restartPolicy"] == "Always" and "deletionTimestamp" not in pod["metadata"]:
            run.restarts_at = time.monotonic() + (_BACK_OFF_SECONDS if run.last else 0)
            run.last = end
            report(self._api, pod, BACKING_OFF, last=end, container=-1)
        else:
            run.is_over = True
            run.pod = report(self._api, pod, end, phase="Failed" if code else "Succeeded", container=-1)

    def _message(self, run: _Run, *, has_failed: bool) -> str:
        """Returns a container's termination message, as a kubelet would."""
        container = run.pod["spec"]["containers"][-1]
        written = Path(run.paths[container["terminationMessagePath"]]).read_bytes()[-_MESSAGE_BYTES:]
        if not written and has_failed and container["terminationMessagePolicy"] == "FallbackToLogsOnError":
            lines = self.output(run.pod).encode().splitlines(keepends=True)
            written = b"".join(lines[-_LOG_TAIL_LINES:])[-_LOG_TAIL_BYTES:]
        return written.decode(errors="replace")


def _localised(run: _Run, text: str) -> str:
    longest_first = sorted(run.paths, key=len, reverse=True)
    return re.sub("|".join(map(re.escape, longest_first)), lambda found: run.paths[found[0]], text)


def _kill(run: _Run) -> int:
    """Ends all of a container's processes, and returns the first one's exit status."""
    if not run.process:
        return 0
    for pid in list(_tree(run.process.pid)) if run.process.popen.poll() is None else ():
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    return run.process.stop()


def _tree(pid: int) -> Iterator[int]:
    yield pid
    with contextlib.suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(OSError):
                for child in (thread / "children").read_text().split():
                    yield from _tree(int(child))


def memory_in_use(pid: int) -> int:
    """Returns the bytes of a process and its descendants, less shared files, for which no cgroup kills.

    Of those with one command line only the largest counts, as a child has its parent's pages until it execs.
    """
    pages: dict[bytes, int] = {}
    for each in _tree(pid):
        with contextlib.suppress(OSError):
            command = Path(f"/proc/{each}/cmdline").read_bytes()  # first, in case it execs meanwhile
            _, resident, shared, *_ = map(int, Path(f"/proc/{each}/statm").read_text().split())
            pages[command] = max(pages.get(command, 0), resident - shared)
    return sum(pages.values()) * os.sysconf("SC_PAGE_SIZE")
