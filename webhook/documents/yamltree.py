"""Reads YAML as a tree that keeps each value's line and its text as typed.

The tree is built from the parser's events. That keeps YAML's guesses at types out of it (`no` and `010` stay
text until a schema asks for more), and lets nesting and aliases be bounded as they arrive.
"""

from collections.abc import Iterator

import yaml
from msgspec import Struct

from webhook.documents.errors import MOST_PROBLEMS, FieldPath, ParseError, Problem
from webhook.kube.names import quoted

MAX_BYTES = 16 << 20
MAX_DEPTH = 64
MAX_ALIASED = 500_000  # Aliases may add this many values.

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_STANDARD_TAG = "tag:yaml.org,2002:"


class Node(Struct, gc=False):
    """One value of a YAML or JSON file, with its line. A scalar is kept as its text."""

    value: "str | list[Node] | dict[str, Node]"
    line: int  # A value in a mapping has the line of its key.
    plain: bool = False  # an unquoted scalar

    @property
    def is_null(self) -> bool:
        return self.plain and self.value in _NULLS

    def find(self, path: FieldPath) -> "Node":
        """Returns the node at a path, or the nearest one above it."""
        node = self
        for step in path:
            match node.value, step:
                case dict(children), str(key) if key in children:
                    node = children[key]
                case list(items), int(index) if index < len(items):
                    node = items[index]
                case _:
                    break
        return node


class ValueBudget:
    """The values that some YAML may have, which is shared by the texts that make one input.

    A key counts as a value, an alias as all that it stands for, and a long text as many.
    """

    def __init__(self, most: int = 0, whose: str = "") -> None:
        """Without `most`, only what aliases add is bounded."""
        self.used = self._aliased = 0
        self._most, self._whose = most, whose
        self.characters_a_value = 1024 if most else 64  # Otherwise aliases could repeat a text without end.

    def spend(self, values: int, line: int, path: FieldPath = (), *, is_alias: bool = False) -> None:
        self.used += values
        self._aliased += values * is_alias
        if 0 < self._most < self.used:
            most = f"{self._most:,} keys and values at most"
            raise ParseError(line, f"{self._whose} may have {most}, with its aliases expanded")
        if self._aliased > MAX_ALIASED:
            raise ParseError(line, f"aliases expand to more than {MAX_ALIASED:,} values", path)


def parse_documents(
    text: str, duplicates: list[Problem], budget: ValueBudget | None = None, *, first_line: int = 1
) -> list[Node]:
    """Returns every document that is not empty. A repeated key's last value counts, and is noted."""
    text = text.replace("\n\ufeff", "\n")  # Files that were joined keep their byte order marks.
    try:
        builder = _Builder(yaml.parse(text, Loader=_Loader), duplicates, budget or ValueBudget(), first_line)
        return [document for document in builder.documents() if not document.is_null]
    except yaml.MarkedYAMLError as error:
        raise _explain(error, text, first_line) from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + first_line
        raise ParseError(line, "the file holds a control character, which YAML does not allow") from None
    except UnicodeDecodeError:
        raise ParseError(builder.line, "a YAML tag is not UTF-8; a value with '!' needs quotes") from None


def add_entry(
    entries: dict[str, Node], path: FieldPath, line: int, value: Node, duplicates: list[Problem]
) -> None:
    """Stores a value under the last step of `path`, with the line of its key. A repeated key is noted."""
    key = str(path[-1])
    if key in entries and len(duplicates) < MOST_PROBLEMS:
        duplicates.append(Problem(line, path, f"duplicate key; it is also on line {entries[key].line}"))
    entries[key] = Node(value.value, line, value.plain)


def _explain(error: yaml.MarkedYAMLError, text: str, first_line: int) -> ParseError:
    """Returns the parser's error, reworded where its cause is a common slip such as a tab."""
    index = error.problem_mark.line if error.problem_mark else 0
    lines = text.split("\n")
    line = "".join(lines[index : index + 1])
    indent = line[: len(line) - len(line.lstrip())]
    if "\t" in indent:
        return ParseError(index + first_line, "a tab indents this line; YAML needs spaces")
    if line.startswith("```"):
        return ParseError(index + first_line, "this line is a Markdown fence, not YAML; remove it")
    # The parser may stumble only on the line after.
    for near in range(max(index - 1, 0), min(index + 1, len(lines))):
        if "\xa0" in lines[near]:
            return ParseError(near + first_line, "this line has a no-break space; YAML needs ordinary ones")
    cause = f"not valid YAML: {error.problem}"
    if error.context and error.context_mark:
        cause += f" ({error.context} from line {error.context_mark.line + first_line})"
    if "alias" in cause:
        cause += "; a value that starts with '*' needs quotes"
    return ParseError(index + first_line, cause)


class _Builder:
    """Makes trees from the parser's events, and bounds their depth and size as those arrive."""

    def __init__(
        self, events: Iterator[yaml.Event], duplicates: list[Problem], budget: ValueBudget, first_line: int
    ) -> None:
        self.line = self._first_line = first_line  # that of the last node
        self._budget = budget
        self._events = events
        self._duplicates = duplicates
        self._anchors: dict[str, tuple[Node, int, int]] = {}  # Each has its size and height.
        self._deepest = 0

    def documents(self) -> Iterator[Node]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors.clear()
                yield self._node(next(self._events), ())

    def _node(self, event: yaml.Event, path: FieldPath) -> Node:
        assert isinstance(event, yaml.NodeEvent)
        self.line = line = self._first_line + (event.start_mark.line if event.start_mark else 0)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), line, path)
        tag: str | None = getattr(event, "tag", None)
        if tag and not tag.startswith(_STANDARD_TAG):
            raise ParseError(line, f"unknown YAML tag {quoted(tag)}; a value with '!' needs quotes", path)
        count_before, deepest_before = self._budget.used, self._deepest
        self._deepest = 0
        self._reach(len(path), line)
        if isinstance(event, yaml.ScalarEvent):
            self._budget.spend(1 + len(event.value) // self._budget.characters_a_value, line)
            node = Node(event.value, line, plain=not event.style and tag != f"{_STANDARD_TAG}str")
        elif isinstance(event, yaml.SequenceStartEvent):
            self._budget.spend(1, line)
            node = Node([self._node(item, (*path, i)) for i, item in enumerate(self._items())], line)
        else:
            self._budget.spend(1, line)
            node = Node(self._mapping(path), line)
        if event.anchor:
            self._anchors[event.anchor] = node, self._budget.used - count_before, self._deepest - len(path)
        self._deepest = max(self._deepest, deepest_before)
        return node

    def _reach(self, depth: int, line: int) -> None:
        if depth > MAX_DEPTH:
            raise ParseError(line, f"nested more than {MAX_DEPTH} levels deep")
        self._deepest = max(self._deepest, depth)

    def _items(self) -> Iterator[yaml.Event]:
        for event in self._events:
            if isinstance(event, yaml.CollectionEndEvent):
                return
            yield event

    def _alias(self, anchor: str, line: int, path: FieldPath) -> Node:
        if anchor not in self._anchors:
            hint = "a glob that starts with '*' needs quotes"
            raise ParseError(line, f"the alias {quoted(anchor)} has no finished anchor; {hint}", path)
        node, size, height = self._anchors[anchor]
        self._budget.spend(size, line, path, is_alias=True)
        self._reach(len(path) + height, line)
        return Node(node.value, line, node.plain)

    def _mapping(self, path: FieldPath) -> dict[str, Node]:
        """Returns a mapping's entries. Its own keys win over those that `<<` merges in."""
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        for event in self._items():
            key = self._node(event, (*path, "?"))
            if not isinstance(key.value, str):
                raise ParseError(key.line, "a key must be text; is this an unrendered {{ template }}?", path)
            here = (*path, key.value)
            value = self._node(next(self._events), here)
            if key.plain and key.value == "<<":
                for source in value.value if isinstance(value.value, list) else [value]:
                    if not isinstance(source.value, dict):
                        raise ParseError(key.line, "'<<' merges a mapping or a list of mappings", path)
                    merged |= {name: item for name, item in source.value.items() if name not in merged}
                continue
            add_entry(own, here, key.line, value, self._duplicates)
        return merged | own if merged else own
