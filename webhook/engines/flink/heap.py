"""Reads Flink's JobManagers and TaskManagers, in native and in standalone mode.

Only a native TaskManager shows its heap in the pod. The others work it out from Flink's configuration.
"""

import re

from msgspec.structs import replace

from webhook.engines.engine import Labels, Variables
from webhook.engines.flink import labels as flink
from webhook.engines.flink import memory as flink_memory
from webhook.jvm.configuration import settings_in
from webhook.jvm.environment import Environment
from webhook.jvm.hotspot import OWN_VARIABLES, launch
from webhook.jvm.model import HIDDEN, HeapCause, Jvm, Memo, OptionPlace, PlaceKind
from webhook.kube.pod import Container, Json

MAIN_CONTAINER = "flink-main-container"

_MEMORY_OPTIONS = "FLINK_TM_JVM_MEM_OPTS"
_MEMORY_PLACE = OptionPlace(PlaceKind.SCRIPT_VARIABLE, _MEMORY_OPTIONS)
_NATIVE_VARIABLES = (_MEMORY_OPTIONS, *sorted(OWN_VARIABLES))
# Flink's entrypoint takes the same words for its commands as the component label has for its values.
_ROLES: dict[str | None, str] = {
    flink.TASKMANAGER: "flink-taskmanager",
    flink.JOBMANAGER: "flink-jobmanager",
    "standalone-job": "flink-jobmanager",
}

_PROPERTIES = "FLINK_PROPERTIES"
_BITNAMI_MODE = "FLINK_MODE"
_BITNAMI_PREFIX = "FLINK_CFG_"
_FILES = ("flink-conf.yaml", "config.yaml")  # Where there are both, Flink takes the first.
_SHIPPED_SIZES = {flink.TASKMANAGER: "1728m", flink.JOBMANAGER: "1600m"}
_DYNAMIC = re.compile(r"""-D ?([a-z.-]{1,64})=['"]?([^\s'"]{0,64})""")

_PREFIX = "taskmanager.memory."
_SETTING = re.compile(r"""taskmanager\.memory\.([a-z.-]{1,32})=['"]?([^\s'"]{0,32})""")
_RANGES = ("network", "jvm-overhead")
_PARTS = (
    *("framework.heap.size", "task.heap.size", "framework.off-heap.size", "task.off-heap.size"),
    *("managed.size", "jvm-metaspace.size", "network.max", "jvm-overhead.max"),
)


def recognise(container: Container, declared: Variables, labels: Labels, is_last: bool) -> str | None:
    if container.name == MAIN_CONTAINER and (component := labels.get(flink.COMPONENT)) in _ROLES:
        return _ROLES[component]
    if _MEMORY_OPTIONS in declared:
        return "flink-taskmanager"
    if "flink" in container.image or "flink" in container.name or _PROPERTIES in declared:
        for word in (*container.args[:1], *container.command[:2]):
            if kind := _ROLES.get(word.rpartition("/")[2].removesuffix(".sh")):
                return kind
        if _BITNAMI_MODE in declared and not container.command:
            return _ROLES.get(declared[_BITNAMI_MODE].value)
    return None


def essentials(kind: str, container: Container, declared: Variables, *, has_files: bool) -> Container | None:
    """Reduces only a native TaskManager, and only if its options can name no mounted file."""
    if (
        has_files
        or kind == "flink-jobmanager"
        or _MEMORY_OPTIONS not in declared
        or _is_standalone(container)
    ):
        return None
    variables = tuple(filter(None, map(declared.get, _NATIVE_VARIABLES)))
    settings = _memory_settings(container)
    refers_to_others = "$" in settings or any("$" in each.value for each in variables)
    return None if refers_to_others else Container(args=(settings,), env=variables)


def read(kind: str, env: Environment) -> Jvm:
    if kind == "flink-jobmanager":
        source = "a Flink JobManager's heap is in its configuration"
        return _read_configured(kind, env) or Jvm(kind, source=source)
    process = _process_size(env)
    options = env.get(_MEMORY_OPTIONS)
    if options is None or _is_standalone(env.container):
        source = "a standalone TaskManager's heap is in its configuration"
        return _read_configured(kind, env) or Jvm(kind, source=source, process=process)
    env.budget.spend(len(options) // 8)
    reading = launch(((_MEMORY_PLACE, tuple(options.split())),), env)
    jvm = reading.jvm
    source = f"{_MEMORY_OPTIONS} has no -Xmx" if reading.cause is HeapCause.NOTHING else jvm.source
    return Jvm(kind, jvm.heap, source, jvm.follows_limit, jvm.direct, process)


def native_task_manager(memory: flink_memory.FlinkMemory) -> Json:
    """Returns the arguments and variables of a native TaskManager, from which `read` gets these sizes."""
    parts = dict.fromkeys(_PARTS, 0) | dict.fromkeys((f"{name}.min" for name in _RANGES), 0)
    parts |= {"task.heap.size": memory.heap, "managed.size": memory.process - memory.heap}
    options = f"-Xmx{memory.heap} -Xms{memory.heap} -XX:MaxDirectMemorySize={memory.direct}"
    settings = " ".join(f"-D {_PREFIX}{name}={size}b" for name, size in parts.items())
    return {
        "args": ["bash", "-c", f"kubernetes-taskmanager.sh {settings}"],
        "env": [{"name": _MEMORY_OPTIONS, "value": options}],
    }


def _is_standalone(container: Container) -> bool:
    """Says whether a TaskManager's script works its heap out afresh."""
    return container.args[:1] == (flink.TASKMANAGER,)


def _read_configured(kind: str, env: Environment) -> Jvm | None:
    """Returns the JVM that Flink's configuration leads to, or None if part of that cannot be seen."""
    given, role = env.configuration, kind.removeprefix("flink-")
    files = [text for path, text in given.matching(_FILES, env.budget) if "flink" in path or "/conf/" in path]
    overrides = _overrides(env)
    if overrides is None or (not files and (given.hides_variables or given.may_hide(_FILES, env.budget))):
        return None
    if not files and env.container.name == MAIN_CONTAINER:
        return None  # Flink and its operator always mount a file into the pods that they make.
    process_size = f"{role}.memory.process.size"
    written = settings_in(files[0]) if files else {}
    settings = ({} if files else {process_size: _SHIPPED_SIZES[role]}) | written | overrides
    if any("-Xmx" in value for key, value in settings.items() if key.startswith("env.java.opts")):
        return None
    env.budget.spend(32)
    memory = (flink_memory.task_manager if role == flink.TASKMANAGER else flink_memory.job_manager)(settings)
    # An image may ship other sizes. The entrypoint can add FLINK_PROPERTIES only to a file that is writable.
    is_likely = _PROPERTIES in env.declared and bool(overrides) if files else process_size not in overrides
    jvm = Jvm(kind, direct=memory.direct, process=memory.process, is_configured=True)
    if is_likely:
        source = "Flink's configuration" if files else "Flink's default configuration"
        return replace(jvm, source=source, likely_heap=memory.heap)
    return replace(jvm, source="Flink's configuration", heap=memory.heap)


def _overrides(env: Environment) -> dict[str, str] | None:
    """Returns the memory settings in variables and arguments, or None if some are set at run time."""
    text = env.get(_PROPERTIES) or ""
    words = env.expand(env.container.command + env.container.args)
    env.budget.spend(len(words) + len(env.declared) // 4 + len(text) // 16, sum(map(len, words)))
    if HIDDEN in map(str.strip, text.splitlines()):
        return None
    settings = settings_in(text)
    for name in env.declared:
        if name.startswith(_BITNAMI_PREFIX):
            env.budget.spend(1, len(name))
            key = name.removeprefix(_BITNAMI_PREFIX).replace("__", "-").replace("_", ".").lower()
            settings[key] = env.get(name) or ""
        elif name.startswith("FLINK_ENV_JAVA_OPTS"):
            settings[f"env.java.opts.{name}"] = env.get(name) or ""
    settings |= dict(_DYNAMIC.findall(" ".join(words)))
    return {
        key: value for key, value in settings.items() if "memory" in key or "heap" in key or "-Xmx" in value
    }


def _process_size(env: Environment) -> int:
    """Returns the total memory in a TaskManager's arguments, or zero."""
    env.budget.spend(1, 2 * sum(map(len, env.container.args)))
    settings = _memory_settings(env.container)
    return _sums.get(settings, len(settings))


def _memory_settings(container: Container) -> str:
    """Returns the arguments from the first memory setting to the last, which leaves out the pod's own id."""
    line = " ".join(container.args)
    start = line.find(_PREFIX)
    if start < 0:
        return ""
    end = line.find(" ", line.rfind(_PREFIX))
    return line[start:end] if end >= 0 else line[start:]


def _sum_parts(text: str) -> int:
    """Adds up the memory settings, or returns zero if one is missing or is a range."""
    sizes = {name: flink_memory.parse_size(value) for name, value in _SETTING.findall(text)}
    if any(sizes.get(f"{name}.min") != sizes.get(f"{name}.max") for name in _RANGES):
        return 0
    parts = [size for name in _PARTS if (size := sizes.get(name)) is not None]
    return sum(parts) if len(parts) == len(_PARTS) else 0


_sums = Memo(_sum_parts)
