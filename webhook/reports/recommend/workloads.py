"""Finds the JVMs of an inventory, workload by workload, and reads their past.

That past is in Prometheus, or in the peaks that the controller has stored from its agents, or in both.
"""

from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from webhook.engines import engine_of_pod
from webhook.engines.podnames import NameForm
from webhook.evidence import EvidenceRefused
from webhook.evidence.cpu import Measured, MeasuredCpu, measured_cpu
from webhook.evidence.figures import MeasuredContainer, measured_containers
from webhook.evidence.prometheus.client import Prometheus
from webhook.evidence.prometheus.past import WorkloadPast, read_history
from webhook.evidence.tracking import PodTrack, as_admitted, track_of
from webhook.formats.sizes import Peaks, merge_peaks
from webhook.kube.facts import Facts
from webhook.kube.pod import Pod
from webhook.kube.resources import Amounts
from webhook.policy import Policy
from webhook.policy.matching import MEASURES_ALL
from webhook.reports.inventory.gather import Inventory, ListedPod
from webhook.reports.jvms import JvmSurvey
from webhook.shaping import Reason, decide


class PodJvm(NamedTuple):
    """One JVM container in one pod."""

    memory: MeasuredContainer
    cpu: MeasuredCpu | None  # None where the policy's `containers` leave it out
    request: int  # of CPU


@dataclass
class WorkloadJvm:
    """One JVM container of a workload, which becomes a row of the report."""

    newest: PodJvm
    rank: tuple[bool, str]  # The newest pod is the one that was created last, unless it has finished.
    pods: int = 0  # It has none if it stands for the executors of a driver.
    running: int = 0
    created: int = 0  # that of the oldest pod that runs, if it is known
    ends: tuple[Peaks, ...] = ()  # the kills and full heaps that its pods show
    refusal: EvidenceRefused | None = None
    past: WorkloadPast = field(init=False)
    cpu_past: WorkloadPast | None = None


@dataclass
class NamespaceWorkloads:
    rows: dict[tuple[str, str], WorkloadJvm] = field(default_factory=dict)
    pods: dict[str, list[PodJvm]] = field(default_factory=dict)
    running: set[str] = field(default_factory=set)  # the pods that have not succeeded
    executors: dict[tuple[str, NameForm], WorkloadJvm] = field(
        default_factory=dict
    )  # those that drivers imply

    def add(
        self, listed: ListedPod, jvms: list[PodJvm], now: int, track: PodTrack | None, *, has_digest: bool
    ) -> None:
        name, is_running = listed.pod.metadata.name, not listed.is_finished
        self.pods[name] = jvms = [each._replace(memory=each.memory.as_resized(track)) for each in jvms]
        if listed.phase != "Succeeded":
            self.running.add(name)
        for each in jvms:
            row = self.rows.setdefault(
                (each.memory.workload, each.memory.name), WorkloadJvm(each, (False, ""))
            )
            if (is_running, listed.created) >= row.rank:
                row.newest, row.rank = each, (is_running, listed.created)
            row.pods, row.running = row.pods + 1, row.running + is_running
            ends = each.memory.peaks_of_ends(listed.pod, listed.statuses, now, track, is_recorded=has_digest)
            row.ends = merge_peaks((*row.ends, *ends))
            with suppress(ValueError):
                created = int(datetime.fromisoformat(listed.created).timestamp())
                row.created = min(row.created or created, created) if is_running else row.created

    def add_executors(self, driver: ListedPod, jvms: list[PodJvm]) -> None:
        """Notes the executors that a driver implies. The newest driver has their size of today."""
        for each in jvms:
            key, row = (each.memory.workload, each.memory.form), WorkloadJvm(each, (False, driver.created))
            if row.rank >= self.executors.setdefault(key, row).rank:
                self.executors[key] = row

    def settle_executors(self) -> None:
        """Gives a row to the executors of each job that has none to be seen."""
        seen = {workload for workload, _ in self.rows}
        self.executors = {key: row for key, row in self.executors.items() if key[0] not in seen}
        for row in sorted(self.executors.values(), key=lambda each: each.rank):
            self.rows[row.newest.memory.workload, row.newest.memory.name] = row

    def read_pasts(self, name: str, facts: Facts, prometheus: Prometheus | None, now: int) -> None:
        """Gives each row its past. If Prometheus refuses, that has only what is stored, and this raises."""
        try:
            self._start_pasts(now)
            if prometheus:
                self._ask(prometheus, name, now)
        except EvidenceRefused as error:
            for row in self.rows.values():
                row.refusal, row.ends = error, ()
            self._start_pasts(now)
            raise
        finally:
            for past in self._pasts():
                past.peaks = merge_peaks((*past.peaks, *_stored_peaks(facts, name, past.newest)))

    def _start_pasts(self, now: int) -> None:
        for row in self.rows.values():
            memory, cpu, _ = row.newest
            row.past = WorkloadPast(memory, now - memory.terms.window, row.ends)
            row.cpu_past = WorkloadPast(cpu, now - cpu.terms.window) if cpu else None

    def _pasts(self) -> list[WorkloadPast]:
        return [each for row in self.rows.values() for each in (row.past, row.cpu_past) if each]

    def _ask(self, prometheus: Prometheus, name: str, now: int) -> None:
        """A pod of its owner's earlier size counts, at the heap that it has."""

        def on_newest_terms(jvm: PodJvm) -> Iterator[Measured]:
            newest = self.rows[jvm.memory.workload, jvm.memory.name].newest
            yield replace(jvm.memory, terms=newest.memory.terms)
            if jvm.cpu and newest.cpu:
                yield replace(jvm.cpu, terms=newest.cpu.terms)

        pods = {
            pod: [one for each in jvms for one in on_newest_terms(each)] for pod, jvms in self.pods.items()
        }
        known = [each.memory for jvms in self.pods.values() for each in jvms]
        known += [row.newest.memory for row in self.executors.values()]

        def read(pasts: list[WorkloadPast]) -> None:
            for period in {each.newest.terms.period for each in pasts}:
                alike = [each for each in pasts if each.newest.terms.period == period]
                for _ in read_history(
                    prometheus, name, alike, now, pods=pods, running=self.running, known=known
                ):
                    pass

        # The time goes in waiting for the server, so memory and CPU are asked for side by side.
        with ThreadPoolExecutor(1) as pool:
            of_cpu = pool.submit(read, [row.cpu_past for row in self.rows.values() if row.cpu_past])
            read([row.past for row in self.rows.values()])
            of_cpu.result()


def find_jvms(inventory: Inventory, facts: Facts, policy: Policy, now: int) -> dict[str, NamespaceWorkloads]:
    """Returns each namespace's JVMs, measured by the policy or else by the defaults."""
    policy = policy.with_rules((*policy.rules, MEASURES_ALL)).with_teams(policy.teams)
    survey, found = (
        JvmSurvey(policy, facts, (MEASURES_ALL,)),
        defaultdict[str, NamespaceWorkloads](NamespaceWorkloads),
    )

    def jvms_of(pod: Pod) -> list[PodJvm]:
        """Returns a pod's JVMs, or raises ValueError with the reason why they cannot be told."""
        try:
            decision = decide(pod, policy, facts)
            containers = measured_containers(pod, survey.needs(pod, decision).values(), policy, facts)
            cpu = {each.name: each for each in measured_cpu(pod, decision.cpu_needs, policy, facts)}
            requests = {each.name: Amounts.of_cpu(each.resources).request for each in pod.containers}
        except Exception as error:  # The webhook, too, would let this one pod go and carry on.
            raise ValueError(f"cannot be shaped: {type(error).__name__}: {error}") from None
        for warning in () if containers else decision.warnings:
            if warning.reason in (Reason.UNREADABLE, Reason.TOO_LARGE):
                raise ValueError(warning.text)
        jvms = []
        for each in containers:
            workload, own = each.workload or f"Pod/{pod.metadata.name}", cpu.get(each.name)
            own = own and replace(own, workload=workload)
            jvms.append(PodJvm(replace(each, workload=workload), own, requests[each.name]))
        return jvms

    for listed in inventory.listed():
        namespace = listed.pod.metadata.namespace
        try:
            track = track_of(listed.resized, None, policy, facts) if listed.resized else None
            pod = as_admitted(listed.resized, track) if listed.resized and track else listed.pod
            if jvms := jvms_of(pod):
                found[namespace].add(
                    listed, jvms, now, track, has_digest=bool(facts.nodes or facts.oom_history)
                )
            engine = engine_of_pod(listed.pod.metadata.labels)
            for executor in engine.workers_of(listed.pod, facts.config_maps(namespace)):
                found[namespace].add_executors(listed, jvms_of(executor))
        except ValueError as error:
            inventory.skip(f"Pod {namespace}/{listed.pod.metadata.name}", str(error))
    for each in found.values():
        each.settle_executors()
    return found


def _stored_peaks(facts: Facts, namespace: str, container: Measured) -> Iterator[Peaks]:
    """Yields the controller's peaks in this policy's periods, which may be longer than its own."""
    sizes, period = facts.measured(namespace), container.terms.period
    for each in sizes.peaks_of(container.key) if sizes else ():
        yield replace(each, start=each.start - each.start % period)
