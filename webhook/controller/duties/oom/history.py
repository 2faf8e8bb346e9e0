"""These rules say how an observation changes the OOM history, and how it lapses and stays small."""

from collections.abc import Container, Iterable

from msgspec import Struct
from msgspec.structs import replace

from webhook.controller.shares import fair_share
from webhook.formats.digest import HistoryEntry, OomRecord, OwnerSize
from webhook.jvm.model import Fault

HISTORY_BYTES = 240 * 1024
MOST_SIZES = 8  # A container has a record for this many of the sizes that its owners have asked for.

EntryKey = tuple[str, str, str]  # namespace, workload, container
History = dict[tuple[str, ...], HistoryEntry]
"""A container's first entry is under its key, and each further one under that key and a number."""


class OomObservation(Struct, frozen=True):
    """This is what one pod showed of one container. Sizes are in MiB, and times in Unix seconds."""

    key: EntryKey
    basis: OwnerSize
    born: int  # when the pod was created
    forget_after: int
    noticed: int  # when the controller saw this
    fault: Fault = Fault.NONE
    at: int = 0  # when the container ended
    limit: int = 0
    heap: int = 0


def history_of(entries: Iterable[HistoryEntry]) -> History:
    """Returns stored entries in the form in which they are changed."""
    history: History = {}
    for entry in entries:
        history[_place(history, entry.key, entry.lesson.basis)] = entry
    return history


def _place(history: History, key: EntryKey, basis: OwnerSize) -> tuple[str, ...]:
    """Returns where the entry for a basis is or, if there is none, the place that is free or least needed."""
    places: list[tuple[str, ...]] = [key, *((*key, str(number)) for number in range(1, MOST_SIZES))]

    def worth(place: tuple[str, ...]) -> tuple[bool, bool, bool, int]:
        entry = history.get(place)
        return (
            (entry.lesson.basis != basis, True, bool(entry.lesson), entry.born)
            if entry
            else (True, False, False, 0)
        )

    return min(places, key=worth)


def take_in(history: History, seen: OomObservation, now: int) -> bool:
    """Adds an observation to the history, and says whether a record grew. A repeat changes nothing."""
    if now - seen.noticed > seen.forget_after:
        return False  # A standby held it for so long that its record may have come and gone.
    place = _place(history, seen.key, seen.basis)
    entry = history.get(place)
    if entry and entry.lesson.basis != seen.basis:
        if entry.lesson and seen.born <= entry.born:
            return False  # Every place has the record of a later pod.
        entry = None
    if not seen.fault or (entry and seen.at <= entry.forgotten):
        return False

    before = entry.lesson if entry else OomRecord(seen.basis)
    if (record := grown(before, seen)) == before:
        return False
    born, forgotten = (max(entry.born, seen.born), entry.forgotten) if entry else (seen.born, 0)
    history[place] = HistoryEntry(*seen.key, record, born, now, seen.forget_after, forgotten)
    return True


def grown(record: OomRecord, seen: OomObservation) -> OomRecord:
    """Returns a record with an observation's failure in it. It is the same if it has one as large."""
    if seen.fault == Fault.KILLED and seen.limit > record.killed:
        return replace(record, killed=seen.limit, killed_heap=seen.heap)
    if seen.fault == Fault.EXHAUSTED and (seen.heap or seen.limit) > record.exhausted:
        return replace(record, exhausted=seen.heap or seen.limit)
    return record


def age(history: History, present: Container[tuple[str, str]], now: int) -> None:
    """Removes the entries whose workloads have had no pod for their `forget_after`.

    `present` has the workloads, by namespace and name, that have had a pod since the last call.
    `seen` moves in steps of a tenth of `forgetAfter`, which spares the digest constant rewriting.
    An entry may so lapse up to a tenth late, or early by the time between two calls.
    """
    for key, entry in list(history.items()):
        slack = entry.forget_after // 10
        if key[:2] in present:
            if now - entry.seen > slack:
                history[key] = replace(entry, seen=now)
        elif now - entry.seen > entry.forget_after + slack:
            del history[key]


def bounded(entries: Iterable[HistoryEntry]) -> tuple[HistoryEntry, ...]:
    """Returns the entries that fit in `HISTORY_BYTES`.

    Every namespace keeps its most recent entries in turn, so one busy tenant cannot evict the others.
    Of one container's entries the latest comes last, as that is the one which the first release goes by.
    """
    newest_first = sorted(entries, key=lambda entry: (not entry.lesson, -entry.seen, entry.key))
    kept = fair_share(newest_first, HISTORY_BYTES)
    return tuple(sorted(kept, key=lambda entry: (entry.key, entry.born)))
