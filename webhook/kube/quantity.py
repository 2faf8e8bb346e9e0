"""Reads and writes Kubernetes quantities, such as `4Gi`, `4G`, `1e9` and `512m` (half a byte)."""

import math
import re
from fractions import Fraction
from functools import lru_cache

MIB = 1 << 20
SHIFTS = {"": 0, "k": 10, "m": 20, "g": 30, "t": 40}  # of the suffixes of Java's sizes
LARGEST = (1 << 63) - 1  # the API server caps quantities here

_LONGEST = 64
_GRAMMAR = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+))(?:[eE]([+-]?\d{1,2})|([KMGTPE]i|[numkMGTPE])?)", re.ASCII)
_MULTIPLIERS = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate([*"num", "", *"kMGTPE"], start=-3)},
    **{f"{suffix}i": Fraction(1024) ** power for power, suffix in enumerate("KMGTPE", start=1)},
}


class QuantityError(ValueError):
    """The text is no quantity, or one that no pod can ask for."""


@lru_cache(maxsize=1024)
def parse_quantity(text: str) -> Fraction:
    """Returns the exact value of a quantity that is neither negative nor beyond 64 bits."""
    found = _GRAMMAR.fullmatch(text) if len(text) <= _LONGEST else None
    if not found:
        raise QuantityError(f"{text[:_LONGEST]!r} is not a Kubernetes quantity")
    number, exponent, suffix = found.groups()
    value = Fraction(number) * (Fraction(10) ** int(exponent) if exponent else _MULTIPLIERS[suffix or ""])
    if not 0 <= value <= LARGEST:
        raise QuantityError(f"{text!r} is out of range")
    return value


@lru_cache(maxsize=1024)
def parse_bytes(text: str) -> int:
    """Returns a memory quantity in bytes, rounded up as Kubernetes does."""
    if text.endswith("Mi") and (digits := text[:-2]).isascii() and digits.isdigit() and len(digits) < 10:
        return int(digits) * MIB  # how nearly all are written, and fractions are slow
    return math.ceil(parse_quantity(text))


def ceil_mib(size: int) -> int:
    """Returns a number of bytes as a number of MiB, rounded up."""
    return -(-size // MIB)


def format_bytes(size: int) -> str:
    """Returns a valid quantity: in whole MiB where that is exact, and otherwise in bytes."""
    return str(size) if size % MIB else f"{size // MIB}Mi"


def format_cores(thousandths: int) -> str:
    """Returns an amount of CPU for people to read."""
    return f"{thousandths / 1000:g} CPU"


def format_cpu(thousandths: int) -> str:
    """Returns a valid quantity of CPU: in whole cores where that is exact."""
    return f"{thousandths}m" if thousandths % 1000 else str(thousandths // 1000)


def readable_bytes(size: int) -> str:
    """Returns a size for people to read, such as `4505Mi` or `340.2Gi`. It is not always exact."""
    if abs(size) < 10 << 30:
        return f"{round(size / MIB)}Mi"
    unit, shift = ("Gi", 30) if abs(size) < 10 << 40 else ("Ti", 40)
    return f"{size / (1 << shift):.1f}".removesuffix(".0") + unit


@lru_cache(maxsize=1024, typed=True)
def parse_amount(resource: str, quantity: str | float) -> int:
    """Returns thousandths of a core for `cpu`, and bytes for any other resource."""
    return math.ceil(parse_quantity(str(quantity)) * (1000 if resource == "cpu" else 1))
