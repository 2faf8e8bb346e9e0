"""The real API server stores a write but its reply is lost, or somebody deletes what was stored."""

from contextlib import contextmanager

import pytest

from tests.builders import container
from tests.controller.bench import send_next
from tests.controller.test_duties import LEARNING, event_reasons, killed, stored_digest
from webhook.cluster import ClusterError
from webhook.controller import writes
from webhook.controller.duties import oom, usage
from webhook.formats import contract
from webhook.kube import paths
from webhook.kube.owners import reference


@pytest.fixture
def losing_replies(bench, monkeypatch):
    """Within this context, whatever the bench creates is stored, and then the connection breaks."""
    client = bench.context.install.client
    create = client.create

    def unanswered(*arguments):
        create(*arguments)
        raise ClusterError("connection reset")

    @contextmanager
    def losing():
        with monkeypatch.context() as patched:
            patched.setattr(client, "create", unanswered)
            yield

    return losing


@pytest.mark.parametrize("keeps_the_lease", [True, False])
def test_a_step_is_announced_once_although_the_reply_was_lost(
    api, bench, create, namespace, losing_replies, keeps_the_lease
):
    bench.policy, duty = LEARNING, oom.OomDuty(bench.context)
    killed(create, "a")
    with losing_replies(), pytest.raises(ClusterError):
        duty.reconcile()
    bench.facts = bench.facts.with_digest(stored_digest(bench))
    duty.reconcile() if keeps_the_lease else duty.stand_by()
    send_next(bench.context.writes)
    assert event_reasons(api, namespace) == ["MemoryRaised"]
    bench.run(duty)
    assert event_reasons(api, namespace) == ["MemoryRaised"]


def test_an_event_whose_reply_was_lost_is_not_stored_twice(api, bench, namespace, losing_replies):
    bench.context.events.warn(reference(paths.PODS, namespace, "a"), "Tested", "It is tested.")
    with losing_replies():
        send_next(bench.context.writes)
    bench.clock.elapsed += writes.LONGEST_DELAY
    assert send_next(bench.context.writes)
    assert event_reasons(api, namespace) == ["Tested"]


def test_a_deleted_usage_report_is_written_again(api, bench, create, namespace):
    duty, path = usage.UsageDuty(bench.context), paths.CONFIG_MAPS.path(namespace, contract.USAGE)
    create("a", container(request="1Gi"))

    def after_a_while():
        bench.clock.elapsed += 60
        bench.run(duty)
        return api.get(path)

    first = after_a_while()
    api.delete(path)
    second = after_a_while()
    assert second["data"] == first["data"]
    assert after_a_while() == second  # Its resourceVersion stays, so nobody who watches it is disturbed.
