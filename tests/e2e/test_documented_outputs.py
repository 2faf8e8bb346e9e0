"""The manual's `console` blocks that need a cluster, on one that is set up by Getting started."""

import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial

import pytest
import yaml

from testbed.controller import is_gated, start, terminate
from testbed.controlplane import ControlPlane
from testbed.install import Install
from testbed.pods import memory_of
from testbed.prometheus import PrometheusServer, container_counter, container_use
from testbed.registration import OPT_IN
from testbed.tools import tool
from testbed.waiting import eventually
from tests.builders import ROOT
from tests.e2e.test_team_policies import Tenant
from tests.manual import DOCS, GETTING_STARTED, PAGES, WIDTH, blocks, examples, examples_in, fences
from webhook.policy import parse_policy

GUIDES = DOCS / "guides"
# These need a package index, a registry or a kubelet.
LEFT_OUT = re.compile(r"^(?:python3 -m venv |make image ).*|.* rollout status .*", re.MULTILINE)
# A time, a replica's name, and the calendar days that some hours span.
VARYING = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d|\S+(?= leads)|(?<=in )\d+(?= days)")


class Reader:
    """A user with a shell in a copy of the clone."""

    def __init__(self, install, folder):
        self.install, self.api, self.folder = install, install.api, folder
        self.kubeconfig, self.prometheus = install.plane.kubeconfig, ""
        for name in ("manifests", "policies", "certs", "examples"):
            shutil.copytree(ROOT / name, folder / name, symlinks=True)

    def run(self, script):
        path = os.pathsep.join([str(tool("kubectl").parent), os.defpath])
        env = {"PATH": path, "HOME": str(self.folder), "KUBECONFIG": str(self.kubeconfig)}
        env |= {"PYTHONPATH": str(ROOT), "COLUMNS": str(WIDTH)}
        script = script.replace("http://localhost:9090", self.prometheus)
        command = ["sh", "-ec", f'podshaper() {{ "{sys.executable}" -m webhook "$@"; }}\nexec 2>&1\n{script}']
        done = subprocess.run(command, cwd=self.folder, env=env, stdout=subprocess.PIPE, text=True)
        assert done.returncode == 0, script + done.stdout
        return done.stdout

    def sees(self, example):
        """Runs a command until it prints what is shown, as the cluster may take a moment to get there."""

        def check():
            masked = example._replace(shown=VARYING.sub("_", example.shown))
            masked.check(VARYING.sub("_", self.run(example.command)))

        deadline = time.monotonic() + 20
        while time.monotonic() < deadline:
            with suppress(AssertionError):
                return check()
        return check()

    def enforce(self, policy):
        self.install.apply_policy(policy)
        wanted = parse_policy(policy.encode()).hash
        (controller,) = self.install.controller.ready
        eventually(lambda: self.install.probe() == controller.metrics().policy_hash() == wanted, "the policy")

    def add_feature(self, name):
        """Applies a component, and restarts both processes as a kubelet would."""
        self.install.webhook.stop()
        self.install.controller.stop()
        self.run(f"echo '  - ../manifests/components/{name}' >> my-cluster/kustomization.yaml")
        self.run("kubectl apply -k my-cluster")
        self.start_podshaper()

    def start_podshaper(self):
        self.install.route()
        self.install.webhook.start()
        self.install.controller.start()
        self.install.wait_until_live()

    def create_executor(self, namespace, number=1, *, dry_run=False, **labels):
        pod = yaml.safe_load((ROOT / "examples" / "spark-executor.yaml").read_text())
        pod["metadata"] |= {"name": f"etl-exec-{number}", "namespace": namespace}
        pod["metadata"]["labels"] |= {"spark-exec-id": str(number), **labels}
        return self.api.create_pod(namespace, pod, dry_run=dry_run)


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    """Follows Getting started, and checks each output on the way."""
    with ControlPlane(tmp_path_factory.mktemp("plane")) as plane, Install(plane) as install:
        reader = Reader(install, tmp_path_factory.mktemp("clone"))
        plane.start_controller_manager()
        plane.add_node("node-1")
        reader.api.create("/api/v1/namespaces", {"metadata": {"name": "spark-jobs", "labels": OPT_IN}})
        reader.run("kubectl create namespace shop; kubectl apply -f examples/shop")
        for _, kind, text in fences(GETTING_STARTED):
            if kind == "console":
                for example in examples_in(text):
                    reader.sees(example)
                continue
            reader.run(LEFT_OUT.sub("", text))
            if "mkdir my-cluster" in text:
                reader.start_podshaper()
        yield reader


def policy_in(page):
    return next(text for _, text in blocks("yaml", [GUIDES / page]) if "kind: Policy" in text)


def as_installed(reader, request):
    reader.enforce((reader.folder / "my-cluster" / "policy.yaml").read_text())


def with_twelve_days_of_use(reader, request):
    times = range(int(time.time()) - 12 * 86400, int(time.time()), 7200)
    series = container_use("shop", "search-7c8d9f5b4-qwrtz", [(at, 1500) for at in times], container="app")
    rates = ((at, 0.3) for at in range(times.start, times.stop, 300))
    series.append(container_counter("shop", "search-7c8d9f5b4-qwrtz", rates, container="app"))
    server = PrometheusServer(request.getfixturevalue("tmp_path"), series).start()
    request.addfinalizer(server.process.stop)
    reader.prometheus = server.url


def with_a_killed_executor(reader, request):
    reader.enforce(policy_in("oom.md"))
    terminate(reader.api, reader.create_executor("spark-jobs", 99))


def with_an_app_over_its_cap(reader, request):
    reader.add_feature("controller")
    reader.enforce((ROOT / "policies" / "spark-batch.yaml").read_text())
    eventually(lambda: is_gated(reader.create_executor("spark-jobs", 21, dry_run=True)), "the cap")
    for number in range(1, 23):
        pod = reader.create_executor("spark-jobs", number)
        if number <= 20:
            start(reader.api, pod)


def as_a_team(reader, request):
    reader.add_feature("team-policies")
    reader.enforce(policy_in("teams.md"))
    team = Tenant(reader.install, "team-a")
    request.addfinalizer(lambda: setattr(reader, "kubeconfig", reader.install.plane.kubeconfig))
    reader.kubeconfig = team.kubeconfig
    reader.run("kubectl apply -f examples/team-policy.yaml")
    create = partial(reader.create_executor, "team-a", language="python")
    eventually(lambda: memory_of(create(dry_run=True))[1] != "4505Mi", "the team's rule")
    create()


SCENES = {
    "operating.md": as_installed,
    "measuring.md": with_twelve_days_of_use,
    "cpu.md": with_twelve_days_of_use,
    "oom.md": with_a_killed_executor,
    "batch.md": with_an_app_over_its_cap,
    "teams.md": as_a_team,
}


def test_every_console_block_is_checked_here_offline_or_on_real_jvms():
    shown = ((page, each) for page in PAGES for each in examples(page))
    on_a_cluster = {page for page, each in shown if not (each.is_offline or each.is_about_this_machine)}
    assert on_a_cluster == {GETTING_STARTED, *(GUIDES / name for name in SCENES)}


def test_getting_started_leads_to_an_enforced_policy(reader):
    assert '"memory": "2432Mi"' in reader.run("kubectl -n shop get pods -o json")


@pytest.mark.parametrize("page", SCENES)
def test_a_guide_shows_what_its_commands_print(reader, request, page):
    SCENES[page](reader, request)
    for example in examples(GUIDES / page):
        reader.sees(example)
