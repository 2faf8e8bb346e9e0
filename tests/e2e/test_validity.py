"""Each way in which a patch can get a valid pod refused, tried through the real webhook."""

import pytest

from testbed.api import Refused
from testbed.neighbours import later_webhook
from tests.builders import EXACT, container, memory, pod, policy_text
from tests.strategies import requirement
from webhook.formats import contract
from webhook.kube.selectors import REQUIRED

GATE = {"name": "example.com/queue"}
PINNED = {
    "nodeAffinity": {
        REQUIRED: {"nodeSelectorTerms": [{"matchFields": [requirement("metadata.name", "In", "node-a")]}]}
    }
}
JAVA = ["java", "-jar", "app.jar"]  # its heap is unknown


def jvm(name="main", **fields):
    """Needs 1408Mi."""
    return container(name, heap="1g", **fields)


def bounds(scope, **amounts):
    return {"type": scope} | {key: {"memory": amount} for key, amount in amounts.items()}


def level(request=None, limit=None):
    return container(request=request, limit=limit)["resources"]


def create(api, namespace, obj):
    return api.create_pod(
        namespace, obj | {"metadata": obj["metadata"] | {"namespace": namespace}}, dry_run=True
    )


# A LimitRange item, a pod, and the MiB that its first container ends with. None: as it came, with a warning.
SIZES = {
    "no resources": (None, pod(jvm()), 1408),
    "a request defaulted from a lower limit": (None, pod(jvm(limit="1Gi")), 1408),
    "a limit with a fraction of a byte": (
        None,
        pod(container(command=JAVA, request="1Gi", limit="1.1Gi")),
        1126.4,
    ),
    "a heap annotated as 4g": (None, pod(annotations={contract.HEAP: "4g"}), 4505),
    "Windows": (None, pod(jvm(), os={"name": "windows"}), 1408),
    "container minimum": (bounds("Container", min="2Gi"), pod(jvm()), 2048),
    "container maximum": (bounds("Container", max="1Gi"), pod(jvm()), None),
    "container maximum with a fraction of a byte": (
        bounds("Container", max="1.1Gi"),
        pod(container(command=JAVA, request="1Gi")),
        1126.4,
    ),
    "container maximum as the default": (bounds("Container", max="8Gi"), pod(jvm()), 8192),
    "container ratio": (
        bounds("Container", maxLimitRequestRatio="2"),
        pod(jvm(request="1Gi", limit="2Gi")),
        2048,
    ),
    "container defaults": (bounds("Container", default="4Gi", defaultRequest="256Mi"), pod(jvm()), 4096),
    "pod maximum": (bounds("Pod", max="2Gi"), pod(jvm(limit="1Gi"), container("log", limit="1Gi")), None),
    "pod minimum against a new limit": (
        bounds("Pod", min="2Gi"),
        pod(jvm(), container("log", request="2Gi")),
        None,
    ),
    "pod ratio": (bounds("Pod", maxLimitRequestRatio="2"), pod(jvm(request="1Gi", limit="2Gi")), 2048),
    "pod maximum against pod-level": (
        bounds("Pod", max="1200Mi"),
        pod(jvm(), resources=level(limit="1Gi")),
        None,
    ),
    "pod-level memory": (None, pod(jvm(), resources=level("512Mi", "1Gi")), 1408),
    "pod-level CPU limit": (None, pod(jvm(request="1Gi"), resources={"limits": {"cpu": "1"}}), 1408),
    "pod-level zero": (None, pod(jvm(), resources=level("0", "0")), 1408),
    "pod-level with a fraction of a byte": (
        None,
        pod(container(command=JAVA, request="1Gi", limit="1.1Gi"), resources=level("1.1Gi", "1.1Gi")),
        1126.4,
    ),
    "pod-level with init containers": (
        None,
        pod(
            jvm(),
            initContainers=[jvm("side", restartPolicy="Always"), container("once", heap="4g")],
            resources=level(limit="1Gi"),
        ),
        1408,
    ),
}


def test_sizing_stays_within_limit_ranges_and_pod_level_resources(api, new_namespace, serve, subtests):
    namespaces = {name: (new_namespace(), new_namespace(enabled=False)) for name in SIZES}
    for name, (item, _, _) in SIZES.items():
        for namespace in namespaces[name] if item else ():
            limits = {"metadata": {"name": "bounds"}, "spec": {"limits": [item]}}
            api.create(f"/api/v1/namespaces/{namespace}/limitranges", limits)
    serve(policy_text({"memory": EXACT}), failure_policy="Fail")
    for name, (_, obj, size) in SIZES.items():
        with subtests.test(name):
            opted_in, plain = namespaces[name]
            unshaped = create(api, plain, obj)["spec"]
            spec = create(api, opted_in, obj)["spec"]
            if size:
                assert memory(spec["containers"][0]) == pytest.approx((size, size))
            else:
                assert spec == unshaped
                assert "LimitRange bounds" in api.warnings


# A quota, a pod that it admits, and whether that pod can be sized.
QUOTAS = {
    "it would leave BestEffort": (
        {"hard": {"requests.cpu": "9"}, "scopes": ["NotBestEffort"]},
        pod(jvm()),
        False,
    ),
    "it would be counted": ({"hard": {"pods": "0"}, "scopes": ["NotBestEffort"]}, pod(jvm()), False),
    "a sidecar would have to state its memory": (
        {"hard": {"limits.memory": "9Gi"}, "scopes": ["NotBestEffort"]},
        pod(jvm(), container("log")),
        False,
    ),
    "it states all that is asked": (
        {"hard": {"limits.memory": "9Gi"}, "scopes": ["NotBestEffort"]},
        pod(jvm()),
        True,
    ),
    "it would leave the quota": ({"hard": {"pods": "1"}, "scopes": ["BestEffort"]}, pod(jvm()), True),
    "it would be over by a fraction of a byte": (
        {"hard": {"requests.memory": f"{(1408 << 20) * 1000 - 500}m"}},
        pod(jvm(request="1Gi")),
        False,
    ),
}


def test_sizing_never_brings_a_quotas_refusal(api, new_namespace, serve, subtests):
    namespaces = {name: new_namespace() for name in QUOTAS}
    for name, (spec, obj, _) in QUOTAS.items():
        add_quota(api, namespaces[name], spec)
        create(api, namespaces[name], obj)
    serve(policy_text({"memory": {}}), failure_policy="Fail")
    for name, (_, obj, is_sized) in QUOTAS.items():
        with subtests.test(name):
            limit = memory(create(api, namespaces[name], obj)["spec"]["containers"][0])[1]
            assert (limit, "ResourceQuota" in api.warnings) == (2432 if is_sized else None, not is_sized)


def add_quota(api, namespace, spec):
    """No controller runs here, so this also writes the status that one would."""
    path, hard = f"/api/v1/namespaces/{namespace}/resourcequotas", spec["hard"]
    api.create(path, {"metadata": {"name": "most"}, "spec": spec})
    api.patch(f"{path}/most/status", {"status": {"hard": hard, "used": dict.fromkeys(hard, "0")}})


def test_a_rules_time_on_an_unreachable_node_is_the_first_that_matches(api, namespace, serve):
    key = "node.kubernetes.io/unreachable"
    brief = {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 60}
    serve(policy_text({"placement": {"tolerations": [brief]}}), failure_policy="Fail")
    stored = create(api, namespace, pod())["spec"]["tolerations"]
    assert ([each for each in stored if each["key"] == key], len(stored)) == ([brief], 2)


PLACING = """
    apiVersion: podshaper.io/v1
    kind: Policy
    rules:
      - name: place
        exclude: [{selector: {matchLabels: {queued: "true"}}}]
        metadata:
          labels: {example.com/cost: 010, spot: yes}
          annotations: {example.com/ratio: 1.50}
        memory: {}
        placement:
          tolerations: [{key: example.com/spot, value: true}]
          nodeSelector: {example.com/pool: 1}
          nodeName: node-a
          override: [nodeSelector]
"""


def test_placing_keeps_every_kind_of_pod_valid(api, new_namespace, serve, subtests):
    enforced = {"example.com/pool": "2"}
    namespace = new_namespace()
    selecting = new_namespace(
        annotations={"scheduler.alpha.kubernetes.io/node-selector": "example.com/pool=2"}
    )
    runtime = {
        "metadata": {"generateName": "sandbox-"},
        "handler": "sandbox",
        "scheduling": {"nodeSelector": enforced},
    }
    runtime_class = api.create("/apis/node.k8s.io/v1/runtimeclasses", runtime)["metadata"]["name"]
    serve(PLACING, failure_policy="Fail")

    for own in (None, {"a": "b"}):
        with subtests.test("keys with slashes and unquoted values", own=own):
            stored = create(api, namespace, pod(labels=own, annotations=own, nodeSelector=own))
            assert stored["metadata"]["labels"] == (own or {}) | {"example.com/cost": "010", "spot": "yes"}
            assert stored["metadata"]["annotations"]["example.com/ratio"] == "1.50"
            assert stored["spec"]["nodeSelector"] == (own or {}) | {"example.com/pool": "1"}
            assert {"key": "example.com/spot", "value": "true"} in stored["spec"]["tolerations"]

    with subtests.test("a label that would clash with matchLabelKeys is not added"):
        term = {
            "topologyKey": "zone",
            "labelSelector": {"matchLabels": {"spot": "a"}},
            "matchLabelKeys": ["spot"],
        }
        stored = create(api, namespace, pod(affinity={"podAffinity": {REQUIRED: [term]}}))
        assert stored["metadata"]["labels"] == {"example.com/cost": "010"}
        with pytest.raises(Refused, match="exists in both"):
            create(api, namespace, pod(labels={"spot": "yes"}, affinity={"podAffinity": {REQUIRED: [term]}}))

    with subtests.test("a gated pod is pinned by affinity"):
        spec = create(api, namespace, pod(schedulingGates=[GATE]))["spec"]
        assert (spec.get("nodeName"), spec["affinity"], spec["schedulingGates"]) == (None, PINNED, [GATE])

    for enforcer, where, obj in (
        ("RuntimeClass", namespace, pod(runtimeClassName=runtime_class)),
        ("namespace", selecting, pod()),
    ):
        with subtests.test(f"a selector that the {enforcer} enforces is not overridden"):
            assert create(api, where, obj)["spec"]["nodeSelector"] == enforced
            assert f"{enforcer} enforces" in api.warnings

    with subtests.test("a DaemonSet's pod is sized but not placed"):
        spec = create(api, namespace, pod(jvm(), owner="DaemonSet"))["spec"]
        assert memory(spec["containers"][0]) == (2432, 2432)
        assert not {"nodeName", "nodeSelector", "affinity"} & set(spec)

    with subtests.test("a mirror pod gets nothing"):
        stored = create(api, namespace, pod(jvm(), annotations={contract.MIRROR: "1"}, nodeName="node-b"))
        assert stored["metadata"]["annotations"] == {contract.MIRROR: "1"}
        assert memory(stored["spec"]["containers"][0]) == (None, None)

    with subtests.test("annotations stay within 256 KiB, to the byte"):
        ours = create(api, namespace, pod(jvm()))["metadata"]["annotations"]
        room = 256 * 1024 - sum(len(key + value) for key, value in ours.items()) - len("a")
        assert "nodeName" in create(api, namespace, pod(jvm(), annotations={"a": "x" * room}))["spec"]
        assert (
            "nodeName" not in create(api, namespace, pod(jvm(), annotations={"a": "x" * (room + 1)}))["spec"]
        )
        assert "256 KiB" in api.warnings


def gatekeeper(obj):
    """Gates every pod as a queue would, and labels those that ask for it."""
    obj["spec"]["schedulingGates"] = [GATE]
    if "relabel" in obj["metadata"].get("labels", {}):
        obj["metadata"]["labels"]["queued"] = "true"


def test_a_gate_from_a_later_webhook_turns_our_node_name_into_affinity(
    api, namespace, scope, serve, subtests
):
    with later_webhook(api, serve(PLACING, failure_policy="Fail").server, scope, gatekeeper):
        for name, labels in {"the rule still matches": None, "it no longer does": {"relabel": "yes"}}.items():
            with subtests.test(name):
                spec = create(api, namespace, pod(jvm(), labels=labels))["spec"]
                assert (spec.get("nodeName"), spec["affinity"], spec["schedulingGates"]) == (
                    None,
                    PINNED,
                    [GATE],
                )
                assert memory(spec["containers"][0]) == (2432, 2432)
