"""Tells from a file's text what it is meant as, where parsing it cannot."""

import contextlib
import gzip
import re
import zlib
from collections.abc import Iterable
from pathlib import Path

from webhook.documents.files import is_file
from webhook.documents.text import as_text

_SAMPLE = 1 << 20  # the characters that tell what a file is
_DOCUMENTATION = (".md", ".markdown", ".mdx", ".rst", ".adoc", ".asciidoc", ".html", ".htm")
_COMMENT = re.compile(r"(?m)^[ \t]*+#.*")
_CONTAINERS = re.compile(r"""\bcontainers\\?["']?[ \t]*+[:=]\s*+(?:-\s|\[\s*+\{|\{[{%])""")
_IMAGE = re.compile(r"""\bimage\\?["']?[ \t]*+[:=]""")
_OBJECT_START = re.compile(r"""\A(?:[\s{\[]|---)*+["']?(?:apiVersion|kind|metadata|items)["']?[ \t]*:""")
_OBJECT_SIGN = re.compile(
    r"""(?m)\A[\s{\[]*+"(?i:apiV|kind|metadata|items)|^(?i:apiVersion|kind|metadata|spec|items)\b"""
    r"""|\b(?:apiVersion["']?:[ "']*+(?:[-\w.]{1,253}/)?v\d|kind["']?:[ "']*+[A-Z][a-z]|containers["']?:)"""
    r"|^\{[{%]-? *+(?:include|template)\b"  # Whole objects may come from another template.
)
# In quotes or in a text, the same braces are some other program's.
_ACTION = re.compile(r"""^[^"'#]*?\{[{%]|^[^"'#]*+(["']).*\{\{[^}]{0,200}\1""")


def sample_of(path: Path) -> str:
    """Returns the start of a file, or nothing for one that cannot be read twice."""
    if is_file(path):
        with contextlib.suppress(OSError, EOFError, zlib.error):
            if path.suffix == ".tgz":
                with gzip.open(path) as archive:
                    return archive.read(_SAMPLE).decode(errors="replace")
            with path.open("rb") as file, as_text(file, errors="replace") as text:
                return text.read(_SAMPLE)
    return ""


def is_documentation(path: Path) -> bool:
    return path.suffix.lower() in _DOCUMENTATION


def shows_pod_spec(text: str) -> bool:
    """Says whether a text has a list of containers and an image, outside its comments."""
    if "containers" not in text or "\0" in text:
        return False
    text = _COMMENT.sub("", text)
    return bool(_CONTAINERS.search(text) and _IMAGE.search(text))


def starts_as_object(text: str) -> bool:
    return bool(_OBJECT_START.match(_COMMENT.sub("", text)))


def may_be_manifest(path: Path, sample: str) -> bool:
    """Says whether a file that cannot be parsed shows a sign of a manifest, or cannot be searched for one."""
    if path.name.startswith("._"):  # macOS keeps a file's attributes in one of these.
        return False
    return not 0 < len(sample) < _SAMPLE or "\0" in sample or bool(_OBJECT_SIGN.search(sample))


def is_template(sample: str, mistakes: Iterable[int]) -> bool:
    """Says whether each mistake is at an action of Go's or Jinja's. A parser may stumble only after one."""
    lines = sample.split("\n")
    return all(any(_ACTION.match(each[:400]) for each in lines[max(0, at - 3) : at]) for at in mistakes)
