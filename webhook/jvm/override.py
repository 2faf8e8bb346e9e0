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
from webhook.jvm.rewrite import HEAP_FLAG, SIZE, YOUNG_FLAG, bytes_in
from webhook.kube.pod import Container, EnvVar
from webhook.kube.quantity import ceil_mib

VARIABLE = "_JAVA_OPTIONS"

_MARK = "-Dpodshaper.replaces="
_TEXT = re.compile(r"-Dpodshaper\.replaces=-Xmx([0-9]{1,9})m -Xmx([0-9]{1,9})m -Xms([0-9]{1,9})m")
_SOFT_MAXIMUM = re.compile(rf"-XX:SoftMaxHeapSize={SIZE}")


class Override(Struct, frozen=True, gc=False):
    """The override that a container has, or could be given. Sizes are in MiB."""

    own: int  # the heap that it has without one
    initial: int
    least: int = 0  # The heap can be lowered to this. It is zero if it cannot be lowered.
    heap: int = 0  # This and `index`, its place in `env`, are those of one that is there.
    index: int | None = None
    has_env: bool = True
    before: str = ""  # what a later webhook has added to the variable
    after: str = ""

    def text(self, heap: int) -> str:
        """Returns the variable's value, if it needs one. A larger -Xms in the image would stop the JVM."""
        if heap == self.own:
            return (self.before + self.after).strip()
        initial = heap if self.initial >= (self.heap or self.own) else min(self.initial, heap)
        return f"{self.before}{_MARK}-Xmx{self.own}m -Xmx{heap}m -Xms{initial}m{self.after}"


def is_override(text: str) -> bool:
    return bool(_TEXT.fullmatch(text))


def override_in(container: Container) -> Override | None:
    for index, entry in enumerate(container.env):
        if entry.name == VARIABLE and (found := _TEXT.search(text := entry.value)):
            own, heap, initial = map(int, found.groups())
            return Override(
                own, initial, heap=heap, index=index, before=text[: found.start()], after=text[found.end() :]
            )
    return None


def override_for(container: Container, jvm: Jvm) -> Override | None:
    """Returns the override that a container has, or the one that it is safe to give it."""
    seen = jvm.observed
    least = seen.least_heap if seen and not seen.is_presumed else 0
    if found := override_in(container):
        return replace(found, least=least)
    if not (seen and least and jvm.heap):
        return None
    return Override(ceil_mib(jvm.heap), seen.record.initial, least, has_env=bool(container.env))


def without_override(container: Container) -> Container:
    if not (found := override_in(container)):
        return container
    env, index = list(container.env), found.index or 0
    env[index : index + 1] = [EnvVar(VARIABLE, rest)] if (rest := found.text(found.own)) else []
    return replace(container, env=tuple(env))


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
