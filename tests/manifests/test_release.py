"""What a release publishes. The workflows themselves can only be checked here, and not run."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from testbed.install import run
from testbed.tools import tool
from tests.builders import ROOT
from webhook import __version__

IMAGE = "registry.example/team/podshaper"


def make(*arguments):
    done = subprocess.run(["make", "--silent", *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def workflow(name):
    return yaml.load((ROOT / ".github/workflows" / name).read_text(), yaml.BaseLoader)


def test_the_workflows_pass_actionlint():
    workflows = sorted((ROOT / ".github/workflows").iterdir())
    done = subprocess.run([tool("actionlint"), *workflows], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_pushes_and_pull_requests_run_all_checks():
    ci = workflow("ci.yaml")
    assert ci["on"].keys() == {"push", "pull_request"}
    assert ci["jobs"]["test"]["steps"][-1] == {"run": ".ci/run"}


def test_no_test_that_ci_runs_needs_the_history_that_its_checkout_lacks():
    tests = set((ROOT / "tests").rglob("*.py")) - {Path(__file__), *(ROOT / "tests/node").iterdir()}
    from_history = re.compile(r"\breleased_source\(")
    assert [path.name for path in tests if from_history.search(path.read_text())] == []


def test_a_release_pushes_one_image_for_amd64_and_arm64():
    script = "\n".join(step.get("run", "") for step in workflow("release.yaml")["jobs"]["publish"]["steps"])
    (arguments,) = re.findall(r"^make (push.*)", script, re.MULTILINE)
    assert make(*arguments.split(), f"IMAGE={IMAGE}", "ENGINE=echo") == (
        f"buildx build --platform linux/amd64,linux/arm64 --tag {IMAGE}:{__version__} --push .\n"
    )


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_every_pin_has_a_wheel_for_the_image_which_has_no_compiler(machine, tmp_path):
    platforms = [
        f"--platform=manylinux_2_{glibc}_{machine}" for glibc in range(17, 37)
    ]  # Debian 12 has 2.36.
    options = "--no-deps", "--only-binary=:all:", "--python-version=3.11", f"--dest={tmp_path}", *platforms
    command = sys.executable, "-m", "pip", "download", *options, "--requirement=requirements.txt"
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_packaged_chart_names_the_image_that_is_built(tmp_path):
    assert make("image", f"IMAGE={IMAGE}", "ENGINE=echo") == f"build --tag {IMAGE}:{__version__} .\n"
    make("chart", f"IMAGE={IMAGE}", f"DIST={tmp_path}", f"HELM={tool('helm')}")
    (tmp_path / "kubeconfig").touch(mode=0o600)
    package, options = tmp_path / f"podshaper-{__version__}.tgz", "--set=monitoring.rules.enabled=true"
    objects = yaml.safe_load_all(
        run("helm", "template", package, options, kubeconfig=tmp_path / "kubeconfig")
    )
    pods = [each["spec"]["template"]["spec"] for each in objects if each and each["kind"] == "Deployment"]
    assert [pod["containers"][0]["image"] for pod in pods] == [f"{IMAGE}:{__version__}"] * 2
