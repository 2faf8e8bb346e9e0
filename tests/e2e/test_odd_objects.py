"""No single object stops a watch, a list or a command. The cluster is this module's own, as it is spoiled."""

import json
import sys

import pytest

from testbed.controller import is_gated
from testbed.hostile import DEEP, NOT_UTF8, create_with_managed_fields, end_in_the_year_zero
from testbed.process import Process
from testbed.server import ROOT
from testbed.stalling import StallingWebhook
from testbed.waiting import eventually
from webhook.formats import batch, contract
from webhook.kube import paths

POLICY = """
apiVersion: podshaper.io/v1
kind: Policy
rules:
  - name: jvms
    memory: {}
"""
ODD = pytest.mark.parametrize("fields", [DEEP, NOT_UTF8], ids=["deep", "not UTF-8"])
UNREADABLE = "podshaper_watch_unreadable_objects_total"


@pytest.fixture(scope="module")
def control_plane(own_control_plane):
    return own_control_plane


def java_pod(name, *, is_held=False, **metadata):
    container = {"name": "main", "image": "app", "command": ["java", "-Xmx1g", "App"]}
    gates = {"schedulingGates": [{"name": contract.GATE}]} if is_held else {}
    return {"metadata": {"name": name, **metadata}, "spec": {"containers": [container], **gates}}


def spoil(api, namespace, fields):
    """Makes an odd object of every kind that a tenant can make and that podshaper lists."""
    bounds = {"limits": [{"type": "Container", "max": {"memory": "8Gi"}}]}
    for resource, rest in (
        (paths.PODS, java_pod("odd")),
        (paths.LIMIT_RANGES, {"spec": bounds}),
        (paths.RESOURCE_QUOTAS, {}),
        (paths.CONFIG_MAPS, {}),
    ):
        create_with_managed_fields(
            api, resource.path(namespace), {"metadata": {"name": "odd"}} | rest, fields
        )


def is_held(api, namespace, name):
    """This reads the pod as bytes, since `json` cannot read an odd one either."""
    return b'"schedulingGates":' in api.request("GET", paths.PODS.path(namespace, name)).content


@ODD
def test_commands_read_past_fields_that_they_do_not_need(api, command, namespace, fields):
    spoil(api, namespace, fields)
    create_with_managed_fields(api, paths.PODS.path(namespace), java_pod("held", is_held=True), fields)
    report = json.loads(command("audit", "-n", namespace, "-o", "json").stdout)
    assert (report["total"]["pods"], report["skipped"]) == (2, [])
    assert "-Xmx" in command("explain", "-n", namespace, "pod/odd").stdout
    assert command("release-gates", "-n", namespace).stdout == "released 1 pod\n"
    assert not is_held(api, namespace, "held")


def test_a_namespace_whose_webhook_hangs_holds_up_no_other_release(
    api, control_plane, new_namespace, tmp_path
):
    stalled, other = sorted([new_namespace(enabled=False), new_namespace(enabled=False)])
    for namespace in (stalled, other):
        api.create_pod(namespace, java_pod("held", is_held=True))
    with StallingWebhook(api, tmp_path / "certificate", [stalled]) as webhook:
        line = [sys.executable, "-m", "webhook", "release-gates", "--kubeconfig", control_plane.kubeconfig]
        process = Process(line, tmp_path / "output", cwd=ROOT)
        process.wait_until(lambda: not is_held(api, other, "held"), "the other namespace's release")
        eventually(lambda: webhook.stalled, "the stalled namespace's release to hang")
        assert process.popen.poll() is None
    assert process.popen.wait(60) == process.stop() == 0
    assert process.output() == "released 2 pods\n"


@ODD
def test_an_odd_pod_is_shaped_and_released(api, podshaper, namespace, fields):
    create_with_managed_fields(api, paths.PODS.path(namespace), java_pod("held", is_held=True), fields)
    assert contract.MEMORY.encode() in api.request("GET", paths.PODS.path(namespace, "held")).content
    eventually(lambda: not is_held(api, namespace, "held"), "the controller to release it")


@ODD
def test_new_replicas_get_ready_and_the_doctor_works(api, podshaper, serve, command, namespace, fields):
    spoil(api, namespace, fields)
    for resource in (paths.NAMESPACES, paths.NODES):
        create_with_managed_fields(api, resource.path(), {"metadata": {"name": f"odd-{namespace}"}}, fields)
    podshaper.add_controller().stop()
    hook = serve(args=["--read-configmaps"])
    assert set(hook.server.metrics().values(UNREADABLE)) == {0}
    done = command("doctor", "--webhook-configuration", hook.registration.name, check=False)
    assert "was answered under policy" in done.stdout, done.stdout + done.stderr


def test_a_pod_that_becomes_unreadable_is_dropped_counted_and_named(api, podshaper, namespace):
    (controller,) = podshaper.running_controllers

    def pending():
        return controller.metrics().values("podshaper_queue_pods", queue=namespace, state="pending")

    for name in ("spoiled", "sound"):
        api.create_pod(namespace, java_pod(name))
    eventually(lambda: pending() == [2], "both pods to be counted")
    end_in_the_year_zero(api, paths.PODS.path(namespace, "spoiled"))
    eventually(lambda: pending() == [1], "the unreadable pod to be dropped")
    assert controller.metrics().value(UNREADABLE, watch="pods") == 1
    eventually(lambda: f'"object":"{namespace}/spoiled"' in controller.output(), "the log to name it")


def test_a_deeply_nested_reservation_counts_as_none(api, podshaper, namespace):
    annotations = {batch.VOLCANO_GROUP: "podshaper-" + "a" * 20, contract.RESERVATION: '{"a":' + "[" * 2000}
    api.create_pod(namespace, java_pod("held", is_held=True, annotations=annotations))
    eventually(lambda: not is_gated(api.get(paths.PODS.path(namespace, "held"))), "its release")
    (controller,) = podshaper.running_controllers
    eventually(lambda: '"action":"podgroup"' in controller.output(), "an attempt to create its PodGroup")
