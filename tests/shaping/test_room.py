"""A raise is made only where the pod can still be admitted and scheduled, and misleads no autoscaler."""

import json

import msgspec
import pytest
from msgspec.structs import replace

from tests.builders import NAMESPACE, container, facts, nodes, pod, policy, pool, shape, with_objects
from webhook.formats.digest import FreeRoom, Vacancy
from webhook.formats.history import OomRecord, OwnerSize
from webhook.kube.pod import Pod
from webhook.kube.selectors import REQUIRED
from webhook.shaping import decide
from webhook.shaping.room import NODE_SECONDS, QUOTA_SECONDS, Grants

UNRAISED, RAISED = (512, 2048), (2048, 2048)
KILLED = {"Job/app": {"main": OomRecord(OwnerSize(heap=1024), killed=2048, killed_heap=1024)}}
LEARNING = {"memory": {"max": "8Gi", "oom": {}}}


def service(**options):
    return pod(container(heap="1g", request="512Mi", limit="2Gi"), **options)


def quota(used, hard="10Gi", resource="requests.memory", known=None, **spec):
    found = {"kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": {resource: hard}, **spec}}
    return with_objects(known or facts(), found | {"status": {"used": {resource: used}}})


def cluster(*free, labels=None, named=None, vague=(), **known):
    """Has one pool of 16Gi nodes with this many MiB free on each. `named` has those of the policy's nodes."""
    summary = nodes(pool(16, **labels or {}), vague=vague, **{name: pool(16) for name in named or ()})
    vacancy = Vacancy(tuple((each, 8000) for each in free), sum(free))
    room = FreeRoom((vacancy,), {name: (each, 8000) for name, each in (named or {}).items()})
    return replace(facts(nodes=summary, **known), free_room=room)


class Webhook:
    """Decides and counts as the server does, on a clock that the test moves."""

    def __init__(self, processes=1, rule=None):
        self.now, self.policy = 0, policy(rule or {"memory": {}})
        self.grants = Grants(lambda: self.now, processes)

    def admit(self, obj, known):
        decision = decide(msgspec.convert(obj, Pod), self.policy, known, grants=self.grants)
        self.grants.add(decision.claim, NAMESPACE, known)
        return decision

    def raises(self, count, known, **options):
        return [bool(self.admit(service(**options), known).added_bytes) for _ in range(count)]


@pytest.mark.parametrize(
    ("known", "expected"),
    [
        (quota("6Gi"), RAISED),
        (quota("6145Mi"), UNRAISED),
        (quota("6145Mi", resource="memory"), UNRAISED),
        (quota("0", "2560Mi"), RAISED),
        (quota("0", "2559Mi"), UNRAISED),
        (quota("8Gi", resource="limits.memory"), RAISED),  # Its limit does not grow.
        (quota("9Gi", scopes=["Terminating"]), RAISED),
    ],
)
def test_a_raise_leaves_a_fifth_of_a_quota_or_room_for_one_more_pod(known, expected):
    shaped = shape(service(), known=known)
    assert (shaped.memory(), shaped.warnings) == (expected, ["quota"] * (expected == UNRAISED))


def test_sizing_does_not_bring_a_pod_under_a_quota_that_is_used_up():
    known = quota("3", "3", "pods", scopes=["NotBestEffort"])
    assert shape(pod(container(heap="1g")), known=known).memory() == (None, None)


def test_a_raise_after_a_kill_may_take_all_that_a_quota_has_left():
    known = quota("8000Mi", known=facts(oom_history=KILLED))
    assert shape(service(owner="Job"), LEARNING, known=known).memory() == (2240, 2240)


def test_a_second_pass_keeps_a_raise_while_the_quota_would_take_it():
    first = shape(service(), known=quota("0")).pod
    assert shape(first, known=quota("8Gi")).memory() == RAISED
    assert shape(first, known=quota("9Gi")).memory() == UNRAISED


def test_a_burst_is_counted_until_the_quota_shows_it_or_it_lapses():
    webhook = Webhook()
    assert webhook.raises(4, quota("0", "7Gi")) == [True, True, False, False]
    webhook.now += QUOTA_SECONDS
    assert webhook.raises(1, quota("0", "7Gi")) == [True]
    assert webhook.raises(2, quota("2Gi", "7Gi")) == [True, False]  # The first is not counted twice.


@pytest.mark.parametrize("resource", ["requests.memory", "limits.memory"])
def test_tries_that_a_full_quota_refuses_take_nothing_from_the_one_that_it_admits(resource):
    webhook, known = Webhook(2, LEARNING), cluster(2240, oom_history=KILLED)
    for _ in range(3):  # The pod that it replaces is still counted.
        webhook.admit(service(owner="Job"), quota("10000Mi", resource=resource, known=known))
    claim = webhook.admit(service(owner="Job"), quota("8000Mi", resource=resource, known=known)).claim
    assert claim.after.limit == 2240 << 20


@pytest.mark.parametrize("full", [{"requests.memory": "10Gi"}, {"pods": "1"}], ids=["memory", "pods"])
@pytest.mark.parametrize(("owner", "size"), [("Job", 2457), (None, 2048)])
def test_a_quota_that_may_still_count_the_killed_pod_holds_back_no_raise_of_one_that_is_tried_again(
    full, owner, size
):
    obj = service(owner=owner) if owner else service()
    obj["metadata"]["name"] = "app"
    killed = dict.fromkeys(["Job/app", "Pod/app"], KILLED["Job/app"])
    hard, used = ({"limits.memory": each} | full for each in ("10Gi", "8Gi"))
    found = {"kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": hard}}
    known = with_objects(facts(oom_history=killed), found | {"status": {"used": used}})
    assert shape(obj, LEARNING, known=facts(oom_history=killed)).memory()[1] == 2457
    assert shape(obj, LEARNING, known=known).memory()[1] == size


def test_such_a_raise_stays_within_the_quotas_hard_limit():
    known = quota("2Gi", "2300Mi", "limits.memory", facts(oom_history=KILLED))
    assert shape(service(owner="Job"), LEARNING, known=known).memory() == (2300, 2300)


def test_a_pod_that_just_fills_a_quota_is_counted():
    webhook, known = Webhook(rule=LEARNING), quota("8000Mi", known=facts(oom_history=KILLED))
    requests = [webhook.admit(service(owner="Job"), known).claim.after.request >> 20 for _ in range(2)]
    assert requests == [2240, 512]


def test_each_of_two_replicas_spends_only_its_share_of_a_quota():
    assert Webhook(2).raises(4, quota("0"), owner="ReplicaSet") == [True, True, False, False]


@pytest.mark.parametrize(
    ("known", "options", "warnings"),
    [
        (cluster(2048), {}, []),
        (cluster(2047, 2047), {}, ["no-room"]),
        (cluster(100), {}, ["no-room"]),
        (cluster(2048), {"owner": "ReplicaSet"}, ["no-room"]),
        (cluster(2048, 512), {"owner": "ReplicaSet"}, []),
        (cluster(100, live=False), {}, []),
        (cluster(100, labels={"karpenter.sh/nodepool": "a"}), {}, []),
        (cluster(100), {"nodeSelector": {"pool": "at-zero"}}, []),
        (cluster(9000, 1000), {"nodeName": "either"}, ["no-room"]),
        (cluster(9000, 1000, vague=["id"]), {"nodeSelector": {"id": "7"}}, ["no-room"]),
        (cluster(1000, labels={"kubernetes.io/hostname": "ip-1"}), {"nodeName": "i-0abc"}, ["no-room"]),
        (cluster(9000, 3000), {"nodeName": "either"}, []),
        (cluster(9000, named={"a": 1000}), {"nodeName": "a"}, ["no-room"]),
    ],
)
def test_a_raise_needs_a_node_that_has_room_now(known, options, warnings):
    shaped = shape(service(**options), known=known)
    assert (shaped.memory(), shaped.warnings) == (UNRAISED if warnings else RAISED, warnings)


def test_a_node_that_an_autoscaler_would_add_counts_as_free():
    rule = {"memory": {}, "capacity": {"nodeShapes": ["8Gi"]}}
    assert shape(service(), rule, known=cluster(100)).memory() == RAISED


def test_a_killed_pod_gets_the_most_that_is_free_or_else_waits_at_the_size_that_it_needs():
    sizes = [
        shape(service(owner="Job"), LEARNING, known=cluster(free, oom_history=KILLED)) for free in (2200, 100)
    ]
    assert [each.memory() for each in sizes] == [(2200, 2200), (2457, 2457)]


def test_a_burst_is_counted_against_the_nodes():
    webhook = Webhook()
    assert webhook.raises(3, cluster(3500, 3500)) == [True, True, False]
    webhook.now += NODE_SECONDS
    assert webhook.raises(1, cluster(3500, 3500)) == [True]


def test_a_burst_is_not_named_onto_a_node_beyond_its_room():
    webhook = Webhook(rule={"memory": {}, "placement": {"nodeName": ["a", "b"]}})
    decisions = [webhook.admit(service(), cluster(9000, named={"a": 2048, "b": 4200})) for _ in range(4)]
    named = [[op.value for op in each.patch if op.path == "/spec/nodeName"] for each in decisions]
    assert sorted(named) == [[], ["a"], ["b"], ["b"]]


def test_an_audit_rule_records_that_there_is_no_room():
    shaped = shape(service(), {"mode": "audit", "memory": {}}, known=cluster(100))
    record = json.loads(shaped.annotations["podshaper.io/audit"])
    assert (record["changes"], "room now" in record["warnings"][0]) == ([], True)


def autoscaled(kind="StatefulSet", name="app", source="resource", resource="memory", known=None, **target):
    metric = {source: {"name": resource, "target": target or {"averageUtilization": 80}}}
    spec = {"scaleTargetRef": {"kind": kind, "name": name}, "metrics": [metric]}
    found = {"kind": "HorizontalPodAutoscaler", "metadata": {"name": "h"}, "spec": spec}
    return with_objects(known or facts(), found)


@pytest.mark.parametrize(
    ("owner", "known", "expected"),
    [
        ("StatefulSet", autoscaled(), UNRAISED),
        ("StatefulSet", autoscaled(source="containerResource"), UNRAISED),
        ("CloneSet", autoscaled("CloneSet"), UNRAISED),
        ("StatefulSet", autoscaled("KafkaConnect"), UNRAISED),
        ("StatefulSet", autoscaled(resource="cpu"), RAISED),
        ("StatefulSet", autoscaled(averageValue="1Gi"), RAISED),
        ("StatefulSet", autoscaled(name="other"), RAISED),
        ("StatefulSet", autoscaled("Deployment"), RAISED),
    ],
)
def test_a_pod_that_is_scaled_on_memory_utilization_keeps_its_request(owner, known, expected):
    assert shape(service(owner=owner), known=known).memory() == expected


def test_such_a_pods_limit_is_still_raised_but_none_is_added():
    known = autoscaled("Job", known=facts(oom_history=KILLED))
    assert shape(service(owner="Job"), LEARNING, known=known).memory() == (512, 2457)
    assert shape(pod(container(heap="2g", request="1Gi"), owner="Job"), known=known).memory() == (1024, None)


def term(key, value):
    return {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}


def placed(placement, volume, summary=None):
    spec = {"nodeAffinity": {"required": {"nodeSelectorTerms": [term(*volume)]}}}
    known = with_objects(
        facts(nodes=summary),
        {"kind": "PersistentVolume", "metadata": {"name": "pv"}, "spec": spec},
        {"kind": "PersistentVolumeClaim", "metadata": {"name": "c"}, "spec": {"volumeName": "pv"}},
    )
    obj = pod(volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}])
    return shape(obj, {"placement": placement}, known=known)


HOST = "kubernetes.io/hostname"
ZONES = nodes(pool(16, zone="a"), pool(16, zone="b", pool="jvm"))
HOSTS = nodes(pool(16, **{HOST: "a"}), pool(16, pool="jvm", **{HOST: "b"}))


@pytest.mark.parametrize(
    "placement",
    [
        {"nodeSelector": {"pool": "jvm"}},
        {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term("pool", "jvm")]}}}},
        {"tiers": [{"name": "only", "nodeSelector": {"pool": "jvm"}}]},
    ],
    ids=["selector", "affinity", "tiers"],
)
@pytest.mark.parametrize(
    ("volume", "summary", "is_steered"),
    [
        (("pool", "general"), None, False),
        (("zone", "a"), ZONES, False),
        (("zone", "b"), ZONES, True),
        (("zone", "a"), nodes(pool(16, zone="a")), True),  # The pool may be scaled to zero.
        ((HOST, "a"), HOSTS, False),
        ((HOST, "b"), HOSTS, True),
        ((HOST, "b"), None, False),
        (("disk", "b"), nodes(pool(16), pool(16, pool="jvm"), vague=["disk"]), False),
    ],
)
def test_a_rule_never_sends_a_pod_away_from_its_volume(placement, volume, summary, is_steered):
    shaped = placed(placement, volume, summary)
    assert bool({"nodeSelector", "affinity"} & shaped.spec.keys()) == is_steered
    assert shaped.warnings == ["conflict"] * (not is_steered)


def test_a_pod_is_pinned_only_to_a_node_that_reaches_its_volume():
    summary = nodes(*ZONES.pools, a=ZONES.pools[0], b=ZONES.pools[1])
    affinity = placed({"nodeName": ["a", "b"]}, ("zone", "b"), summary).spec["affinity"]
    assert [
        each["matchFields"][0]["values"] for each in affinity["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
    ] == [["b"]]


def test_a_rule_never_rules_out_the_one_node_that_a_pod_names():
    rule = {"placement": {"nodeSelector": {"pool": "jvm"}}}
    shaped = [shape(pod(nodeSelector={HOST: name}), rule, known=facts(nodes=HOSTS)) for name in "ab"]
    assert [each.spec["nodeSelector"].get("pool") for each in shaped] == [None, "jvm"]


def test_a_pod_that_its_quota_would_refuse_as_it_came_is_sized_however_full_the_nodes_are():
    known = quota("0", resource="limits.memory", known=cluster(100))
    assert shape(pod(container(heap="1g")), known=known).memory() == (2432, 2432)


def test_a_first_pass_that_fills_a_quota_does_not_keep_the_second_from_taking_its_size_back():
    webhook, known = Webhook(), quota("0", "5Gi", "limits.memory")
    obj = pod(container(heap="1g", request="4Gi", limit="8Gi"))
    webhook.admit(obj, known)
    scaled = shape(obj, known=known).pod  # The Vertical Pod Autoscaler keeps the ratio that it finds.
    scaled["metadata"]["annotations"]["vpaUpdates"] = "yes"
    scaled["spec"]["containers"] = [container(heap="1g", request="1Gi", limit="1Gi")]
    assert [op.value for op in webhook.admit(scaled, known).patch if "/limits" in op.path] == ["2048Mi"]


def test_a_pool_that_has_no_node_yet_is_taken_to_be_no_larger_than_the_others():
    obj = pod(container(heap="2g", request="3Gi", limit="20Gi"), nodeSelector={"pool": "at-zero"})
    assert shape(obj, known=cluster(9000)).memory() == (3072, 20480)


def test_a_second_pass_does_not_find_a_node_filled_by_the_pod_itself():
    rule, known = {"placement": {"nodeName": "a"}}, cluster(9000, named={"a": 600})
    webhook, obj = Webhook(rule=rule), service(schedulingGates=[{"name": "example.com/queue"}])
    webhook.admit(obj, known)
    assert webhook.admit(shape(obj, rule, known=known).pod, known).warnings == ()
