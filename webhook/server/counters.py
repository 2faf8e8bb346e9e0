"""Keeps counters in memory that the workers share, so that any of them can report them all.

prometheus-client's own way to do that takes a lock for each count, and needs new files for each new worker.
"""

import mmap

import msgspec

Series = tuple[str, ...]
"""A metric's name, followed by the values of its labels."""

MOST_SERIES = 4096
_NAME_BYTES = 128  # on average

_decode_lines = msgspec.json.Decoder(Series).decode_lines


class Counters:
    """Made before a fork. One process at a time counts in them, and any may read them.

    The names are lines of JSON, in the order of the values. Both only grow, so a reader needs no lock.
    """

    def __init__(self) -> None:
        self.values = memoryview(mmap.mmap(-1, 8 * (MOST_SERIES + 1))).cast("d")
        self._names = mmap.mmap(-1, _NAME_BYTES * MOST_SERIES)
        self._positions: dict[Series, int] = {}

    def position(self, *series: str) -> int:
        """Returns where in `values` a series is counted. When they are full, that place is never read."""
        if (position := self._positions.get(series)) is not None:
            return position
        written, line = self._written(), msgspec.json.encode(series) + b"\n"
        self._positions = {each: index for index, each in enumerate(_decode_lines(written))}
        if series in self._positions:  # The worker that we replace has counted it.
            return self._positions[series]
        if len(self._positions) >= MOST_SERIES or len(written) + len(line) >= len(self._names):
            return MOST_SERIES
        self._names[len(written) : len(written) + len(line)] = line
        return self._positions.setdefault(series, len(self._positions))

    def read(self) -> dict[Series, float]:
        return dict(zip(_decode_lines(self._written()), self.values, strict=False))

    def _written(self) -> bytes:
        """Returns the whole lines, without one that is being written or whose writer was killed."""
        names = self._names[: self._names.find(b"\0", 0)]
        return names[: names.rfind(b"\n") + 1]
