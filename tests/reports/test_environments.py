"""Which of a checkout's facts bind which of its workloads, and which exported objects count."""

import cProfile

import pytest

from tests.reports.saved import column, deployment, jvm, manifest, report_of, run

MIB = 1 << 20
SOURCED = deployment(container={"command": ["java", "App"], "envFrom": [{"configMapRef": {"name": "jvm"}}]})
UNSIZED = deployment("billing", container={"resources": {}})
SOUND = deployment(limit="3Gi")
RANGED = manifest("LimitRange", limits=[{"type": "Container", "default": {"memory": "256Mi"}}])


def settings(heap):
    return manifest("ConfigMap", "jvm") | {"data": {"JAVA_TOOL_OPTIONS": f"-Xmx{heap}"}}


def stored(data, uid="1", **metadata):
    return data | {"metadata": data["metadata"] | {"uid": uid, "namespace": "jobs"} | metadata}


def owned(data, uid, kind, name):
    return stored(data, uid, ownerReferences=[{"kind": kind, "name": name}])


@pytest.mark.parametrize(
    "files",
    [
        "orders-dev orders-prod jvm-dev jvm-prod",
        "orders-blue orders-green jvm.blue jvm.green",
        "apps/test/orders apps/prod/orders apps/test/jvm config/prod/jvm",
        "apps/eu/orders apps/us/orders jvm-eu jvm-us",
        "orders prod/orders jvm prod/jvm",
    ],
)
def test_a_workload_gets_its_own_environments_config_map(checkout, files):
    names = [f"{each}.yaml" for each in files.split()]
    checkout(dict(zip(names, [SOURCED, SOURCED, settings("256m"), settings("4g")], strict=True)))
    report = report_of(".")
    assert (column(report["findings"], "file", "heap"), report["notLookedAt"]) == (
        [(names[1], 4096 * MIB)],
        [],
    )


@pytest.mark.parametrize(("one", "other"), [("prod", "test"), ("east", "west")])
def test_a_fact_in_one_environment_binds_no_workload_of_another(checkout, one, other):
    facts = [RANGED, manifest("ResourceQuota", hard={"memory": "7Gi"})]
    checkout({f"{one}/a.yaml": SOUND, f"{one}/b.yaml": UNSIZED, f"{other}/a.yaml": [SOUND, *facts]})
    report = report_of(".")
    assert (column(report["findings"], "risk"), report["exhaustedQuotas"]) == (["medium"], [])
    assert report["notLookedAt"] == []


@pytest.mark.parametrize(
    ("folders", "beside", "risk", "doubts"),
    [("prod test", [SOUND], "medium", 0), ("a b", [SOUND], "medium", 1), ("apps infra", [], "critical", 0)],
)
def test_an_overlay_with_workloads_keeps_its_facts(checkout, folders, beside, risk, doubts):
    for folder, objects in zip(folders.split(), ([UNSIZED], [RANGED, *beside]), strict=True):
        checkout({"kustomization.yaml": {"resources": ["all.yaml"]}, "all.yaml": objects}, folder)
    report = report_of(".")
    assert (column(report["findings"], "risk"), len(report["notLookedAt"])) == ([risk], doubts)


@pytest.mark.parametrize("names", [("a", "b"), ("jvm-dev", "jvm-prod")])
def test_a_fact_that_may_or_may_not_bind_is_named_and_passes_no_gate(checkout, names):
    checkout({f"{names[0]}.yaml": settings("256m"), f"{names[1]}.yaml": settings("4g"), "o.yaml": SOURCED})
    (row,) = report_of(".", "--fail-on", "high", status=1)["notLookedAt"]
    assert row["object"].startswith("ConfigMap default/jvm in ")
    assert "Deployment default/orders in o.yaml" in row["cause"]
    assert "No JVM is at risk" not in run(".").stdout


def test_many_overlays_cost_no_more_each(checkout):
    def calls(count):
        base = [settings("4g"), RANGED, *(SOURCED | {"metadata": {"name": f"w{n}"}} for n in range(3))]
        checkout({"kustomization.yaml": {"resources": ["a.yaml"]}, "a.yaml": base}, f"{count}/base")
        checkout({f"{count}/s{n}/kustomization.yaml": "resources: [../base]" for n in range(count)})
        with cProfile.Profile() as profile:
            assert len(report_of(count)["findings"]) == 3 * count
        return sum(each.callcount for each in profile.getstats())

    calls(1)  # The first report also loads the catalogue.
    few, some, many = calls(10), calls(20), calls(160)
    assert (many - some) / 140 < 1.003 * (some - few) / 10


def test_a_stray_pod_does_not_stand_for_an_exported_workload(checkout):
    checkout({"pod.yaml": stored(jvm(), "2"), "orders.yaml": stored(deployment())})
    assert "Deployment/orders" in column(report_of(".")["findings"], "workload")


@pytest.mark.parametrize("metadata", [{}, {"namespace": "other"}], ids=["edited", "moved"])
def test_a_copy_of_an_export_is_another_workload(checkout, metadata):
    checkout({"a.yaml": stored(SOUND), "b.yaml": stored(deployment(), **metadata), "c.yaml": stored(SOUND)})
    report = report_of(".")
    assert (column(report["findings"], "file"), report["total"]["pods"]) == (["b.yaml"], 4)


def test_a_saved_cluster_counts_its_pods_and_no_workload_that_has_none_to_run(audit):
    failed = {"conditions": [{"type": "Failed", "status": "True"}]}
    running = owned(jvm(), "p", "ReplicaSet", "orders-new")
    report = audit(
        stored(deployment()),
        owned(deployment("orders-new") | {"kind": "ReplicaSet"}, "2", "Deployment", "orders"),
        owned(deployment("gone-old", replicas=0) | {"kind": "ReplicaSet"}, "3", "Deployment", "gone"),
        stored(deployment("job") | {"apiVersion": "batch/v1", "kind": "Job", "status": failed}, "4"),
        stored(running, "p", resourceVersion="1"),
        stored(running | {"spec": jvm(limit="5Gi")["spec"]}, "p", resourceVersion="2"),
    )
    assert (report["total"]["pods"], report["objects"]["leftOut"]) == (1, 5)


def test_a_stages_fact_that_no_workload_takes_puts_the_general_one_in_doubt(checkout):
    checkout(
        {"jvm.yaml": settings("256m"), "jvm-dev.yaml": settings("256m"), "jvm-prod.yaml": settings("4g")}
    )
    checkout({"orders.yaml": SOURCED})
    assert column(report_of(".")["notLookedAt"], "object") == ["ConfigMap default/jvm in jvm-prod.yaml"]


def test_a_pod_that_cannot_take_its_defaults_does_not_end_the_report(checkout):
    odd = jvm(namespace="default") | {"Kind": "Pod"}
    checkout({"a.yaml": odd, "b.yaml": [SOUND, RANGED]})
    assert report_of(".")["objects"]["skipped"] == 1
