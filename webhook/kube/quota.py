"""Reads ResourceQuotas, as far as they bear on pods."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Literal, NamedTuple

from msgspec import Struct, field

from webhook.budget import spend
from webhook.kube import paths
from webhook.kube.objects import FactKind
from webhook.kube.pod import Metadata, PodSpec, View
from webhook.kube.quantity import LARGEST, QuantityError, parse_quantity
from webhook.kube.selectors import pod_affinity_terms, satisfies

_RESOURCES = ("requests.memory", "limits.memory", "requests.cpu")
_SIDES = ("requests.", "limits.")
_MOST_RESOURCES = 64
_MOST_SCOPES = 8
_LARGEST_SCOPE = 4096  # characters

MUST_SPECIFY = (*_RESOURCES, "limits.cpu")
"""If a quota limits one of these, it refuses a pod with a container that does not state it."""


class Scope(View, frozen=True):
    """Narrows a quota to some of its namespace's pods."""

    scope_name: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"] = "Exists"
    values: tuple[str, ...] = ()

    def covers(self, spec: PodSpec, *, is_best_effort: bool = False) -> bool:
        """Says whether a pod is in this scope. A scope that we do not know covers no pod."""
        match self.scope_name:
            case "BestEffort":
                return is_best_effort
            case "NotBestEffort":
                return not is_best_effort
            case "CrossNamespacePodAffinity":
                terms = pod_affinity_terms(spec.affinity)
                return any(term.get("namespaces") or "namespaceSelector" in term for term in terms)
            case "Terminating":
                return spec.active_deadline_seconds is not None
            case "NotTerminating":
                return spec.active_deadline_seconds is None
            case "PriorityClass":
                named = {"class": spec.priority_class_name} if spec.priority_class_name else {}
                return satisfies(named, "class", self.operator, self.values)
        return False


class _ScopeSelector(View, frozen=True):
    match_expressions: tuple[Scope, ...] = ()


class QuotaSpec(View, frozen=True):
    hard: dict[str, str | float] = field(default_factory=dict)
    scopes: tuple[str, ...] = ()
    scope_selector: _ScopeSelector = _ScopeSelector()


class Quota(Struct, frozen=True):
    """A ResourceQuota's hard limits, and the pods that they cover."""

    name: str
    hard: dict[str, int]  # what sizing can change, in bytes or thousandths of a core, by full name
    scopes: tuple[Scope, ...] = ()
    others: dict[str, int] = field(default_factory=dict)  # the rest for pods, such as `pods` and `limits.cpu`

    @classmethod
    def of(cls, name: str, spec: QuotaSpec) -> "Quota":
        """Returns what bears on pods. Without a scope that is too large, it only covers more of them."""
        selected = spec.scope_selector.match_expressions
        given = *map(Scope, spec.scopes[:_MOST_SCOPES]), *selected[:_MOST_SCOPES]
        scopes = tuple(each for each in given if sum(8 + len(one) for one in each.values) <= _LARGEST_SCOPE)
        limits: dict[str, int] = {}
        for key, quantity in _for_pods(spec.hard):
            resource = _full_name(key)
            limits[resource] = min(_whole(resource, quantity, math.floor), limits.get(resource, LARGEST))
        hard = {key: limits.pop(key) for key in _RESOURCES if limits.get(key, LARGEST) < LARGEST}
        return cls(name, hard, scopes, limits)

    @property
    def size(self) -> int:
        """About how many values it has."""
        return 4 + len(self.others) + sum(1 + len(each.values) for each in self.scopes)

    def covers(self, spec: PodSpec, *, is_best_effort: bool = False) -> bool:
        """Says whether a pod is in all of the scopes. No pod that has been sized is BestEffort."""
        spend(1 + len(self.scopes))
        return all(scope.covers(spec, is_best_effort=is_best_effort) for scope in self.scopes)


def _for_pods(amounts: dict[str, str | float]) -> list[tuple[str, str | float]]:
    """Returns the entries that a pod can count against. If there are too many, the usual ones come first."""
    keys = (key for key in amounts if key in ("pods", "count/pods") or _full_name(key).startswith(_SIDES))
    usual_first = sorted(keys, key=lambda key: len(key) > len("requests.memory"))
    return [(key, amounts[key]) for key in usual_first[:_MOST_RESOURCES]]


def _full_name(resource: str) -> str:
    is_bare = resource in ("memory", "cpu") or resource.startswith(("ephemeral-storage", "hugepages-"))
    return f"requests.{resource}" if is_bare else resource


def _whole(resource: str, quantity: str | float, rounded: Callable[[Fraction], int]) -> int:
    """Rounds an amount: a limit down and a use up, so that we never take a pod to fit that does not."""
    try:
        return rounded(parse_quantity(str(quantity)) * (1000 if resource.split(".")[-1] == "cpu" else 1))
    except QuantityError:  # It is beyond what any pod can ask for.
        return LARGEST


class _QuotaStatus(View, frozen=True):
    used: dict[str, str | float] = field(default_factory=dict)


class QuotaInUse(NamedTuple):
    """A quota, and what its status reports as used. That changes with every pod, so it is kept apart."""

    quota: Quota
    used: dict[str, int]  # by the keys of `hard` and `others`; empty while the quota has no status


class ResourceQuota(FactKind[QuotaInUse], frozen=True):
    resource = paths.RESOURCE_QUOTAS

    metadata: Metadata = Metadata()
    spec: QuotaSpec = field(default_factory=QuotaSpec)
    status: _QuotaStatus = field(default_factory=_QuotaStatus)

    def fact(self) -> QuotaInUse:
        used = {_full_name(key): _whole(key, each, math.ceil) for key, each in _for_pods(self.status.used)}
        return QuotaInUse(Quota.of(self.metadata.name, self.spec), used)
