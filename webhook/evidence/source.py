"""What the controller asks of a source of figures."""

import ssl
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import ClassVar, Generic, NamedTuple, TypeVar

from webhook.evidence import PrometheusSettings
from webhook.evidence.ledger import Ledger
from webhook.evidence.sightings import Sightings
from webhook.formats import contract
from webhook.formats.history import NO_SIZES, JvmSizes
from webhook.jvm.model import Fault
from webhook.kube.facts import Facts
from webhook.kube.live import LivePod
from webhook.kube.paths import Key

Subject = TypeVar("Subject", bound=Hashable)

LONGEST_BACK_OFF = 600


class Agents(NamedTuple):
    """What it takes to collect from the node agents."""

    namespace: str
    tls: ssl.SSLContext  # It shows this replica's certificate.
    sightings: Sightings
    troubles: dict[str, str]  # what was wrong at each node's last poll, if anything was

    def is_agent(self, pod: LivePod) -> bool:
        labels = pod.metadata.labels or {}
        return pod.metadata.namespace == self.namespace and contract.AGENT_LABELS.items() <= labels.items()


class ErrorReport(NamedTuple):
    """An OutOfMemoryError that a pod may have outlived, as its engine tells of it."""

    key: Key
    born: int
    container: str
    fault: Fault
    at: int  # in Unix seconds
    sizes: JvmSizes = NO_SIZES  # those that its engine gave it


class Failing(NamedTuple):
    """A running container's job fails again and again for want of memory in it."""

    container: str
    obstacle: str  # why evicting its pod could do harm, if so


class Faults(NamedTuple):
    """Where a source takes the errors that no status shows."""

    is_followed: Callable[[Key], bool] = lambda _: False  # A pod's OOM history is kept.
    report: Callable[[ErrorReport], object] = lambda _: None  # This may ask the API server.
    note_failing: Callable[[Key, Failing | None], object] = lambda *_: None  # That holds for a few seconds.


class SourceContext(NamedTuple):
    """All that a source is given. The functions return the state of the moment."""

    ledger: Ledger
    facts: Callable[[], Facts]
    now: Callable[[], int]  # in Unix seconds
    monotonic: Callable[[], float]
    prometheus: PrometheusSettings | None
    agents: Agents | None = None
    faults: Faults = Faults()


class Source(ABC, Generic[Subject]):
    """Turns something outside the controller into figures in the ledger.

    It says what there is to poll, and polls one thing. The poller schedules, backs off, shares the time among
    namespaces, logs and counts.
    """

    name: ClassVar[str]  # in its metric, `podshaper_controller_NAME_reads_total`
    failure: ClassVar[str] = "cannot read figures; sizes stay as they are"  # for the log
    is_one_server: ClassVar[bool] = False  # It is polled by one thread, and an outage pauses all polls.
    polls_at_once: ClassVar[int] = 8  # if it is not one server

    def __init__(self, context: SourceContext) -> None:
        self.context = context

    def subject_of(self, pod: LivePod) -> Subject | None:
        """Returns what to keep of an unfinished pod that can be polled, as its address. It does no I/O."""
        return None

    def targets(self, pods: Mapping[Key, Subject]) -> Iterable[tuple[str, Subject]]:
        """Yields what is worth polling now, each with its namespace. `pods` has those that have a subject."""
        measured = self.context.ledger.namespaces
        return ((key.namespace, each) for key, each in pods.items() if key.namespace in measured)

    @abstractmethod
    def poll(self, namespace: str, subject: Subject) -> float:
        """Adds figures to the ledger, and returns the seconds until the next poll, or raises."""

    def longest_back_off(self, subject: Subject) -> float:
        return LONGEST_BACK_OFF

    def fields_of(self, namespace: str, subject: Subject) -> dict[str, str]:
        """Returns the log's fields for a failed poll."""
        return {"namespace": namespace, "source": self.name}
