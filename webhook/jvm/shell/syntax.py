"""Splits a shell script into simple commands. It refuses anything beyond a small grammar."""

import re
from typing import Literal, NamedTuple

from webhook.jvm.model import HIDDEN, Memo, Unknown, WorkBudget

TOO_COMPLEX = "the shell script is too complex to follow"


class WordPart(NamedTuple):
    """One piece of a word: literal text, or an expansion that has yet to be carried out."""

    kind: Literal["text", "parameter", "arithmetic"]
    text: str
    quoted: bool


Word = tuple[WordPart, ...]


class SimpleCommand(NamedTuple):
    """One command without its redirections, and the operator that ends it."""

    words: tuple[Word, ...]
    end: str  # one of ; & | && and ||


_BETWEEN_WORDS = re.compile(
    r"""(?P<blank>(?:[ \t]|\\\n)++|\#[^\n]*+)
      | (?P<redirect>[0-9]?(?:>>|[<>]&|>\||>|<(?!<))|&>>?)
      | (?P<end>&&|\|\||[;&|\n])""",
    re.VERBOSE,
)
_SPECIAL = "\n;&|<>$\"'`\\"
_EXPANSIONS = r"""
    \$\(\((?P<arithmetic>(?:[^()]|\((?:[^()]|\([^()]*+\))*+\))*+)\)\)
  | \$\((?P<output>[^()]*+)\) | `(?P<backticks>[^`]*+)`
  | \$\{(?P<braced>(?:[^{}]|\{[^{}]*+\})*+)\} | \$(?P<name>[A-Za-z_]\w*+|[0-9@*#?$!-])
  | (?P<dollar>\$(?![({'])) | (?P<quote>")
"""
_UNQUOTED = re.compile(
    _EXPANSIONS + r"""| '(?P<literal>[^']*+)' | \\(?P<escaped>.) | (?P<text>[^ \t\n$`"'\\;&|<>()]++)""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_QUOTED = re.compile(
    _EXPANSIONS + r"""| \\(?P<escaped>[$`"\\\n]) | (?P<text>[^$`"\\]++|\\|\$(?='))""",
    re.VERBOSE | re.ASCII,
)


def parse(script: str, budget: WorkBudget) -> tuple[SimpleCommand, ...]:
    """Returns the commands of `script` in order. Keywords such as `if` stay in them as ordinary words."""
    budget.spend(0, len(script))
    budget.spend(len(script.split()) + 2 * sum(map(script.count, _SPECIAL)) + script.count(";"))
    return _scripts.get(script, 4 * len(script))  # The result is much larger than the key.


def parse_word(text: str, budget: WorkBudget) -> Word:
    """Parses the default in `${NAME:-default}`, where spaces do not end the word."""
    budget.spend(len(text))
    if "'" in text or '"' in text or "\\" in text:
        raise Unknown(TOO_COMPLEX)
    return _word(f'"{text}"', 0)[0]


def _parse(script: str) -> tuple[SimpleCommand, ...]:
    commands: list[SimpleCommand] = []
    words: list[Word] = []
    at, redirected = 0, False
    while at < len(script):
        if match := _BETWEEN_WORDS.match(script, at):
            at = match.end()
            redirected |= match.lastgroup == "redirect"
            if match.lastgroup == "end" and words:
                commands.append(SimpleCommand(tuple(words), match[0].replace("\n", ";")))
                words = []
        else:
            word, at = _word(script, at)
            if not redirected:
                words.append(word)
            redirected = False
    if words:
        commands.append(SimpleCommand(tuple(words), ";"))
    return tuple(commands)


_scripts = Memo(_parse)


def _word(script: str, at: int) -> tuple[Word, int]:
    """Returns the word that starts at position `at`, and the position after it."""
    parts, quoted = [], False
    while match := (_QUOTED if quoted else _UNQUOTED).match(script, at):
        at = match.end()
        group = match.lastgroup or ""
        text = match[group]
        if group == "quote":
            quoted = not quoted
            parts.append(WordPart("text", "", True))  # An empty pair of quotes is a word of its own.
        elif group in ("name", "braced"):
            parts.append(WordPart("parameter", text, quoted))
        elif group == "arithmetic":
            parts.append(WordPart("arithmetic", text, quoted))
        elif group in ("output", "backticks"):
            if "java" in text:
                raise Unknown(TOO_COMPLEX)
            parts.append(WordPart("text", HIDDEN, quoted))
        elif group != "escaped" or text != "\n":
            parts.append(WordPart("text", text, quoted or group != "text"))
    # A subshell, function, `case` or here-document ends up here, and so does broken quoting.
    if quoted or not parts:
        raise Unknown(TOO_COMPLEX)
    return tuple(parts), at
