"""What holds for every command."""

import json
import subprocess
import sys
from importlib import import_module

import pytest
from click.testing import CliRunner

from tests.builders import ROOT, pod
from tests.cli.running import EXECUTOR, run
from webhook import __version__
from webhook.cli import main


def test_the_version_is_printed():
    assert run("--version").stdout == f"podshaper, version {__version__}\n"


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["mutate", EXECUTOR], 0),
        (["mutate", "absent.yaml"], 1),
        (["mutate", "x" * 5000], 1),
        (["explain", "x" * 5000], 1),
        (["explain", "--policy", "absent.yaml", EXECUTOR], 1),
        (["mutate"], 2),
        (["mutate", EXECUTOR, "-o", "xml"], 2),
        (["mutate", EXECUTOR, "--namespace-labels", "tier"], 2),
    ],
)
def test_the_exit_code_tells_bad_input_from_wrong_usage(arguments, code):
    assert run(*arguments).exit_code == code


def test_a_flag_can_be_given_as_a_variable():
    env = {"PODSHAPER_POLICY": str(ROOT / "policies" / "spark-virtual-kubelet.yaml")}
    assert "virtual-kubelet.io/provider" in run("mutate", EXECUTOR, env=env).stdout


@pytest.mark.parametrize("command", [["explain"], ["mutate", "-o", "diff"]])
@pytest.mark.parametrize(
    ("is_terminal", "no_color", "has_colour"), [(True, "", True), (True, "1", False), (False, "", False)]
)
def test_only_a_terminal_gets_colour_and_not_with_no_color(command, is_terminal, no_color, has_colour):
    result = run(*command, EXECUTOR, color=is_terminal, env={"NO_COLOR": no_color})
    assert ("\x1b[" in result.stdout) == has_colour


def test_a_pod_cannot_drive_the_terminal():
    text = json.dumps(pod() | {"metadata": {"name": "a\x1b[2Jb"}})
    assert "a\\x1b[2Jb" in run("explain", "-", input=text, color=True).stdout


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_a_shell_gets_a_completion_script(shell):
    assert f"_PODSHAPER_COMPLETE={shell}_complete" in run("completion", shell).stdout


@pytest.mark.parametrize(("typed", "offered"), [("ex", "explain"), ("mutate -o d", "diff")])
def test_commands_and_choices_are_completed(typed, offered):
    words = {"COMP_WORDS": f"podshaper {typed}", "COMP_CWORD": str(len(typed.split()))}
    result = run(prog_name="podshaper", env={"_PODSHAPER_COMPLETE": "bash_complete", **words})
    assert result.stdout.split() == [f"plain,{offered}"]


def test_starting_imports_no_heavy_library():
    script = "import sys, webhook.cli; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).split()
    heavy = {"cryptography", "flask", "gunicorn", "jinja2", "kubernetes", "rich", "urllib3"}
    assert heavy & set(modules) == set()


def test_an_error_that_no_command_expects_is_one_line_that_quotes_nothing(monkeypatch):
    monkeypatch.setattr(import_module("webhook.cli.explain"), "open_policy", lambda _: {}["secret"])
    result = CliRunner().invoke(main, ["explain", "-"], catch_exceptions=False)
    assert result.exit_code == 1
    assert result.stderr.startswith("podshaper hit an internal error: KeyError at test_conventions.py:")
    assert (result.stderr.count("\n"), "secret" in result.stderr) == (1, False)
