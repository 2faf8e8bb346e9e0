"""Measured sizing with a real API server, Prometheus, webhook and controller."""

import json
import re
import time

import pytest

from testbed.controller import executor_pod, pod_path, run_podshaper, terminate
from testbed.httpd import http_server
from testbed.prometheus import PrometheusServer, container_counter, container_use
from testbed.registration import OPT_IN
from testbed.waiting import eventually
from tests.builders import EXACT, cpu, policy_text
from tests.e2e.teams import replica, variant
from webhook.formats import contract
from webhook.formats.sizes import KEY

POLICY = policy_text(
    variant("learning", oom={"repair": True}),
    {"match": {"selector": {"matchLabels": {"variant": "cpu"}}}, "cpu": {"measure": {"apply": "both"}}},
    variant("quick", measure={"window": "2m"}),
    {"memory": {"max": "16Gi", "measure": {"apply": "both"}} | EXACT},
)
USE = {
    "lowered": 1000,
    "raised": 4500,
    "killed": 1000,
    "crashed": 1000,
    "edited": 1000,
    "corrupt": 1000,
    "outage": 1000,
    "cut-and-killed": 1000,
    "killed-as-it-came": 3500,
}
CUT = 3661
CORES = {"idle": 0.05, "hungry": 3}


@pytest.fixture(scope="module")
def control_plane(own_control_plane):
    return own_control_plane


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    """In each namespace, it knows of a pod of the Deployment `web` that is gone."""
    times = range(int(time.time()) - 12 * 86400, int(time.time()), 7200)
    past = (
        container_use(name, "web-7c8d9f5b4-qwrtz", [(at, size) for at in times]) for name, size in USE.items()
    )
    series = [each for both in past for each in both]
    for name, cores in CORES.items():
        rates = ((at, cores) for at in range(times.start, times.stop, 300))
        series.append(container_counter(name, "web-7c8d9f5b4-qwrtz", rates))
    with PrometheusServer(tmp_path_factory.mktemp("prometheus"), series) as server:
        yield server


@pytest.fixture(scope="module")
def podshaper(control_plane, prometheus, tmp_path_factory):
    with run_podshaper(
        control_plane,
        tmp_path_factory.mktemp("podshaper"),
        POLICY,
        controller_args=["--prometheus", prometheus.url],
    ) as running:
        yield running


@pytest.fixture
def team_called(podshaper, team):
    def make(name):
        team.name = team.api.create("/api/v1/namespaces", {"metadata": {"name": name, "labels": OPT_IN}})[
            "metadata"
        ]["name"]
        team.reaches(replica(), 4505)
        return team

    return make


def path_of(team):
    return f"/api/v1/namespaces/{team.name}/configmaps/{contract.SIZES}"


def entries(team):
    found = team.api.request("GET", path_of(team))
    return json.loads(found.json()["data"][KEY])["sizes"] if found.ok else []


def cut_pod(team):
    team.create(replica("-Xms4g"))
    team.reaches(replica("-Xms4g"), CUT)
    return team.create(replica("-Xms4g"))


def test_an_oversized_service_is_cut_once_and_everything_says_so(team_called, leader, command, podshaper):
    team = team_called("lowered")
    pod = cut_pod(team)
    assert pod["spec"]["containers"][0]["command"][1:3] == ["-Xmx3277m", "-Xms3277m"]

    (event,) = team.events("MeasuredSizeLowered")
    assert (event["type"], event["involvedObject"]["name"]) == ("Normal", "web")
    assert "1000Mi of RSS" in event["message"]
    assert "3661Mi with a heap of 3277Mi in place of 4505Mi" in event["message"]
    explained = command(
        "explain", "-n", team.name, f"pod/{pod['metadata']['name']}", "--policy", podshaper.policy
    ).stdout
    assert "1000Mi of RSS" in explained
    assert "its steps would end at 1534Mi" in explained
    report = json.loads(
        command("recommend", "-n", team.name, "-o", "json", *podshaper.controller_args).stdout
    )
    assert [each["recommended"]["limit"] >> 20 for each in report["recommendations"]] == [1534]

    team.api.patch(f"{pod_path(pod)}/status", {"status": {"phase": "Running"}})
    eventually(lambda: leader.metric("measured_saved_bytes", app_namespace=team.name) == 844 << 20)
    assert leader.metric("measured_spare_bytes", app_namespace=team.name) == (CUT - 1534) << 20
    assert team.size(replica("-Xms4g")) == CUT


def test_a_service_near_its_limit_is_raised(team_called):
    team = team_called("raised")
    team.create(replica())
    team.reaches(replica(), 5175)
    assert "5175Mi" in team.events("MeasuredSizeRaised")[0]["message"]


@pytest.mark.parametrize(
    ("name", "had", "gets"), [("cut-and-killed", CUT, 5212), ("killed-as-it-came", 4505, 5406)]
)
def test_one_kill_gives_one_size_everywhere(team_called, podshaper, command, name, had, gets):
    team, template = team_called(name), replica(limit="4505Mi", variant="learning")
    team.create(template)
    eventually(lambda: any("rss" in each.get("evidence", ()) for each in entries(team)), "its past")
    team.reaches(template, had)
    pod = terminate(team.api, team.create(template), restarted=True)
    team.reaches(template, gets)
    eventually(lambda: entries(team)[0]["evidence"].get("hold") == "killed", "the kill to be measured")

    assert team.size(template) == gets
    events = team.events("MemoryRaised") + (team.events("MeasuredCutUndone") if had == CUT else [])
    assert {re.search(r"later pods get (\d+)Mi", each["message"])[1] for each in events} == {str(gets)}
    where = "-n", team.name, "--policy", podshaper.policy
    team.events("PodResized")
    explained = command("explain", f"pod/{pod['metadata']['name']}", *where).stdout.partition("A new pod")[2]
    assert f"{'gets' if had == CUT else 'stays at'} {gets}Mi" in explained
    report = json.loads(command("recommend", "-o", "json", *where, *podshaper.controller_args).stdout)
    assert [each["recommended"]["limit"] >> 20 for each in report["recommendations"]] == [gets]
    assert not team.api.get(
        f"/api/v1/namespaces/{team.name}/events", fieldSelector="reason=MeasuredSizeRaised"
    )["items"]


@pytest.mark.parametrize(
    ("name", "end", "cause"),
    [
        ("killed", {}, "OOMKilled"),
        ("crashed", {"reason": "Error", "exit_code": 1, "restarted": True}, "crashed"),
    ],
)
def test_trouble_undoes_the_cut_and_sets_a_floor(team_called, name, end, cause):
    team = team_called(name)
    terminate(team.api, cut_pod(team), **end)
    eventually(lambda: team.size(replica("-Xms4g")) >= 4505, "the cut to be undone")
    assert team.next_pod(replica("-Xms4g"))["spec"]["containers"][0]["command"][1:3] == ["-Xmx4g", "-Xms4g"]
    assert cause in team.events("MeasuredCutUndone")[0]["message"]
    assert entries(team)[0]["floor"] == {"heap": 4096, "limit": 4505}


def requesting(cores):
    template = replica(variant="cpu")
    probe = {"livenessProbe": {"tcpSocket": {"port": 80}}}
    template["spec"]["containers"][0] |= {"resources": {"requests": {"cpu": cores}}} | probe
    return template


def next_request(team, template):
    return cpu(team.next_pod(template)["spec"]["containers"][0])


def test_an_idle_services_cpu_is_cut_and_a_failed_probe_undoes_that(team_called, leader, command, podshaper):
    team, template = team_called("idle"), requesting("1")
    team.create(template)
    eventually(lambda: next_request(team, template) == (800, 0), "the cut")
    assert team.events("MeasuredSizeLowered")[0]["message"].endswith(
        "CPU peaked at 50m; later pods get a CPU request of 800m in place of a CPU request of 1"
    )
    pod = team.create(template)
    where = "-n", team.name, "--policy", podshaper.policy
    explained = command("explain", f"pod/{pod['metadata']['name']}", *where).stdout
    assert "got a CPU request of 800m" in explained
    assert "its steps would end at a CPU request of 100m" in explained
    team.api.patch(f"{pod_path(pod)}/status", {"status": {"phase": "Running"}})
    eventually(lambda: leader.metric("measured_saved_cores", app_namespace=team.name) == 0.2)

    terminate(team.api, pod, reason="Error", exit_code=143, restarted=True)
    eventually(lambda: next_request(team, template) == (1000, 0), "the cut to be undone")
    assert "it failed its probes after a cut" in team.events("MeasuredCutUndone")[0]["message"]


def test_a_hungry_services_cpu_is_raised_at_once(team_called):
    team, template = team_called("hungry"), requesting("500m")
    team.create(template)
    eventually(lambda: next_request(team, template) == (3450, 0), "the raise")
    assert "a CPU request of 3450m" in team.events("MeasuredSizeRaised")[0]["message"]


def test_a_teams_edit_counts_within_the_max_and_its_other_keys_stay(team_called):
    team = team_called("edited")
    pod = cut_pod(team)
    (entry,) = entries(team)
    edited = json.dumps({"version": 1, "sizes": [entry | {"size": {"heap": 4096, "limit": 99_000}}]})
    team.api.patch(path_of(team), {"data": {KEY: edited, "notes": "ours"}})
    team.reaches(replica("-Xms4g"), 16384)
    terminate(team.api, pod)
    eventually(lambda: entries(team)[0].get("floor"), "the controller to write again")
    assert team.api.get(path_of(team))["data"]["notes"] == "ours"


def test_a_corrupt_config_map_is_left_alone_and_reported(team_called):
    team = team_called("corrupt")
    body = {"metadata": {"name": contract.SIZES}, "data": {KEY: '{"version": 2}'}}
    team.api.create(path_of(team).rpartition("/")[0], body)
    team.create(replica())
    assert "version 2" in team.events("SizesRefused")[0]["message"]
    assert (team.api.get(path_of(team))["data"], team.size(replica())) == (body["data"], 4505)
    assert "version 2" in team.api.warnings


def run_spark(team, number, *, spilled=0):
    """Runs an app whose driver says that its one executor needs a heap of 1g. It returns that pod."""
    app, asked, labels = f"spark-{number}", [], {"spark-app-name": "etl", "variant": "quick"}
    template = executor_pod(app, 1)
    template["metadata"]["labels"] |= labels
    executor = team.create(template)
    heap = next(
        each["value"]
        for each in executor["spec"]["containers"][0]["env"]
        if each["name"] == "SPARK_EXECUTOR_MEMORY"
    )
    row = {
        "id": "1",
        "completedTasks": 1,
        "maxMemory": int(heap[:-1]) - 300,
        "peakMemoryMetrics": {"OnHeapUnifiedMemory": 724},
    }

    def handle(request):
        asked.append(request.path)
        request.answer(
            [row] if "executors" in request.path else [{"stageId": 0, "diskBytesSpilled": spilled}]
        )

    with http_server(handle) as port:
        main = {"name": "main", "image": "spark", "ports": [{"name": "spark-ui", "containerPort": port}]}
        metadata = {"name": app, "labels": {"spark-role": "driver", "spark-app-selector": app}}
        driver = team.create({"metadata": metadata, "spec": {"containers": [main]}})
        for each in (driver, executor):
            team.api.patch(f"{pod_path(each)}/status", {"status": {"phase": "Running", "podIP": "127.0.0.1"}})
        eventually(lambda: len(asked) > 2, "a second poll")
        for each in (executor, driver):
            team.api.delete(pod_path(each))
    return template


def test_with_prometheus_down_spark_is_measured_and_the_rest_catches_up_later(
    team_called, prometheus, leader
):
    prometheus.process.stop()
    team = team_called("outage")
    team.create(replica())
    for number in range(5):
        template = run_spark(team, number)
    eventually(lambda: team.size(template) == CUT, "the cut after five runs")
    run_spark(team, 5, spilled=1)
    team.reaches(template, 4505)
    assert "spilled" in team.events("MeasuredCutUndone")[0]["message"]
    assert leader.metric("prometheus_reads_total", result="failed")
    assert team.size(replica()) == 4505
    assert [each["evidence"]["hold"] for each in entries(team) if "web" in each["workload"]] == ["no-figures"]

    prometheus.start()
    eventually(lambda: team.size(replica()) == CUT, "the cut", timeout=200)
