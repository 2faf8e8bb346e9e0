"""The controller collects from 2,000 agents, which have ten JVMs each that no pod shows.

The controller and the API server are real. One server on loopback answers for all the agents, over TLS with
the controller's certificate, and makes its figures up.
"""

import asyncio
import json
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import msgspec
import psutil

from loadtest.contenders import peak_mib
from loadtest.results import Run
from loadtest.wrk import WrongResultError
from testbed.agent import container_id
from testbed.api import Api, Json
from testbed.controller import Controller, pod_path
from testbed.controlplane import ControlPlane
from testbed.pretender import MIB
from testbed.registration import OPT_IN
from testbed.waiting import eventually
from webhook.formats import contract
from webhook.formats.agent import (
    AgentAnswer,
    AgentRequest,
    ContainerReport,
    ContainerUse,
    GarbageCollector,
    JvmSettings,
)
from webhook.formats.sizes import KEY
from webhook.https.http import HttpRequest, HttpResponse, Refusal
from webhook.https.listener import HttpListener, Limit, Limits
from webhook.https.stream import Certificate
from webhook.kube import paths
from webhook.policy import DEFAULT_POLICY
from webhook.process.settings import listen
from webhook.tls.certificates import self_signed
from webhook.tls.identity import Identity

MEASURE = "2,000 agents with 20,000 JVMs"

_JVMS_A_NODE, _REPLICAS, _NAMESPACES = 10, 5, 200
_SETTINGS = JvmSettings((21, 0, 1), GarbageCollector.G1, 1024 * MIB, True, initial=MIB, stated=1024 * MIB)
_USE = ContainerUse(
    60, 1, 0, *(size * MIB for size in (900, 0, 50, 950, 920, 900, 700, 400, 800, 100, 300, 300))
)


class _Agents:
    def __init__(self) -> None:
        self.longest_wait, self._own = 0.0, self_signed()
        self.polled_at: dict[str, float] = {}  # An agent goes by the first of its node's pods.
        self.identity = Identity(self._own.certificate_pem, self._own.key_pem, self._own.certificate_pem)

    def trust(self, certificate: str) -> None:
        self.identity.load(self._own.certificate_pem, self._own.key_pem, certificate.encode())

    def refusal_of_posts(self, certificate: Certificate | None) -> Refusal | None:
        return None if certificate else Refusal(403, "no certificate")

    def respond(self, request: HttpRequest) -> HttpResponse:
        pods, now = msgspec.json.decode(request.body, type=AgentRequest).pods, time.monotonic()
        agent = min(pods, default="")
        self.longest_wait = max(self.longest_wait, now - self.polled_at.get(agent, now))
        self.polled_at[agent] = now
        reports = tuple(
            ContainerReport(each, container_id(each), 1, _SETTINGS, use=_USE, is_init=True) for each in pods
        )
        return HttpResponse(msgspec.json.encode(AgentAnswer(1, now, reports)))

    def refused(self, refusal: Refusal) -> None:
        pass

    def dropped(self, limit: Limit) -> None:
        pass

    @contextmanager
    def serving(self) -> Iterator[int]:
        is_over = threading.Event()

        async def serve() -> None:
            listener = HttpListener(listening, self.identity.context, self, Limits())
            await asyncio.to_thread(is_over.wait)
            listener.stop()

        with listen("127.0.0.1", 0) as listening, ThreadPoolExecutor(1) as pool:
            pool.submit(asyncio.run, serve())
            try:
                yield listening.getsockname()[1]
            finally:
                is_over.set()


def _start(
    api: Api, namespace: str, kind: str, owner: str, node: int, labels: Json, **container: object
) -> None:
    reference = {"apiVersion": "apps/v1", "kind": kind, "name": owner, "uid": "1"}
    main = {"name": "main", "image": f"example.invalid/{owner}:1", "resources": {"limits": {"memory": "2Gi"}}}
    metadata = {"generateName": f"{owner}-", "labels": labels, "ownerReferences": [reference]}
    spec = {"nodeName": f"node-{node}", "containers": [main | container]}
    pod = api.create_pod(namespace, {"metadata": metadata, "spec": spec})
    running = {"name": "main", "image": "app", "imageID": "app", "ready": True, "restartCount": 0}
    running["containerID"] = f"containerd://{container_id(pod['metadata']['uid'])}"
    status = {"phase": "Running", "podIP": "127.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]}
    api.patch(f"{pod_path(pod)}/status", {"status": status | {"containerStatuses": [running]}})


def agents(run: Run) -> None:
    run.console.print(MEASURE, style="dim")
    nodes, simulated = 200 if run.quick else 2000, _Agents()
    with (
        ControlPlane(run.scratch / "agents") as plane,
        simulated.serving() as port,
        ThreadPoolExecutor(8) as pool,
    ):
        api, own = plane.api, plane.api.create_namespace()
        namespaces = [api.create_namespace(OPT_IN) for _ in range(_NAMESPACES)]
        api.create(paths.CONFIG_MAPS.path(own), {"metadata": {"name": contract.AGENT}})
        ports = [{"name": "https", "containerPort": port}]

        def start(number: int) -> None:
            if number < nodes:
                _start(api, own, "DaemonSet", "agent", number, contract.AGENT_LABELS, ports=ports)
            app = number // _REPLICAS
            _start(api, namespaces[app % _NAMESPACES], "StatefulSet", f"app-{app}", number % nodes, {})

        def measured() -> int:
            found = api.get(paths.CONFIG_MAPS.path(), fieldSelector=f"metadata.name={contract.SIZES}")[
                "items"
            ]
            entries = (each for one in found for each in json.loads(one["data"][KEY])["sizes"])
            return sum(each["basis"]["heap"] == 1024 and "live" in each["evidence"] for each in entries)

        list(pool.map(start, range(nodes * _JVMS_A_NODE)))
        flags, trust = [f"--agent-namespace={own}"], paths.CONFIG_MAPS.path(own, contract.AGENT)
        with Controller(
            run.scratch, policy=DEFAULT_POLICY, kubeconfig=plane.kubeconfig, namespace=own, args=flags
        ) as ours:
            simulated.trust(eventually(lambda: api.get(trust).get("data"))[contract.AGENT_TRUST_KEY])
            started, workloads = time.monotonic(), nodes * _JVMS_A_NODE // _REPLICAS
            eventually(lambda: measured() == workloads, "every workload's figures", timeout=900, interval=5)
            run.record(MEASURE, "until all are measured, s", time.monotonic() - started)

            process, minutes = psutil.Process(ours.process.pid), 1 if run.quick else 4
            simulated.longest_wait, spent = 0, sum(process.cpu_times()[:2])
            time.sleep(60 * minutes)
            stalest = sorted(simulated.polled_at.values())[-nodes]
            wait = max(simulated.longest_wait, time.monotonic() - stalest)
            run.record(MEASURE, "% of a core", (sum(process.cpu_times()[:2]) - spent) / minutes / 0.6)
            if ours.metric("agents", state="working") != nodes:
                raise WrongResultError("some agents are not collected from")
            run.expect(f"{MEASURE}: the longest wait for a poll, s", [wait], "<=", 60)
            run.expect(f"{MEASURE}: the controller's peak, MiB", [peak_mib(process.pid)], "<", 512)
