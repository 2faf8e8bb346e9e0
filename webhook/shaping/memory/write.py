"""Turns a memory plan into a patch, into the notes that explain it, and into its record."""

from collections.abc import Collection

from webhook.engines import engine_of
from webhook.formats import contract
from webhook.formats.memory import MemoryRecords, PodLevelRecord, SizingRecord
from webhook.jvm.rewrite import NEW_ARGS, Place, in_order
from webhook.kube.pod import Resources
from webhook.kube.quantity import MIB, format_bytes
from webhook.kube.resources import Amounts
from webhook.notes import Reason
from webhook.policy.merge import MergedRules
from webhook.shaping import patch
from webhook.shaping.decision import Draft, Resize
from webhook.shaping.input import ContainerInput, PodInput
from webhook.shaping.memory import limits
from webhook.shaping.memory.container import ContainerSize
from webhook.shaping.memory.plan import MemoryPlan
from webhook.shaping.message import FROM_LOG
from webhook.sizing.formula import unseen_need

_Texts = dict[Place, str]

_DIRECT_ADVICE = "if it uses many direct buffers, set -XX:MaxDirectMemorySize, which is then added"


def write_memory(pod: PodInput, rules: MergedRules, plan: MemoryPlan, draft: Draft) -> None:
    """Adds the plan to the draft, with the totals that later steps go by."""
    draft.notes += plan.notes
    earlier = plan.records.containers
    records = {each.name: earlier[each.name] for each in pod.containers if each.name in earlier}
    texts = draft.texts
    for index in plan.resized:
        records[pod.containers[index].name] = _resize(pod, rules, plan, index, draft)
        texts[index] = _new_texts(
            pod.containers[index], plan.sizes[index], earlier.get(pod.containers[index].name)
        )
    for index in plan.restored:
        _restore(pod, plan, index, draft)
        container = pod.containers[index]
        texts[index] = _own_texts(container, records.pop(container.name, None), plan.after[index].limit)
    if rules.memory and rules.memory.oom and rules.memory.oom.grow_heap:
        _ask_for_messages(pod, rules, plan, texts, draft)
    # A sidecar that was added since the last pass must fit in the pod's own memory as well.
    level = None
    if plan.pod.spec.resources and (plan.resized or earlier):
        has, raised = Amounts.of(pod.spec.resources), limits.raised_pod_level(plan.pod, plan.after)
        level = PodLevelRecord.of(Amounts.of(plan.pod.spec.resources), raised)
        if ops := _set_memory("/spec", pod.spec.resources, has, raised):
            way = "raised" if raised.request >= has.request and raised.limit >= has.limit else "lowered"
            text = f"spec.resources is {way} to {raised} (had {has})"
            draft.change(Reason.MEMORY, text, rules.rule_of("memory"), ops)
    if draft.ops or draft.resizes or texts:
        draft.annotations[contract.MEMORY] = str(MemoryRecords(1, records, level))
    before, after = limits.pod_total(pod, plan.before), plan.total
    draft.needs, draft.memory, draft.request_bytes = tuple(plan.needs), plan.after, after.request
    draft.added_bytes, draft.added_limit_bytes = after.request - before.request, after.limit - before.limit


def in_words(given: Amounts) -> str:
    """Words what a container is given: one size, unless only one side is set."""
    which = "" if given.request == given.limit else "a limit of " if given.limit else "a request of "
    return which + format_bytes(given.larger)


def _resize(pod: PodInput, rules: MergedRules, plan: MemoryPlan, index: int, draft: Draft) -> SizingRecord:
    """Gives one container its planned size, and returns its record."""
    container, size, path = pod.containers[index], plan.sizes[index], pod.path(index)
    text = f"{container.title} gets {in_words(plan.after[index])} (had {plan.before[index]}): {size.why}"
    ops = _set_memory(path, container.resources, plan.before[index], plan.after[index])
    if size.keeps_request:  # A manifest may leave its request to default to the limit, which is changing.
        requests = container.resources and container.resources.requests
        kept = {"memory": str(requests["memory"])} if requests and "memory" in requests else {}
        ops += patch.set_keys(f"{path}/resources/requests", requests, kept)
    draft.change(Reason.MEMORY, text, rule := size.rule(rules), ops)
    draft.resizes[index] = Resize(container.name[:63], rule, plan.before[index], plan.after[index])
    if risk := _risk_of_shrinking(container, size):
        text = f"{container.title} is shrunk to {format_bytes(size.size)}, but {risk}"
        draft.warn(Reason.SHRUNK, text, rules.rule_of("memory", "allow_shrink"))
    if size.has_limit and not size.original.amounts.limit and not (container.jvm and container.jvm.direct):
        text = f"{container.title} gets its first limit, and its direct memory is not capped"
        draft.keep(Reason.FIRST_LIMIT, f"{text}; {_DIRECT_ADVICE}", rule)
    return SizingRecord.of(size.original, plan.after[index], size.heap, size.grown, size.measured, size.caps)


def _restore(pod: PodInput, plan: MemoryPlan, index: int, draft: Draft) -> None:
    container, path, why = pod.containers[index], pod.path(index), plan.restored[index]
    # A quota may insist that a container states its memory, which one that came with zero did.
    stated = {key for quota in pod.quotas if quota.covers(pod.spec) for key in quota.hard if ".memory" in key}
    ops = _set_memory(path, container.resources, plan.before[index], plan.after[index], stated)
    draft.change(Reason.MEMORY, f"{container.title} goes back to {plan.after[index]}", why.rule, ops)
    draft.resizes[index] = Resize(container.name[:63], why.rule, plan.before[index], plan.after[index])
    if why not in draft.notes:
        draft.notes.append(why)


def _risk_of_shrinking(container: ContainerInput, size: ContainerSize) -> str | None:
    """Says what a container that gets less than its owner chose may have needed the rest for."""
    jvm = container.jvm
    if not jvm or size.measured or size.size >= size.original.amounts.larger:
        return None
    if need := unseen_need(jvm):
        return need
    if unstated := engine_of(jvm).unstated_memory(jvm):
        return f"{unstated} show only in the size that it had"
    if jvm.observed and jvm.observed.record.may_follow_limit:
        return "a script in its image may be making its -Xmx from its limit"
    if jvm.certain:
        return None
    return "an -Xmx in the image's entrypoint would override the heap that the pod shows"


def _new_texts(container: ContainerInput, size: ContainerSize, earlier: SizingRecord | None) -> _Texts:
    texts: _Texts = {}
    if size.rewrites_heap(container):
        texts = _with_heap(
            container, size.grown, follows=bool(size.measured or (earlier and earlier.measured))
        )
    return (
        container.cap_site.texts(size.cap_changes(container, earlier), texts) if container.cap_site else texts
    )


def _own_texts(container: ContainerInput, record: SizingRecord | None, limit: int) -> _Texts:
    """Returns the texts that take a container back to its owner's heap and caps, under this limit."""
    texts: _Texts = {}
    if record and container.jvm and (heap := record.owners_heap(container.jvm.heap)):
        # A heap that was lowered goes back up only if the limit does too.
        is_cramped = 0 < limit < max(record.came.limit, heap * MIB + 1)
        if heap < record.grown or not is_cramped:
            texts = _with_heap(container, heap, follows=bool(record.measured))
    return site.texts(site.owners(record), texts) if (site := container.cap_site) else texts


def _with_heap(container: ContainerInput, heap: int, *, follows: bool) -> _Texts:
    """Returns the texts for a heap. With `follows`, an -Xms that equals it stays equal."""
    site, jvm = container.heap_site, container.jvm
    return site.texts(heap, (jvm.heap or 0) if follows else 0) if site and jvm else {}


def _ask_for_messages(
    pod: PodInput, rules: MergedRules, plan: MemoryPlan, texts: dict[int, _Texts], draft: Draft
) -> None:
    """Has each container whose history is kept say, as it ends, which memory it has run out of."""
    kept = {need.container for need in plan.needs if need.basis and not need.is_only_guarded}
    for index, container in enumerate(pod.containers):
        if (needs := container.message) and container.name in kept:
            ops = [patch.add(f"{pod.path(index)}/terminationMessagePolicy", FROM_LOG)] * needs.from_log
            if needs.hook:
                texts.setdefault(index, {})[needs.hook[0]] = needs.hook[1]
            source = "a hook in its JVM" if needs.hook else "the end of its log"
            text = f"{container.title} gets a termination message from {source}, to show an OutOfMemoryError"
            draft.change(Reason.MESSAGE, text, rules.rule_of("memory", "oom"), ops)


def write_texts(pod: PodInput, draft: Draft) -> None:
    """Adds the operations for the draft's texts, once no step has more to change in them."""
    for index, each in draft.texts.items():
        _write_texts(pod.path(index), pod.containers[index].has_env, each, draft)


def _write_texts(path: str, has_env: bool, texts: _Texts, draft: Draft) -> None:
    """Adds the operations that do to a container what `with_texts` does."""
    for (field, index), text in in_order(texts):
        if isinstance(index, str):
            draft.ops += patch.append(f"{path}/env", has_env or None, [{"name": index, "value": text}])
            has_env = True
        elif field == NEW_ARGS:
            draft.last_ops += [patch.add(f"{path}/args/{index}", word) for word in reversed(text.split())]
        elif field != "env":
            draft.ops.append(patch.overwrite(f"{path}/{field}/{index}", text))
        else:
            entry = f"{path}/env/{index}"
            draft.ops.append(patch.add(f"{entry}/value", text) if text else patch.remove(entry))


def _set_memory(
    owner: str, resources: Resources | None, old: Amounts, new: Amounts, stated: Collection[str] = ()
) -> list[patch.Op]:
    """Returns the operations that give the container or spec at the path `owner` these amounts.

    An amount that goes back to zero is removed, unless a quota's name for it is in `stated`.
    """
    path, ops = f"{owner}/resources", []
    if resources is None:
        sides = {"requests": new.request, "limits": new.limit}
        return patch.set_keys(
            path, None, {side: {"memory": format_bytes(each)} for side, each in sides.items() if each}
        )
    for side, has, amount, was in (
        ("requests", resources.requests, new.request, old.request),
        ("limits", resources.limits, new.limit, old.limit),
    ):
        if amount == was:
            continue
        if amount == new.limit == old.limit != 0 and resources.limits:
            # We copy the limit as it is spelled: 1.1Gi has a fraction of a byte, so rounded up it would be
            # above itself.
            ops += patch.set_keys(f"{path}/{side}", has, {"memory": str(resources.limits["memory"])})
        elif amount or (f"{side}.memory" in stated and not new.request):
            ops += patch.set_keys(f"{path}/{side}", has, {"memory": format_bytes(amount)})
        else:
            ops.append(patch.remove(f"{path}/{side}/memory"))
    return ops
