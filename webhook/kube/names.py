"""Checks names by the API server's rules, and makes other people's text safe to show.

Each check returns its text, or raises ValueError with the cause.
"""

import json
import re

LONGEST_NAME = 253  # of an object
ANNOTATIONS_LIMIT = 256 * 1024  # bytes, over all keys and values of one object

_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?")
_DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?")
_BEYOND_ASCII = re.compile(r"[^\x00-\x7e]+")
_NAME_RULE = "at most 63 letters, digits, '-', '_' or '.', starting and ending with a letter or digit"
_DNS_RULE = "lower-case letters, digits and '-', starting and ending with a letter or digit"


def quoted(text: str, longest: int = 80) -> str:
    """Returns someone else's text in quotes: on one line, escaped, and of bounded length."""
    return repr(text[:longest]) + ("..." if len(text) > longest else "")


def printable(text: str) -> str:
    """Returns someone else's text with its control characters escaped, so that it cannot drive a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def printable_json(encoded: bytes) -> bytes:
    """Returns the same JSON with every control character escaped. Encoders escape only those below U+0020."""
    if encoded.isascii() and b"\x7f" not in encoded:
        return encoded

    def escaped(run: re.Match[str]) -> str:
        return run[0] if run[0].isprintable() else json.dumps(run[0])[1:-1]

    return _BEYOND_ASCII.sub(escaped, encoded.decode()).encode()


def _is_name(text: str) -> bool:
    return len(text) <= 63 and _NAME.fullmatch(text) is not None


def is_subdomain(text: str) -> bool:
    return len(text) <= LONGEST_NAME and all(_DNS_LABEL.fullmatch(part) for part in text.split("."))


def label_key(text: str) -> str:
    prefix, slash, name = text.rpartition("/")
    if slash and not is_subdomain(prefix):
        raise ValueError(f"{quoted(text)} is not a valid key: before the '/' comes a lower-case DNS name")
    if not _is_name(name):
        raise ValueError(f"{quoted(text)} is not a valid key: its name takes {_NAME_RULE}")
    return text


def annotation_key(text: str) -> str:
    label_key(text.lower() if text.isascii() else text)
    return text


def label_value(text: str) -> str:
    if text and not _is_name(text):
        raise ValueError(f"{quoted(text)} is not a valid label value: it takes {_NAME_RULE}")
    return text


def plain_name(text: str) -> str:
    if not _is_name(text):
        raise ValueError(f"{quoted(text)} is not a valid name: it takes {_NAME_RULE}")
    return text


def object_name(text: str, kind: str) -> str:
    if not is_subdomain(text):
        raise ValueError(f"{quoted(text)} is not a valid {kind} name: it takes dot-separated {_DNS_RULE}")
    return text


def node_name(text: str) -> str:
    return object_name(text, "node")


def namespace_name(text: str) -> str:
    if len(text) > 63 or not _DNS_LABEL.fullmatch(text):
        raise ValueError(f"{quoted(text)} is not a valid namespace: it takes at most 63 {_DNS_RULE}")
    return text


def annotations_size(annotations: dict[str, str]) -> int:
    """Returns the size that the API server holds against `ANNOTATIONS_LIMIT`."""
    return len("".join((*annotations, *annotations.values())).encode())
