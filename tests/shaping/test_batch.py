import json

import pytest
from msgspec.structs import replace

from tests.builders import NAMESPACE, captured, container, facts, nodes, pod, policy, shape
from webhook.formats.digest import Digest
from webhook.formats.history import OomRecord, OwnerSize
from webhook.policy import PolicyError

LIVE, DOWN = facts(nodes=nodes()), facts(nodes=nodes(), live=False)
GATE = {"name": "podshaper.io/max-executors"}
GANG = {"executors": 4, "executorMemory": "4g", "executorCpu": 2}
GROUPS, GROUP = "yunikorn.apache.org/task-groups", "yunikorn.apache.org/task-group-name"
POD_GROUP = "scheduling.k8s.io/group-name"
MORE_OVERHEAD = {"memory": {"overhead": {"factor": 0.25}}}
ON_SPOT = {
    "match": {"selector": {"matchLabels": {"spark-role": "executor"}}},
    "placement": {"nodeSelector": {"pool": "spot"}, "tolerations": [{"key": "spot", "operator": "Exists"}]},
}


def spark(role, annotations=None, name="mem-4g", **spec):
    obj = captured(f"spark-4.3.0-{role}-{name}")
    obj["metadata"] |= {"namespace": NAMESPACE, "annotations": annotations or {}}
    obj["metadata"]["labels"]["spark-app-selector"] = "spark-1"
    obj["spec"] |= spec
    return obj


def executor(number, **spec):
    obj = spark("executor", **spec)
    obj["metadata"]["labels"]["spark-exec-id"] = str(number)
    return obj


def batch(obj, *rules, known=LIVE, **terms):
    return shape(obj, {"batch": terms}, *rules, known=known)


def args(shaped):
    return shaped.spec["containers"][0]["args"]


@pytest.mark.parametrize(
    ("number", "is_held"), [(1, False), (3, False), (4, True), (900, True), ("EXECID", False)]
)
def test_executors_past_the_cap_are_gated_and_never_denied(number, is_held):
    other_cap = {"match": {"namespaces": ["other"]}, "batch": {"maxExecutors": 10}}
    shaped = batch(executor(number), other_cap, maxExecutors=3)
    assert (shaped.spec.get("schedulingGates"), shaped.decision.denial) == ([GATE] if is_held else None, "")


def test_nothing_is_gated_while_no_controller_could_release_it():
    shaped = batch(executor(4), known=DOWN, maxExecutors=3)
    assert ("schedulingGates" in shaped.spec, shaped.warnings) == (False, ["no-controller"])


def test_nothing_is_gated_for_a_controller_that_may_not_patch_pods():
    shaped = batch(executor(4), known=LIVE.with_digest(Digest(1, can_release=False)), maxExecutors=3)
    assert ("schedulingGates" in shaped.spec, shaped.warnings) == (False, ["no-controller"])


def test_a_gate_and_a_node_name_never_meet():
    pinned = batch(executor(4), {"placement": {"nodeName": "n1"}}, maxExecutors=3).spec
    assert ("nodeName" in pinned, pinned["schedulingGates"], "n1" in str(pinned["affinity"])) == (
        False,
        [GATE],
        True,
    )
    own = batch(executor(4, nodeName="own"), maxExecutors=3)
    assert ("schedulingGates" in own.spec, own.warnings) == (False, ["not-held"])


def confs(shaped):
    """The value that counts for each key, without the keys' common start."""
    given = args(shaped)[: args(shaped).index("--properties-file")]
    return dict(each.removeprefix("spark.kubernetes.allocation.").split("=") for each in given[2::2])


def test_max_pending_executors_goes_ahead_of_the_properties_file():
    shaped = batch(spark("driver"), known=DOWN, maxPendingExecutors=2)
    assert args(shaped)[:3] == ["driver", "--conf", "spark.kubernetes.allocation.maxPendingPods=2"]
    assert batch(shaped.pod, maxPendingExecutors=5).pod == shaped.pod
    assert confs(batch(shaped.pod, maxPendingExecutors=1))["maxPendingPods"] == "1"
    assert batch(captured("spark-2.3.0-driver-default"), maxPendingExecutors=2).warnings == ["spark-conf"]


@pytest.mark.parametrize(("own", "ends"), [(None, "3"), ("8", "3"), ("2", "2")])
def test_the_limit_for_one_profile_never_stays_above_the_total(own, ends):
    driver = spark("driver")
    if own:
        conf = ["--conf", f"spark.kubernetes.allocation.maxPendingPodsPerRp={own}"]
        driver["spec"]["containers"][0]["args"][1:1] = conf
    assert confs(batch(driver, maxPendingExecutors=3)) == {"maxPendingPods": "3", "maxPendingPodsPerRp": ends}


def test_our_conf_follows_the_drivers_own_and_ignores_the_applications():
    driver, key = spark("driver"), "spark.kubernetes.allocation.maxPendingPods"
    own = ["driver", "--properties-file", "f", "--conf", f"{key}PerRp=5"]
    application = ["app.jar", "--conf", f"{key}=1"]
    driver["spec"]["containers"][0]["args"] = own + application
    ours = ["--conf", f"{key}=2", "--conf", f"{key}PerRp=2"]
    assert args(batch(driver, maxPendingExecutors=2)) == own + ours + application


@pytest.mark.parametrize("cap", ["maxExecutors", "maxPendingExecutors"])
def test_an_executor_of_a_stateful_set_escapes_the_caps_with_a_warning(cap):
    assert batch(executor("EXECID"), **{cap: 3}).warnings == ["not-held"]
    assert batch(executor(1), **{cap: 3}).warnings == batch(spark("driver"), **{cap: 3}).warnings == []


def test_kueue_is_told_to_charge_a_drivers_executors():
    def marks(obj):
        metadata = batch(obj, scheduler="kueue", queue="q").pod["metadata"]
        parent = "kueue.x-k8s.io/pod-suspending-parent"
        return metadata["labels"].get("kueue.x-k8s.io/managed"), parent in metadata["annotations"]

    assert (marks(executor(1)), marks(spark("driver"))) == (("true", True), (None, False))
    # Kueue would gate this one for the annotation, and then never look at it again.
    unmanaged = executor(1)
    unmanaged["metadata"]["labels"]["kueue.x-k8s.io/managed"] = "false"
    assert marks(unmanaged) == ("false", False)


@pytest.mark.parametrize(("scheduler", "is_set"), [("kueue", False), ("volcano", False), ("yunikorn", True)])
def test_a_queue_that_its_scheduler_could_not_have_is_skipped(scheduler, is_set):
    shaped = batch(pod(), scheduler=scheduler, queue="Team_A")
    assert ("Team_A" in json.dumps(shaped.pod), shaped.warnings) == (is_set, [] if is_set else ["bad-queue"])


@pytest.mark.parametrize(
    ("scheduler", "name", "where", "key"),
    [
        ("volcano", "volcano", "annotations", "scheduling.volcano.sh/queue-name"),
        ("yunikorn", "yunikorn", "labels", "yunikorn.apache.org/queue"),
        ("kueue", "default-scheduler", "labels", "kueue.x-k8s.io/queue-name"),
        (None, "default-scheduler", "annotations", "podshaper.io/queue"),
    ],
)
def test_a_queue_is_written_where_its_scheduler_reads_it(scheduler, name, where, key):
    shaped = batch(spark("driver"), scheduler=scheduler, queue="root.analytics.{namespace}")
    assert (shaped.spec["schedulerName"], shaped.pod["metadata"][where][key]) == (name, "root.analytics.jobs")
    assert not {GROUPS, GROUP, POD_GROUP} & shaped.annotations.keys()


def test_a_queue_label_and_a_rules_label_both_reach_a_pod_with_none():
    shaped = batch(pod(), {"metadata": {"labels": {"team": "a"}}}, scheduler="kueue", queue="q")
    assert shaped.pod["metadata"]["labels"] == {"kueue.x-k8s.io/queue-name": "q", "team": "a"}


def test_a_queue_that_expands_to_an_invalid_label_is_skipped():
    shaped = batch(pod(), scheduler="kueue", queue="q" * 60 + "{namespace}")
    assert (shaped.pod, shaped.warnings) == (pod(), ["bad-queue"])


def test_a_pods_own_scheduler_and_queue_win():
    for obj in (pod(schedulerName="other"), pod(schedulerName="yunikorn", labels={"queue": "own"})):
        shaped = batch(obj, scheduler="yunikorn", queue="q")
        assert (shaped.pod, shaped.warnings) == (obj, ["conflict"])


def test_a_node_name_from_another_rule_does_not_skip_the_queue():
    spec = batch(pod(), {"placement": {"nodeName": "n1"}}, scheduler="volcano").spec
    assert ("nodeName" in spec, "n1" in str(spec["affinity"])) == (False, True)


def test_flink_pods_get_one_yunikorn_application_id():
    pods = [captured(f"flink-2.3.0-{role}-default") for role in ("jobmanager", "taskmanager")]
    labels = [batch(each, scheduler="yunikorn").pod["metadata"]["labels"] for each in pods]
    assert {each["yunikorn.apache.org/app-id"] for each in labels} == {"flink-jobs-demo"}


def test_task_groups_have_the_shaped_size_and_placement():
    driver, member = (
        batch(each, MORE_OVERHEAD, ON_SPOT, scheduler="yunikorn", gang=GANG)
        for each in (spark("driver"), executor(1))
    )
    own, executors = json.loads(driver.annotations[GROUPS])
    assert (own["name"], own["minMember"]) == (driver.annotations[GROUP], 1)
    assert own["minResource"] == {"cpu": "1", "memory": "4505Mi"}
    assert executors == {
        "name": member.annotations[GROUP],
        "minMember": 4,
        "minResource": {"cpu": "2", "memory": "5120Mi"},
        **ON_SPOT["placement"],
    }
    assert member.memory() == (5120, 5120)


def reserved(shaped):
    return json.loads(shaped.annotations["podshaper.io/reservation"])["minResources"]


def test_a_pod_group_reserves_the_sum_of_the_shaped_pods():
    driver, member = (
        batch(each, MORE_OVERHEAD, scheduler="volcano", gang=GANG) for each in (spark("driver"), executor(1))
    )
    assert reserved(driver) == {"cpu": "9", "memory": f"{4505 + 4 * 5120}Mi"}
    assert driver.annotations[POD_GROUP] == member.annotations[POD_GROUP]


def test_a_reservation_follows_pyspark_the_cap_and_the_oom_history():
    python = batch(spark("driver", name="pyspark-4g"), scheduler="volcano", gang=GANG, maxExecutors=2)
    assert reserved(python)["memory"] == f"{3 * 5734}Mi"
    lesson = OomRecord(OwnerSize(heap=4096), killed=4505, killed_heap=4096)
    known = facts(nodes=nodes(), oom_history={"spark/etl/executor/0": {"spark-kubernetes-executor": lesson}})
    learning = {"memory": {"max": "64Gi", "oom": {}}}
    taught = batch(spark("driver"), learning, known=known, scheduler="volcano", gang=GANG)
    assert reserved(taught)["memory"] == f"{4505 + 4 * 5406}Mi"


def test_no_pod_group_is_named_while_no_controller_could_create_it():
    for obj in (spark("driver"), executor(1)):
        shaped = batch(obj, known=DOWN, scheduler="volcano", gang=GANG)
        assert (POD_GROUP in shaped.annotations, shaped.warnings) == (False, ["no-controller"])


def test_a_drivers_annotations_alone_make_a_gang_that_its_executors_join():
    declared = {"podshaper.io/gang-executors": "2", "podshaper.io/gang-executor-memory": "2g"}
    driver = batch(spark("driver", declared), scheduler="volcano")
    assert reserved(driver)["memory"] == f"{4505 + 2 * 2432}Mi"
    key, value = args(driver)[2].removeprefix("spark.kubernetes.executor.annotation.").split("=")
    member = batch(spark("executor", {key: value}), scheduler="volcano")
    assert member.annotations[POD_GROUP] == driver.annotations[POD_GROUP]


def test_a_gang_that_cannot_be_worked_out_is_warned_of():
    only_drivers = {"match": {"selector": {"matchLabels": {"spark-role": "driver"}}}}
    for shaped in (
        batch(spark("driver", {"podshaper.io/gang-executors": "many"}), scheduler="yunikorn"),
        batch(spark("driver"), scheduler="yunikorn", gang={}),
        shape(spark("driver"), only_drivers | {"batch": {"scheduler": "yunikorn", "gang": GANG}}),
    ):
        assert (GROUPS in shaped.annotations, shaped.warnings) == (False, ["no-gang"])


def test_with_no_executors_there_is_no_task_group_for_them():
    shaped = batch(spark("driver"), scheduler="yunikorn", gang={"executors": 0})
    assert [group["minMember"] for group in json.loads(shaped.annotations[GROUPS])] == [1]


def test_an_operators_task_group_is_raised_with_its_pod():
    groups = [
        {"name": name, "minMember": 1, "minResource": {"memory": "4Gi"}, "labels": {"a": "b"}}
        for name in "ab"
    ]
    shaped = shape(pod(container(heap="4g"), annotations={GROUP: "a", GROUPS: json.dumps(groups)}))
    assert json.loads(shaped.annotations[GROUPS]) == [
        groups[0] | {"minResource": {"memory": "5529Mi"}},
        groups[1],
    ]


@pytest.mark.parametrize("annotations", [{GROUP: "a"}, {GROUP: "a", GROUPS: "[{"}, {POD_GROUP: "theirs"}])
def test_a_reservation_that_cannot_be_corrected_is_warned_of(annotations):
    assert shape(pod(container(heap="4g"), annotations=annotations)).warnings == ["gang-mismatch"]
    assert shape(pod(container(heap="4g", request="6Gi"), annotations=annotations)).warnings == []


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ({"batch": {"scheduler": "kueue", "gang": GANG}}, "Kueue admits a group only once"),
        ({"batch": {"gang": GANG}}, "needs `scheduler: volcano`"),
        ({"batch": {"queue": "q"}, "placement": {"nodeName": "n1"}}, "skips the scheduler"),
        ({"batch": {"queue": "root.{team}"}}, "the only placeholder"),
        ({"batch": {"queue": "root/a"}}, "not a valid name"),
        ({"batch": {"maxExecutors": 0}}, "from 1 to"),
        (
            {
                "batch": {"scheduler": "kueue"},
                "match": {"selector": {"matchLabels": {"kueue.x-k8s.io/queue-name": "a"}}},
            },
            "may not match on what it writes",
        ),
    ],
)
def test_what_cannot_work_does_not_load(rule, cause):
    with pytest.raises(PolicyError, match=cause):
        policy(rule)


def test_the_scheduler_and_the_queue_each_name_their_own_rule():
    rules = (
        {"name": "queue", "batch": {"queue": "a"}},
        {"name": "scheduler", "batch": {"scheduler": "volcano"}},
    )
    notes = shape(pod(container()), *rules).decision.notes
    assert [(note.reason, note.rule) for note in notes] == [("scheduler", "scheduler"), ("queue", "queue")]


def test_no_pod_group_is_named_while_the_controller_may_not_create_it():
    known = replace(LIVE, controller_can_create_groups=False)
    rule = {"batch": {"scheduler": "volcano", "gang": {"executors": 2}}}
    shaped = shape(spark("driver"), rule, known=known)
    assert (POD_GROUP in shaped.annotations, shaped.warnings) == (False, ["no-controller"])
