"""Works out what Paketo's memory calculator sets aside before it lets a JVM start.

The calculator refuses to start if the heap and these regions do not fit in the container's limit.
"""

import re

from msgspec.structs import replace

from webhook.jvm.environment import Environment
from webhook.jvm.hotspot import DEFAULT_CODE_CACHE
from webhook.jvm.model import Jvm

_MIB = 1 << 20
_DEFAULT_DIRECT = 10 * _MIB
_DEFAULT_THREADS = 250
# The calculator counts the classes in the image, which a pod does not show. Public start-up logs of Spring
# Boot services have 12,000 to 24,000, and we allow for more.
_CLASSES = 30_000

_FLAG = re.compile(
    r"(?<!\S)-X(ss|X:ReservedCodeCacheSize=|X:MaxMetaspaceSize=)([0-9]{1,15})([kmgKMG]?)(?!\S)"
)
_SHIFTS = {"": 0, "k": 10, "m": 20, "g": 30}


def with_reserved(jvm: Jvm, env: Environment) -> Jvm:
    """Returns the JVM with the memory that the calculator wants beside its heap and its own direct memory."""
    options = f"{env.get('JAVA_TOOL_OPTIONS') or ''} {env.get('JAVA_OPTS') or ''}"
    env.budget.spend(4, len(options))
    sizes = {flag: int(digits) << _SHIFTS[unit.lower()] for flag, digits, unit in _FLAG.findall(options)}
    classes = _number(
        env, "BPL_JVM_LOADED_CLASS_COUNT", _CLASSES + _number(env, "BPL_JVM_CLASS_ADJUSTMENT", 0)
    )
    reserved = (
        (0 if jvm.direct else _DEFAULT_DIRECT)
        + sizes.get("X:ReservedCodeCacheSize=", DEFAULT_CODE_CACHE)
        + sizes.get("X:MaxMetaspaceSize=", 14_000_000 + 5_800 * classes)
        + sizes.get("ss", _MIB) * _number(env, "BPL_JVM_THREAD_COUNT", _DEFAULT_THREADS)
    )
    head_room = _number(env, "BPL_JVM_HEAD_ROOM", _number(env, "BPL_JVM_HEADROOM", 0))
    return replace(jvm, reserved=reserved, head_room=head_room if head_room < 100 else 0)


def _number(env: Environment, name: str, default: int) -> int:
    value = env.get(name) or ""
    return int(value) if value.isascii() and value.isdigit() and len(value) < 10 else default
