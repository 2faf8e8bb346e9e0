"""Real webhooks that run after podshaper, as the Vertical Pod Autoscaler's and the Spark operator's do."""

import json
from functools import partial

import pytest

from testbed.controller import run_podshaper, terminate
from testbed.neighbours import later_webhook, spark_operator, vertical_pod_autoscaler
from testbed.waiting import eventually
from tests.builders import container, memory, pod, policy_text
from tests.e2e.test_validity import create
from tests.strategies import requirement
from webhook.formats import contract
from webhook.kube.selectors import REQUIRED

SIZING = policy_text({"memory": {}})


@pytest.mark.parametrize(("limit", "ends"), [(None, (1200, None)), ("6Gi", (1200, 7200))])
def test_the_autoscaler_leaves_no_limit_under_the_heap(api, namespace, scope, serve, limit, ends):
    with later_webhook(api, serve(SIZING).server, scope, partial(vertical_pod_autoscaler, target="1200Mi")):
        stored = create(api, namespace, pod(container(heap="4g", request="1Gi", limit=limit)))
    assert memory(stored["spec"]["containers"][0]) == ends


def test_the_operators_selector_unpins_a_pod_and_its_affinity_beats_our_selector(
    api, namespace, scope, serve
):
    terms = {"nodeSelectorTerms": [{"matchExpressions": [requirement("pool", "NotIn", "spot")]}]}
    settings = {"nodeSelector": {"disk": "ssd"}, "affinity": {"nodeAffinity": {REQUIRED: terms}}}
    server = serve(policy_text({"placement": {"nodeSelector": {"pool": "spot"}, "nodeName": "n1"}})).server
    assert create(api, namespace, pod())["spec"]["nodeName"] == "n1"
    with later_webhook(api, server, scope, partial(spark_operator, settings=settings)):
        spec = create(api, namespace, pod())["spec"]
        assert "taken back" in api.warnings
    assert {key: spec[key] for key in ("nodeName", *settings) if key in spec} == settings


def test_the_operators_memory_limit_does_not_make_a_grown_heap_the_owners(
    api, control_plane, namespace, scope, tmp_path
):
    obj = pod(container(heap="4g"), owner="StatefulSet")
    obj["metadata"]["namespace"] = namespace
    policy = policy_text({"memory": {"max": "64Gi", "oom": {"growHeap": True}}})
    obj["spec"]["containers"][0]["command"].insert(1, "-XX:+ExitOnOutOfMemoryError")

    def heaps():
        stored = create(api, namespace, obj | {"metadata": obj["metadata"] | {"name": "next"}})
        record = json.loads(stored["metadata"]["annotations"][contract.MEMORY])["containers"]["main"]
        return record.get("heap"), stored["spec"]["containers"][0]["command"][2]

    own = api.create_namespace()
    with run_podshaper(control_plane, tmp_path, policy, namespace=own, scope=scope) as podshaper:
        terminate(api, api.create_pod(namespace, obj), reason="Error", exit_code=3)
        eventually(lambda: heaps()[0], "the heap to be grown")
        assert heaps() == (4096, "-Xmx4915m")
        operator = partial(spark_operator, settings={"memoryLimit": "8Gi"})
        with later_webhook(api, podshaper.server, scope, operator):
            assert heaps() == (4096, "-Xmx4915m")
