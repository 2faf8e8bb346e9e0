"""What `decide` gives for every pod in `tests/data` under every ready-made policy.

The record pins patches and reasons, and not the words of a note. After a change that is meant to alter
one, rewrite it with `python -m tests.shaping.test_recorded_decisions`, and read the diff.
"""

import functools
import json

import msgspec
import pytest
import yaml

from tests import builders
from tests.builders import DATA, NAMESPACE, ROOT
from webhook.engines.workload import workload_of
from webhook.formats.history import OomRecord
from webhook.kube.facts import NO_FACTS
from webhook.kube.limitrange import MemoryRange
from webhook.kube.pod import Pod
from webhook.kube.quantity import MIB
from webhook.policy import load_policy
from webhook.shaping import decide

RECORD = DATA / "decisions.jsonl"
POLICIES = {path.stem: load_policy(path) for path in sorted((ROOT / "policies").glob("*.yaml"))}


def pods():
    for path in sorted((DATA / "pods").glob("*.json")):
        if path.stem != "index":
            yield f"pods/{path.stem}", json.loads(path.read_text())
    for path in sorted((DATA / "reviews").glob("*.json")):
        if path.stem.startswith(("create", "reinvocation")):
            yield f"reviews/{path.stem}", json.loads(path.read_text())["request"]["object"]
    for path in sorted((DATA / "manifests").iterdir()):
        for found in filter(None, yaml.safe_load_all(path.read_text())):
            spec = found.get("spec", {})
            template = spec.get("jobTemplate", found).get("spec", {}).get("template", found)
            if "containers" in template.get("spec", {}):
                yield f"manifests/{path.stem}/{found['metadata']['name']}", {"metadata": {}} | template
    for case in json.loads((DATA / "heap-cases.json").read_text()):
        yield f"heap-cases/{case['name']}", builders.pod(builders.container(**case["container"]))


def after_a_kill(pod, policy):
    """A cluster with a controller and a LimitRange, in which each JVM of the pod has run out of memory."""
    records = {
        need.container: OomRecord(need.basis, need.size // MIB, need.heap // MIB, need.heap // MIB)
        for need in decide(pod, policy, NO_FACTS).demands
        if need.basis
    }
    return builders.facts(
        oom_history={workload_of(pod.metadata): records},
        nodes=builders.nodes(builders.pool(5)),
        ranges=(MemoryRange("most", "Container", max=16 << 30),),
    )


def summary(decision, policy):
    """The policy's hash is masked, so that policies which do the same to a pod share a line."""
    found = {
        "outcome": decision.outcome,
        "notes": [[note.level, note.reason, note.rule] for note in decision.notes],
        "patch": decision.patch,
        "added": [decision.added_bytes, decision.added_limit_bytes],
        "needs": [[each.container, each.heap, each.need, each.size] for each in decision.demands],
    }
    return msgspec.json.encode(found).decode().replace(policy.hash, "HASH")


def decisions(obj):
    pod = msgspec.convert(obj, Pod)
    for name, policy in POLICIES.items():
        for suffix, facts in (("", NO_FACTS), (" after a kill", after_a_kill(pod, policy))):
            yield name + suffix, summary(decide(pod, policy, facts, namespace=NAMESPACE, uid="1"), policy)


def lines(name, obj):
    """One for each distinct decision, with the cases that lead to it."""
    cases = {}
    for case, decision in decisions(obj):
        cases.setdefault(decision, []).append(case)
    return [{"pod": name, "under": under} | json.loads(decision) for decision, under in cases.items()]


@functools.cache
def recorded():
    return [json.loads(line) for line in RECORD.read_text().splitlines()]


@pytest.mark.parametrize(("name", "obj"), [pytest.param(*each, id=each[0]) for each in pods()])
def test_a_pod_gets_the_recorded_decisions(name, obj):
    assert lines(name, obj) == [line for line in recorded() if line["pod"] == name]


if __name__ == "__main__":
    RECORD.write_bytes(msgspec.json.Encoder().encode_lines(row for each in pods() for row in lines(*each)))
