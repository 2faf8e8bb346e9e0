"""Gives each tenant's reads a turn, so that one which hangs holds up no other's.

A read of a process's memory waits for whatever backs that page, which may be a file system of the tenant's.
"""

import logging
import threading
from collections import deque
from collections.abc import Callable, Hashable, Mapping

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 0.1

Job = Callable[[], None]


class Turns:
    """Runs jobs one after another, and goes on with a further thread while one takes long."""

    def __init__(self) -> None:
        self.busy: set[Hashable] = set()  # the owners of the jobs that have not ended

    def run(self, jobs: Mapping[Hashable, Job]) -> None:
        """Returns once every job has begun. An owner whose last job has not ended gets none."""
        line = deque(each for each in jobs.items() if each[0] not in self.busy)
        self.busy.update(owner for owner, _ in line)
        while line:
            thread = threading.Thread(target=self._work, args=(line,), name="turn", daemon=True)
            thread.start()
            left = -1
            while thread.is_alive() and left != (left := len(line)):
                thread.join(PATIENCE_SECONDS)

    def _work(self, line: deque[tuple[Hashable, Job]]) -> None:
        while True:
            try:
                owner, job = line.popleft()
            except IndexError:
                return
            try:
                job()
            except Exception as error:  # Its message could quote what a tenant has written.
                log.error("cannot read a process", extra={"fields": {"error": type(error).__name__}})
            finally:
                self.busy.discard(owner)
