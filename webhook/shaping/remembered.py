"""Remembers the results of a pure step, since the pods of a job come in bursts."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

import msgspec

from webhook.budget import spend, steps_left

T = TypeVar("T")

_LARGEST = 16 * 1024  # the bytes of one input and its result, as JSON
_MOST_SEEN = 8192
_encode = msgspec.json.Encoder().encode


class Remembered(Generic[T]):
    """Recent results, all forgotten when they are too many.

    An input is kept only when it comes again, so pods that all differ neither fill nor flush this.
    """

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = self._room = most_bytes
        self._results: dict[Hashable, tuple[T, int]] = {}
        self._seen: set[int] = set()

    def get(self, context: Hashable, given: object, work_out: Callable[[], T]) -> T:
        """Returns the result for an input that can be encoded. `context` is all else that it rests on."""
        key = context, (encoded := _encode(given))
        if found := self._results.get(key):
            spend(found[1])  # A pod's fate must not depend on what is remembered.
            return found[0]
        before, result = steps_left(), work_out()
        if (mark := hash(key)) not in self._seen:
            if len(self._seen) >= _MOST_SEEN:
                self._seen.clear()
            self._seen.add(mark)
        elif len(encoded) <= _LARGEST and (size := len(encoded) + len(_encode(result))) <= _LARGEST:
            if size > self._room:
                self.clear()
            self._results[key] = result, before - steps_left()
            self._room -= max(size, 1024)  # The objects of even the smallest take some room.
        return result

    def clear(self) -> None:
        self._room = self._most_bytes
        self._results.clear()
