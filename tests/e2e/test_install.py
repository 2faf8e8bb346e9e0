"""Each way to install, applied with the real kubectl and helm."""

import base64
import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import product

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes

from testbed.api import Api, Refused
from testbed.controller import pod_path
from testbed.controlplane import ControlPlane
from testbed.install import BASE, MUTATING, VALIDATING, WITH_CONTROLLER, CommandFailed, Install
from testbed.pods import captured_pod, memory_of
from testbed.process import free_port
from testbed.prometheus import PrometheusServer, container_use
from testbed.registration import OPT_IN
from testbed.server import ROOT
from testbed.tools import tool
from testbed.traffic import is_shaped
from testbed.waiting import eventually
from tests.builders import container
from tests.cli.running import run
from tests.e2e.teams import replica as web_pod
from webhook.formats import contract
from webhook.tls.certificates import KeyPair, issue, make_authority, service_names

DAY = timedelta(days=1)
SHAPED = ("4505Mi", "4505Mi")


@pytest.fixture(scope="module")
def client_ca():
    return make_authority(datetime.now(UTC), DAY)


@pytest.fixture(scope="module")
def plane(tmp_path_factory, client_ca):
    """Its API server shows webhooks a client certificate, set up as docs/security.md describes."""
    directory = tmp_path_factory.mktemp("install")
    client = client_certificate(client_ca, "kube-apiserver")
    user = {
        "client-certificate-data": encode(client.certificate_pem),
        "client-key-data": encode(client.key_pem),
    }
    credentials = directory / "webhooks.kubeconfig"
    credentials.write_text(
        json.dumps({"apiVersion": "v1", "kind": "Config", "users": [{"name": "*", "user": user}]})
    )
    version = {"apiVersion": "apiserver.config.k8s.io/v1"}
    configuration = {**version, "kind": "WebhookAdmissionConfiguration", "kubeConfigFile": str(credentials)}
    plugins = [
        {"name": f"{kind}AdmissionWebhook", "configuration": configuration}
        for kind in ("Mutating", "Validating")
    ]
    admission = directory / "admission.json"
    admission.write_text(json.dumps({**version, "kind": "AdmissionConfiguration", "plugins": plugins}))
    tool("kubectl"), tool("helm")
    with ControlPlane(directory, [f"--admission-control-config-file={admission}"]) as plane:
        yield plane


@pytest.fixture
def install(plane, request):
    with Install(plane, getattr(request, "param", "podshaper-system")) as install:
        yield install
        for replica in install.webhook.started + install.controller.started:
            print(replica.output()[-3000:])  # pytest shows it if the test failed
        kinds = (
            "mutatingwebhookconfigurations,validatingwebhookconfigurations,clusterroles,clusterrolebindings,"
            "validatingadmissionpolicies,validatingadmissionpolicybindings"
        )
        ours = ("--selector=app.kubernetes.io/name=podshaper", f"--namespace={install.namespace}")
        install.kubectl("delete", f"{kinds},roles,rolebindings,priorityclasses", *ours, "--wait=false")


def encode(data):
    return base64.b64encode(data).decode()


def client_certificate(authority, name):
    template = issue(authority, [name], datetime.now(UTC), DAY)
    certificate = x509.CertificateBuilder(
        issuer_name=authority.certificate.subject,
        subject_name=x509.Name.from_rfc4514_string(f"CN={name}"),
        public_key=template.key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=template.certificate.not_valid_before_utc,
        not_valid_after=template.certificate.not_valid_after_utc,
    ).sign(authority.key, hashes.SHA256())
    return KeyPair(certificate, template.key)


def create_executor(install, namespace=None):
    return install.api.create_pod(namespace or install.opted_in, captured_pod())


def bundles(install):
    return [
        install.api.get(path)["webhooks"][0]["clientConfig"].get("caBundle")
        for path in (MUTATING, VALIDATING)
    ]


def allowed(install, verb, resource, name="", namespace="podshaper-system", group="", account="podshaper"):
    attributes = {"verb": verb, "group": group, "resource": resource, "name": name, "namespace": namespace}
    spec = {"user": f"system:serviceaccount:{install.namespace}:{account}", "resourceAttributes": attributes}
    review = install.api.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})
    return review["status"]["allowed"]


def wait_for_a_live_controller(replica):
    eventually(lambda: replica.metrics().value("podshaper_controller_live") == 1, "a live controller")


def test_the_base_shapes_pods_of_opted_in_namespaces_with_no_manual_step(install):
    install.kustomize()
    install.webhook.start()
    install.wait_until_live()

    assert memory_of(create_executor(install)) == SHAPED
    assert not is_shaped(create_executor(install, install.api.create_namespace()))
    # The API server learns of labels in order, so once it acts on the marker's, it knows kube-system's.
    marker = install.api.create_namespace()
    for name in ("kube-system", marker):
        install.api.patch(f"/api/v1/namespaces/{name}", {"metadata": {"labels": OPT_IN}})
    eventually(lambda: is_shaped(create_executor(install, marker)), "the labels to be known")
    assert not is_shaped(create_executor(install, "kube-system"))

    install.webhook.stop()  # so that nothing could put it back
    injected = bundles(install)
    install.kubectl("apply", "-k", BASE)
    assert all(injected)
    assert bundles(install) == injected


@pytest.mark.parametrize("name", ["podshaper", "podshaper-controller"])
def test_its_own_pods_pass_the_restricted_profile(install, name):
    assert "Warning" not in install.kustomize(WITH_CONTROLLER)
    deployment = install.api.get(f"/apis/apps/v1/namespaces/{install.namespace}/deployments/{name}")
    pod = deployment["spec"]["template"]
    pod["metadata"]["name"] = "podshaper"

    install.api.create_pod(install.namespace, pod, dry_run=True)
    del pod["spec"]["securityContext"]
    with pytest.raises(Refused, match='violates PodSecurity "restricted'):
        install.api.create_pod(install.namespace, pod, dry_run=True)


def test_its_account_can_reach_no_other_secret_configuration_or_pod(install):
    install.kustomize()
    within = f"/api/v1/namespaces/{install.namespace}"
    token = install.api.create(f"{within}/serviceaccounts/podshaper/token", {"spec": {}})["status"]["token"]
    own = Api(install.plane.url, install.plane.ca, token)
    eventually(lambda: own.request("GET", f"{within}/secrets?fieldSelector=metadata.name=podshaper-tls").ok)

    for path in (
        f"{within}/secrets",
        f"{within}/secrets/another",
        f"{within}/configmaps",
        "/api/v1/namespaces/default/secrets/podshaper-tls",
        "/api/v1/pods",
        MUTATING + "-another",
    ):
        assert own.request("GET", path).status_code == 403, path
    assert not allowed(install, "update", "configmaps", "podshaper-policy")
    assert not allowed(install, "create", "secrets", namespace="default")
    own.close()


@pytest.mark.parametrize("install", ["platform"], indirect=True)
def test_the_chart_installs_upgrades_and_uninstalls_in_any_namespace(install, client_ca, tmp_path):
    labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    install.api.create("/api/v1/namespaces", {"metadata": {"name": "platform", "labels": labels}})
    clients = {"metadata": {"name": "clients"}, "data": {"ca.crt": client_ca.certificate_pem.decode()}}
    install.api.create("/api/v1/namespaces/platform/configmaps", clients)
    values = "--set=workers=2,clientAuth.caConfigMap=clients,clientAuth.names={kube-apiserver}"

    assert "PodSecurity" not in install.chart(values)
    [replica] = install.webhook.start()
    first = install.wait_until_live()
    assert memory_of(create_executor(install)) == SHAPED
    assert replica.request("POST", "/mutate")[0] == 403  # as it shows no certificate

    policy = tmp_path / "policy.yaml"
    policy.write_text((BASE / "policy.yaml").read_text().replace("memory: {}", "memory: {max: 64}"))
    with pytest.raises(CommandFailed, match=r"policy\.yaml:10: rules\[0\]\.memory\.max"):
        install.chart(values, f"--set-file=policy={policy}")

    policy.write_text(policy.read_text().replace("64", "64Gi"))
    install.chart(values, f"--set-file=policy={policy}")
    eventually(lambda: install.probe() not in ("", first), "the new policy")

    install.helm("uninstall", "podshaper")
    # Pods would also pass if a configuration were left behind and its calls failed.
    assert [install.api.request("GET", path).status_code for path in (MUTATING, VALIDATING)] == [404, 404]
    eventually(lambda: not is_shaped(create_executor(install)), "pods to pass unshaped")


@pytest.mark.parametrize("install", ["selective"], indirect=True)
def test_the_charts_selectors_and_conditions_narrow_the_pods_that_are_sent(install, tmp_path):
    api, values = install.api, tmp_path / "values.json"
    narrowing = {
        "namespaceSelector": {
            "matchLabels": {"tier": "batch"},
            "matchExpressions": [{"key": "frozen", "operator": "DoesNotExist"}],
        },
        "objectSelector": {"matchExpressions": [{"key": "skip", "operator": "DoesNotExist"}]},
        "matchConditions": [{"name": "a", "expression": "!has(request.name) || request.name != 'canary'"}],
    }
    values.write_text(json.dumps(narrowing))
    install.chart(f"--values={values}")
    install.webhook.start()

    def is_sent(namespace_labels, **metadata):
        obj = captured_pod()
        obj["metadata"] |= metadata
        return is_shaped(api.create_pod(api.create_namespace(namespace_labels), obj, dry_run=True))

    chosen = OPT_IN | {"tier": "batch"}
    eventually(lambda: is_sent(chosen), "a chosen pod to be shaped")
    assert not any(map(is_sent, (OPT_IN, {"tier": "batch"}, chosen | {"frozen": "yes"})))
    assert (is_sent(chosen, labels={"skip": "yes"}), is_sent(chosen, name="canary")) == (False, False)


def test_own_files_are_served_and_replaced_with_no_right_to_secrets(install, tmp_path):
    overlay = shutil.copytree(BASE.parent, tmp_path / "manifests") / "overlays" / "own-certificate"
    authority = make_authority(datetime.now(UTC), DAY)
    (overlay / "ca.crt").write_bytes(authority.certificate_pem)

    def apply_new_pair():
        pair = issue(authority, service_names("podshaper", install.namespace), datetime.now(UTC), DAY)
        (overlay / "tls.crt").write_bytes(pair.certificate_pem)
        (overlay / "tls.key").write_bytes(pair.key_pem)
        install.kustomize(overlay)
        return pair.certificate_pem

    apply_new_pair()
    [replica] = install.webhook.start()
    install.wait_until_live()
    renewed = apply_new_pair()
    replica.sync_volumes()
    eventually(lambda: replica.certificate() == renewed, "the new files to be served")
    install.balancer.drop_connections()

    assert memory_of(create_executor(install)) == SHAPED
    assert not allowed(install, "get", "secrets", "podshaper-tls")


def test_the_controllers_account_deletes_no_pod_changes_no_node_or_policy_and_reads_no_secret(install):
    install.kustomize(WITH_CONTROLLER)
    may = partial(allowed, install, account="podshaper-controller")
    eventually(lambda: may("patch", "configmaps", "podshaper-digest"))

    assert may("create", "podgroups", namespace="default", group="scheduling.volcano.sh")
    for verb in ("create", "update", "delete"):
        assert not may(verb, "pods", namespace="default")
    for verb in ("update", "patch", "delete"):
        assert not may(verb, "podgroups", namespace="default", group="scheduling.volcano.sh")
        assert not may(verb, "nodes", namespace="")
        assert not may(verb, "configmaps", "podshaper-policy")
        assert not may(verb, "leases", "another", group="coordination.k8s.io")
    assert not may("get", "secrets", "podshaper-tls")
    assert not allowed(install, "patch", "configmaps", "podshaper-digest")


@pytest.mark.parametrize("install", ["measuring"], indirect=True)
def test_with_the_switch_sizes_are_stored_and_read_and_no_other_config_map_is_opened(install, tmp_path):
    api, namespace, now = install.api, install.opted_in, int(time.time())
    use = container_use(namespace, "web-7c8d9f5b4-qwrtz", [(now - 600, 4500)])
    with PrometheusServer(tmp_path, use) as prometheus:
        values = "enabled=true", "measure=true", f"prometheus.url={prometheus.url}"
        install.chart(
            *(f"--set=controller.{each}" for each in values),
            f"--set-file=policy={ROOT}/policies/measure.yaml",
        )
        install.webhook.start(wait=False)
        install.controller.start()
        install.wait_until_live()
        web = web_pod(limit="4505Mi")
        api.create_pod(namespace, web)
        eventually(
            lambda: memory_of(api.create_pod(namespace, web, dry_run=True))[1] == "5175Mi", "the raise"
        )
    for account, verb in product(("podshaper", "podshaper-controller"), ("get", "list", "create", "patch")):
        for name in ("", "another"):
            assert not allowed(install, verb, "configmaps", name, namespace, account=account)


def test_with_the_controller_a_kill_raises_the_next_pod_and_is_announced_and_explained(install):
    api, namespace = install.api, install.opted_in
    install.kustomize(WITH_CONTROLLER)
    install.apply_policy((ROOT / "policies" / "learn-from-oom.yaml").read_text())
    replicas = install.webhook.start(wait=False) + install.controller.start()
    install.wait_until_live()
    template = {
        "metadata": {"labels": {"app": "shop"}},
        "spec": {"containers": [container("app", heap="4g", limit="4Gi")]},
    }
    spec = {"selector": {"matchLabels": {"app": "shop"}}, "template": template}
    shop = api.create(
        f"/apis/apps/v1/namespaces/{namespace}/deployments", {"metadata": {"name": "shop"}, "spec": spec}
    )
    owner = {
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "name": "shop-5d9c",
        "uid": "1",
        "controller": True,
    }
    metadata = {"generateName": "shop-", "labels": {"pod-template-hash": "5d9c"}, "ownerReferences": [owner]}
    pod = template | {"metadata": metadata}  # as its ReplicaSet would make it
    first = api.create_pod(namespace, pod)
    assert memory_of(first) == SHAPED

    path = f"/api/v1/namespaces/{namespace}/pods/{first['metadata']['name']}"
    killed = {"terminated": {"reason": "OOMKilled", "exitCode": 137}}
    status = {
        "name": "app",
        "image": "shop",
        "imageID": "",
        "ready": False,
        "restartCount": 0,
        "state": killed,
    }
    api.patch(f"{path}/status", {"status": {"containerStatuses": [status]}})
    events = f"/api/v1/namespaces/{namespace}/events"
    [event] = eventually(lambda: api.get(events, fieldSelector="reason=MemoryRaised")["items"], "the Event")
    assert event["involvedObject"]["uid"] == shop["metadata"]["uid"]
    assert "OOMKilled at 4505Mi; later pods get 5406Mi" in event["message"]

    wait_for_a_live_controller(replicas[0])
    eventually(lambda: memory_of(api.create_pod(namespace, pod, dry_run=True)) != SHAPED, "the raise")
    second = api.create_pod(namespace, pod)
    assert memory_of(second) == ("5406Mi", "5406Mi")

    flags = "--kubeconfig", install.plane.kubeconfig, "-n", namespace
    said = run("explain", *flags, f"pod/{second['metadata']['name']}").stdout
    assert "rule learn-from-oom" in said
    assert "OOMKilled at 4505Mi, + step 901Mi" in said
    assert not [each for each in replicas if "forbidden" in each.output()]


def create_numbered_executor(install, number):
    pod = captured_pod("spark-4.3.0-executor-default")
    pod["metadata"]["name"] = f"exec-{number}"
    pod["metadata"]["labels"]["spark-exec-id"] = str(number)
    return install.api.create_pod(install.opted_in, pod)


def held(install):
    pods = install.api.pods(install.opted_in)
    gate = {"name": contract.GATE}
    return [each["metadata"]["name"] for each in pods if gate in each["spec"].get("schedulingGates", ())]


def finish(api, path):
    """As the Job controller would, which does not run here."""
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    conditions = [{"type": each, "status": "True"} for each in ("SuccessCriteriaMet", "Complete")]
    status = {"startTime": now, "completionTime": now, "succeeded": 1, "conditions": conditions}
    api.patch(f"{path}/status", {"status": status})


@pytest.mark.parametrize("install", ["batch-platform"], indirect=True)
def test_the_charts_controller_releases_in_turn_and_its_uninstall_releases_the_rest(install, tmp_path):
    api, name = install.api, "podshaper-release-gates"
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    api.create("/api/v1/namespaces", {"metadata": {"name": install.namespace, "labels": labels}})
    policy = tmp_path / "policy.yaml"
    text = (ROOT / "policies" / "spark-batch.yaml").read_text()
    policy.write_text(text.replace("maxExecutors: 20", "maxExecutors: 1"))
    install.chart("--set=controller.enabled=true", f"--set-file=policy={policy}")
    replicas = install.webhook.start(wait=False) + install.controller.start()
    install.wait_until_live()
    wait_for_a_live_controller(replicas[0])

    def usage():
        result = run("usage", "--kubeconfig", install.plane.kubeconfig, "-o", "json")
        queues = json.loads(result.stdout)["queues"] if result.exit_code == 0 else []
        totals = [each["total"] for each in queues if each["queue"] == f"root.spark.{install.opted_in}"]
        return [(each["pending"], each["held"]) for each in totals]

    for number in (1, 2, 3):
        create_numbered_executor(install, number)
    assert held(install) == ["exec-2", "exec-3"]
    eventually(lambda: usage() == [(1, 2)], "usage to be published")
    api.delete(f"/api/v1/namespaces/{install.opted_in}/pods/exec-1")
    eventually(lambda: held(install) == ["exec-3"], "the oldest to be released")
    eventually(lambda: usage() == [(1, 1)], "usage to follow")
    assert not [each for each in replicas if "forbidden" in each.output()]

    install.controller.stop()
    path = f"/apis/batch/v1/namespaces/{install.namespace}/jobs/{name}"
    may = partial(allowed, install, namespace=install.opted_in, account=name)
    assert not may("patch", "pods")
    with ThreadPoolExecutor() as pool:
        uninstall = pool.submit(install.helm, "uninstall", "podshaper", "--timeout=60s")
        pod = eventually(lambda: api.get(path), "the hook's Job", ignoring=(Refused,))["spec"]["template"]
        assert api.request("GET", MUTATING).status_code == 404  # so no pod is gated after the hook's list
        api.create_pod(install.namespace, pod | {"metadata": {"name": "restricted"}}, dry_run=True)
        eventually(lambda: may("patch", "pods"), "the hook's rights")
        account = install.plane.service_account_kubeconfig(
            install.namespace, pod["spec"]["serviceAccountName"]
        )
        result = run(*pod["spec"]["containers"][0]["args"], "--kubeconfig", account)
        finish(api, path)
        uninstall.result()

    assert (result.exit_code, result.output) == (0, "released 1 pod\n")
    assert held(install) == []
    eventually(lambda: not may("patch", "pods"), "the hook's rights to go")


@pytest.mark.parametrize("install", ["watching"], indirect=True)
def test_doctor_follows_the_agents_from_their_namespace_to_the_controllers_last_poll(install):
    api, agents = install.api, "watching-agents"
    install.chart("--set", f"agent.enabled=true,agent.namespace={agents}")
    daemons = f"/apis/apps/v1/namespaces/{agents}/daemonsets/{contract.AGENT}"

    def says(text):
        def lines():
            output = run("doctor", "--kubeconfig", install.plane.kubeconfig).stdout
            return " ".join(output.split())

        eventually(lambda: text in lines(), text, interval=0.5)

    install.webhook.start()
    install.wait_until_live()
    says("BROKEN agents no node is to have one")
    api.patch(f"{daemons}/status", {"status": {"desiredNumberScheduled": 1}})
    says("BROKEN agents none of 1 is ready")
    api.patch(f"{daemons}/status", {"status": {"numberReady": 1}})
    says(f"BROKEN agents the ConfigMap {agents}/podshaper-agent lacks the controller's certificate")

    install.controller.start()
    template = api.get(daemons)["spec"]["template"]  # The namespace's level must let such a pod in.
    template["spec"] |= {"nodeName": "node-1"}
    template["spec"]["containers"][0]["ports"][0]["containerPort"] = free_port()
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": contract.AGENT, "uid": "1"}
    template["metadata"] |= {"name": "agent", "ownerReferences": [owner]}
    ready = {"phase": "Running", "podIP": "127.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]}
    api.patch(f"{pod_path(api.create_pod(agents, template))}/status", {"status": ready})
    says("BROKEN agents 1 of 1 are ready, and the controller collects from 0 node-1: Connection refused")
    says("ok rights")
    assert not allowed(install, "patch", "configmaps", "other", agents, account="podshaper-controller")
    api.delete(daemons)
    says(f"BROKEN agents the DaemonSet {agents}/podshaper-agent does not exist")
