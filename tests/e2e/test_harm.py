"""Clusters in which a careless default would harm a pod, with the real scheduler and controller manager."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from testbed.controller import BACKING_OFF, ended, pod_path, report, run_podshaper, running, terminate
from testbed.controlplane import CONTROLLERS
from testbed.server import ROOT
from testbed.waiting import eventually
from tests.builders import DATA, container, memory, pod
from webhook.formats import contract
from webhook.kube import paths
from webhook.policy import DEFAULT_POLICY

HARM = DATA / "harm"
RESOURCES = {each.kind: each for each in vars(paths).values() if isinstance(each, paths.Resource)}


@pytest.fixture(scope="module")
def control_plane(own_control_plane):
    """Our own, as every node counts."""
    own_control_plane.start_scheduler()
    own_control_plane.start_controller_manager((*CONTROLLERS, "persistentvolume-binder-controller"))
    return own_control_plane


@pytest.fixture(scope="module")
def podshaper(control_plane, tmp_path_factory):
    with run_podshaper(control_plane, tmp_path_factory.mktemp("harm"), DEFAULT_POLICY.read_text()) as started:
        yield started


class Scene:
    """A namespace, and the objects of one file of `HARM`."""

    def __init__(self, podshaper, namespace):
        self.podshaper, self.api, self.namespace = podshaper, podshaper.plane.api, namespace
        self.objects, self.paths = {}, []

    def load(self, name, policy=None):
        own = HARM / f"{name}.policy.yaml"
        self.podshaper.set_policy((policy or (own if own.exists() else DEFAULT_POLICY)).read_text())
        for each in yaml.safe_load_all((HARM / f"{name}.yaml").read_text()):
            self.objects.setdefault(each["kind"], []).append(each)

    def create(self, *objects):
        for each in objects:
            collection = RESOURCES[each["kind"]].path(self.namespace)
            stored = self.api.create(collection, each)
            self.paths.append(f"{collection}/{stored['metadata']['name']}")
            if each["kind"] == "Node":
                self.api.patch(self.paths[-1], {"spec": {"taints": []}})
        return stored

    def add_node(self, name, **options):
        self.podshaper.plane.add_node(name, **options)
        self.paths.append(paths.NODES.path(name=name))

    def await_room(self, *free):
        """Waits until the digest shows nodes with this many MiB free."""

        def published():
            pools = self.podshaper.digest().get("freeRoom", {}).get("pools", ())
            return sorted(size for each in pools for size, _ in each.get("nodes", ()))

        eventually(lambda: published() == sorted(free), f"the digest to show {free}")

    def await_preview(self, obj, is_expected):
        """Waits until the webhook would make this of a pod, which shows that its watches have caught up."""
        eventually(lambda: is_expected(self.api.create_pod(self.namespace, obj, dry_run=True)), "the webhook")

    def bound(self, count, selector=""):
        def found():
            pods = self.api.pods(self.namespace, selector)
            pods = [each for each in pods if "deletionTimestamp" not in each["metadata"]]
            return len(pods) == count and all(each["spec"].get("nodeName") for each in pods) and pods

        return eventually(found, f"{count} pods to be bound")

    def events(self, reason):
        found = self.api.get(paths.EVENTS.path(self.namespace), fieldSelector=f"reason={reason}")["items"]
        return [each["message"] for each in found]

    def remove(self):
        """Leaves no pod behind, as it would be bound to the next scene's nodes and take their room."""
        self._scale_to_zero()
        for path in reversed(self.paths):
            self.api.delete(path)
        for kind in (paths.REPLICA_SETS, paths.PODS):
            self.api.delete(kind.path(self.namespace))
        self.await_room()

    def _scale_to_zero(self):
        """Waits until the controllers want no pods. Until then they replace those that are deleted."""

        def listed(kind):
            return self.api.get(kind.path(self.namespace))["items"]

        def wants_none(owner):
            is_observed = owner["status"].get("observedGeneration") == owner["metadata"]["generation"]
            return is_observed and owner["spec"]["replicas"] == 0

        for each in listed(paths.DEPLOYMENTS):
            path = paths.DEPLOYMENTS.path(self.namespace, each["metadata"]["name"])
            self.api.patch(path, {"spec": {"replicas": 0}})
        eventually(
            lambda: all(map(wants_none, listed(paths.DEPLOYMENTS) + listed(paths.REPLICA_SETS))),
            "the controllers to want no pods",
        )


@pytest.fixture
def scene(podshaper, namespace):
    scene = Scene(podshaper, namespace)
    yield scene
    print(podshaper.controllers[0].output()[-3000:])  # pytest shows it if the test failed
    scene.remove()


def memory_of(stored):
    return memory(stored["spec"]["containers"][0])


def bare(*containers, name="other", **spec):
    return pod(*containers, **spec) | {"metadata": {"name": name}}


def pod_of(deployment):
    name, template = deployment["metadata"]["name"], deployment["spec"]["template"]
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{name}-1", "uid": "1"}
    labels = template["metadata"]["labels"] | {"pod-template-hash": "1"}
    return template | {"metadata": {"name": "preview", "labels": labels, "ownerReferences": [owner]}}


def test_a_quota_in_use_keeps_room_for_every_replica_a_surge_and_an_unrelated_pod(scene):
    scene.load("quota-in-use")
    scene.add_node("node-a")
    scene.create(*scene.objects["ResourceQuota"])
    eventually(lambda: scene.api.get(scene.paths[-1])["status"], "the quota's status")
    scene.await_preview(
        bare(container(heap="1g", request="1Gi", limit="6Gi")), lambda p: memory_of(p)[0] == 1024
    )
    scene.create(*scene.objects["Deployment"])
    assert sorted(memory_of(each)[0] for each in scene.bound(4)) == [512, 512, 2048, 2048]

    change = {"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}}
    scene.api.patch(scene.paths[-1], change)
    scene.bound(1, "version=2")
    assert scene.create(bare(container(request="1536Mi")))


def test_a_burst_from_many_clients_is_all_admitted_under_a_quota(scene):
    scene.load("quota-in-use")
    scene.create(scene.objects["ResourceQuota"][0] | {"spec": {"hard": {"requests.memory": "30Gi"}}})
    eventually(lambda: scene.api.get(scene.paths[-1])["status"], "the quota's status")
    scene.await_preview(
        bare(container(heap="1g", request="1Gi", limit="25Gi")), lambda p: memory_of(p)[0] == 1024
    )
    main = container(heap="1g", request="256Mi", limit="4Gi")
    with ThreadPoolExecutor(20) as clients:
        stored = list(clients.map(lambda number: scene.create(bare(main, name=f"p{number}")), range(20)))
    assert 1 <= [memory_of(each)[0] for each in stored].count(4096) <= 6


def test_a_limit_above_every_node_stays_a_limit(scene):
    scene.load("limit-above-nodes")
    scene.create(*scene.objects["Node"])
    scene.await_preview(*scene.objects["Pod"], lambda _: "large enough" in scene.api.warnings)
    scene.create(*scene.objects["Pod"])
    assert memory_of(*scene.bound(1)) == (3072, 20480)


def test_replicas_are_raised_only_while_their_node_has_room_for_the_rest(scene):
    scene.load("memory-autoscaler")
    scene.add_node("node-a", memory="11Gi")
    scene.await_room(11264)
    scene.create(*scene.objects["Deployment"])
    assert sorted(memory_of(each)[0] for each in scene.bound(6)) == [512] * 4 + [4096] * 2


def test_pods_that_are_scaled_on_memory_keep_their_request(scene):
    scene.load("memory-autoscaler")
    scene.add_node("node-a")
    (deployment,) = scene.objects["Deployment"]
    scene.await_room(256 * 1024)
    scene.await_preview(pod_of(deployment), lambda preview: memory_of(preview) == (4096, 4096))
    scene.create(*scene.objects["HorizontalPodAutoscaler"])
    scene.await_preview(pod_of(deployment), lambda preview: memory_of(preview) == (512, 4096))
    scene.create(deployment)
    assert {memory_of(each) for each in scene.bound(6)} == {(512, 4096)}


def test_the_spot_policy_needs_no_label_and_steers_where_there_is_one(scene):
    scene.load("no-such-label", ROOT / "policies" / "spark-spot.yaml")
    scene.create(*scene.objects["Node"])

    def node_for(role, name):
        metadata = {"name": name, "labels": {"spark-role": role, "name": name}}
        scene.create(scene.objects["Pod"][0] | {"metadata": metadata})
        return scene.bound(1, f"name={name}")[0]["spec"]["nodeName"]

    assert [node_for("driver", "a"), node_for("executor", "b")] == ["node-a"] * 2
    scene.api.patch(scene.paths[0], {"metadata": {"labels": {"karpenter.sh/capacity-type": "on-demand"}}})
    scene.add_node("spot", labels={"karpenter.sh/capacity-type": "spot"})
    assert [node_for("executor", "c"), node_for("driver", "d")] == ["spot", "node-a"]


def test_a_pod_stays_beside_its_bound_volume(scene):
    scene.load("bound-volume")
    scene.create(
        *(
            each
            for kind in ("Node", "PersistentVolume", "PersistentVolumeClaim")
            for each in scene.objects[kind]
        )
    )
    scene.await_preview(*scene.objects["Pod"], lambda _: "volume" in scene.api.warnings)
    scene.create(*scene.objects["Pod"])
    assert scene.bound(1)[0]["spec"]["nodeName"] == "node-a"


def test_a_pod_is_not_named_onto_a_node_that_is_full(scene):
    scene.load("named-node")
    resident, newcomer = scene.objects["Pod"]
    scene.create(*scene.objects["Node"])
    scene.await_room(16384, 16384)
    scene.await_preview(newcomer, lambda preview: preview["spec"].get("nodeName") == "node-a")
    scene.create(resident)
    scene.await_preview(newcomer, lambda _: "no room" in scene.api.warnings)
    scene.create(newcomer)
    assert scene.bound(1, "tier=batch")[0]["spec"]["nodeName"] == "node-b"


def test_a_first_limit_that_kills_is_taken_back_with_no_oom_in_the_rule(scene):
    scene.load("killed-at-first-limit")
    scene.add_node("node-a")
    scene.await_room(256 * 1024)
    (deployment,) = scene.objects["Deployment"]
    scene.create(deployment)
    (killed,) = scene.bound(1)
    terminate(scene.api, killed, restarted=True)
    scene.await_preview(pod_of(deployment), lambda preview: memory_of(preview)[1] is None)
    scene.api.delete(pod_path(killed))

    assert (memory_of(killed), memory_of(*scene.bound(1))) == ((2432, 2432), (2432, None))
    (message,) = eventually(lambda: scene.events("LimitTakenBack"))
    assert "OOMKilled under podshaper's limit of 2432Mi; later pods get no limit" in message


def test_so_is_a_bare_pods_limit_that_its_heap_followed_but_not_one_that_it_did_not(scene):
    scene.load("first-limit")
    flags = "-Xmx1g", "-XX:+ExitOnOutOfMemoryError"
    fixed = bare(container(command=["java", *flags, "App"]), name="fixed")
    ignoring = bare(container(env=[{"name": "JAVA_OPTS", "value": " ".join(flags)}]), name="ignoring")
    for each in (fixed, ignoring):
        scene.api.delete(pod_path(terminate(scene.api, scene.create(each), reason="Error", exit_code=3)))
    scene.await_preview(ignoring, lambda preview: memory_of(preview) == (2432, None))
    learned = [each for each in scene.podshaper.digest()["history"] if each["namespace"] == scene.namespace]
    assert [each["workload"] for each in learned] == ["Pod/ignoring"]


def test_repair_spares_a_healthy_main_container_that_requests_less(scene):
    scene.load("repair-sidecar")
    scene.add_node("node-a")
    scene.create(*scene.objects["Deployment"])
    (stored,) = scene.bound(1)
    statuses = [
        {"name": "redis", "state": running(), "ready": True},
        {"name": "exporter", "state": BACKING_OFF, "lastState": ended(), "ready": False},
    ]
    statuses = [each | {"image": "any", "imageID": "", "restartCount": 1} for each in statuses]
    scene.api.patch(
        f"{pod_path(stored)}/status", {"status": {"phase": "Running", "containerStatuses": statuses}}
    )

    assert "its main container redis still runs" in eventually(lambda: scene.events("EvictionRefused"))[0]
    assert scene.bound(1)[0]["metadata"]["uid"] == stored["metadata"]["uid"]


def test_repair_evicts_only_once_a_node_has_room_for_the_replacement(scene):
    scene.load("repair-no-room")
    scene.create(*(each for kind in ("Node", "Pod", "Deployment") for each in scene.objects[kind]))
    scene.bound(2)
    (stored,) = scene.bound(1, "app=ledger")
    report(scene.api, stored, BACKING_OFF, last=ended())
    assert "no node has room" in eventually(lambda: scene.events("EvictionRefused"))[0]
    assert scene.bound(1, "app=ledger")[0]["metadata"]["uid"] == stored["metadata"]["uid"]

    scene.add_node("node-b")
    eventually(lambda: scene.events("PodEvicted"), "the eviction")
    assert memory_of(*scene.bound(1, "app=ledger")) == (2457, 2457)


@pytest.mark.parametrize(
    "change",
    [
        {"ownerReferences": [{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "a", "uid": "1"}]},
        {"labels": {"spark-role": "driver"}},
    ],
    ids=["StatefulSet", "driver"],
)
def test_a_pod_that_its_operator_keeps_making_anew_is_left_alone_and_no_other_is(scene, change):
    scene.load("operators-pod")
    (contested,) = scene.objects["Pod"]
    other = contested | {"metadata": contested["metadata"] | change | {"name": "other"}}

    def has_its_way():
        scene.api.delete(pod_path(scene.create(other)))
        if memory_of(stored := scene.create(contested)) == (512, 1024):
            return stored
        return scene.api.delete(pod_path(stored))

    assert contract.POLICY not in eventually(has_its_way, "the operator to be content")["metadata"].get(
        "annotations", {}
    )
    assert "made it anew" in scene.api.warnings
    assert memory_of(scene.create(other)) == (1024, 1024)
    assert len(eventually(lambda: scene.events("PodContested"))) == 1
