"""The digest and its pages are several objects, and no order of writes or deletions loses a record."""

from contextlib import closing

import pytest
from msgspec.structs import replace

from tests.cli.running import run
from webhook.cluster.client import Client
from webhook.cluster.digest import DigestEditor
from webhook.cluster.install import Install
from webhook.formats.history import PAGES, HistoryEntry, OomRecord, OwnerSize
from webhook.kube import paths

RECORD = OomRecord(OwnerSize(2048), 2432, 2048)
HISTORY = tuple(HistoryEntry("jobs", f"Job/{number}", "main", RECORD, 1, 1, 1) for number in range(2000))


@pytest.fixture
def editor(control_plane, namespace):
    """Returns a function that makes an editor of a digest which has two pages."""
    with closing(Client.connect(control_plane.kubeconfig)) as client:
        DigestEditor(client, namespace).edit(lambda digest: replace(digest, history=HISTORY))
        yield lambda: DigestEditor(client, namespace)


def test_a_new_leader_puts_back_a_page_that_it_has_only_watched(api, namespace, editor):
    heir = editor()
    heir.last_good = editor().read()
    api.request("DELETE", paths.CONFIG_MAPS.path(namespace, PAGES[0])).raise_for_status()
    heir.edit(lambda digest: digest)
    assert set(editor().read().history) == set(HISTORY)


def test_forget_succeeds_though_the_digest_changes_after_its_page_is_written(
    control_plane, namespace, editor, monkeypatch
):
    write_page, rival = DigestEditor._write_page, editor()

    def interrupted(self, *arguments):
        version = write_page(self, *arguments)
        monkeypatch.setattr(DigestEditor, "_write_page", write_page)
        rival.edit(lambda digest: replace(digest, leader="another"))
        return version

    monkeypatch.setattr(DigestEditor, "_write_page", interrupted)
    monkeypatch.setattr(Install, "find_or_assume", lambda client: Install(client, namespace))
    result = run("oom", "forget", "-n", "jobs", "Job/1999", "--kubeconfig", str(control_plane.kubeconfig))
    assert (result.exit_code, result.output) == (0, "forgot container main of Job/1999 in jobs\n")
    assert [each.workload for each in editor().read().history if not each.record] == ["Job/1999"]
