"""The settings that both processes take, and the first things that each does with them."""

import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from webhook.cluster import in_pod
from webhook.cluster.client import Client
from webhook.cluster.facts import FactsWatcher, WhileWanted
from webhook.formats.configmap import ConfigMapSettings
from webhook.formats.observed import JvmsConfigMap
from webhook.kube.objects import FactKind


class StartError(Exception):
    """The process cannot start as it is configured."""


@dataclass(frozen=True, kw_only=True)
class ProcessSettings:
    """Each field is the flag of the same name, which the command's `--help` describes."""

    policy: tuple[Path, ...]
    policy_configmap: str | None
    kubeconfig: Path | None
    namespace: str
    host: str
    log_level: str
    read_configmaps: bool = False
    agent_namespace: str | None = None

    def __post_init__(self) -> None:
        if self.policy and self.policy_configmap:
            raise StartError("give --policy or --policy-configmap, not both")

    def connect(self) -> Client | None:
        """Returns a client, or None outside a pod and without a kubeconfig. It sends no request yet."""
        return Client.connect(self.kubeconfig) if self.kubeconfig or in_pod() else None

    def watch_facts(self, client: Client, while_wanted: WhileWanted) -> FactsWatcher:
        """Returns a watcher, not yet started, of the facts that these settings ask for."""
        kinds: dict[type[FactKind[Any]], object]
        kinds = {ConfigMapSettings: self.read_configmaps, JvmsConfigMap: self.agent_namespace}
        optional = [kind for kind, is_wanted in kinds.items() if is_wanted]
        return FactsWatcher(client, self.namespace, optional, while_wanted)


def listen(host: str, port: int) -> socket.socket:
    """Returns a listening socket. The host `::` is every address, of whichever families the machine has."""
    if host == "::" and not socket.has_dualstack_ipv6():
        host = "0.0.0.0"
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048, dualstack_ipv6=host == "::")
    except (OSError, ValueError) as error:
        raise StartError(f"cannot listen on {host} port {port}: {error}") from None
