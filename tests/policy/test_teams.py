"""A team's own rules: where they apply, and what they cannot do."""

import msgspec
import pytest

from tests.builders import DATA, NAMESPACE, container, facts, nodes, pod, policy_text, pool, shape_once
from tests.measuring import with_request
from webhook.formats.status import TeamStatus, read_status
from webhook.formats.usage import UsageReport
from webhook.policy import parse_policy
from webhook.policy.excerpt import excerpt_for, policy_in
from webhook.policy.teams import TeamPolicy

TEAMS = "teamPolicies: {namespaces: [jobs, 'team-*']}\n"
JVM = pod(container(heap="4g", limit="8Gi"))
BURST = {
    "name": "burst",
    "nodeSelector": {"pool": "burst"},
    "after": "2m",
    "tolerations": [{"key": "burst", "operator": "Exists"}],
}
TIERS = {"placement": {"tiers": [{"name": "spot", "nodeSelector": {"pool": "spot"}}, BURST]}}


def central(*rules, more=""):
    return parse_policy((policy_text(*rules) + TEAMS + more).encode())


def team(centre, *rules, text=None, earlier=None):
    entries = {"policy.yaml": (policy_text(*rules) if text is None else text).encode()}
    return (earlier or TeamPolicy(NAMESPACE)).edited(entries, centre)


def refusal(centre, *rules):
    """Returns the error of a team that edits a good policy into these rules."""
    return team(centre, *rules, earlier=team(centre, {"name": "good", "memory": {}})).error


def shaped(centre, *rules, obj=JVM, **options):
    """Shapes a pod under a team's rules, and checks that they are accepted and a second pass is idle."""
    own = team(centre, *rules)
    assert not own.error
    loaded = centre.with_teams({NAMESPACE: own})
    first = shape_once(obj, loaded, **options)
    assert first.decision.denial or shape_once(first.pod, loaded, **options).decision.patch == ()
    return first


def test_a_teams_rules_follow_the_central_ones_under_names_of_their_own():
    centre = central({"name": "size", "memory": {"overhead": {"factor": 0.25}}})
    own = {"name": "size", "memory": {"overhead": {"factor": 1}, "headroom": 0.1}}
    result = shaped(centre, own, obj=pod(container(heap="4g")))
    assert result.memory() == (5632, 5632)
    assert result.annotations["podshaper.io/rules"] == "size,jobs/size"


def test_a_teams_rules_reach_no_other_namespace_whatever_they_match():
    centre = central()
    loaded = centre.with_teams({NAMESPACE: team(centre, {"match": {"namespaces": ["*"]}, "memory": {}})})
    elsewhere = JVM | {"metadata": {"name": "app", "namespace": "team-b"}}
    assert (bool(shape_once(JVM, loaded).decision.patch), shape_once(elsewhere, loaded).decision.patch) == (
        True,
        (),
    )


def test_two_teams_with_like_pods_do_not_share_a_decision():
    centre = central({"memory": {}})
    for headroom, size in ((0.5, 12288), (0.25, 10240)):
        assert shaped(centre, {"memory": {"headroom": headroom}}).memory() == (size, size)


@pytest.mark.parametrize(
    "memory",
    [{"max": "64Gi", "onExceed": "warn"}, {"containers": ["none"]}, {"ifNoLimit": "skip"}],
    ids=lambda each: next(iter(each)),
)
def test_the_central_max_cannot_be_raised_or_stepped_around(memory):
    centre = central({"memory": {"max": "4Gi", "onExceed": "deny"}})
    assert (
        "above the max of 4096Mi"
        in shaped(centre, {"memory": memory}, obj=pod(container(heap="4g"))).decision.denial
    )


@pytest.mark.parametrize("centre", [{}, {"max": "32Gi"}], ids=str)
def test_values_for_named_containers_neither_land_on_others_nor_narrow_the_central_sizing(centre):
    two = pod(container("front", limit="256Mi"), container("jvm", heap="1g"), container("worker"))
    result = shaped(
        central({"memory": centre}), {"memory": {"containers": ["worker"], "heap": "8g"}}, obj=two
    )
    assert [result.memory(index)[1] for index in range(3)] == [256, 2432, None]
    assert result.warnings == ["team-policy"]


@pytest.mark.parametrize(
    ("overhead", "size"), [({"factor": 0, "min": "1Mi"}, 4505), ({"factor": 0.25}, 5120)]
)
def test_a_team_can_soften_a_central_shrink_but_not_deepen_it(overhead, size):
    result = shaped(central({"memory": {"allowShrink": True}}), {"memory": {"overhead": overhead}})
    assert result.memory() == (size, size)


def test_headroom_stops_at_the_central_max():
    assert shaped(
        central({"memory": {"max": "9Gi"}}), {"memory": {"headroom": 5, "max": "1Ti"}}
    ).memory() == (9216, 9216)


def test_a_made_up_node_shape_does_not_undo_a_central_denial():
    known = facts(nodes=nodes(pool(4)))
    result = shaped(
        central({"memory": {}, "capacity": {"action": "deny"}}),
        {"capacity": {"nodeShapes": ["1Ti"]}},
        known=known,
    )
    assert result.decision.outcome == "denied"


def test_central_tiers_keep_their_order_and_their_wait_and_explain_says_what_gave_way():
    known = facts(
        nodes=nodes(pool(64, pool="spot"), pool(64, taints=[("burst", "NoSchedule")], pool="burst"))
    )
    tolerations = [
        {"key": "burst", "operator": "Exists"},
        {"operator": "Exists"},
        {"key": "mine", "operator": "Exists"},
    ]
    own = {"placement": {"nodeSelector": {"pool": "burst", "disk": "ssd"}, "tolerations": tolerations}}
    result = shaped(central(TIERS), own, known=known)
    assert result.spec["nodeSelector"] == {"disk": "ssd"}
    assert [each["key"] for each in result.spec["tolerations"]] == ["mine"]
    gave_way = [note.text.split()[0] for note in result.decision.notes if note.reason == "team-policy"]
    assert gave_way == ["placement.tolerations", "placement.nodeSelector"]


def test_a_selector_does_not_displace_a_central_affinity():
    term = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a"]}]}
    required = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    }
    result = shaped(
        central({"placement": {"affinity": required}}), {"placement": {"nodeSelector": {"zone": "b"}}}
    )
    assert (result.spec["affinity"], result.spec.get("nodeSelector")) == (required, None)


def test_a_central_pin_holds():
    known = facts(nodes=nodes(pool(64), a=pool(64)))
    result = shaped(
        central({"placement": {"nodeName": "a"}}), {"placement": {"nodeSelector": {"x": "y"}}}, known=known
    )
    assert result.spec["nodeName"] == "a"


POWERS = {
    "memory.allowShrink": {"memory": {"allowShrink": True}},
    "memory.oom.repair": {"memory": {"max": "9Gi", "oom": {"repair": True}}},
    "memory.measure": {"memory": {"measure": {}}},
    "memory.measure.apply": {"memory": {"measure": {"apply": "both"}}},
    "memory.measure.maxCut": {"memory": {"measure": {"maxCut": 0.5}}},
    "memory.measure.margin": {"memory": {"measure": {"margin": 0}}},
    "memory.measure.window": {"memory": {"measure": {"window": "1h"}}},
    "batch.maxExecutors": {"batch": {"maxExecutors": 2}},
    "batch.gang": {"batch": {"scheduler": "volcano", "gang": {"executors": 2}}},
    "placement.tiers[1].after": TIERS,
}


@pytest.mark.parametrize("key", POWERS)
def test_what_is_the_centres_to_switch_on_is_refused_until_it_has(key):
    measuring = [{"memory": {"measure": {}}}] if key.startswith("memory.measure.") else []
    assert f"rules[0].{key}: " in refusal(central(*measuring), POWERS[key])
    assert refusal(central(POWERS[key] | {"mode": "audit"}), POWERS[key])
    assert not refusal(central(POWERS[key]), POWERS[key])


def test_shrinking_repair_and_cuts_reach_only_the_pods_for_which_the_centre_has_them():
    loose = {"apply": "both", "maxCut": 0.9, "margin": 0, "window": "1h"}
    memory = {"allowShrink": True, "max": "9Gi", "oom": {"repair": True}, "measure": loose}
    centre = central({"match": {"namespaces": ["team-b"]}, "memory": memory})
    result = shaped(centre, {"memory": memory})
    assert result.memory() == (8192, 8192)
    (need,) = result.decision.demands
    assert msgspec.to_builtins(need.terms.measure) == {"apply": "up"}
    assert not need.terms.memory.oom.repair


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (policy_text() + TEAMS, "teamPolicies: only the central"),
        (policy_text() + "jvms: [{name: a, images: [a]}]", "jvms: only the central"),
        (policy_text({"placement": {"nodeName": "a"}}), "nodeName: only the central"),
        (policy_text({"placement": {"override": ["nodeSelector"]}}), "override: only the central"),
        (policy_text({"metadata": {"labels": {"tier": "gold"}}}), "on which a central rule matches"),
        (
            policy_text({"match": {"selector": {"matchLabels": {"ours": "1"}}}, "memory": {}}),
            "writes the label",
        ),
        (policy_text({"memory": {"oom": {}}}), "needs memory.max"),
        (policy_text(*[{"memory": {}}] * 101), "100 rules at most"),
        (policy_text() + "#" * 70_000, "64 KiB at most"),
        (policy_text({"match": {"images": ["*a" * 200] * 11}}), "characters of names"),
        (policy_text({"placement": {"nodeSelector": {f"k{n}": "" for n in range(33)}}}), "nodeSelector keys"),
        (
            "a: &a [1,1,1,1,1,1,1,1,1,1]\nb: &b [*a,*a,*a,*a,*a,*a,*a,*a,*a]\nc: [" + "*b," * 99 + "]",
            "values at most",
        ),
        (policy_text({"match": {"images": ["[a-\ufff0]"]}}), "not ASCII"),
        (policy_text({"memory": {"max": "9Gi", "oom": {"forgetAfter": "9m"}}}), "at least 10m"),
        ("rules: [", "not valid YAML"),
        ("", "is empty"),
    ],
    ids=lambda each: each[:30] if len(each) < 35 else "",
)
def test_a_refused_edit_keeps_the_last_good_rules_and_warns_only_in_its_namespace(text, cause):
    gold = {"match": {"selector": {"matchLabels": {"tier": "gold"}}}, "metadata": {"labels": {"ours": "1"}}}
    centre = central(gold)
    refused = team(centre, text=text, earlier=team(centre, {"memory": {}}))
    loaded = centre.with_teams({NAMESPACE: refused})
    result = shape_once(JVM, loaded)
    assert (result.memory(), result.warnings) == ((8192, 8192), ["team-policy"])
    assert cause in result.decision.warnings[0].text
    assert shape_once(JVM | {"metadata": {"namespace": "team-b"}}, loaded).warnings == []


def test_when_the_centre_takes_a_power_away_only_the_rule_that_used_it_is_left_out():
    own = team(central(POWERS["batch.maxExecutors"]), POWERS["batch.maxExecutors"], {"memory": {}})
    result = shape_once(JVM, central().with_teams({NAMESPACE: own}))
    assert (result.decision.rules, result.warnings) == (("jobs/rule-1",), ["team-policy"])


def test_the_central_audit_switch_covers_the_teams():
    result = shaped(central(more="mode: audit\n"), {"memory": {"headroom": 1}})
    assert (result.decision.outcome, result.memory()) == ("audited", (None, 8192))


def test_one_teams_edit_compiles_neither_the_centre_nor_another_team_again():
    centre = central({"memory": {}})
    teams = {name: TeamPolicy(name, team(centre, {"memory": {}}).rules) for name in ("team-a", "team-b")}
    before = centre.with_teams(teams)
    kept, replaced = before.for_namespace("team-a"), before.for_namespace("team-b")
    after = before.with_teams(teams | {"team-b": team(centre, {"capacity": {}})})
    assert after.for_namespace("team-a") is kept
    assert after.for_namespace("team-b").hash != replaced.hash
    assert after.for_namespace("team-b").matchers[0] is centre.matchers[0]


def test_an_excerpt_decides_as_the_policy_does_and_names_no_other_namespace():
    centre = central(
        {"name": "secret", "match": {"namespaces": ["team-secret"]}, "memory": {"headroom": 2}},
        {
            "name": "secret-label",
            "match": {"namespaceSelector": {"matchLabels": {"secret": "1"}}},
            "memory": {},
        },
        {"name": "not-here", "exclude": [{"namespaces": ["team-secret", "jobs"]}], "memory": {"headroom": 3}},
        {
            "name": "shared",
            "match": {"namespaces": ["team-secret", "jobs"]},
            "exclude": [{"namespaces": ["team-secret"]}],
        }
        | {"memory": {"max": "9Gi", "oom": {"forgetAfter": "1d"}}, **TIERS},
        more="jvms: [{name: acme, images: ['acme/*'], heapVariables: [HEAP], defaultHeap: 25%}]\n",
    )
    loaded = centre.with_teams({NAMESPACE: team(centre, {"memory": {"headroom": 1, "containers": ["none"]}})})
    text, own = msgspec.json.encode(excerpt_for(loaded, NAMESPACE, {})), loaded.for_namespace(NAMESPACE)
    assert b"secret" not in text
    status = TeamStatus(1, {}, (), UsageReport(1), 0, centre.hash, own.hash, "", msgspec.json.decode(text))
    excerpt = policy_in(status)
    assert excerpt.document.jvms == centre.document.jvms
    excerpt.hash = "another, so that no decision is reused"
    ours, theirs = (shape_once(JVM, each, facts()) for each in (loaded, excerpt))
    assert (theirs.spec, theirs.decision.rules) == (ours.spec, ("shared", "jobs/rule-0"))
    assert policy_in(status).hash == own.hash


def test_a_team_may_not_wait_for_the_tolerations_of_another_namespaces_tier():
    for block in ({"match": {"namespaces": ["team-b"]}}, {"exclude": [{"namespaces": [NAMESPACE]}]}):
        assert "this namespace's central tiers" in refusal(central(TIERS | block), TIERS)


def test_a_process_that_starts_on_a_broken_policy_takes_the_last_good_one_that_it_is_given():
    good = {"policy.yaml": policy_text({"memory": {}}).encode()}
    restored = TeamPolicy(NAMESPACE).edited({"policy.yaml": b"["}, central(), lambda: good)
    assert (len(restored.rules), "its last good rules stay" in restored.error) == (1, True)


def test_a_fault_of_ours_in_reading_a_policy_refuses_only_that(monkeypatch):
    centre = central()
    monkeypatch.setattr("webhook.policy.teams.combine", lambda _: 1 / 0)
    assert "failed to read this, with ZeroDivisionError" in team(centre, {"memory": {}}).error


def test_a_text_that_aliases_repeat_counts_each_time():
    def error(count):
        notes = ", ".join(["a: &t " + "x" * 50_000, *(f"a{number}: *t" for number in range(count))])
        rule = f"{{name: r, metadata: {{annotations: {{{notes}}}}}}}"
        return team(central(), text=f"{{apiVersion: podshaper.io/v1, kind: Policy, rules: [{rule}]}}").error

    assert (error(3), "keys and values at most" in error(1000)) == ("", True)


def test_a_status_that_the_last_release_wrote_is_read():
    status = read_status({"status.json": (DATA / "release-0.2.0/status.json").read_text()})
    assert (status.known, shape_once(JVM, policy_in(status)).memory()) == (None, (8192, 8192))


def test_with_no_last_good_policy_only_the_rules_that_the_centre_does_not_allow_are_left_out():
    centre = central(TIERS | {"match": {"namespaces": ["team-b"]}})
    joined = team(centre, {"name": "size", "memory": {}}, TIERS).under(centre)
    assert [each.name for each in joined.rules] == ["rule-0", "jobs/size"]
    assert "has a rule that is left out" in joined.team_error


@pytest.mark.parametrize(("grade", "opens_now"), [("gold", False), ("tin", True)])
@pytest.mark.parametrize("from_status", [False, True])
def test_a_teams_tier_is_promised_only_where_the_controller_would_open_it(grade, opens_now, from_status):
    match = {"namespaceSelector": {"matchLabels": {"grade": "gold"}}, "images": ["other"]}
    centre, labels = central(TIERS | {"match": match}), {"grade": grade}
    loaded = centre.with_teams({NAMESPACE: team(centre, TIERS)})
    if from_status:
        excerpt = msgspec.to_builtins(excerpt_for(loaded, NAMESPACE, labels))
        loaded = policy_in(TeamStatus(1, labels, (), UsageReport(1), 0, "", "", "", excerpt))
    result = shape_once(JVM, loaded, facts(labels=labels, nodes=nodes(pool(64, pool="spot"))))
    assert ("tolerations" in result.spec, "team-policy" in result.warnings) == (opens_now, opens_now)


def test_an_excerpt_leaves_out_no_rule_for_a_power_that_another_namespaces_rule_switches_on():
    capping = {"batch": {"maxExecutors": 5}}
    centre = central(capping | {"match": {"namespaces": ["team-b"]}})
    excerpt = msgspec.to_builtins(excerpt_for(centre, NAMESPACE, {}))
    seen = policy_in(TeamStatus(1, {}, (), UsageReport(1), 0, "", "", "", excerpt), with_own_rules=False)
    assert [each.name for each in team(seen, capping).under(seen).rules] == ["jobs/rule-0"]


def test_rules_that_stand_in_for_a_last_good_policy_give_way_to_it():
    entries = {"policy.yaml": policy_text({"memory": {}}, {"batch": {"maxExecutors": 1}}).encode()}
    stand_in = TeamPolicy(NAMESPACE).edited(entries, central())
    assert (len(stand_in.rules), stand_in.is_accepted) == (2, False)
    assert stand_in.edited(entries, central(), lambda: {"policy.yaml": policy_text().encode()}).rules == ()


CUTS_CPU = {"cpu": {"measure": {"apply": "both"}}}


def test_a_team_measures_and_cuts_cpu_only_where_the_centre_has_switched_that_on():
    only_memory = central({"memory": {"measure": {"apply": "both"}}})
    assert "cpu.measure: measuring is for the central policy" in refusal(only_memory, CUTS_CPU)
    assert "cutting to measured use" in refusal(central({"cpu": {"measure": {}}}), CUTS_CPU)
    obj, known = pod(container(heap="1g", cpu=["1", "2"]), owner="StatefulSet"), with_request(1000, 20)
    elsewhere = central(CUTS_CPU | {"match": {"namespaces": ["other"]}})
    assert shaped(elsewhere, CUTS_CPU, obj=obj, known=known).cpu() == (1000, 2000)
    deeper = shaped(central(CUTS_CPU), {"cpu": {"min": "10m"}}, obj=obj, known=known)
    assert (deeper.cpu(), deeper.warnings) == ((100, 2000), ["team-policy"])
    assert shaped(central(CUTS_CPU), {"cpu": {"min": "300m"}}, obj=obj, known=known).cpu() == (300, 2000)


def test_a_teams_own_rule_can_tell_jvms_their_processors_and_ask_for_their_errors():
    main = container(command=["java", "-Xmx1g", "-XX:MaxMetaspaceSize=64m", "App"], cpu=["4"])
    rule = {"cpu": {"processors": True}, "memory": {"max": "8Gi", "oom": {"growHeap": True}}}
    (after,) = shaped(central({"memory": {}}), rule, obj=pod(main, owner="Job")).spec["containers"]
    assert after["env"][0]["value"].endswith("-XX:ActiveProcessorCount=4")
    assert after["terminationMessagePolicy"] == "FallbackToLogsOnError"
