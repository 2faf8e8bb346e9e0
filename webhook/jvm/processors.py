"""How a JVM counts its processors, from which it picks its collector and sizes its thread pools.

With a CPU limit it counts that, rounded up. With none, a JVM from before October 2022 counts its request
(JDK-8281181), and a later one counts the node's. -XX:ActiveProcessorCount beats them all.
"""

import re
from collections.abc import Mapping

from msgspec import Struct

from webhook.budget import spend
from webhook.formats.agent import Version
from webhook.jvm.model import Jvm
from webhook.jvm.override import VARIABLE
from webhook.jvm.rewrite import LONGEST_TEXT, Place, texts_of, variable_in, with_texts
from webhook.kube.pod import Container

OPTION = "-XX:ActiveProcessorCount="
SERVER_PROCESSORS, SERVER_MIB = 2, 1792  # With less of either, HotSpot picks the Serial collector.

_WEAK_VARIABLE = "JAVA_TOOL_OPTIONS"
_MARK = "-Dpodshaper.counts=request"
_OURS = re.compile(rf" ?{re.escape(_MARK)} {OPTION}[0-9]{{1,9}}")
_COUNT = re.compile(rf"{OPTION}(?:([1-9][0-9]{{0,8}})|[$])")  # A count under 1 leaves it to the JVM.
_OPTIONS_VARIABLES = ("OPTS", "OPTIONS", "ARGS", "FLAGS")  # the ends of their names
_COLLECTOR = re.compile(r"-XX:\+(?:Use\w{1,20}GC|AlwaysActAsServerClassMachine|AggressiveHeap)\b")
_FIRST_TO_IGNORE = {11: 17, 17: 5, 18: 2}  # the first update of each release that ignores the request
_NUMBERS = r"(?:1\.(?=[678]\b))?([0-9]{1,2})(?:(?:\.0[._]0?_?|u)([0-9]{1,3}))?(?![0-9a-z])"
# An application's own tag may be any number, so one counts only beside a word for Java, or in a JDK's image.
_JAVA_IN_NAME = re.compile(rf"(?:(?:temurin|jdk|jre|corretto)-?|java){_NUMBERS}")
_JDK_IMAGE = re.compile(
    r"(?:^|/)(?:(?:eclipse-)?temurin|(?:adopt|zulu-|liberica-)?open(?:jdk|jre)(?:-[a-z]+){0,2}|jdk|jre"
    rf"|amazoncorretto|sapmachine):{_NUMBERS}"
)
_LAST_OF_IMAGE_JAVA = (8, 0, 111)  # Docker's image `java` was given up then.
_LONGEST_IMAGE = 256
_WEIGHT = 50  # A cgroup's weight is coarser than a request, by less than this many thousandths of a core.


class ProcessorCount(Struct, frozen=True, gc=False, array_like=True):
    """What a container shows of how its JVM counts processors when it has no CPU limit."""

    follows_request: bool | None = None  # None if its version is not known
    stated: int = 0  # its owner's -XX:ActiveProcessorCount, or -1 if that is set at run time
    told: bool = False  # It has ours.
    variable: tuple[Place, str] | None = None  # where ours is, or can be put

    def for_requests(self, own: int, given: int) -> int:
        """Returns the count to tell a JVM that has asked for `own` and gets `given`. Zero is none.

        With one it would take the Serial collector, which only an old JVM has had already.
        """
        if not (own or given):
            return 0
        if self.follows_request and own != 1000:  # With just that, it may have counted the node's.
            return whole_processors(own)
        return max(SERVER_PROCESSORS, whole_processors(max(own, given)))

    def texts(self, count: int, texts: Mapping[Place, str]) -> dict[Place, str]:
        """Returns `texts` with our option for this count or, for zero, without it."""
        if not self.variable:
            return dict(texts)
        place, old = self.variable[0], texts.get(*self.variable)
        ours = f" {_MARK} {OPTION}{count}" if count else ""
        new = (_OURS.sub(ours, old) if self.told else old + ours).strip()
        return {**texts, place: new} if new != old.strip() else dict(texts)


def count_of(container: Container, jvm: Jvm) -> ProcessorCount:
    spend(12 + sum(len(text) for _, text in texts_of(container)) // 256)
    version, own = _version(container, jvm), without_count(container)
    values = (each.value for each in own.env if each.name.endswith(_OPTIONS_VARIABLES))
    texts = (each[:LONGEST_TEXT] for each in (*own.command, *own.args, *values) if OPTION in each)
    stated = max((int(count or -1) for text in texts for count in _COUNT.findall(text)), default=0)
    if variable := _variable_with_count(container):
        return ProcessorCount(_follows_request(version), stated, True, variable)
    variable = _variable_for_count(container, jvm) if _takes_option(version) else None
    return ProcessorCount(_follows_request(version), stated, False, variable)


def _variable_for_count(container: Container, jvm: Jvm) -> tuple[Place, str] | None:
    """A variable in `env` hides one from `envFrom` or the image. Images seldom have the strong one."""
    weak, strong = variable_in(container, _WEAK_VARIABLE), variable_in(container, VARIABLE)
    if declared := next((each for each in (weak, strong) if each and each[1].strip()), None):
        return declared
    seen = jvm.observed.record if jvm.observed else None
    is_seen_without = seen and seen.takes_override
    is_in_image = seen and not seen.percent
    is_in_source = any(VARIABLE.startswith(each.prefix) for each in container.env_from)
    may_have_it = (is_in_image or is_in_source) and not is_seen_without
    return None if may_have_it or VARIABLE in container.variables else strong


def _takes_option(version: Version | None) -> bool:
    """A JVM refuses to start with an option that it does not know. This one came with 10, and then 8u191."""
    return not version or version[0] >= 10 or (version[0] == 8 and not 0 < version[2] < 191)


def without_count(container: Container) -> Container:
    """Returns a container without our option."""
    found = _variable_with_count(container)
    return with_texts(container, {found[0]: without_count_in(found[1])}) if found else container


def without_count_in(text: str) -> str:
    return _OURS.sub("", text).strip()


def _variable_with_count(container: Container) -> tuple[Place, str] | None:
    for index, entry in enumerate(container.env):
        if entry.name in (VARIABLE, _WEAK_VARIABLE) and _MARK in entry.value and _OURS.search(entry.value):
            return ("env", index), entry.value
    return None


def _version(container: Container, jvm: Jvm) -> Version | None:
    """Returns the version that an agent has seen, or that the image's name gives. Its update may be zero."""
    if jvm.observed and not jvm.observed.is_presumed and jvm.observed.record.version[0]:
        return jvm.observed.record.version
    name = container.image[:_LONGEST_IMAGE].partition("@")[0]
    if name.rpartition("library/")[2].partition(":")[0] == "java":
        return _LAST_OF_IMAGE_JAVA
    found = _JAVA_IN_NAME.search(name) or _JDK_IMAGE.search(name)
    return (int(found[1]), 0, int(found[2] or 0)) if found and int(found[1]) >= 6 else None


def _follows_request(version: Version | None) -> bool | None:
    if not version or (version[0] in _FIRST_TO_IGNORE and not version[2]):
        return None
    return version[0] < 19 and not 0 < _FIRST_TO_IGNORE.get(version[0], 0) <= version[2]


def whole_processors(thousandths: int) -> int:
    return max(1, -(-thousandths // 1000))


def requests_alike(request: int, *, is_known: bool) -> range:
    """Returns the requests from which an old JVM counts as many processors as from this one.

    It rounds up under version 1 of cgroups, and to the nearest under version 2. One that is not known to be
    old is kept from the second only where its collector is at stake. Under version 1 it takes exactly one
    core for no request, and counts the node's.
    """
    top = 1000 * whole_processors(request)
    if top == 1000:
        return range(top, top + 1) if is_known and request == top else range(max(top, request + 1))
    half = top - 500
    if request <= half:
        return range(top - 999, half + 1)
    is_rounded = is_known or top == 1000 * SERVER_PROCESSORS
    return range(min(request, half + _WEIGHT) if is_rounded else top - 999, top + 1)


def names_collector(container: Container) -> bool:
    """Says whether a container's own flags settle its collector."""
    return any(_COLLECTOR.search(text) for _, text in texts_of(container))
