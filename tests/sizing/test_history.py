"""How faults enter the OOM history, how they lapse, and how the history is split into pages."""

import random
import string
from collections import Counter
from itertools import chain

import pytest
from msgspec.structs import replace

from webhook.formats import codec
from webhook.formats.history import MOST_ENTRIES, PAGES, HistoryEntry, OomRecord, OwnerSize, paged
from webhook.jvm.model import Fault
from webhook.sizing.history import MOST_SIZES, History, OomHistory, Sample

KEY = "jobs", "Deployment/web", "main"
BASIS = OwnerSize(heap=4096)
NOW = 1_800_000_000
FORGET_AFTER = 1000


def kill(limit=4505, **changes):
    seen = Sample(KEY, BASIS, NOW, FORGET_AFTER, NOW, fault=Fault.KILLED, at=NOW, limit=limit, heap=4096)
    return replace(seen, **changes)


def after(*samples):
    history = OomHistory()
    for each in samples:
        history.take_in(each, NOW)
    return history


def entries(namespace, count, seen=NOW):
    record = OomRecord(BASIS, killed=4505)
    return [
        HistoryEntry(namespace, f"Job/{n}", "main", record, NOW, seen + n, FORGET_AFTER) for n in range(count)
    ]


def killed_at(history):
    return {entry.record.basis.heap: entry.record.killed for entry in history.entries}


def test_only_a_kill_at_a_larger_size_is_a_step():
    history = OomHistory()
    steps = [history.take_in(kill(limit), NOW) for limit in (4505, 4505, 5406, 4505)]
    assert (steps, killed_at(history)) == ([True, False, True, False], {4096: 5406})


def test_a_kill_and_an_exhausted_heap_are_kept_apart():
    (entry,) = after(kill(), kill(5406, fault=Fault.EXHAUSTED)).entries
    assert (entry.record.killed, entry.record.exhausted) == (4505, 4096)


@pytest.mark.parametrize("born", [NOW - 1, NOW + 1])
def test_each_size_that_an_owner_asks_for_has_its_own_record(born):
    history = after(kill(), kill(9011, basis=OwnerSize(heap=8192), born=born), kill(5406))
    assert killed_at(history) == killed_at(OomHistory(history.bounded()[0])) == {4096: 5406, 8192: 9011}


def test_the_records_of_the_latest_sizes_are_kept():
    kills = [kill(n, basis=OwnerSize(heap=n), born=NOW + n) for n in range(1, 3 * MOST_SIZES)]
    assert sorted(killed_at(after(*kills, *kills))) == list(range(2 * MOST_SIZES, 3 * MOST_SIZES))


@pytest.mark.parametrize(("at", "teaches"), [(NOW, False), (NOW + 1, True)])
def test_only_kills_since_it_was_forgotten_teach_again(at, teaches):
    history = OomHistory([replace(after(kill()).entries[0], record=OomRecord(BASIS), forgotten=NOW)])
    assert history.take_in(kill(at=at), NOW + 1) == teaches


def test_a_new_leader_does_not_revive_what_lapsed_while_it_followed():
    assert not after(kill(noticed=NOW - FORGET_AFTER - 1)).entries


@pytest.mark.parametrize(
    ("absent_for", "is_kept"), [(FORGET_AFTER, True), (FORGET_AFTER * 11 // 10 + 1, False)]
)
@pytest.mark.parametrize("last_seen", [0, 100, 101, 50 * FORGET_AFTER])
def test_an_entry_lapses_after_its_workload_was_last_seen(last_seen, absent_for, is_kept):
    history = after(kill())
    history.age({KEY[:2]: 0}, NOW + last_seen)
    history.age({}, NOW + last_seen + absent_for)
    assert bool(history.entries) == is_kept


def test_a_workload_that_stays_does_not_rewrite_its_entry_at_every_sweep():
    history = after(kill())
    history.age({KEY[:2]: FORGET_AFTER}, NOW + 60)
    assert history.entries == after(kill()).entries


def test_an_entry_takes_on_the_time_that_its_workloads_next_pod_calls_for():
    history = after(kill())
    history.age({KEY[:2]: 50 * FORGET_AFTER}, NOW)
    history.age({}, NOW + 40 * FORGET_AFTER)
    assert killed_at(history) == {4096: 4505}


def test_a_full_history_keeps_the_most_recent_and_says_what_it_drops():
    offered = entries("jobs", MOST_ENTRIES + 7)
    assert OomHistory(offered).bounded() == (tuple(offered[7:]), offered[:7])


def test_a_busy_namespace_cannot_evict_a_quiet_one():
    kept, _ = OomHistory(
        entries("busy", 15_000) + entries("also-busy", 15_000) + entries("quiet", 20, seen=0)
    ).bounded()
    assert Counter(entry.namespace for entry in kept) == {"quiet": 20, "busy": 9990, "also-busy": 9990}


def test_forgotten_entries_make_room_before_records_do():
    blank = replace(entries("jobs", 1, seen=2 * NOW)[0], workload="Job/blank", record=OomRecord(BASIS))
    kept, dropped = OomHistory([blank, *entries("jobs", MOST_ENTRIES)]).bounded()
    assert (blank in kept, dropped) == (False, [])


@pytest.mark.parametrize(("letters", "least"), [(string.ascii_lowercase, 10_000), ("\x01\U0001f600", 2000)])
def test_records_with_the_longest_names_and_numbers_fit_their_config_maps(letters, least):
    choose, size = random.Random(1).choices, 9_999_999
    record = OomRecord(OwnerSize(size), size, size, size)
    offered = [
        HistoryEntry("n" * 63, "".join(choose(letters, k=200)), "c" * 63, record, NOW, NOW, 10**9, NOW)
        for _ in range(MOST_ENTRIES)
    ]
    kept, _ = OomHistory(offered).bounded()
    pages = paged(kept, [])
    assert len(kept) >= least
    assert set(chain(*pages)) == set(kept)
    assert len(pages) <= 1 + len(PAGES)
    assert max(len(codec.encode(each).encode()) for each in pages) < 1000 << 10


def test_an_entry_stays_on_its_page_and_a_new_one_takes_the_first_gap():
    first, second = paged(entries("jobs", 2000), [])
    (new,) = entries("other", 1)
    grown = replace(second[0], record=OomRecord(BASIS, killed=9000))
    again = paged([*first[5:], grown, *second[1:], new], [first, second])
    assert again == [(*first[5:], new), (grown, *second[1:])]


@pytest.mark.parametrize(
    ("basis", "killed"),
    [(2048, 2918), (2100, 2918), (1900, 2918), (2457, 2918), (2560, None), (1536, None), (8192, 9011)],
)
def test_a_record_applies_to_the_sizes_near_its_own(basis, killed):
    records = OomRecord(OwnerSize(2048), 2918, 2048), OomRecord(OwnerSize(8192), 9011, 8192)
    found = History(records).record_at(OwnerSize(basis))
    assert (found and found.killed) == killed


def test_a_record_of_a_heap_does_not_apply_to_a_limit_of_that_size():
    assert History((OomRecord(OwnerSize(heap=2048), 2918),)).record_at(OwnerSize(limit=2048)) is None
