"""An audit of a whole checkout, as it is: everything in it is judged once, or is named."""

import json
import os
import shlex
import socket
import tarfile
from pathlib import Path

import pytest
import yaml

from tests.cli import running
from tests.reports.saved import REPORTS, column, deployment, manifest, report_of, run

MIB = 1 << 20
ORDERS = deployment()
CHART = {"Chart.yaml": "apiVersion: v2\nname: shop\n", "templates/a.yaml": "{{ include `all` . }}\n"}


def counts(tally):
    return {name: count for name, count in tally.items() if count and name != "total"}


def commands(report):
    return [each.removesuffix(" | podshaper audit -") for each in column(report["notLookedAt"], "command")]


def template(*objects, **parameters):
    listed = [{"name": name} | fields for name, fields in parameters.items()]
    return manifest("Template", "t", "template.openshift.io/v1") | {"objects": objects, "parameters": listed}


def test_an_openshift_template_is_judged_with_its_defaults():
    report = report_of(REPORTS / "template.yaml")
    assert column(report["findings"], "workload", "risk", "pods", "heap", "limit") == [
        ("Deployment/orders", "critical", 2, 2048 * MIB, 1024 * MIB)
    ]


def test_a_template_gives_a_deployment_config_its_typed_parameters(checkout):
    config = deployment(replicas="${{COUNT}}", triggers=[]) | {"apiVersion": "v1", "kind": "DeploymentConfig"}
    container = config["spec"]["template"]["spec"]["containers"][0]
    container["env"] = [{"name": "JAVA_OPTS", "value": "${OPTIONS}"}, {"name": "KEY", "value": "${KEY}"}]
    del container["image"]
    made = template(config, COUNT={"value": "3"}, OPTIONS={}, KEY={"required": True})
    checkout({"t.json": json.dumps(made)})
    assert column(report_of(".")["findings"], "workload", "pods") == [("DeploymentConfig/orders", 3)]


@pytest.mark.parametrize("blank", [{"heap": "${X}"}, {"limit": "${X}"}, {"replicas": "${{X}}"}], ids=str)
def test_a_template_that_lacks_a_needed_value_is_named_with_oc_process(checkout, blank):
    checkout({"t.yaml": template(deployment("web", **blank), ORDERS, X={}, KEY={"required": True})})
    report = report_of(".")
    assert commands(report) == ["oc process --local -f t.yaml -p X=VALUE -p KEY=VALUE"]
    assert counts(report["objects"]) == {"judged": 1, "notLookedAt": 1}


def test_a_templates_parameters_cannot_expand_without_end(checkout):
    bomb = template(manifest("Service", "${X}" * 1000), X={"value": "x" * 100_000})
    checkout({"t.yaml": bomb, "a.yaml": ORDERS})
    assert "expand to over 16 MiB" in report_of(".")["skipped"][0]["cause"]


def test_a_broken_file_is_named_and_fails_the_audit_but_the_rest_is_judged():
    report = report_of(REPORTS / "broken-file", status=1)
    assert column(report["findings"], "workload", "risk") == [("Deployment/orders", "high")]
    assert column(report["skipped"], "object") == [f"{REPORTS}/broken-file/helm-template.yaml:1"]


BAD_FILES = {
    "syntax": lambda path: path.write_text("kind: Pod\na: [1,\n"),
    "binary": lambda path: path.write_bytes(b"\x89PNG\xff\xfe\x00"),
    "too large": lambda path: path.write_bytes(b" " * (17 << 20)),
    "custom tag": lambda path: path.write_text("kind: Secret\ndata: !vault x\n"),
    "dangling link": lambda path: path.symlink_to("nowhere"),
    "looping link": lambda path: path.symlink_to(path.name),
    "device": lambda path: path.symlink_to(os.devnull),
    "pipe": os.mkfifo,
}


@pytest.mark.parametrize("name", ["bad.yaml", "bad/kustomization.yaml"])
@pytest.mark.parametrize("make", BAD_FILES.values(), ids=BAD_FILES)
def test_no_bad_file_ends_the_report(checkout, make, name):
    checkout({"orders.yaml": ORDERS, "bad/README": ""})
    make(Path(name))
    report = report_of(".", status=1)
    assert counts(report["files"]) == {"read": 1, "noManifest": 1, "skipped": 1}
    assert (report["total"]["pods"], report["skipped"][0]["object"].partition(":")[0]) == (2, name)


@pytest.mark.parametrize("bad", ["a: [1,\n", "a: 'x\n", "\ta: 1\n", "a: \x01\n", "a: !Ref b\n", "{{ if }}\n"])
def test_a_bad_document_does_not_hide_the_others_in_its_file(checkout, bad):
    first, last = (yaml.safe_dump(deployment(name)) for name in "ab")
    checkout({"all.yaml": "---\n".join([first, bad, last, bad])})
    report = report_of(".", status=1)
    assert column(report["workloads"], "workload") == ["Deployment/a", "Deployment/b"]
    assert "there are more mistakes" in report["skipped"][0]["cause"]


def test_recommend_reports_past_a_bad_file_too(checkout):
    checkout(
        {"bad.yaml": "kind: [", "pod.yaml": manifest("Pod", containers=[{"name": "a", "image": "nginx"}])}
    )
    with socket.create_server(("127.0.0.1", 0)) as unasked:
        url = f"http://127.0.0.1:{unasked.getsockname()[1]}"
        result = running.run("recommend", "--prometheus", url, ".", "-o", "json")
    assert (result.exit_code, column(json.loads(result.stdout)["skipped"], "object")) == (1, ["bad.yaml:2"])


def test_json_that_breaks_midway_is_judged_that_far(checkout):
    checkout({"all.json": json.dumps({"items": [ORDERS, deployment("cut")]})[:-30]})
    report = report_of(".", status=1)
    assert (column(report["workloads"], "workload"), report["files"]["skipped"]) == (["Deployment/orders"], 1)


@pytest.mark.parametrize("command", ["audit", "mutate", "explain"])
def test_of_a_repeated_label_the_last_counts(tmp_path, command):
    rule = {"match": {"selector": {"matchLabels": {"app": "orders"}}}, "memory": {}}
    policy = running.write_policy(tmp_path, rule)
    result = running.run(command, "--policy", policy, REPORTS / "repeated-label.yaml")
    assert (result.exit_code, "2432Mi" in result.stdout) == (0, True)


def test_two_objects_with_no_separator_are_not_taken_for_the_last(checkout):
    checkout({"a.yaml": yaml.safe_dump(ORDERS) + yaml.safe_dump(manifest("Service")), "b.yaml": ORDERS})
    assert "duplicate key" in report_of(".")["skipped"][0]["cause"]


def test_files_that_are_no_manifests_are_only_counted(checkout):
    others = {
        "README.md": "kind: Deployment\n",
        "package.json": '{"name": "shop", "items": [1]}',
        "tsconfig.json": '{\n// strict\n"strict": true,}',
        "values.yaml": {"kind": "Deployment", "replicas": 2},
        "playbook.yml": "- hosts: all\n",
        "stack.yaml": "Resources:\n  Name: !Ref name\n",
        ".github/workflows/ci.yml": "on: push\n",
        "empty.yaml": "",
    }
    checkout(others | {".git/x.yaml": "[", ".deploy/a.yaml": [deployment(limit="3Gi"), manifest("Service")]})
    report = report_of(".", "--fail-on", "low")
    assert counts(report["files"]) == {"read": 1, "noManifest": len(others)}
    said = run(".").stdout
    assert "Files: 9 (1 read, 8 no manifest). Objects: 2 (1 judged, 1 without pods)." in said
    assert "No JVM is at risk." in said


def test_each_kustomize_overlay_is_named_once_and_no_patch_or_base_is_judged(monkeypatch):
    monkeypatch.chdir(REPORTS)
    report = report_of("kustomize", status=1)
    assert commands(report) == [f"kubectl kustomize kustomize/overlays/{name}" for name in ("large", "small")]
    assert (report["total"]["pods"], counts(report["files"])) == (0, {"notLookedAt": 5})
    assert "kubectl kustomize kustomize/overlays/small | podshaper audit -" in run("kustomize").stderr


@pytest.mark.parametrize("name", ["kustomization.yaml", "kustomization.yml", "Kustomization"])
def test_a_kustomization_that_only_gathers_files_is_judged_in_its_namespace(checkout, name):
    checkout({name: {"namespace": "base", "resources": ["orders"]}, "orders": ORDERS}, "base")
    for each in ("prod", "test"):
        checkout({name: {"namespace": each, "resources": ["../base"], "patches": []}}, each)
    assert column(report_of(".")["findings"], "namespace") == ["prod", "test"]
    outside = report_of("prod")
    assert column(outside["findings"], "namespace", "file") == [("prod", "prod/../base/orders")]
    assert counts(outside["files"]) == {"read": 3}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"components": ["../part"]}, "its base ../part has replicas"),
        ({"resources": ["a.yaml", "https://example.com/a.yaml"]}, "no local file"),
        ({"resources": ["a.yaml", "."]}, "in a circle"),
        ({"configMapGenerator": [{"files": ["key=conf/b.yaml"]}]}, "has configMapGenerator"),
    ],
    ids=["component", "remote", "circle", "generator"],
)
def test_a_kustomization_that_does_more_must_be_rendered(checkout, settings, cause):
    checkout({"kustomization.yaml": {"resources": ["a.yaml"]} | settings, "a.yaml": ORDERS}, "app")
    if "components" in settings:
        checkout({"part/kustomization.yaml": {"kind": "Component", "replicas": [{"count": 3}]}})
    if "configMapGenerator" in settings:
        checkout({"app/conf/b.yaml": ORDERS})
    report = report_of(".", status=1)
    assert (commands(report), report["total"]["pods"]) == (["kubectl kustomize app"], 0)
    assert cause in report["notLookedAt"][0]["cause"]


def test_what_no_kustomization_uses_is_named_and_not_judged(checkout):
    patch = deployment("patched")
    del patch["spec"]["template"]["spec"]["containers"][0]["image"]
    checkout(
        {"kustomization.yaml": {"resources": ["a.yaml"]}, "a.yaml": ORDERS, "b.yaml": deployment("b")}, "app"
    )
    checkout(
        {"part/kustomization.yaml": {"kind": "Component", "resources": ["a.yaml"]}, "part/a.yaml": ORDERS}
    )
    checkout({"patch.yaml": patch, "ops.yaml": "- {op: remove, path: /spec}\n"})
    report = report_of(".")
    assert column(report["workloads"], "file") == ["app/a.yaml"]
    assert column(report["notLookedAt"], "object") == [
        "kustomize component part",
        "ops.yaml",
        "Deployment default/b in app/b.yaml:1",
        "Deployment default/patched in patch.yaml:1",
    ]
    assert report_of("app/b.yaml")["total"]["pods"] == 2


def test_a_chart_is_named_once_with_its_subcharts(checkout):
    checkout(CHART | {"values.yaml": "a: 1\n", "templates/b.yaml": ORDERS}, "shop")
    checkout(CHART, "shop/charts/db")
    report = report_of(".", status=1)
    assert (commands(report), report["skipped"]) == (["helm template shop"], [])
    assert counts(report["files"]) == {"notLookedAt": 5, "noManifest": 1}
    assert commands(report_of("shop/templates", status=1)) == ["helm template shop"]


@pytest.mark.parametrize(
    ("folder", "word"), [("a b'; $(x)", "a b'; $(x)"), ("--help", "./--help"), ("a.io/b", "./a.io/b")]
)
def test_a_path_in_a_command_is_one_word_that_is_no_flag_or_url(checkout, folder, word):
    checkout(CHART, folder)
    assert shlex.split(commands(report_of(".", status=1))[0]) == ["helm", "template", word]


UNRENDERED = {
    "a.yaml.j2": ("kind: {{ kind }}\n", "jinja2 a.yaml.j2"),
    "a.tpl": ("kind: Pod\nspec: {{ .spec }}\n", "gomplate -f a.tpl"),
    "a.jsonnet": ("import 'b.libsonnet'", "jsonnet a.jsonnet"),
    "helmfile.yaml": ("releases: []\n", "helmfile -f helmfile.yaml template"),
    "ytt.yaml": ('#@ load("@ytt:data", "data")\n' + yaml.safe_dump(ORDERS), "ytt -f ytt.yaml"),
    "limit.yaml": (deployment(limit="${MEMORY}"), "envsubst < limit.yaml"),
    "heap.yaml": (deployment(heap="${HEAP}"), "envsubst < heap.yaml"),
    "quoted.yaml": (deployment(limit="{{ memory }}"), ""),
    "release.yaml": (manifest("HelmRelease", "a", "helm.toolkit.fluxcd.io/v2"), "helm get manifest a"),
    "argo.yaml": (manifest("Application", "a", "argoproj.io/v1alpha1"), "argocd app manifests a"),
    "flux/kustomization.yaml": (
        manifest("Kustomization", "a", "kustomize.toolkit.fluxcd.io/v1", path="./apps"),
        "flux build kustomization a --path apps --kustomization-file flux/kustomization.yaml --dry-run",
    ),
}


@pytest.mark.parametrize("name", UNRENDERED)
def test_a_gate_does_not_pass_what_is_unrendered_unless_it_is_told_to(checkout, name):
    content, command = UNRENDERED[name]
    checkout({name: content, "sound.yaml": deployment("sound", limit="3Gi")})
    assert commands(report_of(".", "--fail-on", "high", status=1)) == [command]
    assert report_of(".", "--fail-on", "high", "--allow-unrendered")["total"]["pods"] == 2
    for output in ("table", "html"):
        said = run(".", "-o", output).stdout
        assert "No risk was found in what could be judged; left out: 1 not looked at." in said


def test_a_variable_that_the_containers_shell_fills_in_is_no_placeholder(checkout):
    own = {"command": ["sh", "-c", "java -Xmx${HEAP} App"], "env": [{"name": "HEAP", "value": "4g"}]}
    checkout({"a.yaml": deployment(container=own)})
    assert column(report_of(".")["findings"], "heap") == [4096 * MIB]


def test_operators_and_unknown_kinds_are_named_but_fail_no_gate(checkout):
    kinds = {
        "Kafka": "kafka.strimzi.io/v1beta2",
        "Elasticsearch": "elasticsearch.k8s.elastic.co/v1",
        "Namespace": "servicebus.example.com/v1",
        "KafkaTopic": "kafka.strimzi.io/v1beta2",
        "Ingress": "networking.k8s.io/v1",
    }
    checkout({"a.yaml": [deployment(limit="3Gi"), *(manifest(kind, "a", at) for kind, at in kinds.items())]})
    report = report_of(".", "--fail-on", "low")
    assert [each["object"].split()[0] for each in report["notLookedAt"]] == list(kinds)[:3]
    assert counts(report["objects"]) == {"judged": 1, "noPods": 2, "notLookedAt": 3}


def test_a_file_that_is_reached_twice_counts_once(checkout):
    checkout({"repo/apps/orders.yaml": ORDERS, "elsewhere/a.yaml": ORDERS})
    for link, target in {"again.yaml": "apps/orders.yaml", "loop": ".", "out": "../elsewhere"}.items():
        Path("repo", link).symlink_to(target)
    report = report_of("repo", "repo/apps", Path("repo/apps/orders.yaml").absolute())
    assert column(report["workloads"], "file", "pods") == [("repo/apps/orders.yaml", 2)]
    assert column(report["notLookedAt"], "object") == ["repo/out"]


@pytest.mark.parametrize("facts_in", ["apps", "infra"])
def test_each_environment_has_its_own_workloads_and_facts(checkout, facts_in):
    sourced = {"command": ["java", "App"], "envFrom": [{"configMapRef": {"name": "jvm"}}]}
    for name, heap, hard in (("prod", "4g", "20Gi"), ("test", "1g", "2500Mi")):
        settings = manifest("ConfigMap", "jvm") | {"data": {"JAVA_TOOL_OPTIONS": f"-Xmx{heap}"}}
        checkout({f"apps/{name}/orders.yaml": deployment(container=sourced)})
        checkout(
            {f"{facts_in}/{name}/facts.yaml": [settings, manifest("ResourceQuota", hard={"memory": hard})]}
        )
    report = report_of(".")
    assert column(report["findings"], "file", "pods", "heap") == [
        ("apps/prod/orders.yaml", 2, 4096 * MIB),
        ("apps/test/orders.yaml", 2, 1024 * MIB),
    ]
    assert column(report["exhaustedQuotas"], "hard", "after") == [(2500 * MIB, 2 * 1408 * MIB)]


def test_one_environments_limit_range_does_not_bind_anothers_workload(checkout):
    unsized = deployment(container={"resources": {}})
    ranged = manifest("LimitRange", limits=[{"type": "Container", "default": {"memory": "1Gi"}}])
    checkout({"prod/a.yaml": unsized, "test/a.yaml": unsized, "test/b.yaml": ranged})
    found = report_of(".")["findings"]
    assert column(found, "file", "risk") == [("test/a.yaml", "critical"), ("prod/a.yaml", "medium")]


def options(text):
    return deployment(
        container={"command": ["java", "App"], "env": [{"name": "JDK_JAVA_OPTIONS", "value": text}]}
    )


def test_an_optional_parameter_with_no_value_is_empty_within_a_text(checkout):
    checkout({"t.yaml": template(options("-Xmx1g ${OPTS} -Dkey=${KEY}"), OPTS={}, KEY={"required": True})})
    checkout({"u.yaml": template(options("-Xmx1g ${OPTS}"), OPTS={})})
    assert ("u.yaml", "critical") in column(report_of(".")["findings"], "file", "risk")
    assert report_of(".")["notLookedAt"] == []


SOURCED = deployment(container={"command": ["java", "App"], "envFrom": [{"configMapRef": {"name": "a"}}]})
NEEDING = {
    "after other options": [options("-Xmx256m ${X}")],
    "an argument": [deployment(container={"command": ["java", "-Xmx256m"], "args": ["${X}", "App"]})],
    "a ConfigMap": [manifest("ConfigMap") | {"data": {"JAVA_TOOL_OPTIONS": "-Xmx${X}"}}, SOURCED],
    "a port": [deployment(container={"ports": [{"containerPort": "${{X}}"}]})],
}


@pytest.mark.parametrize("objects", NEEDING.values(), ids=NEEDING)
def test_what_rests_on_a_required_parameter_is_named_with_oc_process(checkout, objects):
    checkout({"t.yaml": template(*objects, X={"required": True})})
    assert commands(report_of(".", status=1)) == ["oc process --local -f t.yaml -p X=VALUE"] * len(objects)


def test_a_count_may_be_a_parameter_that_is_text(checkout):
    checkout({"t.yaml": template(deployment(replicas="${COUNT}"), COUNT={"value": "3"})})
    assert report_of(".")["total"]["pods"] == 3


def test_each_item_of_a_list_in_a_template_has_its_own_fate(checkout):
    checkout({"t.yaml": template({"kind": "List", "items": [manifest("Service"), ORDERS]})})
    assert counts(report_of(".")["objects"]) == {"judged": 1, "noPods": 1}


@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump])
def test_a_typed_list_gives_its_items_their_kind(checkout, dump):
    item = {key: ORDERS[key] for key in ("metadata", "spec")}
    checkout({"a.yaml": dump({"apiVersion": "apps/v1", "kind": "DeploymentList", "items": [item]})})
    assert column(report_of(".")["findings"], "workload") == ["Deployment/orders"]


def test_a_link_lends_its_suffix_to_its_file(checkout):
    checkout({"shared/orders": ORDERS})
    Path("orders.yaml").symlink_to("shared/orders")
    assert column(report_of(".")["findings"], "file") == ["orders.yaml"]


PLAY = yaml.safe_dump([{"hosts": "all", "tasks": [{"k8s": {"definition": ORDERS}}]}])
LIBRARY = {"lib/Chart.yaml": "name: lib\ntype: library\n"}
DEPLOYABLE = {
    "helmfile.d": (
        {"helmfile.d/a.yaml": "releases:\n- chart: a/b\n"},
        "helmfile -f ./helmfile.d/a.yaml template",
    ),
    "Fleet": ({"fleet.yaml": "helm: {chart: kafka}\n"}, ""),
    "Skaffold": (
        {"skaffold.yaml": "apiVersion: skaffold/v3\nkind: Config\n"},
        "skaffold render -f skaffold.yaml",
    ),
    "a playbook": ({"play.yml": PLAY}, ""),
    "a playbook after an object": ({"play.yml": f"{yaml.safe_dump(manifest('Service'))}---\n{PLAY}"}, ""),
    "a script": ({"up.sh": f"kubectl apply -f - <<END\n{yaml.safe_dump(ORDERS)}END\n"}, ""),
    "no suffix": ({"orders": ORDERS}, "cat orders"),
    "JSON lines": ({"all.jsonl": json.dumps(ORDERS)}, "cat all.jsonl"),
    "a policy": ({"a.yaml": manifest("ClusterPolicy", "a", "kyverno.io/v1", generate=ORDERS)}, ""),
    "a ConfigMap": ({"a.yaml": manifest("ConfigMap") | {"data": {"a": yaml.safe_dump(ORDERS)}}}, ""),
    "a library": (LIBRARY | {"lib/templates/_a.tpl": ORDERS}, ""),
    "a library's subchart": (
        LIBRARY | {f"lib/charts/a/{k}": v for k, v in CHART.items()},
        "helm template lib/charts/a",
    ),
    "old dependencies": (
        {"c/Chart.yaml": "apiVersion: v1\n", "c/requirements.yaml": "dependencies: [{name: d}]\n"},
        "helm template c --dependency-update",
    ),
    "a file outside its overlay": (
        {"a.yaml": ORDERS, "p/kustomization.yaml": {"resources": ["../a.yaml"], "namePrefix": "p-"}},
        "kubectl kustomize p --load-restrictor LoadRestrictionsNone",
    ),
    "Flux's default": ({"a.yaml": deployment(limit="${MEM:=512Mi}")}, "flux envsubst < a.yaml"),
    "below a kustomization": ({"k/kustomization.yaml": "{}", "k/old/a.yaml": ORDERS}, "cat k/old/a.yaml"),
    "a patch by its name": ({"patches/a.yaml": ORDERS}, ""),
    "a patch by its namesake": ({"a.yaml": ORDERS, "b.yaml": deployment(limit="3Gi", selector={})}, ""),
}


@pytest.mark.parametrize(("files", "command"), DEPLOYABLE.values(), ids=DEPLOYABLE)
def test_what_may_be_deployed_is_named_with_a_command_that_fits(checkout, files, command):
    checkout(files | {"sound.yaml": deployment("sound", limit="3Gi"), "README.md": ORDERS})
    report = report_of(".")
    assert (commands(report), report["findings"]) == ([command], [])


def test_a_packaged_chart_is_named(checkout):
    checkout(CHART, "shop")
    with tarfile.open("shop.tgz", "w:gz") as archive:
        archive.add("shop")
    assert "helm template shop.tgz" in commands(report_of(".", status=1))


@pytest.mark.parametrize(
    ("text", "status"),
    [
        (b"info:\n  kind: shop\n  version: @project.version@\n", 0),
        ("gruss: Grüße\n".encode("latin-1"), 0),
        ("kind: Pod\nname: Grüße\n".encode("latin-1"), 1),
        (b'{"apiVersion', 1),
        (b"    containers:\n  - name: a\n image: [", 1),
    ],
)
def test_a_file_that_cannot_be_parsed_fails_the_audit_only_with_a_sign_of_a_manifest(checkout, text, status):
    checkout({"a.yml": text, "b.yaml": ORDERS})
    assert len(report_of(".", status=status)["skipped"]) == status


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("{{- if .on }}\nkind: Pod\n{{- end }}\n", 0),
        ("kind: Pod\n{% if on %}\nspec: {{ spec }}\n{% endif %}\n", 0),
        ("kind: ConfigMap\ndata:\n  a: '{{ alert }}'\n  b: [\n", 1),
    ],
)
def test_a_template_saved_as_yaml_passes_only_where_unrendered_ones_may(checkout, text, status):
    checkout({"a.yaml": text, "b.yaml": deployment(limit="3Gi")})
    report_of(".", status=1)
    assert report_of(".", "--fail-on", "high", "--allow-unrendered", status=status)["files"]["skipped"] == 1


@pytest.mark.parametrize(
    "text", ['{{ include "lib.deployment" . }}', '{{- template "app" . -}}', '{% include "a.j2" %}']
)
def test_a_template_that_only_includes_another_is_no_mere_file(checkout, text):
    checkout({"a.yaml": f"{text}\n", "b.yaml": deployment(limit="3Gi")})
    assert "Go or Jinja template" in report_of(".", status=1)["skipped"][0]["cause"]


@pytest.mark.parametrize("separator", ["---\n", "---\n\n"])
def test_files_that_were_joined_with_their_byte_order_marks_are_read(checkout, separator):
    checkout({"all.yaml": separator.join(f"\ufeff{yaml.safe_dump(deployment(name))}" for name in "ab")})
    assert column(report_of(".")["workloads"], "workload") == ["Deployment/a", "Deployment/b"]


def test_templates_whose_names_have_no_value_each_count_against_a_quota(checkout):
    template = manifest("Template", version="template.openshift.io/v1")
    template |= {"objects": [deployment("${NAME}", "1g")], "parameters": [{"name": "NAME", "required": True}]}
    quota = manifest("ResourceQuota", hard={"limits.memory": "5Gi"})
    checkout({"orders.yaml": template, "billing.yaml": template, "quota.yaml": quota})
    assert column(report_of(".")["exhaustedQuotas"], "after") == [4 * 1408 << 20]


@pytest.mark.parametrize("name", ["{{ name }}", "$(NAME)-api", "$NAME", "__NAME__", "<name>"])
def test_so_do_workloads_whose_names_any_other_tool_has_yet_to_give(checkout, name):
    quota = manifest("ResourceQuota", hard={"limits.memory": "5Gi"})
    unnamed = deployment(name, "1g")
    checkout({"orders.yaml": unnamed, "billing.yaml": unnamed, "quota.yaml": quota})
    assert column(report_of(".")["exhaustedQuotas"], "after") == [4 * 1408 << 20]
