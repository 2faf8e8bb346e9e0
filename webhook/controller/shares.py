"""Shares a bounded part of the digest among namespaces."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TypeVar

import msgspec

from webhook.formats.digest import ContestedPod, HistoryEntry

Entry = TypeVar("Entry", HistoryEntry, ContestedPod)


def fair_share(entries: Iterable[Entry], most_bytes: int) -> Iterator[Entry]:
    """Yields the entries that fit. Namespaces take turns, so that none pushes out the others' entries."""
    by_namespace: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        by_namespace[entry.namespace].append(entry)
    ranked = [(rank, entry) for each in by_namespace.values() for rank, entry in enumerate(each)]
    for _, entry in sorted(ranked, key=lambda pair: (pair[0], -pair[1].seen)):
        most_bytes -= len(msgspec.json.encode(entry)) + 1
        if most_bytes < 0:
            return
        yield entry
