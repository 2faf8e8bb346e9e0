"""Rules that depend on a namespace's labels, which podshaper learns from a watch."""

import pytest

from testbed.pods import captured_pod
from testbed.waiting import eventually
from webhook.formats.contract import DIGEST, LEASE

POLICY = """
apiVersion: podshaper.io/v1
kind: Policy
rules:
  - name: batch-on-spot
    match:
      namespaceSelector:
        matchLabels: {tier: batch}
    placement:
      nodeSelector: {pool: spot}
"""


@pytest.fixture
def goes_to_spot(api):
    def probe(namespace):
        pod = api.create_pod(namespace, captured_pod(), dry_run=True)
        return pod["spec"].get("nodeSelector") == {"pool": "spot"}

    return probe


def set_tier(api, namespace, tier):
    api.patch(f"/api/v1/namespaces/{namespace}", {"metadata": {"labels": {"tier": tier}}})


def test_labels_are_known_once_the_server_is_ready(new_namespace, serve, goes_to_spot):
    batch, web = new_namespace({"tier": "batch"}), new_namespace({"tier": "web"})
    serve(POLICY)
    assert goes_to_spot(batch)
    assert not goes_to_spot(web)


def test_a_rule_follows_changes_to_a_namespaces_labels(api, new_namespace, serve, goes_to_spot):
    serve(POLICY)
    namespace = new_namespace()
    assert not goes_to_spot(namespace)
    set_tier(api, namespace, "batch")
    assert eventually(lambda: goes_to_spot(namespace))
    set_tier(api, namespace, None)
    assert eventually(lambda: not goes_to_spot(namespace))


def test_everything_resumes_after_the_api_server_restarts(control_plane, new_namespace, serve, goes_to_spot):
    known, relabelled = new_namespace({"tier": "batch"}), new_namespace()
    webhook = serve(POLICY)

    control_plane.stop_apiserver()
    try:
        eventually(lambda: "watch failed" in webhook.server.output(), "the outage to be logged")
        assert webhook.server.get("/readyz").ok  # stale facts serve better than no webhook
    finally:
        control_plane.start_apiserver()

    webhook.registration.wait_until_live()
    assert goes_to_spot(known)
    set_tier(control_plane.api, relabelled, "batch")
    assert eventually(lambda: goes_to_spot(relabelled))


def test_list_and_watch_on_what_it_follows_are_permission_enough(
    control_plane, namespace, serve, goes_to_spot
):
    verbs = ["list", "watch"]
    rules = [
        {"apiGroups": [""], "resources": ["namespaces", "limitranges", "resourcequotas"], "verbs": verbs},
        {"apiGroups": [""], "resources": ["configmaps"], "resourceNames": [DIGEST], "verbs": verbs},
        {
            "apiGroups": ["coordination.k8s.io"],
            "resources": ["leases"],
            "resourceNames": [LEASE],
            "verbs": verbs,
        },
        {"apiGroups": [""], "resources": ["persistentvolumeclaims", "persistentvolumes"], "verbs": verbs},
        {"apiGroups": ["autoscaling"], "resources": ["horizontalpodautoscalers"], "verbs": verbs},
        {"apiGroups": ["node.k8s.io"], "resources": ["runtimeclasses"], "verbs": verbs},
    ]
    control_plane.grant(namespace, "podshaper", rules)
    webhook = serve(POLICY, kubeconfig=control_plane.service_account_kubeconfig(namespace, "podshaper"))
    set_tier(control_plane.api, namespace, "batch")
    assert eventually(lambda: goes_to_spot(namespace))
    # Readiness does not wait for every watch, so one may not have been refused yet.
    staleness = "podshaper_watch_staleness_seconds"
    eventually(lambda: set(webhook.server.metrics().values(staleness)) == {0}, "every watch to be open")
    assert "forbidden" not in webhook.server.output()


def test_with_no_cluster_a_rule_that_needs_labels_does_not_match(new_namespace, serve, goes_to_spot):
    batch = new_namespace({"tier": "batch"})
    serve(POLICY, kubeconfig=None, failure_policy="Fail")  # or a failed call would look the same
    assert not goes_to_spot(batch)
