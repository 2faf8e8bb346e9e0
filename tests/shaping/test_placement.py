import json
from collections import Counter

import msgspec
import pytest

from tests.builders import container, facts, nodes, pod, policy, pool, shape, shape_once
from tests.strategies import requirement
from webhook.kube.pod import DEFAULT_TOLERATIONS

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
TOLERATION = {"key": "dedicated", "value": "jobs", "effect": "NoSchedule"}
PLACE = {"tolerations": [TOLERATION], "nodeSelector": {"example.com/pool": "a"}, "nodeName": ["n1", "n2"]}
GATES = [{"name": "example.com/hold"}]


def place(obj, **placement):
    return shape(obj, {"placement": placement})


def requiring(*terms):
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": list(t)} for t in terms]}}}


def has(key):
    return {"key": key, "operator": "Exists"}


def pinned_to(spec):
    terms = spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
    return [node for term in terms for node in term["matchFields"][0]["values"]]


def test_tolerations_add_up_and_none_is_added_twice():
    own = TOLERATION | {"operator": "Equal"}
    rules = [{"placement": {"tolerations": [TOLERATION, has(key)]}} for key in "ab"]
    assert shape(pod(tolerations=[own]), *rules).spec["tolerations"] == [own, has("a"), has("b")]


def test_selectors_merge_key_by_key_and_the_first_rule_wins():
    rules = [{"placement": {"nodeSelector": each}} for each in ({"a": "1"}, {"a": "2", "b": "2"})]
    assert shape(pod(), *rules).spec["nodeSelector"] == {"a": "1", "b": "2"}


def test_the_pods_own_selector_wins_and_keeps_it_off_the_rules_nodes():
    shaped = place(pod(nodeSelector={"example.com/pool": "own"}), **PLACE)
    assert shaped.spec["nodeSelector"] == {"example.com/pool": "own"}
    assert "nodeName" not in shaped.spec
    assert shaped.warnings == ["conflict", "conflict"]


def test_override_replaces_the_pods_own_values():
    obj = pod(nodeSelector={"example.com/pool": "own"}, nodeName="own")
    shaped = place(obj, **PLACE, override=["nodeSelector", "nodeName"])
    assert shaped.spec["nodeSelector"] == PLACE["nodeSelector"]
    assert shaped.spec["nodeName"] in PLACE["nodeName"]


def test_a_pod_with_its_own_node_gets_only_tolerations():
    shaped = place(pod(nodeName="own"), **PLACE, affinity=requiring([has("a")]))
    assert shaped.spec == pod(nodeName="own", tolerations=[TOLERATION])["spec"]
    assert shaped.warnings == ["conflict"]


def test_pods_spread_evenly_over_listed_nodes():
    loaded = policy({"placement": {"nodeName": ["a", "b", "c"]}})
    counts = Counter(shape_once(pod(), loaded, uid=f"uid-{n}").spec["nodeName"] for n in range(900))
    assert sorted(counts) == ["a", "b", "c"]
    assert min(counts.values()) > 250


def test_a_gated_pod_and_pin_by_affinity_go_through_the_scheduler():
    for shaped in (place(pod(schedulingGates=GATES), **PLACE), place(pod(), **PLACE, pinBy="affinity")):
        assert "nodeName" not in shaped.spec
        assert pinned_to(shaped.spec) == ["n1", "n2"]


def test_our_node_name_becomes_affinity_when_a_gate_is_added_later():
    named = place(pod(), **PLACE).pod
    named["spec"]["schedulingGates"] = GATES
    shaped = place(named, **PLACE)
    assert "nodeName" not in shaped.spec
    assert pinned_to(shaped.spec) == ["n1", "n2"]


def test_node_name_with_a_volume_claim_draws_a_warning():
    obj = pod(volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])
    assert place(obj, **PLACE).warnings == ["volume-claim"]
    assert place(obj, **PLACE, pinBy="affinity").warnings == []


def test_required_affinity_is_combined_so_that_both_hold():
    a, b, x, y = map(has, "abxy")
    shaped = place(pod(affinity=requiring([a], [b, y])), affinity=requiring([x], [y]))
    assert shaped.spec["affinity"] == requiring([a, x], [a, y], [b, y])


def test_a_spread_constraint_is_added_unless_the_pod_has_its_like():
    zone = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
    own, host = zone | {"maxSkew": 3}, zone | {"topologyKey": "host"}
    shaped = place(pod(topologySpreadConstraints=[own]), topologySpreadConstraints=[zone, host])
    assert shaped.spec["topologySpreadConstraints"] == [own, host]


def test_a_daemon_set_pod_is_sized_but_not_placed():
    shaped = shape(pod(container(heap="1g"), owner="DaemonSet"), {"memory": {}, "placement": PLACE})
    assert (shaped.memory(), list(shaped.spec)) == ((2432, 2432), ["containers"])


def test_metadata_adds_only_the_keys_that_the_pod_lacks():
    wanted = {"a": "rule", "example.com/b": "rule"}
    obj = pod(labels={"a": "own"}, annotations={"a": "own"})
    shaped = shape(obj, {"metadata": {"labels": wanted, "annotations": wanted}})
    assert shaped.pod["metadata"]["labels"] == wanted | {"a": "own"}
    assert shaped.annotations.items() >= (wanted | {"a": "own"}).items()


def test_an_audit_rule_only_records_what_it_would_do():
    obj = pod(container(heap="4g"))
    shaped = shape(obj, {"mode": "audit", "memory": {}, "placement": PLACE})
    assert (shaped.spec, list(shaped.annotations)) == (obj["spec"], ["podshaper.io/audit"])
    changes = json.loads(shaped.annotations["podshaper.io/audit"])["changes"]
    assert "gets 5529Mi" in changes[0]
    assert len(changes) == 4


def test_an_audit_rule_neither_denies_nor_hides_a_later_rule():
    audit = {"mode": "audit", "memory": {"max": "1Gi", "onExceed": "deny"}}
    shaped = shape(pod(container(heap="4g")), audit, {"memory": {}})
    assert (shaped.decision.denial, shaped.memory()) == ("", (5529, 5529))
    assert "denied" in shaped.annotations["podshaper.io/audit"]


def test_an_overridden_node_names_the_rule_that_allowed_it():
    rules = (
        {"name": "pin", "placement": {"nodeName": "a"}},
        {"name": "force", "placement": {"override": ["nodeName"]}},
    )
    notes = shape(pod(container(), nodeName="b"), *rules).decision.notes
    assert [note.rule for note in notes if note.level == "changed"] == ["force", "pin"]


def near(kind, key, **labels):
    return {kind: {REQUIRED: [{"topologyKey": key, "labelSelector": {"matchLabels": labels}}]}}


def needing(*words):
    return {"affinity": requiring([requirement(*words)])}


POOL_A = {"nodeSelector": {"pool": "a"}}
SPREAD = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
# The pod's own constraints, and a rule's placement.
CONTRADICTIONS = {
    "another value": (needing("pool", "In", "b", "c"), POOL_A),
    "an excluded value": (needing("pool", "NotIn", "a"), POOL_A),
    "an absent label": (needing("pool", "DoesNotExist"), POOL_A),
    "a number": (needing("cores", "Gt", "8"), {"nodeSelector": {"cores": "8"}}),
    "an empty range": (needing("cores", "Gt", "8"), needing("cores", "Lt", "9")),
    "affinity against a selector": (POOL_A, needing("pool", "NotIn", "a")),
    "affinity against affinity": (needing("pool", "In", "a"), needing("pool", "In", "b")),
    "the pod's system": ({"os": {"name": "windows"}}, {"nodeSelector": {"kubernetes.io/os": "linux"}}),
    "a spread over an absent label": (
        needing("zone", "DoesNotExist"),
        {"topologySpreadConstraints": [SPREAD]},
    ),
    "near and apart": (
        {"affinity": near("podAffinity", "zone", app="a")},
        {"affinity": near("podAntiAffinity", "zone", app="a")},
    ),
}
COMPATIBLE = {
    "one of the values": (needing("pool", "In", "a", "b"), POOL_A),
    "one of the terms": ({"affinity": requiring([requirement("pool", "In", "b")], [has("disk")])}, POOL_A),
    "a range with room": (needing("cores", "Gt", "8"), needing("cores", "Lt", "10")),
    "one zone but two nodes": (
        {"affinity": near("podAffinity", "zone", app="a")},
        {"affinity": near("podAntiAffinity", "kubernetes.io/hostname", app="a")},
    ),
}


@pytest.mark.parametrize(("own", "placement"), CONTRADICTIONS.values(), ids=CONTRADICTIONS)
def test_what_no_node_could_meet_beside_the_pods_own_constraints_is_not_added(own, placement):
    shaped = place(pod(**own), **placement)
    assert (shaped.pod, shaped.warnings) == (pod(**own), ["conflict"])


@pytest.mark.parametrize(("own", "placement"), COMPATIBLE.values(), ids=COMPATIBLE)
def test_what_some_node_could_meet_is_added(own, placement):
    shaped = place(pod(**own), **placement)
    assert (shaped.decision.outcome, shaped.warnings) == ("shaped", [])


@pytest.mark.parametrize("pin_by", ["nodeName", "affinity"])
def test_a_pod_is_not_pinned_to_a_node_that_its_own_constraints_rule_out(pin_by):
    rule = {"placement": {"nodeName": ["n1", "n2"], "pinBy": pin_by}}
    by_name = pod(nodeSelector={"kubernetes.io/hostname": "n3"})
    assert (shape(by_name, rule).pod, shape(by_name, rule).warnings) == (by_name, ["no-node"])
    known = facts(nodes=nodes(n1=pool(64, pool="b"), n2=pool(64, pool="a")))
    spec = json.dumps(shape(pod(**POOL_A), rule, known=known).spec)
    assert ("n1" in spec, "n2" in spec) == (False, True)


@pytest.mark.parametrize(
    "obj",
    [
        pod(resourceClaims=[{"name": "gpu", "resourceClaimName": "gpu"}]),
        pod(container(resources={"limits": {"nvidia.com/gpu": "1"}})),
        pod(container(resources={"limits": {"hugepages-2Mi": "2Mi"}})),
        pod(container(ports=[{"containerPort": 80, "hostPort": 80}])),
        pod(container(ports=[{"containerPort": 80}]), hostNetwork=True),
        pod(schedulerName="other"),
    ],
    ids=["resource claim", "device", "huge pages", "host port", "host network", "scheduler"],
)
def test_what_only_the_scheduler_allocates_rules_out_a_node_name(obj):
    shaped = place(obj, nodeName="n1")
    assert ("nodeName" in shaped.spec, pinned_to(shaped.spec)) == (False, ["n1"])
    assert shaped.warnings == ["needs-scheduler"]


NOT_READY, UNREACHABLE = msgspec.to_builtins(DEFAULT_TOLERATIONS)
BRIEF = UNREACHABLE | {"tolerationSeconds": 60}
ANY_BRIEFLY = {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 60}


@pytest.mark.parametrize(
    ("added", "ends"),
    [
        (BRIEF, [NOT_READY, BRIEF]),
        (has(BRIEF["key"]), [NOT_READY, has(BRIEF["key"])]),
        (ANY_BRIEFLY, [ANY_BRIEFLY]),
        ({"operator": "Exists"}, [NOT_READY, UNREACHABLE, {"operator": "Exists"}]),
    ],
)
def test_a_rules_time_on_a_failed_node_replaces_the_api_servers_default(added, ends):
    shaped = place(pod(tolerations=[NOT_READY, UNREACHABLE]), tolerations=[added])
    assert (shaped.spec["tolerations"], shaped.warnings) == (ends, [])


def test_the_pods_own_time_on_a_failed_node_wins_with_a_warning():
    own = UNREACHABLE | {"tolerationSeconds": 5}
    shaped = place(pod(tolerations=[own]), tolerations=[BRIEF])
    assert (shaped.spec["tolerations"][0], shaped.warnings) == (own, ["conflict"])


@pytest.mark.parametrize(
    ("own", "placement"),
    [({"affinity": near("podAffinity", "zone", app="a")}, {}), ({}, {"topologySpreadConstraints": [SPREAD]})],
)
def test_the_scheduler_is_not_sent_to_a_node_that_lacks_a_topology_key(own, placement):
    rule = {"placement": placement | {"nodeName": ["n1", "n2"], "pinBy": "affinity"}}
    known = facts(nodes=nodes(n1=pool(64), n2=pool(64, zone="x")))
    assert pinned_to(shape(pod(**own), rule, known=known).spec) == ["n2"]


@pytest.mark.parametrize(
    "own",
    [
        {"affinity": near("podAntiAffinity", "kubernetes.io/hostname", app="a")},
        {"affinity": near("podAffinity", "zone", app="a")},
        {"topologySpreadConstraints": [SPREAD]},
    ],
)
def test_no_node_name_overrules_what_a_pod_requires_of_other_pods(own):
    shaped = place(pod(**own), nodeName="n1")
    assert (shaped.pod, shaped.warnings) == (pod(**own), ["conflict"])
    assert pinned_to(place(pod(**own), nodeName="n1", pinBy="affinity").spec) == ["n1"]


@pytest.mark.parametrize(
    "own",
    [needing("pool", "Equals", "a"), {"affinity": {"podAffinity": 7}}, {"topologySpreadConstraints": [{}]}],
)
def test_a_pod_whose_constraints_are_malformed_is_left_alone(own):
    shaped = shape(pod(**own), {"placement": PLACE, "metadata": {"labels": {"a": "b"}}})
    assert (shaped.pod, shaped.warnings) == (pod(**own), ["unreadable"])
