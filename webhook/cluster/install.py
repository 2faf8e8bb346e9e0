"""Finds podshaper's install in a cluster, and reads and writes the objects that belong to it."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import msgspec
from msgspec.structs import replace

from webhook.cluster import ApiError, Forbidden
from webhook.cluster.client import Client
from webhook.cluster.digest import DigestEditor
from webhook.cluster.heartbeat import await_leader
from webhook.formats import contract
from webhook.formats.codec import FormatError
from webhook.formats.digest import Digest
from webhook.kube import paths
from webhook.kube.facts import Facts
from webhook.kube.objects import ConfigMap, Lease
from webhook.kube.pod import Json


@dataclass
class Install:
    """The namespace where podshaper runs, with what its webhook configuration says of it.

    The two processes are told their namespace by a flag. A command learns it from `find`.
    """

    client: Client
    namespace: str = contract.NAMESPACE
    configuration: str = contract.WEBHOOK_CONFIGURATION
    webhook: Json = field(default_factory=dict)  # the one that is called for new pods; empty if not known

    @classmethod
    def find(cls, client: Client, configuration: str = contract.WEBHOOK_CONFIGURATION) -> "Install":
        """Returns the install that a MutatingWebhookConfiguration points at, or raises ApiError."""
        found = client.get(paths.MUTATING_WEBHOOKS.path(name=configuration))
        webhooks = found.get("webhooks", [])
        webhook: Json = next(filter(takes_new_pods, webhooks), {})
        # A configuration that no longer covers pods still says where podshaper runs.
        service = (webhook or next(iter(webhooks), {})).get("clientConfig", {}).get("service", {})
        return cls(client, service.get("namespace", contract.NAMESPACE), configuration, webhook)

    @classmethod
    def find_or_assume(cls, client: Client) -> "Install":
        """Returns what `find` does or, where the API server refuses that, the default install."""
        with suppress(ApiError):
            return cls.find(client)
        return cls(client)

    @property
    def client_config(self) -> Json:
        return dict(self.webhook.get("clientConfig", {}))

    @property
    def service(self) -> str:
        return str(self.client_config.get("service", {}).get("name", contract.SERVICE))

    @property
    def port(self) -> int:
        return int(self.client_config.get("service", {}).get("port", 443))

    def read(self, resource: paths.Resource, name: str) -> Json | None:
        """Returns an object of podshaper's own namespace, or None if there is none of that name."""
        return self.client.get_or_none(resource.path(self.namespace, name))

    def config_map(self, name: str) -> ConfigMap | None:
        found = self.read(paths.CONFIG_MAPS, name)
        return None if found is None else msgspec.convert(found, ConfigMap)

    @cached_property
    def deployment(self) -> Json:
        """The webhook's Deployment, which is empty if hidden or if podshaper runs outside the cluster."""
        try:
            return self.read(paths.DEPLOYMENTS, self.service) or {}
        except Forbidden:
            return {}

    @property
    def pod_spec(self) -> Json:
        return dict(self.deployment["spec"]["template"]["spec"]) if self.deployment else {}

    def flag(self, name: str) -> str | None:
        """Returns the value that the Deployment's arguments give to a flag of `podshaper serve`."""
        for container in self.pod_spec.get("containers", ()):
            words = [part for word in container.get("args", ()) for part in word.split("=", 1)]
            for word, value in pairwise(words):
                if word == name and "$(" not in value:
                    return str(value)
        return None

    def read_digest(self) -> Digest | None:
        """Returns the stored digest with the whole history, if there is one. It raises FormatError."""
        return DigestEditor(self.client, self.namespace).read()

    def live_leader(self) -> str | None:
        """Returns the identity of the controller replica that holds the Lease now, if one does.

        It takes a few seconds if the controller has died, or if its clock differs from ours.
        """
        return await_leader(self._lease)

    def _lease(self) -> Lease:
        try:
            return msgspec.convert(self.read(paths.LEASES, contract.LEASE) or {}, Lease)
        except msgspec.ValidationError:  # No controller has written this.
            return Lease()

    def add_digest_to(self, facts: Facts, notes: list[str]) -> Facts:
        """Returns the facts with what the controller has published. A failure is only added to `notes`."""
        try:
            digest = self.read_digest()
            if digest is None:
                return facts
            return replace(facts.with_digest(digest), controller_is_live=self.live_leader() == digest.leader)
        except (ApiError, FormatError) as error:
            notes.append(f"OOM history and nodes are not taken into account: {error}")
            return facts


def takes_new_pods(webhook: Json) -> bool:
    """Says whether a webhook's rules have it called when a pod is created."""
    return any(
        {"CREATE", "*"} & {*rule["operations"]}
        and {"", "*"} & {*rule["apiGroups"]}
        and {"pods", "pods/*", "*", "*/*"} & {*rule["resources"]}
        for rule in webhook.get("rules", ())
    )
