"""Writes JSON Patch operations.

`add` fails below a parent that is missing and replaces a parent that is there, so each helper is
told what the pod has now. For a key, `add` is right whether or not it exists.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct


class Op(Struct, frozen=True, gc=False, omit_defaults=True):
    op: str
    path: str
    value: Any = None


def child(path: str, key: str) -> str:
    return f"{path}/{key.replace('~', '~0').replace('/', '~1')}"


def add(path: str, value: Any) -> Op:
    return Op("add", path, value)


def overwrite(path: str, value: Any) -> Op:
    """Replaces an item of a list, where `add` would insert one."""
    return Op("replace", path, value)


def remove(path: str) -> Op:
    return Op("remove", path)


def set_keys(path: str, existing: object | None, entries: Mapping[str, Any]) -> list[Op]:
    """Sets keys in a map, or creates it if `existing` is None."""
    if existing is None:
        return [add(path, dict(entries))] if entries else []
    return [Op("add", child(path, key), value) for key, value in entries.items()]


def append(path: str, existing: object | None, items: Sequence[Any]) -> list[Op]:
    """Appends to a list, or creates it if `existing` is None."""
    if existing is None:
        return [add(path, list(items))] if items else []
    return [add(f"{path}/-", item) for item in items]
