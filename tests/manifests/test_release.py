"""What a release publishes. The workflow itself can only be checked here, and not run."""

import subprocess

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


def test_the_workflow_passes_actionlint():
    workflows = sorted((ROOT / ".github/workflows").iterdir())
    done = subprocess.run([tool("actionlint"), *workflows], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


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
