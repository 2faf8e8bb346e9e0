"""Reads Flink's JobManagers and TaskManagers, in native and in standalone mode.

Only a native TaskManager shows its heap in the pod. The others work it out from Flink's configuration.
"""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from webhook.engines.engine import Labels, Variables
from webhook.engines.flink import labels as flink
from webhook.engines.flink import memory as flink_memory
from webhook.jvm.configuration import settings_in
from webhook.jvm.environment import Environment
from webhook.jvm.hotspot import OWN_VARIABLES, launch
from webhook.jvm.model import HIDDEN, HeapCause, Jvm, Memo, OptionPlace, PlaceKind, WorkBudget
from webhook.jvm.override import with_override
from webhook.jvm.rewrite import HeapSite, flag_sites
from webhook.kube.pod import Container, Json, Pod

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

_MOST_CONTAINERS = 16
_PROPERTIES = "FLINK_PROPERTIES"
_BITNAMI_MODE = "FLINK_MODE"
_BITNAMI_PREFIX = "FLINK_CFG_"
_FILES = ("flink-conf.yaml", "config.yaml")  # Where there are both, Flink takes the first.
_SHIPPED_SIZES = {flink.TASKMANAGER: "1728m", flink.JOBMANAGER: "1600m"}
_DYNAMIC = re.compile(r"""-D ?([a-z.-]{1,64})=['"]?([^\s'"]{0,64})""")

_PREFIX = "taskmanager.memory."
_SETTING = re.compile(r"""taskmanager\.memory\.([a-z.-]{1,32})=['"]?([^\s'"]{0,32})""")
SLOTS = "taskmanager.numberOfTaskSlots"
_SLOTS = re.compile(rf"""{re.escape(SLOTS)}=['"]?([0-9]{{1,6}})""")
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


def role_in(pod: Pod) -> tuple[str, Container] | None:
    """Returns the role of a pod that runs Flink, with the container that does."""
    for container in (pod.spec.containers or ())[:_MOST_CONTAINERS]:
        if kind := recognise(container, container.variables, pod.metadata.labels or {}, False):
            return kind.removeprefix("flink-"), container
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
        return with_override(_read_configured(kind, env) or Jvm(kind, source=source), env.container)
    stated = _stated(env)
    options = env.get(_MEMORY_OPTIONS)
    if options is None or _is_standalone(env.container):
        source = "a standalone TaskManager's heap is in its configuration"
        return with_override(_read_configured(kind, env) or replace(stated, source=source), env.container)
    env.budget.spend(len(options) // 8)
    reading = launch(((_MEMORY_PLACE, tuple(options.split())),), env)
    jvm = reading.jvm
    source = f"{_MEMORY_OPTIONS} has no -Xmx" if reading.cause is HeapCause.NOTHING else jvm.source
    caps = {"direct": jvm.direct, "metaspace": jvm.metaspace}
    return replace(stated, heap=jvm.heap, source=source, follows_limit=jvm.follows_limit, **caps)


def is_native_task_manager(container: Container) -> bool:
    return _MEMORY_OPTIONS in container.variables and not _is_standalone(container)


def heap_sites(container: Container, least: int, budget: WorkBudget) -> Iterator[HeapSite]:
    """Yields the -Xmx of a native TaskManager. Its arguments stay, as its slots must be those asked for."""
    if is_native_task_manager(container):
        yield from flag_sites(replace(container, command=(), args=()), least, budget)


def by_default(role: str, process: int) -> flink_memory.FlinkMemory:
    """Returns how Flink divides a process size in bytes, if nothing else is set."""
    return _divided(role, {f"{role}.memory.process.size": str(process)})


def _divided(role: str, settings: dict[str, str]) -> flink_memory.FlinkMemory:
    return (flink_memory.task_manager if role == flink.TASKMANAGER else flink_memory.job_manager)(settings)


def native_task_manager(memory: flink_memory.FlinkMemory) -> Json:
    """Returns the arguments and variables of a native TaskManager, from which `read` gets these sizes."""
    own = flink_memory.TaskManagerParts(*memory.parts)
    overhead = memory.process - memory.heap - memory.direct - memory.metaspace - memory.managed
    heaps = own.framework_heap, memory.heap - own.framework_heap
    off_heaps = memory.direct - own.network - own.task_off_heap, own.task_off_heap
    sizes = *heaps, *off_heaps, memory.managed, memory.metaspace, own.network, overhead
    parts = dict(zip(_PARTS, sizes, strict=True))
    parts |= {f"{name}.min": parts[f"{name}.max"] for name in _RANGES}
    options = f"-Xmx{memory.heap} -Xms{memory.heap} -XX:MaxDirectMemorySize={memory.direct}"
    options += f" -XX:MaxMetaspaceSize={memory.metaspace}"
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
    memory, slots = _divided(role, settings), _SLOTS.fullmatch(f"{SLOTS}={settings.get(SLOTS)}")
    # An image may ship other sizes. The entrypoint can add FLINK_PROPERTIES only to a file that is writable.
    is_likely = (
        _PROPERTIES in env.declared and bool(overrides.keys() - {SLOTS})
        if files
        else process_size not in overrides
    )
    jvm = Jvm(kind, direct=memory.direct, process=memory.process, is_configured=True)
    jvm = replace(jvm, metaspace=memory.metaspace, managed=memory.managed, parts=memory.parts)
    jvm = replace(jvm, slots=int(slots[1]) if slots and role == flink.TASKMANAGER else 0)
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
        key: value
        for key, value in settings.items()
        if "memory" in key or "heap" in key or "-Xmx" in value or key == SLOTS
    }


def _stated(env: Environment) -> Jvm:
    """Returns a TaskManager with what its arguments state, which is all but its JVM's own sizes."""
    env.budget.spend(1, 2 * sum(map(len, env.container.args)))
    settings = _memory_settings(env.container)
    return _statements.get(settings, len(settings))


def _memory_settings(container: Container) -> str:
    """Returns the arguments from the first memory setting to the last, which leaves out the pod's own id.

    Its slots follow those, wherever they stand.
    """
    line = " ".join(container.args)
    start = line.find(_PREFIX)
    if start < 0:
        return ""
    end, slots = line.find(" ", line.rfind(_PREFIX)), _SLOTS.match(line, max(0, line.rfind(SLOTS)))
    return f"{line[start:end] if end >= 0 else line[start:]} {slots[0] if slots else ''}"


def _read_statement(text: str) -> Jvm:
    """Adds up the memory settings. There is no process size if one is missing or is a range."""
    sizes = {name: flink_memory.parse_size(value) for name, value in _SETTING.findall(text)}
    parts = {name: size for name in _PARTS if (size := sizes.get(name)) is not None}
    jvm = Jvm("flink-taskmanager", slots=int(found[1]) if (found := _SLOTS.search(text)) else 0)
    if len(parts) < len(_PARTS) or any(sizes.get(f"{name}.min") != parts[f"{name}.max"] for name in _RANGES):
        return jvm
    others = parts["framework.heap.size"], parts["task.off-heap.size"], parts["network.max"]
    return replace(jvm, process=sum(parts.values()), managed=parts["managed.size"], parts=others)


_statements = Memo(_read_statement)
