"""Reads the heaps of Spark's drivers and executors, whose entrypoint builds `java` from variables."""

import re
import shlex
from collections.abc import Iterator
from operator import attrgetter

from msgspec.structs import replace

from webhook.engines.engine import Labels, Variables
from webhook.engines.spark import labels as spark
from webhook.engines.spark import submit
from webhook.jvm import command
from webhook.jvm.configuration import settings_in
from webhook.jvm.environment import Environment
from webhook.jvm.hotspot import OWN_VARIABLES, launch
from webhook.jvm.model import Jvm, OptionPlace, PlaceKind, Unknown, WorkBudget
from webhook.jvm.rewrite import LONGEST_TEXT, NEW_ARGS, HeapSite, least_heap_beside, texts_of, variable_in
from webhook.kube.pod import Container

EXECUTOR_MEMORY = "SPARK_EXECUTOR_MEMORY"
_EXECUTOR_PLACE = OptionPlace(PlaceKind.SCRIPT_SIZE, EXECUTOR_MEMORY)
_DRIVER_PLACE = OptionPlace(PlaceKind.SCRIPT_SIZE, "SPARK_DRIVER_MEMORY")
_DRIVER_SETTING = OptionPlace(PlaceKind.SCRIPT_SIZE, submit.DRIVER_MEMORY)
_EXECUTOR_VARIABLES = (EXECUTOR_MEMORY, *sorted(OWN_VARIABLES))
_VALUE = attrgetter("value")
_OPTION_PREFIX = "SPARK_JAVA_OPT_"
_DRIVER_COMMANDS = ("driver", "driver-py", "driver-r")
_DEFAULT_HEAP = 1 << 30
_PYSPARK_ARGUMENTS = "PYSPARK_SUBMIT_ARGS"
_MOST_WORDS = 256
_DRIVER_OPTION = re.compile(
    r"""(?:^(?=[0-9]+[kmgt]b?$)|(?:--driver-memory[ =]+|spark\.driver\.memory=)['"]?)"""
    r"([0-9]{1,12}(?:[kmgt]b?)?)",
    re.IGNORECASE,
)


def recognise(container: Container, declared: Variables, labels: Labels, is_last: bool) -> str | None:
    """Goes by arguments and variables too, as a pod template can give Spark's container any name.

    Spark puts its own container last.
    """
    role = spark.role(labels)
    word = container.args[0] if container.args else ""
    if word == "executor" and (role == spark.EXECUTOR or EXECUTOR_MEMORY in declared):
        return "spark-executor"
    if word in _DRIVER_COMMANDS and (role == spark.DRIVER or "SPARK_DRIVER_BIND_ADDRESS" in declared):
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
    return "spark-client" if _may_be_client(container, declared) else None


def essentials(kind: str, container: Container, declared: Variables, *, has_files: bool) -> Container | None:
    """Reduces only an executor, and only if no variable may size its direct memory."""
    if kind != "spark-executor" or _may_size_direct("".join(map(_VALUE, container.env))):
        return None
    return Container(env=tuple(filter(None, map(declared.get, _EXECUTOR_VARIABLES))))


def read(kind: str, env: Environment) -> Jvm | None:
    if kind == "spark-client":
        return _read_client(env)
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


def heap_sites(container: Container, kind: str, least: int, budget: WorkBudget) -> Iterator[HeapSite]:
    """Yields the texts that may set a heap, and then any place where one can be added.

    An executor's entrypoint gives the same size as -Xms, after all other options, so none of those matters.
    """
    if kind != "spark-executor":
        for place, text in texts_of(container):
            budget.spend(1, len(text))
            for found in _DRIVER_OPTION.finditer(text if len(text) <= LONGEST_TEXT else ""):
                yield HeapSite(*place, text[: found.start(1)], text[found.end(1) :])
    name = EXECUTOR_MEMORY if kind == "spark-executor" else _DRIVER_PLACE.name
    if kind == "spark-driver" and "--properties-file" in container.args:
        yield HeapSite(NEW_ARGS, 1, f"--conf {submit.DRIVER_MEMORY}=", "")
    elif variable := variable_in(container, name):
        least = least_heap_beside(container, least, budget) if kind == "spark-executor" else 0
        yield HeapSite(*variable[0], "", "", least=least)


def _read_driver(env: Environment) -> Jvm:
    """Reads the heap from the properties file that spark-submit has mounted, unless an argument beats it."""
    args = env.container.args
    env.budget.spend(1 + len(args) // 4, sum(map(len, args)))
    given = submit.settings(args)
    written = settings_in(dict(env.configuration.files).get(given.get(submit.PROPERTIES, ""), ""))
    if size := given.get(submit.DRIVER_MEMORY):
        jvm = _with_heap("spark-driver", _DRIVER_SETTING, size, env)
        return jvm.with_late_heap(jvm.heap, jvm.source) if jvm.heap else jvm
    if not (size := written.get(submit.DRIVER_MEMORY)):
        raise Unknown("a Spark driver's heap is in its ConfigMap")
    return replace(_with_heap("spark-driver", _DRIVER_SETTING, size, env), is_configured=True)


def _read_client(env: Environment) -> Jvm | None:
    """Reads a driver in its submitter's container. A file or its own code beats all but arguments."""
    if not (found := _client_command(env)):
        return None
    given, env = found
    if size := given.get(submit.DRIVER_MEMORY):
        jvm = _with_heap("spark-client", _DRIVER_SETTING, size, env)
    elif size := env.get(_DRIVER_PLACE.name):
        jvm = _with_heap("spark-client", _DRIVER_PLACE, size, env)
        jvm = jvm.with_late_heap(jvm.heap, jvm.source) if jvm.heap else jvm
    elif env.container.env_from or submit.PROPERTIES in given:
        jvm = Jvm("spark-client", source="envFrom or a properties file may set the heap")
    else:
        jvm = Jvm("spark-client", source="Spark's default", likely_heap=_DEFAULT_HEAP)
    return replace(jvm, other_processes=True)


def _client_command(env: Environment) -> tuple[dict[str, str], Environment] | None:
    """Returns the settings and variables of a container's one driver, unless that may run elsewhere."""
    try:
        programs = command.programs(env)
    except Unknown:
        return None
    submits = [(found, inner) for argv, inner in programs if (found := submit.command_in(argv))]
    if not submits and _is_notebook(env.container, env.declared):
        submits = [(["spark-submit", *_notebook_arguments(env)], env)]
    if len(submits) != 1 or any(argv[0].rpartition("/")[2] == "java" for argv, _ in programs):
        return None
    argv, env = submits[0]
    return (submit.settings(argv), env) if submit.is_client(argv, env.get("DEPLOY_MODE")) else None


def _notebook_arguments(env: Environment) -> list[str]:
    text = env.get(_PYSPARK_ARGUMENTS) or ""
    env.budget.spend(len(text))
    try:
        return shlex.split(text)
    except ValueError:
        raise Unknown(f"{_PYSPARK_ARGUMENTS} has an unpaired quote") from None


def _with_heap(kind: str, place: OptionPlace, size: str, env: Environment) -> Jvm:
    size = size.lower().removesuffix("b")
    jvm = launch(((place, (f"-Xmx{size}{'m' * size.isdigit()}",)),), env).jvm
    return Jvm(kind, jvm.heap, jvm.source)


def _may_be_client(container: Container, declared: Variables) -> bool:
    """Says whether a container may run a driver itself. It only searches, as it is asked of every one."""
    line = " ".join((container.command + container.args)[:_MOST_WORDS])
    if ("spark-s" in line or "pyspark" in line or "sparkR" in line) and "spark/emr" not in container.image:
        return True
    return _is_notebook(container, declared)


def _is_notebook(container: Container, declared: Variables) -> bool:
    if _PYSPARK_ARGUMENTS in declared:
        return "memory" in declared[_PYSPARK_ARGUMENTS].value or "notebook" in container.image
    return "spark-notebook" in container.image or (
        "notebook" in container.image and _DRIVER_PLACE.name in declared
    )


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
