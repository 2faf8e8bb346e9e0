"""Reads JVMs that a script inside the image starts, such as Tomcat's or Kafka's.

A pod does not show that script. The catalogue says which variables, arguments and files the script passes on
to `java`. For an image that is not in it, we go by the variables that such scripts read by convention.
"""

import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from webhook.jvm import general, paketo
from webhook.jvm.catalogue.matching import ProductMatch
from webhook.jvm.catalogue.schema import FILES, JvmProduct, SizeVariable
from webhook.jvm.configuration import settings_in
from webhook.jvm.environment import Environment
from webhook.jvm.hotspot import OWN_VARIABLES, Options, launch
from webhook.jvm.model import HIDDEN, HeapCause, HeapReading, HeapShare, Jvm, OptionPlace, PlaceKind

# Each of these is what one family of scripts reads, whatever the product.
_CONVENTIONS = (
    JvmProduct("tomcat", flag_variables=("JAVA_OPTS", "JAVA_OPTS_APPEND", "CATALINA_OPTS")),
    JvmProduct("jetty", flag_variables=("JAVA_OPTIONS", "JAVA_OPTS_APPEND")),
    JvmProduct("kafka", flag_variables=("KAFKA_HEAP_OPTS", "KAFKA_JVM_PERFORMANCE_OPTS", "KAFKA_OPTS")),
    JvmProduct("cassandra", heap_variables=(SizeVariable("MAX_HEAP_SIZE"),)),
    JvmProduct(
        "hadoop",
        flag_variables=("HADOOP_OPTS",),
        heap_variables=(SizeVariable("HADOOP_HEAPSIZE", "m"), SizeVariable("HADOOP_HEAPSIZE_MAX", "m")),
    ),
)
VARIABLES = OWN_VARIABLES.union(*(family.variables for family in _CONVENTIONS))
"""Any of these marks a container as a JVM."""

_JVM_DEFAULT_PERCENT = 25
_HEAP_FLAG = re.compile(r"-Xmx\S*|-XX:MaxHeapSize=\S*")
_BYTES_SUFFIX = re.compile(r"(?<=[kmgtKMGT])i?[bB]?$")
_Places = Iterator[tuple[OptionPlace, Options]]


def read(argv: Sequence[str], env: Environment) -> Jvm | None:
    """Returns the JVM behind the image's program, or None if there is no sign of one.

    `argv` is empty where the container runs the image's own entrypoint with no arguments.
    """
    match = env.match
    if match.is_no_jvm:
        return None
    entries = _entries(env)
    # A product's image also runs its charts' set-up scripts, so in an init container the image is no sign.
    is_jvm = bool(env.names(VARIABLES.union(*(each.variables for each in entries)))) or (
        bool(match.entries) and (env.position != "init" or _is_own_start(env))
    )
    if not is_jvm:
        return general.read(env, "no flag sets the heap", is_jvm=False)
    reading = _agreed_reading(entries, argv, env)
    if reading is None:
        jvm = Jvm("java", source="variables disagree about the heap")
    elif _script_disagrees(entries, reading, argv, env):
        jvm = Jvm("java", source="a mounted script and a variable disagree about the heap")
    else:
        jvm = _judged(reading, env)
        if (jvm.heap or jvm.share) and _rests_on_convention(reading.place, match):
            jvm = replace(jvm, may_be_ignored=True)
    if jvm.heap:
        jvm = replace(jvm, by_script=True)
        if not _starts_the_jvm(argv, env):
            may_pass_it_on = argv[0].endswith(".sh") or "entrypoint" in argv[0]
            doubt = "its command is not known to be the JVM"
            jvm = replace(jvm, certain=jvm.certain and may_pass_it_on, doubt=doubt)
        elif env.configuration.hides_variables and not jvm.certain:
            jvm = replace(jvm, doubt="an envFrom that was not read may set a stronger variable")
    return paketo.with_reserved(jvm, env) if any(each.calculator for each in match.entries) else jvm


def described(jvm: Jvm, match: ProductMatch) -> Jvm:
    """Returns the JVM with its product's name and needs."""
    if not match.entries or match.is_no_jvm:
        return jvm
    entry = match.entries[0]
    return replace(
        jvm,
        product=entry.title,
        overhead=entry.overhead,
        off_heap_data=entry.off_heap_data,
        other_processes=entry.other_processes,
    )


def behind_script(script: str, env: Environment) -> Environment:
    """Returns the environment without the heap variables that a script names, and so may have changed."""
    named = set(re.findall(r"\w+", script))
    changes: dict[str, str | None] = {}
    for entry in (*_entries(env), JvmProduct("java", flag_variables=tuple(OWN_VARIABLES))):
        for name in named.intersection((*entry.variables, *entry.default_unless)):
            holds_flags = name in entry.flag_variables and name not in entry.default_unless
            if not holds_flags or "-X" in (env.get(name) or ""):
                changes[name] = HIDDEN
    return env.changed(changes)


def _entries(env: Environment) -> tuple[JvmProduct, ...]:
    """Returns the entries that may describe the container's start script."""
    match = env.match
    if match.entries and not match.is_by_marker:
        entry = match.entries[0]
        if entry.variables or entry.files or entry.heap_arguments or entry.flag_arguments:
            return match.entries
        if entry.default_heap and _is_own_start(env):
            return match.entries  # This script reads nothing at all.
    names = env.names(VARIABLES)
    return (*match.entries, *(each for each in _CONVENTIONS if not names.isdisjoint(each.variables)))


def _rests_on_convention(place: OptionPlace | None, match: ProductMatch) -> bool:
    """Says whether an option is in a variable that neither Java nor this product is known to read."""
    if not place or place.name in OWN_VARIABLES or place.name not in VARIABLES:
        return False
    # An entry that was found by nothing but this very variable shows nothing of the image.
    shown = (
        one for one in match.entries if not match.is_by_marker or one.role or place.name not in one.markers
    )
    return not any(place.name in each.variables for each in shown)


def _is_own_start(env: Environment) -> bool:
    """Says whether the container starts its server in the way that its entry describes."""
    match = env.match
    if match.is_users and not (match.entries[0].starts or match.entries[0].programs):
        return True
    entry, args = match.entries[0], env.container.args
    first = args[0].rpartition("/")[2] if args else ""
    runs_other = first in ("sh", "bash") or (first.endswith(".sh") and bool(entry.starts or entry.programs))
    return match.names_start or not (env.container.command or "-c" in args[1:2] or runs_other)


def _starts_the_jvm(argv: Sequence[str], env: Environment) -> bool:
    """Says whether the program is the image's or the product's own, and not one that shares its variables."""
    match = env.match
    if not argv or match.names_start or any(each.calculator for each in match.entries):
        return True
    if match.entries and not match.is_by_marker and (match.is_users or match.entries[0].variables):
        return _is_own_start(env)
    return not env.container.command and (argv[0].startswith("-") or argv[0].endswith(".jar"))


def _agreed_reading(
    entries: Sequence[JvmProduct], argv: Sequence[str], env: Environment
) -> HeapReading | None:
    """Returns the reading that the entries agree on, or None if they disagree.

    Where there are several, we cannot tell which the image follows, so all that set a heap must set the same.
    """
    readings = [launch(tuple(_places(entry, argv, env)), env) for entry in entries] or [launch((), env)]
    if len(readings) == 1:
        return readings[0]
    # An entry has a say only if it changes what Java's own variables would decide without it.
    baseline = launch((), env)
    deciding = [
        one for one in readings if one.cause is not baseline.cause or one.place != baseline.place
    ] or readings
    if len({(one.jvm.heap, one.jvm.share) for one in deciding}) > 1:
        return None
    return replace(deciding[0], jvm=deciding[0].jvm.with_caps_of([one.jvm for one in readings]))


def _script_disagrees(
    entries: Sequence[JvmProduct], reading: HeapReading, argv: Sequence[str], env: Environment
) -> bool:
    """Says whether a mounted script assigns another heap than the pod's own variables give.

    The assignment may be only a default, or go to a weaker variable, so we cannot tell which counts.
    """
    files = [text for entry in entries for _, text in env.configuration.matching(entry.files, env.budget)]
    if not any(name.isupper() for text in files for name in settings_in(text)):
        return False
    own = _agreed_reading([replace(entry, files=()) for entry in entries], argv, env)
    is_weak = own and own.place and own.place.kind is PlaceKind.WEAK_VARIABLE
    return own is None or (not is_weak and own.jvm.heap not in (None, reading.jvm.heap))


def _judged(reading: HeapReading, env: Environment) -> Jvm:
    """Returns the JVM, once the heap that its script would pass by itself has been taken into account."""
    cause, jvm = reading.cause, reading.jvm
    entry = env.match.entries[0] if env.match.entries else JvmProduct("")
    has_default = not any(env.get(name) for name in entry.default_unless)
    default = entry.default_heap if has_default else None
    is_weak = bool(reading.place and reading.place.kind is PlaceKind.WEAK_VARIABLE)
    passes_xmx = has_default and (entry.own_heap or bool(default and default.size and not env.match.is_users))
    passes_share = bool(default and default.percent not in (0, _JVM_DEFAULT_PERCENT))

    if cause is HeapCause.MAX_RAM:
        return Jvm("java", source="any -Xmx in the image would beat -XX:MaxRAM", direct=jvm.direct)
    if entry.calculator and cause in (HeapCause.NOTHING, HeapCause.PERCENTAGE):
        source = "the image's script sizes the heap from the limit"
        return Jvm("java", source=source, follows_limit=True, direct=jvm.direct)
    if (cause is HeapCause.XMX and is_weak and passes_xmx) or (
        cause is HeapCause.PERCENTAGE and (passes_xmx or (is_weak and passes_share))
    ):
        return Jvm("java", source="the image's script sets its own heap", direct=jvm.direct)
    if cause is HeapCause.NOTHING:
        return _by_default(entry, jvm, env) if default else _by_stray_flags(jvm, env)
    if jvm.share and entry.largest_heap and cause is HeapCause.SCRIPT_PERCENTAGE:
        jvm = replace(jvm, share=replace(jvm.share, most=entry.largest_heap))
    # Any -Xmx in the image would beat a weak variable, and a percentage wherever it stands.
    return replace(jvm, certain=False) if is_weak and (jvm.heap or jvm.share) else jvm


def _by_default(entry: JvmProduct, jvm: Jvm, env: Environment) -> Jvm:
    """Returns the JVM with the product's default heap, unless something that we cannot follow may set one."""
    match, given, default = env.match, env.configuration, entry.default_heap
    if not (default and (match.is_by_image or match.is_users) and _is_own_start(env)):
        return _by_stray_flags(jvm, env)
    if given.hides_variables or (match.is_users and any(map(env.may_inherit, entry.variables))):
        return replace(jvm, source="envFrom may set the heap")
    if given.may_hide(entry.files, env.budget):
        return replace(jvm, source="a mounted file that was not read may set the heap")
    if not match.is_users and general.names_heap(env):
        return replace(jvm, source=f"a heap flag stands where {entry.title} is not known to read it")
    if given.matching((glob for glob in entry.files if "*" not in glob), env.budget) and not entry.own_heap:
        return replace(jvm, source="a mounted file replaces the one with the default heap")
    source = f"the default of {entry.title}"
    if default.percent:
        share = HeapShare(default.percent, most=entry.largest_heap or 0, is_assumed=True)
        return replace(jvm, source=source, follows_limit=True, share=share)
    # We cannot see an image, so the default in our own catalogue is only likely. The policy's is certain.
    if match.is_users:
        return replace(jvm, source=source, heap=default.size)
    return replace(jvm, source=source, likely_heap=default.size)


def _by_stray_flags(jvm: Jvm, env: Environment) -> Jvm:
    found = general.read(env, "no variable sets the heap", is_jvm=True) or jvm
    return replace(found, direct=jvm.direct or found.direct)


def _places(entry: JvmProduct, argv: Sequence[str], env: Environment) -> _Places:
    """Yields the options that the entry's script would pass to `java`, from the weakest to the strongest."""
    names = (FILES, *entry.variables)
    env.budget.spend(len(names) + len(entry.direct_variables))
    for variable in entry.direct_variables:
        if given := (env.get(variable.name) or "").strip():
            size = given + variable.unit * given.isdigit()
            yield _place(variable.name, PlaceKind.SCRIPT_SIZE), (f"-XX:MaxDirectMemorySize={size}",)
    for name in (*(each for each in names if each not in entry.precedence), *entry.precedence):
        if name == FILES:
            yield from _file_places(entry, env)
        elif (value := env.get(name)) and not any(map(env.get, entry.ignored_with.get(name, ()))):
            env.budget.spend(len(value) // 8)
            yield _variable_place(entry, name, value)
    if entry.heap_arguments or entry.flag_arguments:
        yield from _argument_places(entry, argv)


def _place(name: str, kind: PlaceKind = PlaceKind.SCRIPT_VARIABLE) -> OptionPlace:
    return OptionPlace(kind, name)


def _variable_place(entry: JvmProduct, name: str, value: str) -> tuple[OptionPlace, Options]:
    if name in entry.flag_variables or value.lstrip().startswith("-X"):
        # Some scripts eval these variables and others only split them. They differ only over quotes.
        words = tuple(value.split())
        is_doubtful = any(each in value for each in "'\"$`") and _depends_on_eval(words)
        return _place(name), (HIDDEN,) if is_doubtful else words
    if name in entry.percent_variables:
        percent = value.strip().removesuffix("%")
        # A script that is given zero leaves the heap alone.
        return _place(name, PlaceKind.SCRIPT_SIZE), () if percent == "0" else (f"-Xmx{percent}%",)
    unit = next(each.unit for each in entry.heap_variables if each.name == name)
    return _size_place(name, value, unit)


def _size_place(name: str, value: str, unit: str = "") -> tuple[OptionPlace, Options]:
    size = _BYTES_SUFFIX.sub("", value.strip())
    return _place(name, PlaceKind.SCRIPT_SIZE), (f"-Xmx{size}{unit * size.isdigit()}",)


def _file_places(entry: JvmProduct, env: Environment) -> _Places:
    """Yields the options in the entry's files. A place is named by its glob, as a path is the pod's text."""
    units = dict.fromkeys(entry.heap_settings, "") | {each.name: each.unit for each in entry.heap_variables}
    for glob in entry.files if env.configuration.files else ():
        env.budget.spend(len(env.configuration.files))
        for path, text in env.configuration.matching([glob], env.budget):
            env.budget.spend(len(text) // 8)
            lines = [line.rpartition(": ") for line in text.splitlines()]
            if path.rpartition("/")[2] in units:  # The file is named for the one setting that it holds.
                yield _size_place(glob, text)
            # Which of a script's assignments runs, and which of them is the server's, we cannot tell.
            elif len({flag for name, _, flags in lines if name for flag in _HEAP_FLAG.findall(flags)}) > 1:
                yield _place(glob), (f"-Xmx{HIDDEN}",)
            else:
                for name, _, value in lines:
                    if name in units and not value.startswith("-"):
                        yield _size_place(f"{name} in {glob}", value, units[name])
                    elif not name or value.startswith("-"):
                        yield _place(glob), tuple(value.split())


def _argument_places(entry: JvmProduct, argv: Sequence[str]) -> _Places:
    words = [word for argument in argv for word in argument.split()]
    for word, following in zip(words, [*words[1:], ""], strict=False):
        name, equals, value = word.partition("=")
        if name in entry.heap_arguments:
            yield _size_place(name, value if equals else following)
        elif entry.flag_arguments and (flag := word.removeprefix("-J")).startswith("-X"):
            yield _place("the arguments"), (flag,)


def _depends_on_eval(words: Options) -> bool:
    """Says whether a heap flag is quoted, or a word is one that only a second shell would expand."""
    quotes = 0
    for word in words:
        quotes += word.count('"') + word.count("'")
        if word.startswith(("$", "`")):
            return True
        if ("-Xmx" in word or "MaxHeapSize" in word) and (quotes % 2 or word[0] != "-" or word[-1] in "'\""):
            return True
    return False
