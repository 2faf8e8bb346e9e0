"""Tells whether the controller is alive, from the renewals of its Lease.

The time in a Lease is by its holder's clock, which may be far from ours. So, as in client-go, a renewal
counts from the moment that we see it.
"""

import time
from collections.abc import Callable
from datetime import UTC, datetime

from webhook.kube.objects import Lease, LeaseSpec

_POLL_SECONDS = 0.25
_LONGEST_WAIT = 15


class Heartbeat:
    """The Lease's holder. One thread shows it each version of the Lease, and any may read it."""

    def __init__(self) -> None:
        self._seen: LeaseSpec | None = None
        self._lead = "", 0.0  # the holder, and until when on the monotonic clock

    @property
    def leader(self) -> str | None:
        """The identity of the replica that holds the Lease now, if one does."""
        holder, until = self._lead
        return holder if holder and time.monotonic() < until else None

    def observe(self, lease: Lease | None) -> None:
        """Takes in the Lease as it is now. The first one counts only if our own clock finds it fresh."""
        lease = lease or Lease()
        if lease.spec == self._seen:
            return
        is_first, self._seen = self._seen is None, lease.spec
        left = lease.seconds_left(datetime.now(UTC)) if is_first else lease.spec.lease_duration_seconds
        self._lead = lease.spec.holder_identity, time.monotonic() + left


def await_leader(read: Callable[[], Lease]) -> str | None:
    """Returns the live leader for a command, which has no watch.

    If the Lease is held and does not look fresh, this waits for up to half of its duration to see it renewed.
    """
    heartbeat, started = Heartbeat(), time.monotonic()
    while True:
        heartbeat.observe(lease := read())
        patience = min(lease.spec.lease_duration_seconds / 2, _LONGEST_WAIT)
        if heartbeat.leader or not lease.spec.holder_identity or time.monotonic() - started > patience:
            return heartbeat.leader
        time.sleep(_POLL_SECONDS)
