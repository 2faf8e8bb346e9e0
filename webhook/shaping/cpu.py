"""Moves CPU requests to their measured sizes, and tells JVMs how many processors they have asked for.

No limit is added or lowered. Each pass starts from the owner's requests, so a later one takes back whatever
a later webhook has made harmful.
"""

import math
from collections.abc import Iterator
from functools import cached_property

from msgspec.structs import replace

from webhook.budget import spend
from webhook.formats import codec, contract
from webhook.formats.cpu import CpuRecord, CpuRecords, read_cpu_records
from webhook.formats.sizes import Hold, ResourceSize
from webhook.jvm.processors import requests_alike
from webhook.kube.quantity import LARGEST, format_cpu
from webhook.kube.resources import Amounts, peak
from webhook.notes import Reason
from webhook.policy.conditions import matches_any
from webhook.policy.merge import MergedRules
from webhook.policy.schema import DEFAULT_MAX_CPU, DEFAULT_MIN_CPU, MOST_CPU, CpuSizing
from webhook.shaping import patch
from webhook.shaping.decision import Draft
from webhook.shaping.input import PodInput
from webhook.shaping.memory import limits
from webhook.shaping.memory.plan import MemoryPlan
from webhook.sizing.history import History
from webhook.sizing.next_size import next_size
from webhook.sizing.terms import CpuCeiling, CpuTerms
from webhook.sizing.words import size_in_words

_STEPS_TO_SIZE = 60  # for one container


def with_owners_cpu(pod: PodInput) -> PodInput:
    """Returns a pod without the requests of an earlier pass. That is the pod itself if there was none."""
    if not (pod.annotations and (annotation := pod.annotation(contract.CPU))):
        return pod
    records = read_cpu_records(annotation)
    owners = {
        index: record.original(Amounts.of_cpu(each.resources))
        for index, each in enumerate(pod.containers)
        if (record := records.get(each.name))
    }
    return pod.with_cpu(owners)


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
        pod, draft, came, targets = self._pod, self._draft, self._came, self._targets()
        spend(len(targets) * (_STEPS_TO_SIZE + len(pod.cpu_ranges) + len(pod.quotas)))
        kept = self._why_kept()
        terms = {index: self._terms(index, len(targets), kept) for index in targets if self._cpu.measure}
        moved = self._admissible(dict(self._measured(terms)))
        after, is_any_told = dict(enumerate(came)) | moved, False
        for index, amounts in after.items():
            self._write(index, amounts)
            is_any_told |= self._tell(index, amounts.request, is_target=index in targets)
        if moved or is_any_told or pod.annotation(contract.CPU):
            records = {
                pod.containers[at].name: CpuRecord(came[at].request, moved[at].request) for at in moved
            }
            draft.annotations[contract.CPU] = codec.encode(CpuRecords(1, records))
        sized = pod.with_cpu(after)
        draft.cpu_needs = {pod.containers[index].name: each for index, each in terms.items()}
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
            if each.stage != "init" and self._came[index].larger <= MOST_CPU
        ]

    def _why_kept(self) -> Hold:
        """Says why none of the pod's requests may move, if so."""
        pod, memory = self._pod, self._memory
        is_guaranteed = any(
            all(0 < each.request == each.limit for each in (*self._came, *amounts))
            for amounts in (memory.came, memory.after)
        )
        level = pod.spec.resources
        holds = {
            Hold.VPA: pod.annotation(contract.VPA) is not None,
            Hold.POD_LEVEL: bool(level and (level.requests or level.limits)),
            Hold.GUARANTEED: is_guaranteed,
            Hold.AUTOSCALED: pod.is_scaled_on_cpu,
        }
        return next((hold for hold, is_so in holds.items() if is_so), Hold.NONE)

    def _terms(self, index: int, shares: int, kept: Hold) -> CpuTerms:
        """What the whole pod may be raised by is split into `shares`, one for each sized container."""
        pod, cpu, container, came = self._pod, self._cpu, self._pod.containers[index], self._came[index]
        ranges = [each for each in pod.cpu_ranges if each.scope == "Container"]
        floors = [cpu.min or DEFAULT_MIN_CPU, *(each.min or 0 for each in ranges)]
        # The API server divides in floating point, so a ratio is never met exactly.
        floors += [math.floor(came.limit / each.ratio) + 1 for each in ranges if each.ratio]
        count, alike = container.processors, self._requests_alike(index)
        is_old = bool(alike and count and count.follows_request)
        ceilings = {
            "cpu.max": cpu.max or DEFAULT_MAX_CPU,
            "its CPU limit": came.limit,
            "the LimitRange's max": min((each.max for each in ranges if each.max), default=0),
            "a ResourceQuota's hard limit": came.request + self._under_quota // shares,
            "its JVM's count of processors": alike[-1] if is_old else 0,
        }
        most, cause = min((most, cause) for cause, most in ceilings.items() if most)
        return CpuTerms(
            base=ResourceSize(cpu=came.request),
            cpu=cpu,
            kind=container.jvm.kind if container.jvm else "",
            limit=came.limit,
            least=min(came.request or most, max(floors)),
            most=CpuCeiling(max(came.request, most), cause),
            room=CpuCeiling(came.request + pod.room.cpu // shares, pod.room.cpu_cause),
            kept=kept or (Hold.READS_REQUEST if container.reads_cpu else Hold.NONE),
            same_count=alike.start,
            counts_request=is_old,
        )

    @cached_property
    def _under_quota(self) -> int:
        """How much more the pod could request if it had its quotas to itself."""
        owners = self._memory.pod
        hard = (each.hard.get("requests.cpu", LARGEST) for each in owners.quotas if each.covers(owners.spec))
        return min(hard, default=LARGEST) - owners.requests(0).cpu

    def _requests_alike(self, index: int) -> range:
        """Returns the requests that keep a JVM's count of processors, or none if any request does."""
        came, count = self._came[index], self._pod.containers[index].processors
        if came.limit or not count or count.follows_request is False:
            return range(0)
        is_fixed = count.stated or (self._cpu.processors and count.variable)
        return range(0) if is_fixed else requests_alike(came.request, is_known=bool(count.follows_request))

    def _measured(self, terms: dict[int, CpuTerms]) -> Iterator[tuple[int, Amounts]]:
        """Yields the CPU of each container that is not to have its owner's."""
        for index, own in terms.items():
            container = self._pod.containers[index]
            history = container.history or History()
            spend(len(history.measured))
            following = next_size(own, history)
            for note in following.notes:
                note = replace(note, text=f"{container.title} {note.text}", rule=self._rule(note.rule))
                self._draft.notes += [note] * (note not in self._draft.notes)
            if following.steps:
                yield index, Amounts(following.size.cpu, own.limit)

    def _admissible(self, moved: dict[int, Amounts]) -> dict[int, Amounts]:
        """Returns the requests, or none if the pod would be refused for them."""
        owners, memory = self._memory.pod, self._memory.after
        if not (moved and (owners.cpu_ranges or owners.quotas)):
            return moved
        sized = owners.with_cpu(moved)
        before, after = (limits.quota_objections(each, memory) for each in (owners, sized))
        reason, cause = Reason.QUOTA, limits.new_objection(before, after)
        limit = peak((each.stage, Amounts.of_cpu(each.resources).limit) for each in owners.containers)
        for each in owners.cpu_ranges:
            if each.scope == "Pod" and (bound := each.broken_by(Amounts(sized.requests(0).cpu, limit))):
                reason, cause = Reason.LIMIT_RANGE, f"LimitRange {each.name} sets a Pod {bound}"
        if cause:
            text = f"its CPU requests stay, as it would else be refused: {cause}"
            self._draft.warn(reason, text, self._rule("measure"))
        return {} if cause else moved

    def _write(self, index: int, amounts: Amounts) -> None:
        container, path = self._pod.containers[index], f"{self._pod.path(index)}/resources"
        resources, memory = container.resources, self._memory.after[index]
        if amounts == (has := Amounts.of_cpu(resources)):
            return
        entry = {"cpu": format_cpu(amounts.request)}
        if not amounts.request:
            ops = [patch.remove(f"{path}/requests/cpu")]
        elif resources or memory.larger:  # The operations for its memory come first, and may have made these.
            requests = resources.requests if resources else None
            ops = patch.set_keys(f"{path}/requests", {} if memory.request else requests, entry)
        else:
            ops = [patch.add(path, {"requests": entry})]
        size = size_in_words(ResourceSize(cpu=amounts.request))
        text = f"gets {size} (had {format_cpu(has.request) if has.request else 'none'}), by its measured use"
        text = f"goes back to {size}" if amounts == self._came[index] else text
        if amounts.limit != has.limit:
            ops.append(patch.add(f"{path}/limits/cpu", format_cpu(amounts.limit)))
            text += f"; its limit was copied from the cut request, and becomes {format_cpu(amounts.limit)}"
        self._draft.change(Reason.CPU, f"{container.title} {text}", self._rule("measure"), ops)

    def _tell(self, index: int, request: int, *, is_target: bool) -> bool:
        """Gives a JVM the option that fixes its count, or takes that away, and says whether it has ours."""
        container, came, draft = self._pod.containers[index], self._came[index], self._draft
        if not (count := container.processors):
            return False
        wanted, rule = 0, self._rule("processors")
        if is_target and self._cpu.processors and not (came.limit or count.stated):
            wanted = count.for_requests(came.request, request)
            if not (wanted and count.variable):
                why = (
                    "its JVM is too old, or a variable would hide another"
                    if wanted
                    else "it has no CPU request"
                )
                draft.keep(Reason.PROCESSORS, f"{container.title} is not told its processors: {why}", rule)
        if (texts := count.texts(wanted, before := draft.texts.get(index, {}))) != before:
            draft.texts[index] = texts
            what = (
                f"is told that its count of processors is {wanted}"
                if wanted
                else "counts its processors again"
            )
            draft.change(Reason.PROCESSORS, f"{container.title} {what}", rule, [])
        return bool(wanted and count.variable)
