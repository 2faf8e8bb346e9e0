"""Learns from containers that run out of memory.

`detector` notices faults, `samples` finds their sizes, and `announcement` words their Events.
`duty` stores the former and sends the latter, and `shortfall` tells other duties which pods are too small.
"""

from webhook.controller.duties.oom.duty import OomDuty

__all__ = ["OomDuty"]
