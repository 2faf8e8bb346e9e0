"""Reserves room for a Spark driver together with its first executors.

A driver pod does not say what executors it will ask for, so the rule or its annotations must.
"""

from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from webhook.documents.values import EXECUTORS, parse_cpu, parse_positive_size, parse_size
from webhook.engines.spark import labels as spark
from webhook.formats import batch, contract
from webhook.formats.placement import read_record
from webhook.kube.names import quoted
from webhook.kube.pod import Container, EnvVar, Metadata, Owner, Pod, PodSpec, Resources
from webhook.kube.quantity import MIB, ceil_mib, format_cores
from webhook.kube.resources import pod_requests
from webhook.notes import Reason
from webhook.policy.merge import MergedRules
from webhook.policy.scheduling import malformed
from webhook.policy.schema import Gang
from webhook.shaping.batch import taskgroups
from webhook.shaping.batch.job import GangMembers
from webhook.shaping.batch.queue import set_conf
from webhook.shaping.batch.schedulers import SCHEDULERS, BatchPod
from webhook.shaping.decision import Decision, Draft
from webhook.shaping.input import PodInput

_ANNOTATIONS: dict[str, tuple[str, Callable[[str], int]]] = {
    contract.GANG_EXECUTORS: ("executors", EXECUTORS.parse),
    contract.GANG_MEMORY: ("executor_memory", parse_positive_size),
    contract.GANG_OVERHEAD: ("executor_overhead", parse_size),
    contract.GANG_CPU: ("executor_cpu", parse_cpu),
}
_HEAP, _CPU, _LEAST_OVERHEAD = 1 << 30, 1000, 384  # Spark's own defaults
_EXECUTOR = "spark-kubernetes-executor"
_PYTHON_OR_R = ("org.apache.spark.deploy.PythonRunner", "org.apache.spark.deploy.RRunner")
_NOT_FOR_A_GROUP = (
    batch.YUNIKORN_GROUP,
    batch.YUNIKORN_GROUPS,
    contract.PLACEMENT,
    contract.TIERS,
    contract.NODE,
)


def gang_executors(
    driver: Pod, gang: Gang | None, decide: Callable[[Pod], Decision]
) -> GangMembers | str | None:
    """Returns a gang's executors with the size and placement that `decide` gives one of them.

    It returns the cause where they cannot be worked out, and None if the driver has no gang.
    """
    annotations = driver.metadata.annotations or {}
    for key, (field, parse) in _ANNOTATIONS.items():
        if key in annotations:
            try:
                gang = replace(gang or Gang(), **{field: parse(annotations[key])})
            except ValueError as error:
                return f"annotation {key}: {error}"
    if gang is None:
        return None
    if gang.executors is None:
        return f"neither the rule nor the annotation {contract.GANG_EXECUTORS} says how many executors it has"
    executor, memory, cpu = _first_executor(driver, gang)
    decision = decide(executor)
    if decision.denial:
        return f"its executors would be denied: {decision.denial}"
    count = min(gang.executors, decision.max_executors or gang.executors)
    return _members(count, memory + decision.added_bytes, cpu + decision.added_cpu, executor, decision)


def placed_task_groups(pod: Pod, decide: Callable[[Pod], Decision]) -> dict[str, GangMembers]:
    """Returns the task groups that an operator gave a pod, with the placement and CPU that `decide` gives.

    Only the pod's own group and a driver's executors can be judged. If nothing is added, there are none.
    """
    annotations, labels = pod.metadata.annotations or {}, pod.metadata.labels or {}
    own = annotations.get(batch.YUNIKORN_GROUP, "")
    if own.startswith(batch.OUR_GROUPS) or malformed(pod.spec.affinity, pod.spec.topology_spread_constraints):
        return {}
    groups = taskgroups.read_task_groups(annotations[batch.YUNIKORN_GROUPS])
    kept = {key: value for key, value in annotations.items() if key not in _NOT_FOR_A_GROUP}
    itself = replace(pod, metadata=replace(pod.metadata, annotations=kept))
    members = [(group, itself) for group in groups if group.name == own][:1]
    others = [group for group in groups if group.name != own]
    executors = others if len(others) == 1 else [each for each in others if spark.EXECUTOR in each.name]
    if spark.role(labels) == spark.DRIVER and executors:
        group, (executor, _, _) = executors[0], _first_executor(pod, Gang())
        main = Container(_EXECUTOR, executor.containers[0].image, resources=Resources(group.min_resource))
        metadata = replace(executor.metadata, labels=(executor.metadata.labels or {}) | (group.labels or {}))
        spec = replace(executor.spec, containers=(main,), scheduler_name=pod.spec.scheduler_name)
        members.append((group, Pod(metadata, spec)))

    placed, is_changed = {}, False
    for group, member in members:
        spec = given = group.placing(member.spec)
        if member is itself:  # As on the pod, the owner's constraints win, and ours are judged again.
            record = read_record(annotations.get(contract.PLACEMENT))
            is_changed |= record.without(given) != given
            spec = _beside(record.without(given), record.without(pod.spec))
        trial = replace(member, spec=spec)
        decision = decide(trial)
        cpu = decision.added_cpu and pod_requests(trial).cpu + decision.added_cpu
        placed[group.name] = after = _members(1, 0, cpu, trial, decision)
        is_changed |= bool(cpu) or taskgroups.placement_of(after.spec) != taskgroups.placement_of(spec)
    return placed if is_changed else {}


def _beside(group: PodSpec, own: PodSpec) -> PodSpec:
    """Returns a group's placement with those constraints of its pod that it lacks."""
    if len(msgspec.json.encode((own.node_selector, own.affinity))) > taskgroups.LONGEST:
        return group
    selector = (own.node_selector or {}) | (group.node_selector or {})
    return replace(group, node_selector=selector or None, affinity=group.affinity or own.affinity)


def _members(count: int, memory: int, cpu: int, pod: Pod, decision: Decision) -> GangMembers:
    labels = (pod.metadata.labels or {}) | decision.labels
    return GangMembers(count, memory, cpu, decision.spec or pod.spec, labels)


def _first_executor(driver: Pod, gang: Gang) -> tuple[Pod, int, int]:
    """Returns the first executor as Spark will create it, with its memory and CPU."""
    main = (driver.spec.containers or (Container(),))[-1]
    heap, cpu = ceil_mib(gang.executor_memory or _HEAP), gang.executor_cpu or _CPU
    overhead = max(heap * (4 if any(arg in _PYTHON_OR_R for arg in main.args) else 1) // 10, _LEAST_OVERHEAD)
    size = heap + (overhead if gang.executor_overhead is None else ceil_mib(gang.executor_overhead))
    container = Container(
        name=_EXECUTOR,
        image=main.image,
        args=("executor",),
        env=(EnvVar("SPARK_EXECUTOR_MEMORY", f"{heap}m"),),
        resources=Resources({"memory": f"{size}Mi", "cpu": f"{cpu}m"}, {"memory": f"{size}Mi"}),
    )
    own = {spark.ROLE: spark.EXECUTOR, spark.EXECUTOR_ID: "1", spark.PROFILE: "0"}
    workload = (driver.metadata.annotations or {}).get(contract.WORKLOAD)
    metadata = Metadata(
        namespace=driver.metadata.namespace,
        labels=(driver.metadata.labels or {}) | own,
        annotations={} if workload is None else {contract.WORKLOAD: workload},
        owner_references=(Owner("Pod", driver.metadata.name),),
    )
    spec = PodSpec((container,), service_account_name=driver.spec.service_account_name)
    return Pod(metadata, spec), size * MIB, cpu


def reserve_gang(pod: PodInput, rules: MergedRules, draft: Draft) -> None:
    """Has a driver reserve its gang, and an executor join it. The pod has been sized and placed by now."""
    _mend_reservation(pod, draft)
    job = pod.job
    if job and job.task_groups and not pod.is_placeholder:
        taskgroups.place_task_groups(pod, job.task_groups, rules.rule_of("placement"), draft)
    if not (job and rules.batch and draft.scheduler):
        return
    scheduler = SCHEDULERS[draft.scheduler]
    rule = rules.rule_of("batch", "gang") or rules.rule_of("batch", "scheduler")
    member = BatchPod(pod, job, rule, draft)
    is_member = rules.batch.gang is not None or pod.annotation(contract.GANG_MEMBER) == "true"
    if scheduler.why_no_gangs:
        if job.executors:
            draft.warn(Reason.NO_GANG, f"no gang: {scheduler.why_no_gangs}", rule)
    elif job.role == spark.EXECUTOR and is_member:
        scheduler.join(member)
    elif isinstance(job.executors, str):
        draft.warn(Reason.NO_GANG, f"no gang is reserved: {job.executors}", rule)
    elif job.executors:
        if job.executors.count and job.executors.spec.scheduler_name != draft.scheduler:
            text = f"no gang is reserved: no rule hands the executors to {draft.scheduler}; match both roles"
            draft.warn(Reason.NO_GANG, text, rule)
        else:
            own = pod.requests(draft.request_bytes)
            driver = GangMembers(1, own.memory, own.cpu, draft.spec, job.labels | draft.labels)
            scheduler.reserve(member, (driver, job.executors))
        # Only the driver's annotations say that there is a gang, so it tells its executors.
        if not is_member:
            key = f"spark.kubernetes.executor.annotation.{contract.GANG_MEMBER}"
            set_conf(pod, job, key, "true", rule, draft)


def _mend_reservation(pod: PodInput, draft: Draft) -> None:
    """Keeps up the reservation of a pod that has a gang, from the Spark operator or our first pass."""
    group = pod.annotation(batch.YUNIKORN_GROUP) or pod.annotation(batch.VOLCANO_GROUP)
    if not group or pod.is_placeholder:
        return
    is_ours = group.startswith(batch.OUR_GROUPS)
    if not (is_ours or draft.added_bytes > 0 or draft.added_cpu > 0):
        return
    if not taskgroups.raise_task_group(pod, pod.requests(draft.request_bytes), draft) and not is_ours:
        growth = f"{draft.added_bytes >> 20}Mi" if draft.added_bytes > 0 else format_cores(draft.added_cpu)
        grew = f"the pod grew by {growth}"
        draft.warn(Reason.GANG_MISMATCH, f"{grew}, which the reservation of its gang {quoted(group)} lacks")
