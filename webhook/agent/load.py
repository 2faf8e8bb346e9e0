"""Keeps a period's samples of one container's CPU, and gives their percentiles. It does no I/O."""

import math
from array import array
from collections.abc import Sequence
from typing import NamedTuple

from webhook.agent.cgroups import CgroupSample
from webhook.formats.sizes import PERCENTILE, CpuSampling

_MOST_SAMPLES = 288  # a service's day, or a job's last five hours
_LEAST_CORES = 0.001
_DAY = 86400


class Load(NamedTuple):
    """The figures of `ContainerUse` that go by these names."""

    cpu: float = 0
    throttled: float = 0
    waiting: float = 0


class LoadLog:
    def __init__(self) -> None:
        self.sampling = CpuSampling(_DAY, is_job=False)
        self._samples = [array("f") for _ in Load._fields]
        self._born = 0.0
        self._start: tuple[float, CgroupSample] | None = None  # of the sample that is being taken
        self._end: tuple[float, CgroupSample] | None = None

    def add(self, now: float, cgroup: CgroupSample) -> None:
        if not self._start:
            self._born, self._start = now, (now, cgroup)
        self._end = now, cgroup
        if now - self._start[0] >= self.sampling.step:
            self._take_sample()

    def percentiles(self, time: int, *, is_over: bool) -> Load:
        """Returns the figures of the period that this Unix time is in, or zeros while there are none."""
        sampling = self.sampling
        if is_over and sampling.is_job and not self._samples[0]:
            self._take_sample()
        seconds, quantile = sampling.so_far(time % sampling.period + 1, sampling.step * len(self._samples[0]))
        quantile = PERCENTILE if is_over else quantile
        has_started = is_over or (self._end and self._end[0] - self._born >= sampling.start_up)
        if not (has_started and self._samples[0] and quantile > 0):
            return Load()
        return Load(
            *(_quantile(each[-math.ceil(seconds / sampling.step) :], quantile) for each in self._samples)
        )

    def _take_sample(self) -> None:
        if not (self._start and self._end and self._end[0] > self._start[0]):
            return
        (start, before), (end, after), self._start = self._start, self._end, self._end
        if start - self._born < self.sampling.start_up and not self.sampling.is_job:
            return
        load = Load(
            max(_LEAST_CORES, (after.cpu_seconds - before.cpu_seconds) / (end - start)),
            max(0, after.throttled - before.throttled) / max(1, after.periods - before.periods),
            max(0, after.waited_seconds - before.waited_seconds) / (end - start),
        )
        for samples, figure in zip(self._samples, load, strict=True):
            samples.append(figure)
            del samples[:-_MOST_SAMPLES]


def _quantile(samples: Sequence[float], quantile: float) -> float:
    """Interpolates between the two nearest samples, as Prometheus does."""
    ordered, rank = sorted(samples), quantile * (len(samples) - 1)
    lower, upper = ordered[math.floor(rank)], ordered[math.ceil(rank)]
    return lower + (upper - lower) * (rank % 1)
