"""Heaps in ConfigMaps, through a real API server and the real Deployment controller."""

import json

import pytest

from testbed.pods import memory_of
from testbed.waiting import eventually
from tests.builders import container
from webhook.kube import paths

FLAG = ["--read-configmaps"]
MAIN = container(image="example/shop", limit="512Mi", envFrom=[{"configMapRef": {"name": "settings"}}])


@pytest.fixture(scope="module")
def control_plane(own_control_plane):
    own_control_plane.start_controller_manager()
    return own_control_plane


@pytest.fixture
def settings(api, namespace):
    data = {"JAVA_OPTS": "-Xmx1g -Dpassword=hunter2"}
    api.create(paths.CONFIG_MAPS.path(namespace), {"metadata": {"name": "settings"}, "data": data})
    return paths.CONFIG_MAPS.path(namespace, "settings")


def pod(main):
    return {"metadata": {"name": "probe"}, "spec": {"containers": [main]}}


def size_of_a_new_pod(api, namespace):
    return memory_of(api.create_pod(namespace, pod(MAIN), dry_run=True))[1]


def test_a_deployment_is_sized_by_its_config_map_and_again_after_an_edit(api, namespace, settings, serve):
    webhook = serve(args=[*FLAG, "--log-level=debug"])
    labels, deployments = {"app": "shop"}, f"/apis/apps/v1/namespaces/{namespace}/deployments"
    template = {"metadata": {"labels": labels}, "spec": {"containers": [MAIN]}}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    api.create(deployments, {"metadata": {"name": "shop"}, "spec": spec})
    (first,) = eventually(lambda: api.pods(namespace))
    assert memory_of(first) == ("1408Mi", "1408Mi")

    api.patch(settings, {"data": {"JAVA_OPTS": "-Xmx2g -Dpassword=hunter2"}})
    eventually(lambda: size_of_a_new_pod(api, namespace) == "2432Mi")
    api.patch(f"{deployments}/shop", {"spec": {"replicas": 2}})
    eventually(lambda: len(api.pods(namespace)) == 2)
    assert sorted(memory_of(each)[1] for each in api.pods(namespace)) == ["1408Mi", "2432Mi"]

    api.delete(settings)
    eventually(lambda: size_of_a_new_pod(api, namespace) == "512Mi")
    assert "hunter2" not in webhook.server.output()


@pytest.mark.usefixtures("settings")
def test_without_the_flag_no_config_map_is_read(api, namespace, serve):
    serve(failure_policy="Fail")
    assert size_of_a_new_pod(api, namespace) == "512Mi"


@pytest.mark.usefixtures("settings")
def test_without_the_right_to_list_them_the_webhook_serves_and_says_so(control_plane, api, namespace, serve):
    resources = ["namespaces", "limitranges", "resourcequotas", "runtimeclasses"]
    rule = {"apiGroups": ["", "node.k8s.io"], "resources": resources, "verbs": ["list", "watch"]}
    control_plane.grant(namespace, "podshaper", [rule])
    webhook = serve(args=FLAG, kubeconfig=control_plane.service_account_kubeconfig(namespace, "podshaper"))
    assert memory_of(api.create_pod(namespace, pod(container(heap="1g")), dry_run=True))[1] == "2432Mi"
    eventually(lambda: '"watch":"configmaps"' in webhook.server.output().replace(" ", ""))


@pytest.mark.usefixtures("settings")
def test_audit_and_explain_read_the_clusters_config_maps(api, namespace, command):
    name = api.create_pod(namespace, pod(MAIN))["metadata"]["name"]
    (finding,) = json.loads(command("audit", "-n", namespace, "-o", "json").stdout)["findings"]
    assert (finding["risk"], finding["heap"]) == ("critical", 1 << 30)
    (explanation,) = json.loads(command("explain", "-n", namespace, f"pod/{name}", "-o", "json").stdout)
    assert [each["heap"] for each in explanation["jvms"]] == [1 << 30]
    assert "configmap" in [note["reason"] for note in explanation["notes"]]
