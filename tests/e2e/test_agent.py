"""A real JVM, agent, controller, webhook and API server, with no Prometheus. Only the kubelet is played."""

import json
import threading
from contextlib import ExitStack

import psutil
import pytest

from testbed.agent import AgentProcess, container_id
from testbed.controller import pod_path, run_podshaper
from testbed.jvms import Service
from testbed.pretender import MIB
from testbed.registration import OPT_IN
from testbed.waiting import eventually
from tests.builders import EXACT, container, memory, pod, policy_text
from tests.e2e.teams import variant
from webhook.formats import contract
from webhook.formats.sizes import KEY

AGENTS = "agents"
TRUST = f"/api/v1/namespaces/{AGENTS}/configmaps/{contract.AGENT}"
POLICY = policy_text(
    variant("quick", max="4Gi", measure={"apply": "both", "window": "1m"}),
    variant("often", measure={"window": "1m"}) | {"cpu": {"measure": {"window": "1m"}}},
    {"memory": EXACT},
)


@pytest.fixture(scope="module")
def control_plane(own_control_plane):
    return own_control_plane


class Node:
    """The agent's pod, the refresh of its volume, and the statuses of the pods that run beside it."""

    def __init__(self, api, agent):
        self.api, self.agent, self.namespace = api, agent, api.create_namespace(OPT_IN)
        self.follows_trust, self._is_over, self._jvms = True, threading.Event(), {}
        self._thread = threading.Thread(target=self._refresh)

    def __enter__(self):
        ports = [{"name": "https", "containerPort": self.agent.port}]
        daemon = pod(container(ports=ports), labels=contract.AGENT_LABELS, owner="DaemonSet", nodeName="node")
        del daemon["metadata"]["namespace"]
        ready = {
            "phase": "Running",
            "podIP": "127.0.0.1",
            "conditions": [{"type": "Ready", "status": "True"}],
        }
        self.api.patch(f"{pod_path(self.api.create_pod(AGENTS, daemon))}/status", {"status": ready})
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._is_over.set()
        self._thread.join()

    def _refresh(self):
        while not self._is_over.wait(0.2):
            if self.follows_trust:
                self.agent.trust.write_text(
                    self.api.get(TRUST).get("data", {}).get(contract.AGENT_TRUST_KEY, "")
                )
            for uid, process in self._jvms.copy().items():
                if process.is_running():
                    self.agent.node.use(uid, anonymous=process.memory_info().rss // MIB)

    def create(self, name, variant, *, namespace=None, node="node", dry_run=False):
        owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": name, "uid": "1"}
        body = pod(container(limit="1Gi"), nodeName=node)
        body["metadata"] = {
            "generateName": f"{name}-",
            "labels": {"variant": variant},
            "ownerReferences": [owner],
        }
        return self.api.create_pod(namespace or self.namespace, body, dry_run=dry_run)

    def start(self, name, variant="often", jvm=None, **where):
        """Returns a running pod, whose JVM is a pretended one unless it is given."""
        created = self.create(name, variant, **where)
        uid, pid = (
            created["metadata"]["uid"],
            jvm.process.pid if jvm else len(list(self.agent.node.proc.iterdir())),
        )
        if jvm:
            self.agent.node.use(uid, anonymous=0)
            self.agent.node.add(pid, uid)
            self._jvms[uid] = psutil.Process(pid)
        else:
            self.agent.node.pretend(pid + 1, uid)
        status = {"name": "main", "image": "app", "imageID": "a", "ready": True, "restartCount": 0}
        status |= {"containerID": f"containerd://{container_id(uid)}", "state": {"running": {}}}
        self.api.patch(
            f"{pod_path(created)}/status", {"status": {"phase": "Running", "containerStatuses": [status]}}
        )
        return created

    def next_pod(self, name, variant="often"):
        return self.create(name, variant, dry_run=True)["spec"]["containers"][0]

    def stored(self, name, key, namespace=None):
        found = self.api.request("GET", f"/api/v1/namespaces/{namespace or self.namespace}/configmaps/{name}")
        return list(json.loads(found.json()["data"][key]).values())[1] if found.ok else []

    def peak_of(self, name):
        entries = (
            each for each in self.stored(contract.SIZES, KEY) if each["workload"] == f"StatefulSet/{name}"
        )
        return max((each.get("evidence", {}).get("rss", 0) for each in entries), default=0)


@pytest.fixture(scope="module")
def podshaper(control_plane, tmp_path_factory):
    api, flags = control_plane.api, [f"--agent-namespace={AGENTS}"]
    api.create("/api/v1/namespaces", {"metadata": {"name": AGENTS}})
    api.create(TRUST.rpartition("/")[0], {"metadata": {"name": contract.AGENT}})
    folder = tmp_path_factory.mktemp("podshaper")
    with run_podshaper(control_plane, folder, POLICY, controller_args=flags, server_args=flags) as running:
        yield running


@pytest.fixture(scope="module")
def node(podshaper, tmp_path_factory):
    with AgentProcess(tmp_path_factory.mktemp("node") / "agent", ["--interval=0.2"]) as agent:
        with Node(podshaper.plane.api, agent) as running:
            running.start("first")  # Its short window has the agent polled every two seconds.
            yield running
        print(agent.process.output(), *(each.output()[-3000:] for each in podshaper.controllers))


def test_a_containers_cpu_is_measured_with_no_prometheus(node):
    def use():
        entries = (each for each in node.stored(contract.SIZES, KEY) if "cpu" in each["basis"])
        return [each["evidence"].get("cpu") for each in entries if each["workload"] == "StatefulSet/first"]

    eventually(lambda: use() == [1], "the least figure, as its cgroup's counter stands still")


def test_a_jvm_is_learned_only_on_its_own_node_and_in_a_namespace_that_has_opted_in(node, podshaper, leader):
    closed = node.api.create_namespace()
    node.start("outsider", namespace=closed)
    node.start("elsewhere", node="other")
    node.start("orders", "plain")
    eventually(lambda: memory(node.next_pod("orders", "plain")) == (1408, 1408), timeout=120)

    workloads = {each["workload"] for each in node.stored(contract.JVMS, "jvms.json")}
    assert workloads == {"StatefulSet/first", "StatefulSet/orders"}
    assert node.stored(contract.JVMS, "jvms.json", closed) == []
    eventually(lambda: podshaper.digest().get("agents") == {"working": 1})
    assert leader.metric("agents", state="working") == 1


def test_a_pod_that_ends_while_the_leader_changes_keeps_its_peak(node, podshaper, leader):
    ending = node.start("brief")
    eventually(lambda: node.peak_of("brief") == 500, timeout=120)
    standby, node.follows_trust = podshaper.add_controller(), False
    leader.stop(grace=30)
    standby.wait_until_leading()
    eventually(lambda: podshaper.digest()["agents"].get("failing"), "the agent to refuse the new leader")
    node.agent.node.use(ending["metadata"]["uid"], anonymous=700)
    refusals = standby.metric("agent_reads_total", result="failed")
    node.api.request("DELETE", pod_path(ending), params={"gracePeriodSeconds": "0"})
    eventually(
        lambda: standby.metric("agent_reads_total", result="failed") >= refusals + 2, "more than a period"
    )
    node.follows_trust = True
    eventually(lambda: node.peak_of("brief") == 700, timeout=120)


def test_a_corrupt_config_map_is_left_alone_and_is_made_anew_once_it_is_deleted(node):
    eventually(lambda: memory(node.next_pod("first")) == (1408, 1408), timeout=120)
    path = f"/api/v1/namespaces/{node.namespace}/configmaps/{contract.JVMS}"
    node.api.patch(path, {"data": {"jvms.json": "{"}})
    events = f"/api/v1/namespaces/{node.namespace}/events"
    (event,) = eventually(lambda: node.api.get(events, fieldSelector="reason=JvmsRefused")["items"])
    assert ("is corrupt" in event["message"], memory(node.next_pod("first"))) == (True, (1024, 1024))
    node.api.delete(path)
    eventually(lambda: memory(node.next_pod("first")) == (1408, 1408))


@pytest.mark.jvm
def test_real_jvms_are_cut_and_raised_and_run_at_those_sizes(node, podshaper, command, tmp_path):
    flags = {
        "roomy": (17, ["-Xms600m", "-Xmx600m", "-XX:+UseG1GC"], 100, 100),
        "crowded": (21, ["-Xmx300m", "-XX:+UseG1GC"], 235, 40),
    }

    def moved():
        found = {name: node.next_pod(name, "quick").get("env") for name in flags}
        return all(found.values()) and {name: each[0]["value"] for name, each in found.items()}

    with ExitStack() as stack:
        stack.callback(node._jvms.clear)
        for name, jvm in flags.items():
            node.start(name, "quick", stack.enter_context(Service(tmp_path, *jvm)))
        overrides = eventually(moved, "both heaps to move", timeout=240, interval=1)
        advice = command("recommend", "-n", node.namespace, "--policy", podshaper.policy, "-ojson").stdout
        rows = {each["workload"]: each for each in json.loads(advice)["recommendations"]}
        assert (
            100 <= rows["StatefulSet/roomy"]["evidence"]["live"] / MIB < 240
        )  # Its spans last only seconds.
        assert overrides["roomy"] == "-Dpodshaper.replaces=-Xmx600m -Xmx480m -Xms480m"
        assert 470 <= int(overrides["crowded"].split()[1][4:-1]) <= 600
        jdk, own, *load = flags["roomy"]
        stack.enter_context(Service(tmp_path, jdk, [*own, *overrides["roomy"].split()], *load))
