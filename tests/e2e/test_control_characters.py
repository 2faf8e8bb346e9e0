"""Whatever a tenant writes in a name, no control character comes out raw."""

import json

import pytest

from testbed.pods import review_of
from testbed.waiting import eventually
from webhook.formats import contract

POLICY = "{apiVersion: podshaper.io/v1, kind: Policy, rules: [{name: jvms, memory: {}}]}"
NAME = "a\x1b[2J\r\x00\x7f\x85\x9b\u2028\u202e\U000e0001é"


@pytest.fixture(scope="module")
def control_plane(own_control_plane):
    return own_control_plane


def java_pod(workload, **metadata):
    container = {"name": "main", "image": "app", "command": ["java", "-Xmx1g", "App"]}
    metadata = {"generateName": "a-", "annotations": {contract.WORKLOAD: workload}, **metadata}
    return {"metadata": metadata, "spec": {"containers": [container]}}


def raw_controls(text):
    return {each for each in text if not each.isprintable()} - {"\n"}


def test_metrics_have_none_and_keep_their_series_apart(api, podshaper, namespace):
    for workload in (NAME, "b\x1b", "b\\x1b"):
        api.create_pod(namespace, java_pod(workload))
    (controller,) = podshaper.controllers

    def apps():
        samples = controller.metrics().samples("podshaper_app_memory_bytes", app_namespace=namespace)
        return {each.labels["app"] for each in samples}

    eventually(lambda: len(apps()) == 3, "three series", timeout=20)
    assert not raw_controls(controller.get("/metrics").content.decode())


def test_the_log_has_none_and_loses_nothing(podshaper, namespace):
    podshaper.server.review(review_of(java_pod("a", name=NAME), namespace))
    eventually(lambda: f'"namespace":"{namespace}"' in podshaper.server.output(), "the review's line")
    text = podshaper.server.log.read_bytes().decode()
    assert not raw_controls(text)
    assert NAME in [json.loads(line).get("pod") for line in text.splitlines()]


@pytest.mark.parametrize(
    "args", ["usage", "usage -o json", "audit -A", "audit -A -o json", "audit -A -o html"]
)
def test_a_commands_output_has_none(api, podshaper, command, namespace, args):
    api.create_pod(namespace, java_pod(NAME))
    output = eventually(lambda: namespace in (text := command(*args.split()).stdout) and text)
    assert "[2J" in output
    assert not raw_controls(output)
    if "json" in args:
        assert json.dumps(NAME)[1:-1] in json.dumps(json.loads(output))
