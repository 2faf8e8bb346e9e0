"""What the controller keeps of a pod, and does for an idle one, does not grow with what a tenant writes."""

import gc
import tracemalloc
from datetime import UTC, datetime
from unittest.mock import Mock

import pytest

from testbed.controller import executor_pod, is_gated, pod_path
from tests.builders import NAMESPACE, container, facts, pod, policy
from tests.controller.bench import Bench
from tests.controller.test_duties import LEARNING, killed, stored_digest
from webhook.controller.duties import DUTIES, gates, usage
from webhook.controller.manager import Manager
from webhook.formats import batch, contract
from webhook.formats.usage import read_usage
from webhook.kube import paths
from webhook.kube.facts import Facts, NamespaceFacts
from webhook.policy.teams import TeamPolicy

OPTED_IN = {contract.ENABLED: "true"}
KILLED = {"terminated": {"reason": "OOMKilled", "exitCode": 137, "finishedAt": datetime.now(UTC).isoformat()}}


def bloated(number, **options):
    """Returns an executor of over a megabyte, with every field as large as the API server lets it be."""
    obj, text = executor_pod(f"app-{number}", 2, **options), f"{number:08}" * 12_000
    metadata, spec = obj["metadata"], obj["spec"]
    metadata["namespace"] = NAMESPACE
    metadata["labels"] |= {f"label-{each}": "a" for each in range(3000)}
    metadata["annotations"] = {f"note-{each}": "a" for each in range(3000)} | {"long": text}
    metadata["annotations"][batch.VOLCANO_GROUP] = f"podshaper-{number:020}"
    metadata["ownerReferences"] = [{"apiVersion": "v1", "kind": kind, "name": text} for kind in ("Pod", text)]
    spec["containers"][0]["env"].append({"name": "SETTINGS", "value": text})
    spec["containers"].append(container("sidecar", image=text))
    spec["tolerations"] = [{"key": f"taint-{each}"} for each in range(500)]
    return obj


@pytest.mark.parametrize("state", ["held", "killed", "pending"])
def test_a_standby_keeps_a_few_kilobytes_of_a_large_pod(state):
    bench = Bench(policy=LEARNING, facts=facts(labels=OPTED_IN))
    duties = {duty.name: duty for duty in (make(bench.context) for make in DUTIES)}

    def show(number):
        obj = bloated(number, is_held=state == "held")
        if state == "killed":  # A pod with more than 64 KiB of names and images is matched by no rule.
            del obj["spec"]["containers"][1], obj["metadata"]["ownerReferences"][1]
            status = {"name": obj["spec"]["containers"][0]["name"], "state": KILLED}
            obj["status"] = {"phase": "Failed", "containerStatuses": [status]}
        bench.show(obj)

    show(0)
    tracemalloc.start()
    try:
        for number in range(1, 11):
            show(number)
        gc.collect()
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(duties["oom"]._detector.pending()) + len(bench.context.records.pods.records) == 11
    assert kept / 10 < 16_000


@pytest.mark.parametrize(
    ("match", "is_held"),
    [
        ({"selector": {"matchLabels": {"team": "etl"}}}, True),
        ({"annotations": {"example.com/class": "nightly"}}, True),
        ({"images": ["example.invalid/logs:*"]}, True),
        ({"serviceAccounts": ["spark"]}, True),
        ({"ownerKinds": ["Pod"]}, True),
        ({"namespaceSelector": {"matchLabels": OPTED_IN}}, True),
        ({"memory": {"atLeast": "5Gi"}}, True),
        ({"memory": {"atLeast": "6Gi"}}, False),
        ({"selector": {"matchLabels": {"team": "web"}}}, False),
    ],
    ids=str,
)
def test_a_later_policy_can_match_a_large_held_executor_by_anything(api, bench, create, match, is_held):
    duty = gates.GatesDuty(bench.context)
    labels = {"spark-role": "executor", "spark-app-selector": "app", "team": "etl"}
    create("first", labels=labels | {"spark-exec-id": "1"})
    held = create(
        "second",
        container(request="4Gi"),
        container("logs", request="1Gi", image="example.invalid/logs:1"),
        labels=labels | {"spark-exec-id": "2"},
        annotations={"long": "a" * 200_000, "example.com/class": "nightly"},
        owner="Pod",
        serviceAccountName="spark",
        schedulingGates=[{"name": contract.GATE}],
    )
    bench.policy = policy({"match": match, "batch": {"maxExecutors": 1}})
    bench.run(duty)
    assert is_gated(api.get(pod_path(held))) == is_held


def test_an_idle_app_is_judged_again_only_when_the_policy_or_its_namespace_changes(monkeypatch):
    bench = Bench(policy=policy({"batch": {"maxExecutors": 1}}), facts=facts(labels=OPTED_IN))
    duty, decide = gates.GatesDuty(bench.context), Mock(wraps=gates.decide)
    monkeypatch.setattr(gates, "decide", decide)
    monkeypatch.setattr(bench.context.records, "staleness", lambda: 0)
    for number in (1, 2):
        obj = executor_pod("etl", number, is_held=number == 2)
        bench.show(obj | {"metadata": obj["metadata"] | {"namespace": NAMESPACE}})

    def decisions_in_three_passes():
        decide.reset_mock()
        for _ in range(3):
            bench.clock.elapsed += 1
            bench.run(duty)
        return decide.call_count

    assert (decisions_in_three_passes(), decisions_in_three_passes()) == (1, 0)
    bench.facts = Facts({**bench.facts.namespaces, "another": NamespaceFacts(OPTED_IN)})
    assert decisions_in_three_passes() == 0
    bench.facts = facts(labels=OPTED_IN | {"tier": "gold"})
    assert decisions_in_three_passes() == 1
    bench.policy = policy({"batch": {"maxExecutors": 1}})
    assert decisions_in_three_passes() == 1
    for team, decisions in (("another", 0), (NAMESPACE, 1)):
        bench.policy = bench.policy.with_teams({team: TeamPolicy(team)})
        assert decisions_in_three_passes() == decisions


def test_an_executor_that_cannot_be_judged_is_let_go_and_stops_no_other(api, bench, create, monkeypatch):
    duty, decide = gates.GatesDuty(bench.context), gates.decide
    monkeypatch.setattr(
        gates, "decide", lambda pod, *rest: 1 / 0 if pod.metadata.labels else decide(pod, *rest)
    )
    gate = [{"name": contract.GATE}]
    held = [create("odd", labels={"odd": "yes"}, schedulingGates=gate), create("plain", schedulingGates=gate)]
    bench.run(duty)
    assert not any(is_gated(api.get(pod_path(each))) for each in held)


@pytest.mark.parametrize("letter", ["\x01", "\N{SNAKE}"], ids=["control", "wide"])
def test_long_names_of_workloads_cannot_push_the_usage_report_past_a_config_map(bench, namespace, letter):
    duty = usage.UsageDuty(bench.context)
    for number in range(usage.MOST_APPS):
        obj = pod(container(request="7Ei"), annotations={contract.WORKLOAD: f"{number}{letter * 300}"})
        obj["metadata"] |= {"name": str(number), "namespace": namespace}
        bench.show(obj)
    bench.run(duty)
    stored = bench.context.install.config_map(contract.USAGE)
    report = read_usage(stored)
    assert len(report.apps) + report.apps_left_out == report.queues[0].total.pending == usage.MOST_APPS
    assert len(stored.entries()["usage.json"]) < 600_000


@pytest.mark.parametrize(
    "text",
    ['{"x":' + "[" * 20_000, '{"x":' * 4000, "9" * 20_000, "9" * 18 + "Ei", "\x00\x1b\n" * 100],
    ids=["deep", "nested", "long", "large", "control"],
)
def test_no_annotation_makes_a_duty_fail(api, bench, create, namespace, text, caplog):
    sizing = {"memory": {"max": "64Gi", "oom": {}}, "batch": {"maxExecutors": 1, "scheduler": "yunikorn"}}
    bench.policy, duties = policy(sizing), [kind(bench.context) for kind in DUTIES]
    keys = {*contract.RECORDS, *contract.INPUTS, batch.VOLCANO_QUEUE, batch.YUNIKORN_GROUPS} - {
        contract.MIRROR
    }
    for number, key in enumerate(sorted(keys)):
        obj = executor_pod(f"app-{number}", 2, is_held=True)
        obj["metadata"]["annotations"] = {batch.VOLCANO_GROUP: f"podshaper-{number:020}", key: text}
        status = {"containerStatuses": [{"name": obj["spec"]["containers"][0]["name"], "lastState": KILLED}]}
        bench.show(api.create(paths.PODS.path(namespace), obj) | {"status": status})
    killed(create, "sound")
    manager = Manager(duties)
    assert [manager.run_once(duty) for duty in duties] == [0] * len(duties)
    assert "named/w" in [entry.workload for entry in stored_digest(bench).history]
    assert [record.fields for record in caplog.records if record.levelname == "ERROR"] == []
