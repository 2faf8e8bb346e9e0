"""What a second pass takes back, once a later webhook has changed a pod that the first has shaped."""

import json

import pytest

from testbed.neighbours import spark_operator, vertical_pod_autoscaler
from tests.builders import container, facts, nodes, pod, pool, shape
from tests.strategies import GIB, requirement
from webhook.formats import contract
from webhook.formats.history import OomRecord, OwnerSize
from webhook.kube.facts import NO_FACTS
from webhook.kube.limitrange import MemoryRange
from webhook.kube.quota import Quota
from webhook.kube.selectors import REQUIRED

SIZE = {"memory": {}}
SPOT = {"placement": {"nodeSelector": {"pool": "spot"}}}
PIN = {"placement": {"nodeName": "n1"}}


def twice(obj, change, *rules, known=NO_FACTS):
    """`change` is a later webhook, or the settings that the Spark operator applies."""
    first = shape(obj, *rules, known=known).pod
    change(first) if callable(change) else spark_operator(first, change)
    return shape(first, *rules, known=known)


def requiring(*requirements):
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": list(requirements)}]}}}


@pytest.mark.parametrize(
    ("came", "ends"),
    [
        ({}, (1200, None)),
        ({"request": "1Gi"}, (1200, None)),
        ({"request": "1Gi", "limit": "6Gi"}, (1200, 7200)),
        ({"request": "3Gi", "limit": "6Gi"}, (1200, 6144)),
    ],
)
def test_the_autoscaler_never_scales_our_ratio_to_a_limit_under_the_heap(came, ends):
    shaped = twice(
        pod(container(heap="4g", **came)), lambda obj: vertical_pod_autoscaler(obj, "1200Mi"), SIZE
    )
    assert (shaped.memory(), shaped.warnings) == (ends, ["vpa"])


def test_a_limit_under_the_heap_that_is_not_of_our_making_is_only_warned_of():
    obj = pod(container(heap="4g", request="1Gi", limit="1Gi"), annotations={contract.VPA: "yes"})
    assert (shape(obj).pod, shape(obj).warnings) == (obj, ["vpa"])


def test_a_later_limit_does_not_make_our_grown_heap_the_owners():
    history = {"StatefulSet/app": {"main": OomRecord(OwnerSize(heap=4096), exhausted=4096)}}
    rule, known = {"memory": {"max": "64Gi", "oom": {"growHeap": True}}}, facts(oom_history=history)
    obj = pod(container(heap="4g"), owner="StatefulSet")
    grown = shape(obj, rule, known=known).spec["containers"][0]["command"]
    shaped = twice(obj, {"memoryLimit": "8Gi"}, rule, known=known)
    record = json.loads(shaped.annotations[contract.MEMORY])["containers"]["main"]
    as_if_given = shape(pod(container(heap="4g", limit="8Gi"), owner="StatefulSet"), rule, known=known)
    assert (shaped.memory(), record["heap"]) == (as_if_given.memory(), 4096)
    assert shaped.spec["containers"][0]["command"] == grown != obj["spec"]["containers"][0]["command"]


def test_a_later_limit_under_our_request_leaves_a_valid_pod():
    rule = {"memory": {"max": "64Gi"}}
    assert twice(pod(container(heap="4g", request="1Gi")), {"memoryLimit": "2Gi"}, rule).memory() == (
        4505,
        4505,
    )


@pytest.mark.parametrize(
    ("known", "reason"),
    [
        (facts(ranges=(MemoryRange("most", "Pod", max=5 * GIB),)), "limit-range"),
        (facts(quotas=(Quota("most", {"limits.memory": 5 * GIB}),)), "quota"),
    ],
)
def test_our_size_gives_way_to_a_sidecar_that_would_not_fit_beside_it(known, reason):
    sidecar = {"sidecars": [container("proxy", request="1Gi", limit="1Gi")]}
    shaped = twice(pod(container(heap="4g", request="1Gi", limit="4Gi")), sidecar, SIZE, known=known)
    assert (shaped.memory(), shaped.memory(1), shaped.warnings) == ((1024, 4096), (1024, 1024), [reason])


def test_a_later_affinity_that_contradicts_our_selector_wins():
    own = requiring(requirement("pool", "In", "reserved"))
    shaped = twice(pod(nodeSelector={"disk": "ssd"}), {"affinity": own}, SPOT)
    assert (shaped.spec["nodeSelector"], shaped.spec["affinity"]) == ({"disk": "ssd"}, own)
    assert shaped.warnings == ["taken-back", "conflict"]


def test_a_later_selector_that_contradicts_our_affinity_wins_and_the_pods_own_terms_stay():
    own = requiring(requirement("disk", "Exists"))
    rule = {"placement": {"affinity": requiring(requirement("pool", "In", "spot"))}}
    shaped = twice(pod(affinity=own), {"nodeSelector": {"pool": "reserved"}}, rule)
    assert shaped.spec["affinity"] == own


def test_a_later_constraint_that_goes_with_ours_takes_nothing_back():
    shaped = twice(pod(), {"affinity": requiring(requirement("disk", "Exists"))}, SPOT)
    assert (shaped.spec["nodeSelector"], shaped.decision.patch) == ({"pool": "spot"}, ())


@pytest.mark.parametrize("pin_by", ["nodeName", "affinity"])
@pytest.mark.parametrize(
    ("known", "stays"),
    [
        (NO_FACTS, False),
        (facts(nodes=nodes(n1=pool(64, disk="hdd"))), False),
        (facts(nodes=nodes(n1=pool(64, disk="ssd"))), True),
    ],
    ids=["unknown node", "unsuited node", "suited node"],
)
def test_after_a_later_selector_a_pod_stays_pinned_only_to_a_node_known_to_meet_it(known, stays, pin_by):
    rule = {"placement": {"nodeName": "n1", "pinBy": pin_by}}
    spec = twice(pod(), {"nodeSelector": {"disk": "ssd"}}, rule, known=known).spec
    assert ("n1" in json.dumps(spec), spec["nodeSelector"]) == (stays, {"disk": "ssd"})


def test_a_later_volume_claim_turns_our_node_name_into_affinity():
    spec = twice(
        pod(), {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "a"}}]}, PIN
    ).spec
    assert ("nodeName" in spec, "n1" in json.dumps(spec["affinity"])) == (False, True)


def test_a_later_node_name_takes_back_our_selector_and_our_gate():
    labels = {"spark-role": "executor", "spark-app-selector": "a", "spark-exec-id": "9"}
    rule = SPOT | {"batch": {"maxExecutors": 1}}
    known = facts(nodes=nodes())
    assert shape(pod(labels=labels), rule, known=known).spec["schedulingGates"]
    spec = twice(pod(labels=labels), lambda obj: obj["spec"].update(nodeName="own"), rule, known=known).spec
    assert (spec["nodeName"], spec["nodeSelector"], spec["schedulingGates"]) == ("own", {}, [])


def test_our_changes_are_judged_again_although_no_rule_matches_any_longer():
    def relabel(obj):
        obj["metadata"]["labels"] = {"app": "other"}
        obj["spec"]["affinity"] = requiring(requirement("pool", "DoesNotExist"))

    rule = SPOT | {"match": {"selector": {"matchLabels": {"app": "a"}}}}
    assert twice(pod(labels={"app": "a"}), relabel, rule).spec["nodeSelector"] == {}


@pytest.mark.parametrize("record", ["{", '{"version":2}', '{"version":1,"terms":[["a"],["b"]]}', "[" * 5000])
def test_a_placement_record_that_is_not_ours_takes_nothing_from_the_pod(record):
    obj = pod(annotations={contract.PLACEMENT: record}, affinity=requiring(requirement("disk", "Exists")))
    assert shape(obj, SPOT).spec == obj["spec"] | SPOT["placement"]


def sidecar(size):
    return {"sidecars": [container("proxy", request=size)]}


@pytest.mark.parametrize("small", [{"nodeSelector": {"pool": "small"}}, {"nodeName": "small"}])
def test_a_pod_that_has_outgrown_its_rule_loses_that_rules_placement(small):
    below = {"match": {"memory": {"below": "5Gi"}}, "placement": small}
    above = {"match": {"memory": {"atLeast": "5Gi"}}, "placement": {"nodeSelector": {"pool": "large"}}}
    obj = pod(container(request="4Gi"))
    assert "small" in json.dumps(twice(obj, sidecar("100Mi"), below, above).spec)
    assert "small" not in json.dumps(twice(obj, sidecar("6Gi"), below).spec)
    moved = twice(obj, sidecar("6Gi"), below, above)
    assert (moved.spec["nodeSelector"], moved.warnings) == ({"pool": "large"}, ["taken-back"])


SPREAD = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}


def spreading(constraint):
    return lambda obj: obj["spec"].setdefault("topologySpreadConstraints", []).append(constraint)


@pytest.mark.parametrize("theirs", [SPREAD, SPREAD | {"maxSkew": 3}])
def test_a_later_spread_over_the_same_topology_replaces_ours(theirs):
    shaped = twice(pod(), spreading(theirs), {"placement": {"topologySpreadConstraints": [SPREAD]}})
    assert shaped.spec["topologySpreadConstraints"] == [theirs]


def test_our_label_gives_way_to_a_later_term_that_it_would_make_invalid():
    theirs = SPREAD | {"labelSelector": {"matchLabels": {"team": "x"}}, "matchLabelKeys": ["team"]}
    shaped = twice(pod(), spreading(theirs), {"metadata": {"labels": {"team": "x", "cost": "1"}}})
    assert shaped.pod["metadata"]["labels"] == {"cost": "1"}


def test_our_annotations_give_way_to_later_ones_that_need_all_the_room():
    filler = {"a": "x" * (256 * 1024 - 50)}
    shaped = twice(pod(container(heap="1g")), lambda obj: obj["metadata"]["annotations"].update(filler), SIZE)
    assert (shaped.annotations.keys(), shaped.memory()) == (filler.keys(), (2432, 2432))


TERMS = {REQUIRED: [{"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "a"}}}]}


def test_a_later_term_that_reads_like_ours_but_is_of_the_other_kind_stays():
    rule = {"placement": {"affinity": {"podAntiAffinity": TERMS}}}
    shaped = twice(pod(), lambda obj: obj["spec"]["affinity"].update(podAffinity=TERMS), rule)
    assert shaped.spec["affinity"] == {"podAffinity": TERMS}


def test_later_anti_affinity_takes_back_our_node_name():
    shaped = twice(pod(), {"affinity": {"podAntiAffinity": TERMS}}, PIN)
    assert ("n1" in json.dumps(shaped.spec), shaped.warnings) == (False, ["conflict"])


def test_an_audit_record_stays_though_the_new_size_brings_in_another_audit_rule():
    narrower = {"mode": "audit", "memory": {"containers": ["other"]}}
    by_size = {"mode": "audit", "match": {"memory": {"atLeast": "3Gi"}}, "metadata": {"labels": {"a": "b"}}}
    shaped = shape(pod(container(heap="1g", limit="4505Mi")), {"memory": {}}, narrower, by_size)
    assert '"rules":["rule-1"]' in shaped.annotations["podshaper.io/audit"]
