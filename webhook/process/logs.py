"""Logs to standard error, with one JSON object on each line."""

import atexit
import contextlib
import logging
import os
import select
import threading
from datetime import UTC, datetime
from functools import partial

import msgspec

from webhook.kube.names import printable_json
from webhook.process.supervisor import Supervisor

_MOST_WAITING_BYTES = 1 << 20  # some 4,000 lines
_PIECE_BYTES = 64 * 1024
_FLUSH_SECONDS = 0.05
_PATIENCE_SECONDS = 0.2


class LogWriter:
    """Writes each line at once until `start`. After that a thread does, so no review waits on a reader.

    Only that thread waits for long. gunicorn's parent process never starts it, and so drops a line sooner
    than let a stalled reader keep it from replacing a worker.
    """

    def __init__(self) -> None:
        self.dropped = 0
        self._waiting = bytearray()  # Any thread adds to its end, and the lock's holder takes from its start.
        self._started = False
        self._lock = threading.Lock()
        self._longest_write = _PIECE_BYTES
        self._encode_lines = msgspec.json.Encoder(enc_hook=str).encode_lines

    def put(self, *entries: object) -> None:
        if len(self._waiting) >= _MOST_WAITING_BYTES:
            self.dropped += len(entries)
            return
        self._waiting.extend(self._lines(entries))
        if not self._started:
            self.flush()

    def start(self, supervisor: Supervisor, *, is_shared: bool) -> None:
        """Starts the thread, after any fork. `is_shared` says that other workers use our pipe."""
        if is_shared:
            self._longest_write = select.PIPE_BUF  # Longer writes may be interleaved.
        self._started = True
        supervisor.repeat("logs", partial(self.flush, may_wait=True), _FLUSH_SECONDS)
        atexit.register(self.flush)

    def flush(self, *, may_wait: bool = False) -> None:
        if not self._lock.acquire(timeout=1):
            return
        try:
            while waiting := self._waiting:
                end = waiting.find(b"\n", _PIECE_BYTES) + 1 or waiting.rfind(b"\n") + 1
                lost = _write(waiting[:end], self._longest_write if may_wait else None)
                if lost:  # The reader has stalled or gone, so the rest would fare no better.
                    size = len(waiting)
                    self.dropped += lost + waiting.count(b"\n", end, size)
                    end = size
                del waiting[:end]
                if end < _PIECE_BYTES:
                    break
        finally:
            self._lock.release()

    def _lines(self, entries: tuple[object, ...]) -> bytes:
        try:
            return printable_json(self._encode_lines(entries))
        except UnicodeEncodeError:  # An entry holds a file name that is not UTF-8.
            return self._encode_lines([{"level": "warning", "message": ascii(entry)} for entry in entries])


def _write(lines: bytearray, longest: int | None) -> int:
    """Writes to standard error, in pieces that each end with a whole line, and returns how many are left.

    Without `longest`, it writes only what the reader has room for.
    """
    start = 0
    with contextlib.suppress(OSError):
        while start < len(lines):
            end = lines.rfind(b"\n", start, start + (longest or select.PIPE_BUF)) + 1
            end = end or lines.index(b"\n", start) + 1
            if longest is None:
                if not select.select([], [2], [], _PATIENCE_SECONDS)[1]:
                    break
                end = min(end, start + select.PIPE_BUF)  # A pipe that has any room has this much.
            start += os.write(2, lines[start:end])
    return lines.count(b"\n", start)


WRITER = LogWriter()


class JsonHandler(logging.Handler):
    """A handler that takes structured fields as `extra={"fields": {...}}`."""

    def emit(self, record: logging.LogRecord) -> None:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["exception"] = logging.Formatter().formatException(record.exc_info)
        WRITER.put(entry | getattr(record, "fields", {}))


def configure_logging(level: str) -> None:
    """Sends all logging to `WRITER`, with podshaper's own at `level`.

    Libraries report only problems, because at debug level some of them print credentials.
    """
    logging.basicConfig(level=logging.WARNING, handlers=[JsonHandler()], force=True)
    logging.getLogger("webhook").setLevel(level.upper())
    logging.captureWarnings(True)
    threading.excepthook = _log_death


def _log_death(death: threading.ExceptHookArgs) -> None:
    fields = {"thread": death.thread.name if death.thread else ""}
    logging.getLogger(__name__).error("a thread has died", extra={"fields": fields}, exc_info=death.exc_value)
