"""The copies of teams' last good policies, which several replicas write."""

from contextlib import closing

import pytest

from webhook.cluster.client import Client
from webhook.cluster.install import Install
from webhook.cluster.teamcopies import find_copy, save_copies, shard_of
from webhook.formats.teams import TeamCopy
from webhook.kube import paths

SHARD = shard_of("a")


@pytest.fixture
def install(control_plane, api):
    with closing(Client.connect(control_plane.kubeconfig)) as client:
        yield Install(client, api.create_namespace(None))


def test_a_replica_that_lags_does_not_undo_a_later_copy(install):
    for revision in (9, 10, 9):
        copy = TeamCopy(1, "uid", revision, {"policy.yaml": b"%d" % revision})
        save_copies(install, SHARD, {"a": copy}, {"a": "uid"})
    assert find_copy(install, "a").entries == {"policy.yaml": b"10"}


def test_a_copy_that_cannot_be_read_stays_as_long_as_its_team(install):
    body = {"metadata": {"name": SHARD}, "binaryData": {"a": "AAAA", "gone": "AAAA"}}
    install.client.create(paths.CONFIG_MAPS.path(install.namespace), body)
    save_copies(install, SHARD, {}, {"a": "uid"})
    assert list(install.config_map(SHARD).entries()) == ["a"]
