"""What the agents see of a workload's JVM, from its memory to the size of the workload's next pod."""

import copy
import itertools
import json

import msgspec
import pytest

from testbed.agent import container_id
from tests.agent.watching import Watched
from tests.builders import EXACT, NAMESPACE, container, facts, pod, policy, shape_once, with_objects
from tests.cli.running import json_of, run, stop_clock
from tests.measuring import BOTH, DAY, Measured, full
from webhook.evidence.observations import merged
from webhook.evidence.sightings import Sightings
from webhook.evidence.statuses import ending_of
from webhook.formats import contract
from webhook.formats.history import OomRecord, OwnerSize
from webhook.formats.observed import JVMS, MOST_A_CONTAINER, NamespaceJvms, ObservedJvm, write_observed
from webhook.formats.sizes import write_sizes
from webhook.jvm.model import Fault
from webhook.kube.live import LivePod
from webhook.kube.pod import Pod
from webhook.kube.quantity import MIB
from webhook.kube.status import ContainerStatus, Termination
from webhook.shaping.original import original_pod

WORKLOAD = "StatefulSet/app"
DEFAULT = {"memory": {}}
GROWING = {"memory": {"max": "8Gi", "oom": {"growHeap": True}} | EXACT}


def service(image="example.invalid/orders:1", **fields):
    """Returns a pod that shows no sign of Java."""
    return pod(container(image=image, **fields), owner="StatefulSet")


def env(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


def override_of(shaped):
    variables = shaped.spec["containers"][0].get("env", ())
    return next((each["value"] for each in variables if each["name"] == "_JAVA_OPTIONS"), "")


class Cluster:
    """Shapes pods, runs each as a pretended JVM under an agent, and stores what that sees."""

    def __init__(self, directory):
        self.node, self.records, self._numbers = Watched(directory), {}, itertools.count(1)

    @property
    def config_map(self):
        metadata = {"name": contract.JVMS, "namespace": NAMESPACE}
        data = write_observed(self.records.values())[0]
        return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}

    def facts(self, **known):
        return with_objects(facts(**known), self.config_map)

    def shape(self, obj, rule=DEFAULT, **known):
        shaped = shape_once(obj, policy(rule), self.facts(**known))
        assert shape_once(shaped.pod, policy(rule), self.facts(**known)).decision.patch == ()
        return shaped

    def confirm(self, obj, *args, **seen):
        """Runs a pod under its own limit and another, which shows that no script makes its -Xmx."""
        other = copy.deepcopy(obj)
        other["spec"]["containers"][0]["resources"] = {"limits": {"memory": "7Gi"}}
        return self.run(other, *args, **seen).run(obj, *args, **seen)

    def run(self, obj, options="-Xmx1g", heap=1024, *, jvms=1, beside=0, digest="a", status=None, **jvm):
        """Runs a pod as it is. `options` are those that its JVM ends up with."""
        number, sightings = next(self._numbers), Sightings()
        uid, stored = f"{number:032x}", copy.deepcopy(obj)
        stored["metadata"] |= {"uid": uid, "creationTimestamp": f"2026-01-01T00:{number:02}:00Z"}
        stored["spec"]["nodeName"] = "node"
        status = (status or {"ready": True}) | {
            "name": "main",
            "containerID": f"containerd://{container_id(uid)}",
        }
        stored["status"] = {"containerStatuses": [status | {"imageID": f"orders@sha256:{digest}"}]}
        sightings.observe(msgspec.convert(stored, LivePod), policy(DEFAULT), self.facts(), 0)
        pids = range(10 * number, 10 * number + max(1, jvms))
        for pid in pids:
            self.node.pretend(pid, uid, options=options.split(), heap=heap * MIB, rss=heap + beside, **jvm)
            if not jvms:
                (self.node.proc / str(pid) / "maps").write_text("")
        self.node.wait(60 if jvms else 400, step=10)
        (known,), (report,) = sightings.pods_on("node"), self.node.collect(uid).containers
        sightings.add(known, known.run(report.id), report, self.facts(), 0, 64 << 30)
        for each in sightings.pending_in(NAMESPACE):
            self.records[each.key] = merged(self.records.get(each.key, each), each)
        for pid in pids:
            self.node.end(pid)
        return self


@pytest.fixture
def cluster(tmp_path):
    return Cluster(tmp_path)


def test_a_pod_with_no_sign_of_java_is_sized_from_the_heap_that_its_jvm_had(cluster):
    obj = service(limit="1Gi")
    assert cluster.shape(obj).decision.patch == ()
    shaped = cluster.run(obj, "-Xmx1023m").shape(obj)
    (need,) = shaped.decision.demands
    assert (shaped.memory(), need.heap, need.certainty) == ((1407, 1407), 1023 * MIB, "observed")
    assert shaped.spec["containers"][0].keys() == obj["spec"]["containers"][0].keys()


def test_a_jvm_that_may_only_prepare_a_start_can_raise_but_gives_no_first_limit(cluster):
    obj, probed = service(), service(readinessProbe={"tcpSocket": {"port": 80}})
    assert cluster.run(obj, "-Xmx128m", 128, own_pid=7).shape(obj).memory() == (512, None)
    assert cluster.run(probed, own_pid=7).shape(obj).memory() == (2432, 2432)
    assert cluster.run(obj, "-Xmx128m", 128, own_pid=7).shape(obj).memory() == (2432, 2432)


CHANGES = {
    "image": {"image": "example.invalid/orders:2"},
    "args": {"args": ["--large"]},
    "variable": {"env": env(PROFILE="large")},
    "setting-named-like-a-secret": {"env": env(TOKEN_SERVICE_HEAP="8g")},
    "source": {"envFrom": [{"configMapRef": {"name": "large"}}]},
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_what_has_not_been_seen_is_raised_but_neither_lowered_nor_given_a_first_limit(cluster, change):
    cluster.confirm(service())
    shrinking = {"memory": {"allowShrink": True} | EXACT}
    overhead = {contract.OVERHEAD: "384Mi"}

    def sizes(**fields):
        annotated = service(**fields)
        annotated["metadata"]["annotations"] = overhead
        pods = service(limit="1Gi", **fields), service(limit="4Gi", **fields), service(**fields), annotated
        return [cluster.shape(each, shrinking).memory()[1] for each in pods]

    assert sizes() == [1408] * 4
    assert sizes(**change) == [1408, 4096, None, None]
    assert cluster.shape(service(**change)).decision.demands[0].certainty == "likely"
    cluster.confirm(service(**change), "-Xmx2g", 2048)
    assert (sizes(**change), sizes()) == ([2432] * 4, [1408] * 4)


def test_a_password_is_no_part_of_what_is_stored(cluster):
    for each in ("hunter2", "hunter3"):
        cluster.run(service(env=env(DB_PASSWORD=each)))
    assert len(cluster.records) == 1


@pytest.mark.parametrize("image", ["orders", "orders:latest", "registry:5000/orders"])
def test_an_image_whose_name_may_stand_for_another_is_never_given_a_first_limit(cluster, image):
    assert cluster.run(service(image)).shape(service(image)).memory() == (1408, None)


@pytest.mark.parametrize("later", [{"digest": "b"}, {"options": "-Xmx2g", "heap": 2048}], ids=["tag", "heap"])
def test_the_same_settings_with_another_result_only_raise_from_then_on(cluster, later):
    obj = service()
    assert cluster.run(obj).shape(obj).memory()[1]
    assert cluster.run(obj, **later).shape(obj).memory() == (later.get("heap", 1024) + 384, None)
    assert cluster.run(obj).shape(obj).memory()[1] is None


def test_an_xmx_that_a_script_makes_from_the_limit_does_not_run_away(cluster):
    obj, limits = service(limit="2Gi"), []
    for _ in range(5):
        shaped = cluster.shape(obj)
        limits.append(int(shaped.memory()[1]))
        cluster.run(shaped.pod, f"-Xmx{limits[-1] - 200}m", limits[-1] - 200)
    assert limits == [2048, 2232, 2048, 2048, 2048]


def test_an_xmx_that_stays_when_the_limit_moves_again_is_no_scripts(cluster):
    cluster.run(service(limit="2Gi")).run(service(limit="3Gi"), "-Xmx2g", 2048)
    assert cluster.shape(service(limit="2Gi")).memory()[1] == 2048
    cluster.run(service(limit="2Gi"), "-Xmx2g", 2048)
    assert cluster.shape(service(limit="2Gi")).memory()[1] == 2432


def test_nor_does_it_run_away_when_each_pod_has_another_image(cluster):
    limits = []
    for number in range(6):
        shaped = cluster.shape(service(f"orders:{number}", limit="2Gi"))
        limits.append(int(shaped.memory()[1]))
        cluster.run(shaped.pod, f"-Xmx{limits[-1] - 200}m", limits[-1] - 200)
    assert limits == [2048, 2232, 2048, 2048, 2048, 2048]


def test_an_owner_who_raises_the_limit_with_a_new_images_heap_is_no_script(cluster):
    cluster.run(service("orders:1", limit="2Gi")).run(service("orders:2", limit="3Gi"), "-Xmx3g", 3072)
    assert cluster.shape(service("orders:2", limit="3Gi")).memory()[1] == 3456


@pytest.mark.parametrize(("image", "heap"), [("orders:1", 32768), ("elasticsearch:8.15.0", 8192)])
def test_an_xmx_that_may_be_made_from_the_nodes_memory_raises_nothing(cluster, image, heap):
    pods = service(image, request="1Gi"), service(image, request="1Gi", limit="2Gi")
    before = [cluster.shape(each).memory() for each in pods]
    cluster.run(pods[0], f"-Xmx{heap}m", heap)
    assert [cluster.shape(each).memory() for each in pods] in (before, [before[0], (2048, 2048)])


def test_an_xmx_that_was_seen_under_one_limit_says_little_of_another(cluster):
    history = {WORKLOAD: {"main": OomRecord(OwnerSize(heap=1024), exhausted=1024)}}
    cluster.run(service(limit="2Gi"))
    assert override_of(cluster.shape(service(limit="6Gi"), GROWING, oom_history=history)) == ""
    assert cluster.shape(service(limit="512Mi")).memory() == (512, 512)


def test_another_mounted_config_map_is_another_setting(cluster):
    def mounting(name):
        obj = service(volumeMounts=[{"name": "options", "mountPath": "/etc/app"}])
        obj["spec"]["volumes"] = [{"name": "options", "configMap": {"name": name}}]
        return obj

    cluster.run(mounting("jvm-abc"))
    assert [cluster.shape(mounting(each)).memory()[1] for each in ("jvm-abc", "jvm-def")] == [2432, None]


def test_what_calls_for_care_also_holds_for_a_new_image_that_states_its_heap(cluster):
    def stating(image, **fields):
        return service(image, heap="1g", **fields)

    cluster.run(stating("orders:1"), beside=900)
    assert (
        cluster.shape(stating("orders:2", limit="6Gi"), {"memory": {"allowShrink": True}}).memory()[1] == 6144
    )
    assert cluster.run(stating("orders:1"), jvms=2).shape(stating("orders:2")).memory()[1] is None


def test_a_presumed_heap_keeps_the_new_pods_own_cap_on_direct_memory(cluster):
    new = service("orders:2", limit="2Gi", env=env(JAVA_OPTS="-Xmx2g -XX:MaxDirectMemorySize=2g"))
    assert cluster.run(service(limit="2Gi"), "", 512).shape(new).memory()[1] == 4480


def test_no_pod_is_denied_for_a_heap_that_it_does_not_state(cluster):
    obj = service(limit="2Gi")
    shaped = cluster.run(obj, "-Xmx16g", 16384).shape(obj, {"memory": {"max": "8Gi", "onExceed": "deny"}})
    assert (shaped.decision.denial, shaped.warnings, shaped.memory()[1]) == ("", ["above-max"], 2048)


def test_a_jvm_that_could_not_be_read_once_erases_nothing(cluster):
    obj = service()
    assert cluster.run(obj).run(obj, lie="huge-heap").shape(obj).memory() == (2432, 2432)
    assert cluster.run(obj, "-Xmx256m", 256).shape(obj).memory()[1] is None


@pytest.mark.parametrize(("code", "limit"), [(137, None), (3, 2432)])
def test_a_jvm_that_is_first_seen_in_crash_back_off_is_learned(cluster, code, limit):
    status = {
        "state": {"waiting": {"reason": "CrashLoopBackOff"}},
        "lastState": {"terminated": {"exitCode": code}},
    }
    shaped = cluster.run(service(), own_pid=7, status=status | {"ready": False}).shape(service())
    assert shaped.memory() == (limit or 1408, limit)


def test_a_sidecar_that_keeps_restarting_does_not_push_out_the_jvms_run():
    sightings, stored = (
        Sightings(),
        pod(container(), container("proxy"), owner="StatefulSet", nodeName="node"),
    )
    for number in range(20):
        ids = {"main": "a" * 64, "proxy": f"{number:016x}" * 4}
        stored["status"] = {
            "containerStatuses": [{"name": name, "containerID": each} for name, each in ids.items()]
        }
        sightings.observe(msgspec.convert(stored, LivePod), policy(DEFAULT), facts(), 0)
    (known,) = sightings.pods_on("node")
    assert (known.run("a" * 64).spec.name, len(known.runs)) == ("main", 4)


def test_flags_without_end_are_paid_for_before_they_are_hashed(cluster):
    costly = service(env=[{"name": "A", "valueFrom": {"configMapKeyRef": {"key": "-Xmx1 " * 6000}}}])
    assert cluster.run(service()).shape(costly).warnings == ["too-large"]


def test_the_same_change_to_two_records_is_a_change():
    def revision(heap):
        return NamespaceJvms.of(ObservedJvm(name, "main", "0", heap=heap) for name in "ab").revision

    assert revision(1) != revision(2)


def test_a_calculators_xmx_is_known_at_once_to_follow_the_limit(cluster):
    obj = service(limit="2Gi")
    assert cluster.run(obj, "-Xmx1900001K", 1856).shape(obj).memory() == (2048, 2048)


def test_a_variable_that_the_image_ignores_no_longer_sizes_the_pod(cluster):
    obj = service(limit="2Gi", env=env(JAVA_OPTS="-Xmx4g"))
    assert cluster.shape(obj).memory() == (4505, 4505)
    shaped = cluster.run(obj, "", 512).shape(obj)
    assert (shaped.memory(), shaped.decision.demands[0].heap) == ((2048, 2048), 512 * MIB)


def test_a_jvm_that_does_not_see_its_limit_has_an_unknown_heap(cluster):
    obj = service(limit="2Gi")
    assert cluster.run(obj, "", 16000).shape(obj).decision.demands[0].certainty == "unknown"


def test_what_was_seen_beside_the_heap_fits_in_a_first_limit_and_is_not_shrunk_away(cluster):
    cluster.confirm(service(), beside=900)
    assert cluster.shape(service()).memory() == (1024 + 1104 + 1024,) * 2
    assert cluster.shape(service(), {"memory": EXACT}).memory() == (1408, None)
    assert cluster.shape(service(limit="4Gi"), {"memory": {"allowShrink": True}}).memory() == (4096, 4096)


def test_a_workload_that_has_left_java_is_no_longer_raised(cluster):
    rewritten = service("example.invalid/orders:2", limit="100Mi")
    assert cluster.run(rewritten, jvms=0).records == {}
    assert cluster.confirm(service()).shape(rewritten).memory()[1] == 1408
    cluster.run(rewritten, jvms=0)
    for each in (rewritten, service("example.invalid/orders:3", limit="100Mi")):
        assert cluster.shape(each).decision.patch == ()


def test_an_engines_own_sizes_stand(cluster):
    executor = service(
        limit="4Gi", args=["executor"], env=env(SPARK_EXECUTOR_MEMORY="3g", SPARK_EXECUTOR_ID="1")
    )
    executor["metadata"]["labels"] = {"spark-role": "executor", "spark-app-name": "app"}
    assert cluster.run(executor).records == {}


def measured(cluster, obj, rule=BOTH):
    return Measured(obj, rule, cluster.facts()).live(30, full(), used=900, trough=200, brief_trough=200)


def test_a_heap_in_an_image_is_cut_by_an_override_which_the_owners_pod_never_has(cluster):
    obj = service(limit="1536Mi", env=env(A="b"))
    workload = measured(cluster.run(obj), obj)
    shaped = workload.next_pod()
    assert (override_of(shaped), shaped.memory()) == (
        "-Dpodshaper.replaces=-Xmx1024m -Xmx400m -Xms16m",
        (809, 809),
    )
    original = original_pod(msgspec.convert(shaped.pod, Pod), workload.policy, workload.facts)
    assert original.containers[0].env == msgspec.convert(obj, Pod).containers[0].env

    text = override_of(shaped)
    before = dict(cluster.records)
    cluster.run(shaped.pod, f"-Xmx1g {text}", 400, environ=f"_JAVA_OPTIONS={text}")
    assert [each.gist for each in cluster.records.values()] == [
        msgspec.structs.replace(each.gist, limit=809, is_confirmed=True) for each in before.values()
    ]


UNSAFE = {
    "probe": ({"livenessProbe": {"exec": {"command": ["true"]}}}, {}),
    "hook": ({"lifecycle": {"preStop": {"exec": {"command": ["sleep", "5"]}}}}, {}),
    "pods-variable": ({"env": env(_JAVA_OPTIONS="-Da=b")}, {}),
    "images-variable": ({}, {"environ": "_JAVA_OPTIONS=-Da=b"}),
    "two-jvms": ({}, {"jvms": 2}),
    "no-xmx": ({}, {"options": "-Xmx0x40000000"}),
    "soft-maximum": ({"env": env(OPTS="-XX:SoftMaxHeapSize=100m")}, {}),
    "latest": ({"image": "orders:latest"}, {}),
}


@pytest.mark.parametrize(("fields", "seen"), UNSAFE.values(), ids=UNSAFE)
def test_no_override_is_given_where_it_is_not_known_to_be_safe(cluster, fields, seen):
    obj = service(limit="1536Mi", **fields)
    shaped = measured(cluster.run(obj, **seen), obj).next_pod()
    assert shaped.spec["containers"][0].get("env") == fields.get("env")
    assert shaped.memory()[1] >= 1408


def test_a_young_generation_in_the_image_bounds_a_cut(cluster):
    obj = service(limit="1536Mi")
    assert "-Xmx700m" in override_of(measured(cluster.run(obj, "-Xmx1g -Xmn350m"), obj).next_pod())


@pytest.mark.parametrize(
    "outcome", [("-Xmx1g", 1024), ("-Xmx3g {}", 400)], ids=["a-script-drops-it", "its-owner-wants-more"]
)
def test_an_override_is_given_up_when_the_jvm_shows_that_it_misleads(cluster, outcome):
    obj = service(limit="1536Mi")
    workload = measured(cluster.run(obj), obj)
    shaped = workload.next_pod()
    workload.known = cluster.run(shaped.pod, outcome[0].format(override_of(shaped)), outcome[1]).facts()
    again = workload.next_pod()
    assert (override_of(again), again.memory()[1] >= 1408) == ("", True)
    assert not any(each.takes_override and not each.is_unsteady for each in cluster.run(obj).records.values())


def test_a_new_image_is_not_cut_until_it_is_seen_and_then_has_the_steps_of_the_old_one(cluster):
    obj, new = service(limit="1536Mi"), service("example.invalid/orders:2", limit="1536Mi")
    workload = measured(cluster.run(obj), obj)
    workload.obj = new
    workload.live(3, full(), used=900, trough=200)
    assert (override_of(workload.next_pod()), workload.size) == ("", (1024, 1536))
    workload.known = cluster.run(new).facts()
    assert workload.size == (400, 809)


def test_a_heap_that_follows_the_limit_is_cut_by_the_limit_but_not_in_a_new_image(cluster):
    obj = service(limit="8Gi")
    workload = measured(cluster.run(obj, "", 2048), obj)
    assert (override_of(workload.next_pod()), workload.size[1] < 4096) == ("", True)
    workload.obj = service("orders:2", limit="8Gi")
    assert workload.size == (2048, 8192)


def test_a_later_webhooks_variable_takes_a_cut_back_or_lets_it_be_made(cluster):
    obj, injected = service(limit="1536Mi"), env(AWS_REGION="eu-west-1")

    def after_injection(workload):
        first = shape_once(obj, workload.policy, workload.facts).pod
        first["spec"]["containers"][0].setdefault("env", []).extend(injected)
        second = shape_once(first, workload.policy, workload.facts)
        assert shape_once(second.pod, workload.policy, workload.facts).decision.patch == ()
        return bool(override_of(second)), second.memory()[1]

    workload = measured(cluster.run(obj), obj)
    assert after_injection(workload) == (False, 1536)
    workload.known = cluster.run(service(limit="1536Mi", env=injected)).facts()
    assert after_injection(workload) == (True, 809)


def test_an_override_that_a_later_webhook_has_added_to_is_taken_out_of_its_variable(cluster):
    obj = service(limit="1536Mi")
    workload = measured(cluster.run(obj), obj)
    first = workload.next_pod().pod
    first["spec"]["containers"][0]["env"][0]["value"] += " -javaagent:/otel.jar"
    second = shape_once(first, workload.policy, workload.facts)
    assert (override_of(second), second.memory()[1]) == ("-javaagent:/otel.jar", 1536)
    assert shape_once(second.pod, workload.policy, workload.facts).decision.patch == ()


def test_a_heap_that_the_pod_states_is_still_rewritten_there_and_stays_observed(cluster):
    obj = service(limit="1536Mi", env=env(JAVA_OPTS="-Xms1g -Xmx1g"))
    workload = measured(cluster.run(obj, "-Xms1g -Xmx1g"), obj)
    shaped = workload.next_pod()
    assert shaped.spec["containers"][0]["env"] == env(JAVA_OPTS="-Xms400m -Xmx400m")
    (record,) = cluster.run(shaped.pod, "-Xms400m -Xmx400m", 400).records.values()
    assert (record.heap, record.is_stated, record.is_unsteady, record.is_scripted) == (
        1024,
        True,
        False,
        False,
    )


def test_a_variable_that_only_happens_to_agree_with_the_image_gives_way_to_an_override(cluster):
    obj = service(limit="1536Mi", env=env(JAVA_OPTS="-Xmx1g"))
    workload = measured(cluster.run(obj), obj)
    workload.known = cluster.run(workload.next_pod().pod).facts()
    shaped = workload.next_pod()
    assert (shaped.spec["containers"][0]["env"][0]["value"], "-Xmx400m" in override_of(shaped)) == (
        "-Xmx1g",
        True,
    )


@pytest.mark.parametrize("basis", [OwnerSize(heap=1024), OwnerSize(limit=1536)])
def test_a_heap_in_an_image_that_was_exhausted_grows(cluster, basis):
    obj, history = service(limit="1536Mi"), {WORKLOAD: {"main": OomRecord(basis, exhausted=1024)}}
    shaped = cluster.run(obj).shape(obj, GROWING, oom_history=history)
    assert ("-Xmx1228m" in override_of(shaped), shaped.memory()) == (True, (1740, 1740))
    assert override_of(cluster.shape(service("orders:2", limit="1536Mi"), GROWING, oom_history=history)) == ""


def test_a_raise_after_a_kill_outlasts_a_new_image(cluster):
    history = {WORKLOAD: {"main": OomRecord(OwnerSize(heap=1024), killed=1536, killed_heap=1024)}}
    cluster.run(service(limit="1536Mi"))
    for image in ("example.invalid/orders:1", "example.invalid/orders:2"):
        assert cluster.shape(service(image, limit="1536Mi"), GROWING, oom_history=history).memory()[1] == 1843


def test_an_exit_on_a_full_heap_is_recognised_by_a_flag_in_the_image(cluster):
    obj = service(limit="1536Mi")
    view, faults = msgspec.convert(obj, Pod), []
    for exits in (False, True):
        (key,) = cluster.run(obj).records
        cluster.records[key] = msgspec.structs.replace(cluster.records[key], exits_when_full=exits)
        jvm = cluster.shape(obj).decision.demands[0].jvm
        faults.append(ending_of(view, view.containers[0], ContainerStatus(), Termination(3), jvm).fault)
    assert faults == [Fault.NONE, Fault.EXHAUSTED]


def saved(folder, *objects):
    (path := folder / "saved.json").write_text(
        json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    )
    return path


def test_audit_and_explain_say_observed_and_where_the_spec_misleads(cluster, tmp_path):
    obj = service(limit="1Gi", env=env(JAVA_OPTS="-Xmx256m"))
    path = saved(tmp_path, obj, cluster.run(obj, collector="UseSerialGC").config_map)
    surprises = [
        "the 256Mi of -Xmx in JAVA_OPTS is ignored or overridden: its heap is 1024Mi",
        "nobody chose its Serial collector, which a JVM picks under 2 processors or 1792Mi",
    ]
    report, (explanation,) = json_of("audit", path), json_of("explain", path)

    assert [(each["risk"], each["certainty"]) for each in report["findings"]] == [("critical", "observed")]
    assert [each["text"] for each in report["misleading"]] == [
        f"container 'main': {each}" for each in surprises
    ]
    assert explanation["jvms"][0]["surprises"] == surprises
    assert (
        "runs Java 21.0.1 with Serial, with a heap of 1024Mi that is observed" in run("explain", path).stdout
    )
    for output in ("table", "html"):
        assert "Where the spec misleads" in run("audit", path, "-o", output).stdout


def test_records_that_cannot_be_read_are_named_and_change_nothing(cluster, tmp_path):
    broken = cluster.config_map | {"data": {JVMS.key: '{"version": 2}'}}
    path = saved(tmp_path, service(limit="1Gi"), broken)
    report = json_of("audit", path)
    assert (report["total"]["changed"], "format version 2" in " ".join(report["notes"])) == (0, True)
    assert "format version 2" in run("explain", path).stdout


def test_recommend_needs_no_prometheus(cluster, tmp_path, monkeypatch):
    obj = service(limit="1536Mi")
    workload = measured(cluster.run(obj), obj, {"memory": {"measure": {}}})
    sizes = cluster.config_map | {"metadata": {"name": contract.SIZES, "namespace": NAMESPACE}}
    sizes["data"] = write_sizes([workload.entry])[0]
    stop_clock(monkeypatch, workload.day * DAY)
    (row,) = json_of("recommend", saved(tmp_path, obj, cluster.config_map, sizes))["recommendations"]
    assert (row["recommended"], row["evidence"]["live"]) == (
        {"heap": 400 * MIB, "limit": 809 * MIB, "cpu": 0},
        200 * MIB,
    )
    without = run("recommend", saved(tmp_path, obj))
    assert (without.exit_code, "give --prometheus, or turn the agent on" in without.stderr) == (2, True)


def test_a_container_keeps_its_newest_records_and_no_container_pushes_out_anothers():
    many = [ObservedJvm("a", "main", str(born), born=born) for born in range(1, 5000)]
    data, left_out = write_observed([*many, ObservedJvm("b", "main", "0")])
    kept = [(each.workload, each.born) for each in JVMS.read(data, ObservedJvm)[0]]
    assert (kept, left_out) == (
        [*(("a", 5000 - each) for each in range(MOST_A_CONTAINER, 0, -1)), ("b", 0)],
        0,
    )
    assert write_observed([ObservedJvm(str(each), "main", "0") for each in range(2100)])[1] == 100
