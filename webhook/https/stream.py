"""Drives one TLS socket from the event loop, without ever blocking.

It stands where an asyncio transport would. Those read ahead into buffers of their own, which no budget can
see and which a connection keeps for life. A stream reads one record in each turn of the loop and leaves the
rest with the kernel, so an upload of any size takes turns with the reviews beside it.
"""

import contextlib
import socket
import ssl
from asyncio import AbstractEventLoop
from collections.abc import Callable
from typing import Any, Protocol

RECORD_BYTES = 16 * 1024  # No record holds more, so a read of this size leaves nothing behind in OpenSSL.

Certificate = dict[str, Any]
_NOTHING = memoryview(b"")
_RECORD = memoryview(bytearray(RECORD_BYTES))  # All streams read into this, as they share one thread.


class Receiver(Protocol):
    """Is told what happens to a stream."""

    def connected(self, certificate: Certificate | None) -> None:
        """The handshake is done. The client's certificate, if it has shown one, is verified."""

    def received(self, data: memoryview) -> None:
        """The data is valid only until this returns."""

    def flushed(self) -> None:
        """What `write` left unsent has gone."""

    def closed(self) -> None: ...


class TlsStream:
    """A socket that waits for one thing at a time: to read, to write, or for `resume`."""

    def __init__(self, loop: AbstractEventLoop, tls: ssl.SSLSocket, receiver: Receiver) -> None:
        """`tls` is a non-blocking socket whose handshake is still to come."""
        self.unsent = _NOTHING
        self.is_open = True
        self._loop = loop
        self._tls = tls
        self._descriptor = tls.fileno()
        self._receiver = receiver
        self._unwatch: Callable[[int], object] | None = None
        self._when_readable(self._shake_hands)

    def write(self, data: bytes) -> None:
        """Sends what the kernel takes, and keeps the rest in `unsent`, which must be empty beforehand."""
        if (sent := self._send(data)) < len(data):
            self.unsent = memoryview(data)[sent:]
            self._when_writable(self._flush)

    def pause(self) -> None:
        if self._unwatch:
            self._unwatch(self._descriptor)
            self._unwatch = None

    def resume(self) -> None:
        """Goes on reading, after `pause` or `flushed`."""
        self._when_readable(self._read)

    def finish(self) -> None:
        """Ends our side, and drops what still comes until the client closes its own.

        Closing with data unread would reset the connection, and the client would lose our last reply.
        """
        with contextlib.suppress(OSError):  # It sends our goodbye, and then complains of the client's.
            self._tls.unwrap()
        with contextlib.suppress(OSError):
            self._tls.shutdown(socket.SHUT_WR)  # From here on, the socket's bytes are not decrypted.
        self._when_readable(self._discard)

    def close(self) -> None:
        if self.is_open:
            self.is_open, self.unsent = False, _NOTHING
            self.pause()
            self._tls.close()
            self._receiver.closed()
            del self._receiver  # This breaks the cycle, so that nothing waits for the garbage collector.

    def _when_readable(self, callback: Callable[[], None]) -> None:
        self.pause()
        self._loop.add_reader(self._descriptor, callback)
        self._unwatch = self._loop.remove_reader

    def _when_writable(self, callback: Callable[[], None]) -> None:
        self.pause()
        self._loop.add_writer(self._descriptor, callback)
        self._unwatch = self._loop.remove_writer

    def _shake_hands(self) -> None:
        try:
            self._tls.do_handshake()
            certificate = self._tls.getpeercert()
        except ssl.SSLWantReadError:
            self._when_readable(self._shake_hands)
        except ssl.SSLWantWriteError:
            self._when_writable(self._shake_hands)
        except OSError:
            self.close()
        else:
            self.resume()
            self._receiver.connected(certificate)

    def _read(self) -> None:
        try:
            size: int = self._tls.read(RECORD_BYTES, _RECORD)  # type: ignore[assignment]
        except ssl.SSLWantReadError:
            return
        except OSError:
            size = 0
        if size:
            self._receiver.received(_RECORD[:size])
        else:
            self.close()

    def _send(self, data: bytes | memoryview) -> int:
        """Returns how many bytes need not be sent again."""
        try:
            return self._tls.write(data)
        except ssl.SSLWantWriteError:
            return 0
        except OSError:
            self.close()
            return len(data)

    def _flush(self) -> None:
        sent = self._send(self.unsent)
        self.unsent = self.unsent[sent:] or _NOTHING
        if self.is_open and not self.unsent:
            self.pause()
            self._receiver.flushed()

    def _discard(self) -> None:
        """Reads on to the end if that is near, since the loop reports a connection's reset only once."""
        try:
            if all(self._tls.recv_into(_RECORD) for _ in range(8)):
                return
        except BlockingIOError:
            return
        except OSError:
            pass
        self.close()
