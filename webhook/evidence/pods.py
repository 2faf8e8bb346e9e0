"""Asks a pod's own HTTP server for JSON.

That is a tenant's program, so we ask only the pod's own address, follow no redirect, and give each poll one
budget. Few polls may be large at once, since their budgets add up to more memory than the controller has.
"""

import http.client
import io
import ipaddress
import socket
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from http import HTTPStatus
from typing import Any, NamedTuple, Self, TypeVar

import msgspec

from webhook.budget import (
    LARGE_POLLS,
    POLL_BYTES,
    POLL_HEADER_BYTES,
    POLL_READS,
    POLL_VALUES,
    SMALL_POLL_BYTES,
    SMALL_POLL_VALUES,
    count_values,
)
from webhook.cluster.client import describe_error
from webhook.evidence import EvidenceError, EvidenceRefused, NotFoundThere
from webhook.kube.live import LivePod

T = TypeVar("T")

POLL_SECONDS = 10  # for all of one poll's requests


class PodAddress(NamedTuple):
    host: str
    port: int


def address_of(pod: LivePod, port_name: str, default_port: int) -> PodAddress | None:
    """Returns where a running pod serves its named port, if it is safe to ask there."""
    # A pod on the host's network has its node's address, where its owner could pick any port for us.
    if pod.status.phase != "Running" or pod.spec.host_network or not _is_pods_own(pod.status.pod_ip):
        return None
    ports = (port.container_port for each in pod.containers for port in each.ports if port.name == port_name)
    return PodAddress(pod.status.pod_ip, next(ports, default_port))


def _is_pods_own(address: str) -> bool:
    """Says whether a pod can have this address. A cloud's metadata service has a link-local one."""
    try:
        parsed = ipaddress.ip_address(address)
    except ValueError:
        return False
    parsed = getattr(parsed, "ipv4_mapped", None) or parsed
    return not (parsed.is_link_local or parsed.is_multicast or parsed.is_unspecified)


class _LargePolls:
    """The turns at being a large poll. An owner has one at most, so it cannot keep the others waiting."""

    def __init__(self) -> None:
        self._owners: set[str] = set()
        self._changed = threading.Condition()

    @contextmanager
    def turn(self, owner: str, seconds: float) -> Iterator[None]:
        owners = self._owners
        with self._changed:
            if not self._changed.wait_for(lambda: owner not in owners and len(owners) < LARGE_POLLS, seconds):
                raise EvidenceError("its answer is large, and other large ones were being read")
            owners.add(owner)
        try:
            yield
        finally:
            with self._changed:
                owners.remove(owner)
                self._changed.notify_all()


_LARGE_POLLS = _LargePolls()


class _BoundedLines(io.BufferedReader):
    """Bounds what `http.client` reads by the line. Of headers alone it would hold 6 MiB, several times."""

    _left = POLL_HEADER_BYTES

    def readline(self, size: int | None = -1, /) -> bytes:
        line = super().readline(size)
        self._left -= len(line)
        if self._left < 0:
            raise EvidenceError(f"it answered with over {POLL_HEADER_BYTES >> 10} KiB of headers")
        return line


class _Response(http.client.HTTPResponse):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.fp = _BoundedLines(self.fp.detach())


class PodPoll:
    """The requests of one poll, with what is left of its budget. Its answers are used inside `with`."""

    def __init__(
        self, owner: str, address: PodAddress, prefix: str = "", tls: ssl.SSLContext | None = None
    ) -> None:
        """`owner` is the pod's namespace, or an agent's node. `prefix` starts the path of every request."""
        self._owner, self._address, self._prefix, self._tls = owner, address, prefix, tls
        self._deadline = time.monotonic() + POLL_SECONDS
        self._bytes, self._values, self._reads = POLL_BYTES, POLL_VALUES, POLL_READS
        self._is_large, self._held = False, ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def get(self, route: str, decoder: msgspec.json.Decoder[T], question: bytes | None = None) -> T:
        """Returns a route's answer. With a `question`, the request is a POST."""
        try:
            body = self._fetch(self._prefix + route, question)
            self._values -= count_values(body, self._values)
            if self._values < 0:
                raise EvidenceError(f"it answered with over {POLL_VALUES:,} values")
            self._wait_if_large()
            return decoder.decode(body)
        except (OSError, http.client.HTTPException, ValueError, RecursionError) as error:
            is_late = time.monotonic() >= self._deadline
            cause = f"it took over {POLL_SECONDS} s" if is_late else describe_error(error)[:200]
        raise EvidenceError(cause)

    def _fetch(self, path: str, question: bytes | None) -> bytearray:
        host, port = self._address
        seconds = max(0.01, self._deadline - time.monotonic())
        with closing(http.client.HTTPConnection(host, port, timeout=seconds)) as connection:
            connection.response_class = _Response
            connection.connect()
            if self._tls:
                connection.sock = self._tls.wrap_socket(connection.sock)
            # A socket's time-out starts again with each byte, so only this ends an answer that trickles.
            watchdog = threading.Timer(self._deadline - time.monotonic(), _shut, [connection.sock])
            watchdog.start()
            try:
                connection.request(
                    "POST" if question else "GET", path, question, {"Accept": "application/json"}
                )
                with connection.getresponse() as response:
                    if response.status != HTTPStatus.OK:
                        error = NotFoundThere if response.status == HTTPStatus.NOT_FOUND else EvidenceRefused
                        raise error(f"it answered {response.status}")
                    return self._read(response)
            finally:
                watchdog.cancel()

    def _read(self, response: http.client.HTTPResponse) -> bytearray:
        body = bytearray()
        while piece := response.read1(1 << 16):
            self._bytes, self._reads = self._bytes - len(piece), self._reads - 1
            if self._bytes < 0:
                raise EvidenceError(f"it answered with over {POLL_BYTES >> 20} MiB")
            if self._reads < 0:
                raise EvidenceError(f"it answered in over {POLL_READS:,} pieces")
            self._wait_if_large()
            body += piece
        return body

    def _wait_if_large(self) -> None:
        is_large = (
            POLL_BYTES - self._bytes > SMALL_POLL_BYTES or POLL_VALUES - self._values > SMALL_POLL_VALUES
        )
        if is_large and not self._is_large:
            self._held.enter_context(_LARGE_POLLS.turn(self._owner, self._deadline - time.monotonic()))
            self._is_large = True


def _shut(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
