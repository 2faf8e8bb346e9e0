"""Adds the rules' tolerations.

For how long a pod stays on a tainted node, only the first toleration that matches the taint counts. The API
server has by now given the pod two of its own, which would therefore beat a rule's.
"""

from collections.abc import Sequence
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from webhook.budget import spend
from webhook.kube.nodes import Taint
from webhook.kube.pod import DEFAULT_TOLERATIONS, Json, Toleration
from webhook.notes import Reason
from webhook.policy.scheduling import RuleToleration
from webhook.shaping import patch
from webhook.shaping.decision import Draft

_PATH = "/spec/tolerations"


def add_tolerations(given: Sequence[tuple[str, RuleToleration]], draft: Draft) -> None:
    """Adds each named rule's toleration that the pod lacks, in place of a default that would beat it."""
    if not given:
        return
    spend(4 * len(given) + len(draft.spec.tolerations or ()) // 3)
    wanted = [(rule, *_converted(each)) for rule, each in given]
    present = set(map(_plain, draft.spec.tolerations or ()))
    of_rules = {_plain(toleration) for _, _, _, toleration in wanted}
    for rule, value, text, toleration in wanted:
        if _plain(toleration) in present:
            continue
        present.add(_plain(toleration))
        so_far, ops = draft.spec.tolerations, []
        kept = list(so_far or ())
        spend(5 + len(kept) // 32)
        for index in reversed(_beating(kept, toleration)):
            if _plain(kept[index]) in of_rules:
                continue
            if kept[index] in DEFAULT_TOLERATIONS:
                ops.append(patch.remove(f"{_PATH}/{index}"))
                del kept[index]
            elif toleration.toleration_seconds is not None:
                why = f"the pod's own toleration for {toleration.key or 'such a taint'} counts first"
                seconds = toleration.toleration_seconds
                draft.warn(Reason.CONFLICT, f"tolerationSeconds {seconds} does not apply: {why}", rule)
        text += ", in place of the API server's default" if ops else ""
        draft.change(Reason.TOLERATION, text, rule, ops + patch.append(_PATH, so_far, [value]))
        draft.spec = replace(draft.spec, tolerations=(*kept, toleration))


@lru_cache(256)
def _converted(given: RuleToleration) -> tuple[Json, str, Toleration]:
    """Returns a rule's toleration as a patch has it, as a note words it, and as a pod has it."""
    value = msgspec.to_builtins(given)
    text = f"toleration added: {', '.join(f'{key} {each}' for key, each in value.items())}"
    return value, text, given.as_in_pod()


def _plain(toleration: Toleration) -> Toleration:
    return toleration if toleration.operator else replace(toleration, operator="Equal")


def _beating(earlier: list[Toleration], new: Toleration) -> list[int]:
    """Returns the indexes of the tolerations that would give a taint another time than `new` does.

    One that tolerates everything for ever is not meant to keep a pod on a dead node, so nothing beats it.
    """
    if new.effect not in ("", "NoExecute") or not (new.key or new.toleration_seconds is not None):
        return []
    keys = [new.key] if new.key else [each.key for each in DEFAULT_TOLERATIONS]
    taints = [Taint(key, new.value, "NoExecute") for key in keys]
    if new.value and any(new.key == each.key for each in DEFAULT_TOLERATIONS):
        return []  # These taints have no value, so `new` tolerates nothing.
    spend(len(taints) * len(earlier) // 6)
    firsts = {
        next((at for at, each in enumerate(earlier) if taint.is_tolerated_by(each)), -1) for taint in taints
    }
    return sorted(at for at in firsts if at >= 0 and earlier[at].toleration_seconds != new.toleration_seconds)
