"""Learning from OOM kills, with the real controller and statuses written as a kubelet would."""

import json
import time
from functools import partial

import pytest

from testbed.controller import pod_path, terminate
from testbed.pods import captured_pod, memory_of
from testbed.registration import CONFIGURATIONS
from testbed.waiting import eventually
from tests.builders import EXACT, policy_text
from tests.e2e.teams import Team, executor, replica, variant

FORGET_AFTER = 5


POLICY = policy_text(
    variant("low", max="5Gi"),
    variant("grow", oom={"growHeap": True}),
    variant("brief", oom={"forgetAfter": f"{FORGET_AFTER}s"}),
    {"memory": {"max": "16Gi", "oom": {}} | EXACT},
)


@pytest.fixture(scope="module")
def control_plane(own_control_plane):
    """Our own, as `podshaper oom` looks for the one install that a cluster has."""
    return own_control_plane


@pytest.fixture
def oom(command):
    return partial(command, "oom", check=False)


def test_an_executor_that_is_deleted_right_after_its_kill_still_teaches(api, team):
    killed = team.kill(executor())
    api.delete(pod_path(killed))
    assert memory_of(killed) == ("4505Mi", "4505Mi")
    assert team.reaches(executor(), 5406)
    assert team.size(executor("another")) == 4505


def test_a_flink_task_manager_gets_a_fifth_more(team):
    template = captured_pod("flink-2.3.0-taskmanager-process-4g")
    before = team.size(template)
    team.kill(template)
    assert team.reaches(template, before + before // 5)


def test_a_restarted_container_raises_its_deployment_and_is_not_evicted(api, team):
    selector = {"app": "web"}
    template = {"metadata": {"labels": selector}, "spec": replica()["spec"]}
    body = {
        "metadata": {"name": "web"},
        "spec": {"selector": {"matchLabels": selector}, "template": template},
    }
    deployment = api.create(f"/apis/apps/v1/namespaces/{team.name}/deployments", body)
    running = team.kill(replica(), restarted=True)

    assert team.reaches(replica(revision="77f4b"), 5406)
    (event,) = team.events("MemoryRaised")
    assert event["involvedObject"]["uid"] == deployment["metadata"]["uid"]
    assert "OOMKilled at 4505Mi; later pods get 5406Mi" in event["message"]
    assert api.get(pod_path(running)) == running


def test_a_hundred_kills_at_one_size_are_one_step(api, team, leader):
    before = leader.metric("oom_events_total", reason="MemoryRaised")
    for each in [team.create(executor()) for _ in range(100)]:
        terminate(api, each)
    team.catch_up()
    assert team.size(executor()) == 5406
    steps = eventually(lambda: len(found := team.events("MemoryRaised")) >= 2 and found)
    assert sum("spark/etl/" in each["message"] for each in steps) == 1
    assert leader.metric("oom_events_total", reason="MemoryRaised") == before + 2  # ours and the marker's


def test_a_kill_at_the_raised_size_is_another_step(team):
    for size in (5406, 6487):
        team.kill(executor())
        assert team.reaches(executor(), size)


def test_raises_stop_at_the_ceiling_and_say_so(api, team, leader):
    template = executor(variant="low")
    team.kill(template)
    assert team.reaches(template, 5120)
    assert "stops at 5120Mi for memory.max" in api.warnings
    assert "5120Mi" in team.events("MemoryCeilingReached")[0]["message"]
    assert leader.metric("oom_events_total", reason="MemoryCeilingReached")
    team.kill(template)
    team.catch_up()
    assert team.size(template) == 5120


EXHAUSTIBLE = pytest.mark.parametrize(
    ("build", "exit_code"),
    [(executor, 52), (lambda **labels: replica("-XX:+ExitOnOutOfMemoryError", **labels), 3)],
    ids=["spark", "java"],
)


@EXHAUSTIBLE
def test_an_exhausted_heap_is_reported_and_gets_no_overhead(api, team, build, exit_code):
    team.kill(build(), reason="Error", exit_code=exit_code)
    assert "needs a larger heap" in team.events("HeapExhausted")[0]["message"]
    eventually(lambda: team.next_pod(build()) and "growHeap is off" in api.warnings)
    assert team.size(build()) == 4505


@EXHAUSTIBLE
def test_grow_heap_raises_heap_and_container_together(team, build, exit_code):
    template = build(variant="grow")
    team.kill(template, reason="Error", exit_code=exit_code)
    assert team.reaches(template, 5406)
    assert "4915m" in json.dumps(team.next_pod(template)["spec"])
    assert "a heap of 4915Mi in 5406Mi" in team.events("HeapExhausted")[0]["message"]


@pytest.mark.parametrize("exit_code", [1, 3, 52, 137])
def test_other_failures_teach_nothing(team, exit_code):
    team.kill(replica(), reason="Error", exit_code=exit_code)
    team.catch_up()
    (only,) = team.remembered()
    assert only.startswith("spark/marker-")


def test_a_lesson_stays_in_its_namespace(podshaper, team):
    neighbour = Team(podshaper)
    team.kill(executor())
    team.reaches(executor(), 5406)
    assert neighbour.size(executor()) == 4505


def test_a_lesson_lapses_only_once_its_workload_is_gone(api, team):
    lasting, gone = executor("lasting", variant="brief"), executor("gone", variant="brief")
    # A pod that restarted still runs, so neither lesson can lapse before the test has seen it.
    running = team.kill(lasting, restarted=True)
    team.reaches(lasting, 5406)
    ending = team.kill(gone, restarted=True)
    team.reaches(gone, 5406)

    terminate(api, ending, reason="Error", exit_code=1)
    assert team.reaches(gone, 4505)
    assert team.size(lasting) == 5406  # though it was killed first
    api.delete(pod_path(running))
    assert team.reaches(lasting, 4505)


def test_what_is_forgotten_stays_forgotten_after_a_restart(podshaper, team, leader, oom):
    team.kill(replica(), restarted=True)  # the pod stays, and goes on showing its kill
    team.reaches(replica(), 5406)
    assert "Deployment/web" in oom("list", "-n", team.name).stdout

    assert oom("forget", "-n", team.name, "Deployment/*").returncode == 0
    assert team.reaches(replica(), 4505)
    assert leader.stop(grace=30) == 0
    podshaper.add_controller()
    team.catch_up()
    assert team.size(replica()) == 4505
    again = oom("forget", "-n", team.name, "Deployment/web")
    assert again.returncode != 0
    assert "nothing is known of Deployment/web" in again.stderr

    forgotten = max(entry.get("forgotten", 0) for entry in podshaper.digest()["history"])
    assert forgotten
    eventually(lambda: int(time.time()) > forgotten, "a later second, as a kill's time is in whole ones")
    team.kill(replica(), restarted=True)
    assert team.reaches(replica(), 5406)


def test_the_commands_find_an_install_in_another_namespace(api, podshaper, team, oom):
    team.kill(executor())
    team.reaches(executor(), 5406)
    elsewhere, digest = api.create_namespace(), podshaper.digest()
    entry = digest["history"][0] | {"workload": "Job/elsewhere", "lesson": {"basis": {}, "killed": 100}}
    data = {"digest.json": json.dumps(digest | {"history": [entry]})}
    config_map = {"metadata": {"name": "podshaper-digest"}, "data": data}
    api.create(f"/api/v1/namespaces/{elsewhere}/configmaps", config_map)
    without_rules = {
        "name": "pods.podshaper.io",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"service": {"namespace": elsewhere, "name": "podshaper"}},
    }
    api.create(CONFIGURATIONS, {"metadata": {"name": "00-podshaper"}, "webhooks": [without_rules]})
    try:
        assert json.loads(oom("list", "-o", "json").stdout) == [entry]
    finally:
        api.delete(f"{CONFIGURATIONS}/00-podshaper")


def test_history_survives_the_death_of_the_leader(api, podshaper, team, leader):
    follower = podshaper.add_controller()
    api.delete(pod_path(team.kill(executor("before"))))
    team.reaches(executor("before"), 5406)
    assert (leader.leads, follower.leads) == (True, False)

    leader.stop()
    api.delete(pod_path(team.kill(executor("between"))))
    assert team.reaches(executor("between"), 5406)
    assert team.size(executor("before")) == 5406
    assert follower.leads


def test_admission_goes_on_from_the_last_digest_with_no_controller(api, podshaper, team, leader):
    api.delete(pod_path(team.kill(executor())))
    team.reaches(executor(), 5406)
    leader.stop(grace=30)
    try:
        live = "podshaper_controller_live"
        eventually(lambda: podshaper.server.metrics().value(live) == 0, "the webhook to miss the controller")
        assert team.size(executor()) == 5406
    finally:
        podshaper.add_controller()
    team.catch_up()
    assert team.size(executor()) == 5406


@pytest.mark.parametrize(
    ("text", "cause"), [("{not json", "is corrupt"), ('{"version": 2}', "has format version 2")]
)
def test_an_unreadable_digest_is_reported_and_left_as_it_is(api, podshaper, team, leader, text, cause):
    team.kill(executor())
    team.reaches(executor(), 5406)
    api.patch(podshaper.digest_path, {"data": {"digest.json": text}})
    try:
        team.kill(executor("meanwhile"))
        eventually(lambda: leader.metric("digest_broken"))
        events = f"/api/v1/namespaces/{podshaper.server.namespace}/events"
        assert eventually(lambda: any(cause in each["message"] for each in api.get(events)["items"]))
        assert eventually(lambda: cause in podshaper.server.output())
        assert api.get(podshaper.digest_path)["data"] == {"digest.json": text}
        assert team.size(executor()) == 5406
    finally:
        api.delete(podshaper.digest_path)
    assert team.reaches(executor("meanwhile"), 5406)
    assert team.size(executor()) == 5406


def test_a_digest_that_is_deleted_while_nobody_leads_keeps_its_history(api, podshaper, team, leader):
    """The successor starts after the killed pod has gone, so it knows of the kill only from the digest."""
    template = captured_pod()
    api.delete(pod_path(team.kill(template)))
    eventually(lambda: memory_of(team.next_pod(template))[1] == "5406Mi", "the raise")
    history = [each for each in podshaper.digest()["history"] if each["namespace"] == team.name]
    others = podshaper.running_controllers
    successor = podshaper.add_controller()
    eventually(lambda: successor.metric("history_entries"), "the standby to follow the digest", timeout=20)

    with successor.process.paused():
        for each in others:
            each.stop(grace=10)
        api.delete(podshaper.digest_path)
    podshaper.wait_until_led()
    assert [
        each for each in podshaper.digest().get("history", ()) if each["namespace"] == team.name
    ] == history
