"""Tells from a container's end whether its JVM ran out of memory, and in which way.

The reason `OOMKilled` says less than it seems to. containerd gives it to a container in which the kernel has
killed any process at any time, however the container ends, and leaves it out if the kernel's event is lost.
"""

from webhook.engines import engine_of
from webhook.jvm.model import Fault, Jvm
from webhook.kube.pod import Container
from webhook.kube.status import OOM_KILLED, Termination

_JVM_OUT_OF_MEMORY = 3
_BY_SIGKILL = 137
_ORDERLY = (0, 130, 143)  # It finished, or it obeyed SIGINT or SIGTERM.


def fault_of(
    end: Termination, container: Container, jvm: Jvm | None, *, is_limit_ours: bool = False
) -> Fault:
    """Says how a container's termination shows that it ran out of memory, if it does.

    A limit of podshaper's making must kill nothing, so under one any process counts, and not only the JVM.
    """
    if jvm and (fault := engine_of(jvm).fault_of(end)):
        return fault
    if end.exit_code == _JVM_OUT_OF_MEMORY and container.mentions("+ExitOnOutOfMemoryError"):
        return Fault.EXHAUSTED
    if end.reason == OOM_KILLED and (is_limit_ours or _may_be_jvms_death(end.exit_code, container, jvm)):
        return Fault.KILLED
    return Fault.NONE


def is_unexplained_kill(end: Termination, container: Container) -> bool:
    """Says whether a container died of a SIGKILL that is not marked as an OOM, and that it did not invite."""
    invitations = (
        container.liveness_probe,
        container.startup_probe,
        container.lifecycle and container.lifecycle.post_start,  # The kubelet kills it if any of these fails.
        container.mentions("-XX:OnOutOfMemoryError="),  # That is mostly `kill -9`, for a full heap.
    )
    return (end.reason, end.exit_code) == ("Error", _BY_SIGKILL) and not any(invitations)


def _may_be_jvms_death(exit_code: int, container: Container, jvm: Jvm | None) -> bool:
    """Says whether a killed JVM could leave this code. A script around it may fail with one of its own."""
    program = container.command[0].rpartition("/")[2] if container.command else ""
    passes_code_on = program == "java" or (jvm and not engine_of(jvm).hides_exit_code)
    return exit_code == _BY_SIGKILL if passes_code_on else exit_code not in _ORDERLY
