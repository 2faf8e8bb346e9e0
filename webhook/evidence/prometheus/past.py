"""Reads the past of a namespace's workloads from Prometheus, including the pods that are gone."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from webhook.engines.podnames import PodNames, run_in
from webhook.evidence.cpu import Measured
from webhook.evidence.figures import run_hash
from webhook.evidence.prometheus.client import ContainerFigures, Pods, Prometheus
from webhook.formats.sizes import Peaks, merge_peaks


@dataclass
class WorkloadPast:
    """The peaks of one container of a workload, from `since` on."""

    newest: Measured
    since: int
    peaks: tuple[Peaks, ...] = ()
    past_pods: int = 0  # the pods that have figures for it, and that only Prometheus knows of


def read_history(
    prometheus: Prometheus,
    namespace: str,
    pasts: Sequence[WorkloadPast],
    now: int,
    *,
    pods: Pods,
    running: Collection[str],
    known: Iterable[Measured],
) -> Iterator[None]:
    """Fills `pasts`, which all have periods of one length, and pauses after each batch of pods.

    `pods` are those that can still be seen, and the runs of those in `running` are not over. Any other pod is
    told by its name, which must fit just one of the `known` containers' workloads.
    """
    names, by_key = PodNames(), {each.newest.key: each for each in pasts}
    for container in known:
        names.add(container.form, container.workload)
    of_past_pods = defaultdict(list)
    for each in pasts:
        of_past_pods[each.newest.workload].append(each.newest.as_past_pod())

    since, period = min(each.since for each in pasts), pasts[0].newest.terms.period
    wanted = {
        name: [each.as_past_pod() if each.form.is_reused else each for each in found if each.key in by_key]
        for name, found in pods.items()
        if any(each.key in by_key for each in found)
    }
    for name in prometheus.pod_names(namespace, since, now):
        if name not in pods and (workload := names.workload_of(name)) and workload in of_past_pods:
            wanted[name] = of_past_pods[workload]
    open_runs = {run_in(name) for name in running}

    def take_in(batch: list[ContainerFigures]) -> None:
        found = defaultdict(list)
        for pod, container, figures in batch:
            if (past := by_key.get(container.key)) and figures.start + period > past.since:
                peaks = container.peaks(figures)
                if container.is_job and peaks.has_figures and run_in(pod) not in open_runs:
                    peaks = replace(peaks, runs=(run_hash(run_in(pod)),))
                found[container.key, pod].append(peaks)
        for (key, pod), each in found.items():
            by_key[key].peaks = merge_peaks((*by_key[key].peaks, *each))
            by_key[key].past_pods += pod not in pods

    for batch in prometheus.figures(namespace, wanted, since, now, period):
        take_in(batch)
        yield
