"""A driver's answers are untrusted. `tests/e2e/test_spark.py` reads those of a real one."""

import threading
from contextlib import ExitStack

import msgspec
import pytest

from testbed.httpd import http_server
from webhook.evidence import EvidenceError, pods
from webhook.evidence.spark import Driver, executor_figures

EXECUTOR = {
    "id": "1",
    "maxTasks": 2,
    "completedTasks": 4,
    "maxMemory": 1000,
    "peakMemoryMetrics": {"OnHeapUnifiedMemory": 100},
}
STAGE = {"stageId": 3, "numCompleteTasks": 4, "peakExecutionMemory": 400}


def poll(handle, app="app"):
    with http_server(handle) as port:
        return executor_figures("team", Driver(pods.PodAddress("127.0.0.1", port), app))


def figures_of(executor=EXECUTOR, stages=(), largest_task=None, beside=()):
    def handle(request):
        answers = {"allexecutors": [EXECUTOR | {"id": "driver"}, executor, *beside], "stages": stages}
        if largest_task:
            answers["stages/3/0/taskSummary?quantiles=1.0"] = {"peakExecutionMemory": [largest_task]}
        route = request.path.removeprefix("/api/v1/applications/app/")
        request.answer(answers.get(route), 200 if route in answers else 404)

    found = poll(handle)
    assert found.keys() <= {"1"}
    return found.get("1")


def test_the_pool_is_the_sampled_peak_or_else_the_largest_task_on_every_core():
    assert figures_of().pool_share == 0.1
    assert figures_of(stages=[STAGE]).pool_share == 0.2
    assert figures_of(stages=[STAGE], largest_task=300).pool_share == 0.6
    assert figures_of(stages=[STAGE], largest_task=900).pool_share == 1


def test_an_executor_in_recovery_mode_counts_as_if_it_took_as_many_tasks_as_the_one_that_it_replaced():
    sampled = {"OnHeapUnifiedMemory": 100, "OnHeapExecutionMemory": 60}
    recovering = EXECUTOR | {"maxTasks": 1, "peakMemoryMetrics": sampled}
    killed = {"id": "0", "maxTasks": 4, "isActive": False}
    assert figures_of(recovering, [STAGE], beside=[killed]).pool_share == 0.4
    assert figures_of(recovering, beside=[killed]).pool_share == 0.28
    assert figures_of(recovering, [STAGE], beside=[killed | {"resourceProfileId": 1}]).pool_share == 0.1


def test_an_executor_that_has_done_nothing_or_shows_no_peak_has_no_figures():
    assert figures_of(EXECUTOR | {"completedTasks": 0}) is None
    assert figures_of(EXECUTOR | {"peakMemoryMetrics": None}) is None


def test_spill_and_cached_blocks_on_disk_both_count():
    assert not figures_of(stages=[STAGE]).has_spilled
    assert figures_of(stages=[STAGE | {"diskBytesSpilled": 1}]).has_spilled
    assert figures_of(EXECUTOR | {"diskUsed": 1}).has_spilled


def timed(seconds, cpu, gc=0):
    return STAGE | {
        "executorRunTime": 1000 * seconds,
        "executorCpuTime": int(cpu * 1e9),
        "jvmGcTime": 1000 * gc,
    }


@pytest.mark.parametrize(
    ("stages", "cores"),
    [
        ([STAGE], 0),
        ([timed(100, 20, gc=5)], 0.5),
        ([timed(100, 10), timed(2, 2)], 0.2),
        ([timed(100, 10), timed(10, 9)], 1.8),
        ([timed(1, 50)], 2),
    ],
)
def test_an_executors_cpu_is_a_percentile_of_its_tasks_on_every_core(stages, cores):
    assert figures_of(stages=stages).cpu == pytest.approx(cores)


def test_gc_time_counts_only_after_some_work():
    assert figures_of(EXECUTOR | {"totalGCTime": 500, "totalDuration": 1000}).gc_share == 0
    assert figures_of(EXECUTOR | {"totalGCTime": 30_000, "totalDuration": 60_000}).gc_share == 0.5


@pytest.mark.parametrize(
    "body",
    [
        b"<html>",
        b"{}",
        b"[" * 99_999,
        b'[{"id": "1", "maxMemory": -1}]',
        b'[{"id": "\xff"}]',
        b"[]" + b" " * pods.POLL_BYTES,
    ],
    ids=["html", "object", "deep", "negative", "not UTF-8", "large"],
)
def test_nonsense_is_an_error(body):
    with pytest.raises(EvidenceError):
        poll(lambda request: request.answer(body))


PADDING = b"X: %s\r\n" % (b"a" * 60_000)
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


@pytest.mark.parametrize(
    ("start", "repeated", "end"),
    [
        (b"HTTP/1.1 200 OK\r\n", PADDING, b"\r\n[]"),
        (b"", b"HTTP/1.1 100 Continue\r\n%s\r\n" % PADDING, b"HTTP/1.1 200 OK\r\n\r\n[]"),
        (CHUNKED, b"1;%s \r\n" % PADDING, b"2\r\n[]\r\n0\r\n\r\n"),
        (CHUNKED + b"2\r\n[]\r\n0\r\n", PADDING, b"\r\n"),
    ],
    ids=["headers", "interim answers", "chunk extensions", "trailers"],
)
def test_what_is_around_a_body_is_bounded_too(start, repeated, end):
    assert poll(lambda request: request.wfile.write(start + repeated * 4 + end)) == {}
    with pytest.raises(EvidenceError, match="over 256 KiB of headers"):
        poll(lambda request: request.wfile.write(start + repeated * 5 + end))


def test_a_redirect_is_not_followed_and_the_apps_id_stays_in_its_place():
    paths = []

    def handle(request):
        paths.append(request.path)
        request.answer([], 302, Location="/elsewhere")

    with pytest.raises(EvidenceError, match="302"):
        poll(handle, app="../x?y")
    assert paths == ["/api/v1/applications/..%2Fx%3Fy/allexecutors"]


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nX-Slow: ", b"HTTP/1.1 200 OK\r\n\r\n["])
def test_an_answer_that_trickles_is_cut_off(monkeypatch, start):
    monkeypatch.setattr(pods, "POLL_SECONDS", 0.3)
    is_over, ran_out = threading.Event(), []

    def handle(request):
        request.wfile.write(start)
        for _ in range(3000):
            if is_over.wait(0.01):
                return
            request.wfile.write(b" ")
        ran_out.append(True)

    with pytest.raises(EvidenceError, match="took over"):
        poll(handle)
    is_over.set()
    assert not ran_out


@pytest.mark.parametrize(
    "large", [b"[]" + b" " * pods.SMALL_POLL_BYTES, [0] * pods.SMALL_POLL_VALUES * 2], ids=["bytes", "values"]
)
def test_two_polls_may_be_large_at_once_but_not_two_of_one_namespace(monkeypatch, large):
    def ask(namespace, route="large", seconds=10):
        monkeypatch.setattr(pods, "POLL_SECONDS", seconds)
        poll = stack.enter_context(pods.PodPoll(namespace, pods.PodAddress("127.0.0.1", port), "/"))
        poll.get(route, msgspec.json.Decoder())
        return poll

    def must_wait(namespace):
        with pytest.raises(EvidenceError, match="other large ones"):
            ask(namespace, seconds=1)

    with ExitStack() as stack:
        port = stack.enter_context(
            http_server(lambda each: each.answer(large if "large" in each.path else []))
        )
        with ask("first"):
            must_wait("first")
            ask("second")
            must_wait("third")
            ask("third", "small")
        ask("third")
