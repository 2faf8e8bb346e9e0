"""The ways to run a JVM that podshaper knows: Spark, Flink, and plain Java for all the rest.

Each is a module or folder whose `ENGINE` is an `Engine`. To add one, write it and name it below.
"""

from functools import cache
from importlib import import_module

from webhook.engines.engine import Engine, Labels
from webhook.engines.java import JAVA
from webhook.jvm import Jvm

_NAMES = ("spark", "flink")

ENGINES: tuple[Engine, ...] = tuple(import_module(f"{__name__}.{name}").ENGINE for name in _NAMES)


def engine_of_pod(labels: Labels | None) -> Engine:
    for engine in ENGINES if labels else ():
        if engine.has_made(labels or {}):
            return engine
    return JAVA


def engine_of(jvm: Jvm) -> Engine:
    return engine_of_kind(jvm.kind)


def title_of(jvm: Jvm | None) -> str:
    """Returns a JVM's product or its role in its engine, if it has either."""
    return (jvm.product or engine_of(jvm).kinds.get(jvm.kind, "")) if jvm else ""


@cache
def engine_of_kind(kind: str) -> Engine:
    return next((engine for engine in ENGINES if kind in engine.kinds), JAVA)
