"""Reads and adds up a pod's resources as Kubernetes does. Every pod total is worked out here."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from msgspec import Struct

from webhook.budget import spend
from webhook.kube.pod import Container, Pod, PodSpec, Resources
from webhook.kube.quantity import format_bytes, format_cpu, parse_amount, parse_bytes

Stage = Literal["init", "sidecar", "app"]
"""When a container runs. A sidecar is an init container that goes on running."""


class Amounts(Struct, frozen=True, gc=False):
    """The request and limit of a container or pod: of memory, in bytes, or else of CPU. Zero is none."""

    request: int
    limit: int

    @classmethod
    def of(cls, resources: Resources | None) -> "Amounts":
        return cls(memory_of(resources.requests), memory_of(resources.limits)) if resources else cls(0, 0)

    @classmethod
    def of_cpu(cls, resources: Resources | None) -> "Amounts":
        """Returns the CPU, in thousandths of a core."""
        return cls(cpu_of(resources.requests), cpu_of(resources.limits)) if resources else cls(0, 0)

    @property
    def larger(self) -> int:
        return self.limit if self.limit > self.request else self.request

    def __str__(self) -> str:
        request, limit = self.request and format_bytes(self.request), self.limit and format_bytes(self.limit)
        return f"request {request or 'none'}, limit {limit or 'none'}"


class PodRequests(Struct, frozen=True):
    """What a pod takes from a node and from a quota, its RuntimeClass's overhead included."""

    memory: int  # bytes
    cpu: int  # thousandths of a core


def memory_of(amounts: Mapping[str, str | float] | None) -> int:
    """Returns the bytes of memory among some requests or limits. Kubernetes treats none and zero alike."""
    return parse_bytes(str(amounts.get("memory", "0"))) if amounts else 0


def cpu_of(amounts: Mapping[str, str | float] | None) -> int:
    """Returns the thousandths of a core among some requests or limits."""
    return parse_amount("cpu", amounts.get("cpu", "0")) if amounts else 0


def with_amounts(resources: Resources | None, name: str, amounts: Amounts) -> Resources:
    """Returns the resources with these amounts of `cpu` or `memory`. One that is zero is left out."""

    def side(given: dict[str, str | float] | None, amount: int) -> dict[str, str | float] | None:
        if amount == parse_amount(name, (given or {}).get(name, "0")):
            return given
        others = {key: each for key, each in (given or {}).items() if key != name}
        return others | {name: format_cpu(amount) if name == "cpu" else str(amount)} if amount else others

    now = resources or Resources()
    return Resources(side(now.requests, amounts.request), side(now.limits, amounts.limit))


def init_stage(container: Container) -> Stage:
    return "sidecar" if container.restart_policy == "Always" else "init"


def staged(pod: Pod) -> list[tuple[Stage, Container]]:
    """Returns each container with its stage, in the order in which they start."""
    spend(10 * len(pod.containers))  # for the quantities that are then read
    inits: list[tuple[Stage, Container]] = [(init_stage(each), each) for each in pod.spec.init_containers]
    return inits + [("app", each) for each in pod.spec.containers or ()]


def peak(amounts: Iterable[tuple[Stage, int]]) -> int:
    """Returns the most that is in use at once. A plain init container runs beside earlier sidecars only."""
    running = highest = 0
    for stage, amount in amounts:
        highest = max(highest, running + amount)
        if stage != "init":
            running += amount
    return highest


def total_memory(pod_level: Amounts, containers: Sequence[tuple[Stage, Amounts]]) -> Amounts:
    """Returns a pod's memory, without a RuntimeClass's overhead. A pod-level value replaces the sum."""
    return Amounts(
        pod_level.request or peak((stage, amounts.request) for stage, amounts in containers),
        pod_level.limit or peak((stage, amounts.limit) for stage, amounts in containers),
    )


def total_requests(
    spec: PodSpec, containers: Iterable[tuple[Stage, Resources | None]], memory: int
) -> PodRequests:
    """Returns a pod's requests, given that of its `total_memory`."""
    cpu = _cpu_request(spec.resources) or peak((stage, _cpu_request(each)) for stage, each in containers)
    return PodRequests(memory + memory_of(spec.overhead), cpu + cpu_of(spec.overhead))


def pod_memory(pod: Pod) -> Amounts:
    containers = [(stage, Amounts.of(each.resources)) for stage, each in staged(pod)]
    return total_memory(Amounts.of(pod.spec.resources), containers)


def pod_requests(pod: Pod) -> PodRequests:
    containers = ((stage, each.resources) for stage, each in staged(pod))
    return total_requests(pod.spec, containers, pod_memory(pod).request)


def _cpu_request(resources: Resources | None) -> int:
    return cpu_of(resources.requests) if resources else 0
