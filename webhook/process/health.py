"""The routes `/healthz`, `/readyz` and `/metrics`, which both processes answer."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from flask import Flask, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from webhook.cluster.watch import Watch
from webhook.kube.names import printable
from webhook.process.logs import WRITER
from webhook.process.policy import LivePolicy
from webhook.process.supervisor import Supervisor


def plain_text(body: str, status: int = 200) -> Response:
    return Response(f"{body}\n", status, mimetype="text/plain")


def health_app(
    supervisor: Supervisor, unready: Callable[[], list[str]], registry: CollectorRegistry
) -> Flask:
    """Returns the application. `unready` gives the causes that fail `/readyz`."""
    app = Flask(__name__, static_folder=None)

    def verdict(causes: list[str]) -> Response:
        return plain_text("\n".join(causes), 503) if causes else plain_text("ok")

    @app.get("/healthz")
    def healthz() -> Response:
        return verdict(supervisor.failures())

    @app.get("/readyz")
    def readyz() -> Response:
        return verdict(unready())

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(generate_latest(registry), content_type=CONTENT_TYPE_PLAIN_0_0_4)

    return app


class _AtScrape(Collector):
    def __init__(self, collect: Callable[[], Iterable[Metric]]) -> None:
        self._collect = collect

    def collect(self) -> Iterable[Metric]:
        for metric in self._collect():
            for sample in metric.samples:
                sample.labels.update({name: _label_value(text) for name, text in sample.labels.items()})
            yield metric


def _label_value(text: str) -> str:
    """Escapes control characters, and backslashes too, so that two names never become one series."""
    return printable(text.replace("\\", "\\\\"))


def scraped_registry(collect: Callable[[], Iterable[Metric]]) -> CollectorRegistry:
    """Returns a registry that calls `collect` at each scrape, so that a series goes when its subject does."""
    registry = CollectorRegistry()
    registry.register(_AtScrape(collect))
    return registry


def shared_metrics(policy: LivePolicy, watches: Iterable[Watch[Any]]) -> Iterator[Metric]:
    """Yields the metrics that the webhook and the controller both have."""
    info = GaugeMetricFamily("podshaper_policy_info", "The policy in force.", labels=["hash"])
    if policy.data is not None:
        info.add_metric([policy.current.hash], 1)
    staleness = GaugeMetricFamily(
        "podshaper_watch_staleness_seconds", "How long a watch has been down.", labels=["watch"]
    )
    unreadable = CounterMetricFamily(
        "podshaper_watch_unreadable_objects", "Times that a watch left an object out.", labels=["watch"]
    )
    for watch in watches:
        staleness.add_metric([watch.name], watch.staleness())
        unreadable.add_metric([watch.name], watch.unreadable)
    yield from (info, staleness, unreadable)
    is_broken = bool(policy.error)
    yield GaugeMetricFamily("podshaper_policy_broken", "1 while the latest edit is refused.", is_broken)
    yield CounterMetricFamily("podshaper_policy_load_errors", "Policy edits refused.", policy.load_errors)
    teams, refused = policy.teams, sum(bool(each.error) for each in policy.teams.values())
    yield GaugeMetricFamily("podshaper_team_policies", "Namespaces with a policy of their own.", len(teams))
    yield GaugeMetricFamily("podshaper_team_policies_broken", "Those whose latest edit is refused.", refused)
    yield CounterMetricFamily("podshaper_team_policy_loads", "Teams' policies read.", policy.team_loads)
    yield CounterMetricFamily("podshaper_log_lines_dropped", "Lost to a stalled log reader.", WRITER.dropped)
