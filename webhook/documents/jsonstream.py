"""Reads JSON with ijson, as a tree that knows its lines or as a stream of plain values.

`parse_json` builds the same tree as the YAML reader, so that an error in a manifest can name its line.
`JsonStream` keeps no lines and holds one object at a time, so that a list of any length fits in memory.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import IO, Any

import ijson  # type: ignore[import-untyped, unused-ignore]

from webhook.documents.errors import FieldPath, ParseError, Problem
from webhook.documents.yamltree import MAX_DEPTH, Node, add_entry

LARGEST_VALUE = 32 << 20  # A stream refuses a single object of more characters than this.
_DEEPEST_STREAMED = 200  # A stream reads what is nested deeper as null, as podshaper looks at none of it.
_CHUNK = 16 << 10  # The events of this many characters fit in the processor's cache.

_JSON_START = re.compile(r'\s*(\[\s*)?(\{\s*["}/]|\])')
_DOCUMENT_MARKER = re.compile(r"^---", re.MULTILINE)
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|(?P<number>-?[0-9][-+.eE0-9]*)')

_Event = tuple[str, Any]  # one of ijson's names, such as "start_map" or "string", with its value


def is_json(text: str) -> bool:
    """Says whether a text is meant as JSON.

    The YAML parser must not read such a text, as it would take a comment or a stray word for part of a value.
    """
    return bool(_JSON_START.match(text)) and not _DOCUMENT_MARKER.search(text)


def as_item_of(listing: dict[str, Any], item: Any) -> Any:
    """Returns an item with the kind and version that a typed list, such as a DeploymentList, leaves out."""
    kind = str(listing.get("kind", "")).removesuffix("List")
    if not (kind and isinstance(item, dict)) or item.get("kind"):
        return item
    return {key: listing[key] for key in ("apiVersion",) if key in listing} | item | {"kind": kind}


def parse_json(text: str, duplicates: list[Problem]) -> list[Node]:
    """Returns a tree for each value at the top level. Duplicate keys are noted in `duplicates`."""
    return list(_TreeBuilder(text, duplicates).documents())


class _TreeBuilder:
    """Feeds the parser a line at a time, which is how it knows the line of each event."""

    def __init__(self, text: str, duplicates: list[Problem]) -> None:
        self._parser = _Parser()
        self._events = chain.from_iterable(self._parser.batches(_lines(text)))
        self._duplicates = duplicates
        # A tree keeps each number as it was typed, and ijson gives only its value.
        self._numbers = (token[0] for token in _TOKEN.finditer(text) if token["number"])

    def documents(self) -> Iterator[Node]:
        return (self._node(event, value, ()) for event, value in self._events)

    def _node(self, event: str, value: Any, path: FieldPath) -> Node:
        line = self._parser.line
        if len(path) > MAX_DEPTH:
            raise ParseError(line, f"nested too deeply: more than {MAX_DEPTH} levels deep")
        if event == "start_map":
            return Node(self._mapping(path), line)
        if event == "start_array":
            items = enumerate(iter(self._events.__next__, ("end_array", None)))
            return Node([self._node(*item, (*path, index)) for index, item in items], line)
        if event == "string":
            return Node(value, line)
        text = next(self._numbers, str(value)) if event == "number" else json.dumps(value)
        return Node(text, line, plain=True)

    def _mapping(self, path: FieldPath) -> dict[str, Node]:
        entries: dict[str, Node] = {}
        for _, key in iter(self._events.__next__, ("end_map", None)):
            line, here = self._parser.line, (*path, key)
            add_entry(entries, here, line, self._node(*next(self._events), here), self._duplicates)
        return entries


class JsonStream:
    """The JSON values of a seekable text file, one after another. A mistake raises ParseError."""

    def __init__(self, file: IO[str]) -> None:
        self._file = file
        self._parser = _Parser()
        self._held = 0  # characters read since the current value began
        self._events = chain.from_iterable(self._batches())

    def objects(self) -> Iterator[Any]:
        """Yields each value at the top level, but the elements in place of an array or a Kubernetes List."""
        for event, value in self._events:
            if event == "start_array":
                yield from self._elements()
            elif event == "start_map":
                yield from self._items_or_object()
            else:
                yield self._whole(event, value)

    def _elements(self) -> Iterator[Any]:
        for event, value in iter(self._events.__next__, ("end_array", None)):
            yield self._whole(event, value)

    def _items_or_object(self) -> Iterator[Any]:
        """Yields the elements of the object's `items`, or the object itself if it turns out to have none."""
        whole: dict[str, Any] = {}
        is_list = False
        for _, key in iter(self._events.__next__, ("end_map", None)):
            event, value = next(self._events)
            if key == "items" and event == "start_array" and str(whole.get("kind", "List")).endswith("List"):
                is_list = True
                yield from (as_item_of(whole, each) for each in self._elements())
            else:
                whole[key] = self._whole(event, value)
        if not is_list:
            yield whole

    def _whole(self, event: str, value: Any) -> Any:
        self._held = 0
        return _build(event, value, self._events, _DEEPEST_STREAMED)

    def _batches(self) -> Iterator[list[_Event]]:
        """Yields the file's events. After a mistake it reads the file again, to find the exact line."""
        try:
            yield from self._parser.batches(self._pieces())
        except _SyntaxError:
            near, self._parser = self._parser.line, _Parser()
            self._file.seek(0)
            for _ in self._parser.batches(self._pieces_by_lines_from(near)):
                self._held = 0
            raise

    def _pieces_by_lines_from(self, line: int) -> Iterator[str]:
        for piece in self._pieces():
            yield from _lines(piece) if self._parser.next_line >= line else (piece,)

    def _pieces(self) -> Iterator[str]:
        while piece := self._file.read(_CHUNK):
            if self._held > LARGEST_VALUE:
                cause = f"a value that never ends, or an object over {LARGEST_VALUE >> 20} MiB"
                raise ParseError(self._parser.line, f"not valid JSON: {cause}")
            self._held += len(piece)
            yield piece


def _build(event: str, value: Any, events: Iterator[_Event], room: int) -> Any:
    """Returns the value that starts with this event, down to `room` levels.

    An audit spends much of its time here, so a string, the commonest value, is stored without a call.
    """
    if event == "start_map" and room:
        mapping: dict[str, Any] = {}
        for _, key in events:
            if key is None:
                return mapping
            event, value = next(events)
            mapping[key] = value if event == "string" else _build(event, value, events, room - 1)
    if event == "start_array" and room:
        items: list[Any] = []
        for event, value in events:
            if event == "end_array":
                return items
            items.append(value if event == "string" else _build(event, value, events, room - 1))
    if event == "number":
        # ijson gives a Decimal for a fraction. If it is asked for floats, it refuses integers beyond 64 bits.
        return value if type(value) is int else float(value)
    unclosed = int(event.startswith("start_"))
    while unclosed:
        event, _ = next(events)
        unclosed += event.startswith("start_") - event.startswith("end_")
    return value


class _SyntaxError(ParseError):
    """Names the first line of the piece in which the parser stumbled."""


class _Parser:
    """Pushes text into ijson, counts its lines, and turns ijson's errors into ours."""

    def __init__(self) -> None:
        self.line = 1  # The latest piece starts on this line.
        self.next_line = 1

    def batches(self, pieces: Iterable[str]) -> Iterator[list[_Event]]:
        """Yields the events of each piece in turn."""
        events = ijson.sendable_list()
        parser = ijson.basic_parse_coro(events, multiple_values=True)
        is_blank = True
        for piece in filter(None, pieces):
            self.line = self.next_line
            self.next_line += piece.count("\n")
            is_blank = is_blank and piece.isspace()
            yield from self._batch(partial(parser.send, piece.encode()), events)
        self.line = self.next_line
        if not is_blank:  # ijson takes a blank file for one that was cut short.
            yield from self._batch(partial(parser.send, b"\n"), events)  # This ends a last string or number.
            yield from self._batch(parser.close, events)

    def _batch(self, push: Callable[[], object], events: list[_Event]) -> Iterator[list[_Event]]:
        try:
            push()
        except ijson.JSONError as error:
            yield events
            raise _SyntaxError(self.line, f"not valid JSON: {_cause(error)}") from None
        except (ArithmeticError, UnicodeError, SystemError):
            raise _SyntaxError(self.line, "not valid JSON: a number or an escape is out of range") from None
        yield events
        events.clear()


def _cause(error: Exception) -> str:
    """Returns the first line of the parser's message, which goes on to draw the place."""
    message = error.args[0]  # It is left as bytes if the drawing cuts a character in two.
    first = repr(message.splitlines()[0])[2:-1] if isinstance(message, bytes) else message.splitlines()[0]
    return re.sub(r"^(lexical|parse) error: ", "", first).rstrip(".")


def _lines(text: str) -> Iterator[str]:
    return (line[0] for line in re.finditer(r".*\n|.+", text))
