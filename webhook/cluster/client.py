"""Sends requests to the API server, by path and in raw JSON.

The Kubernetes client supplies credentials and the connection pool. Its models are not used: they
cost several times the CPU and memory of the JSON, and drop fields that are newer than they are.
"""

import logging
import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlencode

import msgspec
import urllib3
from msgspec import Raw, Struct, field

from webhook import __version__
from webhook.cluster import ApiError, ClusterError, Conflict, Forbidden, NotFound
from webhook.cluster.kubeconfig import load_credentials
from webhook.cluster.tokens import TokenSource
from webhook.documents.jsonrepair import decode_leniently
from webhook.kube.pod import Json

log = logging.getLogger(__name__)

Params = Mapping[str, str | int]

MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_MERGE_PATCH = "application/strategic-merge-patch+json"
JSON_PATCH = "application/json-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"

CONNECT_SECONDS = 5
READ_SECONDS = 30
PAGE_SIZE = 500
PAGE_BYTES = 16 << 20
MOST_WAITS = 10  # A request that waits out an overload is sent again this many times, as in client-go.
LONGEST_RETRY_AFTER = 60  # The API server asks for 32 s at most, but a proxy or a webhook may ask for more.

_JSON = "application/json"
_CONNECTIONS = 160  # Each watch holds one, and so does each write that is in flight.
# A pooled connection may have been closed while idle. urllib3 repeats only idempotent requests for that.
_RETRIES = urllib3.Retry(total=1, redirect=False, respect_retry_after_header=False)


class _StatusDetails(Struct, rename="camel"):
    retry_after_seconds: int | None = None


class Status(Struct):
    """What the API server sends in place of an object when it refuses a request or ends a watch."""

    code: int = 0
    message: str = ""
    reason: str = ""
    details: _StatusDetails | None = None

    @property
    def retry_after(self) -> float | None:
        """The delay that ends a watch, whose headers have gone out long before."""
        seconds = self.details.retry_after_seconds if self.details else None
        return None if seconds is None else max(0, min(seconds, LONGEST_RETRY_AFTER))


class ListMeta(Struct):
    resource_version: str = field(default="", name="resourceVersion")
    next_page: str = field(default="", name="continue")


class Page(Struct):
    """A page of a list. Its items stay undecoded, so a caller keeps what it needs and can skip a bad one."""

    metadata: ListMeta
    items: list[Raw] | None


_decode_page = msgspec.json.Decoder(Page).decode
_decode_object = msgspec.json.Decoder(Json, float_hook=float).decode  # Without the hook, 1e999 is an error.


class Stream:
    """The lines of a response that is still being sent."""

    def __init__(self, response: urllib3.BaseHTTPResponse, host: str) -> None:
        self._response = response
        self._host = host

    def __iter__(self) -> Iterator[bytes]:
        partial = b""
        with _reaching(self._host):
            while chunk := self._response.read1(1 << 16):
                *lines, partial = (partial + chunk).split(b"\n")
                yield from filter(None, lines)

    def interrupt(self) -> None:
        """Wakes the thread that is reading."""
        with suppress(OSError, RuntimeError, ValueError):  # It has ended already.
            self._response.shutdown()


class Client:
    """A client of one API server, which raises ClusterError for whatever goes wrong.

    Threads may share one. It may be inherited through a fork only before its first request.

    A client that `is_patient` waits out an overloaded API server and repeats the request, which suits a
    command. Any other does so only for lists. It otherwise raises, and leaves the wait to its caller.
    """

    def __init__(self, configuration: Any, *, is_patient: bool = False) -> None:
        from kubernetes.client.rest import RESTClientObject

        configuration.connection_pool_maxsize = _CONNECTIONS
        self.host: str = configuration.host
        self._configuration = configuration
        self._pool: urllib3.PoolManager = RESTClientObject(configuration).pool_manager
        self._refreshing = threading.Lock()
        self._is_patient = is_patient

    @classmethod
    def connect(
        cls, kubeconfig: Path | Sequence[Path] | None, context: str | None = None, *, is_patient: bool = False
    ) -> Self:
        """Loads credentials from kubeconfigs, merged, or with None from the pod. It sends no request yet."""
        files = [kubeconfig] if isinstance(kubeconfig, Path) else kubeconfig
        try:
            return cls(load_credentials(files, context), is_patient=is_patient)
        except Exception as error:
            paths = os.pathsep.join(map(str, files or ()))
            source = f"the kubeconfig {paths}" if files else "the pod's service account"
            raise ClusterError(f"cannot use {source}: {describe_error(error)}") from error

    def close(self) -> None:
        self._pool.clear()

    def get(self, path: str, params: Params | None = None) -> Json:
        return self._call("GET", path, params)

    def get_or_none(self, path: str) -> Json | None:
        with suppress(NotFound):
            return self.get(path)
        return None

    def create(self, path: str, body: Json, params: Params | None = None) -> Json:
        return self._call("POST", path, params, body)

    def replace(self, path: str, body: Json) -> Json:
        return self._call("PUT", path, None, body)

    def put(self, collection: str, body: Json) -> Json:
        """Replaces the object of this name whatever it holds now, or creates it."""
        with suppress(NotFound):
            return self.replace(f"{collection}/{body['metadata']['name']}", body)
        return self.create(collection, body)

    def patch(
        self, path: str, body: Json | list[Json], params: Params | None = None, *, kind: str = MERGE_PATCH
    ) -> Json:
        return self._call("PATCH", path, params, body, kind)

    def apply(self, path: str, body: Json) -> Json:
        """Creates or updates an object by a server-side apply. Only that lets RBAC limit creation by name."""
        return self.patch(path, body, {"fieldManager": "podshaper", "force": "true"}, kind=APPLY_PATCH)

    def delete(self, path: str) -> Json:
        return self._call("DELETE", path, None)

    def pages(self, path: str, params: Params | None = None, *, size: int = PAGE_SIZE) -> Iterator[Page]:
        """Yields one consistent listing, a page at a time. It raises a 410 if it is read too slowly.

        A page has at most `size` objects and, unless it is a single object, at most `PAGE_BYTES`. The API
        server limits only the count, so a page that turns out too large is asked for again with fewer.
        """
        query, limit = dict(params or {}), size
        while True:
            with _reaching(self.host):
                response = self._send("GET", path, query | {"limit": limit}, is_patient=True)
                body = response.read(PAGE_BYTES + 1 if limit > 1 else None)
                if limit > 1 and len(body) > PAGE_BYTES:
                    _abandon(response)
                    limit = max(1, limit // 16)
                    continue
                page = decode_leniently(_decode_page, body)
            yield page
            if not page.metadata.next_page:
                return
            query["continue"] = page.metadata.next_page
            # The aim is half of the bound, which leaves room for the next objects to be larger.
            limit = max(1, min(size, limit * 4, limit * PAGE_BYTES // (2 * len(body))))

    def list(self, path: str, params: Params | None = None, *, size: int = PAGE_SIZE) -> Iterator[Json]:
        for page in self.pages(path, params, size=size):
            with _reaching(self.host):
                yield from (decode_leniently(_decode_object, item) for item in page.items or ())

    @contextmanager
    def stream(self, path: str, params: Params, *, silence: float) -> Iterator[Stream]:
        """Opens a long response. Reading it fails after `silence` seconds without a byte."""
        with _reaching(self.host):
            response = self._send("GET", path, params, read_seconds=silence)
        try:
            yield Stream(response, self.host)
        finally:
            _abandon(response)

    def _call(
        self, method: str, path: str, params: Params | None, body: object = None, content_type: str = _JSON
    ) -> Json:
        with _reaching(self.host):
            response = self._send(method, path, params, body, content_type, is_patient=self._is_patient)
            return decode_leniently(_decode_object, response.data)

    def _send(
        self,
        method: str,
        path: str,
        params: Params | None,
        body: object = None,
        content_type: str = _JSON,
        read_seconds: float = READ_SECONDS,
        *,
        is_patient: bool = False,
    ) -> urllib3.BaseHTTPResponse:
        url = f"{self.host}{path}?{urlencode(params)}" if params else f"{self.host}{path}"
        headers = {"Accept": _JSON, "Content-Type": content_type, "User-Agent": f"podshaper/{__version__}"}
        waits_left = MOST_WAITS if is_patient else 0
        while True:
            response = self._pool.request(
                method,
                url,
                body=None if body is None else msgspec.json.encode(body),
                headers=headers | self._credentials(),
                timeout=urllib3.Timeout(connect=CONNECT_SECONDS, read=read_seconds),
                retries=_RETRIES,
                redirect=False,
                preload_content=False,
            )
            if response.status < HTTPStatus.MULTIPLE_CHOICES:
                return response
            error, source = _refusal(response), self._configuration.refresh_api_key_hook
            if error.status == HTTPStatus.UNAUTHORIZED and isinstance(source, TokenSource):
                source.refused()
            if not (waits_left and _is_overload(error)):
                raise error
            seconds = 1 if error.retry_after is None else error.retry_after
            fields = {"path": path, "seconds": seconds}
            log.warning("the API server is busy; waiting", extra={"fields": fields})
            time.sleep(seconds)
            waits_left -= 1

    def _credentials(self) -> dict[str, str]:
        """Returns the authentication headers. Asking on every request is what renews an expired token."""
        try:
            with self._refreshing:
                settings = self._configuration.auth_settings().values()
        except Exception as error:
            raise ClusterError(f"cannot renew credentials: {describe_error(error)}") from error
        return {setting["key"]: setting["value"].strip() for setting in settings if setting["value"]}


def _abandon(response: urllib3.BaseHTTPResponse) -> None:
    """Closes the connection of a response whose rest is not wanted."""
    response.close()
    response.release_conn()


def _refusal(response: urllib3.BaseHTTPResponse) -> ApiError:
    try:
        status = msgspec.json.decode(response.data, type=Status)
    except (msgspec.DecodeError, UnicodeDecodeError):  # A proxy on the way has answered.
        status = Status(message=response.data[:200].decode(errors="replace").strip())
    kind = {403: Forbidden, 404: NotFound, 409: Conflict}.get(response.status, ApiError)
    return kind(
        response.status, status.message or response.reason or "", status.reason, _retry_after(response)
    )


def _is_overload(error: ApiError) -> bool:
    """Says whether a request was turned away for now, so that it is safe to send again."""
    is_told_to_wait = error.status == HTTPStatus.SERVICE_UNAVAILABLE and error.retry_after is not None
    return error.status == HTTPStatus.TOO_MANY_REQUESTS or is_told_to_wait


def _retry_after(response: urllib3.BaseHTTPResponse) -> float | None:
    try:
        seconds = _RETRIES.get_retry_after(response)
    except (urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
        return None
    return None if seconds is None else min(seconds, LONGEST_RETRY_AFTER)


@contextmanager
def _reaching(host: str) -> Iterator[None]:
    try:
        yield
    except (urllib3.exceptions.HTTPError, OSError) as error:
        cause = error.reason if isinstance(error, urllib3.exceptions.MaxRetryError) else None
        raise ClusterError(f"cannot reach {host}: {describe_error(cause or error)}") from error
    except msgspec.DecodeError as error:
        raise ClusterError(f"{host} does not answer like an API server: {error}") from error


def describe_error(error: Exception) -> str:
    """Returns the cause of a failed request, on one line."""
    if isinstance(cause := error.__cause__ or error, OSError) and cause.strerror:
        return cause.strerror
    return " ".join(str(error).split()) or type(error).__name__
