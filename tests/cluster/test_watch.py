import logging
import threading
from contextlib import ExitStack
from unittest.mock import Mock

import msgspec
import pytest
from msgspec import Struct

from testbed.waiting import eventually
from webhook.cluster import watch as watch_module
from webhook.cluster.watch import Watch


class Data(Struct):
    value: str


class ConfigMap(Struct):
    data: Data


class Mirror:
    def __init__(self):
        self.values = {}
        self.lists = 0

    def replace(self, items):
        self.lists += 1
        self.values = {key.name: item.data.value for key, item in items.items()}

    def put(self, key, item):
        self.values[key.name] = item.data.value

    def delete(self, key):
        self.values.pop(key.name, None)

    def reaches(self, **values):
        return eventually(lambda: self.values == values, f"the mirror to hold {values}")


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(watch_module, "LONGEST_DELAY", 0.2)


@pytest.fixture
def mirror():
    return Mirror()


@pytest.fixture
def follow(configmaps, mirror):
    with ExitStack() as cleanup:

        def start(client, **options):
            watch = Watch(client, configmaps, ConfigMap, mirror, **options)
            watch.start()
            cleanup.callback(watch.stop)
            return watch

        yield start


@pytest.fixture
def put(api, configmaps):
    def write(name, value):
        body = {"metadata": {"name": name}, "data": {"value": value}}
        if api.request("POST", configmaps, body).status_code == 409:
            api.patch(f"{configmaps}/{name}", body)

    return write


def wait_for_list(watch):
    eventually(lambda: watch.synced, "the first list", timeout=30)


def is_open(watch):
    return eventually(lambda: watch.staleness() == 0, "the watch to be open")


def logged(caplog, words):
    return [record for record in caplog.records if words in record.getMessage()]


def test_changes_follow_the_first_list(api, client, configmaps, follow, mirror, put):
    put("a", "1")
    put("b", "1")
    wait_for_list(follow(client))
    assert mirror.values == {"a": "1", "b": "1"}
    put("a", "2")
    put("large", "x" * 500_000)
    api.delete(f"{configmaps}/b")
    assert mirror.reaches(a="2", large="x" * 500_000)
    assert mirror.lists == 1


def test_a_watch_lists_again_when_asked_and_takes_that_for_no_failure(client, follow, mirror, put, caplog):
    watch = follow(client)
    is_open(watch)
    watch.relist()
    eventually(lambda: mirror.lists == 2, "a second list", timeout=20)
    put("a", "1")
    assert mirror.reaches(a="1")
    assert (mirror.lists, logged(caplog, "watch failed")) == (2, [])


def test_a_watch_that_times_out_resumes_without_a_list(client, follow, mirror, put, monkeypatch):
    versions = []
    stream = client.stream

    def recording(path, params, **options):
        versions.append(params["resourceVersion"])
        return stream(path, params, **options)

    monkeypatch.setattr(client, "stream", recording)
    assert is_open(follow(client, watch_seconds=1))
    put("a", "1")
    eventually(lambda: versions[-1] != versions[0], "a watch from a later version")
    put("b", "1")
    assert mirror.reaches(a="1", b="1")
    assert mirror.lists == 1


def test_an_unreadable_object_is_left_out(api, client, configmaps, follow, mirror, put, caplog):
    api.create(configmaps, {"metadata": {"name": "listed"}})
    put("spoiled", "1")
    wait_for_list(follow(client))
    api.patch(f"{configmaps}/spoiled", {"data": None})
    put("good", "1")
    assert mirror.reaches(good="1")
    names = [record.fields["object"].split("/")[1] for record in logged(caplog, "unreadable")]
    assert names == ["listed", "spoiled"]


def test_a_sink_that_raises_is_given_a_fresh_list(client, follow, mirror, put, caplog):
    mirror.put = lambda *_: 1 / 0
    wait_for_list(follow(client))
    put("a", "1")
    assert mirror.reaches(a="1")
    assert "ZeroDivisionError" in logged(caplog, "watch failed")[0].fields["error"]


def test_a_silently_dead_connection_is_replaced(proxied_client, proxy, follow, mirror, put, caplog):
    assert is_open(follow(proxied_client, watch_seconds=2))
    proxy.freeze()
    put("a", "1")
    assert mirror.reaches(a="1")
    assert "timed out" in logged(caplog, "watch failed")[0].fields["error"]


def test_an_outage_shows_until_it_is_over(proxied_client, proxy, follow, mirror, put):
    watch = follow(proxied_client)
    assert is_open(watch)
    proxy.cut()
    eventually(lambda: "cannot reach" in (watch.last_error or ""), "a new connection to fail")
    assert watch.synced
    assert watch.staleness() > 0
    put("a", "1")
    proxy.mend()
    assert mirror.reaches(a="1")
    assert (watch.last_error, watch.staleness()) == (None, 0)


def test_a_version_that_expired_in_a_restart_leads_to_a_new_list(
    control_plane, proxied_client, proxy, configmaps, follow, mirror, put, caplog
):
    caplog.set_level(logging.INFO)
    put("deleted", "1")
    assert is_open(follow(proxied_client))
    proxy.cut()
    control_plane.api.delete(f"{configmaps}/deleted")
    put("missed", "1")
    control_plane.restart_apiserver()  # its history starts afresh
    proxy.mend()
    assert mirror.reaches(missed="1")
    assert logged(caplog, "watch expired")
    put("later", "1")
    assert mirror.reaches(missed="1", later="1")


def test_a_missing_permission_is_logged_once_and_may_be_granted_later(
    connect, control_plane, namespace, follow, mirror, put, caplog, monkeypatch
):
    put("a", "1")
    client = connect(control_plane.service_account_kubeconfig(namespace, "reader"))
    monkeypatch.setattr(client, "pages", lists := Mock(wraps=client.pages))
    watch = follow(client)
    assert 'cannot list resource "configmaps"' in eventually(lambda: watch.last_error)
    eventually(lambda: lists.call_count > 3, "several more attempts")
    assert not watch.synced
    rule = {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list", "watch"]}
    control_plane.grant(namespace, "reader", [rule])
    assert mirror.reaches(a="1")
    assert len(logged(caplog, "watch forbidden")) == 1


def test_stopping_ends_the_thread_quietly(client, follow, caplog):
    before = set(threading.enumerate())
    watch = follow(client)
    assert is_open(watch)
    watch.stop()
    eventually(lambda: set(threading.enumerate()) <= before, "the thread to end", timeout=20)
    assert not logged(caplog, "watch failed")


def test_an_object_that_cannot_be_reduced_is_left_out_and_counted(client, follow, mirror, put):
    put("listed", "0")
    put("spoiled", "1")
    watch = follow(client, keep=lambda item: 1 / int(item.data.value) and item)
    assert mirror.reaches(spoiled="1")
    put("spoiled", "0")
    put("good", "1")
    assert mirror.reaches(good="1")
    assert (watch.unreadable, mirror.lists) == (2, 1)


def test_a_restore_of_etcd_leads_to_a_new_list(control_plane, client, follow, mirror, put, caplog):
    put("kept", "1")
    backup = control_plane.back_up_etcd()
    assert is_open(follow(client))
    for number in range(200):  # The restored revision must stay behind the watch's.
        put("lost", str(number))
    assert mirror.reaches(kept="1", lost="199")
    control_plane.restore_etcd(backup)
    put("later", "1")
    assert mirror.reaches(kept="1", later="1")
    assert logged(caplog, "gone back")


def test_a_restore_is_noticed_even_if_the_revision_has_caught_up(
    control_plane, proxied_client, proxy, follow, mirror, put
):
    put("kept", "1")
    backup = control_plane.back_up_etcd()
    assert is_open(follow(proxied_client, watch_seconds=2))
    for number in range(50):
        put("lost", str(number))
    assert mirror.reaches(kept="1", lost="49")
    proxy.cut()
    control_plane.restore_etcd(backup)
    put("missed", "1")
    for number in range(100):
        put("later", str(number))
    proxy.mend()
    assert mirror.reaches(kept="1", missed="1", later="99")


def test_objects_are_delivered_again_but_none_over_a_later_version_or_after_its_deletion():
    def item(name, version, value):
        metadata = {"namespace": "a", "name": name, "resourceVersion": str(version)}
        return msgspec.Raw(msgspec.json.encode({"metadata": metadata, "data": {"value": value}}))

    def pages(*_, **__):
        """The watch moves on between the taking of the list and its reading."""
        watch._apply(watch_module._Event("MODIFIED", item("changed", 11, "new")))
        watch._apply(watch_module._Event("DELETED", item("gone", 12, "old")))
        listed = ("same", 5, "old"), ("changed", 6, "old"), ("gone", 7, "old"), ("ahead", 13, "new")
        yield Mock(items=[item(*each) for each in listed])

    mirror = Mirror()
    watch = Watch(Mock(pages=pages), "all", ConfigMap, mirror)
    watch._version = "10"
    assert (watch.redeliver("one"), mirror.values) == (True, {"same": "old", "changed": "new"})
