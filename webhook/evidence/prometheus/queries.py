"""The PromQL for each figure, in the names of the kubelet and of each JVM exporter.

Micrometer, the JMX exporter and OpenTelemetry share some names, and differ in their labels. A missing label
matches as an empty one, so one selector often serves them all. Every selector has an exact name, as Google's
service refuses any other. Every one has a range, as servers look back over different times without one.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping

from webhook.formats.sizes import CpuSampling, Spans

CONTAINER_SERIES = {"rss": "container_memory_rss", "working_set": "container_memory_working_set_bytes"}
CPU_SERIES = "container_cpu_usage_seconds_total"
FIGURE = "figure"  # the label that says which field of `Figures` a result is for
MOST_PODS = 100
LONGEST_QUERY = 16_000  # VictoriaMetrics refuses over 16,384 bytes.

_LONGEST_NAMES = 3200  # An expression has up to four selectors, and each repeats the pods' names.
_REGEX_SYNTAX = re.compile(r"[\\.+*?()|\[\]{}^$]")
_POOL = "id, pool, jvm_memory_pool_name"
_COLLECTION = "action, cause, jvm_gc_action, jvm_gc_cause"
_COLLECTOR = "gc, jvm_gc_name"

_CONTAINERS = 'container!="",container!="POD"'
_HEAP = 'area=~"heap|",jvm_memory_type=~"heap|"'
_GENERATION = ".*Old.*|.*[Tt]enured.*|balanced-old"
_OLD = f'"{_GENERATION}"'
_LONG_LIVED = f'"{_GENERATION}|ZHeap|Shenandoah|JavaHeap"'  # The last three are whole heaps.
# These pools share the whole heap with the old one, which reports all of it as its own maximum.
_SHARING = '"(ZGC|Shenandoah) Young.*|G1 (Eden|Survivor).*|balanced-(eden|survivor|reserved)"'
_APART = f"{_HEAP},id!~{_SHARING},jvm_memory_pool_name!~{_SHARING}"
_ZGC = '"ZHeap|ZGC.*"'
_CYCLES = '".*Cycles"'  # They run beside the program, and do not stop it.

_USED = "jvm_memory_used_bytes", "jvm_memory_bytes_used"
_COMMITTED = "jvm_memory_committed_bytes", "jvm_memory_bytes_committed"
# The figures that are sums over pools, each with a series that gives it and the matchers that pick its pools.
_POOL_SUMS = (
    ("live", "jvm_gc_live_data_size_bytes", ""),
    ("live", "jvm_memory_pool_collection_used_bytes", f"pool=~{_LONG_LIVED}"),
    ("live", "jvm_memory_used_after_last_gc_bytes", f"jvm_memory_pool_name=~{_LONG_LIVED}"),
    ("old", "jvm_memory_used_bytes", f"id=~{_OLD}"),
    ("old", "jvm_memory_used_bytes", f"jvm_memory_pool_name=~{_OLD}"),
    ("old", "jvm_memory_pool_used_bytes", f"pool=~{_OLD}"),
    ("old", "jvm_memory_pool_bytes_used", f"pool=~{_OLD}"),
    ("max_heap", "jvm_memory_max_bytes", _APART),
    ("max_heap", "jvm_memory_bytes_max", _APART),
    ("max_heap", "jvm_memory_limit_bytes", _APART),
    ("zgc", "jvm_memory_max_bytes", f"id=~{_ZGC}"),
    ("zgc", "jvm_memory_pool_max_bytes", f"pool=~{_ZGC}"),
    ("zgc", "jvm_memory_pool_bytes_max", f"pool=~{_ZGC}"),
    ("zgc", "jvm_memory_limit_bytes", f"jvm_memory_pool_name=~{_ZGC}"),
)
# The figures that are shares of the time, each with a counter of seconds.
_SHARES = (
    ("gc_share", "jvm_gc_pause_seconds_sum", f"gc!~{_CYCLES}"),
    ("gc_share", "jvm_gc_collection_seconds_sum", f"gc!~{_CYCLES}"),
    ("gc_share", "jvm_gc_duration_seconds_sum", f"jvm_gc_name!~{_CYCLES}"),
    ("cycle_share", "jvm_gc_concurrent_phase_time_seconds_sum", 'cause!="No GC"'),
    ("cycle_share", "jvm_gc_collection_seconds_sum", f"gc=~{_CYCLES}"),
    ("cycle_share", "jvm_gc_duration_seconds_sum", f"jvm_gc_name=~{_CYCLES}"),
)
_STALLS = {
    "jvm_gc_pause_seconds_count": 'cause="Allocation Stall"',
    "jvm_gc_concurrent_phase_time_seconds_count": 'cause="Allocation Stall"',
    "jvm_gc_duration_seconds_count": 'jvm_gc_cause="Allocation Stall"',
}

_THROTTLED, _PERIODS = "container_cpu_cfs_throttled_periods_total", "container_cpu_cfs_periods_total"
_WAITING = "container_pressure_cpu_waiting_seconds_total"

_STEP_SECONDS = 300
_LEAST_RATE_SECONDS = 20  # A kubelet's figures are renewed only every 10 to 20 s.

FIGURES = frozenset(
    {*CONTAINER_SERIES, "used", "trough", "brief_trough", "committed", "beside", "stalls"}
    | {"cpu", "throttled", "waiting", "seconds"}
    | {figure for figure, _, _ in (*_POOL_SUMS, *_SHARES)}
)


def matchers_of(labels: Mapping[str, str]) -> str:
    return ",".join(f"{name}={_string(value)}" for name, value in labels.items())


def pod_matchers(pods: Iterable[str]) -> Iterator[str]:
    """Yields a matcher for each batch."""
    patterns = (_string(_REGEX_SYNTAX.sub(r"\\\g<0>", each))[1:-1] for each in pods)
    return (f'pod=~"{each}"' for each in _joined(patterns, "|", _LONGEST_NAMES, MOST_PODS))


def queries(matchers: str, seconds: int, period: int) -> Iterator[str]:
    """Yields the fewest queries that give each container's highest figures of the last `seconds`."""
    return _in_queries(_Expressions(matchers, seconds, period))


def cpu_queries(matchers: str, sampling: CpuSampling, elapsed: int) -> Iterator[str]:
    """Yields the queries for each container's percentiles of CPU, this many seconds into a period."""
    (seconds, quantile), is_job, step = sampling.so_far(elapsed), sampling.is_job, sampling.step
    span = max(sampling._replace(is_job=False).step, _LEAST_RATE_SECONDS)
    # The signs of too little CPU need no fine steps, and would cost the server three times what its use does.
    coarse = step if is_job else max(step, min(3 * step, sampling.start_up))

    def series(name: str) -> str:
        return f"{name}{{{matchers},{_CONTAINERS}}}"

    def rate(name: str, seconds: int) -> str:
        """A range must hold two samples. A job may be shorter than that, so its last two count alone."""
        return f"{'irate' if is_job else 'rate'}({series(name)}[{seconds}s])"

    def steps(length: int) -> str:
        return f"[{seconds * 1000 - 1}ms:{length}s]"

    def percentile(rates: str, name: str, length: int) -> str:
        start_up = max(sampling.start_up, 3 * span)
        if_started = f" and count_over_time({series(name)}[{2 * span}s] offset {start_up}s)" * (not is_job)
        return f"quantile_over_time({quantile}, (({rates}){if_started}){steps(length)})"

    # Averages over ten minutes hide enough of the load to double the days over the request, in the replay.
    use = " or ".join(rate(CPU_SERIES, each * span) for each in ((2,) if is_job else (1, 2)))
    throttled = f"{rate(_THROTTLED, 3 * span)} / ({rate(_PERIODS, 3 * span)} > 0)"
    times = f"timestamp({series(CPU_SERIES)}){steps(step)}"
    expressions = [
        ("cpu", f"clamp_min({percentile(use, CPU_SERIES, step)}, 0.001)"),
        ("throttled", percentile(throttled, _THROTTLED, coarse)),
        ("waiting", percentile(rate(_WAITING, 3 * span), _WAITING, coarse)),
        *[("seconds", f"max_over_time({times}) - min_over_time({times})")] * is_job,
    ]
    return _in_queries(expressions if quantile > 0 else ())


def _in_queries(expressions: Iterable[tuple[str, str]]) -> Iterator[str]:
    parts = [
        f'label_replace(max by (pod, container) ({each}), "{FIGURE}", "{figure}:{index}", "", "")'
        for index, (figure, each) in enumerate(expressions)
    ]
    return _joined(parts, " or ", LONGEST_QUERY, len(parts))


class _Expressions:
    """Each figure with each expression that can give it.

    Pools and collectors are summed within one scrape, so a JVM with two exporters is not counted twice.
    """

    def __init__(self, matchers: str, seconds: int, period: int) -> None:
        self._matchers, self._seconds, self._period = matchers, seconds, period
        self._step = max(1, min(_STEP_SECONDS, period // 2))
        self._around = 3 * self._step  # a step, with those before and after it

    def __iter__(self) -> Iterator[tuple[str, str]]:
        seconds, period, step = self._seconds, self._period, self._step
        spans = Spans.of(period)
        gc_seconds = spans.gc
        for figure, name in CONTAINER_SERIES.items():
            yield figure, self._over("max", name, _CONTAINERS, seconds)
        for figure, name, pools in _POOL_SUMS:
            yield figure, self._pool_sum(name, pools, seconds)
        for name in _USED:
            yield "used", self._over("max", name, _HEAP, seconds)  # No sample of the largest pool is skipped.
            yield "used", self._highest(self._heap("last", name, step))
            yield "trough", self._trough(name, spans.trough)
            yield "brief_trough", self._trough(name, spans.brief_trough)
        for name in _COMMITTED:
            # It may fall while RSS stays, as under generational Shenandoah. So that a short read does not
            # take the gap for a need, it spans at least as much as it does in `beside`.
            yield "committed", self._pool_sum(name, _HEAP, max(seconds, self._around))
            yield "beside", self._beside(name)
        for figure, name, collectors in _SHARES:
            # Pauses add up, but the cycles of two generations overlap.
            summed = f"{_COLLECTION}, {_COLLECTOR}" if figure == "gc_share" else _COLLECTION
            yield figure, self._highest(self._share(name, collectors, summed, gc_seconds))
            # Where samples are too far apart for that, the whole period's average still shows.
            if seconds > gc_seconds:
                yield figure, self._share(name, collectors, summed, seconds)
        was_running = self._over("count", _USED[0], _HEAP, step, 2 * step)
        for name, cause in _STALLS.items():
            yield "stalls", self._growth(name, cause, seconds + gc_seconds)
            # The counter appears only with the first stall.
            now = self._over("last", name, cause, step)
            before = self._over("last", name, cause, 2 * step, step)
            yield "stalls", self._highest(f"({now} unless {before}) and on (pod, container) {was_running}")

    def _pool_sum(self, name: str, pools: str, span: int) -> str:
        """Returns the sum of the pools' highest figures. An unbounded pool gives -1, and is left out."""
        return f"sum without ({_POOL}) ({self._over('max', name, pools, span)} > 0)"

    def _share(self, name: str, more: str, summed: str, span: int) -> str:
        return f"sum without ({summed}) ({self._growth(name, more, span)}) / {span}"

    def _growth(self, name: str, more: str, span: int) -> str:
        """Returns how much a counter has grown. Servers differ in what `rate` makes of a JVM's start."""
        return f"{self._over('last', name, more, span)} - {self._over('min', name, more, span)}"

    def _trough(self, name: str, span: int) -> str:
        """Returns the highest of the heap's lows, each over a span of this many seconds.

        A span counts only if the heap was as full just before it, or else its low may be garbage that is
        piling up. That also leaves out a JVM's start, and the last condition leaves out its end.
        """
        low, earlier = self._heap("min", name, span), self._heap("max", name, self._step, span)
        return self._highest(f"{low} <= {earlier} and {self._heap('count', name, self._step)}")

    def _beside(self, name: str) -> str:
        """Returns the most RSS beyond the committed heap, where that was reported just before and after."""
        step = self._step
        rss = self._over("max", CONTAINER_SERIES["rss"], _CONTAINERS, step, step)
        before, after = (self._over("count", name, _HEAP, step, offset) for offset in (2 * step, 0))
        committed = self._heap("max", name, self._around)
        heap = f"max by (pod) ({committed} and on (pod) {before} and on (pod) {after})"
        return self._highest(f"clamp_min({rss} - on (pod) group_left () {heap}, 1)")

    def _heap(self, function: str, name: str, seconds: int, offset: int = 0) -> str:
        return f"sum without ({_POOL}) ({self._over(function, name, _HEAP, seconds, offset)})"

    def _highest(self, expression: str) -> str:
        # Prometheus 2 would take in the last period's last step too, so the range is a millisecond short.
        seconds = self._seconds
        return f"max_over_time(({expression})[{seconds * 1000 - 1}ms:{min(self._step, seconds)}s])"

    def _over(self, function: str, name: str, more: str, seconds: int, offset: int = 0) -> str:
        matchers = ",".join(filter(None, (self._matchers, more)))
        earlier = f" offset {offset}s" if offset else ""
        return f"{function}_over_time({name}{{{matchers}}}[{seconds}s]{earlier})"


def _joined(texts: Iterable[str], separator: str, most_bytes: int, most: int) -> Iterator[str]:
    """Yields the texts in runs of at most so many, and of at most so many bytes unless one is longer."""
    run: list[str] = []
    size = 0
    for text in texts:
        length = len(text.encode(errors="replace")) + len(separator)
        if run and (size + length > most_bytes or len(run) == most):
            yield separator.join(run)
            run, size = [], 0
        run.append(text)
        size += length
    if run:
        yield separator.join(run)


def _string(text: str) -> str:
    """Returns a PromQL string, whose escapes include JSON's."""
    return json.dumps(text, ensure_ascii=False)
