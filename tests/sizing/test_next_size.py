"""`next_size` is never below a killed size or above a ceiling, and settles on steady use."""

from itertools import pairwise

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from testbed.controller import ended
from tests.builders import EXACT, container, facts, pod, policy, shape
from tests.measuring import DAY, Measured, service
from webhook.formats.history import OomRecord, OwnerSize
from webhook.formats.sizes import Hold, MeasuredEntry, MeasuredSize, Peaks, ResourceSize, merge_peaks
from webhook.jvm import Jvm
from webhook.kube.pod import Pod
from webhook.kube.quantity import MIB
from webhook.kube.resources import Amounts
from webhook.kube.status import ContainerStatus
from webhook.sizing.formula import Hints
from webhook.sizing.history import History
from webhook.sizing.next_size import next_size
from webhook.sizing.stepping import take_step
from webhook.sizing.terms import Ceilings, Terms

BOTH = {"max": "64Gi", "oom": {}, "measure": {"apply": "both"}} | EXACT
MEASURING = {"measure": {"apply": "both"}} | EXACT
WORKLOAD = "StatefulSet/app"
SIZES = st.integers(64, 40_000)


def seeded(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, database=None)


@st.composite
def cases(draw):
    """Terms, and a record of faults that a pod on those terms could have had."""
    heap = draw(st.integers(256, 700) | st.integers(256, 16_000))
    rule = {
        "max": f"{draw(st.integers(20, 64))}Gi",
        "oom": {"growHeap": draw(st.booleans()), "step": draw(st.sampled_from([0.01, 0.2, 1]))},
        "measure": {
            "apply": draw(st.sampled_from(["up", "both", "both"])),
            "margin": draw(st.sampled_from([0, 0.15, 0.5])),
        },
    } | draw(st.sampled_from([{}, {"headroom": 0.1}]))
    limit = heap + max(384, heap // 10) + draw(st.sampled_from([0, 0, 2000]))
    terms = Terms(
        ResourceSize(heap, limit),
        Amounts(limit * MIB, limit * MIB),
        Jvm("java", heap * MIB),
        Hints(),
        policy({"memory": rule}).rules[0].memory,
        Ceilings(*(draw(st.sampled_from([0, 0, limit, limit + 700, 3 * limit])) * MIB for _ in range(2))),
        OwnerSize(heap, limit),
        OwnerSize(heap),
        least_heap=draw(st.sampled_from([0, 64, 64])),
    )
    share = st.sampled_from([0, 0.3, 0.6, 0.8, 1, 1.2, 2])
    killed, exhausted = draw(share), draw(st.just(0) | share)
    return terms, OomRecord(
        OwnerSize(heap), int(limit * killed), int(heap * min(1, killed)), int(heap * exhausted)
    )


stored_sizes = st.none() | st.builds(ResourceSize, SIZES, SIZES)


@seeded(1500)
@given(cases(), stored_sizes, stored_sizes, stored_sizes)
def test_a_size_is_above_every_kill_and_within_every_ceiling_whatever_is_stored(case, size, floor, previous):
    terms, record = case
    stored = MeasuredSize("w", "main", terms.basis, size, floor=floor, previous=previous)
    found = next_size(terms, History((record,), (stored,))).size
    ceiling, _ = terms.ceilings.lowest(terms.memory)
    assert min(record.killed + 1, ceiling) <= found.limit <= ceiling
    assert found.limit >= terms.need(found.heap)
    assert found.heap > record.exhausted or found.heap >= terms.base.heap


@seeded(150)
@given(cases(), st.floats(0.05, 0.7), st.integers(50, 900), st.booleans(), st.booleans())
def test_on_steady_use_a_size_moves_one_way_and_comes_to_rest(case, live_share, beside, has_exporter, fills):
    terms, record = case
    live, entry, limits = int(terms.base.heap * live_share), MeasuredEntry("w", "main", terms.basis), []
    for day in range(60):
        size = next_size(terms, History((record,), (entry,))).size
        limits.append(size.limit)
        touched = size.heap if fills else min(size.heap, live * 3 // 2)
        peaks = Peaks(day * DAY, size.heap, rss=min(size.limit, touched + beside))
        peaks = replace(peaks, live=live, committed=touched) if has_exporter else peaks
        entry = replace(entry, peaks=merge_peaks((*entry.peaks, peaks)))
        tried = [entry.size or terms.base]
        entry = take_step(entry, terms, day * DAY + DAY - 1, tried=tried, record=record).entry
    moves = [after - before for before, after in pairwise(limits) if after != before]
    # A size may rise at once, and fall when there is evidence enough. It never rises again.
    assert all(
        move < 0 for move in moves[next((at for at, move in enumerate(moves) if move < 0), len(moves)) :]
    ), limits
    assert len(set(limits[-15:])) == 1, limits


def after(record, obj, memory=BOTH):
    return Measured(obj, {"memory": memory}, facts(oom_history={WORKLOAD: {"main": record}}))


def test_an_old_kill_is_a_floor_for_cuts_and_no_bar_to_them():
    measured = after(OomRecord(OwnerSize(2048), 2432, 2048), service("-Xmx2g", limit="8Gi"))
    assert measured.size == (2048, 8192)
    assert measured.live(30, rss=600).size[1] == 2918
    assert measured.entry.evidence.hold == Hold.FLOOR


def test_the_kill_of_another_size_of_its_owners_holds_no_cut():
    measured = after(OomRecord(OwnerSize(16_384), 18_022, 16_384), service("-Xmx4g"))
    assert measured.live(9, rss=1000).size == (3277, 3661)


def test_a_heap_is_not_cut_to_one_that_was_exhausted():
    measured = after(OomRecord(OwnerSize(4096), exhausted=2000), service("-Xmx4g"))
    assert measured.live(30, rss=1000).size[0] == 2400


@pytest.mark.parametrize(
    ("days", "killed", "size"), [(9, (3661, 3277), (4096, 5212)), (10, (3006, 2622), (3277, 4262))]
)
def test_a_kill_at_a_cut_gives_the_same_size_before_and_after_its_undoing_is_stored(days, killed, size):
    measured = Measured(service("-Xmx4g", limit="4505Mi"), {"memory": BOTH}).live(days, rss=1000)
    assert measured.size == killed[::-1]
    measured.known = facts(oom_history={WORKLOAD: {"main": OomRecord(OwnerSize(4096), *killed)}})
    assert measured.size == size
    assert measured.kill(*killed).size == size
    assert measured.entry.floor.heap == size[0]


@pytest.mark.parametrize(
    ("heap", "size"), [("2g", 3501), ("2100m", 3553), ("1900m", 3501), ("512m", 896), ("3g", 3456)]
)
def test_a_small_change_of_the_heap_keeps_the_raise_and_a_large_one_is_another_job(heap, size):
    known = facts(oom_history={WORKLOAD: {"main": OomRecord(OwnerSize(2048), 2918, 2048)}})
    assert shape(pod(container(heap=heap), owner="StatefulSet"), {"memory": BOTH}, known=known).memory() == (
        size,
        size,
    )


def test_a_first_limit_that_has_killed_stays_away_after_a_small_change_of_the_heap():
    known = facts(oom_history={WORKLOAD: {"main": OomRecord(OwnerSize(2048), 3456, 2048)}})
    assert shape(pod(container(heap="2100m"), owner="StatefulSet"), known=known).memory() == (3508, None)


def test_a_heap_that_grows_keeps_the_room_that_was_measured_beside_it():
    growing = BOTH | {"oom": {"growHeap": True}, "measure": {"apply": "up"}}
    measured = Measured(service("-Xmx8g", limit="9011Mi"), {"memory": growing}).live(1, rss=9450)
    assert measured.size == (8192, 10254)
    measured.known = facts(oom_history={WORKLOAD: {"main": OomRecord(OwnerSize(8192), exhausted=8192)}})
    assert measured.size == (9830, 12056)


@pytest.mark.parametrize(
    ("memory", "limit", "rss"), [(BOTH, "4505Mi", 0), (MEASURING, "4505Mi", 4505), (MEASURING, None, 0)]
)
def test_a_kill_counts_as_use_only_if_no_record_answers_it(memory, limit, rss):
    """Otherwise a kill that has been forgotten, or has lapsed, would come back as a raise."""
    measured = Measured(service("-Xmx4g", limit=limit), {"memory": memory})
    stored = msgspec.convert(measured.next_pod().pod, Pod)
    status = msgspec.convert({"name": "main", "state": ended()}, ContainerStatus)
    (peaks,) = measured.container().peaks_of_ends(stored, [status], 2**31)
    assert (peaks.hold, peaks.rss) == (Hold.KILLED, rss)


def test_a_measured_raise_that_a_kill_has_overtaken_is_not_called_refused():
    measured = Measured(service("-XX:MaxRAMPercentage=50", limit="1Gi"), {"memory": BOTH}).live(1, rss=1020)
    assert measured.entry.size.limit > 1024
    measured.known = facts(oom_history={WORKLOAD: {"main": OomRecord(OwnerSize(limit=1024), 2000, 0, 1024)}})
    said = " ".join(note.text for note in measured.next_pod().decision.notes)
    assert ("does not get" in said, "exhausted its heap under a limit of 1024Mi" in said) == (False, True)
