"""A variable that is exported for one command does not break another."""

import json

import pytest

from tests.cli.running import EXECUTOR, run
from webhook.cli.controller import controller
from webhook.cli.serve import serve


def test_the_output_variable_applies_to_the_commands_that_have_its_format():
    for command in ("mutate", "explain", "audit"):
        assert json.loads(run(command, EXECUTOR, env={"PODSHAPER_OUTPUT": "json"}).stdout)
    for command, other in (("mutate", "table"), ("explain", "yaml"), ("audit", "diff")):
        assert run(command, EXECUTOR, env={"PODSHAPER_OUTPUT": other}).stdout == run(command, EXECUTOR).stdout


def test_a_format_that_no_command_has_is_wrong_usage():
    assert run("audit", EXECUTOR, env={"PODSHAPER_OUTPUT": "xml"}).exit_code == 2


@pytest.mark.parametrize("command", [serve, controller])
def test_podshapers_own_namespace_has_its_own_variable(command, monkeypatch):
    monkeypatch.setenv("PODSHAPER_NAMESPACE", "shop")
    assert command.make_context("", []).params["namespace"] == "podshaper-system"
    monkeypatch.setenv("PODSHAPER_OWN_NAMESPACE", "platform")
    assert command.make_context("", []).params["namespace"] == "platform"
    assert command.make_context("", ["--namespace", "flag"]).params["namespace"] == "flag"
