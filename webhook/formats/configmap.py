"""Cuts a ConfigMap down to the settings that bear on a JVM's memory.

A cluster may have tens of thousands of ConfigMaps, and they may hold anything. So of each one we keep at most
`MOST_KEPT` bytes, and only sizes, memory flags and the names that they stand under. The cut does not depend
on the policy, so editing a policy needs no new list.

An entry may be used as a variable or as a file. What is kept of it suits both: a bare size, or lines that
each hold flags, `name: flags` or `name: size`.
"""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import pairwise
from typing import Any

import msgspec

from webhook.kube import paths
from webhook.kube.objects import FactKind

MOST_KEPT = 1536
UNREAD = "\0"  # stands for a value that was too long to read, or that only a shell could work out

_OTHER_OPTION = "-Dother"  # stands for options that have nothing to do with memory
_OTHER_WORD = "other"  # stands for text that is no option, such as a main class or a jar
_MOST_ENTRIES = 2000
_MOST_LINES = 2000  # of one ConfigMap, to look at closely
_LONGEST_LINE = 16 << 10

_SETTING_NAME = re.compile(
    r"heap|mem(?!ber|cache)|xm[xs]|(?<![a-z])ram(?![a-z])|jvm|java|opt(?:s|ions)|flags|env\.sh|flink.(?:conf|prop)"
    r"|^bpl_|^spring_(?:profiles_active|datasource_url)|^config\.yaml",
    re.IGNORECASE,
)
_SIZE_NAME = re.compile(r"heap|mem(?!ber|cache)|xmx", re.IGNORECASE)
# These two rule out most texts, once in lower case, without a step for each line.
_FLAG_HINT = re.compile(r"-x(?:m|ss|x:(?:m|re|vm|in))")
_KEY_HINT = re.compile(r"""\n[ \t"']*+(?:export ++)?[-.\w]{0,128}?(?:heap|mem(?!ber|cache)|xmx)""", re.ASCII)
_NUMBER = r"[0-9]{1,19}(?:\.[0-9]{1,19})?"
_SIZE = re.compile(rf"{_NUMBER} ?(?:(%|[kmgt](?:i?b?|[a-z]{{3}}bytes))|b|bytes)?", re.IGNORECASE)
_FLAG = re.compile(
    r"(?<![\w.])(?:-J)?(-Xm[xs]|-Xss|-XX:(?:(?:Max|Min|Initial)HeapSize|MaxRAM(?:Percentage|Fraction)?"
    r"|MaxDirectMemorySize|MaxMetaspaceSize|ReservedCodeCacheSize|VMOptionsFile)=)([^\s\"',;\\]*)"
)
_ASSIGNMENT = re.compile(r"""(?:export +)?["']?([A-Za-z_][-.\w]{0,127})["']?(?: *[:=] *| +)(.*)""")
_PROPERTY = re.compile(r"""(?<![-.\w])-D[-.\w]*+=(?:\\?"[^"]*"|'[^']*'|[^\s"',]*)""")
_STARTS_WITH_OPTION = re.compile(r"""(?:\s|#.*)*+["']?(?:-[^\s]|[@$])""")
_FOR_SOME_VERSIONS = re.compile(r"[0-9]+-?[0-9]*:-")  # Elasticsearch's options files may say `8-13:-Xmx1g`.
_WORD = re.compile(r"""(?:\\.|"[^"]*+"|'[^']*+'|\S)++""")
_TAKES_VALUE = re.compile(r"-cp|-classpath|-p|--(?!module$)[-\w]+")
_COMMENT = re.compile(r"(?:^|\s)#.*|^\s*//.*")


class ConfigMapSettings(FactKind[bytes], frozen=True):
    """The fact is packed, as a dictionary would take several times the memory. `unpack` reads it."""

    resource = paths.CONFIG_MAPS
    is_optional = True
    page_size = 32  # One object may be a MiB.

    data: Any = None  # A manifest may hold anything here, and is passed through all the same.

    def fact(self) -> bytes:
        data = self.data if isinstance(self.data, dict) else {}
        entries = {key: str(value) for key, value in data.items() if value is not None}
        if len(entries) > _MOST_ENTRIES:
            return _TOO_MUCH
        reader = _Reader()
        # The short entries go first, so that a dashboard cannot use up the budget of an options file.
        cut = {key: reader.cut(key, entries[key]) for key in sorted(entries, key=lambda k: len(entries[k]))}
        kept = {key: text for key, text in cut.items() if text is not None}
        return _packed(kept) or _packed({k: v for k, v in kept.items() if is_setting_name(k)}) or _TOO_MUCH


_TOO_MUCH = msgspec.msgpack.encode(None)
_unpack = msgspec.msgpack.Decoder(dict[str, str] | None).decode


@lru_cache(maxsize=256)
def unpack(fact: bytes) -> Mapping[str, str] | None:
    """Returns what was kept of each entry, or None if there was too much to keep."""
    settings: dict[str, str] | None = _unpack(fact)
    return settings


def is_setting_name(name: str) -> bool:
    """Says whether an entry of this name is always kept, so that its absence proves that it is not set."""
    return bool(_SETTING_NAME.search(name[:256]))


def is_size_name(name: str) -> bool:
    """Says whether a file's setting of this name is kept if it holds a bare size."""
    return bool(_SIZE_NAME.search(name))


def _packed(kept: dict[str, str]) -> bytes | None:
    packed = msgspec.msgpack.encode(kept, order="deterministic")
    return packed if len(packed) <= MOST_KEPT else None


class _Reader:
    """Reads the entries of one ConfigMap, which share a budget of lines."""

    def __init__(self) -> None:
        self._lines_left = _MOST_LINES

    def cut(self, key: str, text: str) -> str | None:
        """Returns what is kept of one entry, if anything."""
        is_setting = is_setting_name(key)
        if len(text) < 64 and (size := _SIZE.fullmatch(text.strip())):
            return size[0] if size[1] or is_setting else None
        lowered, is_options = text.lower(), bool(_STARTS_WITH_OPTION.match(text))
        has_flag = bool(_FLAG_HINT.search(lowered))
        if is_options and (has_flag or is_setting) and "\n" not in text.strip() and text[0] != "#":
            return _cut_options(text, whole=True) or _OTHER_OPTION if self._spend(text) else UNREAD
        if has_flag or _KEY_HINT.search(f"\n{lowered}"):
            lines = self._memory_lines(text, is_yaml=key.endswith((".yaml", ".yml")) or is_setting)
            if kept := UNREAD if lines is None else "\n".join(lines):
                return kept
        if not is_setting:
            return None
        return _OTHER_OPTION if is_options or text.lstrip()[:1] == "#" else text.strip() and _OTHER_WORD

    def _spend(self, text: str) -> bool:
        """Pays for a close look at a text, if the budget allows."""
        count = text.count("\n") + 1 + len(text) // 256
        if count > self._lines_left:
            return False
        self._lines_left -= count
        return True

    def _memory_lines(self, text: str, *, is_yaml: bool) -> list[str] | None:
        """Returns what is kept of each line with a memory setting, or None if over budget."""
        if not self._spend(text):
            return None
        kept, is_options = [], bool(_STARTS_WITH_OPTION.match(text))
        for prefix, line in _with_parents(text) if is_yaml else (("", each) for each in text.splitlines()):
            lowered = (prefix + line).lower()
            if is_options and line.lstrip().startswith(("@", "$")):
                kept.append(_cut_options(line, whole=False))
            elif "mem" in lowered or "heap" in lowered or "-x" in lowered or "xmx" in lowered:
                if len(line) > _LONGEST_LINE:
                    return None
                kept.append(_cut_line(prefix, _COMMENT.sub("", line).strip()))
        return list(filter(None, kept))


def _with_parents(text: str) -> Iterator[tuple[str, str]]:
    """Yields each line with the keys that YAML nests it under, as in `taskmanager.memory.`."""
    parents: list[tuple[int, str]] = []
    for line in text.splitlines():
        content = line.strip()
        if not content or content[0] == "#":
            continue
        indent = len(line) - len(line.lstrip())
        while parents and parents[-1][0] >= indent:
            parents.pop()
        prefix = parents[-1][1] if parents else ""
        if content[-1] == ":" and len(prefix) + len(content) < 128:
            parents.append((indent, f"{prefix}{content[:-1]}."))
        else:
            yield prefix, content


def _cut_options(line: str, *, whole: bool) -> str:
    """Returns the memory flags in a line of options, and a marker wherever others may hide.

    If the line is a `whole` entry, it may be a command's arguments, so the application's place is kept too.
    """
    if len(line) > _LONGEST_LINE:
        return UNREAD
    kept: list[str] = []
    for previous, word in pairwise(["", *_WORD.findall(line)]):
        if _TAKES_VALUE.fullmatch(previous) and word[0] != "-":
            continue
        if word[0] in "@$`":
            kept.append(UNREAD)
        elif flags := _flags(word):
            kept.append(flags)
        elif whole and word[0] not in "-\"'\\" and _OTHER_WORD not in kept:
            kept.append(_OTHER_WORD)
    return " ".join(kept)


def _flags(text: str) -> str:
    """Returns the memory flags in a text. One in the value of a system property is for some other JVM."""
    return " ".join(flag + _literal(size) for flag, size in _FLAG.findall(_PROPERTY.sub("", text)))


def _cut_line(prefix: str, line: str) -> str:
    if _FOR_SOME_VERSIONS.match(line):
        return f"-Xmx{UNREAD}" if "-Xmx" in line or "MaxHeapSize" in line else ""
    if line.startswith("-") and not line.startswith("- "):
        return _cut_options(line, whole=False)
    assignment = _ASSIGNMENT.fullmatch(line)
    name = prefix + assignment[1] if assignment else ""
    if flags := _flags(line):
        return f"{name}: {flags}" if name else flags
    if not (assignment and is_size_name(name)):
        return ""
    value = assignment[2].strip("\"' ")
    return f"{name}: {_literal(value)}" if _SIZE.fullmatch(value) or value[:1] in ("$", "`") else ""


def _literal(value: str) -> str:
    return value if _SIZE.fullmatch(value) else UNREAD
