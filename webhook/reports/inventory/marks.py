"""Finds the marks of a checkout's files: the words in their paths that tell one environment from another.

Two workloads of one name cannot be in one cluster, so the words at which their paths part are marks. So are
the usual names of stages, such as `prod`, where there are several.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import takewhile

Parts = tuple[str, ...]  # of a file's path
Marks = frozenset[str]

STAGES = frozenset({"dev", "test", "qa", "uat", "staging", "preprod", "prod"})

_SPELLINGS = {"development": "dev", "testing": "test", "stage": "staging", "stg": "staging"}
_SPELLINGS |= {"production": "prod", "prd": "prod"}
_WORD = re.compile(r"[^\W_]+")


def marks_of(files: Collection[Parts], namesakes: Iterable[Collection[Parts]]) -> dict[Parts, Marks]:
    """Returns each file's marks. Each of `namesakes` has the files that hold one workload's name."""
    levels = zip(*(each[:-1] for each in files), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    words = {}
    for each in files:
        folders, own = _words(*each[shared:-1]), _stem_words(each[-1])
        # `prod/load-test.yaml` is of one stage.
        words[each] = folders | (own - STAGES if folders & STAGES else own)
    stages = STAGES & Marks().union(*words.values())
    marks = Marks().union(*map(_partings, namesakes), stages if len(stages) > 1 else ())
    return {each: found & marks for each, found in words.items()}


def _partings(files: Collection[Parts]) -> Iterator[str]:
    """Yields the words that differ wherever some paths part."""
    folders: dict[Parts, set[str]] = defaultdict(set)
    names: dict[Parts, set[str]] = defaultdict(set)
    for each in files:
        names[each[:-1]].add(each[-1])
        for length, folder in enumerate(each[:-1]):
            folders[each[:length]].add(folder)
    forks = [list(map(_stem_words, each)) for each in names.values()]
    forks += ([*map(_words, each), *[Marks()] * (at in names)] for at, each in folders.items())
    for branches in forks:
        yield from Marks.union(*branches) - Marks.intersection(*branches)


def _words(*names: str) -> Marks:
    return Marks(_SPELLINGS.get(word, word) for word in _WORD.findall(" ".join(names).lower()))


def _stem_words(name: str) -> Marks:
    return _words(name.rpartition(".")[0] or name)


class MarkSets:
    """Sets of marks, each filed under its rarest, so that a search does not look at all of them."""

    def __init__(self, sets: Collection[Marks]) -> None:
        self._having: dict[str, list[Marks]] = defaultdict(list)
        self._by_rarest: dict[str, list[Marks]] = defaultdict(list)
        for each in sets:
            for mark in ("", *each):
                self._having[mark].append(each)
        for each in sets:
            self._by_rarest[self._rarest(each)].append(each)

    def within(self, marks: Marks) -> Iterator[Marks]:
        """Yields the sets that have no marks but these."""
        return (each for mark in ("", *sorted(marks)) for each in self._by_rarest[mark] if each <= marks)

    def around(self, marks: Marks) -> Iterator[Marks]:
        """Yields the sets that have all of these marks."""
        return (each for each in self._having[self._rarest(marks)] if each >= marks)

    def _rarest(self, marks: Marks) -> str:
        return min(sorted(marks), key=lambda mark: len(self._having[mark]), default="")
