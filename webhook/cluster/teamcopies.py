"""Keeps a copy of each team's last good policy, for the replicas that start while that team's is broken.

The copies are in podshaper's own namespace, where no team can touch them. They are spread over a fixed
number of ConfigMaps, as RBAC grants by name. An entry is a `TeamCopy` as gzipped JSON, under its namespace.
"""

import base64
import zlib
from collections.abc import Mapping

from webhook.cluster.install import Install
from webhook.formats import contract
from webhook.formats.teams import TeamCopy, packed, unpacked
from webhook.kube import paths

SHARDS = tuple(f"{contract.TEAM_COPIES}-{number:x}" for number in range(16))

_SHARD_BYTES = 1000 * 1024


def shard_of(namespace: str) -> str:
    return SHARDS[zlib.crc32(namespace.encode()) % len(SHARDS)]


def find_copy(install: Install, namespace: str) -> TeamCopy | None:
    """Returns a team's copy, if there is one that can be read."""
    found = install.config_map(shard_of(namespace))
    return unpacked(found.entries().get(namespace, b"")) if found else None


def save_copies(
    install: Install, shard: str, good: Mapping[str, TeamCopy], uids: Mapping[str, str]
) -> list[str]:
    """Stores a shard's part of the `good` policies, and drops copies of ConfigMaps that are not in `uids`.

    It returns the namespaces for which there was no room, which are those with the largest policies.
    """
    found = install.config_map(shard)
    stored = found.entries() if found else {}
    copies = {name: unpacked(data) for name, data in stored.items() if name in uids}
    # One that cannot be read may be a later release's.
    wanted = {name: stored[name] for name, copy in copies.items() if not copy or copy.uid == uids[name]}
    for name, copy in good.items():
        old = copies.get(name) if name in wanted else None
        is_due = not old or (copy.revision > old.revision and copy.entries != old.entries)
        if is_due and shard_of(name) == shard and copy.uid == uids.get(name):
            wanted[name] = packed(copy)
    left_out, room = [], _SHARD_BYTES
    for name in sorted(wanted, key=lambda each: (len(wanted[each]), each)):
        if (room := room - len(name) - len(wanted[name])) < 0:
            left_out.append(name)
            del wanted[name]
    changes = {name: base64.b64encode(each).decode() for name, each in wanted.items() - stored.items()}
    if found and wanted != stored:
        body = {"binaryData": dict.fromkeys(stored.keys() - wanted.keys()) | changes}
        install.client.patch(paths.CONFIG_MAPS.path(install.namespace, shard), body)
    elif changes:
        metadata = {"name": shard, "annotations": {contract.FORMAT: "1"}}
        collection = paths.CONFIG_MAPS.path(install.namespace)
        install.client.create(collection, {"metadata": metadata, "binaryData": changes})
    return left_out
