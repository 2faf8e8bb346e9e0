"""Every kind of write waits for as long as a 429 asks. A proxy in front of the real API server sends it."""

import pytest

from testbed.controller import is_gated, pod_path
from testbed.throttle import Throttle
from tests.builders import policy
from tests.controller.bench import send_next
from tests.controller.test_duties import LEARNING, event_reasons, killed
from webhook.controller import writes
from webhook.controller.duties import digest, gates, oom, usage
from webhook.controller.manager import Manager
from webhook.formats import contract
from webhook.kube import paths
from webhook.kube.owners import reference

RETRY_AFTER = 20


@pytest.fixture
def throttle(control_plane):
    with Throttle(control_plane) as throttle:
        throttle.retry_after = str(RETRY_AFTER)
        yield throttle


@pytest.fixture
def kubeconfig(throttle):
    return throttle.kubeconfig


def test_no_release_is_sent_until_the_time_is_up(api, bench, create, throttle):
    bench.policy, duty = policy({"memory": {}}), gates.GatesDuty(bench.context)
    held = [create(name, schedulingGates=[{"name": contract.GATE}]) for name in "abc"]
    throttle.refuse()
    for _ in range(RETRY_AFTER):
        bench.run(duty)
        bench.clock.elapsed += 1
    assert len(throttle.seen) == 1
    bench.run(duty)
    assert not any(is_gated(api.get(pod_path(each))) for each in held)


@pytest.mark.parametrize("kind", [digest.DigestDuty, oom.OomDuty, usage.UsageDuty])
def test_a_duty_that_writes_for_itself_backs_off_for_that_long(bench, create, throttle, kind):
    bench.policy, duty = LEARNING, kind(bench.context)
    killed(create, "a")
    throttle.refuse(lambda request: request.method != "GET")
    manager = Manager([duty])
    assert [manager.run_once(duty), manager.run_once(duty)] == [RETRY_AFTER, 0]


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_an_event_waits_and_is_not_given_up_on(api, bench, namespace, throttle, method):
    times = writes.ONE_OFF_ATTEMPTS + 1
    throttle.refuse(lambda request: request.method == method, times)
    bench.context.events.warn(reference(paths.DEPLOYMENTS, namespace, "web"), "Tested", "It is tested.")
    for _ in range(times * RETRY_AFTER):
        send_next(bench.context.writes)
        bench.clock.elapsed += 1
    assert (len(throttle.refused), event_reasons(api, namespace)) == (times, [])
    send_next(bench.context.writes)
    assert event_reasons(api, namespace) == ["Tested"]
