"""Starts the server: it checks the settings in the parent process, and then forks the workers."""

import atexit
import logging
import os
import shutil
import tempfile
from pathlib import Path

from webhook import __version__
from webhook.process.logs import configure_logging
from webhook.process.settings import listen
from webhook.server.app import App
from webhook.server.counters import Counters
from webhook.server.metrics import Metrics
from webhook.server.runtime import Runtime
from webhook.server.settings import ServerSettings
from webhook.server.worker import WebhookServer

log = logging.getLogger(__name__)


def serve(settings: ServerSettings) -> None:
    """Serves until SIGTERM or SIGINT."""
    configure_logging(settings.log_level)
    runtime = Runtime(settings, _scratch_directory())
    # After SIGHUP, gunicorn runs the new workers beside the old ones for a while.
    counters = [Counters() for _ in range(2 * settings.workers)]

    def make_app(slot: int) -> App:
        runtime.start()
        return App(runtime, Metrics(runtime.metrics, counters, slot))

    listener = listen(settings.host, settings.port)
    host, port = listener.getsockname()[:2]
    log.info("serving", extra={"fields": {"host": host, "port": port, "version": __version__}})
    WebhookServer(
        make_app,
        runtime.certificate.identity.context,
        listener=listener.detach(),
        workers=settings.workers,
        graceful_timeout=int(settings.shutdown_delay) + 5,
    ).run()


def _scratch_directory() -> Path:
    """Returns a temporary folder that goes when the parent process ends."""
    path, owner = tempfile.mkdtemp(prefix="podshaper-"), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # Workers inherit this hook.
            shutil.rmtree(path, ignore_errors=True)

    return Path(path)
