"""Says what a team's policy may not have: what costs too much, and what is the centre's to give.

`merge` does the rest of the confining, as that depends on which central rules match a pod.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from webhook.documents.errors import Faults
from webhook.formats.tiers import lacking
from webhook.kube.names import quoted
from webhook.kube.pod import Toleration
from webhook.policy import schema
from webhook.policy.matching import Policy, waited_for
from webhook.policy.schema import Measure, Memory, PolicyDocument, Rule, RuleTraits, TeamRule

MOST_RULES = 100
_MOST_TOLERATIONS = 100
_MOST_SELECTOR_KEYS = 32
_MOST_PLACEMENT_BYTES = 4096  # of one rule, as JSON
_MOST_GLOB_CHARACTERS = 4096
_LEAST_FORGET_AFTER = 600
_CENTRAL_ONLY = "only the central policy may have this"
_NOT_OPENED = "the controller adds only the tolerations of this namespace's central tiers with `after`"


def excesses(document: PolicyDocument) -> Faults:
    """Yields what is wrong with a team's policy whatever the central one is."""
    for key, value in (("jvms", document.jvms), ("teamPolicies", document.team_policies)):
        if value:
            yield (key,), _CENTRAL_ONLY
    rules = document.rules
    placements = {index: rule.placement for index, rule in enumerate(rules) if rule.placement}
    for index, each in placements.items():
        for key, given in (("nodeName", each.node_name), ("pinBy", each.pin_by), ("override", each.override)):
            if given:
                yield ("rules", index, "placement", key), _CENTRAL_ONLY
        if len(msgspec.json.encode(each)) > _MOST_PLACEMENT_BYTES:
            cause = f"may be {_MOST_PLACEMENT_BYTES >> 10} KiB at most for a team"
            yield ("rules", index, "placement"), cause
    for index, rule in enumerate(rules):  # The whole history is swept ten times in the shortest of these.
        if rule.memory and rule.memory.oom and 0 < (rule.memory.oom.forget_after or 0) < _LEAST_FORGET_AFTER:
            yield ("rules", index, "memory", "oom", "forgetAfter"), "must be at least 10m for a team"
    # No name has other characters, and a wide range of them takes long to compile.
    for glob in (each for each in _globs(rules) if not each.isascii()):
        yield ("rules",), f"{quoted(glob)} can match nothing, as it is not ASCII"
    keys = {key for each in placements.values() for key in each.node_selector}
    for count, most, what in (
        (len(rules), MOST_RULES, "rules"),
        (sum(len(each.tolerations) for each in placements.values()), _MOST_TOLERATIONS, "tolerations"),
        (len(keys), _MOST_SELECTOR_KEYS, "different nodeSelector keys"),
        (sum(map(len, _globs(rules))), _MOST_GLOB_CHARACTERS, "characters of names and globs to match"),
    ):
        if count > most:
            yield ("rules",), f"a team's policy may have {most:,} {what} at most, and this has {count:,}"


def _globs(rules: Sequence[Rule]) -> Iterator[str]:
    for rule in rules:
        yield from (glob for each in (rule.memory, rule.cpu) if each for glob in each.containers)
        for _, block in rule.blocks():
            yield from (*block.namespaces, *block.images, *block.service_accounts, *block.owner_kinds)


class CentralBounds:
    """What a central policy leaves to its teams."""

    def __init__(self, central: Policy) -> None:
        is_on_trial = central.document.mode == "audit"
        rules = [rule for rule in central.rules if is_on_trial or rule.mode == "enforce"]
        blocks = [block for rule in central.rules for _, block in rule.blocks()]
        self._traits = RuleTraits.of(central.rules)
        self._matched_annotations = {key for block in blocks for key in block.annotations}
        self._matched_labels = {
            each.key for block in blocks if block.selector for each in block.selector.requirements()
        }.union(schema.ORDINAL_LABELS if central.goes_by_ordinal else ())
        self._used = {path for rule in rules for path in _powers(rule)}
        self._waiting = [
            (rule.placement.tiers, matcher)
            for rule, matcher in zip(central.rules, central.matchers, strict=True)
            if rule.placement and rule.placement.tiers and (is_on_trial or rule.mode == "enforce")
            if not isinstance(rule, TeamRule)  # An excerpt has those too.
        ]

    def opened_in(self, namespace: str, labels: Mapping[str, str] | None = None) -> set[Toleration]:
        """Returns the tolerations of the central tiers with a wait that may apply in a namespace."""
        return {
            each
            for tiers, matcher in self._waiting
            if not namespace or matcher.may_match_in(namespace, labels)
            for each in waited_for(tiers)
        }

    def trespasses(self, rules: Sequence[Rule], namespace: str) -> Faults:
        """Yields what is wrong with a team's rules under this central policy. Each path is in a rule."""
        yield from schema.faults_between(rules, self._traits.plus(RuleTraits.of(rules)))
        waits = any(tier.after for rule in rules if rule.placement for tier in rule.placement.tiers)
        opened = self.opened_in(namespace) if waits else set()
        for index, rule in enumerate(rules):
            yield from ((("rules", index, *path), cause) for path, cause in self._of(rule, opened))

    def _of(self, rule: Rule, opened: set[Toleration]) -> Faults:
        for path in _powers(rule):
            if path not in self._used:
                yield path, f"{_POWERS[path]} is for the central policy to switch on, and it has not"
        written = RuleTraits.of([rule])
        for what, keys in (
            ("label", written.labels.keys() & self._matched_labels),
            ("annotation", written.annotations.keys() & self._matched_annotations),
        ):
            for key in sorted(keys):
                yield ("metadata",), f"this rule writes the {what} {key!r}, on which a central rule matches"
        for index, tier in enumerate(rule.placement.tiers if rule.placement else ()):
            if tier.after and lacking((each.as_in_pod() for each in tier.tolerations), opened):
                yield ("placement", "tiers", index, "after"), _NOT_OPENED


@lru_cache(maxsize=2)
def bounds_of(central: Policy) -> CentralBounds:
    return CentralBounds(central)


_MEASURING: dict[tuple[str, ...], str] = {
    (): "measuring",
    ("apply",): "cutting to measured use",
    ("maxCut",): f"a cut of over {schema.DEFAULT_MAX_CUT}",
    ("margin",): f"a margin under {schema.DEFAULT_MARGIN}",
    ("window",): f"a window under {schema.DEFAULT_WINDOW // 86400}d",
}
_POWERS = {
    ("memory", "allowShrink"): "shrinking",
    ("memory", "oom", "repair"): "repair",
    **{(key, "measure", *path): what for key in ("memory", "cpu") for path, what in _MEASURING.items()},
    ("batch", "maxExecutors"): "holding executors",
    ("batch", "gang"): "reserving room for gangs",
}


def _powers(rule: Rule) -> Iterator[tuple[str, ...]]:
    """Yields the paths of `_POWERS` that a rule uses."""
    given, tamed = rule.memory or Memory(), without_cuts(rule).memory or Memory()
    if given.allow_shrink:
        yield "memory", "allowShrink"
    if given.oom != tamed.oom:
        yield "memory", "oom", "repair"
    for section, measure in rule.measures.items():
        yield section, "measure"
        for name, key in zip(Measure.__struct_fields__, Measure.__struct_encode_fields__, strict=True):
            if getattr(measure, name) != getattr(_careful(measure), name):
                yield section, "measure", key
    if rule.batch and rule.batch.max_executors:
        yield "batch", "maxExecutors"
    if rule.batch and rule.batch.gang:
        yield "batch", "gang"


def without_cuts(rule: Rule) -> Rule:
    """Returns a rule that cannot shrink, repair or cut, or make a cut deeper or sooner than by default.

    A team's pods get those only from a central rule that matches them, which comes first in any case.
    """
    if rule.cpu and rule.cpu.measure:
        rule = replace(rule, cpu=replace(rule.cpu, measure=_careful(rule.cpu.measure)))
    if not (memory := rule.memory):
        return rule
    if memory.allow_shrink:
        memory = replace(memory, allow_shrink=None)
    if memory.oom and memory.oom.repair:
        memory = replace(memory, oom=replace(memory.oom, repair=None))
    if memory.measure:
        memory = replace(memory, measure=_careful(memory.measure))
    return replace(rule, memory=memory)


def _careful(given: Measure) -> Measure:
    return Measure(
        "up" if given.apply == "both" else given.apply,
        given.margin if (given.margin or 0) >= schema.DEFAULT_MARGIN else None,
        given.window if (given.window or 0) >= schema.DEFAULT_WINDOW else None,
        given.max_cut if (given.max_cut or 0) <= schema.DEFAULT_MAX_CUT else None,
    )
