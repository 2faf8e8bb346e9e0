"""The annotation `podshaper.io/tiers`, in version 1: where a pod may run.

The webhook writes it, and the pod's owner can too. So it only says which tiers a pod waits for: what
opening one grants comes from the policy.
"""

from collections.abc import Iterable, Mapping
from itertools import product
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from webhook.budget import spend
from webhook.formats import codec
from webhook.kube.pod import Toleration, View

MOST_TIERS = 8
LONGEST_RECORD = 16 * 1024


def lacking(wanted: Iterable[Toleration], own: Iterable[Toleration] | None) -> list[Toleration]:
    """Returns those of the wanted tolerations that would let a pod onto nodes that its own do not."""
    wanted = list(wanted)
    keys = {"", *(each.key for each in wanted)}
    has = {(each.key, each.effect, _value(each)) for each in own or () if each.key in keys}
    return [
        each
        for each in wanted
        if has.isdisjoint(product(("", each.key), ("", each.effect), (None, _value(each))))
    ]


def _value(toleration: Toleration) -> str | None:
    """Returns the value of the taints that a toleration is for, or None if it is for any."""
    return None if toleration.operator == "Exists" else toleration.value


class PodTier(View, frozen=True):
    """One tier. Only one that has to be waited for lists its tolerations."""

    name: Annotated[str, Meta(max_length=63)]
    node_selector: dict[str, str] = msgspec.field(default_factory=dict)
    after: Annotated[int, Meta(ge=0, le=1 << 40)] = 0  # in seconds
    tolerations: tuple[Toleration, ...] = ()

    def lacking(self, own: Iterable[Toleration] | None) -> list[Toleration]:
        """Returns the tolerations that a pod with these still needs. With none left, the tier is open."""
        return lacking(self.tolerations, own) if self.tolerations else []


class TierRecord(View, frozen=True):
    version: Literal[1]
    tiers: Annotated[tuple[PodTier, ...], Meta(max_length=MOST_TIERS)]
    gated: bool = False  # The pod began behind a scheduling gate, and the time there is not part of its wait.

    def __str__(self) -> str:
        return codec.encode(self)


def tier_of(tiers: Iterable[PodTier], labels: Mapping[str, str]) -> str | None:
    """Returns the first tier that selects a node with these labels. One with no selector comes last."""
    ranked = sorted(tiers, key=lambda each: not each.node_selector)
    return next((each.name for each in ranked if each.node_selector.items() <= labels.items()), None)


def read_tiers(annotation: str | None) -> TierRecord | None:
    if not annotation or len(annotation) > LONGEST_RECORD:
        return None
    spend(len(annotation) // 64)
    return codec.decode_or_none(annotation, TierRecord)
