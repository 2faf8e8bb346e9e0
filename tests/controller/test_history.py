from collections import Counter

import msgspec
import pytest
from msgspec.structs import replace

from webhook.controller.duties.oom.history import (
    HISTORY_BYTES,
    MOST_SIZES,
    OomObservation,
    age,
    bounded,
    history_of,
    take_in,
)
from webhook.formats.digest import HistoryEntry, OomRecord, OwnerSize

KEY = "jobs", "Deployment/web", "main"
BASIS = OwnerSize(heap=4096)
NOW = 1_800_000_000
FORGET_AFTER = 1000


def kill(limit=4505, **changes):
    sighting = OomObservation(
        KEY, BASIS, NOW, FORGET_AFTER, NOW, fault="killed", at=NOW, limit=limit, heap=4096
    )
    return replace(sighting, **changes)


def after(*sightings):
    history = {}
    for each in sightings:
        take_in(history, each, NOW)
    return history


def entries(namespace, count, seen=NOW):
    lesson = OomRecord(BASIS, killed=4505)
    return [
        HistoryEntry(namespace, f"Job/{n}", "main", lesson, NOW, seen + n, FORGET_AFTER) for n in range(count)
    ]


def test_only_a_kill_at_a_larger_size_is_a_step():
    history = {}
    steps = [take_in(history, kill(limit), NOW) for limit in (4505, 4505, 5406, 4505)]
    assert steps == [True, False, True, False]
    assert history[KEY].lesson.killed == 5406


def test_a_kill_and_an_exhausted_heap_are_kept_apart():
    lesson = after(kill(), kill(5406, fault="exhausted"))[KEY].lesson
    assert (lesson.killed, lesson.exhausted) == (4505, 4096)


def killed_at(history):
    return {entry.lesson.basis.heap: entry.lesson.killed for entry in history.values()}


@pytest.mark.parametrize("born", [NOW - 1, NOW + 1])
def test_each_size_that_an_owner_asks_for_has_its_own_record(born):
    history = after(kill(), kill(9011, basis=OwnerSize(heap=8192), born=born), kill(5406))
    assert killed_at(history) == {4096: 5406, 8192: 9011}
    assert killed_at(history_of(bounded(history.values()))) == killed_at(history)


def test_the_records_of_the_latest_sizes_are_kept_and_the_very_latest_is_stored_last():
    kills = [kill(n, basis=OwnerSize(heap=n), born=NOW + n) for n in range(1, 3 * MOST_SIZES)]
    stored = bounded(after(*kills, *kills).values())
    assert [entry.lesson.killed for entry in stored] == list(range(2 * MOST_SIZES, 3 * MOST_SIZES))


@pytest.mark.parametrize(("at", "teaches"), [(NOW, False), (NOW + 1, True)])
def test_only_kills_since_it_was_forgotten_teach_again(at, teaches):
    history = {KEY: replace(after(kill())[KEY], lesson=OomRecord(BASIS), forgotten=NOW)}
    assert take_in(history, kill(at=at), NOW + 1) == teaches


def test_a_new_leader_does_not_revive_what_lapsed_while_it_followed():
    assert not after(kill(noticed=NOW - FORGET_AFTER - 1))


@pytest.mark.parametrize(
    ("absent_for", "is_kept"), [(FORGET_AFTER, True), (FORGET_AFTER * 11 // 10 + 1, False)]
)
@pytest.mark.parametrize("last_seen", [0, 100, 101, 50 * FORGET_AFTER])
def test_an_entry_lapses_after_its_workload_was_last_seen(last_seen, absent_for, is_kept):
    history = after(kill())
    age(history, {KEY[:2]}, NOW + last_seen)
    age(history, set(), NOW + last_seen + absent_for)
    assert (KEY in history) == is_kept


def test_a_workload_that_stays_does_not_rewrite_its_entry_at_every_sweep():
    history = after(kill())
    age(history, {KEY[:2]}, NOW + 60)
    assert history == after(kill())


def test_the_history_is_bounded_and_keeps_the_most_recent():
    offered = entries("jobs", 5000)
    kept = bounded(offered)
    assert 0.99 * HISTORY_BYTES < len(msgspec.json.encode(kept)) <= HISTORY_BYTES + 1
    assert set(kept) == set(offered[-len(kept) :])


def test_a_busy_namespace_cannot_evict_a_quiet_one():
    kept = bounded(entries("busy", 5000) + entries("also-busy", 5000) + entries("quiet", 20, seen=0))
    counts = Counter(entry.namespace for entry in kept)
    assert counts["quiet"] == 20
    assert abs(counts["busy"] - counts["also-busy"]) <= 1


def test_forgotten_entries_make_room_before_lessons_do():
    blank = replace(entries("jobs", 1, seen=2 * NOW)[0], workload="Job/blank", lesson=OomRecord(BASIS))
    assert blank not in bounded([blank, *entries("jobs", 5000)])
