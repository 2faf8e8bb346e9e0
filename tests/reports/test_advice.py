"""What `recommend` makes of series that could mislead it, from Prometheus and from VictoriaMetrics.

The series are made up, to span two weeks. `tests/e2e/test_real_jvms.py` has those of real JVMs.
"""

import itertools
import json
import time
from datetime import UTC, datetime
from urllib.parse import unquote

import pytest
import requests

from testbed.httpd import http_server
from testbed.prometheus import PrometheusServer, Series, container_use, victoria_metrics
from tests.builders import NAMESPACE, captured, container, pod
from tests.cli.running import json_of, run, stop_clock, write_policy
from webhook.kube.quantity import MIB

DAY, HOUR, STEP = 86400, 3600, 240
NOW = int(time.time()) // STEP * STEP - 7  # No sample is on a span's edge.
TIMES = range(NOW - 11 * DAY, NOW, STEP)
EDEN = 10, 190, 80, 280, 130
CYCLES = {"gc": "ZGC Cycles", "action": "end of GC cycle"}
LONG = "checkout-service-with-a-long-name-5d8f7b9c46"


def gauge(metric, name, sizes, times=TIMES, **labels):
    """Returns a series that goes round these sizes in MiB, or has what a function gives for each time."""
    values = map(sizes, times) if callable(sizes) else itertools.cycle(sizes)
    samples = [(at, size * MIB if size > 0 else size) for at, size in zip(times, values, strict=False)]
    return Series(metric, {"namespace": NAMESPACE, "pod": name, **labels}, samples)


def counter(metric, name, a_second, **labels):
    samples = [(at, (at - TIMES[0]) * a_second) for at in TIMES]
    return Series(metric, {"namespace": NAMESPACE, "pod": name, **labels}, samples)


def kubelet(name, rss, cache=20, times=TIMES[::15], **labels):
    return container_use(NAMESPACE, name, [(at, rss) for at in times], cache=cache, **labels)


def g1(name, old, after_gc, eden=EDEN, times=TIMES, **labels):
    """Yields what Micrometer shows of a full heap of 4Gi."""
    yield from kubelet(name, 4200, times=times[::15])
    for pool, sizes in (("G1 Old Gen", old), ("G1 Eden Space", eden)):
        yield gauge("jvm_memory_used_bytes", name, sizes, times, area="heap", id=pool, **labels)
    yield gauge("jvm_gc_live_data_size_bytes", name, [after_gc], times, **labels)


def zgc(name, used, counts_causes):
    yield from kubelet(name, 150, cache=4110)
    yield gauge("jvm_memory_max_bytes", name, [4096], area="heap", id="ZHeap")
    yield gauge("jvm_memory_used_bytes", name, used, area="heap", id="ZHeap")
    yield gauge("jvm_gc_live_data_size_bytes", name, [600])
    if counts_causes:
        yield counter(
            "jvm_gc_concurrent_phase_time_seconds_count", name, 0.001, cause="Allocation Stall", **CYCLES
        )


def with_rss(name, rss, committed):
    """Yields an idle heap's series, but for the times at which `committed` gives None."""
    yield from container_use(NAMESPACE, name, [(at, rss(at)) for at in TIMES])
    times = [at for at in TIMES if committed(at)]
    yield gauge("jvm_memory_committed_bytes", name, committed, times, area="heap")
    yield gauge("jvm_memory_used_bytes", name, [210, 490], times, area="heap")


def series():
    yield from kubelet("idle", 700)
    yield from g1("stale", [700], 30)
    for name, size in (("stale-and-alone", 50), ("alone", 600)):
        yield from kubelet(name, 4200)
        yield gauge("jvm_gc_live_data_size_bytes", name, [size])
    yield from g1("never-collected", [700], 0)
    yield from g1("restarted", lambda at: 20 if at % (6 * HOUR) < STEP else 700, 30)
    yield from g1("daily-peak", lambda at: 1500 if at % DAY < 2 * HOUR else 300, 300)
    yield from g1("brief-peak", lambda at: 1490 if at % DAY < HOUR / 2 else 300, 300, eden=[10])
    yield from g1("grown", lambda at: 700 if at > NOW - DAY else 100, 100)
    yield from g1("seldom-collected", [400], 400, eden=range(0, 2250, 50))
    yield from g1("old-garbage", lambda at: 3500 if at % DAY > DAY / 2 else 400, 400)
    for job in ("one", "another"):
        yield from g1("twice-scraped", [700], 30, job=job)
    for day in range(1, 7):
        yield from g1(
            f"short-run-{30_000_000 + day}-x2x4z", [20, 700, 700], 30, times=TIMES[-360 * day :][:3]
        )
        times = TIMES[-360 * day :][:45]
        growing = [150] * 40 + [400, 700, 1000, 1300, 1500]
        yield from g1(f"growing-{30_000_000 + day}-x2x4z", growing, 150, times=times)
    yield from with_rss("untouched", lambda at: 3200, lambda at: 4096)
    for name, high, committed in (
        ("two-peaks", {1: 3800, 13: 3000}, {1: 3500}),
        ("scrapes-failed", {13: 3300}, {13: None}),
    ):
        yield from with_rss(
            name,
            lambda at, high=high: high.get(at % DAY // HOUR, 700),
            lambda at, c=committed: c.get(at % DAY // HOUR, 500),
        )
    late = NOW - 9 * DAY - HOUR
    late -= late % DAY
    yield from with_rss(
        "late-exporter", lambda at: 3300 if at < late - HOUR else 700, lambda at: 500 if at > late else None
    )
    yield from with_rss(
        "blind-successor",
        lambda at: 4200 if at < late else 3300 if at < late + 2 * HOUR else 700,
        lambda at: 4000 if at < late else None if at < late + 2 * HOUR else 500,
    )
    # Generational Shenandoah gives its regions in use as committed, so that figure falls while RSS stays.
    yield from with_rss("sawtooth", lambda at: 4200, lambda at: (500, 2200, 4000)[at // STEP % 3])
    yield gauge("container_memory_rss", "rss-alone", [64], container="main")
    yield from zgc("first-stalls", [650, 3000], counts_causes=False)
    stalls = {"namespace": NAMESPACE, "pod": "first-stalls", "cause": "Allocation Stall"}
    yield Series("jvm_gc_pause_seconds_count", stalls, [(at, 12) for at in TIMES[-500:]])
    yield from zgc("unnamed-cycles", [650, 3000], counts_causes=False)
    yield counter("jvm_gc_concurrent_phase_time_seconds_sum", "unnamed-cycles", 0.95, cause="Allocation Rate")
    yield from kubelet("filled-generations", 150, cache=4110)
    for pool, used in (("ZGC Old Generation", [600]), ("ZGC Young Generation", [50, 3496])):
        yield gauge("jvm_memory_used_bytes", "filled-generations", used, jvm_memory_pool_name=pool)
        yield gauge("jvm_memory_limit_bytes", "filled-generations", [4096], jvm_memory_pool_name=pool)
    yield from g1("busy", [400], 400)
    yield counter("jvm_gc_pause_seconds_sum", "busy", 0.025, gc="G1 Young Generation")
    yield from kubelet("zgc", 64, cache=1036)
    yield from kubelet("zgc-and-native", 900, cache=1036)
    yield from zgc("healthy-zgc", [650, 3000], counts_causes=False)
    yield from zgc("counted-stalls", [650, 3000], counts_causes=True)
    yield from zgc("filled-zgc", [650, 4096], counts_causes=False)
    yield from zgc("ceaseless-zgc", [650, 3000], counts_causes=False)
    yield counter("jvm_gc_duration_seconds_sum", "ceaseless-zgc", 0.95, jvm_gc_name="ZGC Major Cycles")
    for name, pools in (
        ("generational-zgc", "ZGC {} Generation"),
        ("generational-shenandoah", "Shenandoah {} Gen"),
    ):
        yield from kubelet(name, 150, cache=4110) if "zgc" in name else kubelet(name, 4200)
        for age, used in (("Old", [400]), ("Young", [40, 900])):
            yield gauge("jvm_memory_used_bytes", name, used, area="heap", id=pools.format(age))
            yield gauge("jvm_memory_max_bytes", name, [4096], area="heap", id=pools.format(age))
    yield from kubelet("other-heap", 1000)
    for pool, most in (("Tenured Gen", 4096), ("Eden Space", 1640), ("Survivor Space", 204)):
        labels = {"jvm_memory_type": "heap", "jvm_memory_pool_name": pool}
        yield gauge("jvm_memory_limit_bytes", "other-heap", [most], **labels)
    yield from kubelet("opentelemetry", 4200)
    for pool, used, after_gc in (("G1 Old Gen", [380], 400), ("G1 Eden Space", EDEN, 900)):
        labels = {"jvm_memory_type": "heap", "jvm_memory_pool_name": pool}
        yield gauge("jvm_memory_used_bytes", "opentelemetry", used, **labels)
        yield gauge("jvm_memory_used_after_last_gc_bytes", "opentelemetry", [after_gc], **labels)
    yield gauge("jvm_memory_used_bytes", "opentelemetry", [300], jvm_memory_type="non_heap")
    yield from kubelet("openj9", 4200)
    yield gauge("jvm_memory_bytes_used", "openj9", [390, 1500], area="heap")
    for pool, size in (("tenured-SOA", 380), ("tenured-LOA", 20), ("nursery-allocate", 100)):
        yield gauge("jvm_memory_pool_collection_used_bytes", "openj9", [size], pool=pool)
    for number in range(500):
        yield from kubelet(f"{LONG}-{number:05}", 700 if number == 499 else 600, times=TIMES[::180])
    for day in range(1, 7):
        for role, name, rss in (("driver", "driver", 900), ("executor", "exec-1", 2300)):
            name = f"etl-{day + len(role):016x}-{name}"
            yield from kubelet(name, rss, times=[NOW - day * DAY], container=f"spark-kubernetes-{role}")


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    with PrometheusServer(tmp_path_factory.mktemp("prometheus"), distinct(series())) as server:
        yield server.url


@pytest.fixture(scope="module")
def victoria(tmp_path_factory):
    with victoria_metrics(tmp_path_factory.mktemp("victoria"), distinct(series())) as url:
        yield url


@pytest.fixture(params=["prometheus", "victoria"])
def url(request):
    return request.getfixturevalue(request.param)


def distinct(every):
    return {(each.name, *each.labels.items()): each for each in every}.values()


def jvm(name, *flags, **metadata):
    obj = pod(container(command=["java", "-Xmx4g", *flags, "App"], limit="4608Mi"))
    obj["metadata"] |= {"name": name, **metadata}
    return obj


def owned(name, kind, owner, **labels):
    return jvm(name, labels=labels, ownerReferences=[{"kind": kind, "name": owner}])


def report_of(url, *objects, args=()):
    return json_of("recommend", "--prometheus", url, *args, "-", input=json.dumps(objects))


def row_of(url, *objects):
    (row,) = report_of(url, *objects)["recommendations"]
    return row


def sizes(row):
    return row["recommended"]["heap"] // MIB, row["recommended"]["limit"] // MIB


@pytest.mark.parametrize(
    ("name", "live", "heap"),
    [
        ("stale", 710, 1420),
        ("never-collected", 710, 1420),
        ("restarted", 710, 1420),
        ("grown", 710, 1420),
        ("twice-scraped", 710, 1420),
        ("daily-peak", 1510, 3020),
        ("brief-peak", 310, 2000),
        ("opentelemetry", 400, 800),
        ("openj9", 400, 800),
        ("generational-zgc", 440, 880),
        ("generational-shenandoah", 440, 880),
        ("healthy-zgc", 650, 1300),
    ],
)
def test_a_heap_falls_only_as_far_as_its_troughs_and_its_size_after_gc_allow(url, name, live, heap):
    row = row_of(url, jvm(name))
    assert (row["evidence"]["live"] // MIB, sizes(row)[0], row["evidence"]["hold"]) == (live, heap, "")
    assert sizes(row)[1] < heap + 1200


def test_garbage_that_piles_up_between_collections_is_no_trough(url):
    assert 800 <= sizes(row_of(url, jvm("seldom-collected")))[0] <= 1000


def test_a_high_trough_raises_nothing(url):
    assert sizes(row_of(url, jvm("old-garbage")))[0] == 4096


def test_a_jvm_that_never_runs_long_enough_for_a_trough_is_not_cut_on_its_size_after_gc(url):
    row = row_of(url, owned("short-run-30000000-x2x4z", "Job", "short-run-30000000"))
    assert (row["evidence"]["runs"], sizes(row)[0], row["evidence"]["hold"]) == (6, 4096, "heap-filled")


def test_a_size_after_gc_that_nothing_bears_out_is_ignored_if_a_start_leaves_as_much(url):
    row = row_of(url, jvm("stale-and-alone"))
    assert (sizes(row)[0], row["evidence"]["hold"]) == (4096, "heap-filled")


@pytest.mark.parametrize(("name", "is_noted"), [("alone", True), ("stale", False)])
def test_a_cut_on_a_size_after_gc_alone_is_noted(prometheus, name, is_noted):
    report = report_of(prometheus, jvm(name))
    assert sizes(report["recommendations"][0])[0] < 4096
    assert any("jvm_memory_used_bytes" in each for each in report["notes"]) == is_noted


@pytest.mark.parametrize("flag", ["-Xmn2g", "-Xmns1g", "-Xmos2g", "-Xsoftmx3g"])
def test_a_heap_that_another_flag_holds_up_is_left_to_its_owner(prometheus, flag):
    assert "any -Xmn at most half" in row_of(prometheus, jvm("stale", flag))["setting"]


def test_a_job_that_grows_until_it_ends_keeps_room_for_that(url):
    assert sizes(row_of(url, owned("growing-30000000-x2x4z", "Job", "growing-30000000")))[0] == 2000


@pytest.mark.parametrize(("name", "beside"), [("untouched", 2710), ("two-peaks", 2500)])
def test_a_limit_keeps_all_that_lay_beside_the_heap(url, name, beside):
    heap, limit = sizes(row_of(url, jvm(name, "-XX:MaxDirectMemorySize=64m")))
    assert heap < 4096
    assert limit >= heap + beside


@pytest.mark.parametrize("name", ["scrapes-failed", "late-exporter", "blind-successor"])
def test_a_peak_that_the_exporter_did_not_see_may_have_been_heap(url, name):
    assert sizes(row_of(url, jvm(name, "-XX:MaxDirectMemorySize=64m")))[0] >= 3300


@pytest.mark.parametrize("samples", [1, 2, 3])
def test_advice_is_the_same_however_little_of_the_last_period_has_passed(url, samples, monkeypatch):
    def advice_at(now):
        stop_clock(monkeypatch, now)
        return sizes(row_of(url, jvm("sawtooth")))

    midnight = NOW - NOW % DAY - DAY
    heap, limit = advice_at(midnight + samples * STEP)
    assert (heap, limit) == advice_at(midnight + 12 * HOUR)
    assert heap < 1000


def test_a_heap_that_is_in_no_figure_is_not_cut(prometheus):
    huge = jvm("idle")
    huge["spec"]["containers"][0]["resources"]["limits"]["hugepages-2Mi"] = "4Gi"
    rows = report_of(prometheus, huge, jvm("rss-alone", "-XX:+UseZGC"))["recommendations"]
    assert [(sizes(row)[0], row["evidence"]["hold"]) for row in rows] == [(4096, "unseen-heap")] * 2


def test_a_cut_leaves_room_for_the_time_that_gc_already_takes(url):
    row = row_of(url, jvm("busy"))
    assert sizes(row)[0] == pytest.approx(410 + (4096 - 410) / 2, abs=20)
    assert "its time in GC call for a heap of" in row["evidence"]["summary"]


@pytest.mark.parametrize(("name", "limit"), [("zgc", 1576), ("zgc-and-native", 2227)])
def test_a_heap_is_not_cut_into_what_the_working_set_shows_beyond_rss(url, name, limit):
    assert sizes(row_of(url, jvm(name))) == (1192, limit)


@pytest.mark.parametrize(
    ("name", "hold"),
    [
        ("counted-stalls", "allocation-stalls"),
        ("filled-zgc", "allocation-stalls"),
        ("ceaseless-zgc", "allocation-stalls"),
        ("first-stalls", "allocation-stalls"),
        ("unnamed-cycles", "allocation-stalls"),
        ("filled-generations", "allocation-stalls"),
        ("other-heap", "other-heap"),
    ],
)
def test_a_heap_in_trouble_stays(url, name, hold):
    row = row_of(url, jvm(name))
    assert (sizes(row)[0], row["evidence"]["hold"]) == (4096, hold)


def test_every_one_of_many_pods_counts(url):
    row = row_of(url, owned(f"{LONG}-00000", "ReplicaSet", LONG, **{"pod-template-hash": "5d8f7b9c46"}))
    assert (row["pods"], sizes(row)[0]) == (500, 805)


def finished_driver(name=f"etl-{7:016x}-driver", app="etl"):
    driver = captured("spark-4.3.0-driver-mem-1g") | {"status": {"phase": "Succeeded"}}
    driver["metadata"] |= {"name": name, "namespace": NAMESPACE}
    driver["metadata"]["labels"]["spark-app-name"] = app
    mounted = next(each["configMap"]["name"] for each in driver["spec"]["volumes"] if "configMap" in each)
    properties = "spark.driver.memory=1g\nspark.executor.memory=8g\nspark.executor.memoryOverhead=1g\n"
    metadata = {"name": mounted, "namespace": NAMESPACE}
    return driver, {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": metadata,
        "data": {"spark.properties": properties},
    }


def rows_by_workload(url, *objects):
    return {row["workload"]: row for row in report_of(url, *objects)["recommendations"]}


@pytest.mark.parametrize("name", [f"etl-{7:016x}-driver", "etl-driver", "nightly-0-driver"])
def test_a_finished_jobs_executors_get_a_row_from_its_driver(url, name):
    row = rows_by_workload(url, *finished_driver(name))["spark/etl/executor/0"]
    assert row["current"] == {"heap": 8192 * MIB, "limit": 9216 * MIB, "cpu": 0}
    assert (row["pods"], row["evidence"]["rss"] // MIB, sizes(row)) == (6, 2300, (2645, 3029))


def test_without_the_drivers_config_map_the_executors_peak_is_shown_and_nothing_is_advised(prometheus):
    row = rows_by_workload(prometheus, finished_driver()[0])["spark/etl/executor/0"]
    assert (row["evidence"]["rss"] // MIB, row["evidence"]["hold"]) == (2300, "unknown-heap")
    assert row["current"] == row["recommended"] == {"heap": 0, "limit": 0, "cpu": 0}


def test_executors_that_are_not_found_are_noted(prometheus):
    report = report_of(prometheus, *finished_driver("local-driver", "local"))
    assert [row["workload"] for row in report["recommendations"]] == ["spark/local/driver"]
    assert f"no executors were found for {NAMESPACE}/spark/local/executor/0" in report["notes"][0]


def in_front_of(url, change):
    """Returns a proxy. `change` gets a request's text and its answer, and gives the answer and its status."""

    def handle(request):
        with requests.Session() as session:
            session.trust_env = False
            headers = {"Content-Type": request.headers["Content-Type"]}
            answer = session.request(request.command, url + request.path, data=request.body, headers=headers)
        request.answer(*change(unquote(request.path + request.body.decode()), answer.json()))

    return http_server(handle)


def test_a_server_that_refuses_a_regex_on_names_serves(prometheus):
    def refuse(text, answer):
        return ({"status": "error", "error": "unsupported"}, 400) if "__name__" in text else (answer, 200)

    with in_front_of(prometheus, refuse) as port:
        assert sizes(row_of(f"http://127.0.0.1:{port}", jvm("idle")))[0] == 805


def test_a_gateway_that_answers_only_for_one_namespace_serves(prometheus):
    def refuse(text, answer):
        return (answer, 200) if f'namespace="{NAMESPACE}"' in text else ("forbidden", 403)

    with in_front_of(prometheus, refuse) as port:
        report = report_of(f"http://127.0.0.1:{port}", jvm("idle"))
    assert sizes(report["recommendations"][0])[0] == 805
    assert "may keep too little history" in report["notes"][0]


@pytest.mark.parametrize("route", ["/query_range", "/query?", "/label/pod"])
@pytest.mark.parametrize(
    ("mark", "words"),
    [
        ({"warnings": ["remote_read: http://me:hunter2@store is down"]}, "remote_read: http://store is down"),
        ({"isPartial": True}, "only a part of its data"),
    ],
)
def test_a_partial_answer_cuts_nothing_and_is_said_to_be_one(prometheus, route, mark, words):
    def mark_one(text, answer):
        return answer | (mark if route in text.replace("/queryquery=", "/query?") else {}), 200

    with in_front_of(prometheus, mark_one) as port:
        report = report_of(f"http://127.0.0.1:{port}", jvm("idle"))
    (row,), (note,) = report["recommendations"], report["notes"]
    assert (sizes(row)[0], row["evidence"]["hold"]) == (4096, "partial-answer")
    assert words in note


def test_a_partial_answer_leaves_a_finished_job_both_its_rows(prometheus):
    with in_front_of(prometheus, lambda _, answer: (answer | {"isPartial": True}, 200)) as port:
        rows = rows_by_workload(f"http://127.0.0.1:{port}", *finished_driver())
    assert [row["evidence"]["hold"] for row in rows.values()] == ["partial-answer"] * 2


def test_a_remark_on_a_query_is_no_partial_answer(prometheus):
    remark = {"warnings": ["PromQL info: metric might not be a counter"]}
    with in_front_of(prometheus, lambda _, answer: (answer | remark, 200)) as port:
        assert sizes(row_of(f"http://127.0.0.1:{port}", jvm("idle")))[0] == 805


def created(seconds_ago):
    return {"creationTimestamp": datetime.fromtimestamp(NOW - seconds_ago, UTC).isoformat()}


def test_a_server_that_keeps_a_day_is_blamed_for_an_old_pod_but_not_for_a_new_one(tmp_path):
    kept = [*kubelet("old", 700, times=TIMES[-360:]), *kubelet("new", 700, times=TIMES[-30:])]
    with PrometheusServer(tmp_path, kept) as server:
        report = report_of(server.url, jvm("old", **created(100 * DAY)), jvm("new", **created(2 * HOUR)))
    evidence = {row["workload"]: row["evidence"] for row in report["recommendations"]}
    assert (evidence["Pod/old"]["hold"], evidence["Pod/new"]["hold"]) == ("short-history", "too-early")
    assert "keeps too little history" in evidence["Pod/old"]["summary"]
    assert "keeps too little history" in report["notes"][0]


@pytest.mark.parametrize(("window", "is_short"), [("10d", False), ("60d", True)])
def test_a_window_that_is_longer_than_the_servers_history_is_noted(url, tmp_path, window, is_short):
    policy = write_policy(tmp_path, {"memory": {"measure": {"window": window}}})
    notes = report_of(url, jvm("idle"), args=["--policy", policy])["notes"]
    start = f"start on {datetime.fromtimestamp(TIMES[0], UTC):%Y-%m-%d}"
    assert [start in each for each in notes if "CPU" not in each] == [True] * is_short


@pytest.mark.parametrize("command", ["recommend", "controller"])
@pytest.mark.parametrize(
    "text",
    [
        *(f"http://me:hun{each}ter@127.0.0.1:1" for each in ("/", "?", "#", "\\", " ", "é", "@/")),
        "http://me:4711/ter@127.0.0.1:1",
        "http://me:hun[ter@[::1",
        "http://me:hunter",
        "me:hunter@127.0.0.1:1",
    ],
)
def test_no_part_of_a_password_is_in_the_error_for_a_bad_url(command, text):
    result = run(command, "--prometheus", text)
    assert result.exit_code == 2
    assert not any(each in result.output for each in ("hun", "ter@", "4711"))


def test_a_password_is_sent_as_its_bytes_and_not_repeated_from_a_refusal():
    seen = []

    def handle(request):
        seen.append(request.headers["Authorization"])
        request.answer(f"{seen[0]} is wrong: hun/t€r".encode(), 401)

    with http_server(handle) as port:
        url = f"http://me:hun%2Ft%E2%82%ACr@127.0.0.1:{port}"
        result = run("recommend", "--prometheus", url, "-", input=json.dumps(jvm("idle")))
    assert set(seen) == {"Basic bWU6aHVuL3Tigqxy"}
    assert "401 with 'Basic *** is wrong: ***'" in result.stderr


@pytest.mark.parametrize("password", ["hun%22ter", "hun%C3%A9%22ter", "hun%5Cter"])
@pytest.mark.parametrize("is_ascii", [True, False])
def test_a_secret_that_a_server_repeats_with_escapes_is_not_shown(password, is_ascii):
    def handle(request):
        said = {"message": f"bad {unquote(password)}, {password} and {request.headers['X-Api-Key']}"}
        request.answer(json.dumps(said, ensure_ascii=is_ascii).encode(), 401)

    with http_server(handle) as port:
        args = (
            "--prometheus",
            f"http://me:{password}@127.0.0.1:{port}",
            "--prometheus-header",
            "X-Api-Key:k3y-1",
        )
        result = run("recommend", *args, "-", input=json.dumps(jvm("idle")))
    assert "bad ***, *** and ***" in result.stderr
