"""Says how each value of a policy is read from its text, and how editors should check it."""

import math
import re
from fractions import Fraction
from typing import Annotated

from webhook.documents.convert import Scalar
from webhook.kube import names
from webhook.kube.names import quoted
from webhook.kube.quantity import parse_amount

LARGEST_SIZE = 1 << 50

_SIZE_PATTERN = r"([0-9]{1,16}(?:\.[0-9]{1,9})?) ?([kmgtKMGT])[iI]?[bB]?"
_SIZE = re.compile(_SIZE_PATTERN)
_NUMBER = re.compile(r"[+-]?([0-9]{1,20}(\.[0-9]{0,20})?|\.[0-9]{1,20})")
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
_DURATION = re.compile(r"([0-9]{1,9}[smhd]){1,4}")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def parse_size(text: str) -> int:
    """Returns a size in bytes. Units are binary in either spelling, so 4g, 4G and 4Gi are equal."""
    if _NUMBER.fullmatch(text):
        raise ValueError(f"{text} has no unit; write {text}Mi or {text}Gi")
    found = _SIZE.fullmatch(text.strip())
    if not found:
        raise ValueError(f"{quoted(text)} is not a size; write one like 512Mi or 4Gi")
    size = math.ceil(Fraction(found[1]) * 1024 ** ("kmgt".index(found[2].lower()) + 1))
    if size > LARGEST_SIZE:
        raise ValueError(f"{text} is more than 1024Ti")
    return int(size)


def parse_positive_size(text: str) -> int:
    size = parse_size(text)
    if not size:
        raise ValueError("must be more than zero")
    return size


def parse_duration(text: str) -> int:
    """Returns a duration such as `1h30m` in seconds."""
    if not _DURATION.fullmatch(text):
        raise ValueError(f"{quoted(text)} is not a duration; write one like 90s, 12h or 7d")
    seconds = sum(int(count) * _SECONDS[unit] for count, unit in re.findall(r"(\d+)(.)", text))
    if not 0 < seconds <= 36500 * _SECONDS["d"]:
        raise ValueError("must be from 1s to 36500d")
    return seconds


def integer(lowest: int, highest: int) -> Scalar:
    """Returns the annotation for a whole number within these bounds, both included."""

    def parse(text: str) -> int:
        if not _INTEGER.fullmatch(text) or not lowest <= int(text) <= highest:
            raise ValueError(f"{quoted(text)} is not a whole number from {lowest} to {highest}")
        return int(text)

    return Scalar(parse, {"type": "integer", "minimum": lowest, "maximum": highest})


def _factor(text: str) -> float:
    if not _NUMBER.fullmatch(text) or not 0 <= float(text) <= 10:
        raise ValueError(f"{quoted(text)} is not a number from 0 to 10; ten percent is 0.1")
    return float(text)


def _boolean(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise ValueError(f"{quoted(text)} is neither true nor false")
    return _BOOLEANS[text.lower()]


def _glob(text: str) -> str:
    if not 0 < len(text) <= 512:
        raise ValueError("a name or glob takes 1 to 512 characters")
    return text


def parse_cpu(text: str) -> int:
    """Returns a positive amount of CPU in thousandths of a core."""
    if not (thousandths := parse_amount("cpu", text)):
        raise ValueError("must be more than zero")
    return thousandths


def expand_queue(template: str, namespace: str) -> str:
    """Returns the name of a queue, with the pod's namespace in place of `{namespace}`."""
    return template.replace("{namespace}", namespace)


def _queue(text: str) -> str:
    sample = expand_queue(text, "a")
    if "{" in sample or "}" in sample:
        raise ValueError("the only placeholder is {namespace}")
    if "" in names.plain_name(sample).split("."):
        raise ValueError("has an empty part between two dots")
    return text


EXECUTORS = integer(0, 100_000)
INT32 = integer(-(1 << 31), (1 << 31) - 1)
INT64 = integer(-(1 << 63), (1 << 63) - 1)
_SIZE_SCHEMA = {"type": "string", "pattern": f"^{_SIZE_PATTERN}$"}

Size = Annotated[int, Scalar(parse_size, _SIZE_SCHEMA)]
PositiveSize = Annotated[int, Scalar(parse_positive_size, _SIZE_SCHEMA)]
Duration = Annotated[int, Scalar(parse_duration, {"type": "string", "pattern": f"^{_DURATION.pattern}$"})]
Cpu = Annotated[int, Scalar(parse_cpu, {"type": ["string", "number"]})]  # in thousandths of a core
Queue = Annotated[str, Scalar(_queue)]
Executors = Annotated[int, EXECUTORS]
Count = Annotated[int, integer(1, (1 << 31) - 1)]
Factor = Annotated[float, Scalar(_factor, {"type": "number", "minimum": 0, "maximum": 10})]
Boolean = Annotated[bool, Scalar(_boolean, {"type": "boolean"})]
Glob = Annotated[str, Scalar(_glob)]
Name = Annotated[str, Scalar(names.plain_name)]
LabelKey = Annotated[str, Scalar(names.label_key)]
LabelValue = Annotated[str, Scalar(names.label_value)]
AnnotationKey = Annotated[str, Scalar(names.annotation_key)]
NamespaceName = Annotated[str, Scalar(names.namespace_name)]
NodeName = Annotated[str, Scalar(names.node_name)]
