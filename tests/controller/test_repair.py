"""Resizing and evicting pods, pass by pass, on a real API server and with the manifests' rights."""

import pytest
import yaml
from msgspec.structs import replace

from testbed.controller import BACKING_OFF, ended, executor_pod, is_gated, pod_path, report, resize, running
from testbed.controlplane import ControlPlane
from testbed.denying import denying_webhook
from testbed.pods import memory_of
from testbed.waiting import eventually
from tests.builders import ROOT, container, pod, policy, shape
from webhook.controller.duties.gates import PATIENCE_SECONDS, GatesDuty
from webhook.controller.duties.oom import OomDuty
from webhook.controller.duties.repair import (
    FUTILE_SECONDS,
    NAMESPACE_SECONDS,
    REFUSED_SECONDS,
    SETTLE_SECONDS,
    WORKLOAD_SECONDS,
    RepairDuty,
)
from webhook.kube import paths
from webhook.kube.facts import facts_of
from webhook.kube.paths import Key

COMPONENTS = ROOT / "manifests" / "components"
OLD, NEW = ("4505Mi", "4505Mi"), ("5406Mi", "5406Mi")
RESTARTS = [{"resourceName": "memory", "restartPolicy": "RestartContainer"}]


def pod_level(request, limit=None):
    return {"resources": {"requests": {"memory": request}, "limits": {"memory": limit or request}}}


def rules_of(*components):
    documents = yaml.safe_load_all((COMPONENTS.parent / "base/controller-rbac.yaml").read_text())
    rules = [rule for each in documents for rule in each.get("rules", ())]
    for name in ("controller", *components):
        patch, *_ = yaml.safe_load((COMPONENTS / name / "kustomization.yaml").read_text())["patches"]
        rules += [operation["value"] for operation in yaml.safe_load(patch["patch"])]
    return rules


@pytest.fixture
def components():
    return "resize-pods", "repair"


@pytest.fixture
def kubeconfig(control_plane, api, namespace, components):
    control_plane.grant(namespace, "controller", rules_of(*components))
    spec = {"user": f"system:serviceaccount:{namespace}:controller"}
    review = {"spec": spec | {"resourceAttributes": {"verb": "list", "resource": "pods"}}}
    eventually(lambda: api.create(paths.ACCESS_REVIEWS.path(), review)["status"]["allowed"], "the rights")
    return control_plane.service_account_kubeconfig(namespace, "controller")


class Scene:
    """This is one namespace, under the duties that learn, repair and release."""

    def __init__(self, api, bench, namespace):
        self.api, self.bench, self.namespace = api, bench, namespace
        self.duties = [duty(bench.context) for duty in (OomDuty, RepairDuty, GatesDuty)]
        self.follow()

    def follow(self, most="64Gi", batch=None, **oom):
        self.bench.policy = policy({"memory": {"max": most, "oom": {"repair": True} | oom}, "batch": batch})

    def add(self, name, state, last=None, *, owner="web", kind="StatefulSet", spec=None, beside=(), **fields):
        main = container(heap="4g", request="4505Mi", limit="4505Mi") | fields
        obj = pod(main, *beside, nodeName="a", terminationGracePeriodSeconds=0, **spec or {})
        reference = {"apiVersion": "apps/v1", "kind": kind, "name": owner, "uid": "1", "controller": True}
        obj["metadata"] = {"name": name, "labels": {"app": owner}, "ownerReferences": [reference]}
        return report(self.api, self.api.create_pod(self.namespace, obj), state, last=last)

    def loop(self, name, **options):
        return self.add(name, BACKING_OFF, ended(), **options)

    def run(self, seconds=0):
        """Moves the clock, delivers the pods as they are now, and makes a pass of each duty."""
        bench, pods = self.bench, self.api.pods(self.namespace)
        bench.clock.elapsed += seconds
        for key in bench.context.records.pods.records.keys() - {
            Key(self.namespace, name) for name in self.names()
        }:
            bench.context.records.pods.delete(key)
        for each in pods:
            bench.show(each)
        quotas = self.api.get(paths.RESOURCE_QUOTAS.path(self.namespace))["items"]
        bench.facts = replace(
            bench.facts, objects=facts_of(each | {"kind": "ResourceQuota"} for each in quotas).objects
        )
        for duty in self.duties:
            bench.run(duty)
            bench.facts = bench.facts.with_digest(bench.context.digest.last_good)

    def settle(self):
        self.run()
        self.run(SETTLE_SECONDS)

    def names(self):
        return [each["metadata"]["name"] for each in self.api.pods(self.namespace)]

    def size(self, stored):
        return memory_of(self.api.get(pod_path(stored)))

    def records(self):
        """Returns the owner's limit, where that is the basis, and the killed limit of each OOM record."""
        history = self.bench.context.digest.last_good.history
        return [(each.record.basis.limit, each.record.killed) for each in history]

    def events(self, reason):
        found = self.api.get(paths.EVENTS.path(self.namespace), fieldSelector=f"reason={reason}")["items"]
        return [each["message"] for each in found]


@pytest.fixture
def scene(api, bench, namespace):
    return Scene(api, bench, namespace)


def test_the_running_pods_of_a_killed_workload_are_resized_once_and_no_others(scene):
    killed, sibling = scene.add("killed", running(), ended()), scene.add("sibling", running())
    other, smaller = (
        scene.add("other", running(), owner="db"),
        scene.add("smaller", running(), command=["java", "-Xmx2g", "A"]),
    )
    for _ in range(3):
        scene.run(WORKLOAD_SECONDS)
    assert [scene.size(each) for each in (killed, sibling, other, smaller)] == [NEW, NEW, OLD, OLD]
    assert sorted(scene.events("PodResized")) == [
        f"pod {name} is resized in place: container main from 4505Mi to 5406Mi"
        for name in ("killed", "sibling")
    ]
    assert len(scene.events("MemoryRaised")) == 1


@pytest.mark.parametrize("change", [{"repair": False}, {"most": "4505Mi"}], ids=["off", "at-the-ceiling"])
def test_nothing_is_touched_without_repair_or_at_the_ceiling(scene, change):
    scene.follow(**change)
    pods = scene.loop("looping"), scene.add("sibling", running())
    scene.settle()
    scene.run(FUTILE_SECONDS)
    assert [scene.size(each) for each in pods] == [OLD, OLD]


@pytest.mark.parametrize(("state", "last"), [(BACKING_OFF, ended(ago=20)), (ended(), ended(ago=20))])
def test_a_pod_in_back_off_is_evicted_once_the_webhook_has_had_time_to_learn(scene, state, last):
    looping = scene.add("looping", state, last)
    scene.run()
    assert scene.size(looping) == OLD
    scene.run(SETTLE_SECONDS)
    assert scene.names() == []
    assert "container main from 4505Mi to 5406Mi" in scene.events("PodEvicted")[0]


@pytest.mark.parametrize(
    ("state", "last"),
    [(ended(), None), (ended(), ended(ago=3600)), (BACKING_OFF, ended("Error", 1))],
    ids=["first-kill", "rare-kills", "other-fault"],
)
def test_a_pod_that_is_down_but_not_looping_for_memory_is_left_until_it_runs(api, scene, state, last):
    scene.add("killed", running(), ended())
    down = scene.add("down", state, last)
    scene.settle()
    assert scene.size(down) == OLD
    report(api, down, running(), last=last)
    scene.run()
    assert scene.size(down) == NEW


@pytest.mark.parametrize(("grow_heap", "left"), [(True, ["sibling"]), (False, ["looping", "sibling"])])
def test_an_exhausted_heap_is_mended_by_eviction_alone_and_only_if_it_may_grow(scene, grow_heap, left):
    scene.follow(growHeap=grow_heap)
    command = ["java", "-Xmx4g", "-XX:+ExitOnOutOfMemoryError", "App"]
    scene.add("looping", BACKING_OFF, ended("Error", 3), command=command)
    sibling = scene.add("sibling", running(), command=command)
    scene.settle()
    assert (scene.names(), scene.size(sibling)) == (left, OLD)


def test_a_pod_that_nothing_would_replace_stays_and_its_owner_is_told(scene):
    scene.loop("looping", kind="Workflow")
    scene.settle()
    scene.run(WORKLOAD_SECONDS)
    assert scene.names() == ["looping"]
    (message,) = scene.events("EvictionRefused")
    assert "no controller would replace it" in message


@pytest.mark.parametrize(("other", "left"), [("8Gi", ["web-0"]), ("128Mi", [])], ids=["main", "proxy"])
def test_a_looping_container_costs_no_larger_one_its_work(api, scene, other, left):
    stored = scene.add("web-0", running(), beside=[container("other", request=other)])
    statuses = [
        {"name": "main", "state": BACKING_OFF, "lastState": ended()},
        {"name": "other", "state": running()},
    ]
    api.patch(f"{pod_path(stored)}/status", {"status": {"containerStatuses": statuses}})
    scene.settle()
    assert scene.names() == left
    assert ["container other still runs" in each for each in scene.events("EvictionRefused")] == [True] * len(
        left
    )


@pytest.mark.parametrize("resource", ["limits.memory", "memory"])
def test_a_pod_is_not_evicted_while_a_quota_has_no_room_for_its_replacement(api, scene, resource):
    scene.loop("looping")
    path, hard = paths.RESOURCE_QUOTAS.path(scene.namespace), {resource: "9500Mi"}
    api.create(path, {"metadata": {"name": "team"}, "spec": {"hard": hard}})
    api.patch(f"{path}/team/status", {"status": {"hard": hard, "used": {resource: "9300Mi"}}})
    scene.settle()
    assert scene.names() == ["looping"]
    assert "ResourceQuota team has no room" in scene.events("EvictionRefused")[0]
    api.patch(f"{path}/team/status", {"status": {"used": {resource: "9200Mi"}}})  # a third of its raise
    scene.run(WORKLOAD_SECONDS)
    assert scene.names() == []


@pytest.mark.parametrize(("first_kills", "records"), [(1, [(4505, 5406)]), (0, [])])
def test_a_new_controller_does_not_take_a_resize_for_the_owners_size(api, scene, first_kills, records):
    """The pod has no annotation of ours, and with no heap to go by, its record is kept under its limit."""
    for _ in range(first_kills):
        scene.add("web-1", ended(), command=["java", "App"])
        scene.run()
    resized = resize(api, scene.add("web-0", running(), command=["java", "App"]), "5406Mi")
    kill = ended(ago=-5)
    kill["terminated"]["startedAt"] = resized["metadata"]["creationTimestamp"]
    api.patch(f"{pod_path(resized)}/status", {"status": {"startTime": kill["terminated"]["startedAt"]}})
    report(api, resized, running(), last=kill)
    scene.run()
    assert scene.records() == records


def test_evictions_are_spaced_out_in_a_workload_and_in_a_namespace(scene):
    for name in ("web-0", "web-1", "db-0"):
        scene.loop(name, owner=name[:-2])
    scene.bench.clock.elapsed += 1  # These pods are older than the first eviction.
    counts = []
    for seconds in (0, SETTLE_SECONDS, NAMESPACE_SECONDS, NAMESPACE_SECONDS, WORKLOAD_SECONDS):
        scene.run(seconds)
        counts.append(len(scene.names()))
    assert counts == [3, 2, 1, 1, 0]


def test_a_replacement_that_is_no_larger_is_evicted_soon_and_then_ever_more_rarely(scene):
    scene.bench.clock.elapsed -= 3 * FUTILE_SECONDS  # Each replacement is then younger than each eviction.
    scene.loop("web-0")
    scene.settle()
    for seconds in (40, 160, FUTILE_SECONDS, FUTILE_SECONDS):
        scene.run()
        scene.loop("web-0")
        scene.settle()
        scene.run(seconds - SETTLE_SECONDS - 1)
        assert scene.names() == ["web-0"]
        scene.run(1)
        assert scene.names() == []


def test_replacements_that_came_no_larger_together_wait_only_once(scene):
    scene.bench.clock.elapsed -= 20  # They are then younger than the first eviction, but not the second.
    scene.loop("web-0")
    scene.settle()
    for name in ("web-1", "web-2", "web-3"):
        scene.loop(name)
    counts = []
    for seconds in (SETTLE_SECONDS, 37, 1, WORKLOAD_SECONDS, WORKLOAD_SECONDS):
        scene.run(seconds)
        counts.append(len(scene.names()))
    assert counts == [3, 3, 2, 1, 0]


@pytest.mark.parametrize("budgets", [["one"], ["one", "two"]], ids=["one", "two"])
def test_a_disruption_budget_is_respected_and_holds_up_no_other_write(api, scene, budgets):
    path = f"/apis/policy/v1/namespaces/{scene.namespace}/poddisruptionbudgets"
    for name in budgets:
        api.create(path, {"metadata": {"name": name}, "spec": {"minAvailable": 1, "selector": {}}})
        api.patch(f"{path}/{name}/status", {"status": {"observedGeneration": 1, "desiredHealthy": 1}})
    scene.loop("looping")
    scene.settle()
    sibling = scene.add("sibling", running())
    scene.run()
    assert scene.size(sibling) == NEW
    scene.run(WORKLOAD_SECONDS)
    assert scene.names() == ["looping", "sibling"]
    (message,) = scene.events("EvictionRefused")
    assert "may not be evicted" in message

    for name in budgets:
        api.delete(f"{path}/{name}")
    scene.run(WORKLOAD_SECONDS)
    assert scene.names() == ["sibling"]


@pytest.mark.parametrize("code", [500, 429, 409, 404])
def test_a_webhooks_denial_is_reported_whatever_its_status_and_holds_up_no_other_repair(
    api, scene, tmp_path, code
):
    scene.loop("broker-0", kind="StrimziPodSet")
    scene.add("broker-1", running(), kind="StrimziPodSet")
    with denying_webhook(api, tmp_path, scene.namespace, {"code": code, "message": "its operator rolls it"}):
        scene.settle()
    messages = scene.events("EvictionRefused") + scene.events("ResizeRefused")
    assert [(each.split()[1], each.endswith("its operator rolls it")) for each in messages] == [
        ("broker-0", True),
        ("broker-1", True),
    ]


@pytest.mark.parametrize("reason", ["Deferred", "Infeasible"])
def test_a_resize_that_the_kubelet_does_not_make_is_reported_and_the_pod_runs_until_it_loops(
    api, scene, reason
):
    kill = ended(ago=60)
    stored = report(api, scene.add("web-0", running()), running(), last=kill, limit="4505Mi")
    scene.run()
    condition = {"type": "PodResizePending", "status": "True", "reason": reason}
    api.patch(f"{pod_path(stored)}/status", {"status": {"conditions": [condition]}})
    scene.settle()
    scene.run(REFUSED_SECONDS)
    (message,) = scene.events(f"Resize{reason}")
    assert (message.endswith("runs on at 4505Mi"), scene.names()) == (True, ["web-0"])

    report(api, stored, BACKING_OFF, last=ended(), limit="4505Mi")
    scene.run()
    assert scene.names() == []
    assert len(scene.events("MemoryRaised")) == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"resizePolicy": RESTARTS}, "container main would be restarted"),
        ({"spec": pod_level("8Gi")}, "pod-level resources cannot be resized"),  # before Kubernetes 1.36
        (
            {"spec": pod_level("4505Mi"), "beside": [container("proxy", resizePolicy=RESTARTS)]},
            "container proxy would be restarted",
        ),
    ],
)
def test_a_pod_that_a_resize_would_not_suit_is_left_to_run(scene, options, cause):
    stored = scene.add("web-0", running(), ended(), **options)
    scene.settle()
    assert scene.size(stored) == OLD
    assert cause in scene.events("ResizeRefused")[0]


@pytest.fixture
def resizes(bench, monkeypatch):
    """Takes each resize in the API server's place, as one before 1.36 refuses those of `spec.resources`."""
    client, taken = bench.context.install.client, []
    patch = client.patch

    def take(path, body, **options):
        return taken.append(body["spec"]) if path.endswith("/resize") else patch(path, body, **options)

    monkeypatch.setattr(client, "patch", take)
    return taken


@pytest.mark.parametrize(
    ("level", "options", "resize"),
    [
        (pod_level("8Gi"), {}, {"containers": [{"name": "main"} | pod_level("5406Mi")]}),
        (
            pod_level("4505Mi"),
            {},
            {"containers": [{"name": "main"} | pod_level("5406Mi")]} | pod_level("5406Mi"),
        ),
        (
            pod_level("4505Mi", "8Gi"),
            {},
            {
                "containers": [{"name": "main"} | pod_level("5406Mi")],
                "resources": {"requests": {"memory": "5406Mi"}},
            },
        ),
        (
            pod_level("4505Mi"),
            {"command": ["java", "App"], "resources": {}},
            {"containers": [{"name": "main", "resources": {}}]} | pod_level("5406Mi"),
        ),
    ],
    ids=["room in the pod", "no room", "room under its limit", "no limit but the pod's"],
)
def test_a_pods_own_resources_are_resized_with_its_container_where_they_must_grow(
    scene, resizes, level, options, resize
):
    scene.add("web-0", running(), ended(), spec=level, **options)
    scene.settle()
    assert resizes == [resize]
    assert len(scene.events("PodResized")) == 1


def test_a_kill_after_a_resize_of_the_pods_own_resources_is_the_next_step_from_its_owners_size(api, scene):
    options = {"command": ["java", "App"], "resources": {}, "spec": pod_level("4505Mi")}
    stored = scene.add("web-0", running(), ended(ago=60), **options)
    scene.run()
    stored["spec"] |= pod_level("5406Mi")
    scene.bench.show(stored)
    stored["status"]["containerStatuses"][0]["lastState"] = ended()
    scene.bench.show(stored)
    scene.bench.run(scene.duties[0])
    assert scene.records() == [(4505, 5406)]


@pytest.mark.parametrize(
    ("exit_code", "options", "is_learned"),
    [
        (0, {}, False),
        (1, {}, False),
        (143, {}, False),
        (143, {"command": ["sh", "-c", "java -Xmx4g App || exit 1"]}, False),
        (1, {"command": ["sh", "-c", "java -Xmx4g App || exit 1"]}, True),
        (137, {}, True),
    ],
)
def test_a_kill_that_the_jvm_outlived_teaches_nothing(scene, exit_code, options, is_learned):
    scene.add("web-0", running(), ended("OOMKilled", exit_code), **options)
    scene.run()
    assert scene.records() == [(0, 4505)] * is_learned


def test_a_full_heap_is_not_taken_for_a_kill_because_a_child_was_killed(scene):
    command = ["java", "-Xmx4g", "-XX:+ExitOnOutOfMemoryError", "App"]
    scene.add("web-0", running(), ended("OOMKilled", 3), command=command)
    scene.run()
    assert (len(scene.events("HeapExhausted")), scene.events("MemoryRaised")) == (1, [])


@pytest.mark.parametrize("ending", [("OOMKilled", 0), ("Error", 137)], ids=["a child", "unmarked"])
def test_a_limit_of_ours_is_taken_back_for_any_kill(api, scene, ending):
    scene.bench.policy = policy({"memory": {}})
    shaped = shape(pod(container(heap="4g")), {"memory": {}}).pod
    shaped["metadata"] |= {"name": "job", "namespace": scene.namespace}
    report(api, api.create_pod(scene.namespace, shaped), ended(*ending))
    scene.run()
    assert len(scene.events("LimitTakenBack")) == 1


def test_a_kill_whose_event_was_lost_counts_the_second_time(api, scene):
    first = ended("Error", 137, ago=60)
    stored = scene.add("web-0", running(), first)
    scene.add("at-the-same-instant", running(), first)
    scene.settle()
    assert scene.records() == []
    report(api, stored, BACKING_OFF, last=ended("Error", 137))
    scene.settle()
    assert (scene.records(), scene.names()) == ([(0, 4505)], ["at-the-same-instant"])
    assert "was killed, most likely for memory, at 4505Mi" in scene.events("MemoryRaised")[0]


@pytest.mark.parametrize(
    ("options", "change"),
    [
        ({"livenessProbe": {"tcpSocket": {"port": 80}}}, {}),
        ({"startupProbe": {"httpGet": {"port": 80}}}, {}),
        ({"lifecycle": {"postStart": {"exec": {"command": ["true"]}}}}, {}),
        ({"command": ["java", "-Xmx4g", "-XX:OnOutOfMemoryError=kill -9 %p", "App"]}, {}),
        ({"resizePolicy": RESTARTS}, {"metadata": {"managedFields": [], "generation": 2}}),
        ({}, {"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}}),
        ({}, {"status": {"reason": "Evicted"}}),
        ({}, {"status": {"reason": "DeadlineExceeded"}}),
        ({}, {"status": {"conditions": [{"type": "DisruptionTarget", "status": "True"}]}}),
    ],
)
def test_a_sigkill_that_may_have_another_cause_teaches_nothing_however_often(scene, options, change):
    stored = scene.add("web-0", ended("Error", 137), ended("Error", 137, ago=60), **options)
    scene.bench.show(stored | {part: stored[part] | fields for part, fields in change.items()})
    scene.bench.run(scene.duties[0])
    assert scene.records() == []


@pytest.mark.parametrize("components", [()])
def test_without_its_rights_repair_says_so_and_changes_nothing(scene):
    pods = scene.loop("looping"), scene.add("sibling", running())
    scene.settle()
    assert [scene.size(each) for each in pods] == [OLD, OLD]
    assert "pods/resize" in scene.events("ResizeRefused")[0]
    assert "pods/eviction" in scene.events("EvictionRefused")[0]


@pytest.mark.parametrize(("components", "released"), [(("resize-pods",), "etl-exec-2"), ((), "etl-exec-4")])
def test_held_executors_that_cannot_be_resized_go_after_one_that_is_large_enough(api, scene, released):
    scene.follow(repair=False, batch={"maxExecutors": 1})
    templates = [executor_pod("etl", number, is_held=number > 1) for number in (1, 2, 3, 4)]
    for side in templates[-1]["spec"]["containers"][0]["resources"].values():
        side["memory"] = "5406Mi"
    killed, *_ = (api.create_pod(scene.namespace, each) for each in templates)

    def going_after_the_end_of(stored, *how):
        scene.run(PATIENCE_SECONDS)
        report(api, stored, ended(*how), phase="Failed")
        scene.run()
        scene.run()
        (going,) = [
            each
            for each in api.pods(scene.namespace)
            if not is_gated(each) and each["status"]["phase"] != "Failed"
        ]
        return going

    going = going_after_the_end_of(killed)
    assert (going["metadata"]["name"], memory_of(going)) == (released, NEW)
    assert going_after_the_end_of(going, "Completed", 0)


class TestWithNoResize:
    @pytest.fixture(scope="class")
    @staticmethod
    def control_plane(tmp_path_factory):
        flags = ["--feature-gates=InPlacePodVerticalScaling=false"]
        with ControlPlane(tmp_path_factory.mktemp("control-plane"), flags) as plane:
            yield plane

    @pytest.fixture
    def api(self, control_plane):
        return control_plane.api

    def test_a_running_pod_is_left_with_an_event_and_a_looping_one_is_evicted(self, scene):
        scene.loop("looping")
        sibling = scene.add("sibling", running())
        scene.settle()
        scene.run(REFUSED_SECONDS)
        assert (scene.names(), scene.size(sibling)) == (["sibling"], OLD)
        (message,) = scene.events("ResizeRefused")
        assert "this cluster has no in-place resize" in message
