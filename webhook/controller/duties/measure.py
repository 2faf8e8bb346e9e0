"""Stores each namespace's peaks in its ConfigMap, takes the steps, and announces them.

Every write starts from what is stored, so the team's edits count and a new leader needs no handover.
"""

import heapq
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace
from prometheus_client.core import Metric

from webhook.cluster.store import Change
from webhook.controller.duties.observed import ObservedDuty
from webhook.controller.duties.oom import OomDuty
from webhook.controller.manager import Duty, DutyContext
from webhook.controller.pods import PodRecord
from webhook.controller.stored import NamespaceStore
from webhook.controller.writes import Priority, Send
from webhook.evidence.ledger import Findings, Ledger
from webhook.formats import contract
from webhook.formats.codec import FormatError
from webhook.formats.history import OomRecord
from webhook.formats.sizes import EntryKey, Hold, MeasuredEntry, Spans, merge_peaks, read_sizes, write_sizes
from webhook.kube import paths
from webhook.kube.live import LivePod
from webhook.kube.names import printable
from webhook.kube.paths import Key
from webhook.kube.quantity import MIB
from webhook.policy import Policy
from webhook.policy.matching import MEASURES_ALL, with_last_rule
from webhook.process.metrics import counters, gauges
from webhook.sizing.history import History
from webhook.sizing.next_size import next_size
from webhook.sizing.stepping import SizeStep, StepKind, take_step
from webhook.sizing.terms import Terms
from webhook.sizing.words import HOLDS, evidence_in_words, size_in_words

MOST_NAMESPACE_SERIES = 1000

_ACTION = "sizes"
_FULL = f"{contract.SIZES} is full, so some workloads are not measured"
_LEAST_PAUSE_SECONDS = 2
_WRITES_A_PERIOD = 24  # Peaks that lead to no step are stored only this often, to spare etcd and the webhook.
_SUMS = {
    "saved": "What running pods have less than they would have unmeasured.",
    "added": "What running pods have more than they would have unmeasured.",
    "spare": "What running pods have more than the sizes at which their steps would end.",
}


@dataclass
class _NamespaceState:
    looked_at: float = float("-inf")
    due_at: float = float("-inf")
    write_at: float = float("-inf")
    judged: dict[EntryKey, int] = field(default_factory=dict)  # the hash of what each was last judged by
    holds: Counter[tuple[bool, Hold]] = field(default_factory=Counter)  # by whether it is of CPU
    targets: dict[EntryKey, int] = field(default_factory=dict)
    was_stored: bool = False  # The watch showed its ConfigMap at the last pass.

    def sum_up(self, judged: dict[EntryKey, int], entries: list[MeasuredEntry]) -> None:
        self.judged, self.holds = judged, Counter((each.is_of_cpu, each.evidence.hold) for each in entries)
        self.targets = {each.key: each.target.amount for each in entries if each.target}


class MeasureDuty(Duty):
    name = "measure"
    interval = 1

    def __init__(self, context: DutyContext) -> None:
        super().__init__(context)
        self.ledger = Ledger()
        self._sizes = NamespaceStore(context, contract.SIZES, "SizesRefused")
        self._states: dict[str, _NamespaceState] = {}
        self._steps: Counter[StepKind] = Counter()
        self._policy = ""  # the hash of the policy under which the pods were looked at
        self._sweep_at = float("-inf")
        context.writes.declare(_ACTION, paths.CONFIG_MAPS, Priority.ROUTINE)

    def observe(self, pod: LivePod) -> None:
        policy, facts = self.context.policy().for_namespace(pod.metadata.namespace), self.context.facts()
        if self._measures(policy) and facts.namespace(pod.metadata.namespace).is_enabled:
            policy = with_last_rule(policy, MEASURES_ALL.name) if self.context.agent_namespace else policy
            oom = self.context.duty(OomDuty)
            track = oom.detail_of(pod) if oom and pod.resized_at else None
            self.ledger.observe(pod, policy, facts, self.context.clock.now(), track)

    def _measures(self, policy: Policy) -> bool:
        """With agents every JVM is measured, since nothing else keeps its past for `recommend`."""
        return policy.measures or bool(self.context.agent_namespace)

    def pod_changed(self, change: Change[PodRecord]) -> None:
        if change.new is None:
            self.ledger.pod_gone(change.key, self.context.clock.now())

    def reconcile(self) -> None:
        self._sweep()
        now, writes = self.context.clock.monotonic(), dict[Key, Send]()
        with self.ledger.lock:
            ledgers = {name: each for name, each in self.ledger.namespaces.items() if each.findings}
            self._states = {name: self._states.get(name) or _NamespaceState() for name in ledgers}
            for name, ledger in ledgers.items():
                state = self._states[name]
                has_news = ledger.has_news and now >= state.looked_at + _LEAST_PAUSE_SECONDS
                has_trouble = name not in self._sizes.refusals and any(
                    each.troubles for each in ledger.findings.values()
                )
                if now >= state.due_at or has_news or has_trouble:
                    writes[Key(name, contract.SIZES)] = partial(self._store, name)
        self.context.writes.want(_ACTION, writes)
        facts = self.context.facts()
        for name, state in self._states.items():
            was_stored, state.was_stored = state.was_stored, facts.measured(name) is not None
            if was_stored and not state.was_stored:
                self.context.writes.hasten(_ACTION, Key(name, contract.SIZES))

    def stand_by(self) -> None:
        self._sweep()
        self._states = {}

    def metrics(self) -> Iterator[Metric]:
        """Only the leader reports sizes, so that a sum over the replicas is right."""
        states, name = self._states, "podshaper_controller_measured"
        steps = {kind: self._steps[kind] for kind in StepKind}
        yield counters(f"{name}_steps", "Steps of measured sizes.", "reason", steps)
        holds = sum((each.holds for each in states.values()), Counter[tuple[bool, Hold]]())
        for is_cpu, kind, unit, scale in (
            (False, "containers", "bytes", MIB),
            (True, "cpu_containers", "cores", 0.001),
        ):
            own = {hold or "none": holds[is_cpu, hold] for hold in Hold}
            yield gauges(f"{name}_{kind}", "Measured workloads' containers.", "hold", own)
            sums = self._sums(states, is_cpu=is_cpu)
            largest = heapq.nlargest(MOST_NAMESPACE_SERIES, sums.items(), key=lambda each: each[1].total())
            for what, text in _SUMS.items():
                sizes = {namespace: total[what] * scale for namespace, total in largest}
                yield gauges(f"{name}_{what}_{unit}", text, "app_namespace", sizes)

    def _sums(self, states: Mapping[str, _NamespaceState], *, is_cpu: bool) -> dict[str, Counter[str]]:
        sums: dict[str, Counter[str]] = {name: Counter() for name in states}
        for name, total in sums.items():
            with self.ledger.lock:
                pods = list(ledger.pods.values()) if (ledger := self.ledger.namespaces.get(name)) else []
            running = (pod for pod in pods if pod.started and not pod.ended)
            for each in (each for pod in running for each in (pod.cpu if is_cpu else pod.memory)):
                base, has = each.terms.base.amount, (each.step or each.terms.base).amount
                total["saved" if has < base else "added"] += abs(base - has)
                total["spare"] += max(0, has - states[name].targets.get(each.key, has))
        return sums

    def _sweep(self) -> None:
        context, policy = self.context, self.context.policy()
        if self._measures(policy) and self._policy not in ("", policy.hash):
            context.records.relist_pods()
        self._policy = policy.hash
        if not self._measures(policy):
            with self.ledger.lock:
                self.ledger.namespaces.clear()
        elif (started := context.clock.monotonic()) >= self._sweep_at:
            awaits_figures = bool(context.prometheus) or not context.is_leader()
            observed = context.duty(ObservedDuty)
            awaited = observed.agents.sightings.awaited() if observed and observed.agents else ()
            self.ledger.sweep(context.facts(), context.clock.now(), awaited, awaits_figures=awaits_figures)
            # In a large cluster a sweep takes a while, so it gets at most a twentieth of the time.
            self._sweep_at = started + 20 * (context.clock.monotonic() - started)

    def _store(self, namespace: str) -> bool:
        """Brings one namespace's ConfigMap up to date. It runs on a worker of the write queue."""
        if not (state := self._states.get(namespace)):
            return False
        stored = self._sizes.read(namespace)
        if not (findings := self.ledger.copy_findings(namespace)):
            return False
        started, now = self.context.clock.monotonic(), self.context.clock.now()
        period, is_written = min(each.newest.terms.period for each in findings.values()), False
        try:
            found, _ = read_sizes(stored.get("data"), MeasuredEntry)
        except FormatError as error:
            self._sizes.refuse_corrupt(namespace, error)
        else:
            entries = {each.key: each for each in found if each.keep_until >= now or each.key in findings}
            is_overdue = started >= state.write_at
            oom = self.context.duty(OomDuty)
            facts = oom.foresee(namespace) if oom else self.context.facts()
            records = facts.oom_history.get(namespace, {})
            steps, judged = _judge(entries, findings, records, {} if is_overdue else state.judged, now)
            is_due = is_overdue or any(
                _gist(step.entry) != _gist(entries.get(key)) for key, step in steps.items()
            )
            entries |= {key: step.entry for key, step in steps.items()}
            if is_due:
                data, left_out = write_sizes(entries.values())
                is_written = self._sizes.write(namespace, stored, data)
                self._sizes.refuse(namespace, _FULL if left_out else "")
                for key in steps.keys() - left_out:
                    self._announce(steps[key], findings[key], records.get(key[0], {}).get(key[1], ()))
                state.write_at = started + period / _WRITES_A_PERIOD
            self.ledger.settle(namespace, findings, is_stored=is_due)
            state.sum_up(judged, [entries[key] for key in findings if key in entries])
        state.looked_at, state.due_at = started, started + Spans.of(period).interval
        return is_written

    def _announce(self, step: SizeStep, found: Findings, records: tuple[OomRecord, ...]) -> None:
        """Announces a step, unless the container's faults have given it that size anyway."""
        if not step.kind:
            return
        entry, terms, events = step.entry, found.newest.terms, self.context.events
        after = next_size(terms, History(records, (entry,))).size
        # A fault undoes a cut as soon as it is seen, so it is left out of the size that it has replaced.
        earlier = () if step.kind == StepKind.UNDONE else records
        before = next_size(terms, History(earlier, (replace(entry, size=step.before),))).size
        if after == before:
            return
        self._steps[step.kind] += 1
        subject = f"container {entry.container} of {entry.workload}"
        change = f"later pods get {size_in_words(after)} in place of {size_in_words(before)}"
        if step.kind == StepKind.UNDONE:
            floor = f"; its floor is {size_in_words(after)}" * (
                entry.floor in (None, after) and step.cause.is_trouble
            )
            text = f"{subject}: {HOLDS[step.cause]} after a cut; {change}{floor}"
            events.warn(found.about, step.kind, printable(text))
        else:
            evidence = evidence_in_words(replace(entry.evidence, hold=Hold.NONE), terms)
            events.inform(found.about, step.kind, printable(f"{subject}: {evidence}; {change}"))


def _judge(
    entries: dict[EntryKey, MeasuredEntry],
    findings: Mapping[EntryKey, Findings],
    records: Mapping[str, Mapping[str, tuple[OomRecord, ...]]],
    earlier: Mapping[EntryKey, int],
    now: int,
) -> tuple[dict[EntryKey, SizeStep], dict[EntryKey, int]]:
    """Adds the new peaks to `entries`. Returns the steps of those not as `earlier`, and each one's hash."""
    steps, judged = {}, {}
    for key, found in findings.items():
        entry, terms = entries.get(key) or MeasuredEntry(*key), found.newest.terms
        entry = replace(entry, peaks=merge_peaks((*entry.peaks, *found.peaks)))
        if key in entries:
            entries[key] = entry
        history = History(records.get(entry.workload, {}).get(entry.container, ()))
        record = history.record_at(terms.fault_basis) if isinstance(terms, Terms) else None
        tried = found.tried if entry.on_trial else frozenset()
        judged[key] = hash((entry, terms, found.troubles, tried, record, now // terms.period))
        if judged[key] != earlier.get(key):
            steps[key] = take_step(entry, terms, now, troubles=found.troubles, tried=tried, record=record)
    return steps, judged


def _gist(entry: MeasuredEntry | None) -> object:
    """Returns the parts whose change is stored at once."""
    if entry is None:
        return None
    evidence = entry.evidence
    return entry.size, entry.floor, entry.on_trial, evidence.hold, evidence.runs, evidence.until
