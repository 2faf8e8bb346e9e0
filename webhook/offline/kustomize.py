"""Works out which files a kustomization uses, and whether it deploys them as they are written.

podshaper neither runs kustomize, which reaches the network, nor imitates it. So a kustomization is either
plain, and only gathers files and sets their namespace, or else it must be rendered.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from webhook.documents.files import is_file
from webhook.documents.objects import texts_in
from webhook.kube.names import quoted
from webhook.kube.pod import Json

FILE_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")

_LISTS = ("resources", "bases", "components")
_PLUGINS = ("generators", "transformers", "validators")  # These, too, may name other kustomizations.
# No pod is sized or judged by any of these. podshaper reads no Secret.
_HARMLESS = frozenset(
    {"apiVersion", "kind", "metadata", "namespace", *_LISTS}
    | {"secretGenerator", "generatorOptions", "sortOptions", "buildMetadata"}
)


@dataclass(eq=False)
class Kustomization:
    """One kustomization, and what it names. Its lists have real paths, with no symbolic link in them."""

    path: Path
    namespace: str = ""
    is_component: bool = False
    needs_helm: bool = False
    obstacle: str = ""  # why it is not plain, as in "has patches"
    resources: list[Path] = field(default_factory=list)  # the files that it deploys
    files: list[Path] = field(default_factory=list)  # every file that it names, such as its patches
    parts: list["Kustomization"] = field(default_factory=list)  # its bases and components

    @property
    def reaches_out(self) -> bool:
        """Whether it names a file outside its own folder, which kustomize refuses unless told not to."""
        folder = real_path(self.path.parent)
        return not all(each.is_relative_to(folder) for each in self.files)


class Use(NamedTuple):
    """A kustomization as an overlay takes it in, with the namespace that its objects end up in."""

    kustomization: Kustomization
    namespace: str


def uses(top: Kustomization) -> list[Use]:
    """Returns a kustomization and all that it builds on. The outermost namespace wins."""
    found = [Use(top, top.namespace)]
    seen = set(found)
    for outer, namespace in found:
        for part in outer.parts:
            if (use := Use(part, namespace or part.namespace)) not in seen:
                seen.add(use)
                found.append(use)
    return found


class Kustomizations:
    """The kustomizations in some files, with the bases that they have elsewhere on the disk."""

    def __init__(self, files: Iterable[Path], read: Callable[[Path], Json | None]) -> None:
        """`read` returns a file's settings, or None if it cannot be read."""
        self._by_folder: dict[Path, Kustomization] = {}
        self._unread: list[Kustomization] = []
        self._given = [self._at(each) for each in files]
        while self._unread:
            found = self._unread.pop()
            if (settings := read(found.path)) is None:
                found.obstacle = "cannot be read"
            else:
                self._fill(found, settings)

    def tops(self) -> Iterator[Kustomization]:
        """Yields those that no other builds on, and one of each circle that none of those leads to."""
        parts = {part for each in self._by_folder.values() for part in each.parts}
        reached: set[Kustomization] = set()
        for each in sorted(self._given, key=parts.__contains__):
            if each not in reached:
                if each in parts:
                    each.obstacle = "has bases that lead in a circle"
                reached.update(use.kustomization for use in uses(each))
                yield each

    def _at(self, path: Path) -> Kustomization:
        if (folder := real_path(path.parent)) not in self._by_folder:
            self._by_folder[folder] = Kustomization(path)
            self._unread.append(self._by_folder[folder])
        return self._by_folder[folder]

    def _fill(self, found: Kustomization, settings: Json) -> None:
        folder = found.path.parent
        found.namespace = str(settings.get("namespace") or "")
        found.is_component = settings.get("kind") == "Component"
        found.needs_helm = bool(settings.get("helmCharts") or settings.get("helmChartInflationGenerator"))
        obstacles = [f"has {key[:80]}" for key, value in settings.items() if value and key not in _HARMLESS]
        if found.is_component and found.namespace:
            obstacles.append("sets the namespace of whatever takes it in")
        for key in (*_LISTS, *_PLUGINS):
            for name in map(str, _as_list(settings.get(key))):
                inner = (folder / name / each for each in FILE_NAMES)
                if part := next(filter(os.path.lexists, inner), None):
                    found.parts.append(self._at(part))
                elif is_file(folder / name) and not Path(name).is_absolute():
                    found.resources.append(real_path(folder / name))
                else:
                    obstacles.append(f"lists {quoted(name)}, which is no local file or kustomization")
        # A generator's file may be given as KEY=FILE.
        named = (folder / text.rpartition("=")[2] for _, text in texts_in(settings))
        found.files = [*found.resources, *map(real_path, filter(is_file, named))]
        found.obstacle = next(iter(obstacles), "")


def real_path(path: Path) -> Path:
    """Returns a path with no symbolic link in it. Unlike `Path.resolve`, it does not fail on a loop."""
    return Path(os.path.realpath(path))


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []
