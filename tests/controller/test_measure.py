"""What the measure duties make of pods, without an API server."""

import dataclasses
from datetime import UTC, datetime

import msgspec
import pytest

from testbed.prometheus import PrometheusServer, Series, container_use
from testbed.waiting import eventually
from tests.builders import NAMESPACE, facts, policy
from tests.controller.bench import Bench
from tests.measuring import BOTH, Measured, service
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
