"""Pods that can never fit, and nodes that cannot take a pod, on a control plane with fake nodes."""

import pytest

from testbed.api import Refused
from testbed.controller import pod_path, terminate
from testbed.pods import memory_of
from testbed.registration import OPT_IN
from testbed.waiting import eventually
from tests.builders import EXACT, container, pod, policy_text


def variant(name, **sections):
    return {"name": name, "match": {"selector": {"matchLabels": {"variant": name}}}, **sections}


POLICY = policy_text(
    variant("deny", capacity={"action": "deny"}),
    variant("growing", capacity={"action": "deny", "nodeShapes": [{"memory": "32Gi"}]}),
    variant("pinned", placement={"nodeName": ["absent", "cordoned", "hdd", "sick", "ssd"]}),
    {"memory": {"max": "64Gi", "oom": {}} | EXACT, "capacity": {}},
)


@pytest.fixture(scope="module")
def control_plane(own_control_plane):
    """Our own, as every node counts."""
    plane = own_control_plane
    for name in ("cordoned", "hdd", "sick", "ssd"):
        plane.add_node(name, memory="16Gi", labels={"disk": "hdd" if name == "hdd" else "ssd"})
    plane.add_node("reserved", memory="48Gi", taints=[{"key": "reserved", "effect": "NoSchedule"}])
    plane.api.patch("/api/v1/nodes/cordoned", {"spec": {"unschedulable": True}})
    not_ready = {"conditions": [{"type": "Ready", "status": "False"}]}
    plane.api.patch("/api/v1/nodes/sick/status", {"status": not_ready})
    return plane


@pytest.fixture
def namespace(api, podshaper):
    return api.create_namespace(OPT_IN)


@pytest.fixture
def answer(api, namespace):
    """What is said of a pod: `denied: ...`, or its warnings."""

    def ask(template):
        try:
            api.create_pod(namespace, template, dry_run=True)
        except Refused as refusal:
            return f"denied: {refusal.message}"
        return api.warnings

    eventually(lambda: ask(job(variant="deny")).startswith("denied"), "the webhook to know the nodes")
    return ask


def job(heap="20g", variant="none", request=None, **spec):
    """By default it needs 22Gi."""
    metadata = {
        "generateName": "job-",
        "labels": {"variant": variant},
        "annotations": {"podshaper.io/workload": "job"},
    }
    return pod(container(heap=heap, request=request), **spec) | {"metadata": metadata}


@pytest.mark.parametrize(("variant", "is_denied"), [("none", False), ("deny", True)])
def test_a_pod_larger_than_every_node_is_told_both_figures(answer, variant, is_denied):
    said = answer(job(variant=variant, request="20Gi"))
    assert said.startswith("denied") == is_denied
    assert "can never fit" in said
    assert "(22Gi)" in said
    assert "(16Gi)" in said


def test_a_pod_that_fits_a_declared_shape_passes(answer):
    assert answer(job(variant="growing")) == ""
    assert "(32Gi)" in answer(job("40g", variant="growing"))


def test_a_tainted_node_counts_for_those_that_tolerate_it(answer):
    assert answer(job(variant="deny", tolerations=[{"key": "reserved", "operator": "Exists"}])) == ""


def test_daemon_pods_take_room_and_other_pods_do_not(api, answer):
    elsewhere, template = api.create_namespace(), job("13g", "deny", "14643Mi", nodeSelector={"disk": "hdd"})

    def occupy(name, request, owner):
        occupant = pod(container(request=request), owner=owner, nodeName="hdd")
        occupant["metadata"] |= {"name": name, "namespace": elsewhere}
        return api.create_pod(elsewhere, occupant)

    occupy("tenant", "10Gi", "ReplicaSet")
    daemon = occupy("agent", "3Gi", "DaemonSet")
    assert "(13Gi)" in eventually(lambda: answer(template))
    api.delete(pod_path(daemon))
    assert eventually(lambda: answer(template) == "")


def test_node_name_goes_only_to_a_listed_node_that_can_take_the_pod(api, namespace, answer):
    def nodes(**spec):
        pods = (api.create_pod(namespace, job("1g", "pinned", **spec), dry_run=True) for _ in range(30))
        return {each["spec"].get("nodeName") for each in pods}

    assert nodes() == {"hdd", "ssd"}
    assert nodes(nodeSelector={"disk": "ssd"}) == {"ssd"}
    assert nodes(nodeSelector={"disk": "tape"}) == {None}
    assert "goes to the scheduler" in api.warnings


def test_a_learned_raise_stops_at_the_largest_node(api, namespace, answer):
    terminate(api, api.create_pod(namespace, job("13g")))
    eventually(lambda: "stops at 16384Mi for what can fit" in answer(job("13g")), "the raise")
    assert memory_of(api.create_pod(namespace, job("13g"))) == ("16Gi", "16Gi")


def test_our_own_raise_never_passes_a_hard_quota(api, namespace, answer):
    path, hard = f"/api/v1/namespaces/{namespace}/resourcequotas", {"limits.memory": "5Gi"}
    api.create(path, {"metadata": {"name": "team"}, "spec": {"hard": hard}})
    api.patch(f"{path}/team/status", {"status": {"hard": hard, "used": {"limits.memory": "0"}}})

    tight = job("5g")
    tight["spec"]["containers"] = [container(heap="5g", request="5Gi", limit="5Gi")]
    eventually(lambda: "ResourceQuota team" in answer(tight), "the webhook to know the quota")
    eventually(lambda: not answer(tight).startswith("denied"), "the API server to know the quota's status")

    terminate(api, api.create_pod(namespace, job("4g")))
    api.patch(f"{path}/team/status", {"status": {"used": {"limits.memory": "0"}}})  # as its controller would
    eventually(lambda: "stops at 5120Mi" in answer(job("4g")), "the raise")
    assert memory_of(api.create_pod(namespace, job("4g"))) == ("5Gi", "5Gi")


def test_nothing_is_denied_on_the_word_of_a_dead_controller(podshaper, answer):
    podshaper.controllers[-1].stop()
    try:
        eventually(lambda: not answer(job(variant="deny")).startswith("denied"), "the Lease to run out")
        assert "may never fit" in answer(job(variant="deny", request="20Gi"))
    finally:
        podshaper.add_controller()
    assert eventually(lambda: answer(job(variant="deny")).startswith("denied"))
