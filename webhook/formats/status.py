"""The ConfigMap podshaper-status, in version 1: what podshaper knows of one team's namespace, and no other.

The controller writes the status, and a team adds an entry `forget.ID` to ask for something. The team can edit
all of it, so the controller trusts none of it.
"""

import zlib
from collections.abc import Mapping
from itertools import islice
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import replace

from webhook.formats import codec, contract
from webhook.formats.configmap import ConfigMapSettings
from webhook.formats.digest import EMPTY, ContestedPod, Digest
from webhook.formats.history import HistoryEntry
from webhook.formats.usage import UsageReport
from webhook.kube import paths
from webhook.kube.autoscaler import ScaleTarget
from webhook.kube.facts import Facts, NamespaceFacts
from webhook.kube.objects import FactKind
from webhook.kube.pod import Json, View

KEY = "status.json"
FORGET_PREFIX = "forget."
REFRESH_SECONDS = 300  # The controller writes even an unchanged status this often, to show that it is alive.
MOST_A_REQUEST = 200  # workloads

_MOST_KNOWN = 200  # limits, ranges and autoscalers
_MOST_REQUESTS = 4
_LONGEST_REQUEST = 64 * 1024


class NamespaceKnowledge(View, frozen=True):
    """What the webhook goes by in a namespace, and its team may have no right to read."""

    namespace: NamespaceFacts  # without its labels, and with only the first of the autoscalers on CPU
    autoscalers: dict[str, ScaleTarget]  # those on memory
    digest: Digest  # with only the controller's rights and the namespace's contested pods
    reads_config_maps: bool

    @classmethod
    def of(cls, facts: Facts, namespace: str) -> "NamespaceKnowledge | None":
        """Returns None for a namespace that has too much for a status to hold."""
        own = facts.namespace(namespace)
        sizes = (each.size for each in own.quotas)
        ranges = max(len(own.ranges), len(own.cpu_ranges))
        if ranges + len(own.scaled_on_memory) + sum(islice(sizes, _MOST_KNOWN)) >= _MOST_KNOWN:
            return None
        contested = tuple(
            ContestedPod(*each, 0) for each in sorted(one for one in facts.contested if one[0] == namespace)
        )
        digest = replace(
            EMPTY,
            can_release=facts.controller_can_release,
            can_create_groups=facts.controller_can_create_groups,
            contested=contested,
        )
        on_cpu = dict(islice(own.scaled_on_cpu.items(), _MOST_KNOWN))
        told = replace(own, labels=None, scaled_on_memory={}, scaled_on_cpu=on_cpu)
        return cls(told, own.scaled_on_memory, digest, ConfigMapSettings.resource.kind in facts.objects)

    def as_read(self, facts: Facts) -> Facts:
        """Returns the facts without the ConfigMaps' settings, if the webhook does not read those."""
        unread = () if self.reads_config_maps else (ConfigMapSettings.resource.kind,)
        return replace(
            facts, objects={kind: each for kind, each in facts.objects.items() if kind not in unread}
        )


class TeamStatus(View, frozen=True):
    version: Literal[1]
    labels: dict[str, str]  # the namespace's
    history: tuple[HistoryEntry, ...]
    usage: UsageReport
    written: Annotated[int, Meta(ge=0, le=1 << 40)]  # in Unix seconds
    central_hash: str
    policy_hash: str  # that of the policy in force in the namespace
    policy_error: str  # why not all of the team's own policy is in force
    policy: Json | None  # its excerpt, with sizes in bytes and times in seconds; None if that is too large
    known: NamespaceKnowledge | None = None
    history_left_out: int = 0  # the entries of its history for which the status has no room


class ForgetRequest(View, frozen=True):
    version: Literal[1]
    workloads: Annotated[frozenset[str], Meta(max_length=MOST_A_REQUEST)]


def read_status(data: Mapping[str, str]) -> TeamStatus:
    return codec.decode(contract.STATUS, data.get(KEY, ""), TeamStatus)


def checksum(text: str) -> int:
    return zlib.crc32(text.encode())


class StoredStatus(View, frozen=True):
    checksum: int
    requests: dict[str, frozenset[str]]  # the workloads to forget, by the entry that asks for that


class StatusConfigMap(FactKind[StoredStatus], frozen=True):
    resource = paths.CONFIG_MAPS
    only_name = contract.STATUS
    is_optional = True
    page_size = 32  # One object may be a MiB.

    data: Any = None

    def fact(self) -> StoredStatus:
        data = self.data or {}
        keys = islice((key for key in data if key.startswith(FORGET_PREFIX)), _MOST_REQUESTS)
        return StoredStatus(checksum(data.get(KEY, "")), {key: _workloads(data[key]) for key in keys})


def _workloads(request: str) -> frozenset[str]:
    found = codec.decode_or_none(request[:_LONGEST_REQUEST], ForgetRequest)
    return found.workloads if found else frozenset()
