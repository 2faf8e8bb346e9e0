"""A real Prometheus or VictoriaMetrics on loopback, which holds a given past or scrapes a real target."""

import json
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import requests

from testbed.api import Json
from testbed.process import Process, free_port
from testbed.tools import tool

RSS, WORKING_SET = "container_memory_rss", "container_memory_working_set_bytes"
CPU = "container_cpu_usage_seconds_total"

_READY = "Server is ready to receive web requests"


class Series(NamedTuple):
    name: str
    labels: Mapping[str, str]
    samples: Iterable[tuple[float, float]]  # Each has a time in Unix seconds, and they are in order.


def container_use(
    namespace: str, pod: str, mebibytes: Sequence[tuple[int, float]], *, cache: int = 0, **labels: str
) -> list[Series]:
    """Returns the series that a kubelet gives for the container `main`, with this RSS at these times."""
    labels = {"namespace": namespace, "pod": pod, "container": "main"} | labels
    return [
        Series(name, labels, [(at, (size + more) * 2**20) for at, size in mebibytes])
        for name, more in ((RSS, 0), (WORKING_SET, cache))
    ]


def container_counter(
    namespace: str, pod: str, rates: Iterable[tuple[int, float]], name: str = CPU, **labels: str
) -> Series:
    """Returns a kubelet's counter for the container `main`. Each rate lasts up to its time."""
    samples: list[tuple[float, float]] = []
    for at, rate in rates:
        samples.append((at, samples[-1][1] + rate * (at - samples[-1][0]) if samples else 0))
    return Series(name, {"namespace": namespace, "pod": pod, "container": "main"} | labels, samples)


class PrometheusServer:
    """This context manager runs a server that starts with `series`, and that runs the `scrapes` jobs."""

    process: Process

    def __init__(
        self,
        directory: Path,
        series: Iterable[Series] = (),
        *,
        scrapes: Sequence[Json] = (),
        port: int = 0,
        web: Json | None = None,
    ) -> None:
        """`web` is its web configuration, by which it can serve HTTPS."""
        directory.mkdir(parents=True, exist_ok=True)
        self.port = port or free_port()
        self.url = f"{'https' if web else 'http'}://localhost:{self.port}"
        self._directory = directory
        (directory / "config.json").write_text(json.dumps({"scrape_configs": scrapes}))
        (directory / "web.json").write_text(json.dumps(web or {}))
        self._fill(series)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.process.stop()

    def start(self) -> Self:
        flags = [f"--web.listen-address=127.0.0.1:{self.port}", "--storage.tsdb.retention.time=1y"]
        flags += ["--config.file=config.json", "--web.config.file=web.json", "--storage.tsdb.path=data"]
        log = self._directory / "prometheus.log"
        started = log.read_text().count(_READY) if log.exists() else 0
        self.process = Process([tool("prometheus"), *flags], log, cwd=self._directory)
        self.process.wait_until(
            lambda: self.process.output().count(_READY) > started, "Prometheus to be ready"
        )
        return self

    def query(self, text: str) -> list[Json]:
        return list(
            _request("GET", f"{self.url}/api/v1/query", params={"query": text}).json()["data"]["result"]
        )

    def _fill(self, series: Iterable[Series]) -> None:
        path = self._directory / "series.txt"
        with path.open("w") as file:
            for name, labels, samples in series:
                named = ",".join(
                    f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in labels.items()
                )
                file.writelines(f"{name}{{{named}}} {value} {at}\n" for at, value in samples)
            is_empty = not file.tell()
            file.write("# EOF\n")
        if not is_empty:
            # promtool reads the whole file once for each block, so the blocks are made long.
            command = [
                "tsdb",
                "create-blocks-from",
                "--max-block-duration=1500h",
                "openmetrics",
                path.name,
                "data",
            ]
            subprocess.run(
                [tool("promtool"), *command], cwd=self._directory, check=True, stdout=subprocess.DEVNULL
            )
        path.unlink()


@contextmanager
def victoria_metrics(directory: Path, series: Iterable[Series]) -> Iterator[str]:
    """Runs a server that holds `series`, with its default limits on queries, and yields its URL."""
    directory.mkdir(parents=True, exist_ok=True)
    address, samples = f"127.0.0.1:{free_port()}", 0
    with (directory / "series.json").open("w") as file:
        for name, labels, each in series:
            times, values = zip(*((round(1000 * at), value) for at, value in each), strict=True)
            line = {"metric": {"__name__": name, **labels}, "timestamps": times, "values": values}
            samples += len(times)
            print(json.dumps(line), file=file)
    flags = [f"-httpListenAddr={address}", "-storageDataPath=data", "-retentionPeriod=1y"]
    url, process = (
        f"http://{address}",
        Process([tool("victoria-metrics"), *flags], directory / "log", cwd=directory),
    )

    def has_all() -> bool:
        _request("GET", f"{url}/internal/force_flush")
        params = {
            "query": 'sum(count_over_time({namespace!=""}[1y]) keep_metric_names)',
            "nocache": 1,
            "time": time.time() + 3600,
        }
        found = _request("GET", f"{url}/api/v1/query", params=params).json()["data"]["result"]
        return [float(each["value"][1]) for each in found] == [samples]

    try:
        process.wait_until(lambda: _request("GET", f"{url}/health"), "VictoriaMetrics to be ready")
        _request("POST", f"{url}/api/v1/import", data=(directory / "series.json").read_bytes())
        process.wait_until(has_all, "VictoriaMetrics to show every sample")
        yield url
    finally:
        process.stop()


def _request(method: str, url: str, **options: Any) -> requests.Response:
    with requests.Session() as session:
        session.trust_env = False
        return session.request(method, url, timeout=60, **options)
