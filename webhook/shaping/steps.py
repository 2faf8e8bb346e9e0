"""Applies a pod's rules step by step: enforcing rules for real, and audit rules on paper."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from webhook.budget import spend
from webhook.formats import codec, contract
from webhook.formats.audit import AuditRecord
from webhook.formats.digest import NodeSummary
from webhook.kube.names import ANNOTATIONS_LIMIT, annotations_size
from webhook.kube.nodes import NodePool
from webhook.kube.quantity import QuantityError
from webhook.notes import Note, Reason
from webhook.policy import Policy
from webhook.policy.matching import Candidate
from webhook.policy.merge import MergedRules, merge_rules
from webhook.policy.scheduling import malformed
from webhook.policy.schema import Rule
from webhook.shaping import patch
from webhook.shaping.batch.gangs import reserve_gang
from webhook.shaping.batch.queue import queue_pod
from webhook.shaping.capacity import check_capacity, claim_of, usable_pools
from webhook.shaping.cpu import size_cpu, with_owners_cpu
from webhook.shaping.decision import Decision, Draft, RequestChange, Resize, left_alone
from webhook.shaping.input import PodInput
from webhook.shaping.memory.plan import plan_memory
from webhook.shaping.memory.write import write_memory, write_texts
from webhook.shaping.metadata import add_metadata
from webhook.shaping.placement.place import place_pod
from webhook.shaping.placement.second_pass import as_unplaced
from webhook.shaping.remembered import Remembered
from webhook.shaping.room import Claim, Room
from webhook.shaping.workload import naming_rules

_STEPS_A_PASS = 150
_encode = msgspec.json.Encoder().encode
_placements = Remembered[Draft](1 << 20)


class SharedDecision(Struct, frozen=True):
    """The decision for all pods with one input. It lacks only each pod's choice among `nodes`."""

    decision: Decision
    nodes: tuple[str, ...] = ()
    trial_claim: Claim | None = None  # what the pod would claim if the audit rules were enforced


def _run_steps(
    pod: PodInput, policy: Policy, candidates: Sequence[Candidate], nodes: NodeSummary | None
) -> tuple[Sequence[Rule], Draft]:
    """Returns the rules that matched, and the draft that they led to.

    Sizing comes first, because a rule may match on the pod's size. Such a rule has no `memory` of its own.
    """

    spend(cost := _cost_of_a_pass(pod, candidates))
    sizing_rules = merge_rules([policy.rules[each.position] for each in candidates])
    pools: dict[Hashable, list[NodePool] | None] = {}

    def rules_at(request: int) -> MergedRules:
        matching = policy.rules_at(candidates, request)
        return sizing_rules if len(matching) == len(candidates) else merge_rules(matching)

    def pools_at(request: int) -> list[NodePool] | None:
        """Places a pod of this size on a scratch draft, to learn which nodes it could use."""
        if not (nodes and nodes.pools):
            return None
        rules, trial = rules_at(request), Draft(pod.spec, request_bytes=request)
        if (key := (*(rule.name for rule in rules.rules), _is_pinning(pod, rules) and request)) not in pools:
            spend(cost)
            _place(pod, policy, rules, trial, nodes)
            pools[key] = usable_pools(pod, trial, rules, nodes)
        spend(len(pools[key] or ()) // 10)
        return pools[key]

    draft = Draft(pod.spec)
    for name, key in sizing_rules.overruled:
        draft.warn(Reason.TEAM_POLICY, f"{key} gives way to the central rules", name)
    owners = with_owners_cpu(pod)
    memory = plan_memory(as_unplaced(owners), sizing_rules, pools_at)
    write_memory(pod, sizing_rules, memory, draft)
    if sizing_rules.cpu or owners is not pod:
        pod = size_cpu(pod, sizing_rules, memory, draft)
    write_texts(pod, draft)
    rules = rules_at(draft.request_bytes)
    _place(pod, policy, rules, draft, nodes)
    if pod.job or pod.annotations:
        reserve_gang(pod, rules, draft)
    check_capacity(pod, rules, memory, draft, nodes)
    draft.claim = claim_of(pod, rules, memory, draft, nodes)
    return rules.rules, draft


def _place(
    pod: PodInput, policy: Policy, rules: MergedRules, draft: Draft, nodes: NodeSummary | None
) -> None:
    """Queues, places and labels a pod. Mostly its containers have no bearing on that, so it is remembered."""

    def placed(draft: Draft) -> Draft:
        queue_pod(pod, rules, draft)
        place_pod(pod, rules, draft, nodes)
        add_metadata(pod, rules, draft)
        return draft

    if _is_pinning(pod, rules) or pod.job or (pod.quotas and draft.memory):
        placed(draft)
        return
    context = policy.hash, *[rule.name for rule in rules.rules], nodes and nodes.revision
    draft.extend(_placements.get(context, replace(pod, containers=[]), lambda: placed(Draft(pod.spec))))


def _is_pinning(pod: PodInput, rules: MergedRules) -> bool:
    """Says whether a node is named for the pod, which must then have room for it."""
    return bool(pod.spec.node_name or (rules.placement and rules.placement.node_name))


def _cost_of_a_pass(pod: PodInput, candidates: Sequence[Candidate]) -> int:
    """Returns the steps for all that is done once for each part of a pod, or for each of its rules."""
    parts = 4 * len(candidates) + 8 * len(pod.containers) + len(pod.label_keys or ()) // 8
    return _STEPS_A_PASS + parts + len(_encode(pod.spec)) // 32 + len(_encode(pod)) // 256


def shape(
    pod: PodInput,
    policy: Policy,
    candidates: Sequence[Candidate],
    nodes: NodeSummary | None,
    trial_room: Room,
) -> SharedDecision:
    """Runs the steps with the enforcing rules and, if there are audit rules, once more with those too."""
    if pod.annotations and annotations_size(pod.annotations) > ANNOTATIONS_LIMIT:
        if pod.annotation(contract.POLICY):
            return SharedDecision(_without_records(pod))
        return SharedDecision(left_alone(Reason.TOO_LARGE, "it has more than 256 KiB of annotations"))
    affinity, spreads = pod.spec.affinity, pod.spec.topology_spread_constraints
    if fault := (affinity or spreads) and malformed(affinity, spreads):
        return SharedDecision(left_alone(Reason.UNREADABLE, f"its constraints cannot be read: {fault}"))
    enforcing = [each for each in candidates if policy.rules[each.position].mode == "enforce"]
    try:
        rules, draft = _run_steps(pod, policy, enforcing, nodes)
        has_trial = len(enforcing) < len(candidates)
        trial = _run_steps(replace(pod, room=trial_room), policy, candidates, nodes) if has_trial else None
    except QuantityError as error:
        return SharedDecision(left_alone(Reason.UNREADABLE, f"its resources cannot be read: {error}"))

    names, levels = tuple([rule.name for rule in rules]), {note.level for note in draft.notes}
    if "denied" in levels:
        return SharedDecision(replace(_denial(names, draft), claim=draft.claim))
    if "changed" in levels and names:
        draft.annotations |= {contract.RULES: ",".join(names), contract.POLICY: policy.hash}
    if not _has_room(pod, draft):
        why = "its annotations would pass the limit of 256 KiB"
        return SharedDecision(left_alone(Reason.TOO_LARGE, why, names))
    audited = tuple(rule.name for rule in trial[0] if rule.mode == "audit") if trial else ()
    resizes, changes = _size_changes("enforce", draft.added_bytes, draft.resizes.values())
    if trial and audited:
        _record_audit(pod, policy, candidates, audited, trial[1], draft)
        # A second pass writes no audit record, and must not have the same change counted again.
        if draft.annotations.get(contract.AUDIT) not in (None, pod.annotation(contract.AUDIT)):
            tried = _size_changes("audit", trial[1].added_bytes - draft.added_bytes, _tried(draft, trial[1]))
            resizes, changes = resizes + tried[0], changes + tried[1]
    annotations = draft.annotations
    if own := pod.annotations:
        annotations = {key: value for key, value in annotations.items() if own.get(key) != value}
    ops = draft.ops + draft.last_ops + patch.set_keys("/metadata/labels", pod.label_keys, draft.labels)
    ops += patch.set_keys("/metadata/annotations", own, annotations)
    decision = Decision(
        names,
        audited,
        tuple(ops),
        tuple(draft.notes),
        draft.said("warning") if trial or "warning" in levels else (),
        spec=draft.spec,
        labels=draft.labels,
        max_executors=draft.max_executors,
        demands=draft.needs,
        request_bytes=draft.request_bytes,
        added_bytes=draft.added_bytes,
        added_limit_bytes=draft.added_limit_bytes,
        outcome="shaped" if "changed" in levels else "audited" if ops else "unchanged",
        resizes=resizes,
        request_changes=changes,
        naming=naming_rules(rules or (trial[0] if trial else ())),
        claim=draft.claim,
        cpu_needs=draft.cpu_needs,
        added_cpu=draft.added_cpu,
    )
    return SharedDecision(decision, draft.nodes, trial[1].claim if trial else None)


def _size_changes(
    mode: Literal["enforce", "audit"], added: int, resizes: Iterable[Resize]
) -> tuple[tuple[Resize, ...], tuple[RequestChange, ...]]:
    """Returns what the log and the metrics say of memory. The rule of the largest change gets all of it."""
    if not ((resizes := tuple(resizes)) and added):
        return resizes, ()
    largest = max(resizes, key=lambda each: abs(each.after.request - each.before.request))
    return resizes, (RequestChange(largest.rule, mode, added),)


def _tried(draft: Draft, trial: Draft) -> Iterator[Resize]:
    """Yields what audit rules would further do to memory."""
    for index, each in () if trial.said("denied") else (draft.resizes | trial.resizes).items():
        if (before := draft.memory[index]) != (after := trial.memory[index]):
            yield Resize(each.container, each.rule, before, after, audit=True)


def _without_records(pod: PodInput) -> Decision:
    """Makes room for the annotations of a later webhook, for which the pod would else be refused."""
    ours = [key for key in pod.annotations or () if key in contract.RECORDS]
    text = "podshaper's annotations are removed: with them the pod's would pass the limit of 256 KiB"
    warning = Note("warning", Reason.TAKEN_BACK, text)
    ops = tuple(patch.remove(patch.child("/metadata/annotations", key)) for key in ours)
    return Decision(patch=ops, notes=(warning,), warnings=(warning,), outcome="shaped")


def _denial(rules: tuple[str, ...], draft: Draft) -> Decision:
    denials = draft.said("denied")
    return Decision(
        rules,
        notes=denials,
        demands=draft.needs,
        max_executors=draft.max_executors,
        denial="; ".join(map(str, denials)),
        outcome="denied",
    )


def _has_room(pod: PodInput, draft: Draft) -> bool:
    """Says whether the pod's annotations and ours stay within the API server's limit."""
    ours = draft.annotations | ({contract.NODE: max(draft.nodes, key=len)} if draft.nodes else {})
    return (
        not ours or annotations_size((pod.annotations or {}) | ours) + pod.unread_bytes <= ANNOTATIONS_LIMIT
    )


def _record_audit(
    pod: PodInput,
    policy: Policy,
    candidates: Sequence[Candidate],
    rules: tuple[str, ...],
    trial: Draft,
    draft: Draft,
) -> None:
    """Records in an annotation how the result would differ if the audit rules were enforced."""
    done = dict.fromkeys(note.text for note in draft.said("changed"))
    tried = dict.fromkeys(note.text for note in trial.said("changed"))
    changes = [f"denied: {note.text}" for note in trial.said("denied")] or [
        *(text for text in tried if text not in done),
        *(f"no longer: {text}" for text in done if text not in tried),
    ]
    warned = {note.text for note in draft.said("warning")}
    warnings = [note.text for note in trial.said("warning") if note.text not in warned]
    for text in (*changes, *warnings):
        draft.keep(Reason.AUDIT, f"in audit mode, so only recorded: {text}", ",".join(rules))

    # On a second pass our own changes look like the owner's, so the first pass's record is the true one.
    earlier = codec.decode_or_none(pod.annotation(contract.AUDIT), AuditRecord)
    matching = (policy.rules[each.position] for each in candidates)
    by_size = {rule.name for rule in matching if any(each.memory for each in (rule.match, *rule.exclude))}
    is_recorded = earlier and earlier.policy == policy.hash and {*earlier.rules} ^ {*rules} <= by_size
    was_shaped = pod.annotation(contract.POLICY) == policy.hash and not done
    if (changes or warnings) and not (was_shaped and (is_recorded or not changes)):
        draft.annotations[contract.AUDIT] = codec.encode(
            AuditRecord(1, policy.hash, rules, changes, warnings)
        )
        if not _has_room(pod, draft):
            del draft.annotations[contract.AUDIT]
            draft.warn(
                Reason.TOO_LARGE, "the audit is not recorded: annotations would pass the limit of 256 KiB"
            )
