"""Reduces a pod to all that shaping may know of it, once its rules are found.

That input leaves out what differs between pods to no effect: names, label values, the environment, other
programs' annotations, and CPU where no rule sizes it and nothing holds the pod against a quota or a node.
Shaping sees nothing else, so equal inputs get equal decisions, and a decision can be remembered.
"""

from collections.abc import Mapping, Sequence, Sized
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from webhook.budget import pay_for_json, spend
from webhook.engines import engine_of_pod
from webhook.engines.java import handlers_may_start_jvm, is_plainly_no_jvm
from webhook.engines.read import Knowledge, find_heap_site, read_jvms
from webhook.engines.workload import bare_workload
from webhook.formats import batch, contract
from webhook.formats.history import OwnerSize
from webhook.formats.memory import MemoryRecords, SizingRecord, read_records
from webhook.formats.tiers import lacking
from webhook.jvm import Jvm
from webhook.jvm.caps import CapSite, cap_site
from webhook.jvm.model import Unknown, WorkBudget
from webhook.jvm.override import Override
from webhook.jvm.processors import ProcessorCount, count_of
from webhook.jvm.rewrite import HeapSite
from webhook.kube.autoscaler import autoscaler_of
from webhook.kube.facts import Facts
from webhook.kube.limitrange import CpuRange, MemoryRange
from webhook.kube.names import annotations_size, quoted
from webhook.kube.pod import Container, Json, Pod, PodSpec, Resources, Toleration
from webhook.kube.quantity import LARGEST, MIB, ceil_mib, format_bytes
from webhook.kube.quota import Quota
from webhook.kube.resources import Amounts, PodRequests, Stage, init_stage, total_requests, with_amounts
from webhook.kube.volumes import memory_volumes, mounted_memory
from webhook.policy import Policy
from webhook.policy.bounds import bounds_of
from webhook.policy.matching import Candidate
from webhook.shaping.batch.job import BatchJob
from webhook.shaping.message import MessageNeeds, message_needs
from webhook.shaping.observed import asked_limit, observed_jvms
from webhook.shaping.room import ANY_ROOM, Room
from webhook.shaping.workload import enforcing_rules, workload_under
from webhook.sizing.first_limit import OtherUses
from webhook.sizing.history import Histories, History

_STEPS_A_CONTAINER = 55
_STEPS_AN_IMAGE = 30  # to look it up in the catalogue
_MOST_SITES = 8

_BLANK_CPU: dict[str, str | float] = {"cpu": "0"}  # This replaces CPU that has no bearing on the decision.
_READ_ANNOTATIONS = contract.INPUTS | contract.RECORDS | batch.ANNOTATIONS
_MOST_UNREAD_BYTES = 16 * 1024  # A pod with more keeps all of its annotations, so that their size is exact.


class ContainerInput(Struct, frozen=True, gc=False, array_like=True):
    """All that shaping may know of one container."""

    name: str
    stage: Stage
    resources: Resources | None
    jvm: Jvm | None
    history: History | None = None
    heap_site: HeapSite | Override | None = None  # looked for only where a heap may have to be rewritten
    is_no_jvm: bool = False  # It plainly runs something else; looked at only if a rule assumes a heap.
    uses: OtherUses = OtherUses()  # looked at only where it may be given its first limit
    reads_request: bool = False  # A variable holds its memory request, and its JVM's sizes may follow that.
    cap_site: CapSite | None = None  # looked for only where a cap may have to be rewritten
    message: MessageNeeds | None = None  # looked at only under a policy with `growHeap`
    has_env: bool = True  # looked at only with any of these sites
    processors: ProcessorCount | None = None  # This and the next are looked at only under a rule with `cpu`.
    reads_cpu: bool = False  # A variable holds its CPU request.

    @property
    def title(self) -> str:
        """How a note refers to the container."""
        return f"container {quoted(self.name, 63)}"


class PodInput(Struct, frozen=True, gc=False, array_like=True):
    """All that shaping may know of a pod. Every pod gets one, so what can be derived is a property."""

    spec: PodSpec  # without its containers and volumes
    containers: list[ContainerInput]  # init containers first
    label_keys: tuple[str, ...] | None
    annotations: dict[str, str] | None  # at least those that shaping reads, or that a rule would add
    unread_bytes: int  # The annotations that are left out take no more than this.
    placeholder_label: str | None
    is_daemon: bool
    ranges: tuple[MemoryRange, ...]
    namespace_selector: dict[str, str]
    runtime_selector: dict[str, str] | None  # None if the pod names a RuntimeClass that has not been seen
    quotas: tuple[Quota, ...]
    controller_is_live: bool
    controller_can_release: bool
    job: BatchJob | None
    has_claim: bool
    has_host_port: bool
    is_stored: bool  # It is not being created, but is looked at by the controller or a command.
    worker_of: str = ""  # A worker has its app's id here, but only under a policy with `nearDriver`.
    controller_can_create_groups: bool = True
    has_owner: bool = False
    autoscaler: str = ""  # the one that scales it on memory utilization
    volume_terms: tuple[list[Json], ...] = ()  # For each bound volume, a node must meet one of these terms.
    unopened: Sequence[Toleration] = ()  # A team's tiers wait for these, which the controller would not add.
    room: Room = ANY_ROOM
    cpu_ranges: tuple[CpuRange, ...] = ()  # These two are looked at only under a rule with `cpu`.
    is_scaled_on_cpu: bool = False

    def annotation(self, key: str) -> str | None:
        assert key in _READ_ANNOTATIONS, "the input may lack this annotation"
        return self.annotations.get(key) if self.annotations else None

    @property
    def is_placeholder(self) -> bool:
        """Whether YuniKorn made this pod only to hold a place for a member of a gang."""
        return "true" in (self.placeholder_label, self.annotation(contract.YUNIKORN_PLACEHOLDER))

    @property
    def is_pinned(self) -> bool:
        """Whether the pod has a `nodeName` that an earlier pass gave it."""
        return self.annotation(contract.NODE) == self.spec.node_name != ""

    def path(self, index: int) -> str:
        """Returns the JSON Pointer of the container at `index`."""
        inits = self.containers[0].stage != "app" and sum(each.stage != "app" for each in self.containers)
        return f"/spec/initContainers/{index}" if index < inits else f"/spec/containers/{index - inits}"

    def with_cpu(self, amounts: Mapping[int, Amounts]) -> "PodInput":
        """Returns a copy of the pod with this CPU, by the container's index."""
        containers = list(self.containers)
        for index, each in amounts.items():
            resources = with_amounts(containers[index].resources, "cpu", each)
            containers[index] = replace(containers[index], resources=resources)
        return replace(self, containers=containers)

    def requests(self, memory: int) -> PodRequests:
        """Returns what the pod would take from a node with this memory request."""
        return total_requests(self.spec, ((each.stage, each.resources) for each in self.containers), memory)


def input_of(
    pod: Pod, name: str, facts: Facts, policy: Policy, candidates: Sequence[Candidate], job: BatchJob | None
) -> PodInput:
    metadata, spec, labels = pod.metadata, pod.spec, pod.metadata.labels
    containers: list[ContainerInput] = []
    namespace, knowledge = facts.namespace(name), knowledge_of(name, policy, facts)
    earlier = metadata.annotations.get(contract.MEMORY) if metadata.annotations else None
    observed, workload = facts.observed(name) if facts.objects else None, None
    has_past = name in facts.oom_history or (policy.measures and facts.measured(name))
    if has_past or observed or facts.fallbacks or facts.suspects:  # Naming the workload takes time.
        workload = workload_under(enforcing_rules(policy, candidates), metadata)
    records, budget = observed and workload and observed.records(workload), WorkBudget()
    jvms = observed_jvms(pod, records, knowledge, budget) if records else read_jvms(pod, knowledge, budget)
    if namespace.quotas or namespace.ranges:
        spend(len(namespace.ranges) + sum(each.size for each in namespace.quotas))
    sizes_cpu = policy.sizes_cpu and any(policy.rules[each.position].cpu for each in candidates)
    has_cpu = sizes_cpu or contract.CPU in (metadata.annotations or ())
    resources_of = _all_resources if job or namespace.quotas or facts.nodes or has_cpu else _resources_but_cpu
    for each in spec.init_containers:
        containers.append(
            ContainerInput(each.name, init_stage(each), resources_of(each), jvms[len(containers)])
        )
    for each in spec.containers or ():
        containers.append(ContainerInput(each.name, "app", resources_of(each), jvms[len(containers)]))
    has_history = False
    if has_past:
        histories = Histories(
            facts, name, workload or bare_workload(metadata), is_measured=bool(workload and policy.measures)
        )
        if has_history := bool(histories):
            containers = [replace(each, history=histories.of(each.name)) for each in containers]
    if has_history or earlier:
        _find_sites(pod, containers, read_records(earlier), knowledge, budget)
    if policy.grows_heaps:
        _find_message_needs(pod, containers, is_suspect=(name, workload) in facts.suspects)
    if policy.assumes_heap and None in jvms:
        containers = [
            replace(each, is_no_jvm=not each.jvm and is_plainly_no_jvm(whole, policy.catalogue, budget))
            for each, whole in zip(containers, pod.containers, strict=True)
        ]
    takes_hints = policy.assumes_heap or contract.HEAP in (metadata.annotations or ())
    _find_other_uses(pod, containers, budget, takes_hints=takes_hints, is_second_pass=bool(earlier))
    if has_cpu:
        _find_cpu_uses(pod, containers)
    has_claim = has_host_port = False
    if policy.most_nodes or (metadata.annotations and contract.NODE in metadata.annotations):
        has_host_port = any(
            port.host_port or spec.host_network for each in pod.containers for port in each.ports
        )
    for volume in spec.volumes:
        if volume.persistent_volume_claim or volume.ephemeral:
            has_claim = True
    is_daemon = "DaemonSet" in [owner.kind for owner in metadata.owner_references]
    annotations, unread_bytes = _annotations_to_read(metadata.annotations, policy)
    return PodInput(
        replace(spec, containers=None, init_containers=(), volumes=()),
        containers,
        None if labels is None else tuple(labels),
        annotations,
        unread_bytes,
        labels.get(contract.YUNIKORN_PLACEHOLDER) if labels else None,
        is_daemon,
        namespace.ranges,
        namespace.node_selector,
        facts.runtime_classes.get(spec.runtime_class_name) if spec.runtime_class_name else {},
        namespace.quotas,
        facts.controller_is_live,
        facts.controller_can_release,
        job,
        has_claim,
        has_host_port,
        bool(metadata.uid),
        _app_of_worker(labels) if policy.keeps_near_driver and labels else "",
        facts.controller_can_create_groups,
        bool(metadata.owner_references),
        autoscaler_of(metadata, namespace.scaled_on_memory) if namespace.scaled_on_memory else "",
        facts.volume_terms(name, spec.volumes) if has_claim else (),
        policy.team_waits
        and lacking(policy.team_waits, bounds_of(policy.central).opened_in(name, namespace.labels)),
        _fallen_back(facts.fallbacks.get((name, workload))) if workload and facts.fallbacks else ANY_ROOM,
        namespace.cpu_ranges if has_cpu else (),
        sizes_cpu and bool(autoscaler_of(metadata, namespace.scaled_on_cpu)),
    )


def _fallen_back(request: int | None) -> Room:
    if request is None:
        return ANY_ROOM
    cause = f"a larger pod found no node, and {format_bytes(request)} was last scheduled"
    return Room(
        request, cause=cause * (request < LARGEST), cpu=0, cpu_cause="want of a node for a larger pod"
    )


def _find_cpu_uses(pod: Pod, containers: list[ContainerInput]) -> None:
    """Notes what goes by each container's CPU request."""
    spend(sum(len(each.env) + len(each.command) + len(each.args) for each in pod.containers))
    read = _requests_read(pod, "cpu")
    for index, (each, whole) in enumerate(zip(containers, pod.containers, strict=True)):
        count = count_of(whole, each.jvm) if each.jvm else None
        containers[index] = replace(
            each, processors=count, reads_cpu=each.name in read, has_env=bool(whole.env)
        )


def _find_other_uses(
    pod: Pod, containers: list[ContainerInput], budget: WorkBudget, *, takes_hints: bool, is_second_pass: bool
) -> None:
    """Notes what takes memory beside each JVM, and whether that reads its request."""
    volumes, requests_read = None, None
    for index, each in enumerate(containers):
        if not (each.jvm or takes_hints):
            continue
        whole = pod.containers[index]
        if is_second_pass or not _has_limit(whole):
            volumes = memory_volumes(pod.spec.volumes) if volumes is None else volumes
            uses = OtherUses(mounted_memory(whole, volumes), handlers_may_start_jvm(whole, budget))
            containers[index] = each = replace(each, uses=uses)
        if not (each.jvm and (each.jvm.heap or each.jvm.share)) or each.jvm.reads_memory:
            requests_read = _requests_read(pod, "memory") if requests_read is None else requests_read
            if each.name in requests_read:
                containers[index] = replace(each, reads_request=True)


def _has_limit(container: Container) -> bool:
    limits = container.resources and container.resources.limits
    return bool(limits and limits.get("memory") not in (None, "0", 0))


def _requests_read(pod: Pod, resource: str) -> set[str]:
    """Returns the containers whose request the downward API puts in a variable."""
    return {
        field.container_name or container.name
        for container in pod.containers
        for entry in container.env
        if entry.value_from and (field := entry.value_from.resource_field_ref)
        if field.resource == f"requests.{resource}"
    }


def _app_of_worker(labels: dict[str, str]) -> str:
    engine = engine_of_pod(labels)
    return engine.app_of(labels, "")[:64] if engine.role_of(labels) == engine.worker_role else ""


def _all_resources(container: Container) -> Resources | None:
    return container.resources


def _resources_but_cpu(container: Container) -> Resources | None:
    if (resources := container.resources) is None:
        return None
    requests, limits = resources.requests, resources.limits
    return Resources(requests and requests | _BLANK_CPU, limits and limits | _BLANK_CPU)


def _annotations_to_read(
    annotations: dict[str, str] | None, policy: Policy
) -> tuple[dict[str, str] | None, int]:
    """Returns the annotations that may bear on the decision, and a bound on the bytes of the others."""
    if not annotations or annotations_size(annotations) > _MOST_UNREAD_BYTES:
        return annotations, 0
    added = policy.added_annotations
    kept = {key: value for key, value in annotations.items() if key in _READ_ANNOTATIONS or key in added}
    return kept, _MOST_UNREAD_BYTES


def knowledge_of(namespace: str, policy: Policy, facts: Facts) -> Knowledge:
    return Knowledge(policy.catalogue, facts.config_maps(namespace))


def _find_sites(
    pod: Pod,
    containers: list[ContainerInput],
    earlier: MemoryRecords,
    knowledge: Knowledge,
    budget: WorkBudget,
) -> None:
    """Gives a site to each container whose heap or caps may be rewritten, or have been."""
    left = _MOST_SITES
    for index, each in enumerate(containers):
        history, sized, whole = (
            each.history or History(),
            earlier.containers.get(each.name),
            pod.containers[index],
        )
        moves_heap = history.may_move_heap or bool(sized and sized.grown)
        moves_caps = history.may_move_caps or bool(sized and sized.caps)
        if not (left and each.jvm and (moves_heap or moves_caps)):
            continue
        left, jvm = left - 1, each.jvm if each.jvm.heap else _as_learned(each.jvm, pod, whole, history, sized)
        each = replace(each, jvm=jvm, has_env=bool(whole.env))
        if moves_heap:
            each = replace(each, heap_site=find_heap_site(pod, whole, jvm, knowledge, budget))
        with suppress(Unknown):
            each = replace(each, cap_site=cap_site(whole, jvm, budget)) if moves_caps else each
        containers[index] = each


def _as_learned(
    jvm: Jvm, pod: Pod, container: Container, history: History, sized: SizingRecord | None
) -> Jvm:
    """Returns a JVM of unknown heap with the one that it had when it last ran out, if its record has that."""
    limit = asked_limit(container, sized) or ceil_mib(Amounts.of(pod.spec.resources).limit)
    heap = record.own.heap * MIB if (record := history.record_at(OwnerSize(limit=limit))) else 0
    is_outdated = jvm.likely_heap > heap + MIB  # Its owner has asked for more since.
    return jvm.with_late_heap(heap, "as in an earlier pod") if heap and not is_outdated else jvm


def _find_message_needs(pod: Pod, containers: list[ContainerInput], *, is_suspect: bool) -> None:
    for index, (each, whole) in enumerate(zip(containers, pod.containers, strict=True)):
        if needs := each.jvm and message_needs(
            whole, each.jvm, has_caps=bool(each.cap_site), is_suspect=is_suspect
        ):
            containers[index] = replace(each, message=needs, has_env=bool(whole.env))


def pay_for_pod(pod: Pod) -> None:
    """Pays for the passes over a pod's containers, lists and texts."""
    metadata, spec, containers = pod.metadata, pod.spec, pod.containers
    spend(_STEPS_A_CONTAINER * len(containers))
    images = {each.image for each in containers}
    spend(sum(_STEPS_AN_IMAGE + len(image[:512].partition("@")[0]) for image in images))
    lists: list[Sized | None] = [metadata.labels, metadata.annotations, metadata.owner_references]
    lists += spec.volumes, spec.tolerations, spec.node_selector, spec.scheduling_gates, spec.resource_claims
    for each in containers:
        given = each.resources or Resources()
        lists += each.volume_mounts, each.env_from, each.ports, given.requests, given.limits
    spend(sum(map(len, filter(None, lists))) // 3)
    pay_for_json((spec.affinity, spec.topology_spread_constraints), 32)
    pay_for_json(pod, 500)
