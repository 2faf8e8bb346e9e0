"""Decides which facts bear on which workloads, where a checkout holds several environments.

A fact binds the workloads that have all of its file's marks. Of several versions, the one with the most marks
counts, and then the nearest. Where that settles nothing, the fact is left out and is said to be in doubt.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

from webhook.formats.configmap import ConfigMapSettings
from webhook.kube.facts import Fact, Facts
from webhook.kube.limitrange import LimitRange
from webhook.kube.objects import FactKind, Namespace
from webhook.kube.paths import Key
from webhook.kube.quota import ResourceQuota
from webhook.offline.manifests import Place
from webhook.reports.inventory.marks import STAGES, Marks, MarkSets, Parts, marks_of

_Name = tuple[type[FactKind[Any]], Key]

_MOST_DOUBTS = 10  # A workload is told of this many LimitRanges, and as many quotas.


class Origin(NamedTuple):
    """Where an object is written."""

    origin: str = ""  # its file, by way of any overlay; empty if that is the only file
    overlay: str = ""  # the file of the kustomization that deploys it

    @property
    def parts(self) -> Parts:
        return tuple((self.overlay or self.origin).split("/"))


class Version(NamedTuple):
    """A fact as one file has it."""

    fact: Fact
    source: Origin

    @property
    def name(self) -> _Name:
        return self.fact.kind, self.fact.key


class _Candidates:
    """The versions of one fact that have equal claims by their marks."""

    def __init__(self, versions: list[Version]) -> None:
        self.first = versions[0]
        self.is_single = len(versions) == 1
        self._below: dict[Parts, Version | None] = {}  # None where a folder's versions differ
        for each in versions:
            parts = each.source.parts
            for start in (parts[:length] for length in range(len(parts) + 1)):
                if (other := self._below.setdefault(start, each)) and other.fact.value != each.fact.value:
                    self._below[start] = None

    def nearest(self, parts: Parts) -> Version | None:
        """Returns the version nearest to a file, or None if several that differ are as near."""
        starts = (parts[:length] for length in range(len(parts), -1, -1))
        return self._below[next(filter(self._below.__contains__, starts))]


class _Environment(NamedTuple):
    """The facts for the workloads that have one set of marks."""

    settled: dict[_Name, Version]
    contested: dict[_Name, _Candidates]
    possible: dict[type[FactKind[Any]], dict[Key, Version]]  # Nothing shows whether these bind.


class _NamespaceFiles:
    """The facts and the workloads of one namespace, arranged so that no workload looks at every file."""

    def __init__(self, versions: Collection[Version], namesakes: Collection[set[Origin]]) -> None:
        workloads = set[Origin]().union(*namesakes)
        self.names = {each.name for each in versions}
        self._marks = marks_of(
            {each.parts for each in (*workloads, *(version.source for version in versions))},
            [{each.parts for each in group} for group in namesakes],
        )
        # An overlay that deploys workloads is taken to be whole, and so keeps its facts to itself.
        self._own: dict[str, dict[_Name, Version]] = {each.overlay: {} for each in workloads if each.overlay}
        self._by_marks: dict[Marks, list[Version]] = defaultdict(list)
        for each in versions:
            self._by_marks[self._marks[each.source.parts]].append(each)
            if each.source.overlay in self._own:
                self._own[each.source.overlay][each.name] = each
        self._sets = MarkSets(self._by_marks)
        deployed = MarkSets({self._marks[each.parts] for each in workloads})
        unused = (each for each in self._by_marks if next(deployed.around(each), None) is None)
        self._unused = dict.fromkeys(unused)
        self._environment = cache(self._gather)

    def key(self, source: Origin) -> object:
        """Returns a value that is equal for the files whose workloads have the same facts."""
        marks = self._marks[source.parts]
        nearest = (id(each.nearest(source.parts)) for each in self._environment(marks).contested.values())
        return marks, source.overlay if self._own.get(source.overlay) else "", *nearest

    def chosen(self, source: Origin) -> dict[_Name, Version]:
        """Returns the facts that bind the workloads of a file."""
        found = self._environment(self._marks[source.parts])
        nearest = {name: it for name, each in found.contested.items() if (it := each.nearest(source.parts))}
        return found.settled | nearest | self._own.get(source.overlay, {})

    def doubts(self, source: Origin, config_maps: Iterable[Key]) -> Iterator[Version]:
        """Yields a version of each LimitRange, quota or given ConfigMap that may bind a file's workloads."""
        found = self._environment(self._marks[source.parts])
        names: list[_Name] = [(ConfigMapSettings, key) for key in config_maps]
        for each in (LimitRange, ResourceQuota):
            names += ((each, key) for key in islice(found.possible[each], _MOST_DOUBTS))
        for name in names:
            candidates, version = found.contested.get(name), found.possible[name[0]].get(name[1])
            is_own = name in self._own.get(source.overlay, ())
            if version and not (is_own or (candidates and candidates.nearest(source.parts))):
                yield version

    def _gather(self, marks: Marks) -> _Environment:
        best: dict[_Name, dict[int, list[Version]]] = defaultdict(lambda: defaultdict(list))
        within = list(self._sets.within(marks))
        for each in within:
            for version in self._by_marks[each]:
                if version.source.overlay not in self._own:
                    best[version.name][len(each)].append(version)
        found = _Environment({}, {}, defaultdict(dict))
        for name, by_count in best.items():
            if (candidates := _Candidates(by_count[max(by_count)])).is_single:
                found.settled[name] = candidates.first
            else:
                found.contested[name] = candidates
        # A fact that binds nothing may have a mark that only looks like an environment's.
        unused = (each for each in self._unused if each & STAGES <= marks)
        for each in (*within, *self._sets.around(marks), *unused):
            for version in self._by_marks[each]:
                settled = found.settled.get(version.name)
                # An unused version may be meant to take the place of a more general one.
                is_specific = each in self._unused and each > marks
                may_replace = settled and is_specific and settled.fact != version.fact
                if version.fact.value and (may_replace or not settled):
                    found.possible[version.fact.kind].setdefault(version.fact.key, version)
        return found


class Surroundings:
    """The files in which each fact and each workload is written. All are added before any is asked for."""

    def __init__(self) -> None:
        self._versions: dict[str, dict[tuple[_Name, Origin], Version]] = defaultdict(dict)  # by namespace
        self._namesakes: dict[str, dict[str, set[Origin]]] = defaultdict(lambda: defaultdict(set))
        self._files = cache(self._arrange)
        self._bare: dict[str, Facts] = {}
        self._narrowed: dict[tuple[str, object], Facts] = {}

    def add_fact(self, fact: Fact, source: Origin) -> None:
        namespace = fact.key.name if fact.kind is Namespace else fact.key.namespace
        version = Version(fact, source)
        self._versions[namespace][version.name, source] = version

    def add_workload(self, title: str, namespace: str, source: Origin) -> None:
        self._namesakes[namespace][title].add(source)

    def facts_for(self, namespace: str, source: Origin, facts: Facts, place: Place) -> Facts:
        """Returns the facts as one workload has them. Workloads that have the same share one snapshot."""
        files = self._files(namespace)
        if namespace not in self._bare:
            self._bare[namespace] = _changed(place.apply(facts, [namespace]), dict.fromkeys(files.names))
        if (key := (namespace, files.key(source))) not in self._narrowed:
            values = {name: each.fact.value for name, each in files.chosen(source).items()}
            self._narrowed[key] = place.apply(_changed(self._bare[namespace], values), [namespace])
        return self._narrowed[key]

    def doubts(self, namespace: str, source: Origin, config_maps: Iterable[str]) -> Iterator[Version]:
        """Yields the facts that a workload is judged without, though they may bind it."""
        return self._files(namespace).doubts(source, (Key(namespace, each) for each in config_maps))

    def _arrange(self, namespace: str) -> _NamespaceFiles:
        return _NamespaceFiles(self._versions[namespace].values(), self._namesakes[namespace].values())


def _changed(facts: Facts, values: dict[_Name, Any]) -> Facts:
    changes: dict[type[FactKind[Any]], dict[Key, Any]] = defaultdict(dict)
    for (kind, key), value in values.items():
        changes[kind][key] = value
    for kind, each in changes.items():
        facts = facts.with_objects(kind, each)
    return facts
