"""Compiles a `match` or `exclude` block into conditions that can be tried on a pod."""

import fnmatch
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, cast

import msgspec
from msgspec import Struct

from webhook.budget import spend
from webhook.engines.workload import position_of
from webhook.kube.pod import Pod
from webhook.kube.selectors import satisfies
from webhook.policy.schema import Match, Ordinal

_WILDCARD = re.compile(r"[*?\[]")
_NOT_LITERAL = re.compile(r"\[.*\]|[*?]", re.DOTALL)
_NOTHING: Mapping[str, str] = {}


class Target(Struct, frozen=True, gc=False):
    """What conditions are tried on: a pod, and the namespace in which it is being created."""

    pod: Pod
    namespace: str
    namespace_labels: Mapping[str, str] | None  # None where they are not known
    _found: dict[str, Any] = msgspec.field(default_factory=dict)  # Many conditions look at these.

    def names(self, key: str) -> Sequence[str]:
        """Returns the distinct names that a key of a block looks at."""
        found: Sequence[str] = self._found.get(key) or NAMES[key](self)
        if len(found) > 1 and key not in self._found:
            found = self._found[key] = tuple(dict.fromkeys(found))
        return found

    @property
    def position(self) -> int:
        if "ordinal" not in self._found:
            self._found["ordinal"] = position_of(self.pod.metadata)
        return cast(int, self._found["ordinal"])


# These two tables say what each key of a block looks at.
NAMES: dict[str, Callable[[Target], Sequence[str]]] = {
    "namespaces": lambda target: (target.namespace,),
    "images": lambda target: [container.image for container in target.pod.containers],
    "serviceAccounts": lambda target: (target.pod.spec.service_account_name or "default",),
    "ownerKinds": lambda target: [owner.kind for owner in target.pod.metadata.owner_references],
}
MAPS: dict[str, Callable[[Target], Mapping[str, str] | None]] = {
    "selector": lambda target: target.pod.metadata.labels or _NOTHING,
    "annotations": lambda target: target.pod.metadata.annotations or _NOTHING,
    "namespaceSelector": lambda target: target.namespace_labels,
}


class _Patterns:
    """Some globs, as one regular expression."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._match = re.compile("|".join(map(fnmatch.translate, patterns))).match
        self._count = len(patterns)
        # What follows a star may be tried at every character of a name.
        self._width = sum(len(each.partition("*")[2]) + 8 for each in patterns if "*" in each.rstrip("*"))
        self._literals = (
            {max(_NOT_LITERAL.split(each), key=len) for each in patterns} if self._width else set()
        )

    def match_any(self, names: Sequence[str]) -> bool:
        if self._width:  # Most names lack every pattern's longest literal part, which is quick to see.
            joined = "\n".join(names)
            spend(len(names) // 50 + len(self._literals) * (100 + len(joined)) // 500)
            if not any(map(joined.__contains__, self._literals)):
                return False
            spend(self._width * len(joined) // 500)
        if steps := len(names) * (8 + self._count) // 32:
            spend(steps)
        return bool(self._match(names[0])) if len(names) == 1 else any(map(self._match, names))


_compiled = lru_cache(256)(_Patterns)


def matches_any(patterns: tuple[str, ...], name: str) -> bool:
    return _compiled(patterns).match_any((name,))


class Globs:
    """Holds when any of a pod's names in one field matches any of the patterns."""

    def __init__(self, field: str, patterns: Sequence[str]) -> None:
        self.field = field
        self.patterns = patterns

    @cached_property
    def compiled(self) -> _Patterns:
        """Compiled on first use, as the index keeps most rules of a large policy from being tried."""
        return _Patterns(self.patterns)

    def holds(self, target: Target) -> bool | None:
        return self.compiled.match_any(target.names(self.field))

    def tokens(self) -> Iterable[Hashable]:
        """Returns each pattern's literal start, for the index. A name that matches begins with one."""
        return {_WILDCARD.split(pattern, maxsplit=1)[0] for pattern in self.patterns}

    def __str__(self) -> str:
        return f"{self.field}: one of {', '.join(map(repr, self.patterns))}"


class Requirement:
    """Holds when one key of a pod's or a namespace's map is as a selector asks."""

    def __init__(self, field: str, key: str, operator: str, values: Sequence[str]) -> None:
        self.field, self.key, self.operator, self.values = field, key, operator, values
        self._map = MAPS[field]

    def holds(self, target: Target) -> bool | None:
        """Returns None when the map is not known."""
        found = self._map(target)
        return None if found is None else satisfies(found, self.key, self.operator, self.values)

    def tokens(self) -> Iterable[Hashable]:
        """Returns the entries of which a matching map must have one, if the operator demands any."""
        return {(self.key, value) for value in self.values} if self.operator == "In" else ()

    def __str__(self) -> str:
        values = f" {list(self.values)}" if self.values else ""
        return f"{self.field}: {self.key} {self.operator}{values}"


class Position:
    """Holds for the pods that a block's `ordinal` picks."""

    field = "ordinal"

    def __init__(self, ordinal: Ordinal) -> None:
        self.ordinal = ordinal

    def holds(self, target: Target) -> bool | None:
        return target.position in self.ordinal

    def tokens(self) -> Iterable[Hashable]:
        return ()

    def __str__(self) -> str:
        first, every = self.ordinal.first, self.ordinal.every
        return f"ordinal: first {first}" if first else f"ordinal: every {every}"


Condition = Globs | Requirement | Position


def compile_block(block: Match) -> list[Condition]:
    """Returns every condition of a block but `memory`, which cannot be judged until the pod is sized."""
    lists = {
        "namespaces": block.namespaces,
        "serviceAccounts": block.service_accounts,
        "ownerKinds": block.owner_kinds,
        "images": block.images,
    }
    conditions: list[Condition] = [Globs(field, patterns) for field, patterns in lists.items() if patterns]
    for field, selector in (("selector", block.selector), ("namespaceSelector", block.namespace_selector)):
        for each in selector.requirements() if selector else ():
            conditions.append(Requirement(field, each.key, each.operator, each.values))
    conditions += [
        Requirement("annotations", key, "In", (value,)) for key, value in block.annotations.items()
    ]
    return [*conditions, Position(block.ordinal)] if block.ordinal else conditions
