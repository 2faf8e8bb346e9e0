"""Learns from containers that run out of memory.

`detector` notices faults among the pods that go by, `announcement` words their Events, and `duty` stores them
in the OOM history and sends those. `shortfall` tells other duties which pods are now too small.
"""

from webhook.controller.duties.oom.duty import OomDuty

__all__ = ["OomDuty"]
