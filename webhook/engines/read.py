"""Hands each container of a pod to the engine that recognises it, and finds where its heap is written."""

from contextlib import suppress
from itertools import islice
from types import MappingProxyType

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from webhook.budget import spend
from webhook.engines import ENGINES, engine_of, engine_of_kind
from webhook.jvm import command
from webhook.jvm.catalogue.matching import BUILT_IN, Catalogue
from webhook.jvm.configuration import (
    ConfigMaps,
    Configuration,
    configuration_of,
    replaceable_variables,
    with_variables,
)
from webhook.jvm.environment import Environment, Position
from webhook.jvm.model import MEMO_KEY_SIZE, Jvm, Memo, Unknown, WorkBudget
from webhook.jvm.override import Override
from webhook.jvm.rewrite import HeapSite, with_texts
from webhook.kube.pod import Container, EnvSource, EnvVar, Pod, PodSpec

# Telling whether a container is a JVM at all comes before the budget, so it has bounds of its own.
_MAX_CONTAINERS = 1_000
_MAX_ENTRIES = 100_000  # variables and arguments, over the whole pod
_FEW_ENTRIES = 48  # The price of a container covers these.
_MOST_SITES_TRIED = 4
_TRIAL_STEPS = 1000  # A container that takes no more is read on a budget of its own, and is remembered.


class Knowledge(Struct, frozen=True, gc=False):
    """What the readers know beside the pod."""

    catalogue: Catalogue = BUILT_IN
    config_maps: ConfigMaps = MappingProxyType({})


_POD_ALONE = Knowledge()


def read_jvms(
    pod: Pod, knowledge: Knowledge = _POD_ALONE, budget: WorkBudget | None = None
) -> tuple[Jvm | None, ...]:
    """Returns the JVM of each of `pod.containers`, or None for one that shows none. It never raises."""
    budget, entries = budget or WorkBudget(), 0
    containers, inits = pod.containers, len(pod.spec.init_containers)
    jvms: list[Jvm | None] = [None] * len(containers)
    # Init containers come last, so that their scripts cannot use up what the main heap needs.
    order = [*range(inits, len(containers)), *range(inits)] if inits else range(len(containers))
    for at in order[:_MAX_CONTAINERS]:
        container = containers[at]
        size = len(container.env) + len(container.command) + len(container.args)
        if entries + size > _MAX_ENTRIES:
            continue
        entries += size
        if size > _FEW_ENTRIES:
            spend(size // 5)
        jvms[at] = jvm = _read(pod, at, container, knowledge, budget)
        if jvm and len(container.env_from) > 1 and _may_be_replaced(jvm, pod, at, knowledge, budget):
            doubt = "a later envFrom, which was not read, may set its heap"
            jvms[at] = replace(jvm, certain=False, doubt=doubt)
    return tuple(jvms)


def find_heap_site(
    pod: Pod, container: Container, jvm: Jvm, knowledge: Knowledge, budget: WorkBudget | None = None
) -> HeapSite | Override | None:
    """Returns where a heap is written, once another size that is put there has been read back.

    For a heap that the pod does not show, that is an override, if its engine finds one safe.
    """
    if not jvm.heap:
        return None
    override = engine_of(jvm).override_for(container, jvm)
    if (override and override.heap) or (jvm.observed and not jvm.observed.is_stated):
        return override
    budget = budget or WorkBudget()

    def gives(site: HeapSite, mebibytes: int) -> bool:
        spec = PodSpec((with_texts(container, site.texts(mebibytes)),), volumes=pod.spec.volumes)
        (found,) = read_jvms(Pod(pod.metadata, spec), knowledge, budget)
        return bool(found and found.heap == mebibytes << 20)

    with suppress(Unknown):
        budget.spend(len(container.env) + len(container.command) + len(container.args))
        for site in islice(engine_of(jvm).heap_sites(container, jvm, budget), _MOST_SITES_TRIED):
            if 0 < site.least << 20 != jvm.heap and gives(site, site.least):
                return site
            if gives(upward := replace(site, floors=(), least=0), (jvm.heap >> 20) + 1021):
                return site if site.least << 20 == jvm.heap else upward
    return override


def _may_be_replaced(jvm: Jvm, pod: Pod, at: int, knowledge: Knowledge, budget: WorkBudget) -> bool:
    """Says whether a heap rests on a variable that may be replaced, by reading it again with those hidden."""
    container = pod.containers[at]
    if not (jvm.heap and knowledge.config_maps):
        return False
    try:
        names = replaceable_variables(container, knowledge.config_maps, budget)
    except Unknown:
        return True
    if not names:
        return False
    hidden = (EnvVar(name, value_from=EnvSource()) for name in sorted(names))
    without = _read(pod, at, replace(container, env=(*hidden, *container.env)), knowledge, budget)
    return not without or without.heap != jvm.heap


def _read(pod: Pod, at: int, container: Container, knowledge: Knowledge, budget: WorkBudget) -> Jvm | None:
    labels, config_maps, catalogue = pod.metadata.labels or {}, knowledge.config_maps, knowledge.catalogue
    if config_maps:
        try:
            container = with_variables(container, config_maps, budget)
        except Unknown:
            config_maps = {}  # What we cannot afford to read counts as unread.
    declared = container.variables
    inits = len(pod.spec.init_containers)
    is_last = at - inits == len(pod.spec.containers or ()) - 1
    position: Position = (
        "main" if at == inits else "init" if at < inits and not container.restart_policy else "other"
    )
    for engine in ENGINES:
        if kind := engine.recognise(container, declared, labels, is_last):
            essentials = engine.essentials(kind, container, declared, has_files=bool(config_maps))
            break
    else:
        # A mounted file may be the only sign of a JVM, but only in the main container.
        may_mount = position == "main" and bool(config_maps and container.volume_mounts)
        if not (may_mount or command.may_be_jvm(container, declared)):
            match = catalogue.match(container, declared, budget)
            if match.is_no_jvm or not match.entries:
                return None
        # Only these fields are read. Among the mounts, each pod's token has a name of its own.
        kind, each = _PLAIN, container
        essentials = Container(each.name, each.image, each.command, each.args, each.env, each.env_from)
    is_alone = essentials and kind != _PLAIN
    try:
        configuration = (
            None if is_alone else configuration_of(container, pod.spec.volumes, config_maps, budget)
        )
    except Unknown:
        configuration = Configuration(hides_variables=True)
    # The pods of a job or a service differ only in ids, so the answer is remembered with its cost.
    if essentials and budget.left >= _TRIAL_STEPS and len(declared) + len(container.args) < _TRIAL_STEPS:
        if len(packed := _pack((kind, essentials, configuration, position))) > MEMO_KEY_SIZE:
            spend(len(packed) // 1500 + len(declared) // 5)
        else:
            jvm, cost = _answers.get((packed, catalogue), len(packed))
            budget.spend(cost)
            if cost < _TRIAL_STEPS:
                return jvm
    return _read_as(kind, Environment(container, declared, budget), configuration, position, catalogue)


def _read_alone(key: tuple[bytes, Catalogue]) -> tuple[Jvm | None, int]:
    """Returns a packed container's JVM, and its cost on a fresh budget."""
    budget = WorkBudget(_TRIAL_STEPS)
    kind, container, configuration, position = _unpack(key[0])
    env = Environment(container, container.variables, budget)
    jvm = _read_as(kind, env, configuration, position, key[1])
    return jvm, _TRIAL_STEPS if budget.has_run_out else _TRIAL_STEPS - budget.left


def _read_as(
    kind: str, env: Environment, configuration: Configuration | None, position: Position, catalogue: Catalogue
) -> Jvm | None:
    env.configuration, env.position = configuration or env.configuration, position
    try:
        if kind != _PLAIN and (jvm := engine_of_kind(kind).read(kind, env)):
            return jvm
    except Unknown as unknown:
        return Jvm(kind, source=str(unknown))
    env.match = catalogue.match(env.container, env.declared, env.budget)
    return command.read(env)


_PLAIN = "java"
_pack = msgspec.msgpack.Encoder().encode  # It escapes nothing, so no text is costlier than another.
_unpack = msgspec.msgpack.Decoder(tuple[str, Container, Configuration | None, Position]).decode
_answers = Memo(_read_alone)
