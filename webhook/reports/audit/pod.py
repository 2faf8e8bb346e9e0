"""Audits one pod: what a policy would do to it, and whether its JVMs are at risk now.

It calls the same `decide` as the webhook, so the audit cannot disagree with what admission would do.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from msgspec import Struct

from webhook.engines.java import is_plainly_no_jvm
from webhook.formats import contract
from webhook.jvm.model import WorkBudget
from webhook.kube.autoscaler import autoscaler_of
from webhook.kube.facts import NO_FACTS, Facts
from webhook.kube.pod import Pod
from webhook.kube.resources import Amounts, pod_memory
from webhook.policy import Policy
from webhook.reports.audit.edits import differences
from webhook.reports.audit.report import Risk
from webhook.reports.inventory.gather import AuditedPod
from webhook.reports.jvms import JvmSurvey, cpu_traps
from webhook.shaping import Decision, Reason, decide
from webhook.shaping.decision import MemoryNeed
from webhook.shaping.original import original_pod

# The webhook configuration leaves these out, whatever their labels.
_NEVER_SHAPED = ("kube-system", contract.NAMESPACE)


class UnreadablePodError(Exception):
    """The webhook could not read this pod, so the audit can say nothing of it."""


class ContainerRisk(NamedTuple):
    """How likely one JVM is to be killed or evicted, given what it needs and what it has."""

    level: Risk
    cause: str
    demand: MemoryNeed
    has: Amounts


def _container_risks(pod: Pod, needs: Mapping[str, MemoryNeed]) -> Iterator[ContainerRisk]:
    for container in pod.containers:
        if need := needs.get(container.name):
            has, shared = Amounts.of(container.resources), Amounts.of(pod.spec.resources)
            if not has.limit and shared.larger:  # It lives in the memory that the whole pod has.
                has = shared
            if found := _classify(need, has):
                yield ContainerRisk(*found, need, has)


def _classify(demand: MemoryNeed, has: Amounts) -> tuple[Risk, str] | None:
    """Returns the level of a container's risk and its cause, or None if it has enough memory."""
    if has.limit and has.limit <= demand.heap:
        return "critical", "limit does not exceed the heap"
    if has.limit and has.limit < demand.need:
        if demand.jvm and demand.jvm.share:
            return "high", f"a heap of {demand.heap / has.limit:.0%} of the limit leaves too little beside it"
        return "high", "limit under heap + overhead"
    if not has.limit and has.request < demand.need:
        return "medium", "no limit, and request under heap + overhead"
    if has.request < has.limit:
        # A JVM whose heap is unknown may well fill its limit.
        is_covered = 0 < demand.need <= has.request
        return "low" if is_covered else "medium", "request under its limit"
    return None


class PodAudit(Struct, gc=False, kw_only=True):
    """All that an audit has to say of one pod. Its amounts are the memory of the whole pod."""

    rules: tuple[str, ...]
    now: Amounts
    before: Amounts  # the old policy's result if there is one, and otherwise equals `now`
    after: Amounts
    is_changed: bool
    jvms: list[MemoryNeed]
    unrecognised: list[str]  # containers that show no JVM, and are not known to be something else
    rests_on_config_maps: bool
    risks: list[ContainerRisk]
    first_limits: list[str]
    autoscaled: list[str]
    cpu_traps: list[str]
    missed: list[str]
    warnings: list[str]
    edits: list[str]


class PodAuditor:
    """Audits pods under one policy or, given an old policy too, compares the two."""

    def __init__(self, policy: Policy, old: Policy | None) -> None:
        self._policy = policy
        self._old = old
        self._survey = JvmSurvey(policy, NO_FACTS)

    def audit(self, audited: AuditedPod) -> PodAudit:
        """Returns the audit of a stored pod, which is decided on as it was before podshaper shaped it."""
        pod, facts = audited.pod, audited.facts
        arrived = original_pod(pod, self._old or self._policy, facts, keeps_node=audited.chose_its_node)
        new = decide(arrived, self._policy, facts, grants=None)
        for warning in new.warnings:
            if warning.reason == Reason.UNREADABLE:
                raise UnreadablePodError(warning.text)
        old = decide(arrived, self._old, facts, grants=None) if self._old else None

        original, now = pod_memory(arrived), pod_memory(pod)
        before, after = _memory_after(original, old) if old else now, _memory_after(original, new)
        edit = "\n".join(differences(old, new, before, after)) if old else ""
        survey = self._survey.among(facts)
        needs = survey.needs(arrived, new)
        risks = list(_container_risks(pod, needs))
        wants_more = risks or any(note.reason == Reason.REQUEST_KEPT for note in new.notes)
        return PodAudit(
            rules=new.rules + new.audited,
            now=now,
            before=before,
            after=after,
            is_changed=bool(edit) if old else after != now or self._would_change(pod, facts, new),
            jvms=list(needs.values()),
            unrecognised=self._unrecognised(pod, needs),
            rests_on_config_maps=bool(needs) and survey.rests_on_config_maps(arrived),
            risks=risks,
            autoscaled=_autoscaled(pod, facts) if wants_more else [],
            cpu_traps=list(cpu_traps(pod, needs)),
            first_limits=[note.text for note in new.notes if note.reason == Reason.FIRST_LIMIT],
            missed=_missed(pod, facts, old or new),
            warnings=[f"denied: {new.denial}"] if new.denial else list(map(str, new.warnings)),
            edits=[edit] if edit else [],
        )

    def _would_change(self, pod: Pod, facts: Facts, decision: Decision) -> bool:
        """Says whether the decision would leave the pod other than it is stored now."""
        reasons = _reasons(decision)
        if reasons and _is_shaped(pod):
            # The decision may only put back what the pod has now.
            again = decide(pod, self._policy, facts, grants=None)
            conflicts = (note for note in again.notes if note.reason == Reason.CONFLICT)
            is_on_other_node = any(note not in decision.notes for note in conflicts)
            return is_on_other_node or bool(_reasons(again))
        return bool(reasons)

    def _unrecognised(self, pod: Pod, needs: Mapping[str, MemoryNeed]) -> list[str]:
        """Returns the names of the containers that show no JVM, but may hold one in their images."""
        budget, catalogue = WorkBudget(), self._policy.catalogue
        others = (each for each in pod.containers if each.name not in needs)
        return [each.name for each in others if not is_plainly_no_jvm(each, catalogue, budget)]


def _missed(pod: Pod, facts: Facts, decision: Decision) -> list[str]:
    """Returns what an unshaped pod lacks, if the webhook should have seen it and would have acted."""
    namespace = pod.metadata.namespace
    labels = facts.namespace(namespace).labels or {}
    if labels.get(contract.ENABLED) != "true" or namespace in _NEVER_SHAPED or _is_shaped(pod):
        return []
    if decision.denial:
        return ["would have been denied"]
    return [f"lacks: {', '.join(reasons)}"] if (reasons := _reasons(decision)) else []


def _autoscaled(pod: Pod, facts: Facts) -> list[str]:
    """Returns a sentence on the autoscaler that a larger request would mislead, if the pod has one."""
    name = autoscaler_of(pod.metadata, facts.namespace(pod.metadata.namespace).scaled_on_memory)
    effect = "a larger request lowers the utilization that it scales by, so podshaper raises only the limit"
    return [f"HorizontalPodAutoscaler {name} scales it on memory: {effect}"] if name else []


def _is_shaped(pod: Pod) -> bool:
    return contract.POLICY in (pod.metadata.annotations or ())


def _reasons(decision: Decision) -> list[Reason]:
    """Returns the reasons of the decision's changes and denials, each once."""
    notes = (note for note in decision.notes if note.level in ("changed", "denied"))
    return list(dict.fromkeys(note.reason for note in notes))


def _memory_after(original: Amounts, decision: Decision) -> Amounts:
    """Returns the pod's memory once the decision is applied. A denied pod has none."""
    if decision.denial:
        return Amounts(0, 0)
    return Amounts(original.request + decision.added_bytes, original.limit + decision.added_limit_bytes)
