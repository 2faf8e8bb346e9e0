"""Tells a past pod's workload from its name alone.

Prometheus mostly keeps neither a pod's labels nor its owner. So each pod that we can still see teaches us the
form of its siblings' names.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec import Struct

from webhook.engines import ENGINES, engine_of_pod
from webhook.engines.runs import RunPart, without_run
from webhook.kube.owners import object_behind
from webhook.kube.pod import Metadata

_RANDOM = "[bcdfghjklmnpqrstvwxz2456789]"  # Kubernetes makes suffixes and hashes from these.
_MINUTE = "(?:2[6-9]|[3-5][0-9])[0-9]{6}"
# The first group is what all pods of a workload share. The second, if any, is what those of one run share.
_FORMS = {
    kind: re.compile(pattern)
    for kind, pattern in {
        **{f"{each.name}/{role}": text for each in ENGINES for role, text in each.pod_names.items()},
        "Deployment": rf"(.+)-(?!{_MINUTE}-)(?:{_RANDOM}{{5,10}}|[0-9a-f]{{8,10}})-[a-z0-9]{{5}}",
        "CronJob": rf"(.+)(-{_MINUTE})(?:-[0-9]+)?-[a-z0-9]{{5}}",
        "StatefulSet": r"(.+)-[0-9]+",
        "generated": rf"(.+)-{_RANDOM}{{5}}",
        "bare": r"(.+)",
    }.items()
}
# Kubernetes cuts a generated name's prefix to 58 characters, which can take the dashes that we go by.
_LONGEST_PREFIX, _SHORTEST_CUT_PREFIX, _CUT_NAME = 58, 48, 63


class NameForm(Struct, frozen=True, gc=False):
    """What the names of a workload's pods have in common."""

    kind: str
    stem: str
    ignore: tuple[RunPart, ...] = ()  # These parts have been taken out of the stem.

    @property
    def is_reused(self) -> bool:
        """Whether a new pod may have the very name of an earlier one, and so share its series."""
        return self.kind in ("StatefulSet", "bare")


def form_of(metadata: Metadata, ignore: Sequence[RunPart] = ()) -> NameForm:
    """Returns the form of a pod's name, without the parts in `ignore`."""
    labels, owners, name = metadata.labels or {}, metadata.owner_references, metadata.name[:253]
    kind, owner = object_behind(owners[0], labels) if owners else ("", "")
    kind = "Deployment" if kind == "Rollout" else kind  # It names its pods in the same way.
    engine = engine_of_pod(labels)
    if form := _form_among([f"{engine.name}/{engine.role_of(labels)}"], name, ignore):
        return form
    if kind in ("Deployment", "CronJob") and len(owner) >= _SHORTEST_CUT_PREFIX - 1:
        return NameForm("cut", f"{owner}-"[:_LONGEST_PREFIX])
    if kind in ("Deployment", "CronJob", "StatefulSet"):
        return NameForm(kind, owner)
    return _form_among([kind, "generated" if owners else "", "bare"], name, ignore) or NameForm("bare", name)


def _form_among(kinds: Sequence[str], name: str, ignore: Sequence[RunPart]) -> NameForm | None:
    for kind in kinds:
        if kind in _FORMS and (found := _FORMS[kind].fullmatch(name)):
            return NameForm(kind, without_run(found[1], ignore), tuple(ignore))
    return None


def run_in(name: str) -> str:
    """Returns the part of a job's pod's name that all pods of its run share."""
    runs = (form.fullmatch(name) for kind, form in _FORMS.items() if form.groups > 1 or kind == "generated")
    return next(("".join(found.groups()) for found in runs if found), name)


class PodNames:
    """One namespace's workloads, by the forms of their pods' names."""

    def __init__(self) -> None:
        self._workloads: dict[NameForm, set[str]] = defaultdict(set)
        self._ignored: set[tuple[RunPart, ...]] = {()}

    def add(self, form: NameForm, workload: str) -> None:
        self._workloads[form].add(workload)
        self._ignored.add(form.ignore)

    def workload_of(self, name: str) -> str | None:
        """Returns the workload whose pods have such names, if there is just one."""
        found = {each for form in self._forms(name[:253]) for each in self._workloads.get(form, ())}
        return found.pop() if len(found) == 1 else None

    def _forms(self, name: str) -> Iterator[NameForm]:
        for kind, pattern in _FORMS.items():
            if found := pattern.fullmatch(name):
                yield from (NameForm(kind, without_run(found[1], each), each) for each in self._ignored)
        if len(name) >= _CUT_NAME - 1:
            lengths = range(_SHORTEST_CUT_PREFIX, _LONGEST_PREFIX + 1)
            yield from (NameForm("cut", name[:length]) for length in lengths)
