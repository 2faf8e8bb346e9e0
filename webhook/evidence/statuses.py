"""Tells from a container's status whether its JVM ran out of memory, and in which way.

The reason `OOMKilled` says less than it seems to. containerd gives it to a container in which the kernel has
killed any process at any time, however the container ends, and leaves it out if the kernel's event is lost.
"""

from typing import NamedTuple

from webhook.engines import engine_of
from webhook.engines.java import JAVA
from webhook.formats.history import NO_SIZES, JvmSizes
from webhook.formats.memory import records_of
from webhook.formats.sizes import Hold
from webhook.jvm.errors import error_in, has_other_hook
from webhook.jvm.model import Fault, Jvm
from webhook.kube.live import LivePod
from webhook.kube.pod import Container, Pod, ResizePolicy
from webhook.kube.resources import init_stage
from webhook.kube.status import OOM_KILLED, ContainerStatus, Termination

RESTARTS = ResizePolicy("memory", "RestartContainer")

_CRASH = 1  # Java exits so if a hidden -Xms is above the heap, or on an uncaught OutOfMemoryError.
_JVM_OUT_OF_MEMORY = 3
_BY_SIGKILL = 137
_ORDERLY = (0, 130, 143)  # It finished, or it obeyed SIGINT or SIGTERM.
_OTHER_CAPS = (  # These errors are for a cap that podshaper does not raise, if the pod has that.
    ("Compressed class space", "-XX:CompressedClassSpaceSize="),
    ("OutOfDirectMemoryError", "-Dio.netty.maxDirectMemory="),
)


class Ending(NamedTuple):
    fault: Fault = Fault.NONE
    hold: Hold = Hold.NONE  # What is no ground for a raise may still be one against a cut.
    is_in_doubt: bool = False  # Nothing shows that it was the kernel that sent the signal.
    sizes: JvmSizes = NO_SIZES  # those that its JVM was started with, as far as its message tells


def ending_of(
    pod: Pod, container: Container, status: ContainerStatus, end: Termination, jvm: Jvm | None
) -> Ending:
    engine, kind = (engine_of(jvm), jvm.kind) if jvm else (JAVA, JAVA.name)
    error = end.message and error_in(end.message, may_be_anothers=engine.relays_errors(kind, end.message))
    if error and any(words in end.message and container.mentions(flag) for words, flag in _OTHER_CAPS):
        error = error._replace(fault=Fault.NONE)
    is_by_kernel = end.reason == OOM_KILLED and (end.exit_code == _BY_SIGKILL or not (error and error.fault))
    if error and not is_by_kernel and (error.is_from_hook or end.exit_code not in _ORDERLY):
        return Ending(error.fault, Hold.EXHAUSTED if error.fault else Hold.NONE, sizes=error.sizes)
    own = engine.fault_of(kind, end)
    if own or (end.exit_code == _JVM_OUT_OF_MEMORY and _exits_when_full(container, jvm)):
        fault = own or Fault.EXHAUSTED
        return Ending(fault, Hold.KILLED if fault == Fault.KILLED else Hold.EXHAUSTED)
    if end.reason == OOM_KILLED:
        # A limit of podshaper's making must kill nothing, so under one any process counts.
        counts = _may_be_jvms_death(end.exit_code, container, jvm) or _is_limit_ours(pod, container)
        return Ending(Fault.KILLED if counts else Fault.NONE, Hold.KILLED)
    is_sigkill = (end.reason, end.exit_code) == ("Error", _BY_SIGKILL)
    if is_sigkill and not _has_other_cause(pod, container, status, end):
        return Ending(Fault.KILLED, Hold.KILLED, is_in_doubt=True)
    return Ending(hold=Hold.CRASHED if end.exit_code == _CRASH and own is None else Hold.NONE)


def is_unexplained(end: Termination, ending: Ending) -> bool:
    """Says whether a container has failed by itself, and nothing shows whether its JVM ran out of memory."""
    return not ending.fault and end.exit_code not in (*_ORDERLY, _BY_SIGKILL)


def _exits_when_full(container: Container, jvm: Jvm | None) -> bool:
    is_observed = jvm and jvm.observed and jvm.observed.record.exits_when_full
    return bool(is_observed) or container.mentions("+ExitOnOutOfMemoryError")


def _is_limit_ours(pod: Pod, container: Container) -> bool:
    record = records_of(pod).containers.get(container.name)
    return bool(record and (record.has_tightened or record.grown < record.heap))


def _may_be_jvms_death(exit_code: int, container: Container, jvm: Jvm | None) -> bool:
    """Says whether a killed JVM could leave this code. A script around it may fail with one of its own."""
    program = container.command[0].rpartition("/")[2] if container.command else ""
    passes_code_on = program == "java" or (jvm and jvm.kind not in engine_of(jvm).scripted_kinds)
    return exit_code == _BY_SIGKILL if passes_code_on else exit_code not in _ORDERLY


def _has_other_cause(pod: Pod, container: Container, status: ContainerStatus, end: Termination) -> bool:
    """Says whether a container invited a SIGKILL, or the kubelet had cause to stop it."""
    invitations = (
        container.liveness_probe,
        container.startup_probe,
        container.lifecycle and container.lifecycle.post_start,  # The kubelet kills it if any of these fails.
        has_other_hook(container),  # That is mostly `kill -9`, for a full heap.
    )
    if not isinstance(pod, LivePod):  # Only a restart shows that such a pod was not being stopped.
        return any(invitations) or end is not status.last_state.terminated
    is_sidecar = init_stage(container) == "sidecar" and container in pod.spec.init_containers
    has_outlived_the_others = is_sidecar and all(
        each.state.terminated for each in pod.status.container_statuses
    )
    is_restarted = bool(pod.resized_at) and RESTARTS in container.resize_policy
    return any(invitations) or pod.is_stopped or has_outlived_the_others or is_restarted
