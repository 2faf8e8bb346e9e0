"""Opens a tier to the pods that have been unschedulable for long enough, by adding its tolerations.

The wait is read from each pod, so a new leader goes on where the last one stopped. No pod is deleted.
"""

from collections import Counter, deque
from collections.abc import Container, Iterator
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial

import msgspec
from msgspec import Struct
from prometheus_client.core import Metric

from webhook.cluster.pods import add_tolerations
from webhook.cluster.store import Change
from webhook.controller.manager import Duty, DutyContext
from webhook.controller.pods import PodRecord
from webhook.controller.writes import MOST_ONE_OFFS, Priority
from webhook.formats import contract
from webhook.formats.tiers import MOST_TIERS, PodTier, TierRecord, read_tiers, tier_of
from webhook.kube import paths
from webhook.kube.live import LivePod
from webhook.kube.names import printable, quoted
from webhook.kube.owners import reference
from webhook.kube.paths import Key
from webhook.kube.pod import Json
from webhook.kube.status import unix_time
from webhook.policy import Policy
from webhook.process.metrics import counters, gauges
from webhook.shaping.placement.grants import granted_tiers, refused_tiers, ungranted

OPENED, REFUSED = "TierOpened", "TierNotOpened"

_LONGEST_EVENT_DELAY = 15  # seconds
_ACTION = "tier"
_OVERDUE = timedelta(seconds=15)
_MOST_NAMES = 200
_OTHER, _PENDING = "(other)", "(pending)"


class _Wait(Struct, frozen=True, gc=False):
    """What is kept of a pod that has no node yet, and a tier that is still closed."""

    uid: str
    version: str
    closed: tuple[PodTier, ...]  # Each has only the tolerations that the pod lacks.
    refused: tuple[str, int] | None  # the name and the wait of a tier that only its annotation gives it
    has_tolerations: bool
    was_gated: bool
    since: int  # It has been unschedulable from this time at the latest, or is not if this is zero.


class _TierTrack(Struct, frozen=True, gc=False):
    """What is kept of a pod with tiers. Nothing in it is larger for what its annotation holds."""

    born: int
    tiers: tuple[PodTier, ...]  # as a policy has given them
    judged: int  # the hash of the annotation and the policy by which those were last looked for
    node: str
    wait: _Wait | None


def unschedulable_since(pod: LivePod, *, was_gated: bool) -> int:
    """Returns a time by which a pod had become unschedulable, or zero if it is not, or that cannot be told.

    A gate and a failure to schedule both make one condition false, so its time is the gate's for a pod that
    had one. The last write to that pod's status is then the best that there is.
    """
    if not (condition := pod.unscheduled) or condition.reason != "Unschedulable":
        return 0
    writes = (unix_time(each.time) for each in pod.metadata.managed_fields if each.subresource == "status")
    since = max(writes, default=0) if was_gated else unix_time(condition.last_transition_time)
    return since and since + 1  # These times are rounded down.


def waiting_in_words(pod: LivePod, policy: Policy, namespace_labels: dict[str, str] | None) -> Iterator[str]:
    """Yields what a pod that has no node is waiting for, and until when."""
    if pod.spec.node_name or pod.is_finished:
        return
    if gates := pod.spec.scheduling_gates:
        yield f"it waits behind the scheduling gate {quoted(gates[0].name)}"
    elif (condition := pod.unscheduled) and condition.message:
        yield f"it waits for a node: {quoted(condition.message, 400)}"
    if record := read_tiers((pod.metadata.annotations or {}).get(contract.TIERS)):
        since = unschedulable_since(pod, was_gated=record.gated)
        granted = granted_tiers(pod, record, policy, namespace_labels)
        for tier in refused_tiers(pod, record, granted):
            yield f"it asks for tier {quoted(tier.name)}, which the policy as it is now does not give it"
        for tier in (each for each in granted if each.lacking(pod.spec.tolerations)):
            opens = datetime.fromtimestamp(min(since + tier.after, 1 << 37), UTC)
            when = f"at {opens:%Y-%m-%dT%H:%M:%SZ}" if since else f"{tier.after}s after it finds no node"
            yield f"it waits for tier {quoted(tier.name)}, which opens {when}"
            if since and datetime.now(UTC) > opens + _OVERDUE:
                yield "that is overdue; see the pod's Events, or run `podshaper release-gates`"


@lru_cache(maxsize=256)
def _shared(encoded: bytes) -> tuple[PodTier, ...]:
    """Returns one copy of some tiers for all the pods that have them."""
    return msgspec.json.decode(encoded, type=tuple[PodTier, ...])


class TiersDuty(Duty):
    name = "tiers"
    interval = 0.25

    def __init__(self, context: DutyContext) -> None:
        super().__init__(context)
        self._waiting: dict[Key, _Wait] = {}
        self._sent: dict[Key, str] = {}  # the patched versions that the watch has yet to show changed
        self._refused: set[Key] = set()
        self._opened: Counter[str] = Counter()
        self._unannounced: deque[tuple[int, Json, str]] = deque(maxlen=MOST_ONE_OFFS)
        self._policy: Policy | None = None
        self._names: frozenset[str] = frozenset()
        self._refused_under: dict[str, str] = {}  # the policy's hash, by namespace with a refused pod
        # A large job's pods all come due in the same second.
        context.writes.declare(_ACTION, paths.PODS, Priority.URGENT, width=4)

    def detail_of(self, pod: LivePod) -> _TierTrack | None:
        if not (record := read_tiers(annotation := (pod.metadata.annotations or {}).get(contract.TIERS))):
            return None
        known = self.context.records.pods.records.get(pod.key)  # No other delivery runs beside this one.
        earlier = known.detail(_TierTrack) if known else None
        earlier = earlier if earlier and earlier.born == pod.born else None
        policy, namespace = self.context.policy(), self.context.facts().namespace(pod.metadata.namespace)
        if not (earlier or namespace.is_enabled):
            return None
        tiers = earlier.tiers if earlier else ()  # These stay, so that an edit strands no waiting pod.
        judged = hash((annotation, policy.for_namespace(pod.metadata.namespace).hash))
        is_judged = earlier and earlier.judged == judged
        if namespace.is_enabled and not is_judged and ungranted(record.tiers, tiers):
            found = granted_tiers(pod, record, policy, namespace.labels)
            tiers = (*tiers, *ungranted(found, tiers))[:MOST_TIERS]
        is_waiting = not (pod.spec.node_name or pod.metadata.deletion_timestamp)
        wait = self._wait_of(pod, record, tiers, earlier.wait if earlier else None) if is_waiting else None
        return _TierTrack(pod.born, _shared(msgspec.json.encode(tiers)), judged, pod.spec.node_name, wait)

    def _wait_of(
        self, pod: LivePod, record: TierRecord, tiers: tuple[PodTier, ...], earlier: _Wait | None
    ) -> _Wait | None:
        lacking = ((each, each.lacking(pod.spec.tolerations)) for each in tiers)
        closed = tuple(
            PodTier(each.name, after=each.after, tolerations=tuple(some)) for each, some in lacking if some
        )
        refused = next(((each.name, each.after) for each in refused_tiers(pod, record, tiers)), None)
        if not (closed or refused):
            return None
        earlier = earlier if earlier and earlier.uid == pod.metadata.uid else None
        was_gated = record.gated or bool(pod.spec.scheduling_gates) or bool(earlier and earlier.was_gated)
        since = 0
        if (condition := pod.unscheduled) and condition.reason == "Unschedulable":
            since = (earlier and earlier.since) or unschedulable_since(pod, was_gated=was_gated)
            since = since or self.context.clock.now() + 1
        uid, version = pod.metadata.uid, pod.metadata.resource_version
        return _Wait(uid, version, closed, refused, bool(pod.spec.tolerations), was_gated, since)

    def pod_changed(self, change: Change[PodRecord]) -> None:
        track = change.new.detail(_TierTrack) if change.new else None
        if track and track.wait and track.wait.since:
            self._waiting[change.key] = track.wait
        else:
            self._waiting.pop(change.key, None)
            self._sent.pop(change.key, None)
            self._refused.discard(change.key)

    def reconcile(self) -> None:
        self._follow_policy()
        now, writes = self.context.clock.now(), {}
        with self.context.records.lock:
            waiting = [each for each in self._waiting.items() if self._sent.get(each[0]) != each[1].version]
        for key, wait in sorted(waiting, key=lambda each: each[1].since):
            if due := [each for each in wait.closed if now >= wait.since + each.after]:
                writes[key] = partial(self._open, key, wait, due)
            if wait.refused and now >= wait.since + wait.refused[1] and key not in self._refused:
                self._refused.add(key)
                why = "the policy does not give it that; recreate the pod"
                text = printable(f"tier {wait.refused[0]} stays closed to pod {key.name}: {why}")
                about = reference(paths.PODS, *key) | {"uid": wait.uid}
                self.context.events.warn(about, REFUSED, text, f"tier-{wait.uid}")
        self.context.writes.want(_ACTION, writes)
        self._announce({key.namespace for key in writes})

    def stand_by(self) -> None:
        self._follow_policy()
        self._announce(())

    def metrics(self) -> Iterator[Metric]:
        """Only the leader reports pods, so that a sum over the replicas is right."""
        records, pods, memory = self.context.records, Counter[str](), Counter[str]()
        with records.lock:
            tracked = list(records.pods.records.values()) if self.context.is_leader() else []
            nodes = dict(records.nodes.records)
        for record in tracked:
            if track := record.detail(_TierTrack):
                node = nodes.get(Key("", track.node))
                tier = tier_of(track.tiers, node.pool.labels) if node else None
                name = self._label(tier) if track.node else _PENDING
                pods[name], memory[name] = pods[name] + 1, memory[name] + record.memory
        for family, metric, text, counts in (
            (gauges, "podshaper_tier_pods", "Unfinished pods, by their node's tier.", pods),
            (gauges, "podshaper_tier_memory_bytes", "Memory that those request.", memory),
            (counters, "podshaper_controller_tiers_opened", "Tiers opened to a pod.", self._opened),
        ):
            names = sorted({*self._names, *counts})
            yield family(metric, text, "tier", {name: counts[name] for name in names})

    def _label(self, name: str | None) -> str:
        return name if name and name in self._names else _OTHER

    def _judge_refused_anew(self) -> None:
        """Has the pods that were refused a tier looked at again, as our policy may have lagged or changed."""
        context = self.context
        with context.records.lock:
            namespaces = {key.namespace for key, wait in self._waiting.items() if wait.refused}
        earlier, policy = self._refused_under, context.policy()
        self._refused_under = {name: policy.for_namespace(name).hash for name in namespaces}
        for name, _ in self._refused_under.items() - earlier.items():
            context.records.relist_namespace(name)

    def _follow_policy(self) -> None:
        self._judge_refused_anew()
        if (policy := self.context.policy().central) is self._policy:
            return
        names = (tier.name for rule in policy.rules if rule.placement for tier in rule.placement.tiers)
        self._names, self._policy = frozenset(list(dict.fromkeys(names))[:_MOST_NAMES]), policy
        opened = dict(self._opened)
        self._opened = Counter({name: count for name, count in opened.items() if self._label(name) == name})

    def _open(self, key: Key, wait: _Wait, tiers: list[PodTier]) -> bool:
        """The patch holds only for the version that we saw, so a pod that was just bound is left alone."""
        context, client = self.context, self.context.install.client
        tolerations = dict.fromkeys(each for tier in tiers for each in tier.tolerations)
        is_done = add_tolerations(client, key, tolerations, wait.version, has_some=wait.has_tolerations)
        with context.records.lock:
            if key in self._waiting:
                self._sent[key] = wait.version
        for tier in tiers if is_done else ():
            self._opened[self._label(tier.name)] += 1
            text = f"tier {tier.name} is opened to pod {key.name}, which has found no node for {tier.after}s"
            about = reference(paths.PODS, *key) | {"uid": wait.uid}
            self._unannounced.append((context.clock.now(), about, printable(text)))
        return is_done

    def _announce(self, busy: Container[str]) -> None:
        """Records the Events, but lets those of `busy` namespaces wait, as they would slow the opening."""
        for _ in range(len(self._unannounced)):
            at, about, text = self._unannounced.popleft()
            if about["namespace"] in busy and self.context.clock.now() < at + _LONGEST_EVENT_DELAY:
                self._unannounced.append((at, about, text))
            else:
                self.context.events.inform(about, OPENED, text)
