"""Teams' policies, each of which adds rules for one namespace after the central ones.

Each is compiled apart from the central policy and from the other teams', so an edit costs only its own size.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, TypeVar

from msgspec.structs import astuple, replace

from webhook.budget import TEAM_POLICY_BYTES, TEAM_POLICY_VALUES
from webhook.documents.errors import PolicyError, Problem, render_path
from webhook.documents.yamltree import ValueBudget
from webhook.formats import contract
from webhook.formats.teams import TeamConfigMap
from webhook.kube.facts import Facts
from webhook.policy.bounds import bounds_of, excesses, without_cuts
from webhook.policy.conditions import Globs, Target, matches_any
from webhook.policy.load import ParsedPolicy, PolicyFile, combine, files_in, read_trees
from webhook.policy.matching import Candidate, Policy, short_hash
from webhook.policy.schema import PolicyDocument, Rule, TeamRule

T = TypeVar("T")
Entries = Mapping[str, bytes]

_LONGEST_ERROR = 400


def parse_team_files(
    files: Sequence[PolicyFile], central: Policy | None, namespace: str = ""
) -> ParsedPolicy:
    """Returns a team's checked policy, or raises PolicyError and nothing else.

    Without `central` and the team's `namespace`, less can be checked.
    """

    def refusal(cause: str) -> PolicyError:
        return PolicyError(files[0].name if files else contract.POLICY_CONFIG_MAP, [Problem(1, (), cause)])

    if not files:
        raise refusal(f"the ConfigMap has no entry {contract.POLICY_KEY}")
    if sum(len(each.data) for each in files) > TEAM_POLICY_BYTES:
        raise refusal(f"a team's policy may be {TEAM_POLICY_BYTES >> 10} KiB at most")
    try:
        parsed = combine(read_trees(files, ValueBudget(TEAM_POLICY_VALUES, "a team's policy")))
        parsed.refuse(excesses(parsed.document))
        if central and not central.is_excerpt:
            parsed.refuse(bounds_of(central.central).trespasses(parsed.document.rules, namespace))
    except PolicyError:
        raise
    except Exception as error:  # Not even a fault of ours may take the other teams' policies along.
        raise refusal(f"podshaper failed to read this, with {type(error).__name__}") from error
    return parsed


class TeamPolicy:
    """A namespace's last good rules, with the error of a later edit if that was refused."""

    def __init__(self, namespace: str, rules: tuple[Rule, ...] = (), error: str = "") -> None:
        self.namespace = namespace
        self.rules = rules
        self.error = error
        self.is_accepted = False  # The latest edit was.
        self._good: tuple[Rule, ...] | None = None
        self._joined: NamespacePolicy | None = None

    def edited(
        self, entries: Entries, central: Policy, last_good: Callable[[], Entries | None] = lambda: None
    ) -> "TeamPolicy":
        """Returns the policy in a ConfigMap's entries or, if that is refused, this one with the error.

        If this one knows of none, as in a process that has just started, `last_good` is asked for it.
        Without one, a policy that only goes beyond what the centre allows loses just those rules.
        """
        good: tuple[Rule, ...] | None
        try:
            good = parse_team_files(files_in(entries), central, self.namespace).document.rules
            team = TeamPolicy(self.namespace, good)
            team.is_accepted = True
        except PolicyError as refusal:
            good, written = _rules_in(last_good()) if self._good is None else self._good, _rules_in(entries)
            rules = (written or ()) if good is None else good
            outcome = "its last good rules stay" if rules else "only the central rules apply"
            error = "" if rules == written else f"is refused, so {outcome}: {refusal.lines[0]}"
            team = TeamPolicy(self.namespace, rules, error)
        team._good = good
        team.under(central).compile_globs()
        return team

    def under(self, central: Policy) -> "NamespacePolicy":
        """Returns the policy in force in the namespace. It is kept until the central policy changes."""
        if self._joined is None or self._joined.central is not central:
            self._joined = NamespacePolicy(central, self)
        return self._joined


def _rules_in(entries: Entries | None) -> tuple[Rule, ...] | None:
    """Returns the rules of a policy, if it is valid. What the centre allows is judged later."""
    with suppress(PolicyError):
        return parse_team_files(files_in(entries or {}), None).document.rules
    return None


_TRAITS = (
    *("has_batch", "has_waits", "goes_by_ordinal", "keeps_near_driver"),
    *("assumes_heap", "grows_heaps", "sizes_cpu"),
)


class NamespacePolicy(Policy):
    """The central policy followed by one team's rules. It shares all that the centre has compiled."""

    def __init__(self, central: Policy, team: TeamPolicy) -> None:
        # The centre may have taken away what it allowed when the team's rules were accepted.
        namespace = team.namespace
        trespasses = [] if central.is_excerpt else [*bounds_of(central).trespasses(team.rules, namespace)]
        refused = {path[1] for path, _ in trespasses}
        allowed = (rule for at, rule in enumerate(team.rules) if at not in refused)
        rules = tuple(_as_teams(rule, namespace, central) for rule in allowed)
        document = PolicyDocument(central.document.api_version, "Policy", rules)
        self._own = own = Policy(document, len(central.rules))
        vars(self).update(vars(central), _without_teams=central)
        for name in _TRAITS:
            setattr(self, name, getattr(central, name) or getattr(own, name))
        if rules:
            self.hash = short_hash((central.hash + own.hash).encode())
        self.rules = _Joined(central.rules, own.rules)
        self.matchers = _Joined(central.matchers, own.matchers)
        self.learning = _Joined(central.learning, own.learning)
        self.executor_caps = sorted({*central.executor_caps, *own.executor_caps})
        self.schedulers = sorted({*central.schedulers, *own.schedulers})
        self.team_waits = own.team_waits
        if own.added_annotations:
            self.added_annotations = central.added_annotations | own.added_annotations
        left_out = (f"has a rule that is left out: {render_path(at)}: {cause}" for at, cause in trespasses)
        if error := team.error or next(left_out, ""):
            self.team_error = f"this namespace's {contract.POLICY_CONFIG_MAP} {error}"[:_LONGEST_ERROR]

    def compile_globs(self) -> None:
        """Compiles the team's globs now, so that no review waits for that."""
        for rule, matcher in zip(self._own.rules, self._own.matchers, strict=True):
            for section in (rule.memory, rule.cpu):
                if section and section.containers:
                    matches_any(section.containers, "")
            for each in chain(matcher.conditions, *(block for block, _ in matcher.exclusions)):
                if isinstance(each, Globs):
                    each.compiled.match_any(())

    def candidates(self, target: Target) -> tuple[Candidate, ...]:
        return self.central.candidates(target) + self._own.candidates(target)


def _as_teams(rule: Rule, namespace: str, central: Policy) -> TeamRule:
    mode = "audit" if central.document.mode == "audit" else rule.mode
    return TeamRule(*astuple(replace(without_cuts(rule), name=f"{namespace}/{rule.name}", mode=mode)))


class _Joined(Sequence[T]):
    """One sequence after another. A copy for each team would multiply a large central policy."""

    def __init__(self, first: Sequence[T], second: Sequence[T]) -> None:
        self._first = first
        self._second = second

    def __len__(self) -> int:
        return len(self._first) + len(self._second)

    def __getitem__(self, index: Any) -> Any:
        count = len(self._first)
        return self._first[index] if index < count else self._second[index - count]


def with_teams_in(
    facts: Facts, policy: Policy, last_good: Callable[[str], Entries | None] = lambda _: None
) -> Policy:
    """Returns the policy with those of the teams whose ConfigMaps are among the facts.

    A team's policy that it has already stays. `last_good` gives the entries for one that is refused.
    """
    if policy.has_own_rules:
        return policy
    teams = {
        namespace: TeamPolicy(namespace).edited(
            found[contract.POLICY_CONFIG_MAP], policy, partial(last_good, namespace)
        )
        for namespace, found in facts.objects.get(TeamConfigMap.only_name, {}).items()
        if policy.lets_add_rules(namespace) and namespace != contract.NAMESPACE
    }
    return policy.with_teams({**teams, **policy.teams})


def unread_teams(facts: Facts, policy: Policy) -> Iterator[str]:
    """Yields a sentence for each ConfigMap among the facts that looks like a team's policy but is none."""
    for namespace in sorted(facts.objects.get(TeamConfigMap.only_name, {})):
        if namespace != contract.NAMESPACE and not policy.lets_add_rules(namespace):
            cause = "the policy that is used here has no teamPolicies that name its namespace"
            yield f"the ConfigMap {namespace}/{contract.POLICY_CONFIG_MAP} is not read as a team's: {cause}"


def refused_teams(policy: Policy) -> Iterator[tuple[str, str]]:
    """Yields the title of each team's ConfigMap that is not wholly in force, and the cause."""
    for namespace in sorted(policy.teams):
        if error := policy.for_namespace(namespace).team_error:
            yield f"ConfigMap {namespace}/{contract.POLICY_CONFIG_MAP}", error
