"""Bursts of executors through a real API server: how fast they are created, and how soon they are bound."""

import itertools
import json
import time
from contextlib import ExitStack
from pathlib import Path

from loadtest import wrk
from loadtest.contenders import peer, podshaper, verified_patch
from loadtest.results import Run
from loadtest.workloads import SELECTOR, TOLERATION, executor_template, is_shaped, policy_text
from testbed.api import Json
from testbed.controller import Controller
from testbed.controlplane import ControlPlane
from testbed.pods import captured_pod, review_of
from testbed.registration import OPT_IN, Registration, register
from testbed.server import Server
from testbed.waiting import eventually

PODS, CLIENTS = 500, 50
CREATED = "Through the API server: pods/s"
NODES = [f"virtual-{letter}" for letter in "abcd"]

_UNPATCHED = ("no webhook", "not sent", "no patch")
_bursts = itertools.count()


def through_api_server(run: Run) -> None:
    """The rounds are spread over several API servers, because each gets slower as it fills with pods."""
    failed = sum(_create_pods(run, run.scratch / f"create-{n}") for n in range(1 if run.quick else 3))
    run.expect("API server: podshaper / floor", run.ratios(CREATED, "podshaper", "floor"), ">=", 0.9)
    run.expect("API server: failed calls", [failed], "<=", 0)


def _create_pods(run: Run, directory: Path) -> int:
    """Has the contenders take turns on a new API server, and returns how many of its calls failed."""
    with ControlPlane(directory) as plane, ExitStack() as stack:
        start, kubeconfig = stack.enter_context, plane.kubeconfig
        ours = start(podshaper(run.scratch, policy_text(everything=True), kubeconfig=kubeconfig))
        sample = json.dumps(review_of(captured_pod(), "bench-sample"))
        floor = start(peer(run.scratch, "floor", verified_patch(ours, sample)))
        hooks = [
            _behind(plane, floor, "floor"),
            _behind(plane, ours, "podshaper"),
            _behind(plane, ours, "unsent"),
        ]
        hooks[-1].send_only({"no-pod-has": "this"})
        namespaces = {
            "no webhook": _namespace(plane, "bench-none", {}),
            "not sent": "bench-unsent",
            "no patch": _namespace(plane, "matched-by-no-rule", OPT_IN | {"contender": "podshaper"}),
            "floor": "bench-floor",
            "podshaper": "bench-podshaper",
        }
        # It watches every contender's pods alike, so it weighs on all of them.
        _add_virtual_nodes(plane)
        assert ours.policy
        start(
            Controller(directory, policy=ours.policy, kubeconfig=kubeconfig, lease_duration=10)
        ).wait_until_leading()
        for namespace in namespaces.values():
            _burst(plane, namespace)  # warm up
        for name in run.alternate(CREATED, list(namespaces), 8):
            load, selector = _burst(plane, namespaces[name])
            run.record(CREATED, name, load.rate)
            shaped = sum(map(is_shaped, plane.api.pods(namespaces[name], selector)))
            if shaped != (0 if name in _UNPATCHED else PODS):
                raise wrk.WrongResultError(f"{name}: {shaped} of {PODS} pods were shaped")
        if not ours.metrics().value("podshaper_reviews_total", outcome="unchanged") >= PODS:
            raise wrk.WrongResultError("the pods that get no patch were not sent")
        return sum(hook.failed_calls() for hook in hooks)


def until_bound(run: Run) -> None:
    """With kube-scheduler's default settings, which allow it 50 bindings a second after the first 100."""
    measure = f"Until all {PODS} are bound, s"
    placements: dict[str, Json] = {
        "nodeName": {"nodeSelector": SELECTOR, "nodeName": NODES},
        "affinity": {"nodeSelector": SELECTOR, "nodeName": NODES, "pinBy": "affinity"},
        "selector": {"nodeSelector": SELECTOR},
    }
    with ControlPlane(run.scratch / "bind") as plane, ExitStack() as stack:
        _add_virtual_nodes(plane)
        plane.start_scheduler()
        for name, placement in placements.items():
            server = podshaper(run.scratch, policy_text(placement=placement), kubeconfig=plane.kubeconfig)
            _behind(plane, stack.enter_context(server), name.lower())
        for name in run.alternate(measure, list(placements), 3):
            namespace = f"bench-{name.lower()}"
            load, selector = _burst(plane, namespace)
            _wait_until_bound(plane, namespace, selector)
            run.record(measure, name, time.time() - load.started)
            pods = plane.api.pods(namespace, selector)
            if sum(is_shaped(pod) and pod["spec"]["nodeName"] in NODES for pod in pods) != PODS:
                raise wrk.WrongResultError(f"{name}: not every pod is shaped and on a virtual node")


def _add_virtual_nodes(plane: ControlPlane) -> None:
    taint = {key: TOLERATION[key] for key in ("key", "value", "effect")}
    for node in NODES:
        plane.add_node(node, cpu="100000", memory="1000Ti", labels=SELECTOR, taints=[taint])
        room = {"pods": "100000"}
        plane.api.patch(f"/api/v1/nodes/{node}/status", {"status": {"capacity": room, "allocatable": room}})


def _wait_until_bound(plane: ControlPlane, namespace: str, selector: str) -> None:
    path = f"/api/v1/namespaces/{namespace}/pods"
    unbound = {"labelSelector": selector, "fieldSelector": "spec.nodeName=", "resourceVersion": "0"}
    headers = {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"}

    def is_done() -> bool:
        return not plane.api.request("GET", path, params=unbound, headers=headers).json()["items"]

    eventually(is_done, "the pods to be bound", timeout=120, interval=0.2)


def _namespace(plane: ControlPlane, name: str, labels: dict[str, str]) -> str:
    plane.api.create("/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
    return name


def _behind(plane: ControlPlane, server: Server, name: str) -> Registration:
    scope = {"contender": name}
    _namespace(plane, f"bench-{name}", OPT_IN | scope)
    return register(plane.api, server, scope=scope, failure_policy="Fail", probe=captured_pod())


def _burst(plane: ControlPlane, namespace: str) -> tuple[wrk.Load, str]:
    """Creates the pods, and returns a label selector for them too."""
    # The API server's heap grows with the pods, and one collection of it can take as long as a burst.
    plane.api.request("GET", "/debug/pprof/heap", params={"gc": "1"})
    label = f"burst-{next(_bursts)}"
    load = wrk.post(
        f"{plane.url}/api/v1/namespaces/{namespace}/pods",
        executor_template({"burst": label}),
        seconds=120,
        connections=CLIENTS,
        count=PODS,
        status=201,
        expect=label,
        headers={"Authorization": f"Bearer {plane.token}"},
    )
    return load, f"burst={label}"
