"""`podshaper jvms`, on processes that lie about being JVMs."""

import json
import os
import sys
import threading

import pytest

from testbed.agent import BASE, StandInNode
from testbed.pretender import LIES, MIB
from testbed.process import Process
from testbed.server import ROOT
from tests.cli.running import run
from webhook.agent import processes, survey
from webhook.agent.memory import ProcessMemory
from webhook.agent.processes import jvm_at

POD = "0a1b2c3d-0000-4000-8000-00000000000a"


@pytest.fixture
def node(tmp_path):
    return StandInNode(tmp_path)


def rows(*args):
    result = run("jvms", "--for=1s", "-ojson", *args)
    listing = json.loads(result.stdout)
    assert (result.exit_code, listing["version"]) == (0, 1)
    return listing["jvms"]


@pytest.mark.parametrize("lie", LIES)
def test_a_pretender_costs_a_bounded_read_and_its_file_is_never_opened(tmp_path, monkeypatch, lie):
    library, reads, read = tmp_path / "libjvm.so", [], ProcessMemory.read
    monkeypatch.setattr(ProcessMemory, "read", lambda *args: reads.append(args[2]) or read(*args))
    pretender = Process([sys.executable, "-m", "testbed.pretender", library, lie], tmp_path / "log", cwd=ROOT)
    try:
        pretender.wait_until(lambda: "mapped" in pretender.output(), "the pretender")
        library.unlink()
        os.mkfifo(library)  # To open this would hang.
        (row,) = rows(pretender.pid)
    finally:
        pretender.stop()
    assert (row["heap"], row["obstacle"]) == ((1024 * MIB, "") if lie == "none" else (0, "malformed"))
    assert len(reads) < 50_000
    assert sum(reads) < 16 * MIB


@pytest.mark.parametrize("is_relocated", [True, False], ids=["glibc", "musl"])
def test_symbols_are_found_however_the_loader_has_left_them(node, is_relocated):
    node.pretend(7, POD, is_relocated=is_relocated, counters={"generation.1.space.0.used": 300 * MIB})
    (row,) = rows("--proc", node.proc)
    assert (row["pid"], row["heap"], row["isFixed"], row["live"]) == (7, 1024 * MIB, True, 300 * MIB)
    assert (row["version"], row["collector"], row["pod"]) == ("21.0.1", "G1", POD)


def test_the_table_names_what_cannot_be_read_with_the_cause(node):
    node.pretend(7, POD, options=(), collector="UseSerialGC", counters={"generation.1.space.0.used": MIB})
    node.pretend(8, POD)
    with (node.proc / "8" / "maps").open("a") as maps:
        maps.write("30000-40000 r--p 00000000 00:00 2 /jdk/lib/default/libj9vm29.so\n")
    lines = [
        " ".join(each.split()) for each in run("jvms", "--for=1s", "--proc", node.proc).stdout.splitlines()
    ]
    assert lines[1:] == [
        "7 21.0.1 Serial 1024Mi by limit <1Mi 0.0% - 0 -",
        "8 - - - - - - - - -",
        "7: nobody chose its Serial collector, which a JVM picks under 2 processors or 1792Mi",
        "8: it is OpenJ9, and only HotSpot can be read",
    ]


def test_a_named_process_that_is_no_jvm_is_an_error(node):
    node.add(os.getpid(), POD)
    result = run("jvms", "--proc", node.proc, os.getpid(), 1)
    assert (result.exit_code, result.stderr) == (1, f"{os.getpid()} is no JVM\nthere is no process 1\n")
    assert run("jvms", "--proc", node.proc).stdout == "No JVM runs on this machine.\n"


def test_a_read_that_hangs_is_listed_and_holds_up_no_other(node, monkeypatch):
    release, has_variable = threading.Event(), processes._has_variable

    def hanging(folder):
        return release.wait() if folder.name == "7" else has_variable(folder)

    monkeypatch.setattr(processes, "_has_variable", hanging)
    for pid in (7, 8):
        node.pretend(pid, POD)
    try:
        found = [(each["obstacle"], each["heap"]) for each in rows("--proc", node.proc)]
    finally:
        release.set()
    assert found == [("stalled", 0), ("", 1024 * MIB)]


OURS = "-Dpodshaper.replaces=-Xmx1024m -Xmx820m -Xms16m"


@pytest.mark.parametrize(
    ("options", "environ", "heap", "expected"),
    [
        ("-Xmx2g -Xmx1g -Xmn200m", "", 1024, (1024, 400, False, False)),
        (
            "-XX:MaxHeapSize=1023m -XX:SoftMaxHeapSize=900m",
            "A=_JAVA_OPTIONS=1",
            1024,
            (1023, 900, False, False),
        ),
        ("-Xmx1g", "A=1\0_JAVA_OPTIONS=-Da=b\0", 1024, (1024, 0, False, True)),
        (f"-Xmx1g {OURS}", f"_JAVA_OPTIONS={OURS}\0", 820, (1024, 0, True, False)),
        (f"-Xmx1g {OURS} -Da=b", f"_JAVA_OPTIONS={OURS} -Da=b\0", 820, (1024, 0, True, True)),
        ("-Xmx1g -Xmx0x80000000", "", 2048, (0, 0, False, False)),
        ("-Xmx1g", "A" * (2 << 20), 1024, (1024, 0, False, True)),
    ],
    ids=["last", "long-form", "own-variable", "ours", "added-to", "unread", "endless-variables"],
)
def test_the_owners_options_are_told_from_our_override(node, options, environ, heap, expected):
    node.pretend(7, POD, options=options.split(), environ=environ, heap=heap * MIB)
    found = jvm_at(node.proc / "7").settings
    assert (found.stated / MIB, found.least / MIB, found.is_overridden, found.has_variable) == expected


def test_memory_is_opened_read_only_and_closed_with_its_reader(node):
    node.pretend(7, POD)
    memory = ProcessMemory(node.proc / "7")
    descriptor = memory._descriptor
    with pytest.raises(OSError, match="Bad file descriptor"):
        os.pwrite(descriptor, b"x", BASE)
    del memory
    with pytest.raises(OSError, match="Bad file descriptor"):
        os.fstat(descriptor)


@pytest.mark.parametrize(
    ("samples", "live"),
    [
        ([(900, 0), (310, 1), (800, 1), (300, 2), (700, 3)], 300),
        ([(300, 0), (350, 1), (800, 1), (400, 2)], 300),
        ([(1, 0), (200, 1), (520, 2), (900, 2)], 520),
        ([(1, 0), (100, 0)], 100),
        ([(900, 0), (50, 1), (600, 2)], 50),
    ],
    ids=["steady", "garbage-ages", "loading", "loading-with-no-collection", "swept-meanwhile"],
)
def test_the_live_size_is_the_trough_unless_the_jvm_was_still_loading(node, samples, live):
    watched = survey._Watched(7, node.proc)
    for used, collections in samples:
        node.pretend(
            7, POD, counters={"generation.1.space.0.used": used * MIB, "collector.0.invocations": collections}
        )
        watched.look()
    assert (watched.row.live, watched.row.has_ended) == (live * MIB, False)
    (node.proc / "7" / "mem").write_bytes(b"")
    watched.look()
    assert watched.row.has_ended


def test_of_thousands_of_options_the_strongest_are_read(node):
    node.pretend(7, POD, options=["-Xmx2g", *["-Da"] * 6000, "-Xmx1g"])
    assert jvm_at(node.proc / "7").settings.stated == 1024 * MIB
