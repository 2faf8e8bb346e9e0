"""Each duty by itself, pass by pass and on a clock that is moved by hand, against a real API server."""

import json
from dataclasses import replace
from unittest.mock import Mock

import pytest

from testbed.controller import is_gated, pod_path
from tests.builders import container, policy
from webhook.cluster import ClusterError
from webhook.controller.duties import digest, gates, oom, podgroups, usage
from webhook.formats import contract
from webhook.formats.usage import read_usage
from webhook.kube import paths
from webhook.kube.nodes import NodePool, NodeRecord
from webhook.kube.paths import Key

GIB = 1 << 30
LEARNING = policy({"memory": {"max": "64Gi", "oom": {"forgetAfter": "1000s"}}})


def stored_digest(bench):
    return bench.context.install.read_digest()


def event_reasons(api, namespace):
    return [event["reason"] for event in api.get(paths.EVENTS.path(namespace))["items"]]


def test_the_digest_follows_the_nodes_less_their_daemon_pods(bench, create):
    duty = digest.DigestDuty(bench.context)
    bench.context.records.nodes.put(Key("", "a"), NodeRecord(NodePool(8 * GIB, 4000), ""))
    bench.run(duty)
    assert (stored_digest(bench).leader, stored_digest(bench).nodes.pools) == (
        "us",
        (NodePool(8 * GIB, 4000),),
    )
    create("agent", container(request="1Gi"), owner="DaemonSet", nodeName="a")
    bench.run(duty)
    assert stored_digest(bench).nodes.pools == (NodePool(7 * GIB, 4000),)


def test_the_digest_tells_the_webhook_if_the_controller_may_not_patch_pods(bench):
    told = []
    for may_patch in (False, True):
        bench.run(digest.DigestDuty(replace(bench.context, may_patch_pods=may_patch)))
        told.append(stored_digest(bench).can_release)
    assert told == [False, True]


def test_a_deleted_digest_is_put_back_at_the_next_reread(api, bench, namespace):
    duty = digest.DigestDuty(bench.context)
    bench.run(duty)
    api.delete(paths.CONFIG_MAPS.path(namespace, contract.DIGEST))
    bench.run(duty)
    assert stored_digest(bench) is None
    bench.clock.elapsed += digest.REREAD_SECONDS
    bench.run(duty)
    assert stored_digest(bench).leader == "us"


def test_a_digest_of_a_later_release_is_never_overwritten_and_is_reported_once(api, bench, namespace):
    data = {"digest.json": json.dumps({"version": 2})}
    api.create(paths.CONFIG_MAPS.path(namespace), {"metadata": {"name": contract.DIGEST}, "data": data})
    duty = digest.DigestDuty(bench.context)
    for _ in range(3):
        bench.run(duty)
        bench.clock.elapsed += digest.REREAD_SECONDS
    assert api.get(paths.CONFIG_MAPS.path(namespace, contract.DIGEST))["data"] == data
    assert event_reasons(api, namespace) == ["DigestRefused"]


def killed(create, name):
    ended = {"name": "main", "state": {"terminated": {"reason": "OOMKilled", "exitCode": 137}}}
    status = {"phase": "Failed", "containerStatuses": [ended]}
    return create(
        name, container(heap="4g", limit="4505Mi"), status=status, annotations={contract.WORKLOAD: "w"}
    )


def test_like_kills_make_one_record_and_one_event(api, bench, create, namespace):
    bench.policy, duty = LEARNING, oom.OomDuty(bench.context)
    for name in ("a", "b"):
        killed(create, name)
        bench.run(duty)
    (entry,) = stored_digest(bench).history
    assert (entry.key, entry.record.killed) == ((namespace, "named/w", "main"), 4505)
    assert event_reasons(api, namespace) == ["MemoryRaised"]


def test_a_record_lapses_once_its_workload_has_had_no_pod_for_long_enough(bench, create):
    bench.policy, duty = LEARNING, oom.OomDuty(bench.context)
    killed(create, "a")
    bench.run(duty)
    kept = []
    for seconds in (1000, 101):
        bench.clock.elapsed += seconds
        bench.run(duty)
        kept.append(len(stored_digest(bench).history))
    assert kept == [1, 0]


def test_a_short_lived_pod_keeps_its_record_although_a_sweep_fails(bench, create, monkeypatch):
    bench.policy, duty = LEARNING, oom.OomDuty(bench.context)
    killed(create, "a")
    bench.run(duty)
    bench.facts = bench.facts.with_digest(stored_digest(bench))
    bench.clock.elapsed += 1000
    brief = create("b", container(heap="4g", limit="4505Mi"), annotations={contract.WORKLOAD: "w"})
    bench.show(brief | {"status": {"phase": "Succeeded"}})
    with monkeypatch.context() as patched:
        patched.setattr(bench.context.digest, "edit", Mock(side_effect=ClusterError("down")))
        with pytest.raises(ClusterError):
            bench.run(duty)
    for seconds in (1, 101):
        bench.clock.elapsed += seconds
        bench.run(duty)
    assert len(stored_digest(bench).history) == 1


def test_a_held_executor_is_released_when_another_ends(api, bench, create, namespace, monkeypatch):
    bench.policy, duty = policy({"batch": {"maxExecutors": 1}}), gates.GatesDuty(bench.context)

    def executor(number, **spec):
        labels = {"spark-role": "executor", "spark-app-selector": "app", "spark-exec-id": str(number)}
        return create(f"exec-{number}", labels=labels, **spec)

    executor(1)
    held = [executor(number, schedulingGates=[{"name": contract.GATE}]) for number in (2, 3)]

    def gated_after_a_pass(staleness=0):
        monkeypatch.setattr(bench.context.records, "staleness", lambda: staleness)
        bench.run(duty)
        return [is_gated(api.get(pod_path(each))) for each in held]

    assert gated_after_a_pass() == [True, True]
    bench.context.records.pods.delete(Key(namespace, "exec-1"))
    assert gated_after_a_pass(staleness=5) == [True, True]
    assert gated_after_a_pass() == gated_after_a_pass() == [False, True]


def test_a_pod_group_that_cannot_be_created_is_tried_again_after_a_back_off(bench, create, caplog):
    """This API server has no Volcano, so each attempt is refused."""
    duty = podgroups.PodGroupsDuty(bench.context)
    create("driver", annotations={"scheduling.k8s.io/group-name": "podshaper-" + "a" * 20})
    create("theirs", annotations={"scheduling.k8s.io/group-name": "another"})
    attempts = []
    for seconds in (0, 0, 1):
        bench.clock.elapsed += seconds
        bench.run(duty)
        attempts.append([record.fields["object"].partition("/")[2] for record in caplog.records])
    ours = "podshaper-" + "a" * 20
    assert attempts == [[ours], [ours], [ours, ours]]


def test_usage_is_written_when_it_changes_and_after_standing_by(api, bench, create, namespace):
    duty, install = usage.UsageDuty(bench.context), bench.context.install
    create("a", container(request="1Gi"))
    bench.run(duty)
    assert read_usage(install.config_map(contract.USAGE)).queues[0].total.memory == GIB
    api.patch(paths.CONFIG_MAPS.path(namespace, contract.USAGE), {"data": {"usage.json": '{"version": 1}'}})
    duty.stand_by()
    bench.run(duty)
    assert read_usage(install.config_map(contract.USAGE)).queues[0].total.memory == GIB
