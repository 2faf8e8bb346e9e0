"""Writes YuniKorn's task groups: our own, and what an operator's must learn from our rules.

YuniKorn holds a gang's places with placeholder pods, which it builds from the groups alone. A real pod takes
a placeholder's place only if it is no larger and may run on that node, so a group must be like its pods.
"""

from collections.abc import Iterator, Mapping

import msgspec
from msgspec.structs import replace

from webhook.engines.spark import labels as spark
from webhook.formats import batch
from webhook.kube.names import quoted
from webhook.kube.pod import Json, PodSpec, Toleration, View
from webhook.kube.quantity import QuantityError
from webhook.kube.resources import PodRequests, cpu_of, memory_of
from webhook.kube.selectors import expressions, pod_affinity_terms, unmet
from webhook.notes import Reason
from webhook.policy.scheduling import malformed
from webhook.shaping.batch.job import GangMembers, quantities
from webhook.shaping.decision import Draft
from webhook.shaping.input import PodInput

LONGEST = 32 * 1024  # bytes of a gang's placement, as each term is held against each group
_PLACEMENT = ("nodeSelector", "tolerations", "affinity", "topologySpreadConstraints")


class TaskGroup(View, frozen=True):
    """A group that somebody else has defined. No API server has checked it, so its types do."""

    name: str
    min_resource: dict[str, str | float] | None = None
    labels: dict[str, str] | None = None
    node_selector: dict[str, str] | None = None
    tolerations: tuple[Toleration, ...] | None = None
    affinity: Json | None = None
    topology_spread_constraints: tuple[Json, ...] | None = None

    def __post_init__(self) -> None:
        if fault := malformed(self.affinity, self.topology_spread_constraints):
            raise ValueError(fault)

    def placing(self, spec: PodSpec) -> PodSpec:
        """Returns the spec with this group's placement in place of its own."""
        return replace(
            spec,
            node_name="",
            node_selector=self.node_selector,
            tolerations=self.tolerations,
            affinity=self.affinity,
            topology_spread_constraints=self.topology_spread_constraints,
        )


def read_task_groups(annotation: str) -> list[TaskGroup]:
    """Returns the groups that an annotation defines, which are none if it cannot be read."""
    try:
        return msgspec.json.decode(annotation, type=list[TaskGroup]) if len(annotation) <= LONGEST else []
    except (msgspec.DecodeError, RecursionError):
        return []


def define_task_groups(gang: Mapping[str, GangMembers]) -> list[Json]:
    """Returns the definition of a group for each of these members, by the name that it is to have."""
    placed = _placeholders(gang)
    return [
        {"name": name, "minMember": each.count, "minResource": quantities(each.memory, each.cpu)}
        | placed[name]
        for name, each in gang.items()
    ]


def raise_task_group(pod: PodInput, requests: PodRequests, draft: Draft) -> bool:
    """Raises a pod's own task group to its size, or returns False if its definition cannot be read."""
    name = pod.annotation(batch.YUNIKORN_GROUP)
    try:
        groups = _definition(pod, draft)
        (own,) = (group for group in groups if group.get("name") == name)
        least = msgspec.convert(own.get("minResource", {}), dict[str, str | float])
        memory, cpu = memory_of(least), cpu_of(least)
    except (msgspec.DecodeError, RecursionError, QuantityError, ValueError):
        return False
    raised = quantities(
        requests.memory if requests.memory > memory else 0, requests.cpu if requests.cpu > cpu else 0
    )
    if raised:
        own["minResource"] = own.get("minResource", {}) | raised
        draft.annotations[batch.YUNIKORN_GROUPS] = msgspec.json.encode(groups).decode()
        draft.change(Reason.GANG, f"task group {quoted(name or '')} is raised to the pod's size", "", [])
    return True


def place_task_groups(pod: PodInput, gang: Mapping[str, GangMembers], rule: str, draft: Draft) -> None:
    """Gives the groups that a pod came with the placement, and any new CPU, that their pods will get."""
    try:
        groups, placed = _definition(pod, draft), _placeholders(gang)
    except (msgspec.DecodeError, RecursionError):
        return
    for index, group in enumerate(groups):
        if (wanted := placed.get(group["name"])) is None:
            continue
        least, cpu = group.get("minResource") or {}, quantities(0, gang[group["name"]].cpu)
        if least | cpu != least:
            group["minResource"] = least | cpu
            draft.annotations[batch.YUNIKORN_GROUPS] = msgspec.json.encode(groups).decode()
            draft.change(Reason.GANG, f"task group {quoted(group['name'])} gets its pods' CPU", rule, [])
        if labels := (group.get("labels") or {}) | wanted.get("labels", {}):
            wanted = wanted | {"labels": labels}
        if {key: group[key] for key in (*_PLACEMENT, "labels") if group.get(key)} != wanted:
            groups[index] = {key: value for key, value in group.items() if key not in _PLACEMENT} | wanted
            draft.annotations[batch.YUNIKORN_GROUPS] = msgspec.json.encode(groups).decode()
            draft.change(Reason.GANG, f"task group {quoted(group['name'])} is placed like its pods", rule, [])


def _definition(pod: PodInput, draft: Draft) -> list[Json]:
    text = draft.annotations.get(batch.YUNIKORN_GROUPS) or pod.annotation(batch.YUNIKORN_GROUPS)
    return msgspec.json.decode(text or "", type=list[Json])


def _placeholders(gang: Mapping[str, GangMembers]) -> dict[str, Json]:
    """Returns the placement of each group, with the labels by which the gang's terms must know its pods."""
    specs = {name: each.spec for name, each in gang.items()}

    def labels_of(name: str) -> dict[str, str]:
        own = gang[name].labels
        keys = {key for term in _terms(specs[name]) for key in _label_keys(term)}
        for term in (term for spec in specs.values() for term in _terms(spec)):
            keys.update(_deciding_keys(term, own))
        return {key: own[key] for key in sorted(keys) if key in own}

    # A Spark driver takes any pod that has both of these labels for one of its executors.
    for name, each in gang.items():
        is_executor = spark.role(each.labels) == spark.EXECUTOR
        if is_executor and {spark.APP, spark.ROLE} <= labels_of(name).keys():
            specs = {key: _without_role_terms(spec, each.labels) for key, spec in specs.items()}
    placed = {}
    for name, spec in specs.items():
        labels = {"labels": labels_of(name)} if labels_of(name) else {}
        encoded = msgspec.json.encode(placement_of(spec) | labels)
        placed[name] = msgspec.json.decode(encoded)
    return placed


def placement_of(spec: PodSpec) -> Json:
    """Returns the fields of a spec that a group copies, without the empty ones."""
    values = (spec.node_selector, spec.tolerations, spec.affinity, spec.topology_spread_constraints)
    return {key: value for key, value in zip(_PLACEMENT, values, strict=True) if value}


def _terms(spec: PodSpec) -> Iterator[Json]:
    """Yields all that selects other pods: the terms of affinity and anti-affinity, and spread constraints."""
    yield from pod_affinity_terms(spec.affinity)
    yield from spec.topology_spread_constraints or ()


def _label_keys(term: Json) -> list[str]:
    """Returns the keys whose values a term takes from the labels of the pod that has it."""
    return [*(term.get("matchLabelKeys") or ()), *(term.get("mismatchLabelKeys") or ())]


def _deciding_keys(term: Json, labels: Mapping[str, str]) -> list[str]:
    """Returns the labels that a placeholder needs for a term to select it exactly if it selects the pod."""
    selector = term.get("labelSelector") or {}
    if missed := unmet(selector, labels):
        is_missed_anyway = any(operator in ("In", "Exists") for _, operator, _ in missed)
        return [] if is_missed_anyway else [missed[0][0]]
    return [key for key, _, _ in expressions(selector)] + _label_keys(term)


def _without_role_terms(spec: PodSpec, executor: Mapping[str, str]) -> PodSpec:
    """Returns a spec without the terms that go by an executor's role. The real pods keep them."""

    def goes_by_role(term: Json) -> bool:
        return spark.ROLE in (*_deciding_keys(term, executor), *_label_keys(term))

    def kept(terms: list[Json] | tuple[Json, ...] | None) -> list[Json]:
        return [each for each in terms or () if not goes_by_role(each.get("podAffinityTerm") or each)]

    affinity = dict(spec.affinity or {})
    for kind in ("podAffinity", "podAntiAffinity"):
        lists = {name: kept(terms) for name, terms in (affinity.pop(kind, None) or {}).items()}
        if left := {name: terms for name, terms in lists.items() if terms}:
            affinity[kind] = left
    spreads = tuple(kept(spec.topology_spread_constraints))
    return replace(spec, affinity=affinity, topology_spread_constraints=spreads)
