"""The estimate of nodes. `tests/e2e/test_node_estimate.py` holds it against the real scheduler."""

import pytest

from tests.builders import NAMESPACE, container, pod
from tests.cli.running import json_of, run, stop_clock, write_policy
from tests.measuring import DAY
from tests.reports.test_recommend import saved
from webhook.formats import contract
from webhook.formats.history import OwnerSize
from webhook.formats.sizes import MeasuredEntry, Peaks, write_sizes
from webhook.kube.selectors import REQUIRED

IDLE = tuple(Peaks(day * DAY, 0, request=2000, cpu=200) for day in range(10))
SIZES = {
    "apiVersion": "v1",
    "kind": "ConfigMap",
    "metadata": {"name": contract.SIZES, "namespace": NAMESPACE},
    "data": write_sizes([MeasuredEntry("StatefulSet/app", "main", OwnerSize(cpu=2000), peaks=IDLE)])[0],
}
TAINT = {"key": "spot", "effect": "NoSchedule"}


def node(name, cpu="8", memory="32Gi", pods="110", taints=(), **labels):
    status = {"allocatable": {"cpu": cpu, "memory": memory, "pods": pods}}
    metadata = {"name": name, "labels": labels | {"kubernetes.io/hostname": name}}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": metadata,
        "spec": {"taints": taints},
        "status": status,
    }


def copies(count, main, name="app", owner="StatefulSet", phase="Running", **fields):
    for number in range(count):
        obj = pod(main, owner=owner, **fields) | {"status": {"phase": phase}}
        obj["metadata"]["name"], obj["metadata"]["ownerReferences"][0]["name"] = f"{name}-{number}", name
        yield obj


def jvms(count, **fields):
    main = container(heap="1g", request="2Gi", limit="2Gi", cpu=["2"], image="temurin:21")
    return copies(count, main, **fields)


@pytest.fixture
def estimate(monkeypatch):
    stop_clock(monkeypatch, 10 * DAY)
    return lambda *objects, args=(): json_of("recommend", *args, "-", input=saved(SIZES, *objects))["nodes"]


def needs(found):
    return {each["name"]: (*each["before"].values(), *each["after"].values()) for each in found["pools"]}


def test_a_pool_that_cpu_has_filled_shrinks_until_memory_binds(estimate):
    found = estimate(node("a", pool="main"), node("b", memory="32767Mi", pool="main"), *jvms(40))
    assert (found["before"], found["after"], needs(found)) == (10, 3, {"main": (10, "cpu", 3, "memory")})
    assert (found["pools"][0]["nodes"], "estimate" in found["method"]) == (2, True)


def test_daemons_take_from_every_node_and_other_pods_are_packed_as_they_are(estimate):
    daemons = copies(2, container(cpu=["1"]), "logs", "DaemonSet")
    others = copies(7, container(cpu=["1"]), "nginx")
    finished = copies(50, container(cpu=["1"]), "done", "Job", "Succeeded")
    found = estimate(node("a"), *daemons, *others, *finished, *jvms(12))
    assert needs(found) == {"8 CPU, 32Gi": (5, "cpu", 2, "cpu")}


def test_a_pod_stays_in_its_nodes_pool_or_else_goes_to_one_that_it_may_use(estimate):
    pools = node("a", taints=[TAINT], tier="spot"), node("b", cpu="4", tier="fixed")
    bound = jvms(8, nodeName="a")
    selecting = copies(3, container(cpu=["3"]), "db", nodeSelector={"tier": "fixed"})
    lost = copies(2, container(cpu=["6"]), "large")
    found = estimate(*pools, *bound, *selecting, *lost)
    assert (needs(found), found["unplaced"]) == (
        {"spot": (2, "cpu", 1, "memory"), "fixed": (3, "cpu", 3, "cpu")},
        2,
    )


APART = {
    "podAntiAffinity": {
        REQUIRED: [{"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"a": "b"}}}]
    }
}


@pytest.mark.parametrize(("most", "fields"), [("1", {}), ("110", {"affinity": APART, "labels": {"a": "b"}})])
def test_pods_that_may_not_share_a_node_save_none(estimate, most, fields):
    assert [*needs(estimate(node("a", pods=most), *jvms(6, **fields))).values()] == [(6, "pods", 6, "pods")]


def test_a_pod_whose_new_size_is_more_than_its_node_holds_fills_one(estimate):
    hungry = MeasuredEntry(
        "StatefulSet/app", "main", OwnerSize(cpu=2000), peaks=(Peaks(9 * DAY, 0, request=2000, cpu=9000),)
    )
    found = estimate(node("a"), *jvms(8, nodeName="a"), SIZES | {"data": write_sizes([hungry])[0]})
    assert (found["before"], found["after"], found["outgrown"], found["unplaced"]) == (2, 8, 8, 0)


def test_a_node_that_its_daemons_fill_still_counts_its_pod(estimate):
    daemon = copies(1, container(request="32Gi", cpu=["8"]), "logs", "DaemonSet")
    assert estimate(node("a"), *daemon, *copies(1, container(), nodeName="a"))["before"] == 1


def test_without_nodes_the_policys_shapes_serve(estimate, tmp_path):
    shapes = [{"name": "large", "memory": "16Gi", "cpu": 16}]
    args = ["--policy", write_policy(tmp_path, {"capacity": {"nodeShapes": shapes}})]
    daemon = copies(1, container(request="2Gi"), "logs", "DaemonSet")
    assert needs(estimate(*jvms(16), *daemon, args=args)) == {"large": (3, "memory", 3, "memory")}
    assert estimate(*jvms(16)) is None


@pytest.mark.parametrize("output", ["table", "html"])
def test_people_are_told_that_it_is_an_estimate_or_why_there_is_none(estimate, output):
    text = run("recommend", "-o", output, "-", input=saved(SIZES, node("a", pool="<b>x"), *jvms(40))).stdout
    assert "would need about 3 nodes in place of 10" in text
    assert ("is an estimate" in text, "<b>x" in text) == (True, output == "table")
    assert "nodes are not counted" in run("recommend", "-o", output, "-", input=saved(SIZES, *jvms(1))).stdout
