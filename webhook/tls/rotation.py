"""Works out what the certificate Secret should hold next.

It does no I/O and is given the time, so every replica comes to the same answer.

A CA is replaced in three steps, an overlap apart, so that the API server trusts what is served at
every moment: trust the new CA beside the old, serve a certificate from the new, stop trusting the old.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from cryptography import x509

from webhook.tls.certificates import KeyPair, issue, make_authority
from webhook.tls.inspect import is_issued_by, names_of, read_certificates, read_pair, to_pem

_LONGEST_OVERLAP = timedelta(minutes=5)
_MOST_TRUSTED = 4
_LONG_AGO = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True)
class Lifetimes:
    """How long a serving certificate and a CA last. Each is renewed when a third is left."""

    leaf: timedelta
    authority: timedelta

    @property
    def overlap(self) -> timedelta:
        """How long each step of replacing a CA is given to reach every replica and API server."""
        return min(_LONGEST_OVERLAP, self.authority / 10)


@dataclass(frozen=True)
class Keyring:
    """The content of the certificate Secret, with the time of the last step of rotation."""

    trusted: tuple[x509.Certificate, ...] = ()  # the caBundle, newest first
    authority: KeyPair | None = None  # The newest CA. Older ones sign no more, so their keys go.
    leaf: KeyPair | None = None
    stepped_at: datetime = _LONG_AGO

    @classmethod
    def read(cls, data: Mapping[str, bytes]) -> "Keyring":
        """Returns whatever is usable in a Secret's data, and leaves the rest empty."""
        try:
            stepped_at = datetime.fromisoformat(data["stepped-at"].decode()).astimezone(UTC)
        except (KeyError, ValueError, OverflowError):
            stepped_at = _LONG_AGO
        return cls(
            tuple(read_certificates(data.get("ca.crt", b""))),
            read_pair(data.get("ca.crt", b""), data.get("ca.key", b"")),
            read_pair(data.get("tls.crt", b""), data.get("tls.key", b"")),
            stepped_at,
        )

    def write(self) -> dict[str, bytes]:
        """Returns the Secret's data. The keyring must have both a CA and a serving certificate."""
        assert self.authority
        assert self.leaf
        return {
            "ca.crt": self.bundle,
            "ca.key": self.authority.key_pem,
            "tls.crt": self.leaf.certificate_pem,
            "tls.key": self.leaf.key_pem,
            "stepped-at": self.stepped_at.isoformat().encode(),
        }

    @property
    def bundle(self) -> bytes:
        return b"".join(map(to_pem, self.trusted))

    def can_serve(self, hosts: Sequence[str], now: datetime) -> bool:
        """Says whether the serving certificate is trusted, is in date and names all the hosts."""
        if self.leaf is None:
            return False
        leaf = self.leaf.certificate
        issuers = [each for each in self.trusted if is_issued_by(leaf, each)]
        in_date = all(
            each.not_valid_before_utc <= now < each.not_valid_after_utc for each in (leaf, *issuers)
        )
        return bool(issuers) and in_date and names_of(leaf) >= set(hosts)

    def bridged_by(self, serving: "Keyring") -> "Keyring":
        """Takes over what a replica still serves, so that a lost Secret costs a rotation and no outage."""
        trusted = tuple(dict.fromkeys((*self.trusted, *serving.trusted)))
        return replace(self, trusted=trusted, leaf=serving.leaf)


def advance(
    ring: Keyring, hosts: Sequence[str], now: datetime, lifetimes: Lifetimes, *, is_injected: bool
) -> tuple[Keyring, str]:
    """Returns the next keyring and the name of the step that was taken, which is empty if none was.

    `is_injected` says that the API server already has `ring.bundle`.
    """
    authority, leaf = ring.authority, ring.leaf

    def with_new_leaf(ring: Keyring) -> Keyring:
        assert ring.authority
        return replace(ring, leaf=issue(ring.authority, hosts, now, lifetimes.leaf), stepped_at=now)

    if authority is None or not _is_fresh(authority.certificate, now, lifetimes.authority):
        authority = make_authority(now, lifetimes.authority)
        kept = [each for each in ring.trusted if each.not_valid_after_utc > now]
        kept.sort(key=lambda each: not (leaf and is_issued_by(leaf.certificate, each)))
        ring = Keyring((authority.certificate, *kept)[:_MOST_TRUSTED], authority, leaf, now)
        return ring if ring.can_serve(hosts, now) else with_new_leaf(ring), "new CA trusted"
    if leaf is None or not ring.can_serve(hosts, now):
        return with_new_leaf(ring), "certificate issued"

    has_settled = is_injected and now - ring.stepped_at >= lifetimes.overlap
    if not is_issued_by(leaf.certificate, authority.certificate):
        return (with_new_leaf(ring), "certificate issued by the new CA") if has_settled else (ring, "")
    if len(ring.trusted) > 1 and has_settled:
        return replace(ring, trusted=(authority.certificate,), stepped_at=now), "old CA dropped"
    can_extend = leaf.certificate.not_valid_after_utc < authority.certificate.not_valid_after_utc
    if can_extend and not _is_fresh(leaf.certificate, now, lifetimes.leaf):
        return replace(with_new_leaf(ring), stepped_at=ring.stepped_at), "certificate renewed"
    return ring, ""


def _is_fresh(certificate: x509.Certificate, now: datetime, lifetime: timedelta) -> bool:
    """Says whether a certificate is valid and has more than a third of `lifetime` left."""
    return certificate.not_valid_before_utc <= now < certificate.not_valid_after_utc - lifetime / 3
