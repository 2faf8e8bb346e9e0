"""Converts a tree of YAML or JSON into a schema's types.

It notes every problem on the way, and not only the first, so that a user can mend a file in one go.
"""

import dataclasses
import difflib
from collections.abc import Callable, Iterable
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Literal, TypeVar, Union, cast, get_args, get_origin

from msgspec import Struct
from msgspec.structs import fields

from webhook.documents.errors import MOST_PROBLEMS, Faults, FieldPath, Problem
from webhook.documents.yamltree import Node
from webhook.kube.names import quoted

ONE_OR_MANY = object()  # marks a list that may be written as its only entry
_ANY_SCALAR = ["string", "number", "boolean"]


@dataclasses.dataclass(frozen=True, eq=False)
class Scalar:
    """An annotation: how a single value is read from its text, and how an editor should check it."""

    parse: Callable[[str], Any]  # It raises ValueError with the cause.
    schema: dict[str, Any] = dataclasses.field(default_factory=lambda: {"type": _ANY_SCALAR})


class Section(Struct, frozen=True, gc=False, rename="camel", omit_defaults=True):
    """The base of every mapping in a schema. Each field of a subclass is a key, in camel case."""

    checks_partial: ClassVar[bool] = False  # `faults` stays true when unreadable fields are left out.
    shorthand: ClassVar[str] = ""  # the key whose value may be written in place of the whole mapping

    def faults(self) -> Faults:
        """Yields what is wrong between fields that are each valid alone."""
        yield from ()

    @classmethod
    def refuse_blank(cls) -> str | None:
        """Returns why a key with nothing after it cannot be read as absent, or None if it can."""
        return None


SectionT = TypeVar("SectionT", bound=Section)

# A reader notes its problems and returns what it could read, if anything, so that checking can go on.
Reader = Callable[[Node, FieldPath, list[Problem]], Any]


def convert(node: Node, section: type[SectionT], problems: list[Problem]) -> SectionT | None:
    """Returns the section that a tree holds. It is whole only if nothing was added to `problems`."""
    return cast(SectionT | None, _reader(section)(node, (), problems))


def without_none(annotation: Any) -> Any:
    """Returns `T` for the annotation `T | None`, and any other annotation as it is."""
    if get_origin(annotation) in (Union, UnionType):
        (annotation,) = (option for option in get_args(annotation) if option is not NoneType)
    return annotation


def suggest(word: str, known: Iterable[str]) -> str:
    """Returns a hint for a misspelt word: the closest known word, or else all of them."""
    by_spelling = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word[:100].lower(), by_spelling, n=1)
    if close:
        return f"did you mean {by_spelling[close[0]]!r}?"
    return f"expected one of: {', '.join(by_spelling.values())}"


@cache
def _reader(annotation: Any) -> Reader:
    """Returns the function that reads a value of this type."""
    annotation = without_none(annotation)
    origin, args = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        if args[1] is ONE_OR_MANY:
            return _one_or_many(_reader(args[0]))
        return _scalar(cast(Scalar, args[1]).parse)
    if origin is Literal:
        return _scalar(lambda text: _choose(text, args))
    if origin is tuple:
        return _list(_reader(args[0]))
    if origin is dict:
        return _map(_reader(args[0]), _reader(args[1]))
    if annotation is Node:
        return lambda node, _path, _problems: node
    return _scalar(str) if annotation is str else _section(annotation)


def _choose(text: str, choices: tuple[str, ...]) -> str:
    if text not in choices:
        raise ValueError(f"{quoted(text)} is not allowed here; {suggest(text, filter(None, choices))}")
    return text


def _mismatch(node: Node, path: FieldPath, expected: str) -> Problem:
    if isinstance(node.value, str):
        found = quoted(node.value) if node.value else "nothing"
    else:
        found = "a list" if isinstance(node.value, list) else "a mapping"
    return Problem(node.line, path, f"expected {expected}, found {found}")


def _scalar(parse: Callable[[str], Any]) -> Reader:
    def read(node: Node, path: FieldPath, problems: list[Problem]) -> Any:
        if not isinstance(node.value, str):
            return problems.append(_mismatch(node, path, "a single value"))
        try:
            return parse(node.value)
        except ValueError as error:
            return problems.append(Problem(node.line, path, str(error)))

    return read


def _list(read_item: Reader) -> Reader:
    def read(node: Node, path: FieldPath, problems: list[Problem]) -> Any:
        if not isinstance(node.value, list):
            return problems.append(_mismatch(node, path, "a list"))
        items = tuple(
            read_item(item, (*path, index), problems) if len(problems) < MOST_PROBLEMS else None
            for index, item in enumerate(node.value)
        )
        return None if None in items else items

    return read


def _one_or_many(read_list: Reader) -> Reader:
    def read(node: Node, path: FieldPath, problems: list[Problem]) -> Any:
        return read_list(Node([node], node.line) if isinstance(node.value, str) else node, path, problems)

    return read


def _map(read_key: Reader, read_value: Reader) -> Reader:
    def read(node: Node, path: FieldPath, problems: list[Problem]) -> Any:
        if not isinstance(node.value, dict):
            return problems.append(_mismatch(node, path, "a mapping"))
        entries = [
            (read_key(Node(key, item.line), (*path, key), problems), read_value(item, (*path, key), problems))
            for key, item in node.value.items()
        ]
        return dict(entry for entry in entries if None not in entry)

    return read


def _section(section: type[Section]) -> Reader:
    """Returns a reader that checks a section's keys, reads their values, and then asks for its faults."""
    known = {field.encode_name: field for field in fields(section)}
    readers = {key: _reader(field.type) for key, field in known.items()}
    required = [key for key, field in known.items() if field.required]

    def read(node: Node, path: FieldPath, problems: list[Problem]) -> Any:
        if section.shorthand and isinstance(node.value, str):
            node = Node({section.shorthand: node}, node.line)
        if not isinstance(node.value, dict):
            return problems.append(_mismatch(node, path, "a mapping"))
        before = len(problems)
        values = {}
        for key, item in node.value.items():
            here = (*path, key)
            if key not in known:
                hint = f"; {suggest(key, known)}" if len(problems) < MOST_PROBLEMS else ""
                problems.append(Problem(item.line, here, f"unknown key{hint}"))
            elif not item.is_null:
                values[known[key].name] = readers[key](item, here, problems)
            elif cause := getattr(without_none(known[key].type), "refuse_blank", lambda: None)():
                problems.append(Problem(item.line, here, cause))
        missing = (key for key in required if known[key].name not in values)
        problems.extend(Problem(node.line, (*path, key), "is required") for key in missing)
        values = {name: value for name, value in values.items() if value is not None}
        if any(known[key].name not in values for key in required):
            return None
        built = section(**values)
        if section.checks_partial or len(problems) == before:
            problems.extend(Problem(node.find(at).line, (*path, *at), cause) for at, cause in built.faults())
        return built

    return read
