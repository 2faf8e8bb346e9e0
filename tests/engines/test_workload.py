import msgspec
import pytest

from tests.builders import captured
from webhook.engines.workload import workload_of
from webhook.kube.pod import Metadata

STAMPS = ("20261225", "12252026", "30122026", "2026122503", "1798231234")
SCHEDULED_RUN = {
    "spark-role": "driver",
    "spark-app-name": "nightly-1798231234567890123",
    "sparkoperator.k8s.io/scheduled-app-name": "nightly",
}


def owned(kind, name, **labels):
    return {"ownerReferences": [{"kind": kind, "name": name}], "labels": labels}


@pytest.mark.parametrize(
    ("metadata", "workload"),
    [
        (captured("spark-2.3.0-executor-mem-4g")["metadata"], "spark/etl/executor/0"),
        (captured("spark-4.3.0-executor-mem-4g")["metadata"], "spark/etl/executor/0"),
        (captured("spark-4.3.0-driver-mem-4g")["metadata"], "spark/etl/driver"),
        (captured("flink-2.3.0-taskmanager-default")["metadata"], "flink/demo/taskmanager"),
        (owned("ReplicaSet", "web-5d9c7", **{"pod-template-hash": "5d9c7"}), "Deployment/web"),
        (owned("ReplicaSet", "web-5d9c7"), "ReplicaSet/web-5d9c7"),
        (owned("Job", "report-29345678"), "CronJob/report"),
        *((owned("Job", f"report-{stamp}"), f"Job/report-{stamp}") for stamp in STAMPS),
        ({"labels": SCHEDULED_RUN}, "spark/nightly/driver"),
        (owned("Job", "migrate-2"), "Job/migrate-2"),
        (owned("StatefulSet", "kafka") | {"annotations": {"podshaper.io/workload": "bus"}}, "named/bus"),
        ({"name": "alone"}, None),
    ],
)
def test_a_workload_outlives_its_pods_and_runs(metadata, workload):
    assert workload_of(msgspec.convert(metadata, Metadata)) == workload


@pytest.mark.parametrize(
    ("metadata", "workload"),
    [
        ({"labels": SCHEDULED_RUN | {"task": "load", "dag": "sales-20261225"}}, "spark/sales/driver"),
        ({"labels": SCHEDULED_RUN | {"task": "load", "dag": ""}}, "spark/load/driver"),
        (
            {"labels": {"dag": "sales"}, "annotations": {"podshaper.io/workload": "q-202612"}},
            "named/q-202612",
        ),
        (owned("Job", "report-20261225", dag="sales"), "named/sales"),
        (owned("Job", "report-20261225"), "Job/report"),
        ({"labels": {"type": "flink-native-kubernetes", "app": "a-20261225", "component": "c"}}, "flink/a/c"),
        (owned("ReplicaSet", "t-100234-5d9c7", **{"pod-template-hash": "5d9c7"}), "Deployment/t-100234"),
        (owned("StatefulSet", "shard-2024-01"), "StatefulSet/shard-2024-01"),
        (owned("DaemonSet", "gateway-https"), "DaemonSet/gateway-https"),
        (owned("Job", "sync-mssql-29345678"), "CronJob/sync-mssql"),
        ({"name": "report-20261225"}, "Pod/report"),
        ({"generateName": "report-"}, "Pod/report"),
        ({"generateName": "report-", "name": "report-x7k2p"}, "Pod/report"),
        ({"name": "alone"}, None),
    ],
)
def test_a_rule_says_which_label_names_a_workload_and_what_to_ignore(metadata, workload):
    assert workload_of(msgspec.convert(metadata, Metadata), ["dag", "task"], ["dates", "ids"]) == workload


@pytest.mark.parametrize(
    ("role", "sparks_name", "workload"),
    [("driver", "spark", "spark/etl/driver"), ("executor", "name-in-code", "spark/etl/executor/0")],
)
def test_the_apps_of_apaches_operator_go_by_their_objects_names(role, sparks_name, workload):
    labels = {"spark-role": role, "spark-app-name": sparks_name, "spark.operator/spark-app-name": "etl"}
    assert workload_of(Metadata(labels=labels)) == workload
    assert workload_of(Metadata(labels=labels), ["spark-app-name"]) == workload.replace("etl", sparks_name)


def test_a_name_is_of_bounded_length():
    assert len(workload_of(Metadata(annotations={"podshaper.io/workload": "x" * 9999}))) == 200
