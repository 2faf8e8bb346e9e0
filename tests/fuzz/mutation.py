"""Changes to an input that know of JSON's structure, and that make it long, wide or deep.

Between `START` and `END`, a byte gives a size, and the rest is repeated up to that. So a short input can be
changed quickly, and still stand for one of a megabyte.
"""

import json
import re
from contextlib import suppress

START, END = b"\xf8", b"\xf9"

_REPEATED = re.compile(rb"\xf8(.)([^\xf8\xf9]{1,400})\xf9", re.DOTALL)
_ODD_VALUES = (
    *(0, -1, 1, 2**31, 2**63, 2**64, 10**30, 0.5, -0.5, 1e308, None, True),
    *(
        "",
        " ",
        "0",
        "9" * 30,
        "1e99",
        "8Ei",
        "/",
        "*",
        "[",
        "\0",
        "²",
        "\U0001f600",
        [],
        [[]],
        [None],
        {},
        [{}],
    ),
)
_FRAGMENTS = (
    *b"[ ] { } ( ) $ $( $(( ${ ` ' \" \\ ; & | # * ? ! !! &a *a <<:".split(),
    *b"- -X -Xmx -D @ = : , . e 0 9 / %C0%80".split(),
    *(b"\n", b" ", b"\t", b"\0", b"\xff", b"\xc2\xb2", b"\xef\xbb\xbf", b"\\ud800", b"\\u0000", b"\r\n"),
)


def expanded(data):
    """Returns the input that some bytes stand for."""
    return _REPEATED.sub(
        lambda found: found[2] * ((1 << found[1][0] % 21) // len(found[2]) + 1), data, count=3
    )


def mutated(data, chance):
    """Returns the bytes with one change."""
    at, kind = chance.randint(0, len(data)), chance.random()
    end = at + chance.choice([0, 1, 1, 2, 3, 8, 40])
    if kind < 0.45:
        start = max(0, data.find(b"{" if b"{" in data[:3] else b"[", 0, 3))
        with suppress(ValueError, RecursionError):
            changed = _changed(json.loads(data[start:]), chance)
            return data[:start] + json.dumps(changed, separators=(",", ":")).encode()
    if kind < 0.8:
        return data[:at] + chance.choice([b"", *_FRAGMENTS]) + data[end:]
    unit = (
        data[at:end]
        if chance.random() < 0.5
        else b"".join(chance.choices(_FRAGMENTS, k=chance.randint(1, 3)))
    )
    return data[:at] + START + bytes([chance.randint(3, 20)]) + unit + END + data[end:]


def _changed(value, chance):
    if not value or not isinstance(value, dict | list) or chance.random() < 0.08:
        return chance.choice(_ODD_VALUES)
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if (kind := chance.random()) < 0.08:
        del value[key]
    elif kind < 0.12 and isinstance(value, list):
        value.append(value[key])
    else:
        value[key] = _changed(value[key], chance)
    return value
