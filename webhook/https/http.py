"""Turns a connection's bytes into HTTP/1.1 requests, and replies into bytes. It does no I/O."""

from collections import deque
from enum import StrEnum
from functools import lru_cache
from http import HTTPStatus

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from msgspec import Struct

from webhook.budget import REVIEW_BYTES

LARGEST_HEAD = 64 * 1024

_JSON = b"content-type: application/json\r\n"
_TEXT = b"content-type: text/plain; charset=utf-8\r\n"


class HttpRequest(Struct, gc=False):
    method: bytes
    path: bytes  # without its query, and still percent-encoded
    body: bytes
    is_last: bool  # The connection ends with the reply.


class HttpResponse(Struct, gc=False):
    body: bytes
    status: int = 200
    headers: bytes = _JSON  # whole lines, without the length

    @classmethod
    def text(cls, status: int, text: str) -> "HttpResponse":
        return cls(f"{text}\n".encode(), status, _TEXT)

    def encode(self, is_last: bool, has_body: bool = True) -> bytes:
        return _head(self.status, self.headers, len(self.body), is_last) + (self.body if has_body else b"")


@lru_cache(256)
def _head(status: int, headers: bytes, length: int, is_last: bool) -> bytes:
    line = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\n".encode()
    return b"%b%b%bcontent-length: %d\r\n\r\n" % (line, headers, b"connection: close\r\n" * is_last, length)


class Refusal(Struct, frozen=True, gc=False):
    """A request that is not read to its end, so its connection ends with the reply."""

    status: int
    cause: str


CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
_TOO_LARGE = Refusal(413, f"the body is over {REVIEW_BYTES >> 20} MiB")
_LONG_HEAD = Refusal(431, f"the headers or the trailers are over {LARGEST_HEAD >> 10} KiB")


class ConnectionStage(StrEnum):
    """What a connection is waiting for. Each has a time limit."""

    HANDSHAKE = "handshake"
    IDLE = "idle"
    HEAD = "head"
    BODY = "body"
    REPLY = "reply"
    CLOSING = "closing"


# Looking a member up costs more than the parser does for a whole request.
IDLE, _HEAD, _BODY = ConnectionStage.IDLE, ConnectionStage.HEAD, ConnectionStage.BODY


class RequestReader:
    """Parses one connection. httptools calls its `on_` members, from within `feed`."""

    def __init__(self, refusal_of_posts: Refusal | None = None) -> None:
        self.waiting: deque[HttpRequest | Refusal | bytes | None] = deque()
        """To be dealt with in order. Bytes are sent as they are, and None ends the connection."""
        self.stage = IDLE
        self.size = 0
        """Counts the bytes of the request that is not complete yet, short by one `feed` at most."""
        self._refusal_of_posts = refusal_of_posts
        self._url, self._body = bytearray(), bytearray()
        self._parts: list[bytes] = []  # what the present `feed` has added to the body
        self._headers: dict[bytes, bytes] = {}
        self._has_read_headers = False  # Whatever looks like a header after that is a trailer.
        self._size_at_body = 0  # what `size` was when the last of the body so far had come
        # These three gather a request's parts without running any Python.
        self.on_url, self.on_header, self.on_body = (
            self._url.extend,
            self._headers.__setitem__,
            self._parts.append,
        )
        self._parser = HttpRequestParser(self)

    def feed(self, data: bytes | memoryview) -> None:
        self.size += len(data)
        try:
            self._parser.feed_data(data)
        except HttpParserUpgrade:  # It has been refused at its head.
            return
        except HttpParserError as error:
            self.waiting.append(Refusal(400, f"the request is not valid HTTP/1.1: {error}"))
            return
        if self.stage is not IDLE:
            self._check_the_unfinished()

    def close(self) -> None:
        """Frees all that the reader holds. It must not be fed again."""
        self.size = 0
        for each in (self.waiting, self._url, self._headers, self._body, self._parts):
            each.clear()
        vars(self).pop("_parser", None)  # It refers back to us.

    def _check_the_unfinished(self) -> None:
        """Looks at the headers, which matter only to a request that has not arrived whole."""
        if self.stage is _HEAD:
            if self.size > LARGEST_HEAD:
                self.waiting.append(_LONG_HEAD)
            return
        if self._parts or not self._has_read_headers:
            self._size_at_body = self.size
        elif self.size - self._size_at_body > LARGEST_HEAD:  # Trailers, or a chunk's extension, go on and on.
            self.waiting.append(_LONG_HEAD)
            return
        self._body += b"".join(self._parts)
        self._parts.clear()
        headers = {name.lower(): value.strip().lower() for name, value in self._headers.items()}
        if self._has_read_headers:
            headers.clear()
        self._headers.clear()
        self._has_read_headers = True
        # The parser has checked that the length fits in 64 bits, but any number of zeros may lead it.
        length = int(headers.get(b"content-length", b"").lstrip(b"0") or 0)
        if max(len(self._body), length) > REVIEW_BYTES:
            self.waiting.append(_TOO_LARGE)
        elif headers.get(b"expect") == b"100-continue" and self._parser.get_http_version() == "1.1":
            self.waiting.append(CONTINUE)

    def on_message_begin(self) -> None:
        self.stage = _HEAD

    def on_headers_complete(self) -> None:
        self.stage, self._has_read_headers = _BODY, False
        if self._refusal_of_posts and self._parser.get_method() == b"POST":
            self.waiting.append(self._refusal_of_posts)
        elif self._parser.should_upgrade():
            self.waiting.append(Refusal(400, "this server speaks only HTTP/1.1, and makes no upgrade"))

    def on_message_complete(self) -> None:
        parser, path = self._parser, bytes(self._url).partition(b"?")[0]
        body = b"".join([self._body, *self._parts] if self._body else self._parts)
        if path[:1] != b"/":  # A proxy is sent the scheme and the host too.
            path = b"/" + path.partition(b"://")[2].partition(b"/")[2]
        is_last = not parser.should_keep_alive() or parser.get_http_version() != "1.1"
        request = HttpRequest(parser.get_method(), path, body, is_last)
        self.waiting.append(request if len(body) <= REVIEW_BYTES else _TOO_LARGE)
        self.stage, self.size = IDLE, 0
        self._url.clear()
        self._headers.clear()
        self._body.clear()
        self._parts.clear()
