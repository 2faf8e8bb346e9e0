"""Reads the manifests that people have: YAML or JSON, in files, folders or on standard input."""

import bisect
import contextlib
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from webhook.documents.errors import FieldPath, ParseError, PolicyError, Problem
from webhook.documents.jsonstream import JsonStream, is_json, parse_json
from webhook.documents.text import as_text, decode_text
from webhook.documents.yamldata import to_data
from webhook.documents.yamltree import MAX_BYTES, Node, parse_documents

STDIN = Path("-")
SUFFIXES = (".yaml", ".yml", ".json")

_MOST_MISTAKES = 10  # Each costs one more reading of its file.
_MARKER = re.compile(r"---(\s|$)")


class InputError(PolicyError):
    """A mistake in a manifest. It prints as `file:line: path: cause`, as a policy's does."""


@dataclass(eq=False)
class Document:
    """One top-level value of a file, with its source so that errors can name the place."""

    data: Any
    source: str
    tree: Node | None = None  # Streamed JSON has none.
    duplicates: list[Problem] = field(default_factory=list)  # Of a repeated key, `data` has the last value.

    def line(self, path: FieldPath) -> int:
        """Returns the line of the field at a path, or of the nearest field above it."""
        return self.tree.find(path).line if self.tree else 1

    def error(self, path: FieldPath, cause: str) -> InputError:
        return InputError(self.source, [Problem(self.line(path), path, cause)])

    def refuse_duplicates(self, path: FieldPath = ()) -> None:
        """Raises an InputError if a key is repeated in the value at a path."""
        if found := [each for each in self.duplicates if each.path[: len(path)] == path]:
            raise InputError(self.source, found)

    def refuse_run_together(self, path: FieldPath = ()) -> None:
        """Raises an InputError if the value at a path is two objects with no `---` between, or two lists.

        Of any other repeated key the last counts, as for kubectl. Here a whole object would be lost unseen.
        """
        repeated = {each.path[-1] for each in self.duplicates if each.path[:-1] == path}
        if {"kind", "metadata"} <= repeated or "items" in repeated:
            self.refuse_duplicates(path)

    def part(self, path: FieldPath, data: Any) -> "Document":
        """Returns the value at a path as a document of its own."""
        inner = (each for each in self.duplicates if each.path[: len(path)] == path)
        duplicates = [each._replace(path=each.path[len(path) :]) for each in inner]
        return Document(data, self.source, self.tree and self.tree.find(path), duplicates)


def read_documents(paths: Iterable[Path]) -> list[Document]:
    """Returns every document in these files and folders. The path `-` stands for standard input."""
    documents = []
    for path in expand(paths):
        with _opened(path) as (file, source):
            documents += _documents(_whole_text(file), source)
    return documents


def stream_documents(path: Path) -> Iterator[Document]:
    """Yields all that can be read of one file, and then raises an InputError if that is not all of it.

    A list in JSON is never held whole, so it may be of any length: its items come in its place.
    """
    with _opened(path) as (opened, source), _seekable(opened) as file:
        with as_text(file, errors="ignore") as text:  # Bad bytes are reported by the readers below.
            head = text.read(4096)
        file.seek(0)
        if is_json(head):
            with as_text(file) as text:
                yield from (Document(each, source) for each in JsonStream(text).objects())
        else:
            yield from _around_mistakes(_whole_text(file), source)


def _around_mistakes(text: str, source: str) -> Iterator[Document]:
    """Yields the YAML documents that can be parsed, and then raises an InputError for any others."""
    problems: list[Problem] = []
    while len(problems) < _MOST_MISTAKES:
        try:
            yield from _documents(text, source)
            break
        except ParseError as error:
            problems.append(error.problem)
            if text == (text := _without_document(text, error.problem.line)):
                break
    if problems:
        raise InputError(source, problems)


def _without_document(text: str, line: int) -> str:
    """Blanks the document that has this line. An error at a bare `---` is that of the document before."""
    lines = text.split("\n")
    starts = [0, *(index for index, each in enumerate(lines) if _MARKER.match(each)), len(lines)]
    at = min(line, len(lines)) - 1
    after = bisect.bisect_right(starts, at - 1 if at and lines[at].rstrip() == "---" else at)
    start, end = starts[after - 1], starts[after]
    return "\n".join([*lines[:start], *[""] * (end - start), *lines[end:]])


def name_of(path: Path) -> str:
    """Returns what messages call a file."""
    return "(standard input)" if path == STDIN else str(path)


def is_folder(path: Path) -> bool:
    """Says whether a path is a folder. One that cannot be examined counts as a file."""
    with contextlib.suppress(OSError):  # Opening it will say why.
        return path != STDIN and path.is_dir()
    return False


def is_file(path: Path) -> bool:
    """Says whether a path is a regular file, and not a pipe or a device. It never raises."""
    with contextlib.suppress(OSError):
        return path != STDIN and path.is_file()
    return False


def expand(paths: Iterable[Path]) -> Iterator[Path]:
    """Yields the paths, with each folder replaced by the YAML and JSON files below it that are not hidden."""
    for path in paths:
        if not is_folder(path):
            yield path
            continue
        found = [
            each
            for each in sorted(path.rglob("*"))
            if each.suffix.lower() in SUFFIXES and not is_folder(each)
            if not any(part.startswith(".") for part in each.relative_to(path).parts)
        ]
        if not found:
            raise InputError(str(path), [Problem(1, (), "the folder has no .yaml, .yml or .json file")])
        yield from found


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[tuple[IO[bytes], str]]:
    """Lends the file and its name. Whatever goes wrong in reading it comes out as an InputError."""
    source = name_of(path)
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if path == STDIN else path.open("rb") as file:
            yield file, source
    except OSError as error:
        raise InputError(source, [Problem(1, (), f"cannot be read: {error.strerror}")]) from None
    except UnicodeError:
        raise InputError(source, [Problem(1, (), "the file is not UTF-8 or UTF-16 text")]) from None
    except ParseError as error:
        raise InputError(source, [error.problem]) from None


@contextlib.contextmanager
def _seekable(file: IO[bytes]) -> Iterator[IO[bytes]]:
    """Lends a file whose start can be read twice. A pipe is copied to disk for that."""
    if file.seekable():
        yield file
        return
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(file, copy)
        copy.seek(0)
        yield copy


def _whole_text(file: IO[bytes]) -> str:
    data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ParseError(1, f"the file is over {MAX_BYTES >> 20} MiB; only `audit` reads more, as JSON")
    return decode_text(data)


def _documents(text: str, source: str) -> list[Document]:
    duplicates: list[Problem] = []
    trees = parse_json(text, duplicates) if is_json(text) else parse_documents(text, duplicates)
    documents, starts = [Document(to_data(tree), source, tree) for tree in trees], [t.line for t in trees]
    for problem in duplicates:
        documents[bisect.bisect_right(starts, problem.line) - 1].duplicates.append(problem)
    return documents
