"""The commands that need no cluster take teams' policies into account."""

import pytest
import yaml

from tests.builders import container, memory, pod, policy_text
from tests.cli.running import json_of, run

ROOMY = policy_text({"name": "roomy", "memory": {"headroom": 0.5}})


def config_map(text, namespace="jobs"):
    metadata = {"name": "podshaper-policy", "namespace": namespace}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"policy.yaml": text}}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {
        "central": policy_text({"name": "size", "memory": {"max": "8Gi"}})
        + "teamPolicies: {namespaces: [jobs]}",
        "plain": ROOMY,
        "team": yaml.safe_dump(config_map(ROOMY)),
        "outsider": yaml.safe_dump(config_map(ROOMY, "other")),
        "shrinks": yaml.safe_dump(config_map(policy_text({"memory": {"allowShrink": True, "max": "9Gi"}}))),
        "pod": yaml.safe_dump(pod(container(heap="1g", limit="1408Mi"))),
    }.items():
        (tmp_path / f"{name}.yaml").write_text(text)


@pytest.mark.parametrize(
    "given",
    [["team.yaml"], ["--team-policy", "team.yaml"], ["--team-policy", "plain.yaml", "-n", "jobs"]],
    ids=" ".join,
)
def test_mutate_explain_and_audit_go_by_a_teams_policy(given):
    arguments = "--policy", "central.yaml", "pod.yaml", *given
    shaped = json_of("mutate", *arguments)
    assert memory(shaped.get("items", [shaped])[0]["spec"]["containers"][0]) == (2112, 2112)
    assert "matched  rule jobs/roomy" in run("explain", *arguments).stdout
    assert json_of("audit", *arguments)["total"]["after"] == 2112 << 20


def test_a_policy_in_a_namespace_that_is_no_teams_is_said_to_be_unread():
    arguments = "--policy", "central.yaml", "pod.yaml"
    assert "other/podshaper-policy is not read" in run("mutate", *arguments, "outsider.yaml").stderr
    assert "other/podshaper-policy is not read" in run("audit", *arguments, "outsider.yaml").stdout
    refused = run("mutate", *arguments, "--team-policy", "outsider.yaml")
    assert (refused.exit_code, "do not name the namespace other" in refused.stderr) == (1, True)


def test_a_refused_policy_among_the_manifests_draws_the_webhooks_warning():
    result = run("mutate", "--policy", "central.yaml", "pod.yaml", "shrinks.yaml")
    assert (result.exit_code, "has a rule that is left out" in result.stderr) == (0, True)
    assert (
        "ConfigMap jobs/podshaper-policy" in run("mutate", "--policy", "central.yaml", "shrinks.yaml").stderr
    )
    gate = "audit", "--policy", "central.yaml", "--fail-on", "critical", "pod.yaml"
    assert [run(*gate, each).exit_code for each in ("team.yaml", "shrinks.yaml")] == [0, 1]


@pytest.mark.parametrize("central", [["--policy", "central.yaml"], ["central.yaml"]], ids=" ".join)
def test_check_holds_a_teams_policy_against_the_central_one(central):
    assert "team.yaml: ok, 1 rule, as a team's" in run("check", *central, "team.yaml").stdout
    result = run("check", *central, "shrinks.yaml")
    assert (result.exit_code, "rules[0].memory.allowShrink: shrinking is for" in result.stderr) == (1, True)


def test_check_warns_of_a_teams_field_that_the_centre_always_gives(tmp_path):
    (tmp_path / "higher.yaml").write_text(policy_text({"memory": {"max": "9Gi", "headroom": 1}}))
    said = run("check", "--policy", "central.yaml", "higher.yaml").stderr
    assert "higher.yaml:6: rules[0].memory.max: warning: is shadowed by 'size'" in said


def test_check_without_the_central_policy_says_what_it_could_not_check():
    assert "not held against the central policy" in run("check", "--team-policy", "shrinks.yaml").stdout


def run_case(case, **suite):
    header = {"apiVersion": "podshaper.io/v1", "kind": "PolicyTest", "policy": "central.yaml"}
    return run("test", "-", input=yaml.safe_dump(header | suite | {"cases": [{"name": "it"} | case]}))


def test_a_policy_test_takes_a_teams_policy():
    case = {"file": "pod.yaml", "expect": {"rules": ["size", "jobs/roomy"], "memory": {"main": "2112Mi"}}}
    assert [run_case(case, **suite).exit_code for suite in ({"teamPolicy": "team.yaml"}, {})] == [0, 1]


@pytest.mark.parametrize(
    ("failure", "size"),
    [({"killedAt": "1408Mi"}, "1689Mi"), ({"container": "main", "heapExhausted": "1Gi"}, "1612Mi")],
)
def test_a_policy_test_supplies_history(tmp_path, failure, size):
    (tmp_path / "learn.yaml").write_text(policy_text({"memory": {"oom": {"growHeap": True}}}))
    case = {"pod": pod(container(heap="1g", limit="1Gi"), owner="Job"), "expect": {"memory": {"main": size}}}
    result = run_case(case | {"history": [failure]}, policy=["central.yaml", "learn.yaml"])
    assert result.exit_code == 0, result.output
    mistyped = run_case(case | {"history": [failure | {"container": "mian"}]})
    assert "its history names the container 'mian'" in mistyped.stdout
    assert (
        "has no workload"
        in run_case(case | {"history": [failure], "pod": pod(container(heap="1g", limit="1Gi"))}).stdout
    )


def test_a_policy_test_supplies_nodes(tmp_path):
    rule = {"memory": {}, "capacity": {"action": "deny"}, "placement": {"nodeName": ["a", "b"]}}
    (tmp_path / "fits.yaml").write_text(policy_text(rule))
    denied, pinned = {"denied": True}, {"pod": {"spec": {"nodeName": "b"}}}
    for nodes, expect in (
        ([{"name": "b", "memory": "1Gi"}], denied),
        ([{"name": "b", "memory": "2Gi"}], pinned),
    ):
        result = run_case({"file": "pod.yaml", "expect": expect}, policy="fits.yaml", nodes=nodes)
        assert result.exit_code == 0, result.output
