"""Finds the containers of a stored pod whose CPU is measured, and turns their figures into peaks."""

import math
from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from webhook.engines.podnames import NameForm
from webhook.evidence.figures import Figures, MeasuredContainer, place_in_workload, run_hash
from webhook.evidence.tracking import PodTrack
from webhook.formats.sizes import EntryKey, Hold, Peaks, ResourceSize
from webhook.kube.facts import Facts
from webhook.kube.live import LivePod
from webhook.kube.pod import Pod
from webhook.kube.resources import Amounts
from webhook.kube.status import OOM_KILLED, ContainerStatus, unix_time
from webhook.policy import Policy
from webhook.sizing.terms import CpuTerms

_STARVED = 0.1  # Any JVM is throttled, or waits, now and then. It is starved once that is this share.
_AT_LIMIT = 0.9  # Use that is this near to a limit has met it, whether or not a source counts that.
_MOST_CORES = 10_000
_LONGEST_RUN = 86400  # A job that runs for longer is as good as a service, and ends when it is stopped.
_STOPPED = (0, 137, 143)  # A JVM ends with one of these when the kubelet stops it.


class MeasuredCpu(Struct, frozen=True, gc=False):
    """The CPU of a container in a stored pod. It answers what a `MeasuredContainer` does for memory."""

    workload: str
    name: str
    terms: CpuTerms
    form: NameForm
    is_job: bool
    request: int  # in thousandths of a core

    @property
    def key(self) -> EntryKey:
        return self.workload, self.name, self.terms.basis

    @property
    def step(self) -> ResourceSize | None:
        """The measured request that it was given."""
        return ResourceSize(cpu=self.request) if self.request != self.terms.base.cpu else None

    @property
    def is_cut(self) -> bool:
        return self.request < self.terms.base.cpu

    def as_past_pod(self) -> "MeasuredCpu":
        return replace(self, request=self.terms.base.cpu)

    def as_resized(self, track: PodTrack | None) -> "MeasuredCpu":
        return self

    def peaks(self, figures: Figures) -> Peaks:
        """Returns the figures or, if they are impossible, only a hold."""
        if not all(0 <= each <= _MOST_CORES for each in (figures.cpu, figures.throttled, figures.waiting)):
            return self.held(figures.start, Hold.ABSURD)
        cpu, limit = math.ceil(round(1000 * figures.cpu, 3)), self.terms.limit
        # A throttled thread counts as waiting too, and a larger request would not help that.
        is_throttled = limit and (figures.throttled > _STARVED or cpu >= _AT_LIMIT * limit)
        hold = Hold.THROTTLED if is_throttled else Hold.WAITED if figures.waiting > _STARVED else Hold.NONE
        seconds = math.ceil(min(figures.seconds, _LONGEST_RUN))
        return replace(self.held(figures.start, hold), cpu=cpu, seconds=seconds)

    def held(self, at: int, hold: Hold) -> Peaks:
        return Peaks(at - at % self.terms.period, 0, hold=hold, request=self.request)

    def peaks_of_run(self, start: int, run: str, seconds: int) -> Peaks:
        return replace(self.peaks(Figures(start, seconds=max(0, seconds))), runs=(run_hash(run),))

    def peaks_of_ends(
        self, pod: LivePod, statuses: Iterable[ContainerStatus], now: int, track: PodTrack | None = None
    ) -> Iterator[Peaks]:
        """Yields a sample if a probe has stopped the container since a cut, or has found it unready again."""
        if not self.is_cut or pod.is_stopped or pod.is_finished:
            return
        container = next(each for each in pod.containers if each.name == self.name)
        unready = pod.condition("ContainersReady", "False")
        unready_at = unix_time(unready.last_transition_time) if unready else 0
        for status in (each for each in statuses if each.name == self.name):
            end, run = status.last_state.terminated, status.state.running
            is_stopped = end and end.exit_code in _STOPPED and end.reason != OOM_KILLED
            if end and is_stopped and (container.liveness_probe or container.startup_probe):
                yield self.held(min(now, unix_time(end.finished_at) or now), Hold.PROBES)
            # Within its first second, the order of a start and a condition says nothing.
            has_lapsed = run and not status.ready and 0 < unix_time(run.started_at) < unready_at - 1
            if has_lapsed and container.readiness_probe:
                yield self.held(min(now, unready_at), Hold.PROBES)


Measured = MeasuredContainer | MeasuredCpu


def measured_cpu(
    pod: Pod, terms: Mapping[str, CpuTerms], policy: Policy, facts: Facts
) -> tuple[MeasuredCpu, ...]:
    """Returns a decision's `cpu_needs` as the pod has them. A bare pod's have no workload."""
    if not terms:
        return ()
    workload, form, is_job = place_in_workload(pod, policy, facts)
    return tuple(
        MeasuredCpu(
            workload, each.name, terms[each.name], form, is_job, Amounts.of_cpu(each.resources).request
        )
        for each in pod.containers
        if each.name in terms
    )
