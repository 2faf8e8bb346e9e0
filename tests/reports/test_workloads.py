"""An audit of a rendered repository."""

import pytest
import yaml

from tests.builders import container, pod, policy
from tests.cli.running import json_of, run, write_policy
from tests.offline.test_operators import rollout, spark_app

CRAMPED = {"spec": {"containers": [container(heap="4g", limit="4200Mi")]}}


def workload(kind, name="web", metadata=None, **spec):
    group = "batch" if "Job" in kind else "apps"
    spec = {"template": CRAMPED} | spec
    spec = {"jobTemplate": {"spec": spec}} if kind == "CronJob" else spec
    metadata = {"name": name, "namespace": "jobs"} | (metadata or {})
    return {"apiVersion": f"{group}/v1", "kind": kind, "metadata": metadata, "spec": spec}


def audit(*objects, args=()):
    return json_of("audit", "-", *args, input=yaml.safe_dump_all(objects))


@pytest.mark.parametrize(
    ("obj", "pods"),
    [
        (workload("Deployment", replicas=3), 3),
        (workload("Deployment"), 1),
        (workload("Deployment", replicas=0), 0),
        (workload("StatefulSet", replicas=2_000_000_000), 2_000_000_000),
        (workload("DaemonSet"), 1),
        (workload("Job", parallelism=5, completions=2), 2),
        (workload("Job", completions=9), 1),
        (workload("CronJob", parallelism=4), 4),
        (rollout(replicas=6, template=CRAMPED), 6),
    ],
)
def test_a_workload_counts_by_its_replicas(obj, pods):
    report = audit(obj)
    total, (finding,) = report["total"], report["findings"]
    assert (total["pods"], total["before"], total["after"]) == (pods, pods * 4200 << 20, pods * 4505 << 20)
    assert (finding["risk"], finding["pods"], finding["workload"]) == ("high", pods, f"{obj['kind']}/web")


def test_a_spark_application_is_judged_by_its_driver_and_executors():
    report = audit(
        spark_app(driver={"memory": "2g", "memoryOverhead": "1"}, executor={"memory": "8g", "instances": 4})
    )
    assert (report["total"]["pods"], report["total"]["before"] >> 20) == (5, 2049 + 4 * 9011)
    assert [(each["workload"], each["risk"]) for each in report["findings"]] == [("spark/etl/driver", "high")]


def test_facts_that_come_after_a_workload_bear_on_it_and_a_template_is_never_missed():
    unsized = workload("Deployment", replicas=3, template={"spec": {"containers": [container(heap="1g")]}})
    metadata = {"name": "jobs", "namespace": "jobs", "labels": {"podshaper.io/enabled": "true"}}
    ranged = {"limits": [{"type": "Container", "default": {"memory": "512Mi"}}]}
    facts = [
        ("LimitRange", ranged),
        ("ResourceQuota", {"hard": {"requests.memory": "4Gi"}}),
        ("Namespace", {}),
    ]
    report = audit(unsized, *({"kind": kind, "metadata": metadata, "spec": spec} for kind, spec in facts))
    assert (report["findings"][0]["risk"], report["missed"]) == ("critical", [])
    assert [each["after"] >> 20 for each in report["exhaustedQuotas"]] == [3 * 1408]


def test_a_saved_cluster_counts_each_pod_once():
    deployment = workload("Deployment", metadata={"uid": "1"}, replicas=3)
    owned = {"uid": "2", "ownerReferences": [{"kind": "Deployment", "name": "web"}]}
    replica_set = workload("ReplicaSet", "web-1", owned, replicas=3)
    running = pod(container(heap="1g"))
    running["metadata"] |= {"uid": "3", "ownerReferences": [{"kind": "ReplicaSet", "name": "web-1"}]}
    assert audit(replica_set, deployment, deployment)["total"]["pods"] == 3
    assert audit(deployment, replica_set, running)["total"]["pods"] == 1


@pytest.mark.parametrize(("risk", "code"), [("critical", 0), ("high", 1), ("low", 1)])
def test_fail_on_fails_at_that_risk_or_a_graver_one_and_still_reports(risk, code):
    result = run("audit", "-", "--fail-on", risk, input=yaml.safe_dump(workload("Deployment")))
    assert (result.exit_code, "Deployment/web" in result.stdout) == (code, True)


def test_fail_on_does_not_pass_what_it_could_not_read():
    text = yaml.safe_dump_all([workload("Deployment"), workload("Deployment", "odd", replicas="two")])
    result = run("audit", "-", "--fail-on", "critical", input=text)
    assert (result.exit_code, "spec.replicas: expected a whole number" in result.stdout) == (1, True)


def test_the_report_names_its_policy_and_what_was_not_looked_at(tmp_path):
    text = yaml.safe_dump_all([workload("Deployment"), rollout("example.com/v1", template=CRAMPED)])
    assert "Policy: the packaged one" in run("audit", "-", input=text).stdout
    said = run("audit", "-", "--policy", path := write_policy(tmp_path), input=text).stdout
    assert f"Policy: {path}, hash {policy().hash}." in said
    assert "Rollout default/web" in said.partition("Not looked at")[2]
