"""Puts what the agents have seen of a workload's JVMs in the place of what its pod shows.

What was seen holds for the image and the settings that it was seen with. For any others it is only presumed,
and may raise a size but do nothing else.
"""

import hashlib
import re
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from webhook.budget import spend
from webhook.engines.java import JAVA
from webhook.engines.read import Knowledge, read_jvms
from webhook.formats.agent import OBSTACLES
from webhook.formats.memory import SizingRecord, records_of
from webhook.formats.observed import ObservedJvm
from webhook.jvm import Jvm
from webhook.jvm.model import HeapShare, Observation, WorkBudget
from webhook.jvm.override import VARIABLE, override_in, without_override
from webhook.jvm.rewrite import FLOOR_FLAG, HEAP_FLAG, bytes_in
from webhook.kube.pod import Container, Pod
from webhook.kube.quantity import MIB, ceil_mib

_UNSEEN = "its image and settings have not been seen running"
_UNSTEADY = "its image or its heap may change while its pod stays the same"
_NO_SIGN = Jvm(JAVA.name)
_SECRET = re.compile(r"pass|secret|token|key|credential", re.IGNORECASE)
_STEPS_A_JVM = 40
_encode = msgspec.json.Encoder().encode


def settings_hash(container: Container, sized: SizingRecord | None) -> str:
    """Returns a hash of all in a container that may bear on its heap, whatever podshaper has made of that.

    Those who may read the hash might guess a password from it, so a likely one is left out.
    """
    spend(5 + len(container.env))
    env = [
        (each.name, "" if _SECRET.search(each.name[:253]) else each.value, each.value_from)
        for each in without_override(container).env
    ]
    text = _encode((container.image, container.command, container.args, env, container.env_from)).decode()
    spend(len(text) // 16)

    def owners(flag: re.Match[str]) -> str:
        size = bytes_in(flag[1])
        return f"-Xmx{(sized and sized.owners_heap(size)) or ceil_mib(size)}"

    if "-X" in text or "-ms" in text:
        text = FLOOR_FLAG.sub("-Xms", HEAP_FLAG.sub(owners, text))
    return hashlib.blake2s(text.encode(), digest_size=6).hexdigest()


def shown_jvms(pod: Pod, knowledge: Knowledge, budget: WorkBudget | None = None) -> tuple[Jvm | None, ...]:
    """Returns the JVMs that a pod shows without any override of ours."""
    spend(sum(len(each.env) for each in pod.containers) // 8)
    if any(map(override_in, pod.containers)):
        inits, apps = (
            tuple(map(without_override, each or ()))
            for each in (pod.spec.init_containers, pod.spec.containers)
        )
        pod = Pod(pod.metadata, replace(pod.spec, init_containers=inits, containers=apps))
    return read_jvms(pod, knowledge, budget)


def observed_jvms(
    pod: Pod, records: Sequence[ObservedJvm], knowledge: Knowledge, budget: WorkBudget
) -> tuple[Jvm | None, ...]:
    """Returns the JVM of each of `pod.containers`. An engine states its sizes, so its own stay as shown."""
    jvms = list(shown_jvms(pod, knowledge, budget))
    sized = records_of(pod).containers
    spend(len(records) * (2 + len(jvms) // 8))
    for index, (container, jvm) in enumerate(zip(pod.containers, jvms, strict=True)):
        own = [each for each in records if each.container == container.name]
        if own and not (jvm and jvm.kind != JAVA.name):
            spend(_STEPS_A_JVM)
            jvm = _observed(container, jvm, own, sized.get(container.name))
        if override := override_in(container):
            jvm = replace(
                jvm or _NO_SIGN, heap=override.heap * MIB, likely_heap=0, follows_limit=False, share=None
            )
        jvms[index] = jvm
    return tuple(jvms)


def _observed(
    container: Container, shown: Jvm | None, records: list[ObservedJvm], sized: SizingRecord | None
) -> Jvm | None:
    settings = settings_hash(container, sized)
    record = next((each for each in records if each.settings == settings), records[0]).gist
    if not record.jvms or (record.is_minor and not shown):
        return shown
    is_steady = not (record.is_unsteady or _may_be_replaced(container.image))
    doubt = _UNSTEADY if not is_steady else _UNSEEN if record.settings != settings else ""
    if not record.heap:
        return shown or replace(_NO_SIGN, source=_why_unknown(record))
    told = shown and shown.heap and ((sized and sized.owners_heap(shown.heap)) or ceil_mib(shown.heap))
    is_stated = bool(told and record.is_stated and not record.percent)
    if (
        shown
        and (doubt or (is_stated and told != record.heap))
        and _stands(shown, record, is_stated=is_stated)
    ):
        return shown
    may_override = is_steady and record.takes_override and record.jvms == 1 and not container.handler_commands
    may_override = may_override and (VARIABLE not in container.variables or bool(override_in(container)))
    least = max(JAVA.least_heap, record.least) if may_override else 0
    jvm = replace(
        shown or _NO_SIGN,
        certain=not doubt,
        may_be_ignored=False,
        direct=record.direct * MIB,
        non_heap=max(shown.non_heap if shown else 0, record.metaspace * MIB),
        other_processes=record.jvms > 1 or bool(shown and shown.other_processes),
        doubt=doubt,
        observed=Observation(record, shown, bool(doubt), is_stated, least),
    )
    return jvm if is_stated else _with_heap(jvm, record)


def _may_be_replaced(image: str) -> bool:
    """Says whether an image's name stands for whatever was pushed last."""
    return "@" not in image and image.rpartition("/")[2].partition(":")[2] in ("", "latest")


def _stands(shown: Jvm, record: ObservedJvm, *, is_stated: bool) -> bool:
    """Says whether a pod's own word counts for more than what was seen of other pods."""
    is_beyond_doubt = shown.heap and shown.certain and not (shown.may_be_ignored or shown.by_script)
    return bool(is_stated or is_beyond_doubt or (record.is_stated and record.percent and shown.share))


def _why_unknown(record: ObservedJvm) -> str:
    if record.obstacle:
        return f"the agent cannot read its JVM: {OBSTACLES[record.obstacle]}"
    return "its JVM has been seen with a heap that neither a flag nor its limit explains"


def _with_heap(jvm: Jvm, record: ObservedJvm) -> Jvm:
    """Returns a JVM with the heap that was observed. One that is only presumed keeps a larger one."""
    seen = "observed in other pods" if jvm.is_presumed else "observed"
    if (
        jvm.is_presumed
        and jvm.heap
        and (record.percent or record.is_scripted or jvm.heap > record.heap * MIB)
    ):
        return jvm
    if record.percent:
        # An -Xms raises a smaller share to itself.
        share = HeapShare(record.percent, record.initial * MIB if record.initial >= record.heap else 0)
        source = f"{seen} to be {record.percent:g}% of the limit"
    elif _is_made_from_limit(jvm, record):
        return jvm
    elif record.is_scripted:
        share = HeapShare(min(100, 100 * record.heap / (record.limit or record.heap)), is_assumed=True)
        source = f"an -Xmx that is {seen} to follow the limit"
    else:
        # Until it has been seen under another limit, a script may be making that -Xmx from the memory.
        heap, source = record.heap * MIB, f"an -Xmx {seen}, which the pod does not show"
        jvm = replace(jvm, by_script=True, reads_memory=True, follows_limit=False)
        return replace(jvm, heap=heap, likely_heap=0, share=None, source=source)
    return replace(jvm, heap=None, likely_heap=0, follows_limit=True, share=share, source=source)


def _is_made_from_limit(shown: Jvm, record: ObservedJvm) -> bool:
    """Says whether the pod shows that a script makes the -Xmx that was seen from the container's memory."""
    if not (shown.follows_limit and (share := shown.share)):
        return shown.follows_limit
    is_borne_out = abs(share.of(record.limit * MIB) / MIB - record.heap) <= 0.05 * record.heap
    return is_borne_out and bool(shown.product or not share.is_assumed)
