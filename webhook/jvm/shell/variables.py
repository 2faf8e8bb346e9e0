"""Keeps a shell's variables, and expands the words and arithmetic that use them."""

import re
from collections.abc import Callable

from webhook.jvm.environment import Environment
from webhook.jvm.model import HIDDEN, LIMIT, Unknown, is_hidden
from webhook.jvm.shell.syntax import TOO_COMPLEX, Word, WordPart, parse_word

_PARAMETER = re.compile(r"(\w+|[@*#?$!-])(?:(:?)([-=+?])(.*))?", re.DOTALL | re.ASCII)
_BLANKS = re.compile(r"[ \t\n]+")
_ALL_ARGUMENTS = (WordPart("text", "", True), WordPart("parameter", "@", True), WordPart("text", "", True))
_SET_BY_THE_SHELL = frozenset({"#", "?", "$", "!", "-", "RANDOM", "PPID", "HOSTNAME", "PWD"})

_TOKEN = re.compile(r"\$\{\w+\}|\$?\w+|\S", re.ASCII)
_DECIMAL = re.compile(r"0|[1-9][0-9]{0,17}")  # A leading zero would mean octal.
_PRECEDENCE = (("+", "-"), ("*", "/", "%"))
_MAX_LENGTH = 128  # This bounds an arithmetic expression, and so the recursion too.


class ShellVariables:
    """A running script's variables, on top of the environment that its shell started with."""

    def __init__(self, env: Environment, arguments: list[str]) -> None:
        self._env = env
        self._arguments = arguments  # from $0 on
        self._values: dict[str, str | None] = {}
        self._exported: dict[str, bool] = {}
        self.assigned: list[str] = []  # every name that was changed, in order

    def get(self, name: str) -> str | None:
        """Returns the value of a variable or positional parameter, or None if it is surely unset."""
        if name in self._values:
            return self._values[name]
        if name in ("@", "*"):
            self._env.budget.spend(len(self._arguments), sum(map(len, self._arguments)))
            return " ".join(self._arguments[1:])
        if len(name) == 1 and name in "0123456789":
            return self._arguments[int(name)] if int(name) < len(self._arguments) else None
        value = self._env.get(name)
        if value is None and (self._env.may_inherit(name) or name in _SET_BY_THE_SHELL or name.isdigit()):
            return HIDDEN
        return value

    def set(self, name: str, value: str | None) -> None:
        """Assigns a variable, or unsets it with None. A new IFS would change splitting, so it is refused."""
        if name == "IFS":
            raise Unknown(TOO_COMPLEX)
        self._values[name] = value
        self.assigned.append(name)
        if value is None:
            self._exported[name] = False

    def export(self, name: str) -> None:
        """Marks a variable as one that later commands inherit."""
        self._exported[name] = True
        self.assigned.append(name)

    def hide_since(self, since: int) -> None:
        """Hides what was assigned from position `since` on, because those commands may not have run."""
        self._env.budget.spend(len(self.assigned) - since)
        for name in self.assigned[since:]:
            self._values[name] = HIDDEN
            if name in self._exported:
                self._exported[name] = True

    def environment(self) -> Environment:
        """Returns the environment that a command started now would inherit."""
        self._env.budget.spend(len(self._values))
        changes: dict[str, str | None] = {}
        for name, value in self._values.items():
            inherited = self._env.declares(name)
            if self._exported.get(name, inherited):
                changes[name] = value
            elif inherited:
                changes[name] = None
        return self._env.changed(changes)

    def join(self, word: Word) -> str:
        """Expands a word without splitting it, as in an assignment."""
        return "".join([self._value(part) for part in word])

    def split(self, word: Word) -> list[str]:
        """Expands a word into the arguments that it stands for."""
        if word == _ALL_ARGUMENTS:
            self._env.budget.spend(len(self._arguments))
            return self._arguments[1:]
        fields: list[list[str]] = [[]]
        for part in word:
            value = self._value(part)
            if part.quoted or part.kind == "text":
                fields[-1].append(value)
                continue
            self._env.budget.spend(len(value) // 4)
            first, *others = _BLANKS.split(value)
            if first:
                fields[-1].append(first)
            fields += [[other] if other else [] for other in others]
        return ["".join(field) for field in fields if field]

    def _value(self, part: WordPart) -> str:
        if part.kind == "text":
            value = part.text
        elif part.kind == "arithmetic":
            self._env.budget.spend(8 + 2 * len(part.text))
            value = _evaluate(part.text, lambda name: self.get(name) or "")
        else:
            value = self._parameter(part.text)
        self._env.budget.spend(1, len(value))
        return value

    def _parameter(self, text: str) -> str:
        """Expands the inside of `${...}`, including forms with a default such as `NAME:-1g`."""
        match = _PARAMETER.fullmatch(text)
        if match is None:
            return HIDDEN  # We do not follow trimming, replacing and the like.
        name, colon, operator, default = match.groups()
        value = self.get(name)
        if not operator or operator == "?" or is_hidden(value or ""):
            return value or ""
        is_set = bool(value) if colon else value is not None
        if is_set != (operator == "+"):
            return value or ""
        value = self.join(parse_word(default, self._env.budget))
        if operator == "=":
            self.set(name, value)
        return value


def _evaluate(expression: str, lookup: Callable[[str], str]) -> str:
    """Works out `$(( ))` for whole numbers and `+ - * / %`. A run-time operand gives its marker."""
    if len(expression) > _MAX_LENGTH:
        raise Unknown(TOO_COMPLEX)
    tokens = [
        lookup(name) if (name := token.strip("${}")).isidentifier() or token[0] == "$" else token
        for token in _TOKEN.findall(expression)
    ]
    if "=" not in tokens:
        for marker in (HIDDEN, LIMIT):
            if marker in tokens:
                return marker
    tokens.reverse()
    value = _expression(tokens, 0)
    if tokens:
        raise Unknown(TOO_COMPLEX)
    return str(value)


def _expression(tokens: list[str], level: int) -> int:
    """Evaluates the operators of precedence `level` and tighter. `tokens` is reversed, and is consumed."""
    if level == len(_PRECEDENCE):
        return _operand(tokens)
    value = _expression(tokens, level + 1)
    while tokens and tokens[-1] in _PRECEDENCE[level]:
        value = _apply(value, tokens.pop(), _expression(tokens, level + 1))
    return value


def _operand(tokens: list[str]) -> int:
    token = tokens.pop() if tokens else ""
    if _DECIMAL.fullmatch(token):
        return int(token)
    if token == "(":
        value = _expression(tokens, 0)
        if tokens and tokens.pop() == ")":
            return value
    raise Unknown(TOO_COMPLEX)


def _apply(left: int, operator: str, right: int) -> int:
    match operator:
        case "+":
            value = left + right
        case "-":
            value = left - right
        case "*":
            value = left * right
        case _ if right == 0:
            raise Unknown(TOO_COMPLEX)
        case _:
            value = left // right if operator == "/" else left % right
    # Outside this range the shell wraps around, or rounds the other way from Python.
    if not 0 <= value < 1 << 63:
        raise Unknown(TOO_COMPLEX)
    return value
