"""This module stores what the detector saw in the digest's OOM history, and announces each step."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from webhook.cluster.store import Change
from webhook.controller.duties.oom import history
from webhook.controller.duties.oom.announcement import OomEvent
from webhook.controller.duties.oom.detector import OomDetector, Pending
from webhook.controller.duties.oom.tracking import PodTrack, track_of
from webhook.controller.manager import Duty, DutyContext
from webhook.controller.pods import PodRecord
from webhook.formats.codec import FormatError
from webhook.formats.digest import Digest, arranged
from webhook.kube.facts import Facts
from webhook.kube.live import LivePod
from webhook.kube.status import OOM_KILLED
from webhook.policy.schema import Rule

_LONGEST_SWEEP_SECONDS = 60
_REFUSED_SECONDS = 2


class OomDuty(Duty):
    """Each pass starts from the stored history, so that `podshaper oom forget` can edit it."""

    name = "oom"
    interval = 0.25

    def __init__(self, context: DutyContext) -> None:
        super().__init__(context)
        self._detector = OomDetector(self.wake)
        self._announced: Counter[OomEvent] = Counter()
        # A write whose reply is lost may have been stored, and its steps would then never look new again.
        self._unannounced: Pending = {}
        self._active: set[tuple[str, str]] = set()
        self._swept_at = self._paused_until = float("-inf")
        self._learning: Sequence[Rule] | None = None  # the rules under which the pods' tracks were made

    def observe(self, pod: LivePod) -> None:
        context = self.context
        ends = (end for status in pod.container_statuses for end in status.terminations)
        if any(end.exit_code or end.reason == OOM_KILLED for end in ends) and (track := self.detail_of(pod)):
            self._detector.examine(pod, track, context.policy(), context.facts(), context.clock.now())

    def detail_of(self, pod: LivePod) -> PodTrack | None:
        context = self.context
        earlier = context.records.pods.records.get(pod.key)  # No other delivery runs beside this one.
        return track_of(pod, earlier.detail(PodTrack) if earlier else None, context.policy(), context.facts())

    def pod_changed(self, change: Change[PodRecord]) -> None:
        if change.new and (track := change.new.detail(PodTrack)):
            self._detector.note_active(change.key.namespace, track.workload, self.context.facts())

    def foresee(self, namespace: str, workload: str) -> Facts:
        """Returns the facts with one workload's history as it will be once all that was seen is stored.

        The kill that makes room for a held executor is not in the digest yet when that executor is released.
        """
        context, pending = self.context, self._detector.pending()  # This comes first, or one could slip by.
        stored = context.digest.last_good.history
        entries = history.history_of(each for each in stored if each.key[:2] == (namespace, workload))
        for seen, _ in pending.values():
            if seen.key[:2] == (namespace, workload):
                history.take_in(entries, seen, context.clock.now())
        return replace(context.facts(), lessons=arranged(entries.values()))

    def reconcile(self) -> None:
        self._follow_policy()
        context, pending = self.context, self._detector.pending()
        must_sweep = self._is_sweep_due()
        if not (pending or must_sweep) or context.clock.monotonic() < self._paused_until:
            return
        in_order = sorted(
            pending.items(), key=lambda each: (each[1].observation.born, each[1].observation.at)
        )
        self._unannounced = {key: each for key, each in self._unannounced.items() if key in pending}
        if must_sweep:  # These are kept until a sweep has stored them, which may take several passes.
            self._active |= self._detector.take_active()
            self._active &= {entry.key[:2] for entry in context.digest.last_good.history}

        def with_observations(digest: Digest) -> Digest:
            entries, now = history.history_of(digest.history), context.clock.now()
            for key, each in in_order:
                if history.take_in(entries, each.observation, now):
                    self._unannounced[key] = each
            if must_sweep:
                history.age(
                    entries, self._active | self._with_pods({each.key[:2] for each in entries.values()}), now
                )
            return replace(digest, history=history.bounded(entries.values()))

        try:
            digest = context.digest.edit(with_observations)
        except FormatError:  # The digest duty reports this. The observations wait until it is mended.
            self._paused_until = context.clock.monotonic() + _REFUSED_SECONDS
            return
        if must_sweep:
            self._swept_at, self._active = context.clock.monotonic(), set()
        self._detector.settle(pending)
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
        events = CounterMetricFamily(
            "podshaper_controller_oom_events", "What OOM kills led to.", labels=["reason"]
        )
        for reason in OomEvent:
            events.add_metric([reason], self._announced[reason])
        yield events
        text = "Observations that were pushed out before they were stored."
        yield CounterMetricFamily("podshaper_controller_sightings_dropped", text, self._detector.dropped)

    def _follow_policy(self) -> None:
        """Has every pod looked at again when the policy changes whose history is kept, or under what name."""
        learning = self.context.policy().learning
        if learning and self._learning not in (None, learning):
            self.context.records.relist_pods()
        self._learning = learning

    def _is_sweep_due(self) -> bool:
        """Says whether it is time to look for entries that have lapsed."""
        entries = self.context.digest.last_good.history
        soonest = min((entry.forget_after for entry in entries), default=0)
        since = self.context.clock.monotonic() - self._swept_at
        return bool(entries) and since >= min(soonest / 10, _LONGEST_SWEEP_SECONDS)

    def _with_pods(self, workloads: set[tuple[str, str]]) -> set[tuple[str, str]]:
        """Returns those of these workloads, by namespace and name, that have a pod now."""
        records = self.context.records
        with records.lock:
            return workloads.intersection(
                (key.namespace, (pod.detail(PodTrack) or pod).workload)
                for key, pod in records.pods.records.items()
            )

    def _announce_stored(self, facts: Facts) -> None:
        """Announces the steps that we have tried to store and that these facts have."""
        for key, (seen, announcements) in list(self._unannounced.items()):
            namespace, workload, container = seen.key
            records = facts.oom_records(namespace, workload).get(container, ())
            if any(each.basis == seen.basis and history.grown(each, seen) == each for each in records):
                del self._unannounced[key]
                for about, reason, message in announcements:
                    self._announced[reason] += 1
                    self.context.events.warn(about, reason, message)
