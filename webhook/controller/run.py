"""Puts the controller's process together, and runs it until it is told to stop."""

import ctypes
import gc
import logging
import platform
import signal
import socket
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from flask import Flask
from prometheus_client.core import GaugeMetricFamily, Metric
from werkzeug.serving import WSGIRequestHandler, make_server

from webhook import __version__
from webhook.cluster.client import Client
from webhook.cluster.digest import DigestEditor
from webhook.cluster.facts import WhileWanted
from webhook.cluster.install import Install
from webhook.cluster.lease import Election
from webhook.cluster.watch import Watch
from webhook.controller.duties import DUTIES
from webhook.controller.events import Events
from webhook.controller.manager import Clock, DutyContext, Manager
from webhook.controller.records import ClusterRecords
from webhook.controller.writes import WriteQueue
from webhook.evidence import PrometheusSettings
from webhook.formats.sizes import SizesConfigMap
from webhook.formats.status import StatusConfigMap
from webhook.process.health import health_app, scraped_registry, shared_metrics
from webhook.process.logs import WRITER, configure_logging
from webhook.process.policy import open_policy_source, why_no_policy
from webhook.process.settings import ProcessSettings, StartError, listen
from webhook.process.supervisor import Supervisor
from webhook.process.teams import TeamPolicySource

log = logging.getLogger(__name__)

_M_MMAP_THRESHOLD = -3  # from malloc.h
_POLL_SECONDS = 0.05
_STALEST_SECONDS = 30


@dataclass(frozen=True, kw_only=True)
class ControllerSettings(ProcessSettings):
    port: int | None
    lease_duration: int
    patch_pods: bool = True
    create_podgroups: bool = True
    prometheus: PrometheusSettings | None = None


def run(settings: ControllerSettings) -> None:
    """Runs the controller until SIGTERM or SIGINT. It raises StartError if that cannot begin."""
    configure_logging(settings.log_level)
    client = settings.connect()
    if client is None:
        raise StartError("the controller needs a cluster: run it in a pod, or give --kubeconfig")
    Controller(settings, client).run()


class Controller:
    """One replica of the controller."""

    def __init__(self, settings: ControllerSettings, client: Client) -> None:
        self._settings = settings
        self._is_stopping = False
        self._supervisor = Supervisor()
        self._source = open_policy_source(settings, client, scratch=None)
        live = self._source.policy
        self._teams = TeamPolicySource(client, settings.namespace, live)
        while_wanted: WhileWanted = {
            SizesConfigMap: lambda: live.current.measures or bool(settings.agent_namespace),
            StatusConfigMap: lambda: bool(live.current.team_namespaces),
        }
        self._facts = settings.watch_facts(client, while_wanted)
        self._records = ClusterRecords(client)
        self._election = Election(
            client,
            settings.namespace,
            settings.lease_duration,
            self._is_fit,
            lambda: self._manager.wake_all(),
        )
        clock = Clock()
        self._writes = WriteQueue(clock.monotonic, self._is_leader)
        context = DutyContext(
            install=Install(client, settings.namespace),
            identity=self._election.identity,
            clock=clock,
            records=self._records,
            writes=self._writes,
            events=Events(client, self._writes),
            digest=DigestEditor(client, settings.namespace),
            policy=lambda: self._source.policy.current,
            facts=lambda: self._facts.facts,
            is_leader=self._is_leader,
            watched_digest=lambda: self._facts.last_digest,
            may_patch_pods=settings.patch_pods,
            may_create_groups=settings.create_podgroups,
            prometheus=settings.prometheus,
            agent_namespace=settings.agent_namespace,
        )
        self._manager: Manager = Manager([duty(context) for duty in DUTIES])

    def run(self) -> None:
        settings, supervisor = self._settings, self._supervisor
        for each in (signal.SIGTERM, signal.SIGINT):
            signal.signal(each, self._stop)
        _give_back_large_blocks()
        WRITER.start(supervisor, is_shared=False)
        if settings.port is not None:
            app = health_app(supervisor, self._unready, scraped_registry(self._metrics))
            _serve(app, listen(settings.host, settings.port), supervisor)
        fields = {"identity": self._election.identity, "version": __version__}
        log.info("controller started", extra={"fields": fields})

        # Each pod is judged as it is listed, so the policy and the namespaces' labels must come first.
        self._source.start(supervisor)
        self._teams.start(supervisor)
        supervisor.follow(self._facts.watches)
        while not self._is_stopping and not self._can_judge_pods():
            time.sleep(_POLL_SECONDS)
        gc.freeze()
        self._records.start(supervisor)
        self._writes.start(supervisor)
        self._manager.start(supervisor)
        supervisor.start(self._election.thread)
        while not self._is_stopping:
            time.sleep(_POLL_SECONDS)
        self._election.resign()

    def _stop(self, *_: object) -> None:
        self._is_stopping = True

    def _is_leader(self) -> bool:
        return self._election.is_leader

    def _can_judge_pods(self) -> bool:
        return self._source.policy.data is not None and not self._unlisted(self._source.watches)

    def _unlisted(self, watches: Iterable[Watch[Any]]) -> list[str]:
        """Returns why the facts, the digest, the Lease and these further watches are not all listed yet."""
        awaited = *self._facts.published, *watches
        unlisted = [watch.why_unlisted() for watch in awaited if not watch.synced]
        return self._facts.unlisted() + unlisted + self._teams.unloaded()

    def _unready(self) -> list[str]:
        return why_no_policy(self._source) + self._unlisted([*self._source.watches, *self._records.watches])

    def _is_fit(self) -> bool:
        """Says whether this replica may lead. With a thread or the cluster lost, it must not look alive."""
        is_sound = not (self._unready() or self._supervisor.failures())
        return is_sound and self._records.staleness() < _STALEST_SECONDS

    def _metrics(self) -> Iterator[Metric]:
        watches = *self._facts.watches, *self._source.watches, self._teams.watch, *self._records.watches
        yield from shared_metrics(self._source.policy, watches)
        for name, text, value in (
            ("leader", "1 on the leader.", self._election.is_leader),
            ("pods", "Unfinished pods on record.", len(self._records.pods.records)),
            ("nodes", "Nodes on record.", len(self._records.nodes.records)),
        ):
            yield GaugeMetricFamily(f"podshaper_controller_{name}", text, value)
        yield from self._manager.metrics()
        yield from self._writes.metrics()


class _QuietHandler(WSGIRequestHandler):
    timeout = 10

    def log(self, type: str, message: str, *args: object) -> None:
        pass


def _give_back_large_blocks() -> None:
    """Keeps glibc from holding on, for each thread, to the largest answer that it has read."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 1 << 20)


def _serve(app: Flask, listener: socket.socket, supervisor: Supervisor) -> None:
    """Serves the health routes over plain HTTP."""
    with listener:  # The server takes a copy of the descriptor.
        host, port = listener.getsockname()[:2]
        server = make_server(
            host, port, app, threaded=True, request_handler=_QuietHandler, fd=listener.fileno()
        )
    supervisor.run("health", server.serve_forever)
