"""A container that had no limit gets one with room for all that its pod lets it take, or none."""

import pytest

from tests.builders import EXACT, captured, container, facts, nodes, pod, pool, shape, with_objects
from webhook.formats.history import OomRecord, OwnerSize
from webhook.kube.limitrange import MemoryRange
from webhook.kube.quota import Quota

GIB = 1 << 30
OPTS = [{"name": "JAVA_OPTS", "value": "-Xmx1g"}]
NO_LIMIT = (1408, None)


def java(*flags, **fields):
    return container(command=["java", "-Xmx1g", *flags, "App"], **fields)


def with_volume(source, mounts=1, **options):
    main = java(volumeMounts=[{"name": "v", "mountPath": f"/{each}"} for each in range(mounts)])
    return pod(main, volumes=[{"name": "v", "emptyDir": source}], **options)


@pytest.mark.parametrize(("heap", "size"), [("256m", 896), ("1g", 2432), ("4g", 5529), ("8g", 11059)])
def test_it_has_room_for_direct_memory(heap, size):
    assert shape(pod(container(heap=heap))).memory() == (size, size)


@pytest.mark.parametrize(
    ("main", "size"),
    [
        (java("-XX:MaxDirectMemorySize=128m"), 1536),
        (java("-XX:MaxDirectMemorySize=16g"), 17792),
        (java("-XX:MaxMetaspaceSize=512m"), 2944),
        (java("-XX:ReservedCodeCacheSize=1g"), 3216),
        (java("-XX:ReservedCodeCacheSize=64m"), 2432),
        (container(env=[{"name": "JAVA_OPTS", "value": "-Xmx1g -XX:MaxMetaspaceSize=512m"}]), 2944),
        (container(command=["sh", "-c", "java -Xmx1g A && java -Xmx64m -XX:MaxMetaspaceSize=512m B"]), 2944),
        (container(command=["sh", "-c", "mkdir /tmp/a; exec java -Xmx1g App"]), 2432),
        (java(f"-Dio.netty.maxDirectMemory={GIB}"), 3456),
        (container(env=OPTS, args=["--port=80"]), 2432),
        (container(env=OPTS, image="tomcat:10", command=["catalina.sh", "run"]), 2432),
        (java(limit="1Gi"), 1408),
        (java(request="3Gi"), 3072),
    ],
)
def test_it_has_room_for_what_the_flags_state(main, size):
    assert shape(pod(main)).memory() == (size, size)


@pytest.mark.parametrize(
    "main",
    [
        java("-XX:MaxDirectMemorySize=17g"),
        java("-XX:MaxMetaspaceSize=1t"),
        java("-XX:MaxDirectMemorySize=$(CAP)", env=[{"name": "CAP", "valueFrom": {"secretKeyRef": {}}}]),
        container(env=OPTS, command=["airflow", "scheduler"]),
        container(env=OPTS, args=["celery", "worker"]),
        container(env=OPTS, command=["sh", "-c", "exec ./gradlew build"]),
        container(env=OPTS, image="eclipse-temurin:21", args=["./mvnw", "verify"]),
        container(command=["sh", "-c", "python worker.py & exec java -Xmx1g App"]),
        container(env=[{"name": "JAVA_TOOL_OPTIONS", "value": "-Xmx1g"}], envFrom=[{"secretRef": {}}]),
        java(readinessProbe={"exec": {"command": ["sh", "-c", "jcmd 1 VM.uptime | grep s"]}}),
        container(command=["sh", "-c", "python train.py && exec java -Xmx1g App"]),
        java(livenessProbe={"exec": {"command": ["sh", "-c", '[ "$(echo $(nodetool status))" = UP ]']}}),
        java(livenessProbe={"exec": {"command": ["keytool", "-list"]}}),
        java(startupProbe={"exec": {"command": ["/opt/bin/check.sh"]}}),
        java(lifecycle={"preStop": {"exec": {"command": ["nodetool", "drain"]}}}),
    ],
)
def test_what_cannot_be_bounded_gets_a_request_and_no_limit(main):
    shaped = shape(pod(main))
    assert (shaped.memory(), shaped.warnings) == (NO_LIMIT, ["no-first-limit"])
    assert shape(pod(main, annotations={"podshaper.io/overhead": "1Gi"})).memory() == (2048, 2048)


def test_a_build_tool_gets_no_limit_as_it_starts_further_jvms():
    main = container(
        image="maven:3", command=["mvn", "verify"], env=[{"name": "MAVEN_OPTS", "value": "-Xmx1g"}]
    )
    assert shape(pod(main)).memory() == NO_LIMIT


def test_a_heap_that_is_not_the_commands_is_no_ground_for_a_cut():
    main = container(env=OPTS, command=["celery", "worker"], limit="8Gi")
    assert shape(pod(main), {"memory": {"allowShrink": True}}).memory() == (8192, 8192)


@pytest.mark.parametrize(
    "probe",
    [
        {"httpGet": {"port": 80}},
        {"exec": {"command": ["sh", "-c", '[ "$(curl -s localhost | jq .up)" = true ]']}},
        {"exec": {"command": ["/bin/grpc_health_probe", "-addr=:80"]}},
        {"exec": {"command": ["sh", "-c", "pgrep java && curl -f localhost || exit 1"]}},
    ],
)
def test_a_probe_that_starts_no_jvm_changes_nothing(probe):
    assert shape(pod(java(livenessProbe=probe))).memory() == (2432, 2432)


@pytest.mark.parametrize(
    ("obj", "expected"),
    [
        (with_volume({"medium": "Memory", "sizeLimit": "1Gi"}, mounts=2), (3456, 3456)),
        (with_volume({"medium": "Memory"}, mounts=0), (2432, 2432)),
        (with_volume({"sizeLimit": "1Gi"}), (2432, 2432)),
        (with_volume({"medium": "Memory", "sizeLimit": "0"}), NO_LIMIT),
    ],
)
def test_only_a_mounted_memory_volume_counts_and_only_once(obj, expected):
    assert shape(obj).memory() == expected


@pytest.mark.parametrize(
    ("sources", "env", "expected"),
    [
        ([{"configMapRef": {"name": "jvm"}}, {"configMapRef": {"name": "unseen"}}], [], NO_LIMIT),
        ([{"secretRef": {}}, {"configMapRef": {"name": "jvm"}}], [], (2432, 2432)),
        ([{"configMapRef": {"name": "jvm"}}, {"secretRef": {}, "prefix": "DB_"}], [], (2432, 2432)),
        ([{"configMapRef": {"name": "jvm"}}, {"secretRef": {}}], OPTS, (2432, 2432)),
    ],
)
def test_only_a_source_that_can_replace_the_heap_withholds_the_limit(sources, env, expected):
    settings = {"kind": "ConfigMap", "metadata": {"name": "jvm"}, "data": {"JAVA_OPTS": "-Xmx1g"}}
    known = with_objects(facts(), settings)
    assert shape(pod(container(envFrom=sources, env=env)), known=known).memory() == expected


@pytest.mark.parametrize(
    ("rule", "known"),
    [
        ({"max": "2Gi", "onExceed": "deny"}, facts()),
        ({}, facts(ranges=(MemoryRange("lr", "Pod", max=2 * GIB),))),
        ({}, facts(quotas=(Quota("q", {"requests.memory": 2 * GIB}),))),
        ({}, facts(nodes=nodes(pool(2)))),
    ],
)
def test_the_room_for_direct_memory_gives_way_to_a_ceiling(rule, known):
    shaped = shape(pod(java()), {"memory": rule, "capacity": {"action": "deny"}}, known=known)
    assert (shaped.memory(), shaped.warnings) == ((2048, 2048), [])


def test_containers_share_the_room_under_a_ceiling():
    shaped = shape(pod(java(), java(name="other")), known=facts(nodes=nodes(pool(4))))
    assert [shaped.memory(0), shaped.memory(1)] == [(2048, 2048)] * 2


def test_stated_memory_that_is_above_a_ceiling_withholds_the_limit_and_denies_nothing():
    obj = with_volume({"medium": "Memory", "sizeLimit": "2Gi"})
    assert shape(obj, {"memory": {"max": "2Gi", "onExceed": "deny"}}).memory() == NO_LIMIT


def test_a_rule_that_gives_overhead_gets_its_formula_and_a_limit_only_if_that_holds_the_rest():
    assert shape(pod(java("-XX:MaxMetaspaceSize=256m")), {"memory": EXACT}).memory() == (1408, 1408)
    assert shape(pod(java("-XX:MaxMetaspaceSize=1g")), {"memory": EXACT}).memory() == NO_LIMIT


def test_spark_keeps_its_own_formula():
    obj = captured("spark-4.3.0-executor-mem-4g")
    obj["spec"]["containers"][0]["resources"] = {}
    assert shape(obj).memory() == (4505, 4505)


def test_a_heap_grows_into_the_room_for_direct_memory_at_a_ceiling():
    known = facts(oom_history={"Job/app": {"main": OomRecord(OwnerSize(heap=1024), exhausted=1024)}})
    shaped = shape(
        pod(java(), owner="Job"), {"memory": {"max": "2Gi", "oom": {"growHeap": True}}}, known=known
    )
    assert (shaped.memory(), shaped.spec["containers"][0]["command"][1]) == ((2048, 2048), "-Xmx1228m")


def after(failure, main, rule=None, **known):
    record = OomRecord(OwnerSize(heap=1024), **failure)
    history = facts(oom_history={"Job/app": {"main": record}}, **known)
    return shape(pod(main, owner="Job"), {"memory": rule or {}}, known=history).memory()


def test_a_limit_of_ours_that_has_killed_is_taken_back():
    assert after({"killed": 2432}, java()) == (2432, None)
    assert after({"killed": 1408}, java()) == (2432, 2432)
    assert after({"killed": 1408}, java(limit="8Gi"), {"allowShrink": True}) == (8192, 8192)
    assert after({"killed": 1408}, java(limit="1Gi")) == (1408, 1408)


def test_a_pod_that_its_quota_would_refuse_without_a_limit_gets_a_larger_one():
    quotas = (Quota("q", {"limits.memory": 64 * GIB}),)
    assert after({"killed": 2432}, java(), quotas=quotas) == (2918, 2918)


def test_an_exhausted_heap_takes_the_limit_back_only_if_it_may_have_followed_it():
    assert after({"exhausted": 1024}, container(env=OPTS)) == (2432, None)
    assert after({"exhausted": 1024}, container(env=OPTS), {"max": "8Gi", "oom": {}}) == (2432, None)
    assert after({"exhausted": 1024}, java()) == (2432, 2432)


def test_a_pod_maximum_forces_a_limit_only_on_a_pod_that_has_none():
    known, main = (
        facts(ranges=(MemoryRange("lr", "Pod", max=32 * GIB),)),
        container(env=OPTS, args=["celery"]),
    )
    assert shape(pod(main, container("log", limit="128Mi")), known=known).memory() == NO_LIMIT
    assert shape(pod(main), known=known).memory() == (1408, 1408)


@pytest.mark.parametrize(("flag", "expected"), [("-Xms$(R)m", (512, 2048)), ("-Drequest=$(R)", (2048, 2048))])
def test_a_request_stays_only_if_a_size_is_made_from_it(flag, expected):
    env = [{"name": "R", "valueFrom": {"resourceFieldRef": {"resource": "requests.memory"}}}]
    assert shape(pod(java(flag, env=env, request="512Mi", limit="2Gi"))).memory() == expected
