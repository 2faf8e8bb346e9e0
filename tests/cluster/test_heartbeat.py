"""The controller counts as live while its Lease is being renewed, whatever the clocks say."""

import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from testbed.waiting import eventually
from webhook.cluster.facts import FactsWatcher
from webhook.cluster.install import Install
from webhook.formats import contract
from webhook.formats.digest import VERSION, Digest, write_digest
from webhook.kube import paths

SKEWS = pytest.mark.parametrize("skew", [-12, 3600])


@pytest.fixture
def renew(api, client, namespace):
    """Renews the Lease once, as a leader whose clock is `skew` seconds ahead of ours."""
    digest = {"metadata": {"name": contract.DIGEST}, "data": write_digest(Digest(VERSION, "leader"))}
    api.create(paths.CONFIG_MAPS.path(namespace), digest)
    api.create(paths.LEASES.path(namespace), {"metadata": {"name": contract.LEASE}})

    def write(skew):
        now = (datetime.now(UTC) + timedelta(seconds=skew)).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": "leader", "leaseDurationSeconds": 4, "renewTime": now}
        api.patch(paths.LEASES.path(namespace, contract.LEASE), {"spec": spec})

    return write


@contextmanager
def renewing(renew, skew):
    stopped = threading.Event()

    def loop():
        while not stopped.wait(0.2):
            renew(skew)

    renew(skew)
    (thread := threading.Thread(target=loop)).start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


@pytest.fixture
def watcher(client, namespace):
    watcher = FactsWatcher(client, namespace)
    yield watcher
    for watch in watcher.watches:
        watch.stop()


@SKEWS
def test_the_webhook_goes_by_the_renewals_that_it_sees(watcher, renew, skew):
    renew(skew)
    for watch in watcher.watches:
        watch.start()
    eventually(lambda: all(watch.synced for watch in watcher.published), "the first lists", timeout=60)
    assert not watcher.facts.controller_is_live
    with renewing(renew, skew):
        eventually(lambda: watcher.facts.controller_is_live, "the controller to count as live", timeout=20)
    eventually(lambda: not watcher.facts.controller_is_live, "the Lease to run out")


@SKEWS
def test_a_command_waits_for_a_renewal_if_the_clocks_disagree(client, namespace, renew, skew):
    with renewing(renew, skew):
        assert Install(client, namespace).live_leader() == "leader"
    assert Install(client, namespace).live_leader() is None
