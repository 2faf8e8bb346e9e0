"""Finds what is legal in a policy but likely wrong, such as a rule that can never take effect."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from fnmatch import fnmatchcase

import msgspec
from msgspec.structs import replace

from webhook.documents.errors import Faults, FieldPath
from webhook.documents.values import expand_queue
from webhook.engines.spark import labels as spark
from webhook.formats import batch
from webhook.policy.conditions import Condition, Globs, Position, Requirement
from webhook.policy.matching import Matcher, Policy
from webhook.policy.schema import Rule

# A rule is held against this many of the first rules, where broad ones sit, and against its exact twins.
_MOST_COMPARED = 200

Settings = dict[FieldPath, object]


def lint(policy: Policy, central: Policy | None = None) -> Faults:
    """Yields the path and the cause of each warning about a policy. A team's comes with its `central`."""
    if central:
        before = central.rules[:_MOST_COMPARED]
        own = (replace(rule, name=f"team/{rule.name}") for rule in policy.rules)
        for (key, index, *below), cause in lint(policy.with_rules((*before, *own))):
            if int(index) >= len(before):
                yield (key, int(index) - len(before), *below), cause
        return
    settings = [dict(_settings(rule)) for rule in policy.rules]
    written = {key for rule in policy.rules for key in rule.metadata.labels}
    written.update(key for scheduler in policy.schedulers for key in batch.LABELS_WRITTEN[scheduler])
    measures_cpu = any("cpu" in rule.measures for rule in policy.rules)
    twins: dict[frozenset[str], list[int]] = defaultdict(list)
    for index, (rule, matcher) in enumerate(zip(policy.rules, policy.matchers, strict=True)):
        alike = twins[frozenset(map(str, matcher.conditions))]
        earlier = sorted({*range(min(index, _MOST_COMPARED)), *alike[:_MOST_COMPARED]})
        alike.append(index)
        covering = {policy.rules[at].name: settings[at] for at in earlier if _covers(policy, at, index)}
        found = (
            *_shadowed(settings[index], covering),
            *_risky(rule, matcher),
            *_bad_queue(rule, policy.schedulers),
            *_named_by_own_labels(rule, written),
            *_unused_bounds(rule, measures_cpu=measures_cpu),
        )
        for path, cause in found:
            yield ("rules", index, *path), cause


def scheduler_limits(policy: Policy) -> Faults:
    """Yields what a batch scheduler needs or cannot do, at the first rule that each concerns.

    None of these is a mistake in the policy, which cannot show the scheduler's version or its pods' owners.
    """
    first: dict[str, FieldPath] = {}
    for index, rule in enumerate(policy.rules):
        for key, value in msgspec.to_builtins(rule.batch or {}).items():
            first.setdefault(value if key == "scheduler" else key, ("rules", index, "batch", key))
    if "volcano" in first:
        yield first.get("gang", first["volcano"]), batch.VOLCANO_GANGS
    if "kueue" in first:
        yield first["kueue"], batch.KUEUE_TEMPLATES
    if "kueue" in first and "maxExecutors" in first:
        yield first["maxExecutors"], batch.KUEUE_HELD
    if "gang" in first and policy.goes_by_ordinal:
        yield first["gang"], batch.GANG_ORDINALS
    if policy.has_waits:
        yield from ((first[name], text) for name, text in batch.TIER_LIMITS.items() if name in first)


def _bad_queue(rule: Rule, schedulers: Sequence[str]) -> Faults:
    """Yields a queue that its scheduler cannot have. A rule that names none may serve any in the policy."""
    if rule.batch and rule.batch.queue:
        faults = []
        for scheduler in (candidates := [rule.batch.scheduler] if rule.batch.scheduler else schedulers):
            try:
                batch.queue_name(expand_queue(rule.batch.queue, "ns"), scheduler)
            except ValueError as error:
                faults.append(error)
        if faults and len(faults) == len(candidates):
            yield ("batch", "queue"), f"{faults[0]}; pods will not be given it"


def _named_by_own_labels(rule: Rule, written: Container[str]) -> Faults:
    for index, key in enumerate(rule.workload.from_label if rule.workload else ()):
        if key in written:
            cause = f"this policy writes the label {key!r}, and a value that it writes names no workload"
            yield ("workload", "fromLabel", index), cause


def _unused_bounds(rule: Rule, *, measures_cpu: bool) -> Faults:
    for key in ("min", "max"):
        if getattr(rule.cpu, key, None) and not measures_cpu:
            yield ("cpu", key), "bounds only a measured request, and no rule has `cpu.measure`"


def _settings(rule: Rule) -> Iterator[tuple[FieldPath, object]]:
    """Yields each field that a rule gives, at the depth at which rules merge."""

    def leaves(path: FieldPath, value: object) -> Iterator[tuple[FieldPath, object]]:
        if isinstance(value, dict):
            for key, item in value.items():
                yield from leaves((*path, key), item)
        elif path[-1] == "tolerations" and isinstance(value, tuple | list):
            yield from (((*path, str(sorted(each.items()))), True) for each in value)
        elif value not in (None, (), []):
            yield path, value

    switches: Settings = {
        ("memory",): rule.memory,
        ("memory", "oom"): rule.memory and rule.memory.oom,
        **{(key, "measure"): each for key, each in rule.measures.items()},
        ("capacity",): rule.capacity,
    }
    yield from ((path, True) for path, section in switches.items() if section is not None)
    for name in rule.__struct_fields__:
        if name not in ("name", "mode", "match", "exclude"):
            yield from leaves((name,), msgspec.to_builtins(getattr(rule, name)))


def _covers(policy: Policy, earlier: int, later: int) -> bool:
    """Says whether the earlier rule is sure to apply to every pod that the later one does."""
    first, second = policy.rules[earlier], policy.rules[later]
    if first.mode == "audit" or not all(block in second.exclude for block in first.exclude):
        return False
    if first.match.memory and first.match.memory != second.match.memory:
        return False
    narrower = policy.matchers[later].conditions
    return all(any(_implies(each, wide) for each in narrower) for wide in policy.matchers[earlier].conditions)


def _implies(narrow: Condition, wide: Condition) -> bool:
    """Says whether `wide` is sure to hold wherever `narrow` does."""
    if narrow.field != wide.field:
        return False
    if isinstance(narrow, Globs) and isinstance(wide, Globs):
        return all(_is_within(pattern, wide.patterns) for pattern in narrow.patterns)
    if isinstance(narrow, Requirement) and isinstance(wide, Requirement) and narrow.key == wide.key:
        if narrow.operator == "In" and wide.operator in ("In", "Exists"):
            return wide.operator == "Exists" or set(narrow.values) <= set(wide.values)
        return (narrow.operator, set(narrow.values)) == (wide.operator, set(wide.values))
    if isinstance(narrow, Position) and isinstance(wide, Position):
        few, many = narrow.ordinal, wide.ordinal
        if few.first:
            return few.first <= (many.first or 0) or many.every == 1
        return bool(few.every and many.every and few.every % many.every == 0)
    return False


def _is_within(pattern: str, wider: Sequence[str]) -> bool:
    """Says whether the wider patterns cover this one. Only a `*` is sure to cover its wildcards."""
    starred = (each for each in wider if "?" not in each and "[" not in each)
    return pattern in wider or any(fnmatchcase(pattern, each) for each in starred)


def _shadowed(own: Settings, covering: dict[str, Settings]) -> Faults:
    """Yields the fields of a rule that earlier rules always give first.

    `covering` has the earlier rules that match all of this rule's pods, by name and in file order.
    """
    winners = {path: name for name in reversed(covering) for path in own if path in covering[name]}
    if not own:
        yield (), "only matches, so it does nothing"
    elif len(winners) == len(own):
        names = " and ".join(map(repr, sorted(set(winners.values()))))
        yield (), f"is shadowed by {names}: all its pods match earlier, and all its fields are given there"
    else:
        for path, name in winners.items():
            if covering[name][path] != own[path]:
                yield path, f"is shadowed by {name!r}, which matches all these pods and gives it first"


def _risky(rule: Rule, matcher: Matcher) -> Faults:
    """Yields the settings that are harmful or useless for the pods that their rule matches."""
    narrowing = [each for each in matcher.conditions if _narrows(each)]
    if rule.placement and rule.placement.node_name and not (narrowing or rule.match.memory):
        cause = "this rule matches every pod that it does not exclude, and would put them all on these nodes"
        yield ("placement", "nodeName"), cause
    roles = [
        each.values
        for each in narrowing
        if isinstance(each, Requirement) and (each.key, each.operator) == (spark.ROLE, "In")
    ]
    for key, field, role in (
        ("maxPendingExecutors", "max_pending_executors", spark.DRIVER),
        ("maxExecutors", "max_executors", spark.EXECUTOR),
    ):
        if getattr(rule.batch, field, None) and any(role not in values for values in roles):
            yield ("batch", key), f"acts on a Spark {role}, which this rule does not match"
    is_near = rule.placement and rule.placement.near_driver
    if is_near and any(spark.EXECUTOR not in values for values in roles):
        yield ("placement", "nearDriver"), "acts on a Spark executor, which this rule does not match"
    if rule.memory and rule.memory.allow_shrink and _reaches_spark(narrowing, matcher):
        cause = "this rule can match Spark pods, whose off-heap and Python memory show only in their limit"
        yield ("memory", "allowShrink"), f"{cause}; exclude the label {spark.ROLE}"


def _narrows(condition: Condition) -> bool:
    """Says whether a condition picks pods out. A `*` or a negative only leaves some out."""
    if isinstance(condition, Globs):
        return "*" not in condition.patterns
    return isinstance(condition, Position) or condition.operator in ("In", "Exists")


def _reaches_spark(narrowing: list[Condition], matcher: Matcher) -> bool:
    """Says whether a rule picks Spark's pods or whole namespaces, and does nothing to leave Spark out."""
    negatives = [each for each in matcher.conditions if not _narrows(each)]
    excluding = [each for block, _ in matcher.exclusions for each in block]
    if any(map(_names_spark, negatives + excluding)):
        return False
    of_pods = [each for each in narrowing if not each.field.startswith("namespace")]
    return not of_pods or any(map(_names_spark, of_pods))


def _names_spark(condition: Condition) -> bool:
    return "spark" in str(condition).lower()
