"""What a container's last words lead to: the controller learns, and the webhook's code sizes the next pod."""

import json

import msgspec
import pytest

from testbed.controller import ended, report
from testbed.pods import captured_pod
from tests.builders import DATA, EXACT, container, memory, pod, policy, shape, shape_once
from webhook.controller.duties.oom import OomDuty
from webhook.controller.duties.suspects import SuspectsDuty
from webhook.jvm.errors import HOOK
from webhook.kube import paths
from webhook.kube.pod import Pod
from webhook.shaping.original import original_pod

GROWS = {"memory": {"max": "64Gi", "oom": {"growHeap": True}} | EXACT}
ERROR = 'Exception in thread "main" java.lang.OutOfMemoryError: '
HEAP, METASPACE = f"{ERROR}Java heap space\n\tat App.main(App.java:3)\n", f"{ERROR}Metaspace\n"
DIRECT = f"{ERROR}Cannot reserve 1048576 bytes of direct buffer memory (allocated: 5, limit: {{}})\n"
FRAMES = "scala:1)\n\tat org.apache.spark.deploy.SparkSubmit.main(SparkSubmit.scala)\n"


class Workload:
    def __init__(self, api, bench, namespace):
        self.api, self.bench, self.namespace = api, bench, namespace
        self.duties = [each(bench.context) for each in (OomDuty, SuspectsDuty)]
        bench.policy, self.obj, self.runs = policy(GROWS), None, 0

    def of(self, obj):
        self.obj = obj
        obj["metadata"] |= {"namespace": self.namespace, "name": "next"}
        return self

    def next_pod(self):
        """Shapes a pod, and checks that shaping it again, or its owner's version of it, gives the same."""
        policy, facts = self.bench.policy, self.bench.facts
        shaped = shape_once(self.obj, policy, facts)
        assert shape_once(shaped.pod, policy, facts).decision.patch == ()
        original = original_pod(msgspec.convert(shaped.pod, Pod), policy, facts)
        assert (
            shape_once(json.loads(msgspec.json.encode(original)), policy, facts).memory() == shaped.memory()
        )
        return shaped

    @property
    def main(self):
        return self.next_pod().spec["containers"][0]

    @property
    def variables(self):
        return {each["name"]: each.get("value") for each in self.main.get("env", ())}

    def end(self, code, message="", reason="Error"):
        obj, state = self.next_pod().pod, ended(reason, code, ago=-self.runs)
        obj["metadata"]["name"], state["terminated"]["message"] = f"run-{self.runs}", message
        self.runs += 1
        self.bench.show(report(self.api, self.api.create_pod(self.namespace, obj), state, phase="Failed"))
        for duty in self.duties:
            self.bench.run(duty)
        self.bench.facts = self.bench.facts.with_digest(self.bench.context.digest.last_good)
        return self

    def events(self):
        return [
            (each["reason"], each["message"])
            for each in self.api.get(paths.EVENTS.path(self.namespace))["items"]
        ]


@pytest.fixture
def workload(api, bench, namespace):
    return Workload(api, bench, namespace).of


def java(*flags, limit="2Gi", **fields):
    return pod(container(command=["java", *flags, "App"], limit=limit, **fields), owner="Job")


CAPPED = "-Xmx512m", "-XX:MaxMetaspaceSize=128m", "-XX:MaxDirectMemorySize=64m", "-XX:+ExitOnOutOfMemoryError"


@pytest.mark.parametrize(
    ("code", "message", "flag", "added"),
    [
        (3, "Terminating due to java.lang.OutOfMemoryError: Metaspace\n", "-XX:MaxMetaspaceSize=228m", 100),
        (3, "Terminating due to java.lang.OutOfMemoryError: Java heap space\n", "-Xmx614m", 102),
        (3, "", "-Xmx614m", 102),
        (1, DIRECT.format(64 << 20), "-XX:MaxDirectMemorySize=164m", 100),
        (
            3,
            "Terminating due to java.lang.OutOfMemoryError: Requested array size exceeds VM limit\n",
            None,
            0,
        ),
        (1, "java.lang.IllegalStateException: no\n", None, 0),
        (143, HEAP, None, 0),
    ],
)
def test_a_jvm_gets_more_of_what_ran_out_and_of_nothing_else(workload, code, message, flag, added):
    main = workload(java(*CAPPED)).end(code, message).main
    assert (set(main["command"]) - {"java", "App", *CAPPED}, memory(main)[1]) == (
        {flag} - {None},
        2048 + added,
    )
    assert main["terminationMessagePolicy"] == "FallbackToLogsOnError"


def test_raises_of_every_kind_add_up(workload):
    found = workload(java(*CAPPED)).end(1, METASPACE).end(1, METASPACE).end(1, HEAP)
    assert (found.main["command"][1:3], memory(found.main)[1]) == (
        ["-Xmx614m", "-XX:MaxMetaspaceSize=328m"],
        2350,
    )
    assert memory(found.end(137, reason="OOMKilled").main)[1] >= 2350 * 1.2


def test_a_cap_beside_a_percentage_heap_is_raised_once_however_often_the_pod_is_shaped(workload):
    options = [{"name": "JAVA_TOOL_OPTIONS", "value": "-XX:MaxRAMPercentage=50 -XX:MaxMetaspaceSize=1g"}]
    found = workload(java(env=options, limit="4Gi")).end(1, METASPACE)
    assert (found.variables["JAVA_TOOL_OPTIONS"][-5:], memory(found.main)[1]) == ("1228m", 4300)


@pytest.mark.parametrize(
    ("message", "caps"),
    [(f"{ERROR}Direct buffer memory", (614, 736)), (DIRECT.format(1 << 30), (1228, 1473))],
)
def test_direct_memory_with_no_cap_in_the_pod_gets_one_above_that_which_it_had(workload, message, caps):
    found = workload(java("-Xmx512m"))
    for cap in caps:
        assert found.end(1, message).variables == {"_JAVA_OPTIONS": f"-XX:MaxDirectMemorySize={cap}m"}
    assert found.main["command"][1] == "-Xmx512m"


def test_a_metaspace_error_under_a_cap_that_cannot_be_seen_grows_no_heap_and_says_why(workload):
    found = workload(java("-Xmx512m")).end(1, METASPACE)
    assert (found.next_pod().warnings, found.main["command"][1], memory(found.main)[1]) == (
        ["cap-exhausted"],
        "-Xmx512m",
        2048,
    )
    ((reason, text),) = found.events()
    assert (reason, text.endswith("it needs a larger -XX:MaxMetaspaceSize")) == ("MetaspaceExhausted", True)


def test_a_cap_stops_at_the_ceiling(bench, workload):
    bench.policy = policy({"memory": GROWS["memory"] | {"max": "2100Mi"}})
    shaped = workload(java(*CAPPED)).end(1, METASPACE).next_pod()
    assert (shaped.memory()[1], shaped.warnings) == (2100, ["oom-ceiling"])
    assert shaped.spec["containers"][0]["command"][2] == "-XX:MaxMetaspaceSize=180m"


@pytest.mark.parametrize(
    ("name", "flag"),
    [("exit-3-heap", "-Xmx614m"), ("exit-3-metaspace", "MetaspaceSize=356m"), ("exit-255-direct", None)],
)
def test_a_task_managers_exit_counts_if_it_names_the_error(workload, name, flag):
    (status,) = json.loads((DATA / "flink" / f"status-{name}.json").read_text())["containerStatuses"]
    end = status["state"]["terminated"]
    found = workload(captured_pod("flink-2.3.0-taskmanager-default")).end(end["exitCode"], end["message"])
    changed = [each for each in found.variables["FLINK_TM_JVM_MEM_OPTS"].split() if each.endswith("m")]
    assert [each.endswith(flag) for each in changed] == [True] * bool(flag)


def test_a_job_manager_is_raised_by_the_sizes_that_its_hook_tells(workload):
    found = workload(captured_pod("flink-2.3.0-jobmanager-default"))
    assert found.variables["JVM_ARGS"] == f"{HOOK}/dev/termination-log"
    told = "podshaper:OutOfMemoryError -Xmx838860800 -XX:MaxMetaspaceSize=536870912\n"
    for heap, metaspace, limit in ((960, 614, 1862), (1152, 736, 2176)):
        assert found.end(163, told).variables["_JAVA_OPTIONS"].split()[1::2] == [
            f"-Xmx{heap}m",
            f"-XX:MaxMetaspaceSize={metaspace}m",
        ]
        assert memory(found.main)[1] == limit


@pytest.mark.parametrize(
    ("name", "heap", "limit"), [("mem-4g", 4915, 5406), ("mem-1g", 1228, 1612), ("pyspark-4g", 6255, 8109)]
)
def test_a_driver_of_unknown_heap_gets_more_than_it_can_have_had(workload, name, heap, limit):
    main = workload(captured_pod(f"spark-4.3.0-driver-{name}")).end(1, HEAP).main
    assert (main["args"][:3], memory(main)[1]) == (
        ["driver", "--conf", f"spark.driver.memory={heap}m"],
        limit,
    )


@pytest.mark.parametrize(
    "message",
    [
        "Job aborted due to stage failure: Lost task 0.3: java.lang.OutOfMemoryError: Java heap space\n",
        f"{FRAMES}Caused by: java.lang.OutOfMemoryError: Java heap space\n",
    ],
)
def test_an_executors_error_in_a_drivers_log_is_not_the_drivers(workload, message):
    assert memory(workload(captured_pod("spark-4.3.0-driver-mem-4g")).end(1, message).main)[1] == 4505


def test_a_driver_gets_a_hook_only_for_the_run_after_one_that_failed_for_no_known_cause(workload):
    found = workload(captured_pod("spark-4.3.0-driver-overhead-factor-0.25"))
    hooked = ["SPARK_SUBMIT_OPTS" in each.variables for each in (found,)]
    hooked += ["SPARK_SUBMIT_OPTS" in found.end(code, FRAMES).variables for code in (1, 1, 1, 0)]
    assert hooked == [False, True, False, True, False]
    found.end(1, FRAMES).end(1, "podshaper:OutOfMemoryError -Xmx4g\n")
    assert (found.main["args"][2], memory(found.main)[1]) == ("spark.driver.memory=4915m", 6021)
    assert (
        found.end(1, "podshaper:OutOfMemoryError -Xmx4915m\n").main["args"][2] == "spark.driver.memory=5898m"
    )


def test_a_drivers_heap_and_its_cap_on_pending_executors_are_both_written(bench, workload):
    bench.policy = policy(GROWS | {"batch": {"maxPendingExecutors": 2}})
    args = workload(captured_pod("spark-4.3.0-driver-mem-1g")).end(1, HEAP).main["args"]
    assert (args[1:7:2], args[2], args[7]) == (
        ["--conf"] * 3,
        "spark.driver.memory=1228m",
        "--properties-file",
    )


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        (
            {"command": ["/opt/spark/bin/spark-submit", "--driver-memory", "1g", "job.py", "1g"]},
            '"1228m", "job.py", "1g"',
        ),
        (
            {
                "command": [
                    "sh",
                    "-c",
                    "cd /app && spark-submit -c 'a=b c' --conf spark.driver.memory=1g x.py",
                ]
            },
            "memory=1228m x",
        ),
        ({"command": ["spark-submit", "job.py"]}, '"SPARK_DRIVER_MEMORY", "value": "1228m"'),
        ({"image": "quay.io/jupyter/pyspark-notebook"}, '"SPARK_DRIVER_MEMORY", "value": "1228m"'),
        (
            {"env": [{"name": "PYSPARK_SUBMIT_ARGS", "value": "--driver-memory 1g pyspark-shell"}]},
            "memory 1228m pyspark",
        ),
    ],
)
def test_a_client_mode_driver_or_a_notebook_gets_a_larger_heap(workload, fields, text):
    found = workload(pod(container(limit="3Gi", **fields), owner="Job"))
    main = found.end(
        1, "Py4JJavaError: An error occurred\n: java.lang.OutOfMemoryError: Java heap space\n"
    ).main
    assert (text in json.dumps(main), memory(main)[1]) == (True, 3072 + 204)


def shell(script, **variables):
    return {
        "command": ["sh", "-c", script],
        "env": [{"name": key, "value": each} for key, each in variables.items()],
    }


@pytest.mark.parametrize(
    "fields",
    [
        shell("spark-submit --deploy-mode \\\n cluster --driver-memory 16g job.py"),
        shell("spark-submit --driver-memory 16g $OPTS job.py", OPTS="--deploy-mode cluster"),
        shell("spark-submit --driver-memory 16g $(cat options) job.py"),
        shell("spark-submit --driver-memory 16g job.py", DEPLOY_MODE="cluster"),
        shell("spark-submit --master yarn-cluster --driver-memory 16g job.py"),
        shell("spark-submit --properties-file f --driver-memory 16g job.py"),
        shell("pyspark --remote sc://connect --driver-memory 16g"),
        shell("kubectl exec edge -- sh -c 'spark-submit --driver-memory 16g job.py'"),
        shell("ssh edge /opt/spark/bin/spark-submit --driver-memory 16g job.py"),
        shell("cp /opt/spark/bin/spark-submit /shared"),
    ],
)
def test_a_container_whose_driver_may_run_elsewhere_is_left_alone(fields):
    assert shape(pod(container(request="512Mi", limit="1Gi", **fields))).decision.patch == ()


@pytest.mark.parametrize(
    "fields",
    [
        shell("cd /opt/pyspark && java -Xmx4g -jar a.jar --launcher /opt/spark/bin/spark-submit"),
        shell("java -Xmx4g -jar a.jar", PYSPARK_SUBMIT_ARGS="--driver-memory 1g pyspark-shell"),
        shell("spark-submit --deploy-mode $MODE --driver-memory 4g job.py", MODE="client"),
    ],
)
def test_a_container_that_names_spark_is_sized_by_the_jvm_that_it_runs(fields):
    assert shape(pod(container(limit="1Gi", **fields))).memory() == (4505, 4505)


def test_a_cap_that_is_meant_for_another_jvm_stays(workload):
    executors = "spark.executor.extraJavaOptions=-XX:MaxDirectMemorySize=4g"
    command = ["spark-submit", "--driver-memory", "1g", "--conf", executors, "job.py"]
    found = workload(pod(container(command=command, limit="2Gi"), owner="Job")).end(1, DIRECT.format(1 << 30))
    assert (found.main["command"], found.variables) == (
        command,
        {"_JAVA_OPTIONS": "-XX:MaxDirectMemorySize=1228m"},
    )


def standalone():
    main = container(image="flink:2.3", args=["taskmanager"], request="2Gi", limit="8Gi")
    main["volumeMounts"] = [{"name": "conf", "mountPath": "/opt/flink/conf"}]
    return pod(main, owner="Job", volumes=[{"name": "conf", "configMap": {"name": "unread"}}])


def test_no_guess_is_written_that_could_lower_what_cannot_be_seen(workload):
    assert workload(standalone()).end(1, METASPACE).variables == {}
    assert "-Xmx7533m" in workload(standalone()).end(1, HEAP).variables["_JAVA_OPTIONS"]
    client = container(
        command=["spark-submit", "a.py"], limit="10Gi", envFrom=[{"configMapRef": {"name": "a"}}]
    )
    assert list(workload(pod(client, owner="StatefulSet")).end(1, HEAP).variables) == ["SPARK_SUBMIT_OPTS"]


def test_a_raise_gives_way_once_an_error_tells_that_the_owner_has_set_more(workload):
    found = workload(captured_pod("flink-2.3.0-jobmanager-default"))
    assert "-Xmx614m" in found.end(163, "podshaper:OutOfMemoryError -Xmx512m").variables["_JAVA_OPTIONS"]
    assert "_JAVA_OPTIONS" not in found.end(163, "podshaper:OutOfMemoryError -Xmx1g").variables


@pytest.mark.parametrize(
    ("name", "limits"), [("pyspark-4g", [6880, 10648, 15562]), ("mem-4g", [5406, 6487, 8469])]
)
def test_an_executor_that_is_killed_again_takes_larger_steps(workload, name, limits):
    found = workload(captured_pod(f"spark-4.3.0-executor-{name}"))
    assert [memory(found.end(137, reason="OOMKilled").main)[1] for _ in limits] == limits
