"""What holds for every pod under every policy."""

import copy
import json
import sys
from collections import Counter
from unittest import mock

import msgspec
import pytest
from hypothesis import given

from tests import strategies
from tests.builders import NAMESPACE, container, memory, pod, policy, shape, shape_once
from tests.strategies import UNKNOWN, seeded
from webhook.formats import contract
from webhook.kube.pod import Pod
from webhook.kube.selectors import REQUIRED
from webhook.policy.conditions import Target
from webhook.policy.matching import Candidate
from webhook.shaping import decide, steps

cases = given(strategies.pods, strategies.rules, strategies.facts)

# Each of these must turn up, or the properties say less than they seem to.
BRANCHES = {
    *(
        ("changed", reason)
        for reason in ("memory", "toleration", "selector", "node", "affinity", "spread", "label", "tier")
    ),
    *(("warning", reason) for reason in ("above-max", "limit-range", "conflict", "unknown-heap")),
    *(("kept", reason) for reason in ("audit", "daemon", "own-node", "sized")),
}


def containers(obj):
    return [*obj["spec"].get("initContainers", ()), *obj["spec"]["containers"]]


def without(obj, *annotations):
    obj = copy.deepcopy(obj)
    own = obj["metadata"].get("annotations", {})
    obj["metadata"]["annotations"] = {key: value for key, value in own.items() if key not in annotations}
    return obj


def test_the_patch_applies_and_a_second_pass_is_empty():
    reached = Counter()

    @seeded(300)
    @cases
    def check(obj, rules, known):
        shaped = shape(obj, *rules, known=known)
        reached.update((note.level, note.reason) for note in shaped.decision.notes)

    check()
    assert BRANCHES - set(reached) == set()


@seeded(60)
@cases
def test_unknown_fields_survive(obj, rules, known):
    shaped = shape_once(obj, policy(*rules), known).pod
    marker = json.dumps(UNKNOWN)[1:-1]
    assert json.dumps(shaped).count(marker) == json.dumps(obj).count(marker) > 0


@seeded(100)
@cases
def test_memory_that_the_owner_chose_never_falls_without_allow_shrink(obj, rules, known):
    obj = without(obj, contract.LIMIT_RANGER)
    rules = [
        rule | {"memory": rule["memory"] | {"allowShrink": False}} if "memory" in rule else rule
        for rule in rules
    ]
    shaped = shape_once(obj, policy(*rules), known).pod
    for before, after in zip(
        [obj["spec"], *containers(obj)], [shaped["spec"], *containers(shaped)], strict=True
    ):
        assert all((new or 0) >= (old or 0) for old, new in zip(memory(before), memory(after), strict=True))


@seeded(100)
@cases
def test_audit_rules_change_nothing_but_the_audit_annotation(obj, rules, known):
    named = [rule | {"name": f"rule-{index}"} for index, rule in enumerate(rules)]
    audited = shape_once(obj, policy(*named), known)
    enforced = shape_once(obj, policy(*(rule for rule in named if "mode" not in rule)), known)
    assert without(audited.pod, contract.AUDIT, contract.POLICY) == without(enforced.pod, contract.POLICY)
    assert (audited.decision.denial, audited.warnings) == (enforced.decision.denial, enforced.warnings)


@seeded(100)
@given(
    strategies.pods,
    strategies.few(strategies.some(match=strategies.blocks, exclude=strategies.few(strategies.blocks)), 12),
    strategies.facts,
)
def test_the_index_finds_exactly_the_rules_that_trying_each_finds(obj, rules, known):
    loaded = policy(*rules)
    target = Target(msgspec.convert(obj, Pod), NAMESPACE, known.namespace(NAMESPACE).labels)
    verdicts = [matcher.judge(target) for matcher in loaded.matchers]
    assert list(loaded.candidates(target)) == [each for each in verdicts if isinstance(each, Candidate)]


@seeded(60)
@given(strategies.pods, strategies.pods, strategies.rules, strategies.facts, strategies.facts)
def test_a_remembered_decision_equals_a_fresh_one(obj, other, rules, known, other_known):
    """The pods differ in one part each, which is where a key that left something out would show."""
    loaded, decisions = policy(*rules), sys.modules[decide.__module__]._decisions
    variants = [(obj, known), (obj, other_known), (obj | {"metadata": other["metadata"]}, known)]
    variants += [(obj | {"spec": obj["spec"] | {key: value}}, known) for key, value in other["spec"].items()]
    for uid, (variant, facts) in enumerate(variants * 3):
        decision = shape_once(variant, loaded, facts, str(uid)).decision
        with (
            mock.patch.dict(decisions._results, clear=True),
            mock.patch.dict(steps._placements._results, clear=True),
        ):
            assert decision == shape_once(variant, loaded, facts, str(uid)).decision


TERM = {"matchExpressions": [strategies.requirement("pool", "Exists")]}
OVERSIZED = {
    "containers": pod(*[container()] * 600),
    "text": pod(container(image="a" * 20_000_000)),
    "annotations": pod(annotations={contract.LIMIT_RANGER: " memory," * 100_000}),
    "tolerations": pod(tolerations=[{}] * 50_000),
    "spread constraints": pod(topologySpreadConstraints=[{"topologyKey": "zone"}] * 40_000),
    "pod affinity": pod(affinity={"podAffinity": {REQUIRED: [{"topologyKey": "zone"}] * 20_000}}),
    "affinity": pod(affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [TERM] * 10_000}}}),
}


@pytest.mark.parametrize("name", OVERSIZED)
def test_a_pod_with_too_much_of_something_is_left_alone(name):
    shaped = shape(OVERSIZED[name], {"placement": {"nodeName": "node-a", "pinBy": "affinity"}})
    assert (shaped.decision.patch, shaped.warnings) == ((), ["too-large"])


def test_an_audit_record_that_does_not_fit_does_not_hold_back_enforcing_rules():
    full = pod(annotations={"filler": "x" * (256 * 1024 - 100)})
    audit = {"mode": "audit", "placement": {"nodeSelector": {"pool": "a"}}}
    shaped = shape(full, audit, {"metadata": {"labels": {"team": "a"}}})
    assert shaped.pod["metadata"]["labels"] == {"team": "a"}
    assert contract.AUDIT not in shaped.annotations
    assert shaped.warnings == ["too-large"]
