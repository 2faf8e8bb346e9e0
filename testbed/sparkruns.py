"""This module runs a real Spark job again and again, on executors that are local processes.

The driver asks the real API server for executor pods, so the webhook shapes them. We then stand in for the
kubelet, and start each executor from its stored pod's own variables. Nothing enforces the pod's limit.
"""

import json
import secrets
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from testbed.api import Json
from testbed.controller import pod_path
from testbed.controlplane import ControlPlane
from testbed.pods import memory_of
from testbed.process import Process, free_port
from testbed.spark import ENTRYPOINT, Spark, spark_home
from webhook.kube.quantity import MIB, parse_bytes

ROWS = 4_000_000  # Sorting this many in one task fits in a heap of 1g, and spills in one of 800m.

_JOB = """\
import json, sys, time, urllib.request
from pyspark.sql import SparkSession

spark, (rows, tasks) = SparkSession.builder.getOrCreate(), map(int, sys.argv[1:])
spark.range(1).count()  # This waits for the executor.
started = time.perf_counter()
columns = (f"xxhash64(id, {n}) as c{n}" for n in range(5))
table = spark.range(0, rows * tasks, numPartitions=tasks).selectExpr(*columns)
table.sortWithinPartitions("c0").write.format("noop").mode("overwrite").save()
seconds = time.perf_counter() - started
url = f"{spark.sparkContext.uiWebUrl}/api/v1/applications/{spark.sparkContext.applicationId}/stages"
stages = json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url))
sums = {key: sum(stage[key] for stage in stages) for key in ("numFailedTasks", "diskBytesSpilled")}
with open("result.json", "w") as file:
    json.dump(sums | {"seconds": seconds}, file)
spark.stop()
"""


class SparkRun(NamedTuple):
    """This is how one run went. Its sizes are those of its first executor, in MiB."""

    heap: int
    limit: int
    seconds: float
    failed_tasks: int
    spilled_bytes: int


def run_sort(
    plane: ControlPlane,
    namespace: str,
    directory: Path,
    *,
    heap: str = "4g",
    rows: int = ROWS,
    tasks: int = 3,
    app: str = "sort",
) -> SparkRun:
    """Runs one job, in which each task sorts `rows` rows, and removes its pods afterwards."""
    run, port, api = f"spark-{secrets.token_hex(16)}", free_port(), plane.api
    directory = directory / run
    directory.mkdir(parents=True)
    (directory / "sort.py").write_text(_JOB)
    conf = {
        "app.name": app,
        "app.id": run,
        "executor.memory": heap,
        "ui.enabled": "true",
        "ui.port": str(port),
    }
    labels = {"spark-role": "driver", "spark-app-selector": run, "spark-app-name": app}
    container = {"name": "driver", "image": "spark", "ports": [{"name": "spark-ui", "containerPort": port}]}
    driver_pod = api.create_pod(
        namespace, {"metadata": {"name": run, "labels": labels}, "spec": {"containers": [container]}}
    )
    started: dict[str, Json] = {}
    with ExitStack() as cleanup:

        def start_executors() -> bool:
            for pod in api.pods(namespace, f"spark-role=executor,spark-app-selector={run}"):
                if started.setdefault(pod_path(pod), pod) is pod:
                    cleanup.callback(_start_executor(pod, directory).stop)
                    api.patch(f"{pod_path(pod)}/status", {"status": {"phase": "Running"}})
            return driver.popen.poll() == 0

        @cleanup.callback
        def remove_pods() -> None:
            for path in (*started, pod_path(driver_pod)):
                api.delete(path)

        spark = Spark(plane, namespace, directory)
        settings = {f"spark.{key}": value for key, value in conf.items()}
        driver = cleanup.enter_context(spark.running(1, settings, "sort.py", str(rows), str(tasks)))
        api.patch(f"{pod_path(driver_pod)}/status", {"status": {"phase": "Running", "podIP": "127.0.0.1"}})
        driver.wait_until(start_executors, "the job to succeed", timeout=300)
    first, result = next(iter(started.values())), json.loads((directory / "result.json").read_text())
    size = _variables(first)["SPARK_EXECUTOR_MEMORY"]
    return SparkRun(
        int(size[:-1]) * {"m": 1, "g": 1024}[size[-1]],
        parse_bytes(memory_of(first)[1] or "0") // MIB,
        result["seconds"],
        result["numFailedTasks"],
        result["diskBytesSpilled"],
    )


def _variables(pod: Json) -> dict[str, str]:
    return {each["name"]: each.get("value", "") for each in pod["spec"]["containers"][0]["env"]}


def _start_executor(pod: Json, directory: Path) -> Process:
    name = pod["metadata"]["name"]
    local = {
        "SPARK_EXECUTOR_POD_IP": "127.0.0.1",
        "SPARK_EXECUTOR_POD_NAME": name,
        "SPARK_LOCAL_IP": "127.0.0.1",
    }
    local |= {
        "SPARK_HOME": str(spark_home()),
        "SPARK_LOCAL_DIRS": str(directory),
        "SPARK_CONF_DIR": str(directory),
    }
    return Process(
        ["bash", ENTRYPOINT, "executor"],
        directory / f"{name}.log",
        env=_variables(pod) | local,
        cwd=directory,
    )
