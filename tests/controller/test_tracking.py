"""The limit that a container really had, from statuses that a real kubelet wrote."""

import json

import msgspec
import pytest

from tests.builders import DATA, facts, policy
from webhook.evidence.tracking import track_of
from webhook.formats import contract
from webhook.kube.live import LivePod
from webhook.kube.quantity import MIB

POLICY = policy({"memory": {"max": "8Gi", "oom": {}}})


def status(name, resized_at=None):
    """kubectl left out the managed fields, which say when a pod was resized."""
    pod = json.loads((DATA / "statuses" / f"{name}.json").read_text())
    pod["metadata"]["namespace"] = "jobs"
    pod["metadata"].setdefault("annotations", {})[contract.WORKLOAD] = "w"
    if resized_at:
        pod["metadata"]["managedFields"] = [{"subresource": "resize", "time": f"2026-12-25T{resized_at}Z"}]
    return pod


def with_limit(pod, size):
    pod["spec"]["containers"][0]["resources"]["limits"]["memory"] = size
    pod["status"]["containerStatuses"][0]["resources"]["limits"]["memory"] = size
    return pod


def follow(*versions):
    """Returns, in MiB, the limit at each termination that the last version shows, and the limit now."""
    track = None
    for pod in versions:
        track = track_of(
            msgspec.convert(pod, LivePod), track, POLICY, facts(labels={contract.ENABLED: "true"})
        )
    (container,) = track.containers
    return [limit // MIB for _, limit in container.ends], container.real // MIB


@pytest.mark.parametrize("name", ["oomkilled-crashloop", "oomkilled-restarted"])
def test_a_pod_that_was_never_resized_was_killed_at_its_limit(name):
    assert follow(status(name)) == ([448], 448)


def test_a_kill_keeps_its_limit_through_a_resize():
    assert follow(status("oomkilled-restarted"), status("resized-after-oomkill-misattributed")) == (
        [448],
        548,
    )


@pytest.mark.parametrize(("resized_at", "limit"), [("15:39:00", 548), ("15:37:30", 448), (None, 448)])
def test_a_resize_that_was_not_seen_counts_only_if_the_container_ran_through_it(resized_at, limit):
    assert follow(status("resized-after-oomkill-misattributed", resized_at)) == ([448], limit)


def test_a_kill_after_a_resize_is_at_the_new_limit():
    resized, killed = (status("resized-after-oomkill-misattributed", "15:39:00") for _ in range(2))
    times = {"startedAt": "2026-12-25T15:38:05Z", "finishedAt": "2026-12-25T15:50:00Z"}
    killed["status"]["containerStatuses"][0]["state"] = {"terminated": {"reason": "OOMKilled", **times}}
    assert follow(resized, killed) == follow(killed) == ([548, 448], 548)


def test_a_resize_during_back_off_leaves_the_old_limit():
    looping = status("oomkilled-crashloop")
    resized = with_limit(status("oomkilled-crashloop"), "548Mi")
    assert follow(looping, resized, with_limit(status("oomkilled-restarted"), "548Mi")) == ([448], 448)


def test_kills_at_a_limit_that_nothing_tells_are_not_counted():
    assert follow(status("resize-in-backoff-still-killed")) == ([0, 0], 0)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("resize-of-failed-pod", ([50], 50)),
        ("resize-deferred", ([], 150)),
        ("resize-infeasible", ([], 150)),
        ("resize-in-progress-error", ([], 150)),
        ("resize-done", ([], 150)),
    ],
)
def test_the_kubelets_limit_counts_and_not_the_one_that_was_asked_for(name, expected):
    assert follow(status(name)) == expected


def test_a_later_pod_of_the_same_name_starts_afresh():
    successor = with_limit(status("oomkilled-crashloop"), "548Mi")
    successor["metadata"]["creationTimestamp"] = "2026-12-25T15:33:00Z"
    assert follow(status("oomkilled-crashloop"), successor) == ([548], 548)


@pytest.mark.parametrize(
    ("name", "reason"), [("deferred", "Deferred"), ("infeasible", "Infeasible"), ("done", "")]
)
def test_a_pending_resize_is_read_from_its_condition(name, reason):
    assert msgspec.convert(status(f"resize-{name}"), LivePod).pending_resize == reason
