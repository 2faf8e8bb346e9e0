"""What the measure duties make of pods, without an API server."""

import dataclasses
from datetime import UTC, datetime

import msgspec
import pytest

from testbed.prometheus import CPU, PrometheusServer, Series, container_counter, container_use
from testbed.waiting import eventually
from tests.builders import NAMESPACE, facts, policy, shape_once
from tests.controller.bench import Bench
from tests.measuring import BOTH, Measured, service, with_request
from webhook.controller.duties.measure import MeasureDuty
from webhook.controller.duties.poller import Poller
from webhook.evidence import PrometheusSettings, ledger
from webhook.evidence.figures import Figures
from webhook.evidence.prometheus.source import PrometheusSource
from webhook.evidence.spark import SparkSource
from webhook.formats import contract
from webhook.kube.live import LivePod
from webhook.kube.paths import Key


@pytest.fixture
def bench():
    return Bench(policy=policy(BOTH), facts=facts(labels={contract.ENABLED: "true"}))


@pytest.mark.parametrize(
    ("status", "spec", "port"),
    [
        ({"podIP": "10.1.2.3"}, {}, 4040),
        (
            {"podIP": "fd00::3"},
            {"containers": [{"ports": [{"name": "spark-ui", "containerPort": 4045}]}]},
            4045,
        ),
        ({"podIP": "10.1.2.3"}, {"hostNetwork": True}, None),
        ({"podIP": "10.1.2.3", "phase": "Pending"}, {}, None),
        ({"podIP": "169.254.0.1"}, {}, None),
        ({"podIP": "::ffff:169.254.0.1"}, {}, None),
        ({"podIP": "example.invalid"}, {}, None),
        ({}, {}, None),
    ],
)
def test_a_driver_is_polled_only_at_its_pods_own_address(bench, status, spec, port):
    MeasureDuty(bench.context)
    metadata = {"labels": {"spark-role": "driver", "spark-app-selector": "app"}}
    pod = msgspec.convert(
        {"metadata": metadata, "spec": spec, "status": {"phase": "Running"} | status}, LivePod
    )
    driver = Poller(bench.context, SparkSource).detail_of(pod)
    assert (driver and driver.value[:2]) == (port and ((status["podIP"], port), "app"))


def job_pod(name, phase, job="import"):
    obj = service("-Xmx1g", limit="1408Mi")
    obj["metadata"] |= {"name": name, "ownerReferences": [{"kind": "Job", "name": job}]}
    return obj | {"status": {"phase": phase}}


@pytest.mark.parametrize(
    ("phase", "has_figures", "runs"),
    [("Succeeded", True, 1), ("Failed", True, 0), ("Succeeded", False, 0), ("Running", True, 0)],
)
def test_a_run_counts_once_it_has_succeeded_with_figures(bench, phase, has_figures, runs):
    duty = MeasureDuty(bench.context)
    bench.show(job_pod("import-x2x4z", phase))
    book = duty.ledger.namespaces[NAMESPACE]
    (pod,), (found,) = book.pods.values(), book.findings.values()
    book.add(pod, pod.containers[0], Figures(86400, rss=has_figures * 2**29))
    bench.clock.elapsed = 300
    duty.stand_by()
    assert sum(len(each.runs) for each in found.peaks) == runs


def test_a_standby_forgets_pods_and_workloads_that_are_gone(bench, monkeypatch):
    monkeypatch.setattr(ledger, "MOST_IDLE", 3)
    duty = MeasureDuty(bench.context)
    for number in range(10):
        bench.show(job_pod(f"job{number}-x2x4z", "Running", f"job{number}"))
        bench.context.records.pods.delete(Key(NAMESPACE, f"job{number}-x2x4z"))
    book = duty.ledger.namespaces[NAMESPACE]
    for elapsed, counts in ((1, (10, 10)), (300, (0, 10)), (301, (0, 3)), (90_000, (0, 0))):
        bench.clock.elapsed = elapsed
        duty.stand_by()
        assert (len(book.pods), len(book.findings)) == counts


def test_a_namespace_that_has_not_opted_in_is_not_measured(bench):
    bench.facts = facts()
    duty = MeasureDuty(bench.context)
    bench.show(job_pod("import-x2x4z", "Running"))
    assert duty.ledger.namespaces == {}


@pytest.mark.parametrize("ago", [40, 200])
def test_a_stateful_pod_is_not_judged_by_the_figures_of_the_last_one_of_its_name(bench, tmp_path, ago):
    now, labels = bench.clock.now(), {"namespace": NAMESPACE, "pod": "app-0"}
    cut = Measured(service("-Xmx4g")).live(9, rss=1000).next_pod().pod
    cut["metadata"] |= {
        "name": "app-0",
        "creationTimestamp": datetime.fromtimestamp(now - ago, UTC).isoformat(),
    }
    heaps = [(now - ago - 10, 4096 << 20), (now - ago + 10, 3277 << 20), (now - 1, 3277 << 20)]
    series = [Series("jvm_memory_max_bytes", labels | {"area": "heap"}, heaps)]
    series += container_use(NAMESPACE, "app-0", [(now - ago - 10, 4400), (now - 1, 900)])
    with PrometheusServer(tmp_path, series) as server:
        context = dataclasses.replace(bench.context, prometheus=PrometheusSettings(server.url))
        duty, poller = MeasureDuty(context), Poller(context, PrometheusSource)
        bench.show(cut)
        (found,) = duty.ledger.namespaces[NAMESPACE].findings.values()
        poller.reconcile()
        eventually(lambda: found.has_history, "the poll")
    assert {(3277, 900), (4096, 4400)} <= {(each.heap, each.rss) for each in found.peaks}
    assert not any(each.hold for each in found.peaks)


def cpu_pod(bench, born_ago, **status):
    """Returns a running pod whose request has been cut from 2 to 500m, and that has a readiness probe."""
    obj = service("-Xmx1g", cpu=["2", "4"], readinessProbe={"tcpSocket": {"port": 80}})
    bench.policy = policy({"cpu": {"measure": {"apply": "both"}}})
    bench.facts = with_request(2000, 500, bench.facts, workload="ReplicaSet/app")
    obj["metadata"]["ownerReferences"][0]["kind"] = "ReplicaSet"
    obj = shape_once(obj, bench.policy, bench.facts).pod
    obj["metadata"] |= {"name": "app-x2x4z", "creationTimestamp": ago(bench, born_ago)}
    return obj | {"status": {"phase": "Running"} | status}


def ago(bench, seconds):
    return datetime.fromtimestamp(bench.clock.now() - seconds, UTC).isoformat()


@pytest.mark.parametrize(
    ("is_ready", "unready_for", "waited", "has_failed"),
    [(False, 100, 0, False), (False, 100, 600, True), (False, 20, 0, True), (True, 20, 600, False)],
    ids=["starting", "never ready", "unready again", "another container is unready"],
)
def test_a_cut_container_that_is_not_ready_when_it_should_be_has_failed(
    bench, is_ready, unready_for, waited, has_failed
):
    duty = MeasureDuty(bench.context)
    condition = {"type": "ContainersReady", "status": "False", "lastTransitionTime": ago(bench, unready_for)}
    status = {"name": "main", "ready": is_ready, "state": {"running": {"startedAt": ago(bench, 90)}}}
    bench.show(cpu_pod(bench, 100, conditions=[condition], containerStatuses=[status]))
    bench.clock.elapsed = waited
    duty.stand_by()
    (found,) = duty.ledger.namespaces[NAMESPACE].findings.values()
    assert [(each.hold, each.size.cpu) for each in found.troubles] == [("failed-probes", 500)] * has_failed


@pytest.mark.parametrize(("hours", "cpu"), [(30, 200), (3, 0)])
def test_a_running_pods_waiting_counts_at_once_and_its_use_once_it_has_a_whole_periods(
    bench, tmp_path, hours, cpu
):
    bench.clock.started -= bench.clock.now() % 86400 + 43200  # It is noon.
    now, waiting = bench.clock.now(), "container_pressure_cpu_waiting_seconds_total"
    times = range(now - hours * 3600, now, 60)
    series = [
        container_counter(NAMESPACE, "app-x2x4z", ((at, 0.2) for at in times), name)
        for name in (CPU, waiting)
    ]
    with PrometheusServer(tmp_path, series) as server:
        context = dataclasses.replace(bench.context, prometheus=PrometheusSettings(server.url))
        duty, poller = MeasureDuty(context), Poller(context, PrometheusSource)
        bench.show(cpu_pod(bench, hours * 3600))
        (found,) = duty.ledger.namespaces[NAMESPACE].findings.values()
        found.has_history = True
        poller.reconcile()
        eventually(lambda: found.peaks, "the poll")
    assert [(each.request, each.cpu, each.hold) for each in found.peaks] == [(500, cpu, "waited")]
    assert [each.size.cpu for each in found.troubles] == [500]


@pytest.mark.parametrize(
    ("main", "has_workers"), [("org.example.Etl", False), ("org.apache.spark.deploy.PythonRunner", True)]
)
def test_the_task_times_of_a_python_job_are_not_taken_for_its_cpu(bench, main, has_workers):
    MeasureDuty(bench.context)
    metadata = {"labels": {"spark-role": "driver", "spark-app-selector": "app"}}
    spec, status = (
        {"containers": [{"args": ["driver", "--class", main]}]},
        {"phase": "Running", "podIP": "10.1.2.3"},
    )
    pod = msgspec.convert({"metadata": metadata, "spec": spec, "status": status}, LivePod)
    assert Poller(bench.context, SparkSource).detail_of(pod).value.has_workers == has_workers
