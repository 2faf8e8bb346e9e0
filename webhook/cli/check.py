"""`podshaper check`, `schema` and `test` help to get a policy right before it is installed."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import click

from webhook.cli.common import FILE, PATH, Failure, option, say
from webhook.cli.policies import Paths, open_policy, refuse_unless_team, with_team_files
from webhook.documents.files import Document, is_folder, read_documents
from webhook.documents.yamltree import MAX_BYTES
from webhook.offline.cases import KIND, failures, looks_like_suite, read_suite
from webhook.policy import Policy, PolicyError, Problem, read_policy
from webhook.policy.jsonschema import json_schema
from webhook.policy.lint import lint, scheduler_limits
from webhook.policy.load import ParsedPolicy, PolicyFile, parse_files, read_trees
from webhook.policy.teams import parse_team_files


@click.command()
@option("--strict", is_flag=True, help="Exit 1 on warnings too.")
@click.option(
    "--policy", type=PATH, multiple=True, metavar="FILE", help="These files make one central policy."
)
@click.option("--team-policy", type=PATH, multiple=True, metavar="FILE", help="Check this as a team's own.")
@click.argument("files", metavar="[FILE]...", nargs=-1, type=PATH)
def check(strict: bool, policy: Paths, team_policy: Paths, files: Paths) -> None:
    """Validate a policy, and warn of likely mistakes.

    Each FILE is a policy of its own, and may be - for standard input. Beside --policy it is a team's, and so
    is a ConfigMap in a namespace that another FILE's teamPolicies name. Exits 1 with
    `file:line: path: cause` for every error.
    """
    if not (policy or team_policy or files):
        raise click.UsageError("Missing argument 'FILE...'.")
    checker = _Checker(strict)
    central = checker.check(policy) if policy else checker.central_among(files)
    if policy and central is None:
        sys.exit(1)
    for path in files:
        is_teams = bool(policy) or bool(central and checker.is_teams(path, central))
        checker.check([path], central, is_teams=is_teams)
    for path in team_policy:
        checker.check([path], central, is_teams=True)
    sys.exit(1 if checker.has_failed else 0)


def _parse_teams(central: Policy | None, files: Sequence[PolicyFile]) -> ParsedPolicy:
    parsed = parse_team_files(files, central)
    if central and (namespace := parsed.parts[0][0].namespace):
        refuse_unless_team(central, files[0], namespace)
        return parse_team_files(files, central, namespace)
    return parsed


class _Checker:
    """Prints the errors and warnings of policies, and remembers whether any has failed."""

    def __init__(self, strict: bool) -> None:
        self.has_failed = False
        self._strict = strict
        self._input: bytes | None = None

    def central_among(self, paths: Paths) -> Policy | None:
        """Returns the first of several policies that has `teamPolicies`."""
        for path in paths if paths[1:] else ():
            with suppress(PolicyError):
                if (document := parse_files([self._read(path)]).document).team_policies:
                    return Policy(document)
        return None

    def is_teams(self, path: Path, central: Policy) -> bool:
        with suppress(PolicyError):
            trees = read_trees([self._read(path)])
            is_central = any(each.root.find(("teamPolicies",)) is not each.root for each in trees)
            return bool(trees[0].namespace) and central.lets_add_rules(trees[0].namespace) and not is_central
        return False

    def check(
        self, paths: Sequence[Path], central: Policy | None = None, *, is_teams: bool = False
    ) -> Policy | None:
        """Checks the policy that these files make, and returns it if it has no errors."""
        try:
            files = [self._read(path) for path in paths]
            parsed = _parse_teams(central, files) if is_teams else parse_files(files)
        except (PolicyError, Failure) as error:
            for line in error.lines if isinstance(error, PolicyError) else [error.message]:
                say(line, err=True)
            self.has_failed = True
            return None
        policy, above = Policy(parsed.document), central if is_teams else None
        warnings = parsed.warnings() + [parsed.line(at, f"warning: {why}") for at, why in lint(policy, above)]
        for warning in warnings:
            say(warning, err=True, colour="yellow")
        for at, text in scheduler_limits(policy):
            say(parsed.line(at, f"note: {text}"), err=True)
        if self._strict and warnings:
            self.has_failed = True
            return policy
        count, alone = len(policy.rules), "" if central else ", but not held against the central policy"
        end = f"as a team's{alone}" if is_teams else f"hash {policy.hash}"
        say(f"{', '.join(map(str, paths))}: ok, {count} rule{'' if count == 1 else 's'}, {end}")
        return policy

    def _read(self, path: Path) -> PolicyFile:
        if str(path) != "-":
            return PolicyFile(str(path), read_policy(path))
        try:
            if self._input is None:
                self._input = sys.stdin.buffer.read(MAX_BYTES + 1)
        except OSError as error:
            raise PolicyError("-", [Problem(1, (), f"cannot be read: {error.strerror}")]) from None
        return PolicyFile("-", self._input)


@click.command()
def schema() -> None:
    """Print the policy's JSON Schema, for editors."""
    click.echo(json.dumps(json_schema(), indent=2))


@click.command()
@option(
    "--policy",
    type=FILE,
    multiple=True,
    metavar="FILE",
    help="Test this policy, and not the one that each file names.",
)
@click.argument("inputs", metavar="CASES...", nargs=-1, required=True, type=PATH)
def test(policy: Paths, inputs: Paths) -> None:
    """Run your own cases against a policy.

    A case is a pod, and what must hold after. CASES is a PolicyTest file, or a folder to search for them.
    Exits 1 if a case fails.
    """
    suites = [suite for path in inputs for suite in _suites(path)]
    results = [passed for suite in suites for passed in _run_suite(suite, policy)]
    say(f"{results.count(True)} passed, {results.count(False)} failed", bold=True)
    sys.exit(0 if all(results) else 1)


def _suites(path: Path) -> list[Document]:
    """Returns the test suites at a path. A folder may also hold the policies and pods that they name."""
    found = [each for each in read_documents([path]) if looks_like_suite(each) or not is_folder(path)]
    if not found:
        raise Failure(f"{path}: found no document of kind {KIND}")
    return found


def _run_suite(document: Document, override: Paths) -> Iterator[bool]:
    """Runs and prints each case of a suite, and yields whether it passed."""
    suite, folder = read_suite(document), Path(document.source).parent
    if not (override or suite.policy):
        raise document.error(("policy",), "is required unless --policy is given")
    central = open_policy(override or [folder / each for each in suite.policy])
    for index, case in enumerate(suite.cases):
        teams = [folder / each for each in case.team_policy]
        if causes := failures(case, document, with_team_files(central, teams, case.namespace)):
            say(f"FAIL {document.source}:{document.line(('cases', index))}: {case.name}", colour="red")
            for cause in causes:
                say(f"       {cause}")
        else:
            say(f"ok   {document.source}: {case.name}")
        yield not causes
