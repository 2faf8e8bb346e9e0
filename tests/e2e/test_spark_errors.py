"""Real Spark drivers and PySpark executors that run out of memory, with their pods run as processes."""

import pytest

from testbed.controller import run_podshaper
from testbed.waiting import eventually
from tests.builders import memory, policy_text

pytestmark = [pytest.mark.spark, pytest.mark.timeout(600)]

POLICY = policy_text({"memory": {"max": "16Gi", "oom": {"growHeap": True}}})
SMALL = {"spark.driver.memory": "512m", "spark.executor.memory": "512m", "spark.executor.instances": "1"}
SMALL |= {"spark.ui.enabled": "false", "spark.kubernetes.allocation.batch.delay": "200ms"}

FILLS_THE_DRIVER = """\
from pyspark import SparkConf, SparkContext

spark = SparkContext(conf=SparkConf().setMaster("local"))
held = [spark._gateway.new_array(spark._jvm.int, (8 << 20) - 16) for _ in range(15)]
"""
FILLS_A_WORKER = """\
import time
from pyspark import SparkContext

def hold(mebibytes):
    held = b"x" * (mebibytes << 20)
    time.sleep(1)  # The limit is looked at a few times a second.
    return len(held)

SparkContext().parallelize([1400], 1).map(hold).collect()
"""


@pytest.fixture
def podshaper(api, control_plane, scope, tmp_path):
    own = api.create_namespace()
    with run_podshaper(control_plane, tmp_path / "podshaper", POLICY, namespace=own, scope=scope) as running:
        yield running


@pytest.fixture
def job(tmp_path_factory):
    """It is not in Spark's local folder, in whose place a pod has a volume."""
    return tmp_path_factory.mktemp("job") / "job.py"


@pytest.fixture
def kubelet(podshaper, spark):
    with spark.kubelet() as running:
        yield running
        print(*(running.output(each)[-3000:] for each in running.pods()), sep="\n")  # if the test failed


def outcome(kubelet, **labels):
    """Waits for the newest such pod to end, and returns its limit in MiB and its exit code."""

    def ended():
        pods = kubelet.pods(**labels)
        return pods and pods[-1]["status"]["phase"] in ("Succeeded", "Failed") and pods[-1]

    pod = eventually(ended, "the pod to end", timeout=240, interval=0.2)
    code = pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"]
    return memory(pod["spec"]["containers"][0])[1], code


def run(kubelet, start, **labels):
    """Starts a job, and returns how it goes."""
    count = len(kubelet.pods(**labels))
    start()
    eventually(lambda: len(kubelet.pods(**labels)) > count, "the pod")
    return outcome(kubelet, **labels)


def test_a_driver_whose_heap_is_full_is_found_out_by_a_hook_and_then_gets_more(
    api, namespace, kubelet, spark, job
):
    job.write_text(FILLS_THE_DRIVER)

    def submit():
        spark.submit(SMALL, f"local://{job}")

    def wait_until_the_next_has(text):
        first = kubelet.pods()[0]
        probe = {"metadata": {"name": "probe", "labels": first["metadata"]["labels"]}, "spec": first["spec"]}
        eventually(lambda: text in str(api.create_pod(namespace, probe, dry_run=True)), text)

    assert run(kubelet, submit) == (896, 1)
    wait_until_the_next_has("OnOutOfMemoryError")  # The end of its log has only the lines of its shutdown.
    assert run(kubelet, submit) == (896, 1)
    wait_until_the_next_has("spark.driver.memory=614m")
    assert run(kubelet, submit) == (998, 0)


def test_a_client_mode_submit_whose_heap_is_full_gets_more_in_its_next_run(api, namespace, kubelet, job):
    job.write_text(FILLS_THE_DRIVER)
    main = {"name": "main", "image": "etl:1", "resources": {"limits": {"memory": "1Gi"}}}
    main["command"] = ["sh", "-c", f"spark-submit --driver-memory 512m -c spark.ui.enabled=false {job}"]
    main["env"] = [{"name": "SPARK_SUBMIT_OPTS", "value": "-Dteam=etl"}]
    metadata = {"generateName": "etl-", "annotations": {"podshaper.io/workload": "etl"}}
    pod = {"metadata": metadata, "spec": {"restartPolicy": "Never", "containers": [main]}}
    assert run(kubelet, lambda: api.create_pod(namespace, pod)) == (1024, 1)
    eventually(lambda: "--driver-memory 614m" in str(api.create_pod(namespace, pod, dry_run=True)))
    assert run(kubelet, lambda: api.create_pod(namespace, pod)) == (1126, 0)


def test_a_python_worker_that_needs_three_more_overheads_has_them_after_two_kills(kubelet, spark, job):
    job.write_text(FILLS_A_WORKER)
    # The next executor is asked for only once the webhook can have heard of a kill.
    spark.submit(SMALL | {"spark.kubernetes.allocation.batch.delay": "3s"}, f"local://{job}")
    assert outcome(kubelet, **{"spark-role": "driver"})[1] == 0
    executors = kubelet.pods(**{"spark-role": "executor"})
    limits = [memory(each["spec"]["containers"][0])[1] for each in executors]
    assert list(dict.fromkeys(limits)) == [896, 1075, 2048]
