"""Finds the heap that a JVM will really use. "Unknown" is a fine answer, and a wrong number is not.

`command` reads a container. It uses `shell` for inline scripts, and `products` for scripts inside the image,
which the `catalogue` describes. `general` guesses at the rest, and `configuration` adds what ConfigMaps give.
All of them ask `hotspot` what the options that they find mean. `rewrite` finds the text to change.
"""

from webhook.jvm.model import Jvm
from webhook.kube.pod import Pod

__all__ = ["Jvm", "read_jvms"]


def read_jvms(pod: Pod) -> tuple[Jvm | None, ...]:
    """Returns the JVM of each of `pod.containers`, or None for one that shows none."""
    from webhook.engines import read  # The engines are built on this package.

    return read.read_jvms(pod)
