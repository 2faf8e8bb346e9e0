"""Runs the server under gunicorn, which forks the workers and replaces any that die or hang."""

import asyncio
import gc
import logging
import os
import resource
import socket
import ssl
import sys
from collections.abc import Callable
from time import monotonic
from typing import Any

import uvloop
from gunicorn.app.base import BaseApplication
from gunicorn.arbiter import Arbiter
from gunicorn.glogging import Logger
from gunicorn.workers.base import Worker

from webhook.https.listener import HttpListener, Limits
from webhook.server.app import App

_BEAT_SECONDS = 0.1
_LAST_REQUEST_SECONDS = 1
_SHARED_MEMORY = "/dev/shm"


class WebhookWorker(Worker):  # type: ignore[misc]
    """A worker that serves every connection from one event loop.

    After SIGTERM it goes on answering for a while. The API server's pooled connections stay with a replica
    after the Service has dropped it, and only `Connection: close` in a reply moves them without a failed
    call.
    """

    app: "WebhookServer"
    slot: int  # No other live worker has this number, and the one that replaces it gets the same.

    def run(self) -> None:
        # What exists by now lives for ever: keep the collector from walking it in the middle of a review.
        gc.freeze()
        # A thread that parses a policy hands the interpreter back to the event loop this soon.
        sys.setswitchinterval(0.001)
        uvloop.run(self._serve(self.wsgi))

    async def _serve(self, app: App) -> None:
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        limits = Limits(connections=min(Limits.connections, descriptors * 3 // 4))
        with socket.socket(fileno=os.dup(self.sockets[0].fileno())) as listening:
            listener = HttpListener(listening, self.app.tls, app, limits)
            await self._beat_while(lambda: self.alive)
            listener.is_draining, deadline = True, monotonic() + app.drain()
            await self._beat_while(lambda: monotonic() < deadline)
            listener.stop_accepting()
            await self._beat_while(
                lambda: listener.is_busy and monotonic() < deadline + _LAST_REQUEST_SECONDS
            )
            listener.stop()

    async def _beat_while(self, condition: Callable[[], bool]) -> None:
        """Shows gunicorn that the loop still turns. It also returns if gunicorn has gone."""
        while condition() and os.getppid() == self.ppid:
            self.notify()
            await asyncio.sleep(_BEAT_SECONDS)


class GunicornLogger(Logger):  # type: ignore[misc]
    """A logger that sends gunicorn's own messages through our handler."""

    def setup(self, cfg: object) -> None:
        self.loglevel = logging.WARNING
        self.error_log.setLevel(self.loglevel)
        self.error_log.propagate = True


class WebhookServer(BaseApplication):  # type: ignore[misc]
    """Gunicorn, configured in code."""

    def __init__(
        self, make_app: Callable[[int], App], tls: ssl.SSLContext, *, listener: int, **options: Any
    ) -> None:
        """`make_app` is given each worker's slot, in that worker. `listener` is a socket's descriptor."""
        self.tls = tls
        self._make_app = make_app
        self._next_slot = 0
        self._options = {
            "bind": f"fd://{listener}",
            "worker_class": WebhookWorker,
            "pre_fork": self._give_slot,
            # gunicorn makes a file for each new worker, and stops if it cannot, as in a full /tmp.
            "worker_tmp_dir": _SHARED_MEMORY if os.access(_SHARED_MEMORY, os.W_OK) else None,
            "control_socket_disable": True,
            "logger_class": GunicornLogger,
            "proc_name": "podshaper",
            **options,
        }
        super().__init__()

    def load_config(self) -> None:
        for name, value in self._options.items():
            self.cfg.set(name, value)

    def load(self) -> App:
        return self._make_app(self._next_slot)

    def _give_slot(self, arbiter: Arbiter, worker: WebhookWorker) -> None:
        taken = {each.slot for each in arbiter.WORKERS.values()}
        self._next_slot = worker.slot = min(set(range(len(taken) + 1)) - taken)
