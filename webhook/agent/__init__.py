"""Reads a machine's JVMs from outside, for `podshaper jvms` and for the node's process, `podshaper agent`.

`processes` finds them, `hotspot` reads one through its `memory`, and `cgroups` reads its container. `node`
samples all of a node's, `spans` sums the samples up, and `serve` hands those sums to the controller.

Every byte that is read is a tenant's to choose. So each read is bounded, no file inside a container is
opened, and a read that hangs holds up only its own pod (`turns`).
"""

from webhook.formats.agent import Obstacle


class UnreadableJvm(Exception):
    def __init__(self, obstacle: Obstacle = Obstacle.MALFORMED) -> None:
        self.obstacle = obstacle
