"""Reads the heaps of Spark's drivers and executors, whose entrypoint builds `java` from variables."""

from itertools import pairwise
from operator import attrgetter

from webhook.engines.engine import Labels, Variables
from webhook.engines.spark import labels as spark
from webhook.jvm.configuration import settings_in
from webhook.jvm.environment import Environment
from webhook.jvm.hotspot import OWN_VARIABLES, launch
from webhook.jvm.model import Jvm, OptionPlace, PlaceKind, Unknown
from webhook.kube.pod import Container

EXECUTOR_MEMORY = "SPARK_EXECUTOR_MEMORY"
_EXECUTOR_PLACE = OptionPlace(PlaceKind.SCRIPT_SIZE, EXECUTOR_MEMORY)
_DRIVER_PLACE = OptionPlace(PlaceKind.SCRIPT_SIZE, "SPARK_DRIVER_MEMORY")
_DRIVER_SETTING = OptionPlace(PlaceKind.SCRIPT_SIZE, "spark.driver.memory")
_EXECUTOR_VARIABLES = (EXECUTOR_MEMORY, *sorted(OWN_VARIABLES))
_VALUE = attrgetter("value")
_OPTION_PREFIX = "SPARK_JAVA_OPT_"
_DRIVER_COMMANDS = ("driver", "driver-py", "driver-r")


def recognise(container: Container, declared: Variables, labels: Labels, is_last: bool) -> str | None:
    """Goes by arguments and variables too, as a pod template can give Spark's container any name.

    Spark puts its own container last.
    """
    role = spark.role(labels)
    command = container.args[0] if container.args else ""
    if command == "executor" and (role == spark.EXECUTOR or EXECUTOR_MEMORY in declared):
        return "spark-executor"
    if command in _DRIVER_COMMANDS and (role == spark.DRIVER or "SPARK_DRIVER_BIND_ADDRESS" in declared):
        return "spark-driver"
    if container.name == "spark-kubernetes-driver":
        return "spark-driver"
    if container.name == "spark-kubernetes-executor":
        return "spark-executor"
    # The variable alone proves nothing: notebooks and submitters set it for executors elsewhere.
    if (
        is_last
        and EXECUTOR_MEMORY in declared
        and (role == spark.EXECUTOR or "SPARK_EXECUTOR_ID" in declared)
    ):
        return "spark-executor"
    return None


def essentials(kind: str, container: Container, declared: Variables, *, has_files: bool) -> Container | None:
    """Reduces only an executor, and only if no variable may size its direct memory."""
    if kind != "spark-executor" or _may_size_direct("".join(map(_VALUE, container.env))):
        return None
    return Container(env=tuple(filter(None, map(declared.get, _EXECUTOR_VARIABLES))))


def read(kind: str, env: Environment) -> Jvm:
    if kind == "spark-executor":
        place = _EXECUTOR_PLACE
    elif "SPARK_DRIVER_CLASS" in env.declared and "--properties-file" not in env.container.args:
        place = _DRIVER_PLACE  # Only Spark 2.3 starts a driver from its variables.
    else:
        return _read_driver(env)
    size = env.get(place.name)
    if size is None:
        raise Unknown(f"{place.name} is not set")
    # The image's entrypoint puts these after the extra options, so an -Xmx among those has no effect.
    jvm = launch(((place, (*_direct_options(env), "-Xms" + size, "-Xmx" + size)),), env).jvm
    return Jvm(kind, jvm.heap, jvm.source, jvm.follows_limit, jvm.direct)


def _read_driver(env: Environment) -> Jvm:
    """Reads the heap from the properties file that spark-submit has mounted, unless an argument beats it."""
    args = env.container.args
    env.budget.spend(1 + len(args) // 4, sum(map(len, args)))
    path = dict(pairwise(args)).get("--properties-file", "")
    size = settings_in(dict(env.configuration.files).get(path, "")).get(_DRIVER_SETTING.name)
    if size is None or any(word.startswith(("--driver-memory", f"{_DRIVER_SETTING.name}=")) for word in args):
        raise Unknown("a Spark driver's heap is in its ConfigMap")
    size = size.lower().removesuffix("b")
    jvm = launch(((_DRIVER_SETTING, (f"-Xmx{size}{'m' * size.isdigit()}",)),), env).jvm
    return Jvm("spark-driver", jvm.heap, jvm.source, is_configured=True)


def _direct_options(env: Environment) -> list[str]:
    """Returns the extra options that size direct memory, in order."""
    if not _may_size_direct("".join(map(_VALUE, env.container.env))):
        return []
    names = [entry.name for entry in env.container.env if _may_size_direct(entry.value)]
    env.budget.spend(len(names))
    # Sorting by length first is numeric order, with no parsing of digits.
    ordered = sorted((len(name), name) for name in names if name.startswith(_OPTION_PREFIX))
    values = [env.get(name) or "" for _, name in ordered]
    return [value for value in values if value.startswith("-XX:MaxDirectMemorySize=")]


def _may_size_direct(text: str) -> bool:
    return "$" in text or "MaxDirectMemorySize" in text
