"""Reads what LimitRanges say about memory, and which sizes they refuse."""

import math
from collections.abc import Callable
from itertools import islice
from typing import TypeVar

from msgspec import Struct

from webhook.kube import paths
from webhook.kube.objects import FactKind
from webhook.kube.pod import Named, View
from webhook.kube.quantity import QuantityError, format_bytes, parse_bytes, parse_quantity
from webhook.kube.resources import Amounts

T = TypeVar("T")

_MOST_ITEMS = 16  # The API server takes one of each type.


class MemoryRange(Struct, frozen=True):
    """The memory constraints of one item of a LimitRange, in bytes."""

    name: str  # the LimitRange's
    scope: str  # "Container" or "Pod"
    min: int | None = None
    max: int | None = None
    ratio: float | None = None
    default_request: int | None = None
    default_limit: int | None = None

    def broken_by(self, amounts: Amounts) -> str | None:
        """Names the bound that a container or pod of this size would break, if there is one."""
        request, limit = amounts.request, amounts.limit
        if self.max is not None and max(request, limit) > self.max:
            return f"maximum of {format_bytes(self.max)}"
        if self.min is not None and min(request, limit or request) < self.min:
            return f"minimum of {format_bytes(self.min)}"
        # This is the API server's own arithmetic, by which exactly 1.1 is above a ratio of 1.1.
        per_mille = limit / request * 1000 if request else 0
        if self.ratio is not None and not 0 < per_mille <= round(self.ratio * 1000):
            return f"limit-to-request ratio of {self.ratio:g}"
        return None


class _Memory(View, frozen=True):
    memory: str | float = ""

    def parsed(self, parse: Callable[[str], T]) -> T | None:
        try:
            return parse(str(self.memory))
        except QuantityError:  # It is absent, or beyond what any pod can ask for.
            return None


class _Item(View, frozen=True):
    type: str = ""
    min: _Memory = _Memory()
    max: _Memory = _Memory()
    default: _Memory = _Memory()
    default_request: _Memory = _Memory()
    max_limit_request_ratio: _Memory = _Memory()


class _Spec(View, frozen=True):
    limits: tuple[_Item, ...] | None = None


class LimitRange(FactKind[tuple[MemoryRange, ...]], frozen=True):
    """Of a LimitRange, only the items that constrain the memory of containers or pods are kept."""

    resource = paths.LIMIT_RANGES

    metadata: Named = Named()
    spec: _Spec = _Spec()

    def fact(self) -> tuple[MemoryRange, ...]:
        items = (each for each in self.spec.limits or () if each.type in ("Container", "Pod"))
        ranges = (
            MemoryRange(
                name=self.metadata.name,
                scope=item.type,
                min=item.min.parsed(parse_bytes),
                max=item.max.parsed(lambda text: math.floor(parse_quantity(text))),
                ratio=item.max_limit_request_ratio.parsed(
                    lambda text: math.ceil(parse_quantity(text) * 1000) / 1000
                ),
                default_request=item.default_request.parsed(parse_bytes),
                default_limit=item.default.parsed(parse_bytes),
            )
            for item in islice(items, _MOST_ITEMS)
        )
        return tuple(each for each in ranges if each != MemoryRange(each.name, each.scope))
