"""A CPU request's steps, a day at a time, with each day's pod shaped by the webhook's own code."""

import msgspec
import pytest
from msgspec.structs import replace

from tests.builders import container, pod, policy, shape_once
from tests.measuring import DAY, with_sizes
from webhook.evidence.cpu import measured_cpu
from webhook.evidence.figures import Figures
from webhook.formats.sizes import Hold, MeasuredEntry, merge_peaks, write_sizes
from webhook.kube.pod import Pod
from webhook.shaping import decide
from webhook.sizing.stepping import StepKind, Trouble, take_step


class Workload:
    def __init__(self, cpu=("2",), *, owner="StatefulSet", image="temurin:21", measure=None, **rule):
        self.obj = pod(container(heap="1g", cpu=cpu, image=image), owner=owner)
        self.policy = policy({"cpu": {"measure": {"apply": "both"} | (measure or {})} | rule})
        self.entry, self.day, self.steps = None, 0, []

    def container(self):
        known = with_sizes(write_sizes([self.entry] if self.entry else [])[0])
        stored = msgspec.convert(shape_once(self.obj, self.policy, known).pod, Pod)
        decision = decide(stored, self.policy, known)
        assert decision.patch == ()
        return measured_cpu(stored, decision.cpu_needs, self.policy, known)[0]

    @property
    def request(self):
        return self.container().request

    @property
    def hold(self):
        return self.entry.evidence.hold

    def live(self, days, cores, *, run=0, is_tried=True, **figures):
        """Lives through some days, each with one run of this many seconds if it is a job."""
        for _ in range(days):
            found, start = self.container(), self.day * DAY
            peaks = [found.peaks(Figures(start, cpu=cores, **figures))]
            peaks += [found.peaks_of_run(start, str(start), run)] * bool(run)
            entry = self.entry or MeasuredEntry(*found.key)
            entry = replace(entry, peaks=merge_peaks((*entry.peaks, *peaks)))
            troubles = [Trouble(peaks[0].hold, found.step)] if found.step and peaks[0].hold.is_trouble else []
            tried = [found.step or found.terms.base] * is_tried
            step = take_step(entry, found.terms, start + DAY - 1, troubles=troubles, tried=tried)
            self.entry, self.day = step.entry, self.day + 1
            self.steps += [(step.kind, step.after.cpu)] if step.kind else []
        return self


def test_an_idle_service_waits_nine_days_and_then_falls_a_fifth_at_a_time_to_its_use_and_margin():
    service = Workload().live(8, 1)
    assert (service.request, service.hold) == (2000, Hold.TOO_EARLY)
    assert [request for _, request in service.live(9, 1).steps] == [1600, 1280, 1150]


def test_a_further_cut_waits_until_a_pod_has_had_the_last():
    assert Workload().live(20, 0.1, is_tried=False).request == 1600


def test_a_hungry_service_is_raised_at_once_and_a_weekly_peak_is_kept():
    service = Workload().live(1, 4)
    assert service.steps == [(StepKind.RAISED, 4600)]
    for _ in range(4):
        assert service.live(6, 0.1).live(1, 4).request == 4600


@pytest.mark.parametrize(
    ("cpu", "rule", "cores", "expected"),
    [
        (["2"], {}, 0.001, 100),
        (["2"], {"min": "500m"}, 0.001, 500),
        (["2"], {"min": "10m"}, 0.02, 23),
        (["50m"], {}, 0.001, 50),
        (["50m"], {"min": "100m"}, 0.001, 100),
        ([], {}, 0.001, 100),
        (["2"], {}, 40, 16_000),
        (["2"], {"max": 3}, 40, 3000),
        (["8"], {"max": 3}, 6, 6900),
        (["1", "2"], {}, 1.78, 2000),
        (["2"], {}, 1.6, 2000),
        (["2"], {"measure": {"apply": "up"}}, 0.1, 2000),
        (["2"], {"measure": {"apply": "none"}}, 4, 2000),
        (["2"], {"measure": {"margin": 0.5}}, 1, 1500),
    ],
)
def test_the_steps_end_between_the_bounds(cpu, rule, cores, expected):
    assert Workload(cpu, **rule).live(32, cores).request == expected


@pytest.mark.parametrize(
    ("figures", "hold"),
    [({"throttled": 0.3}, Hold.THROTTLED), ({"waiting": 0.3}, Hold.WAITED), ({"waiting": -1}, Hold.ABSURD)],
)
def test_use_that_is_only_a_lower_bound_holds_a_cut_until_it_leaves_the_window(figures, hold):
    service = Workload(["2", "4"]).live(1, 0.1, **figures).live(13, 0.1)
    assert (service.request, service.hold) == (2000, hold)
    assert service.live(2, 0.1).request < 2000


def test_waiting_undoes_one_cut_and_then_all_of_them():
    service = Workload().live(11, 0.1)
    assert service.request == 1024
    assert service.live(1, 0.1, waiting=0.3).steps[-1] == (StepKind.UNDONE, 1280)
    assert (service.live(30, 0.1).request, service.hold) == (1280, Hold.FLOOR)
    assert service.live(1, 0.1, waiting=0.3).live(30, 0.1).request == 2000


def test_waiting_for_a_limit_undoes_no_cut():
    assert Workload(["2", "4"]).live(9, 0.1).live(1, 0.1, waiting=0.3, throttled=0.3).request == 1600


def test_a_job_is_cut_after_five_runs_until_its_runs_get_slower():
    job = Workload(owner="Job").live(5, 0.1, run=600).live(1, 0.1, run=700)
    assert job.request == 1280
    assert (job.live(1, 0.1, run=800).steps[-1], job.hold) == ((StepKind.UNDONE, 1600), Hold.SLOWER)


def test_a_jobs_runs_are_held_against_its_owners_request_long_after_those_have_left_the_window():
    job = Workload(owner="Job").live(5, 0.1, run=600).live(20, 0.1, run=740)
    assert job.request == 115
    assert job.live(1, 0.1, run=800).steps[-1][0] == StepKind.UNDONE


@pytest.mark.parametrize(
    ("image", "cpu", "rule", "least", "most"),
    [
        ("temurin:21", ["4"], {}, 100, 9200),
        ("temurin:17.0.5_8-jre", ["4"], {}, 100, 9200),
        ("temurin:17.0.4", ["4"], {}, 3550, 4000),
        ("openjdk:8", ["2400m"], {}, 2001, 2500),
        ("openjdk:8", ["1"], {}, 1000, 1000),
        ("openjdk:8", ["500m"], {}, 100, 999),
        ("openjdk:8", ["4", "16"], {}, 100, 9200),
        ("openjdk:8", ["4"], {"processors": True}, 100, 9200),
        ("app:8", ["4"], {}, 3001, 9200),
        ("app:21", ["2"], {}, 1550, 9200),
        ("app:1", ["1"], {}, 100, 9200),
    ],
)
def test_a_jvm_that_may_count_its_request_keeps_its_count(image, cpu, rule, least, most):
    idle = Workload(cpu, image=image, **rule).live(32, 0.01)
    assert (idle.request, idle.hold) == (least, Hold.PROCESSORS if least > 100 else Hold.NONE)
    assert Workload(cpu, image=image, **rule).live(1, 8).request == most
