"""This module sizes one container: by its heap, its OOM record, its measured use, and the rule's headroom."""

from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace

from webhook.documents.values import LARGEST_SIZE
from webhook.formats import contract
from webhook.formats.digest import OomRecord, OwnerSize
from webhook.formats.memory import OriginalMemory, SizingRecord
from webhook.formats.sizes import MemorySize
from webhook.jvm import Jvm
from webhook.jvm.model import Certainty
from webhook.kube.quantity import MIB, ceil_mib, format_bytes
from webhook.kube.resources import Amounts
from webhook.notes import Note, Notes, Reason
from webhook.policy.merge import MergedRules
from webhook.policy.schema import Memory, Oom
from webhook.shaping.decision import MemoryNeed
from webhook.shaping.input import ContainerInput, PodInput
from webhook.shaping.memory import limits
from webhook.sizing import formula
from webhook.sizing import terms as measured
from webhook.sizing.faults import DEFAULT_FORGET_AFTER, TAKEN_BACK_FOR, raise_for, step_after_kill
from webhook.sizing.first_limit import first_limit
from webhook.sizing.formula import Hints, Need, need_of
from webhook.sizing.terms import MeasureTerms

_UNRECOGNISED = Jvm("java", source="the container shows no JVM")


class ContainerSize(Struct, frozen=True):
    """This is the request and limit that one container is to have, in bytes, and why."""

    original: OriginalMemory
    size: int
    why: str
    rule: str  # the rule whose value decided the size
    has_limit: bool = True  # Otherwise the size is only a request.
    is_standing: bool = False  # The size is the limit that the container has now.
    raised: int = 0  # the part of `size` that is beyond the need, and so gives way to a ceiling
    heap: int = 0  # These two are the owner's heap and what it becomes, in MiB, and zero unless it changes.
    grown: int = 0
    ceiling: str = ""  # the warning's text, if the OOM history asks for more
    record: OomRecord | None = None  # the OOM record that was applied
    futility: str = ""  # the warning's text, if its heap takes most of a step after a kill
    measured: int = 0  # the measured limit that was applied, in MiB
    spare: int = 0  # the part of a first limit that is for direct memory which may never be used
    keeps_request: bool = False  # The size is only a limit.
    is_taken_back: bool = False  # It failed at a limit of ours, and so does without that.

    @property
    def amounts(self) -> Amounts:
        request = self.original.amounts.request if self.keeps_request else self.size
        return Amounts(request, self.size if self.has_limit else 0)

    def rewrites_heap(self, container: ContainerInput) -> bool:
        return bool(self.grown and container.jvm and container.jvm.heap != self.grown * MIB)


@dataclass
class Sizer:
    """A sizer works out one container's size, and adds what it has to say to `notes`."""

    pod: PodInput
    rules: MergedRules
    memory: Memory
    notes: Notes
    container: ContainerInput
    hints: Hints
    original: OriginalMemory
    now: Amounts
    beside: int = 0  # what the containers that run beside it request, if they share the pod's limit
    needs_limit: bool = False  # The pod would be refused if this container had none.

    def size(
        self, record: SizingRecord | None, allowance: int | None
    ) -> tuple[ContainerSize | None, MemoryNeed]:
        """Returns the size, or None to leave the container as it is, and what its JVM needs.

        `record` is what an earlier pass left. `allowance` caps what may be added beyond the need.
        """
        container, jvm = self.container, self.container.jvm or _UNRECOGNISED
        was_grown = record.grown if record and record.owners_heap(jvm.heap) else 0
        if record and was_grown:  # An earlier pass grew this heap, and we start again from the owner's.
            jvm = replace(jvm, heap=record.heap * MIB)
        need = need_of(jvm, self.hints, self.memory)
        size = self._by_heap(jvm, need)
        is_allowed = size is not None and self._is_allowed(size)
        most = None if allowance is None or size is None else size.size + allowance
        if size and need and is_allowed and size.has_limit and self._has_no_limit:
            size = self._as_first_limit(jvm, need, size, most)
        basis = self._basis(jvm, need, size)
        terms = self._terms(jvm, need, size) if self.memory.measure else None
        if size is None and self._pod_limit and self.memory.if_no_limit != "skip":
            # A kill at that limit will size it.
            return None, self._learning(self._noted(jvm, need, terms), basis)
        if size is None or not is_allowed:
            return None, self._noted(jvm, need, terms)

        is_tighter, unmeasured = self.original.is_looser_than(size.amounts), size.size
        size = self._by_oom_record(jvm, size, basis, most)
        if terms and size.has_limit:
            size = self._by_measured_use(terms, size, most)
        size = self._with_headroom(size, self._ceiling(most))
        if record and was_grown and (record.measured or size.measured) and container.heap_site:
            size = replace(size, heap=record.heap, grown=size.grown or record.heap)
        elif record and size.grown < was_grown:
            # The heap gives way if the pod no longer fits, or if somebody has set another size since.
            if container.heap_site and (allowance is not None or self.now != record.given):
                size = replace(size, heap=record.heap, grown=size.grown or record.heap)
            else:
                why = f"its heap has been grown to {was_grown}Mi already"
                size = replace(size, size=self.now.larger, why=why, raised=0, heap=0, grown=0)
        if is_tighter and need and (failure := self._record(basis)):
            # Measured sizing undoes its own cuts.
            if size.measured and failure.killed < ceil_mib(unmeasured):
                failure = replace(failure, killed=0)
            size = self._after_failure_at_our_limit(jvm, need, size, failure, most)
        if not (size := self._with_request_kept(size)):
            return None, self._noted(jvm, need, terms)
        self._warn_if_cramped(jvm, need, size)

        noted = replace(
            self._noted(jvm, need, terms),
            size=size.size,
            grown_heap=size.grown * MIB,
            ceiling=size.ceiling,
            record=size.record,
            limit=size.amounts.limit,
            futility=size.futility,
            why=size.why,
            request=size.amounts.request,
            is_taken_back=size.is_taken_back,
        )
        return size, self._learning(noted, basis, is_tighter=is_tighter)

    @property
    def _pod_limit(self) -> int:
        """Returns the owner's pod-level limit, which binds a container that has no limit of its own."""
        return Amounts.of(self.pod.spec.resources).limit

    @property
    def _has_no_limit(self) -> bool:
        return not (self.original.amounts.limit or self._pod_limit)

    def _learning(self, need: MemoryNeed, basis: OwnerSize, *, is_tighter: bool = False) -> MemoryNeed:
        """Returns the need with what the controller must know to keep an OOM record.

        One is kept if the rule asks, or if the container's limit is tighter than it would be without us.
        """
        if self.memory.oom and self.memory.max:
            return replace(
                need, basis=basis, forget_after=self.memory.oom.forget_after or DEFAULT_FORGET_AFTER
            )
        return (
            replace(need, basis=basis, forget_after=TAKEN_BACK_FOR, is_only_guarded=True)
            if is_tighter
            else need
        )

    def _ceiling(self, what_fits: int | None, at_least: int = 0) -> tuple[int, str] | None:
        """Returns the lowest ceiling in MiB, and its name. `memory.max` counts as `at_least` or more."""
        ceilings = {
            "memory.max": self.memory.max and max(self.memory.max, at_least),
            "the LimitRange's max": limits.container_maximum(self.pod),
            "what can fit": what_fits,
        }
        return min(((most // MIB, name) for name, most in ceilings.items() if most), default=None)

    def _rule(self, *field: str) -> str:
        """Returns the rule that gave a field of `memory`, or else the first that has the section."""
        return self.rules.rule_of("memory", *field) or self.rules.rule_of("memory")

    def _basis(self, jvm: Jvm, need: Need | None, size: ContainerSize | None) -> OwnerSize:
        """Returns the owner's size, under which an OOM record is kept.

        A Spark driver's ConfigMap is made after its pod, so the webhook and the controller would see
        different heaps. The limit is what both see.
        """
        limit = self.original.amounts.limit if size and size.has_limit else self._pod_limit
        by_limit = OwnerSize(limit=ceil_mib(limit))
        if not (need and need.is_known and (self.hints.annotated_heap or not jvm.is_configured)):
            return by_limit
        by_heap = OwnerSize(heap=need.heap)
        # A record from a time when the heap could not be read still holds.
        return by_limit if limit and self._record(by_limit) and not self._record(by_heap) else by_heap

    def _record(self, basis: OwnerSize) -> OomRecord | None:
        return next((each for each in self.container.oom_records if each.basis == basis), None)

    def _noted(self, jvm: Jvm, need: Need | None, terms: MeasureTerms | None) -> MemoryNeed:
        limit = self.original.amounts.limit
        certainty: Certainty = jvm.certainty_in(limit)
        source = jvm.source
        if need and (need.heap != ceil_mib(jvm.heap or 0) and not need.is_likely):  # It is not the pod's.
            certainty, source = "certain" if need.is_known else "likely", need.source
        need = need or formula.safe_need_of_share(jvm, limit, self.hints, self.memory)
        heap, total = (need.heap * MIB, need.total * MIB) if need else (jvm.heap_in(limit), 0)
        name, shown = self.container.name, self.container.jvm
        return MemoryNeed(name, heap, total, jvm=shown, certainty=certainty, source=source, terms=terms)

    def _by_heap(self, jvm: Jvm, need: Need | None) -> ContainerSize | None:
        original = self.original
        allow_shrink = bool(
            self.memory.allow_shrink and (self.hints.annotated_heap or jvm.certain or not jvm.doubt)
        )
        if not original.amounts.limit and self.memory.if_no_limit == "skip":
            text = f"{self.container.title} is not sized: it has no memory limit"
            self.notes.keep(Reason.NO_LIMIT, text, self._rule("if_no_limit"))
            return None
        if need is None:
            return self._standing(
                f"{'follows the limit' if jvm.follows_limit else 'is unknown'} ({jvm.source})"
            )

        # A limit would cut the container off from whatever the pod has beyond this need.
        shares_pods = Amounts.of(self.pod.spec.resources).larger > need.total * MIB and not allow_shrink
        amount, why = formula.size_for(need, original, limits.container_minimum(self.pod), allow_shrink)
        if amount < original.amounts.larger:
            rule = self._rule("allow_shrink")
        else:
            rule = self._rule(*need.owed_to) if amount == need.total * MIB else self._rule()
        size = ContainerSize(original, amount, why, rule)
        if need.is_likely and (not self.now.limit or self._refusal(size)):
            return self._standing(f"of {need.heap}Mi is only likely ({jvm.source})")
        if original.amounts.limit:
            return size
        shares_pods &= not self.now.limit  # An earlier pass gave it one, and then raised the pod's memory.
        if shares_pods:
            text = (
                f"{self.container.title} gets no limit of its own, as spec.resources gives the pod's memory"
            )
            self.notes.keep(Reason.POD_LEVEL, text, self._rule())
        return replace(size, has_limit=not shares_pods)

    def _standing(self, doubt: str) -> ContainerSize | None:
        """Returns the size of a container whose heap we cannot go by, which is the limit that it has."""
        if self.now.limit:
            why = f"its heap {doubt}, so its limit stands"
            size = max(self.now.larger, self.original.amounts.larger)
            return ContainerSize(self.original, size, why, self._rule(), is_standing=True)
        record = self._pod_limit and self._record(OwnerSize(limit=ceil_mib(self._pod_limit)))
        if record and record.killed and self.memory.oom and self.memory.max:
            why = f"its heap {doubt}, and spec.resources gives its limit"
            return ContainerSize(
                self.original, self.original.amounts.request, why, self._rule(), has_limit=False
            )
        text = f"{self.container.title} is not sized: it has no memory limit and its heap {doubt}"
        self.notes.warn(
            Reason.UNKNOWN_HEAP, f"{text}; set a limit, or annotate {contract.HEAP}", self._rule()
        )
        return None

    def _as_first_limit(
        self, jvm: Jvm, need: Need, size: ContainerSize, what_fits: int | None
    ) -> ContainerSize:
        """Gives the size of a container that had no limit the room that one needs, or makes it a request."""
        limit = first_limit(self.container, jvm, need, self.hints, self.memory)
        most, name = self._ceiling(what_fits) or (LARGEST_SIZE // MIB, "any node")
        doubt = limit.doubt
        if not doubt and limit.least > max(most, ceil_mib(size.size)):
            doubt = f"one would have to be {limit.least}Mi, which is more than {name}"
        if doubt and not self.needs_limit:
            text = f"{self.container.title} gets a request but no limit, as {doubt}"
            reason = Reason.SMALL_OVERHEAD if doubt == formula.unseen_need(jvm) else Reason.NO_FIRST_LIMIT
            self.notes.warn(reason, f"{text}; set one, or annotate {contract.OVERHEAD}", size.rule)
            return replace(size, has_limit=False)
        if (added := min(limit.wanted, most) * MIB - size.size) <= 0:
            return size
        why = f"{need.arithmetic}; {limit.arithmetic}{f', up to {name}' if limit.wanted > most else ''}"
        spare = min(added, max(0, size.size + added - limit.least * MIB))
        return replace(size, size=size.size + added, why=why, raised=added, spare=spare)

    def _after_failure_at_our_limit(
        self, jvm: Jvm, need: Need, size: ContainerSize, record: OomRecord, what_fits: int | None
    ) -> ContainerSize:
        """Takes back a first limit or a cut at which the container has failed, if nothing else cures that."""
        if record.exhausted >= max(1, record.basis.heap) and jvm.may_follow_limit and not size.grown:
            cause = "it exhausted its heap, which may have followed the limit that podshaper gave it"
        elif record.killed >= ceil_mib(size.size) and not (self.memory.oom and self.memory.max):
            cause = f"it was OOMKilled at the {record.killed}Mi that podshaper gave it"
        else:
            return size
        back = replace(size, why=f"{need.arithmetic}; {cause}", record=record, heap=0, grown=0, measured=0)
        if self.original.amounts.limit:
            gets, back = "its own limit back", replace(back, size=self.original.amounts.limit, raised=0)
        elif self.needs_limit:
            most = (self._ceiling(what_fits) or (LARGEST_SIZE // MIB,))[0]
            added = max(0, min(step_after_kill(record, Oom(), jvm, 0).limit, most) * MIB - size.size)
            return replace(back, size=size.size + added, raised=size.raised + added) if added else size
        else:
            gets, back = "no limit", replace(back, has_limit=False)
        self.notes.keep(Reason.LIMIT_TAKEN_BACK, f"{self.container.title} gets {gets}: {cause}", size.rule)
        return replace(back, is_taken_back=True)

    def _with_request_kept(self, size: ContainerSize) -> ContainerSize | None:
        """Leaves the request as it came where something is worked out from it. The limit may still change."""
        came, title = self.original.amounts, self.container.title
        if self.pod.autoscaler:
            why = f"HorizontalPodAutoscaler {self.pod.autoscaler} scales the pod by its share of that request"
        elif self.container.reads_request:
            why = "its JVM's sizes may be worked out from that request"
        else:
            return size
        if size.size == came.request:
            return size
        self.notes.keep(Reason.REQUEST_KEPT, f"{title} keeps its memory request: {why}", size.rule)
        if not came.limit:
            return None
        # A limit that stays is not rounded up, as the request would not follow it.
        limit = came.limit if ceil_mib(came.limit) == ceil_mib(size.size) else max(size.size, came.request)
        kept = replace(size, size=limit, keeps_request=True)
        if cause := limits.range_refusal(self.pod, "Container", kept.amounts):
            self.notes.warn(Reason.LIMIT_RANGE, f"{title} is not sized to {kept.amounts}: {cause}", size.rule)
            return None
        return kept

    def _refusal(self, size: ContainerSize) -> Note | None:
        """Returns why `memory.max` or a LimitRange does not allow one container this size, if so."""
        most, title, shown = self.memory.max, self.container.title, format_bytes(size.size)
        if most and size.size > most:
            text = f"{title} needs {shown}, above the max of {format_bytes(most)}"
            if self.memory.on_exceed == "deny":
                return Note("denied", Reason.ABOVE_MAX, f"{text}: {size.why}", self._rule("max"))
            return Note("warning", Reason.ABOVE_MAX, f"{text}, and is left as it came", self._rule("max"))
        if size.size > LARGEST_SIZE:
            return Note(
                "warning", Reason.ABOVE_MAX, f"{title} is not sized: no node has {shown}", self._rule()
            )
        # A limit of 1.1Gi is rounded up and such a maximum down, but a limit that stays is copied exactly.
        is_the_maximum = size.size == self.now.limit == (limits.container_maximum(self.pod) or 0) + 1
        if not is_the_maximum and (
            cause := limits.range_refusal(self.pod, "Container", Amounts(size.size, size.size))
        ):
            return Note(
                "warning", Reason.LIMIT_RANGE, f"{title} is not sized to {shown}: {cause}", self._rule()
            )
        return None

    def _is_allowed(self, size: ContainerSize) -> bool:
        if refusal := self._refusal(size):
            self.notes.notes.append(refusal)
        return refusal is None

    def _by_oom_record(
        self, jvm: Jvm, size: ContainerSize, basis: OwnerSize, what_fits: int | None
    ) -> ContainerSize:
        notes, memory, container = self.notes, self.memory, self.container
        if not (container.oom_records and memory.oom):
            return size
        record, title, rule = self._record(basis), container.title, self._rule("oom")
        chosen = ceil_mib(self.original.amounts.larger)
        shrunk_from = chosen if record and record.killed and chosen > ceil_mib(size.size) else 0
        # Unshrunk, a container over the max would have been left as it came, unless the rule denies those.
        ceiling = self._ceiling(what_fits, 0 if memory.on_exceed == "deny" else shrunk_from * MIB)
        if not (record and memory.max and ceiling):
            why = (
                "it is for another size than the owner now asks for"
                if memory.max
                else "no rule gives memory.max"
            )
            notes.keep(Reason.OOM, f"{title} has an OOM history, which does not apply: {why}", rule)
            return size

        def need_for(heap: int) -> int:
            need = need_of(replace(jvm, heap=heap * MIB), self.hints, memory)
            return need.total if need else 0

        is_own_heap = ceil_mib(jvm.heap or 0) == basis.heap
        can_grow = bool(memory.oom.grow_heap and container.heap_site and is_own_heap)
        # A heap that was exhausted below its owner's size had been cut, and is whole again.
        if record.exhausted >= max(1, basis.heap) and not can_grow:
            why = "podshaper cannot safely rewrite it" if memory.oom.grow_heap else "growHeap is off"
            text = f"{title} has exhausted its heap of {record.exhausted}Mi; more overhead would not help"
            notes.warn(Reason.HEAP_EXHAUSTED, f"{text}, and {why}", rule)

        kill = step_after_kill(record, memory.oom, jvm, shrunk_from)
        if kill.limit and not size.has_limit:  # The pod's limit rises to the sum of its containers' requests.
            kill = replace(kill, limit=max(0, kill.limit - self.beside // MIB))
        own, spare = ceil_mib(size.size), size.spare // MIB
        raised = raise_for(record, memory.oom, kill, own, spare, ceiling[0], need_for if can_grow else None)
        size = replace(size, record=record)
        if kill.futility:
            size = replace(size, futility=f"{title} may be OOMKilled again: {kill.futility}")
            notes.warn(Reason.OOM_HEAP_FOLLOWS, size.futility, rule)
        if raised.wanted > raised.size:
            stop = f"{title} stops at {raised.size}Mi for {ceiling[1]}"
            size = replace(size, ceiling=f"{stop}, though its OOM history asks for {raised.wanted}Mi")
            notes.warn(Reason.OOM_CEILING, size.ceiling, rule)
        if raised.size == ceil_mib(size.size) and not raised.heap:
            return size
        return replace(
            size,
            size=raised.size * MIB,
            why=f"{size.why}; {raised.why}",
            rule=rule,
            is_standing=False,
            raised=size.raised + raised.size * MIB - size.size,
            heap=basis.heap if raised.heap else 0,
            grown=raised.heap,
        )

    def _terms(self, jvm: Jvm, need: Need | None, size: ContainerSize | None) -> MeasureTerms:
        """Returns the terms for measured sizing. Their basis is what webhook and controller both see."""
        heap, came = need.heap if need and need.is_known else 0, self.original.amounts
        limit = ceil_mib(size.size if size and not size.is_standing else came.larger or self.now.larger)
        limit = max(limit, need.total) if need and heap else limit
        ceiling = self._ceiling(None if self.memory.max else measured.MOST_GROWTH * limit * MIB)
        terms = MeasureTerms(
            basis=OwnerSize(0 if jvm.is_configured else heap, ceil_mib(came.limit)),
            base=MemorySize(heap, limit),
            jvm=jvm,
            hints=self.hints,
            memory=self.memory,
            ceiling=ceiling[0] if ceiling else 0,
            least_limit=ceil_mib(limits.container_minimum(self.pod)),
        )
        return terms.with_site(self.container.heap_site)

    def _by_measured_use(
        self, terms: MeasureTerms, size: ContainerSize, what_fits: int | None
    ) -> ContainerSize:
        notes, title, rule = self.notes, self.container.title, self._rule("measure")
        stored = next((each for each in self.container.measured if each.basis == terms.basis), None)
        if stored is None:
            if self.pod.sizes_error:
                notes.warn(Reason.BAD_SIZES, f"{title} has no measured size: {self.pod.sizes_error}", rule)
            else:
                notes.keep(Reason.MEASURED, f"{title} has not been measured yet at its owner's size", rule)
            return size
        evidence = measured.evidence_in_words(stored.evidence, terms.period)
        target = f"; its steps would end at {measured.size_in_words(stored.target)}" if stored.target else ""
        notes.keep(Reason.MEASURED, f"{title} is measured: {evidence}{target}", rule)
        if not stored.size or terms.measure.apply in (None, "none"):
            return size

        no_cut = (
            "its OOM history applies"
            if size.record
            else ""
            if terms.measure.apply == "both"
            else "apply is up"
        )
        has = MemorySize(size.grown or terms.base.heap, ceil_mib(size.size))
        ceiling = min(terms.ceiling, (what_fits or LARGEST_SIZE) // MIB)
        change = measured.apply_measured(replace(terms, ceiling=ceiling), stored.size, has, no_cut)
        if change.refusal:
            wanted = measured.size_in_words(stored.size)
            notes.keep(Reason.MEASURED, f"{title} does not get its measured {wanted}: {change.refusal}", rule)
        if change.wanted:
            text = (
                f"{title} stops at {change.size.limit}Mi, though its measured use asks for {change.wanted}Mi"
            )
            notes.warn(Reason.MEASURED_CEILING, text, rule)
        if (new := change.size) == has:
            return size
        is_rewritten = new.heap != terms.base.heap
        return replace(
            size,
            size=new.limit * MIB,
            why=f"{size.why}; by its measured use, {measured.size_in_words(new)}",
            rule=rule,
            is_standing=False,
            raised=size.raised + max(0, new.limit - has.limit) * MIB,
            heap=terms.base.heap if is_rewritten else 0,
            grown=new.heap if is_rewritten else 0,
            measured=new.limit,
        )

    def _with_headroom(self, size: ContainerSize, ceiling: tuple[int, str] | None) -> ContainerSize:
        """Adds the rule's headroom, as far as the ceiling allows."""
        if not self.memory.headroom:
            return size
        # A limit that stands may hold an earlier pass's headroom already.
        base = ceil_mib(self.original.amounts.larger if size.is_standing else size.size)
        wanted = base + formula.share_of(base, self.memory.headroom)
        most, name = ceiling or (LARGEST_SIZE // MIB, "any node")
        if (added := min(wanted, most) * MIB - size.size) <= 0:
            return size
        why = f"{size.why}; + headroom {ceil_mib(added)}Mi{f', up to {name}' if wanted > most else ''}"
        return replace(
            size, size=size.size + added, why=why, rule=self._rule("headroom"), raised=size.raised + added
        )

    def _warn_if_cramped(self, jvm: Jvm, need: Need | None, size: ContainerSize) -> None:
        """Warns where the size that we arrive at may leave too little beside the heap."""
        title, total, original = self.container.title, size.size // MIB, self.original
        unseen = formula.unseen_need(jvm)
        if need is None:
            need_in = formula.need_of_share if size.measured else formula.safe_need_of_share
            share = need_in(jvm, size.size, self.hints, self.memory)
            if not share or share.total <= total:
                return
            text = (
                f"{title} has a heap of {share.heap}Mi in a limit of {total}Mi ({jvm.source}), and needs "
                f"{share.total - share.heap}Mi beside it; lower the percentage"
            )
        elif not unseen or self.hints.annotated_overhead is not None:
            return
        # A limit that is the owner's needs no warning, and one that is cut gets another.
        elif (
            size.has_limit
            and size.size > original.amounts.limit
            and not size.measured
            and total - need.heap < formula.ample_overhead(need)
        ):
            text = (
                f"{title} gets only {total - need.heap}Mi beside its heap, but {unseen}; "
                f"set a higher limit, or annotate {contract.OVERHEAD}: {formula.ample_overhead(need)}Mi"
            )
        else:
            return
        self.notes.warn(Reason.SMALL_OVERHEAD, text, size.rule)
