"""Accepts a worker's connections, answers their requests in order, and keeps them in bounds.

Anyone in the cluster can connect, so there is a limit on connections, on the bytes that they hold together,
and on how long each may stay at a stage. At a limit, the slow and the large give way to the rest.
"""

import asyncio
import contextlib
import logging
import socket
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from time import monotonic
from typing import Literal, Protocol

from webhook.https.http import IDLE, ConnectionStage, HttpRequest, HttpResponse, Refusal, RequestReader
from webhook.https.stream import Certificate, TlsStream

log = logging.getLogger(__name__)

SECONDS = {
    ConnectionStage.HANDSHAKE: 10,
    # The API server keeps an idle connection for 90 s. Closing one just as a review is sent fails that call.
    ConnectionStage.IDLE: 120,
    ConnectionStage.HEAD: 10,
    ConnectionStage.BODY: 30,  # No API server waits longer for a webhook.
    ConnectionStage.REPLY: 30,
    ConnectionStage.CLOSING: 5,
}

_REPLY = ConnectionStage.REPLY

Limit = Literal["time", "bytes", "connections"]
_REFUSALS: dict[Limit, Refusal] = {
    "time": Refusal(408, "the request took too long to arrive"),
    "bytes": Refusal(
        503, "the server holds too many bytes, and this request is among the largest and slowest"
    ),
}


@dataclass(frozen=True)
class Limits:
    """The limits of each worker."""

    connections: int = 1000
    buffered_bytes: int = 64 << 20  # room for three of the largest reviews
    seconds: Mapping[ConnectionStage, float] = field(default_factory=SECONDS.copy)


class Application(Protocol):
    """What a listener serves. Every method is called on the event loop."""

    def refusal_of_posts(self, certificate: Certificate | None) -> Refusal | None:
        """Says why a client with this certificate may not POST, if so."""

    def respond(self, request: HttpRequest) -> HttpResponse | asyncio.Future[HttpResponse]: ...

    def refused(self, refusal: Refusal) -> None: ...

    def dropped(self, limit: Limit) -> None:
        """A connection has been ended for the sake of this limit."""


class HttpListener:
    """Serves one socket, from the running event loop, until `stop`."""

    def __init__(
        self, listening: socket.socket, tls: ssl.SSLContext, app: Application, limits: Limits
    ) -> None:
        self.app = app
        self.loop = asyncio.get_running_loop()
        self.connections: set[Connection] = set()
        self.buffered_bytes = 0
        self.is_draining = False  # Every reply then ends its connection.
        self._turn: list[Connection] = []  # those that have received bytes in this turn of the loop
        self._listening = listening
        self._tls = tls
        self._limits = limits
        listening.setblocking(False)
        listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Accepted sockets inherit this.
        self.loop.add_reader(listening.fileno(), self._accept)
        self._end_the_overdue()

    @property
    def is_busy(self) -> bool:
        """Whether any request has begun and is not yet answered."""
        return any(
            each.stage in (ConnectionStage.HEAD, ConnectionStage.BODY, ConnectionStage.REPLY)
            for each in self.connections
        )

    def stop_accepting(self) -> None:
        self.loop.remove_reader(self._listening.fileno())

    def stop(self) -> None:
        self.stop_accepting()
        self._timer.cancel()
        for each in list(self.connections):
            each.close()

    def attend(self, connection: "Connection") -> None:
        """Has a connection go on once this turn of the loop has read from all the others too."""
        if not self._turn:
            self.loop.call_soon(self._end_turn)
        self._turn.append(connection)

    def _end_turn(self) -> None:
        """Works out all the replies before it sends any.

        A system call leaves the processor's caches and branch history cold, and a review that follows one
        takes twice as long as one that follows another review.
        """
        turn, self._turn = self._turn, []
        for step in (Connection.prepare, Connection.advance):
            for each in turn:
                try:
                    step(each)
                except Exception as error:  # The rest of the turn would otherwise never get their replies.
                    _internal_error(error)
                    each.close()

    def charge(self, change: int) -> None:
        """Counts a change in what a connection holds. Over the budget, the most byte-seconds go first."""
        self.buffered_bytes += change
        while change > 0 and self.buffered_bytes > self._limits.buffered_bytes:
            now = monotonic()
            self._drop(
                max(self.connections, key=lambda each: (each.held * (now - each.since), each.held)), "bytes"
            )

    def _accept(self) -> None:
        """Takes one connection, and leaves the next to another turn or another worker."""
        with contextlib.suppress(OSError):  # Another worker was first, or the client has gone.
            plain, _ = self._listening.accept()
            with plain:
                plain.setblocking(False)
                tls = self._tls.wrap_socket(plain, server_side=True, do_handshake_on_connect=False)
            if len(self.connections) >= self._limits.connections:
                self._drop(self._least_useful(), "connections")
            self.connections.add(Connection(self, tls))

    def _least_useful(self) -> "Connection":
        """Returns the connection to close for a new one. One that is kept alive between requests goes last.

        Such a connection may be the API server's, and to close it just as a review is sent fails that call.
        """
        now = monotonic()
        unproven = [each for each in self.connections if not (each.has_answered and each.stage is IDLE)]
        # If nearly all are kept alive, the few others are likely new ones that are about to send a review.
        choice = unproven if 2 * len(unproven) >= len(self.connections) else self.connections
        return max(choice, key=lambda each: self._time_used(each, now))

    def _time_used(self, connection: "Connection", now: float) -> float:
        """Returns the share of its stage's time limit that a connection has used."""
        return (now - connection.since) / self._limits.seconds[connection.stage]

    def _end_the_overdue(self) -> None:
        now = monotonic()
        for each in [each for each in self.connections if self._time_used(each, now) > 1]:
            self._drop(each, "time")
        self._timer = self.loop.call_later(min(self._limits.seconds.values()) / 5, self._end_the_overdue)

    def _drop(self, connection: "Connection", limit: Limit) -> None:
        is_usual_end = limit == "time" and connection.stage in (IDLE, ConnectionStage.CLOSING)
        if not is_usual_end:
            self.app.dropped(limit)
        if connection.stage in (ConnectionStage.HEAD, ConnectionStage.BODY) and limit in _REFUSALS:
            connection.refuse(_REFUSALS[limit])
        else:
            connection.close()


class Connection:
    """Reads only while it has nothing to answer, so a client that sends ahead waits."""

    def __init__(self, listener: HttpListener, tls: ssl.SSLSocket) -> None:
        self.stage = ConnectionStage.HANDSHAKE
        self.since = monotonic()  # when it came to that stage
        self.has_answered = False
        self.held = 0  # the bytes that the listener has been charged
        self._listener = listener
        self._stream = TlsStream(listener.loop, tls, self)
        self._reader: RequestReader | None = None  # There is one only while requests are taken.
        self._pending: asyncio.Future[HttpResponse] | None = None

    def connected(self, certificate: Certificate | None) -> None:
        self._reader = RequestReader(self._listener.app.refusal_of_posts(certificate))
        self.stage, self.since = IDLE, monotonic()

    def received(self, data: memoryview) -> None:
        assert self._reader
        self._reader.feed(data)
        self._listener.attend(self)

    def flushed(self) -> None:
        self.advance()

    def closed(self) -> None:
        self._stop_reading()
        self._listener.connections.discard(self)
        self._hold(0)

    def close(self) -> None:
        self._stream.close()

    def refuse(self, refusal: Refusal) -> None:
        """Gives up the request that is being read."""
        self._send_refusal(refusal)
        self.advance()

    def prepare(self) -> None:
        """Puts the reply to the next request in that request's place, or starts waiting for that reply."""
        if not (reader := self._reader) or not reader.waiting or self._pending:
            return
        if type(request := reader.waiting[0]) is not HttpRequest:
            return
        reader.waiting.popleft()
        try:
            response = self._listener.app.respond(request)
        except Exception as error:
            response = _internal_error(error)
        if isinstance(response, HttpResponse):
            self._put_reply(response, request)
        else:
            self._pending = response
            self._stream.pause()
            response.add_done_callback(partial(self._responded, request))

    def advance(self) -> None:
        """Answers the requests that wait, as far as that needs no waiting, and moves to the next stage."""
        stream, has_answered = self._stream, False
        while (reader := self._reader) and reader.waiting and not (self._pending or stream.unsent):
            item, has_answered = reader.waiting[0], True
            if isinstance(item, bytes):
                reader.waiting.popleft()
                stream.write(item)
            elif isinstance(item, HttpRequest):
                self.prepare()
            elif isinstance(item, Refusal):
                self._send_refusal(item)
            else:
                self._stop_reading()
        if not stream.is_open:
            return
        if self._pending or stream.unsent:
            stage, held = _REPLY, len(stream.unsent.obj) + _bytes_in(reader)  # type: ignore[arg-type]
        elif reader:
            stage, held = reader.stage, reader.size
            if self.stage is _REPLY:
                stream.resume()
        else:
            stage, held = ConnectionStage.CLOSING, 0
            if self.stage is not stage:  # Another connection's bytes may have ended it earlier in this turn.
                stream.finish()
        if has_answered or stage is not self.stage:
            self.stage, self.since = stage, monotonic()
            self.has_answered |= has_answered
        if held != self.held:
            self._hold(held)

    def _responded(self, request: HttpRequest, done: asyncio.Future[HttpResponse]) -> None:
        if self._stream.is_open:
            self._pending, error = None, done.exception()
            self._put_reply(_internal_error(error) if error else done.result(), request)
            self.advance()

    def _put_reply(self, response: HttpResponse, request: HttpRequest) -> None:
        assert self._reader
        if is_last := request.is_last or self._listener.is_draining:
            self._reader.waiting.appendleft(None)
        self._reader.waiting.appendleft(response.encode(is_last, request.method != b"HEAD"))

    def _send_refusal(self, refusal: Refusal) -> None:
        self._listener.app.refused(refusal)
        self._stop_reading()
        self._stream.write(HttpResponse.text(refusal.status, refusal.cause).encode(is_last=True))

    def _stop_reading(self) -> None:
        if self._reader:
            self._reader.close()
            self._reader = None

    def _hold(self, size: int) -> None:
        change, self.held = size - self.held, size
        self._listener.charge(change)


def _bytes_in(reader: RequestReader | None) -> int:
    if reader is None:
        return 0
    return reader.size + sum(len(each.body) for each in reader.waiting if isinstance(each, HttpRequest))


def _internal_error(error: BaseException) -> HttpResponse:
    # The error's message is left out, as it could quote the request.
    log.error("internal error while answering a request", extra={"fields": {"error": type(error).__name__}})
    return HttpResponse.text(500, "podshaper hit an internal error; see its log")
