"""`recommend`'s estimate of nodes, against what the real scheduler needs for the same 500 pods."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from testbed.waiting import eventually
from tests.builders import container, pod
from webhook.formats import contract
from webhook.formats.history import OwnerSize
from webhook.formats.sizes import MeasuredEntry, Peaks, write_sizes
from webhook.kube import paths

WORKLOADS, REPLICAS = 50, 10
DAY = 86400


@pytest.fixture(scope="module")
def control_plane(own_control_plane):
    """Our own, as every node counts."""
    own_control_plane.start_scheduler()
    return own_control_plane


def template(name, main, owner="ReplicaSet", **spec):
    obj = pod(main, owner=owner, **spec)
    obj["metadata"] = {"generateName": f"{name}-", "ownerReferences": obj["metadata"]["ownerReferences"]}
    obj["metadata"]["ownerReferences"][0]["name"] = name
    return obj


class Pool:
    """Nodes of 16 cores and 64Gi, each with a DaemonSet's pod."""

    def __init__(self, plane, name):
        self.plane, self.name, self.nodes = plane, name, 0
        self.namespace = plane.api.create_namespace()

    def grow(self, count):
        for number in range(self.nodes, self.nodes + count):
            node = f"{self.name}-{number}"
            # The node takes no other pod until its DaemonSet's is there.
            closed = [{"key": "new", "effect": "NoSchedule"}]
            self.plane.add_node(node, cpu="16", memory="64Gi", labels={"pool": self.name}, taints=closed)
            daemon = container(request="1Gi", cpu=["500m"])
            self.plane.api.create_pod(self.namespace, template("logs", daemon, "DaemonSet", nodeName=node))
            self.plane.api.patch(paths.NODES.path(name=node), {"spec": {"taints": []}})
        self.nodes += count

    def create(self, mains):
        order = [each for each in mains.items() for _ in range(REPLICAS)]
        random.Random(2).shuffle(order)
        pods = (template(name, main, nodeSelector={"pool": self.name}) for name, main in order)
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(lambda each: self.plane.api.create_pod(self.namespace, each), pods))

    def waiting(self):
        """Returns how many pods the scheduler has found no node for, once it has judged them all."""

        def judged():
            pods = self.plane.api.get(paths.PODS.path(self.namespace), fieldSelector="spec.nodeName=")[
                "items"
            ]
            return all(each["status"].get("conditions") for each in pods) and [len(pods)]

        return eventually(judged, "the scheduler", timeout=120, interval=0.5)[0]

    def assert_needs_about(self, estimate, mains):
        """A tenth fewer nodes than the estimate are too few for the scheduler, and a tenth more do."""
        self.grow(int(estimate / 1.1))
        self.create(mains)
        assert self.waiting()
        self.grow(int(estimate / 0.9) - self.nodes)
        eventually(lambda: not self.waiting(), "every pod to be bound", timeout=120, interval=0.5)


@pytest.mark.timeout(600)
def test_the_estimate_is_within_a_tenth_of_what_the_scheduler_needs(control_plane, api, command):
    dice, today = random.Random(1), int(time.time()) // DAY * DAY
    mains, entries = {}, []
    for name in (f"app{number}" for number in range(WORKLOADS)):
        cores, size = dice.choice((500, 1000, 2000, 2000, 4000)), f"{dice.choice((2, 2, 3, 4, 6, 8))}Gi"
        is_jvm = dice.random() < 0.8
        mains[name] = container(
            heap=is_jvm and "1g",
            request=size,
            limit=size,
            cpu=[f"{cores}m"],
            image="temurin:21" if is_jvm else "nginx",
        )
        used = int(cores * dice.uniform(0.05, 0.4))
        peaks = tuple(Peaks(today - day * DAY, 0, request=cores, cpu=used) for day in range(10))[::-1]
        entries.append(MeasuredEntry(f"ReplicaSet/{name}", "main", OwnerSize(cpu=cores), peaks=peaks))

    seen = Pool(control_plane, "seen")
    seen.grow(1)
    api.create(
        paths.CONFIG_MAPS.path(seen.namespace),
        {"metadata": {"name": contract.SIZES}, "data": write_sizes(entries)[0]},
    )
    saved = [template(name, main) for name, main in mains.items() for _ in range(REPLICAS)]
    with ThreadPoolExecutor(8) as threads:  # No scheduler answers to this name, so these pods only wait.
        idle = {"schedulerName": "none"}
        list(
            threads.map(
                lambda each: api.create_pod(seen.namespace, each | {"spec": each["spec"] | idle}), saved
            )
        )
    report = json.loads(command("recommend", "-A", "-o", "json").stdout)
    (pool,) = report["nodes"]["pools"]
    print(pool)
    assert pool["after"]["nodes"] < 0.7 * pool["before"]["nodes"]

    Pool(control_plane, "before").assert_needs_about(pool["before"]["nodes"], mains)
    for row in report["recommendations"]:
        mains[row["workload"].partition("/")[2]]["resources"]["requests"]["cpu"] = (
            f"{row['recommended']['cpu']}m"
        )
    Pool(control_plane, "after").assert_needs_about(pool["after"]["nodes"], mains)
