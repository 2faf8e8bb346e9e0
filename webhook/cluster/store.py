"""Holds what a watch has delivered, and tells its owner what has changed."""

import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Generic, NamedTuple, TypeVar

from webhook.cluster.client import Client
from webhook.cluster.watch import Watch
from webhook.kube.paths import Key, Resource

T = TypeVar("T")


class Change(NamedTuple, Generic[T]):
    """One record before and after a change. It is None on the side where it does not exist."""

    key: Key
    old: T | None
    new: T | None


class Store(Generic[T]):
    """The sink of every watch whose objects are kept.

    It calls `changed` on the watch's thread and under `lock`, once `records` is up to date. An event that
    leaves a record equal is not reported. Every full list is, even if it changed nothing.
    """

    def __init__(
        self, changed: Callable[[list[Change[T]]], None], lock: AbstractContextManager[object] | None = None
    ) -> None:
        self.records: dict[Key, T] = {}
        self._changed = changed
        self._lock = lock or threading.Lock()

    def replace(self, items: Mapping[Key, T]) -> None:
        with self._lock:
            gone = [self._set(key, None) for key in self.records.keys() - items.keys()]
            present = (self._set(key, item) for key, item in items.items())
            self._changed([*filter(None, gone), *filter(None, present)])

    def put(self, key: Key, item: T | None) -> None:
        with self._lock:
            if change := self._set(key, item):
                self._changed([change])

    def delete(self, key: Key) -> None:
        self.put(key, None)

    def _set(self, key: Key, new: T | None) -> Change[T] | None:
        old = self.records.get(key)
        if old == new:
            return None
        if new is None:
            del self.records[key]
        else:
            self.records[key] = new
        return Change(key, old, new)


def watch_one(
    client: Client, resource: Resource, key: Key, view: type[T], changed: Callable[[T | None], None]
) -> Watch[T]:
    """Returns a watch of one object, which RBAC can grant by name. `changed` gets None while it is absent."""
    store: Store[T] = Store(lambda _: changed(next(iter(store.records.values()), None)))
    params = {"fieldSelector": f"metadata.name={key.name}"}
    name = f"{resource.plural}/{key.name}"
    return Watch(client, resource.path(key.namespace), view, store, params=params, name=name)
