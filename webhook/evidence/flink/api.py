"""The parts of a JobManager's REST API that podshaper asks. Its times are in Unix milliseconds."""

import re
from contextlib import suppress
from typing import Annotated, TypeVar
from urllib.parse import quote

import msgspec
from msgspec import Meta, Struct, field

from webhook.budget import POLL_ITEMS
from webhook.engines.flink.memory import parse_size
from webhook.evidence import EvidenceRefused, NotFoundThere
from webhook.evidence.pods import PodPoll
from webhook.formats.history import JvmSizes
from webhook.kube.pod import View
from webhook.kube.quantity import ceil_mib

T = TypeVar("T")

Count = Annotated[int, Meta(ge=-1, le=1 << 50)]
Id = Annotated[str, Meta(max_length=300)]
_Items = Meta(max_length=POLL_ITEMS)

UNLIMITED = 1 << 30

_DESCRIBED_RESTARTS = re.compile(r"#([0-9]{1,10}) restart attempts|maximum of ([0-9]{1,10}) failures")
_RESTART_LIMITS = {  # by each name of a strategy: the key of its limit, and the default
    **dict.fromkeys(("none", "off", "disable"), ("", 0)),
    **dict.fromkeys(("fixed-delay", "fixeddelay"), ("fixed-delay.attempts", 1)),
    **dict.fromkeys(("failure-rate", "failurerate"), ("failure-rate.max-failures-per-interval", 1)),
}
_OTHER_LIMIT = "exponential-delay.attempts-before-reset-backoff", UNLIMITED


class FlinkJob(View, frozen=True):
    jid: Annotated[str, Meta(pattern="^[0-9a-zA-Z]{1,64}$")]
    state: Annotated[str, Meta(max_length=32)] = ""
    job_type: Id = ""
    changed: Count = field(default=0, name="last-modification")

    @property
    def has_ended(self) -> bool:
        return self.state in ("FAILING", "FAILED", "CANCELLING", "CANCELED", "FINISHED", "SUSPENDED")


class JobFailure(View, frozen=True):
    """An entry of a job's exception history. One that names no task is the JobManager's own."""

    stacktrace: str = ""
    timestamp: Count = 0
    task_name: str | None = None
    task_manager_id: Id | None = None
    endpoint: Id | None = None
    location: Id | None = None  # Before Flink 1.19, this stands in place of `endpoint`.
    concurrent_exceptions: Annotated[tuple["JobFailure", ...], _Items] = ()


class _Memory(View, frozen=True):
    framework_heap: Count = 0
    task_heap: Count = 0
    framework_off_heap: Count = 0
    task_off_heap: Count = 0
    network_memory: Count = 0
    jvm_metaspace: Count = 0


class _Slot(View, frozen=True):
    job_id: Id = ""


class TaskManagerDetails(View, frozen=True):
    slots_number: Annotated[int, Meta(ge=0, le=1 << 20)] = 0
    memory_configuration: _Memory = _Memory()
    allocated_slots: Annotated[tuple[_Slot, ...], _Items] | None = None

    @property
    def sizes(self) -> JvmSizes:
        has = self.memory_configuration
        direct = has.framework_off_heap + has.task_off_heap + has.network_memory
        return JvmSizes(
            *(
                max(0, ceil_mib(each))
                for each in (has.framework_heap + has.task_heap, direct, has.jvm_metaspace)
            )
        )


class _Overview(View, frozen=True):
    jobs: Annotated[tuple[FlinkJob, ...], _Items]


class _Vertex(View, frozen=True):
    parallelism: Count = 0  # A batch job's is -1 until it is decided.


class _Job(View, frozen=True):
    vertices: Annotated[tuple[_Vertex, ...], _Items] = ()


class _History(View, frozen=True):
    entries: Annotated[tuple[JobFailure, ...], _Items] = ()


class _Exceptions(View, frozen=True):
    exception_history: _History = _History()


class _Execution(Struct, frozen=True, rename="kebab"):
    restart_strategy: Annotated[str, Meta(max_length=1000)] = ""


class _JobConfig(Struct, frozen=True, rename="kebab"):
    execution_config: _Execution = _Execution()


class _Value(View, frozen=True):
    id: str = ""  # A metric has this, and a setting has a `key`.
    key: str = ""
    value: str = ""


class _TaskManagers(View, frozen=True):
    taskmanagers: Annotated[tuple[_Value, ...], _Items] = ()


_OVERVIEW = msgspec.json.Decoder(_Overview)
_JOB = msgspec.json.Decoder(_Job)
_EXCEPTIONS = msgspec.json.Decoder(_Exceptions)
_JOB_CONFIG = msgspec.json.Decoder(_JobConfig)
_DETAILS = msgspec.json.Decoder(TaskManagerDetails)
_TASK_MANAGERS = msgspec.json.Decoder(_TaskManagers)
_VALUES = msgspec.json.Decoder(Annotated[tuple[_Value, ...], _Items])


class RestApi:
    """The requests of one poll. Flink refuses those about what has just come or gone, which is no failure."""

    def __init__(self, poll: PodPoll) -> None:
        self._poll = poll

    def jobs(self) -> tuple[FlinkJob, ...]:
        return self._poll.get("/jobs/overview", _OVERVIEW).jobs

    def parallelisms(self, job: FlinkJob) -> list[int]:
        return [each.parallelism for each in (self._get(f"/jobs/{job.jid}", _JOB) or _Job()).vertices]

    def failures(self, job: FlinkJob) -> tuple[JobFailure, ...]:
        """Returns a job's last failures, the newest first."""
        return (
            self._get(f"/jobs/{job.jid}/exceptions", _EXCEPTIONS) or _Exceptions()
        ).exception_history.entries

    def restarts(self, job: FlinkJob) -> float:
        return self._metrics(f"/jobs/{job.jid}", "numRestarts").get("numRestarts", 0)

    def most_restarts(self, job: FlinkJob) -> tuple[int, bool]:
        """Returns how many failures are allowed to a job that has restarted, and whether that is for life."""
        config = self._get(f"/jobs/{job.jid}/config", _JOB_CONFIG, NotFoundThere) or _JobConfig()
        described = config.execution_config.restart_strategy
        if found := _DESCRIBED_RESTARTS.search(described):
            return int(found[1] or found[2]), bool(found[1])
        if "deactivated" in described:
            return 0, True
        settings = self._settings()
        strategy = settings.get("restart-strategy.type") or settings.get("restart-strategy", "")
        key, default = _RESTART_LIMITS.get(
            "" if "exponential" in described else strategy.lower(), _OTHER_LIMIT
        )
        return _number(settings.get(f"restart-strategy.{key}", ""), default), key.startswith("fixed")

    def job_manager_sizes(self) -> JvmSizes:
        settings, keys = self._settings(), ("heap.size", "jvm-metaspace.size")
        heap, metaspace = (parse_size(settings.get(f"jobmanager.memory.{each}", "")[:32]) for each in keys)
        return JvmSizes(*(min(ceil_mib(each or 0), UNLIMITED) for each in (heap, 0, metaspace)))

    def task_managers(self) -> list[str]:
        found = self._get("/taskmanagers", _TASK_MANAGERS) or _TaskManagers()
        return [each.id[:300] for each in found.taskmanagers]

    def details(self, task_manager: str) -> TaskManagerDetails:
        return self._get(_route_of(task_manager), _DETAILS) or TaskManagerDetails()

    def metrics(self, task_manager: str, *names: str) -> dict[str, float]:
        """Returns those of these metrics that the JobManager has. At the first request it has none."""
        return self._metrics(_route_of(task_manager), *names)

    def _metrics(self, route: str, *names: str) -> dict[str, float]:
        found = self._get(f"{route}/metrics?get={','.join(names)}", _VALUES) or ()
        return {each.id: size for each in found if (size := _number(each.value, -1)) >= 0}

    def _settings(self) -> dict[str, str]:
        return {
            each.key: each.value for each in self._get("/jobmanager/config", _VALUES, NotFoundThere) or ()
        }

    def _get(
        self, route: str, decoder: msgspec.json.Decoder[T], allowed: type[Exception] = EvidenceRefused
    ) -> T | None:
        with suppress(allowed):
            return self._poll.get(route, decoder)
        return None


def _route_of(task_manager: str) -> str:
    return f"/taskmanagers/{quote(task_manager, safe=':')}"


def _number(text: str, default: int) -> int:
    return int(text) if text.isascii() and text.isdigit() and len(text) < 19 else default
