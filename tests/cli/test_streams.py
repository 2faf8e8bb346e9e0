"""Output that cannot be written gives a message and an exit code, and never a traceback."""

import fcntl
import json
import os
import subprocess
import sys

import pytest

from tests.builders import ROOT, pod
from tests.cli.running import EXECUTOR

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has /dev/full")


def run(redirection, *args, env=None, **options):
    line = ["sh", "-c", f'exec "$@" {redirection}', "sh", sys.executable, "-m", "webhook", *args]
    variables = {key: value for key, value in os.environ.items() if key != "PYTHONUNBUFFERED"} | (env or {})
    return subprocess.run(
        line, capture_output=True, text=True, cwd=ROOT, timeout=60, env=variables, **options
    )


@pytest.mark.parametrize("args", [["--help"], ["mutate", EXECUTOR], ["audit", EXECUTOR]], ids=lambda a: a[0])
def test_output_that_cannot_be_written_is_a_failure(args):
    done = run(">/dev/full", *args)
    assert (done.returncode, done.stderr) == (1, "[Errno 28] No space left on device\n")


def start(*args):
    """Starts a command whose output goes to a pipe of one page, and returns that pipe's other end with it."""
    reader, writer = os.pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    line = [sys.executable, "-m", "webhook", *args]
    process = subprocess.Popen(line, stdout=writer, stderr=subprocess.PIPE, cwd=ROOT)
    os.close(writer)
    return process, os.fdopen(reader, "rb", buffering=0)


@pytest.mark.parametrize("command", ["mutate", "audit"])
def test_a_reader_that_has_gone_ends_the_command_quietly(command):
    process, pipe = start(command, EXECUTOR)
    pipe.close()
    assert (process.communicate()[1], process.returncode) == (b"", 1)


def test_a_name_that_the_terminal_cannot_encode_is_escaped():
    text = json.dumps(pod() | {"metadata": {"name": "\u65e5"}})
    assert "\\u65e5" in run("", "explain", "-", input=text, env={"PYTHONIOENCODING": "latin-1"}).stdout
