"""What the webhook does with a stored size, which a team may have written by hand."""

import json

import pytest

from tests.builders import EXACT, facts, nodes, policy, pool, shape, shape_once
from tests.measuring import BOTH, service, with_sizes
from webhook.formats.entries import MOST_BYTES
from webhook.formats.history import OwnerSize
from webhook.formats.sizes import KEY, MeasuredEntry, Peaks, read_sizes, write_sizes
from webhook.kube.limitrange import MemoryRange
from webhook.kube.quota import Quota

GIB = 1 << 30


def stored(heap, limit, basis=None, **known):
    entry = {"workload": "StatefulSet/app", "container": "main", "basis": basis or {"heap": 4096}}
    text = json.dumps({"version": 1, "sizes": [entry | {"size": {"heap": heap, "limit": limit}}]})
    return with_sizes({KEY: text}, facts(**known))


def flags_of(shaped):
    return shaped.spec["containers"][0]["command"][1:-2]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (["-Xmx4g"], ["-Xmx2000m"]),
        (["-Xms4g", "-Xmx4g"], ["-Xms2000m", "-Xmx2000m"]),
        (["-Xmx4g", "-Xms3g"], ["-Xmx2000m", "-Xms2000m"]),
        (["-Xms1g", "-Xmx4g"], ["-Xms1g", "-Xmx2000m"]),
        (
            ["-XX:InitialHeapSize=4g", "-XX:MaxHeapSize=4g"],
            ["-XX:InitialHeapSize=2000m", "-XX:MaxHeapSize=2000m"],
        ),
    ],
)
def test_the_initial_heap_follows_the_maximum_down(before, after):
    shaped = shape(service(*before), BOTH, known=stored(2000, 2400))
    assert (flags_of(shaped), shaped.memory(), shaped.warnings) == (after, (2400, 2400), [])


def test_an_initial_heap_in_a_variable_follows_too():
    obj = service("-Xmx4g", env=[{"name": "JAVA_TOOL_OPTIONS", "value": "-Xms4g -Da=b"}])
    shaped = shape(obj, BOTH, known=stored(2000, 2400))
    assert shaped.spec["containers"][0]["env"][0]["value"] == "-Xms2000m -Da=b"


@pytest.mark.parametrize(
    "obj",
    [
        service("-Xmx4g", "-Xmn3g"),
        service("-Xmx4g", "-Dchild=-Xms3g"),
        service("-Xmx4g", env=[{"name": "JAVA_TOOL_OPTIONS", "valueFrom": {"secretKeyRef": {"name": "a"}}}]),
        service("-Xms$(START)", "-Xmx4g", env=[{"name": "START", "value": "4g"}]),
        service("-Xmx$(HEAP)", env=[{"name": "HEAP", "value": "4g"}]),
    ],
)
def test_a_heap_that_cannot_safely_be_lowered_keeps_its_limit(obj):
    shaped = shape(obj, BOTH, known=stored(2000, 2400))
    assert (flags_of(shaped), shaped.memory()) == (
        obj["spec"]["containers"][0]["command"][1:-2],
        (4505, 4505),
    )


@pytest.mark.parametrize(
    ("heap", "limit", "flags", "size"),
    [
        (2000, 2001, ["-Xmx2000m"], 2384),
        (4096, 4100, ["-Xmx4096m"], 4505),
        (2000, 1000, ["-Xmx4096m"], 4505),
        (0, 1000, ["-Xmx4096m"], 4505),
        (1, 1000, ["-Xmx4096m"], 4505),
        (4096, 1 << 29, ["-Xmx4096m"], 4505),
    ],
)
def test_no_stored_size_gives_a_limit_under_heap_and_overhead(heap, limit, flags, size):
    shaped = shape(service("-Xmx4096m"), BOTH, known=stored(heap, limit))
    assert (flags_of(shaped), shaped.memory()) == (flags, (size, size))


@pytest.mark.parametrize("measure", [{}, {"apply": "none"}, {"apply": "up"}, None])
def test_a_stored_cut_needs_the_rules_consent(measure):
    rule = {"memory": EXACT if measure is None else EXACT | {"measure": measure}}
    shaped = shape(service("-Xmx4g"), rule, known=stored(2000, 2400))
    assert (flags_of(shaped), shaped.memory()) == (["-Xmx4g"], (4505, 4505))


@pytest.mark.parametrize(
    ("most", "known", "name"),
    [
        ("5Gi", {}, "memory.max"),
        ("64Gi", {"ranges": (MemoryRange("lr", "Container", max=5 * GIB),)}, "the LimitRange's max"),
        ("64Gi", {"quotas": (Quota("q", {"limits.memory": 5 * GIB}),)}, "what can fit"),
        ("64Gi", {"nodes": nodes(pool(5))}, "what can fit"),
    ],
)
def test_a_raise_keeps_within_every_ceiling_and_names_it(most, known, name):
    rule = {"memory": {"max": most, "measure": {"apply": "up"}}}
    shaped = shape(service("-Xmx4g"), rule, known=stored(8000, 9000, **known))
    assert (shaped.memory(), shaped.warnings) == ((5120, 5120), ["measured-ceiling"])
    assert any(f"stops at 5120Mi for {name}, though" in each.text for each in shaped.decision.notes)
    assert 4096 <= int(flags_of(shaped)[0][4:-1]) <= 5120 / 1.1


def test_without_a_max_a_raise_stops_at_twice_the_size_and_says_why():
    shaped = shape(service("-Xmx4g"), {"memory": {"measure": {"apply": "up"}}}, known=stored(9000, 12000))
    text = f"stops at {2 * (4505 + 1024)}Mi for want of a memory.max"  # A first limit has direct memory too.
    assert any(text in each.text for each in shaped.decision.notes)


def test_a_cut_stops_at_a_limit_ranges_minimum():
    known = stored(2000, 2400, ranges=(MemoryRange("lr", "Container", min=3 * GIB),))
    assert shape(service("-Xmx4g"), BOTH, known=known).memory() == (3072, 3072)


def test_a_size_lapses_when_the_owner_chooses_another():
    assert shape(service("-Xmx3g"), BOTH, known=stored(2000, 2400)).memory() == (3456, 3456)


def test_a_copy_of_a_cut_pod_gets_its_owners_heap_back_when_the_size_is_gone():
    cut = shape(service("-Xms4g", "-Xmx4g"), BOTH, known=stored(2000, 2400))
    again = shape_once(cut.pod, policy(BOTH), facts())
    assert (flags_of(again), again.memory()) == (["-Xms4096m", "-Xmx4096m"], (4505, 4505))


@pytest.mark.parametrize(
    "text",
    [
        "{",
        "[]",
        '{"version": 2, "sizes": []}',
        '{"version": 1, "sizes": [3]}',
        '{"version": 1e999}',
        "[" * 9999,
    ],
)
def test_sizes_that_cannot_be_read_change_nothing_and_say_so(text):
    shaped = shape(service("-Xmx4g"), BOTH, known=with_sizes({KEY: text}))
    assert (shaped.memory(), shaped.warnings) == ((4505, 4505), ["bad-sizes"])


def test_the_stored_format_of_version_1_is_read_whole():
    line = (
        '{"workload":"Deployment/web","container":"main","basis":{"heap":4096},"size":{"heap":3277,"limit":3661},'
        '"target":{"heap":1150,"limit":1534},"floor":{"heap":900,"limit":1284},"evidence":{"since":86400,"rss":1000},'
        '"previous":{"heap":4096,"limit":4505},"onTrial":true,"isFalling":true,"keepUntil":9,'
        '"peaks":[[86400,4096,1000,1050,400,4000,0,[7],"spill",3000]]}'
    )
    data = {KEY: f'{{"version":1,"sizes":[\n{line}\n]}}\n'}
    entries, left_out = read_sizes(data, MeasuredEntry)
    assert (left_out, write_sizes(entries)) == (0, (data, []))


def test_a_namespaces_sizes_fit_in_its_config_map_and_the_rest_are_named():
    peaks = tuple(Peaks(1_800_000_000 + day, 4096, 1000, 1000) for day in range(30))
    entries = [MeasuredEntry(f"Job/{n}", "main", OwnerSize(1), peaks=peaks) for n in range(3000)]
    data, left_out = write_sizes(entries)
    assert len(data[KEY]) < MOST_BYTES + 100
    assert {each.key for each in read_sizes(data, MeasuredEntry)[0]} == {each.key for each in entries} - {
        *left_out
    }
    assert left_out
