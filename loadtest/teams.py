"""This part measures what 1,000 teams' policies cost the webhook, on a real API server.

Each review is for the next namespace in turn, which is the worst order for every cache.
"""

import base64
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import yaml

from loadtest import wrk
from loadtest.contenders import peak_mib, podshaper, verified_patch
from loadtest.results import Run
from loadtest.workloads import SELECTOR, TEAMS, TOLERATION, fill, review_template
from testbed.api import Json
from testbed.controlplane import ControlPlane
from testbed.registration import OPT_IN
from testbed.server import Server
from testbed.waiting import eventually
from webhook.formats import contract
from webhook.kube import paths

MEASURE = "Teams: reviews/s"
COSTS = "1,000 team policies"
BASE, WITH = "1 rule", "1,000 team policies of 10 rules"

_CENTRAL = """
apiVersion: podshaper.io/v1
kind: Policy
teamPolicies: {namespaces: ["bench-*"]}
rules: [{name: ceiling, memory: {max: 64Gi}}]
"""
_LOADS = "podshaper_team_policy_loads_total"


def _own_policy(revision: int = 0) -> dict[str, str]:
    """Returns ten rules, told apart by labels and images as a team's would be. The last one matches."""
    matches = [{"selector": {"matchLabels": {"app": f"app-{n}"}}} for n in range(6)]
    others = [*matches, *({"images": [f"registry.example/app-{n}:*"]} for n in range(3))]
    rules: list[Json] = [
        {"name": f"app-{n}", "match": each, "memory": {"headroom": 0.1}} for n, each in enumerate(others)
    ]
    rules.append(
        {
            "name": f"bench-{revision}",
            "match": {"selector": {"matchLabels": {"spark-role": "executor"}}},
            "placement": {"tolerations": [TOLERATION], "nodeSelector": SELECTOR},
        }
    )
    return _entries(rules)


def _entries(rules: list[Json]) -> dict[str, str]:
    return {
        contract.POLICY_KEY: yaml.safe_dump(
            {"apiVersion": "podshaper.io/v1", "kind": "Policy", "rules": rules}
        )
    }


def teams(run: Run) -> None:
    run.console.print(MEASURE, style="dim")
    template = review_template("spark").replace("bench-@JOB@", "bench-@TEAM@")
    with ExitStack() as stack:
        plane = stack.enter_context(ControlPlane(run.scratch / "teams-plane"))
        body = {"metadata": {"name": contract.POLICY_CONFIG_MAP}, "data": _own_policy()}

        def add_team(number: int) -> None:
            plane.api.create(
                paths.NAMESPACES.path(), {"metadata": {"name": f"bench-{number}", "labels": OPT_IN}}
            )
            plane.api.create(paths.CONFIG_MAPS.path(f"bench-{number}"), body)

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(add_team, range(TEAMS)))
        servers = {BASE: stack.enter_context(podshaper(run.scratch, kubeconfig=plane.kubeconfig))}
        started = time.perf_counter()
        servers[WITH] = server = stack.enter_context(
            podshaper(run.scratch, _CENTRAL, kubeconfig=plane.kubeconfig)
        )
        run.record(COSTS, "seconds until ready", time.perf_counter() - started)
        for each in servers.values():
            verified_patch(each, template)
            wrk.post(f"{each.url}/mutate", template, seconds=10, count=2 * TEAMS)
        for name in run.alternate(MEASURE, list(servers), 15):
            run.record(MEASURE, name, wrk.post(f"{servers[name].url}/mutate", template, seconds=1).rate)
        peaks = {name: peak_mib(each.workers()[0].pid) for name, each in servers.items()}
        run.record(COSTS, "MiB added at the peak", peaks[WITH] - peaks[BASE])

        def has_revision(revision: int) -> bool:
            patch = server.review(json.loads(fill(template, 7)))["patch"]
            return f"bench-7/bench-{revision}".encode() in base64.b64decode(patch)

        loads = []
        for revision in range(1, 6):
            before, started = server.metrics().value(_LOADS), time.perf_counter()
            plane.api.patch(
                paths.CONFIG_MAPS.path("bench-7", contract.POLICY_CONFIG_MAP), {"data": _own_policy(revision)}
            )
            eventually(partial(has_revision, revision), "the team's edit", interval=0.005)
            run.record(COSTS, "seconds until an edit is in force", time.perf_counter() - started)
            loads.append(server.metrics().value(_LOADS) - before)
        _costliest(run, plane, server, template)
    run.expect(f"{WITH} / {BASE}", run.ratios(MEASURE, WITH, BASE), ">=", 0.8)
    run.expect("policies compiled for one team's edit", [max(loads)], "<=", 1)
    run.expect(
        "seconds until a team's edit is in force",
        run.samples[COSTS]["seconds until an edit is in force"],
        "<",
        2,
    )


def _costliest(run: Run, plane: ControlPlane, server: Server, template: str) -> None:
    """Times a review under as many rules as a team may have, all of which match and add something."""
    rules = [
        {
            "name": f"costly-{n}",
            "mode": "audit" if n % 2 else "enforce",
            "placement": {"tolerations": [{"key": f"key-{n}"}], "nodeSelector": {f"key-{n % 32}": "a"}},
        }
        for n in range(100)
    ]
    path, review = (
        paths.CONFIG_MAPS.path("bench-7", contract.POLICY_CONFIG_MAP),
        json.loads(fill(template, 7)),
    )
    plane.api.patch(path, {"data": _entries(rules)})
    eventually(lambda: b"costly-0" in base64.b64decode(server.review(review)["patch"]), "the costly policy")
    for _ in range(15):
        started = time.perf_counter()
        server.review(review)
        run.record(COSTS, "ms for a pod that 100 rules match", 1000 * (time.perf_counter() - started))
