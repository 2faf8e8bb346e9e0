"""Advice for real JVMs that a real Prometheus scrapes, and how those JVMs then run at the advised heaps."""

import json
import time
from contextlib import ExitStack
from operator import sub
from types import SimpleNamespace

import pytest

from testbed.jvms import EXPORTERS, Service
from testbed.prometheus import PrometheusServer, Series, victoria_metrics
from testbed.waiting import eventually
from tests.builders import NAMESPACE, container, pod
from tests.cli.running import json_of, stop_clock, write_policy
from webhook.kube.quantity import MIB

pytestmark = [pytest.mark.jvm, pytest.mark.timeout(900)]

HEAP, LIVE, RATE = 768, 100, 100  # in MiB, and MiB a second
JVMS = {
    "parallel-8": (8, "-XX:+UseParallelGC"),
    "serial-17": (17, "-XX:+UseSerialGC"),
    "g1-17": (17, "-XX:+UseG1GC"),
    "shenandoah-17": (17, "-XX:+UseShenandoahGC"),
    "zgc-17": (17, "-XX:+UseZGC"),
    "parallel-25": (25, "-XX:+UseParallelGC"),
    "g1-25": (25, "-XX:+UseG1GC"),
    "shenandoah-25": (25, "-XX:+UseShenandoahGC", "-XX:ShenandoahGCMode=generational"),
    "zgc-25": (25, "-XX:+UseZGC"),
}
VIEWS = *EXPORTERS, "kubelet"  # The last has no exporter.
NEEDED = (
    '{__name__=~"jvm_.*|cont.*",area!="nonheap",jvm_memory_type!="non_heap",pool!~".*(Code|Class|Meta).*"}'
)


def start(folder, name, heap):
    jdk, *flags = JVMS[name]
    return Service(folder, jdk, [*flags, f"-Xmx{heap}m"], LIVE, RATE)


def scraping(folder, services):
    """Returns a Prometheus to which each JVM is a pod for each exporter."""
    targets = [
        target
        for name, service in services.items()
        for view in VIEWS
        for target in service.targets(view, namespace=NAMESPACE, pod=f"{name}.{view}", container="main")[
            view == "kubelet" :
        ]
    ]
    job = {"job_name": "jvms", "scrape_interval": "1s", "static_configs": targets}
    return PrometheusServer(folder / "prometheus", scrapes=[job])


def advice(folder, url, pods, heap=HEAP, window="2m"):
    """Returns the rows by their pods' names. No pod shows its collector."""
    listed = [
        pod(container(command=["java", f"-Xmx{heap}m", "Service"], limit=f"{heap + 512}Mi")) for _ in pods
    ]
    for name, each in zip(pods, listed, strict=True):
        each["metadata"]["name"] = name
    policy = write_policy(folder, {"memory": {"measure": {"window": window}}})
    report = json_of("recommend", "--prometheus", url, "--policy", policy, "-", input=json.dumps(listed))
    return {row["workload"].removeprefix("Pod/"): row for row in report["recommendations"]}


def scraped_for(prometheus, seconds):
    counts = f"min(count_over_time(container_memory_rss[1h])) >= {seconds}"
    eventually(lambda: prometheus.query(counts), "enough scrapes", timeout=600, interval=1)


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    """Runs every JVM in too large a heap for a window, and gives the advice and every sample."""
    folder = tmp_path_factory.mktemp("jvms")
    with ExitStack() as stack:
        services = {name: stack.enter_context(start(folder, name, HEAP)) for name in JVMS}
        prometheus = stack.enter_context(scraping(folder, services))
        scraped_for(prometheus, 135)  # The window starts after the first cycles, which leave more garbage.
        rows = advice(folder, prometheus.url, [f"{name}.{view}" for name in JVMS for view in VIEWS])
        samples = prometheus.query(f"{NEEDED}[1h]")
    return SimpleNamespace(folder=folder, rows=rows, samples=samples)


def test_a_size_after_gc_does_date_from_the_start(measured):
    sizes = {
        each["metric"]["pod"]: max(float(value) for _, value in each["values"])
        for each in measured.samples
        if each["metric"]["__name__"] == "jvm_gc_live_data_size_bytes"
    }
    assert sizes["serial-17.micrometer"] < LIVE * MIB / 4


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("name", JVMS)
def test_an_oversized_heap_is_cut_but_not_below_twice_what_is_live(measured, name, exporter):
    row = measured.rows[f"{name}.{exporter}"]
    assert row["evidence"]["hold"] == "", row["evidence"]["summary"]
    assert 2 * LIVE <= row["recommended"]["heap"] / MIB <= 0.85 * HEAP, row["evidence"]["summary"]
    assert row["recommended"]["limit"] < row["current"]["limit"]


@pytest.fixture(scope="module")
def resized(measured):
    """Runs every JVM again at the least heap that was advised, and gives that with what the load cost it."""
    heaps = {
        name: min(measured.rows[f"{name}.{view}"]["recommended"]["heap"] for view in VIEWS) // MIB
        for name in JVMS
    }
    with ExitStack() as stack:
        services = {name: stack.enter_context(start(measured.folder, name, heaps[name])) for name in JVMS}
        before = {name: spent(each) for name, each in services.items()}
        for name, each in services.items():
            goal = before[name][0] + 15 * RATE
            each.process.wait_until(
                lambda each=each, goal=goal: spent(each)[0] >= goal, f"the load on {name}"
            )
        return {name: (heaps[name], *map(sub, spent(each), before[name])) for name, each in services.items()}


@pytest.mark.parametrize("name", JVMS)
def test_at_the_least_advised_heap_a_jvm_runs_the_same_load_with_little_gc(resized, name):
    heap, _, paused, stalls, seconds = resized[name]
    print(f"{name} at {heap}Mi: {paused / seconds:.1%} in GC;")
    assert paused < seconds / 10
    assert not stalls


def spent(service):
    return (
        service.total("work", "work_mebibytes"),
        service.total("micrometer", "jvm_gc_pause_seconds_sum"),
        service.total("micrometer", "jvm_gc_pause_seconds_count", cause="Allocation Stall"),
        service.total("work", "uptime_seconds"),
    )


def test_a_zgc_that_stalls_is_said_to_and_is_raised(tmp_path):
    heap = LIVE + 16
    with start(tmp_path, "zgc-25", heap) as service, scraping(tmp_path, {"starved": service}) as prometheus:
        scraped_for(prometheus, 10)
        rows = advice(tmp_path, prometheus.url, [f"starved.{each}" for each in EXPORTERS], heap, "1m")
    assert min(row["recommended"]["heap"] for row in rows.values()) >= 2 * LIVE * MIB
    del rows["starved.opentelemetry"]  # Its stalls show only once its cycles have filled minutes.
    assert {row["evidence"]["hold"] for row in rows.values()} == {"allocation-stalls"}


def test_prometheus_and_victoria_metrics_give_the_same_rows_for_500_pods(measured, tmp_path, monkeypatch):
    now = int(time.time()) // 3600 * 3600 - 3600  # VictoriaMetrics hides its newest samples.
    shift = now - int(max(each["values"][-1][0] for each in measured.samples))
    originals = sorted(measured.rows)
    pods = {
        f"{originals[n % len(originals)]}-{n}.{'x' * 40}": originals[n % len(originals)] for n in range(500)
    }
    series = [
        Series(
            each["metric"]["__name__"],
            {key: value for key, value in each["metric"].items() if key != "__name__"} | {"pod": name},
            # No sample is on a span's edge, which Prometheus 2 counts twice.
            [(int(at) + shift - 0.5, float(value)) for at, value in dict(each["values"]).items()],
        )
        for each in measured.samples
        for name, original in pods.items()
        if each["metric"]["pod"] == original
    ]
    stop_clock(monkeypatch, now)
    with PrometheusServer(tmp_path / "prometheus", series) as prometheus:
        expected = advice(tmp_path, prometheus.url, pods)
    with victoria_metrics(tmp_path / "victoria", series) as url:
        found = advice(tmp_path, url, pods)
    assert sum(row["saving"] > 0 for row in expected.values()) >= 400
    assert [(name, found[name], row) for name, row in expected.items() if found[name] != row][:1] == []
