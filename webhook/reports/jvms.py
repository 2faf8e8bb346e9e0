"""Says what is known of each JVM in a pod, for `audit` and `explain`.

A decision covers only the containers that the policy sizes. A report must cover the others too, so they are
judged as the packaged policy would judge them.
"""

import copy
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from webhook.engines.read import Knowledge, read_jvms
from webhook.formats import contract
from webhook.formats.agent import UNCHOSEN_SERIAL, GarbageCollector
from webhook.jvm.processors import OPTION, SERVER_MIB, count_of, names_collector
from webhook.kube.facts import Facts
from webhook.kube.names import quoted
from webhook.kube.pod import Container, Pod
from webhook.kube.quantity import MIB, ceil_mib, format_cpu, readable_bytes
from webhook.kube.resources import Amounts, staged
from webhook.policy import DEFAULT_POLICY, Policy, load_policy
from webhook.policy.schema import Rule
from webhook.shaping import Decision, decide
from webhook.shaping.decision import MemoryNeed
from webhook.shaping.input import knowledge_of

NEEDS_FLAG = "the webhook sees a heap in a ConfigMap only with --read-configmaps"

# A pod with one of these is never sized, but its JVM can be at risk like any other.
_EXEMPTIONS = (contract.VPA, contract.MIRROR)


def heap_source(need: MemoryNeed) -> str:
    """Returns where a heap was read, with the cause for any doubt that it reaches the JVM."""
    may_be_ignored = need.jvm and need.jvm.may_be_ignored and need.certainty == "likely"
    return f"{need.source}, which the image is assumed to pass on" if may_be_ignored else need.source


def runtime_of(need: MemoryNeed) -> str:
    """Returns the version and the collector that an agent has seen, if one has seen this very image."""
    if not (need.jvm and (seen := need.jvm.observed)) or seen.is_presumed:
        return ""
    version = ".".join(map(str, seen.record.version))
    return f"Java {version} with {seen.record.collector or 'an unknown collector'}"


def surprises(need: MemoryNeed) -> list[str]:
    """Returns where a JVM was seen to run otherwise than its pod would have a reader think."""
    if not (need.jvm and (seen := need.jvm.observed)) or seen.is_presumed:
        return []
    record, shown, found = seen.record, seen.shown, []
    has = f"{record.percent:g}% of its limit" if record.percent else f"{record.heap}Mi"
    if shown and not record.is_stated:
        told = ceil_mib(shown.heap or shown.likely_heap)
        if told and (record.percent or told != record.heap):
            found.append(f"the {told}Mi of {shown.source} is ignored or overridden: its heap is {has}")
        elif shown.share and not (
            shown.share.is_assumed or record.is_scripted or need.jvm.share == shown.share
        ):
            found.append(
                f"its pod asks for a heap of {shown.share.percent:g}% of its limit, but it has {has}"
            )
    if record.percent and not record.limit:
        found.append(
            f"it has no limit, so its heap is {record.percent:g}% of its node's memory: {record.heap}Mi"
        )
    if record.collector == GarbageCollector.SERIAL and not record.is_collector_chosen:
        found.append(UNCHOSEN_SERIAL)
    if record.jvms > 1:
        found.append("more than one JVM has run in it, and this heap is the largest one's")
    return found


def cpu_traps(pod: Pod, needs: Mapping[str, MemoryNeed]) -> Iterator[str]:
    """Yields a sentence on each JVM with no CPU request, or whose limits give it the Serial collector."""
    shared_cpu, shared = Amounts.of_cpu(pod.spec.resources), Amounts.of(pod.spec.resources)
    for stage, container in staged(pod):
        if stage == "init" or not (need := needs.get(container.name)):
            continue
        title, cpu = f"container {quoted(container.name)}", Amounts.of_cpu(container.resources)
        if not (cpu.request or shared_cpu.request):
            yield f"{title} has no CPU request, so on a busy node it gets next to none, even to start"
        limit = Amounts.of(container.resources).limit or shared.limit or need.limit
        if cause := _why_serial(container, need, cpu.limit or shared_cpu.limit, limit):
            yield f"{title} {cause}"


def _why_serial(container: Container, need: MemoryNeed, cpu_limit: int, limit: int) -> str:
    seen = need.jvm.observed.record if need.jvm and need.jvm.observed and not need.jvm.is_presumed else None
    if (
        (seen.is_collector_chosen or seen.collector != GarbageCollector.SERIAL)
        if seen
        else names_collector(container)
    ):
        return ""
    stated = count_of(container, need.jvm).stated if need.jvm else 0
    causes = {
        f"its {OPTION}1": stated == 1,
        f"its CPU limit of {format_cpu(cpu_limit)}, which counts as one processor": not stated
        and 0 < cpu_limit <= 1000,
        f"a memory limit of {readable_bytes(limit)}, which is under {SERVER_MIB}Mi": 0
        < limit
        < SERVER_MIB * MIB,
    }
    if not (cause := " and ".join(text for text, is_so in causes.items() if is_so)):
        return ""
    unless = "" if seen else ", unless its image names another"
    return f"gets the Serial collector from {cause}{unless}; name one, such as -XX:+UseG1GC"


class JvmSurvey:
    """Finds the JVMs of pods with one policy's catalogue and one snapshot of the facts."""

    def __init__(self, policy: Policy, facts: Facts, otherwise: tuple[Rule, ...] = ()) -> None:
        """`otherwise` has the rules for what the policy does not size, in place of the packaged ones."""
        self._policy = policy
        self._facts = facts
        naming = (
            Rule(each.name, match=each.match, exclude=each.exclude, workload=each.workload)
            for each in policy.rules
            if each.workload and each.mode == "enforce"
        )
        self._sizes_all = policy.with_rules(
            (*naming, *(otherwise or load_policy(DEFAULT_POLICY).document.rules))
        )

    def among(self, facts: Facts) -> "JvmSurvey":
        """Returns the same survey with other facts, without the cost of setting up its policy again."""
        survey = copy.copy(self)
        survey._facts = facts
        return survey

    def needs(self, pod: Pod, decision: Decision) -> dict[str, MemoryNeed]:
        """Returns what each JVM needs, by its container's name and in the pod's order."""
        needs = decision.demands
        if len(needs) < len(pod.containers):
            own = pod.metadata.annotations or {}
            annotations = {key: value for key, value in own.items() if key not in _EXEMPTIONS}
            sizable = Pod(replace(pod.metadata, annotations=annotations), pod.spec)
            needs = decide(sizable, self._sizes_all, self._facts).demands + needs
        by_name = {need.container: need for need in needs if need.jvm or need.heap}
        return {each.name: by_name[each.name] for each in pod.containers if each.name in by_name}

    def rests_on_config_maps(self, pod: Pod) -> bool:
        """Says whether a webhook that reads no ConfigMaps would see another heap in this pod."""
        knowledge = knowledge_of(pod.metadata.namespace, self._policy, self._facts)
        if not knowledge.config_maps:
            return False
        seen, unseen = (
            [jvm and (jvm.heap, jvm.likely_heap) for jvm in read_jvms(pod, each)]
            for each in (knowledge, Knowledge(knowledge.catalogue))
        )
        return seen != unseen
