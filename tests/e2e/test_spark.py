"""Pods made by real spark-submit."""

import pytest

from testbed.controller import pod_path, run_podshaper, terminate
from testbed.pods import captured_pod, memory_of
from testbed.sparkruns import ROWS, run_sort
from testbed.waiting import eventually
from tests.builders import policy_text
from webhook.formats import contract
from webhook.formats.sizes import MeasuredEntry, read_sizes

pytestmark = pytest.mark.spark

# Spark 4 sets request = limit itself, so only an overhead above its own shows that sizing took place.
POLICY = """
apiVersion: podshaper.io/v1
kind: Policy
rules:
  - name: drivers
    match:
      selector:
        matchLabels: {spark-role: driver}
    memory: {}
    placement:
      nodeSelector: {pool: on-demand}
  - name: executors
    match:
      selector:
        matchLabels: {spark-role: executor}
    memory:
      overhead: {factor: 0.5}
    placement:
      tolerations: [{key: spot, operator: Exists}]
      nodeSelector: {pool: spot}
"""
LEARNING = """
apiVersion: podshaper.io/v1
kind: Policy
rules:
  - name: learn
    memory: {max: 16Gi, oom: {}}
"""


def test_the_driver_is_placed_and_keeps_the_size_that_spark_gave_it(spark, serve):
    serve(POLICY)
    driver = spark.driver({"spark.driver.memory": "4g"})
    assert memory_of(driver) == ("4505Mi", "4505Mi")
    assert driver["spec"]["nodeSelector"] == {"pool": "on-demand"}


def test_executors_are_sized_and_placed(spark, serve):
    serve(POLICY)
    executors = spark.executors(2, {"spark.executor.memory": "4g"})
    assert [memory_of(executor) for executor in executors] == [("6Gi", "6Gi")] * 2
    for executor in executors:
        assert executor["spec"]["nodeSelector"] == {"pool": "spot"}
        assert {"key": "spot", "operator": "Exists"} in executor["spec"]["tolerations"]


def test_killed_executors_are_followed_by_larger_ones_in_this_run_and_the_next(
    api, control_plane, namespace, scope, spark, tmp_path
):
    conf = {"spark.executor.memory": "4g"}

    def executors(driver, *, besides=()):
        known = {pod_path(each) for each in besides}

        def new():
            return [each for each in api.pods(namespace) if pod_path(each) not in known]

        driver.wait_until(lambda: len(new()) >= 2, "two new executors")
        return new()

    def is_raised():
        probe = api.create_pod(namespace, captured_pod("spark-4.3.0-executor-mem-4g"), dry_run=True)
        return memory_of(probe) == ("5406Mi", "5406Mi")

    def sizes_in_a_new_run(app):
        for each in api.pods(namespace):
            api.delete(pod_path(each))
        return {memory_of(each) for each in spark.executors(2, conf | {"spark.app.name": app})}

    own = api.create_namespace()
    with run_podshaper(control_plane, tmp_path / "podshaper", LEARNING, namespace=own, scope=scope):
        with spark.running(2, conf) as driver:
            first = executors(driver)
            assert {memory_of(each) for each in first} == {("4505Mi", "4505Mi")}
            with driver.paused():  # or Spark may replace them before the webhook has heard of the kills
                for each in first:
                    terminate(api, each)
                eventually(is_raised, "the webhook to hear of the kills")
            assert {memory_of(each) for each in executors(driver, besides=first)} == {("5406Mi", "5406Mi")}
        assert sizes_in_a_new_run("etl") == {("5406Mi", "5406Mi")}
        assert sizes_in_a_new_run("another") == {("4505Mi", "4505Mi")}


@pytest.mark.timeout(1500)
def test_an_oversized_job_shrinks_run_by_run_and_recovers_when_its_data_triples(
    api, control_plane, namespace, scope, tmp_path
):
    policy = policy_text(
        {"memory": {"max": "16Gi", "measure": {"apply": "both", "maxCut": 0.4}}, "cpu": {"measure": {}}}
    )

    def run_until(is_reached, most, rows):
        runs = [run_sort(control_plane, namespace, tmp_path, rows=rows, tasks=2)]
        while not is_reached(runs[-1]):
            assert len(runs) < most, runs
            runs.append(run_sort(control_plane, namespace, tmp_path, rows=rows, tasks=2))
        return runs

    with run_podshaper(
        control_plane, tmp_path / "podshaper", policy, namespace=api.create_namespace(), scope=scope
    ):
        runs = run_until(lambda run: run.limit < 0.45 * 4505, 10, ROWS)
        assert [(run.heap, run.limit) for run in runs[:5]] == [(4096, 4505)] * 5
        assert {(run.failed_tasks, run.spilled_bytes) for run in runs} == {(0, 0)}
        stored = api.get(f"/api/v1/namespaces/{namespace}/configmaps/{contract.SIZES}")["data"]
        (cpu,) = (
            each.evidence
            for each in read_sizes(stored, MeasuredEntry)[0]
            if each.is_of_cpu and "executor" in each.workload
        )
        assert (300 < cpu.cpu <= 1000, cpu.runs >= 5, cpu.seconds > 0) == (True, True, True), cpu
        first, *_, last = run_until(lambda run: not run.spilled_bytes, 4, 3 * ROWS)
        assert last.heap > first.heap
