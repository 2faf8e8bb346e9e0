"""`podshaper recommend`, on saved pods and a real Prometheus."""

import json
import time
from datetime import UTC, datetime, timedelta

import pytest

from testbed.controller import ended
from testbed.httpd import http_server
from testbed.process import free_port
from testbed.prometheus import PrometheusServer, Series, container_use
from tests.builders import NAMESPACE, captured, container, pod
from tests.cli.running import json_of, run, write_policy
from tests.measuring import Measured
from webhook.engines.flink.memory import task_manager
from webhook.evidence.prometheus import queries
from webhook.formats import contract
from webhook.formats.sizes import MeasuredEntry, Peaks, write_sizes
from webhook.kube.quantity import MIB
from webhook.tls.certificates import issue, make_authority

NOW, DAY = int(time.time()), 86400
ODD = 'o.d+d"}\\<script>'


def use(size, days=13, until=0):
    return [(at, size) for at in range(NOW - days * DAY, NOW - until * DAY, 3 * 3600)]


def replica(name, *flags, suffix="x2x4z", **fields):
    obj = pod(container(command=["java", *(flags or ["-Xmx4g", "App"])], **{"limit": "4505Mi"} | fields))
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{name}-5d9c7b8f6d", "uid": "1"}
    obj["metadata"] |= {
        "name": name_of(name, suffix),
        "labels": {"pod-template-hash": "5d9c7b8f6d"},
        "ownerReferences": [owner],
    }
    return obj | {"status": {"phase": "Running"}}


def name_of(name, suffix="x2x4z"):
    return f"{name}-5d9c7b8f6d-{suffix}"


def gauge(metric, name, size, **labels):
    return Series(metric, {"namespace": NAMESPACE, "pod": name_of(name), **labels}, use(size * MIB))


def engine(capture, name, phase="Running"):
    obj = captured(capture)
    obj["metadata"] |= {"name": name, "namespace": NAMESPACE, "uid": name}
    return obj | {"status": {"phase": phase}}


def series():
    steady = {
        "idle": 1000,
        "full": 3900,
        "micrometer": 3900,
        "jmx": 3900,
        "zero": 3900,
        "native": 3900,
        "thrashing": 3900,
        "absurd": 90_000,
        "tight": 4500,
    }
    for name, size in steady.items():
        yield from container_use(NAMESPACE, name_of(name), use(size))
    yield gauge("jvm_gc_live_data_size_bytes", "micrometer", 600)
    yield gauge("jvm_memory_max_bytes", "micrometer", 4096, area="heap", id="G1 Old Gen")
    yield gauge("jvm_memory_max_bytes", "micrometer", -1, area="heap", id="G1 Eden Space")
    yield gauge("jvm_memory_pool_collection_used_bytes", "jmx", 700, pool="PS Old Gen", container="main")
    yield gauge("jvm_memory_pool_collection_used_bytes", "jmx", 3000, pool="PS Eden Space", container="main")
    yield gauge("jvm_gc_live_data_size_bytes", "zero", 0)
    yield gauge("jvm_gc_live_data_size_bytes", "native", 300)
    yield gauge("jvm_memory_committed_bytes", "native", 800, area="heap")
    yield gauge("jvm_gc_live_data_size_bytes", "thrashing", 600)
    paused = [(NOW - 3 * DAY + 60 * minute, 20.0 * minute) for minute in range(30)]
    yield Series("jvm_gc_pause_seconds_sum", {"namespace": NAMESPACE, "pod": name_of("thrashing")}, paused)
    # Only one sample of a pod that is gone shows this peak.
    yield from container_use(NAMESPACE, name_of("weekly"), use(1000, days=2))
    yield from container_use(
        NAMESPACE, "weekly-7c8d9f5b4-qwrtz", sorted([*use(1000, until=2), (NOW - 6 * DAY + 7, 2000)])
    )
    yield from container_use(NAMESPACE, "weekly-other-7c8d9f5b4-qwrtz", use(4000))
    yield from container_use("elsewhere", name_of("idle"), use(4000))
    yield from container_use(NAMESPACE, name_of("idle"), use(4400), container="")
    yield from container_use(NAMESPACE, name_of("young"), use(1000, days=3))
    yield from container_use(NAMESPACE, name_of("stale"), use(1000, until=3))
    yield from container_use(NAMESPACE, name_of(ODD), use(1000))
    for cluster, size in (("a", 1000), ("b", 2000)):
        yield from container_use(NAMESPACE, name_of("shared"), use(size), cluster=cluster)
    for day in range(1, 7):
        yield from container_use(
            NAMESPACE,
            f"etl-{day:016x}-exec-1",
            [(NOW - day * DAY, 1000)],
            container="spark-kubernetes-executor",
        )
    yield from container_use(NAMESPACE, "demo-taskmanager-1-1", use(400), container="flink-main-container")
    yield from container_use(NAMESPACE, name_of("configured"), use(1000))


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    with PrometheusServer(tmp_path_factory.mktemp("prometheus"), series()) as server:
        yield server


def saved(*objects):
    return json.dumps({"kind": "List", "items": objects})


@pytest.fixture
def recommend(prometheus):
    return lambda *objects, args=(): json_of(
        "recommend", "--prometheus", prometheus.url, *args, "-", input=saved(*objects)
    )


def sizes(row):
    return row["recommended"]["heap"] / MIB, row["recommended"]["limit"] / MIB


def test_a_row_says_what_a_workload_has_used_and_should_have(recommend):
    report = recommend(replica("idle"), replica("idle", suffix="bbbbb"), args=["--price=4"])
    (row,) = report["recommendations"]
    assert report["version"] == 1
    assert [row[key] for key in ("namespace", "workload", "container", "pods")] == [
        NAMESPACE,
        "Deployment/idle",
        "main",
        2,
    ]
    assert (row["current"], sizes(row)) == ({"heap": 4096 * MIB, "limit": 4505 * MIB, "cpu": 0}, (1150, 1534))
    assert (row["evidence"]["rss"], row["setting"]) == (1000 * MIB, None)
    assert (report["saving"], report["monthly_saving"]) == (2 * 2971 * MIB, 23.21)


@pytest.mark.parametrize(
    ("name", "heap"), [("micrometer", 1200), ("jmx", 1400), ("weekly", 2300), (ODD, 1150), ("shared", 2300)]
)
def test_the_heap_follows_the_best_evidence(recommend, name, heap):
    (row,) = recommend(replica(name))["recommendations"]
    assert (sizes(row)[0], row["pods"]) == (heap, 1 + (name == "weekly"))


@pytest.mark.parametrize(
    ("name", "hold"),
    [
        ("full", "heap-filled"),
        ("zero", "heap-filled"),
        ("thrashing", "heavy-gc"),
        ("absurd", "absurd"),
        ("young", "too-early"),
        ("stale", "stale"),
        ("unknown", "no-figures"),
    ],
)
def test_without_support_nothing_changes_and_the_row_says_why(recommend, name, hold):
    (row,) = recommend(replica(name))["recommendations"]
    assert (row["recommended"], row["evidence"]["hold"], row["saving"]) == (row["current"], hold, 0)


def test_use_near_the_limit_is_a_raise_within_the_policys_max(recommend, tmp_path):
    assert sizes(recommend(replica("tight"))["recommendations"][0]) == (4096, 5175)
    policy = write_policy(tmp_path, {"memory": {"max": "5000Mi"}})
    assert sizes(recommend(replica("tight"), args=["--policy", policy])["recommendations"][0]) == (4096, 5000)


@pytest.mark.parametrize(
    ("reason", "code", "hold"), [("OOMKilled", 137, "killed"), ("Error", 3, "heap-exhausted")]
)
def test_a_pod_that_shows_it_ran_out_of_memory_is_not_lowered(recommend, reason, code, hold):
    obj = replica("idle", "-Xmx4g", "-XX:+ExitOnOutOfMemoryError", "App")
    obj["status"]["containerStatuses"] = [{"name": "main", "lastState": ended(reason, code, ago=3600)}]
    (row,) = recommend(obj)["recommendations"]
    assert (row["evidence"]["hold"], sizes(row)[0]) == (hold, 4096)
    assert sizes(row)[1] >= 4505


def test_the_committed_heap_shows_how_much_lies_beside_it(recommend):
    (row,) = recommend(replica("native"))["recommendations"]
    assert sizes(row)[1] >= 3900


def test_a_label_picks_the_cluster(recommend):
    assert (
        sizes(recommend(replica("shared"), args=["--prometheus-label=cluster=a"])["recommendations"][0])[0]
        == 1150
    )


def test_a_job_is_sized_from_its_past_runs_though_none_runs_now(recommend):
    report = recommend(engine("spark-4.3.0-executor-mem-4g", f"etl-{1:016x}-exec-1", "Succeeded"))
    (row,) = report["recommendations"]
    assert (row["pods"], row["evidence"]["runs"], sizes(row), row["saving"]) == (6, 6, (1150, 1534), 0)


def test_a_heap_that_podshaper_cannot_rewrite_comes_with_its_setting(recommend):
    options = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "options", "namespace": NAMESPACE},
    }
    configured = replica("configured", "App", envFrom=[{"configMapRef": {"name": "options"}}])
    flink = engine("flink-2.3.0-taskmanager-process-4g", "demo-taskmanager-1-1")
    rows = recommend(configured, flink, options | {"data": {"JAVA_TOOL_OPTIONS": "-Xmx4g"}})[
        "recommendations"
    ]
    by_kind = {row["workload"].partition("/")[0]: row for row in rows}
    assert by_kind["Deployment"]["setting"].startswith("a heap of 1150m")
    settings = dict(each.split(": ") for each in by_kind["flink"]["setting"].split(", "))
    made = task_manager(settings)
    assert (made.heap / MIB, made.process / MIB) == sizes(by_kind["flink"]) < (1588, 4096)
    assert (by_kind["Deployment"]["rewritable"], by_kind["flink"]["rewritable"]) == (False, True)


def flink_with_figures(*days):
    """Returns a TaskManager, and what the controller has stored: figures for each day up to today."""
    obj = engine("flink-2.3.0-taskmanager-process-4g", "demo-taskmanager-1-1")
    found, first = Measured(obj).container(), NOW // DAY - len(days) + 1
    peaks = [Peaks((first + at) * DAY, found.heap, live=100, **each) for at, each in enumerate(days)]
    data, _ = write_sizes([MeasuredEntry(*found.key, peaks=tuple(peaks))])
    metadata = {"name": contract.SIZES, "namespace": NAMESPACE}
    return obj, {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


@pytest.mark.parametrize(
    ("days", "managed"), [([], 528), ([{"work": 1}] * 12, 128), ([{"work": 1, "managed": 900}] * 12, 1028)]
)
def test_flink_is_advised_to_give_up_only_managed_memory_that_is_known_to_be_idle(recommend, days, managed):
    (row,) = recommend(*flink_with_figures(*days))["recommendations"]
    settings = dict(each.split(": ") for each in row["setting"].split(", "))
    assert task_manager(settings).managed / MIB == pytest.approx(managed, abs=1)


def test_flink_is_advised_no_cut_while_the_controller_knows_of_more_work(recommend):
    (row,) = recommend(*flink_with_figures(*[{"work": 1}] * 11, {"work": 2}))["recommendations"]
    assert (row["evidence"]["hold"], row["recommended"]) == ("more-work", row["current"])


def test_flinks_settings_come_with_what_its_operator_needs(prometheus):
    table = run("recommend", "--prometheus", prometheus.url, "-", input=saved(*flink_with_figures())).stdout
    words = " ".join(table.split())
    assert ("cannot" in words, "give the process size as the role's memory too" in words) == (False, True)


def test_every_jvm_has_a_row_whatever_the_policy_sizes(recommend, tmp_path):
    policy = write_policy(tmp_path, {"memory": {"containers": ["other"]}})
    bare, scaled = pod(container(heap="1g"), container("proxy", image="nginx")), replica("idle")
    scaled["metadata"]["annotations"] = {"vpaUpdates": ""}
    rows = recommend(bare, scaled, args=["--policy", policy])["recommendations"]
    assert sorted((row["workload"], row["container"]) for row in rows) == [
        ("Deployment/idle", "main"),
        ("Pod/app", "main"),
    ]


def test_pods_are_asked_for_in_batches(recommend, monkeypatch):
    monkeypatch.setattr(queries, "MOST_PODS", 2)
    rows = recommend(*map(replica, ("idle", "jmx", "weekly", "micrometer")))["recommendations"]
    assert sorted(sizes(row)[0] for row in rows) == [1150, 1200, 1400, 2300]


def test_the_table_and_the_page_say_the_same_and_keep_names_as_text(prometheus):
    objects = saved(replica("idle"), replica(ODD), replica("tight"), replica("unknown"))
    table, page = (
        run("recommend", "--prometheus", prometheus.url, "-o", each, "-", input=objects).stdout
        for each in ("table", "html")
    )
    for text in (
        "2 can be smaller and 1 should be larger. That saves 5.1 GiB.",
        "no recent figures for 1 of 4",
        "1534Mi",
    ):
        assert text in table
        assert text in page
    assert (page.count("<svg"), page.count("<script")) == (3, 0)


def test_https_needs_the_ca(tmp_path):
    now, day = datetime.now(UTC), timedelta(days=1)
    authority = make_authority(now, day)
    pair = issue(authority, ["localhost"], now, day)
    for name, pem in (
        ("ca", authority.certificate_pem),
        ("cert", pair.certificate_pem),
        ("key", pair.key_pem),
    ):
        (tmp_path / name).write_bytes(pem)
    with PrometheusServer(
        tmp_path, web={"tls_server_config": {"cert_file": "cert", "key_file": "key"}}
    ) as server:
        command = "recommend", "--prometheus", server.url, "-"
        assert "CERTIFICATE_VERIFY_FAILED" in run(*command, input=saved(replica("idle"))).stderr
        assert run(*command, "--prometheus-ca", tmp_path / "ca", input=saved(replica("idle"))).exit_code == 0


def test_a_gateway_gets_its_path_token_and_headers_and_is_tried_again(tmp_path):
    seen = []

    def handle(request):
        seen.append(
            (
                request.path.partition("/api")[0],
                request.headers["Authorization"],
                request.headers["X-Scope-OrgID"],
            )
        )
        request.answer({"status": "success"}, 503 if len(seen) == 1 else 200)

    (tmp_path / "token").write_text("secret\n")
    with http_server(handle) as port:
        options = "--prometheus-token-file", tmp_path / "token", "--prometheus-header", "X-Scope-OrgID: a b"
        result = run(
            "recommend",
            "--prometheus",
            f"http://127.0.0.1:{port}/select/0/",
            *options,
            "-",
            input=saved(replica("idle")),
        )
    assert result.exit_code == 0, result.output
    assert set(seen) == {("/select/0", "Bearer secret", "a b")}


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"<html>sign in", 200, "sign in"),
        (b"no org id", 401, "401"),
    ],
)
def test_an_answer_that_is_not_figures_is_an_error(body, status, cause):
    with http_server(lambda request: request.answer(body, status)) as port:
        result = run(
            "recommend", "--prometheus", f"http://127.0.0.1:{port}", "-", input=saved(replica("idle"))
        )
    assert (result.exit_code, result.stdout) == (1, "")
    assert cause in result.stderr


def test_a_prometheus_that_is_down_is_named_without_its_password():
    port = free_port()
    result = run(
        "recommend", "--prometheus", f"http://me:secret@127.0.0.1:{port}", "-", input=saved(replica("idle"))
    )
    assert (result.exit_code, result.stderr) == (
        1,
        f"cannot reach Prometheus at http://127.0.0.1:{port}: Connection refused\n",
    )


@pytest.mark.parametrize(
    "args",
    [
        ["--prometheus=localhost:9090"],
        ["--prometheus=http://a:b"],
        ["--price=nan"],
        ["--prometheus-label=a}=b"],
        ["--prometheus-header=a"],
    ],
)
def test_a_bad_option_is_wrong_usage(args):
    assert run("recommend", "--prometheus=http://127.0.0.1:1", *args, "-", input="").exit_code == 2
