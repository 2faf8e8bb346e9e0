"""Runs the agent's process: it samples the node's JVMs, and answers the controller alone.

The controller proves itself by a certificate, which it publishes in a ConfigMap that the agents mount. So an
agent needs neither a token nor a secret.
"""

import asyncio
import logging
import resource
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import uvloop

from webhook import __version__
from webhook.agent.node import NodeWatch
from webhook.formats import codec
from webhook.formats.agent import ROUTE, AgentRequest
from webhook.https.http import HttpRequest, HttpResponse, Refusal
from webhook.https.listener import HttpListener, Limit, Limits
from webhook.https.stream import Certificate
from webhook.process.logs import WRITER, configure_logging
from webhook.process.settings import StartError, listen
from webhook.process.supervisor import Supervisor
from webhook.tls.certificates import self_signed
from webhook.tls.identity import CertificateError, Identity

log = logging.getLogger(__name__)

MOST_STALLED = 256

_LIMITS = Limits(connections=64, buffered_bytes=2 << 20)
_TRUST_SECONDS = 1
_NOT_THE_CONTROLLER = Refusal(403, "only podshaper's controller may collect")


@dataclass(frozen=True, kw_only=True)
class AgentSettings:
    """Each field is the flag of the same name, which the command's `--help` describes."""

    controller_certificate: Path
    host: str
    port: int
    proc: Path
    cgroups: Path
    interval: float
    log_level: str


class AgentApp:
    """The routes, and the certificate of the one client that may collect."""

    def __init__(self, settings: AgentSettings, node: NodeWatch, failures: Callable[[], list[str]]) -> None:
        self._settings, self._node, self._failures = settings, node, failures
        self._own, self._trusted = self_signed(), b""
        self._nobody = self_signed().certificate_pem  # Its key is gone, so no client can show it.
        self.identity = Identity(self._own.certificate_pem, self._own.key_pem, self._nobody)

    def follow_trust(self) -> None:
        """Trusts the certificate that is in the file now, or nobody if that has none."""
        trusted = b""
        with suppress(OSError):
            trusted = self._settings.controller_certificate.read_bytes()
        if trusted == self._trusted:
            return
        self._trusted, own = trusted, (self._own.certificate_pem, self._own.key_pem)
        try:
            self.identity.load(*own, trusted or self._nobody)
            log.info("the controller's certificate has changed")
        except CertificateError as error:
            self.identity.load(*own, self._nobody)
            log.error("cannot trust the controller's certificate", extra={"fields": {"error": str(error)}})

    def refusal_of_posts(self, certificate: Certificate | None) -> Refusal | None:
        return None if certificate else _NOT_THE_CONTROLLER

    def respond(self, request: HttpRequest) -> HttpResponse:
        if (request.method, request.path) == (b"POST", ROUTE.encode()):
            try:
                wanted = codec.decode("the request", request.body, AgentRequest)
            except codec.FormatError as error:
                return HttpResponse.text(400, str(error))
            return HttpResponse(msgspec.json.encode(self._node.collect(wanted)))
        if request.path == b"/healthz":
            is_stalled = len(self._node.turns.busy) > MOST_STALLED + len(self._node)
            causes = (
                self._failures() + ["too many reads of pods that are gone have not returned"] * is_stalled
            )
            return HttpResponse.text(503 if causes else 200, "\n".join(causes) or "ok")
        return HttpResponse.text(404, f"the routes are POST {ROUTE} and GET /healthz")

    def refused(self, refusal: Refusal) -> None:
        log.debug("request refused", extra={"fields": {"error": refusal.cause}})

    def dropped(self, limit: Limit) -> None:
        log.debug("connection dropped", extra={"fields": {"limit": limit}})


def run(settings: AgentSettings) -> None:
    """Runs the agent until SIGTERM or SIGINT. It raises StartError if that cannot begin."""
    configure_logging(settings.log_level)
    if not any((settings.cgroups / each).exists() for each in ("cgroup.controllers", "memory/memory.stat")):
        raise StartError(f"{settings.cgroups} is not the node's /sys/fs/cgroup; see --cgroups")
    with suppress(ValueError, OSError):  # It holds a descriptor for each JVM.
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    supervisor, node = Supervisor(), NodeWatch(settings.proc, settings.cgroups)
    app = AgentApp(settings, node, supervisor.failures)
    app.follow_trust()

    def sample() -> None:
        while True:
            started = time.monotonic()
            node.look()
            time.sleep(max(settings.interval / 2, started + settings.interval - time.monotonic()))

    async def serve() -> None:
        stopping = asyncio.Event()
        for each in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(each, stopping.set)
        listener = HttpListener(listening, app.identity.context, app, _LIMITS)
        await stopping.wait()
        listener.stop()

    with listen(settings.host, settings.port) as listening:
        WRITER.start(supervisor, is_shared=False)
        supervisor.run("sample", sample)
        supervisor.repeat("trust", app.follow_trust, _TRUST_SECONDS)
        log.info("agent started", extra={"fields": {"version": __version__}})
        uvloop.run(serve())
