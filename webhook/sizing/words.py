"""Puts sizes, holds and evidence into words, for notes, Events and reports."""

from webhook.engines import engine_of
from webhook.formats.sizes import Evidence, Hold, ResourceSize
from webhook.kube.quantity import format_cpu
from webhook.sizing.terms import LIVE_FACTOR, CpuTerms, Terms

HOLDS = {
    Hold.KILLED: "it was OOMKilled",
    Hold.EXHAUSTED: "it exhausted its heap",
    Hold.CRASHED: "it crashed",
    Hold.HEAVY_GC: "it spent over a tenth of its time collecting garbage",
    Hold.STALLS: "its threads stalled while they waited for heap",
    Hold.SPILL: "Spark spilled to disk",
    Hold.OTHER_HEAP: "its JVM reports a larger heap than its pod shows",
    Hold.ABSURD: "some figures are impossible for a container of its size, and are ignored",
    Hold.NO_FIGURES: "there are no figures for it",
    Hold.STALE: "its figures are stale",
    Hold.TOO_EARLY: "it has not been measured for long enough",
    Hold.UNKNOWN_HEAP: "its heap is not known",
    Hold.UNSEEN_HEAP: "its heap is in none of its figures",
    Hold.HEAP_FILLED: "it fills its heap, and nothing shows how much of that is garbage",
    Hold.FLOOR: "a smaller size has led to trouble",
    Hold.MORE_WORK: "its slots or its job's parallelism now give it more work",
    Hold.THROTTLED: "its CPU limit has held it back",
    Hold.WAITED: "it waited for CPU on a busy node",
    Hold.PROBES: "it failed its probes",
    Hold.SLOWER: "its runs got slower",
    Hold.GUARANTEED: "its pod is Guaranteed",
    Hold.AUTOSCALED: "a HorizontalPodAutoscaler scales it by its share of that request",
    Hold.VPA: "the Vertical Pod Autoscaler manages its pod",
    Hold.POD_LEVEL: "its pod has resources of its own",
    Hold.READS_REQUEST: "a variable of its pod holds that request",
    Hold.PROCESSORS: "its JVM may count its processors from that request; see `cpu.processors`",
}


def size_in_words(size: ResourceSize) -> str:
    if not size.limit:
        return f"a CPU request of {format_cpu(size.cpu)}" if size.cpu else "no CPU request"
    return f"{size.limit}Mi{f' with a heap of {size.heap}Mi' if size.heap else ''}"


def evidence_in_words(evidence: Evidence, terms: Terms | CpuTerms) -> str:
    """Returns the evidence as a clause, such as `in 14 days it peaked at 812Mi of RSS`."""
    if not (
        peaks := _cpu_peak(evidence, terms) if isinstance(terms, CpuTerms) else _memory_peaks(evidence, terms)
    ):
        return HOLDS[evidence.hold or Hold.NO_FIGURES]
    seconds = max(0, evidence.until - evidence.since) + terms.period
    units = (86400, "day"), (3600, "hour"), (1, "second")
    count, unit = next((seconds // each, name) for each, name in units if seconds >= each)
    span = f"{count} {unit}{'s' * (count != 1)}"
    runs = f" and {evidence.runs} run{'s' * (evidence.runs > 1)}" if evidence.runs else ""
    is_bound = (
        evidence.least_heap > max(LIVE_FACTOR * evidence.live, evidence.pool_heap) and not evidence.hold
    )
    bound = f"; its peaks or its time in GC call for a heap of {evidence.least_heap}Mi" * is_bound
    held = "it stays" if isinstance(terms, CpuTerms) and terms.kept else "it is not lowered"
    hold = f"; {held}, as {HOLDS[evidence.hold]}" if evidence.hold else ""
    return f"in {span}{runs} {peaks}{bound}{hold}"


def _cpu_peak(evidence: Evidence, terms: CpuTerms) -> str:
    is_capped = evidence.cpu * (1 + terms.margin) > terms.most.request and not terms.kept
    ceiling = (
        f", and its request stops at {format_cpu(terms.most.request)} for {terms.most.cause}" * is_capped
    )
    return f"its 95th percentile of CPU peaked at {evidence.cpu}m{ceiling}" if evidence.cpu else ""


def _memory_peaks(evidence: Evidence, terms: Terms) -> str:
    figures = {
        "of RSS": evidence.rss,
        "of working set": evidence.working_set,
        "of live heap": evidence.live,
        f"of heap for {engine_of(terms.jvm).title}'s memory pool": evidence.pool_heap,
    }
    peaks = ", ".join(f"{size}Mi {name}" for name, size in figures.items() if size)
    return peaks and f"it peaked at {peaks}"
