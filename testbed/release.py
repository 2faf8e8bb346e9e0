"""The first release's code, which the real node upgrades from and speed is measured against.

It comes from git's history, which CI's checkout lacks. Tests that CI runs use the saved files in tests/data.
"""

import subprocess
from pathlib import Path

from testbed.server import ROOT
from testbed.tools import ToolUnavailable

RELEASED = "630df7b"


def extract_release(folder: Path) -> Path:
    """Writes that commit's files into a folder, and returns it."""
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASED], capture_output=True)
    if archive.returncode:
        raise ToolUnavailable(f"this needs a clone that has the commit {RELEASED}")
    folder.mkdir(exist_ok=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder
