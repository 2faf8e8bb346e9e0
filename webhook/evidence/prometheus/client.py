"""Reads containers' peaks from Prometheus, or from any server that has its query API.

Every query takes the maximum or a percentile over a whole period, and names a bounded batch of pods.
"""

import json
import math
import re
import ssl
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from http import HTTPStatus
from typing import Generic, NamedTuple, TypeVar
from urllib.parse import unquote, unquote_to_bytes, urlencode

import msgspec
import urllib3
from msgspec import Struct

from webhook import __version__
from webhook.budget import POLL_VALUES, count_values
from webhook.cluster.client import describe_error
from webhook.cluster.tokens import TokenFile
from webhook.evidence import EvidenceError, EvidenceRefused, PartialAnswer, PrometheusSettings
from webhook.evidence.cpu import Measured, MeasuredCpu
from webhook.evidence.figures import Figures
from webhook.evidence.prometheus.queries import (
    CONTAINER_SERIES,
    CPU_SERIES,
    FIGURE,
    FIGURES,
    cpu_queries,
    matchers_of,
    pod_matchers,
    queries,
)
from webhook.formats.sizes import CpuSampling
from webhook.kube.names import quoted

T = TypeVar("T")
Pods = Mapping[str, Sequence[Measured]]  # by name

MOST_BYTES = 32 << 20
QUERY_SECONDS = 60

_RETRIES = urllib3.Retry(
    total=3,
    read=1,
    redirect=False,
    backoff_factor=0.5,
    status_forcelist=(429, 502, 503, 504),
    allowed_methods=None,
    raise_on_status=False,
    respect_retry_after_header=False,
)
_REMARKS = ("PromQL info", "PromQL warning")  # Such warnings are about a query, and not about missing data.
_USER_IN_URL = re.compile(r"(?<=://)\S+@")
_LONGEST_CAUSE = 200
_SHORTEST_KEY = 4  # A header with a shorter value, such as a tenant's number, is no secret.


class ContainerFigures(NamedTuple):
    pod: str
    container: Measured
    figures: Figures


class _Series(Struct):
    metric: dict[str, str]
    value: tuple[float, str] | None = None
    values: list[tuple[float, str]] = []


class _Result(Struct):
    result: list[_Series]


class _Reply(Struct, Generic[T]):
    status: str
    data: T | None = None
    error: str = ""
    warnings: list[str] | None = None
    is_partial: bool = msgspec.field(default=False, name="isPartial")  # VictoriaMetrics sets this.


class Prometheus:
    """A client of one server. It raises EvidenceError for whatever goes wrong."""

    def __init__(self, settings: PrometheusSettings) -> None:
        url = urllib3.util.parse_url(settings.url)
        self.url = url._replace(auth=None, query=None, fragment=None).url.rstrip("/")
        self._labels = settings.labels
        self._token = TokenFile(settings.token_file) if settings.token_file else None
        self._headers = urllib3.HTTPHeaderDict(
            urllib3.make_headers(accept_encoding="gzip", user_agent=f"podshaper/{__version__}")
        )
        if url.auth:
            self._headers["Authorization"] = f"Basic {b64encode(unquote_to_bytes(url.auth)).decode()}"
        self._headers.update(settings.headers)
        password = (url.auth or "").partition(":")[2]
        keys = (each for each in dict(settings.headers).values() if len(each) >= _SHORTEST_KEY)
        self._secrets = password, unquote(password), *keys
        try:
            context = ssl.create_default_context(cafile=settings.ca)
        except OSError as error:
            raise EvidenceError(f"cannot use the CA {settings.ca}: {describe_error(error)}") from None
        timeout = urllib3.Timeout(connect=5, read=QUERY_SECONDS + 5)
        self._pool = urllib3.PoolManager(ssl_context=context, timeout=timeout, retries=_RETRIES, maxsize=2)

    def close(self) -> None:
        self._pool.clear()

    def pod_names(self, namespace: str, since: int, until: int) -> set[str]:
        return self._label_values("pod", self._labels | {"namespace": namespace}, since, until)

    def has_figures(self, since: int, until: int) -> bool:
        return bool(self._label_values("namespace", self._labels, since, until))

    def figures(
        self, namespace: str, pods: Pods, since: int, until: int, period: int
    ) -> Iterator[list[ContainerFigures]]:
        """Yields the figures of these pods, a batch at a time. Periods start at multiples of `period`."""
        last_start = until - until % period
        for sampling, alike in _by_sampling(pods, period).items():
            # A percentile cannot be taken in parts, as a maximum can.
            seconds = until - (last_start if sampling else max(since, last_start))
            for batch in pod_matchers(sorted(alike)):
                matchers = f"{matchers_of(self._labels | {'namespace': namespace})},{batch}"
                found = _Found(alike)
                over = (
                    partial(cpu_queries, matchers, sampling)
                    if sampling
                    else partial(queries, matchers, period=period)
                )
                if since < last_start:
                    ends = {"start": since - since % period + period, "end": last_start, "step": period}
                    for series in self._query("query_range", over(period), ends):
                        for end, value in series.values:
                            found.note(series.metric, (round(end / period) - 1) * period, value)
                for series in self._query("query", over(seconds), {"time": until}) if seconds else ():
                    found.note(series.metric, last_start, series.value[1] if series.value else "NaN")
                yield list(found.values())

    def _label_values(self, label: str, labels: Mapping[str, str], since: int, until: int) -> set[str]:
        values: set[str] = set()
        for name in (*CONTAINER_SERIES.values(), CPU_SERIES):
            params = {"match[]": f"{name}{{{matchers_of(labels)}}}", "start": since, "end": until}
            values.update(self._ask("GET", f"label/{label}/values", params, list[str]) or ())
        return values

    def _query(self, route: str, texts: Iterable[str], times: Mapping[str, int]) -> Iterator[_Series]:
        for text in texts:
            if found := self._ask("POST", route, {"query": text, "timeout": QUERY_SECONDS, **times}, _Result):
                yield from found.result

    def _ask(self, method: str, route: str, params: Mapping[str, object], kind: type[T]) -> T | None:
        # A partial answer could lack the very peak, so Thanos and VictoriaMetrics are told to fail instead.
        form = urlencode({**params, "partial_response": "false", "deny_partial_response": 1})
        url, headers = f"{self.url}/api/v1/{route}", self._headers.copy()
        headers["Content-Type"] = "application/x-www-form-urlencoded"
        if self._token:
            headers["Authorization"] = f"Bearer {self._token.token()}"
        url, body = (url, form) if method == "POST" else (f"{url}?{form}", None)
        try:
            with self._pool.request(
                method, url, body=body, headers=headers, redirect=False, preload_content=False
            ) as response:
                status, data = response.status, response.read(MOST_BYTES + 1)
        except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
            cause = error.reason if isinstance(error, urllib3.exceptions.MaxRetryError) else None
            text = self._censored(describe_error(cause or error), headers)
            raise EvidenceError(f"cannot reach Prometheus at {self.url}: {text}") from None
        if len(data) > MOST_BYTES:
            raise EvidenceRefused(f"Prometheus at {self.url} has answered with over {MOST_BYTES >> 20} MiB")
        if len(data) > POLL_VALUES and count_values(data, POLL_VALUES) > POLL_VALUES:
            raise EvidenceRefused(f"Prometheus at {self.url} has answered with over {POLL_VALUES:,} values")
        try:
            reply = msgspec.json.decode(data, type=_Reply[kind])  # type: ignore[valid-type]
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            reply = _Reply("error", error=data.decode(errors="replace").strip())
        if status != HTTPStatus.OK or reply.status != "success":
            failure = EvidenceRefused if status == HTTPStatus.UNPROCESSABLE_ENTITY else EvidenceError
            text = quoted(self._censored(reply.error, headers), _LONGEST_CAUSE)
            raise failure(f"Prometheus at {self.url} answered {status} with {text}, and not with figures")
        warning = next((each for each in reply.warnings or () if not each.startswith(_REMARKS)), "")
        if warning or reply.is_partial:
            why = warning and f", and warns {quoted(self._censored(warning, headers), _LONGEST_CAUSE)}"
            raise PartialAnswer(f"Prometheus at {self.url} has answered with only a part of its data{why}")
        return reply.data

    def _censored(self, text: str, headers: Mapping[str, str]) -> str:
        """Returns the start of a server's words, without any credentials that it has repeated."""
        for secret in filter(None, (headers.get("Authorization", "").rpartition(" ")[2], *self._secrets)):
            for form in (json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1], secret):
                text = text.replace(form, "***")
        return _USER_IN_URL.sub("", text[: 10 * _LONGEST_CAUSE])


def _by_sampling(pods: Pods, period: int) -> dict[CpuSampling | None, dict[str, list[Measured]]]:
    """Returns the containers that each set of queries serves. Those for memory are under None."""
    found: dict[CpuSampling | None, dict[str, list[Measured]]] = defaultdict(lambda: defaultdict(list))
    for name, containers in pods.items():
        for each in containers:
            found[CpuSampling(period, each.is_job) if isinstance(each, MeasuredCpu) else None][name].append(
                each
            )
    return found


def _named(containers: Sequence[Measured], name: str) -> Iterable[Measured]:
    """Returns the containers that a series is about. One that names none is about a pod's only JVM."""
    if name:
        return [each for each in containers if each.name == name]
    return containers if len({each.name for each in containers}) == 1 else ()


class _Found(dict[tuple[str, str, int], ContainerFigures]):
    """The figures of one batch, by pod, container and period."""

    def __init__(self, pods: Pods) -> None:
        self._pods = pods

    def note(self, labels: Mapping[str, str], start: int, text: str) -> None:
        """Keeps each figure's highest value. One that is no size counts as infinity."""
        figure, pod = labels.get(FIGURE, "").partition(":")[0], labels.get("pod", "")
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if figure not in FIGURES or (math.isnan(value) and figure not in CONTAINER_SERIES):
            return  # Micrometer writes NaN for a gauge that has no value.
        for each in _named(self._pods.get(pod, ()), labels.get("container", "")):
            if (key := (pod, each.name, start)) not in self:
                self[key] = ContainerFigures(pod, each, Figures(start))
            figures = self[key].figures
            setattr(figures, figure, max(getattr(figures, figure), value if value >= 0 else math.inf))
