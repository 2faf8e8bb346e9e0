"""One budget bounds a review, whatever its pod, its team's rules and its namespace have.

Work is counted here in lines of Python. `make bench ARGS=costly` has the time.
"""

import sys
from importlib import import_module

import msgspec
import pytest

from testbed.costly import MOST, NAMESPACE, Tenant
from tests.builders import container, pod, policy, shape
from webhook import budget
from webhook.budget import Budget, OverBudget, count_values, spend
from webhook.kube.facts import NO_FACTS
from webhook.kube.pod import Pod
from webhook.shaping import decide

MOST_LINES = 20 * budget.REVIEW_STEPS
REMEMBERED = import_module("webhook.shaping.decide")._decisions


def decided(traits):
    """Returns the decision, and the lines that it took with nothing remembered."""
    tenant, lines = Tenant.having(traits), 0
    arguments = msgspec.convert(tenant.pod, Pod), tenant.policy(), tenant.facts()
    assert not arguments[1].for_namespace(NAMESPACE).team_error

    def count(*_):
        nonlocal lines
        lines += 1
        return count

    REMEMBERED.clear()
    earlier = sys.gettrace()
    sys.settrace(count)
    try:
        return decide(*arguments, namespace=NAMESPACE), lines
    finally:
        sys.settrace(earlier)


def reasons(decision):
    return [each.reason for each in decision.warnings]


def test_the_checks_of_a_teams_rule_against_a_pods_terms_share_one_budget():
    decision, lines = decided({"rules' selector": 32, "rules' spreads": 48, "pod affinity": 981})
    assert (decision.patch, decision.denial, reasons(decision)) == ((), "", ["too-large"])
    assert lines < MOST_LINES


@pytest.mark.parametrize("name", MOST)
def test_no_amount_of_a_trait_takes_more(name):
    beside = {"killed": 1, "pools": 50, "tiers": 3, "audit": 1, "quotas": 1, "rules' selector": 4, "cpu": 1}
    for amount in {max(1, MOST[name] // part) for part in (2, 16, 128)}:
        assert decided(beside | {name: amount})[1] < MOST_LINES, amount


@pytest.mark.parametrize(
    "traits",
    [
        {"text": 3_000_000},
        {"variables": 50_000},
        {"annotation": 250_000},
        {"containers": 50},
        {"rules": 90, "audit": 1, "pools": 300},
        {"rules' selector": 32, "rules' spreads": 48},
        {"killed": 1, "containers": 3, "quotas": 2, "pools": 400, "tiers": 3},
        {"driver": 1, "tiers": 8, "pools": 400, "audit": 1},
        {"values": 1000, "pools": 1600, "node shapes": 50},
    ],
    ids=lambda each: ", ".join(each),
)
def test_what_real_users_bring_is_within_it(traits):
    decision, _ = decided(traits)
    assert (decision.outcome, "too-large" in reasons(decision)) == ("shaped", False)


def test_a_rule_may_list_any_number_of_nodes():
    nodes = [f"node-{number}" for number in range(2000)]
    assert shape(pod(), {"placement": {"nodeName": nodes}}).spec["nodeName"] in nodes
    assert shape(pod(), {"placement": {"nodeName": nodes, "pinBy": "affinity"}}).spec["affinity"]


@pytest.mark.parametrize("traits", [{"rules": 5, "containers": 2}, {"product": 1, "ConfigMaps": 1}])
def test_what_is_remembered_changes_no_pods_fate(traits):
    tenant = Tenant.having(traits)
    tenant.spec["containers"][0]["image"] = "elasticsearch:only-here"
    arguments, costs = (msgspec.convert(tenant.pod, Pod), tenant.policy(), tenant.facts()), []
    REMEMBERED.clear()
    for _ in range(3):
        with (whole := Budget(budget.REVIEW_STEPS, "")):
            decide(*arguments, namespace=NAMESPACE)
        costs.append(budget.REVIEW_STEPS - whole.left)
    assert (len(REMEMBERED._results), len(set(costs))) == (1, 1)


def test_hundreds_of_central_globs_leave_room_for_a_pod_with_sidecars():
    rules = [{"match": {"images": [f"*/payments/service-{n}:*"]}, "memory": {}} for n in range(1000)]
    sidecars = [
        container(f"s{n}", image=f"registry.example/platform/agent-{n}@sha256:{'a' * 64}") for n in range(8)
    ]
    main = container(heap="1g", image="registry.example/payments/service-7:1")
    assert shape(pod(main, *sidecars), *rules).decision.rules == ("rule-7",)


def test_the_scripts_of_init_containers_do_not_cost_the_main_container_its_heap():
    script = container("init", image="apache/kafka", command=["sh", "-c", "/opt/kafka/bin/step.sh;" * 300])
    assert shape(pod(container(heap="1g"), initContainers=[script] * 3)).memory() == (2432, 2432)


def test_a_long_script_costs_its_heap_and_not_the_pods_placement():
    main = container(command=["sh", "-c", "a;" * 8000 + "java -Xmx1g App"])
    assert shape(pod(main), {"memory": {}, "placement": {"nodeSelector": {"a": "b"}}}).spec["nodeSelector"]


def test_a_budget_inside_another_draws_on_both():
    with (outer := Budget(10, "outer")):
        with Budget(8, "inner"):
            spend(6)
        assert outer.left == 4
        with Budget(8, "inner"), pytest.raises(OverBudget):
            spend(5)
    spend(1 << 60)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (rb'[1,2,{"a":3}]', 4),
        (rb'["[,{",",,"]', 2),
        (rb'["\",,,\"",1]', 2),
        (rb'["\\",1,"\\\",,"]', 3),
    ],
)
def test_values_are_counted_outside_strings_alone_wherever_the_text_is_cut(monkeypatch, text, count):
    for size in (1, 2, 1000):
        monkeypatch.setattr(budget, "_PIECE", size)
        assert count_values(text, 100) == count


def test_counting_stops_past_the_most():
    assert 10 < count_values(b'"",' * 1_000_000, 10) < 30_000
    assert 10 < count_values(b'"' * 1_000_000, 10) < 30_000


def test_a_pod_with_too_many_gates_is_refused_before_its_containers_are_read(monkeypatch):
    monkeypatch.setattr("webhook.shaping.input.read_jvms", None)
    gated = pod(container(heap="1g"), schedulingGates=[{"name": f"g{n}"} for n in range(50_000)])
    decision = decide(msgspec.convert(gated, Pod), policy({"memory": {}}), NO_FACTS)
    assert [each.reason for each in decision.warnings] == ["too-large"]
