"""Real Flink, whose pods a real API server admits and local processes run."""

import re
from contextlib import ExitStack

import msgspec
import pytest

from testbed import flink
from testbed.controller import pod_path
from testbed.controlplane import CONTROLLERS
from testbed.kubelet import Kubelet
from testbed.waiting import eventually
from tests.builders import captured, memory, policy_text
from webhook.engines.flink import ENGINE
from webhook.formats.history import JvmSizes
from webhook.jvm import read_jvms
from webhook.kube.pod import Pod
from webhook.kube.quantity import MIB

pytestmark = [pytest.mark.flink, pytest.mark.timeout(600)]

HEALS = {"max": "16Gi", "oom": {"growHeap": True, "repair": True}}
POLICY = policy_text(
    {"memory": HEALS},
    {
        "match": {"namespaceSelector": {"matchLabels": {"measured": "true"}}},
        "memory": {"measure": {"apply": "both", "window": "1m", "maxCut": 0.4}},
    },
)
SETTINGS = flink.RESTARTS | flink.PROMPT


@pytest.fixture(scope="module")
def control_plane(own_control_plane):
    own_control_plane.start_controller_manager((*CONTROLLERS, "garbage-collector-controller"))
    return own_control_plane


@pytest.fixture(scope="module")
def jar(tmp_path_factory):
    return str(flink.build_job(tmp_path_factory.mktemp("job")))


class Cluster:
    """One Flink cluster, in a namespace of its own."""

    def __init__(self, plane, namespace, directory, jar):
        self.plane, self.api, self.namespace, self.directory, self.jar = (
            plane,
            plane.api,
            namespace,
            directory,
            jar,
        )
        self.kubelet = Kubelet(self.api, namespace, directory, flink.local_image(plane, directory / "hosts"))

    def submit(self, *args, **settings):
        flink.submit(self.plane, self.namespace, self.directory, self.jar, SETTINGS | settings, *args)

    def deploy(self, *args):
        """Starts a standalone cluster as Flink's own manifests do, with its settings in a ConfigMap."""
        files = flink.configuration(SETTINGS | {"jobmanager.rpc.address": "jobmanager"})
        path = f"/api/v1/namespaces/{self.namespace}"
        self.api.create(f"{path}/configmaps", {"metadata": {"name": "flink"}, "data": files})
        service = {"clusterIP": "None", "selector": {"component": "jobmanager"}}
        self.api.create(f"{path}/services", {"metadata": {"name": "jobmanager"}, "spec": service})
        job = ["standalone-job", "--jars", f"local://{self.jar}", "--job-classname", "Hungry", *args]
        for role, words, limit in (("jobmanager", job, "1600Mi"), ("taskmanager", ["taskmanager"], "1728Mi")):
            main = {
                "name": role,
                "image": "flink:2.3.0",
                "args": words,
                "resources": {"limits": {"memory": limit}},
            }
            main["volumeMounts"] = [{"name": "conf", "mountPath": "/opt/flink/conf"}]
            spec = {"containers": [main], "volumes": [{"name": "conf", "configMap": {"name": "flink"}}]}
            labels = {"app": "flink", "component": role}
            template = {"metadata": {"labels": labels}, "spec": spec}
            body = {
                "metadata": {"name": role},
                "spec": {"selector": {"matchLabels": labels}, "template": template},
            }
            self.api.create(f"/apis/apps/v1/namespaces/{self.namespace}/deployments", body)
            eventually(lambda: self.pods(role))  # noqa: B023

    def pods(self, role):
        return self.kubelet.pods(component=role)

    def wait_until(self, ready, what):
        return eventually(ready, what, timeout=240, interval=0.25)

    def finish(self):
        """Waits for the job to finish, and returns its TaskManagers."""

        def has_finished():
            logs = map(self.kubelet.output, self.pods("jobmanager"))
            return any(re.search(r"Job hungry .* from state RUNNING to FINISHED", each) for each in logs)

        self.wait_until(has_finished, "the job to finish")
        return self.pods("taskmanager")

    def events(self, reason=""):
        found = self.api.get(f"/api/v1/namespaces/{self.namespace}/events")["items"]
        ours = (each for each in found if each["source"].get("component") == "podshaper")
        return [each["message"] for each in ours if reason in ("", each["reason"])]


@pytest.fixture
def start(control_plane, podshaper, new_namespace, jar, tmp_path):
    with ExitStack() as cleanup:

        def started(**labels):
            cluster = Cluster(control_plane, new_namespace(labels), tmp_path, jar)
            cleanup.enter_context(cluster.kubelet)

            @cleanup.callback
            def show():  # pytest shows it if the test failed
                print(*cluster.events(), podshaper.controllers[0].output()[-2000:], sep="\n")
                print(*(cluster.kubelet.output(each)[-2000:] for each in cluster.kubelet.pods()), sep="\n")

            return cluster

        yield started


def sizes(pod):
    """Returns a native TaskManager's heap, direct memory, metaspace and limit, in MiB."""
    (jvm,) = read_jvms(msgspec.convert(pod, Pod))
    return *(round(each / MIB) for each in (jvm.heap, jvm.direct, jvm.metaspace)), limit_of(pod)


def limit_of(pod):
    return memory(pod["spec"]["containers"][0])[1]


@pytest.mark.parametrize(
    ("kind", "amount", "reason", "raised"),
    [
        ("heap", 512, "HeapExhausted", (614, 256, 256, 1830)),
        ("direct", 180, "DirectMemoryExhausted", (512, 357, 256, 1828)),
        ("metaspace", 220, "MetaspaceExhausted", (512, 256, 356, 1828)),
    ],
    ids=["heap", "direct", "metaspace"],
)
def test_a_job_that_is_short_of_memory_gets_more_of_that_kind_and_finishes(
    start, kind, amount, reason, raised
):
    cluster = start()
    cluster.submit(kind, str(amount))
    first, *_, last = cluster.finish()
    assert (sizes(first), sizes(last)) == ((512, 256, 256, 1728), raised)
    assert len(cluster.events(reason)) == 1
    assert [limit_of(each) for each in cluster.pods("jobmanager")] == [1600]


def test_under_a_quota_with_too_little_left_the_job_gets_that_and_its_owner_is_told(start):
    cluster = start()
    quota = {"metadata": {"name": "team"}, "spec": {"hard": {"limits.memory": f"{1600 + 1790}Mi"}}}
    cluster.api.create(f"/api/v1/namespaces/{cluster.namespace}/resourcequotas", quota)
    cluster.submit("heap", "512")
    assert sizes(cluster.finish()[-1]) == (574, 256, 256, 1790)
    assert (
        "ResourceQuota team has no room"
        in cluster.wait_until(lambda: cluster.events("RaiseWithheld"), "it")[0]
    )


def test_a_job_that_throws_an_ordinary_exception_keeps_its_task_manager(start, podshaper):
    cluster, controller = start(), podshaper.controllers[0]
    polls = controller.metric("flink_reads_total", result="done")
    cluster.submit("throw", "6")
    assert [sizes(each) for each in cluster.finish()] == [(512, 256, 256, 1728)]
    assert controller.metric("flink_reads_total", result="done") >= polls + 3
    assert cluster.events() == []


def test_a_standalone_cluster_heals_though_its_settings_cannot_be_read(start):
    cluster = start()
    cluster.deploy("heap", "512")
    assert [limit_of(each) for each in cluster.finish()] == [1728, 1830]
    assert "a heap of 614Mi in 1830Mi" in cluster.events("HeapExhausted")[0]


def test_a_job_manager_that_runs_out_of_heap_is_raised(start):
    cluster = start()
    cluster.submit("main", "1024")
    cluster.wait_until(lambda: cluster.events("HeapExhausted"), "the JobManager to run out")
    path = f"/api/v1/namespaces/{cluster.namespace}"
    cluster.wait_until(
        lambda: not any(cluster.api.get(f"{path}/{kind}")["items"] for kind in ("pods", "services")),
        "Flink to remove the failed cluster",
    )
    cluster.submit("main", "1024")
    cluster.finish()
    assert limit_of(cluster.pods("jobmanager")[-1]) == 1600 + 204 + 100


def test_an_oversized_job_is_lowered_in_steps_and_still_finishes(start, tmp_path):
    cluster = start(measured="true")
    cluster.submit("heap", "96", str(tmp_path / "done"), **{"taskmanager.memory.process.size": "8g"})
    (first,) = cluster.wait_until(lambda: cluster.pods("taskmanager"), "a TaskManager")
    probe = {"metadata": {"name": "probe", "labels": first["metadata"]["labels"]}, "spec": first["spec"]}

    def replace_once_cut(old):
        def is_cut():
            return limit_of(cluster.api.create_pod(cluster.namespace, probe, dry_run=True)) < limit_of(old)

        cluster.wait_until(is_cut, "a cut")
        cluster.api.request("DELETE", pod_path(old))
        cluster.wait_until(lambda: pod_path(cluster.pods("taskmanager")[-1]) != pod_path(old), "a new pod")
        return cluster.pods("taskmanager")[-1]

    last = replace_once_cut(replace_once_cut(first))
    (tmp_path / "done").touch()
    assert [limit_of(each) for each in cluster.finish()] == [8192, 4916, 3279]
    assert sizes(last)[0] == 1236
    assert last["spec"]["containers"][0]["args"][-1].count("task.heap.size=3462817321b") == 1


@pytest.mark.parametrize(
    ("name", "wanted", "limit"),
    [
        ("taskmanager-process-4g", JvmSizes(700), 2100),
        ("taskmanager-process-16g-managed-0.7", JvmSizes(1352), 6113),
        ("taskmanager-process-4g-task-offheap", JvmSizes(2000, 1200, 700), 6000),
        ("jobmanager-default", JvmSizes(1228, 0, 356), 1904),
    ],
)
def test_the_settings_that_are_advised_give_the_advised_sizes_in_flinks_calculator(
    name, wanted, limit, tmp_path
):
    role, pod = name.partition("-")[0], captured(f"flink-2.3.0-{name}")
    if role == "jobmanager":  # Its own pod would need its ConfigMap.
        main = {"name": role, "image": "flink", "args": [role]}
        pod["spec"] = {
            "containers": [
                main | {"env": [{"name": "FLINK_PROPERTIES", "value": f"{role}.memory.process.size: 1600m"}]}
            ]
        }
    (jvm,) = read_jvms(msgspec.convert(pod, Pod))
    settings = dict(each.split(": ") for each in ENGINE.setting_for(jvm, wanted, limit).split(", "))
    owners = {"task.off-heap.size": "512m", "jvm-metaspace.size": "512m"} if "offheap" in name else {}
    owners |= {"managed.fraction": "0.7"}
    made = flink.calculate(
        role, {f"{role}.memory.{key}": each for key, each in owners.items()} | settings, tmp_path
    )
    assert (made["Xmx"], settings[f"{role}.memory.process.size"]) == (wanted.heap * MIB, f"{limit}m")
    assert made["MaxMetaspaceSize"] == (wanted.metaspace * MIB or jvm.metaspace)
    assert made.get("MaxDirectMemorySize", 0) / MIB == pytest.approx(wanted.direct or jvm.direct / MIB, abs=1)
