"""The docs' own lines, run by a shell in a copy of the clone: none may undo a user's policy or image."""

import os
import re
import shutil
import subprocess

import pytest

from testbed.controlplane import ControlPlane
from testbed.install import Install
from testbed.tools import tool
from tests.builders import ROOT
from tests.manual import GETTING_STARTED, PAGES, blocks
from webhook import __version__
from webhook.formats import contract

IMAGE = f"registry.example/podshaper:{__version__}"
AUDIT = (ROOT / "policies" / "audit.yaml").read_text()
# These need a registry, a kubelet or the installed command, or they remove the install.
LEFT_OUT = re.compile(
    r"^(?:make |podshaper |kubectl delete |helm uninstall ).*|.* rollout status .*", re.MULTILINE
)


def documented(pattern, pages=PAGES):
    """Returns the blocks of commands that have this pattern."""
    return [LEFT_OUT.sub("", text) for _, text in blocks("sh", pages) if re.search(pattern, text)]


@pytest.fixture
def install(tmp_path):
    with ControlPlane(tmp_path / "plane") as plane, Install(plane) as install:
        yield install


@pytest.fixture
def shell(install, tmp_path):
    for name in ("manifests", "policies", "certs"):
        shutil.copytree(ROOT / name, tmp_path / name, symlinks=True)
    (tmp_path / "ca.crt").write_text("any")
    path = os.pathsep.join([str(tool("kubectl").parent), str(tool("helm").parent), os.environ["PATH"]])
    env = {"PATH": path, "HOME": str(tmp_path), "KUBECONFIG": str(install.plane.kubeconfig)}

    def run(script):
        done = subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, script + done.stderr

    return run


def state(install):
    deployments = install.api.get(f"/apis/apps/v1/namespaces/{install.namespace}/deployments")["items"]
    images = [each["spec"]["template"]["spec"]["containers"][0]["image"] for each in deployments]
    return install.api.get(install.policy)["data"][contract.POLICY_KEY], images


def may_evict(install):
    return "pods/eviction" in install.kubectl("get", "clusterrole", contract.CONTROLLER, "-o", "json")


def test_each_later_kustomize_command_keeps_policy_and_image(install, shell, tmp_path):
    applies = r"kubectl (apply -k|kustomize) "
    later = documented(applies, [page for page in PAGES if page != GETTING_STARTED])
    install.kubectl("create", "namespace", "shop")
    shell(documented(applies, [GETTING_STARTED])[0])
    install.route()
    install.webhook.start()
    install.wait_until_live()

    mine = AUDIT.replace("size-jvms", "mine")
    (tmp_path / "my-cluster" / "policy.yaml").write_text(mine)
    for script in later:
        shell(script)
        assert state(install) == (mine, [IMAGE] * 2), script
    assert may_evict(install)
    for name in (
        "controller",
        "no-patch-pods",
        "measure",
        "team-policies",
        "delete-podgroups",
        "read-configmaps",
    ):
        shell(later[0].replace("repair", name))
    assert state(install) == (mine, [IMAGE] * 2)


def test_each_helm_upgrade_keeps_policy_and_image(install, shell):
    shell(*documented("helm install"))
    upgrades = documented("helm upgrade")
    assert len(upgrades) >= 4
    for script in upgrades:
        shell(script)
        assert state(install) == (AUDIT, [IMAGE] * 2), script
    assert may_evict(install)


def test_a_release_with_no_policy_of_its_own_keeps_one_that_was_edited_in_the_cluster(install, shell):
    shell(documented("helm install")[0].partition("--set-file")[0])
    install.api.patch(install.policy, {"data": {contract.POLICY_KEY: AUDIT}})
    shell(documented("helm upgrade")[0])
    assert state(install) == (AUDIT, [IMAGE] * 2)
