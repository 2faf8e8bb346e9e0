"""`podshaper serve` as a process, the way a user runs it."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

import requests

from testbed.api import Json, https_session
from testbed.metrics import Metrics
from testbed.process import Process, free_port

if TYPE_CHECKING:
    import psutil

ROOT = Path(__file__).parents[1]


class Server:
    """A context manager. The log and, unless `cert_dir` is given, the certificates go to `directory`."""

    process: Process

    def __init__(
        self,
        directory: Path,
        *,
        policy: Path | None = None,
        kubeconfig: Path | None = None,
        namespace: str = "podshaper-system",
        cert_dir: Path | None = None,
        args: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        program: Sequence[str] = ("webhook", "serve"),
    ) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.policy = policy
        self.namespace = namespace
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.cert_dir = cert_dir or directory / "certs"
        self.ca = self.cert_dir / "ca.crt"
        self.log = directory / "podshaper.log"
        self.session = https_session(self.ca)
        # Tests that themselves run in a pod must not reach that pod's cluster.
        self._env = {"KUBERNETES_SERVICE_HOST": "", **(env or {})}
        self._command = [sys.executable, "-m", *program, "--port", str(self.port)]
        options = {"cert-dir": self.cert_dir, "policy": policy, "kubeconfig": kubeconfig}
        for flag, value in options.items():
            if value:
                self._command += [f"--{flag}", str(value)]
        self._command += ["--namespace", namespace, *args]

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self, ready: str = "/readyz") -> Self:
        """Start, and wait until the route `ready` answers 200."""
        self.process = Process(self._command, self.log, env=self._env, cwd=ROOT)
        self.process.wait_until(lambda: self.get(ready).ok, f"podshaper's {ready}", timeout=60)
        return self

    def stop(self, grace: float = 0) -> int:
        """Kill it; with `grace`, send SIGTERM and wait that many seconds first. Returns the exit status."""
        self.session.close()
        return self.process.stop(grace)

    def workers(self) -> list["psutil.Process"]:
        import psutil  # `make demo` runs this module without the dev extra.

        return psutil.Process(self.process.pid).children()

    def output(self) -> str:
        return self.process.output()

    def get(self, path: str) -> requests.Response:
        return self.session.get(self.url + path, timeout=30)

    def metrics(self) -> Metrics:
        response = self.get("/metrics")
        response.raise_for_status()
        return Metrics(response.text)

    def post(self, body: bytes, path: str = "/mutate") -> requests.Response:
        headers = {"Content-Type": "application/json"}
        return self.session.post(self.url + path, data=body, headers=headers, timeout=30)

    def review(self, review: Json) -> Json:
        """Post an AdmissionReview, and return the `response` in the reply."""
        reply = self.session.post(f"{self.url}/mutate", json=review, timeout=30)
        reply.raise_for_status()
        return dict(reply.json()["response"])
