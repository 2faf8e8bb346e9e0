"""Reads and writes the JSON of every stored format, each of which has its `version` at the top."""

from typing import TypeVar

import msgspec
from msgspec import Struct

T = TypeVar("T")

UNREADABLE = msgspec.DecodeError, RecursionError, UnicodeError, OverflowError


class FormatError(ValueError):
    """A stored document is corrupt, or of a version that this release does not read."""


class _Versioned(Struct):
    version: int


def decode(title: str, data: str | bytes, kind: type[T], version: int = 1) -> T:
    """Returns a stored document, or raises a FormatError that calls it `title`."""
    try:
        if (found := msgspec.json.decode(data, type=_Versioned).version) == version:
            return msgspec.json.decode(data, type=kind)
        cause = f"has format version {found:.9g}, and this release reads {version}"
    except UNREADABLE as error:
        cause = f"is corrupt: {error}"
    raise FormatError(f"{title} {cause}")


def decode_or_none(data: str | bytes | None, kind: type[T]) -> T | None:
    """Treats a document that cannot be read as absent, as a tenant's annotation may be."""
    try:
        return decode("it", data, kind) if data else None
    except FormatError:
        return None


def encode(document: object) -> str:
    return msgspec.json.encode(document).decode()
