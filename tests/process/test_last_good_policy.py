"""The copy of the last good policy is saved in the end, even if the first attempts fail."""

from types import SimpleNamespace

from testbed.server import Server
from testbed.throttle import Throttle
from testbed.waiting import eventually
from tests.builders import policy_text
from webhook.formats import contract
from webhook.kube import paths
from webhook.process.policy import open_policy_source
from webhook.process.settings import ProcessSettings


def test_a_failed_save_is_tried_again_even_after_a_broken_edit(api, control_plane, namespace, tmp_path):
    good = {contract.POLICY_KEY: policy_text({"memory": {}})}
    api.create(paths.CONFIG_MAPS.path(namespace), {"metadata": {"name": "policy"}, "data": good})
    with Throttle(control_plane) as throttle:
        throttle.refuse(lambda request: request.method == "PUT", times=1000)
        args = ["--policy-configmap", "policy"]
        with Server(tmp_path, kubeconfig=throttle.kubeconfig, namespace=namespace, args=args) as server:
            eventually(lambda: "cannot save the last good policy" in server.output(), "a failed save")
            api.patch(paths.CONFIG_MAPS.path(namespace, "policy"), {"data": {contract.POLICY_KEY: "["}})
            eventually(lambda: server.metrics().value("podshaper_policy_broken"), "the broken edit")
            throttle.refuse(times=0)
            copy = paths.CONFIG_MAPS.path(namespace, "policy-last-good")
            eventually(lambda: api.request("GET", copy).ok, "the copy", timeout=30)
    assert api.get(copy)["data"] == good


def test_a_failed_save_to_disk_is_tried_again(tmp_path):
    (file := tmp_path / "policy.yaml").write_text(policy_text({"memory": {}}))
    settings = ProcessSettings(
        policy=(file,), policy_configmap=None, kubeconfig=None, namespace="", host="", log_level="info"
    )
    source, steps = open_policy_source(settings, None, scratch := tmp_path / "absent"), []
    source.start(SimpleNamespace(repeat=lambda name, step, seconds: steps.append(step)))
    (poll,) = steps
    file.write_text(edited := policy_text())
    poll(), poll()
    scratch.mkdir()
    poll()
    assert edited.encode() in (scratch / "last-good-policy").read_bytes()
