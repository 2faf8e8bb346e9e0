"""A policy's ConfigMap, and the copy that is kept of a team's last good one."""

import gzip
import zlib
from collections.abc import Collection
from typing import Any, Literal

from webhook.budget import TEAM_POLICY_BYTES
from webhook.formats import codec, contract
from webhook.kube import paths
from webhook.kube.objects import ConfigMap, FactKind
from webhook.kube.pod import View


class TeamConfigMap(FactKind[dict[str, bytes]], frozen=True):
    """The fact is the entries of a team's policy, cut off just past the size at which that is refused."""

    resource = paths.CONFIG_MAPS
    only_name = contract.POLICY_CONFIG_MAP
    is_optional = True
    page_size = 32  # One object may be a MiB.

    data: Any = None  # A manifest may hold anything here.
    binary_data: dict[str, bytes] | None = None

    def fact(self) -> dict[str, bytes]:
        texts = {key: str(text) for key, text in self.data.items()} if isinstance(self.data, dict) else {}
        entries = ConfigMap(data=texts, binary_data=self.binary_data).entries()
        kept, room = {}, TEAM_POLICY_BYTES + 1
        for key in policy_keys(entries):
            kept[key] = entries[key][:room]
            room -= len(kept[key])
            # With an entry this short, or the room used up, the policy is refused anyway.
            if len(kept[key]) < len("{apiVersion: , kind: Policy}"):
                break
        return kept


def policy_keys(keys: Collection[str]) -> list[str]:
    """Returns the keys of the ConfigMap's entries that make its policy, in order.

    They are policy.yaml and then *.policy.yaml. A ConfigMap's only entry may have any name. If there is no
    policy.yaml and yet an entry of another name, that may be meant as the main one, and so we take none.
    """
    further = sorted(key for key in keys if key.endswith(contract.POLICY_SUFFIX))
    if contract.POLICY_KEY in keys:
        return [contract.POLICY_KEY, *further]
    return sorted(keys) if len(keys) in (1, len(further)) else []


class TeamCopy(View, frozen=True):
    """The entries of a team's ConfigMap, in version 1."""

    version: Literal[1]
    uid: str  # the ConfigMap's, as one that is made anew has no past
    revision: int  # its resourceVersion, by which the later of two copies wins
    entries: dict[str, bytes]


def packed(copy: TeamCopy) -> bytes:
    return gzip.compress(codec.encode(copy).encode(), mtime=0)


def unpacked(data: bytes) -> TeamCopy | None:
    try:
        return codec.decode_or_none(gzip.decompress(data), TeamCopy)
    except (OSError, EOFError, zlib.error):
        return None
