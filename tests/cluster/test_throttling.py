"""What podshaper does when the API server answers 429."""

import json
import subprocess
import sys

import pytest

from testbed.controller import Controller
from testbed.process import Process
from testbed.server import ROOT
from testbed.throttle import Throttle
from testbed.waiting import eventually
from webhook.cluster import ApiError
from webhook.cluster.store import Store
from webhook.cluster.watch import Watch
from webhook.formats import contract
from webhook.kube import paths
from webhook.policy import DEFAULT_POLICY


@pytest.fixture
def throttle(control_plane):
    with Throttle(control_plane) as running:
        yield running


@pytest.mark.parametrize(
    ("header", "seconds"),
    [("5", 5), ("86400", 60), ("Thu, 01 Jan 2015 00:00:00 GMT", 0), ("soon", None), (None, None)],
)
def test_a_refusal_says_how_long_to_wait(connect, throttle, configmaps, header, seconds):
    throttle.retry_after = header
    throttle.refuse()
    with pytest.raises(ApiError) as caught:
        connect(throttle.kubeconfig).create(configmaps, {"metadata": {"name": "a"}})
    assert (caught.value.status, caught.value.retry_after) == (429, seconds)


def waited(throttle):
    """Says whether each refused request was sent again, and none before its Retry-After was over."""
    pauses = throttle.pauses()
    return len(pauses) == len(throttle.refused) > 0 and min(pauses) >= int(throttle.retry_after)


def test_a_list_goes_on_from_the_page_that_was_refused(api, connect, throttle, configmaps):
    for name in "abc":
        api.create(configmaps, {"metadata": {"name": name}})
    throttle.refuse(lambda request: "continue=" in request.path)
    listed = connect(throttle.kubeconfig).list(configmaps, size=2)
    assert [each["metadata"]["name"] for each in listed] == list("abc")
    assert waited(throttle)


def test_a_watch_waits_as_long_as_it_is_told_to(connect, throttle, configmaps):
    throttle.refuse(lambda request: "watch=" in request.path, times=2)
    watch = Watch(connect(throttle.kubeconfig), configmaps, dict, Store(lambda _: None))
    watch.start()
    try:
        eventually(lambda: watch.staleness() == 0, "the watch to be open")
    finally:
        watch.stop()
    assert waited(throttle)


def test_the_election_waits(throttle, namespace, tmp_path):
    throttle.retry_after = "3"
    throttle.refuse(lambda request: request.path.endswith(contract.LEASE) and "?" not in request.path)
    with Controller(tmp_path, policy=DEFAULT_POLICY, kubeconfig=throttle.kubeconfig, namespace=namespace):
        eventually(throttle.pauses, "a second attempt")
    assert waited(throttle)


@pytest.mark.parametrize("name", ["tls", "policy-last-good"])
def test_the_webhook_waits_with_its_own_objects(api, throttle, namespace, tmp_path, name):
    policy = {"metadata": {"name": "policy"}, "data": {contract.POLICY_KEY: DEFAULT_POLICY.read_text()}}
    api.create(paths.CONFIG_MAPS.path(namespace), policy)
    throttle.retry_after = "4"
    throttle.refuse(lambda request: request.path.endswith(f"/{name}"))
    line = [sys.executable, "-m", "webhook", "serve", "--port=0", f"--namespace={namespace}"]
    line += ["--policy-configmap=policy", "--cert-secret=tls", f"--kubeconfig={throttle.kubeconfig}"]
    server = Process(line, tmp_path / "log", cwd=ROOT, env={"TMPDIR": str(tmp_path)})
    server.wait_until(throttle.pauses, "a second attempt")
    server.stop()
    assert waited(throttle)


def run(throttle, *args):
    line = [sys.executable, "-m", "webhook", *args, "--kubeconfig", throttle.kubeconfig]
    return subprocess.run(line, capture_output=True, text=True, cwd=ROOT, timeout=120)


def test_commands_wait_and_go_on(api, throttle, namespace):
    spec = {"containers": [{"name": "a", "image": "a"}], "schedulingGates": [{"name": contract.GATE}]}
    api.create_pod(namespace, {"metadata": {"name": "a"}, "spec": spec})
    throttle.refuse(times=2)
    done = run(throttle, "audit", "-n", namespace, "-o", "json")
    assert "the API server is busy" in done.stderr
    assert json.loads(done.stdout)["total"]["pods"] == 1
    throttle.refuse(lambda request: request.method == "PATCH")
    assert run(throttle, "release-gates", "-n", namespace).stdout == "released 1 pod\n"
    assert waited(throttle)


def test_a_command_gives_up_in_the_end(throttle):
    throttle.retry_after = "0"
    throttle.refuse(times=1000)
    done = run(throttle, "release-gates")
    assert (done.returncode, done.stderr.splitlines()[-1]) == (1, "the API server answered 429: slow down")
    assert len(throttle.seen) == 11
