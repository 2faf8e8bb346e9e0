import json

import pytest

from tests.builders import DATA, captured, container, facts, memory, pod, shape
from webhook.kube.limitrange import MemoryRange
from webhook.kube.quantity import MIB

INDEX = json.loads((DATA / "pods" / "index.json").read_text())
DEFAULTED = {
    "kubernetes.io/limit-ranger": "LimitRanger plugin set: cpu, memory request for container main; "
    "memory limit for container main"
}


@pytest.mark.parametrize("entry", INDEX, ids=lambda entry: entry["file"])
def test_a_captured_pod_ends_with_request_equal_to_limit_and_nothing_lowered(entry):
    before = captured(entry["file"].removesuffix(".json"))
    shaped = shape(before)
    # Spark leaves an explicit MaxDirectMemorySize out of its own sum.
    direct = 1024 if "-XX:MaxDirectMemorySize=1g" in json.dumps(before) else 0
    for old, new in zip(before["spec"]["containers"], shaped.spec["containers"], strict=True):
        if old["name"] == entry["container"]:
            floor = entry["heap_plus_10pct_min384_mib"] + direct if entry["heap_env"] else 0
            assert memory(new) == (max(entry["limit_mib"], floor),) * 2
        else:
            assert new == old
    assert shaped.warnings == []


@pytest.mark.parametrize(
    ("main", "rule", "annotations", "expected"),
    [
        (container(heap="4g", limit="4Gi"), {}, {}, 4505),
        (container(heap="1g", limit="1Gi"), {}, {}, 1408),
        (container(heap="1000000000", limit="1Gi"), {}, {}, 954 + 384),
        (container(heap="100m"), {"overhead": {"factor": 0.29, "min": "0Mi"}}, {}, 129),
        (container(command=["java", "-Xmx1g", "-XX:MaxDirectMemorySize=1g", "App"]), {}, {}, 2432),
        (container(heap="1g", limit="8Gi"), {}, {}, 8192),
        (container(heap="1g", request="3Gi"), {}, {}, 3072),
        (container(heap="1g", limit="8Gi"), {"allowShrink": True}, {}, 1408),
        (container(heap="1g"), {}, {"podshaper.io/heap": "2g"}, 3456),
        (container(heap="4g"), {}, {"podshaper.io/heap": "2g"}, 5529),
        (container(heap="4g"), {}, {"podshaper.io/overhead": "100m"}, 4196),
        (container(), {}, {"podshaper.io/heap": "512m"}, 1408),
        (container(), {"heap": "2Gi"}, {}, 3456),
        (container(heap="1g"), {"heap": "2Gi"}, {}, 2432),
        (container(limit="8Gi"), {"heap": "2Gi", "allowShrink": True}, {}, 8192),
        (container(command=["java", "App"], request="1Gi", limit="3Gi"), {"allowShrink": True}, {}, 3072),
        (container(heap="1g", request="4Gi", limit="8Gi"), {}, DEFAULTED, 8192),
        (container(heap="1g", request="4Gi", limit="8Gi"), {"allowShrink": True}, DEFAULTED, 1408),
        (container(command=["java", "App"], request="4Gi", limit="8Gi"), {}, DEFAULTED, 8192),
    ],
)
def test_a_container_is_sized(main, rule, annotations, expected):
    assert shape(pod(main, annotations=annotations), {"memory": rule}).memory() == (expected, expected)


@pytest.mark.parametrize(
    ("obj", "rule", "warnings"),
    [
        (pod(container(request="1Gi", limit="2Gi")), {}, []),
        (pod(container(command=["java", "App"], request="1Gi")), {}, ["unknown-heap"]),
        (pod(container(heap="1g")), {"ifNoLimit": "skip"}, []),
        (pod(container(heap="4g")), {"max": "4Gi"}, ["above-max"]),
        (pod(container(heap="1g")), {"containers": ["other"]}, []),
        (pod(container(heap="1g", limit="-1Gi")), {}, ["unreadable"]),
        (pod(container(), annotations={"podshaper.io/heap": "512"}), {}, ["bad-annotation"]),
        (pod(container(heap="1g"), annotations={"vpaUpdates": "x"}), {}, []),
        (pod(container(heap="1g"), annotations={"internal.yunikorn.apache.org/placeholder": "true"}), {}, []),
    ],
)
def test_a_container_is_left_as_it_came(obj, rule, warnings):
    shaped = shape(obj, {"memory": rule})
    assert (shaped.pod, shaped.warnings) == (obj, warnings)


def test_a_pod_above_the_max_is_denied_where_the_policy_says_so():
    shaped = shape(pod(container(heap="4g")), {"memory": {"max": "4Gi"}}, {"memory": {"onExceed": "deny"}})
    assert "needs 4505Mi, above the max of 4096Mi" in shaped.decision.denial


def test_the_first_rule_to_give_a_field_wins():
    rules = [{"overhead": {"min": "1Gi"}}, {"overhead": {"min": "3Gi", "factor": 0.5}}]
    sizes = [
        shape(pod(container(heap=heap)), *({"memory": r} for r in rules)).memory()[0] for heap in ("1g", "4g")
    ]
    assert sizes == [2048, 6144]


def test_hints_go_to_the_main_container():
    default = {"kubectl.kubernetes.io/default-container": "b", "podshaper.io/heap": "1g"}
    shaped = shape(pod(container("a"), container("b"), annotations=default))
    assert [shaped.memory(0), shaped.memory(1)] == [(None, None), (2432, 2432)]

    executor = captured("spark-4.3.0-executor-pod-template-sidecar")
    executor["metadata"]["annotations"] = {"podshaper.io/heap": "20g"}
    shaped = shape(executor)
    assert [shaped.memory(0), shaped.memory(1)] == [memory(executor["spec"]["containers"][0]), (22528, 22528)]


def test_init_containers_and_the_pod_level_total_are_sized_too():
    inits = [container("side", heap="512m", restartPolicy="Always"), container("migrate", heap="1g")]
    level = {"requests": {"memory": "1Gi"}, "limits": {"memory": "2Gi"}}
    shaped = shape(pod(container(heap="4g"), initContainers=inits, resources=level))
    assert [shaped.memory(index, "initContainers")[0] for index in (0, 1)] == [896, 1408]
    assert memory(shaped.spec) == (4505 + 896, 4505 + 896)


def test_a_value_that_differs_from_the_limit_range_default_is_the_owners():
    known = facts(ranges=(MemoryRange("lr", "Container", default_request=MIB, default_limit=MIB),))
    obj = pod(container(heap="1g", request="4Gi", limit="8Gi"), annotations=DEFAULTED)
    assert shape(obj, known=known).memory() == (8192, 8192)


def test_a_size_changed_after_shaping_is_the_owners():
    shaped = shape(pod(container(heap="1g"))).pod
    shaped["spec"]["containers"][0]["resources"]["limits"]["memory"] = "3Gi"
    assert shape(shaped).memory() == (3072, 3072)


def test_shrinking_spark_draws_a_warning():
    shaped = shape(captured("spark-4.3.0-executor-offheap-2g"), {"memory": {"allowShrink": True}})
    assert (shaped.memory(), shaped.warnings) == ((4505, 4505), ["shrunk"])


def test_flink_never_shrinks_below_its_process_size():
    shaped = shape(captured("flink-2.3.0-taskmanager-limit-factor-1.5"), {"memory": {"allowShrink": True}})
    assert shaped.memory() == (4096, 4096)


def test_kafka_without_a_limit_draws_a_warning():
    kafka = container(env=[{"name": "KAFKA_HEAP_OPTS", "value": "-Xmx1g"}])
    assert shape(pod(kafka)).warnings == ["small-overhead"]
    assert shape(pod(kafka), {"memory": {"overhead": {"min": "1Gi"}}}).warnings == []


def test_a_changed_pod_records_its_rules_and_what_it_came_with():
    annotations = shape(captured("spark-2.3.0-executor-mem-4g")).annotations
    assert annotations["podshaper.io/rules"] == "rule-0"
    assert len(annotations["podshaper.io/policy"]) == 12
    assert json.loads(annotations["podshaper.io/memory"]) == {
        "version": 1,
        "containers": {"executor": {"request": "4096Mi", "limit": "4505Mi", "set": "4505Mi"}},
    }
