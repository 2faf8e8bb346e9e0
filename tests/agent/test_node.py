"""What an agent makes of its samples, and what it keeps for whom."""

import threading

import msgspec
import pytest

from testbed.agent import container_id
from testbed.pretender import MIB
from testbed.waiting import eventually
from tests.agent.watching import Watched
from webhook.agent import node as agent
from webhook.agent.cgroups import CgroupSample
from webhook.agent.hotspot import HeapSample
from webhook.agent.spans import MOST_STRETCHES, UseLog
from webhook.formats.agent import AgentRequest, ContainerReport, WantedPod

POD, OTHER = (f"0a1b2c3d-0000-4000-8000-00000000000{each}" for each in "ab")


@pytest.fixture
def node(tmp_path):
    return Watched(tmp_path)


def test_a_peak_of_one_sample_is_reported_once_and_again_from_the_start(node):
    node.pretend(7, POD)
    node.wait(30)
    node.use(POD, anonymous=900, shared=50, kills=1)
    node.wait(2)
    node.use(POD, anonymous=500, kills=1)
    node.wait(30)
    first = node.collect(POD)
    node.wait(60)
    (early,), (late,) = first.containers, node.collect(POD, since=first.cursor).containers

    assert (early.id, early.jvms, early.settings.heap) == (container_id(POD), 1, 1024 * MIB)
    assert (early.use.resident, early.use.oom_kills) == (950 * MIB, 1)
    assert (late.use.resident, late.use.oom_kills) == (500 * MIB, 0)
    assert node.collect(POD).containers[0].use.resident == 950 * MIB


def test_a_peak_that_was_collected_long_ago_is_not_told_again_but_one_that_never_was_is(node):
    for pid, pod in ((7, POD), (8, OTHER)):
        node.pretend(pid, pod)
        node.use(pod, anonymous=900)
    node.wait(100)
    for pod in (POD, OTHER):
        node.use(pod, anonymous=500)
    node.wait(100)
    node.watch.collect(AgentRequest(1, {POD: WantedPod(node.now, 0), OTHER: WantedPod(0, 0)}))
    node.wait(100 * MOST_STRETCHES + 200, step=50)
    peaks = {each.pod: each.use.resident // MIB for each in node.collect(POD, OTHER).containers}
    assert peaks == {POD: 500, OTHER: 900}


def test_a_flood_of_processes_only_delays_a_later_jvm(node, monkeypatch):
    monkeypatch.setattr(agent, "MOST_CHECKS", 20)
    for pid in range(100, 200):
        node.pretend(pid, POD)
    node.wait(20)
    node.pretend(7, OTHER)
    node.wait(60)
    assert [each.jvms for each in node.collect(OTHER).containers] == [1]


def test_a_read_that_hangs_holds_up_no_other_pod_and_is_not_taken_for_no_jvm(node, monkeypatch):
    release, jvm_at = threading.Event(), agent.jvm_at
    monkeypatch.setattr(
        agent, "jvm_at", lambda folder: release.wait() and None if folder.name == "7" else jvm_at(folder)
    )
    node.pretend(7, POD)
    node.pretend(8, OTHER)
    try:
        for _ in range(8):
            node.now += 50
            node.watch.look()
            eventually(lambda: node.watch.turns.busy == {POD})
        assert [each.pod for each in node.collect(POD, OTHER).containers] == [OTHER]
    finally:
        release.set()


def test_a_peak_between_samples_counts_in_the_working_set_alone(node):
    node.pretend(7, POD)
    node.wait(10)
    node.use(POD, anonymous=500, peak=800)
    node.wait(50)
    use = node.collect(POD).containers[0].use
    assert (use.resident, use.working_set, use.peak) == (500 * MIB, 800 * MIB, 800 * MIB)


def test_a_pod_that_has_ended_is_kept_until_it_is_no_longer_asked_for(node):
    node.pretend(7, POD)
    node.wait(6)
    node.end(7)
    node.wait(600, step=10)
    assert node.collect(POD).containers[0].use.resident == 500 * MIB
    node.collect()
    assert node.collect(POD).containers == ()


def test_a_pod_that_nobody_collects_is_forgotten(node):
    node.pretend(7, POD)
    node.wait(6)
    node.end(7)
    node.wait(agent.KEPT_SECONDS + 20, step=10)
    assert len(node.watch) == 0


def test_a_pod_that_is_not_asked_for_is_not_told_of_and_is_read_no_more(node, monkeypatch):
    node.pretend(7, POD)
    node.pretend(8, OTHER)
    node.wait(60)
    assert [each.pod for each in node.collect(POD).containers] == [POD]
    with monkeypatch.context() as patch:
        opened = []
        patch.setattr(agent, "jvm_at", opened.append)
        node.wait(120)
        assert (opened, len(node.collect(POD, OTHER).containers)) == ([], 1)
    node.wait(120)  # Its namespace has opted in.
    assert {each.pod for each in node.collect(POD, OTHER).containers} == {POD, OTHER}


def test_a_pod_that_is_newer_than_the_controllers_list_is_kept(node):
    node.pretend(7, POD)
    node.wait(10)
    node.collect()
    node.end(7)
    node.wait(10)
    assert node.collect(POD).containers[0].use.resident == 500 * MIB


def test_the_largest_jvm_speaks_for_its_container_and_the_jdks_tools_do_not_count(node):
    node.pretend(7, POD, heap=128 * MIB, options=["-Xmx128m"], rss=100)
    node.wait(10)
    node.end(7)
    node.pretend(8, POD)
    node.pretend(9, POD, options=["-Dapplication.home=/jdk", "-Xms8m"], rss=600)
    node.wait(60)
    (report,) = node.collect(POD).containers
    assert (report.jvms, report.settings.stated, report.is_minor) == (2, 1024 * MIB, False)
    node.use(POD, anonymous=1100)
    node.wait(2)
    assert node.collect(POD).containers[0].is_minor


def test_a_process_that_becomes_a_jvm_late_is_found_and_one_that_never_does_is_told_of(node):
    for pid, pod in ((7, POD), (8, OTHER)):
        node.pretend(pid, pod)
        (node.proc / str(pid) / "maps").write_text("")
    node.wait(200, step=10)
    assert node.collect(POD, OTHER).containers == ()
    node.pretend(7, POD)
    node.wait(200, step=10)
    found, none = sorted(node.collect(POD, OTHER).containers, key=lambda each: each.pod)
    assert (found.jvms, none) == (1, ContainerReport(OTHER, container_id(OTHER)))


def test_a_jvm_that_cannot_be_read_has_its_cause_and_its_cgroups_figures(node):
    node.pretend(7, POD, lie="huge-heap")
    node.wait(60)
    (report,) = node.collect(POD).containers
    assert (report.jvms, report.obstacle, report.settings, report.use.resident) == (
        1,
        "malformed",
        None,
        500 * MIB,
    )


def test_one_pod_has_only_so_many_jvms_read(node):
    for pid in range(100, 200):
        node.pretend(pid, POD)
    node.pretend(7, OTHER)
    node.wait(120)
    counts = {each.pod: each.jvms for each in node.collect(POD, OTHER).containers}
    assert counts == {POD: agent.MOST_JVMS_A_POD, OTHER: 1}


def test_no_option_or_variable_leaves_the_agent(node):
    node.pretend(7, POD, options=["-Dpassword=hunter2", "-Xmx1g"], environ="_JAVA_OPTIONS=-Dkey=hunter2")
    node.wait(60)
    answer = msgspec.json.encode(node.collect(POD))
    assert b'"hasVariable":true' in answer
    assert b"hunter2" not in answer


def logged(minutes, used, sweeps=lambda second: 0, paused=lambda second: 0):
    """Returns the use of a JVM that is sampled every 2 s and collected each minute. Sizes are in MiB."""
    log, cgroup = UseLog(), CgroupSample(MIB, 0, 0, 0, MIB, 0, 0, 0)
    for second in range(2, 60 * minutes + 1, 2):
        heap = HeapSample(used(second) * MIB, 0, 0, 0, 0, 0, sweeps(second), paused(second), 0)
        log.add(second, cgroup, heap, is_zgc=False)
        if second % 60 == 0:
            use = log.since(0, second, is_over=False)
    assert len(log._closed) <= MOST_STRETCHES
    return use


def sawtooth(live):
    return lambda second: live(second) + second % 40 * 10


def test_a_trough_leaves_out_the_jvms_start_and_keeps_the_highest_load():
    starting = sawtooth(lambda second: 10 if second < 200 else 300)
    assert (logged(14, starting).brief_trough, logged(60, starting).trough) == (0, 0)
    assert (logged(16, starting).brief_trough, logged(66, starting).trough) == (300 * MIB,) * 2
    busy = logged(
        400, sawtooth(lambda second: 600 if 4000 < second < 5000 else 400 if second < 9000 else 300)
    )
    assert (busy.trough, busy.brief_trough) == (400 * MIB, 600 * MIB)


def test_only_a_sweep_of_the_old_generation_shows_that_a_full_heap_is_live():
    full = sawtooth(lambda second: 900)
    assert logged(20, full, sweeps=lambda second: 5).swept == 0
    assert logged(20, full, sweeps=lambda second: second // 500).swept == 900 * MIB


def test_one_long_pause_is_not_heavy_gc_but_steady_ones_are():
    steady = sawtooth(lambda second: 300)
    assert logged(20, steady, paused=lambda second: 30 * (second > 10)).gc_share == pytest.approx(0.05)
    assert logged(20, steady, paused=lambda second: second / 5).gc_share == pytest.approx(0.2)
