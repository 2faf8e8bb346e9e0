"""Hands a pod to Volcano, YuniKorn or Kueue. Each implements `Scheduler`."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from webhook.engines.flink import ENGINE as FLINK
from webhook.engines.flink import labels as flink
from webhook.engines.spark import labels as spark
from webhook.formats import batch, contract
from webhook.kube.names import label_value, quoted
from webhook.notes import Reason
from webhook.shaping import patch
from webhook.shaping.batch.job import YUNIKORN_APP_LABELS, BatchJob, GangMembers, quantities
from webhook.shaping.batch.taskgroups import LONGEST, define_task_groups
from webhook.shaping.decision import Draft
from webhook.shaping.input import PodInput


@dataclass(frozen=True)
class BatchPod:
    """A pod as a scheduler's code is given it, with the few things that the code may do to it."""

    input: PodInput
    job: BatchJob
    rule: str  # the one that gave the queue or the gang
    draft: Draft
    scheduler_rule: str = ""

    def schedule_by(self, name: str) -> bool:
        """Sets `schedulerName`. It returns False if the pod has chosen another scheduler."""
        own, draft = self.input.spec.scheduler_name, self.draft
        if own in ("", "default-scheduler"):
            ops = [patch.add("/spec/schedulerName", name)]
            draft.change(Reason.SCHEDULER, f"schedulerName set: {name}", self.scheduler_rule, ops)
            draft.spec = replace(draft.spec, scheduler_name=name)
        elif own != name:
            text = f"not handed to {name}: the pod has its own schedulerName {quoted(own)}"
            draft.warn(Reason.CONFLICT, text, self.scheduler_rule)
        return draft.spec.scheduler_name == name

    def label(self, key: str, value: str, own: str | None = None) -> None:
        """Adds a label that the pod lacks. `own` is its value under another key that the scheduler reads."""
        if self._is_free(key, value, self.job.labels.get(key, own)):
            self.draft.labels[key] = value
            self.draft.change(Reason.QUEUE, f"label added: {key}={value}", self.rule, [])

    def annotate(self, key: str, value: str) -> None:
        """Adds an annotation that the pod lacks."""
        if self._is_free(key, value, self.input.annotation(key)):
            self.draft.annotations[key] = value
            self.draft.change(Reason.QUEUE, f"annotation added: {key}={value}", self.rule, [])

    def _is_free(self, key: str, value: str, own: str | None) -> bool:
        if own is not None and own != value:
            text = f"{key}={value} is not set: the pod has its own {quoted(own)}"
            self.draft.warn(Reason.CONFLICT, text, self.rule)
        return own is None


class Scheduler(ABC):
    """What podshaper needs to know of a batch scheduler."""

    why_no_gangs = ""  # If this is set, `reserve` and `join` are never called.

    @abstractmethod
    def enqueue(self, pod: BatchPod, queue: str | None) -> bool:
        """Hands a pod to the scheduler, and to any queue that is given, and says whether it could."""

    def reserve(self, driver: BatchPod, members: Sequence[GangMembers]) -> None:
        """Has the scheduler reserve room for a gang, whose members are the driver and then its executors."""
        raise NotImplementedError

    def join(self, executor: BatchPod) -> None:
        """Makes an executor a member of its driver's gang."""
        raise NotImplementedError


class Kueue(Scheduler):
    """Kueue needs only a label. Its own webhook, which runs after ours, sees that and gates the pod."""

    why_no_gangs = "Kueue would wait for executors that only the driver can create"

    def enqueue(self, pod: BatchPod, queue: str | None) -> bool:
        if queue:
            pod.label(batch.KUEUE_QUEUE, queue)
        # Kueue takes a queued driver's executors to be paid for, unless they are marked in this way.
        if queue and pod.job.role == spark.EXECUTOR and pod.job.has_driver:
            pod.label(batch.KUEUE_MANAGED, "true")
            is_managed = pod.job.labels.get(batch.KUEUE_MANAGED, "true") == "true"
            if is_managed and pod.input.annotation(batch.KUEUE_PARENT) is None:
                pod.annotate(batch.KUEUE_PARENT, "spark-driver")
        return True


class Volcano(Scheduler):
    """Under Volcano a gang is a PodGroup. The webhook only names it, and the controller creates it."""

    def enqueue(self, pod: BatchPod, queue: str | None) -> bool:
        is_handed_over = pod.schedule_by("volcano")
        if is_handed_over and queue:
            pod.annotate(batch.VOLCANO_QUEUE, queue)
        return is_handed_over

    def reserve(self, driver: BatchPod, members: Sequence[GangMembers]) -> None:
        """Executors count in minResources but not in minMember, because only the driver can create them."""
        if not self._name_group(driver):
            return
        memory = sum(each.count * each.memory for each in members)
        total = quantities(memory, sum(each.count * each.cpu for each in members))
        text = msgspec.json.encode(batch.Reservation(1, total)).decode()
        if text != driver.input.annotation(contract.RESERVATION):
            driver.draft.annotations[contract.RESERVATION] = text
            amounts = " and ".join(f"{name} {amount}" for name, amount in total.items())
            driver.draft.change(Reason.GANG, f"its PodGroup reserves {amounts}", driver.rule, [])

    def join(self, executor: BatchPod) -> None:
        if executor.job.has_driver:  # In client mode there is no driver pod to own a group.
            self._name_group(executor)

    def _name_group(self, pod: BatchPod) -> bool:
        """Names our PodGroup on a pod, and says whether the pod is now in it."""
        app = pod.job.labels.get(spark.APP)
        if not app:
            return False
        name = batch.OUR_GROUPS + hashlib.sha256(app.encode()).hexdigest()[:20]
        own = pod.input.annotation(batch.VOLCANO_GROUP)
        if own is not None:
            if own != name:
                pod.draft.keep(Reason.GANG, "the pod already belongs to a PodGroup", pod.rule)
            return own == name
        if not (pod.input.controller_is_live and pod.input.controller_can_create_groups):
            # A pod that names a PodGroup which nobody creates is never scheduled.
            is_live = pod.input.controller_is_live
            why = "the controller may not create it" if is_live else "no controller is running to create it"
            pod.draft.warn(Reason.NO_CONTROLLER, f"no PodGroup is named: {why}", pod.rule)
            return False
        pod.annotate(batch.VOLCANO_GROUP, name)
        return True


class YuniKorn(Scheduler):
    """Under YuniKorn a gang is a list of task groups on the driver, for which it starts placeholder pods."""

    _DRIVER, _EXECUTORS = f"{batch.OUR_GROUPS}driver", f"{batch.OUR_GROUPS}executor"

    def enqueue(self, pod: BatchPod, queue: str | None) -> bool:
        if not pod.schedule_by("yunikorn"):
            return False
        labels = pod.job.labels
        if queue:
            own = pod.input.annotation(batch.YUNIKORN_QUEUE) or labels.get("queue")
            pod.label(batch.YUNIKORN_QUEUE, queue, own)
        # Spark's own label serves as an application id. Without one, each Flink pod would be its own app.
        has_id = pod.input.annotation(batch.YUNIKORN_APP) or any(key in labels for key in YUNIKORN_APP_LABELS)
        if not has_id and FLINK.has_made(labels) and flink.CLUSTER in labels:
            pod.label(batch.YUNIKORN_APP, _flink_app_id(pod.job.namespace, labels[flink.CLUSTER]))
        return True

    def reserve(self, driver: BatchPod, members: Sequence[GangMembers]) -> None:
        own, defined = map(driver.input.annotation, (batch.YUNIKORN_GROUP, batch.YUNIKORN_GROUPS))
        if own != self._DRIVER and (own, defined) != (None, None):
            driver.draft.keep(Reason.GANG, "the driver already has task groups", driver.rule)
            return
        if len(msgspec.json.encode([each.spec for each in members])) > LONGEST:
            text = "no gang is reserved: its pods' placement is too long to copy into task groups"
            driver.draft.warn(Reason.NO_GANG, text, driver.rule)
            return
        named = zip((self._DRIVER, self._EXECUTORS), members, strict=True)
        groups = define_task_groups({name: each for name, each in named if each.count})
        # Ours from an earlier pass are written anew, as a later webhook may have changed the driver.
        text = msgspec.json.encode(groups).decode()
        driver.draft.annotations |= {batch.YUNIKORN_GROUP: self._DRIVER, batch.YUNIKORN_GROUPS: text}
        if text == defined:
            return
        sizes = (f"{each['minMember']} x {each['minResource'].get('memory', '0')}" for each in groups)
        driver.draft.change(Reason.GANG, f"task groups reserve {' and '.join(sizes)}", driver.rule, [])

    def join(self, executor: BatchPod) -> None:
        if executor.input.annotation(batch.YUNIKORN_GROUP) is None:
            executor.annotate(batch.YUNIKORN_GROUP, self._EXECUTORS)


SCHEDULERS: dict[str, Scheduler] = {"volcano": Volcano(), "yunikorn": YuniKorn(), "kueue": Kueue()}


def _flink_app_id(namespace: str, cluster: str) -> str:
    """Returns an application id for a Flink cluster. YuniKorn's ids are cluster-wide, and Flink's are not."""
    try:
        return label_value(f"{namespace}-{cluster}")
    except ValueError:
        return "flink-" + hashlib.sha256(f"{namespace}/{cluster}".encode()).hexdigest()[:20]
