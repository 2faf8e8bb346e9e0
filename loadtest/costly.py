"""The costliest review that one tenant can construct, and what a stream of those does to another's burst.

The search is seeded. It combines the traits in `testbed/costly.py`, and goes on from the costliest so far.
"""

import gc
import json
import random
import statistics
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

from loadtest.contenders import podshaper
from loadtest.results import Run
from loadtest.wrk import WrongResultError
from testbed.api import Api, Json
from testbed.controller import executor_pod
from testbed.controlplane import ControlPlane
from testbed.costly import CENTRAL, MOST, NAMESPACE, Tenant
from testbed.registration import OPT_IN, register
from testbed.waiting import eventually
from webhook.budget import OverBudget
from webhook.engines import read
from webhook.formats import contract
from webhook.jvm.catalogue import matching
from webhook.jvm.shell import syntax
from webhook.kube import paths, review
from webhook.shaping import decide

Traits = dict[str, int]

PODS, CLIENTS, HOSTILE_CLIENTS = 500, 50, 10
KNOWN: list[Traits] = [
    {"rules' selector": 32, "rules' spreads": 48, "pod affinity": 981},
    {"commands": 1250, "quotas": 2700},
    {"escapes": 340_000, "task groups": 13, "killed": 1},
    {"exports": 1527, "gates": 49_883, "variables": 16_596, "probes": 12_000},
    {"escapes": 600_000, "task groups": 34, "selector": 20_537},
    {"jvms": 2000, "flags": 22_352},
    {"exports": 108, "containers": 96, "variables": 27_851, "ConfigMaps": 1},
    {"argument": 3_000_000, "product": 1, "volumes": 17_000},
]
"""Where the search starts. An API server takes the first as it is."""

_COST = "The costliest review: ms of CPU"


def costly(run: Run) -> None:
    traits = _search(run, 100 if run.quick else 3000)
    run.console.print(f"The costliest found: {json.dumps(traits)}", style="dim")
    for _ in range(15):
        run.record(_COST, "beyond its parsing", _milliseconds(Tenant.having(traits), 1))
        run.record(_COST, "an ordinary pod", _milliseconds(Tenant.having({}), 1))
    run.expect(f"{_COST} beyond its parsing", run.samples[_COST]["beyond its parsing"], "<=", 20)
    _burst_beside(run, Tenant.having(traits))


def _search(run: Run, trials: int) -> Traits:
    run.console.print(f"Searching {trials:,} combinations for the costliest review", style="dim")
    chance, found = random.Random(1), [(_milliseconds(Tenant.having(each), 3), each) for each in KNOWN]
    for _ in range(trials):
        if chance.random() < 0.5:
            traits = dict(chance.choice(found)[1])
            name = chance.choice(list(MOST if chance.random() < 0.4 else traits))
            amount = (
                traits[name] * chance.uniform(0.5, 2) if name in traits else MOST[name] ** chance.random()
            )
            traits[name] = min(MOST[name], max(1, int(amount)))
        else:
            names = chance.sample(list(MOST), chance.randint(2, 7))
            traits = {name: int(MOST[name] ** (chance.random() ** 0.7)) for name in names}
        tenant = Tenant.having(traits)
        if _milliseconds(tenant, 1) > found[-1][0]:
            found = sorted([*found, (_milliseconds(tenant, 3), traits)], key=lambda each: -each[0])[:12]
    return max((each for _, each in found), key=lambda each: _milliseconds(Tenant.having(each), 7))


def _milliseconds(tenant: Tenant, rounds: int) -> float:
    """Returns the median time to decide on a decoded review and encode its reply, with nothing remembered."""
    try:
        request = review.decode_pod_review(body := tenant.review())
    except OverBudget:
        return 0
    assert request
    policy, facts, samples = tenant.policy(), tenant.facts(), []
    for _ in range(rounds):
        import_module("webhook.shaping.decide")._decisions.clear()
        import_module("webhook.shaping.steps")._placements.clear()
        for memo in (read._answers, syntax._scripts):
            memo._cached.cache_clear()
        matching._built_in_index()._by_image.cache_clear()
        gc.freeze()  # A worker has none of this process's other objects to look through.
        started = time.thread_time()
        decision = decide(request.object, policy, facts, namespace=NAMESPACE, is_small=len(body) < 32 << 10)
        review.allow(request.uid, decision.encoded_patch, [*map(str, decision.warnings)])
        samples.append((time.thread_time() - started) * 1000)
        gc.unfreeze()
    return statistics.median(samples)


def _burst_beside(run: Run, costliest: Tenant) -> None:
    """Creates pods in one namespace, while ten clients send another's costly reviews without a pause."""
    valid = Tenant.having(KNOWN[0])
    with ControlPlane(run.scratch / "costly-plane") as plane:
        api = plane.api
        api.create(paths.NAMESPACES.path(), {"metadata": {"name": NAMESPACE, "labels": OPT_IN}})
        path, body = paths.CONFIG_MAPS.path(NAMESPACE), {"metadata": {"name": contract.POLICY_CONFIG_MAP}}
        api.create(path, body | {"data": {contract.POLICY_KEY: valid.policy_text()}})
        with podshaper(run.scratch, CENTRAL, kubeconfig=plane.kubeconfig) as server:
            register(api, server)
            eventually(lambda: "too long" in server.post(valid.review()).text, "the team's policy")
            terms, worst = valid.review(), costliest.review()
            senders: dict[str, Callable[[], object]] = {
                "981 terms": lambda: server.post(terms).ok,
                "the costliest": lambda: server.post(worst).ok,
                "through the API server": lambda: api.create_pod(NAMESPACE, valid.pod, dry_run=True),
            }
            for name in run.alternate("A burst beside costly reviews", ["nothing", *senders], 3):
                stop = threading.Event()

                def send(name: str = name, stop: threading.Event = stop) -> int:
                    limit = range(100_000 if name in senders else 0)
                    return next((sent for sent in limit if stop.is_set() or not senders[name]()), 0)

                with ThreadPoolExecutor(HOSTILE_CLIENTS) as hostile:
                    counts = [hostile.submit(send) for _ in range(HOSTILE_CLIENTS)]
                    try:
                        shaped, seconds = _burst(api)
                    finally:
                        stop.set()
                if name in senders and not all(each.result() for each in counts):
                    raise WrongResultError(f"a hostile client has sent nothing: {name}")
                run.record(f"{PODS} pods beside ten hostile clients: shaped", name, shaped)
                run.record(f"{PODS} pods beside ten hostile clients: seconds", name, seconds)
    fewest = min(map(min, run.samples[f"{PODS} pods beside ten hostile clients: shaped"].values()))
    run.expect(f"{PODS} pods beside ten hostile clients: fewest shaped", [fewest], ">=", PODS)


def _burst(api: Api) -> tuple[int, float]:
    """Returns how many of a new namespace's executors were shaped, and the seconds that all took."""
    namespace, started = api.create_namespace(OPT_IN), time.perf_counter()

    def create(number: int) -> Json:
        pod = executor_pod("burst", number)
        pod["spec"]["containers"][0]["resources"]["requests"]["memory"] = "1Gi"
        return api.create_pod(namespace, pod)

    with ThreadPoolExecutor(CLIENTS) as clients:
        pods = list(clients.map(create, range(1, PODS + 1)))
    shaped = sum(contract.MEMORY in each["metadata"].get("annotations", {}) for each in pods)
    return shaped, time.perf_counter() - started
