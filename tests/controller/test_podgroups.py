"""A PodGroup's life, pass by pass, on a real API server that has the resource but no Volcano."""

import pytest

from testbed.controlplane import ControlPlane
from testbed.waiting import eventually
from tests.e2e.test_batch import CRDS, POD_GROUP_CRD
from webhook.controller.duties import podgroups
from webhook.formats import batch, contract
from webhook.kube import paths

GROUP = "podshaper-" + "a" * 20
IN_GROUP = {batch.VOLCANO_GROUP: GROUP}
GROUPS = {"apiGroups": ["scheduling.volcano.sh"], "resources": ["podgroups"]}


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("control-plane")) as plane:
        plane.api.create(CRDS, POD_GROUP_CRD)
        eventually(lambda: plane.api.request("GET", paths.POD_GROUPS.path()).ok, "PodGroups to be served")
        yield plane


@pytest.fixture
def duty(bench):
    return podgroups.PodGroupsDuty(bench.context)


@pytest.fixture
def groups_after_a_pass(api, bench, duty, namespace):
    def run(later=0):
        bench.clock.elapsed += later
        bench.run(duty)
        return [each["metadata"]["name"] for each in api.get(paths.POD_GROUPS.path(namespace))["items"]]

    return run


@pytest.fixture
def driver(create, duty):
    return create("driver", annotations=IN_GROUP, labels={"spark-role": "driver"})


@pytest.fixture
def executor(create, driver):
    owner = {"apiVersion": "v1", "kind": "Pod", "name": "driver", "uid": driver["metadata"]["uid"]}
    labels = {"spark-role": "executor"}
    return lambda name, **spec: create(name, annotations=IN_GROUP, labels=labels, owners=[owner], **spec)


def finished(pod, phase="Failed"):
    return pod | {"status": {"phase": phase}}


@pytest.mark.parametrize("phase", ["Succeeded", "Failed"])
def test_a_group_goes_when_its_driver_finishes_and_no_executor_brings_it_back(
    bench, driver, executor, groups_after_a_pass, phase
):
    executor("left-behind")
    bench.show(finished(executor("ended")))
    assert groups_after_a_pass() == groups_after_a_pass() == [GROUP]
    bench.show(finished(driver, phase))
    assert groups_after_a_pass() == []
    executor("late")
    assert groups_after_a_pass() == groups_after_a_pass(podgroups.RECHECK_SECONDS) == []


def test_a_group_stays_while_another_run_of_the_same_app_uses_it(bench, create, driver, groups_after_a_pass):
    groups_after_a_pass()
    again = create("again", annotations=IN_GROUP, nodeName="a")
    bench.show(finished(driver))
    assert groups_after_a_pass() == [GROUP]
    bench.show(finished(again))
    assert groups_after_a_pass() == []


def test_a_group_whose_driver_finishes_while_it_is_being_created_goes_too(
    bench, duty, driver, groups_after_a_pass, monkeypatch
):
    client = bench.context.install.client
    create = client.create

    def overtaken(*arguments):
        bench.show(finished(driver))
        bench.run(duty)
        return create(*arguments)

    monkeypatch.setattr(client, "create", overtaken)
    assert (groups_after_a_pass(), groups_after_a_pass()) == ([GROUP], [])


def test_a_held_executor_asks_for_no_group(api, bench, driver, executor, groups_after_a_pass):
    bench.show(driver | {"spec": driver["spec"] | {"nodeName": "a"}})
    executor("held", schedulingGates=[{"name": contract.GATE}])
    assert groups_after_a_pass() == []
    executor("released")
    assert groups_after_a_pass() == [GROUP]


@pytest.mark.parametrize("text", ['{"x":' + "[" * 200_000, "7" * 200_000], ids=["deep", "long"])
def test_a_driver_gets_its_group_whatever_its_reservation_holds(create, groups_after_a_pass, text):
    create("driver", annotations=IN_GROUP | {contract.RESERVATION: text})
    assert groups_after_a_pass() == [GROUP]


def test_a_namespace_with_very_many_finished_drivers_pushes_out_only_its_own(
    bench, new_namespace, driver, groups_after_a_pass, monkeypatch
):
    monkeypatch.setattr(podgroups, "MOST_FINISHED", 5)
    groups_after_a_pass()
    bench.show(finished(driver))
    (facts,), busy = bench.facts.namespaces.values(), new_namespace()
    bench.facts.namespaces[busy] = facts
    for number in range(20):
        metadata = {"namespace": busy, "annotations": {batch.VOLCANO_GROUP: f"podshaper-{number:020}"}}
        bench.show(finished(driver) | {"metadata": metadata})
    client, deleted = bench.context.install.client, []
    delete = client.delete
    monkeypatch.setattr(client, "delete", lambda path: deleted.append(path) or delete(path))
    assert (groups_after_a_pass(), len(deleted)) == ([], 5)


class TestWithoutTheRightToDelete:
    @pytest.fixture
    def kubeconfig(self, control_plane, namespace):
        control_plane.grant(namespace, "controller", [GROUPS | {"verbs": ["create"]}])
        return control_plane.service_account_kubeconfig(namespace, "controller")

    def test_it_is_said_once_fails_no_write_and_is_made_up_for_later(
        self, control_plane, bench, namespace, driver, groups_after_a_pass, caplog
    ):
        def results():
            (family,) = bench.context.writes.metrics()
            return [each.value for each in family.samples if each.labels["action"] == "podgroup-delete"]

        eventually(lambda: groups_after_a_pass(1), "the right to create")
        caplog.clear()
        bench.show(finished(driver))
        assert groups_after_a_pass() == groups_after_a_pass(60) == [GROUP]
        assert (len(caplog.records), results()) == (1, [0, 0])
        assert "grant delete on podgroups" in caplog.text

        control_plane.grant(namespace, "controller", [GROUPS | {"verbs": ["delete"]}])
        eventually(lambda: not groups_after_a_pass(podgroups.FORBIDDEN_SECONDS), "the right to delete")
        assert results() == [1, 0]
