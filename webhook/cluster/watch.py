"""Lists a collection and then follows it from that version, on a thread that never gives up."""

import logging
import math
import random
import threading
import time
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Any, Generic, Protocol, TypeVar, cast

import msgspec
from msgspec import Raw, Struct

from webhook.cluster import ApiError, ClusterError, asked_delay
from webhook.cluster.client import PAGE_SIZE, Client, Params, Status, Stream
from webhook.documents.jsonrepair import decode_leniently
from webhook.kube.paths import Key

log = logging.getLogger(__name__)

T = TypeVar("T")
T_contra = TypeVar("T_contra", contravariant=True)

WATCH_SECONDS = 60  # This also bounds how long a silently dead connection goes unnoticed.
FIRST_DELAY = 0.1
LONGEST_DELAY = 5.0
_STEADY_SECONDS = 2  # A watch that lasted this long ends a streak of failures.
_CATCH_UP_SECONDS = 5  # After an outage, this long is given to the events that were missed.


class Sink(Protocol[T_contra]):
    """Receives a collection's changes, in order and one at a time."""

    def replace(self, items: Mapping[Key, T_contra]) -> None: ...

    def put(self, key: Key, item: T_contra) -> None: ...

    def delete(self, key: Key) -> None:
        """The key may be one that was never put."""


class _Identity(Struct, rename="camel"):
    name: str = ""
    namespace: str = ""
    resource_version: str = ""


class _Object(Struct):
    metadata: _Identity


class _Event(Struct):
    type: str
    object: Raw


_decode_event = msgspec.json.Decoder(_Event).decode
_decode_object = msgspec.json.Decoder(_Object).decode


class Watch(Generic[T]):
    """Hands the objects at `path` to `sink`, and keeps none of them itself."""

    def __init__(
        self,
        client: Client,
        path: str,
        item_type: type[Any],
        sink: Sink[T],
        *,
        params: Params | None = None,
        watch_seconds: int = WATCH_SECONDS,
        reduce: Callable[[Raw], T | None] | None = None,
        observe: Callable[[Any], None] | None = None,
        keep: Callable[[Any], T | None] | None = None,
        name: str = "",
        page_size: int = PAGE_SIZE,
        is_wanted: Callable[[], bool] = lambda: True,
    ) -> None:
        """Each object takes three steps on its way to the sink, one object at a time.

        It is decoded as `item_type`, or by `reduce` if that is given. `observe` is then shown it. Last,
        `keep` turns it into the sink's record, or into None to leave it out, so that a long list is only
        ever held as small records. Nothing is requested until the watch `is_wanted`.
        """
        self.name = name or path.rpartition("/")[2]
        self.synced = False  # The sink has had a full list. This stays true through outages: see `staleness`.
        self.last_error: str | None = None  # None again once the watch is back
        self.unreadable = 0  # how many times an object has been left out because it could not be read
        self.is_wanted = is_wanted
        self._client = client
        self._path = path
        self._params = params or {}
        self._page_size = page_size
        self._decode: Callable[[Raw], Any] = reduce or msgspec.json.Decoder(item_type).decode
        self._observe = observe
        self._keep = keep
        self._sink = sink
        self._watch_seconds = watch_seconds
        self._version = ""  # where to resume; empty when a list is due
        self._had_outage = False  # since the last list
        self._must_list = False
        self._retry_after = 0.0
        self._heard_at = time.monotonic()
        self._stream: Stream | None = None
        self._attempts = 0  # since the last steady watch
        self._reported: set[int | type] = set()  # kinds of failure logged in this streak
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None
        self._delivering = threading.Lock()
        self._overtaken: set[Key] | None = None  # what the watch has delivered since `redeliver` began

    def why_unlisted(self) -> str:
        """Returns the line for a readiness check to show while the watch is not `synced`."""
        return f"{self.name} not listed yet: {self.last_error or 'waiting'}"

    def staleness(self) -> float:
        """Returns the seconds since the sink was known to be current, or zero while the watch is open."""
        return 0.0 if self._stream or not self.is_wanted() else time.monotonic() - self._heard_at

    def start(self) -> threading.Thread:
        """Starts the watch, and returns its thread. A thread made before a fork would look dead after it."""
        self._thread = threading.Thread(target=self._run, name=f"watch-{self.name}", daemon=True)
        self._thread.start()
        return self._thread

    def stop(self) -> None:
        self._stopping.set()
        if stream := self._stream:
            stream.interrupt()
        if self._thread:
            # A request in flight cannot be interrupted, but its result is dropped.
            self._thread.join(timeout=1)

    def relist(self) -> None:
        """Has every object delivered again, for a reader that would now keep something else of them."""
        self._must_list = True
        if stream := self._stream:
            stream.interrupt()

    def redeliver(self, path: str) -> bool:
        """Has the objects of one namespace delivered again, on the caller's thread, while the watch goes on.

        Only versions that the watch has reached are delivered, and it brings the later ones itself. This
        returns False if a full list has come in the way, and raises ClusterError.
        """
        with self._delivering:
            overtaken = self._overtaken = set()
        try:
            for page in self._client.pages(path, self._params, size=self._page_size):
                for raw in page.items or ():
                    key, version = _identify(raw)
                    with self._delivering:
                        if not self._version or self._overtaken is not overtaken:
                            return False
                        if key not in overtaken and not _is_later(version, self._version):
                            self._deliver(key, raw)
            return True
        finally:
            self._overtaken = None

    def _run(self) -> None:
        while not self._stopping.wait(self._next_delay()):
            if not self.is_wanted():
                self._attempts, self._heard_at = 0, time.monotonic()
                self._stopping.wait(FIRST_DELAY)
                continue
            try:
                if self._must_list or not self._version or self._has_gone_back():
                    self._list()
                if not self._stopping.is_set():
                    self._watch()
            except Exception as error:
                if not (self._stopping.is_set() or self._must_list):
                    self._recover_from(error)

    def _next_delay(self) -> float:
        """Returns a delay with jitter, so that replicas do not all call a restarted API server at once."""
        attempts, self._attempts = self._attempts, self._attempts + 1
        asked, self._retry_after = self._retry_after, 0
        own = min(math.ldexp(FIRST_DELAY, min(attempts, 16)), LONGEST_DELAY) if attempts else 0
        return asked + own * random.uniform(0.5, 1)

    def _has_gone_back(self) -> bool:
        """Says whether the cluster is at an older version than we are, as after a restore of etcd.

        The API server would accept a watch from our version, and send nothing until it had got there again.
        """
        current = next(self._client.pages(self._path, self._params, size=1)).metadata.resource_version
        if not _is_later(self._version, current):
            return False
        fields = {"watch": self.name, "from": self._version, "to": current}
        log.warning("the cluster has gone back in time; listing again", extra={"fields": fields})
        return True

    def _list(self) -> None:
        with self._delivering:
            self._version, self._must_list, self._overtaken = "", False, None
        items: dict[Key, T] = {}
        for page in self._client.pages(self._path, self._params, size=self._page_size):
            if self._stopping.is_set():
                return
            for raw in page.items or ():
                key, _ = _identify(raw)
                if (item := self._read(key, raw)) is not None:
                    items[key] = item
        with self._delivering:
            self._sink.replace(items)
            self._version, self._overtaken = page.metadata.resource_version, None
        self._had_outage = False
        self._heard_at = time.monotonic()
        self.synced = True

    def _watch(self) -> None:
        """Follows the collection until the server ends the response.

        An outage may hide a restore of etcd that the versions no longer show. So after one, the watch only
        collects the events that it has missed, which a list would lose, and then a list is due.
        """
        seconds = min(self._watch_seconds, _CATCH_UP_SECONDS) if self._had_outage else self._watch_seconds
        params = {
            **self._params,
            "watch": "true",
            "resourceVersion": self._version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": seconds,
        }
        # Bookmarks are no heartbeat. The only sign of a dead connection is that the server's own
        # timeout passes and the response does not end.
        silence = seconds * 1.1 + 1
        with self._client.stream(self._path, params, silence=silence) as stream:
            opened_at = time.monotonic()
            self._stream = stream
            if self.last_error:
                self.last_error = None
                log.info("watch resumed", extra={"fields": {"watch": self.name}})
            try:
                self._follow(stream)
            finally:
                self._stream = None
                if time.monotonic() - opened_at >= min(_STEADY_SECONDS, self._watch_seconds):
                    self._attempts = 0
                    self._reported.clear()
        if self._had_outage:
            self._version = ""

    def _follow(self, stream: Stream) -> None:
        if self._stopping.is_set() or self._must_list:  # That came too early to interrupt this stream.
            return
        for line in stream:
            if self._stopping.is_set():
                return
            self._apply(decode_leniently(_decode_event, line))
            self._heard_at = time.monotonic()
        self._heard_at = time.monotonic()

    def _apply(self, event: _Event) -> None:
        if event.type == "ERROR":
            status = msgspec.json.decode(event.object, type=Status)
            raise ApiError(status.code, status.message, status.reason, status.retry_after)
        key, version = _identify(event.object)
        with self._delivering:
            if event.type != "BOOKMARK":
                self._deliver(key, None if event.type == "DELETED" else event.object)
            if self._overtaken is not None:
                self._overtaken.add(key)
            self._version = version

    def _deliver(self, key: Key, raw: Raw | None) -> None:
        """What can no longer be read counts as gone, as its old state would be a lie."""
        if raw is None or (item := self._read(key, raw)) is None:
            self._sink.delete(key)
        else:
            self._sink.put(key, item)

    def _read(self, key: Key, raw: Raw) -> T | None:
        """Returns an object's record. Whatever is wrong with one object, the others must still be read."""
        try:
            item = decode_leniently(self._decode, raw)
            if self._observe:
                self._observe(item)
            return self._keep(item) if self._keep else cast("T | None", item)
        except Exception as error:
            self.unreadable += 1
            # The decoder names types and paths. Any other message could quote a pod's environment.
            cause = str(error) if isinstance(error, msgspec.DecodeError) else type(error).__name__
            fields = {"watch": self.name, "object": str(key), "error": cause}
            log.warning("ignoring an unreadable object", extra={"fields": fields})
            return None

    def _recover_from(self, error: Exception) -> None:
        status = error.status if isinstance(error, ApiError) else None
        unexpected = not isinstance(error, ClusterError)
        self._retry_after = asked_delay(error)
        if self.last_error and (status is None or status >= HTTPStatus.INTERNAL_SERVER_ERROR):
            self._had_outage = True  # One failure alone is only a dropped connection.
        # 410: our version is too old. 504: it is too new.
        if unexpected or status in (HTTPStatus.GONE, HTTPStatus.GATEWAY_TIMEOUT):
            self._version = ""
        if status == HTTPStatus.GONE:
            log.info("watch expired; listing again", extra={"fields": {"watch": self.name}})
            return
        self.last_error = repr(error) if unexpected else str(error)
        kind = status or type(error)
        if kind in self._reported:
            return
        self._reported.add(kind)
        extra = {"fields": {"watch": self.name, "error": self.last_error}}
        if status == HTTPStatus.FORBIDDEN:
            log.error("watch forbidden; grant list and watch on this resource", extra=extra)
        else:
            log.warning("watch failed; retrying", extra=extra, exc_info=unexpected)


def _is_later(version: str, other: str) -> bool:
    return version.isdecimal() and other.isdecimal() and int(version) > int(other)


def _identify(raw: Raw) -> tuple[Key, str]:
    metadata = decode_leniently(_decode_object, raw).metadata
    return Key(metadata.namespace, metadata.name), metadata.resource_version
