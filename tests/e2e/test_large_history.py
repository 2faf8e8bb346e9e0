"""Nothing that was learned is lost: with many workloads, for a job that runs seldom, or when it is full."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from msgspec.structs import replace

from loadtest.contenders import peak_mib
from testbed.controller import ended, report
from testbed.waiting import eventually
from tests.builders import EXACT, container, pod, policy_text
from tests.e2e.teams import Team, replica, variant
from webhook.cluster.client import Client
from webhook.cluster.digest import DigestEditor
from webhook.formats import contract
from webhook.formats.history import MOST_ENTRIES, HistoryEntry, OomRecord, OwnerSize
from webhook.kube import paths

POLICY = (
    policy_text(variant("brief", oom={"forgetAfter": "20s"}), {"memory": {"max": "32Gi", "oom": {}} | EXACT})
    + "teamPolicies: {namespaces: ['test-*']}\n"
)
DAY = 86400


@pytest.fixture(scope="module")
def control_plane(own_control_plane):
    return own_control_plane


@pytest.fixture
def editor(podshaper):
    with closing(Client.connect(podshaper.plane.kubeconfig)) as client:
        editor = DigestEditor(client, podshaper.server.namespace)
        yield editor
        editor.edit(lambda digest: replace(digest, history=()))


def of_job(name):
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": "1"}
    return pod(container(heap="2g")) | {"metadata": {"generateName": "job-", "ownerReferences": [owner]}}


def learned(namespace, numbers):
    """The entries that a kill of each of these jobs leaves."""
    record, now = OomRecord(OwnerSize(2048), 2432, 2048), int(time.time())
    return tuple(
        HistoryEntry(namespace, f"Job/nightly-load-{n}", "main", record, now, now - DAY + n, 7 * DAY)
        for n in numbers
    )


@pytest.mark.skipif(sys.platform != "linux", reason="the peak is read from /proc")
def test_ten_thousand_workloads_keep_their_raise_across_a_restart(podshaper, team, leader, editor, command):
    """The last 300 are killed for real. `make bench ARGS=history` kills them all."""
    editor.edit(lambda digest: replace(digest, history=learned(team.name, range(9700))))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: team.kill(of_job(f"nightly-load-{n}")), range(9700, 10_000)))
    eventually(lambda: leader.metric("history_entries") == 10_000, "all the kills to be stored")
    assert peak_mib(leader.process.pid) < 256
    team.api.request("DELETE", paths.PODS.path(team.name))
    leader.stop(grace=30)
    heir = podshaper.add_controller()
    team.kill(replica())
    team.reaches(replica(), 5406)

    eventually(lambda: heir.metric("history_entries") == 10_001, "the new controller to have them all")
    assert {team.size(of_job(f"nightly-load-{n}")) for n in range(0, 10_000, 97)} == {2918}
    listed = json.loads(command("oom", "list", "-o", "json").stdout)
    assert sum(each["lesson"]["killed"] == 2432 for each in listed) == 10_000
    assert peak_mib(heir.process.pid) < 256
    status = paths.CONFIG_MAPS.path(team.name, contract.STATUS)
    eventually(
        lambda: "historyLeftOut" in team.api.get(status)["data"]["status.json"], "a status that says so"
    )

    command("oom", "forget", "-n", team.name, "Job/nightly-load-9000")
    team.reaches(of_job("nightly-load-9000"), 2432)
    assert team.size(of_job("nightly-load-9001")) == 2918


def test_a_full_history_says_what_it_drops_and_spares_a_quiet_namespace(podshaper, team, leader, editor):
    quiet = Team(podshaper)
    full = learned(quiet.name, range(3)) + learned(team.name, range(3, MOST_ENTRIES))
    editor.edit(lambda digest: replace(digest, history=full))
    team.kill(replica())
    team.reaches(replica(), 5406)
    events = paths.EVENTS.path(podshaper.server.namespace)
    (event,) = eventually(
        lambda: team.api.get(events, fieldSelector="reason=HistoryFull")["items"], "the Event"
    )
    assert (event["type"], f"{team.name}/Job/nightly-load-3;" in event["message"]) == ("Warning", True)
    assert (quiet.size(of_job("nightly-load-0")), team.size(of_job("nightly-load-4"))) == (2918, 2918)
    assert leader.metric("history_dropped_total") == 1


def test_a_page_that_is_deleted_is_put_back(podshaper, team, leader, editor):
    editor.edit(lambda digest: replace(digest, history=learned(team.name, range(2000))))
    team.kill(
        replica(variant="brief"), restarted=True
    )  # Its record has the controller sweep every two seconds.
    eventually(lambda: leader.metric("history_entries") == 2001, "the controller to read them")
    page = paths.CONFIG_MAPS.path(podshaper.server.namespace, f"{contract.HISTORY}-1")
    before = team.api.get(page)["data"]
    team.api.request("DELETE", page)
    assert team.size(of_job("nightly-load-1999")) == 2918
    assert eventually(lambda: team.api.request("GET", page).json().get("data"), "the page") == before


def test_a_monthly_jobs_next_pod_gets_its_raise(team, editor):
    last, following = of_job("report-29900000"), of_job("report-29944640")
    report(team.api, team.create(last), ended(ago=31 * DAY), phase="Failed")
    team.reaches(following, 2918)
    team.kill(replica())
    team.reaches(replica(), 5406)
    kept_for = {each.workload: each.forget_after // DAY for each in editor.read().history}
    assert kept_for == {"CronJob/report": 400, "Deployment/web": 7}
