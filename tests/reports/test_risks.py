"""Risks that no container's own request and limit show."""

import pytest
import yaml

from tests.builders import container, pod, shape
from tests.cli import running
from tests.jvm.pods import env
from tests.reports.saved import REPORTS, column, deployment, jvm, manifest, quota, report_of, run

MIB = 1 << 20


def test_a_written_pod_gets_its_limit_ranges_default():
    found = report_of(REPORTS / "limitrange-default.yaml")["findings"]
    assert column(found, "risk", "heap", "limit") == [("critical", 512 * MIB, 256 * MIB)]


@pytest.mark.parametrize("bound", ["default", "max"])
@pytest.mark.parametrize(("stored", "limit"), [({}, 256), ({"uid": "1"}, 0)], ids=["written", "stored"])
def test_a_limit_range_that_comes_later_binds_only_a_pod_that_is_not_stored(audit, bound, stored, limit):
    bare = pod(container(heap="512m")) | {"metadata": {"name": "a", "namespace": "default"} | stored}
    ranged = manifest("LimitRange", limits=[{"type": "Container", bound: {"memory": "256Mi"}}])
    assert column(audit(bare, ranged)["findings"], "limit") == [limit * MIB]


def test_a_percentage_that_leaves_little_room_is_at_risk():
    (found,) = report_of(REPORTS / "little-room.yaml")["findings"]
    assert (found["risk"], found["heap"], found["need"]) == ("high", 1600 * MIB, 2112 * MIB)
    assert found["cause"] == "a heap of 80% of the limit leaves too little beside it"


def java(flag):
    return {"command": ["java", flag, "App"]}


@pytest.mark.parametrize(
    ("fields", "limit", "risks"),
    [
        (java("-XX:MaxRAMFraction=2"), "900Mi", ["high"]),
        (java("-XX:MinRAMPercentage=80"), "150Mi", ["high"]),
        ({"env": env(ACME="-XX:MaxRAMFraction=2")}, "900Mi", ["high"]),
        ({"image": "registry.access.redhat.com/ubi9/openjdk-17"}, "2000Mi", ["high"]),
        (java("-XX:MinRAMPercentage=80"), "600Mi", []),
        (java("-XX:MaxRAMPercentage=70"), "8Gi", []),
        (java("-XX:MaxRAMPercentage=75"), "2Gi", []),
        (java("-Xmx1600m"), "2000Mi", []),
    ],
    ids=str,
)
def test_only_a_large_share_must_leave_512_mib(audit, fields, limit, risks):
    assert column(audit(pod(container(limit=limit, **fields)))["findings"], "risk") == risks


def test_an_overhead_that_is_stated_is_enough_beside_a_share(audit):
    main = container(limit="2000Mi", **java("-XX:MaxRAMPercentage=80"))
    assert audit(pod(main, annotations={"podshaper.io/overhead": "300Mi"}))["findings"] == []


def test_a_heap_in_java_opts_is_only_likely_in_every_report():
    path = REPORTS / "java-opts.yaml"
    assert column(report_of(path)["findings"], "certainty", "need") == [("likely", 896 * MIB)]
    assert running.json_of("explain", path)[0]["jvms"][0]["certainty"] == "likely"
    for result in (run(path), run(path, "-o", "html"), running.run("explain", path)):
        assert "-Xmx in JAVA_OPTS, which the image is assumed to pass on" in result.stdout


@pytest.mark.parametrize(
    ("fields", "certainty"),
    [
        ({"env": env(CATALINA_OPTS="-Xmx1g")}, "likely"),
        ({"env": env(JAVA_OPTS="-XX:MaxRAMPercentage=50")}, "likely"),
        ({"env": env(JAVA_OPTS="-Xmx1g"), "image": "eclipse-temurin:21"}, "likely"),
        ({"env": env(JAVA_OPTS="-Xmx1g"), "image": "tomcat:10"}, "certain"),
        ({"env": env(JAVA_OPTS="-Xmx1g"), "command": ["sh", "-c", "java $JAVA_OPTS App"]}, "certain"),
        ({"env": env(JAVA_OPTS="-Xmx2g", _JAVA_OPTIONS="-Xmx1g")}, "certain"),
        ({"env": env(JDK_JAVA_OPTIONS="-Xmx1g")}, "overridable"),
    ],
    ids=str,
)
def test_a_heap_is_likely_unless_something_shows_that_it_is_passed_on(audit, fields, certainty):
    assert audit(pod(container(limit="4Gi", **fields)))["coverage"]["jvms"][certainty] == 1


def test_a_heap_that_the_image_may_ignore_still_gets_a_first_limit():
    shaped = shape(pod(container(env=env(JAVA_OPTS="-Xmx1g"))))
    assert shaped.decision.demands[0].certainty == "likely"
    assert shaped.memory() == shape(pod(container(heap="1g"))).memory()


def test_a_quota_that_a_rollout_would_no_longer_fit_in_is_named():
    path = REPORTS / "surge.yaml"
    assert column(report_of(path)["rolloutQuotas"], "quota", "pods", "before", "after", "stalls") == [
        ("team", 3, 3 * 1024 * MIB, 3 * 1408 * MIB, True)
    ]
    for output in ("table", "html"):
        assert "a rollout needs 3 pods at once, and would stall" in run(path, "-o", output).stdout


def rolling(surge, unavailable):
    return {"strategy": {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}}


ARGO = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout"}
SURGES = {
    "the default": ({}, {"replicas": 2}, {"memory": "3200Mi"}, [(3, True)]),
    "limits": ({}, {"replicas": 2}, {"limits.memory": "3200Mi"}, [(3, True)]),
    "a default that may stop a pod": ({}, {"replicas": 4}, {"memory": "6000Mi"}, [(5, False)]),
    "room for one of several": ({}, {"replicas": 4} | rolling("60%", 0), {"memory": "7200Mi"}, [(7, False)]),
    "blue-green": (ARGO, {"strategy": {"blueGreen": {}}}, {"memory": "5000Mi"}, [(4, True)]),
    "canary": (ARGO, {"strategy": {"canary": {}}}, {"memory": "3200Mi"}, [(3, True)]),
    "an exact fit": ({}, {}, {"memory": "4224Mi"}, []),
    "no room before": ({}, {}, {"memory": "3000Mi"}, []),
    "no surge": ({}, rolling(0, 1), {"memory": "3200Mi"}, []),
    "Recreate": ({}, {"strategy": {"type": "Recreate"}}, {"memory": "3200Mi"}, []),
    "StatefulSet": ({"kind": "StatefulSet"}, {}, {"memory": "3200Mi"}, []),
}


@pytest.mark.parametrize(("kind", "spec", "hard", "rows"), SURGES.values(), ids=SURGES)
def test_a_surge_follows_from_the_strategy(audit, kind, spec, hard, rows):
    report = audit(deployment(heap="1g", **spec) | kind, manifest("ResourceQuota", hard=hard))
    assert column(report["rolloutQuotas"], "pods", "stalls") == rows


@pytest.mark.parametrize(("strategy", "assumed"), [(None, [True]), ({}, [False]), ({"type": "Recreate"}, [])])
def test_a_saved_clusters_pods_go_by_their_deployment_or_else_by_the_default(audit, strategy, assumed):
    saved = [jvm(name, "1g", "1Gi", "1Gi", labels={"pod-template-hash": "x"}) for name in "ab"]
    for each in saved:
        owner = {"kind": "ReplicaSet", "name": "orders-x"}
        each["metadata"] |= {"uid": each["metadata"]["name"], "ownerReferences": [owner]}
    if strategy is not None:
        saved.append(deployment(strategy=strategy))
        saved[-1]["metadata"] |= {"uid": "c", "namespace": "jobs"}
    assert column(audit(*saved, quota({"memory": "3200Mi"}))["rolloutQuotas"], "assumed") == assumed


def test_a_memory_autoscaler_is_named():
    path = REPORTS / "memory-hpa.yaml"
    assert column(report_of(path)["autoscaled"], "workload") == ["Deployment/orders"]
    for output in ("table", "html"):
        assert (
            "HorizontalPodAutoscaler orders-by-memory scales it on memory" in run(path, "-o", output).stdout
        )


TARGET = {"kind": "Deployment", "name": "orders"}


def autoscaler(**metric):
    return manifest("HorizontalPodAutoscaler", "a", "autoscaling/v2", scaleTargetRef=TARGET, metrics=[metric])


def scaled_object(kind):
    triggers = [{"type": "memory", "metricType": kind}]
    return manifest("ScaledObject", "a", "keda.sh/v1alpha1", scaleTargetRef=TARGET, triggers=triggers)


@pytest.mark.parametrize(
    ("scaler", "is_misled"),
    [
        (autoscaler(containerResource={"name": "memory", "container": "app"}), True),
        (scaled_object("Utilization"), True),
        (scaled_object("AverageValue"), False),
        (autoscaler(resource={"name": "memory", "targetAverageValue": "1Gi"}), False),
        (autoscaler(resource={"name": "cpu"}), False),
    ],
    ids=["container", "KEDA", "KEDA by value", "by value", "cpu"],
)
def test_only_an_autoscaler_that_goes_by_the_request_is_named_and_keeps_it(audit, scaler, is_misled):
    report = audit(deployment(), scaler)
    assert (len(report["autoscaled"]), report["total"]["after"] == 2048 * MIB) == (is_misled, is_misled)
    explained = running.run("explain", "-", input=yaml.safe_dump_all([deployment(), scaler])).stdout
    assert ("keeps its memory request" in explained) == is_misled


@pytest.mark.parametrize("resource", ["memory", "requests.memory", "limits.memory"])
def test_a_quota_with_a_bad_quantity_is_skipped_with_its_field(checkout, resource):
    checkout({"all.yaml": [deployment(limit="3Gi"), manifest("ResourceQuota", hard={resource: "5GB"})]})
    (row,) = report_of(".", "--fail-on", "high", status=1)["skipped"]
    assert resource in row["cause"]
    assert "5GB" in row["cause"]


@pytest.mark.parametrize("flag", ["-Xmns256m", "-Xmnx1g", "-Xmso512k", "-Xmxcl100", "-Xssi16k"])
def test_openj9s_own_flags_do_not_hide_a_heap(checkout, flag):
    checkout({"a.yaml": deployment(container={"command": ["java", "-Xmx2g", flag, "App"]})})
    assert column(report_of(".")["findings"], "risk", "heap") == [("critical", 2048 * MIB)]
