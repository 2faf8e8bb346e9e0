"""The certificate that is being served, which can change while the server runs."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager

from webhook.tls.inspect import read_certificates


class CertificateError(Exception):
    """A certificate or key cannot be read, written or used. The message is meant for the operator."""


class Identity:
    """Lets a server change its certificate without listening anew.

    The server listens with `context`, which hands each handshake on to the context of the latest good pair.
    """

    def __init__(self, certificate: bytes, key: bytes, client_ca: bytes = b"") -> None:
        self.load(certificate, key, client_ca)
        self.context = self._current
        self.context.sni_callback = self._hand_on

    def load(self, certificate: bytes, key: bytes, client_ca: bytes = b"") -> None:
        """Serves this pair from now on or, if it is unusable, keeps the last and raises CertificateError."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        context.num_tickets = 0  # The API server never resumes a session.
        chain = read_certificates(certificate)
        if not chain:
            raise CertificateError("tls.crt holds no certificate")
        try:
            with _as_file(certificate) as certificate_path, _as_file(key) as key_path:
                context.load_cert_chain(certificate_path, key_path, password="")
        except OSError:  # OpenSSL tries to read a bad key again, so the error may be that a pipe cannot seek.
            raise CertificateError("tls.key is not the unencrypted key of tls.crt") from None
        if client_ca:
            if not read_certificates(client_ca):
                raise CertificateError("the client CA file holds no certificate")
            context.load_verify_locations(cadata=client_ca.decode("ascii", "ignore"))
            # Probes and scrapes bring no certificate, so it is each route that insists on one.
            context.verify_mode = ssl.CERT_OPTIONAL
        self._current = context
        self.expires = chain[0].not_valid_after_utc

    def _hand_on(
        self, connection: ssl.SSLObject | ssl.SSLSocket, _name: str | None, _context: object
    ) -> None:
        if self._current is not self.context:
            connection.context = self._current


def client_context(certificate: bytes, key: bytes) -> ssl.SSLContext:
    """Returns a context that shows this pair, and takes any server for the one at its address."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with _as_file(certificate) as certificate_path, _as_file(key) as key_path:
        context.load_cert_chain(certificate_path, key_path)
    return context


@contextmanager
def _as_file(pem: bytes) -> Iterator[str]:
    """Yields a path from which `pem` can be read once, as the ssl module reads only from files.

    It is a pipe's, so the key touches no disk, and a full one cannot keep a certificate from being loaded.
    """
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb"), os.fdopen(writing, "wb", buffering=0) as pipe:
        os.set_blocking(writing, False)
        if pipe.write(pem) < len(pem):
            raise CertificateError("tls.crt or tls.key is over 64 KiB")
        pipe.close()
        yield f"/dev/fd/{reading}"
