"""Says why each rule did or did not apply to a pod, and what came of it."""

from typing import Literal

from msgspec import Struct, field

from webhook.engines import title_of
from webhook.engines.workload import position_of
from webhook.formats import contract
from webhook.jvm.model import Certainty
from webhook.kube.facts import Facts
from webhook.kube.names import quoted
from webhook.kube.pod import Pod
from webhook.kube.quantity import ceil_mib, format_bytes
from webhook.notes import Reason
from webhook.policy import Policy
from webhook.policy.conditions import MAPS, NAMES, Condition, Globs, Position, Target
from webhook.policy.matching import Miss
from webhook.policy.schema import Rule, SizeRange
from webhook.reports.account import PodAccount
from webhook.reports.jvms import NEEDS_FLAG, JvmSurvey, heap_source, runtime_of, surprises
from webhook.shaping import Decision, Note
from webhook.shaping.workload import enforcing_rules, workload_under


class RuleResult(Struct, omit_defaults=True):
    """Whether one rule applied to the pod and, if it did not, why."""

    rule: str
    result: Literal["matched", "audited", "no match"]
    why: str = ""


class JvmSummary(Struct, omit_defaults=True):
    """What podshaper knows of one container's JVM."""

    container: str
    product: str | None  # None for a JVM that is not in the catalogue
    heap: int | None  # in bytes, and None where it is unknown
    certainty: Certainty
    source: str  # for people: where the heap was read, or why it is unknown
    runtime: str = ""  # These two are what an agent has seen.
    surprises: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        what = " on ".join(filter(None, (self.product, self.runtime))) or "a JVM"
        runs = f"container {quoted(self.container, 63)} runs {what}"
        heap = f"a heap of {ceil_mib(self.heap)}Mi that is" if self.heap else "a heap that is"
        return f"{runs}, with {heap} {self.certainty} ({self.source})"


class Explanation(Struct):
    """All that `podshaper explain` prints about one pod."""

    subject: str
    outcome: str
    policy: str
    rules: list[RuleResult]
    notes: list[Note]
    jvms: list[JvmSummary] = field(default_factory=list)
    got: PodAccount | None = None  # A stored pod has this, and the rest is then about a new one like it.


def explain(title: str, pod: Pod, policy: Policy, facts: Facts, decision: Decision) -> Explanation:
    """Returns the explanation of a decision that was made for this pod, policy and facts."""
    namespace = pod.metadata.namespace
    policy = policy.for_namespace(namespace)
    target = Target(pod, namespace, facts.namespace(namespace).labels)
    matched = {*decision.rules, *decision.audited}
    verdicts = []
    for rule, matcher in zip(policy.rules, policy.matchers, strict=True):
        if rule.name in matched:
            verdicts.append(RuleResult(rule.name, "matched" if rule.mode == "enforce" else "audited"))
        elif isinstance(miss := matcher.judge(target), Miss):
            verdicts.append(RuleResult(rule.name, "no match", _why_missed(miss, matcher.exclusions, target)))
        else:
            verdicts.append(RuleResult(rule.name, "no match", _why_left_out(rule, decision)))
    notes = list(decision.notes)
    if target.namespace_labels is not None and target.namespace_labels.get(contract.ENABLED) != "true":
        text = f"the namespace lacks the label {contract.ENABLED}=true, so the webhook would not be asked"
        notes.append(Note("warning", Reason.NOT_OPTED_IN, text))
    if any(need.basis and not need.is_only_guarded for need in decision.demands):
        workload = workload_under(enforcing_rules(policy, policy.candidates(target)), pod.metadata)
        text = f"its OOM history is kept under the workload {quoted(workload or '', 200)}"
        notes.append(Note("kept", Reason.OOM, text if workload else "it has no workload, so no OOM history"))
    survey = JvmSurvey(policy, facts)
    jvms = [
        JvmSummary(
            name,
            title_of(need.jvm) or None,
            need.heap or None,
            need.certainty,
            heap_source(need),
            runtime_of(need),
            surprises(need),
        )
        for name, need in survey.needs(pod, decision).items()
    ]
    if (observed := facts.observed(namespace)) and observed.error:
        notes.append(
            Note("warning", Reason.BAD_SIZES, f"what the agents have seen is left out: {observed.error}")
        )
    if survey.rests_on_config_maps(pod):
        notes.append(Note("kept", Reason.CONFIG_MAP, NEEDS_FLAG))
    return Explanation(title, decision.outcome, policy.hash, verdicts, notes, jvms)


def _why_missed(miss: Miss, exclusions: list[tuple[list[Condition], SizeRange]], target: Target) -> str:
    if miss.condition:
        return f"needs {miss.condition}, but {_found(miss.condition, target)}"
    conditions, _ = exclusions[miss.exclusion or 0]
    unknown = [_found(each, target) for each in conditions if each.holds(target) is None]
    excluded = f"excluded by exclude[{miss.exclusion}]: {', '.join(map(str, conditions))}"
    return f"{excluded}; {unknown[0]}" if unknown else excluded


def _found(condition: Condition, target: Target) -> str:
    """Returns, in words, what the pod has in the field that a condition looks at."""
    if isinstance(condition, Globs):
        return f"the pod has {', '.join(map(quoted, NAMES[condition.field](target))) or 'none'}"
    if isinstance(condition, Position):
        if position := position_of(target.pod.metadata):
            return f"it is number {position}"
        return "it is neither a Spark executor nor a StatefulSet's pod"
    entries = MAPS[condition.field](target)
    if entries is None:
        return "the namespace's labels are not known (see --namespace-labels)"
    return f"it is {quoted(entries[condition.key])}" if condition.key in entries else "it is not set"


def _why_left_out(rule: Rule, decision: Decision) -> str:
    """Returns why a rule did not apply although all its conditions hold."""
    if decision.request_bytes is None:
        return "its conditions hold, but this pod is not shaped at all"
    size = f"the pod requests {format_bytes(decision.request_bytes)} after sizing"
    if decision.request_bytes not in rule.match.memory:
        return f"needs memory {_describe(rule.match.memory)}, but {size}"
    return f"excluded by memory: {size}"


def _describe(sizes: SizeRange) -> str:
    bounds = {"atLeast": sizes.at_least, "below": sizes.below}
    return " and ".join(f"{name} {format_bytes(size)}" for name, size in bounds.items() if size is not None)
