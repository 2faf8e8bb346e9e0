"""Steps through a script, and lists the programs that it starts.

No condition is evaluated. A variable that only some runs would set becomes hidden, and a program that only
some runs would start is marked so.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from webhook.jvm.environment import Environment
from webhook.jvm.model import HIDDEN, Unknown
from webhook.jvm.shell.syntax import TOO_COMPLEX, SimpleCommand, Word, WordPart, parse
from webhook.jvm.shell.variables import ShellVariables

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*+)(\+?)=", re.ASCII)
_LOOPS = frozenset({"while", "until", "for"})
_OPENERS = _LOOPS | {"if", "{"}
_CLOSERS = frozenset({"fi", "done", "}"})
_KEYWORDS = _OPENERS | _CLOSERS | {"then", "elif", "else", "do", "!"}
_TESTS = frozenset({"[", "[[", "test", "grep", "false"})
_NOT_FOLLOWED = frozenset(
    {".", "source", "eval", "case", "select", "function", "alias", "shift", "let", "getopts"}
    | {"declare", "typeset", "local", "mapfile", "readarray", "builtin"}
)


class StartedProgram(NamedTuple):
    """A program that a script starts, with its expanded arguments and its environment."""

    argv: list[str]
    env: Environment
    conditional: bool  # Only some runs of the script start it.
    concurrent: bool  # It may run beside another program.


def follow(
    script: str, arguments: list[str], env: Environment, *, ignored: frozenset[str]
) -> Iterator[StartedProgram]:
    """Yields the programs that `script` starts, except those named in `ignored`. `arguments` start at $0."""
    return _Shell(env, arguments).run(parse(script, env.budget), ignored)


class _Block(NamedTuple):
    """An `if`, a loop or a pair of braces that the script has entered and not yet left."""

    first_assignment: int
    outer_chain: int | None
    is_loop: bool


class _Shell:
    """The state of one shell as it goes through a script."""

    def __init__(self, env: Environment, arguments: list[str]) -> None:
        self._budget = env.budget
        self._variables = ShellVariables(env, arguments)
        self._blocks: list[_Block] = []
        # In a chain of && and ||, this is the first assignment that depends on an earlier command's outcome.
        self._chain: int | None = None
        self._tested = False  # The chain is a condition, not steps that should all succeed.
        self._started_in_loop: int | None = None  # the assignments made before a loop first started a program

    def run(self, commands: tuple[SimpleCommand, ...], ignored: frozenset[str]) -> Iterator[StartedProgram]:
        """Yields each program in turn, until the script ends or surely exits."""
        variables, previous_end, statement = self._variables, ";", 0
        uses_background = any(command.end == "&" for command in commands)
        for words, end in commands:
            self._budget.spend(5 + len(words) + len(self._blocks))
            in_subshell = end in ("&", "|") or previous_end == "|"
            before = len(variables.assigned)
            argv, prefix = self._command(self._keywords(words))
            in_loop = any(block.is_loop for block in self._blocks)
            if in_subshell or in_loop or previous_end == "||":
                variables.hide_since(statement if end == "&" else before)
            name = argv[0] if argv else ""
            leaves = name == "exit" or (name == "exec" and len(argv) > 1)
            sure = not self._blocks and self._chain is None and not in_subshell
            if argv and name not in ignored and name != "exit":
                if self._started_in_loop is None and in_loop:
                    self._started_in_loop = len(variables.assigned)
                conditional = bool(self._blocks) or self._tested or (leaves and not sure)
                env = variables.environment().changed(prefix)
                yield StartedProgram(argv, env, conditional, in_subshell or uses_background)
            if leaves and sure:
                return
            self._end(name, end)
            previous_end = end
            if end in (";", "&"):
                statement = len(variables.assigned)
        if self._blocks:
            raise Unknown(TOO_COMPLEX)

    def _end(self, name: str, end: str) -> None:
        """Updates the chain of && and || for the command `name`, which the operator `end` follows."""
        if self._chain is not None and end not in ("&&", "|"):
            self._variables.hide_since(self._chain)
        if end in (";", "&"):
            self._chain, self._tested = None, False
        elif end == "||" or (end == "&&" and name):  # An assignment cannot fail.
            self._tested |= end == "||" or name in _TESTS
            if self._chain is None:
                self._chain = len(self._variables.assigned)

    def _keywords(self, words: tuple[Word, ...]) -> tuple[Word, ...]:
        """Enters and leaves blocks, and returns the command that follows the keywords."""
        variables = self._variables
        for at, word in enumerate(words):
            keyword = word[0].text if len(word) == 1 and word[0].kind == "text" else ""
            if keyword not in _KEYWORDS:
                return words[at:]
            self._budget.spend(len(self._blocks))
            if keyword in _OPENERS:
                self._blocks.append(_Block(len(variables.assigned), self._chain, keyword in _LOOPS))
                self._chain = None
            elif keyword in ("elif", "else") or keyword in _CLOSERS:
                self._leave_branch(closes=keyword in _CLOSERS)
            if keyword == "for":
                for name in words[at + 1 : at + 2]:
                    variables.set(variables.join(name), HIDDEN)
                break
        return ()

    def _leave_branch(self, *, closes: bool) -> None:
        """Hides what a branch assigned, since it may not have run, and leaves the block if it `closes`."""
        if not self._blocks:
            raise Unknown(TOO_COMPLEX)
        block = self._blocks[-1]
        self._variables.hide_since(block.first_assignment)
        if block.is_loop and self._started_in_loop is not None:
            if len(self._variables.assigned) > self._started_in_loop:
                raise Unknown(TOO_COMPLEX)  # The next round may start it differently.
            if sum(outer.is_loop for outer in self._blocks) == 1:
                self._started_in_loop = None
        if closes:
            self._chain = self._blocks.pop().outer_chain

    def _command(self, words: tuple[Word, ...]) -> tuple[list[str], dict[str, str]]:
        """Carries out a builtin, or returns a program's arguments and the variables set for it alone."""
        variables = self._variables
        count = next((at for at, word in enumerate(words) if not _assignment(word)), len(words))
        if count == len(words):
            for word in words:
                variables.set(*self._expand_assignment(word))
            return [], {}
        if words[count] in ((WordPart("text", "export", False),), (WordPart("text", "readonly", False),)):
            self._declare(words[count + 1 :], export=words[count][0].text == "export")
            return [], {}
        argv = [field for word in words[count:] for field in variables.split(word)]
        if not argv or self._builtin(argv):
            return [], {}
        prefix: dict[str, str] = {}
        for word in words[:count]:
            if any(name in part.text for part in word[1:] for name in prefix):
                raise Unknown(TOO_COMPLEX)  # Shells differ on whether one of these sees another.
            self._budget.spend(len(word) * len(prefix))
            name, prefix[name] = self._expand_assignment(word)
        return argv, prefix

    def _builtin(self, argv: list[str]) -> bool:
        """Carries out `set`, `unset` or `read`, and says whether `argv` was one of them."""
        name, *arguments = argv
        if name in _NOT_FOLLOWED or (name == "printf" and "-v" in arguments):
            raise Unknown(TOO_COMPLEX)
        if name == "set":
            if not all(re.fullmatch(r"[-+][emuvxEo]+|pipefail|errexit|nounset|xtrace", a) for a in arguments):
                raise Unknown(TOO_COMPLEX)
        elif name in ("unset", "read"):
            for variable in arguments:
                self._variables.set(variable, None if name == "unset" else HIDDEN)
        return name in ("set", "unset", "read")

    def _declare(self, words: tuple[Word, ...], *, export: bool) -> None:
        """Carries out `export` or `readonly`."""
        if not all(_assignment(word) or self._variables.join(word).isidentifier() for word in words):
            raise Unknown(TOO_COMPLEX)
        # Every word is expanded before any is assigned.
        values = dict(self._expand_assignment(word) for word in words if _assignment(word))
        for name, value in values.items():
            self._variables.set(name, value)
        if export:
            for name in [*values, *(self._variables.join(word) for word in words if not _assignment(word))]:
                self._variables.export(name)

    def _expand_assignment(self, word: Word) -> tuple[str, str]:
        name, _, value = self._variables.join(word).partition("=")
        if name.endswith("+"):
            name = name[:-1]
            value = self._variables.join((WordPart("parameter", name, True),)) + value
        return name, value


def _assignment(word: Word) -> bool:
    """Says whether a word has the form NAME=value or NAME+=value."""
    kind, text, quoted = word[0]
    return kind == "text" and not quoted and _ASSIGNMENT.match(text) is not None
