"""A loaded policy, which finds the rules for a pod without trying them all."""

import copy
import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Protocol

import msgspec
from msgspec import Struct

from webhook.budget import spend
from webhook.jvm.catalogue.matching import BUILT_IN, Catalogue
from webhook.kube.pod import Metadata, Pod, PodSpec, Toleration
from webhook.policy.conditions import MAPS, NAMES, Condition, Target, compile_block
from webhook.policy.schema import (
    Capacity,
    CpuSizing,
    Measure,
    Memory,
    PolicyDocument,
    Rule,
    SizeRange,
    TeamRule,
    Tier,
)


class Candidate(Struct, frozen=True, gc=False):
    """A rule that matches a pod, unless the pod's size after sizing says otherwise."""

    position: int
    excluded_sizes: tuple[SizeRange, ...] = ()


class Miss(Struct, frozen=True, gc=False):
    """Why a rule does not match: a condition failed, or else an `exclude` block held."""

    condition: Condition | None = None
    exclusion: int | None = None


class Matcher:
    """One rule's `match` and `exclude` blocks, compiled into conditions."""

    def __init__(self, position: int, rule: Rule) -> None:
        self.conditions = compile_block(rule.match)
        self.exclusions = [(compile_block(block), block.memory) for block in rule.exclude]
        self._candidate = Candidate(position)
        self._steps = (len(self.conditions) + sum(1 + len(each) for each, _ in self.exclusions)) // 4 * 3

    def judge(self, target: Target) -> Candidate | Miss:
        if self._steps:
            spend(self._steps)
        for condition in self.conditions:
            if not condition.holds(target):
                return Miss(condition)
        excluded_sizes: tuple[SizeRange, ...] = ()
        for index, (conditions, sizes) in enumerate(self.exclusions):
            # An exclusion that cannot be ruled out counts: when in doubt, leave the pod alone.
            if all(condition.holds(target) is not False for condition in conditions):
                if not sizes:
                    return Miss(exclusion=index)
                excluded_sizes += (sizes,)
        return Candidate(self._candidate.position, excluded_sizes) if excluded_sizes else self._candidate

    def may_match_in(self, namespace: str, labels: Mapping[str, str] | None) -> bool:
        """Says whether any pod of a namespace could match. Labels that are not known may be any."""
        target = Target(Pod(Metadata(), PodSpec()), namespace, labels)

        def verdicts(conditions: list[Condition]) -> list[bool | None]:
            return [each.holds(target) if each.field.startswith("namespace") else None for each in conditions]

        is_excluded = any(not sizes and all(verdicts(conditions)) for conditions, sizes in self.exclusions)
        return False not in verdicts(self.conditions) and not is_excluded


class _Index:
    """Files each rule under its most telling condition, so that a pod meets few rules."""

    def __init__(self, matchers: Sequence[Matcher]) -> None:
        demand = Counter(
            (condition.field, token)
            for matcher in matchers
            for condition in matcher.conditions
            for token in condition.tokens()
        )

        def crowding(condition: Condition) -> int:
            return max(demand[condition.field, token] for token in condition.tokens())

        self._is_small = len(matchers) <= 2  # Trying two rules is quicker than looking them up.
        self._unfiled: list[int] = []
        filed: dict[str, dict[Hashable, list[int]]] = defaultdict(dict)
        for position, matcher in enumerate(matchers):
            best = min((each for each in matcher.conditions if each.tokens()), key=crowding, default=None)
            if best is None or self._is_small:
                self._unfiled.append(position)
                continue
            for token in best.tokens():
                filed[best.field].setdefault(token, []).append(position)
        self._by_entry = [(MAPS[field], rules) for field, rules in filed.items() if field in MAPS]
        self._by_prefix = [
            (field, *_lengths_by_start(map(str, rules)), rules)
            for field, rules in filed.items()
            if field in NAMES
        ]

    def positions(self, target: Target) -> Iterable[int]:
        """Returns the rules that may match a target, in file order."""
        if self._is_small:
            return self._unfiled
        found = self._unfiled.copy()
        for map_of, rules in self._by_entry:
            for entry in rules.keys() & (map_of(target) or {}).items():
                found += rules[entry]
        for field, shortest, lengths, rules in self._by_prefix:
            for name in target.names(field):
                for length in lengths.get(name[:shortest], ()):
                    found += (filed := rules.get(name[:length], ()))
                    spend(1 + len(filed) // 16)
        return sorted(set(found)) if len(found) > 1 else found


def _lengths_by_start(prefixes: Iterable[str]) -> tuple[int, dict[str, tuple[int, ...]]]:
    """Returns the shortest length, and the prefixes' lengths by their starts of that length."""
    by_length, lengths = sorted(prefixes, key=len), defaultdict[str, set[int]](set)
    for prefix in by_length:
        lengths[prefix[: len(by_length[0])]].add(len(prefix))
    return len(by_length[0]), {start: tuple(each) for start, each in lengths.items()}


def waited_for(tiers: Iterable[Tier]) -> Iterator[Toleration]:
    return (each.as_in_pod() for tier in tiers if tier.after for each in tier.tolerations)


def short_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


class TeamRules(Protocol):
    """A namespace's own policy, as far as the central one needs to know it."""

    rules: tuple[Rule, ...]  # as they were written

    def under(self, central: "Policy") -> "Policy": ...


class Policy:
    """The checked rules of a policy's files, with the index that finds those for a pod. It never changes."""

    def __init__(self, document: PolicyDocument, first: int = 0) -> None:
        """`first` is the position of its first rule, where these rules follow those of another policy."""
        self.document = document
        self.rules: Sequence[Rule] = document.rules
        # The hash covers the meaning and not the file, so comments and formatting do not change it.
        self.hash = short_hash(msgspec.json.encode(document, order="deterministic"))
        self.matchers: Sequence[Matcher] = [Matcher(*each) for each in enumerate(self.rules, first)]
        self.team_namespaces = document.team_policies.namespaces if document.team_policies else ()
        self.teams: Mapping[str, TeamRules] = {}
        self.team_error = ""  # why not all of the namespace's own policy is in force
        self.has_own_rules = False  # Its rules include those of its one team.
        self.is_excerpt = False  # An excerpt cannot show what the whole policy allows a team.
        self._without_teams: Policy | None = None
        batches = [rule.batch for rule in self.rules if rule.batch]
        self.has_batch = bool(batches)
        self.executor_caps = sorted({each.max_executors for each in batches if each.max_executors})
        self.schedulers = sorted({each.scheduler for each in batches if each.scheduler})
        self.queues = frozenset(each.queue for each in batches if each.queue)
        self.catalogue = Catalogue(document.jvms) if document.jvms else BUILT_IN
        self.assumes_heap = any(rule.memory and rule.memory.heap for rule in self.rules)
        placements = [rule.placement for rule in self.rules if rule.placement]
        self.most_nodes = max((len(each.node_name) for each in placements), default=0)  # that one rule lists
        self.has_waits = any(tier.after for each in placements for tier in each.tiers)
        teams_own = (rule.placement for rule in self.rules if rule.placement and isinstance(rule, TeamRule))
        # The tolerations that a team's own tiers wait for.
        self.team_waits = tuple(dict.fromkeys(one for each in teams_own for one in waited_for(each.tiers)))
        self.goes_by_ordinal = any(block.ordinal for rule in self.rules for _, block in rule.blocks())
        self.keeps_near_driver = any(each.near_driver for each in placements)
        self.added_annotations = frozenset(key for rule in self.rules for key in rule.metadata.annotations)
        self.grows_heaps = any(
            rule.memory and rule.memory.oom and rule.memory.oom.grow_heap for rule in self.rules
        )
        self.sizes_cpu = any(rule.cpu for rule in self.rules)
        self.measures = any(rule.measures for rule in self.rules)
        # The rules that say whose OOM history is kept, and under what name.
        self.learning: Sequence[Rule] = tuple(
            rule for rule in self.rules if rule.workload or (rule.memory and rule.memory.oom)
        )
        self._index = _Index(self.matchers)

    @property
    def central(self) -> "Policy":
        """The policy without its teams'. That stays the same object when a team makes an edit."""
        return self._without_teams or self

    def with_rules(self, rules: tuple[Rule, ...]) -> "Policy":
        """Returns a policy with these rules, the same catalogue, and no teams."""
        return Policy(msgspec.structs.replace(self.document, rules=rules))

    def with_teams(self, teams: Mapping[str, TeamRules]) -> "Policy":
        """Returns the policy with these teams' own, by namespace. Nothing is compiled again."""
        if not teams:
            return self.central
        policy = copy.copy(self)
        policy.teams, policy._without_teams = teams, self.central
        return policy

    def lets_add_rules(self, namespace: str) -> bool:
        return any(fnmatchcase(namespace, each) for each in self.team_namespaces)

    def for_namespace(self, namespace: str) -> "Policy":
        """Returns the policy in force in a namespace: the central rules, and then any of its own."""
        team = self.teams.get(namespace)
        return team.under(self.central) if team else self

    def all_rules(self) -> list[Rule]:
        """Returns the central rules, and then those in force of each team."""
        teams = (self.for_namespace(name).rules for name in self.teams)
        return [*self.rules, *(rules[at] for rules in teams for at in range(len(self.rules), len(rules)))]

    def candidates(self, target: Target) -> tuple[Candidate, ...]:
        """Returns the rules that match a target, in file order."""
        found = []
        for position in self._index.positions(target):
            verdict = self.matchers[position].judge(target)
            if type(verdict) is Candidate:
                found.append(verdict)
        return tuple(found)

    def rules_at(self, candidates: Sequence[Candidate], request: int) -> list[Rule]:
        """Returns the rules of those candidates that match a pod with this memory request."""
        matching = []
        for each in candidates:
            rule, excluded = self.rules[each.position], each.excluded_sizes
            spend(1 + len(excluded) // 3)
            if request in rule.match.memory and not (
                excluded and any(request in sizes for sizes in excluded)
            ):
                matching.append(rule)
        return matching

    def rules_needing_namespace_labels(self) -> list[str]:
        return [
            rule.name
            for rule in self.rules
            if any(
                one.namespace_selector and one.namespace_selector.requirements() for _, one in rule.blocks()
            )
        ]


MEASURES_ALL = Rule("recommend", memory=Memory(measure=Measure()), cpu=CpuSizing(measure=Measure()))
CHECKS_ALL = Rule("capacity", capacity=Capacity())
_LAST_RULES = {each.name: each for each in (MEASURES_ALL, CHECKS_ALL)}


@lru_cache(maxsize=256)
def with_last_rule(policy: Policy, name: str) -> Policy:
    """Returns one namespace's policy with `MEASURES_ALL` or `CHECKS_ALL`, neither of which changes a pod."""
    rule = _LAST_RULES[name]
    last = TeamRule(*msgspec.structs.astuple(rule)) if policy.has_own_rules else rule
    return policy.with_rules((*policy.rules, last))
