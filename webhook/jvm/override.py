"""Moves a heap that the pod does not show, by a variable that beats every other option of the JVM's.

The variable's text is all that marks it as ours. It names the owner's heap, so the line in which the JVM
reports the variable says what was changed, and by whom.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from webhook.jvm.model import Jvm
from webhook.jvm.rewrite import HEAP_FLAG, SIZE, YOUNG_FLAG, Place, bytes_in, variable_in, with_texts
from webhook.kube.pod import Container
from webhook.kube.quantity import MIB, ceil_mib

VARIABLE = "_JAVA_OPTIONS"

_MARK = "-Dpodshaper.replaces="
_TEXT = re.compile(r"-Dpodshaper\.replaces=-Xmx([0-9]{1,9})m -Xmx([0-9]{1,9})m -Xms([0-9]{1,9})m")
_SOFT_MAXIMUM = re.compile(rf"-XX:SoftMaxHeapSize={SIZE}")


class Override(Struct, frozen=True, gc=False):
    """The override that a container has, or could be given. Sizes are in MiB."""

    own: int  # the heap that it has without one
    initial: int
    least: int = 0  # The heap can be lowered to this. It is zero if it cannot be lowered.
    heap: int = 0  # that of one that is there
    place: Place = ("env", VARIABLE)
    before: str = ""  # what else the variable holds
    after: str = ""

    def texts(self, heap: int, follows: int = 0) -> dict[Place, str]:
        """Returns the variable's value, if it needs one. A larger -Xms in the image would stop the JVM."""
        if heap == self.own:
            return {self.place: (self.before + self.after).strip()}
        initial = heap if self.initial >= (self.heap or self.own) else min(self.initial, heap)
        return {self.place: f"{self.before}{_MARK}-Xmx{self.own}m -Xmx{heap}m -Xms{initial}m{self.after}"}


def is_override(text: str) -> bool:
    return bool(_TEXT.fullmatch(text))


def override_in(container: Container) -> Override | None:
    for index, entry in enumerate(container.env):
        if entry.name == VARIABLE and (found := _TEXT.search(text := entry.value)):
            own, heap, initial = map(int, found.groups())
            return Override(own, initial, 0, heap, ("env", index), text[: found.start()], text[found.end() :])
    return None


def override_for(container: Container, jvm: Jvm, initial: int, least: int) -> Override | None:
    """Returns the override that a container has or could be given, for an -Xms of `initial` MiB."""
    if found := override_in(container):
        return replace(found, least=least)
    if not (variable := variable_in(container, VARIABLE)):
        return None
    place, text = variable
    return Override(ceil_mib(jvm.heap or 0), initial, least, place=place, before=text and f"{text} ")


def with_override(jvm: Jvm, container: Container) -> Jvm:
    """Returns a JVM that was read without the container's override, as it runs with that."""
    if not (found := override_in(container)):
        return jvm
    if jvm.kind != "java" and not jvm.heap:
        return jvm.with_late_heap(found.heap * MIB, f"-Xmx in {VARIABLE}")
    return replace(jvm, heap=found.heap * MIB, likely_heap=0, follows_limit=False, share=None)


def without_override(container: Container) -> Container:
    found = override_in(container)
    return with_texts(container, found.texts(found.own)) if found else container


class OwnOptions(NamedTuple):
    """What a running JVM's options say of its heap, in bytes and leaving out our override."""

    heap: int
    least: int
    is_overridden: bool


def own_options(options: Sequence[str]) -> OwnOptions:
    """Reads the options as a JVM lists them, from the weakest to the strongest."""
    end = next((at for at, each in enumerate(options) if each.startswith(_MARK)), len(options))

    def last(flag: re.Pattern[str]) -> int:
        found = filter(None, map(flag.fullmatch, reversed(options[:end])))
        return next((bytes_in(each[1]) for each in found), 0)

    return OwnOptions(last(HEAP_FLAG), max(2 * last(YOUNG_FLAG), last(_SOFT_MAXIMUM)), end < len(options))
