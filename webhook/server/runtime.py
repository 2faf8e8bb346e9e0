"""What one worker keeps current in the background, so that a review only ever reads memory."""

import logging
import time
from collections.abc import Iterator
from pathlib import Path

from prometheus_client.core import GaugeMetricFamily, Metric

from webhook.cluster.facts import WhileWanted
from webhook.formats.sizes import SizesConfigMap
from webhook.kube.facts import NO_FACTS, Facts
from webhook.process.health import shared_metrics
from webhook.process.logs import WRITER
from webhook.process.policy import open_policy_source, why_no_policy
from webhook.process.settings import StartError
from webhook.process.supervisor import Supervisor
from webhook.process.teams import TeamPolicySource
from webhook.server.certificates import open_certificate
from webhook.server.settings import ServerSettings

log = logging.getLogger(__name__)

_FIRST_SYNC_SECONDS = 3


class Runtime:
    """The policy, the certificate and the cluster's facts.

    It is built before gunicorn forks, so that a mistake stops the start with one clear message. It is
    started in each worker, because neither threads nor connections survive a fork.
    """

    def __init__(self, settings: ServerSettings, scratch: Path) -> None:
        client = settings.connect()
        if client is None:
            if settings.policy_configmap or settings.cert_secret:
                raise StartError(
                    "--policy-configmap and --cert-secret need a cluster: run in a pod, or give --kubeconfig"
                )
            if settings.read_configmaps or settings.agent_namespace:
                flag = "--read-configmaps" if settings.read_configmaps else "--agent-namespace"
                raise StartError(f"{flag} needs a cluster: run in a pod, or give --kubeconfig")
            log.info(
                "no cluster: LimitRanges are not checked, and rules that need namespace labels do not match"
            )
        self.settings = settings
        self.supervisor = Supervisor()
        self.is_draining = False
        self._source = open_policy_source(settings, client, scratch)
        self.policy = self._source.policy
        wanted: WhileWanted = {SizesConfigMap: lambda: self.policy.current.measures}
        self._watcher = settings.watch_facts(client, wanted) if client else None
        self._teams = TeamPolicySource(client, settings.namespace, self.policy) if client else None
        self.certificate = open_certificate(settings, client, scratch)

    @property
    def facts(self) -> Facts:
        return self._watcher.facts if self._watcher else NO_FACTS

    def start(self) -> None:
        """Starts the background threads, and gives them a few seconds to become ready."""
        WRITER.start(self.supervisor, is_shared=self.settings.workers > 1)
        self.supervisor.follow(self._watcher.watches if self._watcher else ())
        self._source.start(self.supervisor)
        if self._teams:
            self._teams.start(self.supervisor)
        self.certificate.start(self.supervisor)
        # Workers share one socket, so a worker that listens gets reviews, whatever it would tell a probe.
        deadline = time.monotonic() + _FIRST_SYNC_SECONDS
        while self.unready() and time.monotonic() < deadline:
            time.sleep(0.02)

    def unready(self) -> list[str]:
        """Returns why this worker should get no reviews. An outage after a good start is no such reason."""
        if self.is_draining:
            return ["shutting down"]
        causes = self._watcher.unlisted() if self._watcher else []
        causes += why_no_policy(self._source)
        causes += self._teams.unloaded() if self._teams else []
        if not self.certificate.is_ready:
            causes.append(f"no trusted certificate yet: {self.certificate.error or 'waiting'}")
        return causes

    def metrics(self) -> Iterator[Metric]:
        """Yields the metrics of state, which are the same in every worker."""
        certificate, watcher = self.certificate, self._watcher
        watches = *(watcher.watches if watcher else ()), *self._source.watches, *certificate.watches
        yield from shared_metrics(self.policy, (*watches, self._teams.watch) if self._teams else watches)
        expiry = certificate.identity.expires.timestamp()
        for name, text, value in (
            ("ready", "1 while /readyz passes.", not self.unready()),
            ("controller_live", "1 while the controller's digest is current.", self.facts.controller_is_live),
            ("digest_broken", "1 while the digest is refused.", bool(watcher and watcher.digest_error)),
            (
                "certificate_broken",
                "1 while it cannot be renewed, loaded or injected.",
                bool(certificate.error),
            ),
            ("certificate_expiry_timestamp_seconds", "When the served certificate expires.", expiry),
        ):
            yield GaugeMetricFamily(f"podshaper_{name}", text, value)
