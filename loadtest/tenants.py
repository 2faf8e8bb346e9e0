"""This part measures what one tenant of a shared cluster can cost the controller, and so the other tenants.

Each of its figures comes from a real API server of its own. `--quick` uses a tenth of the pods and
apps. Memory and CPU time are read from /proc, so the part needs Linux.
"""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from loadtest.contenders import peak_mib
from loadtest.controller import time_one_kill
from loadtest.results import Run
from loadtest.wrk import WrongResultError
from testbed.api import Api
from testbed.controller import Controller, executor_pod, is_gated, pod_path, run_podshaper, terminate
from testbed.controlplane import ControlPlane
from testbed.registration import OPT_IN
from testbed.stalling import StallingWebhook
from testbed.waiting import eventually

STALLED_RELEASES = 50
NAMESPACES = 2_000
LARGE_PODS = 1_500
LARGE_POD_BYTES = 400_000
IDLE_APPS = 1_000

_POLICY = """
apiVersion: podshaper.io/v1
kind: Policy
rules:
  - name: capped
    memory: {max: 64Gi, oom: {}}
    batch: {maxExecutors: 1}
"""


def tenants(run: Run) -> None:
    _stalled_releases(run)
    _routine_writes(run, NAMESPACES // 10 if run.quick else NAMESPACES)
    _large_pods(run, LARGE_PODS // 10 if run.quick else LARGE_PODS)
    _idle_apps(run, IDLE_APPS // 10 if run.quick else IDLE_APPS)


def _stalled_releases(run: Run) -> None:
    """Times releases and raises in a sound namespace, while 50 releases hang in one other, or in 25."""
    with (
        ControlPlane(run.scratch / "stalled-plane") as plane,
        run_podshaper(plane, run.scratch / "stalled", _POLICY),
    ):
        api = plane.api
        for count, where in ((1, "one namespace"), (25, "25 namespaces")):
            measure = f"{STALLED_RELEASES} releases stalled in {where}, s"
            run.console.print(measure, style="dim")
            sound, *slow = (api.create_namespace(OPT_IN) for _ in range(count + 1))
            with StallingWebhook(api, run.scratch / "tenant-certificate", slow, timeout=10) as webhook:
                _stall(api, webhook, slow)
                # The rounds of a full run outlast the webhook's time-out, and so meet the retries too.
                for number in range(2 if run.quick else 15):
                    run.record(measure, "a release elsewhere", _time_one_release(api, sound, f"a{number}"))
                    run.record(measure, "a raise elsewhere", time_one_kill(api, sound, f"b{number}"))
                    time.sleep(1)
                if sum(is_gated(pod) for each in slow for pod in api.pods(each)) != STALLED_RELEASES:
                    raise WrongResultError("a release that should have hung went through")
            for name, samples in run.samples[measure].items():
                run.expect(f"{measure}: {name}, slowest", [max(samples)], "<", 3)


def _stall(api: Api, webhook: StallingWebhook, namespaces: list[str]) -> None:
    for number in range(STALLED_RELEASES):
        api.create_pod(namespaces[number % len(namespaces)], executor_pod(f"app-{number}", 2, is_held=True))
    eventually(lambda: len(webhook.stalled) > len(namespaces) // 2, "releases to hang")


def _time_one_release(api: Api, namespace: str, app: str) -> float:
    """Returns the seconds from the deletion of an app's one executor until its held one has no gate."""
    first = api.create_pod(namespace, executor_pod(app, 1))
    held = api.create_pod(namespace, executor_pod(app, 2, is_held=True))
    started = time.perf_counter()
    api.delete(pod_path(first))
    eventually(lambda: not is_gated(api.get(pod_path(held))), "a release", interval=0.005, timeout=180)
    return time.perf_counter() - started


def _routine_writes(run: Run, count: int) -> None:
    """Times releases while a new controller stores every namespace's sizes, of which 70 writes hang."""
    measure, directory = f"A release while {count:,} namespaces' sizes are stored, s", run.scratch / "routine"
    run.console.print(measure, style="dim")
    with ControlPlane(directory) as plane:
        api, policy = plane.api, directory / "policy.yaml"
        api.create("/api/v1/namespaces", {"metadata": {"name": "podshaper-system"}})
        policy.write_text(_POLICY.replace("oom: {}", "oom: {}, measure: {}"))
        with ThreadPoolExecutor(4) as clients:
            sound, *others = sorted(clients.map(lambda _: api.create_namespace(OPT_IN), range(count + 1)))
            list(clients.map(lambda each: api.create_pod(each, executor_pod("measured", 1)), others))
        due = api.create_pod(sound, executor_pod("due", 2, is_held=True))
        with (
            StallingWebhook(api, directory / "certificate", others[:70], timeout=10, config_maps=True),
            Controller(directory, policy=policy, kubeconfig=plane.kubeconfig) as replica,
        ):
            replica.wait_until_leading()
            started = time.perf_counter()
            eventually(
                lambda: not is_gated(api.get(pod_path(due))), "the release", interval=0.005, timeout=180
            )
            run.record(measure, "due at the start", time.perf_counter() - started)
            for number in range(1000):
                run.record(measure, "later", _time_one_release(api, sound, f"a{number}"))
                if replica.metric("batch_writes_total", action="sizes", result="done") >= count - 70:
                    break
                time.sleep(0.5)
    run.expect(f"{measure}: slowest", [max(map(max, run.samples[measure].values()))], "<", 3)


def _large_pods(run: Run, count: int) -> None:
    """Measures a controller that starts on large pods, of which a third are held and a third were killed."""

    def create(api: Api, namespace: str, number: int) -> None:
        app, kind = divmod(number, 3)
        pod = executor_pod(f"app-{app}", kind + 1, is_held=kind == 2)
        padding = f"{number:08}" * (LARGE_POD_BYTES // 16)
        pod["metadata"]["annotations"] = {"example.com/notes": padding}
        pod["spec"]["containers"][0]["env"].append({"name": "SETTINGS", "value": padding})
        stored = api.create_pod(namespace, pod)
        if kind == 1:
            terminate(api, stored)

    measure = f"Starting on {count:,} pods of 400 kB"
    run.console.print(measure, style="dim")
    with _controller_on(run.scratch / "large", count, create) as replica:
        eventually(lambda: replica.metric("history_entries") == count // 3, "every kill to be stored")
        _check_held(replica, count // 3)
        peak = peak_mib(replica.process.pid)
    run.record(measure, "peak MiB", peak)
    run.expect(f"{measure}, peak MiB", [peak], "<", 200)


def _idle_apps(run: Run, count: int) -> None:
    """Measures the leader's CPU while nothing happens. Each app has one executor, and two more are held."""

    def create(api: Api, namespace: str, number: int) -> None:
        app, index = divmod(number, 3)
        api.create_pod(namespace, executor_pod(f"app-{app}", index + 1, is_held=index > 0))

    measure, seconds = f"{count:,} idle apps with held executors", 3 if run.quick else 10
    run.console.print(measure, style="dim")
    with _controller_on(run.scratch / "idle", 3 * count, create) as replica:
        _check_held(replica, 2 * count)
        for _ in range(2 if run.quick else 5):
            before = _cpu_seconds(replica.process.pid)
            time.sleep(seconds)
            run.record(measure, "% of a core", 100 * (_cpu_seconds(replica.process.pid) - before) / seconds)
        _check_held(replica, 2 * count)
    run.expect(f"{measure}, % of a core", run.samples[measure]["% of a core"], "<", 5)


@contextmanager
def _controller_on(
    directory: Path, count: int, create: Callable[[Api, str, int], None]
) -> Iterator[Controller]:
    """Fills a new cluster with pods, and only then starts a controller, which leads when it is yielded."""
    with ControlPlane(directory) as plane:
        plane.api.create("/api/v1/namespaces", {"metadata": {"name": "podshaper-system"}})
        namespace, policy = plane.api.create_namespace(OPT_IN), directory / "policy.yaml"
        with ThreadPoolExecutor(4) as clients:
            list(clients.map(lambda number: create(plane.api, namespace, number), range(count)))
        policy.write_text(_POLICY)
        with Controller(directory, policy=policy, kubeconfig=plane.kubeconfig) as replica:
            replica.wait_until_leading()
            yield replica


def _check_held(replica: Controller, expected: int) -> None:
    held = sum(replica.metrics().values("podshaper_queue_pods", state="held"))
    if held != expected:
        raise WrongResultError(f"the controller counts {held:g} held executors, not {expected}")


def _cpu_seconds(pid: int) -> float:
    """Returns the time that a process has spent on a processor, in its own code and in the kernel."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
