"""Judges how a stored pod's container ended, with what only the whole pod can tell."""

from typing import NamedTuple

from webhook.evidence.statuses import fault_of, is_unexplained_kill
from webhook.formats import contract
from webhook.formats.memory import read_records
from webhook.jvm.model import Fault, Jvm
from webhook.kube.live import LivePod
from webhook.kube.pod import Container, ResizePolicy
from webhook.kube.resources import init_stage
from webhook.kube.status import Termination

RESTARTS = ResizePolicy("memory", "RestartContainer")


class Ending(NamedTuple):
    """The way in which a container ran out of memory, if it did."""

    fault: Fault
    is_in_doubt: bool = False  # Nothing shows that it was the kernel that sent the signal.


def ending_of(pod: LivePod, container: Container, end: Termination, jvm: Jvm | None) -> Ending:
    """Returns what one termination shows. A SIGKILL with no other cause is an OOM whose event was lost."""
    if is_unexplained_kill(end, container) and not _may_have_been_stopped(pod, container):
        return Ending(Fault.KILLED, is_in_doubt=True)
    sizing = read_records((pod.metadata.annotations or {}).get(contract.MEMORY)).containers.get(
        container.name
    )
    is_limit_ours = bool(sizing and sizing.has_tightened)
    return Ending(fault_of(end, container, jvm, is_limit_ours=is_limit_ours))


def _may_have_been_stopped(pod: LivePod, container: Container) -> bool:
    """Says whether the kubelet had cause to stop a container, which ends in SIGKILL if that is slow."""
    is_sidecar = init_stage(container) == "sidecar" and container in pod.spec.init_containers
    has_outlived_the_others = is_sidecar and all(
        each.state.terminated for each in pod.status.container_statuses
    )
    is_restarted = bool(pod.resized_at) and RESTARTS in container.resize_policy
    return pod.is_stopped or has_outlived_the_others or is_restarted
