"""What a tenant's input may cost, and the means to count that before it is paid.

Each kind of input has one budget, for the whole and not for each part. Work is counted in steps and not in
time, so that the same input always has the same fate. A step is at most about a microsecond.
"""

import sys
from contextvars import ContextVar
from typing import TypeVar

import msgspec

K = TypeVar("K")
V = TypeVar("V")

REVIEW_BYTES = 20 << 20  # The API server takes pods of 3 MiB, and escapes some characters to six bytes each.
REVIEW_POD_BYTES = 4 << 20  # of the fields that are read, without those escapes
REVIEW_VALUES = 500_000
REVIEW_STEPS = 15_000
POD_STEPS = 4 * REVIEW_STEPS  # for all that the controller asks about one version of a pod

TEAM_POLICY_BYTES = 64 << 10
TEAM_POLICY_VALUES = 10_000

POLL_BYTES = 16 << 20
POLL_VALUES = 1_000_000
POLL_READS = 50_000
POLL_HEADER_BYTES = 256 << 10  # for each answer
POLL_ITEMS = 20_000
# A poll that reads more than this is large, and may come to hold 100 MiB.
SMALL_POLL_BYTES = 1 << 20
SMALL_POLL_VALUES = 50_000
LARGE_POLLS = 2  # at once

_encode = msgspec.json.Encoder().encode
_PIECE = 1 << 16
_NO_MARK = bytes(set(range(256)).difference(b'"[{,'))


class OverBudget(Exception):
    """An input would cost more than it may. The message says what it has too much of."""


class Budget:
    """The steps that a piece of work may still take.

    Inside `with`, it is what `spend` draws on, so that the loops of a deep call need not be handed it. One
    that is entered inside another draws on that too.
    """

    __slots__ = ("_given", "_outer", "excess", "left")

    def __init__(self, steps: int, excess: str) -> None:
        """`excess` is the message of the error that ends the work."""
        self.left = steps
        self.excess = excess

    def __enter__(self) -> None:
        self._outer = outer = _current.get()
        if outer:
            self._given = self.left = min(self.left, outer.left)
        _current.set(self)

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        _current.set(self._outer)
        if self._outer:
            self._outer.left -= self._given - max(0, self.left)


_current: ContextVar[Budget | None] = ContextVar("budget", default=None)


def spend(steps: int) -> None:
    """Pays for work that is about to be done, or raises OverBudget. Outside any budget, work is free."""
    if steps and (budget := _current.get()):
        budget.left -= steps
        if budget.left < 0:
            raise OverBudget(budget.excess)


def pay_for_json(value: object, bytes_a_step: int = 64) -> None:
    """Pays for a pass over a nested value, by its size. Encoding it is far quicker than such a pass."""
    encoded = _encode(value)
    spend(len(encoded) // bytes_a_step + encoded.count(b"\\") // 100)  # An escape is slow to write.


def steps_left() -> int:
    return budget.left if (budget := _current.get()) else sys.maxsize


def count_values(json: bytes | bytearray, most: int) -> int:
    """Returns about how many values some JSON has, or else more than `most`, without decoding it.

    A decoded value takes up to fifty times the memory of its text, so bytes alone bound nothing.
    """
    count, is_in_string, escape = 0, False, b""
    for at in range(0, len(json), _PIECE):
        piece = (escape + json[at : at + _PIECE]).replace(b"\\\\", b"")
        escape = b"\\" if piece.endswith(b"\\") else b""
        parts = piece.replace(b'\\"', b"").translate(None, _NO_MARK).split(b'"')
        # A comma or an opening bracket comes before each value, which has four quotes at most with its key.
        count += max(sum(map(len, parts[is_in_string::2])), len(parts) // 4)
        is_in_string ^= len(parts) % 2 == 0
        if count > most:
            break
    return count


class BoundedDict(dict[K, V]):
    """A dictionary that drops its oldest entry once it has too many. Only assignment checks that."""

    def __init__(self, most: int) -> None:
        super().__init__()
        self._most = most

    def __setitem__(self, key: K, value: V) -> None:
        super().__setitem__(key, value)
        if len(self) > self._most:
            del self[next(iter(self))]
