"""What `recommend` makes of the kubelet's series for CPU, and the traps that `audit` names."""

import json
import time

import pytest

from testbed.prometheus import PrometheusServer, container_counter, victoria_metrics
from tests.builders import NAMESPACE, container, pod
from tests.cli.running import json_of, run, stop_clock, write_policy
from tests.reports.test_recommend import name_of, replica, saved
from tests.shaping.test_cpu import limit_range

DAY, HOUR = 86400, 3600
TODAY = int(time.time()) // DAY * DAY - DAY
NOW = TODAY + 12 * HOUR
THROTTLED, PERIODS = "container_cpu_cfs_throttled_periods_total", "container_cpu_cfs_periods_total"
WAITING = "container_pressure_cpu_waiting_seconds_total"


def counter(pod_name, rate, start=NOW - 13 * DAY, end=NOW, step=120, **series):
    rates = ((at, rate(at) if callable(rate) else rate) for at in range(start + 7, end, step))
    return container_counter(NAMESPACE, pod_name, rates, **series)


def during(start, seconds, cores, otherwise=0.2, every=99 * DAY):
    return lambda at: cores if 0 < (at - start) % every <= seconds else otherwise


def series():
    for name in ("idle", "throttled", "briefly-throttled", "squeezed"):
        yield counter(name_of(name), 0.2)
    yield counter(name_of("asleep"), 0)
    yield counter(name_of("hungry"), 3)
    yield counter(name_of("sparse"), 0.2, step=300)
    yield counter(name_of("weekly"), during(TODAY - 2 * DAY, 3 * HOUR, 1.5, every=7 * DAY))
    yield counter(name_of("nightly"), during(TODAY + 600, HOUR // 2, 1.5, every=DAY))
    yield counter(name_of("new"), 0.2, start=NOW - 3 * DAY)
    # Each of its pods starts just before midnight, so that its spike is all that it has of that day.
    for number, born in enumerate(range(TODAY - 12 * DAY - 1800, NOW, 3 * DAY)):
        name = name_of("spiky", "x2x4z" if number == 4 else "bbbb" + "bcdf"[number])
        yield counter(name, during(born, 1500, 4), start=born, end=min(NOW, born + 3 * DAY))
    for name, rate in (("throttled", during(TODAY - DAY, 3 * HOUR, 4, 0)), ("briefly-throttled", 0.2)):
        yield counter(name_of(name), rate, name=THROTTLED)
        yield counter(name_of(name), 10, name=PERIODS)
    yield counter(name_of("squeezed"), during(TODAY - DAY, 3 * HOUR, 0.4, 0.01), name=WAITING)
    for day in range(1, 7):
        start = TODAY - day * DAY + HOUR
        yield counter(f"import-{29800000 + day}-x2x4z", 0.6, start=start, end=start + 200, step=30)


@pytest.fixture(scope="module", params=["prometheus", "victoria"])
def url(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "victoria":
        with victoria_metrics(folder, series()) as url:
            yield url
    else:
        with PrometheusServer(folder, series()) as server:
            yield server.url


@pytest.fixture
def recommend(url, monkeypatch):
    stop_clock(monkeypatch, NOW)
    return lambda *objects, args=(): json_of(
        "recommend", "--prometheus", url, *args, "-", input=saved(*objects)
    )


def service(name, cpu=("2", "4"), **fields):
    return replica(name, cpu=cpu, **fields)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("idle", 230),
        ("sparse", 230),
        ("asleep", 100),
        ("hungry", 3450),
        ("weekly", 1725),
        ("nightly", 230),
        ("spiky", 230),
        ("briefly-throttled", 230),
    ],
)
def test_the_request_is_the_highest_daily_percentile_and_the_margin(recommend, name, expected):
    (row,) = recommend(service(name))["recommendations"]
    assert (row["current"]["cpu"], row["recommended"]["cpu"]) == (2000, expected)
    assert (row["cpu_saving"], row["cpu_evidence"]["hold"]) == (2000 - expected, "")


def scaler(kind):
    target = {"kind": "Deployment", "name": "idle"}
    spec = {"scaleTargetRef": target, "maxReplicas": 3, "targetCPUUtilizationPercentage": 70}
    if kind == "ScaledObject":
        spec = {"scaleTargetRef": target, "triggers": [{"type": "cpu", "metricType": "Utilization"}]}
    version = "keda.sh/v1alpha1" if kind == "ScaledObject" else "autoscaling/v1"
    return {
        "apiVersion": version,
        "kind": kind,
        "metadata": {"name": "a", "namespace": NAMESPACE},
        "spec": spec,
    }


@pytest.mark.parametrize(
    ("objects", "hold", "words"),
    [
        ([service("throttled")], "throttled", "its CPU limit has held it back"),
        ([service("squeezed")], "waited", "it waited for CPU"),
        ([service("idle", ("2", "2"))], "guaranteed", "its pod is Guaranteed"),
        ([service("idle"), scaler("HorizontalPodAutoscaler")], "autoscaled", "HorizontalPodAutoscaler"),
        ([service("idle"), scaler("ScaledObject")], "autoscaled", "HorizontalPodAutoscaler"),
        ([service("new")], "too-early", "not been measured for long enough"),
        ([service("unknown")], "no-figures", "no figures"),
        ([service("idle", ["2"], image="openjdk:8")], "", ""),
    ],
)
def test_a_workload_on_hold_keeps_its_request_and_says_why(recommend, objects, hold, words):
    (row,) = recommend(*objects)["recommendations"]
    assert (row["recommended"]["cpu"], row["cpu_evidence"]["hold"]) == (2000 if hold else 1550, hold)
    assert words in row["cpu_evidence"]["summary"]


def test_a_jvm_of_unknown_version_is_advised_with_the_option_that_keeps_its_count(recommend):
    report = recommend(service("idle", ["4"]))
    (row,) = report["recommendations"]
    assert (row["recommended"]["cpu"], row["cpu_setting"]) == (230, "-XX:ActiveProcessorCount=4")
    assert any("`cpu.processors`" in each for each in report["notes"])


def test_a_job_of_a_few_minutes_is_sized_from_its_past_runs(recommend):
    obj = pod(container(heap="1g", cpu=["1"])) | {"status": {"phase": "Succeeded"}}
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "import-29800001", "uid": "1"}
    obj["metadata"] |= {"name": "import-29800001-x2x4z", "ownerReferences": [owner]}
    (row,) = recommend(obj)["recommendations"]
    assert (row["recommended"]["cpu"], row["cpu_saving"]) == (690, 0)


def test_the_policy_and_the_limit_ranges_bound_the_advice(recommend, tmp_path):
    bounds = limit_range(min="400m") | {"apiVersion": "v1"}
    bounds["metadata"]["namespace"] = NAMESPACE
    args = ["--policy", write_policy(tmp_path, {"cpu": {"max": 3, "measure": {}}})]
    idle, hungry = recommend(service("idle"), service("hungry"), bounds, args=args)["recommendations"]
    assert (idle["recommended"]["cpu"], hungry["recommended"]["cpu"]) == (400, 3000)
    assert "stops at 3 for cpu.max" in hungry["cpu_evidence"]["summary"]


def test_savings_are_priced_and_added_up_by_a_label_of_the_pod_or_its_namespace(recommend):
    pods = [service("idle"), service("idle", suffix="bbbbb"), service("hungry")]
    pods[2]["metadata"]["labels"]["team"] = "search"
    namespace = {
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": {"name": NAMESPACE, "labels": {"team": "shop"}},
    }
    report = recommend(*pods, namespace, args=["--cpu-price=20", "--by=team"])
    assert (report["cpu_saving"], report["monthly_saving"]) == (2 * 1770 - 1450, 41.8)
    totals = [
        (each["group"], each["pods"], each["cpu_saving"], each["monthly_saving"]) for each in report["totals"]
    ]
    assert totals == [("shop", 2, 3540, 70.8), ("search", 1, -1450, -29)]
    assert [each["group"] for each in recommend(*pods)["totals"]] == [NAMESPACE]


@pytest.mark.parametrize("output", ["table", "html"])
def test_people_are_shown_cpu_too(url, monkeypatch, output):
    stop_clock(monkeypatch, NOW)
    objects = saved(service("idle"), service("hungry"), service("throttled"))
    text = run("recommend", "--prometheus", url, "--cpu-price=20", "-o", output, "-", input=objects).stdout
    for words in (
        "CPU should be larger",
        "CPU can be smaller",
        "CPU stays",
        "3450m",
        "held it back",
        "35.40",
    ):
        assert words in text
    assert "That saves 0.3 cores, or 6.40 a month." in text


SERIAL, NO_REQUEST = "gets the Serial collector", "has no CPU request"


@pytest.mark.parametrize(
    ("main", "traps"),
    [
        (container(heap="1g", limit="2Gi", cpu=["1"]), []),
        (container(heap="1g", limit="2Gi"), [NO_REQUEST]),
        (container(heap="1g", request="2Gi", limit="2Gi", cpu=[None, "2"]), []),
        (container(heap="1g", limit="2Gi", cpu=["1", "1"]), ["its CPU limit of 1"]),
        (container(heap="1g", limit="2Gi", cpu=["1", "1001m"]), []),
        (container(heap="1g", limit="1791Mi", cpu=["1"]), ["a memory limit of 1791Mi"]),
        (container(heap="256m", cpu=["1"]), ["a memory limit of 896Mi"]),
        (container(heap="1g", limit="1500Mi"), [NO_REQUEST, SERIAL]),
        (container(command=["java", "-Xmx1g", "-XX:+UseG1GC", "App"], limit="1500Mi", cpu=["1", "1"]), []),
        (container(command=["java", "-XX:ActiveProcessorCount=2", "App"], limit="2Gi", cpu=["1", "1"]), []),
        (container(command=["java", "-XX:ActiveProcessorCount=1", "App"], limit="2Gi", cpu=["4"]), [SERIAL]),
        (container(command=["nginx"], limit="100Mi"), []),
    ],
)
def test_audit_names_a_serial_collector_and_a_missing_request(audit, main, traps):
    texts = [each["text"] for each in audit(pod(main))["cpuTraps"]]
    assert len(texts) == len(traps)
    assert all(trap in text for trap, text in zip(traps, texts, strict=True))
    assert ("CPU traps" in audit(pod(main), output="table")) == bool(traps)


def test_audit_counts_the_cpu_that_a_limit_range_fills_in(audit):
    bounds = limit_range(default="1") | {"apiVersion": "v1"}
    bounds["metadata"]["namespace"] = NAMESPACE
    (trap,) = audit(pod(container(heap="1g", limit="2Gi")), bounds)["cpuTraps"]
    assert "its CPU limit of 1" in json.dumps(trap)
