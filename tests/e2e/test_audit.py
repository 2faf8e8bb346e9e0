"""`podshaper audit` of a real API server with 5,000 pods, where podshaper is not installed."""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from testbed.controlplane import ControlPlane
from testbed.tools import tool
from tests.builders import ROOT, container, pod
from tests.reports.saved import column, deployment, manifest, run

PODS = 5000
NAMESPACES = ("analytics", "streaming", "web")
READABLE = ["pods", "namespaces", "limitranges", "resourcequotas", "runtimeclasses", "configmaps"]
READABLE += ["horizontalpodautoscalers", "persistentvolumeclaims", "persistentvolumes"]


def sizes(number):
    """The heap, request and limit of a pod, in MiB. Every fifth is no JVM."""
    heap = 512 * (1 + number % 16)
    return heap if number % 5 else 0, heap - 128 * (number % 2), heap + 300 * (number % 7)


def expected(*namespaces):
    totals = {name: Counter() for name in namespaces}
    for number in range(PODS):
        heap, request, limit = sizes(number)
        after = max(limit, heap + max(heap // 10, 384)) if heap else request
        own = {"pods": 1, "changed": after != request, "before": request << 20, "after": after << 20}
        totals.get(NAMESPACES[number % 3], Counter()).update(own)
    return {name: dict(total) for name, total in totals.items()}


def totals(report):
    keys = ("pods", "changed", "before", "after")
    return {row["namespace"]: {key: row[key] for key in keys} for row in report["namespaces"]}


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    def create(number):
        heap, request, limit = sizes(number)
        built = pod(container(heap=heap and f"{heap}m", request=f"{request}Mi", limit=f"{limit}Mi"))
        plane.api.create_pod(NAMESPACES[number % 3], built | {"metadata": {"name": f"pod-{number}"}})

    tool("kubectl")
    with ControlPlane(tmp_path_factory.mktemp("audit")) as plane:
        for name in NAMESPACES:
            plane.api.create("/api/v1/namespaces", {"metadata": {"name": name}})
        for name, resources in (("reader", READABLE), ("pods-only", ["pods"])):
            plane.grant("web", name, [{"apiGroups": ["*"], "resources": resources, "verbs": ["get", "list"]}])
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(create, range(PODS)))
        quota = {
            "metadata": {"name": "full"},
            "spec": {"hard": {"memory": expected("web")["web"]["before"]}},
        }
        plane.api.create("/api/v1/namespaces/web/resourcequotas", quota)
        yield plane


@pytest.fixture(scope="module")
def reader(plane):
    """Its context's namespace is `streaming`."""
    path = plane.service_account_kubeconfig("web", "reader")
    config = json.loads(path.read_text())
    config["contexts"][0]["context"]["namespace"] = "streaming"
    path.write_text(json.dumps(config))
    return path


def audit(kubeconfig, *args):
    result = run("--kubeconfig", kubeconfig, "-o", "json", *args)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_a_read_only_account_gets_the_totals_of_the_whole_cluster(reader):
    report = audit(reader, "-A")
    assert totals(report) == expected(*NAMESPACES)
    assert column(report["exhaustedQuotas"], "quota", "after") == [("full", expected("web")["web"]["after"])]
    assert report["notes"] == report["missed"] == report["skipped"] == []


def test_the_namespace_is_the_flags_or_else_the_contexts(reader):
    assert totals(audit(reader)) == expected("streaming")
    assert totals(audit(reader, "-n", "web")) == expected("web")


def test_rights_to_pods_alone_are_enough(plane):
    report = audit(plane.service_account_kubeconfig("web", "pods-only"), "-A")
    assert totals(report) == expected(*NAMESPACES)
    assert "you may not read ResourceQuota objects" in " ".join(report["notes"])


def test_a_refusal_or_an_unknown_namespace_fails_with_the_cause(plane, reader):
    nobody = run("--kubeconfig", plane.service_account_kubeconfig("web", "nobody"), "-A")
    assert (nobody.exit_code, "pods is forbidden" in nobody.stderr) == (1, True)
    typo = run("--kubeconfig", reader, "-n", "wbe")
    assert (typo.exit_code, '"wbe" not found' in typo.stderr) == (1, True)


def test_an_empty_namespace_draws_a_hint(reader):
    assert "-A looks in all" in audit(reader, "-n", "default")["notes"][0]


def test_a_rollouts_surge_goes_by_the_deployments_strategy_if_that_may_be_read(tmp_path):
    labels = {"app": "orders"}
    made = deployment(heap="1g", selector={"matchLabels": labels}, strategy={"type": "Recreate"})
    made["spec"]["template"]["metadata"] = {"labels": labels}
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "orders-x", "uid": "1"}
    with ControlPlane(tmp_path) as own:
        own.api.create("/api/v1/namespaces", {"metadata": {"name": "shop"}})
        own.api.create("/apis/apps/v1/namespaces/shop/deployments", made)
        for name in "ab":
            metadata = {"name": name, "labels": {"pod-template-hash": "x"}, "ownerReferences": [owner]}
            own.api.create_pod("shop", made["spec"]["template"] | {"metadata": metadata})
        own.api.create(
            "/api/v1/namespaces/shop/resourcequotas", manifest("ResourceQuota", hard={"memory": "3200Mi"})
        )
        own.grant("shop", "reader", [{"apiGroups": ["*"], "resources": READABLE, "verbs": ["get", "list"]}])
        assert audit(own.kubeconfig, "-n", "shop")["rolloutQuotas"] == []
        rows = audit(own.service_account_kubeconfig("shop", "reader"), "-n", "shop")["rolloutQuotas"]
        assert column(rows, "workload", "pods", "assumed") == [("Deployment/orders", 3, True)]


def test_the_audit_guide_runs_as_written(plane, tmp_path):
    """Last, as it labels a namespace."""
    guide = (ROOT / "docs" / "guides" / "audit.md").read_text()
    (tmp_path / "policies").symlink_to(ROOT / "policies")
    script = "kubectl label namespace analytics podshaper.io/enabled=true\n"
    script += "".join(re.findall(r"```sh\n(.*?)```", guide, re.DOTALL))
    path = os.pathsep.join([str(Path(sys.executable).parent), str(Path(tool("kubectl")).parent), os.defpath])
    env = {"PATH": path, "HOME": str(tmp_path), "KUBECONFIG": str(plane.kubeconfig)}
    command = ["bash", "-eo", "pipefail", "-c", script]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert f"This edit changes {expected('analytics')['analytics']['changed']:,} of" in done.stdout
    assert "Pods that the webhook missed" in done.stdout
    assert "~ memory request and limit: " in done.stdout
    assert "of 5,000 pods" in (tmp_path / "audit.html").read_text()
    report = audit(plane.kubeconfig, "-n", "web")
    assert [key for key in report if f"`{key}`" not in guide] == []
