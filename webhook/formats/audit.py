"""The annotation `podshaper.io/audit`, in version 1: what audit rules would have done to a pod."""

from typing import Literal

from msgspec import Struct


class AuditRecord(Struct, frozen=True, omit_defaults=True):
    """Its changes and warnings are for people."""

    version: Literal[1]
    policy: str
    rules: tuple[str, ...]
    changes: list[str]
    warnings: list[str] = []
