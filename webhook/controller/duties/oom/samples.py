"""Turns a container's fault into a sample for its history, with the sizes that its JVM had then."""

from contextlib import suppress

from webhook.engines import engine_of
from webhook.evidence.source import ErrorReport
from webhook.evidence.tracking import PodTrack
from webhook.formats.history import NO_SIZES, JvmSizes
from webhook.formats.memory import SizingRecord, records_of
from webhook.jvm import Jvm
from webhook.jvm.caps import cap_site
from webhook.jvm.model import Fault, Unknown, WorkBudget
from webhook.jvm.override import override_in
from webhook.kube.live import LivePod
from webhook.kube.pod import Container
from webhook.kube.quantity import MIB, ceil_mib
from webhook.kube.resources import Amounts
from webhook.shaping.decision import MemoryNeed
from webhook.sizing.history import Sample

_NO_SIGN = Jvm("java")


def sample_of(
    report: ErrorReport, pod: LivePod, track: PodTrack, need: MemoryNeed, limit: int, now: int
) -> Sample | None:
    """Returns None for a fault that teaches nothing. `limit` is the one that the container had, in bytes."""
    fault, jvm = report.fault, need.jvm or _NO_SIGN
    is_long_past = pod.is_finished and now - report.at > track.forget_after
    may_be_ours = fault == Fault.KILLED or (fault.is_of_heap and jvm.may_follow_limit)
    if not (fault and need.basis) or is_long_past or (need.is_only_guarded and not may_be_ours):
        return None
    had, own = JvmSizes(ceil_mib(jvm.heap or 0)), NO_SIZES
    if fault != Fault.KILLED:
        container = next(each for each in pod.containers if each.name == report.container)
        had, own = _sizes(container, jvm, records_of(pod).containers.get(container.name), report, limit)
    if not (limit or (fault != Fault.KILLED and had)):
        return None
    key, cap = (pod.metadata.namespace, track.workload, report.container), fault.cap and had.cap(fault.cap)
    times = pod.born, track.forget_after, now
    return Sample(key, need.basis, *times, fault, report.at, ceil_mib(limit), had.heap, cap or 0, own)


def _sizes(
    container: Container, jvm: Jvm, sized: SizingRecord | None, report: ErrorReport, limit: int
) -> tuple[JvmSizes, JvmSizes]:
    """Returns the sizes that a JVM had, and those of its owner's that the next pod may not show.

    What its pod shows comes first, then what its error tells, and then what is likely for its limit.
    """
    shown, told = JvmSizes(ceil_mib(jvm.heap or 0)), report.sizes
    with suppress(Unknown):
        shown |= cap_site(container, jvm, WorkBudget()).sizes
    own_heap, is_overridden = sized.owners_heap(jvm.heap) if sized else 0, bool(override_in(container))
    if jvm.is_presumed and not (jvm.observed or is_overridden):  # Its program may have chosen another.
        shown = JvmSizes(told.heap) | shown
    asked = ceil_mib((sized.came if sized else Amounts.of(container.resources)).larger)
    if (jvm.is_configured or not jvm.heap) and (likely := engine_of(jvm).likely_heaps(container, jvm, asked)):
        # A guess at a cap could lower it, so only the heap is guessed, and from above.
        had, own = shown | told | JvmSizes(likely[1]), JvmSizes(own_heap or shown.heap) | told
        # What is told comes from the command line, and so leaves out only an override.
        own = told | own if is_overridden else own
        return had, own | JvmSizes(likely[0]) if report.fault.is_of_heap else own
    if report.fault != Fault.DIRECT or (shown.direct and not (sized and "direct" in sized.caps)):
        return shown, NO_SIZES
    # With no cap of its own, direct memory has the heap's. An image's script may set one that we do not see.
    heap = jvm.heap_in(limit) // MIB if jvm.certain and not (jvm.by_script or jvm.product) else 0
    had = shown | told | JvmSizes(direct=heap)
    return had, JvmSizes(direct=heap if shown.direct else had.direct)
