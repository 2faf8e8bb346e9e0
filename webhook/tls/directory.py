"""Reads and fills a folder of `tls.crt` and `tls.key`, laid out like a mounted TLS Secret."""

import os
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from webhook.tls.certificates import issue, make_authority
from webhook.tls.identity import CertificateError

CERTIFICATE, KEY, AUTHORITY = "tls.crt", "tls.key", "ca.crt"

_LIFETIME = timedelta(days=3650)


def ensure_certificate(directory: Path, hosts: Sequence[str]) -> bool:
    """Makes a certificate and its CA if the folder has none, and says whether it did."""
    missing = [name for name in (CERTIFICATE, KEY) if not (directory / name).exists()]
    if len(missing) == 1:
        raise CertificateError(f"{directory / missing[0]} is missing; add it, or empty the folder")
    if not missing:
        return False
    now = datetime.now(UTC)
    authority = make_authority(now, _LIFETIME)
    pair = issue(authority, hosts, now, _LIFETIME)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        (directory / AUTHORITY).write_bytes(authority.certificate_pem)
        with open(directory / KEY, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(pair.key_pem)
        (directory / CERTIFICATE).write_bytes(pair.certificate_pem)
    except OSError as error:
        raise CertificateError(f"cannot write a certificate to {directory}: {error.strerror}") from None
    return True


def read_directory(directory: Path) -> tuple[bytes, bytes]:
    """Returns the folder's certificate and its key, both as PEM."""
    return read_file(directory / CERTIFICATE), read_file(directory / KEY)


def read_file(path: Path) -> bytes:
    """Returns a file's bytes. It raises CertificateError if the file is unreadable or empty."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise CertificateError(f"cannot read {path}: {error.strerror}") from None
    if not data:
        raise CertificateError(f"{path} is empty")
    return data
