"""Learns from containers that run out of memory.

`detector` notices faults, `announcement` words their Events, `duty` stores the one and sends the other, and
`shortfall` tells other duties which pods are now too small.
"""

from webhook.controller.duties.oom.duty import OomDuty

__all__ = ["OomDuty"]
