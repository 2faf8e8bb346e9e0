import pytest

from webhook.engines.podnames import PodNames, form_of, run_in
from webhook.kube.pod import Metadata, Owner

LONG = "a-deployment-whose-name-goes-on-for-a-very-long-while"
HASH = {"pod-template-hash": "5d9c7b8f6d"}
SEEN = {
    "web": ("web-5d9c7b8f6d-x2x4z", Owner("ReplicaSet", "web-5d9c7b8f6d"), HASH),
    "web-api": ("web-api-5d9c7b8f6d-x2x4z", Owner("ReplicaSet", "web-api-5d9c7b8f6d"), HASH),
    "long": (f"{LONG}-5d9cx2x4z", Owner("ReplicaSet", f"{LONG}-5d9c7b8f6d"), HASH),
    "db": ("db-0", Owner("StatefulSet", "db"), {}),
    "agent": ("agent-x2x4z", Owner("DaemonSet", "agent"), {}),
    "report": ("report-29968560-x2x4z", Owner("Job", "report-29968560"), {}),
    "import": ("import-20261225-x2x4z", Owner("Job", "import-20261225"), {}),
    "executor": ("etl-8f0b6de9d96b4966-exec-1", None, {"spark-role": "executor"}),
    "driver": ("etl-8f0b6de9d96b4966-driver", None, {"spark-role": "driver"}),
    "flink": (
        "demo-taskmanager-1-1",
        Owner("Deployment", "demo"),
        {"type": "flink-native-kubernetes", "component": "taskmanager"},
    ),
}


@pytest.fixture
def names():
    index = PodNames()
    for workload, (name, owner, labels) in SEEN.items():
        metadata = Metadata(name, labels=labels, owner_references=(owner,) if owner else ())
        index.add(form_of(metadata, ["dates"]), workload)
    return index


@pytest.mark.parametrize(
    ("name", "workload"),
    [
        ("web-7c8d9f5b4-qwrtz", "web"),
        ("web-api-7c8d9f5b4-qwrtz", "web-api"),
        ("web-worker-7c8d9f5b4-qwrtz", None),
        ("web-worker-qwrtz", None),
        ("web-29968560-qwrtz", None),
        (f"{LONG}-7c8dqwrtz", "long"),
        ("db-12", "db"),
        ("db-backup-0", None),
        ("agent-qwrtz", "agent"),
        ("agent-debug", None),
        ("report-29970000-qwrtz", "report"),
        ("import-20261101-qwrtz", "import"),
        ("etl-0123456789abcdef-exec-40", "executor"),
        ("etl-large-0123456789abcdef-exec-40", None),
        ("etl-0123456789abcdef-driver", "driver"),
        ("demo-taskmanager-3-17", "flink"),
    ],
)
def test_a_past_pod_is_told_by_its_name(names, name, workload):
    assert names.workload_of(name) == workload


def test_a_name_that_fits_two_workloads_goes_to_neither(names):
    names.add(
        form_of(Metadata("etl-exec-3", labels={"spark-role": "executor"}), ["dates"]), "another profile"
    )
    assert names.workload_of("etl-0123456789abcdef-exec-40") is None


def test_the_pods_of_one_run_count_as_one():
    names = ["etl-0123456789abcdef-exec-1", "etl-0123456789abcdef-exec-2", "etl-fedcba9876543210-exec-1"]
    names += ["report-29968560-x2x4z", "report-29968560-qwrtz", "report-29968561-qwrtz"]
    assert len(set(map(run_in, names))) == 4
