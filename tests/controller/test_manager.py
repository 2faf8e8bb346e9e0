import threading

import pytest

from testbed.waiting import eventually
from tests.builders import container, pod
from tests.controller.bench import Bench
from webhook.cluster import ClusterError
from webhook.controller.duties import DUTIES
from webhook.controller.manager import Duty, Manager
from webhook.controller.records import Listener
from webhook.process.supervisor import Supervisor


class Scripted(Duty):
    name, interval = "scripted", 3600

    def __init__(self, context, *steps):
        super().__init__(context)
        self.steps, self.calls = list(steps), []

    def reconcile(self):
        self.calls.append("reconcile")
        if self.steps:
            self.steps.pop(0)()

    def stand_by(self):
        self.calls.append("stand by")


def failing(error):
    def step():
        raise error

    return step


def errors(manager):
    (family,) = manager.metrics()
    return {sample.labels["duty"]: sample.value for sample in family.samples}


def test_only_the_leader_reconciles():
    bench = Bench()
    duty = Scripted(bench.context)
    Manager([duty]).run_once(duty)
    bench.is_leader = False
    Manager([duty]).run_once(duty)
    assert duty.calls == ["reconcile", "stand by"]


@pytest.mark.parametrize("error", [ClusterError("down"), KeyError("a bug")], ids=repr)
def test_an_error_is_logged_once_counted_each_time_and_retried_ever_later(error, caplog):
    duty = Scripted(Bench().context, *[failing(error)] * 10)
    manager = Manager([duty])
    delays = [manager.run_once(duty) for _ in range(11)]
    assert (delays[:3], delays[-2:]) == ([0.1, 0.2, 0.4], [5, 0])
    assert errors(manager) == {"scripted": 10}
    assert [record.fields["duty"] for record in caplog.records] == ["scripted"]


def test_a_duty_that_hangs_holds_up_no_other():
    context, release = Bench().context, threading.Event()
    stuck, other = Scripted(context, release.wait), Scripted(context)
    Manager([stuck, other]).start(Supervisor())
    eventually(lambda: stuck.calls and other.calls)
    other.wake()
    eventually(lambda: len(other.calls) == 2)
    assert stuck.calls == ["reconcile"]
    release.set()


def test_every_duty_has_a_name_of_its_own():
    context = Bench().context
    assert len({make(context).name for make in DUTIES}) == len(DUTIES)


@pytest.mark.parametrize("method", ["observe", "detail_of", "pod_changed"])
def test_a_listener_that_raises_keeps_no_pod_from_the_others(method, caplog):
    bench, broken, sound, heard = Bench(), Listener(), Listener(), []
    setattr(broken, method, lambda _: 1 / 0)
    sound.pod_changed = heard.append
    bench.context.records.listeners += [broken, sound]
    bench.show(pod(container()))
    assert len(heard) == 1
    assert [record.fields["error"] for record in caplog.records] == ["ZeroDivisionError"]
