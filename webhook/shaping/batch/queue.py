"""Applies the caps on a Spark app's executors, and puts a pod in its queue.

No surplus executor is ever denied, because Spark 4.2 and later count that as a failure and abort the job.
"""

from msgspec.structs import replace

from webhook.documents.values import expand_queue
from webhook.engines.spark import labels as spark
from webhook.engines.spark import submit
from webhook.formats import batch, contract
from webhook.kube.pod import Named
from webhook.notes import Reason
from webhook.policy.merge import MergedRules
from webhook.shaping import patch
from webhook.shaping.batch.job import BatchJob
from webhook.shaping.batch.schedulers import SCHEDULERS, BatchPod
from webhook.shaping.decision import Draft
from webhook.shaping.input import PodInput

_MAX_PENDING = "spark.kubernetes.allocation.maxPendingPods"
_MAX_PENDING_PER_PROFILE = f"{_MAX_PENDING}PerRp"


def queue_pod(pod: PodInput, rules: MergedRules, draft: Draft) -> None:
    """Applies the caps, and hands the pod to the rule's scheduler and queue."""
    _drop_gate_beside_node_name(pod, draft)
    terms, job = rules.batch, pod.job
    if terms is None or job is None or pod.is_placeholder or pod.is_daemon:
        return
    if job.role == spark.EXECUTOR and not job.executor_number:
        _warn_of_uncounted(rules, draft)
    if terms.max_executors:
        _hold_executor(pod, job, terms.max_executors, rules.rule_of("batch", "max_executors"), draft)
    if terms.max_pending_executors:
        rule = rules.rule_of("batch", "max_pending_executors")
        _limit_pending(pod, job, terms.max_pending_executors, rule, draft)

    scheduler_rule = rules.rule_of("batch", "scheduler")
    rule = rules.rule_of("batch", "queue") or scheduler_rule
    queued, queue = BatchPod(pod, job, rule, draft, scheduler_rule), None
    if terms.queue:
        try:
            queue = batch.queue_name(expand_queue(terms.queue, job.namespace), terms.scheduler)
        except ValueError as error:
            draft.warn(Reason.BAD_QUEUE, f"the queue is not set: {error}", rule)
    if not terms.scheduler:
        if queue:
            queued.annotate(contract.QUEUE, queue)
    elif pod.spec.node_name:
        text = f"not handed to {terms.scheduler}: a pod with a nodeName is never scheduled"
        draft.warn(Reason.CONFLICT, text, scheduler_rule)
    elif SCHEDULERS[terms.scheduler].enqueue(queued, queue):
        draft.scheduler = terms.scheduler


def _drop_gate_beside_node_name(pod: PodInput, draft: Draft) -> None:
    """Takes our gate off a pod that a later webhook has given a nodeName. The API server refuses the two."""
    gates, ours = pod.spec.scheduling_gates, Named(contract.GATE)
    if gates and pod.spec.node_name and ours in gates:
        text = "podshaper's scheduling gate is removed: the pod has since been given a nodeName"
        ops = [patch.remove(f"/spec/schedulingGates/{gates.index(ours)}")]
        draft.change(Reason.TAKEN_BACK, text, "", ops)
        draft.spec = replace(draft.spec, scheduling_gates=tuple(each for each in gates if each != ours))


def _warn_of_uncounted(rules: MergedRules, draft: Draft) -> None:
    """Warns that neither cap reaches an executor which its driver did not create itself."""
    for key, field in (("maxExecutors", "max_executors"), ("maxPendingExecutors", "max_pending_executors")):
        if rule := rules.rule_of("batch", field):
            why = "the executor has no number, as under Spark's statefulset and deployment allocators"
            draft.warn(Reason.NOT_HELD, f"{key} does not apply: {why}", rule)


def _hold_executor(pod: PodInput, job: BatchJob, cap: int, rule: str, draft: Draft) -> None:
    """Gates an executor whose number is over the cap. The controller counts, and takes the gate off."""
    gates = draft.spec.scheduling_gates
    if not job.executor_number:
        return
    draft.max_executors = cap
    if job.executor_number <= cap:
        draft.keep(Reason.GATE, f"not held: its spark-exec-id is within maxExecutors of {cap}", rule)
    elif Named(contract.GATE) in (gates or ()):
        draft.keep(Reason.GATE, f"held until its app has fewer than {cap} executors", rule)
    elif pod.spec.node_name:
        draft.warn(Reason.NOT_HELD, "not held for maxExecutors: a pod with a nodeName cannot be gated", rule)
    elif not pod.controller_is_live:
        text = "not held for maxExecutors: no controller is running to release it"
        draft.warn(Reason.NO_CONTROLLER, text, rule)
    elif not pod.controller_can_release:
        text = "not held for maxExecutors: the controller may not patch pods, and so could not release it"
        draft.warn(Reason.NO_CONTROLLER, text, rule)
    else:
        ops = patch.append("/spec/schedulingGates", gates, [{"name": contract.GATE}])
        text = f"held by a scheduling gate until its app has fewer than {cap} executors"
        draft.change(Reason.GATE, text, rule, ops)
        draft.spec = replace(draft.spec, scheduling_gates=(*(gates or ()), Named(contract.GATE)))


def _limit_pending(pod: PodInput, job: BatchJob, most: int, rule: str, draft: Draft) -> None:
    """Tells a driver to keep at most this many executors pending, unless it already keeps fewer."""
    if job.role != spark.DRIVER:
        return
    if _is_within(own := _conf(job, _MAX_PENDING), most):
        draft.keep(Reason.SPARK_CONF, f"the driver already has {_MAX_PENDING}={own}", rule)
        return
    # A driver dies at its start if the limit for one profile, which its file may set, is above the total.
    if _conf_site(pod, job) and not _is_within(_conf(job, _MAX_PENDING_PER_PROFILE), most):
        set_conf(pod, job, _MAX_PENDING_PER_PROFILE, str(most), rule, draft)
    set_conf(pod, job, _MAX_PENDING, str(most), rule, draft)


def _is_within(value: str | None, most: int) -> bool:
    return bool(value and value.isascii() and value.isdigit() and len(value) < 10 and int(value) <= most)


def set_conf(pod: PodInput, job: BatchJob, key: str, value: str, rule: str, draft: Draft) -> None:
    """Gives a driver a `--conf` that beats its properties file and any other `--conf`."""
    if _conf(job, key) == value:
        return
    if at := _conf_site(pod, job):
        ops = [patch.add(at, f"{key}={value}"), patch.add(at, "--conf")]
        draft.change(Reason.SPARK_CONF, f"the driver gets --conf {key}={value}", rule, ops)
    else:
        text = f"{key} is not set: the driver's arguments have no --properties-file"
        draft.warn(Reason.SPARK_CONF, text, rule)


def _conf_site(pod: PodInput, job: BatchJob) -> str | None:
    """Returns the JSON Pointer at which a new `--conf` comes after all others, if the driver has one."""
    for index, args in enumerate(job.driver_args):
        options = submit.options(args)
        if args[:1] and args[0].startswith("driver") and "--properties-file" in options:
            last = max((at + 2 for at, each in enumerate(options) if each == "--conf"), default=0)
            return f"{pod.path(index)}/args/{min(len(args), max(last, options.index('--properties-file')))}"
    return None


def _conf(job: BatchJob, key: str) -> str | None:
    """Returns the value that a driver's `--conf` gives a key."""
    values = (submit.settings(args).get(key) for args in reversed(job.driver_args))
    return next((each for each in values if each is not None), None)
