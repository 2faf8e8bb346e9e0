"""Defines Kubernetes' scheduling types as a policy may write them.

Whatever loads here is copied into pods, so each type refuses all that the API server would.
"""

from typing import Annotated, Literal

import msgspec
from msgspec import field

from webhook.documents.convert import Scalar, Section
from webhook.documents.errors import Faults
from webhook.documents.values import INT64, Count, LabelKey, LabelValue, NamespaceName, NodeName, integer
from webhook.kube import names
from webhook.kube.pod import Toleration
from webhook.kube.selectors import PREFERRED, REQUIRED

Weight = Annotated[int, integer(1, 100)]
Seconds = Annotated[int, INT64]
TaintKey = Annotated[str, Scalar(lambda text: text and names.label_key(text))]


class RuleToleration(Section, frozen=True):
    key: TaintKey = ""
    operator: Literal["", "Equal", "Exists"] = ""
    value: LabelValue = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""
    toleration_seconds: Seconds | None = None

    def as_in_pod(self) -> Toleration:
        return Toleration(self.key, self.operator, self.value, self.effect, self.toleration_seconds)

    def faults(self) -> Faults:
        if self.operator == "Exists" and self.value:
            yield ("value",), "must be empty when operator is Exists"
        if self.operator != "Exists" and not self.key:
            yield ("operator",), "must be Exists when there is no key"
        if self.toleration_seconds is not None and self.effect != "NoExecute":
            yield ("tolerationSeconds",), "needs effect NoExecute"


def _value_faults(operator: str, values: tuple[str, ...]) -> Faults:
    if operator in ("In", "NotIn") and not values:
        yield ("values",), f"{operator} needs at least one value"
    if operator in ("Exists", "DoesNotExist") and values:
        yield ("values",), f"{operator} takes no values"
    if operator in ("Gt", "Lt") and not (len(values) == 1 and values[0].isdigit() and len(values[0]) < 19):
        yield ("values",), f"{operator} takes exactly one whole number"


class LabelRequirement(Section, frozen=True):
    key: LabelKey
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[LabelValue, ...] = ()

    def faults(self) -> Faults:
        return _value_faults(self.operator, self.values)


class LabelSelector(Section, frozen=True):
    match_labels: dict[LabelKey, LabelValue] = field(default_factory=dict)
    match_expressions: tuple[LabelRequirement, ...] = ()

    def requirements(self) -> list[LabelRequirement]:
        """Returns `matchLabels` and `matchExpressions` as one list of requirements."""
        exact = [LabelRequirement(key, "In", (value,)) for key, value in self.match_labels.items()]
        return [*exact, *self.match_expressions]


class NodeRequirement(Section, frozen=True):
    """A requirement on a node's label, which unlike a pod's may be compared as a number."""

    key: LabelKey
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: tuple[LabelValue, ...] = ()

    def faults(self) -> Faults:
        return _value_faults(self.operator, self.values)


class FieldRequirement(Section, frozen=True):
    """A requirement on a node's name, the only field that Kubernetes lets a term match."""

    key: Literal["metadata.name"]
    operator: Literal["In", "NotIn"]
    values: tuple[NodeName, ...]

    def faults(self) -> Faults:
        if len(self.values) != 1:
            yield ("values",), "matchFields takes exactly one value; write a term for each node"


class NodeTerm(Section, frozen=True):
    """Matches the nodes that meet all of its requirements."""

    match_expressions: tuple[NodeRequirement, ...] = ()
    match_fields: tuple[FieldRequirement, ...] = ()

    def faults(self) -> Faults:
        if not (self.match_expressions or self.match_fields):
            yield (), "an empty term matches no node"


class NodeTerms(Section, frozen=True):
    """Alternatives, of which a node must match one."""

    node_selector_terms: tuple[NodeTerm, ...]

    def faults(self) -> Faults:
        if not self.node_selector_terms:
            yield ("nodeSelectorTerms",), "needs at least one term"


class PreferredNodeTerm(Section, frozen=True):
    weight: Weight
    preference: NodeTerm


class NodeAffinity(Section, frozen=True):
    required: NodeTerms | None = field(default=None, name=REQUIRED)
    preferred: tuple[PreferredNodeTerm, ...] = field(default=(), name=PREFERRED)


def _label_key_faults(name: str, keys: tuple[str, ...], selector: LabelSelector | None) -> Faults:
    if keys and selector is None:
        yield (name,), "needs a labelSelector"
    taken = {requirement.key for requirement in selector.requirements()} if selector else set()
    for index, key in enumerate(keys):
        if key in taken:
            yield (name, index), f"{key!r} is already in the labelSelector or in this list"
        taken.add(key)


class PodTerm(Section, frozen=True):
    """Picks other pods, and names the node label that says what counts as near them."""

    topology_key: LabelKey
    label_selector: LabelSelector | None = None
    namespaces: tuple[NamespaceName, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[LabelKey, ...] = ()
    mismatch_label_keys: tuple[LabelKey, ...] = ()

    def faults(self) -> Faults:
        yield from _label_key_faults("matchLabelKeys", self.match_label_keys, self.label_selector)
        if self.mismatch_label_keys and self.label_selector is None:
            yield ("mismatchLabelKeys",), "needs a labelSelector"
        for key in sorted({*self.match_label_keys} & {*self.mismatch_label_keys}):
            yield ("mismatchLabelKeys",), f"{key!r} is also in matchLabelKeys"


class PreferredPodTerm(Section, frozen=True):
    weight: Weight
    pod_affinity_term: PodTerm


class PodAffinity(Section, frozen=True):
    """Affinity to other pods, or anti-affinity."""

    required: tuple[PodTerm, ...] = field(default=(), name=REQUIRED)
    preferred: tuple[PreferredPodTerm, ...] = field(default=(), name=PREFERRED)


class Affinity(Section, frozen=True):
    """The `affinity` that a rule adds to a pod's own."""

    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class SpreadConstraint(Section, frozen=True):
    max_skew: Count
    topology_key: LabelKey
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"]
    label_selector: LabelSelector | None = None
    min_domains: Count | None = None
    node_affinity_policy: Literal["Honor", "Ignore"] | None = None
    node_taints_policy: Literal["Honor", "Ignore"] | None = None
    match_label_keys: tuple[LabelKey, ...] = ()

    def faults(self) -> Faults:
        if self.min_domains and self.when_unsatisfiable != "DoNotSchedule":
            yield ("minDomains",), "needs whenUnsatisfiable: DoNotSchedule"
        yield from _label_key_faults("matchLabelKeys", self.match_label_keys, self.label_selector)


def malformed(affinity: object, spreads: object) -> str | None:
    """Says where a pod's or a task group's constraints are not of these types. It quotes no value."""
    for name, value, kind in (
        ("affinity", affinity, Affinity),
        ("topologySpreadConstraints", spreads, tuple[SpreadConstraint, ...]),
    ):
        try:
            if value:
                msgspec.convert(value, kind)
        except msgspec.ValidationError as error:
            _, has_path, path = str(error).rpartition(" - at `$")
            return f"{name}{path.rstrip('`') if has_path else ''} is not valid"
    return None
