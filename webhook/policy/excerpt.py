"""Excerpts: the policy as one namespace may see it, with nothing that names another."""

from collections.abc import Mapping

import msgspec
from msgspec.structs import astuple, replace

from webhook.formats.status import TeamStatus
from webhook.kube.pod import Metadata, Pod, PodSpec
from webhook.policy.conditions import Condition, Target
from webhook.policy.matching import Policy
from webhook.policy.schema import Match, PolicyDocument, TeamPolicies, TeamRule


def excerpt_for(policy: Policy, namespace: str, labels: Mapping[str, str]) -> PolicyDocument:
    """Returns the rules that can match in a namespace, with their conditions on namespaces settled."""
    target = Target(Pod(Metadata(), PodSpec()), namespace, labels)
    policy, rules = policy.for_namespace(namespace), []

    def holds_here(conditions: list[Condition]) -> bool:
        return all(each.holds(target) for each in conditions if each.field.startswith("namespace"))

    for rule, matcher in zip(policy.rules, policy.matchers, strict=True):
        blocks = zip(rule.exclude, matcher.exclusions, strict=True)
        if matcher.may_match_in(namespace, labels):
            exclude = tuple(_settled(block) for block, (conditions, _) in blocks if holds_here(conditions))
            rules.append(replace(rule, match=_settled(rule.match), exclude=exclude))
    return replace(policy.document, rules=tuple(rules), team_policies=TeamPolicies((namespace,)))


def policy_in(status: TeamStatus, *, with_own_rules: bool = True) -> Policy | None:
    """Returns the policy in force in a namespace, or only its central part, if its status has that."""
    try:
        document = msgspec.convert(status.policy, PolicyDocument)
    except msgspec.ValidationError:
        return None
    central = tuple(rule for rule in document.rules if "/" not in rule.name)
    if with_own_rules:
        own = (TeamRule(*astuple(rule)) for rule in document.rules if "/" in rule.name)
        policy = Policy(replace(document, rules=(*central, *own)))
        policy.has_own_rules = True
        policy.hash, policy.team_error = status.policy_hash, status.policy_error
    else:
        policy = Policy(replace(document, rules=central))
        policy.hash = status.central_hash
    policy.is_excerpt = True
    return policy


def _settled(block: Match) -> Match:
    return replace(block, namespaces=(), namespace_selector=None)
