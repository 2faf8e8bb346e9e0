"""What one namespace does costs the others nothing, with the real processes and the manifests' memory."""

import json
import sys
import threading
from contextlib import ExitStack, suppress
from functools import partial

import pytest
import yaml

from loadtest.contenders import peak_mib
from testbed.controller import executor_pod, is_gated, pod_path, terminate
from testbed.costly import Tenant
from testbed.httpd import http_server
from testbed.pods import captured_pod
from testbed.registration import OPT_IN
from testbed.stalling import StallingWebhook
from testbed.waiting import eventually
from tests.builders import ROOT, container, pod, policy_text, review
from tests.e2e.teams import executor
from webhook.formats import contract
from webhook.kube import paths

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the peak is read from /proc")

POLICY = (
    policy_text({"memory": {"max": "16Gi", "oom": {}, "measure": {}}, "batch": {"maxExecutors": 1}})
    + "teamPolicies: {namespaces: ['test-*']}\n"
)
WEBHOOK_MIB, CONTROLLER_MIB = 384, 512
WIDE_TEXT = "\U0001f600".encode() + b"a" * (15 << 20)  # Decoded, it takes four times its bytes.
MERGES = "[&a {" + ", ".join(f"k{n}: 0" for n in range(400)) + "}" + ", {<<: *a}" * 400 + "]"
BROKEN = {
    "a YAML tag is not UTF-8": "rules: !%C0%80 []",
    "10,000 keys and values at most": f"kind: ConfigMap\ndata: {{policy.yaml: &t '{MERGES}', "
    + ", ".join(f"{n}.policy.yaml: *t" for n in range(120))
    + "}",
}


@pytest.fixture(scope="module")
def control_plane(own_control_plane):
    return own_control_plane


@pytest.fixture(autouse=True)
def _both_stay_sound_and_within_their_limits(podshaper, leader):
    yield
    (worker,) = podshaper.server.workers()
    assert (podshaper.server.get("/healthz").ok, leader.get("/healthz").ok) == (True, True)
    assert peak_mib(worker.pid) < WEBHOOK_MIB * 3 / 4  # The rest is for the uploads that a worker may hold.
    assert peak_mib(leader.process.pid) < CONTROLLER_MIB * 3 / 4  # The rest is for a large cluster's pods.


def test_the_limits_are_those_of_the_manifests():
    limits = [
        yaml.safe_load((ROOT / "manifests/base" / name).read_text())["spec"]["template"]["spec"]["containers"]
        for name in ("deployment.yaml", "controller-deployment.yaml")
    ]
    assert [each[0]["resources"]["limits"]["memory"] for each in limits] == ["384Mi", "512Mi"]


def team_policy(text):
    return {"metadata": {"name": contract.POLICY_CONFIG_MAP}, "data": {contract.POLICY_KEY: text}}


@pytest.mark.parametrize("cause", BROKEN)
def test_a_policy_that_a_parser_chokes_on_is_refused_with_its_cause(api, podshaper, team, cause):
    asked = review(team_policy(BROKEN[cause]), kind={"kind": "ConfigMap"}, namespace=team.name)
    response = podshaper.server.post(json.dumps(asked).encode(), "/validate").json()["response"]
    assert (response["allowed"], cause in response["status"]["message"]) == (False, True)
    api.create(paths.CONFIG_MAPS.path(team.name), team_policy(BROKEN[cause]))
    eventually(lambda: team.size(executor()) == 4505 and cause in api.warnings, "the warning")
    assert cause in team.events("PolicyRefused")[0]["message"]


def test_a_team_that_sends_its_policy_again_and_again_is_no_longer_checked(podshaper):
    def is_checked(namespace):
        asked = review(team_policy("[" + "0," * 9000 + "]"), kind={"kind": "ConfigMap"}, namespace=namespace)
        return not podshaper.server.post(json.dumps(asked).encode(), "/validate").json()["response"][
            "allowed"
        ]

    eventually(lambda: not is_checked("test-loud"), "its share of the time to run out", interval=0)
    assert is_checked("test-quiet")


@pytest.mark.parametrize("route", ["/mutate", "/validate"])
@pytest.mark.parametrize("mebibytes", [1.4, 7.4, 19.7])
def test_a_review_of_countless_objects_is_admitted_undecoded(podshaper, route, mebibytes):
    many = b"[" + b"{}," * int(mebibytes * 2**20 / 3) + b"{}]"
    for field in ("containers", "ownerReferences"):
        obj = {"metadata": {"ownerReferences": []}, "spec": {"containers": []}}
        body = (
            json.dumps(review(obj))
            .encode()
            .replace(b'"%b": []' % field.encode(), b'"%b":%b' % (field.encode(), many))
        )
        response = podshaper.server.post(body, route).json()["response"]
        assert (response["allowed"], "patch" in response) == (True, False)
        assert route == "/validate" or field == "ownerReferences" or "unchanged" in response["warnings"][0]


@pytest.mark.parametrize(
    "env",
    [
        [{"name": "ESCAPED", "value": "<" * 3_000_000}],
        [{"name": "JSON", "value": '[{},"",1],' * 250_000}],
        [{"name": f"SETTING_{number}", "value": "x" * 64} for number in range(30_000)],
    ],
    ids=["escapes", "JSON", "variables"],
)
def test_a_real_pod_of_3_mb_is_shaped(podshaper, env):
    obj = pod(container(heap="1g", env=env))
    fields = {f'k:{{"name":"{each["name"]}"}}': {".": {}, "f:name": {}, "f:value": {}} for each in env}
    obj["metadata"]["managedFields"] = [{"fieldsV1": fields}]
    body = json.dumps(review(obj)).replace("<", "\\u003c").encode()
    assert "patch" in podshaper.server.post(body).json()["response"]


def test_more_text_than_a_real_pod_has_is_not_looked_at(podshaper):
    response = podshaper.server.post(Tenant.having({"wide text": 4_000_000}).review()).json()["response"]
    assert "over 4 MiB of text" in response["warnings"][0]


@pytest.mark.parametrize(
    "text", [b"\xff", b"\\u0001", b"a\xf0\x9f\x98\x80" + b"a" * 1000], ids=["bad", "escaped", "wide"]
)
def test_the_largest_body_of_any_bytes_is_answered(podshaper, text):
    body = (
        json.dumps(review(pod(container(image="@")))).encode().replace(b"@", text * ((19 << 20) // len(text)))
    )
    assert "admitted unchanged" in podshaper.server.post(body).json()["response"]["warnings"][0]


def driver(app, port):
    ports = [{"name": "spark-ui", "containerPort": port}]
    metadata = {"name": f"{app}-driver", "labels": {"spark-role": "driver", "spark-app-selector": app}}
    return {"metadata": metadata, "spec": {"containers": [container(ports=ports)]}}


def fail_eight_polls(api, leader, stack, source, pods_of):
    """Runs two apps in each of four namespaces, which is as many as are polled at once."""
    failed = partial(leader.metric, f"{source}_reads_total", result="failed")
    before = failed()
    for namespace in [api.create_namespace(OPT_IN) for _ in range(4)]:
        for app in ("a", "b"):
            *_, path = (pod_path(api.create_pod(namespace, each)) for each in pods_of(app))
            api.patch(f"{path}/status", {"status": {"phase": "Running", "podIP": "127.0.0.1"}})
            stack.callback(api.delete, path)
    eventually(lambda: failed() >= before + 8, "eight polls", timeout=60)


@pytest.mark.parametrize(
    ("executors", "stages"), [(760_000, 590_000), (490_000, 0), (19_000, 470_000), (0, 0)]
)
def test_drivers_that_answer_with_countless_objects_are_refused(api, leader, executors, stages):
    answers = {
        "allexecutors": b"[" + b",".join([b'{"id":"1"}'] * executors) + b"]",
        "stages": b"[" + b",".join([b'{"stageId":1}'] * stages) + b"]",
    }
    if not executors:
        answers["allexecutors"] = b'[{"id":"%s"}]' % WIDE_TEXT
    with ExitStack() as stack:
        port = stack.enter_context(
            http_server(lambda asked: asked.answer(answers[asked.path.rpartition("/")[2]]))
        )
        fail_eight_polls(api, leader, stack, "spark", lambda app: (executor_pod(app, 1), driver(app, port)))
    assert leader.metric("spark_reads_total", result="done") == 0


def test_job_managers_that_stall_after_a_large_answer_are_not_all_held(api, leader):
    jobs = {"jobs": [{"jid": "large"}, {"jid": "stalled"}]}
    large = b'{"exceptionHistory":{"entries":[{"stacktrace":"%s"}]}}' % WIDE_TEXT
    all_stalled = threading.Barrier(8)

    def handle(asked):
        if "stalled" in asked.path:
            with suppress(threading.BrokenBarrierError):
                all_stalled.wait()
        asked.answer(jobs if "overview" in asked.path else large if "large" in asked.path else b"")

    def job_manager(name):
        obj = captured_pod("flink-2.3.0-jobmanager-default")
        obj["metadata"]["name"] = name
        obj["spec"]["containers"][0]["ports"][0]["containerPort"] = port
        return [obj]

    with ExitStack() as stack:
        port = stack.enter_context(http_server(handle))
        stack.callback(all_stalled.abort)
        fail_eight_polls(api, leader, stack, "flink", job_manager)


def test_a_release_waits_behind_no_routine_write(api, leader, tmp_path):
    sound, *slow = (api.create_namespace(OPT_IN) for _ in range(71))
    with StallingWebhook(api, tmp_path, slow, config_maps=True) as webhook:
        for namespace in slow:
            api.create_pod(namespace, executor_pod("measured", 1))
        eventually(lambda: len(webhook.stalled) >= 48, "the routine writes to hang")
        first, second = (api.create_pod(sound, executor_pod("etl", number)) for number in (1, 2))
        assert is_gated(second)
        api.delete(pod_path(first))
        eventually(lambda: not is_gated(api.get(pod_path(second))), "the release")
        # None of those has ended, and so given its worker back.
        assert leader.metric("batch_writes_total", action="sizes", result="failed") == 0


def test_a_teams_edit_reaches_its_own_pods_and_no_others_are_listed(api, team):
    def lists(scope):
        return sum(api.metrics().values("apiserver_request_total", verb="LIST", resource="pods", scope=scope))

    terminate(api, team.create(executor("etl-2026-12-25")))
    eventually(lambda: team.remembered() == {"spark/etl-2026-12-25/executor/0"}, "the kill")
    of_all, of_one = lists("cluster"), lists("namespace")
    rules = policy_text({"workload": {"ignore": ["dates"]}})
    api.create(paths.CONFIG_MAPS.path(team.name), team_policy(rules))
    eventually(lambda: "spark/etl/executor/0" in team.remembered(), "the pod to be looked at again")
    # A watch that is renewed, as each is once a minute, first asks for one pod.
    assert (lists("cluster") - of_all <= 1, lists("namespace") - of_one) == (True, 1)


@pytest.mark.parametrize(("name", "action"), [(contract.STATUS, "status"), (contract.SIZES, "sizes")])
def test_an_immutable_config_map_is_reported_and_left_until_it_is_deleted(api, leader, team, name, action):
    def refusals():
        lines = (json.loads(each) for each in leader.output().splitlines() if each.startswith("{"))
        return sum(
            each.get("action") == action and each.get("object") == f"{team.name}/{name}" for each in lines
        )

    path = paths.CONFIG_MAPS.path(team.name, name)
    if action == "sizes":
        api.create(paths.CONFIG_MAPS.path(team.name), {"metadata": {"name": name}, "immutable": True})
        team.create(executor())
    else:
        eventually(lambda: api.request("GET", path).ok, name)
        api.patch(path, {"immutable": True, "data": {"status.json": "{}"}})
    (event,) = team.events("WriteRefused")
    assert (event["involvedObject"]["name"], "`immutable` is set" in event["message"]) == (name, True)
    team.catch_up()
    assert refusals() == 1
    api.delete(path)
    eventually(lambda: api.request("GET", path).ok, "it to be written again", timeout=20)
