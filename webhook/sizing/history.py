"""What has been seen of a workload's containers, how a fault is added to that, and how it lapses."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from webhook.formats.history import (
    CAPS,
    MOST_BYTES,
    MOST_ENTRIES,
    NO_SIZES,
    HistoryEntry,
    JvmSizes,
    OomRecord,
    OwnerSize,
)
from webhook.formats.shares import fair_share
from webhook.formats.sizes import MeasuredSize
from webhook.jvm.model import Fault
from webhook.kube.facts import Facts
from webhook.policy.schema import Memory

MOST_SIZES = 8  # A container has a record for this many of the sizes that its owners have asked for.

_DAY = 86400
_NEAR = 1.2  # Sizes within this factor are one job's before and after an edit. Others are two jobs'.


class History(Struct, frozen=True, gc=False, array_like=True):
    """One container's faults and peaks, for each size that its owners have asked for."""

    records: tuple[OomRecord, ...] = ()
    measured: tuple[MeasuredSize, ...] = ()
    error: str = ""  # why its namespace's measured sizes could not all be read

    @property
    def may_move_heap(self) -> bool:
        return any(each.exhausted for each in self.records) or any(
            each.size and each.size.heap != each.basis.heap for each in self.measured
        )

    @property
    def may_move_caps(self) -> bool:
        return any(each.filled for each in self.records)

    def measured_at(self, basis: OwnerSize) -> MeasuredSize | None:
        return next((each for each in self.measured if each.basis == basis), None)

    def record_at(self, basis: OwnerSize) -> OomRecord | None:
        """Returns the worst faults of the pods whose owners asked for this size, or one near it."""
        if not (near := [each for each in self.records if _is_near(each.basis, basis)]):
            return None
        worst = max(near, key=lambda each: each.killed and each.killed + each.heap_beyond(basis.heap))
        # A heap that follows the limit has grown with it.
        exhausted = max(each.exhausted if each.basis.limit >= basis.limit else 0 for each in near)
        filled = JvmSizes(0, *(max(each.filled.cap(name) for each in near) for name in CAPS))
        own = next((each.own for each in near if each.basis == basis), NO_SIZES)
        return replace(worst, exhausted=exhausted, filled=filled, own=own) or None


class Histories:
    """The histories of one workload's containers. It is false if all are empty."""

    def __init__(self, facts: Facts, namespace: str, workload: str, *, is_measured: bool = True) -> None:
        sizes = facts.measured(namespace) if is_measured else None
        self._records = facts.oom_records(namespace, workload)
        self._measured, self._error = (sizes.sizes(workload), sizes.error) if sizes else ((), "")

    def __bool__(self) -> bool:
        return bool(self._records or self._measured or self._error)

    def of(self, container: str) -> History | None:
        records = self._records.get(container, ())
        measured = tuple([each for each in self._measured if each.container == container])
        return History(records, measured, self._error) if records or measured or self._error else None


def _is_near(one: OwnerSize, other: OwnerSize) -> bool:
    pairs = (one.heap, other.heap), (one.limit, other.limit)
    return all(max(pair) <= _NEAR * min(pair) for pair in pairs)


def retention(memory: Memory, *, is_job: bool) -> int:
    """Returns the seconds for which an OOM record outlasts its workload's last pod.

    A job's next run may be a year away. A limit of ours that has killed stays away for long, too.
    """
    if memory.oom and memory.max:
        return memory.oom.forget_after or (400 if is_job else 7) * _DAY
    return (400 if is_job else 100) * _DAY


class Sample(Struct, frozen=True, gc=False):
    """One container's fault. Times are in Unix seconds."""

    key: tuple[str, str, str]  # its namespace, workload and name
    basis: OwnerSize
    born: int  # when its pod was created
    forget_after: int
    noticed: int  # when the controller saw this
    fault: Fault
    at: int  # when it ended
    limit: int
    heap: int
    cap: int = 0  # the one that it filled, if that is known
    own: JvmSizes = NO_SIZES  # what it has without podshaper, where its pod does not show that


def _is_other_heap(record: OomRecord, seen: Sample) -> bool:
    return 0 < record.own.heap != seen.own.heap > 0


def grown(record: OomRecord, seen: Sample) -> OomRecord:
    """Returns a record with a fault in it, unless it has one as large."""
    if seen.fault == Fault.KILLED and seen.limit > record.killed:
        return replace(record, killed=seen.limit, killed_heap=seen.heap)
    if _is_other_heap(record, seen):  # Its owner has changed what the pod does not show.
        record = replace(record, exhausted=0, filled=NO_SIZES, own=NO_SIZES)
    after = record
    is_first_heap = seen.own.heap and not record.own.heap  # Until then, the limit stood in for it.
    if seen.fault.is_of_heap and ((seen.heap or seen.limit) > record.exhausted or is_first_heap):
        after = replace(after, exhausted=seen.heap or seen.limit)
    if (name := seen.fault.cap) and max(1, seen.cap) > record.filled.cap(name):
        after = replace(after, filled=replace(record.filled, **{name: max(1, seen.cap)}))
    return record if after == record else replace(after, own=record.own | seen.own)


class OomHistory:
    """The entries of all workloads, in the form in which they are changed."""

    def __init__(self, entries: Iterable[HistoryEntry] = ()) -> None:
        self._entries: dict[tuple[str, str, str], dict[OwnerSize, HistoryEntry]] = defaultdict(dict)
        for entry in entries:
            self._entries[entry.key][entry.record.basis] = entry

    @property
    def entries(self) -> list[HistoryEntry]:
        return [entry for own in self._entries.values() for entry in own.values()]

    def take_in(self, seen: Sample, now: int) -> bool:
        """Adds a fault, and says whether a record grew. A repeat changes nothing."""
        own = self._entries[seen.key]
        entry = own.get(seen.basis)
        # A standby may have held it for so long that its record has come and gone.
        if now - seen.noticed > seen.forget_after or (entry and seen.at <= entry.forgotten):
            return False
        if entry and seen.born < entry.born and _is_other_heap(entry.record, seen):
            return False
        before = entry.record if entry else OomRecord(seen.basis)
        if (record := grown(before, seen)) == before:
            return False
        born, forgotten = (max(entry.born, seen.born), entry.forgotten) if entry else (seen.born, 0)
        own[seen.basis] = HistoryEntry(*seen.key, record, born, now, seen.forget_after, forgotten)
        if len(own) > MOST_SIZES:
            del own[min(reversed(own), key=lambda each: (bool(own[each].record), own[each].born))]
        return seen.basis in own

    def age(self, present: Mapping[tuple[str, str], int], now: int) -> None:
        """Removes the entries whose workloads have had no pod for their `forget_after`.

        `present` has that time for each workload that has had a pod since the last call, or zero to keep it.
        `seen` moves in steps of a tenth of it, which spares constant rewriting, so an entry may lapse late.
        """
        for entry in self.entries:
            own, slack = self._entries[entry.key], entry.forget_after // 10
            if (kept_for := present.get(entry.key[:2])) is None:
                if now - entry.seen > entry.forget_after + slack:
                    del own[entry.record.basis]
            elif now - entry.seen > min(slack, _DAY) or kept_for not in (0, entry.forget_after):
                own[entry.record.basis] = replace(
                    entry, seen=now, forget_after=kept_for or entry.forget_after
                )

    def bounded(self) -> tuple[tuple[HistoryEntry, ...], list[HistoryEntry]]:
        """Returns the entries that can be stored, and those with a record that cannot.

        Every namespace keeps its most recent entries in turn, so a busy one cannot push out a quiet one's.
        """
        entries = self.entries
        newest_first = sorted(entries, key=lambda entry: (not entry.record, -entry.seen, entry.key))
        kept = set(islice(fair_share(newest_first, MOST_BYTES, lambda each: each.weight), MOST_ENTRIES))
        dropped = [each for each in entries if each.record and each not in kept]
        return tuple(each for each in entries if each in kept), dropped
