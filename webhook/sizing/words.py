"""Puts sizes, holds and evidence into words, for notes, Events and reports."""

from webhook.engines import engine_of
from webhook.formats.sizes import Evidence, Hold, MemorySize
from webhook.sizing.terms import LIVE_FACTOR, Terms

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
}


def size_in_words(size: MemorySize) -> str:
    return f"{size.limit}Mi{f' with a heap of {size.heap}Mi' if size.heap else ''}"


def evidence_in_words(evidence: Evidence, terms: Terms) -> str:
    """Returns the evidence as a clause, such as `over 14 days it peaked at 812Mi of RSS`."""
    figures = {
        "of RSS": evidence.rss,
        "of working set": evidence.working_set,
        "of live heap": evidence.live,
        f"of heap for {engine_of(terms.jvm).title}'s memory pool": evidence.pool_heap,
    }
    peaks = ", ".join(f"{size}Mi {name}" for name, size in figures.items() if size)
    if not peaks:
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
    hold = f"; it is not lowered, as {HOLDS[evidence.hold]}" if evidence.hold else ""
    return f"in {span}{runs} it peaked at {peaks}{bound}{hold}"
