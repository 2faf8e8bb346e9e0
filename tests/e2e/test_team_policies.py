"""Teams on the shipped manifests, each with a token that has rights in its own namespace alone."""

import json
import re
import time
from contextlib import closing

import pytest

from testbed.controller import executor_pod, terminate
from testbed.install import BASE, CommandFailed, Install
from testbed.install import run as run_tool
from testbed.registration import OPT_IN
from testbed.waiting import eventually
from tests.builders import ROOT, container, memory, policy_text
from tests.cli.running import run
from tests.e2e.teams import executor
from webhook.cluster.client import Client
from webhook.cluster.install import Install as Installed
from webhook.cluster.teamcopies import find_copy, shard_of
from webhook.formats import contract
from webhook.kube import paths

CENTRAL = (
    policy_text(
        {"name": "ceiling", "memory": {"max": "8Gi", "oom": {}}},
        {"name": "for-another", "match": {"namespaces": ["team-secret"]}, "memory": {"headroom": 0.3}},
    )
    + "teamPolicies: {namespaces: ['team-*']}\n"
)
RBAC = "rbac.authorization.k8s.io"


@pytest.fixture(scope="module")
def install(own_control_plane):
    with Install(own_control_plane) as install:
        install.kustomize(BASE.parent / "overlays" / "team-policies")
        install.apply_policy(CENTRAL)
        install.webhook.start(1)
        install.controller.start(1)
        install.wait_until_live()
        yield install


class Tenant:
    def __init__(self, install, name, verbs=("*",)):
        self.install, self.api, self.name = install, install.api, name
        self.api.create(paths.NAMESPACES.path(), {"metadata": {"name": name, "labels": OPT_IN}})
        self.kubeconfig = install.plane.service_account_kubeconfig(name, "developer")
        rules = [
            {"apiGroups": ["", "apps"], "resources": ["pods", "configmaps", "deployments"], "verbs": verbs}
        ]
        self.api.create(
            f"/apis/{RBAC}/v1/namespaces/{name}/roles", {"metadata": {"name": "own"}, "rules": rules}
        )
        binding = {
            "metadata": {"name": "own"},
            "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": "own"},
            "subjects": [{"kind": "ServiceAccount", "namespace": name, "name": "developer"}],
        }
        self.api.create(f"/apis/{RBAC}/v1/namespaces/{name}/rolebindings", binding)
        self.status = paths.CONFIG_MAPS.path(name, contract.STATUS)
        eventually(lambda: self.api.request("GET", self.status).ok, "the status")

    def apply(self, *rules, namespace=None, **entries):
        metadata = {"name": contract.POLICY_CONFIG_MAP, "namespace": namespace or self.name}
        data = {contract.POLICY_KEY: policy_text(*rules), **entries}
        body = json.dumps({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
        return run_tool("kubectl", "apply", "-f", "-", kubeconfig=self.kubeconfig, stdin=body)

    def size(self):
        return memory(self.api.create_pod(self.name, executor(), dry_run=True)["spec"]["containers"][0])[1]

    def reaches(self, size):
        eventually(lambda: self.size() == size, f"pods of {size}Mi")

    def command(self, *args):
        result = run(*args, "-n", self.name, "--kubeconfig", self.kubeconfig)
        assert result.exit_code == 0, result.output
        return result.stdout


@pytest.fixture
def tenants(install, request):
    yield [Tenant(install, f"team-{request.node.name[5:25].replace('_', '-')}-{each}") for each in "ab"]
    for replica in install.webhook.started + install.controller.started:
        print(replica.output()[-3000:])  # pytest shows it if the test failed


def test_a_rule_takes_effect_in_its_namespace_alone_and_under_the_central_max(tenants):
    ours, theirs = tenants
    ours.apply({"name": "ceiling", "match": {"namespaces": ["*"]}, "memory": {"headroom": 0.2}})
    applied = time.monotonic()
    ours.reaches(5406)
    print(f"in force after {time.monotonic() - applied:.2f} s")
    ours.apply({"memory": {"headroom": 5, "max": "1Ti"}})
    ours.reaches(8192)
    assert theirs.size() == 4505
    with pytest.raises(CommandFailed, match="forbidden"):
        ours.apply({"memory": {}}, namespace=theirs.name)
    ours.api.delete(paths.CONFIG_MAPS.path(ours.name, contract.POLICY_CONFIG_MAP))
    ours.reaches(4505)


def test_kubectl_apply_refuses_a_bad_policy_and_warns_of_what_is_not_read(tenants, install):
    ours, _ = tenants
    with pytest.raises(
        CommandFailed, match=r"policy.yaml:6: rules\[0\].memory.allowShrink: shrinking is for"
    ):
        ours.apply({"memory": {"allowShrink": True}})
    more = {"more.policy.yaml": policy_text({"name": "more", "memory": {"headroom": 0.2}}), "old.yaml": ""}
    assert "the entry 'old.yaml' is not read" in ours.apply(**more)
    ours.reaches(5406)
    body = {"metadata": {"name": contract.POLICY_CONFIG_MAP}, "data": {contract.POLICY_KEY: "["}}
    response = ours.api.request("POST", paths.CONFIG_MAPS.path(install.opted_in), body)
    assert (response.ok, "do not name its namespace" in response.headers["Warning"]) == (True, True)


def test_taking_a_power_or_a_namespace_away_and_giving_it_back(tenants, install):
    ours, theirs = tenants
    capping = CENTRAL.replace("rules:\n", "rules:\n- {name: cap, batch: {maxExecutors: 9}}\n")
    try:
        before = install.probe()
        install.apply_policy(capping)
        eventually(lambda: install.probe() != before, "the central edit")
        ours.apply({"batch": {"maxExecutors": 5}, "memory": {"headroom": 0.2}})
        theirs.apply({"memory": {"headroom": 0.2}})
        ours.reaches(5406), theirs.reaches(5406)
        install.apply_policy(CENTRAL.replace("team-*", ours.name))
        ours.reaches(4505), theirs.reaches(4505)
        events = f"/api/v1/namespaces/{ours.name}/events"
        (event,) = eventually(
            lambda: ours.api.get(events, fieldSelector="reason=PolicyRefused")["items"], "an Event"
        )
        assert "rules[0].batch.maxExecutors" in event["message"]
        install.apply_policy(capping)
        ours.reaches(5406), theirs.reaches(5406)
    finally:
        install.apply_policy(CENTRAL)


def test_history_is_listed_and_forgotten_and_nothing_of_another_team_is_seen(tenants):
    ours, theirs = tenants
    for each in tenants:
        terminate(each.api, each.api.create_pod(each.name, executor()))
        each.reaches(5406)
    listed = eventually(lambda: json.loads(ours.command("oom", "list", "-o", "json")), "the history")
    assert [(each["namespace"], each["workload"]) for each in listed] == [(ours.name, "spark/etl/executor/0")]
    status = json.dumps(ours.api.get(ours.status))
    assert (theirs.name in status, "secret" in status, "for-another" in status) == (False, False, False)
    assert run("oom", "list", "-n", theirs.name, "--kubeconfig", ours.kubeconfig).exit_code == 1

    assert "forgot container executor" in ours.command("oom", "forget", "spark/etl/*")
    assert "Nothing has been learned" in ours.command("oom", "list")
    ours.reaches(4505)
    assert theirs.size() == 5406


def test_explain_tells_what_a_pod_got_from_what_a_new_one_would(tenants):
    ours, _ = tenants
    ours.apply(
        {
            "name": "pool",
            "placement": {
                "nodeSelector": {"pool": "mine"},
                "tolerations": [{"key": "mine", "operator": "Exists"}],
            },
        }
    )
    eventually(
        lambda: ours.api.create_pod(ours.name, executor(), dry_run=True)["spec"].get("nodeSelector"),
        "the rule",
    )
    terminate(ours.api, ours.api.create_pod(ours.name, executor()))
    ours.reaches(5406)
    second = executor()
    second["metadata"]["name"] = "second"
    terminate(ours.api, ours.api.create_pod(ours.name, second))
    ours.reaches(6487)
    said = eventually(
        lambda: "gets 6487Mi" in (text := ours.command("explain", "pod/second")) and text, "the status"
    )
    got, _, new = said.partition("A new pod like it")
    assert f"with the rules ceiling, {ours.name}/pool" in got
    assert "got 5406Mi (came with request 4096Mi, limit 4505Mi): heap 4096Mi" in got
    assert "+ 901Mi, most likely for its workload's OOM history" in got
    assert ("got the nodeSelector pool=mine" in got, "got a toleration for mine" in got) == (True, True)
    assert ("6487" in got, "nodeSelector set: pool=mine" in new, "another policy" in said) == (
        False,
        True,
        False,
    )

    ours.command("oom", "forget", "*")
    assert "the arithmetic is not known" in ours.command("explain", "pod/second")

    template = {"metadata": {"labels": {"a": "b"}}, "spec": executor()["spec"] | {"restartPolicy": "Always"}}
    template["spec"]["containers"][0] = {"name": "app", "image": "app", "command": ["java", "-Xmx1g", "App"]}
    spec = {"selector": {"matchLabels": {"a": "b"}}, "template": template}
    ours.api.create(paths.DEPLOYMENTS.path(ours.name), {"metadata": {"name": "web"}, "spec": spec})
    assert "gets 2432Mi" in ours.command("explain", "deployment.apps/web")


def test_usage_shows_a_teams_own_apps_by_name(tenants, install):
    ours, theirs = tenants
    for each in tenants:
        template = executor_pod("spark-0123", 1)
        template["metadata"]["labels"]["spark-app-name"] = "nightly"
        each.api.create_pod(each.name, template)
    said = eventually(lambda: "nightly" in (text := ours.command("usage")) and text, "the usage")
    assert (f"{ours.name}/nightly (spark-0123)" in said, theirs.name in said) == (True, False)
    assert run("usage", "-n", ours.name, "--kubeconfig", install.plane.kubeconfig).stdout == said


def test_audit_says_when_the_installed_policy_is_another(tenants, install, tmp_path):
    ours, _ = tenants
    (tmp_path / "central.yaml").write_text(CENTRAL)
    ours.apply({"memory": {"headroom": 0.2}})
    ours.reaches(5406)
    ours.api.create_pod(ours.name, executor())
    assert f"the installed policy differs from this one, and has hash {install.probe()}" in ours.command(
        "audit"
    )
    said = eventually(
        lambda: "changes 0 of 1" in (text := ours.command("audit", "--installed")) and text, "the status"
    )
    assert "is not read" not in said
    said = ours.command("audit", "--policy", tmp_path / "central.yaml")
    assert ("which is the one installed" in said, "changes 0 of 1 pods" in said) == (True, True)


def test_a_spoilt_status_is_written_again_and_a_bad_request_is_dropped(tenants):
    ours, _ = tenants
    ours.api.patch(ours.status, {"data": {"status.json": "[", "forget.1": "{", "forget.2": "x" * 200_000}})
    eventually(lambda: list(ours.api.get(ours.status)["data"]) == ["status.json"], "the requests to go")
    assert "Nothing has been learned" in ours.command("oom", "list")
    ours.api.delete(ours.status)
    eventually(lambda: ours.api.request("GET", ours.status).ok, "the status to come back")


def test_a_replica_that_starts_on_a_teams_broken_policy_has_its_last_good_one(tenants, install):
    ours, theirs = tenants
    paths_of = [paths.CONFIG_MAPS.path(each.name, contract.POLICY_CONFIG_MAP) for each in tenants]
    with closing(Client.connect(install.plane.kubeconfig)) as client:
        for each in tenants:
            each.apply({"memory": {"headroom": 0.2}})
            eventually(lambda each=each: find_copy(Installed(client), each.name), "the copy")
    for each in tenants:
        each.api.create_pod(each.name, executor())
    install.webhook.stop(), install.controller.stop()
    broken = {"data": {contract.POLICY_KEY: "rules: !%C0%80 []"}}
    ours.api.patch(paths_of[0], broken)
    theirs.api.delete(paths_of[1])  # What is made anew has no past.
    theirs.api.create(
        paths.CONFIG_MAPS.path(theirs.name), broken | {"metadata": {"name": "podshaper-policy"}}
    )
    (name,) = (each["metadata"]["name"] for each in theirs.api.pods(theirs.name))
    assert (
        "gets 4505Mi"
        in run("explain", name, "-n", theirs.name, "--kubeconfig", install.plane.kubeconfig).stdout
    )
    replicas = install.webhook.start(1) + install.controller.start(1)
    install.wait_until_live()

    assert (ours.size(), "its last good rules stay" in ours.api.warnings) == (5406, True)
    assert (theirs.size(), "only the central rules apply" in ours.api.warnings) == (4505, True)
    eventually(lambda: "last good rules stay" in json.dumps(ours.api.get(ours.status)), "the status")
    (name,) = (each["metadata"]["name"] for each in ours.api.pods(ours.name))
    as_admin = run("explain", name, "-n", ours.name, "--kubeconfig", install.plane.kubeconfig).stdout
    assert ("gets 5406Mi" in ours.command("explain", name), "gets 5406Mi" in as_admin) == (True, True)
    assert not [each for each in replicas if "forbidden" in each.output()]
    with closing(Client.connect(install.plane.kubeconfig)) as client:
        eventually(lambda: not find_copy(Installed(client), theirs.name), "the outdated copy to go")
        ours.api.delete(paths.CONFIG_MAPS.path(contract.NAMESPACE, shard_of(ours.name)))
        eventually(lambda: find_copy(Installed(client), ours.name), "the copy to come back", timeout=60)
        ours.api.delete(paths_of[0])
        eventually(lambda: not find_copy(Installed(client), ours.name), "the copy to go")


def test_what_only_the_controller_saw_is_the_last_good_policy_of_a_new_webhook_too(tenants, install):
    ours, _ = tenants
    install.webhook.stop()
    ours.apply({"memory": {"headroom": 0.2}})
    with closing(Client.connect(install.plane.kubeconfig)) as client:
        eventually(lambda: find_copy(Installed(client), ours.name), "the copy")
    ours.apply(**{contract.POLICY_KEY: "["})
    install.webhook.start(1)
    install.wait_until_live()
    assert ours.size() == 5406


def test_explain_says_what_a_status_cannot_tell(tenants):
    ours, _ = tenants
    ours.apply({"batch": {"queue": "ours"}})
    name = ours.api.create_pod(ours.name, executor())["metadata"]["name"]
    eventually(lambda: "the controller is taken to be running" in ours.command("explain", name), "the status")
    ours.api.patch(ours.status, {"immutable": True})
    assert "podshaper-status is immutable" in ours.command("explain", name)
    ours.api.delete(ours.status)


def test_explain_with_the_fewest_rights_says_what_the_webhook_does(install):
    ours = Tenant(install, "team-few-rights", verbs=["get"])
    maximum = {"type": "Container", "max": {"memory": "6Gi"}, "default": {"memory": "1Gi"}}
    ours.api.create(
        paths.LIMIT_RANGES.path(ours.name), {"metadata": {"name": "a"}, "spec": {"limits": [maximum]}}
    )
    data = {contract.POLICY_KEY: policy_text({"memory": {"headroom": 1}})}
    ours.api.create(
        paths.CONFIG_MAPS.path(ours.name), {"metadata": {"name": "podshaper-policy"}, "data": data}
    )
    ours.reaches(6144)
    name = ours.api.create_pod(ours.name, executor())["metadata"]["name"]
    eventually(lambda: "gets 6144Mi" in ours.command("explain", name), "the status")
    assert "LimitRange objects" not in ours.command("explain", name)


def test_explain_reads_no_heap_from_a_config_map_that_the_webhook_does_not_read(tenants):
    ours, _ = tenants
    ours.api.create(
        paths.CONFIG_MAPS.path(ours.name), {"metadata": {"name": "m"}, "data": {"_JAVA_OPTIONS": "-Xmx2g"}}
    )
    main = container(command=["java", "App"], limit="1Gi", envFrom=[{"configMapRef": {"name": "m"}}])
    stored = ours.api.create_pod(ours.name, {"metadata": {"name": "app"}, "spec": {"containers": [main]}})
    assert memory(stored["spec"]["containers"][0]) == (1024, 1024)
    assert "stays at 1024Mi" in ours.command("explain", "pod/app")


def test_the_guide_as_it_is_written_leaves_the_doctor_passing(install):
    (central,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/guides/teams.md").read_text(), re.DOTALL)
    own = (ROOT / "examples/team-policy.yaml").read_text()
    ours = Tenant(install, "team-a")
    try:
        install.apply_policy(central)
        run_tool("kubectl", "apply", "-f", "-", kubeconfig=ours.kubeconfig, stdin=own)
        eventually(
            lambda: (
                memory(
                    ours.api.create_pod(ours.name, executor(language="python"), dry_run=True)["spec"][
                        "containers"
                    ][0]
                )[1]
                == 6144
            )
        )
        for kubeconfig in (install.plane.kubeconfig, ours.kubeconfig):
            result = run("doctor", "-n", ours.name, "--kubeconfig", kubeconfig)
            assert (result.exit_code, "warn" in result.stdout.lower()) == (0, False), result.output
    finally:
        install.apply_policy(CENTRAL)


def test_doctor_names_the_missing_right(tenants, install):
    doctor = "doctor", "-n", tenants[0].name, "--kubeconfig", install.plane.kubeconfig
    assert "podshaper may read the teams' policies" in run(*doctor).stdout
    role = f"/apis/{RBAC}/v1/clusterroles/podshaper"
    rules = install.api.get(role)["rules"]
    try:
        install.api.patch(role, {"rules": rules[:-1]})
        eventually(lambda: "so teamPolicies cannot work" in run(*doctor).stdout, "the doctor to notice")
    finally:
        install.api.patch(role, {"rules": rules})
