"""The stand-in kubelet kills only what a cgroup would."""

import sys

import pytest

from testbed.kubelet import memory_in_use
from testbed.process import Process
from webhook.kube.quantity import MIB

HOLDS = """\
import os, signal, sys
held = b"x" * (100 << 20)
if sys.argv[1] != "child" and not os.fork():
    if sys.argv[1] == "exec":
        os.execv(sys.executable, [*sys.orig_argv[:-1], "child"])
os.write(1, b"ready")
signal.pause()
"""


@pytest.mark.parametrize(("how", "copies"), [("fork", 1), ("exec", 2)])
def test_a_childs_memory_counts_once_it_is_its_own(tmp_path, how, copies):
    parent = Process([sys.executable, "-c", HOLDS, how], tmp_path / "log")
    try:
        parent.wait_until(lambda: parent.output().count("ready") == 2, "both processes")
        assert memory_in_use(parent.pid) // (100 * MIB) == copies
    finally:
        parent.stop()
