"""The sources that the controller polls. To add one, write a module with a `SOURCE`, and name it below."""

from importlib import import_module
from typing import Any

from webhook.evidence.source import Source

_NAMES = ("prometheus.source", "spark", "flink.source", "agents")

SOURCES: tuple[type[Source[Any]], ...] = tuple(
    import_module(f"webhook.evidence.{name}").SOURCE for name in _NAMES
)
