"""The annotation `podshaper.io/placement`: the constraints that we added to a pod.

Only by it can a second pass tell ours from the owner's, and take ours back when a later webhook has added
others that contradict them.
"""

import zlib
from collections.abc import Iterable
from typing import Any, Literal

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from webhook.budget import spend
from webhook.formats import codec
from webhook.kube.pod import Json, PodSpec
from webhook.kube.selectors import REQUIRED, TERM_PARTS, required_terms

SPREAD = "spread"  # the record's name for the list of spread constraints


class PlacementRecord(Struct, omit_defaults=True, rename="camel"):
    """Version 1 of the record. Whatever may be long is recorded by its `fingerprint`."""

    version: Literal[1]
    selector: dict[str, str] = field(default_factory=dict)  # the keys that we set
    replaced: dict[str, str] = field(default_factory=dict)  # the pod's own values for those that we overrode
    terms: list[list[str]] = field(default_factory=list)  # what we added to each required node term
    others: dict[str, list[str]] = field(default_factory=dict)  # the other terms, by the name of their list
    by_size: list[str] = field(default_factory=list)  # the placing rules that matched on the pod's size
    pinned_with: str = ""  # the pod's own node constraints, at the time when we pinned it
    in_doubt: bool = False  # Those have changed since, so only a node that is known to suit the pod will do.
    in_zone: bool = False  # We have required the zone of the pod's driver.

    def __str__(self) -> str:
        return codec.encode(self)

    def add(self, name: str, terms: Iterable[Json]) -> None:
        self.others.setdefault(name, []).extend(map(fingerprint, terms))

    def added_to(self, terms: list[Json]) -> list[list[str]]:
        """Returns what we added to each of these terms, which is nothing if somebody has replaced them."""
        is_ours = len(terms) == len(self.terms) and all(
            requirements(term).issuperset(added) for term, added in zip(terms, self.terms, strict=True)
        )
        return self.terms if is_ours else [[] for _ in terms]

    def without(self, spec: PodSpec) -> PodSpec:
        """Returns the spec with the pod's own constraints alone."""
        selector = spec.node_selector and {
            key: self.replaced[key] if self.selector.get(key) == value else value
            for key, value in spec.node_selector.items()
            if self.selector.get(key) != value or key in self.replaced
        }
        spreads = spec.topology_spread_constraints
        return replace(
            spec,
            node_selector=selector,
            affinity=spec.affinity and self._own_affinity(spec.affinity),
            topology_spread_constraints=spreads
            and (tuple(_but(spreads, self.others.get(SPREAD, ()))) or None),
        )

    def _own_affinity(self, affinity: Json) -> Json | None:
        own = dict(affinity)
        for kind in ("podAffinity", "podAntiAffinity"):
            if self.others and own.get(kind):
                lists = {name: terms for name, terms in own[kind].items() if isinstance(terms, list)}
                ours = {name: self.others.get(list_name(kind, name), ()) for name in lists}
                own[kind] = _filled(own[kind] | {name: _but(lists[name], ours[name]) for name in lists})
        terms = required_terms(affinity)
        if any(added := self.added_to(terms)):
            left = (
                _filled(term | {part: _but(term.get(part) or (), each) for part in TERM_PARTS})
                for term, each in zip(terms, added, strict=True)
            )
            distinct = list({fingerprint(term): term for term in left if term}.values())
            own["nodeAffinity"] = _filled(
                own["nodeAffinity"] | {REQUIRED: distinct and {"nodeSelectorTerms": distinct}}
            )
        return affinity if own == affinity else _filled(own) or None


def read_record(annotation: str | None) -> PlacementRecord:
    """Returns a pod's record. Without a readable one, all of its constraints count as its own."""
    spend(len(annotation or "") // 16)
    return codec.decode_or_none(annotation, PlacementRecord) or PlacementRecord(1)


def fingerprint(value: object) -> str:
    encoded = msgspec.json.encode(value, order="sorted")
    spend(3 + len(encoded) // 128)
    return f"{zlib.crc32(encoded):08x}"


def requirements(term: Json) -> set[str]:
    return {fingerprint(each) for part in TERM_PARTS for each in term.get(part) or ()}


def node_constraints(spec: PodSpec) -> str:
    """Returns the fingerprint of a pod's selector and required node affinity."""
    terms = {tuple(sorted(found)) for found in map(requirements, required_terms(spec.affinity)) if found}
    return fingerprint([spec.node_selector or {}, sorted(terms)])


def list_name(kind: str, name: str) -> str:
    """Returns the record's short name for a list of terms, such as `podAffinity.required`."""
    return f"{kind}.{name.partition('During')[0]}"


def _but(items: Iterable[Json], ours: Iterable[str]) -> list[Json]:
    """Returns the items without one of each of ours. A second like it is somebody else's."""
    unwanted, kept = set(ours), []
    for each in items:
        if (mark := fingerprint(each)) in unwanted:
            unwanted.remove(mark)
        else:
            kept.append(each)
    return kept


def _filled(mapping: dict[str, Any]) -> Json:
    return {key: value for key, value in mapping.items() if value}
