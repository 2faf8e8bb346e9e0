"""Keeps the account of what became of each file and object that an audit was given."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from webhook.kube.names import printable
from webhook.reports.audit.report import FileCounts, NotLookedAt, ObjectCounts, SkippedObject

ObjectFate = Literal["judged", "facts", "no_pods", "left_out", "not_looked_at", "skipped"]

_LONGEST_TEXT = 400


@dataclass
class AuditLedger:
    """The counts of files and objects, and the names of those that are in no total."""

    files: FileCounts = field(default_factory=FileCounts)
    objects: ObjectCounts = field(default_factory=ObjectCounts)
    skipped: list[SkippedObject] = field(default_factory=list)
    unreadable: list[SkippedObject] = field(default_factory=list)  # those of the skipped that are files
    templates: list[SkippedObject] = field(default_factory=list)  # those files that only lack rendering
    not_looked_at: list[NotLookedAt] = field(default_factory=list)

    def count(self, fate: ObjectFate) -> None:
        self.objects.total += 1
        setattr(self.objects, fate, getattr(self.objects, fate) + 1)

    def skip(self, title: str, cause: str) -> None:
        """Names something that could not be read or shaped."""
        self.skipped.append(SkippedObject(_shown(title), _shown(cause)))

    def skip_file(self, place: str, cause: str, *, is_template: bool = False) -> None:
        """Names a file that could not be read in full."""
        self.skip(place, cause)
        self.unreadable.append(self.skipped[-1])
        if is_template:
            self.templates.append(self.skipped[-1])

    def pass_over(
        self,
        title: str,
        cause: str,
        render: str = "",
        *,
        is_unrendered: bool = True,
        files: Sequence[str] = (),
    ) -> None:
        """Names something that may lead to pods. `render` is a command that prints their manifests."""
        command = render and printable(f"{render} | podshaper audit -")
        row = NotLookedAt(_shown(title), _shown(cause), command, is_unrendered, list(map(printable, files)))
        self.not_looked_at.append(row)


def _shown(text: str) -> str:
    """Returns a text that is safe to print. A long one loses its middle, as a path ends with what matters."""
    half = _LONGEST_TEXT // 2
    return printable(text if len(text) <= _LONGEST_TEXT else f"{text[:half]}...{text[-half:]}")
