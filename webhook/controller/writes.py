"""Writes to tenants' namespaces wait in this queue, so that a slow namespace delays only itself.

A tenant's own admission webhook can make a write hang until the API server gives up. So each action has a
lane in each namespace, which has one write in flight and backs off by itself. PodGroups that fail thus hold
up no release. An object that is refused backs off alone, and the rest of its lane goes on. An action whose
order does not matter may ask for a wider lane, which it gets only while its writes are prompt.

A write that hangs keeps its worker. Each priority therefore has many workers of its own, and the lanes that
are known to be slow may take only half of them.
"""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from http import HTTPStatus
from itertools import count, dropwhile
from typing import NamedTuple

from prometheus_client.core import CounterMetricFamily, Metric

from webhook.cluster import ApiError, ClusterError
from webhook.cluster.pods import is_webhook_denial
from webhook.kube.paths import Key, Resource
from webhook.process.supervisor import Supervisor

log = logging.getLogger(__name__)

Send = Callable[[], bool]
"""Makes one write. It returns False if there was nothing left to do, and raises if it failed."""

SLOW_SECONDS = 2.0
MOST_ONE_OFFS = 5000
MOST_ONE_OFFS_A_NAMESPACE = 1000
ONE_OFF_ATTEMPTS = 3
LONGEST_DELAY = 10.0  # after a failure that is not the tenant's doing

_FIRST_DELAY = 0.25
_POLL_SECONDS = 0.1  # One idle worker is woken this often, to look for a back-off that has run out.
_REFUSALS_TO_REPORT = 3
# Writes that can wait go a few at a time, as threads share one processor. An older one uses none of it.
_MOST_FRESH, _FRESH_SECONDS = 6, 0.25


class Priority(Enum):
    """How many workers a kind of write has, and how long it waits at most once a tenant has refused it."""

    URGENT = 64, 60.0  # A pod or a person is waiting for it.
    ROUTINE = 48, 300.0
    ONE_OFF = 16, LONGEST_DELAY

    def __init__(self, workers: int, longest_delay: float) -> None:
        self.workers, self.longest_delay = workers, longest_delay


class _Action(NamedTuple):
    resource: Resource
    priority: Priority
    width: int


@dataclass
class _BackOff:
    failures: int = 0
    until: float = float("-inf")

    def fail(self, now: float, at_least: float, at_most: float) -> None:
        self.until = now + max(at_least, min(_FIRST_DELAY * (1 << min(self.failures, 16)), at_most))
        self.failures += 1


@dataclass(eq=False)
class _Write:
    action: str
    key: Key
    send: Send
    attempts: int = 0
    back_off: _BackOff = field(default_factory=_BackOff)
    is_reported: bool = False


@dataclass
class _Lane:
    """The writes of one action in one namespace, each under its object's name."""

    priority: Priority
    waiting: dict[str, _Write] = field(default_factory=dict)
    in_flight: set[str] = field(default_factory=set)
    width: int = 1  # how many writes may be in flight now
    back_off: _BackOff = field(default_factory=_BackOff)
    was_slow: bool = False

    @property
    def is_slow(self) -> bool:
        return self.was_slow or bool(self.back_off.failures)

    def next_due(self, now: float) -> _Write | None:
        return next((each for each in self.waiting.values() if now >= each.back_off.until), None)


@dataclass
class _Pool:
    """The lanes of one priority, by action and namespace and in the order of their turns."""

    priority: Priority
    lanes: dict[tuple[str, str], _Lane] = field(default_factory=dict)
    in_flight: dict[_Write, tuple[_Lane, float]] = field(default_factory=dict)  # with when each was sent
    paused_until: float = float("-inf")  # The API server has asked us to send nothing before this.

    def lane(self, action: str, namespace: str) -> _Lane:
        if (lane := self.lanes.get((action, namespace))) is None:
            lane = self.lanes[action, namespace] = _Lane(self.priority)
        return lane

    def take(self, now: float) -> tuple[_Lane, _Write] | None:
        """Takes the next write of the next lane that may send one, and forgets idle lanes."""
        flights, workers = self.in_flight.values(), self.priority.workers
        fresh = sum(now - sent < _FRESH_SECONDS for _, sent in flights)
        is_crowded = self.priority is not Priority.URGENT and fresh >= _MOST_FRESH
        if is_crowded or len(flights) >= workers or now < self.paused_until:
            return None
        has_room_for_slow, idle, found = sum(lane.is_slow for lane, _ in flights) < workers // 2, [], None
        for key, lane in self.lanes.items():
            if len(lane.in_flight) >= lane.width or now < lane.back_off.until:
                continue
            if not (lane.waiting or lane.in_flight):
                idle.append(key)
            elif (has_room_for_slow or not lane.is_slow) and (write := lane.next_due(now)):
                found = lane, lane.waiting.pop(write.key.name)
                lane.in_flight.add(write.key.name)
                self.in_flight[write] = lane, now
                self.lanes[key] = self.lanes.pop(key)
                break
        for key in idle:
            del self.lanes[key]
        return found


class WriteQueue:
    """Takes the duties' writes, and sends them on its worker threads."""

    def __init__(self, clock: Callable[[], float], is_leader: Callable[[], bool]) -> None:
        self.report_refusal: Callable[[Resource, Key, str], None] = lambda *_: None
        """Tells a team, once, that its namespace keeps refusing a write to this object."""
        self._clock = clock
        self._is_leader = is_leader
        self._pools = {each: _Pool(each) for each in Priority}
        self._changed = threading.Condition()
        self._actions: dict[str, _Action] = {}
        self._results: Counter[tuple[str, str]] = Counter()
        self._serials = count()

    def start(self, supervisor: Supervisor) -> None:
        for number in range(sum(each.workers for each in Priority)):
            supervisor.run(f"writes-{number}", self._work)
        supervisor.repeat("writes-timer", self._wake_one, _POLL_SECONDS)

    def declare(self, action: str, resource: Resource, priority: Priority, width: int = 1) -> None:
        """Names a kind of write, with how many of them a prompt lane may have in flight."""
        self._actions[action] = _Action(resource, priority, width)

    def want(self, action: str, writes: Mapping[Key, Send]) -> None:
        """Says which writes of this action are wanted now, in order. Those wanted earlier are withdrawn.

        Each is tried until it succeeds or is withdrawn, and only while this replica leads.
        """
        pool = self._pools[self._actions[action].priority]
        with self._changed:
            for lane in (lane for key, lane in pool.lanes.items() if key[0] == action):
                lane.waiting = {name: each for name, each in lane.waiting.items() if each.key in writes}
            for key, send in writes.items():
                lane = pool.lane(action, key.namespace)
                if key.name not in lane.in_flight:
                    lane.waiting.setdefault(key.name, _Write(action, key, send)).send = send
            self._wake_one()

    def hasten(self, action: str, key: Key) -> None:
        """Ends the wait of a write that was refused, as its object has changed."""
        with self._changed:
            lane = self._pools[self._actions[action].priority].lanes.get((action, key.namespace))
            if lane and (write := lane.waiting.get(key.name)):
                write.back_off = _BackOff()

    def send_once(self, action: str, namespace: str, send: Send) -> None:
        """Adds a write that nothing depends on. If too many wait, the namespace with the most loses one."""
        pool = self._pools[Priority.ONE_OFF]
        with self._changed:
            lane, key = pool.lane(action, namespace), Key(namespace, str(next(self._serials)))
            lane.waiting[key.name] = _Write(action, key, send)
            if len(lane.waiting) > MOST_ONE_OFFS_A_NAMESPACE:
                lane.waiting.popitem()
            elif sum(len(each.waiting) for each in pool.lanes.values()) > MOST_ONE_OFFS:
                max(pool.lanes.values(), key=lambda each: len(each.waiting)).waiting.popitem()
            self._changed.notify()

    def metrics(self) -> Iterator[Metric]:
        text = "Gates released, tiers opened, pods repaired, sizes stored, and PodGroups created and deleted."
        writes = CounterMetricFamily("podshaper_controller_batch_writes", text, labels=["action", "result"])
        for labels in ((action, result) for action in self._actions for result in ("done", "failed")):
            writes.add_metric(labels, self._results[labels])
        yield writes

    def _wake_one(self) -> None:
        with self._changed:
            if any(each.lanes for each in self._pools.values()):
                self._changed.notify()

    def _work(self) -> None:
        while True:
            with self._changed:
                while not (taken := self._take()):
                    self._changed.wait()
                self._changed.notify()  # There may be a write for the next worker too.
            self._send(*taken)

    def _take(self) -> tuple[_Lane, _Write] | None:
        now = self._clock()
        return next(filter(None, (each.take(now) for each in self._pools.values())), None)

    def _send(self, lane: _Lane, write: _Write) -> None:
        is_done, failure = False, None
        try:
            is_done = (lane.priority is Priority.ONE_OFF or self._is_leader()) and write.send()
        except Exception as error:
            failure = error
        with self._changed:
            _, sent = self._pools[lane.priority].in_flight.pop(write)
            lane.in_flight.remove(write.key.name)
            # A webhook that fails open lets each write through, but only after its time-out.
            lane.was_slow = self._clock() - sent >= SLOW_SECONDS
            action = self._actions.get(write.action)
            lane.width = action.width if action and not (failure or lane.was_slow) else 1
            if failure:
                self._retry(lane, write, failure)
            else:
                lane.back_off = _BackOff()
                self._results[write.action, "done"] += is_done

    def _retry(self, lane: _Lane, write: _Write, error: Exception) -> None:
        is_one_off, now, asked = lane.priority is Priority.ONE_OFF, self._clock(), delay_asked_by(error)
        status, message = (error.status, error.message) if isinstance(error, ApiError) else (0, "")
        is_throttled = status == HTTPStatus.TOO_MANY_REQUESTS
        # Overload, a time-out or a broken webhook is the whole lane's. Any other refusal is the object's.
        is_refusal = isinstance(error, ApiError) and error.is_refusal
        is_refusal |= is_webhook_denial(error) and not is_throttled
        back_off = write.back_off if is_refusal else lane.back_off
        is_tenants = is_webhook_denial(error) or "failed calling webhook" in message
        is_tenants |= is_refusal and status not in (HTTPStatus.CONFLICT, HTTPStatus.UNAUTHORIZED)
        is_hopeless = status == HTTPStatus.UNPROCESSABLE_ENTITY and "`immutable` is set" in message
        longest = lane.priority.longest_delay if is_tenants else LONGEST_DELAY
        back_off.fail(now, longest if is_hopeless else asked, longest)
        # The API server throttles a client in all namespaces at once. But a tenant's webhook may answer 429
        # too, and so may a namespace's limit on Events, and those must not stop anybody else.
        if is_throttled and not (is_one_off or is_tenants):
            self._pause(lane.priority, now + asked)
        self._results[write.action, "failed"] += 1
        write.attempts += not is_throttled
        is_dropped = is_one_off and (is_refusal or write.attempts >= ONE_OFF_ATTEMPTS)
        if not is_dropped:
            lane.waiting[write.key.name] = write
        about = write.key.namespace if is_one_off else str(write.key)
        log.warning(
            "a write was refused, and is dropped" if is_dropped else "a write was refused; retrying",
            extra={"fields": {"action": write.action, "object": about, "error": str(error)}},
            exc_info=None if isinstance(error, ClusterError) else error,
        )
        is_lasting = is_hopeless or (is_tenants and back_off.failures >= _REFUSALS_TO_REPORT)
        if is_lasting and not (is_one_off or write.is_reported):
            write.is_reported = True
            self.report_refusal(self._actions[write.action].resource, write.key, message)

    def _pause(self, priority: Priority, until: float) -> None:
        """Holds back the writes of this priority, and those of any lower one."""
        for pool in dropwhile(lambda each: each.priority is not priority, self._pools.values()):
            pool.paused_until = max(pool.paused_until, until)


def delay_asked_by(error: Exception) -> float:
    """Returns the seconds that the API server wants us to wait after an error. A bare 429 counts as one."""
    if not isinstance(error, ApiError):
        return 0
    return error.retry_after or (1 if error.status == HTTPStatus.TOO_MANY_REQUESTS else 0)
