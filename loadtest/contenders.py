"""Starting the servers under test, checking their answers, and reading what they cost."""

import base64
import json
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

import jsonpatch

from loadtest.workloads import fill, is_shaped, policy_text
from loadtest.wrk import WrongResultError
from testbed.server import Server


def podshaper(
    scratch: Path, policy: str | None = None, *, kubeconfig: Path | None = None, args: Sequence[str] = ()
) -> Server:
    """As users run it: metrics and logs are on."""
    directory = Path(tempfile.mkdtemp(dir=scratch))
    (directory / "policy.yaml").write_text(policy or policy_text())
    return Server(directory, policy=directory / "policy.yaml", kubeconfig=kubeconfig, args=args)


def peer(scratch: Path, name: str, answer: str) -> Server:
    directory = Path(tempfile.mkdtemp(dir=scratch))
    return Server(directory, program=("loadtest.peers", name), args=("--answer", answer))


def verified_patch(server: Server, template: str, size: str = "4505Mi") -> str:
    """Applies the server's patches for a few of the pods and checks the result. Returns the last patch."""
    for number in (1, 2, 70_000):
        body = fill(template, number)
        request, response = json.loads(body)["request"], server.post(body).json()["response"]
        pod = jsonpatch.apply_patch(request["object"], json.loads(base64.b64decode(response["patch"])))
        if response["uid"] != request["uid"] or not is_shaped(pod, size):
            raise WrongResultError(f"{server.url} shaped a pod wrongly: {response}")
    return str(response["patch"])


def cpu_seconds(server: Server) -> float:
    return sum(sum(worker.cpu_times()[:2]) for worker in server.workers())


def peak_mib(pid: int) -> float:
    """Returns the most memory that a process has held so far. It reads /proc, and so needs Linux."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) / 1024
