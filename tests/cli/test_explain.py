import json

import pytest

from tests.builders import container, pod
from tests.cli.running import EXECUTOR, json_of, run, write_policy

POD = json.dumps(pod(container(heap="1g"), labels={"app": "web"}))
WEB = {"selector": {"matchLabels": {"app": "web"}}}


def test_it_shows_where_the_heap_was_read_and_the_arithmetic():
    arithmetic = "heap 4096Mi (SPARK_EXECUTOR_MEMORY) + overhead 409Mi (0.1 x heap) = 4505Mi"
    assert arithmetic in run("explain", EXECUTOR).stdout


@pytest.mark.parametrize(
    ("rule", "result", "why"),
    [
        ({"match": WEB}, "matched", ""),
        ({"mode": "audit"}, "audited", ""),
        ({"match": {"namespaces": ["a"]}}, "no match", "one of 'a', but the pod has 'jobs'"),
        ({"match": {"ownerKinds": ["Job"]}}, "no match", "the pod has none"),
        ({"match": {"selector": {"matchLabels": {"app": "db"}}}}, "no match", "but it is 'web'"),
        ({"match": {"annotations": {"a": "b"}}}, "no match", "it is not set"),
        ({"match": {"namespaceSelector": WEB["selector"]}}, "no match", "labels are not known"),
        (
            {"match": {"memory": {"atLeast": "3Gi"}}},
            "no match",
            "atLeast 3072Mi, but the pod requests 2432Mi",
        ),
        ({"exclude": [{"namespaces": ["a"]}, WEB]}, "no match", "excluded by exclude[1]"),
        ({"exclude": [{"memory": {"below": "3Gi"}}]}, "no match", "excluded by memory"),
    ],
)
def test_each_rule_gets_a_verdict_with_its_cause(tmp_path, rule, result, why):
    path = write_policy(tmp_path, {"memory": {}}, rule)
    (explanation,) = json_of("explain", "--policy", path, "-", input=POD)
    verdict = explanation["rules"][1]
    assert verdict["result"] == result
    assert why in verdict["why"] if why else not verdict.get("why")


def test_it_says_what_was_kept_and_why():
    assert "no container is recognisably a JVM" in run("explain", "-", input=json.dumps(pod())).stdout


def test_it_names_the_workload_of_a_pod_whose_rules_learn(tmp_path):
    path = write_policy(tmp_path, {"workload": {"fromLabel": "app"}, "memory": {"max": "8Gi", "oom": {}}})
    bare = json.dumps(pod(container(heap="1g")))
    assert "under the workload 'named/web'" in run("explain", "--policy", path, "-", input=POD).stdout
    assert "it has no workload" in run("explain", "--policy", path, "-", input=bare).stdout
    assert "workload" not in run("explain", "-", input=POD).stdout


def test_it_says_when_the_namespace_has_not_opted_in():
    assert "would not be asked" in run("explain", EXECUTOR, "--namespace-labels", "tier=batch").stdout


def test_input_without_a_pod_is_an_error():
    result = run("explain", "-", input="kind: Service")
    assert (result.exit_code, "no pod" in result.stderr) == (1, True)


def test_a_mistyped_file_is_not_blamed_on_the_kubeconfig_alone(tmp_path):
    env = {"HOME": str(tmp_path), "KUBECONFIG": str(tmp_path / "absent"), "KUBERNETES_SERVICE_HOST": ""}
    assert run("explain", "manifets", env=env).stderr.startswith("manifets is not a file")
