import pytest

from tests.builders import captured, container, pod, shape
from tests.reports.saved import column, jvm, namespace, quota
from webhook.kube.quantity import MIB

SIZE = {"memory": {}}
SPOT = {"placement": {"nodeSelector": {"pool": "spot"}}}


@pytest.mark.parametrize(
    ("request_", "limit", "risks"),
    [
        ("4Gi", "4Gi", ["critical"]),
        ("4200Mi", "4200Mi", ["high"]),
        ("4Gi", "4505Mi", ["medium"]),
        ("1Gi", None, ["medium"]),
        ("5Gi", "6Gi", ["low"]),
        ("4505Mi", "4505Mi", []),
        (None, "4505Mi", []),
    ],
)
def test_risk_follows_from_heap_request_and_limit(audit, request_, limit, risks):
    assert column(audit(jvm(request=request_, limit=limit))["findings"], "risk") == risks


def test_findings_rank_by_risk_and_then_by_the_memory_at_stake(audit):
    pods = [jvm("low", request="5Gi", limit="60Gi"), jvm("one", request="3Gi"), *[jvm("many")] * 4]
    found = audit(*pods, jvm("doomed", limit="4Gi"))["findings"]
    assert column(found, "workload", "pods") == [
        ("named/doomed", 1),
        ("named/many", 4),
        ("named/one", 1),
        ("named/low", 1),
    ]


def test_a_pod_that_is_no_jvm_is_counted_but_not_at_risk(audit):
    report = audit(pod(container(request="1Gi", limit="2Gi")))
    assert (report["findings"], report["total"]["changed"], report["total"]["after"]) == ([], 0, 1024 * MIB)


def test_a_jvm_is_at_risk_though_no_rule_sizes_it(audit):
    report = audit(jvm(), jvm("vpa", annotations={"vpaUpdates": ""}), rules=[SPOT])
    assert column(report["findings"], "need") == [4505 * MIB] * 2


def test_risk_goes_by_the_policys_own_overhead(audit):
    report = audit(jvm(request="4505Mi"), rules=[{"memory": {"overhead": {"min": "1Gi"}}}])
    assert column(report["findings"], "risk", "need") == [("high", 5120 * MIB)]


def test_requests_add_up_by_namespace_and_workload(audit):
    done = jvm("done") | {"status": {"phase": "Succeeded"}}
    report = audit(jvm(), jvm(), captured("spark-2.3.0-executor-mem-4g"), done)
    assert column(report["namespaces"], "namespace", "pods", "before", "after") == [
        ("jobs", 2, 8192 * MIB, 9010 * MIB),
        ("spark-jobs", 1, 4096 * MIB, 4505 * MIB),
    ]
    assert column(report["workloads"], "workload") == ["named/app", "spark/etl/executor/0"]


def test_a_node_from_the_scheduler_does_not_hide_placement(audit):
    assert audit(jvm(nodeName="node-1"), rules=[SPOT])["total"]["changed"] == 1


@pytest.mark.parametrize("rule", [SIZE | SPOT, SIZE | {"placement": {"nodeName": ["a", "b", "c"]}}])
def test_a_pod_that_this_policy_shaped_does_not_change(audit, rule):
    report = audit(shape(jvm(), rule).pod, namespace(), rules=[rule])
    assert (report["total"]["changed"], report["missed"], report["warnings"]) == (0, [], [])


def test_a_pinned_pod_changes_if_the_policy_names_another_node(audit):
    pinned = shape(jvm(), {"placement": {"nodeName": "a"}}).pod
    assert audit(pinned, rules=[{"placement": {"nodeName": "b"}}])["total"]["changed"] == 1


def test_a_denied_pod_is_listed_and_requests_nothing(audit):
    report = audit(jvm(), rules=[{"memory": {"max": "1Gi", "onExceed": "deny"}}])
    assert report["warnings"][0]["text"].startswith("denied: ")
    assert report["total"]["after"] == 0


def test_only_unshaped_pods_of_enabled_namespaces_were_missed(audit):
    pods = jvm("missed"), shape(jvm("shaped")).pod, jvm("right", request="4505Mi")
    elsewhere = [jvm(namespace=name) for name in ("off", "kube-system")]
    report = audit(*pods, *elsewhere, namespace(), namespace("off", enabled=False), namespace("kube-system"))
    assert column(report["missed"], "namespace", "examples", "text") == [
        ("jobs", ["missed"], "lacks: memory")
    ]


def test_unknown_namespace_labels_are_noted_and_a_flag_supplies_them(audit):
    assert "labels of 1 namespace are not known" in audit(jvm())["notes"][0]
    report = audit(jvm(), args=["--namespace-labels", "podshaper.io/enabled=true"])
    assert (len(report["missed"]), report["notes"]) == (1, [])


def test_rules_that_match_nothing_are_named(audit):
    rules = [
        SIZE,
        {"name": "typo", "match": {"namespaces": ["jbos"]}} | SPOT,
        {"name": "huge", "match": {"memory": {"atLeast": "32Gi"}}} | SPOT,
        {"name": "trial", "mode": "audit"} | SPOT,
    ]
    report = audit(jvm(), namespace(), rules=rules)
    assert report["idleRules"] == ["typo", "huge"]
    assert report["notes"] == ["rules in audit mode change nothing, so they add nothing here: trial"]


def test_a_raise_that_alone_would_pass_a_hard_quota_is_withheld_as_by_the_webhook(audit):
    report = audit(jvm(), quota({"memory": "4200Mi"}))
    assert report["total"]["after"] == report["total"]["before"]
    assert "over ResourceQuota" in report["warnings"][0]["text"]


@pytest.mark.parametrize(
    ("given", "afters"),
    [
        (quota({"requests.memory": "9000Mi"}), [9010]),
        (quota({"memory": "9010Mi"}), [9010]),
        (quota({"requests.memory": "9011Mi", "requests.cpu": "0"}), []),
        (quota({"limits.memory": "9010Mi"}), []),
        (quota({"memory": "10000Mi"}, used={"memory": "9192Mi"}), [10010]),
        (quota({"memory": "4505Mi"}, scopes=["Terminating"]), [4505]),
        (quota({"memory": "5000Mi"}, scopes=["NotTerminating"]), []),
    ],
)
def test_a_quota_is_exhausted_by_the_growth_of_the_pods_in_its_scope(audit, given, afters):
    report = audit(jvm(), jvm("job", activeDeadlineSeconds=60), given)
    assert [row["after"] / MIB for row in report["exhaustedQuotas"]] == afters
