"""Stores what the detector saw in the digest's OOM history, and announces each step."""

from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from webhook.budget import BoundedDict
from webhook.cluster.store import Change
from webhook.controller.duties.oom.announcement import OomEvent
from webhook.controller.duties.oom.detector import OomDetector, Pending
from webhook.controller.duties.suspects import SuspectsDuty
from webhook.controller.manager import Duty, DutyContext
from webhook.controller.pods import PodRecord, read_pod
from webhook.engines import engine_of_pod
from webhook.evidence.source import ErrorReport
from webhook.evidence.tracking import PodTrack, track_of
from webhook.formats import contract
from webhook.formats.codec import FormatError
from webhook.formats.digest import Digest, Suspect
from webhook.formats.history import MOST_BYTES, MOST_ENTRIES, HistoryEntry, arranged
from webhook.jvm.errors import HOOK
from webhook.kube import paths
from webhook.kube.facts import Facts
from webhook.kube.live import LivePod
from webhook.kube.names import printable
from webhook.kube.owners import reference
from webhook.kube.paths import Key
from webhook.kube.status import OOM_KILLED
from webhook.policy.schema import Rule
from webhook.process.metrics import counters
from webhook.sizing.history import OomHistory, grown

_LONGEST_SWEEP_SECONDS = 60
_REFUSED_SECONDS = 2
_MOST_NAMED = 3
_MOST_GONE, _LARGEST_GONE = 256, 32 * 1024


class OomDuty(Duty):
    """Each pass starts from the stored history, so that `podshaper oom forget` can edit it."""

    name = "oom"
    interval = 0.25

    def __init__(self, context: DutyContext) -> None:
        super().__init__(context)
        self._detector = OomDetector(self.wake, self._note_suspect)
        self._gone = BoundedDict[Key, LivePod | None](_MOST_GONE)  # An engine may yet tell of these.
        self._announced: Counter[OomEvent] = Counter()
        # A write whose reply is lost may have been stored, and its steps would then never look new again.
        self._unannounced: Pending = {}
        self._active: dict[tuple[str, str], int] = {}
        self._dropped = 0
        self._swept_at = self._paused_until = float("-inf")
        self._learning: Sequence[Rule] | None = None  # the rules under which the pods' tracks were made

    def observe(self, pod: LivePod) -> None:
        context = self.context
        ends = [end for status in pod.container_statuses for end in status.terminations]
        may_tell = any(end.exit_code or end.message or end.reason == OOM_KILLED for end in ends)
        is_telling = may_tell or (ends and any(each.mentions(HOOK) for each in pod.containers))
        if is_telling and (track := self.detail_of(pod)):
            self._detector.examine(pod, track, context.policy(), context.facts(), context.clock.now())
        is_leaving = pod.is_finished or pod.metadata.deletion_timestamp
        if is_leaving and engine_of_pod(pod.metadata.labels).replaced_kinds and self.is_followed(pod.key):
            self._gone[pod.key] = pod if len(msgspec.msgpack.encode(pod)) <= _LARGEST_GONE else None

    def is_followed(self, key: Key) -> bool:
        record = self.context.records.pods.records.get(key)
        return bool(record and record.detail(PodTrack))

    def report(self, report: ErrorReport) -> None:
        """Takes in an error that an engine has told of, unless its pod is another by now."""
        context = self.context
        pods = read_pod(context.install.client, report.key), self._gone.get(report.key)
        pod = next((each for each in pods if each and each.born == report.born), None)
        if pod and (track := self.detail_of(pod)):
            self._detector.take_report(
                report, pod, track, context.policy(), context.facts(), context.clock.now()
            )

    def _note_suspect(self, suspect: Suspect) -> None:
        if duty := self.context.duty(SuspectsDuty):
            duty.note(suspect)

    def detail_of(self, pod: LivePod) -> PodTrack | None:
        context = self.context
        earlier = context.records.pods.records.get(pod.key)  # No other delivery runs beside this one.
        return track_of(pod, earlier.detail(PodTrack) if earlier else None, context.policy(), context.facts())

    def pod_changed(self, change: Change[PodRecord]) -> None:
        if change.new and (track := change.new.detail(PodTrack)):
            self._detector.note_active(change.key.namespace, track, self.context.facts())

    def foresee(self, namespace: str) -> Facts:
        """Returns the facts with one namespace's history as it will be once all that was seen is stored.

        A kill that another duty acts on, as when it makes room for a held executor, may not be stored yet.
        """
        context, pending = self.context, self._detector.pending_in(namespace)  # First, or one could slip by.
        history = OomHistory(each for each in context.digest.last_good.history if each.namespace == namespace)
        for seen in pending:
            history.take_in(seen, context.clock.now())
        return replace(context.facts(), oom_history=arranged(history.entries))

    def reconcile(self) -> None:
        self._follow_policy()
        context, pending = self.context, self._detector.pending()
        must_sweep = self._is_sweep_due()
        if not (pending or must_sweep) or context.clock.monotonic() < self._paused_until:
            return
        in_order = sorted(pending.items(), key=lambda each: (each[1].seen.born, each[1].seen.at))
        self._unannounced = {key: each for key, each in self._unannounced.items() if key in pending}
        if must_sweep:  # These are kept until a sweep has stored them, which may take several passes.
            self._active |= self._detector.take_active()
            known = {entry.key[:2] for entry in context.digest.last_good.history}
            self._active = {key: each for key, each in self._active.items() if key in known}
        dropped: dict[HistoryEntry, None] = {}  # An attempt that fails may have written some pages.

        def with_observations(digest: Digest) -> Digest:
            history, now = OomHistory(digest.history), context.clock.now()
            for key, each in in_order:
                if history.take_in(each.seen, now):
                    self._unannounced[key] = each
            if must_sweep:
                history.age(self._active | self._with_pods({each.key[:2] for each in history.entries}), now)
            kept, left_out = history.bounded()
            dropped.update(dict.fromkeys(left_out))
            return replace(digest, history=kept)

        try:
            digest = context.digest.edit(with_observations, rereads_all=must_sweep)
        except FormatError:  # The digest duty reports this. The observations wait until it is mended.
            self._paused_until = context.clock.monotonic() + _REFUSED_SECONDS
            return
        if must_sweep:
            self._swept_at, self._active = context.clock.monotonic(), {}
        self._detector.settle(pending)
        self._report_dropped(list(dropped))
        self._announce_stored(context.facts().with_digest(digest))
        self._unannounced.clear()

    def stand_by(self) -> None:
        """The outage that lost a reply may have cost us the Lease too, and the next leader sees no step."""
        self._follow_policy()
        self._announce_stored(self.context.facts())

    def metrics(self) -> Iterator[Metric]:
        entries = len(self.context.digest.last_good.history)
        yield GaugeMetricFamily(
            "podshaper_controller_history_entries", "Entries of the OOM history.", entries
        )
        events = {reason: self._announced[reason] for reason in OomEvent}
        yield counters("podshaper_controller_oom_events", "What OOM kills led to.", "reason", events)
        text = "Records that were dropped because the OOM history was full."
        yield CounterMetricFamily("podshaper_controller_history_dropped", text, self._dropped)
        text = "Observations that were pushed out before they were stored."
        yield CounterMetricFamily("podshaper_controller_sightings_dropped", text, self._detector.dropped)

    def _follow_policy(self) -> None:
        """Has every pod looked at again when the policy changes whose history is kept, or under what name."""
        learning = self.context.policy().learning
        if learning and self._learning not in (None, learning):
            self.context.records.relist_pods()
        self._learning = learning

    def _is_sweep_due(self) -> bool:
        entries = self.context.digest.last_good.history
        soonest = min((entry.forget_after for entry in entries), default=0)
        since = self.context.clock.monotonic() - self._swept_at
        return bool(entries) and since >= min(soonest / 10, _LONGEST_SWEEP_SECONDS)

    def _with_pods(self, workloads: set[tuple[str, str]]) -> dict[tuple[str, str], int]:
        """Returns the `forget_after`, if known, of each of these workloads that has a pod."""
        records, found = self.context.records, dict[tuple[str, str], int]()
        with records.lock:
            for key, pod in records.pods.records.items():
                track = pod.detail(PodTrack)
                if (workload := (key.namespace, (track or pod).workload)) in workloads:
                    found[workload] = max(found.get(workload, 0), track.forget_after if track else 0)
        return found

    def _report_dropped(self, entries: list[HistoryEntry]) -> None:
        if not entries:
            return
        self._dropped += len(entries)
        counts = Counter(each.namespace for each in entries).most_common(_MOST_NAMED)
        where = ", ".join(f"{count:,} of {namespace}" for namespace, count in counts)
        names = ", ".join(f"{each.namespace}/{each.workload[:100]}" for each in entries[:_MOST_NAMED])
        text = (
            f"the OOM history is full, at {MOST_ENTRIES:,} records or {MOST_BYTES >> 20} MiB, "
            f"so {len(entries):,} were dropped ({where}), among them {names}; "
            "shorten forgetAfter, or use workload.ignore for names that change with each run"
        )
        about = reference(paths.CONFIG_MAPS, self.context.install.namespace, contract.DIGEST)
        self.context.events.warn(about, "HistoryFull", printable(text))

    def _announce_stored(self, facts: Facts) -> None:
        """Announces the steps that we have tried to store and that these facts have."""
        for key, (seen, announcements) in list(self._unannounced.items()):
            namespace, workload, container = seen.key
            records = facts.oom_records(namespace, workload).get(container, ())
            if any(each.basis == seen.basis and grown(each, seen) == each for each in records):
                del self._unannounced[key]
                for about, reason, message in announcements:
                    self._announced[reason] += 1
                    self.context.events.warn(about, reason, message)
