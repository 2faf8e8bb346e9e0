"""An entry of the catalogue, which is also the form of a policy's `jvms`."""

import re
from typing import Annotated, Literal

from msgspec import Struct, field

from webhook.documents.convert import ONE_OR_MANY, Scalar, Section
from webhook.documents.errors import Faults
from webhook.documents.values import Boolean, Factor, Glob, Name, PositiveSize, Size, parse_positive_size
from webhook.formats.configmap import is_size_name
from webhook.kube.names import quoted

FILES = "files"  # In `precedence`, this word stands for all of an entry's files.

_PERCENT = re.compile(r"([0-9]{1,3}(?:\.[0-9]{1,6})?)%")
_WORD = re.compile(r"[-.\w]{1,128}", re.ASCII)


class DefaultHeap(Struct, frozen=True, gc=False):
    """Either a size in bytes or a percentage of the limit. The other is zero."""

    size: int = 0
    percent: float = 0


def _default_heap(text: str) -> DefaultHeap:
    if not text.endswith("%"):
        return DefaultHeap(size=parse_positive_size(text))
    if not (found := _PERCENT.fullmatch(text)) or not 0 < float(found[1]) <= 100:
        raise ValueError(f"{quoted(text)} is not a percentage above 0% and up to 100%")
    return DefaultHeap(percent=float(found[1]))


def _word(text: str) -> str:
    if not _WORD.fullmatch(text):
        raise ValueError(f"{quoted(text)} is not a name: use up to 128 letters, digits, '_', '-' and '.'")
    return text


def _title(text: str) -> str:
    if not (0 < len(text) <= 80 and text.isprintable()):
        raise ValueError("takes 1 to 80 printable characters")
    return text


Word = Annotated[str, Scalar(_word)]
Words = Annotated[tuple[Word, ...], ONE_OR_MANY]
Globs = Annotated[tuple[Glob, ...], ONE_OR_MANY]


class Overhead(Section, frozen=True):
    """The memory that a JVM needs beside its heap: a share of the heap, with a minimum."""

    factor: Factor | None = None
    min: Size | None = None


class SizeVariable(Section, frozen=True):
    """A variable that holds a size instead of flags. `unit` is what the script puts after a bare number."""

    shorthand = "name"

    name: Word
    unit: Literal["", "k", "m", "g"] = ""


class Role(Section, frozen=True):
    """What tells apart the servers of one image. It holds if any of its words or variables matches."""

    words: Globs = ()
    variables: dict[Word, Glob] = field(default_factory=dict)


class JvmProduct(Section, frozen=True):
    """How a product is recognised, where its heap is set, and what it needs beside it."""

    name: Name
    product: Annotated[str, Scalar(_title)] = ""
    is_jvm: Boolean = True

    images: Globs = ()
    markers: Words = ()
    programs: Words = ()
    starts: Words = ()
    role: Role | None = None

    flag_variables: Words = ()
    heap_variables: Annotated[tuple[SizeVariable, ...], ONE_OR_MANY] = ()
    percent_variables: Words = ()
    direct_variables: Annotated[tuple[SizeVariable, ...], ONE_OR_MANY] = ()
    heap_arguments: Words = ()
    flag_arguments: Boolean = False
    files: Globs = ()
    heap_settings: Words = ()
    precedence: Words = ()
    ignored_with: dict[Word, Words] = field(default_factory=dict)

    default_heap: Annotated[DefaultHeap, Scalar(_default_heap, {"type": "string"})] | None = None
    own_heap: Boolean = False
    default_unless: Words = ()
    largest_heap: PositiveSize | None = None
    calculator: Literal["paketo"] | None = None

    overhead: Overhead | None = None
    off_heap_data: Boolean = False
    other_processes: Boolean = False
    sources: Annotated[tuple[str, ...], ONE_OR_MANY] = ()

    @property
    def title(self) -> str:
        return self.product or self.name

    @property
    def variables(self) -> tuple[str, ...]:
        """The variables that may set the heap, from the weakest to the strongest by default."""
        return (*self.percent_variables, *(each.name for each in self.heap_variables), *self.flag_variables)

    def faults(self) -> Faults:
        if not (self.images or self.markers or self.programs):
            yield (), "matches no container; give images, markers or programs"
        if self.role and not (self.role.words or self.role.variables):
            yield ("role",), "never holds; give words or variables"
        if self.heap_settings and not self.files:
            yield ("heapSettings",), "needs `files`, in which the settings are looked for"
        for index, name in enumerate(self.heap_settings):
            if not is_size_name(name):
                cause = "is never kept of a ConfigMap: it has no `heap`, `mem` or `xmx` in it"
                yield ("heapSettings", index), cause
        for index, image in enumerate(self.images):
            if "@" in image:
                yield ("images", index), "matches nothing, as a digest is ignored; give the name or the tag"
        for index, name in enumerate(self.precedence):
            if name != FILES and name not in self.variables:
                yield ("precedence", index), f"{name} is neither `files` nor one of this entry's variables"
        for name in self.ignored_with:
            if name not in self.variables:
                yield ("ignoredWith", name), "is not one of this entry's variables"


class CatalogueFile(Section, frozen=True):
    jvms: tuple[JvmProduct, ...]
