"""What the controller's own token may do to pods, with the shipped rights and admission policies."""

import pytest

from testbed.api import Api
from testbed.controller import pod_path
from testbed.install import Install
from testbed.registration import OPT_IN
from testbed.waiting import eventually
from tests.builders import container, pod
from webhook.formats import contract

OURS, THEIRS = {"name": contract.GATE}, {"name": "example.com/queue"}
RELEASE = {"spec": {"schedulingGates": [OURS | {"$patch": "delete"}]}}
IMAGE = {"spec": {"containers": [{"name": "main", "image": "other"}]}}
SPOT = {"key": "spot", "operator": "Exists"}


@pytest.fixture(scope="module")
def control_plane(own_control_plane):
    return own_control_plane


@pytest.fixture(scope="module")
def controller(control_plane):
    """Sends requests as the controller of a release that has every right to change pods."""
    api = control_plane.api
    with Install(control_plane) as install:
        install.chart("--set=controller.enabled=true", "--set=controller.repair=true")
        install.kubectl("delete", "mutatingwebhookconfiguration", contract.WEBHOOK_CONFIGURATION)
        api.patch("/api/v1/namespaces/kube-system", {"metadata": {"labels": OPT_IN}})
        account = f"/api/v1/namespaces/{contract.NAMESPACE}/serviceaccounts/{contract.CONTROLLER}"
        token = api.create(f"{account}/token", {"spec": {}})["status"]["token"]
        as_controller, target = Api(control_plane.url, control_plane.ca, token), create(api, "default")
        attempts = (patch, IMAGE), (resize, {"requests": {"memory": "1Gi"}}), (evict, None)
        eventually(
            lambda: all("podshaper may" in send(as_controller, target, body) for send, body in attempts)
        )
        yield as_controller
        as_controller.close()


def create(api, namespace, annotations=None, **spec):
    resources = {"requests": {"memory": "1Gi", "cpu": "1"}, "limits": {"memory": "2Gi"}}
    metadata = {"generateName": "p-", "labels": {"a": "b"}, "annotations": annotations}
    return api.create_pod(namespace, pod(container(resources=resources), **spec) | {"metadata": metadata})


def refusal(response):
    """Returns why an admission policy refused a request, or nothing if it passed."""
    assert response.ok or response.status_code == 403, response.text
    return "" if response.ok else response.json()["message"]


def patch(api, stored, body, subresource=""):
    headers = {"Content-Type": "application/strategic-merge-patch+json"}
    path = pod_path(stored) + subresource
    return refusal(api.request("PATCH", path, body, headers=headers, params={"dryRun": "All"}))


def resize(api, stored, resources):
    return patch(api, stored, {"spec": {"containers": [{"name": "main", "resources": resources}]}}, "/resize")


def evict(api, stored, _=None):
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": stored["metadata"]["name"]}}
    return refusal(api.request("POST", f"{pod_path(stored)}/eviction", body, params={"dryRun": "All"}))


def tolerate(api, stored, toleration=SPOT):
    return patch(api, stored, {"spec": {"tolerations": [*stored["spec"]["tolerations"], toleration]}})


def test_it_may_do_its_own_work_in_an_opted_in_namespace(api, controller, namespace):
    stored = create(api, namespace, schedulingGates=[OURS, THEIRS])
    larger = {"requests": {"memory": "3Gi"}, "limits": {"memory": "3Gi"}}
    done = (
        patch(controller, stored, RELEASE),
        tolerate(controller, stored),
        resize(controller, stored, larger),
    )
    assert (*done, evict(controller, stored)) == ("",) * 4


@pytest.mark.parametrize(
    "body",
    [
        IMAGE,
        {"metadata": {"labels": {"a": None}}},
        {"metadata": {"annotations": {"a": "b"}}},
        {"metadata": {"finalizers": ["example.com/keep"]}},
        {"spec": {"activeDeadlineSeconds": 1}},
        {"spec": {"nodeSelector": {"a": "b"}}},
        {"spec": {"schedulingGates": [THEIRS | {"$patch": "delete"}]}},
        {"spec": RELEASE["spec"] | IMAGE["spec"]},
    ],
)
def test_it_may_change_no_other_field(api, controller, namespace, body):
    assert "podshaper may" in patch(controller, create(api, namespace, schedulingGates=[OURS, THEIRS]), body)


def test_it_may_add_no_toleration_for_every_taint_nor_one_to_a_pod_that_has_a_node(
    api, controller, namespace
):
    assert "name a taint" in tolerate(controller, create(api, namespace), {"operator": "Exists"})
    assert "no node" in tolerate(controller, create(api, namespace, nodeName="a"))


@pytest.mark.parametrize(
    "resources", [{"requests": {"memory": "1Mi"}}, {"requests": {"cpu": "2"}}, {"limits": {"cpu": "1"}}]
)
def test_a_resize_may_only_raise_memory(api, controller, namespace, resources):
    assert "only raise" in resize(controller, create(api, namespace), resources)


@pytest.mark.parametrize("namespace", ["kube-system", contract.NAMESPACE])
def test_it_may_touch_no_system_pod(api, controller, namespace):
    stored = create(api, namespace, {contract.TIERS: "{}"}, schedulingGates=[OURS])
    larger = {"limits": {"memory": "3Gi"}}
    tried = (
        patch(controller, stored, RELEASE),
        tolerate(controller, stored),
        resize(controller, stored, larger),
    )
    assert ["opted in" in each for each in (*tried, evict(controller, stored))] == [True] * 4


def test_after_an_opt_out_it_may_only_let_waiting_pods_go(api, controller, new_namespace):
    namespace = new_namespace(enabled=False)
    held, tiered = (
        create(api, namespace, schedulingGates=[OURS]),
        create(api, namespace, {contract.TIERS: "{}"}),
    )
    assert (patch(controller, held, RELEASE), tolerate(controller, tiered)) == ("", "")
    tried = tolerate(controller, held), tolerate(controller, create(api, namespace)), evict(controller, held)
    assert ["opted in" in each for each in tried] == [True] * 3
    assert "podshaper may" in patch(controller, held, IMAGE)
