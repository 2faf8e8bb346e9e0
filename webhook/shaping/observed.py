"""Puts what the agents have seen of a workload's JVMs in the place of what its pod shows.

What was seen holds for the image and the settings that it was seen with. For any others it is only presumed,
and may raise a size but do nothing else.
"""

import hashlib
import re
from collections.abc import Sequence
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from webhook.budget import spend
from webhook.engines.java import JAVA
from webhook.engines.read import Knowledge, read_jvms
from webhook.formats.agent import OBSTACLES
from webhook.formats.memory import SizingRecord, records_of
from webhook.formats.observed import ObservedJvm
from webhook.jvm import Jvm
from webhook.jvm.caps import with_own_caps
from webhook.jvm.model import HeapShare, Observation, WorkBudget
from webhook.jvm.override import VARIABLE, override_in, with_override, without_override
from webhook.jvm.processors import without_count
from webhook.jvm.rewrite import FLOOR_FLAG, HEAP_FLAG, bytes_in
from webhook.kube.pod import Container, EnvVar, Pod, Volume
from webhook.kube.quantity import MIB, ceil_mib
from webhook.kube.resources import Amounts

_UNSEEN = "its image and settings have not been seen running"
_UNSTEADY = "its image or its heap may change while its pod stays the same"
_NO_SIGN = Jvm(JAVA.name)
_BRIEF = "its JVM has been seen only briefly"
_SECRET = re.compile(
    r"passw|secret|token|credential|(?:^|[^a-z])(?:pass|(?:api)?key)(?:$|[^a-z])", re.IGNORECASE
)
_SIZE = re.compile(r"[0-9]{1,6}(?:[kmg]i?b?)?", re.IGNORECASE)
_STEPS_A_JVM = 40
_encode = msgspec.json.Encoder().encode


def settings_hash(container: Container, volumes: Sequence[Volume], sized: SizingRecord | None) -> str:
    """Returns a hash of all in a container that may bear on its heap, whatever podshaper has made of that."""
    spend(sum(len(each.name[:253]) for each in container.env) // 8)
    spend(5 + len(container.env) + len(volumes) // 4 + len(container.volume_mounts) // 4)
    container = without_override(with_own_caps(without_count(container), sized))
    env = [(each.name, _without_password(each), each.value_from) for each in container.env]
    mounted = {each.name for each in container.volume_mounts}
    files = [each.config_map.name for each in volumes if each.config_map and each.name in mounted]
    text = _encode(
        (container.image, container.command, container.args, env, container.env_from, files)
    ).decode()
    spend(len(text) // 16)
    spend(3 * (text.count("-X") + text.count("-ms")))

    def owners(flag: re.Match[str]) -> str:
        size = bytes_in(flag[1])
        return f"-Xmx{(sized and sized.owners_heap(size)) or ceil_mib(size)}"

    text = HEAP_FLAG.sub(owners, text)
    if "ms" in text or "HeapSize" in text:
        text = FLOOR_FLAG.sub("-Xms", text)
    return hashlib.blake2s(text.encode(), digest_size=6).hexdigest()


def _without_password(entry: EnvVar) -> str:
    """Leaves out a likely password, which those who may read the hash could guess from it."""
    if not _is_secrets_name(entry.name[:253]) or "-X" in entry.value or _SIZE.fullmatch(entry.value[:16]):
        return entry.value
    return ""


@lru_cache(maxsize=4096)
def _is_secrets_name(name: str) -> bool:
    return bool(_SECRET.search(name))


def asked_limit(container: Container, sized: SizingRecord | None) -> int:
    """Returns the limit that a container's owner has asked for, in MiB."""
    limit = Amounts.of(container.resources).limit
    return ceil_mib(sized.came.limit if sized and limit == sized.given.limit else limit)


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
            jvm = _observed(container, pod.spec.volumes, jvm, own, sized.get(container.name))
        jvms[index] = with_override(jvm or _NO_SIGN, container) if override_in(container) else jvm
    return tuple(jvms)


def _observed(
    container: Container,
    volumes: Sequence[Volume],
    shown: Jvm | None,
    records: list[ObservedJvm],
    sized: SizingRecord | None,
) -> Jvm | None:
    settings, asked = settings_hash(container, volumes, sized), asked_limit(container, sized)
    record = next((each for each in records if each.settings == settings), records[0]).gist
    if not record.jvms or (record.is_minor and not shown):
        return shown
    # These two only call for care, so they hold whatever the heap is.
    has_company = record.jvms > 1 or bool(shown and shown.other_processes)
    careful = replace(shown or _NO_SIGN, other_processes=has_company, seen_beside=record.beside * MIB)
    if unknown := _why_unknown(record, asked):
        return careful if shown else replace(careful, source=unknown)

    is_steady = not (record.is_unsteady or _may_be_replaced(container.image))
    is_seen = record.settings == settings and not (record.may_follow_limit and asked != record.asked)
    doubt = _UNSTEADY if not is_steady else _UNSEEN if not is_seen else _BRIEF * record.is_brief
    told = careful.heap and ((sized and sized.owners_heap(careful.heap)) or ceil_mib(careful.heap))
    is_stated = bool(told and record.is_stated and not record.percent)
    if (doubt or (is_stated and told != record.heap)) and _stands(careful, record, is_stated=is_stated):
        return careful
    least = max(JAVA.least_heap, record.least) if is_steady and _takes_override(container, record) else 0
    jvm = replace(
        careful,
        certain=not doubt,
        may_be_ignored=False,
        direct=max(record.direct * MIB, careful.direct if doubt else 0),
        non_heap=max(careful.non_heap, record.metaspace * MIB),
        metaspace=record.metaspace * MIB,
        doubt=doubt,
        observed=Observation(record, shown, bool(doubt), is_stated, least),
    )
    return jvm if is_stated else _with_heap(jvm, record)


def _takes_override(container: Container, record: ObservedJvm) -> bool:
    """Every JVM in the container inherits an override, a probe's too. A soft maximum above it stops one."""
    own = without_override(without_count(container))
    is_in_the_way = VARIABLE in own.variables or container.mentions("SoftMaxHeapSize")
    return record.takes_override and record.jvms == 1 and not (container.handler_commands or is_in_the_way)


def _may_be_replaced(image: str) -> bool:
    """Says whether an image's name stands for whatever was pushed last."""
    return "@" not in image and image.rpartition("/")[2].partition(":")[2] in ("", "latest")


def _stands(shown: Jvm, record: ObservedJvm, *, is_stated: bool) -> bool:
    """Says whether a pod's own word counts for more than what was seen of other pods."""
    is_beyond_doubt = shown.heap and shown.certain and not (shown.may_be_ignored or shown.by_script)
    return bool(is_stated or is_beyond_doubt or (record.is_stated and record.percent and shown.share))


def _why_unknown(record: ObservedJvm, asked: int) -> str:
    """Says why a record tells nothing of the heap under the limit that is asked for now, if so."""
    if record.obstacle:
        return f"the agent cannot read its JVM: {OBSTACLES[record.obstacle]}"
    if not record.heap:
        return "its JVM has been seen with a heap that neither a flag nor its limit explains"
    if record.is_scripted and not record.limit:
        return f"its -Xmx of {record.heap}Mi may be made from its node's memory"
    is_lower = record.may_follow_limit and 0 < asked < (record.asked or asked + 1)
    return "its -Xmx may be made from its limit, and has been seen only under a higher one" * is_lower


def _with_heap(jvm: Jvm, record: ObservedJvm) -> Jvm:
    """Returns a JVM with the heap that was observed. One that is only presumed keeps a larger one."""
    seen = f"as an agent saw {'other pods' if jvm.is_presumed else 'it'} run"
    if (
        jvm.is_presumed
        and jvm.heap
        and (record.percent or record.is_scripted or jvm.heap > record.heap * MIB)
    ):
        return jvm
    if record.percent:
        # An -Xms raises a smaller share to itself.
        share = HeapShare(record.percent, record.initial * MIB if record.initial >= record.heap else 0)
        source = f"{record.percent:g}% of the limit, {seen}"
    elif _is_made_from_limit(jvm, record):
        return jvm
    elif record.is_scripted:
        share = HeapShare(min(100, 100 * record.heap / record.limit), is_assumed=True)
        source = f"an -Xmx that follows the limit, {seen}"
    else:
        heap, source = record.heap * MIB, seen
        jvm = replace(jvm, by_script=record.may_follow_limit, reads_memory=True, follows_limit=False)
        return replace(jvm, heap=heap, likely_heap=0, share=None, source=source)
    return replace(jvm, heap=None, likely_heap=0, follows_limit=True, share=share, source=source)


def _is_made_from_limit(shown: Jvm, record: ObservedJvm) -> bool:
    """Says whether the pod shows that a script makes the -Xmx that was seen from the container's memory."""
    if not (shown.follows_limit and (share := shown.share)):
        return shown.follows_limit
    is_belied = record.limit and abs(share.of(record.limit * MIB) / MIB - record.heap) > 0.05 * record.heap
    return not is_belied and bool(shown.product or not share.is_assumed)
