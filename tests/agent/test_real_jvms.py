"""`podshaper jvms` on real JVMs: each JDK with each of its collectors, and as pods run them."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from zipfile import ZipFile

import psutil
import pytest

from testbed.jvms import Service
from testbed.process import Process
from testbed.server import ROOT
from testbed.tools import JDKS, jdk_tool
from tests.cli.running import run
from tests.manual import PAGES, examples
from webhook.agent.processes import jvm_at
from webhook.formats.agent import Obstacle
from webhook.jvm.override import Override
from webhook.kube.quantity import MIB

pytestmark = pytest.mark.jvm

LIVE = 200
EXPERIMENTAL = "-XX:+UnlockExperimentalVMOptions"
COLLECTORS = {
    "-XX:+UseSerialGC": "Serial",
    "-XX:+UseParallelGC": "Parallel",
    "-XX:+UseConcMarkSweepGC": "CMS",
    "-XX:+UseG1GC": "G1",
    "-XX:+UseShenandoahGC": "Shenandoah",
    "-XX:+UseShenandoahGC -XX:ShenandoahGCMode=generational": "Shenandoah",
    "-XX:+UseZGC": "ZGC",
    "-XX:+UseZGC -XX:+ZGenerational": "ZGC",
    "-XX:+UseEpsilonGC": "Epsilon",
}
COUNTS = {8: 4, 17: 6, 21: 7, 25: 7}
IDLE = """
public class Idle {
    public static void premain(String file) throws Exception {
        System.out.println("loaded");
        while (!new java.io.File(file).exists()) Thread.sleep(50);
    }

    public static void main(String[] args) throws Exception {
        byte[][] live = new byte[64 * Integer.parseInt(args[0])][];
        for (int at = 0; at < live.length; at++) live[at] = new byte[16 * 1024 - 16];
        System.out.println("loaded");
        Thread.sleep(300_000);
        System.out.println(live.length);
    }
}
"""
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


def listed(*pids, seconds=1, under=()):
    command = [
        *under,
        sys.executable,
        "-m",
        "webhook",
        "jvms",
        f"--for={seconds}s",
        "-ojson",
        *map(str, pids),
    ]
    rows = json.loads(subprocess.run(command, capture_output=True, check=True, cwd=ROOT).stdout)["jvms"]
    return [next(row for row in rows if row["pid"] == pid) for pid in pids]


def true_heap(process):
    return int(re.search(r"\bMaxHeapSize +:?= (\d+)", process.output())[1])


def collectors_of(jdk):
    def starts(flags):
        done = subprocess.run([jdk_tool(jdk), EXPERIMENTAL, *flags.split(), "-version"], capture_output=True)
        return not done.returncode and b"Ignoring option" not in done.stdout + done.stderr

    return {flags: name for flags, name in COLLECTORS.items() if starts(flags)}


@pytest.fixture(scope="module")
def idle(tmp_path_factory):
    """Starts a JVM that holds some MiB and then does nothing."""
    folder = tmp_path_factory.mktemp("idle")
    (folder / "Idle.java").write_text(IDLE)
    subprocess.run([jdk_tool(8, "javac"), "Idle.java"], cwd=folder, check=True)

    @contextmanager
    def start(java, *flags, live=10, under=(), env=None):
        command = [*under, java, "-XX:+PrintFlagsFinal", *flags, "-cp", ".", "Idle", str(live)]
        process = Process(command, folder / f"{len(list(folder.iterdir()))}.log", env=env, cwd=folder)
        try:
            process.wait_until(lambda: "loaded" in process.output(), "the JVM")
            yield process
        finally:
            process.stop()

    start.folder = folder
    return start


@pytest.mark.parametrize("jdk", JDKS)
def test_the_heap_is_exact_and_the_live_size_near_under_every_collector(jdk, tmp_path):
    collectors, common = collectors_of(jdk), ["-Xmx601m", "-XX:+PrintFlagsFinal", EXPERIMENTAL]
    assert len(collectors) >= COUNTS[jdk]
    with ExitStack() as stack:
        services = [
            stack.enter_context(
                Service(tmp_path, jdk, common + flags.split(), LIVE, 80 * (name != "Epsilon"))
            )
            for flags, name in collectors.items()
        ]
        rows = listed(*(each.process.pid for each in services), seconds=10)
    for name, service, row in zip(collectors.values(), services, rows, strict=True):
        print(jdk, name, row["live"] // MIB, row)
        assert (row["heap"], row["isFixed"]) == (true_heap(service.process), True)
        assert (row["collector"], row["isCollectorChosen"]) == (name, True)
        assert row["version"] == JDKS[jdk].partition("==")[2]
        assert LIVE <= row["live"] / MIB <= 1.5 * LIVE
        assert name == "Epsilon" or (row["collections"] and 0 < row["metaspace"] < 50 * MIB)
        assert row["gcShare"] < 0.5
        assert 5 <= row["threads"] < 20
        assert 10 * MIB < row["beside"] < 150 * MIB


@pytest.mark.parametrize(
    ("jdk", "flags"),
    [
        (21, "-XX:+UseZGC"),
        (21, "-XX:+UseZGC -XX:+ZGenerational"),
        *((25, f"-XX:+Use{each}GC") for each in ("Serial", "Parallel", "G1", "Z")),
        *((jdk, "-XX:+UseG1GC -XX:G1HeapRegionSize=16m") for jdk in JDKS),
    ],
)
def test_what_was_allocated_since_the_last_collection_counts(idle, jdk, flags):
    with idle(jdk_tool(jdk), "-Xms2g", "-Xmx2g", *flags.split(), live=100) as jvm:
        assert 100 <= listed(jvm.pid)[0]["live"] / MIB <= 150


@pytest.mark.parametrize("jdk", JDKS)
def test_a_heap_is_fixed_unless_it_follows_the_limit(idle, jdk):
    (idle.folder / "flags").write_text("MaxHeapSize=200m\n")
    cases = [
        ([], {}, False),
        (["-XX:MaxRAMPercentage=10.0"], {}, False),
        (["-Xmx101m", "-XX:-UsePerfData"], {}, True),
        (["-XX:MaxRAM=1g"], {}, True),
        (["-XX:Flags=flags"], {}, True),
        (["-XX:MaxRAMPercentage=10.0"], {"JAVA_TOOL_OPTIONS": "-Xmx301m"}, True),
        (["-Xmx1g"], {"_JAVA_OPTIONS": "-Xmx301m"}, True),
    ]
    with ExitStack() as stack:
        jvms = [stack.enter_context(idle(jdk_tool(jdk), *flags, env=env)) for flags, env, _ in cases]
        rows = listed(*(each.pid for each in jvms))
    assert [row["heap"] for row in rows] == list(map(true_heap, jvms))
    assert [row["isFixed"] for row in rows] == [each[2] for each in cases]
    assert (rows[2]["live"], rows[2]["error"]) == (0, "it has no counters")


@pytest.mark.parametrize("jdk", JDKS)
def test_an_override_lowers_a_heap_under_the_images_xms_and_the_images_own_still_shows(idle, jdk):
    env = {"_JAVA_OPTIONS": next(iter(Override(1024, 1024).texts(600).values()))}
    with idle(jdk_tool(jdk), "-Xms1g", "-Xmx1g", "-XX:+ExitOnOutOfMemoryError", env=env) as jvm:
        found = jvm_at(Path(f"/proc/{jvm.pid}")).settings
    assert (found.heap / MIB, found.initial / MIB, found.stated / MIB) == (600, 600, 1024)
    assert (found.is_overridden, found.has_variable, found.exits_when_full) == (True, False, True)


@pytest.mark.parametrize("jdk", JDKS)
def test_a_jvm_that_is_found_while_a_java_agent_holds_its_start_has_its_true_time_in_gc(idle, jdk, tmp_path):
    with ZipFile(jar := tmp_path / "agent.jar", "w") as archive:
        archive.writestr("META-INF/MANIFEST.MF", "Premain-Class: Idle\n")
    with idle(jdk_tool(jdk), f"-javaagent:{jar}={tmp_path}/go", "-XX:+UseSerialGC", "-Xmn8m") as jvm:
        examine = partial(jvm_at, Path(f"/proc/{jvm.pid}"))
        assert examine().obstacle == Obstacle.STARTING
        (tmp_path / "go").touch()
        jvm.wait_until(lambda: jvm.output().count("loaded") == 2, "its start")
        assert 0 < examine().sample().pause_seconds < 10


@needs_root
def test_a_nameless_user_in_namespaces_of_its_own_with_a_stripped_jdk_is_read_with_two_capabilities(idle):
    # Its copy of the JDK is in a mount that only it has, and its /tmp is read-only.
    script = f"""
        mount -t tmpfs none /mnt && cp -RL {jdk_tool(17).resolve().parents[1]} /mnt/jdk && cp Idle.class /mnt
        cd /mnt && strip --strip-all jdk/lib/server/libjvm.so && mount -t tmpfs -o ro none /tmp
        shift
        exec setpriv --reuid=54321 --regid=54321 --clear-groups jdk/bin/java "$@"
    """
    isolated = ["unshare", "--pid", "--mount", "--fork", "--kill-child", "sh", "-ec", script, "sh"]

    def holding(capabilities):
        return ["setpriv", f"--bounding-set=-all{capabilities}"]

    with idle("java", "-Xmx300m", "-XX:+PerfDisableSharedMem", live=100, under=isolated) as outer:
        (jvm,) = (
            each for each in psutil.Process(outer.pid).children(recursive=True) if each.name() == "java"
        )
        (row,) = listed(jvm.pid, seconds=2, under=holding(",+sys_ptrace,+dac_read_search"))
        refused = [listed(jvm.pid, under=holding(each))[0] for each in ("", ",+sys_ptrace")]
    assert (row["heap"], 100 <= row["live"] / MIB <= 150) == (300 * MIB, True)
    assert [(each["obstacle"], each["heap"]) for each in refused] == [("no-permission", 0)] * 2


def test_the_manual_shows_what_the_command_prints(tmp_path):
    def masked(text):
        """Only process ids and what is measured may differ."""
        rows = (re.sub(r"^\d+", "_", line) for line in text.splitlines())
        return [
            re.sub(r"(?<=fixed|limit) .*", lambda rest: re.sub(r"[\d.]+", "_", rest[0]), row).split()
            for row in rows
        ]

    flags = {
        (21, 300): ["-Xmx2g", "-XX:+UseG1GC"],
        (25, 200): ["-Xmx1g", "-XX:+UseZGC"],
        (8, 100): ["-XX:MaxRAM=2g", "-XX:ActiveProcessorCount=1"],
    }
    with ExitStack() as stack:
        jvms = [
            stack.enter_context(Service(tmp_path, jdk, each, live, 200))
            for (jdk, live), each in flags.items()
        ]
        output = run("jvms", *(each.process.pid for each in jvms)).stdout
    print(output)
    shown = [each.shown for page in PAGES for each in examples(page) if each.is_about_this_machine]
    assert [sorted(masked(each)) for each in shown] == [sorted(masked(output))] * 2
