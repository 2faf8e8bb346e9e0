"""Releases held Spark executors, the oldest first, while their app is under `maxExecutors`.

The webhook counts nothing: it gates every executor whose number is over the cap. The counting is here.

A Spark task runs only on an executor of its stage's resource profile, and the idle executors of another
profile may never end. A profile that has no executor is therefore given one, even if the app is at its cap.

An executor that was sized before its job's last OOM kill is resized as it is released. Where that cannot be
done, it goes after those that are large enough.
"""

import logging
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

from webhook.cluster import ClusterError, asked_delay
from webhook.cluster.pods import remove_gate, resize_pod
from webhook.cluster.store import Change
from webhook.controller.duties.oom import OomDuty
from webhook.controller.duties.oom.shortfall import may_fall_short, shortfalls
from webhook.controller.manager import Duty, DutyContext
from webhook.controller.outline import read_outline
from webhook.controller.pods import PodRecord, read_pod
from webhook.controller.writes import Priority
from webhook.evidence.tracking import PodTrack
from webhook.kube import paths
from webhook.kube.facts import Facts, NamespaceFacts
from webhook.kube.paths import Key
from webhook.policy import Policy
from webhook.shaping import decide

log = logging.getLogger(__name__)

Executor = tuple[Key, PodRecord]
CapOf = Callable[[Key, PodRecord], int | None]
"""Returns the cap that a held executor comes under, or None if no rule holds it any longer."""

# An executor within the cap is never gated. If one has not been seen, it may be a moment behind a later
# one, so its place is kept this long after the app's first executor, or the last to come out of order.
PATIENCE_SECONDS = 1.5
_MOST_NUMBERS = 10_000
_MOST_SIZES = 64


@dataclass
class _App:
    """The executors of one Spark app."""

    unsettled_at: float  # when an executor last came out of order
    active: Counter[str] = field(default_factory=Counter)  # those neither held nor finished, by profile
    held: dict[Key, PodRecord] = field(default_factory=dict)
    released: set[Key] = field(default_factory=set)  # These look held only until the watch catches up.
    caps: dict[Key, int | None] = field(default_factory=dict)  # what the policy has said of held ones
    too_small: set[tuple[str, int]] = field(default_factory=set)  # the profiles and sizes that go last
    numbers: set[int] = field(default_factory=set)
    highest: int = 0

    def due(self, cap_of: CapOf, is_patient: bool) -> list[Executor]:
        """Returns the executors to release, in order. While `is_patient`, unseen ones keep their places."""
        waiting = [(key, record) for key, record in self.held.items() if key not in self.released]
        waiting.sort(key=lambda each: (each[1].held and each[1].held.born, each[1].executor))
        waiting.sort(key=lambda each: (each[1].profile, each[1].memory) in self.too_small)
        if not waiting:
            return []
        cap = self._cap(waiting[0], cap_of)
        if cap is None:
            return [each for each in waiting if self._cap(each, cap_of) is None]
        going = self.active + Counter(self.held[key].profile for key in self.released)
        unseen = cap - sum(0 < number <= cap for number in self.numbers) if is_patient else 0
        room = max(0, cap - going.total() - unseen)

        starved: dict[str, Executor] = {}  # the oldest executor of each profile that has none going
        for key, record in waiting:
            if not going[record.profile]:
                starved.setdefault(record.profile, (key, record))
        first = dict(starved.values())
        in_order = [*first.items(), *(each for each in waiting if each[0] not in first)]
        # An executor that is still to be seen may be of the very profile that looks starved.
        return in_order[: room if unseen else max(room, len(first))]

    def _cap(self, executor: Executor, cap_of: CapOf) -> int | None:
        if executor[0] not in self.caps:
            self.caps[executor[0]] = cap_of(*executor)
        return self.caps[executor[0]]


class Gates:
    """Counts each app's executors, and so knows which of the held ones may go. It does no I/O."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._apps: dict[tuple[str, str], _App] = {}
        self._stirring: set[tuple[str, str]] = set()  # Any other app has nothing due until something changes.

    def changed(self, key: Key, old: PodRecord | None, new: PodRecord | None) -> None:
        """Counts a pod's new record in place of its old one."""
        touched = []
        for record, sign in ((old, -1), (new, 1)):
            if record is None or not (record.executor or record.held):
                continue
            name = key.namespace, record.app
            app = self._apps.get(name) or self._apps.setdefault(name, _App(self._clock()))
            touched.append(name)
            if not record.held:
                app.active += Counter({record.profile: sign})  # This drops a count that reaches zero.
            elif sign > 0:
                app.held[key] = record
            else:
                del app.held[key]
                app.caps.pop(key, None)
                if not (new and new.held and new.held.uid == record.held.uid and new.app == record.app):
                    app.released.discard(key)
            if record.executor <= _MOST_NUMBERS and record.executor not in app.numbers:
                if record.executor < app.highest:
                    app.unsettled_at = self._clock()
                app.highest = max(app.highest, record.executor)
                app.numbers.add(record.executor)
        for name in set(touched):
            app = self._apps[name]
            (self._stirring.add if app.held else self._stirring.discard)(name)
            if not (app.held or app.active):
                del self._apps[name]

    def forget_caps(self, namespaces: Container[str] | None = None) -> None:
        """Has the caps in these namespaces, or in all, asked for again."""
        for name, app in self._apps.items():
            if app.held and (namespaces is None or name[0] in namespaces):
                app.caps.clear()
                self._stirring.add(name)

    def due(self, cap_of: CapOf) -> Iterator[list[Executor]]:
        """Yields each app's executors to release, in order. It asks for a cap once, and skips idle apps."""
        for name in list(self._stirring):
            app = self._apps[name]
            is_patient = self._clock() - app.unsettled_at < PATIENCE_SECONDS
            if executors := app.due(cap_of, is_patient):
                yield executors
            elif not is_patient:
                self._stirring.discard(name)

    def mark_released(self, key: Key, record: PodRecord) -> bool:
        """Counts an executor as active before the watch shows it so. It returns False if it is not held."""
        app = self._apps.get((key.namespace, record.app))
        current = app.held.get(key) if app and key not in app.released else None
        if not (app and current and current.held and record.held and current.held.uid == record.held.uid):
            return False
        app.released.add(key)
        return True

    def put_last(self, key: Key, record: PodRecord) -> bool:
        """Sends an app's held executors of this one's size to the back. It says whether that is news."""
        app, size = self._apps.get((key.namespace, record.app)), (record.profile, record.memory)
        if not app or size in app.too_small or len(app.too_small) >= _MOST_SIZES:
            return False
        app.too_small.add(size)
        return True

    def mark_held(self, key: Key, record: PodRecord) -> None:
        """Takes back `mark_released`, after the release has failed or been put off."""
        name = key.namespace, record.app
        if app := self._apps.get(name):
            app.released.discard(key)
            self._stirring.add(name)


class GatesDuty(Duty):
    name = "gates"
    interval = 0.25

    def __init__(self, context: DutyContext) -> None:
        super().__init__(context)
        self.gates = Gates(context.clock.monotonic)
        self._policy: Policy | None = None  # The known caps hold under this policy and these namespaces.
        self._namespaces: Mapping[str, NamespaceFacts] = {}
        context.writes.declare("release", paths.PODS, Priority.URGENT)

    def pod_changed(self, change: Change[PodRecord]) -> None:
        key, old, new = change
        self.gates.changed(key, old, new)
        if (old and old.executor and not new) or (new and new.held):
            self.wake()

    def reconcile(self) -> None:
        records, policy, facts = self.context.records, self.context.policy(), self.context.facts()
        due = []
        if records.are_current():  # Counts from before an outage could let too many go.
            with records.lock:
                self._forget_outdated_caps(policy, facts.namespaces)
                apps = self.gates.due(partial(_cap_of, policy, facts))
                due = [executor for app in apps for executor in app]
        self.context.writes.want("release", {key: partial(self._release, key, record) for key, record in due})

    def _forget_outdated_caps(self, policy: Policy, namespaces: Mapping[str, NamespaceFacts]) -> None:
        earlier = self._policy
        if earlier is None or policy.central is not earlier.central:
            self.gates.forget_caps()
        elif policy is not earlier or namespaces is not self._namespaces:
            edited = _changed(earlier.teams, policy.teams)
            self.gates.forget_caps(edited | _changed(self._namespaces, namespaces))
        self._policy, self._namespaces = policy, namespaces

    def _release(self, key: Key, record: PodRecord) -> bool:
        """Takes an executor's gate off. It counts against the cap from the moment that the write is sent."""
        lock = self.context.records.lock
        with lock:
            if not (record.held and self.gates.mark_released(key, record)):
                return False
        try:
            is_large_enough = self._resize(key, record)
            with lock:
                if not is_large_enough and self.gates.put_last(key, record):
                    self.gates.mark_held(key, record)
                    self.context.writes.want("release", {})  # The order that was asked for is out of date.
                    self.wake()
                    return False
            return remove_gate(self.context.install.client, key, record.held.uid)
        except Exception:
            with lock:
                self.gates.mark_held(key, record)
            raise

    def _resize(self, key: Key, record: PodRecord) -> bool:
        """Gives a held executor what its OOM history asks for, and says whether it now has that."""
        context, track = self.context, record.detail(PodTrack)
        if not (track and (oom := context.duty(OomDuty))):
            return True
        client, facts = context.install.client, oom.foresee(key.namespace)
        if not may_fall_short(track, facts.oom_records(key.namespace, track.workload)):
            return True
        try:
            pod = read_pod(client, key)
            short = shortfalls(pod, track, context.policy(), facts) if pod else []
            if pod and (sizes := {each.container: each.amounts for each in short if each.wants_limit}):
                resize_pod(client, pod, sizes, short[0].pod_level)
            return not any(each.heap or each.caps for each in short)
        except ClusterError as error:
            if asked_delay(error):
                raise
            fields = {"object": str(key), "error": str(error)}
            log.warning("a held executor cannot be given its learned size", extra={"fields": fields})
            return False


def _changed(old: Mapping[str, object], new: Mapping[str, object]) -> set[str]:
    return {name for name in {*old, *new} if old.get(name) != new.get(name)}


def _cap_of(policy: Policy, facts: Facts, key: Key, record: PodRecord) -> int | None:
    """Asks the webhook's code for a held executor's cap. One that cannot be judged is let go."""
    namespace = facts.namespace(key.namespace)
    if not (record.held and namespace.is_enabled):
        return None
    try:
        # The pod has been sized already, so of all the facts only its namespace's labels bear on its rules.
        known = Facts({key.namespace: NamespaceFacts(namespace.labels)})
        return decide(read_outline(record.held.pod), policy, known).max_executors
    except Exception as error:
        fields = {"object": str(key), "listener": "GatesDuty", "error": type(error).__name__}
        log.error("cannot examine an object", extra={"fields": fields})
        return None
