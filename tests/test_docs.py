"""The examples in the README and docs/ work as written."""

import json
import re
import shlex
import subprocess
import sys

import jsonschema
import pytest
import yaml

from tests.builders import ROOT
from tests.cli.running import run
from tests.manual import DOCS, FENCE, PAGES, WIDTH, blocks, examples, fences

SCHEMA = DOCS / "policy.schema.json"
OFFLINE_COMMAND = re.compile(r"podshaper (check|mutate|explain|test|schema)\b")


def of_kind(kind):
    return [pytest.param(text, id=at) for at, text in blocks("yaml") if f"kind: {kind}" in text.splitlines()]


def commands():
    """Those that stand alone: not fed by another program, and not about a live object or a team's files."""
    for at, text in blocks("sh"):
        for line in text.replace("\\\n", " ").splitlines():
            if OFFLINE_COMMAND.match(line.strip()) and not re.search(r" (pod|deployment|team-a)/", line):
                yield pytest.param(shlex.split(re.split(r" [|>]", line)[0], comments=True)[1:], id=at)


@pytest.fixture(autouse=True)
def in_a_clone_with_no_cluster(monkeypatch, tmp_path):
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.setenv("COLUMNS", str(WIDTH))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)


@pytest.mark.parametrize("text", of_kind("Policy"))
def test_a_policy_loads_with_no_warning_and_fits_the_schema(text):
    result = run("check", "--strict", "-", input=text)
    assert result.exit_code == 0, result.output
    jsonschema.validate(yaml.safe_load(text), json.loads(SCHEMA.read_text()))


@pytest.mark.parametrize("text", of_kind("PolicyTest"))
def test_a_policy_test_passes(text):
    result = run("test", "-", input=text)
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize("arguments", list(commands()))
def test_a_command_succeeds(arguments):
    result = run(*arguments)
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize(
    "example",
    [pytest.param(each, id=page.name) for page in PAGES for each in examples(page) if each.is_offline],
)
def test_an_offline_command_prints_what_is_shown(example):
    """The others are checked in `e2e/test_documented_outputs.py`."""
    example.check(run(*shlex.split(example.command)[1:]).output)


@pytest.mark.parametrize("page", sorted((DOCS / "guides").glob("*.md")), ids=lambda page: page.name)
def test_a_guide_opens_with_a_command_and_its_output(page):
    _title, *opening = page.read_text().partition("```console\n$ podshaper ")[0].strip().split("\n\n")
    assert len(opening) <= 1
    assert len(re.findall(r"\.\s", "".join(opening))) <= 1, "more than two sentences come first"
    assert examples(page)[0].shown.strip(".\n")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_command_with_its_output_hides_in_another_kind_of_block(page):
    assert [at for at, kind, text in fences(page) if kind != "console" and re.search(r"(?m)^\$ ", text)] == []


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    """Returns those that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_their_anchors_resolve(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in re.findall(r"\]\((?!\w+:)([^)]+)\)", prose(page)) if not resolves(link)] == []


PYTHON = DOCS / "reference" / "python.md"


def test_the_python_example_prints_what_is_shown(capsys):
    ((_, program),), ((_, shown),) = blocks("python", [PYTHON]), blocks("text", [PYTHON])
    exec(program, {})
    assert capsys.readouterr().out == shown


@pytest.mark.parametrize(
    ("module", "names"), re.findall(r"^\| `(webhook\S*)` \| (.*?) \|", PYTHON.read_text(), re.M)
)
def test_an_offered_module_can_be_the_first_that_a_program_imports(module, names):
    program = f"from {module} import {names.replace('`', '')}"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
