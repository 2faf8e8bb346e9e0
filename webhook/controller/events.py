"""Records Kubernetes Events, which tell a workload's owner what podshaper has done."""

import logging
import secrets
from datetime import UTC, datetime
from functools import partial
from http import HTTPStatus

from webhook.cluster import ApiError
from webhook.cluster.client import Client
from webhook.controller.writes import WriteQueue
from webhook.kube import paths
from webhook.kube.names import printable
from webhook.kube.owners import INDIRECT_OWNERS, reference
from webhook.kube.paths import Key
from webhook.kube.pod import Json

log = logging.getLogger(__name__)

LONGEST_MESSAGE = 1000


class Events:
    """Logs each Event at once, and sends it through the write queue so that it holds up no duty."""

    def __init__(self, client: Client, writes: WriteQueue) -> None:
        self._client = client
        self._writes = writes
        writes.report_refusal = self._report_refusal

    def warn(self, about: Json, reason: str, message: str, name: str = "") -> None:
        """Records a warning. Of several with the same `name`, the cluster keeps only the first."""
        log.warning(message, extra={"fields": {"reason": reason, "object": about}})
        self._record("Warning", about, reason, message, name)

    def inform(self, about: Json, reason: str, message: str) -> None:
        """Records an Event about something that has gone as it should."""
        log.info(message, extra={"fields": {"reason": reason, "object": about}})
        self._record("Normal", about, reason, message, "")

    def _report_refusal(self, resource: paths.Resource, key: Key, cause: str) -> None:
        text = f"podshaper cannot write {resource.kind} {key.name}, and will seldom try again: {cause}"
        self.warn(reference(resource, *key), "WriteRefused", printable(text[:LONGEST_MESSAGE]))

    def _record(self, kind: str, about: Json, reason: str, message: str, name: str) -> None:
        # Every attempt uses this name, so that a lost reply does not lead to a second Event.
        name = f"podshaper-{name or secrets.token_hex(8)}"
        send = partial(self._send, name, kind, about, reason, message)
        self._writes.send_once("event", about["namespace"], send)

    def _send(self, name: str, kind: str, about: Json, reason: str, message: str) -> bool:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        event = {
            "metadata": {"name": name},
            "involvedObject": self._with_uid(about),
            "type": kind,
            "reason": reason,
            "message": message,
            "source": {"component": "podshaper"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            self._client.create(paths.EVENTS.path(about["namespace"]), event)
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise
        return True

    def _with_uid(self, about: Json) -> Json:
        """Looks up the uid of a Deployment or CronJob, because `kubectl describe` finds Events by it."""
        for resource in INDIRECT_OWNERS.values():
            if "uid" not in about and about["kind"] == resource.kind:
                try:
                    found = self._client.get(resource.path(about["namespace"], about["name"]))
                    return about | {"uid": found["metadata"]["uid"]}
                except ApiError as error:
                    if error.status == HTTPStatus.TOO_MANY_REQUESTS:
                        raise
        return about
