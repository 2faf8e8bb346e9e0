"""An audit says what it could not judge, so that an empty list of risks is no false comfort."""

from tests.builders import NAMESPACE, container, pod
from tests.jvm.pods import SECRET, env
from tests.reports.saved import column, jvm

SAFE = jvm("safe", request="4505Mi")


def named(name, *containers, **fields):
    built = pod(*containers, **fields)
    built["metadata"] |= {"name": name, "namespace": NAMESPACE}
    return built


def test_containers_are_counted_by_what_is_known_of_them(audit):
    pods = [
        SAFE,
        named("likely", container(env=env(ACME="-Xmx1g"), limit="2Gi")),
        named("weak", container(env=env(JAVA_TOOL_OPTIONS="-Xmx1g"), limit="2Gi")),
        named("hidden", container(env=env(JAVA_OPTS=SECRET), limit="2Gi")),
        named("opaque", container(image="example/shop")),
        named("web", container(image="nginx")),
    ]
    report = audit(*pods)
    assert report["coverage"] == {
        "containers": 6,
        "jvms": {"observed": 0, "certain": 1, "overridable": 1, "likely": 1, "unknown": 1},
        "notJvms": 1,
        "unrecognised": 1,
        "notJudged": 2,
    }
    assert column(report["notJudged"], "examples") == [["hidden"], ["opaque"]]
    for output in ("table", "html"):
        assert "Not judged: 2 (1 with an unknown heap, 1 that may hide a JVM)." in audit(*pods, output=output)


def test_no_jvm_is_at_risk_is_said_only_if_all_were_judged(audit):
    assert "No JVM is at risk." in audit(SAFE, output="table")
    assert "No JVM is at risk." not in audit(SAFE, named("opaque", container()), output="table")


def test_a_heap_that_may_take_the_whole_limit_is_critical(audit):
    main = container(image="bitnami/kafka", env=env(KAFKA_HEAP_OPTS="-XX:MaxRAMPercentage=100"), limit="1Gi")
    found = audit(named("kafka", main))["findings"]
    assert column(found, "risk", "product", "certainty") == [("critical", "Kafka", "certain")]


def test_first_limits_are_listed(audit):
    (row,) = audit(SAFE, named("bare", container(heap="1g")))["firstLimits"]
    assert row["examples"] == ["bare"]
    assert "direct memory is not capped" in row["text"]


def test_a_jvm_in_ample_pod_level_memory_is_not_at_risk(audit):
    def within(size):
        return named(
            "a", container(heap="1g"), resources={"requests": {"memory": size}, "limits": {"memory": size}}
        )

    assert audit(within("8Gi"))["findings"] == []
    assert column(audit(within("1Gi"))["findings"], "risk") == ["critical"]


def test_a_saved_config_map_gives_a_heap_and_a_note(audit):
    metadata = {"name": "settings", "namespace": NAMESPACE}
    settings = {"kind": "ConfigMap", "metadata": metadata, "data": {"JAVA_OPTS": "-Xmx2g"}}
    report = audit(
        named("a", container(envFrom=[{"configMapRef": {"name": "settings"}}], limit="1Gi")), settings
    )
    assert column(report["findings"], "risk", "heap") == [("critical", 2 << 30)]
    assert any("--read-configmaps" in note for note in report["notes"])
