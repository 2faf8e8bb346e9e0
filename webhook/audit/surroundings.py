"""Decides which facts bear on which workloads, where a checkout holds several environments.

Two folders may each have a ConfigMap, a quota or a workload of one name and namespace. Those cannot be in one
cluster. So a fact and a workload go together unless a namesake of either lies nearer to the other.
"""

import operator
from collections import defaultdict
from functools import lru_cache
from itertools import takewhile
from pathlib import PurePath
from typing import Any

from webhook.kube.facts import Fact, Facts
from webhook.kube.objects import FactKind, Namespace
from webhook.kube.paths import Key
from webhook.offline.manifests import Place

_Name = tuple[type[FactKind[Any]], Key]


class Surroundings:
    """The files in which each fact and each workload is written."""

    def __init__(self) -> None:
        self._facts: dict[str, dict[_Name, dict[str, Any]]] = defaultdict(dict)  # by namespace, name and file
        self._repeated: dict[str, dict[_Name, dict[str, Any]]] = defaultdict(dict)  # those in several files
        self._workloads: dict[str, set[str]] = defaultdict(set)
        self._narrowed: dict[tuple[str, tuple[tuple[_Name, str | None], ...]], Facts] = {}

    def add_fact(self, fact: Fact, origin: str) -> None:
        namespace, name = (
            fact.key.name if fact.kind is Namespace else fact.key.namespace,
            (fact.kind, fact.key),
        )
        versions = self._facts[namespace].setdefault(name, {})
        versions[origin] = fact.value
        if len(versions) > 1:
            self._repeated[namespace][name] = versions

    def add_workload(self, title: str, origin: str) -> None:
        self._workloads[title].add(origin)

    def facts_for(self, title: str, origin: str, namespace: str, facts: Facts, place: Place) -> Facts:
        """Returns the facts as one workload has them. Workloads that have the same share one snapshot."""
        rivals = self._workloads[title] - {origin}
        doubtful = (self._facts if rivals else self._repeated)[namespace]
        if not doubtful:
            return facts
        chosen = tuple((name, _choice(list(versions), origin, rivals)) for name, versions in doubtful.items())
        if (namespace, chosen) not in self._narrowed:
            changes: dict[type[FactKind[Any]], dict[Key, Any]] = defaultdict(dict)
            for (kind, key), file in chosen:
                changes[kind][key] = doubtful[kind, key][file] if file else None
            for kind, values in changes.items():
                facts = facts.with_objects(kind, values)
            self._narrowed[namespace, chosen] = place.apply(facts, [namespace])
        return self._narrowed[namespace, chosen]


def _choice(files: list[str], origin: str, rivals: set[str]) -> str | None:
    """Returns the nearest of a fact's files, unless that is nearer to one of the workload's namesakes."""
    nearest = max(files, key=lambda each: _nearness(each, origin))
    is_anothers = any(_nearness(nearest, each) > _nearness(nearest, origin) for each in rivals)
    return None if is_anothers else nearest


@lru_cache(1 << 16)
def _nearness(one: str, other: str) -> tuple[int, int]:
    """Returns how much of their start two paths share, and then how many folders' names, such as `prod`."""
    first, second = PurePath(one).parts, PurePath(other).parts
    start = takewhile(bool, map(operator.eq, first, second))
    return sum(start), len(set(first[:-1]).intersection(second[:-1]))
