"""Running the command in this process. An exception that no command expects fails the test."""

import json
from importlib import import_module
from types import SimpleNamespace

from click.testing import CliRunner

from tests.builders import DATA, policy_text
from webhook.cli import main

EXECUTOR = DATA / "pods" / "spark-2.3.0-executor-mem-4g.json"
MANIFESTS = DATA / "manifests"


def run(*args, **options):
    result = CliRunner().invoke(main, [*map(str, args)], catch_exceptions=False, **options)
    assert "podshaper hit an internal error:" not in result.stderr
    return result


def json_of(*args, **options):
    result = run(*args, "-o", "json", **options)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def write_policy(folder, *rules):
    path = folder / "policy.yaml"
    path.write_text(policy_text(*rules))
    return path


def stop_clock(monkeypatch, now):
    """Makes `recommend` run as if at this Unix time."""
    monkeypatch.setattr(import_module("webhook.cli.audit"), "time", SimpleNamespace(time=lambda: now))
