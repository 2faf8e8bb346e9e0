import threading

import pytest

from testbed.waiting import eventually
from tests.controller.bench import Bench, send_next
from webhook.cluster import ApiError, ClusterError
from webhook.controller import writes
from webhook.controller.writes import Priority
from webhook.kube import paths
from webhook.kube.paths import Key
from webhook.process.supervisor import Supervisor

WORKERS = Priority.URGENT.workers


class Queue:
    """A write is named `namespace/name`, and raises whatever `failing` has for that name."""

    def __init__(self):
        self.bench, self.sent, self.failing = Bench(), [], {}
        self.queue = self.bench.context.writes
        self.reported = []
        self.queue.report_refusal = lambda _, key, cause: self.reported.append((str(key), cause))
        for action in ("act", "other", "create"):
            self.queue.declare(action, paths.PODS, Priority.URGENT)
        self.queue.declare("routine", paths.CONFIG_MAPS, Priority.ROUTINE)

    def write(self, name):
        def send():
            self.sent.append(name)
            if name in self.failing:
                raise self.failing[name]
            return True

        return send

    def want(self, *names, action="act"):
        self.queue.want(action, {Key(*name.split("/")): self.write(name) for name in names})

    def drain(self, after=0):
        self.bench.clock.elapsed += after
        self.sent.clear()
        while send_next(self.queue):
            pass
        return list(self.sent)

    def results(self):
        (family,) = self.queue.metrics()
        return {
            sample.labels["result"]: sample.value
            for sample in family.samples
            if sample.labels["action"] == "act"
        }


@pytest.fixture
def queue():
    return Queue()


def test_namespaces_take_turns_and_each_keeps_its_order(queue):
    queue.want("a/1", "a/2", "a/3", "b/1", "b/2")
    assert queue.drain() == ["a/1", "b/1", "a/2", "b/2", "a/3"]
    assert queue.results() == {"done": 5, "failed": 0}


def test_a_write_that_is_no_longer_wanted_is_withdrawn(queue):
    queue.want("a/1", "a/2")
    queue.want("a/2")
    assert queue.drain() == ["a/2"]


def test_a_replica_that_has_stopped_leading_sends_no_wanted_write(queue):
    queue.want("a/1")
    queue.bench.is_leader = False
    assert queue.drain() == []


def test_a_refused_object_backs_off_alone(queue):
    queue.failing["a/1"] = ApiError(403, "no")
    queue.want("a/1", "a/2")
    assert queue.drain() == ["a/1", "a/2"]
    queue.want("a/1")
    assert (queue.drain(0.2), queue.drain(0.1), queue.drain(0.3)) == ([], ["a/1"], [])
    queue.failing.clear()
    assert queue.drain(0.3) == ["a/1"]
    assert queue.results() == {"done": 2, "failed": 2}


@pytest.mark.parametrize("error", [ApiError(500, "a webhook failed"), ClusterError()])
def test_a_namespace_in_trouble_backs_off_whole_and_alone(queue, error):
    queue.failing["a/1"] = error
    queue.want("a/1", "a/2", "b/1")
    assert queue.drain() == ["a/1", "b/1"]
    assert queue.drain(0.25) == ["a/2", "a/1"]


@pytest.mark.parametrize(("retry_after", "seconds"), [(5, 5), (30, 30), (None, 1)])
def test_the_api_servers_429_pauses_every_namespace_for_as_long_as_it_asks(queue, retry_after, seconds):
    queue.failing["a/1"] = ApiError(429, "later", retry_after=retry_after)
    queue.want("a/1", "a/2", "b/1")
    assert (queue.drain(), queue.drain(seconds - 0.25)) == (["a/1"], [])
    queue.failing.clear()
    assert sorted(queue.drain(0.25)) == ["a/1", "a/2", "b/1"]


@pytest.mark.parametrize(
    "error",
    [
        ApiError(429, 'admission webhook "tenant.example" denied the request: later', retry_after=5),
        ApiError(503, "later", retry_after=5),
    ],
)
def test_a_delay_that_a_tenant_can_ask_for_holds_for_its_namespace_alone(queue, error):
    queue.failing["a/1"] = error
    queue.want("a/1", "b/1")
    assert (queue.drain(), queue.drain(4.75), queue.drain(0.25)) == (["a/1", "b/1"], [], ["a/1"])


def test_a_webhooks_denial_holds_up_only_its_object_whatever_its_status(queue):
    queue.failing["a/1"] = ApiError(500, 'admission webhook "tenant.example" denied the request: no')
    queue.want("a/1", "a/2")
    assert queue.drain() == ["a/1", "a/2"]


def test_an_action_that_fails_holds_up_no_other_in_its_namespace(queue):
    queue.failing = {"a/group": ApiError(500, "a webhook failed"), "a/event": ApiError(429, "later")}
    queue.queue.want("create", {Key("a", "group"): queue.write("a/group")})
    queue.queue.send_once("event", "a", queue.write("a/event"))
    assert queue.drain() == ["a/group", "a/event"]
    queue.want("a/1")
    assert queue.drain() == ["a/1"]


def test_events_that_hang_leave_workers_for_the_wanted_writes(queue):
    release, hanging = threading.Event(), []
    queue.queue.start(Supervisor())
    for number in range(2 * WORKERS):
        queue.queue.send_once("event", str(number), lambda: hanging.append(1) or release.wait())
    eventually(lambda: len(hanging) >= writes._MOST_FRESH)
    queue.want("0/1")
    eventually(lambda: queue.sent == ["0/1"])
    release.set()


def test_namespaces_that_were_slow_without_failing_leave_workers_for_the_others(queue):
    """A hanging webhook that fails open does this."""
    release, hanging, slow = threading.Event(), [], [str(number) for number in range(2 * WORKERS)]

    def crawl():
        queue.bench.clock.elapsed += 10
        return True

    wanted = {Key(each, "1"): crawl for each in slow}
    wanted |= {Key(each, "2"): lambda: hanging.append(1) or release.wait() for each in slow}
    queue.queue.want("other", wanted)
    for _ in slow:
        send_next(queue.queue)
    queue.queue.start(Supervisor())
    eventually(lambda: len(hanging) >= WORKERS / 2)
    queue.want("b/1")
    queue.queue.send_once("event", "b", queue.write("b/event"))
    eventually(lambda: sorted(queue.sent) == ["b/1", "b/event"])
    release.set()


def test_a_namespace_whose_writes_hang_takes_one_worker(queue):
    release, hanging = threading.Event(), []

    def hang():
        hanging.append(1)
        return release.wait()

    queue.queue.start(Supervisor())
    queue.queue.want("other", {Key("slow", str(number)): hang for number in range(3 * WORKERS)})
    eventually(lambda: hanging)
    queue.want("b/1", "b/2")
    eventually(lambda: queue.sent == ["b/1", "b/2"])
    assert hanging == [1]
    release.set()


def test_one_offs_are_bounded_and_are_given_up_on(queue):
    for _ in range(writes.MOST_ONE_OFFS_A_NAMESPACE + 5):
        queue.queue.send_once("event", "a", queue.write("a/event"))
    assert queue.drain() == ["a/event"] * writes.MOST_ONE_OFFS_A_NAMESPACE
    queue.failing["a/event"] = ClusterError()
    queue.queue.send_once("event", "a", queue.write("a/event"))
    attempts = [name for _ in range(10) for name in queue.drain(writes.LONGEST_DELAY)]
    assert len(attempts) == writes.ONE_OFF_ATTEMPTS


@pytest.mark.parametrize(("seconds", "most"), [(0, 3), (writes.SLOW_SECONDS, 1)])
def test_a_wide_lane_starts_with_one_write_and_widens_only_after_a_prompt_one(seconds, most):
    bench, depths, out = Bench(), [], []
    queue = bench.context.writes
    queue.declare("wide", paths.PODS, Priority.URGENT, width=3)

    def send():
        """Stays in flight while it sends whatever another worker could."""
        out.append(None)
        depths.append(len(out))
        bench.clock.elapsed += seconds
        send_next(queue)
        out.pop()
        return True

    queue.want("wide", {Key("a", str(number)): send for number in range(7)})
    while send_next(queue):
        pass
    assert (depths[:2], max(depths), len(depths)) == ([1, 1], most, 7)


def test_routine_writes_go_a_few_at_a_time_and_however_many_hang_an_urgent_one_goes_at_once(queue):
    release, hanging = threading.Event(), []
    queue.queue.start(Supervisor())
    hang = lambda: hanging.append(1) or release.wait()  # noqa: E731
    queue.queue.want("routine", {Key(str(number), "sizes"): hang for number in range(2000)})
    for count in range(writes._MOST_FRESH, Priority.ROUTINE.workers + 1, writes._MOST_FRESH):
        eventually(lambda count=count: len(hanging) >= count)
        queue.want(f"b/{count}")
        eventually(lambda count=count: f"b/{count}" in queue.sent)
        assert len(hanging) == count
        queue.bench.clock.elapsed += 1
    release.set()


def test_a_429_for_a_routine_write_holds_back_no_urgent_one(queue):
    queue.failing["a/sizes"] = ApiError(429, "later", retry_after=30)
    queue.want("a/sizes", "b/sizes", action="routine")
    assert queue.drain() == ["a/sizes"]
    queue.want("c/1")
    assert queue.drain(1) == ["c/1"]


@pytest.mark.parametrize(
    ("error", "is_tenants"),
    [
        (ApiError(403, "exceeded quota"), True),
        (ApiError(400, 'admission webhook "tenant.example" denied the request'), True),
        (ApiError(500, 'Internal error occurred: failed calling webhook "tenant.example"'), True),
        (ApiError(409, "the object has been modified"), False),
        (ApiError(500, "etcd is away"), False),
    ],
)
def test_a_write_that_a_namespace_keeps_refusing_is_reported_once_and_seldom_tried(queue, error, is_tenants):
    queue.failing["a/sizes"] = error
    queue.want("a/sizes", action="routine")
    tries = sum(len(queue.drain(1)) for _ in range(3600))
    assert (tries < 25, tries > 300) == (is_tenants, not is_tenants)
    assert queue.reported == [("a/sizes", error.message)] * is_tenants


def test_a_namespace_with_many_events_loses_its_own_and_not_a_quiet_ones(queue):
    for number in range(writes.MOST_ONE_OFFS + 10):
        queue.queue.send_once("event", f"loud-{number % 6}", queue.write("loud"))
    queue.queue.send_once("event", "quiet", queue.write("quiet"))
    sent = queue.drain()
    assert (len(sent), "quiet" in sent) == (writes.MOST_ONE_OFFS, True)
