"""Turns trees into plain data, and that into YAML, with the types that kubectl would see."""

import math
import re
from typing import Any

import yaml

from webhook.documents.errors import FieldPath
from webhook.documents.yamltree import Node

_BOOLEANS = {
    spelling: value
    for value, words in ((True, ("y", "yes", "true", "on")), (False, ("n", "no", "false", "off")))
    for word in words
    for spelling in (word, word.capitalize(), word.upper())
}
_OCTAL = re.compile(r"[-+]?0[0-7]{1,21}")
_INTEGER = re.compile(r"[-+]?(0x[0-9a-fA-F]{1,16}|0o[0-7]{1,21}|0b[01]{1,64}|0|[1-9][0-9]{0,19})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]{1,30}|[0-9]{1,30}(\.[0-9]{0,30})?)([eE][-+]?[0-9]{1,3})?")


def to_data(node: Node, path: FieldPath = ()) -> Any:
    """Returns a tree as dicts, lists and scalars. `path` holds the last few steps to the node."""
    if isinstance(node.value, dict):
        return {key: to_data(item, (*path[-3:], key)) for key, item in node.value.items()}
    if isinstance(node.value, list):
        return [to_data(item, (*path[-3:], index)) for index, item in enumerate(node.value)]
    if not node.plain or (_holds_text(path) and not node.is_null):
        return node.value
    return _typed(node)


def _holds_text(path: FieldPath) -> bool:
    """Says whether Kubernetes takes only text here, so that `true`, `010` and `1.10` must stay as typed."""
    match path:
        case (
            [*_, "metadata", "labels" | "annotations", _]
            | [*_, "nodeSelector" | "matchLabels", _]
            | [*_, "spec", "selector", _]
            | [*_, "matchExpressions" | "matchFields", _, "values", _]
            | [*_, "env" | "tolerations", int(), "value"]
            | [*_, "containers" | "initContainers", _, "args" | "command", _]
            | [*_, "metadata", "name" | "namespace"]
            | [*_, "spec", "nodeName" | "serviceAccountName"]
        ):
            return True
    return False


def _typed(node: Node) -> object:
    """Returns the null, boolean, number or text that kubectl reads in an unquoted scalar."""
    text = str(node.value)
    if node.is_null:
        return None
    if text in _BOOLEANS:
        return _BOOLEANS[text]
    digits = text if text.startswith("_") else text.replace("_", "")
    if _OCTAL.fullmatch(digits):
        return int(digits, 8)
    if _INTEGER.fullmatch(digits):
        return int(digits, 0)
    return float(digits) if _FLOAT.fullmatch(digits) and math.isfinite(float(digits)) else text


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _style(text: str) -> str | None:
    """Returns the quoting that a text needs in order to be read back unchanged."""
    if not text.replace("\n", "").isprintable():
        return '"'  # Only this style has escapes.
    if "\n" in text:
        return "|"
    # PyYAML would leave `y` and `1e3` bare, and kubectl would then read a boolean and a number.
    return None if _typed(Node(text, 0, plain=True)) == text else "'"


_Dumper.add_representer(
    str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, _style(text))
)


def to_yaml(*documents: object) -> str:
    """Returns the documents as YAML, with their keys in order and without aliases."""
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 20)
