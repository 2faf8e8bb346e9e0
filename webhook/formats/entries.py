"""A list of entries in a ConfigMap of a tenant's namespace, in version 1.

The controller writes it, but the namespace's team may edit it too. So it has an entry on each line, and each
is checked alone.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

import msgspec
from msgspec import Raw

from webhook.formats import codec
from webhook.formats.codec import FormatError
from webhook.kube.names import printable_json

T = TypeVar("T")

MOST_ENTRIES = 2000
MOST_BYTES = 900 * 1024  # A ConfigMap holds 1 MiB, and the team may keep other keys in this one.

_ITEMS = msgspec.json.Decoder(list[Raw])


class EntryList(NamedTuple):
    name: str  # of the ConfigMap
    key: str  # in its `data`
    field: str  # of the document under that key

    def read(self, data: object, kind: type[T]) -> tuple[list[T], int]:
        """Returns the entries in a ConfigMap's `data`, and how many are unreadable or too many."""
        text = data.get(self.key) if isinstance(data, dict) else None
        if not text:
            return [], 0
        try:
            items = _ITEMS.decode(codec.decode(self.name, str(text), dict[str, Raw]).get(self.field, b"null"))
        except codec.UNREADABLE:
            raise FormatError(f"{self.name} is corrupt: `{self.field}` is not a list") from None
        entries, decode = [], msgspec.json.Decoder(kind).decode
        for item in items[:MOST_ENTRIES]:
            with suppress(*codec.UNREADABLE):
                entries.append(decode(item))
        return entries, len(items) - len(entries)

    def salvage(self, data: object, kind: type[T]) -> tuple[list[T], str]:
        """Returns the entries that can be read, and why some or all cannot, if so."""
        try:
            entries, left_out = self.read(data, kind)
        except FormatError as error:
            return [], str(error)[:200]
        return entries, f"{self.name} has entries that cannot be read" if left_out else ""

    def write(self, ranked: Sequence[object]) -> tuple[dict[str, str], int]:
        """Returns the `data` of a ConfigMap with as many of the first entries as fit, and their count."""
        lines, spent = [], 0
        for entry in ranked[:MOST_ENTRIES]:
            line = printable_json(msgspec.json.encode(entry))
            if (spent := spent + len(line) + 2) > MOST_BYTES:
                break
            lines.append(line)
        text = b'{"version":1,"%b":[\n%b\n]}\n' % (self.field.encode(), b",\n".join(sorted(lines)))
        return {self.key: text.decode()}, len(lines)
