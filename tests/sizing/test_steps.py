"""Where measured use takes a workload, over the days, as the webhook then shapes its pods."""

import math

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from testbed.controller import ended
from tests.builders import EXACT, NAMESPACE, captured, facts
from tests.measuring import BOTH, Measured, full, service
from webhook.formats.history import OomRecord, OwnerSize
from webhook.formats.sizes import Hold
from webhook.kube.pod import Pod
from webhook.kube.status import ContainerStatus
from webhook.sizing.stepping import StepKind

OWNERS = (4096, 4505)


def rule(most="64Gi", **measure):
    return {"memory": {"max": most, "measure": measure} | EXACT}


def executor():
    obj = captured("spark-4.3.0-executor-mem-4g")
    obj["metadata"]["namespace"] = NAMESPACE
    return obj


def test_a_heap_that_never_fills_falls_in_steps_to_its_rss_and_the_margin():
    measured = Measured(service("-Xmx4g")).live(8, rss=1000)
    assert (measured.size, measured.entry.evidence.hold) == (OWNERS, Hold.TOO_EARLY)
    assert measured.live(1, rss=1000).size == (3277, 3661)
    assert measured.live(10, rss=1000).size == (1150, 1534)
    assert [step.after.heap for step in measured.steps] == [3277, 2622, 2098, 1679, 1344, 1150]


def test_the_next_cut_waits_until_a_pod_has_run_with_the_last():
    assert Measured(service("-Xmx4g")).live(20, rss=1000, is_tried=False).size == (3277, 3661)


@pytest.mark.parametrize("apply", ["none", "up"])
def test_only_apply_both_lowers(apply):
    measured = Measured(service("-Xmx4g"), rule(apply=apply)).live(20, rss=1000)
    assert (measured.size, measured.entry.target.heap, measured.steps) == (OWNERS, 1150, [])


@pytest.mark.parametrize(("apply", "limit"), [("none", 1408), ("up", 1610), ("both", 1610)])
def test_rss_near_the_limit_raises_the_overhead_at_once(apply, limit):
    assert Measured(service("-Xmx1g"), rule(apply=apply)).live(1, rss=1400).size == (1024, limit)


def test_a_raise_stops_at_max_or_else_at_twice_the_size():
    def greedy(found):
        return {"rss": found.limit}

    assert Measured(service("-Xmx1g"), rule("1500Mi", apply="up")).live(9, greedy).size == (1024, 1500)
    assert Measured(service("-Xmx1g"), {"memory": {"measure": {"apply": "up"}} | EXACT}).live(
        9, greedy
    ).size == (
        1024,
        2816,
    )


@pytest.mark.parametrize("live", [{}, {"live": 0}])
def test_a_heap_that_fills_is_not_lowered_without_its_live_size(live):
    measured = Measured(service("-Xmx4g")).live(20, full(), **live)
    assert (measured.size[0], measured.entry.evidence.hold) == (4096, Hold.HEAP_FILLED)


def test_a_heap_that_fills_falls_to_twice_its_live_size():
    heap, limit = Measured(service("-Xmx4g")).live(40, full(), live=500).size
    assert heap == 1000
    assert 1000 + 384 <= limit < 1700


def test_native_memory_is_not_taken_for_garbage_and_keeps_the_cap_on_direct_memory_above_it():
    heap, limit = Measured(service("-Xmx4g", limit="8Gi")).live(40, rss=3600, live=300, committed=600).size
    assert heap >= 3000
    assert limit >= 3600 * 1.15
    capped = Measured(service("-Xmx4g", "-XX:MaxDirectMemorySize=3g", limit="8Gi"))
    heap, limit = capped.live(40, rss=3600, live=300, committed=600).size
    assert (heap, limit) == (600, 4140)


def test_a_crowded_heap_is_raised_and_one_half_full_is_left():
    assert Measured(service("-Xmx1g")).live(1, full(), live=900).size[0] == 1800
    assert Measured(service("-Xmx1g")).live(20, full(), live=700).size[0] == 1024


def test_a_large_limit_over_a_full_heap_falls_to_what_is_used_beside_it():
    assert Measured(service("-Xmx1g", limit="8Gi")).live(30, full(300)).size == (1024, 1523)


def test_page_cache_is_neither_need_nor_waste():
    def cached(found):
        return {"rss": 1100, "working_set": found.limit}

    assert Measured(service("-Xmx1g", limit="4Gi")).live(30, cached).size == (1024, 4096)


def test_a_product_that_lives_on_the_page_cache_keeps_its_room():
    kafka = service(
        limit="8Gi", image="apache/kafka:4.0.0", env=[{"name": "KAFKA_HEAP_OPTS", "value": "-Xmx4g"}]
    )
    del kafka["spec"]["containers"][0]["command"]
    heap, limit = Measured(kafka).live(30, rss=1000).size
    assert heap < 4096
    assert limit - heap >= 4096 - 409


def test_a_weekly_peak_is_remembered():
    measured = Measured(service("-Xmx4g"))
    for _ in range(6):
        measured.live(1, rss=2500).live(6, rss=600)
        assert measured.size[0] >= 2875
    assert measured.size[0] == 2875


def test_a_peak_is_forgotten_once_it_has_left_the_window():
    assert Measured(service("-Xmx4g")).live(1, rss=2500).live(30, rss=600).size[0] == 690


def test_a_cut_of_under_a_tenth_is_not_made():
    assert Measured(service("-Xmx4g")).live(20, rss=3400).size == OWNERS


@pytest.mark.parametrize("percent", [25, 50, 75, 90])
@pytest.mark.parametrize("live", [0, 400])
def test_a_percentage_heap_comes_to_rest(percent, live):
    measured = Measured(service(f"-XX:MaxRAMPercentage={percent}", limit="4Gi"))
    heap, limit = measured.live(40, full(), live=live).size
    assert measured.live(30, full(), live=live).size[1] == pytest.approx(limit, rel=0.1)
    assert limit <= 4096 if live else limit == 4096
    assert heap >= 2 * live
    assert limit - heap >= 200


def test_a_percentage_heap_with_too_little_beside_it_is_raised_just_so_far():
    measured = Measured(service("-XX:MaxRAMPercentage=90", limit="2Gi")).live(40, full(200))
    assert 2290 <= measured.size[1] <= 2310


@pytest.mark.parametrize("trouble", [{"gc_share": 0.2}, {"stalls": 1}, {"has_spilled": True}])
def test_trouble_undoes_the_last_cut_and_more_trouble_undoes_them_all(trouble):
    measured = Measured(service("-Xmx4g")).live(11, rss=1000)
    assert measured.size[0] == 2098
    assert measured.live(1, rss=1000, **trouble).size[0] == 2622
    assert measured.steps[-1].kind == StepKind.UNDONE
    assert measured.live(40, rss=1000).size[0] == 2622
    assert measured.entry.evidence.hold == Hold.FLOOR
    assert measured.live(1, rss=1000, **trouble).live(40, rss=1000).size == OWNERS


@pytest.mark.parametrize(
    ("days", "field", "end", "found"),
    [
        (0, "state", ("OOMKilled", 137), [(Hold.KILLED, 4505)]),
        (0, "state", ("OOMKilled", 0), [(Hold.KILLED, 0)]),
        (9, "state", ("OOMKilled", 0), [(Hold.KILLED, 3661)]),
        (0, "lastState", ("Error", 137), [(Hold.KILLED, 0)]),
        (9, "state", ("Error", 137), []),  # It may have been deleted.
    ],
)
def test_a_kill_that_may_be_anothers_holds_a_size_and_raises_only_one_that_was_cut(days, field, end, found):
    measured = Measured(service("-Xmx4g", limit="4505Mi")).live(days, rss=1000)
    stored = msgspec.convert(measured.next_pod().pod, Pod)
    status = msgspec.convert({"name": "main", field: ended(*end)}, ContainerStatus)
    assert [
        (each.hold, each.rss) for each in measured.container().peaks_of_ends(stored, [status], 2**31)
    ] == found


def test_a_stale_size_after_gc_is_never_applied():
    measured = Measured(service("-Xmx2g")).live(30, full(), live=30, used=900, trough=700, brief_trough=720)
    assert measured.size[0] == 1400


def test_a_heap_that_was_cut_grows_back_with_its_troughs_but_only_to_its_owners():
    measured = Measured(service("-Xmx2g")).live(30, full(), live=30, used=200, trough=200)
    assert measured.size[0] == 400
    heap, _ = measured.live(9, lambda found: {"trough": 0.9 * found.heap}, live=30, used=200).size
    assert 2000 <= heap <= 2048


def test_a_zgc_heap_that_was_cut_grows_back_with_its_working_set():
    measured = Measured(service("-Xmx4g")).live(30, rss=100, working_set=1100)
    assert measured.size[0] == 1150
    assert measured.live(1, rss=100, working_set=1250).size[0] == 1323


def test_a_cut_heap_grows_back_with_its_use():
    measured = Measured(service("-Xmx4g")).live(20, rss=1000)
    assert measured.live(1, rss=1400).size[0] == 1610


@pytest.mark.parametrize(
    "figures", [{"rss": 9000}, {"rss": math.nan}, {"rss": -1}, {"rss": 900, "live": 5000}]
)
def test_absurd_figures_change_nothing_and_say_so(figures):
    measured = Measured(service("-Xmx4g")).live(20, **figures)
    assert (measured.size, measured.entry.evidence.hold) == (OWNERS, Hold.ABSURD)
    assert any("impossible" in note.text for note in measured.next_pod().decision.notes)


def test_missing_and_stale_figures_change_nothing_and_say_so():
    assert Measured(service("-Xmx4g")).live(20, rss=1).entry.evidence.hold == Hold.NO_FIGURES
    measured = Measured(service("-Xmx4g")).live(8, rss=1000).live(3)
    assert (measured.size, measured.entry.evidence.hold) == (OWNERS, Hold.STALE)
    cut = Measured(service("-Xmx4g")).live(20, rss=1000)
    assert cut.live(30).size == (1150, 1534)


def test_a_jvm_that_reports_a_larger_heap_than_its_pod_is_not_lowered():
    measured = Measured(service("-Xmx2g", limit="8Gi")).live(20, rss=1000, max_heap=6000)
    assert (measured.size, measured.entry.evidence.hold) == ((2048, 8192), Hold.OTHER_HEAP)


def test_sparks_pool_sizes_an_executor_and_its_overhead_stays():
    measured = Measured(executor()).live(30, lambda found: {"pool_share": 700 / (found.heap - 300)})
    heap, limit = measured.size
    assert 1105 <= heap <= 1107
    assert limit - heap == 384


def test_a_spark_executor_never_falls_below_the_heap_that_spark_needs_to_start():
    assert Measured(executor()).live(30, pool_share=0).size == (512, 896)


def test_a_workload_with_an_oom_record_is_not_cut_at_admission():
    killed = OomRecord(OwnerSize(heap=4096), killed=4505, killed_heap=4096)
    known = facts(oom_history={"StatefulSet/app": {"main": killed}})
    learning = {"memory": BOTH["memory"] | {"oom": {}}}
    assert Measured(service("-Xmx4g"), learning, known).live(20, rss=1000).size == (4096, 5406)


def test_headroom_is_added_once_to_the_measured_size():
    roomy = {"memory": BOTH["memory"] | {"headroom": 0.5}}
    assert Measured(service("-Xmx4g"), roomy).live(30, rss=1000).size == (1150, 2301)


days = st.fixed_dictionaries(
    {"rss": st.floats(0, 1.1)},
    optional={"live": st.floats(0, 1), "gc_share": st.sampled_from([0, 0, 0, 0.5])},
)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.sampled_from([256, 1024, 8192]),
    st.sampled_from([0.05, 0.2, 0.9]),
    st.lists(st.tuples(st.integers(1, 12), days), max_size=4),
)
def test_whatever_the_figures_a_step_is_bounded_and_the_limit_covers_the_heap(heap, cut, spans):
    measured = Measured(service(f"-Xmx{heap}m"), rule("12Gi", apply="both", maxCut=cut))
    for count, shares in spans:
        for _ in range(count):
            old_heap, old_limit = measured.size
            day = shares | {"rss": shares["rss"] * old_limit, "live": shares.get("live", 0) * old_heap}
            new_heap, new_limit = measured.live(1, **day).size
            assert new_heap + max(384, new_heap // 10) <= new_limit <= 12 * 1024
            assert new_heap >= old_heap * (1 - cut) - 1e-6
            assert new_limit >= old_limit * (1 - cut) - 1e-6
