"""`podshaper controller` as a process, and the statuses that a kubelet would write for it to see."""

import json
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from textwrap import dedent
from typing import Self

import requests

from testbed.api import Api, Json
from testbed.controlplane import ControlPlane
from testbed.metrics import Metrics
from testbed.pods import captured_pod, memory_of
from testbed.process import Process, free_port
from testbed.registration import register
from testbed.server import ROOT, Server
from testbed.waiting import eventually
from webhook.formats import contract
from webhook.policy import load_policy

_EXECUTORS = "spark-role=executor"


class Controller:
    """A context manager. The log goes to `directory`."""

    process: Process

    def __init__(
        self,
        directory: Path,
        *,
        policy: Path,
        kubeconfig: Path,
        namespace: str = "podshaper-system",
        lease_duration: int = 10,
        args: Sequence[str] = (),
        module: str = "webhook",
    ) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.log = directory / f"controller-{self.port}.log"
        self._command = [sys.executable, "-m", module, "controller", "--port", str(self.port)]
        self._command += ["--policy", str(policy), "--kubeconfig", str(kubeconfig), "--namespace", namespace]
        self._command += ["--lease-duration", str(lease_duration), *args]

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> Self:
        """Start, and wait until it has listed the cluster. It may not lead yet."""
        self.process = Process(self._command, self.log, env={"KUBERNETES_SERVICE_HOST": ""}, cwd=ROOT)
        self.process.wait_until(lambda: self.get("/readyz").ok, "the controller to be ready", timeout=60)
        return self

    def stop(self, grace: float = 0) -> int:
        """Kill it; with `grace`, send SIGTERM and wait that many seconds first. Returns the exit status."""
        return self.process.stop(grace)

    def output(self) -> str:
        return self.process.output()

    def get(self, path: str) -> requests.Response:
        with requests.Session() as session:
            session.trust_env = False
            return session.get(f"http://127.0.0.1:{self.port}{path}", timeout=30)

    def metrics(self) -> Metrics:
        response = self.get("/metrics")
        response.raise_for_status()
        return Metrics(response.text)

    def metric(self, name: str, **labels: str) -> float:
        """Returns the value of the one sample of `podshaper_controller_<name>` that has these labels."""
        return self.metrics().value(f"podshaper_controller_{name}", **labels)

    @property
    def leads(self) -> bool:
        return bool(self.metric("leader"))

    def wait_until_leading(self) -> None:
        self.process.wait_until(lambda: self.leads, "the controller to lead", timeout=60)


@dataclass
class Podshaper:
    """A webhook, and the controllers that share its policy and its namespace."""

    plane: ControlPlane
    server: Server
    policy: Path
    controllers: list[Controller]
    controller_args: Sequence[str] = ()

    @property
    def running_controllers(self) -> list[Controller]:
        return [each for each in self.controllers if each.process.popen.poll() is None]

    @property
    def digest_path(self) -> str:
        return f"/api/v1/namespaces/{self.server.namespace}/configmaps/podshaper-digest"

    def digest(self) -> Json:
        """Empty until there is one."""
        response = self.plane.api.request("GET", self.digest_path)
        return dict(json.loads(response.json()["data"]["digest.json"])) if response.ok else {}

    def set_policy(self, text: str) -> None:
        """Writes the policy, and waits until the webhook and every running controller have it in force."""
        draft = self.policy.with_suffix(".new")
        draft.write_text(dedent(text))
        draft.replace(self.policy)
        wanted = load_policy(self.policy).hash
        readers: list[Server | Controller] = [self.server, *self.running_controllers]
        eventually(lambda: all(each.metrics().policy_hash() == wanted for each in readers), "the new policy")

    def wait_until_led(self) -> None:
        """Waits until a running controller leads, and the webhook goes by its heartbeat."""

        def is_led() -> bool:
            # The heartbeat of a controller that was killed lasts until its Lease runs out.
            has_leader = any(each.leads for each in self.running_controllers)
            return has_leader and self.server.metrics().value("podshaper_controller_live") == 1

        eventually(is_led, "the webhook to hear from a running controller")

    def add_controller(self) -> Controller:
        controller = Controller(
            self.policy.parent,
            policy=self.policy,
            kubeconfig=self.plane.kubeconfig,
            namespace=self.server.namespace,
            args=self.controller_args,
        )
        self.controllers.append(controller.start())
        return controller


@contextmanager
def run_podshaper(
    plane: ControlPlane,
    directory: Path,
    policy: str,
    *,
    namespace: str = "podshaper-system",
    scope: dict[str, str] | None = None,
    controller_args: Sequence[str] = (),
    server_args: Sequence[str] = (),
) -> Iterator[Podshaper]:
    """A registered webhook and one controller that leads. `policy` is the policy's text."""
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / "policy.yaml"
    path.write_text(dedent(policy))
    with ExitStack() as cleanup:
        server = Server(
            directory, policy=path, kubeconfig=plane.kubeconfig, namespace=namespace, args=server_args
        )
        cleanup.enter_context(server)
        cleanup.callback(register(plane.api, server, scope=scope).remove)
        podshaper = Podshaper(plane, server, path, [], controller_args)
        cleanup.callback(lambda: [each.stop() for each in podshaper.controllers])
        podshaper.add_controller().wait_until_leading()
        podshaper.wait_until_led()
        yield podshaper


def pod_path(pod: Json) -> str:
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"


def executor_pod(app: str, number: int, *, is_held: bool = False) -> Json:
    """Returns a captured executor of this app. One that `is_held` has the gate that the webhook would add."""
    pod = captured_pod("spark-4.3.0-executor-mem-4g")
    pod["metadata"]["name"] = f"{app}-exec-{number}"
    labels = {"spark-app-selector": app, "spark-app-name": app, "spark-exec-id": str(number)}
    pod["metadata"]["labels"] |= labels
    if is_held:
        pod["spec"]["schedulingGates"] = [{"name": contract.GATE}]
    return pod


def is_gated(pod: Json) -> bool:
    return bool(pod["spec"].get("schedulingGates"))


class PodHistory:
    """Every state that a namespace's unfinished Spark executors pass through from now on, from a watch."""

    def __init__(self, api: Api, namespace: str) -> None:
        self._api = api
        self._namespace = namespace
        self._states: list[dict[str, Json]] = [{}]
        params = {"watch": "true", "labelSelector": _EXECUTORS, "timeoutSeconds": "300"}
        stream = api.request("GET", f"/api/v1/namespaces/{namespace}/pods", params=params, stream=True)
        stream.raise_for_status()
        threading.Thread(target=self._follow, args=(stream,), daemon=True).start()

    def peak(self, counts: Callable[[Json], bool]) -> int:
        """The most that ever counted at once."""
        eventually(self._is_current, "the watch to catch up")
        return max(sum(map(counts, state.values())) for state in self._states)

    def _is_current(self) -> bool:
        listed = self._api.pods(self._namespace, _EXECUTORS)
        return self._states[-1] == {pod_path(pod): _bare(pod) for pod in listed if not _is_finished(pod)}

    def _follow(self, stream: requests.Response) -> None:
        with stream, suppress(requests.RequestException):  # it ends with the API server
            for event in map(json.loads, stream.iter_lines(chunk_size=None)):
                pod = event["object"]
                state = self._states[-1] | {pod_path(pod): _bare(pod)}
                if event["type"] == "DELETED" or _is_finished(pod):
                    del state[pod_path(pod)]
                self._states.append(state)


def _bare(pod: Json) -> Json:
    """Without its kind, which a list's items lack."""
    return {key: pod[key] for key in ("metadata", "spec", "status")}


def _is_finished(pod: Json) -> bool:
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def start(api: Api, pod: Json) -> Json:
    """Mark a stored pod as running."""
    return api.patch(f"{pod_path(pod)}/status", {"status": {"phase": "Running"}})


def terminate(
    api: Api,
    pod: Json,
    *,
    reason: str = "OOMKilled",
    exit_code: int = 137,
    restarted: bool = False,
    container: int = 0,
) -> Json:
    """End a stored pod's container. One that has `restarted` runs again, and shows its end as the last."""
    end = ended(reason, exit_code)
    if restarted:
        return report(api, pod, running(), last=end, container=container)
    return report(api, pod, end, phase="Failed", container=container)


BACKING_OFF = {"waiting": {"reason": "CrashLoopBackOff"}}


def running() -> Json:
    """Returns the state of a container that has just started."""
    return {"running": {"startedAt": _timestamp(0)}}


def ended(reason: str = "OOMKilled", exit_code: int = 137, *, ago: int = 0) -> Json:
    """Returns the state of a container that ended this many seconds ago."""
    return {"terminated": {"reason": reason, "exitCode": exit_code, "finishedAt": _timestamp(ago)}}


def report(
    api: Api,
    pod: Json,
    state: Json,
    *,
    last: Json | None = None,
    limit: str = "",
    phase: str = "Running",
    container: int = 0,
) -> Json:
    """Writes a container's status as a kubelet would. Its limit is `limit`, or else the one in `pod`."""
    spec = pod["spec"]["containers"][container]
    status = {"name": spec["name"], "image": spec["image"], "imageID": "", "ready": "running" in state}
    status |= {"restartCount": int(bool(last)), "state": state, "lastState": last or {}}
    if limit := limit or memory_of(pod, container)[1] or "":
        status["resources"] = {"limits": {"memory": limit}}
    return api.patch(f"{pod_path(pod)}/status", {"status": {"phase": phase, "containerStatuses": [status]}})


def resize(api: Api, pod: Json, size: str) -> Json:
    """Resizes a stored pod's first container in place, as `kubectl patch --subresource resize` does."""
    memory = {"memory": size}
    change = {
        "name": pod["spec"]["containers"][0]["name"],
        "resources": {"requests": memory, "limits": memory},
    }
    headers = {"Content-Type": "application/strategic-merge-patch+json"}
    response = api.request(
        "PATCH", f"{pod_path(pod)}/resize", {"spec": {"containers": [change]}}, headers=headers
    )
    response.raise_for_status()
    return dict(response.json())


def _timestamp(ago: int) -> str:
    return (datetime.now(UTC) - timedelta(seconds=ago)).strftime("%Y-%m-%dT%H:%M:%SZ")
