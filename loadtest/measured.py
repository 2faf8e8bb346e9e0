"""Measured sizing at scale, with a real Prometheus and a real API server, and then on a real Spark job.

Every pod is a workload of its own, which is the most work. Its past has a few samples every two hours, so
Prometheus itself has far less to read than one that scrapes every 30 s.
"""

import json
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from loadtest.commands import run_command
from loadtest.contenders import peak_mib
from loadtest.results import Run
from loadtest.wrk import WrongResultError
from testbed.api import Json
from testbed.controller import run_podshaper
from testbed.controlplane import ControlPlane
from testbed.pods import memory_of
from testbed.prometheus import PrometheusServer, Series, container_counter, container_use
from testbed.registration import OPT_IN
from testbed.sparkruns import ROWS, SparkRun, run_sort
from testbed.waiting import eventually

SCALE = "Measured sizing"
SPARK = "Spark with a heap four times too large"
SPARK_TIME = "Spark: seconds a run"
WORKLOADS = 10_000
RECOMMENDED = 5_000
NAMESPACES = 40

_POLICY = """
apiVersion: podshaper.io/v1
kind: Policy
rules:
  - name: measure
    exclude: [{selector: {matchLabels: {spark-app-name: control}}}]
    memory: {max: 32Gi, measure: {apply: both}}
"""
_MOST_RUNS = 16
_CUT, _TWIN = "at the smallest size", "unmeasured twin"


def _pod(number: int) -> Json:
    name = f"app{number}"
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{name}-5d9c7b8f6d", "uid": "1"}
    metadata = {
        "name": f"{owner['name']}-x2x4z",
        "namespace": f"team-{number % NAMESPACES}",
        "ownerReferences": [owner],
    }
    memory = {"memory": "4505Mi"}
    main = {
        "name": "main",
        "image": "app",
        "command": ["java", "-Xmx4g", "App"],
        "resources": {"requests": memory | {"cpu": "1"}, "limits": memory},
    }
    labels = {"labels": {"pod-template-hash": "5d9c7b8f6d"}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata | labels, "spec": {"containers": [main]}}


def _node(number: int) -> Json:
    status = {"allocatable": {"cpu": "16", "memory": "64Gi", "pods": "110"}}
    return {"apiVersion": "v1", "kind": "Node", "metadata": {"name": f"node-{number}"}, "status": status}


def _past(now: int) -> Iterator[Series]:
    for number in range(WORKLOADS):
        metadata = _pod(number)["metadata"]
        use = [(at, 1000 + (number + at // 7200) % 200) for at in range(now - 14 * 86400, now + 1, 7200)]
        yield from container_use(metadata["namespace"], metadata["name"], use, cache=50)
        if number < RECOMMENDED:
            bursts = (at + each for at, _ in use for each in (-3600, -300, 0))
            yield container_counter(metadata["namespace"], metadata["name"], ((at, 0.2) for at in bursts))


def measured(run: Run) -> None:
    run.console.print(SCALE, style="dim")
    with PrometheusServer(run.scratch / "prometheus", _past(int(time.time()))) as prometheus:
        figures = [*_recommend(run, prometheus.url), *_control(run, prometheus.url)]
    for name, value, bound in figures:
        run.record(SCALE, name, value)
        if bound:
            run.expect(name, [value], "<", bound)


def _recommend(run: Run, url: str) -> Iterator[tuple[str, float, int]]:
    saved = run.scratch / "measured-pods.json"
    saved.write_text(
        json.dumps({"kind": "List", "items": [*map(_pod, range(RECOMMENDED)), *map(_node, range(500))]})
    )
    done = run_command("recommend", "--prometheus", url, "-o", "json", saved)
    rows = json.loads(done.output)["recommendations"]
    advice = ((row["recommended"]["heap"] >> 20, row["recommended"]["cpu"]) for row in rows)
    if (right := sum(1150 <= heap <= 1380 and cpu == 230 for heap, cpu in advice)) != RECOMMENDED:
        raise WrongResultError(f"only {right} recommendations are right")
    yield "recommend for 5,000 pods, s", done.seconds, 60
    yield "recommend for 5,000 pods, peak MiB", done.peak_mib, 300


def _control(run: Run, url: str) -> Iterator[tuple[str, float, int]]:
    with ControlPlane(run.scratch / "measured-plane") as plane, ThreadPoolExecutor(16) as pool:
        for number in range(NAMESPACES):
            plane.api.create("/api/v1/namespaces", {"metadata": {"name": f"team-{number}", "labels": OPT_IN}})
        list(
            pool.map(
                lambda pod: plane.api.create_pod(pod["metadata"]["namespace"], pod),
                map(_pod, range(WORKLOADS)),
            )
        )
        started = time.perf_counter()
        with run_podshaper(
            plane, run.scratch / "measured", _POLICY, controller_args=["--prometheus", url]
        ) as podshaper:
            (controller,) = podshaper.controllers

            def are_all_cut() -> bool:
                last = (_pod(WORKLOADS - 1 - each) for each in range(NAMESPACES))
                return controller.metric(
                    "measured_steps_total", reason="MeasuredSizeLowered"
                ) == WORKLOADS and all(
                    memory_of(plane.api.create_pod(pod["metadata"]["namespace"], _next(pod), dry_run=True))[1]
                    == "3661Mi"
                    for pod in last
                )

            eventually(are_all_cut, "every workload's first cut", timeout=600, interval=2)
            yield "10,000 workloads: until all are cut, s", time.perf_counter() - started, 0
            yield "10,000 workloads: controller's peak MiB", peak_mib(controller.process.pid), 512
            pids = podshaper.server.process.pid, *(each.pid for each in podshaper.server.workers())
            yield (
                "10,000 workloads: webhook's peak MiB",
                sum(map(peak_mib, pids)),
                384,
            )


def _next(pod: Json) -> Json:
    return pod | {"metadata": pod["metadata"] | {"name": "next"}}


def spark(run: Run) -> None:
    """The smallest size is timed against an unmeasured twin, in turns, as single runs differ by a third."""
    with (
        ControlPlane(run.scratch / "spark-plane") as plane,
        run_podshaper(plane, run.scratch / "spark", _POLICY),
    ):
        namespace = plane.api.create_namespace(OPT_IN)

        def once(rows: int = ROWS, app: str = "sort") -> SparkRun:
            done = run_sort(plane, namespace, run.scratch, rows=rows, app=app, tasks=6)
            run.console.print(f"{app}: {done}", style="dim")
            return done

        runs = [once()]
        while len(runs) < _MOST_RUNS and not (len(runs) > 7 and runs[-1].limit == runs[-2].limit):
            runs.append(once())
        for name in run.alternate(SPARK_TIME, [_CUT, _TWIN], 7):
            done = once(app="sort" if name == _CUT else "control")
            runs += [done] if name == _CUT else []
            run.record(SPARK_TIME, name, done.seconds)
        tripled = [once(3 * ROWS)]
        while len(tripled) < 5 and (tripled[-1].spilled_bytes or tripled[-1].failed_tasks):
            tripled.append(once(3 * ROWS))
    run.samples[SPARK] = {
        "executor's limit in each run, MiB": [each.limit for each in runs],
        "limit with three times the data, MiB": [each.limit for each in tripled],
    }
    run.expect("Spark: share of the executor that is saved", [1 - runs[-1].limit / runs[0].limit], ">=", 0.4)
    run.expect(
        "Spark: runs with a failed task or a spill",
        [sum(bool(e.failed_tasks or e.spilled_bytes) for e in runs)],
        "<=",
        0,
    )
    run.expect(
        "Spark: time at the smallest size / the twin's", run.ratios(SPARK_TIME, _CUT, _TWIN), "<=", 1.1
    )
    run.expect("Spark: runs to recover from three times the data", [len(tripled)], "<", 5)
