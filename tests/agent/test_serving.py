"""The agent's process answers only the holder of the certificate that it is given."""

import pytest
import requests

from testbed.agent import AgentProcess
from testbed.waiting import eventually
from tests.cli.running import run
from webhook.tls.certificates import self_signed

POD = "0a1b2c3d-0000-4000-8000-00000000000a"
REQUEST = {"version": 1, "pods": {POD: [0, 4]}}


@pytest.fixture
def agent(tmp_path):
    with AgentProcess(tmp_path / "agent", ["--interval=0.2"]) as running:
        running.node.pretend(7, POD)
        yield running


def holder(path):
    pair = self_signed()
    path.write_bytes(pair.certificate_pem + pair.key_pem)
    return path, pair.certificate_pem


def status(agent, pair, request=REQUEST):
    try:
        return agent.request("POST", "/collect", json=request, cert=pair and str(pair)).status_code
    except requests.ConnectionError:
        return "refused"


def test_only_the_present_leader_may_collect(agent, tmp_path):
    (first, first_certificate), (second, second_certificate) = map(holder, (tmp_path / "a", tmp_path / "b"))

    def statuses():
        return [status(agent, each) for each in (None, first, second)]

    assert statuses() == [403, "refused", "refused"]
    agent.trust.write_bytes(first_certificate)
    eventually(lambda: statuses() == [403, 200, "refused"])
    eventually(lambda: agent.request("POST", "/collect", json=REQUEST, cert=str(first)).json()["containers"])
    assert [status(agent, first, each) for each in ({"version": 2}, {"version": 1, "pods": 1})] == [400, 400]
    agent.trust.write_bytes(second_certificate)
    eventually(lambda: statuses() == [403, "refused", 200])
    agent.trust.write_text("not a certificate")
    eventually(lambda: statuses() == [403, "refused", "refused"])
    assert [agent.request("GET", each).status_code for each in ("/collect", "/healthz")] == [404, 200]
    assert agent.process.stop(grace=30) == 0


def test_it_does_not_start_without_the_nodes_cgroups(tmp_path):
    result = run(
        "agent", "--controller-certificate", tmp_path / "none", "--cgroups", tmp_path, "--proc", tmp_path
    )
    assert (result.exit_code, "see --cgroups" in result.stderr) == (1, True)
