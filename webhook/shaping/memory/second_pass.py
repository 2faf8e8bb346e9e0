"""Judges the sizes of an earlier pass again, and takes back those that now harm the pod.

Between two passes, later webhooks may have added a sidecar, set a limit or changed a heap. A container that
is taken back gets what it would have had without podshaper, and the heap that it came with.
"""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from webhook.formats import contract
from webhook.formats.memory import MemoryRecords, SizingRecord
from webhook.kube.quantity import LARGEST
from webhook.kube.resources import Amounts
from webhook.notes import Note, Reason
from webhook.shaping.input import ContainerInput, PodInput
from webhook.shaping.memory import limits
from webhook.shaping.original import original_memory
from webhook.shaping.room import ANY_ROOM

TakenBack = dict[int, tuple[Amounts, Note]]  # what each container goes back to and why, by its index


def take_back(
    pod: PodInput,
    records: MemoryRecords,
    planned: Sequence[Amounts],
    sized: Collection[int],
    judged: Collection[str],
) -> TakenBack:
    """Returns the containers whose size must be taken back.

    `planned` is what this pass would leave. It has looked at the names in `judged`, and could size the
    indexes in `sized`.
    """
    now = [Amounts.of(container.resources) for container in pod.containers]
    ours = {
        index: record
        for index, container in enumerate(pod.containers)
        if (record := records.containers.get(container.name)) and _can_go_back(container, record)
    }
    is_vpas = pod.annotation(contract.VPA) is not None
    without_us, taken = list(now), TakenBack()
    for index, record in ours.items():
        container, is_changed = pod.containers[index], now[index].limit != record.given.limit
        if is_vpas and is_changed:
            without_us[index] = _as_vpa_would(pod, now[index], record)
            text = "the Vertical Pod Autoscaler kept the ratio of limit to request that podshaper had set"
            taken[index] = _with_room(pod, container, without_us[index], record), _why(Reason.VPA, text)
            continue
        came = original_memory(now[index], record).amounts
        without_us[index] = Amounts(min(came.request, came.limit or came.request), came.limit)
        if index not in sized and _is_harmed(container, now[index], record, container.name in judged):
            taken[index] = without_us[index], _why(Reason.TAKEN_BACK, "it has changed since it was sized")

    result = [taken[index][0] if index in taken else amounts for index, amounts in enumerate(planned)]
    refusal = limits.refusal(pod, result)
    if refusal and not limits.refusal(replace(pod, room=ANY_ROOM), without_us):
        why = _why(refusal[0], f"the pod has changed since, and would be refused: {refusal[1]}")
        return {
            i: (amounts, why) for i, amounts in enumerate(without_us) if i in taken or amounts != result[i]
        }
    return taken


def _why(reason: Reason, cause: str) -> Note:
    return Note("warning", reason, f"an earlier size is taken back: {cause}")


def _can_go_back(container: ContainerInput, record: SizingRecord) -> bool:
    """A container never goes back under a heap that we grew and cannot write back."""
    return bool(container.heap_site or not (container.jvm and record.owners_heap(container.jvm.heap)))


def _is_harmed(container: ContainerInput, now: Amounts, record: SizingRecord, is_judged: bool) -> bool:
    """Says whether a container that this pass does not size is worse off for the size that it has from us."""
    if now.limit != record.given.limit or 0 < now.limit < now.request:
        return True
    is_tighter = now.limit and not 0 < record.came.limit <= now.limit
    heap = container.jvm and container.jvm.heap
    return bool(is_tighter and (is_judged or (heap or 0) >= now.limit))


def _as_vpa_would(pod: PodInput, now: Amounts, record: SizingRecord) -> Amounts:
    """Returns VPA's request with the limit that the owner's own ratio would have led to, if there was one."""
    came = record.came
    if not came.limit:
        return Amounts(now.request, 0)
    limit = now.request * came.limit // (came.request or came.limit)
    return Amounts(now.request, max(now.request, min(limit, limits.container_maximum(pod) or LARGEST)))


def _with_room(pod: PodInput, container: ContainerInput, amounts: Amounts, record: SizingRecord) -> Amounts:
    """Returns the amounts with at least the limit that we had set, if the heap is one of a fixed size."""
    is_fixed = (container.jvm and container.jvm.heap) or pod.annotation(contract.HEAP)
    if amounts.limit and is_fixed:
        return Amounts(amounts.request, max(amounts.limit, record.given.limit))
    return amounts
