"""Reviews straight to one worker, over TLS: podshaper, the floor and stock Flask."""

from contextlib import ExitStack

from loadtest import wrk
from loadtest.contenders import cpu_seconds, peer, podshaper, verified_patch
from loadtest.results import Run
from loadtest.workloads import SIZES, review_template, with_every_heap_different
from testbed.server import Server

FIXED_RATE = 2000
UNLIKE, UNCACHED, UNRELATED = "no two alike", "every heap different", "every heap and label different"


def direct(run: Run) -> None:
    for workload, size in SIZES.items():
        template = review_template(workload)
        with ExitStack() as stack:
            start = stack.enter_context
            ours = start(podshaper(run.scratch))
            servers = {
                "podshaper": ours,
                "floor": start(peer(run.scratch, "floor", verified_patch(ours, template, size))),
                "stock Flask": start(peer(run.scratch, "flask", size)),
            }
            cases = {name: (server, template) for name, server in servers.items()}
            unlike = review_template(workload, unique=True)
            cases[UNLIKE] = start(podshaper(run.scratch)), unlike
            cases[UNCACHED] = start(podshaper(run.scratch)), with_every_heap_different(unlike)
            unrelated = cases[UNCACHED][1].replace('"labels":{', '"labels":{"example.com/@N@":"a",', 1)
            cases[UNRELATED] = start(podshaper(run.scratch)), unrelated
            for case in cases.values():
                verified_patch(*case, size)
            _throughput(run, workload, cases)
            if workload == "spark":
                del servers["stock Flask"]  # It cannot reach the fixed rate.
                _latency(run, template, servers)
                _connections(run, template, servers)


def _throughput(run: Run, workload: str, cases: dict[str, tuple[Server, str]]) -> None:
    measure = f"Direct, {workload}: reviews/s"
    for name in run.alternate(measure, list(cases), 11):
        load, cpu = _measured(*cases[name], seconds=1)
        run.record(measure, name, load.rate)
        run.record(f"Direct, {workload}: CPU a review, µs", name, cpu * 1e6)
    for name, goal in (("podshaper", 0.95), (UNLIKE, 0.6), (UNCACHED, 0.4)):
        run.expect(f"{workload}: {name} / floor", run.ratios(measure, name, "floor"), ">=", goal)


def _latency(run: Run, template: str, servers: dict[str, Server]) -> None:
    title = f"At {FIXED_RATE:,} reviews/s"
    for name in run.alternate(title, list(servers), 5):
        load = wrk.post(f"{servers[name].url}/mutate", template, seconds=3, rate=FIXED_RATE)
        if load.rate < 0.97 * FIXED_RATE:
            raise wrk.WrongResultError(f"{name} was sent only {load.rate:.0f} reviews/s")
        run.record(f"{title}: p50, ms", name, load.p50)
        run.record(f"{title}: p99, ms", name, load.p99)
    run.expect(f"p99 at {FIXED_RATE:,} reviews/s, ms", run.samples[f"{title}: p99, ms"]["podshaper"], "<", 2)


def _connections(run: Run, template: str, servers: dict[str, Server]) -> None:
    measure = "New TLS connection and one review: CPU, µs"
    for name in run.alternate(measure, list(servers), 5):
        _, cpu = _measured(servers[name], template, seconds=1, connections=4, close=True)
        run.record(measure, name, cpu * 1e6)


def _measured(
    server: Server, template: str, *, seconds: int, connections: int = 25, close: bool = False
) -> tuple[wrk.Load, float]:
    before = cpu_seconds(server)
    headers = {"Connection": "close"} if close else None
    load = wrk.post(
        f"{server.url}/mutate", template, seconds=seconds, connections=connections, headers=headers
    )
    return load, (cpu_seconds(server) - before) / load.requests
