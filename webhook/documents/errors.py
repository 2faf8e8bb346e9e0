"""The errors that say where they are, in the form `file:line: path: cause`."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from webhook.kube.names import quoted

MOST_PROBLEMS = 500  # Wording one takes far longer than reading a value, so no more are looked for.

FieldPath = tuple[str | int, ...]

# A section of a schema reports what is wrong with it as a path below that section, and the cause.
Faults = Iterator[tuple[FieldPath, str]]


class Problem(NamedTuple):
    """One mistake in a file, with its line and the path of its field."""

    line: int
    path: FieldPath
    cause: str

    def render(self, source: str) -> str:
        return f"{source}:{self.line}: {render_path(self.path)}: {self.cause}"


class PolicyError(Exception):
    """Every problem that was found in a file, in the order of their lines."""

    def __init__(self, source: str, problems: Iterable[Problem]) -> None:
        self.problems = sorted(problems, key=lambda problem: problem.line)
        self.lines = [problem.render(source) for problem in self.problems]
        super().__init__("\n".join(self.lines))

    @classmethod
    def joined(cls, errors: Iterable["PolicyError"]) -> "PolicyError":
        """Returns one error with the problems of several files."""
        whole = cls("", ())
        for each in errors:
            whole.problems += each.problems
            whole.lines += each.lines
        whole.args = ("\n".join(whole.lines),)
        return whole


class ParseError(Exception):
    """A file cannot be read as YAML or JSON. The caller adds the file's name."""

    def __init__(self, line: int, cause: str, path: FieldPath = ()) -> None:
        super().__init__(cause)
        self.problem = Problem(line, path, cause)


def render_path(path: FieldPath) -> str:
    """Returns a path as people write it, such as `rules[0].memory`."""
    return "".join(map(_render_step, path)).removeprefix(".") or "(document)"


def _render_step(step: str | int) -> str:
    if isinstance(step, int):
        return f"[{step}]"
    return f".{step}" if step.isidentifier() and len(step) < 80 else f"[{quoted(step)}]"
