import pytest

from tests.builders import EXACT, NAMESPACE, captured, container, facts, memory, nodes, pod, pool, shape
from webhook.formats.history import OomRecord, OwnerSize
from webhook.kube.limitrange import MemoryRange
from webhook.kube.quota import Quota

GIB = 1 << 30
KILLED = OomRecord(OwnerSize(heap=4096), killed=4505, killed_heap=4096)
EXHAUSTED = OomRecord(OwnerSize(heap=4096), exhausted=4096)
BOTH = OomRecord(OwnerSize(heap=4096), killed=4505, killed_heap=4096, exhausted=4096)


def taught(main, lesson, *, most="64Gi", oom=None, rules=(), **known):
    obj = pod(main, owner="StatefulSet")
    rule = {"memory": {"max": most, "oom": oom or {}} | EXACT}
    return shape(obj, rule, *rules, known=facts(oom_history={"StatefulSet/app": {"main": lesson}}, **known))


def executor(lesson, name="spark-4.3.0-executor-mem-4g", **oom):
    obj = captured(name)
    obj["metadata"]["namespace"] = NAMESPACE
    known = facts(oom_history={"spark/etl/executor/0": {"spark-kubernetes-executor": lesson}})
    return shape(obj, {"memory": {"max": "64Gi", "oom": oom}}, known=known)


def test_after_a_kill_a_container_gets_a_step_more_as_overhead():
    shaped = executor(KILLED)
    assert (shaped.memory(), shaped.warnings) == ((5406, 5406), [])
    assert {"name": "SPARK_EXECUTOR_MEMORY", "value": "4096m"} in shaped.spec["containers"][0]["env"]
    assert "OOMKilled at 4505Mi, + step 901Mi" in shaped.decision.notes[0].text


def test_the_step_is_at_least_min_step():
    assert taught(container(heap="4g"), KILLED, oom={"step": 0.01}).memory() == (4605, 4605)
    assert taught(container(heap="4g"), KILLED, oom={"minStep": "2Gi"}).memory() == (6553, 6553)


def test_a_jvm_whose_heap_is_unknown_learns_on_the_basis_of_its_limit():
    lesson = OomRecord(OwnerSize(limit=1000), killed=1000)
    assert taught(container(command=["java", "App"], limit="1000Mi"), lesson).memory() == (1200, 1200)
    assert taught(container(command=["java", "App"], limit="500Mi"), lesson).memory() == (500, 500)


def test_a_lesson_does_not_apply_once_the_owner_changes_the_heap_or_without_the_section():
    assert taught(container(heap="2g"), KILLED).memory() == (2432, 2432)
    known = facts(oom_history={"StatefulSet/app": {"main": KILLED}})
    assert shape(pod(container(heap="4g", limit="4505Mi"), owner="StatefulSet"), known=known).memory() == (
        4505,
        4505,
    )


@pytest.mark.parametrize(
    "ceiling",
    [
        {"most": "5Gi"},
        {"ranges": (MemoryRange("lr", "Container", max=5 * GIB),)},
        {"ranges": (MemoryRange("lr", "Pod", max=5 * GIB),)},
        {"quotas": (Quota("q", {"requests.memory": 5 * GIB}),)},
        {"quotas": (Quota("q", {"limits.memory": 5 * GIB}),)},
        {"nodes": nodes(pool(5))},
        {"nodes": nodes(pool(5, a="1"), pool(64)), "rules": [{"placement": {"nodeSelector": {"a": "1"}}}]},
    ],
    ids=["max", "container-range", "pod-range", "quota", "limit-quota", "nodes", "selected-nodes"],
)
def test_a_learned_raise_stops_at_a_ceiling_and_says_so(ceiling):
    shaped = taught(container(heap="4g"), KILLED, **ceiling)
    assert (shaped.memory(), shaped.warnings) == ((5120, 5120), ["oom-ceiling"])


def test_a_ceiling_never_takes_a_container_below_its_need():
    assert taught(container(heap="4g", request="4Gi"), KILLED, nodes=nodes(pool(2))).memory() == (4505, 4505)


def test_an_exhausted_heap_is_reported_and_gets_no_more_overhead():
    shaped = executor(EXHAUSTED)
    assert (shaped.memory(), shaped.warnings) == ((4505, 4505), ["heap-exhausted"])


@pytest.mark.parametrize(
    ("name", "lesson", "size"),
    [
        ("spark-4.3.0-executor-mem-4g", EXHAUSTED, 5406),
        ("spark-4.3.0-executor-offheap-2g", EXHAUSTED, 5406 + 2048),
        ("spark-4.3.0-executor-mem-4g", BOTH, 5406 + 819),
    ],
)
def test_grow_heap_raises_heap_and_container_together_and_keeps_what_was_beside_it(name, lesson, size):
    shaped = executor(lesson, name, growHeap=True)
    assert shaped.memory() == (size, size)
    assert {"name": "SPARK_EXECUTOR_MEMORY", "value": "4915m"} in shaped.spec["containers"][0]["env"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            {"command": ["java", "-Xmx1g", "-Xmx4g", "App"]},
            {"command": ["java", "-Xmx1g", "-Xmx4915m", "App"]},
        ),
        (
            {"command": ["sh", "-c"], "args": ["echo -Xmx4g; exec java -Xmx4g App"]},
            {"args": ["echo -Xmx4g; exec java -Xmx4915m App"]},
        ),
        (
            {"env": [{"name": "JAVA_OPTS", "value": "-Xms4g -Xmx4g -Da=b"}]},
            {"env": [{"name": "JAVA_OPTS", "value": "-Xms4g -Xmx4915m -Da=b"}]},
        ),
    ],
)
def test_grow_heap_rewrites_only_the_flag_that_counts(before, after):
    shaped = taught(container(**before), EXHAUSTED, oom={"growHeap": True})
    assert shaped.spec["containers"][0].items() >= after.items()


def test_a_heap_that_cannot_be_rewritten_is_left_with_a_warning():
    main = container(command=["java", "-Xmx$(HEAP)", "App"], env=[{"name": "HEAP", "value": "4g"}])
    shaped = taught(main, EXHAUSTED, oom={"growHeap": True})
    assert (shaped.memory(), shaped.warnings) == ((4505, 4505), ["heap-exhausted"])


def test_a_heap_grows_only_as_far_as_the_ceiling_allows():
    shaped = taught(container(heap="4g"), EXHAUSTED, oom={"growHeap": True}, most="5000Mi")
    assert (shaped.memory(), shaped.spec["containers"][0]["command"][1]) == ((5000, 5000), "-Xmx4546m")


def test_a_grown_heap_keeps_its_room_when_the_lesson_is_gone():
    grown = taught(container(heap="4g"), EXHAUSTED, oom={"growHeap": True}).pod
    assert shape(grown, {"memory": {}}).pod == grown


CEILINGS = [
    {"nodes": nodes(pool(5))},
    {"ranges": (MemoryRange("lr", "Pod", max=5 * GIB),)},
    {"quotas": (Quota("q", {"requests.memory": 5 * GIB}),)},
]
GROWING = {"memory": {"max": "64Gi", "oom": {"growHeap": True}}, "capacity": {"action": "deny"}}


@pytest.mark.parametrize("ceiling", CEILINGS)
def test_a_raise_stops_at_a_ceiling_when_an_init_container_has_a_lesson_too(ceiling):
    oom_history = {"init": KILLED, "main": OomRecord(OwnerSize(heap=1024), killed=1408, killed_heap=1024)}
    obj = pod(container(heap="1g"), initContainers=[container("init", heap="4g")], owner="StatefulSet")
    shaped = shape(obj, GROWING, known=facts(oom_history={"StatefulSet/app": oom_history}, **ceiling))
    assert (shaped.decision.denial, shaped.memory(of="initContainers")) == ("", (5120, 5120))


def beside_a_sidecar(sidecar, ceiling):
    known = facts(oom_history={"StatefulSet/app": {"main": EXHAUSTED}}, **ceiling)
    obj = pod(container(heap="4g", request="4200Mi", limit="4200Mi"), owner="StatefulSet")
    grown = shape(obj, GROWING, known=known)
    assert grown.memory() == (5120, 5120)
    grown.spec["containers"].append(container("proxy", request=sidecar, limit=sidecar))
    shaped = shape(grown.pod, GROWING, known=known)
    return shaped.decision.denial, shaped.memory()[1], shaped.spec["containers"][0]["command"][1]


@pytest.mark.parametrize("ceiling", CEILINGS)
def test_a_grown_heap_gives_way_to_a_sidecar_injected_between_passes(ceiling):
    assert beside_a_sidecar("120Mi", ceiling) == ("", 5000, "-Xmx4546m")
    assert beside_a_sidecar("615Mi", ceiling) == ("", 4505, "-Xmx4096m")


@pytest.mark.parametrize("ceiling", CEILINGS[1:])
def test_a_container_that_goes_back_to_its_own_size_goes_back_to_its_own_heap(ceiling):
    assert beside_a_sidecar("800Mi", ceiling) == ("", 4200, "-Xmx4096m")


def test_a_container_takes_the_record_of_its_own_size_among_several():
    mistyped = OomRecord(OwnerSize(limit=4505), killed=9000)
    records = (mistyped, KILLED, OomRecord(OwnerSize(heap=1024), killed=1408, killed_heap=1024))
    assert taught(container(heap="4g", limit="4505Mi"), records).memory() == (5406, 5406)
    assert taught(container(heap="1g"), records).memory() == (1689, 1689)
    assert taught(container(heap="2g"), records).memory() == (2432, 2432)


@pytest.mark.parametrize(
    ("percent", "size", "is_futile"),
    [(25, 12000, False), (50, 12000, False), (75, 17997, False), (80, 19996, False), (81, 12000, True)],
)
def test_a_step_beside_a_percentage_heap_is_made_to_count_where_it_can_be(percent, size, is_futile):
    main = container(command=["java", f"-XX:MaxRAMPercentage={percent}", "App"], limit="10000Mi")
    shaped = taught(main, OomRecord(OwnerSize(limit=10000), killed=10000))
    assert (shaped.memory(), "oom-heap-follows" in shaped.warnings) == ((size, size), is_futile)


def test_a_heap_that_is_made_from_the_limit_may_take_the_whole_step_and_that_is_said():
    limit = {"name": "LIMIT", "valueFrom": {"resourceFieldRef": {"resource": "limits.memory"}}}
    main = container(command=["java", "-Xmx$(LIMIT)", "App"], env=[limit], limit="1000Mi")
    assert taught(main, OomRecord(OwnerSize(limit=1000), killed=1000)).warnings == ["oom-heap-follows"]


@pytest.mark.parametrize(
    ("own", "section", "known", "size"),
    [
        ("12Gi", {}, {}, 12288),
        ("5000Mi", {}, {}, 5406),
        ("12Gi", {"max": "8Gi"}, {}, 12288),
        ("12Gi", {"max": "8Gi", "onExceed": "deny"}, {}, 8192),
        ("12Gi", {}, {"nodes": nodes(pool(10))}, 10240),
    ],
)
def test_a_shrunk_container_that_was_killed_gets_what_it_would_have_had_unshrunk(own, section, known, size):
    rule = {"memory": {"max": "64Gi", "oom": {}, "allowShrink": True} | section}
    history = facts(oom_history={"StatefulSet/app": {"main": KILLED}}, **known)
    obj = pod(container(heap="4g", limit=own), owner="StatefulSet")
    assert shape(obj, rule, known=history).memory() == (size, size)


@pytest.mark.parametrize(
    ("main", "basis"),
    [(container(heap="1g"), OwnerSize(heap=1024)), (container(command=["java", "A"]), OwnerSize(limit=4096))],
)
def test_a_kill_at_the_pods_limit_raises_that_by_one_step_and_sets_no_other(main, basis):
    history = facts(oom_history={"StatefulSet/app": {"main": OomRecord(basis, killed=4096)}})
    level = {"requests": {"memory": "2Gi"}, "limits": {"memory": "4Gi"}}
    obj = pod(main, container("proxy", request="300Mi"), owner="StatefulSet", resources=level)
    shaped = shape(obj, {"memory": {"max": "64Gi", "oom": {}}}, known=history)
    assert (memory(shaped.spec), shaped.memory()) == ((4915, 4915), (4615, None))


@pytest.mark.parametrize(
    ("kills", "limit"),
    [
        ({"a": 4096}, 4915),
        ({"b": 4096}, 4915),
        ({"a": 4096, "b": 4915}, 5898),
        ({"a": 4915, "b": 4096}, 5898),
    ],
)
def test_jvms_that_share_a_pods_limit_raise_it_one_step_over_the_largest_kill(kills, limit):
    records = {name: OomRecord(OwnerSize(heap=1024), killed=size) for name, size in kills.items()}
    jvms = container("a", heap="1g"), container("b", heap="1g"), container("c", heap="256m", limit="300Mi")
    obj = pod(*jvms, owner="StatefulSet", resources={"limits": {"memory": "4Gi"}})
    history = facts(oom_history={"StatefulSet/app": records})
    shaped = shape(obj, {"memory": {"max": "64Gi", "oom": {}}}, known=history)
    assert memory(shaped.spec)[1] == limit
    assert [need.limit >> 20 for need in shaped.decision.demands] == [limit, limit, 640]


def test_an_audit_rule_does_not_rename_a_workload():
    rules = {"mode": "audit", "workload": {"fromLabel": "dag"}}, {"memory": {"max": "64Gi", "oom": {}}}
    obj = pod(container(heap="4g", limit="4Gi"), owner="StatefulSet", labels={"dag": "etl"})
    assert (
        shape(obj, *rules, known=facts(oom_history={"StatefulSet/app": {"main": KILLED}})).memory()[1] == 5406
    )
