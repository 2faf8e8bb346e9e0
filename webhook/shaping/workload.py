"""Names a pod's workload under a policy.

The webhook sees a pod before the policy's labels are on it, and the controller afterwards, so a name never
goes by a label that the policy could have written.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from webhook.engines.workload import workload_of
from webhook.formats import batch
from webhook.kube.facts import Facts
from webhook.kube.pod import Metadata, Pod
from webhook.policy import Policy
from webhook.policy.conditions import Target
from webhook.policy.matching import Candidate
from webhook.policy.merge import merge_rules
from webhook.policy.schema import Rule, Workload

_UNNAMED = Workload()


def enforcing_rules(policy: Policy, candidates: Sequence[Candidate]) -> list[Rule]:
    return [rule for each in candidates if (rule := policy.rules[each.position]).mode == "enforce"]


def rules_for(pod: Pod, policy: Policy, facts: Facts) -> list[Rule]:
    """Returns the enforcing rules that match a stored pod."""
    name = pod.metadata.namespace
    return enforcing_rules(policy, policy.candidates(Target(pod, name, facts.namespace(name).labels)))


def naming_rules(rules: Sequence[Rule]) -> tuple[Rule, ...]:
    """Returns those of a pod's rules that bear on its workload's name. Mostly there are none."""
    return tuple(rule for rule in rules if rule.workload or rule.metadata.labels or rule.batch)


def workload_under(rules: Sequence[Rule], metadata: Metadata) -> str | None:
    """Returns the name under which a pod's history is kept, given the enforcing rules that match it."""
    if not rules:
        return workload_of(metadata)
    naming = (any(rule.workload for rule in rules) and merge_rules(rules).workload) or _UNNAMED
    if metadata.labels and any(rule.metadata.labels or rule.batch for rule in rules):
        written = {entry for rule in rules for entry in rule.metadata.labels.items()}
        schedulers = {rule.batch.scheduler for rule in rules if rule.batch and rule.batch.scheduler}
        queueing = {key for scheduler in schedulers for key in batch.LABELS_WRITTEN[scheduler]}
        own = {key: value for key, value in metadata.labels.items() - written if key not in queueing}
        metadata = replace(metadata, labels=own)
    return workload_of(metadata, naming.from_label, naming.ignore)
