"""This module hands each container of a pod to the reader that understands it."""

from types import MappingProxyType

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from webhook.budget import spend
from webhook.jvm import command, flink, spark
from webhook.jvm.catalogue.matching import BUILT_IN, Catalogue
from webhook.jvm.configuration import (
    ConfigMaps,
    Configuration,
    configuration_of,
    replaceable_variables,
    with_variables,
)
from webhook.jvm.environment import Environment, Position
from webhook.jvm.model import MEMO_KEY_SIZE, Jvm, Kind, Memo, Unknown, WorkBudget
from webhook.kube.pod import Container, EnvSource, EnvVar, Pod

# Telling whether a container is a JVM at all comes before the budget, so it has bounds of its own.
_MAX_CONTAINERS = 1_000
_MAX_ENTRIES = 100_000  # This counts variables and arguments over the whole pod.
_FEW_ENTRIES = 48  # The price of a container covers these.
_TRIAL_STEPS = 1000  # A container that takes no more is read on a budget of its own, and is remembered.


class Knowledge(Struct, frozen=True, gc=False):
    """This is what the readers know beside the pod."""

    catalogue: Catalogue = BUILT_IN
    config_maps: ConfigMaps = MappingProxyType({})


_POD_ALONE = Knowledge()


def read_jvms(
    pod: Pod, knowledge: Knowledge = _POD_ALONE, budget: WorkBudget | None = None
) -> tuple[Jvm | None, ...]:
    """Returns one answer for each of `pod.containers`, and never raises.

    The answer is None for a container that is not recognisably a JVM.
    """
    budget, entries = budget or WorkBudget(), 0
    containers, inits = pod.containers, len(pod.spec.init_containers)
    jvms: list[Jvm | None] = [None] * len(containers)
    # Init containers come last, so that their scripts cannot use up what the main heap needs.
    for at in range(inits, inits + min(len(containers), _MAX_CONTAINERS)):
        at %= len(containers)
        container = containers[at]
        size = len(container.env) + len(container.command) + len(container.args)
        if entries + size > _MAX_ENTRIES:
            continue
        entries += size
        if size > _FEW_ENTRIES:
            spend(size // 5)
        jvms[at] = jvm = _read(pod, at, container, knowledge, budget)
        if jvm and container.env_from[1:] and _may_be_replaced(jvm, pod, at, knowledge, budget):
            jvms[at] = replace(
                jvm, certain=False, doubt="a later envFrom, which was not read, may set its heap"
            )
    return tuple(jvms)


def is_plainly_no_jvm(container: Container, catalogue: Catalogue, budget: WorkBudget) -> bool:
    """Says whether a container in which no JVM was found runs a program or an image that is known as none."""
    declared = {entry.name: entry for entry in container.env}
    match = catalogue.match(container, declared, budget)
    argv = container.command and container.command + container.args
    return match.is_no_jvm or command.starts_no_jvm(argv, Environment(container, declared, budget))


def handlers_may_start_jvm(container: Container, budget: WorkBudget) -> bool:
    """Says whether a probe or hook runs anything but programs that are known to be no JVMs."""
    if not (commands := container.handler_commands):
        return False
    env = Environment(container, {entry.name: entry for entry in container.env}, budget)
    # Beside a server's start, keytool is only a brief step. Here it is a second JVM like any other.
    return any("keytool" in " ".join(each) or not command.starts_no_jvm(each, env) for each in commands)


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
    labels, config_maps = pod.metadata.labels or {}, knowledge.config_maps
    if config_maps:
        try:
            container = with_variables(container, config_maps, budget)
        except Unknown:
            config_maps = {}  # What we cannot afford to read counts as unread.
    declared = {entry.name: entry for entry in container.env}
    inits = len(pod.spec.init_containers)
    if kind := spark.recognise(container, declared, labels, at - inits == len(pod.spec.containers or ()) - 1):
        essentials = spark.essentials(kind, container, declared)
    elif kind := flink.recognise(container, declared, labels):
        # Its options may name a mounted file.
        essentials = None if config_maps else flink.essentials(kind, container, declared)
    else:
        is_init = at < inits and not container.restart_policy
        position: Position = "main" if at == inits else "init" if is_init else "other"
        # A mounted file may be the only sign of a JVM, but only in the main container.
        may_mount = position == "main" and bool(config_maps and container.volume_mounts)
        if not (may_mount or command.may_be_jvm(container, declared)):
            match = knowledge.catalogue.match(container, declared, budget)
            if match.is_no_jvm or not match.entries:
                return None
        configuration = _configuration(pod, container, config_maps, budget)
        return _read_plain(container, declared, configuration, position, knowledge.catalogue, budget)
    # The pods of a job differ only in ids, so the answer is remembered, unless it refers to other variables.
    if essentials and budget.left >= _TRIAL_STEPS:
        if len(encoded := _encode(essentials)) > MEMO_KEY_SIZE:
            spend(len(encoded) // 400)
        elif b"$" not in encoded:
            jvm, cost = _engine_answers.get((kind, encoded), len(encoded))
            budget.spend(cost)
            if cost < _TRIAL_STEPS:
                return jvm
    env = Environment(container, declared, budget)
    if kind != "spark-executor":  # No file bears on an executor's heap.
        env.configuration = _configuration(pod, container, config_maps, budget)
    return _read_engine(kind, env)


def _cost(trial: WorkBudget) -> int:
    """Returns the steps that a trial took, which is all of them if its answer is of no use."""
    return _TRIAL_STEPS if trial.has_run_out else _TRIAL_STEPS - trial.left


def _read_engine(kind: Kind, env: Environment) -> Jvm:
    try:
        return (spark.read if kind.startswith("spark") else flink.read)(kind, env)
    except Unknown as unknown:
        return Jvm(kind, source=str(unknown))


def _read_essentials(key: tuple[Kind, bytes]) -> tuple[Jvm, int]:
    """Reads an engine's encoded container on a fresh budget, and returns its JVM and its cost in steps."""
    container, budget = _decode_container(key[1]), WorkBudget(_TRIAL_STEPS)
    env = Environment(container, {entry.name: entry for entry in container.env}, budget)
    return _read_engine(key[0], env), _cost(budget)


def _configuration(
    pod: Pod, container: Container, config_maps: ConfigMaps, budget: WorkBudget
) -> Configuration:
    try:
        return configuration_of(container, pod.spec.volumes, config_maps, budget)
    except Unknown:
        return Configuration(hides_variables=True)


def _read_plain(
    container: Container,
    declared: dict[str, EnvVar],
    configuration: Configuration,
    position: Position,
    catalogue: Catalogue,
    budget: WorkBudget,
) -> Jvm | None:
    """Reads a container that is neither Spark's nor Flink's.

    The replicas of a service have identical containers, so the answer is remembered with its cost.
    """
    # The readers use only these fields. Among the mounts, each pod's token has a name of its own.
    essentials = Container(
        container.name, container.image, container.command, container.args, container.env, container.env_from
    )
    if budget.left >= _TRIAL_STEPS and len(declared) + len(container.args) < _TRIAL_STEPS:
        if len(encoded := _pack((essentials, configuration, position))) > MEMO_KEY_SIZE:
            spend(len(encoded) // 1500 + len(declared) // 5)
        else:
            jvm, cost = _plain_answers.get((encoded, catalogue), len(encoded))
            budget.spend(cost)
            if cost < _TRIAL_STEPS:
                return jvm
    return _read_command(Environment(container, declared, budget), configuration, position, catalogue)


def _read_alone(key: tuple[bytes, Catalogue]) -> tuple[Jvm | None, int]:
    """Reads an encoded container on a fresh budget, and returns its JVM and the steps that it cost."""
    budget = WorkBudget(_TRIAL_STEPS)
    container, configuration, position = _unpack(key[0])
    env = Environment(container, {entry.name: entry for entry in container.env}, budget)
    return _read_command(env, configuration, position, key[1]), _cost(budget)


def _read_command(
    env: Environment, configuration: Configuration, position: Position, catalogue: Catalogue
) -> Jvm | None:
    env.configuration, env.position = configuration, position
    env.match = catalogue.match(env.container, env.declared, env.budget)
    return command.read(env)


_encode = msgspec.json.Encoder().encode
_pack = msgspec.msgpack.Encoder().encode  # It escapes nothing, so no text is costlier than another.
_unpack = msgspec.msgpack.Decoder(tuple[Container, Configuration, Position]).decode
_decode_container = msgspec.json.Decoder(Container).decode
_engine_answers = Memo(_read_essentials)
_plain_answers = Memo(_read_alone)
