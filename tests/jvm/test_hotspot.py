"""These tests pin the typed reading of a JVM's options, and show that no answer depends on its wording."""

import msgspec
import pytest

from tests.jvm.pods import GIB, MEMORY_LIMIT, SECRET, env, read
from webhook.jvm import hotspot
from webhook.jvm.environment import Environment
from webhook.jvm.hotspot import COMMAND_LINE, launch
from webhook.jvm.model import HIDDEN, LIMIT, HeapCause, OptionPlace, PlaceKind, WorkBudget
from webhook.kube.pod import Container

SCRIPT = OptionPlace(PlaceKind.SCRIPT_VARIABLE, "JAVA_OPTS")
CASES = [
    ("-Da=b", HeapCause.NOTHING, None, None),
    ("-Xmx1g", HeapCause.XMX, SCRIPT, GIB),
    (f"-Xmx{LIMIT}m -XX:MaxHeapSize=1g", HeapCause.XMX, SCRIPT, GIB),
    (f"-Xmx{LIMIT}m", HeapCause.XMX_FROM_LIMIT, SCRIPT, None),
    (f"-Xmx{HIDDEN}", HeapCause.XMX_HIDDEN, SCRIPT, None),
    ("-XX:MaxRAM=4g", HeapCause.MAX_RAM, None, GIB),
    ("-XX:MaxRAMPercentage=75", HeapCause.PERCENTAGE, SCRIPT, None),
    ("-Xmx1g @more", HeapCause.OPTIONS_FILE, SCRIPT, None),
    (f"-Xmx1g {HIDDEN}", HeapCause.HIDDEN_VARIABLE, SCRIPT, None),
    (f"-XX:MaxRAM={HIDDEN}", HeapCause.HIDDEN_PART, SCRIPT, None),
    ("-XX:+AggressiveHeap", HeapCause.ERGONOMICS, None, None),
    ("-XX:MaxRAM=64m", HeapCause.ERGONOMICS, None, None),
    ("-Xms2g -Xmx1g", HeapCause.REFUSED, None, None),
]


def launched(place, options, **variables):
    container = msgspec.convert({"env": env(**variables)}, Container)
    declared = {entry.name: entry for entry in container.env}
    return launch(((place, tuple(options.split())),), Environment(container, declared, WorkBudget()))


@pytest.mark.parametrize(("options", "cause", "place", "heap"), CASES)
def test_reading_says_what_decided_the_heap_and_where(options, cause, place, heap):
    reading = launched(SCRIPT, options)
    assert (reading.cause, reading.place, reading.jvm.heap) == (cause, place, heap)
    assert reading.jvm.follows_limit == (cause in (HeapCause.XMX_FROM_LIMIT, HeapCause.PERCENTAGE))


@pytest.mark.parametrize(
    ("variable", "kind"),
    [
        ("JAVA_TOOL_OPTIONS", PlaceKind.WEAK_VARIABLE),
        ("JDK_JAVA_OPTIONS", PlaceKind.WEAK_VARIABLE),
        ("_JAVA_OPTIONS", PlaceKind.STRONG_VARIABLE),
    ],
)
def test_javas_own_variables_are_weak_or_strong(variable, kind):
    assert launched(COMMAND_LINE, "", **{variable: "-Xmx1g"}).place == OptionPlace(kind, variable)


def test_kind_of_a_place_counts_and_its_spelling_does_not():
    assert launched(SCRIPT._replace(name="java_opts"), HIDDEN).cause is HeapCause.HIDDEN_VARIABLE
    assert launched(COMMAND_LINE._replace(name="ARGV"), HIDDEN).cause is HeapCause.HIDDEN_PART


@pytest.mark.parametrize(
    ("variables", "source"),
    [
        ({"SPARK_EXECUTOR_MEMORY": SECRET}, "SPARK_EXECUTOR_MEMORY is set at run time"),
        ({"SPARK_EXECUTOR_MEMORY": MEMORY_LIMIT}, "SPARK_EXECUTOR_MEMORY comes from the container's memory"),
        ({"SPARK_EXECUTOR_MEMORY": "1g", "_JAVA_OPTIONS": "-Xmx2g"}, "-Xmx in _JAVA_OPTIONS"),
    ],
)
def test_sparks_variable_is_not_described_as_a_flag(variables, source):
    assert read(args=["executor"], env=env(**variables)).source == source


@pytest.mark.parametrize(
    ("container", "expected"),
    [
        ({"image": "kafka", "env": env(JAVA_TOOL_OPTIONS="-Xmx1g")}, (None, True, False)),
        ({"env": env(JAVA_TOOL_OPTIONS="-Xmx1g")}, (GIB, False, False)),
        ({"env": env(JAVA_OPTS="-XX:MaxRAM=4g")}, (None, True, False)),
        ({"env": env(JAVA_OPTS="-Da=b", ES_JAVA_OPTS="-Xmx1g")}, (GIB, True, False)),
        ({"env": env(JAVA_MAX_MEM_RATIO="50")}, (None, True, True)),
        ({"command": ["java", "Main"]}, (None, True, True)),
        ({"command": ["java", "-XX:MaxRAM=4g", "Main"], "envFrom": [{}]}, (None, True, False)),
    ],
)
def test_rewording_every_sentence_changes_no_answer(container, expected, monkeypatch):
    monkeypatch.setattr(hotspot, "_SENTENCES", dict.fromkeys(HeapCause, "reworded"))
    # A memo would hand back answers in the old words, and keep the new ones for other tests.
    monkeypatch.setattr("webhook.jvm.model.MEMO_KEY_SIZE", -1)
    jvm = read(**container)
    assert (jvm.heap, jvm.certain, jvm.follows_limit) == expected
