"""Pods that ask for more than exists, pass by pass and on a real API server."""

from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from testbed.controller import ended, pod_path, report
from tests.builders import container, memory, nodes, pod, policy, pool, shape_once
from tests.measuring import with_request
from webhook.controller.duties.oom import OomDuty
from webhook.controller.duties.repair import SETTLE_SECONDS
from webhook.controller.duties.unscheduled import (
    AUTOSCALER_SECONDS,
    FORGET_SECONDS,
    WAIT_SECONDS,
    UnscheduledDuty,
)
from webhook.kube import paths
from webhook.kube.facts import facts_of
from webhook.kube.paths import Key

LEARNS = {"memory": {"max": "64Gi", "oom": {"repair": True}}}
NO_MEMORY = "0/3 nodes are available: 3 Insufficient memory."


class Scene:
    """One StatefulSet, whose pods have been killed at 4505Mi and at 5406Mi."""

    def __init__(self, api, bench, namespace):
        self.api, self.bench, self.namespace = api, bench, namespace
        self.duties = [each(bench.context) for each in (OomDuty, UnscheduledDuty)]
        bench.policy = policy(LEARNS)
        for name in ("first", "second"):
            stored = self.create(name, nodeName="a")
            self.run()
            report(api, stored, ended(), phase="Failed")
            self.run()

    def next_pod(self, limit="4505Mi", **spec):
        obj = pod(container(heap="4g", request=limit, limit=limit), owner="StatefulSet", **spec)
        obj["metadata"]["namespace"], obj["metadata"]["ownerReferences"][0]["controller"] = (
            self.namespace,
            True,
        )
        return shape_once(obj, self.bench.policy, self.bench.facts)

    def create(self, name, **spec):
        obj = self.next_pod(**spec).pod
        obj["metadata"]["name"] = name
        return self.api.create_pod(self.namespace, obj)

    def wait(self, name, message=NO_MEMORY, **spec):
        since = datetime.fromtimestamp(self.bench.clock.now(), UTC).isoformat()
        condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
        status = {"conditions": [condition | {"lastTransitionTime": since}]}
        return self.api.patch(f"{pod_path(self.create(name, **spec))}/status", {"status": status})

    def run(self, seconds=0):
        bench, known = self.bench, self.bench.facts.nodes
        bench.clock.elapsed += seconds
        pods = self.api.pods(self.namespace)
        for key in bench.context.records.pods.records.keys() - {
            Key(self.namespace, each) for each in self.names()
        }:
            bench.context.records.pods.delete(key)
        for each in pods:
            bench.show(each)
        for duty in self.duties:
            bench.run(duty)
            bench.facts = replace(bench.facts.with_digest(bench.context.digest.last_good), nodes=known)

    def names(self):
        return [each["metadata"]["name"] for each in self.api.pods(self.namespace)]

    def events(self, reason):
        found = self.api.get(paths.EVENTS.path(self.namespace), fieldSelector=f"reason={reason}")["items"]
        return [(each["involvedObject"]["kind"], each["message"]) for each in found]


@pytest.fixture
def scene(api, bench, namespace):
    return Scene(api, bench, namespace)


def test_a_raised_pod_that_finds_no_node_is_replaced_at_the_last_size_that_was_scheduled(scene):
    assert memory(scene.wait("third")["spec"]["containers"][0]) == (6487, 6487)
    scene.run(WAIT_SECONDS - 1)
    assert scene.next_pod().memory() == (6487, 6487)
    scene.run(1)
    assert (scene.next_pod().memory(), "third" in scene.names()) == ((5406, 5406), True)
    scene.run(SETTLE_SECONDS)
    text = (
        "pod third has found no node with its raised 6487Mi; later pods get 5406Mi, "
        "the last size that was scheduled"
    )
    assert (scene.events("RaiseTakenBack"), "third" in scene.names()) == ([("StatefulSet", text)], False)
    scene.run(FORGET_SECONDS)
    assert scene.next_pod().memory() == (6487, 6487)


def test_without_repair_the_pod_stays_and_a_node_for_it_ends_the_fallback(api, scene):
    scene.bench.policy = policy({"memory": {"max": "64Gi", "oom": {}}})
    stored = scene.wait("third")
    scene.run(WAIT_SECONDS)
    scene.run(SETTLE_SECONDS)
    assert (scene.next_pod().memory()[1], "third" in scene.names()) == (5406, True)
    api.create(f"{pod_path(stored)}/binding", {"metadata": {"name": "third"}, "target": {"name": "b"}})
    scene.run()
    assert scene.next_pod().memory()[1] == 6487


def test_a_pod_that_waits_for_something_other_than_memory_keeps_its_raise(scene):
    scene.wait("third", "0/3 nodes are available: 3 node(s) had untolerated taint.")
    scene.run(AUTOSCALER_SECONDS)
    assert (scene.next_pod().memory()[1], scene.events("RaiseTakenBack")) == (6487, [])


def test_a_wait_that_turns_out_to_be_for_memory_counts_from_then(api, scene):
    stored = scene.wait("third", "0/3 nodes are available: pod has unbound immediate PersistentVolumeClaims.")
    scene.run(AUTOSCALER_SECONDS)
    conditions = [each | {"message": NO_MEMORY} for each in stored["status"]["conditions"]]
    api.patch(f"{pod_path(stored)}/status", {"status": {"conditions": conditions}})
    scene.run()
    scene.run(WAIT_SECONDS - 1)
    assert scene.next_pod().memory()[1] == 6487
    scene.run(1)
    assert scene.next_pod().memory()[1] == 5406


def test_an_autoscaler_gets_the_time_to_add_a_node(scene):
    scene.bench.facts = replace(scene.bench.facts, nodes=nodes(pool(64, **{"karpenter.sh/nodepool": "a"})))
    scene.wait("third")
    scene.run(AUTOSCALER_SECONDS - 1)
    assert scene.next_pod().memory()[1] == 6487
    scene.run(1)
    assert scene.next_pod().memory()[1] == 5406


@pytest.mark.parametrize(("limit", "count"), [("100Gi", 1), ("10Gi", 0)])
def test_the_owner_of_pods_that_can_never_fit_is_told_once(scene, limit, count):
    scene.bench.policy = policy({"memory": {}})
    scene.bench.facts = replace(scene.bench.facts, nodes=nodes(pool(64)), controller_is_live=True)
    scene.wait("third", limit=limit), scene.wait("fourth", limit=limit)
    scene.run(WAIT_SECONDS)
    told = [
        (kind, "the largest node that it may use has 65536Mi" in text)
        for kind, text in scene.events("PodNeverFits")
    ]
    assert told == [("StatefulSet", True)] * count


def test_the_owner_is_told_of_a_raise_that_a_quota_has_cut(scene):
    def set_used(used):
        hard = {"limits.memory": "16000Mi"}
        quota = {"kind": "ResourceQuota", "metadata": {"name": "team", "namespace": scene.namespace}}
        quota |= {"spec": {"hard": hard}, "status": {"hard": hard, "used": {"limits.memory": used}}}
        found, facts = facts_of([quota]), scene.bench.facts
        known = replace(facts.namespace(scene.namespace), quotas=found.namespace(scene.namespace).quotas)
        scene.bench.facts = replace(facts, objects=found.objects, namespaces={scene.namespace: known})

    set_used("10000Mi")
    scene.create("third")
    set_used("16000Mi")
    scene.run()
    scene.run(SETTLE_SECONDS)
    ((_, text),) = scene.events("RaiseWithheld")
    assert text.endswith("ResourceQuota team has no room to take container main from 6000Mi to 6487Mi")


def test_a_pod_whose_raised_cpu_finds_no_node_has_later_ones_request_their_owners(api, bench, namespace):
    scene = Scene(api, bench, namespace)
    bench.policy = policy({"cpu": {"measure": {"apply": "up"}}})
    known = with_request(0, 8000).objects
    bench.facts = replace(bench.facts, objects={k: {namespace: each["jobs"]} for k, each in known.items()})
    assert scene.next_pod().cpu() == (8000, 0)
    scene.wait("third", "0/3 nodes are available: 3 Insufficient cpu.")
    scene.run()
    scene.run(WAIT_SECONDS + 1)
    assert (scene.next_pod().cpu(), scene.next_pod().warnings) == ((0, 0), ["cpu-ceiling"])
    assert "with its raised CPU request; later pods get its owner's" in scene.events("RaiseTakenBack")[0][1]
