"""Works out how many pods a workload's rollout adds to its replicas."""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from webhook.kube.pod import Json

_DEFAULT = "25%"
_PERCENTAGE = re.compile(r"([0-9]{1,9})%")


class Surge(NamedTuple):
    """The pods that a rollout starts before it stops any."""

    pods: int = 0
    least: int = 0  # It stalls unless this many can be made. With fewer than `pods`, it is only slower.
    is_assumed: bool = False  # The workload was not seen, so its strategy is taken to be the default.


def surge_of(workload: Json, replicas: int) -> Surge:
    """Returns the surge of a workload with this many replicas. Most kinds stop a pod first, and have none."""
    strategy = _mapping(workload, "spec", "strategy")
    match workload["kind"]:
        case "Deployment" if strategy.get("type") != "Recreate":
            return _rolling(_mapping(strategy, "rollingUpdate"), replicas)
        case "DeploymentConfig" if strategy.get("type", "Rolling") == "Rolling":
            return _rolling(_mapping(strategy, "rollingParams"), replicas)
        case "DaemonSet":
            given = _mapping(workload, "spec", "updateStrategy", "rollingUpdate")
            return _rolling({"maxSurge": 0, "maxUnavailable": 1} | given, replicas)
        case "Rollout":
            canary = _mapping(strategy, "canary")
            # Argo keeps the stable pods whole for as long as traffic may be sent back to them.
            is_routed = "trafficRouting" in canary and not canary.get("dynamicStableScale")
            if "blueGreen" in strategy or is_routed:
                return Surge(replicas, replicas)
            return _rolling(canary, replicas)
    return Surge()


def assumed_surge(replicas: int) -> Surge:
    """Returns the surge of a Deployment of which only the pods were seen."""
    return _rolling({}, replicas)._replace(is_assumed=True)


def _rolling(given: Json, replicas: int) -> Surge:
    pods = min(replicas, _count(given.get("maxSurge"), replicas, math.ceil))
    may_stop_first = _count(given.get("maxUnavailable"), replicas, math.floor) > 0
    return Surge(pods, 0 if may_stop_first else min(1, pods))


def _count(given: object, replicas: int, rounded: Callable[[float], int]) -> int:
    """Returns a number or a percentage as pods. Anything else counts as the default."""
    if isinstance(given, int):
        return max(0, given)
    found = _PERCENTAGE.fullmatch(str(given))
    return rounded(int(found[1]) * replicas / 100) if found else _count(_DEFAULT, replicas, rounded)


def _mapping(data: Any, *path: str) -> Json:
    for key in path:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}
