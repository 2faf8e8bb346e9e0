"""The OOM history is neither invented nor lost. The controller is real, and the tests write the statuses."""

import json

import pytest

from testbed.controller import (
    BACKING_OFF,
    ended,
    executor_pod,
    is_gated,
    pod_path,
    report,
    resize,
    running,
    terminate,
)
from testbed.pods import memory_of
from testbed.waiting import eventually
from tests.builders import DATA, EXACT, container, memory, pod, policy_text
from tests.e2e.teams import executor, replica, variant
from webhook.formats import contract

LEARNING = {"memory": {"max": "16Gi", "oom": {}} | EXACT}
RULES = [
    variant("shrunk", allowShrink=True),
    variant("capped") | {"batch": {"maxExecutors": 1}},
    variant("nightly") | {"workload": {"fromLabel": "dag_id", "ignore": ["dates", "ids"]}},
    variant("labelled") | {"metadata": {"labels": {"spark-app-name": "ours", "pod-template-hash": "a"}}},
    LEARNING,
]
POLICY = policy_text(*RULES)


@pytest.fixture(scope="module")
def control_plane(own_control_plane):
    return own_control_plane


def of_job(name, *containers, **fields):
    template = pod(*containers or [container(heap="4g")], **fields)
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": "1"}
    labels = template["metadata"].get("labels", {})
    return template | {"metadata": {"generateName": "job-", "labels": labels, "ownerReferences": [owner]}}


def restart(podshaper, leader):
    leader.stop(grace=30)
    podshaper.add_controller()


def test_a_resize_makes_up_no_kill_and_a_real_one_at_the_new_size_counts(api, podshaper, team, leader):
    kill = ended(ago=60)
    stored = report(api, team.create(replica()), running(), last=kill, limit="4505Mi")
    team.reaches(replica(), 5406)
    resize(api, stored, "8Gi")
    report(api, stored, running(), last=kill, limit="8Gi")
    team.catch_up()
    assert team.size(replica()) == 5406

    report(api, stored, running(), last=ended(), limit="8Gi")
    assert team.reaches(replica(), 9830)


def test_a_new_controller_does_not_pair_an_old_kill_with_a_new_limit(api, podshaper, team, leader):
    leader.stop(grace=30)
    kill = ended(ago=60)
    stored = report(api, team.create(replica()), running(), last=kill, limit="4505Mi")
    resize(api, stored, "8Gi")
    report(api, stored, running(), last=kill, limit="8Gi")
    podshaper.add_controller()
    assert team.reaches(replica(), 5406)
    assert "OOMKilled at 4505Mi" in team.events("MemoryRaised")[0]["message"]


def test_kills_after_a_resize_in_back_off_are_at_the_old_limit(api, team):
    stored = report(api, team.create(replica()), BACKING_OFF, last=ended(ago=60), limit="4505Mi")
    resize(api, stored, "8Gi")
    report(api, stored, running(), last=ended(ago=60), limit="8Gi")
    report(api, stored, BACKING_OFF, last=ended(), limit="8Gi")
    team.catch_up()
    assert team.size(replica()) == 5406


def test_a_resized_pod_whose_heap_is_unknown_still_teaches_its_workload(api, team, command):
    template = of_job("import", container(command=["java", "App"], limit="1000Mi"))
    stored = report(api, team.create(template), running(), limit="1000Mi")
    resize(api, stored, "1500Mi")
    report(api, stored, running(), limit="1500Mi")
    report(api, stored, running(), last=ended(), limit="1500Mi")
    assert team.reaches(template, 1800)
    assert "limit:1000Mi" in command("oom", "list", "-n", team.name).stdout


def test_jobs_of_one_name_and_different_heaps_each_keep_their_record(team, command):
    small, large = executor("arrow-spark"), executor("arrow-spark", heap="8g")
    mistyped = executor("arrow-spark")
    mistyped["metadata"]["annotations"] = {contract.HEAP: "4 gigs"}
    team.kill(small)
    team.reaches(small, 5406)
    team.create(mistyped)
    team.kill(large)
    team.catch_up()
    assert (team.size(small), team.size(large)) == (5406, 10813)
    assert (
        team.size(executor("arrow-spark", heap="4200m")) == 5510
    )  # That is the small one, with a little more.
    assert team.size(executor("arrow-spark", heap="6000m")) == 6600

    assert command("oom", "list", "-n", team.name).stdout.count("arrow-spark") == 2
    command("oom", "forget", "-n", team.name, "spark/arrow-spark/*")
    assert team.reaches(small, 4505)
    assert team.size(large) == 9011


@pytest.mark.parametrize(
    ("last_night", "tonight"),
    [
        (executor("etl-20261225", variant="nightly"), executor("etl-20261226", variant="nightly")),
        (executor("a", variant="nightly", dag_id="etl"), executor("b", variant="nightly", dag_id="etl")),
        [executor(f"etl-{run}", **{"sparkoperator.k8s.io/scheduled-app-name": "etl"}) for run in "12"],
        [
            of_job(f"report-{run}", labels={"variant": "nightly"})
            for run in ("20261225-x7k2p", "20261226-b9q4z")
        ],
    ],
    ids=["dates", "label", "operator", "job"],
)
def test_a_nightly_job_learns_from_its_last_run(team, last_night, tonight):
    team.kill(last_night)
    assert team.reaches(tonight, 5406)
    assert team.size(executor("other-20261226", variant="nightly")) == 4505


def test_a_job_with_a_date_in_its_name_is_no_cron_job(team):
    team.kill(of_job("report-20261225"))
    (event,) = team.events("MemoryRaised")
    assert (event["involvedObject"]["kind"], event["involvedObject"]["name"]) == ("Job", "report-20261225")
    assert team.remembered() == {"Job/report-20261225"}


def test_a_policys_own_label_does_not_rename_a_workload(team):
    def of_spark_2(app, run):
        template = executor(variant="labelled")
        del template["metadata"]["labels"]["spark-app-name"]
        template["metadata"]["name"] = f"{app}-{run * 16}-exec-1"
        return template

    assert team.kill(of_spark_2("etl", "a"))["metadata"]["labels"]["spark-app-name"] == "ours"
    assert team.reaches(of_spark_2("etl", "b"), 5406)
    assert team.size(of_spark_2("other", "b")) == 4505


def test_a_held_executor_starts_at_the_size_that_the_kill_before_it_taught(api, team):
    templates = [executor_pod("etl", number) for number in (1, 2, 3)]
    for each in templates:
        each["metadata"]["labels"]["variant"] = "capped"
    first, second, third = map(team.create, templates)
    assert (is_gated(second), memory_of(second)) == (True, ("4505Mi", "4505Mi"))

    def once_released(stored):
        return eventually(lambda: not is_gated(found := api.get(pod_path(stored))) and found, "its release")

    terminate(api, first)
    assert memory_of(once_released(second)) == ("5406Mi", "5406Mi")
    assert is_gated(api.get(pod_path(third)))
    terminate(api, api.get(pod_path(second)))
    assert memory_of(once_released(third)) == ("6487Mi", "6487Mi")


def test_a_step_counts_beside_a_percentage_heap_or_says_that_it_cannot(api, team):
    def with_share(percent):
        command = ["java", f"-XX:MaxRAMPercentage={percent}", "App"]
        return of_job(f"share{percent}", container(command=command, limit="1Gi"))

    team.kill(with_share(75))
    team.kill(with_share(95))
    assert team.reaches(with_share(75), 1837)  # Its room grows from 256Mi to 460Mi.
    assert team.reaches(with_share(95), 1228)
    assert "a step of 204Mi adds only 10Mi beside it" in api.warnings
    (event,) = team.events("HeapFollowsLimit")
    assert "95% of its limit" in event["message"]


@pytest.mark.parametrize(
    "main", [container(heap="1g"), container(command=["java", "App"])], ids=["xmx", "share"]
)
def test_a_kill_at_a_pods_own_limit_raises_that_limit(team, main):
    template = of_job(
        "import", main, container("proxy", request="100Mi"), resources={"limits": {"memory": "2Gi"}}
    )
    for before, after in ((2048, 2457), (2457, 2948)):
        assert memory(team.kill(template)["spec"])[1] == before
        eventually(lambda size=after: memory(team.next_pod(template)["spec"]) == (size, size), f"{after}Mi")
    messages = eventually(lambda: len(found := team.events("MemoryRaised")) == 2 and str(found))
    assert "OOMKilled at 2048Mi; later pods get 2457Mi" in messages


def test_a_shrunk_pod_that_is_killed_gets_its_owners_size_back_at_once(team):
    template = of_job("import", container(heap="4g", limit="12Gi"), labels={"variant": "shrunk"})
    assert memory_of(team.kill(template)) == ("4505Mi", "4505Mi")
    assert team.reaches(template, 12288)
    team.kill(template)
    assert team.reaches(template, 14745)


def test_an_eviction_for_memory_is_reported_once_and_teaches_nothing(api, podshaper, team, leader):
    status = json.loads((DATA / "statuses/evicted.json").read_text())["status"]
    status = {key: status[key] for key in ("phase", "reason", "message", "containerStatuses")}
    stored, for_disk = (
        team.create(of_job(name, container("app", heap="4g"))) for name in ("import", "other")
    )
    api.patch(
        f"{pod_path(for_disk)}/status",
        {"status": status | {"message": "The node was low on resource: pids."}},
    )
    api.patch(f"{pod_path(stored)}/status", {"status": status})
    api.patch(pod_path(stored), {"metadata": {"labels": {"seen": "again"}}})
    assert "was using 1661284Ki" in team.events("EvictedForMemory")[0]["message"]
    assert leader.metric("memory_evictions_total") == 1

    restart(podshaper, leader)
    team.catch_up()
    (event,) = team.events("EvictedForMemory")
    assert event["involvedObject"]["name"] == "import"
    assert [each for each in team.remembered() if "marker" not in each] == []


def test_repair_reaches_the_pods_that_were_there_before_the_policy_asked_for_it(api, podshaper, team):
    sibling = report(api, team.create(replica()), running())
    team.kill(replica())
    team.reaches(replica(), 5406)
    podshaper.set_policy(policy_text({"memory": {"oom": {"repair": True}}}, LEARNING))
    try:
        eventually(lambda: memory_of(api.get(pod_path(sibling))) == ("5406Mi", "5406Mi"), "the resize")
    finally:
        podshaper.set_policy(POLICY)
