"""Turns files or their bytes into a Policy, or into a PolicyError that lists all that is wrong.

Several files make one policy, with their rules in the order of the files.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from webhook.documents.convert import convert
from webhook.documents.errors import Faults, FieldPath, ParseError, PolicyError, Problem
from webhook.documents.text import decode_text
from webhook.documents.yamltree import MAX_BYTES, Node, ValueBudget, parse_documents
from webhook.formats import contract
from webhook.formats.teams import policy_keys
from webhook.kube.names import quoted
from webhook.policy.matching import Policy
from webhook.policy.schema import PolicyDocument, PolicyPart, TeamPolicies

DEFAULT_POLICY = Path(__file__).with_name("default.yaml")

LAST_GOOD = "-last-good"  # ends the name of the ConfigMap that holds a policy's last good copy
_MOST_WARNINGS = 20


class PolicyFile(NamedTuple):
    """A file, or an entry of a ConfigMap, with the name that errors give it."""

    name: str
    data: bytes


def load_policy(path: Path, *more: Path) -> Policy:
    """Reads and parses the policy in one or more files."""
    return Policy(parse_files(read_files((path, *more))).document)


def read_files(paths: Iterable[Path]) -> tuple[PolicyFile, ...]:
    return tuple(PolicyFile(str(path), read_policy(path)) for path in paths)


def read_policy(path: Path) -> bytes:
    """Returns a file's bytes. It stops one byte past the limit, so that parsing can refuse a larger file."""
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise PolicyError(str(path), [Problem(1, (), f"cannot be read: {error.strerror}")]) from None


def parse_policy(data: bytes, source: str = "policy") -> Policy:
    """Returns the policy in these bytes. `source` names them in errors."""
    return Policy(parse_files([PolicyFile(source, data)]).document)


def files_in(entries: Mapping[str, bytes], prefix: str = "") -> tuple[PolicyFile, ...]:
    """Returns the policy's files among a ConfigMap's entries, each named by `prefix` and its key."""
    return tuple(PolicyFile(prefix + key, entries[key]) for key in policy_keys(entries))


def unread_entries(keys: Collection[str]) -> dict[str, str]:
    """Returns a warning for each entry of a ConfigMap that is no part of its policy, by its key."""
    only = f"only {contract.POLICY_KEY} and *{contract.POLICY_SUFFIX} are"
    unread = sorted({*keys}.difference(policy_keys(keys)))[:_MOST_WARNINGS]
    return {key: f"the entry {quoted(key)} is not read: {only}" for key in unread}


@dataclass
class PolicyTree:
    """The YAML of one part of a policy, with the problems that have been found in it so far."""

    source: str
    root: Node
    problems: list[Problem]
    warnings: list[Problem] = field(default_factory=list)
    namespace: str = ""  # that of the ConfigMap in whose manifest it was


@dataclass
class ParsedPolicy:
    """A policy's document, with the parts that it was made of, which know the lines."""

    document: PolicyDocument
    parts: list[tuple[PolicyTree, PolicyPart]]

    def locate(self, path: FieldPath, cause: str) -> tuple[str, Problem]:
        """Returns the file that gave a path of the whole document, and the problem as that file has it."""
        key, *below = path
        for tree, part in self.parts:
            if below and isinstance(below[0], int):
                if below[0] >= (count := len(part.rules if key == "rules" else part.jvms)):
                    below[0] -= count
                    continue
            elif not (isinstance(tree.root.value, dict) and key in tree.root.value):
                continue
            break
        return tree.source, Problem(tree.root.find((key, *below)).line, (key, *below), cause)

    def line(self, path: FieldPath, cause: str) -> str:
        """Returns `file:line: path: cause` for a path of the whole document."""
        source, problem = self.locate(path, cause)
        return problem.render(source)

    def warnings(self) -> list[str]:
        """Returns a line for each entry of a ConfigMap's manifest that was not read."""
        return [each.render(tree.source) for tree, _ in self.parts for each in tree.warnings]

    def refuse(self, faults: Faults) -> None:
        """Raises a PolicyError if there are faults, or if a part has problems of its own."""
        found: dict[str, list[Problem]] = defaultdict(list)
        for tree, _ in self.parts:
            found[tree.source] += tree.problems
        for path, cause in faults:
            source, problem = self.locate(path, cause)
            found[source].append(problem)
        if any(found.values()):
            raise PolicyError.joined(PolicyError(*each) for each in found.items())


def parse_files(files: Sequence[PolicyFile]) -> ParsedPolicy:
    """Returns the checked policy that these files make together."""
    parsed = combine(read_trees(files))
    parsed.refuse(parsed.document.faults())
    return parsed


def read_trees(files: Sequence[PolicyFile], budget: ValueBudget | None = None) -> list[PolicyTree]:
    """Returns the YAML of each file or, where a file is a ConfigMap's manifest, of each of its entries."""
    trees, errors, budget = [], [], budget or ValueBudget()
    for source, data in files:
        problems: list[Problem] = []
        try:
            if len(data) > MAX_BYTES:
                raise ParseError(1, f"a policy may be {MAX_BYTES >> 20} MiB at most")
            tree = PolicyTree(source, _only(parse_documents(decode_text(data), problems, budget)), problems)
            trees += _unwrap(tree, budget) if tree.root.find(("kind",)).value == "ConfigMap" else [tree]
        except ParseError as error:
            errors.append(PolicyError(source, [*problems, error.problem]))
    if errors:
        raise PolicyError.joined(errors)
    return trees


def combine(trees: Sequence[PolicyTree]) -> ParsedPolicy:
    """Returns the policy that these parts make. It is sound only if `ParsedPolicy.refuse` then passes it."""
    parts = [(tree, part) for tree in trees if (part := convert(tree.root, PolicyPart, tree.problems))]
    if len(parts) < len(trees):
        raise PolicyError.joined(PolicyError(tree.source, tree.problems) for tree in trees)
    first = parts[0][1]  # Its mode is the whole policy's. That of a later part is for that part alone.
    rules = tuple(
        replace(rule, mode="audit") if "audit" in (first.mode, part.mode) else rule
        for _, part in parts
        for rule in part.rules
    )
    jvms = tuple(each for _, part in parts for each in part.jvms)
    teams = tuple(each for _, part in parts if part.team_policies for each in part.team_policies.namespaces)
    document = PolicyDocument(
        first.api_version, first.kind, rules, jvms, first.mode, TeamPolicies(teams) if teams else None
    )
    return ParsedPolicy(document, parts)


def _unwrap(config_map: PolicyTree, budget: ValueBudget) -> list[PolicyTree]:
    """Returns the parts of the policy that a ConfigMap holds as text."""
    root, problems = config_map.root, config_map.problems
    data = root.find(("data",))
    entries = data.value if data is not root and isinstance(data.value, dict) else {}
    namespace, trees = root.find(("metadata", "namespace")).value, []
    for key in policy_keys(entries) or [contract.POLICY_KEY]:
        if key not in entries or not isinstance(text := entries[key].value, str):
            raise ParseError(data.line, f"the ConfigMap has no text under {key}", ("data",))
        line = entries[key].line
        found = parse_documents(text.removeprefix("\ufeff"), problems, budget, first_line=line + 1)
        trees.append(PolicyTree(config_map.source, _only(found, line), []))
    trees[0].problems, trees[0].namespace = problems, namespace if isinstance(namespace, str) else ""
    trees[0].warnings = [
        Problem(entries[key].line, ("data",), f"warning: {text}")
        for key, text in unread_entries(entries).items()
    ]
    return trees


def _only(documents: list[Node], line: int = 1) -> Node:
    if not documents:
        raise ParseError(line, "the file is empty; a policy needs apiVersion, kind and rules")
    if len(documents) > 1:
        raise ParseError(documents[1].line, "a second document starts here; a policy is one document")
    return documents[0]
