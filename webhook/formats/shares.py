"""Shares a bounded store among namespaces."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from webhook.formats import codec
from webhook.formats.digest import ContestedPod, Fallback, Suspect
from webhook.formats.history import HistoryEntry

Entry = TypeVar("Entry", HistoryEntry, ContestedPod, Fallback, Suspect)

MOST_RECENT_BYTES = 32 * 1024


def fair_share(
    entries: Iterable[Entry], most_bytes: int, weigh: Callable[[Entry], int] | None = None
) -> Iterator[Entry]:
    """Yields the entries that fit. Namespaces take turns, so that none pushes out the others' entries."""
    by_namespace: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        by_namespace[entry.namespace].append(entry)
    ranked = [(rank, entry) for each in by_namespace.values() for rank, entry in enumerate(each)]
    for _, entry in sorted(ranked, key=lambda pair: (pair[0], -pair[1].seen)):
        most_bytes -= weigh(entry) if weigh else len(codec.encode(entry).encode()) + 1
        if most_bytes < 0:
            return
        yield entry


def recent(entries: Iterable[Entry], since: int) -> tuple[Entry, ...]:
    """Returns the newest entry of each key, if it is later than `since` and a small list has room for it."""
    newest = {each.key: each for each in sorted(entries, key=lambda each: each.seen) if each.seen > since}
    return tuple(fair_share(sorted(newest.values(), key=lambda each: -each.seen), MOST_RECENT_BYTES))
