"""Runs users' own cases for `podshaper test`. Each gives a pod, and what must hold once it is shaped."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import field
from msgspec.structs import replace

from webhook.documents.convert import ONE_OR_MANY, Scalar, Section, convert
from webhook.documents.errors import Faults, FieldPath, render_path
from webhook.documents.files import Document, InputError, read_documents
from webhook.documents.values import Boolean, LabelKey, LabelValue, NamespaceName, PositiveSize, Size
from webhook.documents.yamldata import to_data
from webhook.documents.yamltree import Node
from webhook.formats import contract
from webhook.formats.digest import NodeSummary
from webhook.formats.history import HistoryEntry, OomRecord, arranged
from webhook.kube.facts import Facts
from webhook.kube.names import quoted
from webhook.kube.nodes import NodePool
from webhook.kube.pod import Pod
from webhook.kube.quantity import ceil_mib, format_bytes
from webhook.kube.resources import Amounts
from webhook.offline.manifests import ManifestPod, Place, apply_decisions, read_manifests
from webhook.policy import Policy, Problem
from webhook.policy.schema import NodeShape, listed_nodes
from webhook.policy.teams import with_teams_in
from webhook.shaping import Decision
from webhook.shaping.workload import workload_under

KIND = "PolicyTest"


def _file_name(text: str) -> str:
    if text in ("", "-") or not text.isprintable():
        raise ValueError(f"{quoted(text)} is not the name of a file")
    return text


FileName = Annotated[str, Scalar(_file_name)]  # It is relative to the suite's file.
FileNames = Annotated[tuple[FileName, ...], ONE_OR_MANY]


class Expectation(Section, frozen=True):
    """What must hold for a shaped pod. A field that is left out is not checked."""

    memory: dict[str, Size] = field(default_factory=dict)  # each container's request and limit
    rules: tuple[str, ...] | None = None
    warnings: tuple[str, ...] | None = None
    unchanged: Boolean | None = None
    denied: Boolean | None = None
    pod: Node | None = None  # The shaped pod must contain this.

    def faults(self) -> Faults:
        if self == Expectation():
            yield (), "expects nothing, so it could never fail"
        if self.pod and not (isinstance(self.pod.value, dict) and self.pod.value):
            yield ("pod",), "expected a mapping with part of a pod"

    def failures(self, site: ManifestPod, decision: Decision) -> Iterator[str]:
        """Yields a sentence for each thing that was expected and does not hold."""
        yield from self._outcome(decision)
        yield from self._account(decision)
        yield from _wrong_memory(self.memory, site.pod, decision)
        if self.pod:
            written = site.document.data
            for step in site.path:
                written = written[step]
            yield from _missing(to_data(self.pod), _shaped(written, decision), ())

    def _outcome(self, decision: Decision) -> Iterator[str]:
        if decision.denial and not self.denied:
            yield f"denied: {decision.denial}"
        if self.denied and not decision.denial:
            yield "expected a denial, but the pod is admitted"
        if self.unchanged and decision.patch:
            changes = "; ".join(note.text for note in decision.notes if note.level == "changed")
            yield f"expected no change, but: {changes or 'an audit is recorded on it'}"
        if self.unchanged is False and not decision.patch:
            yield "expected a change, but there is none"

    def _account(self, decision: Decision) -> Iterator[str]:
        """Yields where the matched rules or the warnings differ from the expected ones."""
        matched = [*decision.rules, *decision.audited]
        if self.rules is not None and set(self.rules) != set(matched):
            yield f"expected the rules {list(self.rules)}, but got {matched}"
        if self.warnings is not None and set(self.warnings) != {note.reason for note in decision.warnings}:
            warnings = [f"{note.reason}: {note.text}" for note in decision.warnings]
            yield f"expected the warnings {list(self.warnings)}, but got {warnings}"


def _shaped(pod: Any, decision: Decision) -> Any:
    return apply_decisions(pod, [((), decision)])[0]


def _wrong_memory(expected: dict[str, int], pod: Pod, decision: Decision) -> Iterator[str]:
    """Yields each container whose memory is not as expected. A lone limit counts as a request too."""
    shaped = msgspec.convert(_shaped(msgspec.json.decode(msgspec.json.encode(pod)), decision), Pod)
    found = {each.name: Amounts.of(each.resources) for each in shaped.containers}
    for name, size in expected.items():
        if name not in found:
            yield f"the pod has no container {name!r}, only {', '.join(map(repr, found))}"
        elif found[name] != Amounts(size, size):
            got = f"request {format_bytes(found[name].request)}, limit {format_bytes(found[name].limit)}"
            yield f"container {name!r}: expected {format_bytes(size)}, but got {got}"


def _missing(expected: Any, found: Any, path: FieldPath) -> Iterator[str]:
    """Yields each part of `expected` that `found` lacks.

    A mapping may have more keys, and a list more items. Null stands for absent, and `[]` for empty.
    """
    if isinstance(expected, dict) and isinstance(found, dict | None):
        for key, item in expected.items():
            yield from _missing(item, (found or {}).get(key), (*path, key))
    elif isinstance(expected, list) and expected and isinstance(found, list):
        for item in expected:
            if all(any(_missing(item, each, path)) for each in found):
                yield f"{render_path(path)}: nothing there is like {item}"
    elif expected != found and (expected, found) != ([], None):
        yield f"{render_path(path)}: expected {_show(expected)}, but got {_show(found)}"


def _show(value: object) -> str:
    return "nothing" if value is None else repr(value)


class PastFailure(Section, frozen=True):
    """An entry of the OOM history that a case's workload is to have."""

    container: str = ""  # Without it, this is about every container whose history is kept.
    killed_at: PositiveSize | None = None
    heap_exhausted: PositiveSize | None = None

    def faults(self) -> Faults:
        if not (self.killed_at or self.heap_exhausted):
            yield (), "needs `killedAt` or `heapExhausted`"


def _with_history(site: ManifestPod, history: Sequence[PastFailure], policy: Policy) -> Facts:
    """Returns the pod's facts with these failures, recorded as the controller would record them."""
    metadata, decision = site.pod.metadata, site.decide(policy)
    workload, entries = workload_under(decision.naming, metadata), []
    for need in decision.demands:
        failures = [each for each in history if each.container in ("", need.container)]
        if workload and need.basis and failures:
            killed = max(each.killed_at or 0 for each in failures)
            heap = (need.jvm and need.jvm.heap_in(killed)) or need.heap
            exhausted = max(each.heap_exhausted or 0 for each in failures)
            record = OomRecord(
                need.basis, ceil_mib(killed), ceil_mib(heap if killed else 0), ceil_mib(exhausted)
            )
            entries.append(HistoryEntry(metadata.namespace, workload, need.container, record, 0, 0, 0))
    return replace(site.facts, oom_history=arranged(entries), controller_is_live=True)


def _summary_of(nodes: Sequence[NodeShape], policy: Policy) -> NodeSummary:
    """Returns what the controller would publish of a cluster that has these nodes and no others."""
    pools = [each.as_pool() for each in nodes]
    by_name = {each.name: pool for each, pool in zip(nodes, pools, strict=True)}
    listed = listed_nodes(policy.rules)
    named: dict[str, NodePool | str] = {name: by_name.get(name, "does not exist") for name in listed}
    return NodeSummary(repr(nodes), tuple(pools), named=named)


class PolicyTestCase(Section, frozen=True):
    """One pod, written in place or in a file, with what is expected of it."""

    name: str
    expect: Expectation
    pod: Node | None = None
    file: FileName | None = None
    namespace: NamespaceName | None = None
    namespace_labels: dict[LabelKey, LabelValue] | None = None
    team_policy: FileNames = ()
    history: tuple[PastFailure, ...] = ()
    nodes: tuple[NodeShape, ...] = ()

    def faults(self) -> Faults:
        if (self.pod is None) == (self.file is None):
            yield (), "needs either `pod` or `file`"


class PolicyTest(Section, frozen=True):
    """A suite of cases, and the policy that they test."""

    api_version: Literal["podshaper.io/v1"]
    kind: Literal["PolicyTest"]
    cases: tuple[PolicyTestCase, ...]
    policy: FileNames = ()
    team_policy: FileNames = ()
    nodes: tuple[NodeShape, ...] = ()

    def faults(self) -> Faults:
        if not self.cases:
            yield ("cases",), "needs at least one case"


def looks_like_suite(document: Document) -> bool:
    """Says whether a document is meant as a PolicyTest: loosely, so that one with a slip is reported."""
    data = document.data
    return isinstance(data, dict) and (data.get("kind") == KIND or "cases" in data)


def read_suite(document: Document) -> PolicyTest:
    """Returns the suite in a document, or raises an InputError that lists all that is wrong with it."""
    assert document.tree
    document.refuse_duplicates()
    problems: list[Problem] = []
    suite = convert(document.tree, PolicyTest, problems)
    if problems or suite is None:
        raise InputError(document.source, problems)
    cases = (
        replace(each, nodes=each.nodes or suite.nodes, team_policy=each.team_policy or suite.team_policy)
        for each in suite.cases
    )
    return replace(suite, cases=tuple(cases))


def failures(case: PolicyTestCase, suite: Document, policy: Policy) -> list[str]:
    """Returns a sentence for each expectation that does not hold, for each pod of the case."""
    found = read_manifests(_input(case, suite), Place(case.namespace, case.namespace_labels))
    sites, policy = found.pods, with_teams_in(found.facts, policy)
    if not sites:
        return ["its input has no pod and no pod template"]
    names = {"", *(each.name for site in sites for each in site.pod.containers)}
    if unknown := [each.container for each in case.history if each.container not in names]:
        return [f"its history names the container {unknown[0]!r}, which its pod does not have"]
    if case.history and not any(workload_under(e.decide(policy).naming, e.pod.metadata) for e in sites):
        return [f"its pod has no workload, so it can have no history; annotate {contract.WORKLOAD}"]
    return [
        f"{site.title}: {failure}" if len(sites) > 1 else failure
        for site in sites
        for failure in case.expect.failures(site, _in_cluster_of(case, site, policy).decide(policy))
    ]


def _in_cluster_of(case: PolicyTestCase, site: ManifestPod, policy: Policy) -> ManifestPod:
    """Returns the pod with the history and the nodes that its case gives."""
    facts = _with_history(site, case.history, policy) if case.history else site.facts
    if case.nodes:
        facts = replace(facts, nodes=_summary_of(case.nodes, policy), controller_is_live=True)
    return dataclasses.replace(site, facts=facts)


def _input(case: PolicyTestCase, suite: Document) -> list[Document]:
    if case.pod is None:
        return read_documents([Path(suite.source).parent / str(case.file)])
    data = to_data(case.pod)
    return [Document({"kind": "Pod"} | data if isinstance(data, dict) else data, suite.source, case.pod)]
