"""Steady pod creation, to show that something done meanwhile costs no pod."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from testbed.api import Json
from testbed.install import Install
from testbed.pods import captured_pod
from testbed.waiting import eventually
from webhook.formats import contract

_PAUSE_SECONDS = 0.05
_LONGEST_SECONDS = 180


@dataclass
class Traffic:
    shaped: list[Json] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)  # pods that were refused or left unshaped

    def wait_for_more(self, count: int = 5) -> None:
        goal = len(self.shaped) + count
        eventually(lambda: self.faults or len(self.shaped) >= goal, f"{count} more pods")


@contextmanager
def steady_pods(install: Install, *, reconnect: bool = False) -> Iterator[Traffic]:
    """Pods are created before, during and after the block. With `reconnect`, each costs a TLS handshake."""
    traffic, done = Traffic(), threading.Event()
    deadline = time.monotonic() + _LONGEST_SECONDS

    def create() -> None:
        while not done.wait(_PAUSE_SECONDS) and time.monotonic() < deadline:
            try:
                if reconnect:
                    install.balancer.drop_connections()
                pod = install.api.create_pod(install.opted_in, captured_pod())
            except Exception as error:
                traffic.faults.append(str(error))
                continue
            if is_shaped(pod):
                traffic.shaped.append(pod)
            else:
                traffic.faults.append(f"{pod['metadata']['name']} was not shaped")

    thread = threading.Thread(target=create, daemon=True)
    thread.start()
    try:
        traffic.wait_for_more()
        yield traffic
        traffic.wait_for_more()
    finally:
        done.set()
        thread.join()


def is_shaped(pod: Json) -> bool:
    return contract.RULES in pod["metadata"].get("annotations", {})
