"""Asks a pod's own HTTP server for JSON.

That is a tenant's program, so we ask only the pod's own address, follow no redirect, and give each poll one
budget.
"""

import http.client
import ipaddress
import socket
import ssl
import threading
import time
from contextlib import closing, suppress
from http import HTTPStatus
from typing import NamedTuple, TypeVar

import msgspec

from webhook.budget import POLL_BYTES, POLL_READS, POLL_VALUES, count_values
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


class PodPoll:
    """The requests of one poll, with what is left of its budget."""

    def __init__(self, address: PodAddress, prefix: str = "", tls: ssl.SSLContext | None = None) -> None:
        """`prefix` starts the path of every request."""
        self._address, self._prefix, self._tls = address, prefix, tls
        self._deadline = time.monotonic() + POLL_SECONDS
        self._bytes, self._values, self._reads = POLL_BYTES, POLL_VALUES, POLL_READS

    def get(self, route: str, decoder: msgspec.json.Decoder[T], question: bytes | None = None) -> T:
        """Returns a route's answer. With a `question`, the request is a POST."""
        try:
            body = self._fetch(self._prefix + route, question)
            self._values -= count_values(body, self._values)
            if self._values < 0:
                raise EvidenceError(f"it answered with over {POLL_VALUES:,} values")
            return decoder.decode(body)
        except (OSError, http.client.HTTPException, ValueError, RecursionError) as error:
            is_late = time.monotonic() >= self._deadline
            cause = f"it took over {POLL_SECONDS} s" if is_late else describe_error(error)[:200]
        raise EvidenceError(cause)

    def _fetch(self, path: str, question: bytes | None) -> bytearray:
        host, port = self._address
        seconds = max(0.01, self._deadline - time.monotonic())
        with closing(http.client.HTTPConnection(host, port, timeout=seconds)) as connection:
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
            body += piece
        return body


def _shut(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
