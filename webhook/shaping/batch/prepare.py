"""Finds a pod's batch job, before the steps run."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from webhook.engines.spark import labels as spark
from webhook.formats import batch
from webhook.kube.pod import Pod
from webhook.policy import Policy
from webhook.policy.matching import Candidate
from webhook.policy.merge import merge_rules
from webhook.shaping.batch.gangs import gang_executors, placed_task_groups
from webhook.shaping.batch.job import BatchJob, job_of
from webhook.shaping.decision import Decision


def batch_job(
    pod: Pod,
    namespace: str,
    policy: Policy,
    candidates: Sequence[Candidate],
    decide_on: Callable[[Pod], Decision],
) -> BatchJob:
    """Returns the pod's batch job. A gang is sized and placed by deciding on one of each of its members."""
    job = job_of(pod, namespace, policy.executor_caps)
    if batch.YUNIKORN_GROUPS in (pod.metadata.annotations or ()):
        job = replace(job, task_groups=placed_task_groups(pod, decide_on))
    if job.role != spark.DRIVER:
        return job
    rules = [rule for each in candidates if (rule := policy.rules[each.position]).batch]
    terms = merge_rules([rule for rule in rules if rule.mode == "enforce"] or rules).batch
    if not (terms and terms.scheduler):
        return job
    return replace(job, executors=gang_executors(pod, terms.gang, decide_on))
