"""Elects one controller replica through a Lease, whose renewals the webhook also listens to."""

import logging
import secrets
import socket
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime

from webhook.cluster import ClusterError, Conflict, asked_delay
from webhook.cluster.client import Client
from webhook.formats import contract
from webhook.kube import paths
from webhook.kube.pod import Json

log = logging.getLogger(__name__)


class Election:
    """One replica's part in the election. It stands, and stays leader, only while `is_fit` holds."""

    def __init__(
        self,
        client: Client,
        namespace: str,
        duration: int,
        is_fit: Callable[[], bool],
        elected: Callable[[], None],
    ) -> None:
        """`duration` is the Lease's, in seconds. `elected` is called each time that this replica wins."""
        self.identity = f"{socket.gethostname()}-{secrets.token_hex(4)}"
        self.thread = threading.Thread(target=self._run, name="election", daemon=True)
        self._client = client
        self._collection = paths.LEASES.path(namespace)
        self._path = paths.LEASES.path(namespace, contract.LEASE)
        self._duration = duration
        self._is_fit = is_fit
        self._elected = elected
        self._leads_until = 0.0
        self._observed: tuple[object, float] = None, 0.0  # another's Lease, and since when it has been so
        self._error = ""
        self._stopping = threading.Event()

    @property
    def is_leader(self) -> bool:
        """Turns false well before another replica may take over, whatever becomes of our requests."""
        return time.monotonic() < self._leads_until

    def resign(self) -> None:
        """Leaves the election and frees the Lease, so that a successor need not wait for it to run out."""
        self._stopping.set()
        if self.thread.is_alive():
            self.thread.join(timeout=2)
        was_leader, self._leads_until = self.is_leader, 0
        if not was_leader:
            return
        try:
            lease = self._client.get(self._path)
            if lease["spec"].get("holderIdentity") == self.identity:
                self._client.replace(self._path, lease | {"spec": lease["spec"] | {"holderIdentity": ""}})
        except ClusterError as error:
            log.warning("cannot free the Lease", extra={"fields": {"error": str(error)}})

    def _run(self) -> None:
        while not self._stopping.wait(self._duration / 5 if self.is_leader else min(0.5, self._duration / 5)):
            try:
                self._stand()
                self._error = ""
            except ClusterError as error:
                if not isinstance(error, Conflict) and str(error) != self._error:
                    log.warning("cannot take or renew the Lease", extra={"fields": {"error": str(error)}})
                self._error = str(error)
                self._stopping.wait(asked_delay(error))

    def _stand(self) -> None:
        """Renews the Lease if it is ours, and takes it if it is free or has run out."""
        started = time.monotonic()
        lease = self._client.get_or_none(self._path)
        spec: Json = (lease or {}).get("spec", {})
        holder = spec.get("holderIdentity")
        if holder and holder != self.identity:
            self._leads_until = 0
            # The holder's clock may differ from ours, so we go by how long the Lease has stood still.
            if self._observed[0] != spec:
                self._observed = spec, time.monotonic()
            if started - self._observed[1] < spec.get("leaseDurationSeconds", self._duration):
                return
        if not self._is_fit():
            return
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = spec | {"holderIdentity": self.identity, "leaseDurationSeconds": self._duration}
        spec["renewTime"] = now
        if holder != self.identity:
            spec |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        if lease:
            self._client.replace(self._path, lease | {"spec": spec})
        else:
            self._client.create(self._collection, {"metadata": {"name": contract.LEASE}, "spec": spec})
        was_leader, self._leads_until = self.is_leader, started + self._duration * 2 / 3
        if not was_leader:
            log.info("leading", extra={"fields": {"identity": self.identity}})
            self._elected()
