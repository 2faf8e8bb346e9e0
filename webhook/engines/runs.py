"""Finds the parts of a name that change from one run of a job to the next."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Literal

RunPart = Literal["dates", "ids"]

_YEAR, _MONTH, _DAY = "20[0-9]{2}", "(?:0[1-9]|1[0-2])", "(?:0[1-9]|[12][0-9]|3[01])"
_END = "(?![a-z0-9])"
_PARTS = re.compile(
    rf"""
    (?<![a-z0-9]) (?P<uuid> [0-9a-f]{{8}} (?:[-_][0-9a-f]{{4}}){{3}} [-_][0-9a-f]{{12}} ) {_END}
    | (?<![0-9]) (?P<epoch> 1[5-9][0-9]{{8}} (?:[0-9]{{3}}){{0,3}} ) {_END}
    | (?<![0-9]) (?P<date>
        (?: {_YEAR}[-_.]?{_MONTH}[-_.]?{_DAY} | (?:{_DAY}[-_.]?{_MONTH}|{_MONTH}[-_.]?{_DAY})[-_.]?{_YEAR} )
        (?:[0-9]{{2}})* (?:[-_.t][0-9]{{2,}})* z?  # Its time, fraction and zone may follow.
        | {_YEAR}[-_.]?{_MONTH}
    ) {_END}
    | (?<![a-z0-9]) (?P<number> [0-9]{{6,}} | (?=[a-f]*[0-9])[0-9a-f]{{7,}} ) {_END}
    """,
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_IGNORED_AS = {"uuid": {"ids"}, "epoch": {"dates", "ids"}, "date": {"dates"}, "number": {"ids"}}
_SEPARATORS = re.compile(r"([-_.])[-_.]+")
_LAST_WORD = re.compile(r"(.+)[-_.]([a-z0-9]+)")
_KUBERNETES_SUFFIX = re.compile("[bcdfghjklmnpqrstvwxz2456789]{5}")
_RARE_LETTERS = frozenset("jkqvwxz")
# Words that have digits seldom have four consonants in a row, or those digits except as in `s3export`.
_UNSPEAKABLE = re.compile(
    "[^aeiouy0-9]{4}|[^aeiouy]{5}|q[^ul]|j[^aeioudsv]|^[0-9]|(?:[0-9]{2}|[015-79])[a-z]"
)


def without_run(name: str, ignore: Sequence[RunPart]) -> str:
    """Returns a name without these parts, unless it has nothing else."""
    return _without(name, frozenset(ignore)) if ignore else name


@lru_cache(maxsize=1024)
def _without(name: str, ignore: frozenset[RunPart]) -> str:
    rest = _PARTS.sub(lambda found: "" if ignore & _IGNORED_AS[found.lastgroup or ""] else found[0], name)
    if rest != name:
        rest = _SEPARATORS.sub(r"\1", rest).strip("-_.")
    if "ids" in ignore and (words := _LAST_WORD.fullmatch(rest)) and _is_random(words[2]):
        rest = words[1]
    return rest or name


def _is_random(word: str) -> bool:
    """Says whether a word looks like the five characters that Kubernetes adds to a name, or Airflow's eight.

    To take a word such as `https` for an id would give two jobs one history, so a suffix with no digit
    counts only if it is full of rare letters.
    """
    if len(word) != 8 and not _KUBERNETES_SUFFIX.fullmatch(word):
        return False
    if len(_RARE_LETTERS.intersection(word)) >= 3:
        return True
    if word.isalpha() or len(word) != 8:
        return not word.isalpha()
    switches = sum(first.isdigit() != second.isdigit() for first, second in pairwise(word))
    return switches > 2 or bool(_UNSPEAKABLE.search(word.rstrip("0123456789")))
