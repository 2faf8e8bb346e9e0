"""Says what the rest of a pod, its LimitRanges, its quotas and the nodes allow its containers."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from webhook.budget import spend
from webhook.kube.nodes import NodePool
from webhook.kube.pod import Resources
from webhook.kube.quantity import format_bytes, format_cores, parse_amount
from webhook.kube.quota import MUST_SPECIFY
from webhook.kube.resources import Amounts, Stage, peak, total_memory
from webhook.notes import Reason
from webhook.shaping.input import PodInput
from webhook.shaping.room import Charge

_SHOWN: dict[str, Callable[[int], str]] = {"memory": format_bytes, "cpu": format_cores}


class QuotaObjection(NamedTuple):
    """One ground on which a ResourceQuota would refuse a pod, even if nothing else used it."""

    quota: str
    resource: str
    excess: int  # zero if the pod fails to state the resource
    text: str


def container_minimum(pod: PodInput) -> int:
    if not pod.ranges:
        return 0
    return max((each.min or 0 for each in pod.ranges if each.scope == "Container"), default=0)


def container_maximum(pod: PodInput) -> int | None:
    if not pod.ranges:
        return None
    return min((each.max for each in pod.ranges if each.scope == "Container" and each.max), default=None)


def wants_limit(pod: PodInput, containers: Sequence[Amounts]) -> bool:
    """Says whether a quota or a LimitRange would refuse these containers for one that has no memory limit."""
    has_none = not any(each.limit for each in containers)
    return any("limits.memory" in each.hard and each.covers(pod.spec) for each in pod.quotas) or any(
        (each.ratio or each.max) and (has_none or each.scope == "Container") for each in pod.ranges
    )


def lacks_stated_memory(pod: PodInput, containers: Sequence[Amounts]) -> bool:
    """Says whether a container lacks a memory request or limit that a quota wants of all."""
    wanted = {each.resource for each in quota_charges(pod, containers)}
    return not pod.spec.resources and any(
        ("requests.memory" in wanted and not each.request) or ("limits.memory" in wanted and not each.limit)
        for each in containers
    )


def raised_pod_level(pod: PodInput, containers: Sequence[Amounts]) -> Amounts:
    """Returns `spec.resources` with room for these containers. What it does not set stays unset."""
    level = pod.spec.resources or Resources()
    own = Amounts.of(level)
    request = max(own.request, total_memory(Amounts(0, 0), _staged(pod, containers)).request)
    limit = max(own.limit, request, *(each.limit for each in containers))
    return Amounts(
        request if "memory" in (level.requests or ()) else 0,
        limit if "memory" in (level.limits or ()) else 0,
    )


def pod_total(pod: PodInput, containers: Sequence[Amounts]) -> Amounts:
    if len(containers) == 1 and not pod.spec.resources:
        return containers[0]
    level = raised_pod_level(pod, containers) if pod.spec.resources else Amounts(0, 0)
    return total_memory(level, _staged(pod, containers))


def range_refusal(pod: PodInput, scope: str, amounts: Amounts) -> str | None:
    """Says why a LimitRange would refuse a "Container" or "Pod" of this size, if so."""
    spend(len(pod.ranges) // 2)
    for limits in pod.ranges:
        if limits.scope == scope and (bound := limits.broken_by(amounts)):
            return f"LimitRange {limits.name} sets a {scope} {bound}"
    return None


def refusal(pod: PodInput, containers: Sequence[Amounts]) -> tuple[Reason, str] | None:
    """Returns why a pod of these containers would not be let in, if so."""
    total = pod_total(pod, containers)
    causes = [range_refusal(pod, "Container", each) for each in containers]
    if cause := next(filter(None, causes), None) or range_refusal(pod, "Pod", total):
        return Reason.LIMIT_RANGE, cause
    if not total.limit and any(each.scope == "Pod" and each.max for each in pod.ranges):
        return Reason.LIMIT_RANGE, "a LimitRange with a Pod maximum wants a limit"
    if pod.room.excess(total):
        return pod.room.reason, pod.room.cause
    return next(((Reason.QUOTA, each.text) for each in quota_objections(pod, containers)), None)


def quota_charges(pod: PodInput, containers: Sequence[Amounts]) -> Iterator[Charge]:
    """Yields what each quota would charge the pod if its containers had these amounts.

    Sizing can bring a BestEffort pod under a quota that did not cover it, so all resources are looked at.
    """
    if not pod.quotas:
        return
    total = pod_total(pod, containers)
    is_best_effort = not (total.larger or _use(pod, "requests.cpu", total) or _use(pod, "limits.cpu", total))
    for quota in pod.quotas:
        if quota.covers(pod.spec, is_best_effort=is_best_effort):
            spend((len(quota.hard) + len(quota.others)) * (4 + len(containers) * 2 // 3))
            for resource, hard in (quota.hard | quota.others).items():
                yield Charge(quota.name, resource, hard, _use(pod, resource, total, with_overhead=True))


def quota_objections(pod: PodInput, containers: Sequence[Amounts]) -> Iterator[QuotaObjection]:
    for quota, resource, hard, amount in quota_charges(pod, containers):
        if amount > hard:
            show = _SHOWN.get(resource.rpartition(".")[2], str)
            text = f"its {resource} of {show(amount)} is over ResourceQuota {quota}'s hard {show(hard)}"
            yield QuotaObjection(quota, resource, amount - hard, text)
        if resource in MUST_SPECIFY and not _states(pod, containers, resource):
            yield QuotaObjection(
                quota, resource, 0, f"ResourceQuota {quota} wants {resource} of every container"
            )


def new_objection(before: Iterable[QuotaObjection], after: Iterable[QuotaObjection]) -> str | None:
    """Returns an objection that a change would bring."""
    old = {(each.quota, each.resource, bool(each.excess)) for each in before}
    return next(
        (each.text for each in after if (each.quota, each.resource, bool(each.excess)) not in old), None
    )


def _use(pod: PodInput, resource: str, total: Amounts, *, with_overhead: bool = False) -> int:
    """Returns how much of a resource the pod takes, with `total` as its memory."""
    if resource in ("pods", "count/pods"):
        return 1
    side, _, name = resource.partition(".")
    if side not in ("requests", "limits"):
        return 0

    def amount(given: Mapping[str, str | float] | None) -> int:
        return parse_amount(name, given[name]) if given and name in given else 0

    if name == "memory":
        used = total.request if side == "requests" else total.limit
    else:
        used = amount(_side(pod.spec.resources, side)) or peak(
            (each.stage, amount(_side(each.resources, side))) for each in pod.containers
        )
    return used + (amount(pod.spec.overhead) if with_overhead and (used or side == "requests") else 0)


def _states(pod: PodInput, containers: Sequence[Amounts], resource: str) -> bool:
    """Says whether the pod states a resource as a quota demands: in every container, or for the pod."""
    level = pod.spec.resources
    if level and (level.requests or level.limits):
        return True
    side, _, name = resource.partition(".")
    return all(
        name in _side(container.resources, side)
        or (name == "memory" and (amounts.request if side == "requests" else amounts.limit))
        for container, amounts in zip(pod.containers, containers, strict=True)
    )


def _side(resources: Resources | None, side: str) -> Mapping[str, str | float]:
    return getattr(resources, side, None) or {}


def memory_excess(pod: PodInput, containers: Sequence[Amounts], pools: list[NodePool] | None) -> int:
    """Returns by how many bytes a pod must shrink to fit its LimitRanges, its quotas and one of these pools.

    Pools count only where some size would help: not if they are unknown, or all have too little CPU.
    """
    total = pod_total(pod, containers)
    requests = pod.requests(total.request)
    room = max((pool.memory for pool in pools or () if requests.cpu <= pool.cpu), default=requests.memory)
    return max(
        0,
        requests.memory - room,
        pod.room.excess(total),
        *(each.excess for each in quota_objections(pod, containers) if each.resource.endswith(".memory")),
        *(total.larger - each.max for each in pod.ranges if each.scope == "Pod" and each.max),
    )


def _staged(pod: PodInput, containers: Sequence[Amounts]) -> list[tuple[Stage, Amounts]]:
    spend(len(containers))
    return [(each.stage, amounts) for each, amounts in zip(pod.containers, containers, strict=True)]
