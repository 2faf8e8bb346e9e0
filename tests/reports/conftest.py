"""Running `podshaper audit` on a saved list."""

import json
from pathlib import Path

import pytest
import yaml

from tests.builders import policy_text
from tests.reports.saved import listing, run


@pytest.fixture
def audit(tmp_path):
    """Gives the JSON report, or for another `output` its text. Policies are lists of rules."""

    def audit(*objects, rules=None, against=None, output="json", args=(), env=None):
        for flag, given in (("policy", rules), ("against", against)):
            if given is not None:
                (tmp_path / flag).write_text(policy_text(*given))
                args = [*args, f"--{flag}", tmp_path / flag]
        result = run("-", "-o", output, *args, input=listing(*objects), env=env)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if output == "json" else result.stdout

    return audit


@pytest.fixture(autouse=True)
def _no_inherited_width(monkeypatch):
    """Tables wrap to COLUMNS, which a shell or pytest itself may have set."""
    monkeypatch.delenv("COLUMNS", raising=False)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """Writes files into the current folder. A list is a file's documents."""
    monkeypatch.chdir(tmp_path)

    def write(files, under="."):
        for name, content in files.items():
            (path := Path(under, name)).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, dict | list):
                content = yaml.safe_dump_all(content if isinstance(content, list) else [content])
            path.write_bytes(content if isinstance(content, bytes) else content.encode())

    return write
