from collections import Counter

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from msgspec.structs import replace

from tests import strategies
from tests.builders import NAMESPACE, container, facts, memory, nodes, pod, pool, shape
from tests.strategies import few, one, seeded, some
from webhook.formats.history import OomRecord, OwnerSize
from webhook.kube.limitrange import MemoryRange
from webhook.kube.quota import Quota, Scope
from webhook.kube.selectors import REQUIRED

GIB = 1 << 30
SMALL = nodes(pool(16))
TAINTED = [("gpu", "NoSchedule")]


def held(known, *, capacity=None, placement=None, **spec):
    rule = {"memory": {}, "capacity": {"action": "deny"} | (capacity or {}), "placement": placement or {}}
    return shape(pod(container(heap="20g", limit="1Gi"), **spec), rule, known=known)


def requiring(key, operator, *values):
    terms = [{"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}]
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}


def test_a_pod_that_can_never_fit_is_denied_or_warned_of_with_both_figures():
    denial = held(facts(nodes=SMALL)).decision.denial
    assert "22528Mi (22Gi)" in denial
    assert "16384Mi (16Gi)" in denial
    warned = held(facts(nodes=SMALL), capacity={"action": "warn"})
    assert (warned.warnings, warned.memory()) == (["never-fits"], (None, 1024))


@pytest.mark.parametrize(
    ("known", "options", "fits"),
    [
        (SMALL, {"capacity": {"nodeShapes": ["32Gi"]}}, True),
        (
            SMALL,
            {"capacity": {"nodeShapes": [{"memory": "32Gi", "cpu": 8}]}, "nodeSelector": {"a": "1"}},
            True,
        ),
        (
            SMALL,
            {
                "capacity": {"nodeShapes": [{"memory": "32Gi", "labels": {"a": "2"}}]},
                "nodeSelector": {"a": "1"},
            },
            False,
        ),
        (nodes(pool(16, a="1"), pool(64)), {}, True),
        (nodes(pool(16, a="1"), pool(64)), {"nodeSelector": {"a": "1"}}, False),
        (nodes(pool(16, a="1"), pool(64)), {"placement": {"nodeSelector": {"a": "1"}}}, False),
        (nodes(pool(16, a="1"), pool(64, a="9")), {"affinity": requiring("a", "Lt", "5")}, False),
        (
            nodes(pool(16, a="1"), pool(64, a="9")),
            {"placement": {"affinity": requiring("a", "Gt", "5")}},
            True,
        ),
        (nodes(pool(64), vague=["a"]), {"nodeSelector": {"a": "1"}}, True),
        (nodes(pool(16), pool(64, taints=TAINTED)), {}, False),
        (
            nodes(pool(64, taints=TAINTED)),
            {"placement": {"tolerations": [{"key": "gpu", "operator": "Exists"}]}},
            True,
        ),
        (nodes(pool(64, cpu=2), pool(16, cpu=8)), {"resources": {"requests": {"cpu": "4"}}}, False),
        (nodes(pool(22)), {"overhead": {"memory": "1Mi"}}, False),
    ],
)
def test_a_pod_is_held_against_the_nodes_that_it_may_use(known, options, fits):
    assert (not held(facts(nodes=known), **options).decision.denial) is fits


def test_missing_or_stale_facts_never_deny():
    for known, warnings in (
        (facts(), []),
        (facts(nodes=nodes()), []),
        (facts(nodes=SMALL, live=False), ["never-fits"]),
    ):
        shaped = held(known)
        assert (shaped.decision.denial, shaped.warnings) == ("", warnings)


def test_our_raise_never_takes_a_pod_over_a_hard_quota_that_covers_it():
    obj, hard = pod(container(heap="20g", request="1Gi")), {"requests.memory": 16 * GIB}
    shaped = shape(obj, known=facts(quotas=(Quota("q", hard),)))
    assert (shaped.pod, shaped.warnings) == (obj, ["quota"])
    assert shape(obj, known=facts(quotas=(Quota("q", hard, (Scope("Terminating"),)),))).memory()[0] == 27648


def test_a_pod_that_comes_over_its_hard_quota_can_never_fit():
    known = facts(quotas=(Quota("q", {"requests.memory": 16 * GIB}),))
    shaped = shape(pod(container(request="22Gi")), {"capacity": {"action": "deny"}}, known=known)
    assert "22528Mi is over ResourceQuota q's hard 16384Mi" in shaped.decision.denial


UNUSABLE = {
    "absent": "does not exist",
    "other": pool(64, a="2"),
    "small": pool(1, a="1"),
    "evicting": pool(64, taints=[("x", "NoExecute")], a="1"),
}


def pinned(known, names, uid="1"):
    rule = {"memory": {}, "placement": {"nodeSelector": {"a": "1"}, "nodeName": list(names)}}
    return shape(pod(container(heap="4g")), rule, known=facts(nodes=known), uid=uid)


def test_node_name_goes_only_to_a_node_that_can_take_the_pod():
    known = nodes(pool(64), good=pool(64, a="1"), **UNUSABLE)
    assert {pinned(known, ["good", *UNUSABLE], str(uid)).spec["nodeName"] for uid in range(20)} == {"good"}
    shaped = pinned(known, UNUSABLE)
    assert ("nodeName" in shaped.spec, shaped.warnings) == (False, ["no-node"])


def test_a_node_that_the_controller_has_not_looked_up_yet_is_still_used():
    assert pinned(SMALL, ["new"]).spec["nodeName"] == "new"


@pytest.mark.parametrize("looked_up", [True, False])
def test_a_pod_that_we_pin_is_held_against_its_node_whatever_would_keep_the_scheduler_off_it(looked_up):
    big = pool(64, taints=TAINTED)
    known = nodes(pool(16), big, **{"big": big} if looked_up else {})
    shaped = held(facts(nodes=known), placement={"nodeName": "big"})
    assert (shaped.decision.denial, shaped.spec["nodeName"]) == ("", "big")


@pytest.mark.parametrize(
    "spec",
    [
        {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{}] * 5000}}}},
        {"affinity": requiring("a", "In", *map(str, range(100_000)))},
        {"tolerations": [{"key": f"k{index}"} for index in range(1000)]},
    ],
    ids=["terms", "values", "tolerations"],
)
def test_a_pod_too_intricate_to_hold_against_many_nodes_is_neither_denied_nor_pinned(spec):
    named = {f"n{index}": pool(16, taints=TAINTED * 3) for index in range(200)}
    shaped = held(facts(nodes=nodes(*named.values(), **named)), placement={"nodeName": list(named)}, **spec)
    assert (shaped.decision.denial, shaped.decision.patch, shaped.warnings) == ("", (), ["too-large"])


@pytest.mark.parametrize(
    ("limit", "bound", "reason"),
    [
        ("4200Mi", {"ranges": (MemoryRange("lr", "Pod", max=5 * GIB),)}, "limit-range"),
        (None, {"quotas": (Quota("q", {"requests.memory": 5 * GIB}),)}, "quota"),
    ],
)
def test_our_raise_is_taken_back_when_a_later_sidecar_would_get_the_pod_refused(limit, bound, reason):
    obj, known = pod(container(heap="4g", request="4200Mi", limit=limit)), facts(**bound)
    for sidecar, expected in (
        ("100Mi", ((4505 if limit else 5020,) * 2, [])),
        ("800Mi", ((4200, limit and 4200), [reason])),
    ):
        first = shape(obj, known=known)
        first.spec["containers"].append(container("proxy", request=sidecar, limit=sidecar))
        second = shape(first.pod, known=known)
        assert (second.memory(), second.warnings) == expected


oom_history = st.dictionaries(
    one("app-0", "app-1", "init-0"),
    st.builds(
        lambda basis, killed, exhausted: OomRecord(basis, killed, basis.heap, basis.heap * exhausted),
        one(
            OwnerSize(heap=1024),
            OwnerSize(heap=4096),
            OwnerSize(heap=2048),
            OwnerSize(heap=300),
            OwnerSize(limit=2048),
        ),
        one(0, 2048, 5000),
        st.booleans(),
    ),
    min_size=2,
)
sections = st.fixed_dictionaries(
    {"memory": st.fixed_dictionaries({"max": one("6Gi", "64Gi"), "oom": some(growHeap=st.just(True))})},
    optional={"capacity": some(action=one("warn", "deny"), nodeShapes=one(["12Gi"]))},
)
fleets = st.none() | st.builds(
    lambda pools, named: nodes(*pools, **named),
    few(one(pool(4), pool(7, pool="a"), pool(32, pool="b"))),
    st.dictionaries(strategies.nodes, one("is cordoned", pool(3), pool(32, pool="a"))),
)


def test_with_lessons_and_nodes_a_second_pass_is_empty_and_no_quota_is_newly_exceeded():
    reached = Counter()

    growing = {"memory": {"max": "64Gi", "oom": {"growHeap": True}}}
    exhausted = {"main": OomRecord(OwnerSize(heap=1024), exhausted=1024)}

    @seeded(400)
    @example(pod(container(heap="1g")), [], growing, facts(), exhausted, None, 999)  # These are seldom drawn.
    @example(
        pod(container(heap="1g"), nodeSelector={"a": "b"}),
        [],
        {"capacity": {}},
        facts(),
        {},
        nodes(pool(8)),
        999,
    )
    @given(strategies.pods, strategies.rules, sections, strategies.facts, oom_history, fleets, one(5, 9, 999))
    def check(obj, rules, first, known, learned, fleet, hard):
        obj["metadata"]["annotations"] = obj["metadata"].get("annotations", {}) | {
            "podshaper.io/workload": "w"
        }
        quotas = (Quota("q", {"requests.memory": hard * GIB}),)
        known = replace(
            known,
            namespaces={NAMESPACE: replace(known.namespace(NAMESPACE), quotas=quotas)},
            oom_history={NAMESPACE: {"named/w": {name: (each,) for name, each in learned.items()}}},
            nodes=fleet,
            controller_is_live=True,
        )
        shaped = shape(obj, first, *rules, known=known)
        decision = shaped.decision
        if decision.request_bytes and decision.request_bytes - decision.added_bytes <= hard * GIB:
            assert decision.request_bytes <= hard * GIB
        for demand in decision.demands if decision.outcome == "shaped" else ():
            spec = shaped.spec
            (after,) = (
                each
                for each in spec["containers"] + spec.get("initContainers", [])
                if each["name"] == demand.container
            )
            if f"-Xmx{demand.grown_heap >> 20}m" in str(after):
                reached["grown"] += 1
                assert memory(after)[1] >= demand.grown_heap >> 20
        reached.update(note.reason for note in decision.notes)

    check()
    assert {"grown", "oom-ceiling", "quota", "never-fits", "no-node", "heap-exhausted"} <= set(reached)
