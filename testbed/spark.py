"""Real `spark-submit`, from the pyspark package, against the local control plane."""

import importlib.util
import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from testbed.api import Json
from testbed.controlplane import ControlPlane
from testbed.kubelet import Kubelet, LocalImage
from testbed.process import Process
from testbed.tools import ToolUnavailable

_JOB = """\
import time
from pyspark import SparkContext

SparkContext()
time.sleep(300)
"""
_ON_LOOPBACK = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.port": "0",
    "spark.driver.blockManager.port": "0",
    "spark.ui.enabled": "false",
}
ENTRYPOINT = Path(__file__).with_name("node") / "spark-entrypoint"


def spark_home() -> Path:
    spec = importlib.util.find_spec("pyspark")
    if not spec or not spec.origin:
        raise ToolUnavailable("pyspark is not installed")
    if not os.environ.get("JAVA_HOME") and not shutil.which("java"):
        raise ToolUnavailable("Spark needs Java, but JAVA_HOME is not set and java is not on PATH")
    return Path(spec.origin).parent


class Spark:
    """Submits to one namespace. Without a real node, neither the image nor the jar need exist."""

    def __init__(self, plane: ControlPlane, namespace: str, directory: Path) -> None:
        self._home = spark_home()
        self._plane = plane
        self._namespace = namespace
        self._directory = directory

    def driver(self, conf: Mapping[str, str]) -> Json:
        """Submit in cluster mode, and return the driver pod as stored."""
        conf = {"spark.kubernetes.submission.waitAppCompletion": "false", **conf}
        with self._submit("cluster", conf, "--class", "App", "local:///opt/spark/app.jar") as process:
            return self._wait_for(process, "driver", 1)[0]

    def submit(self, conf: Mapping[str, str], *job: str) -> None:
        """Submits in cluster mode and waits for spark-submit to end, so that a kubelet can run the job."""
        conf = {"spark.kubernetes.submission.waitAppCompletion": "false", **conf}
        with self._submit(
            "cluster", conf, *job or ("--class", "App", "local:///opt/spark/app.jar")
        ) as process:
            process.wait_until(lambda: process.popen.poll() == 0, "spark-submit to end", timeout=300)

    def executors(self, count: int, conf: Mapping[str, str]) -> list[Json]:
        """Run a driver here, in client mode, and return the executor pods that it asks for, as stored."""
        with self.running(count, conf) as process:
            return self._wait_for(process, "executor", count)

    def running(self, count: int, conf: Mapping[str, str], *job: str) -> AbstractContextManager[Process]:
        """A driver in client mode, which asks for `count` executors and replaces those that fail."""
        conf = {**_ON_LOOPBACK, "spark.executor.instances": str(count), **conf}
        return self._submit("client", conf, *job or [str(self._job())])

    def running_as_pod(self, count: int, conf: Mapping[str, str]) -> AbstractContextManager[Process]:
        """Submit in cluster mode, then run the driver here, with the arguments of its pod as stored."""
        api, path = self._plane.api, f"/api/v1/namespaces/{self._namespace}/configmaps"
        conf = {"spark.executor.instances": str(count), **conf}
        with self._submit("cluster", conf, f"local://{self._job()}") as process:
            (pod,) = self._wait_for(process, "driver", 1)
            volumes = pod["spec"]["volumes"]
            (name,) = {each["configMap"]["name"] for each in volumes if "configMap" in each}
            process.wait_until(lambda: api.request("GET", f"{path}/{name}").ok, "the driver's ConfigMap")
        properties = self._directory / "spark.properties"
        properties.write_text(api.get(f"{path}/{name}")["data"][properties.name])
        _, *args = pod["spec"]["containers"][-1]["args"]
        args[args.index("--properties-file") + 1] = str(properties)
        # Without the last, the driver looks for the API server at its in-cluster address.
        return self._submit(
            "client", _ON_LOOPBACK | {"spark.kubernetes.driver.master": self._plane.url}, *args
        )

    def kubelet(self) -> Kubelet:
        """Returns a kubelet that runs the namespace's drivers and executors as local processes."""
        variables = self._variables() | {"SPARK_LOCAL_IP": "$(POD_IP)", "SPARK_LOCAL_HOSTNAME": "$(POD_IP)"}
        variables["JDK_JAVA_OPTIONS"] = variables.pop("SPARK_SUBMIT_OPTS")
        variables["KUBERNETES_SERVICE_HOST"] = self._plane.url.removeprefix("https://")
        variables["PATH"] = f"{self._home / 'bin'}:{os.environ['PATH']}"
        return Kubelet(
            self._plane.api, self._namespace, self._directory / "pods", LocalImage(ENTRYPOINT, variables)
        )

    def _job(self) -> Path:
        job = self._directory / "job.py"
        job.write_text(_JOB)
        return job

    @contextmanager
    def _submit(self, mode: str, conf: Mapping[str, str], *application: str) -> Iterator[Process]:
        conf = {
            "spark.kubernetes.namespace": self._namespace,
            "spark.kubernetes.container.image": "spark:4.3.0",
            "spark.local.dir": str(self._directory),
            **conf,
        }
        command = [str(self._home / "bin" / "spark-submit"), "--name", conf.get("spark.app.name", "etl")]
        command += ["--master", f"k8s://{self._plane.url}", "--deploy-mode", mode]
        for key, value in conf.items():
            command += ["--conf", f"{key}={value}"]
        log = self._directory / f"spark-submit-{mode}.log"
        process = Process([*command, *application], log, env=self._variables(), cwd=self._directory)
        try:
            yield process
        finally:
            process.stop()  # killed, as a clean stop would delete the executors

    def _variables(self) -> dict[str, str]:
        return {
            "KUBECONFIG": str(self._plane.kubeconfig),
            "KUBERNETES_AUTH_TRYSERVICEACCOUNT": "false",
            "NO_PROXY": "127.0.0.1",
            "PYSPARK_PYTHON": sys.executable,
            "SPARK_HOME": str(self._home),
            "SPARK_LOCAL_IP": "127.0.0.1",
            "SPARK_LOCAL_HOSTNAME": "localhost",
            # A JVM that lives for seconds gains nothing from the optimising compiler.
            "SPARK_SUBMIT_OPTS": f"-XX:TieredStopAtLevel=1 -Djava.io.tmpdir={self._directory}",
        }

    def _wait_for(self, process: Process, role: str, count: int) -> list[Json]:
        def pods() -> list[Json]:
            return self._plane.api.pods(self._namespace, f"spark-role={role}")

        process.wait_until(lambda: len(pods()) >= count, f"{count} {role} pods", timeout=180)
        return pods()
