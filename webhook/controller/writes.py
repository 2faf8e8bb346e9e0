"""Writes to tenants' namespaces wait in this queue, so that a slow namespace delays only itself.

A tenant's own admission webhook can make a write hang until the API server gives up. So each action has a
lane in each namespace, which has one write in flight and backs off by itself. PodGroups that fail thus hold
up no release. An object that is refused backs off alone, and the rest of its lane goes on. An action whose
order does not matter may ask for a wider lane, which it gets only while its writes are prompt.

A write that hangs keeps its worker. There are therefore many workers, and the lanes that are known to be
slow may take only half of them.
"""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from http import HTTPStatus
from itertools import count

from prometheus_client.core import CounterMetricFamily, Metric

from webhook.cluster import ApiError, ClusterError
from webhook.cluster.pods import is_webhook_denial
from webhook.kube.paths import Key
from webhook.process.supervisor import Supervisor

log = logging.getLogger(__name__)

Send = Callable[[], bool]
"""This makes one write. It returns False if there was nothing left to do, and raises if it failed."""

WORKERS = 64
SLOW_SECONDS = 2.0
MOST_ONE_OFFS = 5000
MOST_ONE_OFFS_A_NAMESPACE = 1000
ONE_OFF_ATTEMPTS = 3
LONGEST_DELAY = 10.0

_FIRST_DELAY = 0.25
_POLL_SECONDS = 0.1  # One idle worker is woken this often, to look for a back-off that has run out.


class _Share(Enum):
    """Lanes compete for workers within a share, whose value is how many they may have together."""

    PROMPT = WORKERS
    SLOW = WORKERS // 2  # The last write failed, or took `SLOW_SECONDS`.
    ONE_OFF = WORKERS // 4


@dataclass
class _BackOff:
    failures: int = 0
    until: float = float("-inf")

    def fail(self, now: float, at_least: float = 0) -> None:
        self.until = now + max(at_least, min(_FIRST_DELAY * (1 << min(self.failures, 16)), LONGEST_DELAY))
        self.failures += 1


@dataclass
class _Write:
    action: str
    key: Key
    send: Send
    attempts: int = 0
    back_off: _BackOff = field(default_factory=_BackOff)


@dataclass
class _Lane:
    """A lane holds the writes of one action in one namespace, each under its object's name."""

    is_one_off: bool = False
    waiting: dict[str, _Write] = field(default_factory=dict)
    in_flight: dict[str, _Write] = field(default_factory=dict)
    width: int = 1  # how many writes may be in flight now
    back_off: _BackOff = field(default_factory=_BackOff)
    was_slow: bool = False

    @property
    def share(self) -> _Share:
        if self.was_slow or self.back_off.failures:
            return _Share.SLOW
        return _Share.ONE_OFF if self.is_one_off else _Share.PROMPT

    def next_due(self, now: float) -> _Write | None:
        return next((each for each in self.waiting.values() if now >= each.back_off.until), None)


class WriteQueue:
    """This queue takes the duties' writes, and its worker threads send them."""

    def __init__(self, clock: Callable[[], float], is_leader: Callable[[], bool]) -> None:
        self._clock = clock
        self._is_leader = is_leader
        self._lanes: dict[tuple[str, str], _Lane] = {}  # by action and namespace, in the order of their turns
        self._changed = threading.Condition()
        self._paused_until = float("-inf")  # The API server has asked us to send nothing before this.
        self._actions: dict[str, int] = {}  # the width of each one's lanes
        self._results: Counter[tuple[str, str]] = Counter()
        self._serials = count()

    def start(self, supervisor: Supervisor) -> None:
        for number in range(WORKERS):
            supervisor.run(f"writes-{number}", self._work)
        supervisor.repeat("writes-timer", self._wake_one, _POLL_SECONDS)

    def declare(self, action: str, width: int = 1) -> None:
        """Gives an action its series in the metrics, and says how many writes a prompt lane may have out."""
        self._actions[action] = width

    def want(self, action: str, writes: Mapping[Key, Send]) -> None:
        """Says which writes of this action are wanted now, in order. Those wanted earlier are withdrawn.

        Each is tried until it succeeds or is withdrawn, and only while this replica leads.
        """
        with self._changed:
            for lane in (lane for key, lane in self._lanes.items() if key[0] == action):
                lane.waiting = {name: each for name, each in lane.waiting.items() if each.key in writes}
            for key, send in writes.items():
                lane = self._lanes.setdefault((action, key.namespace), _Lane())
                if key.name not in lane.in_flight:
                    lane.waiting.setdefault(key.name, _Write(action, key, send)).send = send
            self._wake_one()

    def send_once(self, action: str, namespace: str, send: Send) -> None:
        """Adds a write that nothing depends on. It is dropped if too many wait, or if it keeps failing."""
        with self._changed:
            lane = self._lanes.setdefault((action, namespace), _Lane(is_one_off=True))
            waiting = sum(len(each.waiting) for each in self._lanes.values() if each.is_one_off)
            if waiting < MOST_ONE_OFFS and len(lane.waiting) < MOST_ONE_OFFS_A_NAMESPACE:
                key = Key(namespace, str(next(self._serials)))
                lane.waiting[key.name] = _Write(action, key, send)
                self._changed.notify()

    def send_next(self) -> bool:
        """Sends one write whose turn has come, and says whether there was one."""
        with self._changed:
            write = self._take()
        if write:
            self._send(write)
        return write is not None

    def metrics(self) -> Iterator[Metric]:
        text = "Gates released, tiers opened, pods repaired, sizes stored, and PodGroups created and deleted."
        writes = CounterMetricFamily("podshaper_controller_batch_writes", text, labels=["action", "result"])
        for labels in ((action, result) for action in self._actions for result in ("done", "failed")):
            writes.add_metric(labels, self._results[labels])
        yield writes

    def _wake_one(self) -> None:
        with self._changed:
            if self._lanes:
                self._changed.notify()

    def _work(self) -> None:
        while True:
            with self._changed:
                while not (write := self._take()):
                    self._changed.wait()
                self._changed.notify()  # There may be a write for the next worker too.
            self._send(write)

    def _take(self) -> _Write | None:
        """Takes the next write of the next lane that may send one, and forgets idle lanes."""
        now, lanes = self._clock(), self._lanes
        if now < self._paused_until:
            return None
        busy = Counter(lane.share for lane in lanes.values() for _ in lane.in_flight)
        for key, lane in list(lanes.items()):
            if len(lane.in_flight) >= lane.width or now < lane.back_off.until:
                continue
            if not (lane.waiting or lane.in_flight):
                del lanes[key]
            elif busy[lane.share] < lane.share.value and (write := lane.next_due(now)):
                lane.in_flight[write.key.name] = lane.waiting.pop(write.key.name)
                lanes[key] = lanes.pop(key)
                return write
        return None

    def _send(self, write: _Write) -> None:
        with self._changed:
            lane = self._lanes[write.action, write.key.namespace]
        is_done, failure, started = False, None, self._clock()
        try:
            is_done = (lane.is_one_off or self._is_leader()) and write.send()
        except Exception as error:
            failure = error
        with self._changed:
            del lane.in_flight[write.key.name]
            # A webhook that fails open lets each write through, but only after its time-out.
            lane.was_slow = self._clock() - started >= SLOW_SECONDS
            lane.width = 1 if failure or lane.was_slow else self._actions.get(write.action, 1)
            if failure:
                self._retry(lane, write, failure)
            else:
                lane.back_off = _BackOff()
                self._results[write.action, "done"] += is_done

    def _retry(self, lane: _Lane, write: _Write, error: Exception) -> None:
        # Overload, a time-out or a broken webhook is the whole lane's. Any other refusal is the object's.
        is_throttled = isinstance(error, ApiError) and error.status == HTTPStatus.TOO_MANY_REQUESTS
        is_refusal = isinstance(error, ApiError) and error.is_refusal
        is_refusal |= is_webhook_denial(error) and not is_throttled
        now = self._clock()
        (write.back_off if is_refusal else lane.back_off).fail(now, delay_asked_by(error))
        # The API server throttles a client in all namespaces at once. But a tenant's webhook may answer 429
        # too, and so may a namespace's limit on Events, and those must not stop anybody else.
        if is_throttled and not lane.is_one_off and not is_webhook_denial(error):
            self._paused_until = max(self._paused_until, now + delay_asked_by(error))
        self._results[write.action, "failed"] += 1
        write.attempts += not is_throttled
        is_dropped = lane.is_one_off and (is_refusal or write.attempts >= ONE_OFF_ATTEMPTS)
        if not is_dropped:
            lane.waiting[write.key.name] = write
        about = write.key.namespace if lane.is_one_off else str(write.key)
        log.warning(
            "a write was refused, and is dropped" if is_dropped else "a write was refused; retrying",
            extra={"fields": {"action": write.action, "object": about, "error": str(error)}},
            exc_info=None if isinstance(error, ClusterError) else error,
        )


def delay_asked_by(error: Exception) -> float:
    """Returns the seconds that the API server wants us to wait after an error. A bare 429 counts as one."""
    if not isinstance(error, ApiError):
        return 0
    return error.retry_after or (1 if error.status == HTTPStatus.TOO_MANY_REQUESTS else 0)
