import json

import jsonpatch
import pytest
import yaml

from tests.builders import DATA, container, memory, pod, review
from tests.cli.running import EXECUTOR, MANIFESTS, json_of, run, write_policy

JVM = pod(container(heap="1g"))
WITHOUT_KIND = {"metadata": JVM["metadata"], "spec": JVM["spec"]}
EACH_MANIFEST = pytest.mark.parametrize("path", sorted(MANIFESTS.iterdir()), ids=lambda path: path.stem)


def test_every_format_gives_the_same_result():
    shaped = json_of("mutate", EXECUTOR)
    assert memory(shaped["spec"]["containers"][0]) == (4505, 4505)
    assert yaml.safe_load(run("mutate", EXECUTOR).stdout) == shaped
    patch = json.loads(run("mutate", EXECUTOR, "-o", "patch").stdout)
    assert jsonpatch.apply_patch(json.loads(EXECUTOR.read_text()), patch) == shaped
    assert "-        memory: 4Gi\n+        memory: 4505Mi\n" in run("mutate", EXECUTOR, "-o", "diff").stdout


@pytest.mark.parametrize(
    ("given", "count"),
    [
        (yaml.safe_dump_all([JVM, None, JVM]), 2),
        (f"{json.dumps(JVM)}\n{json.dumps(JVM)}", 2),
        (f"{json.dumps(JVM)}\n---\n{json.dumps(JVM)}", 2),
        (json.dumps([JVM, JVM]), 2),
        (json.dumps({"kind": "List", "items": [JVM, JVM]}), 2),
        (json.dumps({"kind": "PodList", "items": [WITHOUT_KIND]}), 1),
        (json.dumps(review(JVM)), 1),
    ],
    ids=["documents", "json lines", "json documents", "array", "list", "typed list", "review"],
)
def test_pods_are_found_however_they_are_packed(given, count):
    assert run("mutate", "-", input=given).stdout.count("memory: 2432Mi") == 2 * count


@pytest.mark.parametrize("path", sorted((DATA / "reviews").iterdir()), ids=lambda path: path.stem)
def test_a_captured_review_gives_its_pod_or_passes_through(path):
    result = run("mutate", path, "-o", "json")
    if "no-containers" in path.name:
        assert "needs at least one container" in result.stderr
    else:
        creates_pod = path.name.startswith(("create", "reinvocation"))
        assert json.loads(result.stdout)["kind"] == ("Pod" if creates_pod else "AdmissionReview")


@pytest.mark.parametrize(
    "text",
    [
        "{apiVersion: batch.volcano.sh/v1alpha1, kind: Job, spec: {tasks: []}}",
        "{kind: Widget, spec: {name: 5, labels: {enabled: true}, size: 1_000, mode: 0644, ratio: 1.5}}",
        '{kind: ConfigMap, data: {a: "y", b: "1e3", c: "one\\ntwo\\n", d: "\\N", e: "010", f: é}}',
    ],
)
def test_other_kinds_pass_through(text):
    assert yaml.safe_load(run("mutate", "-", input=text).stdout) == yaml.safe_load(text)


@EACH_MANIFEST
def test_a_manifest_is_shaped_and_a_second_pass_changes_nothing(path):
    once = run("mutate", path).stdout
    assert "podshaper.io/rules: size-jvms" in once
    assert run("mutate", "-", input=once).stdout == once


def test_defaults_are_used_but_not_written(tmp_path):
    shrinking = write_policy(tmp_path, {"memory": {"allowShrink": True}})
    shaped = run("mutate", "--policy", shrinking, MANIFESTS / "limit-range.yaml").stdout
    assert '"limit":"4096Mi","defaulted":["request","limit"],"set":"1408Mi"' in shaped
    assert [word for word in ("tolerations", "pod-template-hash", "limit-ranger") if word in shaped] == []


def test_a_folder_gives_its_manifests_but_not_hidden_ones(tmp_path):
    for name in ("a.yaml", "below/b.JSON", ".git/c.yaml", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(json.dumps(JVM))
    assert len(json_of("mutate", tmp_path)["items"]) == 2


def test_flags_supply_the_namespace_and_its_labels(tmp_path):
    match = {"namespaces": ["etl"], "namespaceSelector": {"matchLabels": {"tier": "batch"}}}
    command = (
        "mutate",
        MANIFESTS / "job.yaml",
        "--policy",
        write_policy(tmp_path, {"match": match, "memory": {}}),
    )
    assert "1408Mi" in run(*command, "-n", "etl", "--namespace-labels", "tier=batch").stdout
    elsewhere = run(*command, "--namespace-labels", "tier=batch").stdout
    assert ("kind: Job" in elsewhere, "1408Mi" in elsewhere) == (True, False)
    assert "without --namespace-labels these rules do not match: rule-0" in run(*command, "-n", "etl").stderr


def test_a_denial_prints_no_manifest(tmp_path):
    denying = write_policy(tmp_path, {"memory": {"max": "2Gi", "onExceed": "deny"}})
    result = run("mutate", "--policy", denying, MANIFESTS / "job.yaml", MANIFESTS / "deployment.yaml")
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.startswith("denied: Deployment default/shop: container 'shop' needs 2432Mi")
