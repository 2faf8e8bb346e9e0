"""Tells from its jobs' failures which of a cluster's JVMs have run out of memory, and which still do."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from webhook.engines.flink import ENGINE
from webhook.evidence.flink.api import FlinkJob, JobFailure, RestApi, TaskManagerDetails
from webhook.formats.sizes import work_of
from webhook.jvm.errors import error_in
from webhook.jvm.model import Fault

RECENT_SECONDS = 60  # A job that has run for this long since its last error is healthy.
REPEAT_SECONDS = 600  # Errors that are this close together show that a restart does not help.

_LONGEST_INTERVAL = 3600  # A strategy that forgets failures is taken to do so within this many seconds.
_MOST_JOBS = 16
_MOST_FAILURES = 16  # This is as many as Flink keeps by default.
_MOST_CONCURRENT = 32
_TRACE_END = 16 * 1024  # Of a longer trace, only this much of its start and of its end is read.


class JobError(NamedTuple):
    """An OutOfMemoryError that has failed a job."""

    task_manager: str  # its id, or nothing for the JobManager
    host: str
    fault: Fault
    at: int  # in Unix seconds
    rank: int  # how many failures of the job have come since


class JobHistory(NamedTuple):
    job: FlinkJob
    failed_at: list[int]  # in Unix seconds
    errors: list[JobError]  # the newest first

    def failing_on(self, now: int) -> list[JobError]:
        """Returns the errors that the job has not got over. One alone may be bad luck, once it runs again."""
        is_down = self.job.state == "RESTARTING"
        recent = [
            each for each in self.errors if now - each.at <= RECENT_SECONDS or (is_down and not each.rank)
        ]
        if self.job.has_ended or not recent:
            return []
        newest = recent[0]
        is_repeat = any(
            each.task_manager == newest.task_manager or newest.at - each.at <= REPEAT_SECONDS
            for each in self.errors
            if each.rank > newest.rank
        )
        return recent if is_repeat else []


def histories(api: RestApi, jobs: Sequence[FlinkJob]) -> list[JobHistory]:
    """Returns the histories of the jobs that have changed last, as one that keeps failing does."""
    found = []
    for job in sorted(jobs, key=lambda each: -each.changed)[:_MOST_JOBS]:
        failures = api.failures(job)
        ranked = enumerate(failures[:_MOST_FAILURES])
        found.append(
            JobHistory(
                job,
                [each.timestamp // 1000 for each in failures],
                [each for at, one in ranked for each in _errors(one, at)],
            )
        )
    return found


def work_in(api: RestApi, running: Sequence[FlinkJob]) -> int:
    """Returns how much of the jobs that have run longest one slot may have."""
    jobs = sorted(running, key=lambda each: each.changed)[:_MOST_JOBS]
    return work_of(each for job in jobs for each in api.parallelisms(job))


def _errors(failure: JobFailure, rank: int) -> Iterator[JobError]:
    for each in (failure, *islice(failure.concurrent_exceptions, _MOST_CONCURRENT)):
        trace, host = each.stacktrace, each.endpoint or each.location or ""
        if len(trace) > 2 * _TRACE_END:
            trace = f"{trace[:_TRACE_END]}\n{trace[-_TRACE_END:]}"
        is_own = not (each.task_name or each.task_manager_id or host)
        is_relayed = ENGINE.relays_errors("flink-jobmanager" if is_own else "flink-taskmanager", trace)
        error = error_in(trace, may_be_anothers=is_relayed, is_trace=True)
        # A pod's last words, which the JobManager quotes, may come in an entry that names no task.
        if error and error.fault and (each.task_manager_id or host or (is_own and not is_relayed)):
            yield JobError(each.task_manager_id or host, host, error.fault, each.timestamp // 1000, rank)


def obstacle(
    api: RestApi,
    details: TaskManagerDetails,
    jobs: Sequence[FlinkJob],
    failing: Sequence[JobHistory],
    now: int,
) -> str:
    """Says what harm evicting a TaskManager could do. Unless its slots are known, it has every job."""
    slots, by_id = details.allocated_slots, {each.job.jid: each for each in failing}
    own = None if slots is None else {each.job_id for each in slots}
    # A batch job also keeps its results on a TaskManager that runs none of its tasks.
    for job in (each for each in jobs if own is None or each.jid in own or each.job_type == "BATCH"):
        if job.has_ended:
            continue
        if job.jid not in by_id:
            return f"it also serves job {job.jid}, which is healthy"
        (most, is_for_life), times = api.most_restarts(job), by_id[job.jid].failed_at
        recent = sum(now - each <= _LONGEST_INTERVAL for each in times)
        if (max(len(times), api.restarts(job)) if is_for_life else recent) >= most:
            return f"job {job.jid} has no restart left, and would fail"
    return ""
