"""Sizes for heaps that are likely or a percentage, for products with needs of their own, and headroom."""

import msgspec
import pytest

from tests.builders import EXACT, container, facts, memory, nodes, pod, policy, pool, shape
from tests.jvm.pods import env
from webhook.formats.history import OomRecord, OwnerSize
from webhook.kube.pod import Pod
from webhook.kube.resources import Amounts
from webhook.shaping.original import original_pod

LIKELY = {"env": env(ACME_TUNING="-Xmx1g")}
SHRINKS = {"memory": {"allowShrink": True}}


def kafka(heap="4g", **sizes):
    return container(image="apache/kafka:4.0.0", env=env(KAFKA_HEAP_OPTS=f"-Xmx{heap}"), **sizes)


def notes(shaped, reason):
    return [note for note in shaped.decision.notes if note.reason == reason]


@pytest.mark.parametrize(
    ("sizes", "rule", "expected", "warnings"),
    [
        ({"limit": "512Mi"}, {}, (1408, 1408), []),
        ({"limit": "4Gi"}, {"allowShrink": True}, (4096, 4096), []),
        ({"request": "256Mi"}, {}, (256, None), ["unknown-heap"]),
        ({"limit": "512Mi"}, {"max": "1Gi", "onExceed": "deny"}, (512, 512), []),
    ],
)
def test_a_likely_heap_only_raises_a_limit(sizes, rule, expected, warnings):
    shaped = shape(pod(container(**LIKELY, **sizes)), {"memory": rule})
    assert (shaped.memory(), shaped.warnings, shaped.decision.denial) == (expected, warnings, "")


@pytest.mark.parametrize(
    ("percent", "limit", "warnings"),
    [(100, 8192, ["small-overhead"]), (75, 1024, ["small-overhead"]), (75, 2048, []), (25, 300, [])],
)
def test_a_percentage_that_leaves_too_little_is_warned_of_and_its_limit_stands(percent, limit, warnings):
    main = container(command=["java", f"-XX:MaxRAMPercentage={percent}", "App"], limit=f"{limit}Mi")
    shaped = shape(pod(main))
    assert (shaped.memory(), shaped.warnings) == ((limit, limit), warnings)
    (need,) = shaped.decision.demands
    assert (need.need > limit << 20) == bool(warnings)


def test_direct_memory_counts_beside_a_small_percentage():
    command = ["java", "-XX:MaxRAMPercentage=25", "-XX:MaxDirectMemorySize=4g", "App"]
    assert shape(pod(container(command=command, limit="2Gi"))).warnings == ["small-overhead"]


def test_a_products_overhead_applies_where_no_rule_gives_one():
    search = container(image="elasticsearch:8.15.0", env=env(ES_JAVA_OPTS="-Xmx4g"), limit="4Gi")
    assert shape(pod(search)).memory() == (8192, 8192)
    assert shape(pod(search), {"memory": {"overhead": {"min": "1Gi"}}}).memory() == (5120, 5120)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"BPL_JVM_THREAD_COUNT": "50"}, 400 + 10 + 240 + 50 + 180),
        ({"BPL_JVM_LOADED_CLASS_COUNT": "10000"}, 400 + 10 + 240 + 250 + 69),
        ({"BPL_JVM_THREAD_COUNT": "50", "BPL_JVM_HEAD_ROOM": "20"}, 1100),
        (
            {"BPL_JVM_THREAD_COUNT": "100", "JAVA_OPTS": "-Xss2m -XX:MaxMetaspaceSize=64m"},
            400 + 10 + 240 + 200 + 64,
        ),
    ],
)
def test_paketos_calculator_accepts_the_size_whatever_the_rule_says(variables, expected):
    main = container(env=env(JAVA_TOOL_OPTIONS="-Xmx400M", **variables), limit="512Mi")
    for rule in ({}, {"allowShrink": True, "overhead": {"min": "1Mi"}}):
        assert shape(pod(main), {"memory": rule}).memory() == (expected, expected)


def test_a_product_with_data_off_the_heap_gets_no_first_limit_unless_someone_chose_its_overhead():
    shaped = shape(pod(kafka()))
    assert (shaped.memory(), shaped.warnings) == ((4096 + 1351, None), ["small-overhead"])
    arrived = original_pod(msgspec.convert(shaped.pod, Pod), policy(), facts())
    assert Amounts.of(arrived.containers[0].resources) == Amounts(0, 0)
    for chosen in (
        shape(pod(kafka(), annotations={"podshaper.io/overhead": "4Gi"})),
        shape(pod(kafka()), {"memory": {"overhead": {"factor": 1}}}),
    ):
        assert (chosen.memory(), chosen.warnings) == ((8192, 8192), [])


def test_such_a_product_is_warned_of_when_its_limit_is_replaced_but_not_when_it_stands():
    assert shape(pod(kafka(limit="1Gi"))).warnings == ["small-overhead"]
    assert shape(pod(kafka(limit="6Gi"))).warnings == []


def test_a_cut_names_the_page_cache_and_the_rule_that_allowed_it():
    rules = {"name": "kafka", "memory": {"overhead": {"min": "1Gi"}}}, {"name": "cut-waste"} | SHRINKS
    shaped = shape(pod(kafka(limit="32Gi")), *rules)
    (warning,), (change,) = shaped.decision.warnings, notes(shaped, "memory")
    assert shaped.memory() == (5120, 5120)
    assert "page cache" in warning.text
    assert (warning.rule, change.rule) == ("cut-waste", "cut-waste")


@pytest.mark.parametrize(
    ("main", "section"),
    [
        (container(heap="1g"), {"overhead": {"min": "1Gi"}}),
        (container(heap="1g"), {"overhead": {"factor": 2}}),
        (container(heap="1g"), {"headroom": 0.1}),
        (container(), {"heap": "1g"}),
    ],
)
def test_a_change_names_the_rule_whose_value_decided_it(main, section):
    shaped = shape(pod(main), {"memory": {}}, {"name": "decisive", "memory": section})
    assert [note.rule for note in notes(shaped, "memory")] == ["decisive"]


def test_a_first_limit_says_that_direct_memory_is_not_capped():
    capped = container(command=["java", "-Xmx1g", "-XX:MaxDirectMemorySize=1g", "App"])
    mains = container(heap="1g"), container(heap="1g", limit="1Gi"), capped
    assert [len(notes(shape(pod(main)), "first-limit")) for main in mains] == [1, 0, 0]


def test_pod_level_memory_is_the_owners():
    level = {"requests": {"memory": "8Gi"}, "limits": {"memory": "8Gi"}}
    shaped = shape(pod(container(heap="1g"), resources=level))
    assert (shaped.memory(), memory(shaped.spec)) == ((1408, None), (8192, 8192))
    assert shape(pod(container(heap="1g"), resources=level), SHRINKS).memory() == (1408, 1408)


@pytest.mark.parametrize(
    ("main", "expected"),
    [
        (container(), 1408),
        (container(image="nginx:1.27"), None),
        (container(command=["python3", "app.py"]), None),
        (container(command=["sh", "-c", "echo hello; exec sleep 60"]), None),
        (container(command=["sh", "-c", "echo hello; exec /opt/start"]), 1408),
    ],
)
def test_a_rules_heap_is_not_assumed_for_what_is_plainly_no_jvm(main, expected):
    for named in ({}, {"containers": ["main"]}):
        assert shape(pod(main), {"memory": {"heap": "1g"} | EXACT | named}).memory() == (expected, expected)


@pytest.mark.parametrize(
    ("main", "rule", "expected"),
    [
        (container(heap="1g"), {}, 1408 + 704),
        (container(heap="1g", limit="2Gi"), {}, 3072),
        (container(command=["java", "App"], limit="2Gi"), {}, 3072),
        (container(**LIKELY, limit="2Gi"), {}, 3072),
        (container(heap="1g"), {"max": "2Gi", "onExceed": "deny"}, 2048),
    ],
)
def test_headroom_is_added_once_and_up_to_the_max(main, rule, expected):
    assert shape(pod(main), {"memory": {"headroom": 0.5} | EXACT | rule}).memory() == (expected, expected)


def test_headroom_never_makes_a_pod_too_large_for_the_nodes():
    shaped = shape(pod(container(heap="1g")), {"memory": {"headroom": 2}}, known=facts(nodes=nodes(pool(2))))
    assert shaped.memory() == (2048, 2048)


def test_a_record_from_when_the_heap_was_unknown_still_holds():
    known = facts(oom_history={"StatefulSet/app": {"main": OomRecord(OwnerSize(limit=2048), killed=2048)}})
    main = container(heap="1g", limit="2Gi")
    shaped = shape(pod(main, owner="StatefulSet"), {"memory": {"max": "8Gi", "oom": {}}}, known=known)
    assert shaped.memory() == (2457, 2457)
    assert shaped.decision.demands[0].basis == OwnerSize(limit=2048)


@pytest.mark.parametrize(
    "image", ["quay.io/strimzi/kafka:0.45.0-kafka-3.9.0", "bitnami/kafka", "example/kafka"]
)
def test_every_kafka_is_warned_of_when_it_is_shrunk(image):
    main = container(image=image, env=env(KAFKA_HEAP_OPTS="-Xms4g -Xmx4g"), limit="32Gi")
    assert shape(pod(main), SHRINKS).warnings == ["shrunk"]
