"""Real JVMs with a known live size, which serve their figures under each exporter's names."""

import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import requests
from prometheus_client.parser import text_string_to_metric_families

from testbed.api import Json
from testbed.process import Process, free_port
from testbed.tools import jdk_tool

EXPORTERS = "micrometer", "jmx", "old-jmx", "opentelemetry"

_SOURCE = Path(__file__).with_name("java") / "Service.java"


class Service:
    """A running `Service.java`, which holds `live` MiB and allocates `rate` MiB a second."""

    def __init__(self, folder: Path, jdk: int, flags: Sequence[str], live: int, rate: int) -> None:
        if not (folder / "Service.class").exists():
            subprocess.run([jdk_tool(8, "javac"), "-d", folder, _SOURCE], check=True)
        self.port = free_port()
        java: list[str | Path] = [jdk_tool(jdk), *flags, "-XX:+ExitOnOutOfMemoryError", "-cp", folder]
        self.process = Process(
            [*java, "Service", *map(str, (self.port, live, rate))], folder / f"{self.port}.log"
        )

    def __enter__(self) -> Self:
        self.process.wait_until(lambda: "loaded" in self.process.output(), "the JVM to load its data")
        return self

    def __exit__(self, *_: object) -> None:
        self.process.stop()

    def total(self, page: str, name: str, **labels: str) -> float:
        """Returns the sum of a page's series that have this name and these labels."""
        with requests.Session() as session:
            session.trust_env = False
            text = session.get(f"http://127.0.0.1:{self.port}/{page}", timeout=60).text
        samples = (each for family in text_string_to_metric_families(text) for each in family.samples)
        return sum(
            each.value for each in samples if each.name == name and labels.items() <= each.labels.items()
        )

    def targets(self, exporter: str, **labels: str) -> list[Json]:
        """Returns what Prometheus must scrape to see it as a container with this exporter."""
        return [
            {
                "targets": [f"127.0.0.1:{self.port}"],
                "labels": labels | {"__metrics_path__": f"/{page}", "job": page},
            }
            for page in (exporter, "kubelet")
        ]
