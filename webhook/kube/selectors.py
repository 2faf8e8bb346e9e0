"""Judges label selectors and node selectors, as the API server and the scheduler do."""

from collections.abc import Collection, Iterator, Mapping

from webhook.budget import spend
from webhook.kube.pod import Json

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
TERM_PARTS = ("matchExpressions", "matchFields")

_VALUES_A_STEP = 32

Expression = tuple[str, str, list[str]]  # one requirement of a selector: a key, an operator and values


def satisfies(labels: Mapping[str, str], key: str, operator: str, values: Collection[str]) -> bool:
    """Says whether these labels meet one requirement. An unknown operator raises ValueError."""
    value = labels.get(key)
    if len(values) > _VALUES_A_STEP:
        spend(len(values) // _VALUES_A_STEP)
    match operator:
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
        case "Gt" | "Lt":
            try:
                difference = int((value or "")[:20]) - int(next(iter(values))[:20])
            except (ValueError, StopIteration):
                return False
            return difference > 0 if operator == "Gt" else difference < 0
    raise ValueError(f"unknown selector operator {operator!r}")


def expressions(selector: Json) -> list[Expression]:
    """Returns all that a label selector requires, with its `matchLabels` written as expressions."""
    labels, listed = selector.get("matchLabels") or {}, selector.get("matchExpressions") or ()
    spend(2 + (len(labels) + len(listed)) // 2)
    exact = [(key, "In", [value]) for key, value in labels.items()]
    return exact + [
        (each.get("key", ""), each.get("operator", ""), each.get("values") or []) for each in listed
    ]


def unmet(selector: Json, labels: Mapping[str, str]) -> list[Expression]:
    """Returns the expressions of a label selector that these labels do not meet."""
    return [each for each in expressions(selector) if not satisfies(labels, *each)]


def required_terms(affinity: Json | None) -> list[Json]:
    """Returns the terms of a pod's required node affinity. A node must meet one of them, if there are any."""
    node_affinity = (affinity or {}).get("nodeAffinity") or {}
    return (node_affinity.get(REQUIRED) or {}).get("nodeSelectorTerms") or []


def pod_affinity_terms(affinity: Json | None) -> Iterator[Json]:
    """Yields every term of a pod's affinity and anti-affinity to other pods, required or preferred."""
    for kind in ("podAffinity", "podAntiAffinity"):
        lists = (affinity or {}).get(kind) or {}
        spend((len(lists.get(REQUIRED) or ()) + len(lists.get(PREFERRED) or ())) // 3)
        yield from lists.get(REQUIRED) or ()
        yield from (each.get("podAffinityTerm") or {} for each in lists.get(PREFERRED) or ())
