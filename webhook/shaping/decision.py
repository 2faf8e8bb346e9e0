"""What shaping decides, and the account that it gives of itself."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

from msgspec import Raw, Struct, field, json
from msgspec.structs import replace

from webhook.formats.history import OomRecord, OwnerSize
from webhook.jvm.model import Certainty, Jvm
from webhook.jvm.rewrite import Place
from webhook.kube.pod import PodSpec, Toleration
from webhook.kube.resources import Amounts
from webhook.notes import Note, Notes, Reason
from webhook.policy.schema import Rule
from webhook.shaping.patch import Op
from webhook.shaping.room import Claim
from webhook.sizing.next_size import NextSize
from webhook.sizing.terms import CpuTerms, Terms

_MOST_LOGGED = 20


class MemoryNeed(Struct, frozen=True, gc=False):
    """What one JVM container needs and gets, in bytes, for the reports and the controller."""

    container: str
    heap: int = 0  # zero where the heap is unknown
    need: int = 0  # zero then too, and for a heap that is too small a share of the limit to be a risk
    jvm: Jvm | None = None  # None where only an annotation or a rule says that the container is one
    certainty: Certainty = "unknown"  # how far `heap` can be trusted
    source: str = ""  # for people: where the heap was read, or why it is unknown
    size: int = 0  # This and the next four are empty if the container is not sized.
    request: int = 0
    limit: int = 0  # its own or, where it has a `basis`, else its pod's
    grown_heap: int = 0
    why: str = ""  # for people: how `size` was arrived at
    basis: OwnerSize | None = None  # what an OOM record would be kept under; None if the policy keeps none
    is_only_guarded: bool = False  # Its record is kept for no rule, but to take back a limit of ours.
    terms: Terms | None = None  # if the policy measures it
    following: NextSize | None = None  # what its history has made of its size

    @property
    def record(self) -> OomRecord | None:
        """The OOM record that applies, if one does."""
        return self.following.record if self.following else None


class Resize(Struct, frozen=True, gc=False, omit_defaults=True):
    """One container's memory before and after shaping, in bytes, as the log shows it."""

    container: str
    rule: str
    before: Amounts
    after: Amounts
    audit: bool = False  # Audit rules would do this, and so it is not done.


class RequestChange(Struct, frozen=True, gc=False):
    """What a pod's memory request grows by, with the rule that decided the most of that."""

    rule: str
    mode: Literal["enforce", "audit"]
    added: int  # in bytes, and negative if it shrinks


class Decision(Struct, frozen=True, dict=True):
    """All that `decide` has to say of one pod."""

    rules: tuple[str, ...] = ()  # the enforcing rules that matched
    audited: tuple[str, ...] = ()  # the audit rules that matched
    patch: tuple[Op, ...] = ()
    notes: tuple[Note, ...] = ()
    warnings: tuple[Note, ...] = ()  # those of the notes that the pod's creator should see
    denial: str = ""
    spec: PodSpec | None = None  # as placed, without its containers or a nodeName of ours
    labels: dict[str, str] = field(default_factory=dict)  # those that the patch adds
    max_executors: int | None = None  # the cap that this executor comes under
    demands: tuple[MemoryNeed, ...] = ()
    request_bytes: int | None = None  # the whole pod's memory request afterwards, if shaping got that far
    added_bytes: int = 0  # to the whole pod's memory request; negative if it shrank
    added_limit_bytes: int = 0
    outcome: Literal["unchanged", "shaped", "audited", "denied", "ignored"] = "unchanged"
    resizes: tuple[Resize, ...] = ()
    request_changes: tuple[RequestChange, ...] = ()
    naming: tuple[Rule, ...] = ()  # the rules by which its workload is named
    claim: Claim | None = None  # what the pod takes of its quotas and the nodes
    cpu_needs: dict[str, CpuTerms] = field(default_factory=dict)  # by container, where CPU is measured
    added_cpu: int = 0  # to the whole pod's request, in thousandths of a core; negative if it shrank

    @cached_property
    def encoded_patch(self) -> bytes:
        """The patch as JSON, or nothing if it is empty. Many pods share one decision."""
        return json.encode(self.patch) if self.patch else b""

    @cached_property
    def encoded_resizes(self) -> Raw | None:
        return Raw(json.encode(self.resizes[:_MOST_LOGGED])) if self.resizes else None


def left_alone(reason: Reason, why: str, rules: tuple[str, ...] = ()) -> Decision:
    """Returns the decision to admit a pod unchanged, with a warning."""
    warning = Note("warning", reason, f"the pod is admitted unchanged: {why}")
    return Decision(rules, notes=(warning,), warnings=(warning,))


class Draft(Notes):
    """A decision in the making. Each step of shaping reads it and adds to it."""

    spec: PodSpec  # as placed so far, without its containers
    ops: list[Op] = field(default_factory=list)
    last_ops: list[Op] = field(default_factory=list)  # These move items that `ops` go by the index of.
    labels: dict[str, str] = field(default_factory=dict)  # These are written last, and together.
    annotations: dict[str, str] = field(default_factory=dict)  # So are these.
    scheduler: str = ""  # the batch scheduler that the pod is handed to
    max_executors: int | None = None
    nodes: tuple[str, ...] = ()  # The pod is to be given one of these as its nodeName.
    pinned: tuple[str, ...] = ()  # It is bound to these nodes, by either means, and is not to wait for them.
    claim: Claim | None = None
    later_tolerations: tuple[Toleration, ...] = ()  # The controller adds these as it opens tiers.
    needs: tuple[MemoryNeed, ...] = ()
    memory: Sequence[Amounts] = ()  # what each container has once it is sized
    resizes: dict[int, Resize] = field(default_factory=dict)  # by the container's index
    request_bytes: int = 0
    added_bytes: int = 0
    added_limit_bytes: int = 0
    texts: dict[int, dict[Place, str]] = field(default_factory=dict)  # the containers' new texts, by index
    cpu_needs: dict[str, CpuTerms] = field(default_factory=dict)
    added_cpu: int = 0

    def extend(self, placed: "Draft") -> None:
        """Adds a placement that was worked out on a draft of its own."""
        self.notes += placed.notes
        self.ops += placed.ops
        self.labels |= placed.labels
        self.annotations |= placed.annotations
        self.spec, self.later_tolerations = placed.spec, placed.later_tolerations

    def with_all_tiers(self, spec: PodSpec) -> PodSpec:
        """Returns a spec as it will be once every tier is open."""
        later = self.later_tolerations
        return replace(spec, tolerations=(*(spec.tolerations or ()), *later)) if later else spec

    def change(self, reason: Reason, text: str, rule: str, ops: list[Op]) -> None:
        """Adds operations, with the note that accounts for them."""
        self.ops += ops
        self.notes.append(Note("changed", reason, text, rule))
