"""Checks that the API server can trust podshaper's certificate, by its CA, names and dates."""

import base64
import socket
import ssl
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import urlsplit

from webhook.cluster import Forbidden
from webhook.cluster.install import Install
from webhook.doctor.results import CheckResult, broken, logs_of, ok, unchecked, warning
from webhook.formats import contract
from webhook.kube import paths
from webhook.tls.inspect import is_issued_by, names_of, read_certificates

Address = tuple[str, int]  # a host and a port

_BUNDLE = "caBundle"
_CERTIFICATE = "certificate"
_DIAL_SECONDS = 5
# podshaper and cert-manager both renew with a third of the lifetime left, so this much is overdue.
_OVERDUE_SHARE = 1 / 6
_DATE_ERRORS = (9, 10)  # OpenSSL's codes for "not yet valid" and "has expired"


@dataclass(frozen=True)
class _ServedChain:
    """The chain that podshaper serves, where it was found, and whether the caBundle trusts it."""

    source: str
    chain: bytes
    is_trusted: bool


def check_trust(
    install: Install, address: Address | None, now: datetime, *, is_answering: bool
) -> Iterator[CheckResult]:
    """Yields the results for the caBundle and for the certificate.

    The certificate is fetched from `address` if there is one, and otherwise read from its Secret.
    `is_answering` says that the probe was answered, so a certificate that cannot be found is no fault.
    """
    if not install.webhook:
        yield unchecked(_BUNDLE, "the configuration that holds it is hidden")
        return
    bundle = base64.b64decode(install.client_config.get("caBundle", ""))
    served = _dial(address, bundle, is_answering) if address else _read_secret(install, bundle, is_answering)
    reinject = (
        "a running replica injects it within seconds, as does cert-manager: check that one runs, and that "
        "nothing that applies manifests sets caBundle; with your own files, set it to their CA"
    )
    if not read_certificates(bundle):
        if is_answering:
            yield ok(_BUNDLE, "none: the API server trusts the certificate by its own roots")
        else:
            yield broken(_BUNDLE, "it holds no certificate" if bundle else "it is empty", reinject)
    elif isinstance(served, CheckResult):
        yield ok(_BUNDLE, "present, but not compared with a certificate")
    elif served.is_trusted:
        yield ok(_BUNDLE, f"it trusts the certificate {served.source}")
    else:
        yield broken(_BUNDLE, f"wrong CA: it did not sign the certificate {served.source}", reinject)
    yield served if isinstance(served, CheckResult) else _check_names_and_dates(install, served, bundle, now)


def _dial(address: Address, bundle: bytes, is_answering: bool) -> _ServedChain | CheckResult:
    """Returns the chain that is served at an address, or a result that says why it cannot be fetched."""
    where = f"{address[0]}:{address[1]}"
    try:
        chain = _handshake(address, None)
        is_trusted = bool(read_certificates(bundle)) and _verifies(address, bundle)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        if is_answering:  # From here, the name may mean something else or be unreachable.
            return unchecked(_CERTIFICATE, f"the API server reaches {where}, but we do not: {cause}")
        fault = "nothing listens" if isinstance(error, ConnectionRefusedError) else "no TLS connection"
        fix = "start `podshaper serve` there, or point the Service at where it runs"
        return broken("replicas", f"{fault} at {where} ({cause})", fix)
    return _ServedChain(f"served at {where}", chain, is_trusted)


def _verifies(address: Address, bundle: bytes) -> bool:
    """Says whether the bundle trusts the certificate at an address, whatever its dates."""
    try:
        _handshake(address, bundle)
    except ssl.SSLCertVerificationError as error:
        return error.verify_code in _DATE_ERRORS  # Bad dates are reported by a check of their own.
    return True


def _handshake(address: Address, bundle: bytes | None) -> bytes:
    """Returns the peer's certificate, verified if a bundle is given. It sends no request."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    if bundle is None:
        context.verify_mode = ssl.CERT_NONE
    else:
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # As in Go, any certificate may be a root.
        context.load_verify_locations(cadata=bundle.decode("ascii", "ignore"))
    with socket.create_connection(address, _DIAL_SECONDS) as plain, context.wrap_socket(plain) as secure:
        return ssl.DER_cert_to_PEM_cert(secure.getpeercert(binary_form=True) or b"").encode()


def _read_secret(install: Install, bundle: bytes, is_answering: bool) -> _ServedChain | CheckResult:
    """Returns the chain in the install's Secret, or a result that says why it cannot be used."""
    volumes = install.pod_spec.get("volumes", ())
    mounted = (each["secret"]["secretName"] for each in volumes if "secret" in each)
    in_use = install.flag("--cert-secret") or next(mounted, None)
    name = in_use or contract.CERTIFICATE_SECRET
    try:
        secret = install.read(paths.SECRETS, name)
    except Forbidden:
        return unchecked(_CERTIFICATE, f"you may not read the Secret {name}")
    chain = base64.b64decode((secret or {}).get("data", {}).get("tls.crt") or "")
    if not (certificates := read_certificates(chain)):
        text = f"the Secret {name} {'holds no certificate' if secret else 'does not exist'}"
        if is_answering:
            return unchecked(_CERTIFICATE, text)
        fix = f"a replica or cert-manager fills it on starting; read {logs_of(install)}"
        return broken(_CERTIFICATE, text, fix)
    roots = read_certificates(bundle)
    is_trusted = False
    for certificate, issuer in zip(certificates, [*certificates[1:], None], strict=True):
        is_trusted = any(certificate == root or is_issued_by(certificate, root) for root in roots)
        if is_trusted or not (issuer and is_issued_by(certificate, issuer)):
            break
    if is_answering and not is_trusted and not in_use:
        # The Secret is left over from another way of getting certificates.
        return unchecked(_CERTIFICATE, f"the Secret {name} is not the one served")
    return _ServedChain(f"in the Secret {name}", chain, is_trusted)


def _check_names_and_dates(
    install: Install, served: _ServedChain, bundle: bytes, now: datetime
) -> CheckResult:
    """Checks that the certificate names the host that the API server calls, and is in date."""
    renew = f"renew it; if podshaper keeps its own, {logs_of(install)} says why it has not"
    if not (chain := read_certificates(served.chain)):
        return broken(_CERTIFICATE, f"the one {served.source} cannot be read", renew)
    url = install.client_config.get("url")
    host = str(urlsplit(url).hostname) if url else f"{install.service}.{install.namespace}.svc"
    names = {name.lower() for name in names_of(chain[0])}
    if not names & {host, f"*.{host.partition('.')[2]}"}:
        fix = "issue one for that name; podshaper's own follow its --service and --namespace"
        return broken(_CERTIFICATE, f"it does not name {host}", fix, f"it names: {', '.join(sorted(names))}")
    issuers = [
        root.not_valid_after_utc for root in read_certificates(bundle) if is_issued_by(chain[-1], root)
    ]
    if issuers and max(issuers) <= now:
        return broken(_CERTIFICATE, f"its CA expired on {_date(max(issuers))}", renew)
    start, end = chain[0].not_valid_before_utc, chain[0].not_valid_after_utc
    if now < start:
        return broken(_CERTIFICATE, f"it is not valid until {_date(start)}", "check the clocks")
    if now >= end:
        return broken(_CERTIFICATE, f"it expired on {_date(end)}", renew)
    if end - now < (end - start) * _OVERDUE_SHARE:
        return warning(_CERTIFICATE, f"it expires on {_date(end)}", renew)
    return ok(_CERTIFICATE, f"it names {host} and is valid until {_date(end)}")


def _date(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M} UTC"
