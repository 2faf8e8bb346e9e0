"""When a tier opens, on a clock that the test moves, against the real API server."""

import gc
import json
import sys
import tracemalloc
from datetime import UTC, datetime

import pytest

from testbed.controller import pod_path
from tests.builders import NAMESPACE, facts, pod, policy, policy_text
from tests.controller.bench import Bench
from webhook.controller.duties.tiers import TiersDuty
from webhook.formats import contract
from webhook.formats.tiers import PodTier, TierRecord
from webhook.kube.pod import Toleration
from webhook.policy import parse_policy
from webhook.policy.teams import TeamPolicy


def tier(name, after):
    return {"name": name, "after": f"{after}s", "tolerations": [{"key": name, "operator": "Exists"}]}


@pytest.fixture
def duty(bench):
    bench.policy = policy({"placement": {"tiers": [tier("soon", 60), tier("late", 120)]}})
    duty = TiersDuty(bench.context)
    bench.run(duty)
    return duty


@pytest.fixture
def waiting(api, bench, create, duty):
    """Stores a pod that has been unschedulable since `ago` seconds before the bench's time."""

    def make(name="app", *, ago=0, reason="Unschedulable", gated=False, keys=("soon", "late")):
        tiers = (
            PodTier(key, after=60 * n, tolerations=(Toleration(key, "Exists"),))
            for n, key in enumerate(keys, 1)
        )
        obj = create(name, annotations={contract.TIERS: str(TierRecord(1, tuple(tiers), gated))})
        since = datetime.fromtimestamp(bench.clock.now() - ago, UTC).isoformat()
        condition = {"type": "PodScheduled", "status": "False", "reason": reason, "lastTransitionTime": since}
        bench.show(api.patch(f"{pod_path(obj)}/status", {"status": {"conditions": [condition]}}))
        return obj

    return make


@pytest.fixture
def opened_at(api, bench, duty):
    def look(obj, elapsed):
        bench.clock.elapsed = elapsed
        bench.run(duty)
        bench.run(duty)  # The watch has not shown the first pass's patch yet.
        bench.show(now := api.get(pod_path(obj)))
        return [each["key"] for each in now["spec"]["tolerations"] if "/" not in each["key"]]

    return look


def test_each_tier_opens_once_after_its_own_wait(api, namespace, waiting, opened_at):
    obj = waiting()
    assert [opened_at(obj, elapsed) for elapsed in (60, 61, 120, 121, 500)] == [
        [],
        ["soon"],
        ["soon"],
        *[["soon", "late"]] * 2,
    ]
    events = api.get(f"/api/v1/namespaces/{namespace}/events")["items"]
    assert [(each["reason"], each["involvedObject"]["uid"]) for each in events] == [
        ("TierOpened", obj["metadata"]["uid"])
    ] * 2


def test_a_namespaces_events_wait_until_its_pods_are_opened(api, bench, duty, namespace, waiting):
    events = f"/api/v1/namespaces/{namespace}/events"
    waiting("first", ago=70)
    bench.run(duty)
    waiting("second", ago=70)
    bench.run(duty)
    assert api.get(events)["items"] == []
    bench.run(duty)
    assert len(api.get(events)["items"]) == 2


def test_time_behind_a_gate_does_not_count(waiting, opened_at):
    assert opened_at(waiting("held", ago=999, reason="SchedulingGated", gated=True), 0) == []
    released = waiting("released", ago=999, gated=True)
    assert (opened_at(released, 30), opened_at(released, 100)) == ([], ["soon"])


def test_a_pod_that_was_bound_a_moment_ago_is_left_alone(api, waiting, opened_at):
    obj = waiting()
    api.create(f"{pod_path(obj)}/binding", {"metadata": {"name": "app"}, "target": {"name": "node"}})
    assert opened_at(obj, 500) == []


def test_a_forged_annotation_gets_no_toleration_that_the_policy_lacks(api, namespace, waiting, opened_at):
    assert opened_at(waiting(keys=["control-plane"]), 500) == []
    events = api.get(f"/api/v1/namespaces/{namespace}/events")["items"]
    assert [each["reason"] for each in events] == ["TierNotOpened"]


def test_an_edit_of_the_policy_strands_no_pod_that_waits(bench, waiting, opened_at):
    obj = waiting()
    bench.policy = policy({"memory": {}})
    assert opened_at(obj, 500) == ["soon", "late"]


@pytest.mark.parametrize(
    "rule",
    [
        {"match": {"namespaces": ["another"]}},
        {"match": {"selector": {"matchLabels": {"a": "b"}}}},
        {"match": {"memory": {"atLeast": "1Ti"}}},
        {"mode": "audit"},
    ],
    ids=["namespace", "label", "size", "audit"],
)
def test_a_forged_annotation_gets_no_toleration_that_only_other_pods_are_given(
    api, bench, namespace, waiting, opened_at, rule
):
    bench.policy = policy(rule | {"placement": {"tiers": [tier("gpu", 60)]}})
    assert opened_at(waiting(keys=["gpu"]), 500) == []
    events = api.get(f"/api/v1/namespaces/{namespace}/events")["items"]
    assert [each["reason"] for each in events] == ["TierNotOpened"]


def test_a_forged_annotation_shortens_no_wait(waiting, opened_at):
    obj = waiting(keys=["late"])  # It claims a wait of 60 s.
    assert (opened_at(obj, 100), opened_at(obj, 121)) == ([], ["late"])


@pytest.mark.parametrize(("label", "keys"), [("true", ["gpu"]), ("other", [])])
def test_a_teams_tier_opens_only_where_a_central_one_could(bench, namespace, waiting, opened_at, label, keys):
    placing = {"placement": {"tiers": [tier("gpu", 60)]}}
    match = {"namespaceSelector": {"matchLabels": {contract.ENABLED: label}}, "images": ["never"]}
    central = parse_policy(
        (policy_text({"match": match} | placing) + "teamPolicies: {namespaces: '*'}").encode()
    )
    team = TeamPolicy(namespace).edited({"policy.yaml": policy_text(placing).encode()}, central)
    bench.policy = central.with_teams({namespace: team})
    assert opened_at(waiting(keys=["gpu"]), 500) == keys


def test_a_pod_that_was_refused_a_tier_is_looked_at_again_once_the_policy_has_it(
    bench, duty, monkeypatch, namespace, waiting, opened_at
):
    obj, listed = waiting(keys=["new"]), []
    assert opened_at(obj, 500) == []
    monkeypatch.setattr(bench.context.records, "relist_namespace", listed.append)
    bench.policy = policy({"placement": {"tiers": [tier("new", 60)]}})
    assert (opened_at(obj, 500), listed, opened_at(obj, 500)) == ([], [namespace], ["new"])


def forged(number=0, **spec):
    claims = [{"name": "x", "after": 60 + number, "tolerations": [{"key": f"k{n}"} for n in range(1000)]}]
    obj = pod(
        annotations={contract.TIERS: json.dumps({"version": 1, "tiers": claims}, separators=(",", ":"))},
        **spec,
    )
    obj["metadata"] |= {"name": f"pod-{number}", "uid": str(number)}
    return obj


@pytest.fixture
def offline():
    bench = Bench(
        policy=policy({"placement": {"tiers": [tier("x", 60)]}}),
        facts=facts(labels={contract.ENABLED: "true"}),
    )
    TiersDuty(bench.context)
    return bench


def test_a_forged_annotation_is_not_held_against_each_toleration(offline):
    obj, calls = forged(tolerations=[{"key": f"own{number}"} for number in range(10_000)]), []
    sys.setprofile(lambda *_: calls.append(None))
    try:
        offline.show(obj)
    finally:
        sys.setprofile(None)
    assert (len(offline.context.records.pods.records[NAMESPACE, "pod-0"].details), len(calls) < 10_000) == (
        1,
        True,
    )


def test_less_is_kept_of_a_forged_annotation_than_it_holds(offline):
    pods = [forged(number) for number in range(200)]
    tracemalloc.start()
    try:
        for each in pods:
            offline.show(each)
        gc.collect()
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (len(offline.context.records.pods.records), kept / len(pods) < 4096) == (200, True)
