"""Moves CPU requests to their measured sizes, and tells JVMs how many processors they have asked for.

No limit is touched. Each pass starts from the owner's requests, so a later one takes back whatever a later
webhook has made harmful.
"""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from webhook.budget import spend
from webhook.formats import codec, contract
from webhook.formats.cpu import CpuRecord, CpuRecords, read_cpu_records
from webhook.formats.sizes import Hold, ResourceSize
from webhook.jvm.processors import SERVER_PROCESSORS, requests_alike, whole_processors
from webhook.kube.quantity import LARGEST, format_cpu
from webhook.kube.resources import Amounts, peak
from webhook.notes import Reason
from webhook.policy.conditions import matches_any
from webhook.policy.merge import MergedRules
from webhook.policy.schema import DEFAULT_MAX_CPU, DEFAULT_MIN_CPU, CpuSizing
from webhook.shaping import patch
from webhook.shaping.decision import CpuNeed, Draft
from webhook.shaping.input import ContainerInput, PodInput
from webhook.shaping.memory import limits
from webhook.shaping.memory.plan import MemoryPlan
from webhook.sizing.history import History
from webhook.sizing.next_size import next_size
from webhook.sizing.terms import CpuCeiling, CpuTerms
from webhook.sizing.words import size_in_words

_STEPS_TO_SIZE = 60  # for one container
_MOST_CPU = 1_000_000  # No node has a thousand cores, and a pod that asks for more is left as it is.


def with_owners_cpu(pod: PodInput) -> PodInput:
    """Returns a pod without the requests of an earlier pass. That is the pod itself if there was none."""
    if not (pod.annotations and (annotation := pod.annotation(contract.CPU))):
        return pod
    records = read_cpu_records(annotation)
    owners = {
        index: record.owners(Amounts.of_cpu(each.resources).request)
        for index, each in enumerate(pod.containers)
        if (record := records.get(each.name))
    }
    return replace(pod.with_cpu(owners))


def size_cpu(pod: PodInput, rules: MergedRules, memory: MemoryPlan, draft: Draft) -> PodInput:
    """Adds the CPU requests to a draft that has the pod's memory, and returns the pod with them."""
    spend(10 + 6 * len(pod.containers))
    return _CpuSizer(pod, rules, memory, draft).size()


class _CpuSizer:
    def __init__(self, pod: PodInput, rules: MergedRules, memory: MemoryPlan, draft: Draft) -> None:
        self._pod, self._rules, self._memory, self._draft = pod, rules, memory, draft
        self._cpu = rules.cpu or CpuSizing()
        self._came = [Amounts.of_cpu(each.resources) for each in memory.pod.containers]

    def size(self) -> PodInput:
        pod, draft, targets = self._pod, self._draft, self._targets()
        spend(len(targets) * (_STEPS_TO_SIZE + len(pod.cpu_ranges)))
        terms = dict(self._terms(targets)) if self._cpu.measure else {}
        moved = self._admissible(dict(self._requests(terms)))
        after = [moved.get(index, each.request) for index, each in enumerate(self._came)]
        draft.cpu_needs = tuple(CpuNeed(pod.containers[at].name, terms[at], after[at]) for at in terms)
        for index, container in enumerate(pod.containers):
            self._write(index, container, after[index])
        told = [self._tell(index, after[index], is_target=index in targets) for index in range(len(after))]
        records = {pod.containers[at].name: CpuRecord(self._came[at].request, moved[at]) for at in moved}
        if records or any(told) or pod.annotation(contract.CPU):
            draft.annotations[contract.CPU] = codec.encode(CpuRecords(1, records))
        sized = pod.with_cpu(dict(enumerate(after)))
        draft.added_cpu = sized.requests(0).cpu - pod.requests(0).cpu
        return sized

    def _rule(self, *key: str) -> str:
        return self._rules.rule_of("cpu", *key) or self._rules.rule_of("cpu")

    def _targets(self) -> list[int]:
        """Returns the containers that are named, or else those that `memory` would size."""
        rules, sized = self._rules, {each.container for each in self._memory.needs}
        if not rules.cpu or self._pod.is_placeholder:
            return []
        patterns = rules.cpu.containers or (rules.memory.containers if rules.memory else ())
        return [
            index
            for index, each in enumerate(self._pod.containers)
            if (matches_any(patterns, each.name) if patterns else each.jvm or each.name in sized)
            if each.stage != "init" and self._came[index].larger <= _MOST_CPU
        ]

    def _why_kept(self) -> Hold:
        """Says why none of the pod's requests may move, if so."""
        pod, memory = self._pod, self._memory
        is_guaranteed = any(
            all(0 < each.request == each.limit for each in (*self._came, *amounts))
            for amounts in (memory.came, memory.after)
        )
        holds = {
            Hold.VPA: pod.annotation(contract.VPA) is not None,
            Hold.POD_LEVEL: bool(
                pod.spec.resources and (pod.spec.resources.requests or pod.spec.resources.limits)
            ),
            Hold.GUARANTEED: is_guaranteed,
            Hold.AUTOSCALED: pod.is_scaled_on_cpu,
        }
        return next((hold for hold, is_so in holds.items() if is_so), Hold.NONE)

    def _terms(self, targets: list[int]) -> Iterator[tuple[int, CpuTerms]]:
        pod, cpu, kept = self._pod, self._cpu, self._why_kept()
        ranges = [each for each in pod.cpu_ranges if each.scope == "Container"]
        hard = [each.hard.get("requests.cpu", LARGEST) for each in pod.quotas if each.covers(pod.spec)]
        under_quota = (min(hard, default=LARGEST) - self._memory.pod.requests(0).cpu) // max(1, len(targets))
        for index in targets:
            container, came = pod.containers[index], self._came[index]
            floors = [cpu.min or DEFAULT_MIN_CPU, *(each.min or 0 for each in ranges)]
            # The API server divides in floating point, so a ratio is never met exactly.
            floors += [math.floor(came.limit / each.ratio) + 1 for each in ranges if each.ratio]
            ceilings = [CpuCeiling(min(cpu.max or DEFAULT_MAX_CPU, _MOST_CPU), "cpu.max")]
            ceilings += [CpuCeiling(came.limit, "its CPU limit")] * bool(came.limit)
            ceilings += [CpuCeiling(each.max, "the LimitRange's max") for each in ranges if each.max]
            ceilings.append(CpuCeiling(came.request + under_quota, "a ResourceQuota's hard limit"))
            same_count, count = 0, container.processors
            is_fixed = came.limit or not count or count.stated or (cpu.processors and count.variable)
            if count and not is_fixed and count.follows_request is not False:
                alike = requests_alike(came.request, is_known=bool(count.follows_request))
                same_count = alike[0]
                ceilings += [CpuCeiling(alike[-1], "its JVM's count of processors")] * bool(
                    count.follows_request
                )
            most = min(ceilings)
            yield (
                index,
                CpuTerms(
                    ResourceSize(cpu=came.request),
                    cpu,
                    container.jvm.kind if container.jvm else "",
                    came.limit,
                    min(came.request, max(floors)),
                    replace(most, request=max(came.request, most.request)),
                    CpuCeiling(came.request + pod.room.cpu // len(targets), pod.room.cpu_cause),
                    kept or (Hold.READS_REQUEST if container.reads_cpu else Hold.NONE),
                    same_count,
                    bool(count and count.follows_request),
                ),
            )

    def _requests(self, terms: dict[int, CpuTerms]) -> Iterator[tuple[int, int]]:
        """Yields the request of each container that is not to have its owner's."""
        for index, own in terms.items():
            container = self._pod.containers[index]
            history = container.history or History()
            spend(len(history.measured))
            following = next_size(own, history)
            for note in following.notes:
                note = replace(note, text=f"{container.title} {note.text}", rule=self._rule(note.rule))
                self._draft.notes += [note] * (note not in self._draft.notes)
            if following.steps:
                yield index, following.size.cpu

    def _admissible(self, moved: dict[int, int]) -> dict[int, int]:
        """Returns the requests, or none if the pod would be refused for them."""
        owners, memory = self._memory.pod, self._memory.after
        if not (moved and (owners.cpu_ranges or owners.quotas)):
            return moved
        sized = owners.with_cpu(moved)
        before, after = (limits.quota_objections(each, memory) for each in (owners, sized))
        reason, cause = Reason.QUOTA, limits.new_objection(before, after)
        limit = peak(
            (each.stage, came.limit) for each, came in zip(owners.containers, self._came, strict=True)
        )
        for each in owners.cpu_ranges:
            if each.scope == "Pod" and (bound := each.broken_by(Amounts(sized.requests(0).cpu, limit))):
                reason, cause = Reason.LIMIT_RANGE, f"LimitRange {each.name} sets a Pod {bound}"
        if cause:
            text = f"its CPU requests stay, as it would else be refused: {cause}"
            self._draft.warn(reason, text, self._rule("measure"))
        return {} if cause else moved

    def _write(self, index: int, container: ContainerInput, request: int) -> None:
        if request == (has := Amounts.of_cpu(container.resources).request):
            return
        path, resources, memory = (
            f"{self._pod.path(index)}/resources",
            container.resources,
            self._memory.after[index],
        )
        entry = {"cpu": format_cpu(request)}
        if not request:
            ops = [patch.remove(f"{path}/requests/cpu")]
        elif resources or memory.larger:  # The operations for its memory come first, and may have made these.
            requests = resources.requests if resources else None
            ops = patch.set_keys(f"{path}/requests", {} if memory.request else requests, entry)
        else:
            ops = [patch.add(path, {"requests": entry})]
        size, had = size_in_words(ResourceSize(cpu=request)), format_cpu(has) if has else "none"
        is_own = request == self._came[index].request
        text = f"goes back to {size}" if is_own else f"gets {size} (had {had}), by its measured use"
        self._draft.change(Reason.CPU, f"{container.title} {text}", self._rule("measure"), ops)

    def _tell(self, index: int, request: int, *, is_target: bool) -> bool:
        """Gives a JVM the option that fixes its count, or takes that away, and says whether it has ours."""
        container, came, draft = self._pod.containers[index], self._came[index], self._draft
        if not (count := container.processors):
            return False
        wanted, rule = 0, self._rule("processors")
        if is_target and self._cpu.processors and not (came.limit or count.stated):
            # With one it would take the Serial collector, which only an old JVM has had already.
            wanted = (came.request or request) and max(
                SERVER_PROCESSORS, whole_processors(max(came.request, request))
            )
            wanted = whole_processors(came.request) if wanted and count.follows_request else wanted
            if not (wanted and count.variable):
                why = "its JVM cannot be given the option" if wanted else "it has no CPU request"
                draft.keep(Reason.PROCESSORS, f"{container.title} is not told its processors: {why}", rule)
        if (texts := count.texts(wanted, before := draft.texts.get(index, {}))) != before:
            draft.texts[index] = texts
            what = (
                f"is told that it has {wanted} processor{'s' * (wanted > 1)}"
                if wanted
                else "counts its own processors again"
            )
            draft.change(Reason.PROCESSORS, f"{container.title} {what}", rule, [])
        return bool(wanted and count.variable)
