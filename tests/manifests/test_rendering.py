"""What kustomize and Helm render. No cluster is needed."""

import base64
import json
import os
import shutil
from pathlib import Path

import pytest
import yaml

from testbed.install import BASE, CHART, WITH_CONTROLLER, CommandFailed, run
from testbed.tools import tool
from tests.builders import DATA, policy, policy_text
from webhook import __version__
from webhook.cli.agent import agent
from webhook.cli.controller import controller
from webhook.cli.serve import serve
from webhook.formats import contract
from webhook.formats.history import PAGES
from webhook.policy import DEFAULT_POLICY, parse_policy

HELMS_OWN = {f"app.kubernetes.io/{key}" for key in ("instance", "version", "managed-by")}
MEASURING = {
    "enabled": True,
    "measure": True,
    "prometheus": {"url": "http://prometheus-operated.monitoring:9090"},
}
POLICY_KIND = "ValidatingAdmissionPolicy"
PEM = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"


@pytest.fixture(scope="module")
def render(tmp_path_factory):
    """Objects by kind and name, from a kustomization's folder or from the chart with these values."""
    tool("kubectl"), tool("helm")
    no_cluster = tmp_path_factory.mktemp("render") / "kubeconfig"
    no_cluster.touch(mode=0o600)

    def render(source, namespace=contract.NAMESPACE, *flags):
        if isinstance(source, Path):
            text = run("kubectl", "kustomize", source, kubeconfig=no_cluster)
        else:
            arguments = ("template", "podshaper", CHART, f"--namespace={namespace}", "--values=-", *flags)
            text = run("helm", *arguments, kubeconfig=no_cluster, stdin=json.dumps(source))
        return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text) if each}

    return render


def pod_of(objects, name="podshaper"):
    return objects["Deployment", name]["spec"]["template"]["spec"]


def webhooks_of(objects):
    kinds = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
    return [objects[kind, contract.WEBHOOK_CONFIGURATION]["webhooks"][0] for kind in kinds]


def hooks_of(objects):
    return {
        key: hook
        for key, each in objects.items()
        if (hook := each["metadata"].get("annotations", {}).get("helm.sh/hook"))
    }


def with_components(folder, start, *components):
    parts = {"resources": [start], "components": [BASE.parent / "components" / each for each in components]}
    relative = {key: [os.path.relpath(path, folder) for path in paths] for key, paths in parts.items()}
    (folder / "kustomization.yaml").write_text(json.dumps(relative))
    return folder


def writes_of(objects):
    """Returns what the cluster roles allow beyond reading."""
    rules = [rule for (kind, _), each in objects.items() if kind == "ClusterRole" for rule in each["rules"]]
    return {
        (verb, resource, *rule.get("resourceNames", ()))
        for rule in rules
        for resource in rule["resources"]
        for verb in {*rule["verbs"]} - {"get", "list", "watch"}
    }


def options_of(objects):
    """The container's arguments, as `podshaper serve` reads them."""
    command, *arguments = pod_of(objects)["containers"][0]["args"]
    return serve.make_context(command, arguments).params


@pytest.mark.parametrize(
    ("folder", "values"),
    [
        (BASE, {}),
        (BASE.parent / "overlays" / "cert-manager", {"certificate": {"mode": "cert-manager"}}),
        (WITH_CONTROLLER, {"controller": {"enabled": True}}),
        (
            BASE.parent / "overlays" / "read-configmaps",
            {"controller": {"enabled": True}, "readConfigMaps": True},
        ),
        (BASE.parent / "overlays" / "volcano", {"controller": {"enabled": True, "deletePodGroups": True}}),
        (BASE.parent / "overlays" / "repair", {"controller": {"enabled": True, "repair": True}}),
        (BASE.parent / "overlays" / "measure", {"controller": MEASURING}),
        (BASE.parent / "overlays" / "team-policies", {"controller": {"enabled": True}, "teamPolicies": True}),
        ((BASE, "no-controller"), {"controller": {"enabled": False}}),
        ((BASE, "repair"), {"controller": {"repair": True}}),
        ((WITH_CONTROLLER, "resize-pods"), {"controller": {"enabled": True, "resizePods": True}}),
        ((WITH_CONTROLLER, "no-patch-pods"), {"controller": {"enabled": True, "patchPods": False}}),
        ((BASE, "agent"), {"agent": {"enabled": True}}),
    ],
    ids=[
        "base",
        "cert-manager",
        "controller",
        "read-configmaps",
        "volcano",
        "repair",
        "measure",
        "teams",
        "no-controller",
        "repair-alone",
        "resize",
        "no-patch",
        "agent",
    ],
)
def test_the_chart_and_kustomize_do_not_drift(render, folder, values, tmp_path):
    if isinstance(folder, tuple):
        folder = with_components(tmp_path, *folder)
    kustomized, charted = render(folder), render(values)

    del kustomized["Namespace", contract.NAMESPACE]  # Helm makes it outside the release
    charted = {key: each for key, each in charted.items() if key not in hooks_of(charted)}
    for each in charted.values():
        labels = each["metadata"]["labels"]
        each["metadata"]["labels"] = {key: labels[key] for key in labels.keys() - HELMS_OWN}
    assert charted == kustomized


def test_the_manifests_use_the_names_that_the_code_looks_for(render):
    objects = render(BASE)
    options = options_of(objects)

    assert options["cert_secret"] == contract.CERTIFICATE_SECRET
    assert options["policy_configmap"] == contract.POLICY_CONFIG_MAP
    assert objects["Service", contract.SERVICE]["metadata"]["namespace"] == contract.NAMESPACE
    assert webhooks_of(objects)[0]["namespaceSelector"]["matchLabels"] == {contract.ENABLED: "true"}


def test_the_manifests_ship_the_packaged_policy_and_this_version(render):
    objects, chart = render(BASE), yaml.safe_load((CHART / "Chart.yaml").read_text())

    assert objects["ConfigMap", contract.POLICY_CONFIG_MAP]["data"] == {
        contract.POLICY_KEY: DEFAULT_POLICY.read_text()
    }
    assert pod_of(objects)["containers"][0]["image"] == f"podshaper:{__version__}"
    assert chart["version"] == chart["appVersion"] == __version__


def test_the_chart_takes_the_policy_and_its_further_files_as_yaml_or_as_text(render):
    texts = [policy_text({"name": name, "memory": {"headroom": 0.1, "max": "8Gi"}}) for name in "abc"]
    parts = {"c.policy.yaml": texts[2], "b.policy.yaml": yaml.safe_load(texts[1])}
    objects = render({"policy": yaml.safe_load(texts[0]), "policyFiles": parts})
    stored = parse_policy(json.dumps(objects["ConfigMap", contract.POLICY_CONFIG_MAP]).encode())
    assert stored.hash == policy(*(yaml.safe_load(each)["rules"][0] for each in texts)).hash
    with pytest.raises(CommandFailed, match=r"spark\.yaml"):
        render({"policyFiles": {"spark.yaml": texts[0]}})


@pytest.mark.parametrize("reuses_values", [False, True])
def test_the_first_releases_values_give_no_new_right_to_write(tmp_path, reuses_values):
    old = DATA / "release-0.1.0"
    chart = shutil.copytree(CHART, tmp_path / "chart")
    if reuses_values:  # `helm upgrade --reuse-values` takes no default from the new chart.
        shutil.copy(old / "values.yaml", chart)
    (tmp_path / "kubeconfig").touch(mode=0o600)
    values = f"--values={old / 'values.yaml'}", "--set=controller.enabled=true"
    rendered = run("helm", "template", "podshaper", chart, *values, kubeconfig=tmp_path / "kubeconfig")

    def granted(text):
        return {
            (each["kind"], each.pop("metadata")["name"]): each for each in yaml.safe_load_all(text) if each
        }

    now, then = granted(rendered), granted((old / "rights.yaml").read_text())
    assert writes_of(now) == writes_of(then)
    for key in (key for key in then if key[0] in ("Role", "ValidatingWebhookConfiguration")):
        for rule in now[key].get("rules", ()):  # The digest's further pages go with it.
            if "podshaper-digest" in rule.get("resourceNames", ()):
                rule["resourceNames"] = [each for each in rule["resourceNames"] if each not in PAGES]
        assert now[key] == then[key]


def test_by_default_there_is_a_controller_that_writes_only_events_outside_its_namespace(render):
    objects, without = render({}), render({"controller": {"enabled": False}})
    command, *arguments = pod_of(objects, "podshaper-controller")["containers"][0]["args"]
    options = controller.make_context(command, arguments).params

    assert writes_of(objects) - writes_of(without) == {("create", "events")}
    assert (options["patch_pods"], options["create_podgroups"]) == (False, False)
    assert [name for _, name in without if "controller" in name] == []


@pytest.mark.parametrize(
    ("switches", "confined"),
    [
        ({}, set()),
        ({"enabled": True}, {"patch-pods", "release-gates"}),
        ({"patchPods": True}, {"patch-pods", "release-gates"}),
        ({"repair": True}, {"repair-pods", "evict-pods"}),
        ({"enabled": False, "patchPods": True, "repair": True}, set()),
    ],
)
def test_each_right_to_change_pods_is_confined_where_the_cluster_can(render, switches, confined):
    def policies(version):
        objects = render({"controller": switches}, contract.NAMESPACE, f"--kube-version={version}")
        return {name.removeprefix("podshaper-") for kind, name in objects if kind == POLICY_KIND}

    assert (policies("1.30.0-eks-1"), policies("1.29.9")) == (confined, set())


def test_a_component_leaves_the_admission_policies_out_for_an_older_cluster(render, tmp_path):
    repair = BASE.parent / "overlays" / "repair"
    dropped = render(repair).keys() - render(with_components(tmp_path, repair, "no-confinement")).keys()
    assert dropped == {key for key in render(repair) if key[0].startswith(POLICY_KIND)}
    assert len(dropped) == 6


@pytest.mark.parametrize("components", [("resize-pods", "repair"), ("repair", "resize-pods")])
def test_the_components_that_share_a_right_may_both_be_listed(render, tmp_path, components):
    objects = render(with_components(tmp_path, BASE, *components))
    bindings = [each["spec"] for (kind, _), each in objects.items() if kind == f"{POLICY_KIND}Binding"]
    policies = [objects[POLICY_KIND, each["policyName"]]["spec"] for each in bindings]
    confined = {each["matchConstraints"]["resourceRules"][0]["resources"][0] for each in policies}
    assert confined >= {"pods/resize", "pods/eviction"}


def test_the_webhook_is_told_how_many_replicas_share_a_quota(render):
    for objects, count in ((render(BASE), 2), (render({"replicas": 5}), 5)):
        assert (
            options_of(objects)["replicas"] == objects["Deployment", "podshaper"]["spec"]["replicas"] == count
        )


def test_the_webhooks_fail_open_and_carry_no_ca_bundle(render):
    for webhook in webhooks_of(render(BASE)):
        assert webhook["failurePolicy"] == "Ignore"
        assert "caBundle" not in webhook["clientConfig"]


@pytest.mark.parametrize("mode", ["self-managed", "cert-manager"])
def test_the_chart_follows_its_namespace_and_never_shapes_it(render, mode):
    objects = render({"certificate": {"mode": mode}, "controller": {"enabled": True}}, "platform")

    assert contract.NAMESPACE not in json.dumps(list(objects.values()))
    [excluded] = webhooks_of(objects)[0]["namespaceSelector"]["matchExpressions"]
    assert (excluded["operator"], excluded["values"]) == ("NotIn", ["kube-system", "platform"])


def test_values_reach_the_pod_and_the_server_accepts_its_arguments(render):
    scheduling = {"tolerations": [{"operator": "Exists"}], "priorityClassName": "high", "hostNetwork": True}
    image = {"repository": "registry.example/podshaper", "tag": "1", "pullSecrets": ["pull"]}
    server = {"port": 9443, "workers": 3, "extraArgs": ["--log-level=debug"]}
    objects = render({**scheduling, **server, "image": image, "failurePolicy": "Fail"})
    pod, options = pod_of(objects), options_of(objects)

    assert {key: pod[key] for key in scheduling} == scheduling
    assert pod["imagePullSecrets"] == [{"name": "pull"}]
    assert pod["containers"][0]["image"] == "registry.example/podshaper:1"
    assert pod["containers"][0]["ports"][0]["containerPort"] == options["port"] == 9443
    assert (options["workers"], options["log_level"]) == (3, "debug")
    assert [each["failurePolicy"] for each in webhooks_of(objects)] == ["Fail", "Ignore"]


def test_the_controller_takes_its_own_values_and_else_the_webhooks(render):
    own = {"enabled": True, "priorityClassName": "low", "extraArgs": ["--lease-duration=30"]}
    shared = {"priorityClassName": "high", "tolerations": [{"operator": "Exists"}]}
    pod = pod_of(render({**shared, "controller": own}), "podshaper-controller")
    command, *arguments = pod["containers"][0]["args"]
    options = controller.make_context(command, arguments).params

    assert (pod["priorityClassName"], pod["tolerations"]) == ("low", shared["tolerations"])
    assert (options["policy_configmap"], options["lease_duration"]) == (contract.POLICY_CONFIG_MAP, 30)
    assert options["port"] == pod["containers"][0]["ports"][0]["containerPort"]


@pytest.mark.parametrize(
    ("switches", "rights"),
    [
        ({}, {"pods": ["patch"]}),
        ({"patchPods": None}, {"pods": ["patch"]}),  # Helm's --reuse-values leaves out what a release adds.
        ({"patchPods": False}, {}),
        ({"resizePods": True}, {"pods": ["patch"], "pods/resize": ["patch"]}),
        ({"patchPods": False, "repair": True}, {"pods/resize": ["patch"], "pods/eviction": ["create"]}),
    ],
)
def test_each_right_to_change_pods_has_its_switch(render, switches, rights):
    objects = render({"controller": {"enabled": True, **switches}})
    rules = [rule for each in objects.values() if each["kind"] == "ClusterRole" for rule in each["rules"]]
    granted = {
        name: writes
        for rule in rules
        for name in rule["resources"]
        if name.partition("/")[0] == "pods" and (writes := sorted({*rule["verbs"]} - {"list", "watch"}))
    }
    command, *arguments = pod_of(objects, "podshaper-controller")["containers"][0]["args"]

    assert granted == rights
    assert controller.make_context(command, arguments).params["patch_pods"] == ("pods" in rights)


def test_the_controller_gets_what_it_needs_to_reach_prometheus(render):
    prometheus = {"url": "https://mimir/prometheus", "tokenSecret": "reader", "caConfigMap": "ca"}
    prometheus |= {"labels": {"cluster": "a=b"}, "headers": {"X-Scope-OrgID": "one two"}}
    pod = pod_of(render({"controller": {"enabled": True, "prometheus": prometheus}}), "podshaper-controller")
    command, *arguments = pod["containers"][0]["args"]
    options = controller.make_context(command, arguments).params
    volumes = {each.pop("name"): each for each in pod["volumes"]}
    mounted = {each["mountPath"]: volumes[each["name"]] for each in pod["containers"][0]["volumeMounts"]}

    assert options["prometheus"] == "https://mimir/prometheus"
    assert options["prometheus_label"] == (("cluster", "a=b"),)
    assert options["prometheus_header"] == (("X-Scope-OrgID", "one two"),)
    assert mounted[str(options["prometheus_token_file"].parent)] == {"secret": {"secretName": "reader"}}
    assert mounted[str(options["prometheus_ca"].parent)] == {"configMap": {"name": "ca"}}


@pytest.mark.parametrize(
    "prometheus",
    [
        {"url": "http://me:hunter2@prometheus:9090", "headers": {"X-Scope-OrgID": "one"}},
        {"url": "http://prometheus:9090", "headers": {"X-Api-Key": "hunter2", "X-Scope-OrgID": "one two"}},
    ],
)
def test_a_password_for_prometheus_reaches_the_controller_from_a_secret_alone(
    render, monkeypatch, prometheus
):
    objects = render({"controller": {"prometheus": prometheus}})
    secret = objects.pop(("Secret", "podshaper-prometheus"))
    (container,) = pod_of(objects, "podshaper-controller")["containers"]
    for each in container["env"][1:]:
        source = each["valueFrom"]["secretKeyRef"]
        assert source["name"] == secret["metadata"]["name"]
        monkeypatch.setenv(each["name"], base64.b64decode(secret["data"][source["key"]]).decode())
    options = controller.make_context("controller", container["args"][1:]).params

    assert "hunter2" not in json.dumps(list(objects.values()))
    assert (options["prometheus"], dict(options["prometheus_header"])) == (
        prometheus["url"],
        prometheus["headers"],
    )


def test_the_url_of_prometheus_may_come_from_a_secret_of_ones_own(render):
    objects = render({"controller": {"prometheus": {"url": "http://me:hunter2@old", "urlSecret": "mine"}}})
    (container,) = pod_of(objects, "podshaper-controller")["containers"]

    assert container["env"][1:] == [
        {"name": "PODSHAPER_PROMETHEUS", "valueFrom": {"secretKeyRef": {"name": "mine", "key": "url"}}}
    ]
    assert "hunter2" not in json.dumps(list(objects.values()))


@pytest.mark.parametrize("url", ["me:hunter2@prometheus:9090", "http://prometheus/?token=hunter2"])
def test_a_bad_url_for_prometheus_is_refused_without_its_password(render, url):
    with pytest.raises(CommandFailed, match="must start with http") as refusal:
        render({"controller": {"prometheus": {"url": url}}})
    assert "hunter2" not in str(refusal.value)


def test_an_upgrade_that_reuses_its_values_gets_no_right_to_sizes(render):
    objects = render({"controller": {"enabled": True, "measure": None, "prometheus": None}})
    assert contract.SIZES not in json.dumps(list(objects.values()))


def test_no_pod_runs_in_the_root_group_and_the_deployments_outrank_workloads(render):
    objects = render({"controller": {"enabled": True}})
    pods = [
        each["spec"]["template"]["spec"]
        for (kind, _), each in objects.items()
        if kind in ("Deployment", "Job")
    ]
    priority = objects["PriorityClass", pod_of(objects)["priorityClassName"]]

    assert [pod["containers"][0]["securityContext"]["runAsGroup"] for pod in pods] == [65532] * 3
    assert pod_of(objects, "podshaper-controller")["priorityClassName"] == priority["metadata"]["name"]
    assert (priority["value"], priority["preemptionPolicy"]) == (1_000_000_000, "Never")
    assert ("PriorityClass", "podshaper") not in render({"priorityClassName": "mine"})


def test_only_an_install_with_the_controller_releases_gates_when_it_is_deleted(render):
    name, objects = "podshaper-release-gates", render({"controller": {"enabled": True}})
    kinds = (
        "ServiceAccount",
        "ClusterRole",
        "ClusterRoleBinding",
        "Job",
        POLICY_KIND,
        f"{POLICY_KIND}Binding",
    )

    assert hooks_of(render({})) == {}
    assert hooks_of(objects) == {(kind, name): "post-delete" for kind in kinds}
    rules = objects["ClusterRole", name]["rules"]
    assert [(each["resources"], each.get("resourceNames"), each["verbs"]) for each in rules] == [
        (["pods"], None, ["list", "patch"]),
        (["namespaces"], None, ["get"]),
        (["configmaps"], ["podshaper-policy", "podshaper-policy-last-good"], ["get"]),
    ]


@pytest.mark.parametrize("service", ["podshaper", "podshaper-controller"])
def test_a_service_selects_its_own_pods_only_and_is_scraped(render, service):
    objects = render({"controller": {"enabled": True}, "monitoring": {"serviceMonitor": {"enabled": True}}})
    found, monitor = objects["Service", service], objects["ServiceMonitor", "podshaper"]["spec"]
    selected = [
        name
        for (kind, name), each in objects.items()
        if kind == "Deployment"
        if found["spec"]["selector"].items() <= each["spec"]["template"]["metadata"]["labels"].items()
    ]

    assert selected == [service]
    assert monitor["selector"]["matchLabels"].items() <= found["metadata"]["labels"].items()
    assert found["spec"]["ports"][0]["name"] in [each["port"] for each in monitor["endpoints"]]


def test_an_own_secret_is_mounted_with_no_right_to_secrets_or_webhooks(render):
    objects = render({"certificate": {"mode": "secret", "secretName": "mine", "caBundle": PEM}})

    assert {"name": "tls", "secret": {"secretName": "mine"}} in pod_of(objects)["volumes"]
    assert options_of(objects)["cert_secret"] is None
    assert {base64.b64decode(each["clientConfig"]["caBundle"]).decode() for each in webhooks_of(objects)} == {
        PEM
    }
    assert "podshaper-certificate" in {name for _, name in render({})} - {name for _, name in objects}


def test_an_own_issuer_replaces_the_self_signed_ca(render):
    issuer = {"kind": "ClusterIssuer", "name": "company"}
    objects = render({"certificate": {"mode": "cert-manager", "issuerRef": issuer}})

    assert [key for key in objects if key[0] in ("Issuer", "Certificate")] == [("Certificate", "podshaper")]
    assert objects["Certificate", "podshaper"]["spec"]["issuerRef"] == issuer


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"replica": 3}, "replica"),
        ({"controller": {"enable": True}}, "enable"),
        ({"failurePolicy": "ignore"}, "failurePolicy"),
        ({"timeoutSeconds": 31}, "timeoutSeconds"),
        ({"objectSelector": {"spark-role": "executor"}}, "objectSelector"),
        ({"matchConditions": [{"expression": "true"}]}, "name"),
        ({"hostNetwork": True}, "port 10250 is the kubelet's"),
        ({"certificate": {"mode": "secret", "secretName": "mine"}}, "needs certificate.caBundle"),
        ({"certificate": {"mode": "secret", "caBundle": PEM}}, "needs certificate.secretName"),
        ({"clientAuth": {"names": ["kube-apiserver"]}}, "needs clientAuth.caConfigMap"),
    ],
)
def test_values_that_cannot_work_are_refused(render, values, cause):
    with pytest.raises(CommandFailed, match=cause):
        render(values)


def test_the_agent_is_off_by_default_and_has_two_capabilities_and_nothing_else(render):
    assert [name for _, name in render({}) if "agent" in name] == []
    objects = render({"agent": {"enabled": True, "namespace": "watchers"}})
    template = objects["DaemonSet", contract.AGENT]["spec"]["template"]
    pod, (container,) = template["spec"], template["spec"]["containers"]
    command, *arguments = container["args"]
    options = agent.make_context(command, arguments).params

    assert container["securityContext"] == {
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"], "add": ["SYS_PTRACE", "DAC_READ_SEARCH"]},
    }
    assert {key: each for key, each in pod.items() if key.startswith(("host", "auto", "serviceAccount"))} == {
        "hostPID": True,
        "automountServiceAccountToken": False,
    }
    assert [each["readOnly"] for each in container["volumeMounts"]] == [True, True]
    assert contract.AGENT_LABELS.items() <= template["metadata"]["labels"].items()
    assert options["controller_certificate"].name == contract.AGENT_TRUST_KEY
    assert options["port"] == container["ports"][0]["containerPort"]
    assert options_of(objects)["agent_namespace"] == objects["Namespace", "watchers"]["metadata"]["name"]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"agent": {"enabled": True, "namespace": contract.NAMESPACE}}, "restricted"),
        ({"agent": {"enabled": True}, "controller": {"enabled": False}}, "needs the controller"),
    ],
)
def test_an_agent_that_cannot_work_or_would_loosen_podshapers_namespace_is_refused(render, values, cause):
    with pytest.raises(CommandFailed, match=cause):
        render(values)


def test_the_agent_can_be_turned_on_in_an_upgrade_that_reuses_older_values(render, tmp_path):
    chart = shutil.copytree(CHART, tmp_path / "chart")
    shutil.copy(DATA / "release-0.1.0" / "values.yaml", chart)
    (tmp_path / "kubeconfig").touch(mode=0o600)
    values = "--set=agent.enabled=true,controller.enabled=true", f"--namespace={contract.NAMESPACE}"
    text = run("helm", "template", "podshaper", chart, *values, kubeconfig=tmp_path / "kubeconfig")
    fresh = render({"agent": {"enabled": True}}).values()

    def agents(objects):
        return [each for each in objects if each and contract.AGENT in each["metadata"]["name"]]

    assert agents(yaml.safe_load_all(text)) == agents(fresh) != []
