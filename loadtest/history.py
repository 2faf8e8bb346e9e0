"""10,000 workloads are each killed once, and must keep their raise across a restart of the controller."""

import time
from concurrent.futures import ThreadPoolExecutor

from loadtest.contenders import peak_mib
from loadtest.results import Run
from loadtest.wrk import WrongResultError
from testbed.api import Json
from testbed.controller import run_podshaper, terminate
from testbed.controlplane import ControlPlane
from testbed.pods import memory_of
from testbed.registration import OPT_IN
from testbed.waiting import eventually
from webhook.kube import paths

POLICY = """
    apiVersion: podshaper.io/v1
    kind: Policy
    rules: [{name: learn, memory: {max: 32Gi, oom: {}, overhead: {factor: 0.1, min: 384Mi}}}]
"""
MEASURE = "10,000 workloads killed"


def history(run: Run) -> None:
    count = 1400 if run.quick else 10_000
    with (
        ControlPlane(run.scratch / "history") as plane,
        run_podshaper(plane, run.scratch / "history-podshaper", POLICY) as ours,
        ThreadPoolExecutor(8) as pool,
    ):
        api, namespaces = plane.api, [plane.api.create_namespace(OPT_IN) for _ in range(7)]

        def create(number: int, *, dry_run: bool = False) -> Json:
            owner = {"apiVersion": "batch/v1", "kind": "Job", "name": f"nightly-load-{number}", "uid": "1"}
            main = {"name": "main", "image": "example.invalid/app:1", "command": ["java", "-Xmx2g", "App"]}
            pod = {
                "metadata": {"generateName": "job-", "ownerReferences": [owner]},
                "spec": {"containers": [main]},
            }
            return api.create_pod(namespaces[number % 7], pod, dry_run=dry_run)

        (first,) = ours.controllers
        list(pool.map(lambda number: terminate(api, create(number)), range(count)))
        eventually(lambda: first.metric("history_entries") == count, "every kill to be stored", timeout=300)
        run.expect(f"{MEASURE}: the controller's peak, MiB", [peak_mib(first.process.pid)], "<", 512)
        first.stop(grace=30)
        for namespace in namespaces:  # Only the stored history knows of the kills now.
            api.request("DELETE", paths.PODS.path(namespace))
        started, second = time.monotonic(), ours.add_controller()
        ours.wait_until_led()
        run.record(f"{MEASURE}: restart", "until it leads, s", time.monotonic() - started)
        sizes = list(pool.map(lambda number: memory_of(create(number, dry_run=True))[1], range(count)))
        if (raised := sizes.count("2918Mi")) != count:
            raise WrongResultError(f"{raised} of {count} workloads kept their raise")
        run.record(f"{MEASURE}: restart", "the new controller's peak, MiB", peak_mib(second.process.pid))
        run.record(f"{MEASURE}: restart", "the webhook's peak, MiB", peak_mib(ours.server.workers()[0].pid))
