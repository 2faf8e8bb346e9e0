"""Alert rules, the dashboard and their docs, against promtool and a running server."""

import json
import re
import shutil
import subprocess
import tarfile

import pytest
import yaml

from testbed.controller import Controller
from testbed.registration import register
from testbed.server import ROOT, Server
from testbed.tools import tool
from tests.builders import pod, review

MONITORING, OVERLAY = ROOT / "manifests/chart/monitoring", ROOT / "manifests/monitoring"
CHART = ROOT / "manifests/chart"
DOCS = (ROOT / "docs/reference/metrics.md").read_text()
RULES = yaml.safe_load((MONITORING / "rules.yaml").read_text())["spec"]
ALERTS = {rule["alert"] for group in RULES["groups"] for rule in group["rules"]}
DASHBOARD = json.loads((MONITORING / "dashboard.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]
PARTS = {"serviceMonitor": "ServiceMonitor", "rules": "PrometheusRule", "dashboard": "ConfigMap"}


def run(program, *args, cwd=None):
    path = tool(program)
    done = subprocess.run([path, *args], cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def by_kind(text):
    return {each["kind"]: each for each in yaml.safe_load_all(text) if each}


def chart(*values, namespace="podshaper-system"):
    flags = [f"--set={value}" for value in values]
    text = run("helm", "template", "podshaper", CHART, f"--namespace={namespace}", *flags)
    return by_kind("---\n".join(each for each in text.split("---\n") if "templates/monitoring.yaml" in each))


def metrics_in(text, prefix="podshaper"):
    return {re.sub("_(bucket|sum)$", "", name) for name in re.findall(rf"\b{prefix}_[a-z_]+", text)}


@pytest.fixture(scope="module")
def webhook_metrics(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("podshaper")) as server:
        server.review(review(pod()))
        return server.metrics().declared()


@pytest.fixture(scope="module")
def controller_metrics(control_plane, tmp_path_factory):
    with Controller(
        tmp_path_factory.mktemp("controller"),
        policy=ROOT / "policies/default.yaml",
        kubeconfig=control_plane.kubeconfig,
        namespace=control_plane.api.create_namespace(),
    ) as controller:
        return controller.metrics().declared()


@pytest.fixture
def served_metrics(webhook_metrics, controller_metrics):
    return webhook_metrics | controller_metrics


def test_promtool_accepts_the_rules_and_their_unit_tests_pass(tmp_path):
    (tmp_path / "groups.yaml").write_text(yaml.safe_dump(RULES))
    shutil.copy(OVERLAY / "rules.test.yaml", tmp_path)
    assert f": {len(ALERTS)} rules found" in run("promtool", "check", "rules", "groups.yaml", cwd=tmp_path)
    assert "SUCCESS" in run("promtool", "test", "rules", "rules.test.yaml", cwd=tmp_path)


def test_every_dashboard_query_is_valid_promql(tmp_path):
    rules = [
        {"record": f"query{n}", "expr": re.sub(r"\$__\w+", "5m", each)} for n, each in enumerate(QUERIES)
    ]
    (tmp_path / "queries.yaml").write_text(yaml.safe_dump({"groups": [{"name": "panels", "rules": rules}]}))
    assert QUERIES
    assert f": {len(QUERIES)} rules found" in run("promtool", "check", "rules", tmp_path / "queries.yaml")


def test_every_alert_is_unit_tested_and_documented():
    assert set(re.findall(r'alertname="(\w+)"', (OVERLAY / "rules.test.yaml").read_text())) == ALERTS
    assert set(re.findall(r"^\| `(Podshaper\w+)`", DOCS, re.MULTILINE)) == ALERTS


def test_every_metric_that_is_named_is_served(served_metrics):
    files = [*MONITORING.iterdir(), ROOT / "docs/reference/metrics.md", ROOT / "docs/guides/operating.md"]
    named = metrics_in("".join(file.read_text() for file in files))
    assert named
    assert named <= served_metrics


def test_the_docs_list_every_metric_under_the_process_that_serves_it(webhook_metrics, controller_metrics):
    def listed(heading):
        section = DOCS.partition(f"### {heading}\n")[2].partition("\n#")[0]
        return set(re.findall(r"^\| `(podshaper_\w+)`", section, re.MULTILINE))

    assert listed("The webhook") == webhook_metrics - controller_metrics
    assert listed("The controller") == controller_metrics - webhook_metrics
    assert listed("Both") == webhook_metrics & controller_metrics


def test_the_api_server_counts_failed_calls_the_way_the_rules_expect(api, scope, tmp_path):
    with Server(tmp_path) as server:
        registrations = [register(api, server, scope=scope, name="a.monitoring.podshaper.io")]
        registrations += [
            register(api, server, scope=scope, name="b.monitoring.podshaper.io", failure_policy="Fail")
        ]
    try:
        pods = f"/api/v1/namespaces/{registrations[0].probe_namespace}/pods"
        body = {"metadata": {"name": "refused"}, "spec": {"containers": [{"name": "main", "image": "none"}]}}
        assert "failed calling webhook" in api.request("POST", pods, body, params={"dryRun": "All"}).text
        named, scraped = metrics_in(json.dumps([RULES, QUERIES]), "apiserver"), api.metrics()
        assert named
        for metric in named:
            samples = scraped.samples(metric, type="admit") + scraped.samples(
                f"{metric}_bucket", type="admit"
            )
            ours = [each.labels for each in samples if "monitoring.podshaper" in each.labels["name"]]
            assert any(labels.get("error_type") != "no_error" for labels in ours), metric
    finally:
        for each in registrations:
            each.remove()


def test_the_packaged_chart_has_the_monitoring_files_and_no_kustomization(tmp_path):
    run("helm", "package", CHART, f"--destination={tmp_path}")
    with tarfile.open(next(tmp_path.glob("*.tgz"))) as package:
        names = {name.rpartition("/")[2] for name in package.getnames() if "/monitoring/" in name}
    assert names == {"rules.yaml", "servicemonitor.yaml", "dashboard.json"}


def test_the_chart_and_kustomize_give_the_same_objects():
    rendered = chart(*(f"monitoring.{part}.enabled=true" for part in PARTS))
    assert rendered.keys() == set(PARTS.values())
    for each in rendered.values():
        for label in ("instance", "version", "managed-by"):
            del each["metadata"]["labels"][f"app.kubernetes.io/{label}"]
    assert rendered == by_kind(run("kubectl", "kustomize", OVERLAY))


def test_the_chart_adds_no_monitoring_unless_asked():
    assert chart() == {}


@pytest.mark.parametrize(("part", "kind"), PARTS.items())
def test_each_part_is_switched_on_alone_and_takes_labels(part, kind):
    rendered = chart(f"monitoring.{part}.enabled=true", "monitoring.labels.release=stack", namespace="other")
    assert list(rendered) == [kind]
    assert rendered[kind]["metadata"]["labels"]["release"] == "stack"
    assert rendered[kind]["metadata"]["namespace"] == "other"


def test_the_rules_match_the_name_of_the_installed_webhook():
    configuration = by_kind(run("kubectl", "kustomize", ROOT / "manifests/base"))[
        "MutatingWebhookConfiguration"
    ]
    (pattern,) = set(re.findall(r'name=~"([^"]+)"', (MONITORING / "rules.yaml").read_text()))
    assert re.fullmatch(pattern, configuration["webhooks"][0]["name"])
