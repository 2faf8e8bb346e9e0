"""Sizes one container from its heap, and asks `next_size` what its history makes of that."""

from collections.abc import Mapping
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace

from webhook.documents.values import LARGEST_SIZE
from webhook.engines import engine_of
from webhook.formats import contract
from webhook.formats.history import CAPS, NO_SIZES, Cap, JvmSizes, OomRecord, OwnerSize
from webhook.formats.memory import OriginalMemory, SizingRecord
from webhook.formats.sizes import ResourceSize
from webhook.jvm import Jvm
from webhook.jvm.caps import CapSite
from webhook.jvm.model import Certainty
from webhook.kube.quantity import MIB, ceil_mib, format_bytes
from webhook.kube.resources import Amounts
from webhook.notes import Note, Notes, Reason
from webhook.policy.merge import MergedRules
from webhook.policy.schema import Memory
from webhook.shaping.decision import MemoryNeed
from webhook.shaping.input import ContainerInput, PodInput
from webhook.shaping.memory import limits
from webhook.sizing import formula
from webhook.sizing.first_limit import first_limit
from webhook.sizing.formula import Hints, Need, need_of
from webhook.sizing.history import History
from webhook.sizing.next_size import NextSize, SizeReason, next_size
from webhook.sizing.terms import Ceilings, Terms

_UNRECOGNISED = Jvm("java", source="the container shows no JVM")


class ContainerSize(Struct, frozen=True):
    """A container's new request and limit, in bytes, with the steps that led to them."""

    original: OriginalMemory
    size: int
    steps: tuple[SizeReason, ...]
    has_limit: bool = True  # Otherwise the size is only a request.
    keeps_request: bool = False  # The size is only a limit.
    raised: int = 0  # the part of `size` that is beyond the need, and so gives way to a ceiling
    heap: int = 0  # These two are the owner's heap and what it becomes, in MiB, and zero unless it changes.
    grown: int = 0
    measured: int = 0  # the measured limit that was applied, in MiB
    caps: Mapping[Cap, tuple[int, int]] = {}  # the owner's and what each becomes, for those that change

    @property
    def why(self) -> str:
        return "; ".join([each.why for each in self.steps])

    def rule(self, rules: MergedRules) -> str:
        """Returns the rule whose value decided the size."""
        key: tuple[str, ...] = ()
        for step in self.steps:
            key = step.key or key
        return _rule(rules, *key)

    @property
    def amounts(self) -> Amounts:
        request = self.original.amounts.request if self.keeps_request else self.size
        return Amounts(request, self.size if self.has_limit else 0)

    def cap_changes(self, container: ContainerInput, earlier: SizingRecord | None) -> dict[Cap, int]:
        """Returns each cap that the container does not have yet, or must have back."""
        if not (site := container.cap_site):
            return {}
        wanted = site.owners(earlier) | {name: size for name, (_, size) in self.caps.items()}
        return {name: size for name, size in wanted.items() if size != site.sizes.cap(name)}

    def rewrites_heap(self, container: ContainerInput) -> bool:
        return bool(self.grown and container.jvm and container.jvm.heap != self.grown * MIB)


def _rule(rules: MergedRules, *key: str) -> str:
    """Returns the rule that gave a key of `memory`, or else the first that has the section."""
    return rules.rule_of("memory", *key) or rules.rule_of("memory")


@dataclass(slots=True)
class Sizer:
    """Works out one container's size, and adds to `notes`."""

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
    _is_standing: bool = False  # Its size is the limit that it has now.
    _spare: int = 0
    _caps: JvmSizes = NO_SIZES  # its owner's

    def size(
        self, record: SizingRecord | None, allowance: int | None
    ) -> tuple[ContainerSize | None, MemoryNeed]:
        """Returns the size, or None to leave the container as it is, and what its JVM needs.

        `record` is what an earlier pass left. `allowance` caps what may be added beyond the need.
        """
        container, memory, jvm = self.container, self.memory, self.container.jvm or _UNRECOGNISED
        if record and record.owners_heap(jvm.heap):  # We start again from the owner's.
            jvm = replace(jvm, heap=record.heap * MIB)
        if container.cap_site:
            jvm = self._with_own_caps(jvm, container.cap_site, record)
        need = need_of(jvm, self.hints, memory)
        size = self._by_heap(jvm, need)
        if refusal := size and self._refusal(size):
            self.notes.notes.append(refusal)
        room = 0 if allowance is None or size is None else size.size + allowance
        if (
            size
            and need
            and not refusal
            and size.has_limit
            and not (self.original.amounts.limit or self._pod_limit)
        ):
            size = self._as_first_limit(jvm, need, size, room)
        basis = self._basis(jvm, need, size)
        is_tighter = bool(size and need and self.original.is_looser_than(size.amounts))
        terms = following = None
        if container.history or memory.measure or memory.headroom:
            terms = self._terms(jvm, need, size, room, basis, is_tighter=is_tighter)
        if size is None and self._pod_limit and memory.if_no_limit != "skip":
            return None, self._need(jvm, need, terms, basis)  # A kill at that limit will size it.
        if size is None and jvm.kind in engine_of(jvm).silent_kinds and memory.if_no_limit != "skip":
            return None, self._need(jvm, need, terms, basis)  # An error will tell its heap.
        if size is None or refusal:
            return None, self._need(jvm, need, terms)
        if terms:
            standing = ceil_mib(size.size) if self._is_standing else None
            following = next_size(terms, container.history or History(), standing=standing)
            size = self._moved(size, terms, following)
        if record and container.jvm and record.owners_heap(container.jvm.heap):
            size = self._after_rewrite(size, record, must_fit=allowance is not None)
        if not (size := self._with_request_kept(size)):
            return None, self._need(jvm, need, terms)
        self._warn_if_cramped(jvm, need, size)
        return size, self._need(jvm, need, terms, basis, size, following, is_tighter=is_tighter)

    def _with_own_caps(self, jvm: Jvm, site: CapSite, record: SizingRecord | None) -> Jvm:
        """Starts again from the owner's caps, and from the owner's limit, as ours holds their growth."""
        own = site.owners(record)
        self._caps = replace(site.sizes, **own)
        if record and own and self.now == record.given and not jvm.heap:
            self.now = self.original.amounts
        if "direct" in own and ceil_mib(jvm.direct) == site.sizes.direct:
            jvm = replace(jvm, direct=own["direct"] * MIB)
        if "metaspace" in own and ceil_mib(jvm.metaspace) == site.sizes.metaspace:
            size = own["metaspace"] * MIB
            jvm = replace(jvm, metaspace=size, non_heap=jvm.non_heap and jvm.non_heap - jvm.metaspace + size)
        return jvm

    def _terms(
        self,
        jvm: Jvm,
        need: Need | None,
        size: ContainerSize | None,
        room: int,
        fault_basis: OwnerSize,
        *,
        is_tighter: bool,
    ) -> Terms:
        """Returns the terms, whose basis is what the webhook and the controller both see."""
        heap, came = need.heap if need and need.is_known else 0, self.original.amounts
        limit = ceil_mib(size.size if size and not self._is_standing else came.larger or self.now.larger)
        terms = Terms(
            ResourceSize(heap, max(limit, need.total) if need and heap else limit),
            came,
            jvm,
            self.hints,
            self.memory,
            self._ceilings(room),
            OwnerSize(0 if jvm.is_configured else heap, ceil_mib(came.limit)),
            fault_basis,
            least_limit=ceil_mib(limits.container_minimum(self.pod)),
            spare=self._spare,
            beside=None if size and size.has_limit else self.beside // MIB,
            is_tighter=is_tighter,
            needs_limit=self.needs_limit,
            caps=self._caps,
            movable=tuple(filter(site.can_move, CAPS)) if (site := self.container.cap_site) else (),
        )
        return terms.with_site(self.container.heap_site) if self.container.heap_site else terms

    def _moved(self, size: ContainerSize, terms: Terms, following: NextSize) -> ContainerSize:
        """Returns the size that follows from the history, and passes its notes on."""
        for note in following.notes:
            rule = self._rule(note.rule) if note.rule else size.rule(self.rules)
            self.notes.notes.append(replace(note, text=f"{self.container.title} {note.text}", rule=rule))
        if not following.steps:
            return size
        heap, limit = following.size.heap, following.size.limit * MIB
        is_own = terms.came.limit and following.said(Reason.LIMIT_TAKEN_BACK)
        return ContainerSize(
            self.original,
            terms.came.limit if is_own else limit,
            size.steps + following.steps,
            following.has_limit,
            raised=0 if is_own else size.raised + max(0, limit - size.size),
            heap=terms.base.heap if heap != terms.base.heap else 0,
            grown=heap if heap != terms.base.heap else 0,
            measured=following.measured,
            caps={name: (terms.caps.cap(name), cap) for name in CAPS if (cap := following.caps.cap(name))},
        )

    def _after_rewrite(self, size: ContainerSize, record: SizingRecord, *, must_fit: bool) -> ContainerSize:
        """Returns the size of a container whose heap an earlier pass has rewritten."""
        is_measured = record.measured or size.measured
        # A grown heap gives way if the pod no longer fits, or if somebody has set another size since.
        gives_way = size.grown < record.grown and (must_fit or self.now != record.given)
        if self.container.heap_site and (is_measured or gives_way):
            return replace(size, heap=record.heap, grown=size.grown or record.heap)
        if size.grown >= record.grown:
            return size
        why = SizeReason(f"its heap has been grown to {record.grown}Mi already")
        return replace(size, size=self.now.larger, steps=(why,), raised=0, heap=0, grown=0, caps=record.caps)

    @property
    def _pod_limit(self) -> int:
        """The owner's pod-level limit, which binds a container with none of its own."""
        return Amounts.of(self.pod.spec.resources).limit

    def _ceilings(self, room: int) -> Ceilings:
        return Ceilings(limits.container_maximum(self.pod) or 0, room)

    def _rule(self, *key: str) -> str:
        return _rule(self.rules, *key)

    def _basis(self, jvm: Jvm, need: Need | None, size: ContainerSize | None) -> OwnerSize:
        """Returns the owner's size, under which an OOM record is kept.

        An engine's configuration may be made after its pod, so the webhook and the controller would see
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
        return self.container.history.record_at(basis) if self.container.history else None

    def _need(
        self,
        jvm: Jvm,
        need: Need | None,
        terms: Terms | None,
        basis: OwnerSize | None = None,
        size: ContainerSize | None = None,
        following: NextSize | None = None,
        *,
        is_tighter: bool = False,
    ) -> MemoryNeed:
        """Returns what the controller and the reports are told."""
        memory, limit = self.memory, self.original.amounts.limit
        certainty: Certainty = jvm.certainty_in(limit)
        source = jvm.source
        if need and (need.heap != ceil_mib(jvm.heap or 0) and not need.is_likely):  # It is not the pod's.
            certainty, source = "certain" if need.is_known else "likely", need.source
        need = need or formula.safe_need_of_share(jvm, limit, self.hints, memory)
        heap, total = (need.heap * MIB, need.total * MIB) if need else (jvm.heap_in(limit), 0)
        learns, given = bool(memory.oom and memory.max), size.amounts if size else Amounts(0, 0)
        return MemoryNeed(
            self.container.name,
            heap,
            total,
            self.container.jvm,
            certainty,
            source,
            size=size.size if size else 0,
            request=given.request,
            limit=given.limit,
            grown_heap=size.grown * MIB if size else 0,
            why=size.why if size else "",
            basis=basis if learns or is_tighter else None,
            is_only_guarded=is_tighter and not learns,
            terms=terms if memory.measure else None,
            following=following,
        )

    def _by_heap(self, jvm: Jvm, need: Need | None) -> ContainerSize | None:
        original = self.original
        allow_shrink = bool(
            self.memory.allow_shrink and (self.hints.annotated_heap or jvm.certain or not jvm.doubt)
        )
        allow_shrink = allow_shrink and not (need and formula.seen_beyond(jvm, need))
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
            key: tuple[str, ...] = ("allow_shrink",)
        else:
            key = need.owed_to if amount == need.total * MIB else ()
        size = ContainerSize(original, amount, (SizeReason(why, key),))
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
            self._is_standing = True
            return ContainerSize(self.original, size, (SizeReason(why),))
        record = self._pod_limit and self._record(OwnerSize(limit=ceil_mib(self._pod_limit)))
        if record and record.killed and self.memory.oom and self.memory.max:
            why = f"its heap {doubt}, and spec.resources gives its limit"
            self._is_standing = True
            return ContainerSize(self.original, self.original.amounts.request, (SizeReason(why),), False)
        text = f"{self.container.title} is not sized: it has no memory limit and its heap {doubt}"
        self.notes.warn(
            Reason.UNKNOWN_HEAP, f"{text}; set a limit, or annotate {contract.HEAP}", self._rule()
        )
        return None

    def _as_first_limit(self, jvm: Jvm, need: Need, size: ContainerSize, room: int) -> ContainerSize:
        """Gives the size of a container that had no limit the room that one needs, or makes it a request."""
        limit = first_limit(self.container.uses, jvm, need, self.hints, self.memory)
        most, name = self._ceilings(room).lowest(self.memory)
        doubt = limit.doubt
        if not doubt and limit.least > max(most, ceil_mib(size.size)):
            doubt = f"one would have to be {limit.least}Mi, which is more than {name}"
        if doubt and not self.needs_limit:
            text = f"{self.container.title} gets a request but no limit, as {doubt}"
            reason = Reason.SMALL_OVERHEAD if doubt == formula.unseen_need(jvm) else Reason.NO_FIRST_LIMIT
            self.notes.warn(
                reason, f"{text}; set one, or annotate {contract.OVERHEAD}", size.rule(self.rules)
            )
            return replace(size, has_limit=False)
        if (added := min(limit.wanted, most) * MIB - size.size) <= 0:
            return size
        why = f"{need.arithmetic}; {limit.arithmetic}{f', up to {name}' if limit.wanted > most else ''}"
        self._spare = min(added, max(0, size.size + added - limit.least * MIB)) // MIB
        return replace(
            size, size=size.size + added, steps=(SizeReason(why, size.steps[0].key),), raised=added
        )

    def _with_request_kept(self, size: ContainerSize) -> ContainerSize | None:
        """Leaves the request as it came where something is worked out from it. The limit may still change."""
        if self.pod.autoscaler:
            why = f"HorizontalPodAutoscaler {self.pod.autoscaler} scales the pod by its share of that request"
        elif self.container.reads_request:
            why = "its JVM's sizes may be worked out from that request"
        else:
            return size
        came, title = self.original.amounts, self.container.title
        if size.size == came.request:
            return size
        self.notes.keep(
            Reason.REQUEST_KEPT, f"{title} keeps its memory request: {why}", size.rule(self.rules)
        )
        if not came.limit:
            return None
        # A limit that stays is not rounded up, as the request would not follow it.
        limit = came.limit if ceil_mib(came.limit) == ceil_mib(size.size) else max(size.size, came.request)
        kept = replace(size, size=limit, keeps_request=True)
        if cause := limits.range_refusal(self.pod, "Container", kept.amounts):
            self.notes.warn(
                Reason.LIMIT_RANGE, f"{title} is not sized to {kept.amounts}: {cause}", size.rule(self.rules)
            )
            return None
        return kept

    def _refusal(self, size: ContainerSize) -> Note | None:
        """Returns why `memory.max` or a LimitRange does not allow one container this size, if so."""
        most = self.memory.max
        if size.size <= (most or LARGEST_SIZE) and not self.pod.ranges:
            return None
        title, shown = self.container.title, format_bytes(size.size)
        if most and size.size > most:
            text = f"{title} needs {shown}, above the max of {format_bytes(most)}"
            # A pod that is denied is never seen, so what was observed of it could not be corrected.
            seen = self.container.jvm and self.container.jvm.observed
            if self.memory.on_exceed == "deny" and not (seen and not seen.is_stated):
                return Note("denied", Reason.ABOVE_MAX, f"{text}: {size.why}", self._rule("max"))
            return Note("warning", Reason.ABOVE_MAX, f"{text}, and is left as it came", self._rule("max"))
        if size.size > LARGEST_SIZE:
            text = f"{title} is not sized: no node has {shown}"
            return Note("warning", Reason.ABOVE_MAX, text, self._rule())
        # A limit of 1.1Gi is rounded up and such a maximum down, but a limit that stays is copied exactly.
        is_the_maximum = size.size == self.now.limit == (limits.container_maximum(self.pod) or 0) + 1
        if not is_the_maximum and (
            cause := limits.range_refusal(self.pod, "Container", Amounts(size.size, size.size))
        ):
            return Note(
                "warning", Reason.LIMIT_RANGE, f"{title} is not sized to {shown}: {cause}", self._rule()
            )
        return None

    def _warn_if_cramped(self, jvm: Jvm, need: Need | None, size: ContainerSize) -> None:
        """Warns where the size that we arrive at may leave too little beside the heap."""
        if not (unseen := formula.unseen_need(jvm)) and need:
            return
        title, total, original = self.container.title, size.size // MIB, self.original
        if need is None:
            need_in = formula.need_of_share if size.measured else formula.safe_need_of_share
            share = need_in(jvm, size.size, self.hints, self.memory)
            if not share or share.total <= total:
                return
            text = (
                f"{title} has a heap of {share.heap}Mi in a limit of {total}Mi ({jvm.source}), and needs "
                f"{share.total - share.heap}Mi beside it; lower the percentage"
            )
        elif self.hints.annotated_overhead is not None:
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
        self.notes.warn(Reason.SMALL_OVERHEAD, text, size.rule(self.rules))
