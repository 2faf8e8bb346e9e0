"""Both processes' memory in a large cluster, on a real API server, against the manifests' limits."""

import json
from concurrent.futures import ThreadPoolExecutor

from loadtest.contenders import peak_mib
from loadtest.controller import NODES, node_json, node_name
from loadtest.results import Run
from loadtest.wrk import WrongResultError
from testbed.api import Api, Json
from testbed.controller import run_podshaper
from testbed.controlplane import ControlPlane
from testbed.pods import memory_of
from testbed.registration import OPT_IN
from testbed.waiting import eventually
from webhook.formats import contract
from webhook.kube import paths
from webhook.policy import DEFAULT_POLICY

TITLE = "5,000 nodes and 20,000 pods"
PODS = 20_000
VOLUMES = 5_000
NAMESPACES = 200
PODS_PER_WORKLOAD = 10

_RECORD = json.dumps({"version": 1, "containers": {"main": {"set": "2432Mi"}}})


def scale(run: Run) -> None:
    """Every pod has a first limit of podshaper's, so the controller follows them all."""
    run.console.print(TITLE, style="dim")
    with ControlPlane(run.scratch / "scale-plane") as plane, ThreadPoolExecutor(8) as clients:
        api = plane.api
        namespaces = [api.create_namespace(OPT_IN) for _ in range(NAMESPACES)]

        def add(number: int) -> None:
            namespace = namespaces[number // PODS_PER_WORKLOAD % NAMESPACES]
            if number < NODES:
                api.create(paths.NODES.path(), json.loads(node_json(number)))
            if number < VOLUMES:
                _add_volume(api, namespace, number)
            if number % PODS_PER_WORKLOAD == 0:
                _add_autoscaler(api, namespace, number)
            api.create_pod(namespace, _shaped_pod(number))

        list(clients.map(add, range(PODS)))
        with run_podshaper(plane, run.scratch / "scale", DEFAULT_POLICY.read_text()) as podshaper:
            (controller,), server = podshaper.controllers, podshaper.server
            eventually(lambda: podshaper.digest().get("freeRoom"), "the nodes' free room")
            if (found := (controller.metric("nodes"), controller.metric("pods"))) != (NODES, PODS):
                raise WrongResultError(f"the controller has {found} nodes and pods on record")
            new = {"metadata": {"generateName": "new-"}, "spec": {"containers": [_container()]}}
            if set(clients.map(lambda each: memory_of(api.create_pod(each, new)), namespaces)) != {
                ("2432Mi",) * 2
            }:
                raise WrongResultError("a new pod was not given its first limit")
            webhook = sum(
                peak_mib(pid) for pid in (server.process.pid, *(each.pid for each in server.workers()))
            )
            figures = ("webhook MiB", webhook, 384), ("controller MiB", peak_mib(controller.process.pid), 512)
    for name, value, bound in figures:
        run.record(TITLE, name, value)
        run.expect(f"{TITLE}, {name}", [value], "<", bound)


def _container() -> Json:
    return {
        "name": "main",
        "image": "example.invalid/app:1",
        "command": ["java", "-Xmx1g", "-jar", "app.jar"],
    }


def _workload(number: int) -> Json:
    return {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": f"app-{number // PODS_PER_WORKLOAD}"}


def _shaped_pod(number: int) -> Json:
    metadata = {
        "name": f"app-{number}",
        "annotations": {contract.MEMORY: _RECORD},
        "ownerReferences": [_workload(number) | {"uid": "1"}],
    }
    main = _container() | {"resources": {"limits": {"memory": "2432Mi"}}}
    return {"metadata": metadata, "spec": {"nodeName": node_name(number % NODES), "containers": [main]}}


def _add_autoscaler(api: Api, namespace: str, number: int) -> None:
    memory = {"name": "memory", "target": {"type": "Utilization", "averageUtilization": 80}}
    spec = {
        "scaleTargetRef": _workload(number),
        "maxReplicas": 20,
        "metrics": [{"type": "Resource", "resource": memory}],
    }
    api.create(paths.AUTOSCALERS.path(namespace), {"metadata": {"name": f"app-{number}"}, "spec": spec})


def _add_volume(api: Api, namespace: str, number: int) -> None:
    metadata, modes, size = {"name": f"data-{number}"}, {"accessModes": ["ReadWriteOnce"]}, {"storage": "1Gi"}
    term = {
        "matchExpressions": [
            {"key": "kubernetes.io/hostname", "operator": "In", "values": [node_name(number)]}
        ]
    }
    volume = {
        "capacity": size,
        "local": {"path": "/data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }
    api.create(paths.VOLUMES.path(), {"metadata": metadata, "spec": volume | modes})
    claim = {"volumeName": metadata["name"], "resources": {"requests": size}}
    api.create(paths.VOLUME_CLAIMS.path(namespace), {"metadata": metadata, "spec": claim | modes})
