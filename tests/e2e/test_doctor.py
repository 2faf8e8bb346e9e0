"""`podshaper doctor` against a real API server, with one link broken at a time."""

import base64
import json
import os
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pytest
import yaml
from click.testing import CliRunner

from testbed.controller import Controller, executor_pod
from testbed.process import free_port
from testbed.registration import CONFIGURATIONS, OPT_IN, pod_webhook, register
from testbed.server import Server
from testbed.waiting import eventually
from tests.builders import ROOT, policy_text
from tests.e2e.test_batch import CRDS, POD_GROUP_CRD
from webhook.cli import main
from webhook.policy import DEFAULT_POLICY, load_policy
from webhook.tls.certificates import issue, make_authority

NOW = datetime.now(UTC)
DAY = timedelta(days=1)
STRANGER = make_authority(NOW - 100 * DAY, 1000 * DAY)


@dataclass
class Report:
    status: int
    text: str

    def links(self, verdict):
        return [line[13:27].strip() for line in self.text.splitlines() if line[:12].strip() == verdict]


def encoded(data):
    return base64.b64encode(data).decode()


@pytest.fixture(autouse=True)
def _own_home(monkeypatch, tmp_path):
    """No test may find the kubeconfig, or the pod's account, of whoever runs it."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBECONFIG", "")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "")
    for flag in ("KUBECONFIG", "CONTEXT", "NAMESPACE"):
        monkeypatch.delenv(f"PODSHAPER_{flag}", raising=False)


def run(*args):
    result = CliRunner().invoke(main, ["doctor", *map(str, args)], catch_exceptions=False)
    return Report(result.exit_code, result.output)


@pytest.fixture(scope="module")
def control_plane(own_control_plane):
    """Our own, as the doctor looks at every webhook and every held pod."""
    return own_control_plane


@pytest.fixture(scope="module")
def server(api, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("podshaper"), namespace=api.create_namespace()) as server:
        yield server


class Install:
    """The module's server, under a configuration, a Service and a policy that one test may break."""

    def __init__(self, control_plane, server, scope):
        self.api, self.server, self.kubeconfig = control_plane.api, server, control_plane.kubeconfig
        self.registration = register(self.api, server, scope=scope)
        self.namespace = self.registration.probe_namespace
        self.own = f"/api/v1/namespaces/{server.namespace}"
        self.set_policy(DEFAULT_POLICY.read_text())

    def put(self, resource, name, **body):
        self.api.delete(f"{self.own}/{resource}/{name}")
        self.api.create(f"{self.own}/{resource}", {"metadata": {"name": name}, **body})

    def set_policy(self, text):
        self.put("configmaps", "podshaper-policy", data={"policy.yaml": text})

    def edit(self, *, port=None, bundle=None, **fields):
        path = f"{CONFIGURATIONS}/{self.registration.name}"
        webhook = self.api.get(path)["webhooks"][0] | fields
        if port:
            webhook["clientConfig"]["service"]["port"] = port
        if bundle is not None:
            webhook["clientConfig"]["caBundle"] = encoded(bundle)
        self.api.patch(path, {"webhooks": [webhook]})

    def doctor(self, *args, kubeconfig=None):
        name = self.registration.name
        return run("--kubeconfig", kubeconfig or self.kubeconfig, "--webhook-configuration", name, *args)

    def doctor_once_it_says(self, text):
        """The API server takes a moment to act on an edit."""
        return eventually(lambda: text in (report := self.doctor()).text and report, text)

    def remove(self):
        self.registration.remove()
        for path in ("services/podshaper", "secrets/podshaper-tls", "configmaps/podshaper-policy"):
            self.api.delete(f"{self.own}/{path}")


@pytest.fixture
def install(control_plane, server, scope):
    install = Install(control_plane, server, scope)
    yield install
    install.remove()


def test_a_healthy_install_passes_every_link_and_no_pod_is_left(install, api):
    report = install.doctor()
    assert report.status == 0, report.text
    assert (
        " ".join(report.links("ok"))
        == "cluster configuration service caBundle certificate namespace policy probe order"
    )
    assert "is not taken back" in report.text  # No controller runs, so it says what is unguarded.
    assert f"in force, hash {load_policy(DEFAULT_POLICY).hash}" in report.text
    assert api.pods(install.namespace) == []


def test_podshapers_own_namespace_stands_for_one_that_has_opted_in(install):
    report = install.doctor("-n", install.server.namespace)
    assert report.status == 0
    assert f"a dry-run pod in {install.namespace}" in report.text


def test_the_probe_passes_restricted_pod_security_a_limit_range_and_a_quota(install, api, new_namespace):
    strict = new_namespace({"pod-security.kubernetes.io/enforce": "restricted"})
    path, metadata = f"/api/v1/namespaces/{strict}", {"name": "strict"}
    limit = {"type": "Container", "min": {"cpu": "250m", "memory": "1Gi"}, "max": {"memory": "64Gi"}}
    api.create(f"{path}/limitranges", {"metadata": metadata, "spec": {"limits": [limit]}})
    hard = {"limits.cpu": "1", "limits.memory": "2Gi"}
    quota = api.create(f"{path}/resourcequotas", {"metadata": metadata, "spec": {"hard": hard}})
    status = {"hard": hard, "used": dict.fromkeys(hard, "0")}
    api.patch(f"{path}/resourcequotas/{quota['metadata']['name']}/status", {"status": status})
    report = install.doctor("-n", strict)
    assert report.status == 0, report.text
    assert "probe" in report.links("ok")


@pytest.mark.parametrize(("policy", "effect"), [("Ignore", "created unshaped"), ("Fail", "are refused")])
def test_with_every_replica_down_it_says_that_nothing_listens(install, policy, effect):
    install.edit(port=free_port(), failurePolicy=policy)
    report = install.doctor_once_it_says(effect)
    assert (report.status, report.links("BROKEN")) == (1, ["replicas", "probe"])
    assert "nothing listens" in report.text


@pytest.mark.parametrize(
    ("bundle", "cause"),
    [(STRANGER.certificate_pem, "wrong CA"), (b"", "it is empty"), (b"junk", "holds no certificate")],
    ids=["another CA", "wiped", "junk"],
)
def test_a_bad_ca_bundle_is_told_from_an_outage(install, bundle, cause):
    install.edit(bundle=bundle)
    report = install.doctor_once_it_says("created unshaped")
    assert (report.status, report.links("BROKEN")) == (1, ["caBundle", "probe"])
    assert cause in report.text


@pytest.mark.parametrize(
    ("host", "age", "is_trusted", "cause"),
    [
        ("podshaper.{}.svc", 0, False, "wrong CA: it did not sign the certificate in the Secret"),
        ("podshaper.{}.svc", 91, True, "it expired on"),
        ("podshaper.{}.svc", 85, True, "it expires on"),
        ("podshaper.{}.svc.cluster.local", 0, True, "it does not name"),
    ],
)
def test_inside_a_cluster_the_certificate_is_read_from_the_secret(install, host, age, is_trusted, cause):
    leaf = issue(STRANGER, [host.format(install.server.namespace)], NOW - age * DAY, 90 * DAY)
    install.put("secrets", "podshaper-tls", data={"tls.crt": encoded(leaf.certificate_pem)})
    # Headless, so that the API server has no address to dial.
    install.put(
        "services", "podshaper", spec={"clusterIP": "None", "ports": [{"port": (port := free_port())}]}
    )
    install.edit(port=port, bundle=STRANGER.certificate_pem if is_trusted else None)
    report = install.doctor_once_it_says("every replica is down")
    assert report.status == 1
    assert cause in report.text


def test_a_missing_service_is_named(install, api):
    api.delete(f"{install.own}/services/podshaper")
    report = install.doctor()
    assert (report.status, report.links("BROKEN")[0]) == (1, "service")


def test_a_namespace_that_has_not_opted_in_gets_the_command_that_does_it(install, new_namespace):
    outsider = new_namespace(enabled=False)
    report = install.doctor("-n", outsider)
    assert (report.status, report.links("BROKEN")) == (1, ["namespace"])
    assert f"kubectl label --overwrite namespace {outsider} podshaper.io/enabled=true`" in report.text


def test_the_configurations_own_selector_decides_who_has_opted_in(install, scope):
    excluded = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [install.namespace]}
    install.edit(namespaceSelector={"matchLabels": OPT_IN | scope, "matchExpressions": [excluded]})
    assert "excluded by name" in install.doctor("-n", install.namespace).text
    report = install.doctor()
    assert report.status == 1
    assert "no namespace has opted in" in report.text


def test_a_cluster_without_podshaper_is_told_how_to_install_it(control_plane):
    report = run("--kubeconfig", control_plane.kubeconfig, "--webhook-configuration", "absent")
    assert (report.status, report.links("BROKEN")) == (1, ["configuration"])
    assert "not installed" in report.text


def test_a_broken_policy_is_given_with_its_line(install):
    install.set_policy(
        "apiVersion: podshaper.io/v1\nkind: Policy\nrules:\n  - {name: a, memory: {heap: 4}}\n"
    )
    report = install.doctor()
    assert (report.status, report.links("BROKEN")) == (1, ["policy"])
    assert "policy.yaml:4: rules[0].memory.heap" in report.text


def test_a_valid_policy_that_is_not_in_force_is_a_fault(install):
    install.set_policy("apiVersion: podshaper.io/v1\nkind: Policy\nrules: [{name: other, memory: {}}]\n")
    report = install.doctor()
    assert (report.status, report.links("BROKEN")) == (1, ["policy"])
    assert f"but {load_policy(DEFAULT_POLICY).hash} is in force" in report.text


@pytest.mark.parametrize("may_create_pods", [True, False])
def test_what_rbac_hides_is_not_checked_and_is_no_failure(install, control_plane, may_create_pods):
    kubeconfig = control_plane.service_account_kubeconfig(install.namespace, user := secrets.token_hex(4))
    if may_create_pods:
        control_plane.grant(
            install.namespace, user, [{"apiGroups": [""], "resources": ["pods"], "verbs": ["create"]}]
        )

    def examined():
        report = install.doctor("-n", install.namespace, kubeconfig=kubeconfig)
        return ("probe" in report.links("ok")) == may_create_pods and report

    report = eventually(examined, "the grant to take effect")
    assert report.status == 0, report.text
    assert {"configuration", "caBundle", "namespace", "policy"} <= set(report.links("not checked"))


def state_of(report, link):
    return next(line[:12].strip() for line in report.text.splitlines() if line[13:27].strip() == link)


def test_a_controller_that_has_died_is_a_fault_while_executors_are_held(install, api, tmp_path):
    options = {"kubeconfig": install.kubeconfig, "namespace": install.server.namespace, "lease_duration": 2}
    with Controller(tmp_path, policy=DEFAULT_POLICY, **options) as controller:
        controller.wait_until_leading()
        assert state_of(install.doctor_once_it_says(" leads"), "controller") == "ok"
    name = api.create_pod(install.namespace, executor_pod("app", 9, is_held=True))["metadata"]["name"]
    report = install.doctor_once_it_says("no replica leads")
    api.delete(f"/api/v1/namespaces/{install.namespace}/pods/{name}")
    api.delete(
        f"/apis/coordination.k8s.io/v1/namespaces/{install.server.namespace}/leases/podshaper-controller"
    )
    assert (report.status, report.links("BROKEN")) == (1, ["controller"])
    assert "held" in report.text
    assert "podshaper release-gates" in report.text


def test_a_policy_that_needs_a_controller_is_told_that_none_runs(install):
    install.set_policy(policy_text({"memory": {"max": "8Gi", "oom": {}}, "batch": {"maxExecutors": 2}}))
    report = install.doctor()
    assert state_of(report, "controller") == "BROKEN"
    assert "needs one for maxExecutors, memory.oom" in report.text


def test_the_controllers_rights_are_those_of_its_manifest_and_a_missing_one_is_named(install, control_plane):
    api, own = control_plane.api, install.server.namespace
    folder = ROOT / "manifests/base"
    documents = yaml.safe_load_all((folder / "controller-rbac.yaml").read_text())
    rules = [rule for each in documents for rule in each.get("rules", ())]
    deployment = next(yaml.safe_load_all((folder / "controller-deployment.yaml").read_text()))
    deployment["metadata"]["namespace"] = own
    path = f"/apis/apps/v1/namespaces/{own}/deployments"
    api.create(path, deployment)
    try:
        control_plane.grant(
            own, "podshaper-controller", [each for each in rules if "events" not in each["resources"]]
        )
        assert state_of(install.doctor_once_it_says("may not create events\n"), "rights") == "BROKEN"
        control_plane.grant(own, "podshaper-controller", rules)
        assert install.doctor_once_it_says("may do what the controller needs").links("BROKEN") == [
            "controller"
        ]
        capped = {"batch": {"maxExecutors": 2}}
        install.set_policy(policy_text(capped))
        assert (
            state_of(install.doctor_once_it_says("may not patch pods, so maxExecutors"), "rights") == "BROKEN"
        )
        control_plane.grant(
            own, "podshaper-controller", [{"apiGroups": [""], "resources": ["pods"], "verbs": ["patch"]}]
        )
        report = install.doctor_once_it_says("may do what the controller needs")
        assert state_of(report, "rights") == "ok"
        install.set_policy(policy_text({"batch": {"scheduler": "volcano"}}))
        assert state_of(install.doctor_once_it_says("Volcano's gangs cannot work"), "rights") == "BROKEN"
        groups = {"apiGroups": ["scheduling.volcano.sh"], "resources": ["podgroups"], "verbs": ["create"]}
        control_plane.grant(own, "podshaper-controller", [groups])
        assert state_of(install.doctor_once_it_says("may keep its reservation"), "rights") == "warning"
        install.set_policy(policy_text(capped | {"memory": {"max": "8Gi", "oom": {}}}))
        assert state_of(install.doctor_once_it_says("controller.resizePods"), "rights") == "warning"
        install.set_policy(policy_text({"memory": {"max": "8Gi", "oom": {"repair": True}}}))
        report = install.doctor_once_it_says("may not patch pods/resize, create pods/eviction, so oom.repair")
        assert state_of(report, "rights") == "BROKEN"
        install.set_policy(policy_text({"memory": {"measure": {}}}))
        assert state_of(install.doctor_once_it_says("so memory.measure cannot work"), "rights") == "BROKEN"
    finally:
        api.delete(f"{path}/podshaper-controller")


@pytest.fixture
def neighbour(api, server):
    """Adds a configuration whose one webhook is never called, as no namespace has its label."""
    made = []

    def add(configuration, name):
        webhook = pod_webhook(name, server, 1, {"testbed/never": "true"})
        api.create(CONFIGURATIONS, {"metadata": {"name": configuration}, "webhooks": [webhook]})
        made.append(f"{CONFIGURATIONS}/{configuration}")

    yield add
    for path in made:
        api.delete(path)


def test_kueues_webhook_must_exist_and_come_after_ours(install, neighbour):
    install.set_policy(policy_text({"batch": {"scheduler": "kueue", "queue": "q", "maxExecutors": 2}}))
    assert state_of(install.doctor(), "kueue") == "warning"
    neighbour("kueue", "mpod.kb.io")
    report = install.doctor()
    assert (state_of(report, "order"), state_of(report, "kueue")) == ("ok", "ok")
    assert "still take Kueue's quota" in report.text
    neighbour("0-kueue", "mpod.kb.io")
    assert state_of(install.doctor(), "order") == "BROKEN"


def test_without_a_second_call_a_later_webhook_is_a_fault(install, neighbour):
    neighbour("vpa-webhook-config", "vpa.k8s.io")
    assert "again after vpa-webhook-config" in install.doctor().text
    install.edit(reinvocationPolicy="Never")
    assert install.doctor().links("BROKEN") == ["order"]


def test_volcano_must_be_installed_and_let_a_driver_come_before_its_group(install, api, server):
    install.set_policy(policy_text({"batch": {"scheduler": "volcano"}}))
    assert "has no PodGroups" in install.doctor().text
    path = CONFIGURATIONS.replace("mutating", "validating")
    api.create(CRDS, POD_GROUP_CRD)
    try:
        assert state_of(install.doctor_once_it_says("PodGroups are served"), "volcano") == "ok"
        webhook = pod_webhook("validatepod.volcano.sh", server, 1, {"testbed/never": "true"})
        api.create(path, {"metadata": {"name": "volcano"}, "webhooks": [webhook]})
        report = install.doctor()
    finally:
        api.delete(f"{path}/volcano")
        api.delete(f"{CRDS}/{POD_GROUP_CRD['metadata']['name']}")
    assert (state_of(report, "volcano"), "Volcano 1.12 or later" in report.text) == ("warning", True)


def test_text_from_the_cluster_cannot_steer_the_terminal(install):
    install.put(
        "services", "podshaper", spec={"clusterIP": "None", "ports": [{"port": (port := free_port())}]}
    )
    install.edit(port=port)
    path = f"/apis/apps/v1/namespaces/{install.server.namespace}/deployments"
    labels = {"app": "podshaper"}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "none"}]}}
    spec = {"paused": True, "selector": {"matchLabels": labels}, "template": template}
    install.api.create(path, {"metadata": {"name": "podshaper"}, "spec": spec})
    try:
        condition = {"type": "Odd", "status": "False", "reason": "Odd", "message": "[red]\x1b[2J\nok"}
        install.api.patch(f"{path}/podshaper/status", {"status": {"conditions": [condition]}})
        assert r"Odd: [red]\x1b[2J\nok" in install.doctor_once_it_says("the Deployment has 0 of 1").text
    finally:
        install.api.delete(f"{path}/podshaper")


@pytest.fixture
def dead_kubeconfig(control_plane, tmp_path):
    """Its one context, `dead`, names a port that nothing listens on."""
    path = control_plane.write_kubeconfig(
        tmp_path / "dead", {"token": "x"}, f"https://127.0.0.1:{free_port()}"
    )
    path.write_text(path.read_text().replace("testbed", "dead"))
    return path


def test_in_a_kubeconfig_list_the_first_current_context_wins(
    control_plane, dead_kubeconfig, monkeypatch, tmp_path
):
    (tmp_path / "empty").touch()
    files = [tmp_path / "absent", tmp_path / "empty", control_plane.kubeconfig, dead_kubeconfig]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, files)))
    assert "cluster" in run().links("ok")
    for report in (run("--context", "dead"), run("--kubeconfig", dead_kubeconfig)):
        assert (report.status, report.links("BROKEN")) == (1, ["cluster"])
    assert "no context 'typo'" in run("--context", "typo").text


def test_the_home_kubeconfig_and_its_namespace_are_the_last_resort(install, control_plane, tmp_path):
    assert "no kubeconfig at ~/.kube/config" in run().text
    config = json.loads(control_plane.service_account_kubeconfig(install.namespace, "nobody").read_text())
    config["contexts"][0]["context"]["namespace"] = "my-team"
    (tmp_path / ".kube").mkdir()
    (tmp_path / ".kube/config").write_text(json.dumps(config))
    assert "my-team is taken to have opted in" in run().text


@pytest.mark.parametrize("text", ["[1]", "contexts: [3]", "token: s3cret: {"])
def test_a_malformed_kubeconfig_is_named_and_not_quoted(tmp_path, text):
    (path := tmp_path / "config").write_text(text)
    assert run("--kubeconfig", path) == Report(1, f"cannot use the kubeconfig {path}: it is malformed\n")
