import io
import json

import pytest
import yaml

from loadtest.commands import save_pods, verify
from loadtest.wrk import WrongResultError
from tests.builders import ROOT, container, pod
from tests.reports.saved import column, jvm, listing, namespace, quota, run
from webhook.documents import jsonstream

PODS = [jvm("größe-🙂"), jvm("b")]
OBJECTS = [*PODS, namespace()]
LIST = listing(*OBJECTS)
KINDLESS = [{key: each[key] for key in ("metadata", "spec")} for each in PODS]
FORMS = {
    "json": LIST.encode(),
    "bom and crlf": LIST.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": LIST.encode("utf-16"),
    "utf-16 yaml": yaml.safe_dump(json.loads(LIST), allow_unicode=True).encode("utf-16"),
    "yaml": yaml.safe_dump(json.loads(LIST)).encode(),
    "documents": yaml.safe_dump_all(OBJECTS).encode(),
    "raw": json.dumps({"kind": "PodList", "metadata": {}, "items": KINDLESS}).encode(),
    "lines": "\n".join(map(json.dumps, OBJECTS)).encode(),
    "array": json.dumps(OBJECTS, ensure_ascii=False).encode(),
}


@pytest.mark.parametrize("data", FORMS.values(), ids=FORMS)
def test_every_form_of_a_list_reads_alike_from_a_file_and_a_pipe(audit, tmp_path, data):
    (tmp_path / "saved").write_bytes(data)
    for result in (run(tmp_path / "saved", "-o", "json"), run("-", "-o", "json", input=data)):
        assert json.loads(result.stdout)["workloads"] == audit(*PODS)["workloads"]


def test_a_value_may_straddle_chunks_anywhere(monkeypatch):
    items = [{"a": 'x"\\🙂', "b": [True, None]}, 12.5e30, -1.25, "text", {}]
    text = json.dumps({"count": 1.5e-7, "items": items, "kind": "List"}, indent=1)
    for size in range(1, len(text) + 1):
        monkeypatch.setattr(jsonstream, "_CHUNK", size)
        assert list(jsonstream.JsonStream(io.StringIO(text)).objects()) == items


BAD = {
    "quantity": jvm("bad", request="lots"),
    "type": jvm("bad") | {"spec": {"containers": 3}},
    "no containers": jvm("bad") | {"spec": {}},
    "huge number": jvm("bad", affinity={"weight": 1 << 70}),
    "affinity": jvm("bad", affinity={"podAffinity": 3}),
    "scalar": 7,
    "null": None,
    "metadata": {"kind": "Pod", "metadata": []},
    "namespace": {"kind": "Namespace", "metadata": {"name": "jobs", "labels": 3}},
    "quota": quota({}, scopeSelector={"matchExpressions": [{"scopeName": "PriorityClass", "operator": "?"}]}),
}


@pytest.mark.parametrize("bad", BAD.values(), ids=BAD)
def test_a_bad_object_is_reported_and_the_rest_is_audited(audit, bad):
    rules = [{"memory": {}, "metadata": {"labels": {"a": "b"}}}]
    report = audit(jvm(), bad, jvm(), rules=rules)
    assert (report["total"]["pods"], len(report["skipped"])) == (2, 1)
    assert "Skipped" in audit(jvm(), bad, rules=rules, output="table")


def test_a_skipped_pod_is_named_with_its_field(audit):
    (skipped,) = audit(jvm(), BAD["quantity"])["skipped"]
    assert skipped["object"] == "Pod jobs/bad in (standard input)"
    assert skipped["cause"].startswith("spec.containers[0].resources.requests.memory: 'lots' is not")
    (skipped,) = audit(jvm(), BAD["affinity"])["skipped"]
    assert skipped["cause"].endswith("affinity.podAffinity is not valid")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (LIST[:-200], "not valid JSON"),
        ("", "no running pod"),
        (listing(), "no running pod"),
        ("NAME READY\napp 1/1\n", "expected a Kubernetes object"),
        (listing(BAD["quantity"]), "'lots' is not"),
        (b'{"items": ["\xff"]}', "not UTF-8"),
    ],
    ids=["cut short", "empty", "no items", "a table", "only a bad pod", "binary"],
)
def test_a_file_without_pods_fails_with_the_cause(data, cause):
    result = run("-", input=data)
    assert (result.exit_code, cause in result.stderr) == (1, True), result.stderr


@pytest.mark.parametrize("output", ["table", "html"])
def test_half_a_surrogate_pair_can_be_printed(audit, output):
    assert "named/a" in audit(jvm("a\ud800"), output=output)


def test_without_a_temporary_folder_it_fails_with_the_cause(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    result = run("-", input=LIST)
    assert (result.exit_code, "set TMPDIR" in result.stderr) == (1, True)


def test_a_pod_in_two_lists_counts_once(audit):
    saved = jvm()
    saved["metadata"]["uid"] = "1"
    assert audit(saved, saved)["total"]["pods"] == 1


def test_the_namespace_flag_filters_and_places_pods_that_name_none(audit):
    nowhere = pod(container(heap="1g")) | {"metadata": {"name": "a"}}
    report = audit(jvm(), jvm(namespace="other"), nowhere, args=["-n", "other"])
    assert column(report["namespaces"], "namespace", "pods") == [("other", 2)]


def test_the_benchmark_agrees_on_every_captured_pod_and_notices_a_wrong_total(tmp_path):
    expected = save_pods(tmp_path / "pods.json", 2000)
    policy = ROOT / "policies" / "spark-spot.yaml"
    report = json.loads(run(tmp_path / "pods.json", "--policy", policy, "-o", "json").stdout)
    verify(report, expected)
    report["namespaces"][0]["after"] += 1
    with pytest.raises(WrongResultError, match="totals are wrong"):
        verify(report, expected)
