"""`python -m loadtest.replay TRACE` replays a trace of real use through podshaper's recommender.

A trace is a CSV file, which may be gzipped. One of jobs has the column `minute`, and a column of use for each
job, which is memory or, with `--cpu`, CPU. One of collections has the columns `jvm`, `uptime_s`, `kind`,
`after_kib` and `committed_kib`.
"""

import csv
import gzip
import math
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

import click
import msgspec
from rich.console import Console
from rich.table import Table

from loadtest.replay_cpu import BY_AGENT, BY_PROMETHEUS, meets_target, replay_cpu
from webhook.evidence.figures import Figures, MeasuredContainer, measured_containers
from webhook.formats.sizes import Peaks, ResourceSize, merge_peaks
from webhook.kube.facts import NO_FACTS
from webhook.kube.pod import Pod
from webhook.kube.quantity import MIB
from webhook.policy import parse_policy
from webhook.shaping import decide
from webhook.sizing.recommender import Recommender

DAY = 86400
OURS, MAXIMUM = "podshaper", "max + 15%"

_POLICY = parse_policy(
    b"{apiVersion: podshaper.io/v1, kind: Policy, rules: [{name: a, memory: {max: 1Ti, measure: {}}}]}"
)
_FIRST_DAYS = 3
_MIB_A_UNIT = 100  # Only ratios mean anything in a trace of jobs. This makes them sizes that pods have.
_WARM_UP_SECONDS = 3600

Rows = Sequence[dict[str, str]]
Rule = Callable[[Sequence[float]], Iterable[float]]  # It yields a size after each day's peak.


class JobScore(NamedTuple):
    days: int
    misses: int  # the days on which use passed the size
    slack: float  # the mean share of the size that lay above a day's 95th percentile


class HeapScore(NamedTuple):
    """These are one JVM's sizes in MiB. A live size is zero where that half of the trace shows none."""

    heap: int
    first_live: int
    sized: int
    second_live: int

    @property
    def verdict(self) -> str:
        if self.sized < self.second_live:
            return "leaks until it is full" if self.second_live > 0.99 * self.heap else "TOO SMALL"
        is_idle = 0 < self.first_live < self.heap / 4
        return "NOT HALVED" if is_idle and self.sized > self.heap / 2 else "holds"


def _container(heap: int, limit: int) -> MeasuredContainer:
    """Returns a JVM as the controller would see it."""
    main = {
        "name": "main",
        "command": ["java", f"-Xmx{heap}m", "App"],
        "resources": {"limits": {"memory": f"{limit}Mi"}},
    }
    pod = msgspec.convert({"metadata": {"name": "app"}, "spec": {"containers": [main]}}, Pod)
    return measured_containers(pod, decide(pod, _POLICY, NO_FACTS).demands, _POLICY, NO_FACTS)[0]


def _podshaper(peaks: Sequence[float]) -> Iterator[float]:
    """A job has no heap, so it plays a JVM with the least one, whose use all lies beside that."""
    container = _container(64, math.ceil(4 * max(peaks)))
    size, seen = container.terms.base, list[Peaks]()
    for day, peak in enumerate(peaks):
        seen.append(container.peaks(Figures(day * DAY, rss=peak * MIB)))
        if day + 1 >= _FIRST_DAYS:
            size = Recommender(container.terms, seen, size, (day + 1) * DAY, waits=False).advise().size
        yield size.limit


def _maximum(peaks: Sequence[float]) -> Iterator[float]:
    return (1.15 * max(peaks[max(0, day - 13) : day + 1]) for day in range(len(peaks)))


def _like_vpa(peaks: Sequence[float]) -> Iterator[float]:
    """This is the 90th percentile of eight days' peaks, whose weights halve each day, in buckets 5% apart."""
    for day in range(len(peaks)):
        weighted = sorted((peaks[each], 2.0**each) for each in range(max(0, day - 7), day + 1))
        sums = list(accumulate(weight for _, weight in weighted))
        peak = next(peak for (peak, _), total in zip(weighted, sums, strict=True) if total >= 0.9 * sums[-1])
        bucket = math.floor(math.log(peak / 200 + 1, 1.05))  # The first bucket is 10 wide.
        yield 1.15 * 200 * (1.05 ** (bucket + 1) - 1)


RULES: dict[str, Rule] = {OURS: _podshaper, MAXIMUM: _maximum, "VPA-like": _like_vpa}


def replay_jobs(rows: Rows) -> dict[str, JobScore]:
    """Sizes each job once a day, from its fourth day on, by each of the rules."""
    jobs: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        for job in row.keys() - {"minute"}:
            jobs[job][int(row["minute"]) * 60 // DAY].append(float(row[job]) * _MIB_A_UNIT)
    scores = {}
    for name, rule in RULES.items():
        misses, slacks = 0, []
        for days in (list(each.values()) for each in jobs.values()):
            sizes = list(rule([max(day) for day in days]))
            for size, day in zip(sizes[_FIRST_DAYS - 1 :], days[_FIRST_DAYS:], strict=False):
                misses += max(day) > size
                slacks.append(1 - statistics.quantiles(day, n=20, method="inclusive")[-1] / size)
        scores[name] = JobScore(len(slacks), misses, statistics.mean(slacks))
    return scores


def replay_collections(rows: Rows) -> dict[str, HeapScore]:
    """Sizes each JVM's heap from the first half of its trace, with no waiting period."""
    jvms = defaultdict(list)
    for row in rows:
        jvms[row["jvm"]].append(row)
    scores = {}
    for name, collections in jvms.items():
        heap = math.ceil(max(int(each["committed_kib"]) for each in collections) / 1024)
        middle, lives = int(float(collections[-1]["uptime_s"]) / 2), list(_live_sizes(collections))
        container = _container(heap, heap + max(384, heap // 10))
        first = [(at, live) for at, live in lives if at <= middle]
        # A gauge keeps its last reading, so Prometheus would show that on each later day too.
        first += [(middle, live) for _, live in first[-1:]]
        # What a major collection leaves is also a trough of the heap's use.
        peaks = merge_peaks(
            container.peaks(Figures(at - at % DAY, live=live, used=live, trough=live)) for at, live in first
        )
        size: ResourceSize = (
            Recommender(container.terms, peaks, container.terms.base, middle, waits=False).advise().size
        )
        second = math.ceil(max((live for at, live in lives if at > middle), default=0) / MIB)
        scores[name] = HeapScore(heap, max((each.live for each in peaks), default=0), size.heap, second)
    return scores


def _live_sizes(collections: Rows) -> Iterator[tuple[int, int]]:
    """Yields the time of each major collection, and the bytes left. A concurrent one shows as a fall."""
    for earlier, each in pairwise(collections):
        at, left = int(float(each["uptime_s"])), int(each["after_kib"])
        if at > _WARM_UP_SECONDS and (each["kind"] == "full" or left < 0.9 * int(earlier["after_kib"])):
            yield at, left * 1024


@click.command()
@click.argument("trace", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--cpu", is_flag=True, help="The trace is of jobs' CPU, and goes through a real Prometheus.")
def main(trace: Path, cpu: bool) -> None:
    """Replay a trace of jobs or of collections. Exits 1 if a target is missed."""
    with gzip.open(trace, "rt") if trace.suffix == ".gz" else trace.open() as file:
        rows = list(csv.DictReader(file))
    if rows and "minute" in rows[0] and cpu:
        scores, table = replay_cpu(rows), Table("rule", "days", "over for more than an hour", "slack")
        for name, score in scores.items():
            table.add_row(name, str(score.days), str(score.misses), f"{score.slack:.2%}")
        is_met = all(meets_target(scores[each]) for each in (BY_PROMETHEUS, BY_AGENT))
    elif rows and "minute" in rows[0]:
        jobs, table = replay_jobs(rows), Table("rule", "days", "misses", "slack")
        for name, job in jobs.items():
            table.add_row(name, str(job.days), str(job.misses), f"{job.slack:.2%}")
        is_met = jobs[OURS].misses <= jobs[MAXIMUM].misses and jobs[OURS].slack <= jobs[MAXIMUM].slack
    elif rows and "after_kib" in rows[0]:
        heaps = replay_collections(rows)
        table = Table("JVM", "heap", "live, first half", "sized to", "live, second half", "")
        for name, heap in heaps.items():
            table.add_row(name, *(str(each or "-") for each in heap), heap.verdict)
        is_met = not any(each.verdict.isupper() for each in heaps.values())
    else:
        raise click.ClickException(f"{trace} has neither the column `minute` nor `after_kib`")
    Console(width=120).print(table)
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
