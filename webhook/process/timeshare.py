"""Holds the work that each tenant sets off to a share of the process's time.

A budget bounds one piece of work, but a tenant can ask again and again, and all threads share one lock.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

SHARE = 0.05


class TimeShare:
    """Accounts of processor time, by namespace. One is kept only until its debt has run off."""

    def __init__(self, burst: float, clock: Callable[[], float] = time.monotonic) -> None:
        """A namespace that has been quiet may take `burst` seconds of processor time at once."""
        self._credit = burst / SHARE
        self._clock = clock
        self._lock = threading.Lock()
        self._paid_off_at: dict[str, float] = {}

    def allows(self, namespace: str) -> bool:
        return self._paid_off_at.get(namespace, 0) <= self._clock() + self._credit

    @contextmanager
    def charging(self, namespace: str) -> Iterator[None]:
        """Charges a namespace for the processor time that this thread takes meanwhile."""
        started = time.thread_time()
        try:
            yield
        finally:
            with self._lock:
                now, debt = self._clock(), (time.thread_time() - started) / SHARE
                accounts = {name: at for name, at in self._paid_off_at.items() if at > now}
                self._paid_off_at = accounts | {namespace: accounts.get(namespace, now) + debt}
