"""The controller: how soon an OOM kill takes effect, and what a cluster of the largest size costs it.

The first goes through a real API server. The second is a replay: the real `podshaper controller` reads
raw JSON from a stand-in on loopback, as etcd could not hold that many pods on a small machine. It leaves
out TLS, the API server's own latency, `managedFields`, kubelets' heartbeats and a second replica. The
short-lived apps come as fast as the controller reads them, and their entries are pushed out by the
history's bound, not by age. Memory is read from /proc, so the replay needs Linux; both
figures are the peak so far.
"""

import itertools
import json
import time
from collections.abc import Callable, Iterable

from loadtest.contenders import peak_mib
from loadtest.results import Run
from loadtest.standin import EXPIRED, StandIn, stand_in
from loadtest.wrk import WrongResultError
from testbed.api import Api, Json
from testbed.controller import Controller, run_podshaper, terminate
from testbed.controlplane import ControlPlane
from testbed.pods import PODS, captured_pod, memory_of
from testbed.registration import OPT_IN
from testbed.waiting import eventually

EFFECT = "OOM kill to effect, s"
REPLAY = "Controller replay"
NODES = 5_000
RUNNING_PODS = 150_000
APPS = 100_000
DAEMONS_PER_NODE = 3
PODS_PER_JOB = 25
NAMESPACES = 200

_POLICY = """
apiVersion: podshaper.io/v1
kind: Policy
rules:
  - name: learn
    memory: {max: 64Gi, oom: {}}
    capacity: {}
"""
_LAST = "last"  # the namespace of the last kill, whose entry no other can push out
_RELISTED = ("nodes", "pods")


def controller(run: Run) -> None:
    _kill_to_effect(run)
    _replay(run)


def _kill_to_effect(run: Run) -> None:
    run.console.print(EFFECT, style="dim")
    with (
        ControlPlane(run.scratch / "controller-plane") as plane,
        run_podshaper(plane, run.scratch / "controller", _POLICY),
    ):
        namespace = plane.api.create_namespace(OPT_IN)
        for number in range(5 if run.quick else 25):
            run.record(EFFECT, "podshaper", time_one_kill(plane.api, namespace, f"app-{number}"))
    run.expect(EFFECT, run.samples[EFFECT]["podshaper"], "<", 1)


def time_one_kill(api: Api, namespace: str, app: str) -> float:
    """From just before the status is written until a pod of that app is admitted with more."""
    template = captured_pod()
    template["metadata"]["labels"]["spark-app-name"] = app
    victim = api.create_pod(namespace, template)
    started = time.perf_counter()
    terminate(api, victim)
    eventually(
        lambda: memory_of(api.create_pod(namespace, template, dry_run=True)) == ("5406Mi", "5406Mi"),
        "a larger executor",
        interval=0.005,
    )
    return time.perf_counter() - started


def _replay(run: Run) -> None:
    run.console.print(REPLAY, style="dim")
    policy = run.scratch / "replay-policy.yaml"
    policy.write_text(_POLICY)
    collections = {
        "namespaces": (NAMESPACES + 1, _namespace),
        "nodes": (NODES, node_json),
        "pods": (RUNNING_PODS, _pods()),
    }
    with (
        stand_in(run.scratch / "replay.kubeconfig", collections) as cluster,
        Controller(run.scratch, policy=policy, kubeconfig=cluster.kubeconfig, lease_duration=30) as replica,
    ):
        wait = replica.process.wait_until
        wait(lambda: '"pools"' in cluster.digest, "a digest")
        for kind in _RELISTED:
            cluster.changes[kind].put(EXPIRED)
        wait(lambda: all(cluster.listed[kind] == 2 for kind in _RELISTED), "a second listing")
        _kill_and_wait(cluster, replica, [(_LAST, "first")])
        peak, digest = peak_mib(replica.process.pid), len(cluster.digest) / 1024

        apps = ((f"team-{number % NAMESPACES}", f"short-{number}") for number in range(APPS))
        _kill_and_wait(cluster, replica, itertools.chain(apps, [(_LAST, "second")]))
        figures = (
            ("peak MiB", peak, 500),
            ("digest KiB", digest, 512),
            ("MiB after 100,000 apps", peak_mib(replica.process.pid), 500),
            ("digest KiB after 100,000 apps", len(cluster.digest) / 1024, 512),
        )
    for name, value, bound in figures:
        run.record(REPLAY, name, value)
        run.expect(f"controller replay, {name}", [value], "<", bound)


def _kill_and_wait(cluster: StandIn, replica: Controller, apps: Iterable[tuple[str, str]]) -> None:
    """Each app's one pod appears with a kill behind it, and is deleted. Waits for the last app's entry."""
    pod = captured_pod()
    killed = {"terminated": {"reason": "OOMKilled", "exitCode": 137}}
    container = {"name": pod["spec"]["containers"][0]["name"], "lastState": killed}
    template = _template(pod, {"phase": "Running", "containerStatuses": [container]})
    life = "".join(f'{{"type":"{change}","object":{template}}}\n' for change in ("ADDED", "DELETED"))
    for namespace, app in apps:
        cluster.changes["pods"].put(_fill(life, namespace, app, 0).encode(), timeout=60)
    replica.process.wait_until(lambda: cluster.remembers(f"spark/{app}/"), "the last kill's entry")
    expected = RUNNING_PODS, NODES
    if (found := (replica.metric("pods"), replica.metric("nodes"))) != expected:
        raise WrongResultError(f"the controller has {found} pods and nodes on record, not {expected}")


def _template(pod: Json, status: Json) -> str:
    metadata, labels = pod["metadata"], pod["metadata"]["labels"]
    metadata |= {"name": "@APP@-pod-@N@", "namespace": "@NAMESPACE@", "uid": "7d2f6c0e-5b1a-4c3d-9e8f-@N@"}
    metadata |= {
        "resourceVersion": "1",
        "creationTimestamp": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
    }
    labels["spark-app-name" if "spark-role" in labels else "app"] = "@APP@"
    pod["spec"]["nodeName"] = "@NODE@"
    return json.dumps(pod | {"status": status})


def _fill(template: str, namespace: str, app: str, number: int) -> str:
    text = template.replace("@NAMESPACE@", namespace).replace("@APP@", app).replace("@N@", str(number))
    return text.replace("@NODE@", node_name(number % NODES))


def node_name(number: int) -> str:
    return f"ip-10-0-{number // 250}-{number % 250}.eu-west-1.compute.internal"


def node_json(number: int) -> str:
    """One of 40 pools in three zones, with labels as a cloud gives them."""
    name, pool = node_name(number), number % 40
    labels = {
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": ("amd64", "arm64")[pool % 2],
        "node.kubernetes.io/instance-type": f"r7.{pool % 8 + 1}xlarge",
        "topology.kubernetes.io/region": "eu-west-1",
        "topology.kubernetes.io/zone": f"eu-west-1{'abc'[number % 3]}",
        "example.com/pool": f"pool-{pool}",
        "example.com/instance-id": f"i-{number:017x}",
    } | {f"example.com/feature-{index}": str(pool % (index + 1)) for index in range(16)}
    memory = ((pool % 8 + 1) << 25) - number % 7 * 1024
    status = {
        "allocatable": {"cpu": str(4 * (pool % 8 + 1)), "memory": f"{memory}Ki", "pods": "110"},
        "conditions": [{"type": "Ready", "status": "True"}],
        "images": [{"names": [f"example.invalid/app@sha256:{index:064x}"]} for index in range(50)],
    }
    taints = [{"key": "dedicated", "value": f"pool-{pool}", "effect": "NoSchedule"}] * (pool % 4 == 0)
    metadata = {"name": name, "labels": labels}
    return json.dumps({"metadata": metadata, "spec": {"taints": taints}, "status": status})


def _pods() -> Callable[[int], str]:
    running = {"phase": "Running"}
    templates = [_template(captured_pod(each.name), running) for each in sorted(PODS.glob("*-*.json"))]
    agent = {"name": "agent", "resources": {"requests": {"memory": "200Mi", "cpu": "100m"}}}
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "@APP@", "uid": "1"}
    metadata = {"labels": {}, "ownerReferences": [owner]}
    daemon = _template({"metadata": metadata, "spec": {"containers": [agent]}}, running)

    def pod(number: int) -> str:
        if number < NODES * DAEMONS_PER_NODE:
            return _fill(daemon, "kube-system", f"agent-{number // NODES}", number)
        job = number // PODS_PER_JOB
        return _fill(templates[job % len(templates)], f"team-{job % NAMESPACES}", f"job-{job}", number)

    return pod


def _namespace(number: int) -> str:
    name = f"team-{number}" if number < NAMESPACES else _LAST
    return json.dumps({"metadata": {"name": name, "labels": OPT_IN}})
