"""What an agent costs its node, and what being watched costs a JVM.

The JVMs and the agent are real. Their containers are made up, and each has this process's own cgroup, which
is only read. So the kernel does the work that it would do for a container's.
"""

import time
from contextlib import ExitStack, nullcontext
from pathlib import Path

import psutil

from loadtest.contenders import peak_mib
from loadtest.results import Run
from loadtest.wrk import WrongResultError
from testbed.agent import AgentProcess, container_id
from testbed.api import Json
from testbed.jvms import Service
from testbed.process import Process
from testbed.waiting import eventually
from webhook.agent.spans import MOST_STRETCHES
from webhook.tls.certificates import self_signed

COST, THROUGHPUT = "An agent with 100 JVMs", "A busy JVM, MiB allocated a second"

_OTHER_PROCESSES = 300
_SMALL = "-Xmx32m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"


def agent(run: Run) -> None:
    _cost(run)
    _throughput(run)


class _Node:
    """An agent, with the controller's part in collecting from it."""

    def __init__(self, directory: Path, stack: ExitStack) -> None:
        if "memory" in _own_cgroups():  # By this file an agent tells version 1.
            (directory / "cgroup" / "memory").mkdir(parents=True)
            (directory / "cgroup" / "memory" / "memory.stat").touch()
        self.agent, self.pods = stack.enter_context(AgentProcess(directory)), list[str]()
        pair, self._pair = self_signed(), directory / "controller.pem"
        self._pair.write_bytes(pair.certificate_pem + pair.key_pem)
        self.agent.trust.write_bytes(pair.certificate_pem)

    def add(self, pid: int) -> None:
        self.pods.append(pod := f"{len(self.pods):032x}")
        for tree, own in _own_cgroups().items():
            folder = self.agent.node.cgroups / tree / "kubepods" / f"pod{pod}"
            folder.mkdir(parents=True)
            (folder / container_id(pod)).symlink_to(own)
        self.agent.node.add(pid, pod)

    def collect(self, period: int = 0, since: float = 0) -> Json:
        request = {"version": 1, "pods": dict.fromkeys(self.pods, (since, period))}
        return dict(self.agent.request("POST", "/collect", json=request, cert=str(self._pair)).json())

    def wait_for(self, jvms: int) -> None:
        def read() -> int:
            uses = (each.get("use", {}) for each in self.collect(period=4)["containers"])
            return sum(bool(each.get("used") and each.get("workingSet")) for each in uses)

        eventually(
            lambda: read() == jvms, f"{jvms} JVMs to be read", timeout=180, interval=1, ignoring=(OSError,)
        )


def _own_cgroups() -> dict[str, Path]:
    """Returns this process's cgroup in each tree that an agent reads. Version 2 has one, with no name."""
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    paths = {name: path.lstrip("/") for _, names, path in lines for name in names.split(",")}
    trees = ("memory", "cpuacct") if "memory" in paths else ("",)
    return {each: Path("/sys/fs/cgroup", each, paths[each]) for each in trees}


def _cost(run: Run) -> None:
    run.console.print(COST, style="dim")
    count, seconds = (20, 20) if run.quick else (100, 120)
    with ExitStack() as stack:
        node = _Node(run.scratch / "agent", stack)
        script = f"for _ in $(seq {_OTHER_PROCESSES}); do sleep 1800 & done; wait"
        others = Process(["sh", "-c", script], run.scratch / "others.log")
        stack.callback(others.stop)
        for _ in range(count):
            node.add(stack.enter_context(Service(run.scratch, 17, _SMALL, 4, 1)).process.pid)
        for each in psutil.Process(others.pid).children():
            node.add(each.pid)
        node.wait_for(count)
        for _ in range(
            5 if run.quick else MOST_STRETCHES
        ):  # This fills each container's log, as hours would.
            time.sleep(2)
            cursor = node.collect(period=4)["cursor"]

        process = psutil.Process(node.agent.process.pid)
        started, spent = time.monotonic(), sum(process.cpu_times()[:2])
        for _ in range(2):
            time.sleep(seconds / 2)
            answer = node.collect(since=cursor)
            cursor = answer["cursor"]
        share = 100 * (sum(process.cpu_times()[:2]) - spent) / (time.monotonic() - started)
        if (
            sum(each.get("use", {}).get("seconds", 0) > seconds / 3 for each in answer["containers"]) < count
            and not run.quick
        ):
            raise WrongResultError("the agent has not sampled every JVM")
        for name, value, bound in (("% of a core", share, 3), ("peak MiB", peak_mib(process.pid), 80)):
            run.record(COST, name, value)
            run.expect(f"{COST}, {name}", [value], "<", bound)


def _throughput(run: Run) -> None:
    """One JVM allocates as fast as it can, while the agent runs and is stopped by turns."""
    with ExitStack() as stack:
        node = _Node(run.scratch / "watcher", stack)
        jvm = stack.enter_context(
            Service(run.scratch, 17, ["-Xms512m", "-Xmx512m", "-XX:+UseSerialGC"], 50, 1 << 30)
        )
        node.add(jvm.process.pid)
        node.wait_for(1)
        for name in run.alternate(THROUGHPUT, ["watched", "unwatched", "unwatched again"], 12):
            with nullcontext() if name == "watched" else node.agent.process.paused():
                started, done = time.monotonic(), jvm.total("work", "work_mebibytes")
                time.sleep(4)
                work = jvm.total("work", "work_mebibytes") - done
                run.record(THROUGHPUT, name, work / (time.monotonic() - started))
    run.expect(
        "A watched JVM's throughput / an unwatched one's",
        run.ratios(THROUGHPUT, "watched", "unwatched"),
        ">=",
        0.97,
    )
