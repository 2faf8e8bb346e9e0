"""The text of a container that sets its heap, and the flags that must change with it."""

import re
from collections.abc import Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from webhook.jvm.model import WorkBudget
from webhook.kube.pod import Container, EnvVar
from webhook.kube.quantity import SHIFTS

SIZE = r"([0-9]{1,20}[kmgtKMGT]?)(?!\w)"
HEAP_FLAG = re.compile(rf"(?:-Xmx|-XX:MaxHeapSize=){SIZE}")
# A JVM refuses to start if one of these is above its maximum heap.
_FLOOR_NAME = r"-Xms|(?<![\w-])-ms(?=[0-9])|-XX:(?:Initial|Min|SoftMax)HeapSize="
FLOOR_FLAG = re.compile(rf"(?:{_FLOOR_NAME}){SIZE}")
YOUNG_FLAG = re.compile(rf"(?:-Xmn|-XX:(?:Max)?NewSize=){SIZE}")
# These may put such a flag where we cannot rewrite it. The last two are OpenJ9's, which we do not rewrite.
_HIDDEN_FLOOR = re.compile(
    rf"(?:{_FLOOR_NAME}|-Xmn)(?![0-9]+[kmgtKMGT]?(?!\w))|(?<!\S)@|-XX:(?:VMOptionsFile|Flags)="
    "|-Xmo|-Xsoftmx"
)
# Within a word, such a flag may be meant for another JVM.
_EMBEDDED_FLOOR = re.compile(rf"""(?<=[^\s"'])(?:{_FLOOR_NAME})""")
_OPTIONS_VARIABLE = re.compile("JAVA|JVM|JDK|OPT|ARGS|FLAGS", re.IGNORECASE)
_FLOOR_VARIABLE = re.compile(
    r"XM[SN]|^(?=.*(?:MIN|INIT|START|NEW))(?=.*(?:HEAP|MEM))", re.IGNORECASE | re.DOTALL
)
_MOST_FLOORS = 8
LONGEST_TEXT = 8192

Place = tuple[str, int | str]
"""Where a container's text is: "command", "args" or "env", and an index in that.

One that is yet to be added is at "env" and a variable's name, or at `NEW_ARGS` and the index for its words.
"""
NEW_ARGS = "new-args"


class HeapSite(Struct, frozen=True, gc=False):
    """The text around a heap's size. It may hold secrets, so it goes into patches only."""

    field: str  # with `index`, its `Place`
    index: int | str
    before: str
    after: str
    floors: tuple[tuple[Place, str], ...] = ()  # the other texts that have a flag such as -Xms
    least: int = 0  # The heap can be lowered to this many MiB. It is zero if it cannot be lowered.

    def texts(self, mebibytes: int, follows: int = 0) -> dict[Place, str]:
        """Returns every text that changes for a heap of `mebibytes`.

        A flag such as -Xms gets that size too if it is larger, or if it is exactly `follows` bytes.
        """

        def followed(flag: re.Match[str]) -> str:
            size = bytes_in(flag[1])
            is_moved = size > mebibytes << 20 or size == follows != 0
            return f"{flag[0].removesuffix(flag[1])}{mebibytes}m" if is_moved else flag[0]

        others = ((place, old, FLOOR_FLAG.sub(followed, old)) for place, old in self.floors)
        own = {(self.field, self.index): FLOOR_FLAG.sub(followed, f"{self.before}{mebibytes}m{self.after}")}
        return own | {place: new for place, old, new in others if new != old}


def variable_in(container: Container, name: str) -> tuple[Place, str] | None:
    """Returns the place and the text of a variable to add options to, unless its value is hidden."""
    for index in reversed(range(len(container.env))):
        if (entry := container.env[index]).name == name:
            is_hidden = entry.value_from or len(entry.value) > LONGEST_TEXT
            return None if is_hidden else (("env", index), entry.value)
    return ("env", name), ""


def flag_sites(container: Container, least: int, budget: WorkBudget) -> Iterator[HeapSite]:
    """Yields the site of each -Xmx. Its heap may be lowered to `least` MiB, if nothing stands in the way."""
    budget.spend(sum(len(text) // 64 for _, text in texts_of(container) if len(text) <= LONGEST_TEXT))
    for place, text in texts_of(container):
        for flag in HEAP_FLAG.finditer(text if len(text) <= LONGEST_TEXT else ""):
            site = HeapSite(*place, text[: flag.start(1)], text[flag.end(1) :])
            yield _with_floors(site, container, least, budget)


def least_heap_beside(container: Container, least: int, budget: WorkBudget) -> int:
    """Returns `least`, or the MiB that a stated young generation calls for if that is more."""
    texts = flagged_texts(container, budget).values()
    young = (bytes_in(size) >> 20 for text in texts for size in YOUNG_FLAG.findall(text))
    return max(least, 2 * max(young, default=0))


def flagged_texts(container: Container, budget: WorkBudget) -> dict[Place, str]:
    """Returns the texts that may hold a JVM's flag. One that is too long to rewrite is cut just past that."""
    budget.spend(sum(1 + len(text) // 256 for _, text in texts_of(container)))
    texts = {
        place: text[: LONGEST_TEXT + 1]
        for place, text in texts_of(container)
        if "-X" in text or "@" in text or "-ms" in text
    }
    budget.spend(10 + sum(1 + len(text) // 12 for text in texts.values()))
    return texts


def _with_floors(site: HeapSite, container: Container, least: int, budget: WorkBudget) -> HeapSite:
    """Returns the site with the flags that must follow the heap down, or as it is if some may be hidden."""
    budget.spend(sum(len(each.name[:253]) for each in container.env) // 6)
    texts, least = flagged_texts(container, budget), least_heap_beside(container, least, budget)
    floors = [
        each for each in texts.items() if each[0] != (site.field, site.index) and FLOOR_FLAG.search(each[1])
    ]
    is_hidden = (
        len(floors) > _MOST_FLOORS
        or any(len(text) > LONGEST_TEXT or _HIDDEN_FLOOR.search(text) for text in texts.values())
        or any(map(_EMBEDDED_FLOOR.search, texts.values()))
        or any(each.value_from and _OPTIONS_VARIABLE.search(each.name[:253]) for each in container.env)
        or any(_FLOOR_VARIABLE.search(each.name[:253]) and "-X" not in each.value for each in container.env)
    )
    return site if is_hidden else replace(site, floors=tuple(floors), least=least)


def with_texts(container: Container, texts: Mapping[Place, str]) -> Container:
    """Returns a container with these texts. A variable whose text is empty is removed."""
    for (field, index), text in in_order(texts):
        name = "args" if field == NEW_ARGS else field
        items = list(getattr(container, name))
        if isinstance(index, str):
            items += [EnvVar(index, text)] * bool(text)
        elif field == NEW_ARGS:
            items[index:index] = text.split()
        elif field == "env":
            items[index : index + 1] = [replace(items[index], value=text)] * bool(text)
        else:
            items[index] = text
        container = replace(container, **{name: tuple(items)})
    return container


def in_order(texts: Mapping[Place, str]) -> list[tuple[Place, str]]:
    """Returns some texts in an order in which none moves the place of a later one."""
    return sorted(
        texts.items(), key=lambda each: (each[0][0], isinstance(each[0][1], str), _last_first(each[0][1]))
    )


def _last_first(index: int | str) -> int:
    return -index if isinstance(index, int) else 0


def texts_of(container: Container) -> Iterator[tuple[Place, str]]:
    values = [entry.value for entry in container.env]
    for field, texts in (("args", container.args), ("command", container.command), ("env", values)):
        for index, text in enumerate(texts):
            yield (field, index), text


def bytes_in(size: str) -> int:
    return int(size.rstrip("kmgtKMGT")) << SHIFTS.get(size[-1].lower(), 0)
