"""Reads and writes a ConfigMap that the controller keeps in tenants' namespaces, where they may edit it."""

from webhook.controller.manager import DutyContext
from webhook.formats.codec import FormatError
from webhook.kube import paths
from webhook.kube.names import printable
from webhook.kube.owners import reference
from webhook.kube.pod import Json


class NamespaceStore:
    """The ConfigMaps of one name. Its requests can hang, so they belong on the write queue's workers."""

    def __init__(self, context: DutyContext, name: str, reason: str) -> None:
        """`reason` is that of the Event which says that one cannot be used."""
        self.refusals: dict[str, str] = {}  # by namespace
        self._context, self._name, self._reason = context, name, reason

    def read(self, namespace: str) -> Json:
        return self._context.install.client.get_or_none(paths.CONFIG_MAPS.path(namespace, self._name)) or {}

    def write(self, namespace: str, stored: Json, data: dict[str, str]) -> bool:
        """Writes `data` unless it is there already. It fails if `stored` is no longer the newest."""
        if data.items() <= stored.get("data", {}).items():
            return False
        metadata = {
            "name": self._name,
            "resourceVersion": stored.get("metadata", {}).get("resourceVersion", ""),
        }
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
        self._context.install.client.apply(paths.CONFIG_MAPS.path(namespace, self._name), body)
        return True

    def refuse_corrupt(self, namespace: str, error: FormatError) -> None:
        self.refuse(namespace, f"{str(error)[:200]}; it is left as it is; mend it, or delete it")

    def refuse(self, namespace: str, cause: str) -> None:
        """Announces a cause once. An empty one says that all is well again."""
        if cause and cause != self.refusals.get(namespace):
            about = reference(paths.CONFIG_MAPS, namespace, self._name)
            self._context.events.warn(about, self._reason, printable(cause))
        facts, refusals = self._context.facts(), self.refusals | {namespace: cause}
        self.refusals = {
            name: each for name, each in refusals.items() if each and facts.namespace(name).is_enabled
        }
