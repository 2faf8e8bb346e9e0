"""Manifests as people save and mistype them."""

import json

import pytest

from tests.builders import container, pod
from tests.cli.running import MANIFESTS, json_of, run

CLEAN = (MANIFESTS / "deployment.yaml").read_text()
JSON = json.dumps(pod(container(heap="1g")), indent=2)
MERGED = CLEAN.replace("Labels: {app", "Labels: &labels {app").replace("  app: shop\n", "  <<: *labels\n")
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))

SAVED = {
    "bom": (CLEAN, CLEAN.encode("utf-8-sig")),
    "utf-16": (CLEAN, CLEAN.encode("utf-16")),
    "crlf": (CLEAN, CLEAN.replace("\n", "\r\n")),
    "markers": (CLEAN, f"{CLEAN}...\n---\n# nothing\n"),
    "merge keys": (CLEAN, MERGED),
    "json in utf-16": (JSON, JSON.encode("utf-16")),
    "json with tabs": (JSON, JSON.replace("  ", "\t")),
}
MISTAKES = {
    "tab": (CLEAN.replace("  template:", "\ttemplate:"), ":18: (document): a tab"),
    "unit": (CLEAN.replace("2Gi", "2GB"), ":30: spec.template.spec.containers[0].resources.limits.memory"),
    "case of a field": (
        CLEAN.replace("resources", "Resources"),
        ":27: spec.template.spec.containers[0].Resources",
    ),
    "case of memory": (CLEAN.replace("memory", "Memory"), "did you mean 'memory'"),
    "case of template": (CLEAN.replace("template:", "Template:"), "did you mean 'template'"),
    "case of kind": (CLEAN.replace("kind: D", "kind: d"), "did you mean 'Deployment'"),
    "no kind at all": (CLEAN.replace("kind: Deployment", "kind: Deployment."), "is not a kind"),
    "no-break space": (CLEAN.replace("kind: D", "kind:\xa0D"), ":12: (document): this line has a no-break"),
    "fence": (f"```yaml\n{CLEAN}```", ":1: (document): this line is a Markdown fence"),
    "json comment line": (JSON.replace("{", "{\n// a pod", 1), ":2: (document): not valid JSON"),
    "group": (CLEAN.replace("apps/v1", "v1"), "has apiVersion apps/v1"),
    "forgotten separator": (CLEAN + "kind: Service\nmetadata: {name: app}\n", "duplicate key"),
    "second list": ("kind: List\nitems: [{kind: Pod}]\nitems: []\n", "duplicate key"),
    "unrendered": (CLEAN.replace("2Gi", "{{ .Values.memory }}"), "unrendered"),
    "range": ("{kind: LimitRange, spec: {limits: [{max: {memory: 4GB}}]}}", "spec.limits[0].max.memory"),
    "affinity": (json.dumps(pod(affinity={"nodeAffinity": []})), "spec.affinity.nodeAffinity"),
    "json comment": (JSON.replace('"app"', "1 /* one */"), ":5: (document): not valid JSON"),
    "json cut short": (JSON[:-9], "not valid JSON"),
    "empty": ("", "is empty"),
    "too large": (b" " * (17 << 20), "over 16 MiB"),
    "too deep": ("a: " + "[" * 100 + "]" * 100, "levels deep"),
    "json too deep": ('{"a":' * 100_000, "nested too deeply"),
    "aliases": (BOMB, "aliases expand"),
    "aliases of a long text": (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 1000}]", "aliases expand"),
}


@pytest.mark.parametrize(("clean", "saved"), SAVED.values(), ids=SAVED)
def test_a_manifest_saved_differently_gives_the_same_result(clean, saved):
    assert json_of("mutate", "-", input=saved) == json_of("mutate", "-", input=clean)


@pytest.mark.parametrize(("text", "cause"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_gets_its_place_and_cause(text, cause):
    result = run("mutate", "-", input=text)
    assert (result.exit_code, result.stdout) == (1, "")
    assert cause in result.stderr


def test_unquoted_labels_and_selectors_are_kept_as_typed():
    values = "{a: true, b: no, c: 010, d: 1.10}"
    spec = f"spec: {{hostPID: no, containers: [{{name: a}}], nodeSelector: {values}}}"
    shaped = json_of("mutate", "-", input=f"kind: Pod\nmetadata: {{labels: {values}}}\n{spec}")
    typed = {"a": "true", "b": "no", "c": "010", "d": "1.10"}
    assert shaped["metadata"]["labels"] == shaped["spec"]["nodeSelector"] == typed
    assert shaped["spec"]["hostPID"] is False


@pytest.mark.parametrize(("text", "read"), [("😀", "😀"), ("a \x85 b", "a \x85 b")], ids=ascii)
def test_json_text_is_read_as_the_api_server_reads_it(text, read):
    given = json.dumps(pod(container(heap="1g"), annotations={"note": text})).replace("\\u0085", "\x85")
    assert json_of("mutate", "-", input=given)["metadata"]["annotations"]["note"] == read


@pytest.mark.parametrize(("version", "limits"), [("batch/v1", 1), ("batch.volcano.sh/v1alpha1", 0)])
def test_a_typed_lists_items_have_its_kind_and_its_group(version, limits):
    job = {"metadata": {"name": "load"}, "spec": {"template": pod(container(heap="1g"))}}
    listed = json.dumps({"apiVersion": version, "kind": "JobList", "items": [job]})
    assert run("mutate", "-", input=listed).stdout.count("limits") == limits
