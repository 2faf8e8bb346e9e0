"""Starts every background thread of either process, so that the death of one cannot go unseen.

A process whose thread has died would go on with a policy, a certificate or facts that never change again.
It fails `/healthz` instead, and the kubelet restarts it.
"""

import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

from webhook.cluster.watch import Watch


class Supervisor:
    """Starts threads that are meant to run for as long as the process does."""

    def __init__(self) -> None:
        self._threads: list[threading.Thread] = []

    def start(self, thread: threading.Thread) -> None:
        thread.start()
        self._threads.append(thread)

    def run(self, name: str, loop: Callable[[], object]) -> None:
        """Runs `loop`, which should never return, on a thread of its own."""
        self.start(threading.Thread(target=loop, name=name, daemon=True))

    def repeat(self, name: str, step: Callable[[], object], seconds: float) -> None:
        """Calls `step` again and again on a thread of its own, with a pause before each call."""

        def loop() -> None:
            while True:
                time.sleep(seconds)
                step()

        self.run(name, loop)

    def follow(self, watches: Iterable[Watch[Any]]) -> None:
        self._threads += [watch.start() for watch in watches]

    def failures(self) -> list[str]:
        """Returns a line for each thread that has ended."""
        return [f"the thread {each.name} has died" for each in self._threads if not each.is_alive()]
