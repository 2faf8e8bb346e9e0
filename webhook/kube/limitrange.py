"""Reads what LimitRanges say about memory and CPU, and which amounts they refuse."""

import math
from collections.abc import Callable
from fractions import Fraction
from itertools import islice
from typing import ClassVar

from msgspec import Struct

from webhook.kube import paths
from webhook.kube.objects import FactKind
from webhook.kube.pod import Named, View
from webhook.kube.quantity import QuantityError, format_bytes, format_cpu, parse_quantity
from webhook.kube.resources import Amounts

_MOST_ITEMS = 16  # The API server takes one of each type.


class ResourceRange(Struct, frozen=True):
    """What one item of a LimitRange says about one resource."""

    resource: ClassVar[str]
    units: ClassVar[int]  # how many of its amounts make a quantity of 1
    format: ClassVar[Callable[[int], str]]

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
            return f"maximum of {type(self).format(self.max)}"
        if self.min is not None and min(request, limit or request) < self.min:
            return f"minimum of {type(self).format(self.min)}"
        # This is the API server's own arithmetic, by which exactly 1.1 is above a ratio of 1.1.
        per_mille = limit / request * 1000 if request else 0
        if self.ratio is not None and not 0 < per_mille <= round(self.ratio * 1000):
            return f"limit-to-request ratio of {self.ratio:g}"
        return None


class MemoryRange(ResourceRange, frozen=True):
    """A range in bytes."""

    resource, units, format = "memory", 1, format_bytes


class CpuRange(ResourceRange, frozen=True):
    """A range in thousandths of a core."""

    resource, units, format = "cpu", 1000, format_cpu


class _Quantities(View, frozen=True):
    memory: str | float = ""
    cpu: str | float = ""

    def parsed(self, name: str, units: int, rounded: Callable[[Fraction], int] = math.ceil) -> int | None:
        try:
            return rounded(parse_quantity(str(getattr(self, name))) * units)
        except QuantityError:  # It is absent, or beyond what any pod can ask for.
            return None


class _Item(View, frozen=True):
    type: str = ""
    min: _Quantities = _Quantities()
    max: _Quantities = _Quantities()
    default: _Quantities = _Quantities()
    default_request: _Quantities = _Quantities()
    max_limit_request_ratio: _Quantities = _Quantities()


class _Spec(View, frozen=True):
    limits: tuple[_Item, ...] | None = None


class LimitRange(FactKind[tuple[ResourceRange, ...]], frozen=True):
    """Of a LimitRange, only the items that constrain containers or pods are kept."""

    resource = paths.LIMIT_RANGES

    metadata: Named = Named()
    spec: _Spec = _Spec()

    def fact(self) -> tuple[ResourceRange, ...]:
        items = (each for each in self.spec.limits or () if each.type in ("Container", "Pod"))
        ranges = (
            self._range(item, kind) for item in islice(items, _MOST_ITEMS) for kind in (MemoryRange, CpuRange)
        )
        return tuple(each for each in ranges if each != type(each)(each.name, each.scope))

    def _range(self, item: _Item, kind: type[ResourceRange]) -> ResourceRange:
        name, units = kind.resource, kind.units
        per_mille = item.max_limit_request_ratio.parsed(name, 1000)
        return kind(
            name=self.metadata.name,
            scope=item.type,
            min=item.min.parsed(name, units),
            max=item.max.parsed(name, units, math.floor),
            ratio=per_mille and per_mille / 1000,
            default_request=item.default_request.parsed(name, units),
            default_limit=item.default.parsed(name, units),
        )
