"""A real podshaper behind the real API server."""

import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from textwrap import dedent

import pytest

from testbed.controller import run_podshaper
from testbed.controlplane import ControlPlane
from testbed.registration import Registration, register
from testbed.server import ROOT, Server
from testbed.spark import Spark
from testbed.waiting import eventually
from tests.e2e.teams import Team


@dataclass
class Webhook:
    server: Server
    registration: Registration


@pytest.fixture
def serve(control_plane, scope, tmp_path_factory):
    """Serves a policy's text (None: the packaged policy) for the namespaces that this test makes.

    Whatever exists before the call is known to the server when it returns; later changes arrive by watch.
    """
    with ExitStack() as cleanup:

        def start(policy=None, *, kubeconfig=control_plane.kubeconfig, args=(), **options):
            directory = tmp_path_factory.mktemp("podshaper")
            path = None
            if policy is not None:
                path = directory / "policy.yaml"
                path.write_text(dedent(policy))
            server = cleanup.enter_context(Server(directory, policy=path, kubeconfig=kubeconfig, args=args))
            cleanup.callback(lambda: print(server.output()[-5000:]))  # pytest shows it if the test failed
            registration = register(control_plane.api, server, scope=scope, **options)
            cleanup.callback(registration.remove)
            return Webhook(server, registration)

        yield start


@pytest.fixture(scope="module")
def own_control_plane(tmp_path_factory):
    """A module that cannot share a cluster overrides `control_plane` to return this one."""
    with ControlPlane(tmp_path_factory.mktemp("control-plane")) as plane:
        yield plane


@pytest.fixture(scope="module")
def podshaper(control_plane, request, tmp_path_factory):
    """Runs a webhook and a controller on the test module's `POLICY`."""
    with run_podshaper(control_plane, tmp_path_factory.mktemp("podshaper"), request.module.POLICY) as running:
        yield running


@pytest.fixture
def leader(podshaper):
    """Tests may kill it, but must leave a controller running."""
    alive = podshaper.running_controllers
    return eventually(lambda: next((each for each in alive if each.leads), None), "a leader")


@pytest.fixture
def team(podshaper, leader):
    yield Team(podshaper)
    print(leader.output()[-3000:])  # pytest shows it if the test failed


@pytest.fixture
def command(control_plane):
    """Runs `podshaper` against the cluster. It must succeed, unless `check` is false."""

    def run(*args, check=True):
        line = [sys.executable, "-m", "webhook", *args, "--kubeconfig", control_plane.kubeconfig]
        done = subprocess.run(line, capture_output=True, text=True, cwd=ROOT, timeout=60)
        assert done.returncode == 0 or not check, done.stderr
        assert "internal error" not in done.stderr
        return done

    return run


@pytest.fixture
def spark(control_plane, namespace, tmp_path):
    return Spark(control_plane, namespace, tmp_path)
