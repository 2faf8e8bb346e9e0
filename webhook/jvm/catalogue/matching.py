"""Loads the built-in catalogue, and finds the entries that describe a container."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from fnmatch import fnmatchcase, translate
from functools import cache, lru_cache
from importlib.resources import files
from itertools import takewhile
from typing import NamedTuple

from webhook.documents.convert import convert
from webhook.documents.errors import PolicyError, Problem
from webhook.documents.yamltree import parse_documents
from webhook.jvm.catalogue.schema import CatalogueFile, JvmProduct
from webhook.jvm.model import Unknown, WorkBudget
from webhook.kube.pod import Container, EnvVar

CATEGORIES = (
    *("messaging", "search", "databases", "data-platforms", "identity", "tools", "servers"),
    *("base-images", "not-jvms"),
)
"""The built-in files, in the order in which they are tried."""

# The files are read at import, since deciding does no I/O. They are parsed only once they are needed.
_TEXTS = {name: files(__package__).joinpath(f"{name}.yaml").read_text("utf-8") for name in CATEGORIES}

_LONGEST_IMAGE = 512
_LONGEST_COMMAND = 8192  # Of a longer command, the start and the end are searched for programs.
_NO_WORDS: Set[str] = frozenset()
_WORD = re.compile(r"""[^\s"'`;&|()]+""")
_WILDCARD = re.compile(r"[*?/]|\[.*\]")
_DOCKER_HUB = re.compile(r"(?:(?:[-\w]+\.)?docker\.io/)?([^/]+)")


class ProductMatch(NamedTuple):
    entries: tuple[JvmProduct, ...] = ()  # There may be several only where markers are all that matched.
    is_by_marker: bool = False
    is_by_image: bool = False  # An entry's default heap is that of its own images.
    is_users: bool = False  # The entry is from the policy.
    names_start: bool = False  # The command names one of the entry's start scripts.

    @property
    def is_no_jvm(self) -> bool:
        return bool(self.entries) and not self.entries[0].is_jvm


NO_MATCH = ProductMatch()


@cache
def built_in(category: str) -> tuple[JvmProduct, ...]:
    problems: list[Problem] = []
    document = convert(parse_documents(_TEXTS[category], problems)[0], CatalogueFile, problems)
    if problems or document is None:
        raise PolicyError(f"{category}.yaml", problems)
    return document.jvms


class Catalogue:
    """A policy's own entries, followed by the built-in ones."""

    def __init__(self, own: Sequence[JvmProduct] = ()) -> None:
        self._own = _Index(own, is_users=True) if own else None

    def load(self) -> None:
        """Parses the built-in entries now, so that the first review does not wait for it."""
        _built_in_index()

    def match(self, container: Container, declared: Mapping[str, EnvVar], budget: WorkBudget) -> ProductMatch:
        argv = container.command + container.args
        try:
            budget.spend(min(sum(map(len, argv)) + len(argv), _LONGEST_COMMAND) // 8)
            words = command_words(argv) if argv else _NO_WORDS
        except Unknown:
            words = _NO_WORDS
        own = self._own.match(container.image, words, declared) if self._own else None
        return own or _built_in_index().match(container.image, words, declared) or NO_MATCH


BUILT_IN = Catalogue()


def command_words(argv: Sequence[str]) -> Set[str]:
    """Returns the words of a command and its scripts, and the last part of each path."""
    line = " ".join(argv)
    if len(line) > _LONGEST_COMMAND:
        line = f"{line[: _LONGEST_COMMAND // 2]} {line[-_LONGEST_COMMAND // 2 :]}"
    words = set(_WORD.findall(line))
    return words | {word.rpartition("/")[2] for word in words} if "/" in line else words


@cache
def _built_in_index() -> "_Index":
    return _Index([entry for category in CATEGORIES for entry in built_in(category)], is_users=False)


class _Index:
    """Finds entries by image, program or marker, and answers with the first whose role holds."""

    def __init__(self, entries: Sequence[JvmProduct], *, is_users: bool) -> None:
        self._entries = entries
        self._is_users = is_users
        # An image must hold a glob's longest literal part, which rules out most globs quickly.
        self._globs = [
            (max(_WILDCARD.split(glob), key=len), glob, position)
            for position, entry in enumerate(entries)
            for glob in entry.images
        ]
        self._programs: dict[str, list[int]] = {}
        self._markers: dict[str, list[int]] = {}
        for position, entry in enumerate(entries):
            for table, names in ((self._programs, entry.programs), (self._markers, entry.markers)):
                for name in names:
                    table.setdefault(name, []).append(position)
        # A mirror may drop an image's folder. What is left is often the name of its entry.
        self._names = {} if is_users else {each.name: at for at, each in enumerate(entries) if each.images}
        self._by_image = lru_cache(1024)(self._find_image)

    def match(self, image: str, words: Set[str], declared: Mapping[str, EnvVar]) -> ProductMatch | None:
        by_image, by_name = self._by_image(image) if len(image) <= _LONGEST_IMAGE else ((), ())
        by_program = _positions(self._programs, words)
        # An image may run many programs. Unless its entry says how it starts, a program tells more.
        first = takewhile(lambda at: _is_specific(self._entries[at]), by_image)
        for position in (*first, *by_program, *by_image, *by_name):
            if _role_holds(entry := self._entries[position], words, declared):
                starts = names_start(entry, words)
                return ProductMatch((entry,), False, position in by_image, self._is_users, starts)
        marked = [self._entries[position] for position in _positions(self._markers, declared.keys())]
        if not (entries := tuple(entry for entry in marked if _role_holds(entry, words, declared))):
            return None
        if self._is_users:
            return ProductMatch(entries[:1], is_users=True, names_start=names_start(entries[0], words))
        return ProductMatch(entries, is_by_marker=True)

    def _find_image(self, image: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Returns the positions of the entries whose globs match an image, and of the one named like it."""
        tagged = image.partition("@")[0]
        folder, slash, last = tagged.rpartition("/")
        name, _, tag = last.partition(":")
        path = folder + slash + name
        paths = [path, f"library/{name}"] if _DOCKER_HUB.fullmatch(path) else [path]
        unflattened, text = list(_unflattened(name)), f"library/{tagged}"
        found = (
            position
            for literal, glob, position in self._globs
            if literal in text
            and any(
                fnmatchcase(f"/{each}", f"*/{glob}") or fnmatchcase(f"/{each}:{tag or 'latest'}", f"*/{glob}")
                for each in (paths + unflattened if "/" in glob else paths)
            )
        )
        return tuple(dict.fromkeys(found)), (self._names[name],) if name in self._names else ()


def _is_specific(entry: JvmProduct) -> bool:
    return bool(entry.programs or entry.starts or not entry.is_jvm)


def _unflattened(name: str) -> Iterator[str]:
    """Yields the paths that a flat mirror may have turned into this name, as in `bitnami-kafka`."""
    name = name.removeprefix("mirrored-")
    for separator in list(re.finditer(r"[-_]+", name))[:4]:
        yield f"{name[: separator.start()]}/{name[separator.end() :]}"


def _positions(table: dict[str, list[int]], names: Set[str]) -> list[int]:
    found = table.keys() & names if names else ()
    return sorted({position for name in found for position in table[name]}) if found else []


def names_start(entry: JvmProduct, words: Set[str]) -> bool:
    """Says whether a word is a script that starts the entry's server."""
    return not (words.isdisjoint(entry.programs) and words.isdisjoint(entry.starts))


@lru_cache(256)
def _matcher_of(glob: str) -> Callable[[str], object]:
    return re.compile(translate(glob)).match


def _role_holds(entry: JvmProduct, words: Set[str], declared: Mapping[str, EnvVar]) -> bool:
    if not (role := entry.role):
        return True
    for glob in role.words:
        if glob in words or ("*" in glob and any(map(_matcher_of(glob), words))):
            return True
    return any(
        name in declared and fnmatchcase(declared[name].value[:1024], glob)
        for name, glob in role.variables.items()
    )
