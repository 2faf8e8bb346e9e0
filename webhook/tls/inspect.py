"""Reads certificates that someone else may have blanked or mangled, so bad input gives an empty result."""

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from webhook.tls.certificates import KeyPair


def read_certificates(pem: bytes) -> list[x509.Certificate]:
    """Returns the certificates in a PEM file, or none at all if any of them is unreadable."""
    try:
        return x509.load_pem_x509_certificates(pem)
    except (ValueError, x509.InvalidVersion):
        return []


def read_pair(certificates_pem: bytes, key_pem: bytes) -> KeyPair | None:
    """Returns an ECDSA key with the certificate that belongs to it, or None if there is no such pair."""
    try:
        key = serialization.load_pem_private_key(key_pem, password=None)
        if isinstance(key, ec.EllipticCurvePrivateKey):
            for certificate in read_certificates(certificates_pem):
                if certificate.public_key() == key.public_key():
                    return KeyPair(certificate, key)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        pass
    return None


def to_pem(certificate: x509.Certificate) -> bytes:
    return certificate.public_bytes(serialization.Encoding.PEM)


def names_of(certificate: x509.Certificate) -> set[str]:
    """Returns the DNS names and IP addresses that a certificate is valid for."""
    try:
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (x509.ExtensionNotFound, ValueError):
        return set()
    return {*names.get_values_for_type(x509.DNSName), *map(str, names.get_values_for_type(x509.IPAddress))}


def is_issued_by(certificate: x509.Certificate, issuer: x509.Certificate) -> bool:
    """Says whether `issuer` itself signed the certificate. Dates are not checked."""
    try:
        certificate.verify_directly_issued_by(issuer)
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
        return False
    return True
