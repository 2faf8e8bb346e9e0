"""Spark and Flink pods beyond the captured ones."""

import json
import random

import pytest

from loadtest.workloads import DATA as BENCH_DATA
from tests.jvm.pods import GIB, SECRET, env, load, read, read_all, read_pod
from webhook.engines.flink import Flink
from webhook.engines.spark import Spark

EXECUTOR = {"spark-role": "executor"}


def executor(**variables):
    return read(args=["executor"], env=env(**{"SPARK_EXECUTOR_MEMORY": "4g", **variables}))


def test_executor_memory_beats_extra_options():
    jvm = executor(SPARK_JAVA_OPT_0="-Xmx8g", JAVA_TOOL_OPTIONS="-Xmx1g")
    assert (jvm.heap, jvm.source) == (4 * GIB, "SPARK_EXECUTOR_MEMORY")


@pytest.mark.parametrize(("options", "heap"), [("-Xmx8g", 8 * GIB), ("-Xmx1g", None), (SECRET, None)])
def test_strongest_variable_beats_executor_memory(options, heap):
    assert executor(_JAVA_OPTIONS=options).heap == heap


def test_extra_options_apply_in_numeric_order():
    flag = "-XX:MaxDirectMemorySize="
    assert executor(SPARK_JAVA_OPT_10=flag + "2g", SPARK_JAVA_OPT_9=flag + "1g").direct == 2 * GIB


def test_sidecar_with_the_executors_variables_is_no_jvm():
    variables = env(SPARK_EXECUTOR_MEMORY="4g")
    sidecar, main = read_all({"env": variables}, {"args": ["executor"], "env": variables}, labels=EXECUTOR)
    assert (sidecar, main.kind) == (None, "spark-executor")


def test_notebook_that_configures_executors_is_not_one():
    assert read(env=env(SPARK_EXECUTOR_MEMORY="4g")) is None


def test_driver_variable_is_ignored_after_spark_2_3():
    pod = load("pods/spark-4.3.0-driver-mem-4g.json")
    pod["spec"]["containers"][0]["env"] += env(SPARK_DRIVER_MEMORY="1g")
    assert read_pod(pod)[0].heap is None


@pytest.mark.parametrize(
    ("argument", "kind"), [("taskmanager", "flink-taskmanager"), ("standalone-job", "flink-jobmanager")]
)
def test_standalone_flink_has_an_unknown_heap(argument, kind):
    jvm = read(name="flink-main-container", args=[argument])
    assert (jvm.kind, jvm.heap, jvm.process) == (kind, None, 0)


def test_process_size_needs_every_part():
    pod = load("pods/flink-2.3.0-taskmanager-process-4g.json")
    args = pod["spec"]["containers"][0]["args"]
    args[2] = args[2].replace("managed.size", "managed.fraction")
    assert read_pod(pod)[0].process == 0


def test_init_containers_come_first():
    spec = {"containers": [{}], "initContainers": [{"command": ["java", "-Xmx1g", "Migrate"]}]}
    init, main = read_pod({"metadata": {}, "spec": spec})
    assert (init.heap, main) == (GIB, None)


OPTIONS = [
    "-Xmx2g",
    "-Xmx8g",
    "4g",
    "-XX:MaxDirectMemorySize=1g",
    "$(OTHER)",
    "@/opt/flink/conf/a",
    "",
    SECRET,
]
VARIABLES = [
    *("SPARK_EXECUTOR_MEMORY", "SPARK_JAVA_OPT_1", "FLINK_TM_JVM_MEM_OPTS", "FLINK_PROPERTIES", "OTHER"),
    *("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS"),
]


def test_an_engine_is_read_from_its_essentials_as_from_its_whole_container(monkeypatch):
    chance, pods = random.Random(1), []
    for name in ("spark", "flink") * 600:
        pod = json.loads((BENCH_DATA / f"{name}-review.json").read_text())["request"]["object"]
        (container,) = pod["spec"]["containers"]
        container["env"] += env(**{each: chance.choice(OPTIONS) for each in chance.sample(VARIABLES, 2)})
        chance.shuffle(container["env"])
        container["envFrom"] = chance.choice([[], [{"secretRef": {"name": "a"}}]])
        container["args"] = chance.choice([container["args"], container["args"], [], ["taskmanager"]])
        pods.append(pod)
    from_essentials = list(map(read_pod, pods))
    for engine in (Spark, Flink):
        monkeypatch.setattr(engine, "essentials", lambda *_, **__: None)
    assert list(map(read_pod, pods)) == from_essentials
    assert len(set(from_essentials)) > 30
