"""Looks for JVM flags anywhere in a container, for a start script that we know nothing about.

Nothing proves that such a flag reaches `java`, so the heap that it gives is only a likely one.
"""

import re
from collections.abc import Iterator

from webhook.jvm.environment import Environment
from webhook.jvm.hotspot import read_options
from webhook.jvm.model import HeapCause, HeapShare, Jvm
from webhook.kube.names import quoted

_ANY_FLAG = re.compile(r"(?<![\w.])(?:-J)?-X(?:m[xsn][0-9$]|ss[0-9]|X:[-+]?[A-Z]\w{3})")
_MEMORY_FLAG = re.compile(
    r"(?<![\w.])(?:-J)?(-Xmx|-XX:Max(?:HeapSize|RAMPercentage|RAMFraction|DirectMemorySize)=)([^\s\"',;\\\])]*)"
)


def has_flag(text: str) -> bool:
    """Says whether a text holds a flag that only a JVM takes."""
    return "-X" in text and bool(_ANY_FLAG.search(text))


def names_heap(env: Environment) -> bool:
    """Says whether any variable, argument or mounted file holds a flag that sets a heap."""
    flags = (flag for _, text in _places(env, files=True) for flag, _ in _MEMORY_FLAG.findall(text))
    return any("Direct" not in flag for flag in flags)


def read(env: Environment, why_unknown: str, *, is_jvm: bool) -> Jvm | None:
    """Returns the JVM that the container's flags suggest, if they all agree on its heap.

    `is_jvm` says that there are other signs of a JVM. Without them, and without a flag, it returns None.
    """
    # A sidecar that only reloads or ships a file mounts it too, so a file marks only the main container.
    places = list(_places(env, files=is_jvm or env.position == "main"))
    if not (is_jvm or any(has_flag(text) for _, text in places)):
        return None
    found = []
    for place, text in places:
        flags = tuple(flag + size for flag, size in _MEMORY_FLAG.findall(text))
        # The branches of a script may differ, so each flag there has its own say.
        groups = [(flag,) for flag in flags] if "\n" in text or ";" in text else [flags]
        found += [(place, read_options(group, env)) for group in groups if group]
    direct = max((reading.jvm.direct for _, reading in found), default=0)
    deciding = [(place, reading) for place, reading in found if reading.cause is not HeapCause.NOTHING]
    sized = [each for each in deciding if each[1].cause is not HeapCause.PERCENTAGE] or deciding
    if len({(reading.jvm.heap, reading.jvm.share) for _, reading in sized}) == 1:
        place, jvm = sized[0][0], sized[0][1].jvm
        if jvm.heap:
            return Jvm("java", source=f"-Xmx in {place}", direct=direct, likely_heap=jvm.heap)
        if jvm.share:
            share = HeapShare(jvm.share.percent, is_assumed=True)
            source = f"a percentage in {place}"
            return Jvm("java", source=source, follows_limit=True, direct=direct, share=share)
    return Jvm("java", source=why_unknown, direct=direct)


def _places(env: Environment, *, files: bool) -> Iterator[tuple[str, str]]:
    """Yields each text that may hold a flag, with the words by which people are told of it."""
    names, arguments = env.flagged()
    texts = [(quoted(name, 63).strip("'"), env.get(name) or "") for name in names]
    texts.append(("the arguments", " ".join(env.expand(arguments))))
    texts += [("a mounted file", text) for _, text in env.configuration.files if files]
    for place, text in texts:
        env.budget.spend(2, len(text))
        env.budget.spend(2 * text.count("-X"))
        yield place, text
