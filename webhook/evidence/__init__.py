"""Turns what happens outside into samples for a workload's history.

`statuses` and `tracking` tell faults from pods. Each of the `sources` is polled for `figures`, of memory and
of `cpu`, which wait in the `ledger`. The errors and settings are here so that no command must load urllib3.
"""

from dataclasses import dataclass, field
from pathlib import Path

from webhook.cluster import ClusterError


class EvidenceError(ClusterError):
    """A source of figures cannot be reached, has refused a request, or has answered with nonsense."""


class EvidenceRefused(EvidenceError):
    """The source works, but not for this request."""


class NotFoundThere(EvidenceRefused):
    """The source has no such route or object."""


class PartialAnswer(EvidenceRefused):
    """The source has answered without some of its data, which may hold the highest peak."""


@dataclass(frozen=True)
class PrometheusSettings:
    """How to reach Prometheus, or any server that has its query API."""

    url: str = field(repr=False)  # It may hold a password.
    token_file: Path | None = None
    ca: Path | None = None
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    labels: dict[str, str] = field(default_factory=dict)  # Every series must have these.
