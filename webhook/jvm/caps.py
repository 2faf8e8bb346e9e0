"""The texts of a container that cap its JVM's direct memory and metaspace, and how they are rewritten."""

import re
from collections.abc import Mapping

from msgspec import Struct

from webhook.formats.history import CAPS, Cap, JvmSizes
from webhook.formats.memory import SizingRecord
from webhook.jvm.model import Jvm, Unknown, WorkBudget
from webhook.jvm.override import VARIABLE
from webhook.jvm.rewrite import LONGEST_TEXT, SIZE, Place, bytes_in, flagged_texts, variable_in, with_texts
from webhook.kube.pod import Container
from webhook.kube.quantity import MIB, ceil_mib

TITLES: Mapping[Cap, str] = {"direct": "direct memory", "metaspace": "metaspace"}
OPTIONS: Mapping[Cap, str] = {"direct": "-XX:MaxDirectMemorySize=", "metaspace": "-XX:MaxMetaspaceSize="}
FLAGS = {name: re.compile(option + SIZE) for name, option in OPTIONS.items()}

_MOST_TEXTS = 8


class CapSite(Struct, frozen=True, gc=False):
    """A container's caps, and the texts around them. Those may hold secrets, so they go into patches only."""

    sizes: JvmSizes
    stated: tuple[Cap, ...] = ()  # These are rewritten where they stand, and the others are added.
    flagged: tuple[tuple[Place, str], ...] = ()
    variable: tuple[Place, str] | None = None  # where a flag that beats all others can be added

    def can_move(self, name: Cap) -> bool:
        return name in self.stated or self.variable is not None

    def owners(self, sized: SizingRecord | None) -> dict[Cap, int]:
        """Returns the owner's size of each cap that we have written. It is zero if the pod showed none."""
        caps = sized.caps.items() if sized else ()
        return {name: came for name, (came, given) in caps if self.sizes.cap(name) == given}

    def texts(self, caps: Mapping[Cap, int], texts: Mapping[Place, str]) -> dict[Place, str]:
        """Returns `texts` with all that changes for these caps, in MiB. A cap of zero is removed."""
        texts = dict(texts)
        for name, size in caps.items():
            flag = f"{OPTIONS[name]}{size}m" if size else ""
            if name in self.stated:
                for place, old in self.flagged:
                    if self.sizes.cap(name) in _sizes_in(name, old):  # Any other may be another JVM's.
                        texts[place] = _rewritten(texts.get(place, old), name, self.sizes.cap(name), flag)
            elif self.variable and flag:
                place, old = self.variable
                texts[place] = f"{texts.get(place, old)} {flag}".lstrip()
        return texts


def cap_site(container: Container, jvm: Jvm, budget: WorkBudget) -> CapSite:
    """Returns a container's caps. Where the readers have found one, that tells which of its flags counts."""
    flagged = [
        (place, text)
        for place, text in flagged_texts(container, budget).items()
        if len(text) <= LONGEST_TEXT and any(option in text for option in OPTIONS.values())
    ][:_MOST_TEXTS]
    variable, sizes, stated = variable_in(container, VARIABLE), {}, []
    for name in CAPS:
        strongest = _sizes_in(name, variable[1])[-1:] if variable else []
        found, read = [size for _, text in flagged for size in _sizes_in(name, text)], _read(jvm, name)
        # An engine's pod also holds the flags of its other JVMs, so those count only against lowering a cap.
        likely = (read or max(found, default=0)) if jvm.kind == "java" else read and max([read, *found])
        sizes[name] = strongest[0] if strongest else likely
        if sizes[name] in found and (strongest or likely == read or jvm.kind == "java"):
            stated.append(name)
    is_in_the_way = jvm.observed and not jvm.observed.record.takes_override and variable and not variable[1]
    return CapSite(JvmSizes(**sizes), tuple(stated), tuple(flagged), None if is_in_the_way else variable)


def with_own_caps(container: Container, sized: SizingRecord | None) -> Container:
    """Returns a container with its owner's caps in place of those that we wrote."""
    if not (sized and sized.caps):
        return container

    def given(name: Cap) -> int:
        return sized.caps.get(name, (0, 0))[1] * MIB

    try:
        site = cap_site(
            container, Jvm("java", direct=given("direct"), metaspace=given("metaspace")), WorkBudget()
        )
    except Unknown:
        return container
    return with_texts(container, site.texts(site.owners(sized), {}))


def _rewritten(text: str, name: Cap, size: int, flag: str) -> str:
    text = FLAGS[name].sub(lambda old: flag if ceil_mib(bytes_in(old[1])) == size else old[0], text)
    return text if flag else text.strip()


def _read(jvm: Jvm, name: Cap) -> int:
    return ceil_mib(jvm.direct if name == "direct" else jvm.metaspace)


def _sizes_in(name: Cap, text: str) -> list[int]:
    return [ceil_mib(bytes_in(size)) for size in FLAGS[name].findall(text)]
