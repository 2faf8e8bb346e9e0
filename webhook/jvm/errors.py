"""Reads which memory ran out from the text of an OutOfMemoryError, and has a JVM leave such a text."""

import re
from itertools import islice
from typing import NamedTuple

from webhook.formats.history import NO_SIZES, JvmSizes
from webhook.jvm.caps import FLAGS, OPTIONS
from webhook.jvm.model import Fault
from webhook.jvm.rewrite import HEAP_FLAG, bytes_in
from webhook.kube.pod import Container
from webhook.kube.quantity import MIB, ceil_mib

_MARK = "podshaper:OutOfMemoryError"
_HOOK = "-XX:OnOutOfMemoryError="
_COMMAND = f"grep -z -e^-Xmx -e^{OPTIONS['metaspace']} /proc/%p/cmdline|xargs -0 echo {_MARK}>"
HOOK = _HOOK + _COMMAND.replace(" ", "${IFS}")  # Start scripts split their options at spaces.
"""With a file's path after it, this option has HotSpot write its sizes there when its heap or metaspace is
full. Unlike `-XX:+ExitOnOutOfMemoryError`, it lets the program go on."""

_ERROR = re.compile(r"(?:java\.lang\.OutOfMemoryError|OutOfDirectMemoryError): ([^\n]{0,200})")
_KINDS = {
    Fault.EXHAUSTED: re.compile("Java heap space|GC overhead limit|Not enough memory to build"),
    Fault.METASPACE: re.compile("Metaspace|Compressed class space"),
    Fault.DIRECT: re.compile("direct (?:buffer )?memory", re.IGNORECASE),
}
_DIRECT_LIMIT = re.compile(r"\(allocated: [0-9]+, limit: ([0-9]{1,15})\)")
_BY_THE_JVM = re.compile(r'Terminating due to |Exception in thread "[^"]*" |# ')
_IN_A_TRACE = re.compile(r"(?:Caused by: |: )?(?:[\w.$]+: )*[\w.]*")
_LONGEST_START = 300
_MOST_ERRORS = 16
_LARGEST = 1 << 30


class OomError(NamedTuple):
    """What a text tells of an OutOfMemoryError. It has no fault if no more memory would help."""

    fault: Fault
    sizes: JvmSizes = NO_SIZES  # as far as the text gives them
    is_from_hook: bool = False


def has_other_hook(container: Container) -> bool:
    return container.mentions(_HOOK) and not container.mentions(HOOK)


def error_in(text: str, *, may_be_anothers: bool = False, is_trace: bool = False) -> OomError | None:
    """Returns the last OutOfMemoryError in the end of a log or, with `is_trace`, among a trace's causes.

    Where an error `may_be_anothers`, as in a coordinator's log, only the JVM's own words for it count.
    """
    if text.startswith(_MARK) and not is_trace:
        heap, metaspace = (_last_size(flag, text) for flag in (HEAP_FLAG, FLAGS["metaspace"]))
        fault = Fault.HEAP_OR_METASPACE if metaspace else Fault.EXHAUSTED
        return OomError(fault, JvmSizes(heap, 0, metaspace), is_from_hook=True)
    for found in reversed(list(islice(_ERROR.finditer(text), _MOST_ERRORS))):
        start = text[max(0, found.start() - _LONGEST_START) : found.start()].rpartition("\n")[2]
        is_plain = not may_be_anothers and (not is_trace or _IN_A_TRACE.fullmatch(start))
        if is_plain or _BY_THE_JVM.fullmatch(start):
            fault = next((each for each, words in _KINDS.items() if words.search(found[1])), Fault.NONE)
            limit = _DIRECT_LIMIT.search(found[1])
            return OomError(fault, JvmSizes(direct=int(limit[1]) // MIB) if limit else NO_SIZES)
    return None


def _last_size(flag: re.Pattern[str], text: str) -> int:
    sizes = flag.findall(text)
    return min(ceil_mib(bytes_in(sizes[-1])), _LARGEST) if sizes else 0
