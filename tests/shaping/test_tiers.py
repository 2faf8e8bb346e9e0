"""Tiers, ordinals and the driver's zone, as admission gives them."""

import copy
import json

import msgspec
import pytest
from msgspec.structs import replace

from tests.builders import container, facts, nodes, pod, policy, policy_text, pool, shape, shape_once
from tests.cli.running import run, write_policy
from webhook.formats import contract
from webhook.kube.pod import PodSpec
from webhook.kube.selectors import PREFERRED, REQUIRED, required_terms, unmet
from webhook.shaping.placement.zone import ZONE

VIRTUAL = {"key": "virtual-kubelet.io/provider", "operator": "Exists"}
SPOT = {
    "name": "spot",
    "nodeSelector": {"pool": "spot"},
    "tolerations": [{"key": "spot", "operator": "Exists"}],
}
ON_DEMAND = {"name": "on-demand", "nodeSelector": {"pool": "on-demand"}}
BURST = {"name": "burst", "nodeSelector": {"type": "virtual"}, "after": "2m", "tolerations": [VIRTUAL]}
TIERS = {"placement": {"tiers": [SPOT, ON_DEMAND, BURST]}}
POOLS = {
    "spot": pool(8, taints=[("spot", "NoSchedule")], pool="spot"),
    "on-demand": pool(8, pool="on-demand"),
    "gpu": pool(8, pool="gpu"),
    "burst": pool(64, taints=[(VIRTUAL["key"], "NoSchedule")], type="virtual"),
}
LIVE = facts(nodes=nodes(*POOLS.values()))


def allowed(shaped):
    spec = msgspec.convert(shaped.spec, PodSpec)
    return [
        name for name, each in POOLS.items() if each.tolerated(spec) and each.selected(spec, lambda _: False)
    ]


def recorded(shaped):
    return [
        each["name"] for each in json.loads(shaped.annotations.get(contract.TIERS, '{"tiers":[]}'))["tiers"]
    ]


def executor(number=1, **spec):
    return pod(
        labels={"spark-role": "executor", "spark-app-selector": "run", "spark-exec-id": str(number)}, **spec
    )


def test_a_pod_may_use_the_tiers_that_need_no_wait_and_prefers_them_in_order():
    shaped = shape(pod(), TIERS, known=LIVE)
    empty, *preferred = shaped.spec["affinity"]["nodeAffinity"][PREFERRED]
    assert (allowed(shaped), shaped.warnings) == (["spot", "on-demand"], [])
    assert empty == {"weight": 100, "preference": {}}
    assert [(each["weight"], *each["preference"]["matchExpressions"][0]["values"]) for each in preferred] == [
        (99, "spot"),
        (10, "on-demand"),
        (1, "virtual"),
    ]


def launched_by_karpenter(shaped, offers):
    """Returns the offer that Karpenter would pick, going by the order in which it relaxes a pod."""
    *earlier, last = required_terms(shaped.spec["affinity"]) or [{}]
    by_weight = sorted(shaped.spec["affinity"]["nodeAffinity"][PREFERRED], key=lambda each: -each["weight"])
    wishes = [*(each["preference"] for each in by_weight), {}]
    attempts = [*((term, wishes[0]) for term in earlier), *((last, wish) for wish in wishes)]
    suited = (each for term, wish in attempts for each in offers if not unmet(term, each) + unmet(wish, each))
    return next(suited, None)


@pytest.mark.parametrize(
    "selectors",
    [
        [{"pool": "a"}, {"pool": "b"}, {"pool": "c"}],
        [{"pool": "a"}, {"type": "b"}, {"pool": "c", "arch": "arm64"}, {"pool": "d"}],
    ],
    ids=["one label", "several labels"],
)
def test_karpenter_launches_the_first_tier_that_has_capacity(selectors):
    tiers = [{"name": f"t{index}", "nodeSelector": each} for index, each in enumerate(selectors)]
    shaped = shape(pod(), {"placement": {"tiers": tiers}})
    offers = [[{"pool": "other"}, *reversed(selectors[index:])] for index in range(len(selectors))]
    assert [launched_by_karpenter(shaped, each) for each in offers] == selectors


@pytest.mark.parametrize("last", [ON_DEMAND, {"name": "any"}], ids=["selector", "no selector"])
def test_tiers_keep_karpenter_from_none_of_the_pods_own_alternatives(last):
    terms = [{"matchExpressions": [{"key": "zone", "operator": "In", "values": [each]}]} for each in "ab"]
    own = pod(affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}})
    only = {"zone": "a", "pool": "on-demand"}
    assert launched_by_karpenter(shape(own, {"placement": {"tiers": [SPOT, last]}}), [only]) == only


def test_the_annotation_has_version_1_of_its_format():
    assert shape(pod(), {"placement": {"tiers": [ON_DEMAND, BURST]}}, known=LIVE).annotations[
        contract.TIERS
    ] == (
        '{"version":1,"tiers":[{"name":"on-demand","nodeSelector":{"pool":"on-demand"}},{"name":"burst",'
        '"nodeSelector":{"type":"virtual"},"after":120,"tolerations":[{"key":"virtual-kubelet.io/provider","operator":"Exists"}]}]}'
    )


@pytest.mark.parametrize(
    "known", [facts(), replace(LIVE, controller_is_live=False), replace(LIVE, controller_can_release=False)]
)
def test_with_nobody_to_open_it_later_a_tier_is_open_at_once(known):
    shaped = shape_once(pod(), policy(TIERS), known)
    assert (allowed(shaped), shaped.warnings) == (["spot", "on-demand", "burst"], ["no-controller"])


def test_a_tier_with_no_selector_is_any_node():
    shaped = shape(pod(), {"placement": {"tiers": [{"name": "real"}, BURST]}}, known=LIVE)
    assert allowed(shaped) == ["on-demand", "gpu"]


def test_a_tier_with_no_selector_is_preferred_to_a_later_one_that_shares_a_label_with_it():
    later = BURST | {"nodeSelector": {"os": "linux", "type": "virtual"}}
    shaped = shape(pod(), {"placement": {"tiers": [{"name": "real"}, later]}}, known=LIVE)

    def score(**labels):
        terms = shaped.spec["affinity"]["nodeAffinity"][PREFERRED]
        return sum(each["weight"] for each in terms if not unmet(each["preference"], labels))

    assert (score(os="linux"), score(os="linux", type="virtual")) == (100, 1)


def test_a_later_webhook_that_picks_one_of_the_tiers_changes_nothing():
    later = copy.deepcopy(shape(pod(), TIERS, known=LIVE).pod)
    later["spec"]["nodeSelector"] = {"pool": "on-demand"}
    assert shape(later, TIERS, known=LIVE).decision.patch == ()


def test_a_wait_that_another_rule_cancels_draws_a_warning():
    assert shape(pod(), TIERS, {"placement": {"tolerations": [VIRTUAL]}}, known=LIVE).warnings == ["tier"]


def not_in(*values, key="pool"):
    term = {"matchExpressions": [{"key": key, "operator": "NotIn", "values": values}]}
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}


@pytest.mark.parametrize(
    ("spec", "pools", "tiers", "warnings"),
    [
        ({"nodeSelector": {"pool": "on-demand"}}, ["on-demand"], ["on-demand", "burst"], []),
        ({"affinity": not_in("spot")}, ["on-demand"], ["on-demand", "burst"], []),
        ({"nodeSelector": {"pool": "gpu"}}, ["gpu"], [], ["conflict"]),
        ({"affinity": not_in("spot", "on-demand")}, ["gpu"], [], ["conflict"]),
        (
            {"nodeSelector": {"pool": "gpu"}, "affinity": not_in("edge", key="type")},
            ["gpu"],
            [],
            ["conflict"],
        ),
        ({"nodeSelector": {"pool": "gpu", "type": "virtual"}}, [], ["burst"], []),
        ({"nodeName": "mine"}, ["on-demand", "gpu"], [], []),
    ],
)
def test_the_pods_own_constraints_win(spec, pools, tiers, warnings):
    shaped = shape(pod(**spec), TIERS, known=LIVE)
    assert (allowed(shaped), recorded(shaped), shaped.warnings) == (pools, tiers, warnings)


def test_tiers_are_taken_back_when_a_later_webhook_asks_for_another_pool():
    later = copy.deepcopy(shape(pod(), {"placement": {"tiers": [SPOT, ON_DEMAND]}}, known=LIVE).pod)
    later["spec"]["nodeSelector"] = {"pool": "gpu"}
    again = shape(later, {"placement": {"tiers": [SPOT, ON_DEMAND]}}, known=LIVE)
    assert (allowed(again), recorded(again)) == (["gpu"], [])


def test_so_they_are_when_that_would_leave_only_the_overflow():
    later = copy.deepcopy(shape(pod(), TIERS, known=LIVE).pod)
    later["spec"]["nodeSelector"] = {"pool": "gpu"}
    again = shape(later, TIERS, known=LIVE)
    assert (allowed(again), recorded(again)) == (["gpu"], [])


def test_a_tier_whose_nodes_are_not_tainted_draws_a_warning():
    assert shape(pod(), TIERS, known=facts(nodes=nodes(pool(8, type="virtual")))).warnings == ["tier"]


@pytest.mark.parametrize(("size", "is_denied"), [("32Gi", False), ("128Gi", True)])
def test_capacity_counts_a_tier_that_opens_later(size, is_denied):
    shaped = shape_once(pod(container(request=size)), policy(TIERS | {"capacity": {"action": "deny"}}), LIVE)
    assert bool(shaped.decision.denial) == is_denied


def test_an_audit_rule_only_records_its_tiers():
    shaped = shape(pod(), TIERS | {"mode": "audit"}, known=LIVE)
    assert (shaped.spec, recorded(shaped)) == (pod()["spec"], [])
    assert "spot, on-demand, burst after 120s" in shaped.annotations[contract.AUDIT]


@pytest.mark.parametrize(
    ("placement", "cause"),
    [
        ({"tiers": [ON_DEMAND | {"after": "1m"}]}, "needs tolerations"),
        (
            {"tiers": [BURST | {"tolerations": [VIRTUAL | {"effect": "PreferNoSchedule"}]}]},
            "needs tolerations",
        ),
        ({"tiers": [SPOT, BURST | {"tolerations": [{"key": "spot", "value": "a"}]}]}, "has no effect"),
        ({"tiers": [BURST], "tolerations": [{"operator": "Exists"}]}, "has no effect"),
        ({"tiers": [BURST | {"tolerations": [{"operator": "Exists"}]}]}, "needs a key"),
        ({"tiers": [SPOT, BURST | {"nodeSelector": {}}]}, "needs a nodeSelector"),
        ({"tiers": [SPOT, SPOT]}, "listed twice"),
        ({"tiers": [{"name": f"t{n}"} for n in range(9)]}, "at most 8"),
        ({"tiers": [SPOT], "nodeName": "a"}, "nodeName"),
        ({"nearDriver": "required", "nodeName": "a"}, "nodeName"),
    ],
)
def test_check_refuses_tiers_that_cannot_work(placement, cause):
    result = run("check", "-", input=policy_text({"placement": placement}))
    assert result.exit_code == 1
    assert cause in result.output


@pytest.mark.parametrize(
    ("scheduler", "word"), [("volcano", "queue"), ("yunikorn", "placeholders"), ("kueue", "flavor")]
)
def test_check_says_what_a_batch_scheduler_does_to_a_wait(scheduler, word):
    assert word in run("check", "-", input=policy_text(TIERS | {"batch": {"scheduler": scheduler}})).output


def test_a_gangs_placeholders_get_the_tiers_that_need_no_wait():
    driver = pod(labels={"spark-role": "driver", "spark-app-selector": "run"})
    rule = {
        "placement": TIERS["placement"] | {"nearDriver": "required"},
        "batch": {"scheduler": "yunikorn", "gang": {"executors": 2}},
    }
    groups = json.loads(shape(driver, rule, known=LIVE).annotations["yunikorn.apache.org/task-groups"])
    assert [each["tolerations"] for each in groups] == [SPOT["tolerations"]] * 2
    assert [len(each["affinity"]["nodeAffinity"][PREFERRED]) for each in groups] == [4, 4]


def stateful(number):
    obj = pod(owner="StatefulSet")
    obj["metadata"]["name"] = f"app-{number - 1}"
    return obj


@pytest.mark.parametrize("numbered", [executor, stateful])
@pytest.mark.parametrize(("ordinal", "picked"), [({"first": 2}, [1, 2]), ({"every": 5}, [5, 10])])
def test_an_ordinal_picks_pods_by_their_place(numbered, ordinal, picked):
    rules = {"match": {"ordinal": ordinal}, "placement": {"nodeSelector": {"pool": "on-demand"}}}, TIERS
    assert [
        n for n in range(1, 12) if allowed(shape(numbered(n), *rules, known=LIVE)) == ["on-demand"]
    ] == picked


@pytest.mark.parametrize(
    "obj", [pod(), executor("x"), executor(0), pod(owner="ReplicaSet"), pod(owner="StatefulSet")]
)
def test_a_pod_with_no_number_matches_no_ordinal(obj):
    assert shape(obj, {"match": {"ordinal": {"every": 1}}, "memory": {}}).decision.rules == ()


@pytest.mark.parametrize("ordinal", [{}, {"first": 0}, {"first": 1, "every": 2}, None])
def test_an_ordinal_takes_one_number(ordinal):
    assert run("check", "-", input=policy_text({"match": {"ordinal": ordinal}, "memory": {}})).exit_code == 1


def test_mutate_warns_that_a_stateful_sets_template_stands_for_all_of_its_ordinals(tmp_path):
    path = write_policy(tmp_path, {"match": {"ordinal": {"first": 1}}, "memory": {}})
    obj = {
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"name": "db"},
        "spec": {"template": pod()},
    }
    assert "what the first would" in run("mutate", "--policy", path, "-", input=json.dumps(obj)).stderr


NEAR = {"placement": {"nearDriver": "required"}}


def nearness(shaped):
    return list(shaped.spec.get("affinity", {}).get("podAffinity", {}))


def test_only_an_executor_is_kept_near_and_each_app_near_its_own():
    assert nearness(shape(pod(labels={"spark-role": "driver", "spark-app-selector": "run"}), NEAR)) == []
    for app in ("one", "two"):
        obj = executor()
        obj["metadata"]["labels"]["spark-app-selector"] = app
        (term,) = shape(obj, NEAR).spec["affinity"]["podAffinity"][REQUIRED]
        assert term == {"topologyKey": ZONE, "labelSelector": {"matchLabels": {"spark-app-selector": app}}}


@pytest.mark.parametrize(
    ("spec", "placement", "known"),
    [
        ({"tolerations": [VIRTUAL]}, {}, facts()),
        ({}, {"tiers": [ON_DEMAND, BURST]}, facts(nodes=nodes(pool(8, pool="on-demand", **{ZONE: "a"})))),
        ({}, {}, facts(nodes=nodes(pool(8)))),
        (
            {},
            {"tiers": [ON_DEMAND, SPOT]},
            facts(nodes=nodes(pool(8, pool="on-demand", **{ZONE: "a"}), POOLS["spot"])),
        ),
        (
            {"nodeSelector": {"pool": "spot"}},
            {},
            facts(nodes=nodes(pool(8, **{ZONE: "a"}), pool(8, pool="spot", **{ZONE: "b"}))),
        ),
        ({"nodeSelector": {ZONE: "b"}}, {}, facts()),
        (
            {},
            {
                "topologySpreadConstraints": [
                    {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
                ]
            },
            facts(),
        ),
        ({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "a"}}]}, {}, facts()),
    ],
)
def test_a_zone_that_could_strand_a_pod_is_only_preferred(spec, placement, known):
    assert nearness(shape(executor(**spec), {"placement": NEAR["placement"] | placement}, known=known)) == [
        PREFERRED
    ]


def test_a_later_webhook_that_sends_the_pod_to_a_virtual_node_lifts_the_requirement():
    later = copy.deepcopy(shape(executor(), NEAR).pod)
    later["spec"]["tolerations"] = [VIRTUAL]
    assert nearness(shape(later, NEAR)) == [PREFERRED]
