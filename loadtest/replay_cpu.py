"""Replays a trace of jobs' CPU: as a real Prometheus gives it, as the agent takes it, and by other rules.

Each job is a service that requests twice its highest use, and is sized once a day from its fourth day on.
"""

import math
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import msgspec

from testbed.prometheus import PrometheusServer, container_counter
from webhook.agent.cgroups import CgroupSample
from webhook.agent.load import LoadLog
from webhook.evidence import PrometheusSettings
from webhook.evidence.cpu import MeasuredCpu, measured_cpu
from webhook.evidence.figures import Figures
from webhook.evidence.prometheus.client import Prometheus
from webhook.formats.sizes import Peaks, merge_peaks
from webhook.kube.facts import NO_FACTS
from webhook.kube.pod import Pod
from webhook.policy import parse_policy
from webhook.shaping import decide
from webhook.sizing.cpu import CpuRecommender

BY_PROMETHEUS, BY_AGENT = "podshaper, by Prometheus", "podshaper, by the agent"

_POLICY = parse_policy(
    b"{apiVersion: podshaper.io/v1, kind: Policy, rules: [{name: a, cpu: {max: 100, measure: {}}}]}"
)
_DAY, _STEP = 86400, 300
_A_DAY, _AN_HOUR = _DAY // _STEP, 3600 // _STEP  # in samples
_FIRST_DAYS = 3
_CORES_A_UNIT = 0.1  # Only ratios mean anything in the trace. This makes them requests that pods have.

Use = Sequence[float]  # in cores, every five minutes


class CpuScore(NamedTuple):
    days: int
    misses: int  # the days on which use was over the request for more than an hour
    slack: float  # the mean share of the request that lay above a day's 95th percentile


def meets_target(score: CpuScore) -> bool:
    return score.misses * 679 <= 7 * score.days and score.slack <= 0.21


def _percentile(use: Use) -> float:
    return statistics.quantiles(use, n=20, method="inclusive")[-1]


def _like_vpa(use: Use) -> float:
    """This is the 90th percentile of eight days' samples, whose weights halve each day, plus 15%."""
    weighted = sorted((cores, 2 ** (at / _A_DAY)) for at, cores in enumerate(use[-8 * _A_DAY :]))
    sums = list(accumulate(weight for _, weight in weighted))
    return 1.15 * next(
        cores for (cores, _), total in zip(weighted, sums, strict=True) if total >= 0.9 * sums[-1]
    )


_OTHERS: dict[str, Callable[[Use], float]] = {
    "KRR-like": _percentile,
    "VPA-like": _like_vpa,
    "highest sample": max,
}


def _container(use: Use) -> MeasuredCpu:
    resources = {"requests": {"cpu": math.ceil(2 * max(use))}}
    main = {"name": "main", "image": "temurin:21", "command": ["java", "App"], "resources": resources}
    metadata = {"name": "app-0", "ownerReferences": [{"kind": "StatefulSet", "name": "app"}]}
    pod = msgspec.convert({"metadata": metadata, "spec": {"containers": [main]}}, Pod)
    return measured_cpu(pod, decide(pod, _POLICY, NO_FACTS).cpu_needs, _POLICY, NO_FACTS)[0]


def _by_prometheus(jobs: Mapping[str, Use], start: int, days: int) -> dict[str, list[Figures]]:
    found: dict[str, list[Figures]] = {name: [] for name in jobs}
    times = range(start, start + days * _DAY + 1, _STEP)
    series = (
        container_counter("trace", name, zip(times, [0, *use], strict=False)) for name, use in jobs.items()
    )
    with (
        tempfile.TemporaryDirectory() as scratch,
        PrometheusServer(Path(scratch), series) as server,
        closing(Prometheus(PrometheusSettings(server.url))) as client,
    ):
        pods = {name: [_container(use)] for name, use in jobs.items()}
        for batch in client.figures("trace", pods, start, times[-1], _DAY):
            for name, _, figures in batch:
                found[name].append(figures)
    return found


def _by_agent(use: Use, start: int) -> Iterator[Figures]:
    """The controller keeps the highest percentile that it is told in a day. It asks here once an hour."""
    log = LoadLog()
    for index, seconds in enumerate(accumulate((each * _STEP for each in use), initial=0)):
        log.add(now := start + index * _STEP, CgroupSample(0, 0, 0, 0, 0, 0, 0, seconds))
        if index and not index % _AN_HOUR:
            yield Figures((now - 1) // _DAY * _DAY, cpu=log.percentiles(now - 1, is_over=False).cpu)


def _requests(use: Use, figures: Sequence[Figures], start: int) -> Iterator[float]:
    container = _container(use)
    size, peaks = container.terms.base, merge_peaks(map(container.peaks, figures))
    for day in range(_FIRST_DAYS, len(use) // _A_DAY):
        seen: list[Peaks] = [each for each in peaks if each.start < start + day * _DAY]
        size = CpuRecommender(container.terms, seen, size, start + day * _DAY, waits=False).advise().size
        yield size.cpu / 1000


def replay_cpu(rows: Sequence[Mapping[str, str]]) -> dict[str, CpuScore]:
    jobs = {name: [float(row[name]) * _CORES_A_UNIT for row in rows] for name in rows[0] if name != "minute"}
    days = len(rows) // _A_DAY
    start = (int(time.time()) // _DAY - days) * _DAY
    read = _by_prometheus(jobs, start, days)
    requests = {
        BY_PROMETHEUS: {name: list(_requests(use, read[name], start)) for name, use in jobs.items()},
        BY_AGENT: {
            name: list(_requests(use, list(_by_agent(use, start)), start)) for name, use in jobs.items()
        },
    }
    for title, rule in _OTHERS.items():
        ends = range(_FIRST_DAYS * _A_DAY, days * _A_DAY, _A_DAY)
        requests[title] = {name: [rule(use[:end]) for end in ends] for name, use in jobs.items()}
    return {title: _score(jobs, each) for title, each in requests.items()}


def _score(jobs: Mapping[str, Use], requests: Mapping[str, Sequence[float]]) -> CpuScore:
    misses, slacks = 0, []
    for name, use in jobs.items():
        for day, request in enumerate(requests[name], _FIRST_DAYS):
            today = use[day * _A_DAY : (day + 1) * _A_DAY]
            misses += sum(each > request for each in today) > _AN_HOUR
            slacks.append(1 - _percentile(today) / request)
    return CpuScore(len(slacks), misses, statistics.mean(slacks))
