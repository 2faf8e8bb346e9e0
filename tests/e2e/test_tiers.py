"""Tiers and zones with the real scheduler, on nodes that are only objects."""

import json
import time
from collections import Counter
from datetime import datetime

import pytest

from testbed.controller import executor_pod, is_gated, pod_path, run_podshaper
from testbed.controlplane import ControlPlane
from testbed.registration import OPT_IN
from testbed.waiting import eventually
from tests.builders import policy_text
from tests.shaping.test_tiers import BURST, ON_DEMAND, SPOT, VIRTUAL
from webhook.shaping.placement.zone import ZONE

WAIT = 8
EXECUTORS = {"match": {"selector": {"matchLabels": {"spark-role": "executor"}}}}


def tiered(after=WAIT, **more):
    return policy_text(
        EXECUTORS | {"placement": {"tiers": [SPOT, ON_DEMAND, BURST | {"after": f"{after}s"}]}} | more
    )


@pytest.fixture
def control_plane(tmp_path):
    """Our own, as a scheduler would bind the pods of other tests."""
    with ControlPlane(tmp_path / "control-plane") as plane:
        plane.start_scheduler()
        yield plane


@pytest.fixture
def api(control_plane):
    return control_plane.api


def add_spot(plane, name, cpu):
    plane.add_node(
        name, cpu=str(cpu), labels={"pool": "spot"}, taints=[{"key": "spot", "effect": "NoSchedule"}]
    )


@pytest.fixture
def pools(control_plane):
    """The later tiers' nodes are the emptier ones, which the scheduler would prefer by itself."""
    add_spot(control_plane, "spot", 2)
    control_plane.add_node("on-demand", cpu="2", memory="1Ti", labels={"pool": "on-demand"})
    control_plane.add_node("other", labels={"pool": "gpu"})
    control_plane.add_node(
        "virtual",
        cpu="1000",
        labels={"type": "virtual"},
        taints=[{"key": VIRTUAL["key"], "effect": "NoSchedule"}],
    )


@pytest.fixture
def placed(api, namespace):
    """Returns the executors' nodes by their ids, once the scheduler has judged `count` of them."""

    def look(count, *, bound=0):
        def nodes():
            pods = [
                each
                for each in api.pods(namespace, "spark-role=executor")
                if each["status"].get("conditions")
            ]
            pods.sort(key=lambda each: int(each["metadata"]["labels"]["spark-exec-id"]))
            found = [each["spec"].get("nodeName") for each in pods]
            return len(found) >= count and sum(map(bool, found)) >= bound and found

        return eventually(nodes, f"{count} executors, {bound} of them bound", timeout=180)

    return look


def scheduled_at(pod):
    return datetime.fromisoformat(pod["status"]["conditions"][0]["lastTransitionTime"]).timestamp()


def waits_of(api, namespace):
    """Returns the seconds from creation to binding, of the pods on the virtual node."""
    pods = [each for each in api.pods(namespace) if each["spec"].get("nodeName") == "virtual"]
    return [
        scheduled_at(each) - datetime.fromisoformat(each["metadata"]["creationTimestamp"]).timestamp()
        for each in pods
    ]


@pytest.mark.spark
def test_a_real_drivers_executors_fill_spot_then_on_demand_and_overflow_only_after_the_wait(
    api, control_plane, namespace, placed, pools, spark, tmp_path
):
    with run_podshaper(control_plane, tmp_path, tiered(20)), spark.running(7, {}):
        assert placed(7, bound=4) == ["spot", "spot", "on-demand", "on-demand", None, None, None]
        add_spot(control_plane, "new-spot", 1)
        assert Counter(placed(7, bound=7)[4:]) == {"new-spot": 1, "virtual": 2}
        assert min(waits_of(api, namespace)) >= 20


def test_a_leader_that_is_killed_midway_strands_none_and_opens_none_early(
    api, command, control_plane, namespace, placed, pools, tmp_path
):
    with run_podshaper(control_plane, tmp_path, tiered(15)) as podshaper:
        for number in range(1, 11):
            api.create_pod(namespace, executor_pod("etl", number))
        assert placed(10, bound=4) == ["spot", "spot", "on-demand", "on-demand", *[None] * 6]
        explained = command("explain", "-n", namespace, "pod/etl-exec-9", "--policy", podshaper.policy).stdout
        assert "it waits for tier 'burst', which opens at 20" in explained
        assert "Insufficient cpu" in explained

        podshaper.controllers[0].stop()
        successor = podshaper.add_controller()
        assert placed(10, bound=10)[4:] == ["virtual"] * 6
        assert min(waits_of(api, namespace)) >= 15
        by_tier = {"spot": 2, "on-demand": 2, "burst": 6}
        eventually(
            lambda: (
                {name: successor.metrics().value("podshaper_tier_pods", tier=name) for name in by_tier}
                == by_tier
            )
        )
        assert successor.metrics().value("podshaper_tier_memory_bytes", tier="burst") == 6 * 4505 << 20


def test_a_held_executors_wait_begins_at_its_release(api, control_plane, namespace, placed, tmp_path):
    control_plane.add_node(
        "virtual", labels={"type": "virtual"}, taints=[{"key": VIRTUAL["key"], "effect": "NoSchedule"}]
    )
    with run_podshaper(control_plane, tmp_path, tiered(3, batch={"maxExecutors": 1})):
        first, second = (api.create_pod(namespace, executor_pod("etl", number)) for number in (1, 2))
        assert (is_gated(second), placed(2, bound=1)) == (True, ["virtual", None])
        released = time.time()
        api.delete(pod_path(first))
        assert placed(1, bound=1) == ["virtual"]
        assert scheduled_at(api.get(pod_path(second))) >= int(released) + 3


def test_with_no_controller_new_pods_get_every_tier_and_release_gates_opens_the_rest(
    api, command, control_plane, namespace, placed, pools, tmp_path
):
    with run_podshaper(control_plane, tmp_path, tiered(3600)) as podshaper:
        for number in range(1, 6):
            api.create_pod(namespace, executor_pod("etl", number))
        podshaper.controllers[0].stop(grace=10)
        eventually(lambda: podshaper.server.metrics().value("podshaper_controller_live") == 0)
        api.create_pod(namespace, executor_pod("etl", 6))
        assert placed(6, bound=5)[4:] == [None, "virtual"]
    blind = command("release-gates")
    assert (blind.stdout, "run this again with --policy" in blind.stderr) == ("released 0 pods\n", True)
    assert command("release-gates", "--policy", podshaper.policy).stdout == "released 1 pod\n"
    assert placed(6, bound=6)[4] == "virtual"
    assert command("release-gates", "--policy", podshaper.policy).stdout == "released 0 pods\n"


def test_release_gates_adds_only_what_the_policy_gives_each_pod(api, command, tmp_path):
    ours, other, stranger = (api.create_namespace(labels) for labels in (OPT_IN, OPT_IN, None))
    tiers = [{"name": "burst", "after": "1h", "tolerations": [VIRTUAL]}]
    text = policy_text({"match": {"namespaces": [ours, stranger]}, "placement": {"tiers": tiers}})
    api.create("/api/v1/namespaces", {"metadata": {"name": "elsewhere"}})
    copy = {"metadata": {"name": "podshaper-policy-last-good"}, "data": {"policy.yaml": text}}
    api.create("/api/v1/namespaces/elsewhere/configmaps", copy)
    claims = [{"name": "burst", "after": 1, "tolerations": [VIRTUAL, {"key": "gpu", "operator": "Exists"}]}]
    forged = executor_pod("etl", 1)
    forged["metadata"]["annotations"] = {"podshaper.io/tiers": json.dumps({"version": 1, "tiers": claims})}
    pods = [api.create_pod(each, forged) for each in (ours, other, stranger)]

    def added():
        found = (api.get(pod_path(each))["spec"]["tolerations"] for each in pods)
        return [[each["key"] for each in some if "node.k" not in each["key"]] for some in found]

    (tmp_path / "policy.yaml").write_text(text)
    explained = command("explain", "-n", other, "pod/etl-exec-1", "--policy", tmp_path / "policy.yaml").stdout
    assert ("does not give it" in explained, "it waits for tier" in explained) == (True, False)
    done = command("release-gates", "--own-namespace", "elsewhere")
    assert added() == [[VIRTUAL["key"]], [], []]
    assert f"{other}/etl-exec-1: the policy does not give it that" in done.stderr
    assert f"{stranger}/etl-exec-1: its namespace has not opted in" in done.stderr
    command("release-gates", "--own-namespace", "elsewhere", "-n", stranger)
    assert added() == [[VIRTUAL["key"]], [], [VIRTUAL["key"]]]


@pytest.mark.parametrize("how", ["required", "preferred"])
def test_executors_join_their_driver_and_a_job_without_a_zone_still_runs(
    api, control_plane, namespace, tmp_path, how
):
    for name in ("a1", "a2", "b1", "b2", "c1", "c2"):
        control_plane.add_node(name, cpu="16", labels={ZONE: name[0]})
    control_plane.add_node("virtual", taints=[{"key": VIRTUAL["key"], "effect": "NoSchedule"}])
    drivers = {"one": "a1", "two": "b2", "three": "c1", "on-virtual": "virtual", "client-mode": None}
    with run_podshaper(control_plane, tmp_path, policy_text({"placement": {"nearDriver": how}})):
        for app, node in drivers.items():
            if node:
                metadata = {"name": app, "labels": {"spark-role": "driver", "spark-app-selector": app}}
                api.create_pod(
                    namespace,
                    {
                        "metadata": metadata,
                        "spec": {"nodeName": node, "containers": [{"name": "a", "image": "a"}]},
                    },
                )
        for number in range(1, 7):
            for app in drivers:
                api.create_pod(namespace, executor_pod(app, number))
        eventually(
            lambda: all("nodeName" in each["spec"] for each in api.pods(namespace)), "every pod to be bound"
        )
    zones = {
        app: {
            each["spec"]["nodeName"][0]
            for each in api.pods(namespace, f"spark-role=executor,spark-app-selector={app}")
        }
        for app in drivers
    }
    assert [zones[app] for app in ("one", "two", "three")] == [{"a"}, {"b"}, {"c"}]
    assert how == "preferred" or len(zones["client-mode"]) == len(zones["on-virtual"]) == 1
