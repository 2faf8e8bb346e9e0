"""Adds a rule's affinity to the pod's own, so that both hold and nothing is said twice."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from webhook.budget import pay_for_json, spend
from webhook.kube.pod import Json, PodSpec
from webhook.kube.selectors import REQUIRED, TERM_PARTS, required_terms
from webhook.policy.scheduling import Affinity
from webhook.shaping import patch

_PATH = "/spec/affinity"
_BYTES_A_STEP = 32  # Terms multiply, and at this rate a budget buys far less than a pod may hold.


class Combined(NamedTuple):
    """A pod's affinity with a rule's added to it."""

    affinity: Json | None
    ops: list[patch.Op]
    parents: list[int]  # for each required node term, the index of the pod's own that it grew from
    pod_terms: dict[tuple[str, str], list[Json]]  # those added about other pods, by kind and list


def combine(own: Json | None, affinity: Affinity, nodes: Sequence[str] = ()) -> Combined:
    """Adds a rule's affinity to the pod's own. With `nodes`, the pod must also run on one of them."""
    spend(10)
    pay_for_json(affinity)
    wanted: Json = _to_json(affinity)
    required = wanted.get("nodeAffinity", {}).pop(REQUIRED, {}).get("nodeSelectorTerms", [])
    pins = [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]} for node in nodes]
    own_terms = required_terms(own)
    grown = _both(own_terms, [term for _, term in _both(required, pins)])
    parents, terms = [parent for parent, _ in grown], [term for _, term in grown]

    additions: dict[str, Json] = {}
    pod_terms: dict[tuple[str, str], list[Json]] = {}
    for kind, lists in wanted.items():
        for name, items in lists.items():
            present = ((own or {}).get(kind) or {}).get(name) or []
            seen = set(map(_canonical, present))
            if new := {key: item for item in items if (key := _canonical(item)) not in seen}:
                additions.setdefault(kind, {})[name] = [*present, *new.values()]
                if kind != "nodeAffinity":
                    pod_terms[kind, name] = list(new.values())
    if terms != own_terms:
        additions.setdefault("nodeAffinity", {})[REQUIRED] = {"nodeSelectorTerms": terms}

    if own is None:
        return Combined(additions or None, patch.set_keys(_PATH, None, additions), parents, pod_terms)
    ops = [
        op for kind, new in additions.items() for op in patch.set_keys(f"{_PATH}/{kind}", own.get(kind), new)
    ]
    merged = own | {kind: (own.get(kind) or {}) | new for kind, new in additions.items()}
    return Combined(merged, ops, parents, pod_terms)


def with_affinity(spec: PodSpec, affinity: Affinity) -> PodSpec:
    return replace(spec, affinity=combine(spec.affinity, affinity).affinity)


def with_volumes(spec: PodSpec, volume_terms: Sequence[list[Json]]) -> PodSpec:
    """Returns a spec that also requires what the pod's bound volumes do, to judge it by and not to write."""
    if not volume_terms:
        return spec
    terms = required_terms(spec.affinity)
    for each in volume_terms:
        terms = [term for _, term in _both(terms, each)]
    required = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}
    return replace(spec, affinity=(spec.affinity or {}) | required)


def _to_json(value: object) -> Any:
    return msgspec.json.decode(msgspec.json.encode(value))


def _canonical(value: object) -> bytes:
    encoded = msgspec.json.encode(value, order="sorted")
    spend(1 + len(encoded) // 128)
    return encoded


def _requirements(term: Json) -> frozenset[tuple[str, bytes]]:
    return frozenset((part, _canonical(each)) for part in TERM_PARTS for each in term.get(part) or ())


def _both(first: list[Json], second: list[Json]) -> list[tuple[int, Json]]:
    """Returns terms that a node satisfies when it satisfies one of the first and one of the second.

    Each comes with the index of the one of the first that it grew from.
    """
    if not (first and second):
        return list(enumerate(first or second))
    spend(2 * (len(first) + len(second)) + len(first) * len(second) // 8)
    alternatives = list(map(_requirements, second))
    growth = len(_canonical(second))
    terms: list[tuple[int, Json]] = []
    for index, term in enumerate(first):
        has = _requirements(term)
        # An empty term matches no node: adding to it would let the pod go where it could not before.
        if not has or any(map(has.issuperset, alternatives)):
            terms.append((index, term))
            continue
        spend((len(_canonical(term)) * len(second) + growth) // _BYTES_A_STEP)
        terms += [(index, _joined(term, has, other)) for other in second]
    return terms


def _joined(term: Json, has: frozenset[tuple[str, bytes]], other: Json) -> Json:
    joined = dict(term)
    for part in TERM_PARTS:
        if new := [each for each in other.get(part, ()) if (part, _canonical(each)) not in has]:
            joined[part] = [*(term.get(part) or ()), *new]
    return joined
