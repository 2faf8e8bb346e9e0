"""Objects that stand beside a pod in the input count as being in the cluster."""

import json

import pytest

from tests.builders import container, pod
from tests.cli.running import run
from webhook.kube.facts import FACT_KINDS

POD = pod(container(heap="1g"))


def beside_pod(kind, **fields):
    return json.dumps([{"apiVersion": "v1", "kind": kind, "metadata": {"name": "a"}, **fields}, POD])


@pytest.mark.parametrize("command", ["mutate", "explain"])
@pytest.mark.parametrize("kind", FACT_KINDS)
def test_every_kind_of_fact_may_stand_beside_a_pod(command, kind):
    result = run(command, "-", input=beside_pod(kind))
    assert (result.exit_code, "2432Mi" in result.stdout) == (0, True), result.output


@pytest.mark.parametrize(("hard", "is_sized"), [("100Gi", True), ("1Gi", False)])
def test_a_quota_in_the_input_counts(hard, is_sized):
    given = json.loads(beside_pod("ResourceQuota", spec={"hard": {"requests.memory": hard}}))
    for each in given:
        each["metadata"] = {"name": "a", "namespace": "jobs"}
    result = run("mutate", "-", input=json.dumps(given))
    assert result.exit_code == 0, result.output
    assert ("memory: 2432Mi" in result.stdout or '"memory": "2432Mi"' in result.stdout) == is_sized
    assert ("quota" in result.stderr.lower()) != is_sized


@pytest.mark.parametrize(
    "fields", [{"data": ["a"]}, {"data": {"a": {"b": 1}}}, {"Data": {}}, {"metadata": {"name": []}}]
)
def test_a_config_map_that_cannot_be_read_is_passed_through(fields):
    result = run("mutate", "-", input=beside_pod("ConfigMap", **fields))
    assert (result.exit_code, "2432Mi" in result.stdout) == (0, True), result.output


REPEATING = """
kind: ConfigMap
metadata: {name: a}
data: {JAVA_OPTS: -Xmx9g, JAVA_OPTS: -Xmx1g}
---
kind: Pod
metadata: {name: a}
spec: {containers: [{name: a, image: a, envFrom: [{configMapRef: {name: a}}]}]}
"""


def test_of_a_repeated_key_the_last_counts():
    result = run("mutate", "-", input=REPEATING)
    assert (result.exit_code, "2432Mi" in result.stdout, "9g" in result.stdout) == (0, True, False), (
        result.output
    )
    result = run("mutate", "-", input=REPEATING.replace("image: a", "image: a, image: b"))
    assert (result.exit_code, "image: b" in result.stdout, "image: a" in result.stdout) == (0, True, False)


def test_a_repeated_key_in_one_item_of_a_list_does_not_refuse_the_others():
    text = beside_pod("Service", spec={"a": 1}).replace('"a": 1', '"a": 1, "a": 2')
    assert run("mutate", "-", input=text).exit_code == 0


def test_explain_gives_each_jvm_as_fields_even_where_no_rule_sizes_it(tmp_path):
    policy = tmp_path / "policy.yaml"
    jvms = "jvms: [{name: acme, images: [acme/*], heapVariables: [SIZE]}]"
    policy.write_text(f"apiVersion: podshaper.io/v1\nkind: Policy\nrules: []\n{jvms}\n")
    acme = container(name="shop", image="acme/shop", env=[{"name": "SIZE", "value": "2g"}])
    given = pod(acme, container(name="web", image="nginx"), container(name="bare", command=["java", "App"]))
    (explanation,) = json.loads(
        run("explain", "--policy", policy, "-o", "json", "-", input=json.dumps(given)).stdout
    )
    first, second = explanation["jvms"]
    assert first == {
        "container": "shop",
        "product": "acme",
        "heap": 2 << 30,
        "certainty": "certain",
        "source": "SIZE",
    }
    assert (second["container"], second["product"], second["heap"], second["certainty"]) == (
        "bare",
        None,
        None,
        "unknown",
    )
