"""Reads the JSON that the API server accepts and a decoder in Python does not.

Anyone who may create an object can give it `managedFields` that are nested 10,000 deep or are not UTF-8. A
decoder fails on those even if it only has to skip them, and takes the rest of the list or review with it.
"""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

T = TypeVar("T")

DEEPEST = 100  # No field that podshaper reads is a fifth as deep.

_UP_TO_A_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|"(?:[^"\\]++|\\.)*+")*+(?:([\[{])|[\]}])')


def decode_leniently(decode: Callable[[Any], T], data: bytes | Raw) -> T:
    """Returns what `decode` makes of the data or, if that cannot be parsed, of its `repaired` form."""
    try:
        return decode(data)
    except msgspec.ValidationError:  # It was parsed, and is of the wrong type.
        raise
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
        return decode(Raw(repaired(bytes(data))))


def repaired(data: bytes) -> bytes:
    """Returns JSON in which what lies below `DEEPEST` levels is emptied, and bad UTF-8 is U+FFFD."""
    kept: list[bytes] = []
    depth = start = position = 0
    while bracket := _UP_TO_A_BRACKET.match(data, position):
        position = bracket.end()
        if bracket[1]:
            depth += 1
            if depth == DEEPEST:
                kept.append(data[start:position])
        else:
            if depth == DEEPEST:
                start = position - 1
            depth -= 1
    if depth < DEEPEST:  # Otherwise the data is cut short, and so is the result.
        kept.append(data[start:])
    return b"".join(kept).decode(errors="replace").encode()
