"""Works out the heap that HotSpot, the usual JVM, takes from its options.

Those come from JAVA_TOOL_OPTIONS, JDK_JAVA_OPTIONS, the command line and _JAVA_OPTIONS, and each of these
beats those before it.
"""

import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from webhook.jvm.environment import Environment
from webhook.jvm.model import (
    HIDDEN,
    LIMIT,
    SMALL_PERCENT,
    HeapCause,
    HeapReading,
    HeapShare,
    Jvm,
    Memo,
    OptionPlace,
    PlaceKind,
    Unknown,
    is_hidden,
)
from webhook.kube.quantity import MIB, SHIFTS

COMMAND_LINE = OptionPlace(PlaceKind.COMMAND_LINE, "the command line")
_TOOL_OPTIONS = OptionPlace(PlaceKind.WEAK_VARIABLE, "JAVA_TOOL_OPTIONS")
_JDK_OPTIONS = OptionPlace(PlaceKind.WEAK_VARIABLE, "JDK_JAVA_OPTIONS")
_OVERRIDES = OptionPlace(PlaceKind.STRONG_VARIABLE, "_JAVA_OPTIONS")
OWN_VARIABLES = frozenset({_TOOL_OPTIONS.name, _JDK_OPTIONS.name, _OVERRIDES.name})
"""Java reads these variables itself, however it is started. `launch` reads no others."""

Options = tuple[str, ...]
Places = tuple[tuple[OptionPlace, Options], ...]
"""The options of a command line in order, each run of them with the place that it came from."""

_SENTENCES = {
    HeapCause.NOTHING: "",  # What this means depends on who starts the JVM, so each reader has its own words.
    HeapCause.XMX: "{flag}",
    HeapCause.XMX_FROM_LIMIT: "{flag} comes from the container's memory",
    HeapCause.XMX_HIDDEN: "{flag} is set at run time",
    HeapCause.MAX_RAM: "-XX:MaxRAM",
    HeapCause.PERCENTAGE: "the heap is a percentage of the limit",
    HeapCause.SCRIPT_PERCENTAGE: "{place} makes the heap a percentage of the limit",
    HeapCause.OPTIONS_FILE: "{place} names an options file",
    HeapCause.HIDDEN_VARIABLE: "{place} comes from valueFrom or is set at run time",
    HeapCause.HIDDEN_PART: "part of {place} is set at run time",
    HeapCause.ERGONOMICS: "the JVM works the heap out at run time",
    HeapCause.REFUSED: "the JVM would refuse its options",
}
_FOLLOW_LIMIT = frozenset({HeapCause.XMX_FROM_LIMIT, HeapCause.PERCENTAGE, HeapCause.SCRIPT_PERCENTAGE})

_SIZE = re.compile(r"(?:0[xX]([0-9a-fA-F]{1,20})|([0-9]{1,24}))([kKmMgGtT]?)")
_NUMBER = re.compile(r"[0-9]{1,9}(?:\.[0-9]{1,20})?")
_NETTY_CAP = re.compile(r"-Dio\.netty\.maxDirectMemory=([0-9]{1,18})")  # beside the JVM's own cap
_ADDRESS_SPACE = 1 << 47

_SHORT_FORMS = {"-Xmx": "MaxHeapSize", "-Xms": "InitialHeapSize", "-Xmn": "NewSize", "-Xss": "StackSize"}
_OPENJ9_FORMS = ("-Xmxcl", "-Xmso", "-Xmns", "-Xmnx", "-Xssi")  # These only begin as those do.
_FLOORS = ("InitialHeapSize", "MinHeapSize", "SoftMaxHeapSize")  # None may exceed the maximum.
_CAPS = ("MaxDirectMemorySize", "MaxMetaspaceSize", "ReservedCodeCacheSize")
_BESIDE_THE_HEAP = ("MaxMetaspaceSize", "ReservedCodeCacheSize", "Netty")
_SIZES = {*_SHORT_FORMS.values(), *_FLOORS, *_CAPS, "MaxRAM"}
DEFAULT_CODE_CACHE = 240 * MIB
_SMALLEST = {"MaxHeapSize": 3 * MIB, "InitialHeapSize": MIB, "StackSize": 136 << 10}
_SHARES = {"MaxRAMPercentage", "MinRAMPercentage", "MaxRAMFraction"}
_OTHER_ERGONOMICS = {
    "+AggressiveHeap",
    "-UseContainerSupport",
    "ErgoHeapSizeLimit",
    "MinRAMFraction",
    "DefaultMaxRAMFraction",
}
_COLLECTORS = {"UseSerialGC", "UseParallelGC", "UseG1GC", "UseZGC", "UseShenandoahGC", "UseEpsilonGC"}
# A hidden value after one of these is taken for that option's value, such as a pod's IP or a password.
_VALUE_PREFIXES = ("-D", "-javaagent:", "-agent", "-Xlog", "-Xbootclasspath", "--")

CLASS_PATH = frozenset({"-cp", "-classpath", "--class-path"})
_TAKES_VALUE = CLASS_PATH | {
    *("-p", "--module-path", "--upgrade-module-path", "--add-modules", "--limit-modules", "--patch-module"),
    *("--add-opens", "--add-exports", "--add-reads", "--enable-native-access", "--source"),
}
_MODULE = frozenset({"-m", "--module"})
_ONLY_PRINTS = frozenset({"-version", "--version", "-help", "--help", "-h", "-?", "--list-modules"})
_LAUNCHER_ONLY = _TAKES_VALUE | _MODULE | _ONLY_PRINTS | {"-jar"}

_WORD = re.compile(r"""(?:[^\s"']++|"[^"]*+"|'[^']*+')++|["']""", re.ASCII)
_OPTIONS_FILE = re.compile(r"(?<!\S)(?:@|-XX:VMOptionsFile=)(\S+)")
_QUOTED = re.compile(r""""([^"]*)"|'([^']*)'""")


class _RefusedError(Exception):
    """The JVM would exit with an error instead of starting."""


def _reading(
    cause: HeapCause,
    place: OptionPlace | None = None,
    heap: int | None = None,
    direct: int = 0,
    share: HeapShare | None = None,
) -> HeapReading:
    source = _SENTENCES[cause]
    if place:
        # Where a variable holds a bare size, its user never wrote an -Xmx.
        flag = place.name if place.kind is PlaceKind.SCRIPT_SIZE else f"-Xmx in {place.name}"
        source = source.format(flag=flag, place=place.name)
    return HeapReading(cause, place, Jvm("java", heap, source, cause in _FOLLOW_LIMIT, direct, share=share))


def _parse_size(text: str) -> int:
    """Reads an integer with at most one binary suffix."""
    if match := _SIZE.fullmatch(text):
        hexadecimal, decimal, suffix = match.groups()
        size = (int(decimal) if decimal else int(hexadecimal, 16)) << SHIFTS[suffix.lower()]
        if size < _ADDRESS_SPACE:
            return size
    raise _RefusedError


def _parse_percent(text: str) -> float:
    if not _NUMBER.fullmatch(text) or not 0 < float(text) <= 100:
        raise _RefusedError
    return float(text)


class _Flags:
    """Collects options from the weakest to the strongest, because the last of each kind wins."""

    def __init__(self) -> None:
        self._sizes: dict[str, int] = {}
        self._shares: dict[str, float] = {}
        self._share_place: OptionPlace | None = None
        self._script_percent = 0.0
        self._collectors: set[str] = set()
        # The last option that set the heap, or that may have.
        self._decider: tuple[HeapCause, OptionPlace] | None = None
        # Why the default heap cannot be worked out. It matters only if nothing sets the heap.
        self._doubt: tuple[HeapCause, OptionPlace | None] | None = None
        self._hidden_caps: set[str] = set()
        self._reads_memory = False

    def add(self, options: Iterable[str], place: OptionPlace) -> None:
        """Takes one place's options, which beat all earlier ones."""
        for option in options:
            if (name := _SHORT_FORMS.get(option[:4])) and not option.startswith(_OPENJ9_FORMS):
                self._set(name, option[4:], place)
                if name == "InitialHeapSize" and name in self._sizes:
                    self._sizes["MinHeapSize"] = self._sizes[name]
                elif name == "InitialHeapSize":
                    self._sizes.pop("MinHeapSize", None)
            elif option.startswith(("@", "-XX:VMOptionsFile=", "-XX:Flags=")):
                self._hide(HeapCause.OPTIONS_FILE, place)
            elif option.startswith("-XX:"):
                name, _, value = option[4:].partition("=")
                self._set(name, value, place)
            elif found := _NETTY_CAP.fullmatch(option):
                self._sizes["Netty"] = int(found[1])
            elif option == HIDDEN and place.kind is not PlaceKind.COMMAND_LINE:
                self._hide(HeapCause.HIDDEN_VARIABLE, place)
            elif is_hidden(option) and not option.startswith(_VALUE_PREFIXES):
                self._hide(HeapCause.HIDDEN_PART, place)

    def result(self) -> HeapReading:
        """Returns what the options say about memory, or raises `_RefusedError`."""
        reading, sizes = self._heap(), self._sizes
        if not (self._hidden_caps or self._reads_memory) and sizes.keys().isdisjoint(_BESIDE_THE_HEAP):
            return reading
        code_cache = max(0, sizes.get("ReservedCodeCacheSize", 0) - DEFAULT_CODE_CACHE)
        hidden = min(self._hidden_caps - sizes.keys(), default="")
        jvm = replace(
            reading.jvm,
            non_heap=sizes.get("MaxMetaspaceSize", 0) + sizes.get("Netty", 0) + code_cache,
            metaspace=sizes.get("MaxMetaspaceSize", 0),
            reads_memory=self._reads_memory,
            doubt=hidden and f"its -XX:{hidden} is set at run time",
        )
        return replace(reading, jvm=jvm)

    def _heap(self) -> HeapReading:
        if len(self._collectors) > 1:
            raise _RefusedError
        direct = self._sizes.get("MaxDirectMemorySize", 0)
        heap = self._sizes.get("MaxHeapSize")
        for name, size in self._sizes.items():
            if 0 < size < _SMALLEST.get(name, 0) or (heap is not None and size > heap and name in _FLOORS):
                raise _RefusedError
        if decider := self._decider or self._doubt:
            is_share = decider[0] is HeapCause.SCRIPT_PERCENTAGE
            return _reading(*decider, heap, direct, HeapShare(self._script_percent) if is_share else None)
        least = max(self._sizes.get("InitialHeapSize", 0), self._sizes.get("MinHeapSize", 0))
        if "MaxRAM" in self._sizes:
            if share := self._share_of_max_ram():
                return _reading(HeapCause.MAX_RAM, None, max(share, least), direct)
            return _reading(HeapCause.ERGONOMICS)
        if not self._shares:
            return _reading(HeapCause.NOTHING, direct=direct)
        is_assumed = self._shares.keys() == {"MinRAMPercentage"}
        small = self._shares.get("MinRAMPercentage", SMALL_PERCENT)
        of_limit = HeapShare(self._percent(), least, is_assumed=is_assumed, small_percent=small)
        return _reading(HeapCause.PERCENTAGE, self._share_place, direct=direct, share=of_limit)

    def _set(self, name: str, value: str, place: OptionPlace) -> None:
        """Records an option under its -XX name, if it bears on memory."""
        if name == "MaxHeapSize":
            self._set_heap(value, place)
        elif name in _SIZES and not is_hidden(value):
            self._sizes[name] = _parse_size(value)
        elif is_hidden(name):
            self._hide(HeapCause.HIDDEN_PART, place)
        elif name in _OTHER_ERGONOMICS:
            self._doubt = HeapCause.ERGONOMICS, None
        elif name[1:] in _COLLECTORS:
            (self._collectors.add if name[0] == "+" else self._collectors.discard)(name[1:])
        elif is_hidden(value):
            self._sizes.pop(name, None)
            self._reads_memory |= LIMIT in value
            if name in _CAPS:
                self._hidden_caps.add(name)
            if name in _SHARES or name in _FLOORS or name == "MaxRAM":
                self._doubt = HeapCause.HIDDEN_PART, place
        elif name in _SHARES:
            self._shares[name], self._share_place = _parse_percent(value), place

    def _set_heap(self, value: str, place: OptionPlace) -> None:
        if LIMIT in value:
            self._hide(HeapCause.XMX_FROM_LIMIT, place)
        elif HIDDEN in value:
            self._hide(HeapCause.XMX_HIDDEN, place)
        elif place.kind is PlaceKind.SCRIPT_SIZE and value.endswith("%"):
            self._script_percent = _parse_percent(value[:-1])
            self._hide(HeapCause.SCRIPT_PERCENTAGE, place)
        elif heap := _parse_size(value):
            self._sizes["MaxHeapSize"] = heap
            self._decider = HeapCause.XMX, place
        else:
            raise _RefusedError

    def _hide(self, cause: HeapCause, place: OptionPlace) -> None:
        """Forgets the heap so far, which something unseen may replace. A later flag still beats that."""
        self._sizes.pop("MaxHeapSize", None)
        self._decider = cause, place

    def _percent(self) -> float:
        return min(100, self._shares.get("MaxRAMPercentage", 100 / self._shares.get("MaxRAMFraction", 4)))

    def _share_of_max_ram(self) -> int | None:
        """Returns the share of -XX:MaxRAM, or None where we cannot be sure of it."""
        ram, shares = self._sizes["MaxRAM"], self._shares
        heap = int(ram * self._percent() / 100)
        # Small heaps follow other rules, and versions differ on capping large ones for compressed pointers.
        smallest = min(heap, ram * shares.get("MinRAMPercentage", SMALL_PERCENT) / 100)
        return None if smallest < 128 * MIB or heap > min(ram, 29 << 30) else heap


def split_arguments(arguments: Sequence[str]) -> Options | None:
    """Returns the JVM's own options among the arguments of `java`, or None if it would run no application."""
    options: list[str] = []
    words = iter(arguments)
    for word in words:
        if word in _TAKES_VALUE:
            next(words, None)
        elif word in _ONLY_PRINTS:
            return None
        elif word in _MODULE:
            if next(words, "-").startswith("-"):
                raise Unknown(_SENTENCES[HeapCause.REFUSED])
            return tuple(options)
        elif word.startswith("--module="):
            return tuple(options)
        elif word.startswith(("-", "@")):
            options.append(word)
        elif not word:
            # A quoted variable that is not set leaves an empty main class.
            raise Unknown(_SENTENCES[HeapCause.REFUSED])
        elif is_hidden(word) and options[-1:] != ["-jar"]:
            options.append(word)  # This may be the main class, or more options.
        else:
            return tuple(options)
    if any(word.startswith("@") or is_hidden(word) for word in options):
        raise Unknown("the main class is in an options file or set at run time")
    return None


def launch(places: Places, env: Environment) -> HeapReading:
    """Reads the JVM that starts with this command line and environment."""
    tool = env.get(_TOOL_OPTIONS.name) or ""
    jdk = env.get(_JDK_OPTIONS.name) or ""
    strongest = env.get(_OVERRIDES.name) or ""
    if env.configuration.files:
        tool, jdk, strongest = (_with_files(text, env) for text in (tool, jdk, strongest))
        places = tuple((place, _options_with_files(options, env)) for place, options in places)
    size = len(tool) + len(jdk) + len(strongest)
    steps = 8 + size // 3
    for _, options in places:
        steps += 2 * len(options)
        size += len(options) + sum(map(len, options))
    env.budget.spend(steps, size)
    inputs = tool, jdk, places, strongest
    return _launch(inputs) if env.budget.is_trial else _launches.get(inputs, size)  # A trial is remembered.


def read_options(options: Options, env: Environment) -> HeapReading:
    """Reads some options as if they were the JVM's only ones."""
    size = sum(map(len, options))
    env.budget.spend(10 + 2 * len(options), size)
    return _launches.get(("", "", ((COMMAND_LINE, options),), ""), size)


def _launch(inputs: tuple[str, str, Places, str]) -> HeapReading:
    tool, jdk, places, strongest = inputs
    flags = _Flags()
    try:
        if tool:
            flags.add(_vm_variable(tool), _TOOL_OPTIONS)
        if jdk:
            flags.add(_launcher_variable(jdk), _JDK_OPTIONS)
        for place, options in places:
            flags.add(map(_with_x_prefix, options), place)
        if strongest:
            flags.add(_vm_variable(strongest), _OVERRIDES)
        return flags.result()
    except _RefusedError:
        return _reading(HeapCause.REFUSED)


_launches = Memo(_launch)


def _with_files(text: str, env: Environment) -> str:
    """Returns options with the flags of each mounted options file in place of its name."""
    env.budget.spend(1, len(text))
    files = dict(env.configuration.files) if "@" in text or "VMOptionsFile" in text else None

    def flags(found: re.Match[str]) -> str:
        content = files.get(found[1], found[0]) if files else found[0]
        env.budget.spend(1, len(content))
        return " ".join(line.rpartition(": ")[2] for line in content.splitlines())

    return _OPTIONS_FILE.sub(flags, text) if files else text


def _options_with_files(options: Options, env: Environment) -> Options:
    return tuple(
        word
        for option in options
        for word in (_with_files(option, env).split() if _OPTIONS_FILE.fullmatch(option) else (option,))
    )


def _with_x_prefix(option: str) -> str:
    """Turns -mx and -ms into -Xmx and -Xms. The launcher takes the old forms, but the JVM itself does not."""
    return "-X" + option[1:] if option.startswith(("-mx", "-ms")) else option


def _vm_variable(text: str) -> list[str]:
    """Returns the options in a variable that the JVM itself reads. It refuses those of the launcher."""
    words = _split_variable(text)
    for word in words:
        if word in _LAUNCHER_ONLY or word != _with_x_prefix(word) or not (word[:1] == "-" or is_hidden(word)):
            raise _RefusedError
    return words


def _launcher_variable(text: str) -> list[str]:
    """Returns the options in JDK_JAVA_OPTIONS, which may not name the application."""
    options = []
    words = iter(_split_variable(text))
    for word in words:
        if word in _TAKES_VALUE:
            next(words, None)
        elif word in _LAUNCHER_ONLY or not (word.startswith(("-", "@")) or is_hidden(word)):
            raise _RefusedError
        else:
            options.append(_with_x_prefix(word))
    return options


def _split_variable(text: str) -> list[str]:
    """Splits a variable into words as Java does, which honours quotes but has no escapes."""
    words = _WORD.findall(text)
    if '"' in words or "'" in words:
        raise _RefusedError  # A quote has no partner.
    return [_QUOTED.sub(lambda match: match[1] or match[2] or "", word) for word in words]
