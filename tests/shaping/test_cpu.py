"""What a pod gets of a stored CPU request, and of `processors`."""

import json

import msgspec
import pytest
from msgspec.structs import replace

from tests.builders import container, facts, nodes, pod, policy, pool, shape, shape_once, with_objects
from tests.measuring import Measured, request_entry, service, with_request, with_sizes
from tests.shaping.test_batch import GANG, GROUPS, batch, executor, spark
from tests.shaping.test_room import Webhook, quota
from tests.shaping.test_task_groups import OPERATORS, operators_driver
from webhook.engines.workload import workload_of
from webhook.formats import contract
from webhook.formats.digest import FreeRoom, Vacancy
from webhook.formats.sizes import write_sizes
from webhook.jvm import Jvm
from webhook.jvm.processors import count_of
from webhook.kube.pod import Container, Pod
from webhook.policy import PolicyError
from webhook.shaping.observed import settings_hash
from webhook.shaping.original import original_pod

BOTH = {"cpu": {"measure": {"apply": "both"}}}
TELLS = {"cpu": {"processors": True}}
CUT = with_request(2000, 500)


def jvm(*cpu, others=(), annotations=None, **fields):
    main = container(heap="1g", cpu=cpu, **{"image": "temurin:21"} | fields)
    return pod(main, *others, owner="StatefulSet", annotations=annotations)


def variables(shaped):
    return {each["name"]: each["value"] for each in shaped.spec["containers"][0].get("env", ())}


def scaler(**spec):
    target = {"scaleTargetRef": {"kind": "StatefulSet", "name": "app"}}
    return {"kind": "HorizontalPodAutoscaler", "metadata": {"name": "app"}, "spec": target | spec}


def metric(name, **target):
    return {"metrics": [{"resource": {"name": name, "target": target}}]}


def limit_range(scope="Container", **bounds):
    item = {"type": scope} | {key: {"cpu": each} for key, each in bounds.items()}
    return {"kind": "LimitRange", "metadata": {"name": "r"}, "spec": {"limits": [item]}}


def test_only_the_request_moves_and_the_pod_can_be_told_back():
    obj = jvm("2", "4")
    shaped = shape(obj, BOTH, known=CUT)
    assert shaped.spec["containers"][0] == jvm("500m", "4")["spec"]["containers"][0]
    assert json.loads(shaped.annotations[contract.CPU])["containers"] == {
        "main": {"request": 2000, "set": 500}
    }
    assert (
        original_pod(msgspec.convert(shaped.pod, Pod), policy(BOTH), CUT).spec
        == msgspec.convert(obj, Pod).spec
    )


@pytest.mark.parametrize("memory", [{}, {"memory": {}}])
@pytest.mark.parametrize("resources", [None, {}, {"limits": {"memory": "2Gi"}}])
def test_a_first_request_is_added_whatever_the_container_has(memory, resources):
    obj = jvm(resources=resources)
    if resources is None:
        del obj["spec"]["containers"][0]["resources"]
    shaped = shape(obj, BOTH | memory, known=with_request(0, 500))
    assert (shaped.cpu(), bool(shaped.memory()[0])) == ((500, 0), bool(memory))


@pytest.mark.parametrize(
    "rule", [{"memory": {"measure": {"apply": "both"}}}, {"cpu": {}}, {"cpu": {"measure": {"apply": "up"}}}]
)
def test_nothing_is_cut_unless_a_rule_asks(rule):
    assert shape(jvm("2"), rule, known=CUT).cpu() == (2000, 0)


def test_an_audit_rule_only_records_the_cut():
    shaped = shape(jvm("2"), BOTH | {"mode": "audit"}, known=CUT)
    assert shaped.cpu() == (2000, 0)
    assert "gets a CPU request of 500m (had 2)" in shaped.annotations[contract.AUDIT]


def test_only_jvms_are_sized_unless_a_rule_names_the_containers():
    obj = jvm("2", others=[container("proxy", cpu=["2"])])
    entries = request_entry(2000, 500), request_entry(2000, 300, name="proxy")
    known = with_sizes(write_sizes(entries)[0])
    for rule, expected in (
        (BOTH, [500, 2000]),
        ({"cpu": BOTH["cpu"] | {"containers": ["proxy"]}}, [2000, 300]),
        (BOTH | {"memory": {"containers": ["proxy"]}}, [2000, 300]),
    ):
        shaped = shape(obj, rule, known=known)
        assert [shaped.cpu(index)[0] for index in (0, 1)] == expected


READS = [{"name": "THREADS", "valueFrom": {"resourceFieldRef": {"resource": "requests.cpu"}}}]


@pytest.mark.parametrize(
    ("obj", "rule", "objects", "why"),
    [
        (jvm("2", "2", request="2Gi", limit="2Gi"), {}, [], "Guaranteed"),
        (jvm("2", "2", request="1Gi", limit="2Gi"), {"memory": {}}, [], "Guaranteed"),
        (jvm("2", "2"), {"memory": {}}, [], "Guaranteed"),
        (jvm("2", "2", request="1Gi", limit="2Gi"), {}, [], ""),
        (jvm("2", "2", request="2Gi", limit="2Gi", others=[container("proxy")]), {}, [], ""),
        (jvm("2"), {}, [scaler()], "HorizontalPodAutoscaler"),
        (jvm("2"), {}, [scaler(**metric("cpu", averageUtilization=80))], "HorizontalPodAutoscaler"),
        (jvm("2"), {}, [scaler(**metric("cpu", averageValue="1"))], ""),
        (jvm("2"), {}, [scaler(**metric("memory", averageUtilization=80))], ""),
        (jvm("2", annotations={contract.VPA: ""}), {}, [], "Vertical"),
        (jvm("2", env=READS), {}, [], "a variable"),
        (
            jvm("2") | {"spec": jvm("2")["spec"] | {"resources": {"limits": {"cpu": "4"}}}},
            {},
            [],
            "of its own",
        ),
    ],
)
def test_a_request_that_something_goes_by_stays(obj, rule, objects, why):
    shaped = shape(obj, BOTH | rule, known=with_request(2000, 500, with_objects(facts(), *objects)))
    assert shaped.cpu()[0] == (2000 if why else 500)
    assert any(why in each.text for each in shaped.decision.notes if each.reason == "cpu-measured")


@pytest.mark.parametrize(
    ("cpu", "stored", "bounds", "expected"),
    [
        (["2", "4"], 9000, None, 4000),
        (["2"], 1 << 29, None, 16_000),
        (["2"], 1, None, 100),
        (["2"], 500, limit_range(min="700m"), 700),
        (["2", "4"], 500, limit_range(maxLimitRequestRatio="4"), 1001),
        (["2"], 500, limit_range("Pod", min="1"), 2000),
    ],
)
def test_a_stored_request_is_kept_within_what_the_pod_may_have(cpu, stored, bounds, expected):
    known = with_request(2000, stored, with_objects(facts(), *filter(None, [bounds])))
    assert shape(jvm(*cpu), BOTH, known=known).cpu()[0] == expected


def on_nodes(free, cores=8):
    room = FreeRoom((Vacancy(((16_000, free),), 16_000),))
    return replace(facts(nodes=nodes(pool(16, cpu=cores))), free_room=room)


@pytest.mark.parametrize(
    ("known", "expected"),
    [
        (quota("0", "20", "requests.cpu"), 6000),
        (quota("12", "20", "requests.cpu"), 4000),
        (quota("17", "20", "requests.cpu"), 2000),
        (quota("0", "5", "cpu"), 3000),
        (on_nodes(8000), 6000),
        (on_nodes(5000), 3000),
        (on_nodes(1000), 2000),
        (replace(on_nodes(0, cores=4), free_room=None), 4000),
    ],
)
def test_a_raise_takes_only_what_leaves_room_for_one_more_pod(known, expected):
    shaped = shape(jvm("2"), BOTH, known=with_request(2000, 6000, known))
    assert (shaped.cpu()[0], shaped.warnings) == (expected, ["cpu-ceiling"] * (expected < 6000))


@pytest.mark.parametrize("known", [quota("0", "20", "requests.cpu"), on_nodes(16_000, cores=16)])
def test_a_burst_of_raises_counts_its_own_grants(known):
    webhook, known = Webhook(rule=BOTH), with_request(2000, 6000, known)
    assert [2000 + webhook.admit(jvm("2"), known).added_cpu for _ in range(3)][::2] in (
        [6000, 4000],
        [6000, 2000],
    )


def test_a_first_request_does_not_bring_a_pod_under_a_quota_that_refuses_it():
    known = with_request(0, 500, quota("1", "1", "pods", scopes=["NotBestEffort"]))
    assert shape(jvm(), BOTH, known=known).cpu() == (0, 0)


@pytest.mark.parametrize(("rule", "expected"), [(BOTH, 3000), ({"metadata": {"labels": {"a": "b"}}}, 2000)])
def test_a_limit_from_a_later_webhook_takes_back_a_raise_and_the_count(rule, expected):
    known = with_request(2000, 6000)
    first = shape(jvm("2"), BOTH, TELLS, known=known)
    first.spec["containers"][0]["resources"]["limits"] = {"cpu": "3"}
    second = shape(first.pod, rule, known=known)
    assert (second.cpu(), variables(second)) == ((expected, 3000), {})


@pytest.mark.parametrize(
    ("limit", "memory", "expected"),
    [("500m", "2Gi", (2000, 2000)), ("500m", None, (500, 2000)), ("1", None, (500, 1000))],
)
def test_a_later_limit_under_the_owners_request_moves_only_if_it_is_a_copy_of_the_cut(
    limit, memory, expected
):
    first = shape(jvm("2", request=memory, limit=memory), BOTH, known=CUT)
    first.spec["containers"][0]["resources"].setdefault("limits", {})["cpu"] = limit
    assert shape(first.pod, BOTH, known=CUT).cpu() == expected


def test_a_request_from_a_later_webhook_counts_as_the_owners():
    first = shape(jvm("2"), BOTH, known=CUT)
    first.spec["containers"][0]["resources"]["requests"]["cpu"] = "3"
    assert shape(first.pod, BOTH, known=CUT).cpu() == (3000, 0)


OWN = [{"name": "JAVA_TOOL_OPTIONS", "value": "-Da=b"}]
SECRET = {"secretRef": {"name": "app"}}
OURS = "-Dpodshaper.counts=request -XX:ActiveProcessorCount="


@pytest.mark.parametrize(
    ("obj", "expected"),
    [
        (jvm("2500m"), {"_JAVA_OPTIONS": f"{OURS}3"}),
        (jvm("500m"), {"_JAVA_OPTIONS": f"{OURS}2"}),
        (jvm("500m", image="openjdk:8"), {"_JAVA_OPTIONS": f"{OURS}1"}),
        (jvm("4", env=OWN), {"JAVA_TOOL_OPTIONS": f"-Da=b {OURS}4"}),
        (jvm("1", image="openjdk:8"), {"_JAVA_OPTIONS": f"{OURS}2"}),
        (jvm("4", args=["-XX:ActiveProcessorCount=-1"]), {"_JAVA_OPTIONS": f"{OURS}4"}),
        (jvm("4", envFrom=[SECRET | {"prefix": "DB_"}]), {"_JAVA_OPTIONS": f"{OURS}4"}),
        (jvm("4", envFrom=[SECRET], env=OWN), {"JAVA_TOOL_OPTIONS": f"-Da=b {OURS}4"}),
        (jvm("4", envFrom=[SECRET]), {}),
        (jvm("4", args=["-XX:ActiveProcessorCount=$(CORES)"]), {}),
        *((jvm("4", image=image), {}) for image in ("openjdk:7-jre", "openjdk:9-jre", "java:8")),
        (jvm("4", "8"), {}),
        (jvm(), {}),
        (jvm("4", args=["-XX:ActiveProcessorCount=8"]), {}),
        (jvm("4", image="openjdk:8u181-jre"), {}),
        (pod(container(cpu=["4"])), {}),
    ],
)
def test_a_jvm_with_no_limit_is_told_the_processors_that_it_asked_for(obj, expected):
    shaped = shape(obj, TELLS)
    assert variables(shaped) == expected
    before, after = (msgspec.convert(each, Pod) for each in (obj, shaped.pod))
    assert original_pod(after, policy(TELLS), facts()).spec == before.spec
    assert settings_hash(after.containers[0], (), None) == settings_hash(before.containers[0], (), None)


@pytest.mark.parametrize(
    ("image", "follows_request"),
    [
        ("eclipse-temurin:21-jre", False),
        ("registry:5000/library/amazoncorretto:17.0.5", False),
        ("bellsoft/liberica-openjre-alpine:25", False),
        ("ubi9/openjdk-21-runtime:1.20", False),
        ("shop/orders:3.1-jdk21@sha256:00", False),
        ("spark:4.0.0-java21-python3", False),
        ("flink:1.15-java8", True),
        ("eclipse-temurin:11.0.16_8-jdk", True),
        ("azul/zulu-openjdk:8u402", True),
        ("openjdk:1.8.0_292", True),
        ("openjdk:17", None),
        ("orders-java:45fa9c1", None),
        ("java-orders:57", None),
        ("java-app:25.1.0", None),
        ("shop/java:25", None),
        ("my-jre:25", None),
        ("orders:jdk21a7f", None),
    ],
)
def test_only_a_number_that_is_javas_own_tells_its_version(image, follows_request):
    assert count_of(Container(image=image), Jvm("java")).follows_request is follows_request


def test_an_option_in_a_variable_that_nothing_reads_fixes_no_count():
    unused = [{"name": "JAVA_OPTS_OFF", "value": "-XX:ActiveProcessorCount=4"}]
    assert shape(jvm("2", image="openjdk:8", env=unused), BOTH, known=CUT).cpu() == (1550, 0)


def test_a_first_request_is_no_less_than_the_minimum():
    assert shape(jvm(), {"cpu": BOTH["cpu"] | {"min": "500m"}}, known=with_request(0, 1)).cpu() == (500, 0)


@pytest.mark.parametrize(
    ("section", "cause"),
    [({"max": "2Gi"}, "over 1,000 cores"), ({"min": 100}, "over max"), ({"min": 2, "max": 1}, "over max")],
)
def test_bounds_that_cannot_be_meant_are_refused(section, cause):
    with pytest.raises(PolicyError, match=cause):
        policy({"cpu": section})


def test_the_count_is_the_owners_after_a_cut_and_follows_a_raise():
    for stored, count in ((500, 4), (5500, 6)):
        shaped = shape(jvm("4"), BOTH, TELLS, known=with_request(4000, stored))
        assert (shaped.cpu()[0], variables(shaped)) == (stored, {"_JAVA_OPTIONS": f"{OURS}{count}"})


def test_a_heap_and_a_count_share_one_variable():
    obj = service(env=[{"name": "JAVA_TOOL_OPTIONS", "value": "-Xmx4g"}], cpu=["4"])
    workload = Measured(obj, {"memory": {"measure": {"apply": "both"}}} | TELLS).live(9, rss=1000)
    assert variables(workload.next_pod()) == {"JAVA_TOOL_OPTIONS": f"-Xmx3277m {OURS}4"}


def cut_executors():
    name = workload_of(msgspec.convert(executor(1), Pod).metadata)
    return with_request(
        1000, 400, facts(nodes=nodes(pool(64))), workload=name, name="spark-kubernetes-executor"
    )


def test_an_executor_keeps_its_slots_and_its_gang_reserves_its_new_request():
    known, gang = cut_executors(), GANG | {"executorCpu": 1}
    driver, first = (
        batch(each, BOTH, known=known, scheduler="yunikorn", gang=gang)
        for each in (spark("driver"), executor(1))
    )
    assert first.cpu() == (400, 0)
    assert first.spec["containers"][0]["env"] == executor(1)["spec"]["containers"][0]["env"]
    assert [each["minResource"]["cpu"] for each in json.loads(driver.annotations[GROUPS])] == ["1", "400m"]


def test_an_operators_task_group_follows_its_executors_request():
    defined = [OPERATORS[0], OPERATORS[1] | {"minResource": {"memory": "5Gi", "cpu": "1"}}]
    shaped = shape(operators_driver(defined), BOTH, known=cut_executors())
    assert json.loads(shaped.annotations[GROUPS])[1]["minResource"] == {"memory": "5Gi", "cpu": "400m"}


@pytest.mark.parametrize(
    "annotation", ["", "{", '{"version":1,"containers":{"main":{"request":-1,"set":2000}}}']
)
def test_a_record_that_cannot_be_read_counts_as_none(annotation):
    obj = jvm("2", annotations={contract.CPU: annotation})
    assert shape_once(obj, policy(BOTH), CUT).cpu() == (500, 0)
