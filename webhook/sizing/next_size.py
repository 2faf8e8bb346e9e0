"""The one source of sizes for the webhook, the Events, repair, `recommend` and `explain`."""

from bisect import bisect_right

from msgspec import Struct
from msgspec.structs import replace

from webhook.formats.history import CAPS, NO_SIZES, JvmSizes, OomRecord
from webhook.formats.sizes import MeasuredSize, ResourceSize
from webhook.jvm.caps import TITLES
from webhook.kube.quantity import ceil_mib, format_cpu
from webhook.notes import Note, Notes, Reason
from webhook.policy.schema import Oom
from webhook.sizing.faults import clear_of, cut_clear_of, step_after_kill, step_after_kills, step_from
from webhook.sizing.formula import share_of
from webhook.sizing.history import History
from webhook.sizing.stepping import after_faults
from webhook.sizing.terms import CpuTerms, Terms, within
from webhook.sizing.words import HOLDS, evidence_in_words, size_in_words

_ABSURD_GROWTH = 64


class SizeReason(Struct, frozen=True, gc=False):
    """One step on the way to a size."""

    why: str
    key: tuple[str, ...] = ()  # the key of `memory` or `cpu` that it is owed to


class NextSize(Struct, frozen=True, gc=False):
    """The size of a container in its workload's next pod, with the steps that led to it."""

    size: ResourceSize
    steps: tuple[SizeReason, ...] = ()
    notes: tuple[Note, ...] = ()  # Each text follows the container's name, and `rule` is such a key.
    record: OomRecord | None = None  # the OOM record that was applied
    measured: int = 0  # the measured limit that was applied, before any headroom
    has_limit: bool = True  # Otherwise the size is only a request.
    caps: JvmSizes = NO_SIZES  # those that are raised

    @property
    def answers_fault(self) -> bool:
        """Whether the container would fail again without this size."""
        return bool(self.record) and not self.said(Reason.LIMIT_TAKEN_BACK)

    def said(self, reason: Reason) -> str:
        """Returns the text of any note with this reason."""
        return next((each.text for each in self.notes if each.reason == reason), "")


def next_size(terms: Terms | CpuTerms, history: History, *, standing: int | None = None) -> NextSize:
    """Returns what a container gets: its base size, moved by its faults and then its peaks, plus headroom.

    The result is above any size that was killed, unless a ceiling is not, and no raise passes a ceiling.
    `standing` is the limit that a container of unknown heap has now, which may hold an earlier raise.
    """
    if isinstance(terms, CpuTerms):
        return _next_request(terms, history)
    start = ResourceSize(terms.base.heap, terms.base.limit if standing is None else standing)
    sizing = _Sizing(terms, history, start)
    if history.records and terms.memory.oom:
        sizing.by_faults()
    if terms.memory.measure and terms.beside is None:
        sizing.by_peaks()
    if sizing.applied and sizing.applied.filled:
        sizing.by_caps(sizing.applied)
    if terms.memory.headroom:
        may_hold_some = standing is not None and not sizing.steps
        sizing.add_headroom(ceil_mib(terms.came.larger) if may_hold_some else sizing.size.limit)
    if terms.is_tighter and sizing.record:
        sizing.take_back(sizing.record)
    steps, notes = tuple(sizing.steps), tuple(sizing.notes.notes)
    return NextSize(sizing.size, steps, notes, sizing.applied, sizing.measured, sizing.has_limit, sizing.caps)


def _stored_size(
    terms: Terms | CpuTerms, history: History, notes: Notes, reason: Reason
) -> MeasuredSize | None:
    """Returns what is stored for the size that the owner asks for, or notes why there is nothing."""
    if not (stored := history.measured_at(terms.basis)):
        if history.error:
            notes.warn(Reason.BAD_SIZES, f"has no measured size: {history.error}", "measure")
        else:
            notes.keep(reason, f"has not been measured yet at its owner's {terms.noun}", "measure")
    return stored


def _measured_in_words(terms: Terms | CpuTerms, stored: MeasuredSize, target: ResourceSize | None) -> str:
    end = f"; its steps would end at {size_in_words(target)}" if target else ""
    what = "has its CPU measured" if isinstance(terms, CpuTerms) else "is measured"
    return f"{what}: {evidence_in_words(stored.evidence, terms)}{end}"


def _next_request(terms: CpuTerms, history: History) -> NextSize:
    """Gives as much of the stored request as is safe. Its team can edit that, so none of it is trusted."""
    notes, size, apply = Notes(), terms.base, terms.measure.apply or "none"
    if terms.kept:
        notes.keep(Reason.CPU_MEASURED, f"keeps its CPU request, as {HOLDS[terms.kept]}", "measure")
    elif stored := _stored_size(terms, history, notes, Reason.CPU_MEASURED):
        notes.keep(Reason.CPU_MEASURED, _measured_in_words(terms, stored, stored.target), "measure")
        if stored.size and apply != "none":
            size = terms.believable(stored.size if terms.may_cut else stored.size.at_least(size))
            if (ceiling := min(terms.most, terms.room)).request < stored.size.cpu:
                size = ResourceSize(cpu=ceiling.request)
                asked = f"though its measured use asks for {format_cpu(stored.size.cpu)}"
                text = f"stops at {size_in_words(size)} for {ceiling.cause}, {asked}"
                notes.warn(Reason.CPU_CEILING, text, "measure")
    steps = (SizeReason("by its measured use", ("measure",)),) * (size != terms.base)
    return NextSize(size, steps, tuple(notes.notes))


class _Sizing:
    def __init__(self, terms: Terms, history: History, size: ResourceSize) -> None:
        self.terms, self.history, self.size = terms, history, size
        self.record = history.record_at(terms.fault_basis)
        self.steps: list[SizeReason] = []
        self.notes = Notes()
        self.applied: OomRecord | None = None
        self.measured = 0
        self.has_limit = terms.beside is None
        self.caps = NO_SIZES

    def _move(self, size: ResourceSize, why: str, key: str) -> None:
        if size != self.size:
            self.size = size
            self.steps.append(SizeReason(why, (key,)))

    def by_faults(self) -> None:
        """Gives one step more than the container has failed at."""
        terms, record, notes, has = self.terms, self.record, self.notes, self.size
        if not (record and terms.learns):
            why = "no rule gives memory.max"
            if terms.learns:
                why = "it is for another size than the owner now asks for"
            notes.keep(Reason.OOM, f"has an OOM history, which does not apply: {why}", "oom")
            return
        self.applied, oom = record, terms.memory.oom or Oom()
        # A record is kept under the limit if the heap was not observed yet, or is settled only late.
        own_heap = terms.fault_basis.heap or (terms.base.heap if terms.jvm.observed or record.own.heap else 0)
        can_grow = bool(oom.grow_heap and terms.least_heap and own_heap)
        # A heap that was exhausted below its owner's size had been cut, or has been raised since.
        if record.exhausted >= max(1, own_heap) and not can_grow:
            why = "podshaper cannot safely rewrite it" if oom.grow_heap else "growHeap is off"
            size = f"{'of' if terms.jvm.heap else 'under a limit of'} {record.exhausted}Mi"
            text = f"has exhausted its heap {size}; more overhead would not help"
            notes.warn(Reason.HEAP_EXHAUSTED, f"{text}, and {why}", "oom")
        chosen = ceil_mib(terms.came.larger)
        shrunk_from = chosen if record.killed and chosen > has.limit else 0
        # Unshrunk, a container over the max would have been left as it came, unless the rule denies those.
        ceiling, name = terms.ceilings.lowest(terms.memory, shrunk_from * (terms.memory.on_exceed != "deny"))
        kill = step_after_kills(record, terms, step_after_kill(record, oom, terms.jvm, shrunk_from))
        if kill.futility:
            notes.warn(Reason.OOM_HEAP_FOLLOWS, f"may be OOMKilled again: {kill.futility}", "oom")
        # A pod's own limit rises to the sum of its containers' requests.
        after_kill = max(0, kill.limit - (terms.beside or 0))

        def limit_with(heap: int, without: int = 0) -> int:
            """The container keeps whatever it had beside its heap, by its owner's choice or after a kill."""
            growth = terms.by_formula(heap) - terms.by_formula(own_heap) if heap != own_heap else 0
            return max(has.limit - without + growth, after_kill and after_kill + record.heap_beyond(heap))

        heap = wanted_heap = own_heap
        reasons = [kill.why] if kill.why else []
        if record.exhausted and can_grow:
            wanted_heap = max(own_heap, record.exhausted + step_from(record.exhausted, oom))
            heaps = range(own_heap, wanted_heap + 1)

            def cramped(heap: int) -> int:
                """At the ceiling, the heap gives way to the step after a kill, but may take what is spare."""
                return max(
                    has.limit - terms.spare + terms.by_formula(heap) - terms.by_formula(own_heap),
                    after_kill and after_kill + heap - (record.killed_heap or heap),
                )

            heap += max(0, bisect_right(heaps, ceiling, key=cramped) - 1)
            reasons.append(f"its heap of {record.exhausted}Mi was exhausted, so it is {heap}Mi")
        limit = max(has.limit, min(limit_with(heap), ceiling))
        if (wanted := limit_with(wanted_heap, terms.spare)) > limit:
            text = f"stops at {limit}Mi for {name}, though its OOM history asks for {wanted}Mi"
            notes.warn(Reason.OOM_CEILING, text, "oom")
        self._move(ResourceSize(heap if heap != own_heap else has.heap, limit), "; ".join(reasons), "oom")

    def by_caps(self, record: OomRecord) -> None:
        """Gives each cap that was filled one step more, and the limit as much."""
        terms, oom = self.terms, self.terms.memory.oom or Oom()
        ceiling, ceilings_name = terms.ceilings.lowest(terms.memory)
        for name in (each for each in CAPS if record.filled.cap(each)):
            filled, own, title = record.filled.cap(name), (terms.caps | record.own).cap(name), TITLES[name]
            wanted = filled + step_from(filled, oom) - own
            if own and wanted <= 0:
                continue
            if not (oom.grow_heap and own and name in terms.movable):
                why = "podshaper cannot safely rewrite its cap" if oom.grow_heap else "growHeap is off"
                text = f"has run out of {title}; more overhead would not help, and {why}"
                self.notes.warn(Reason.CAP_EXHAUSTED, text, "oom")
                continue
            has = self.size
            added = max(0, min(wanted, ceiling - has.limit))
            if added < wanted:
                asked = f"though its OOM history asks for {has.limit + wanted}Mi"
                self.notes.warn(
                    Reason.OOM_CEILING, f"stops at {has.limit + added}Mi for {ceilings_name}, {asked}", "oom"
                )
            if added:
                self.caps = replace(self.caps, **{name: own + added})
                why = f"its {title} of {filled}Mi was exhausted, so it is {own + added}Mi"
                self._move(ResourceSize(has.heap, has.limit + added), why, "oom")

    def by_peaks(self) -> None:
        """Gives as much of the stored size as is safe. Its team can edit that, so none of it is trusted."""
        terms, notes = self.terms, self.notes
        if not (stored := _stored_size(terms, self.history, notes, Reason.MEASURED)):
            return
        target = stored.target
        is_open = target and clear_of(self.record, terms, target) == target
        notes.keep(Reason.MEASURED, _measured_in_words(terms, stored, target if is_open else None), "measure")
        if not stored.size or terms.measure.apply in (None, "none"):
            return
        size, refusal = self._measured_size(stored)
        if refusal:
            text = f"does not get its measured {size_in_words(stored.size)}: {refusal}"
            notes.keep(Reason.MEASURED, text, "measure")
        most, name = terms.ceilings.lowest(terms.memory)
        ceiling = max(min(terms.ceiling, most), self.size.limit)
        if size.limit > ceiling:
            name = "want of a memory.max" if terms.ceiling < most else name
            text = f"stops at {ceiling}Mi for {name}, though its measured use asks for {size.limit}Mi"
            notes.warn(Reason.MEASURED_CEILING, text, "measure")
            size = within(terms, size, self.size.heap, ceiling)
        if size != self.size:
            self.measured = size.limit
            self._move(size, f"by its measured use, {size_in_words(size)}", "measure")

    def _measured_size(self, stored: MeasuredSize) -> tuple[ResourceSize, str]:
        """Returns the size that a stored one leads to, and why it is refused as a whole, if it is."""
        terms, has, record = self.terms, self.size, self.record
        size = after_faults(stored, terms, record)
        is_fixed = bool(has.heap)
        size = ResourceSize(size.heap if is_fixed else 0, size.limit)
        if not size.heap < size.limit <= _ABSURD_GROWTH * has.limit or (is_fixed and not size.heap):
            return has, "it is impossible for this container"
        is_cut = size.is_under(terms.base)
        if is_cut and (refusal := self._refusal_of_cut(size, stored)):
            if (size := size.at_least(has)) == has:
                return has, refusal
            is_cut = False
        if is_fixed:
            # Under another heap than the stored one, the room that was measured beside it stays.
            heap = has.heap if not terms.least_heap else size.heap if is_cut else max(size.heap, has.heap)
            growth = terms.need(heap) - terms.need(size.heap) if heap > size.heap else heap - size.heap
            size = ResourceSize(heap, max(size.limit + growth, terms.need(heap)))
        if is_cut and not has.is_under(size):
            cut = cut_clear_of(record, terms, size, has)
            return cut, "it has failed at a size too near that" if cut == has != size else ""
        if not is_cut or (record and record.exhausted):
            size = size.at_least(has)
        if size == has or not (record and terms.learns):
            return size, ""
        return clear_of(replace(record, exhausted=0), terms, size), ""

    def _refusal_of_cut(self, size: ResourceSize, stored: MeasuredSize) -> str:
        terms, has = self.terms, self.size
        if terms.measure.apply != "both":
            return "apply is up"
        if terms.jvm.is_presumed:
            return terms.jvm.doubt
        if 0 < stored.evidence.slots < terms.jvm.slots:
            return f"it has {terms.jvm.slots} slots, and was measured with {stored.evidence.slots}"
        if size.heap < has.heap and not 0 < terms.least_heap <= size.heap:
            return "its heap cannot safely be rewritten to that"
        if not (has.heap or terms.jvm.share):
            return "its heap is not known"
        if not (has.heap or terms.has_room(size.limit)):
            return "that would leave too little beside its heap"
        return ""

    def add_headroom(self, base: int) -> None:
        """Adds the rule's share of `base`, as far as the ceiling allows."""
        memory, has = self.terms.memory, self.size
        wanted, (most, name) = base + share_of(base, memory.headroom or 0), self.terms.ceilings.lowest(memory)
        if (added := min(wanted, most) - has.limit) > 0:
            why = f"+ headroom {added}Mi{f', up to {name}' if wanted > most else ''}"
            self._move(ResourceSize(has.heap, has.limit + added), why, "headroom")

    def take_back(self, record: OomRecord) -> None:
        """Takes back a first limit or a cut at which the container has failed, if no step cures that."""
        terms, base = self.terms, self.terms.base
        # A slightly larger heap has a slightly larger limit, which is no cure.
        heap, killed = terms.fault_basis.heap, record.killed
        if killed and heap > record.basis.heap:
            killed = (killed + 2) * heap // record.basis.heap
        unmeasured = base.limit + share_of(base.limit, terms.memory.headroom or 0)
        unmeasured = min(unmeasured, max(self.size.limit, base.limit))
        is_grown = self.size.heap != base.heap
        if record.exhausted >= max(1, record.basis.heap) and terms.jvm.may_follow_limit and not is_grown:
            cause = "it exhausted its heap, which may have followed the limit that podshaper gave it"
        elif killed >= unmeasured and not terms.learns:
            cause = f"it was OOMKilled at the {record.killed}Mi that podshaper gave it"
        else:
            return
        limit = unmeasured if self.measured else self.size.limit
        if terms.came.limit:
            gets, limit = "its own limit back", ceil_mib(terms.came.limit)
        elif terms.needs_limit:
            step = min(
                step_after_kill(record, Oom(), terms.jvm).limit, terms.ceilings.lowest(terms.memory)[0]
            )
            if step <= self.size.limit:
                return
            gets, limit = "", step
        else:
            gets, self.has_limit = "no limit", False
        self.size, self.applied, self.measured = ResourceSize(base.heap, limit), record, 0
        self.caps = NO_SIZES
        self.steps = [SizeReason(cause)]
        if gets:
            self.notes.keep(Reason.LIMIT_TAKEN_BACK, f"gets {gets}: {cause}")
