"""The one place where the bytes of a policy or a manifest become text."""

import contextlib
import io
import json
from collections.abc import Iterator
from typing import IO

from webhook.documents.errors import ParseError


@contextlib.contextmanager
def as_text(file: IO[bytes], errors: str = "strict") -> Iterator[IO[str]]:
    """Lends a seekable file as text from its start, and leaves it open afterwards.

    The file may be UTF-8, or the UTF-16 and UTF-32 that Windows tools write, with or without a byte order
    mark. Every kind of line end is read as a newline.
    """
    file.seek(0)
    encoding = json.detect_encoding(file.read(4))
    file.seek(0)
    text = io.TextIOWrapper(file, encoding, errors)
    try:
        yield text
    finally:
        text.detach()


def decode_text(data: bytes) -> str:
    """Returns all the text of a file, or raises a ParseError that names the line of the first bad byte."""
    try:
        with as_text(io.BytesIO(data)) as text:
            return text.read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ParseError(line, "the file is not UTF-8 or UTF-16 text; save it as UTF-8") from None
