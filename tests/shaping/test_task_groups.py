"""YuniKorn's placeholders must be able to go where the pods that replace them will."""

import json

import pytest

from tests.builders import container, pod, shape
from tests.shaping.test_batch import GANG, GROUP, GROUPS, ON_SPOT, batch, spark
from webhook.kube.selectors import REQUIRED

APP = {"spark-app-selector": "spark-1"}
OPERATORS = [
    {"name": "spark-driver", "minMember": 1, "minResource": {"memory": "5Gi", "cpu": "1"}},
    {
        "name": "spark-executor",
        "minMember": 3,
        "minResource": {"memory": "5Gi"},
        "nodeSelector": {"disk": "ssd"},
        "labels": {"version": "4"},
        "annotations": {"a": "b"},
    },
]


def groups(shaped):
    return json.loads(shaped.annotations[GROUPS])


def near(**term):
    return {"podAffinity": {REQUIRED: [{"topologyKey": "zone"} | term]}}


def ganged(*rules):
    return batch(spark("driver"), *rules, scheduler="yunikorn", gang=GANG)


def operators_driver(defined=OPERATORS):
    return spark("driver", {GROUP: "spark-driver", GROUPS: json.dumps(defined)}, schedulerName="yunikorn")


@pytest.mark.parametrize(
    "term", [{"labelSelector": {"matchLabels": APP}}, {"labelSelector": {}, "matchLabelKeys": [*APP]}]
)
def test_a_group_has_the_labels_that_its_affinity_goes_by_and_no_others(term):
    assert [each["labels"] for each in groups(ganged({"placement": {"affinity": near(**term)}}))] == [
        APP,
        APP,
    ]


def test_a_group_has_the_labels_by_which_another_group_seeks_it():
    driver = APP | {"spark-role": "driver"}
    rule = {"match": ON_SPOT["match"], "placement": {"affinity": near(labelSelector={"matchLabels": driver})}}
    assert [each.get("labels") for each in groups(ganged(rule))] == [driver, None]


def test_a_label_that_a_rule_adds_reaches_the_group():
    spread = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
    rule = {
        "metadata": {"labels": {"team": "a"}},
        "placement": {
            "topologySpreadConstraints": [spread | {"labelSelector": {"matchLabels": {"team": "a"}}}]
        },
    }
    assert [each["labels"] for each in groups(ganged(rule))] == [{"team": "a"}] * 2


def test_no_placeholder_looks_to_the_driver_like_one_of_its_executors():
    term = {"labelSelector": {"matchLabels": APP | {"spark-role": "executor"}}}
    _, executors = groups(ganged({"match": ON_SPOT["match"], "placement": {"affinity": near(**term)}}))
    assert set(executors) == {"name", "minMember", "minResource"}


def test_our_groups_follow_what_a_later_webhook_gives_the_driver():
    driver = ganged().pod
    driver["spec"]["nodeSelector"] = {"disk": "ssd"}
    assert groups(batch(driver, scheduler="yunikorn", gang=GANG))[0]["nodeSelector"] == {"disk": "ssd"}


def test_an_operators_groups_get_the_placement_of_their_own_pods():
    on_demand = {"placement": {"nodeSelector": {"pool": "on-demand"}}}
    driver, executors = groups(shape(operators_driver(), ON_SPOT, on_demand))
    assert driver == OPERATORS[0] | on_demand["placement"]
    assert executors == OPERATORS[1] | ON_SPOT["placement"] | {
        "nodeSelector": {"disk": "ssd", "pool": "spot"}
    }


def test_an_operators_executors_are_placed_although_no_rule_matches_their_driver():
    shaped = shape(operators_driver(), ON_SPOT)
    assert (groups(shaped)[0], groups(shaped)[1]["nodeSelector"]["pool"]) == (OPERATORS[0], "spot")


def test_an_operators_group_keeps_its_labels_and_is_pinned_by_affinity():
    rule = {"placement": {"nodeName": "n1", "affinity": near(labelSelector={"matchLabels": APP})}}
    _, executors = groups(shape(operators_driver(), rule))
    assert (executors["labels"], "n1" in str(executors["affinity"])) == (APP | {"version": "4"}, True)


def test_a_group_is_both_raised_and_placed():
    defined = [{"name": "a", "minMember": 2, "minResource": {"memory": "1Gi"}}]
    obj = pod(container(heap="1g"), annotations={GROUP: "a", GROUPS: json.dumps(defined)})
    placement = {"nodeSelector": {"pool": "a"}}
    shaped = shape(obj, {"memory": {}, "placement": placement})
    assert groups(shaped) == [defined[0] | {"minResource": {"memory": "2432Mi"}} | placement]


@pytest.mark.parametrize(
    "odd",
    [
        {"affinity": {"podAffinity": {REQUIRED: [7]}}},
        {"affinity": {"nodeAffinity": []}},
        {"tolerations": "all"},
        {"topologySpreadConstraints": [{"labelSelector": 1}]},
        {"minResource": {"memory": "plenty"}},
        {"name": None},
    ],
)
def test_a_definition_that_cannot_be_read_is_left_as_it_is(odd):
    defined = [OPERATORS[0], OPERATORS[1] | odd]
    assert groups(shape(operators_driver(defined), ON_SPOT)) == defined


def test_an_operators_group_gets_nothing_that_its_pod_does_not():
    rule, defined = {"placement": {"nodeSelector": {"pool": "b"}}}, OPERATORS[:1]
    own = operators_driver(defined)
    own["spec"]["nodeSelector"] = {"pool": "a"}
    assert groups(shape(own, rule)) == defined

    placed = shape(operators_driver(defined), rule).pod
    terms = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "pool", "operator": "DoesNotExist"}]}]}
    placed["spec"]["affinity"] = {"nodeAffinity": {REQUIRED: terms}}
    assert groups(shape(placed, rule)) == [defined[0] | {"affinity": placed["spec"]["affinity"]}]


def test_a_placement_too_long_to_copy_gets_no_gang():
    driver = spark("driver", affinity=near(matchLabelKeys=["a"] * 10_000, labelSelector={}))
    shaped = batch(driver, scheduler="yunikorn", gang=GANG)
    assert (GROUPS in shaped.annotations, shaped.warnings) == (False, ["no-gang"])
