"""Decides what to change in a pod. Nothing in it does I/O or reads a clock.

`decide` is the way in. It reduces the pod to its `input`, runs the `steps`, and returns a `decision`.
"""

from webhook.notes import Note, Reason
from webhook.shaping.decide import decide
from webhook.shaping.decision import Decision

__all__ = ["Decision", "Note", "Reason", "decide"]
