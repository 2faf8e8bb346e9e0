"""A container's environment, with `$(VAR)` expanded as the kubelet will.

A variable is expanded only on demand, since most have nothing to do with the heap.
"""

import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Literal

from webhook.formats.configmap import is_setting_name
from webhook.jvm.catalogue.matching import NO_MATCH
from webhook.jvm.configuration import NO_CONFIGURATION
from webhook.jvm.model import HIDDEN, LIMIT, Unknown, WorkBudget
from webhook.kube.pod import Container, EnvVar

Position = Literal["init", "main", "other"]  # The main container is the first that is no init container.

_NAME = re.compile(r"[-.\w]+")
_MAX_DEPTH = 32


class Environment:
    """The variables and files that a process starts with, and the budget for reading them."""

    __slots__ = (
        "_changes",
        "_flagged",
        "_positions",
        "budget",
        "configuration",
        "container",
        "declared",
        "match",
        "position",
    )

    def __init__(self, container: Container, declared: dict[str, EnvVar], budget: WorkBudget) -> None:
        self.container, self.declared, self.budget = container, declared, budget
        self.configuration = NO_CONFIGURATION
        self.match = NO_MATCH
        self.position: Position = "main"
        self._changes: dict[str, str | None] = {}
        self._positions: dict[str, list[int]] = {}
        self._flagged: list[list[str]] = []  # Like `_positions`, it is filled once for all child processes.

    def get(self, name: str) -> str | None:
        """Returns the variable's value, or None if nothing that we can see sets it."""
        if name in self._changes:
            return self._changes[name]
        entry = self.declared.get(name)
        if entry is None:
            return None
        if "$" in entry.value:
            return self._lookup(name, len(self.container.env), 0)
        return _written(entry)

    def declares(self, name: str) -> bool:
        """Says whether the variable is set, without the cost of expanding it."""
        return self._changes[name] is not None if name in self._changes else name in self.declared

    def may_inherit(self, name: str) -> bool:
        """Says whether `envFrom` may set a variable that we do not see."""
        return bool(self.container.env_from) and (
            self.configuration.hides_variables or not is_setting_name(name)
        )

    def names(self, wanted: frozenset[str]) -> frozenset[str]:
        """Returns those of `wanted` that the pod mentions."""
        self.budget.spend(1, len(self.declared) + len(self._changes))
        found = wanted.intersection(self.declared)
        return found | wanted.intersection(self._changes) if self._changes else found

    def flagged(self) -> list[list[str]]:
        """Returns the names of the variables, and the arguments, that may hold a JVM's flag."""
        if not self._flagged:
            names = [name for name, entry in self.declared.items() if "-X" in entry.value]
            self._flagged += (
                names,
                [each for each in self.container.command + self.container.args if "-X" in each],
            )
        self.budget.spend(2 * len(self._flagged[0]) + len(self._flagged[1]) // 8)
        return self._flagged

    def changed(self, changes: Mapping[str, str | None]) -> "Environment":
        """Returns the environment of a child process. A value of None unsets a variable."""
        if not changes:
            return self
        self.budget.spend(1, len(self._changes) + len(changes))
        child = Environment(self.container, self.declared, self.budget)
        child._changes = {**self._changes, **changes}
        child.configuration, child.match, child.position = self.configuration, self.match, self.position
        child._positions, child._flagged = self._positions, self._flagged
        return child

    def expand(self, words: Sequence[str]) -> list[str]:
        """Expands a command or its arguments, which see every variable."""
        end = len(self.container.env)
        return [self._expand(word, end, 0) if "$" in word else word for word in words]

    def _lookup(self, name: str, before: int, depth: int) -> str | None:
        """Returns the value of `name` for the entry at position `before`, which sees only earlier ones."""
        entries = self.container.env
        if not self._positions:
            self.budget.spend(len(entries) // 4)
            for position, entry in enumerate(entries):
                self._positions.setdefault(entry.name, []).append(position)
        positions = self._positions.get(name, ())
        earlier = bisect_left(positions, before)
        if not earlier:
            return None
        position = positions[earlier - 1]
        return self._expand(_written(entries[position]), position, depth + 1)

    def _expand(self, text: str, before: int, depth: int) -> str:
        if depth > _MAX_DEPTH:
            raise Unknown("variables are nested too deeply")
        self.budget.spend(1, len(text))
        pieces, done, last_close = [], 0, text.rfind(")")
        while (dollar := text.find("$", done)) >= 0:
            pieces.append(text[done:dollar])
            if text.startswith("$(", dollar) and dollar < last_close:
                done = text.index(")", dollar) + 1
                value = self._reference(text[dollar + 2 : done - 1], before, depth)
            else:
                done = dollar + (2 if text.startswith("$$", dollar) else 1)
                value = "$"
            self.budget.spend(2, len(value))
            pieces.append(value)
        return "".join(pieces) + text[done:]

    def _reference(self, name: str, before: int, depth: int) -> str:
        """Returns what `$(name)` becomes. The kubelet leaves it as it is if nothing sets the name."""
        value = self._lookup(name, before, depth)
        if value is not None:
            return value
        if _NAME.fullmatch(name) and self.may_inherit(name):
            return HIDDEN
        return f"$({name})"


def _written(entry: EnvVar) -> str:
    """Returns an entry's unexpanded value, or a marker if it comes from `valueFrom`."""
    if entry.value_from is None:
        return entry.value
    field = entry.value_from.resource_field_ref
    return LIMIT if field and field.resource.endswith(".memory") else HIDDEN
