"""Says what a duty is, and runs each on its own thread, so a slow or failing one holds up no other."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, TypeVar

from prometheus_client.core import Metric

from webhook.cluster import ClusterError
from webhook.cluster.digest import DigestEditor
from webhook.cluster.install import Install
from webhook.controller.events import Events
from webhook.controller.records import ClusterRecords, Listener
from webhook.controller.writes import WriteQueue, delay_asked_by
from webhook.evidence import PrometheusSettings
from webhook.formats.digest import EMPTY, Digest
from webhook.kube.facts import Facts
from webhook.policy import Policy
from webhook.process.metrics import counters
from webhook.process.supervisor import Supervisor

log = logging.getLogger(__name__)

T = TypeVar("T")

_PAUSE_SECONDS = 0.05  # Passes are at least this far apart, so that a storm of changes is handled in batches.
_LONGEST_RETRY_SECONDS = 5


class Clock:
    """The duties' only source of time, so that a test can move it by hand."""

    def monotonic(self) -> float:
        """Returns seconds from an arbitrary start, for timing intervals within this process."""
        return time.monotonic()

    def now(self) -> int:
        """Returns Unix seconds, for times that are stored or compared with the cluster's."""
        return int(time.time())


@dataclass(frozen=True, kw_only=True)
class DutyContext:
    """All that a duty is given. The functions return the state of the moment."""

    install: Install
    identity: str  # this replica's name in the Lease
    clock: Clock
    records: ClusterRecords
    writes: WriteQueue
    events: Events
    digest: DigestEditor
    policy: Callable[[], Policy]
    facts: Callable[[], Facts]
    is_leader: Callable[[], bool]
    watched_digest: Callable[[], Digest] = lambda: EMPTY  # the last good one, even if it is deleted now
    may_patch_pods: bool = True
    may_create_groups: bool = True
    prometheus: PrometheusSettings | None = None
    agent_namespace: str | None = None

    def duty(self, kind: type[T]) -> T | None:
        """Returns another duty, if it runs, so that it can be asked for what it knows."""
        return next((each for each in self.records.listeners if isinstance(each, kind)), None)


class Duty(Listener, ABC):
    """One job of the controller.

    On every replica it hears of pods and nodes through the methods of `Listener`, so that a standby is
    ready to take over. Only on the leader is it asked to `reconcile`.
    """

    name: str
    interval: ClassVar[float]  # the seconds between two passes, unless it is woken sooner

    def __init__(self, context: DutyContext) -> None:
        self.context = context
        self.due = threading.Event()
        context.records.listeners.append(self)

    def wake(self) -> None:
        """Asks for a pass now. Any thread may call this."""
        self.due.set()

    @abstractmethod
    def reconcile(self) -> None:
        """Makes one pass. It may raise anything: the manager logs and counts that, and calls it again.

        A write to a tenant's namespace goes through `context.writes`, as that tenant can make it hang.
        """

    def stand_by(self) -> None:
        """Called in place of `reconcile` while another replica leads."""

    def metrics(self) -> Iterable[Metric]:
        """Returns the duty's own metrics. It is called on another thread, at each scrape."""
        return ()


class Manager:
    """Gives each duty a thread, and logs, counts and retries its errors."""

    def __init__(self, duties: Sequence[Duty]) -> None:
        self._duties = duties
        self._errors: Counter[str] = Counter()
        self._streaks: dict[str, tuple[int, str]] = {}  # how often in a row a duty has failed, and why

    def start(self, supervisor: Supervisor) -> None:
        for duty in self._duties:
            supervisor.run(f"duty-{duty.name}", partial(self._loop, duty))

    def wake_all(self) -> None:
        for duty in self._duties:
            duty.wake()

    def run_once(self, duty: Duty) -> float:
        """Makes one pass of a duty, and returns the seconds to back off for: zero if it went well."""
        try:
            duty.reconcile() if duty.context.is_leader() else duty.stand_by()
        except Exception as error:
            count, cause = self._streaks.get(duty.name, (0, ""))
            self._streaks[duty.name] = count + 1, str(error)
            self._errors[duty.name] += 1
            if not count or str(error) != cause:
                is_expected = isinstance(error, ClusterError)
                message = "a write failed; retrying" if is_expected else "a duty failed; retrying"
                fields = {"duty": duty.name, "error": str(error)}
                log.error(message, extra={"fields": fields}, exc_info=not is_expected)
            back_off: float = min(_PAUSE_SECONDS * (2 << min(count, 16)), _LONGEST_RETRY_SECONDS)
            return max(back_off, delay_asked_by(error))
        self._streaks.pop(duty.name, None)
        return 0

    def metrics(self) -> Iterator[Metric]:
        for duty in self._duties:
            yield from duty.metrics()
        errors = {duty.name: self._errors[duty.name] for duty in self._duties}
        yield counters("podshaper_controller_duty_errors", "Passes that failed.", "duty", errors)

    def _loop(self, duty: Duty) -> None:
        while True:
            duty.due.clear()
            back_off = self.run_once(duty)
            time.sleep(back_off or _PAUSE_SECONDS)
            if not back_off:
                duty.due.wait(duty.interval - _PAUSE_SECONDS)
