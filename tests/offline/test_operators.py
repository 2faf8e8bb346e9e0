"""The pods that we work out for an operator's objects are sized as the captured ones were."""

import json

import pytest
import yaml

from tests.builders import DATA, captured, container, memory, policy
from tests.cli.running import json_of, run, write_policy
from webhook.documents.files import Document
from webhook.engines.workload import workload_of
from webhook.formats import batch
from webhook.kube.pod import EnvVar
from webhook.kube.resources import Amounts, pod_requests
from webhook.offline.manifests import Place, read_manifests

INDEX = json.loads((DATA / "pods" / "index.json").read_text())
SPARK = [each for each in INDEX if each["software"] == "spark" and each["version"] == "4.3.0"]
FLINK = [each for each in INDEX if each["software"] == "flink"]


def spark_app(kind="SparkApplication", **spec):
    return {
        "apiVersion": "sparkoperator.k8s.io/v1beta2",
        "kind": kind,
        "metadata": {"name": "etl"},
        "spec": spec,
    }


def flink_deployment(**spec):
    return {
        "apiVersion": "flink.apache.org/v1beta1",
        "kind": "FlinkDeployment",
        "metadata": {"name": "demo"},
        "spec": spec,
    }


def made(obj):
    return {each.made.role: each for each in read_manifests([Document(obj, "test")], Place()).pods}


def assert_like_captured(site, entry):
    (main,) = site.pod.containers
    assert Amounts.of(main.resources) == Amounts(entry["request_mib"] << 20, entry["limit_mib"] << 20)
    if entry["heap_env"]:
        (need,) = site.decide(policy({"memory": {}})).demands
        assert abs(need.heap - entry["heap_bytes"]) <= 1 << 20


@pytest.mark.parametrize(
    "entry", [each for each in SPARK if each["deploy_mode"] == "cluster"], ids=lambda e: e["file"]
)
def test_a_spark_applications_pods_are_sized_as_spark_sizes_them(entry):
    pods = made(spark_app(type="Python" if entry["python"] else "Scala", sparkConf=entry["confs"]))
    assert_like_captured(pods[entry["role"]], entry)


@pytest.mark.parametrize("entry", FLINK, ids=lambda each: each["file"])
def test_a_flink_deployments_pods_are_sized_as_flink_sizes_them(entry):
    shipped = {"jobmanager.memory.process.size": "1600m", "taskmanager.memory.process.size": "1728m"}
    site = made(flink_deployment(flinkConfiguration=shipped | entry["confs"]))[entry["role"]]
    assert_like_captured(site, entry)
    assert site.pod.metadata.labels == captured(entry["file"].removesuffix(".json"))["metadata"]["labels"]


def test_the_operators_fields_beat_spark_conf_and_reach_the_rules():
    executor = {
        "memory": "8g",
        "instances": 4,
        "labels": {"tier": "x"},
        "sidecars": [container("log", limit="1Gi")],
    }
    executor["template"] = {"spec": {"nodeSelector": {"disk": "ssd"}}}
    app = spark_app(
        type="Python", sparkConf={"spark.executor.memory": "1g"}, nodeSelector={"a": "b"}, executor=executor
    )
    site = made(app)["executor"]
    assert [Amounts.of(each.resources).limit >> 20 for each in site.pod.containers] == [11468, 1024]
    assert (site.replicas, site.pod.spec.node_selector) == (4, {"disk": "ssd", "a": "b"})
    assert (site.pod.metadata.labels["tier"], workload_of(site.pod.metadata)) == ("x", "spark/etl/executor/0")


@pytest.mark.parametrize("limit", ["12g", "12288m", "12Gi", "12G"])
def test_a_memory_limit_may_be_in_javas_units(limit):
    (main,) = made(spark_app(executor={"memory": "8g", "memoryLimit": limit}))["executor"].pod.containers
    assert Amounts.of(main.resources) == Amounts(9011 << 20, 12 << 30)


def test_flinks_configuration_gives_labels_and_placement():
    conf = {
        **{f"{role}.memory.process.size": "2g" for role in ("jobmanager", "taskmanager")},
        "kubernetes.taskmanager.labels": "tier:gold, team:a",
        "kubernetes.taskmanager.node-selector": {"pool": "od"},
        "kubernetes.taskmanager.tolerations": "key:a;key:b,effect:NoExecute,tolerationSeconds:6",
    }
    pods = {role: site.pod for role, site in made(flink_deployment(flinkConfiguration=conf)).items()}
    worker = pods["taskmanager"]
    assert (worker.metadata.labels["team"], worker.spec.node_selector) == ("a", {"pool": "od"})
    assert [(each.key, each.toleration_seconds) for each in worker.spec.tolerations[:2]] == [
        ("a", None),
        ("b", 6),
    ]
    assert "tier" not in pods["jobmanager"].metadata.labels


OLD_SIZE = {"resource": {"cpu": 3, "memory": "1g"}}


def task_manager(role=OLD_SIZE, **spec):
    return made(flink_deployment(jobManager=OLD_SIZE, taskManager=role, **spec))["taskmanager"]


@pytest.mark.parametrize(
    ("resources", "size", "cpu"),
    [
        ({"requests": {"memory": "4Gi", "cpu": "500m"}}, (4096, 4096), 500),
        ({"limits": {"memory": "4Gi", "cpu": 2}}, (4096, 4096), 2000),
        ({"requests": {"memory": "4Gi"}, "limits": {"memory": "6Gi"}}, (4096, 6144), 1000),
        ({"requests": {"cpu": 2}}, (2048, 2048), 2000),
        ({"requests": {}}, (1024, 1024), 3000),
    ],
    ids=["request", "limit", "both", "no memory", "empty"],
)
def test_a_flink_roles_resources_beat_all_of_its_deprecated_resource(resources, size, cpu):
    conf = {"taskmanager.memory.process.size": "2g"}
    pod = task_manager(OLD_SIZE | {"resources": resources}, flinkConfiguration=conf).pod
    assert Amounts.of(pod.containers[0].resources) == Amounts(size[0] << 20, size[1] << 20)
    assert pod_requests(pod).cpu == cpu


MAIN = "flink-main-container"


@pytest.mark.parametrize(
    ("by_name", "containers"),
    [(False, {"log": 64, MAIN: 1024}), (True, {"proxy": 64, "log": 0, MAIN: 1024})],
)
def test_flinks_templates_merge_by_position_unless_told_to_go_by_name(by_name, containers):
    common = {
        "containers": [container("proxy", limit="64Mi", args=["a"])],
        "tolerations": [{"key": "common", "effect": "NoSchedule"}, {"key": "second"}],
    }
    own = {"containers": [{"name": "log", "args": ["b", "c"]}], "tolerations": [{"key": "own"}]}
    pod = task_manager(
        OLD_SIZE | {"podTemplate": {"spec": own}},
        podTemplate={"spec": common},
        flinkConfiguration={"kubernetes.operator.pod-template.merge-arrays-by-name": by_name},
    ).pod
    assert {each.name: Amounts.of(each.resources).limit >> 20 for each in pod.containers} == containers
    assert pod.containers[0].args == (("a",) if by_name else ("a", "c"))
    assert [(each.key, each.effect) for each in pod.spec.tolerations[:-2]] == [
        ("own", "NoSchedule"),
        ("second", ""),
    ]


def test_flinks_configuration_gives_the_image_cpu_and_variables_and_may_hold_lists():
    conf = {
        "kubernetes.container.image.ref": "jobs:1",
        "taskmanager.numberOfTaskSlots": 4,
        "containerized.taskmanager.env.MODE": "fast",
        "kubernetes.taskmanager.tolerations": ["key:a", "key:b"],
    }
    pod = task_manager({"resource": {"memory": "2g"}}, flinkConfiguration=conf).pod
    (main,) = pod.containers
    assert (main.image, pod_requests(pod).cpu, main.env[0]) == ("jobs:1", 4000, EnvVar("MODE", "fast"))
    assert [each.key for each in pod.spec.tolerations[:2]] == ["a", "b"]


def test_a_standalone_cluster_has_task_managers_for_its_widest_vertex():
    conf = {"pipeline.jobvertex-parallelism-overrides": "a:2,b:6"}
    assert task_manager(mode="standalone", job={"parallelism": 3}, flinkConfiguration=conf).replicas == 6


def warnings_under(rule, site):
    return [str(each) for each in site.decide(policy(rule)).warnings]


def test_an_apps_labels_reach_its_pods_but_for_kueues():
    app = spark_app(sparkConf={"spark.kubernetes.driver.label.team": "conf"})
    app["metadata"]["labels"] = {"team": "a", "kueue.x-k8s.io/queue-name": "whole-apps"}
    for site in made(app).values():
        assert site.pod.metadata.labels["team"] == "a"
        assert warnings_under({"batch": {"scheduler": "kueue", "queue": "pods"}}, site) == []


@pytest.mark.parametrize(
    ("spec", "scheduler"),
    [
        ({"batchScheduler": "yunikorn", "driver": {"schedulerName": "volcano"}}, "yunikorn"),
        (
            {"driver": {"schedulerName": "mine"}, "sparkConf": {"spark.kubernetes.scheduler.name": "a"}},
            "mine",
        ),
        ({"sparkConf": {"spark.kubernetes.scheduler.name": "a"}}, "a"),
    ],
)
def test_the_batch_scheduler_beats_a_roles_scheduler_which_beats_spark_confs(spec, scheduler):
    (warning,) = warnings_under({"batch": {"scheduler": "volcano"}}, made(spark_app(**spec))["driver"])
    assert f"its own schedulerName '{scheduler}'" in warning


def test_a_batch_schedulers_pods_are_in_the_operators_gang_and_queue():
    options = {"batchSchedulerOptions": {"queue": "root.etl"}, "executor": {"instances": 3}}
    for site in made(spark_app(batchScheduler="volcano", **options)).values():
        assert site.pod.metadata.annotations == {batch.VOLCANO_GROUP: "spark-etl-pg"}
    driver = made(spark_app(batchScheduler="yunikorn", **options))["driver"].pod.metadata
    assert (batch.queue_of(driver), driver.annotations[batch.YUNIKORN_GROUP]) == ("root.etl", "spark-driver")
    assert json.loads(driver.annotations[batch.YUNIKORN_GROUPS])[1] == {
        "name": "spark-executor",
        "minMember": 3,
        "minResource": {"cpu": "1", "memory": "1408Mi"},
    }


def test_a_roles_affinity_replaces_its_templates_and_its_tolerations_join_them():
    template = {"spec": {"affinity": {"podAffinity": {}}, "tolerations": [{"key": "a"}]}}
    role = {"template": template, "affinity": {"nodeAffinity": {}}, "tolerations": [{"key": "b"}]}
    spec = made(spark_app(driver=role))["driver"].pod.spec
    assert (spec.affinity, [each.key for each in spec.tolerations[:2]]) == ({"nodeAffinity": {}}, ["a", "b"])


@pytest.mark.parametrize(("first", "name"), [({"name": "spark"}, "spark"), ({}, "spark-kubernetes-executor")])
def test_spark_takes_a_templates_first_container_for_its_own(first, name):
    site = made(spark_app(executor={"template": {"spec": {"containers": [first]}}}))["executor"]
    assert [(each.name, Amounts.of(each.resources).limit >> 20) for each in site.pod.containers] == [
        (name, 1408)
    ]


def test_a_role_gets_the_volumes_that_it_mounts_and_its_java_options():
    volumes = [{"name": name, "emptyDir": {"medium": "Memory"}} for name in ("scratch", "unused")]
    role = {
        "volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}],
        "javaOptions": "-Da=b -XX:MaxDirectMemorySize=2g",
    }
    site = made(spark_app(volumes=volumes, executor=role))["executor"]
    (need,) = site.decide(policy({"memory": {}})).demands
    assert ([each.name for each in site.pod.spec.volumes], need.jvm.direct) == (["scratch"], 2 << 30)


def test_spark_conf_beats_the_overhead_factor_and_gives_a_roles_image_and_the_executors_account():
    conf = {
        "spark.kubernetes.memoryOverheadFactor": "0.5",
        "spark.kubernetes.executor.container.image": "jobs:1",
        "spark.kubernetes.authenticate.driver.serviceAccountName": "etl",
    }
    pod = made(spark_app(memoryOverheadFactor="1", sparkConf=conf))["executor"].pod
    (main,) = pod.containers
    assert (Amounts.of(main.resources).limit >> 20, main.image) == (1536, "jobs:1")
    assert pod.spec.service_account_name == "etl"


def test_a_driver_is_owned_by_its_application():
    (owner,) = made(spark_app())["driver"].pod.metadata.owner_references
    assert (owner.kind, owner.name) == ("SparkApplication", "etl")


def test_a_scheduled_application_counts_the_executors_that_it_starts_with():
    template = {"dynamicAllocation": {"enabled": True, "initialExecutors": 3, "maxExecutors": 50}}
    assert made(spark_app("ScheduledSparkApplication", template=template))["executor"].replicas == 3


@pytest.mark.parametrize("mode", ["native", "standalone"])
def test_task_managers_count_by_parallelism_and_show_their_heap(mode):
    sizes = {
        role: {"resource": {"memory": size}}
        for role, size in (("jobManager", "2048m"), ("taskManager", "4Gi"))
    }
    slots = {"taskmanager": {"numberOfTaskSlots": 2}}
    site = made(flink_deployment(mode=mode, job={"parallelism": 5}, flinkConfiguration=slots, **sizes))[
        "taskmanager"
    ]
    (need,) = site.decide(policy({"memory": {"allowShrink": True}})).demands
    assert (site.replicas, need.heap >> 20, need.size >> 20) == (3, 1588, 4096)


def test_mutate_passes_the_object_through_but_fails_if_its_pods_would_be_denied(tmp_path):
    app = spark_app(executor={"memory": "8g", "memoryOverhead": "100m"})
    result = run("mutate", "-", input=yaml.safe_dump(app))
    assert yaml.safe_load(result.stdout) == app
    assert "SparkApplication default/etl, executor: when its pods are made" in result.stderr
    strict = write_policy(tmp_path, {"memory": {"max": "4Gi", "onExceed": "deny"}})
    assert run("mutate", "--policy", strict, "-", input=yaml.safe_dump(app)).exit_code == 1


@pytest.mark.parametrize(
    ("obj", "cause"),
    [
        (spark_app(executor={"memory": "8Gi"}), "Spark takes sizes such as"),
        (spark_app(executor={"instances": "many"}), "spec.executor.instances"),
        (spark_app(memoryOverheadFactor="inf"), "cannot be worked out"),
        (spark_app(driver={"sidecars": [{"name": "a", "resources": 1}]}), "not a readable Pod"),
        (flink_deployment(), "jobManager.resource.memory is not set"),
        (
            flink_deployment(jobManager=OLD_SIZE | {"resources": {"limits": {"cpu": 1}}}),
            "resources has no memory",
        ),
        (flink_deployment(jobManager={"resource": {"memory": "100m"}}), "cannot be worked out"),
    ],
)
def test_an_object_whose_pods_cannot_be_worked_out_is_an_error_with_the_cause(obj, cause):
    result = run("mutate", "-", input=yaml.safe_dump(obj))
    assert (result.exit_code, cause in result.stderr) == (1, True), result.stderr


def rollout(api_version="argoproj.io/v1alpha1", **spec):
    return {"apiVersion": api_version, "kind": "Rollout", "metadata": {"name": "web"}, "spec": spec}


TEMPLATE = {"spec": {"containers": [container(heap="4g", limit="1Gi")]}}


def test_an_argo_rollout_is_shaped_and_keeps_its_name_from_revision_to_revision():
    shaped = json_of("mutate", "-", input=yaml.safe_dump(rollout(template=TEMPLATE)))
    assert memory(shaped["spec"]["template"]["spec"]["containers"][0]) == (4505, 4505)
    (site,) = read_manifests([Document(rollout(template=TEMPLATE), "test")], Place()).pods
    assert workload_of(site.pod.metadata) == "Rollout/web"


@pytest.mark.parametrize(
    "obj",
    [
        rollout(workloadRef={"kind": "Deployment", "name": "web"}),
        rollout("example.com/v1", template=TEMPLATE),
        rollout("batch.volcano.sh/v1alpha1", tasks=[{"template": TEMPLATE}]) | {"kind": "Job"},
        {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "web"}, "template": TEMPLATE},
    ],
    ids=["workloadRef", "another Rollout", "Volcano", "PodTemplate"],
)
def test_any_other_object_that_leads_to_pods_is_named_as_not_looked_at(obj):
    result = run("mutate", "-", input=yaml.safe_dump(obj))
    assert yaml.safe_load(result.stdout) == obj
    assert f"{obj['kind']} default/web is not looked at" in result.stderr
