"""Creates the Volcano PodGroups that the webhook has named, and deletes them after their job.

Kubernetes deletes a group with its driver's pod, but that pod stays long after the driver has finished, and
until then Volcano goes on reserving room for the group.
"""

import logging
import re
from collections import Counter
from functools import partial

import msgspec
from msgspec import Struct

from webhook.cluster import ApiError, Forbidden, NotFound
from webhook.cluster.store import Change
from webhook.controller.manager import Duty, DutyContext
from webhook.controller.pods import PodRecord
from webhook.controller.writes import Priority, Send
from webhook.engines.spark import labels as spark
from webhook.formats import batch, contract
from webhook.kube import paths
from webhook.kube.live import LivePod
from webhook.kube.paths import Key
from webhook.kube.pod import Json, Owner

log = logging.getLogger(__name__)

RECHECK_SECONDS = 30  # While a pod waits for its PodGroup, we make sure this often that it still exists.
FORBIDDEN_SECONDS = 300  # The right to delete is optional. Where we lack it, we try again this often.
MOST_FINISHED = 10_000

_NAME = re.compile(f"{batch.OUR_GROUPS}[0-9a-f]{{20}}")
_LONGEST_RESERVATION = 1024


class NamedGroup(Struct, frozen=True, gc=False):
    """Names the PodGroup that an unfinished pod belongs to."""

    name: str
    is_driver: bool


class WantedGroup(NamedGroup, frozen=True):
    """The PodGroup that an unscheduled pod names. The driver owns it, and so takes it along."""

    driver: Owner
    queue: str
    priority_class: str
    min_resources: tuple[tuple[str, str], ...]

    def manifest(self) -> Json:
        owner = {"apiVersion": "v1", "kind": "Pod", "name": self.driver.name, "uid": self.driver.uid}
        spec = {
            "minResources": dict(self.min_resources),
            "queue": self.queue,
            "priorityClassName": self.priority_class,
        }
        return {
            "apiVersion": paths.POD_GROUPS.api_version,
            "kind": paths.POD_GROUPS.kind,
            "metadata": {"name": self.name, "ownerReferences": [owner | {"controller": True}]},
            "spec": {"minMember": 1} | {key: value for key, value in spec.items() if value},
        }


class PodGroupsDuty(Duty):
    """Keeps all its state under the lock of the records."""

    name = "podgroups"
    interval = 1

    def __init__(self, context: DutyContext) -> None:
        super().__init__(context)
        self._wanted: dict[Key, WantedGroup] = {}  # by the pod that waits for each
        self._checked_at: dict[Key, float] = {}  # by the group
        self._creating: set[Key] = set()
        self._drivers: Counter[Key] = Counter()  # the unfinished drivers of each group
        self._finished: dict[str, dict[str, None]] = {}  # the groups to delete, oldest first, by namespace
        self._forbidden_at: dict[str, float] = {}  # by namespace
        context.writes.declare("podgroup", paths.POD_GROUPS, Priority.URGENT)
        context.writes.declare("podgroup-delete", paths.POD_GROUPS, Priority.ROUTINE)

    def observe(self, pod: LivePod) -> None:
        """Notes the group of a driver that has finished, as no record is kept of such a pod."""
        namespace, name = pod.metadata.namespace, _group_name(pod)
        is_over = name and pod.is_finished and not _is_executor(pod)
        if is_over and self.context.facts().namespace(namespace).is_enabled:
            with self.context.records.lock:
                self._finished.setdefault(namespace, {})[name] = None
                if sum(map(len, self._finished.values())) > MOST_FINISHED:
                    fullest = max(self._finished, key=lambda each: len(self._finished[each]))
                    self._forget(Key(fullest, next(iter(self._finished[fullest]))))

    def detail_of(self, pod: LivePod) -> NamedGroup | None:
        """An executor also asks for the group, reserving nothing, in case its driver came in an outage."""
        metadata, annotations = pod.metadata, pod.metadata.annotations or {}
        if not (name := _group_name(pod)):
            return None
        is_driver = not _is_executor(pod)
        if pod.spec.node_name:
            return NamedGroup(name, is_driver) if is_driver else None
        itself = Owner("Pod", metadata.name, uid=metadata.uid)
        driver = itself if is_driver else next((each for each in pod.owners if each.kind == "Pod"), itself)
        queue, reserved = annotations.get(batch.VOLCANO_QUEUE, "")[:253], _reserved_by(annotations)
        return WantedGroup(name, is_driver, driver, queue, pod.spec.priority_class_name, reserved)

    def pod_changed(self, change: Change[PodRecord]) -> None:
        self._wanted.pop(change.key, None)
        # A held executor needs its group only once it is released.
        if change.new and not change.new.held and (wanted := change.new.detail(WantedGroup)):
            self._wanted[change.key] = wanted
            self.wake()
        for record, sign in ((change.old, -1), (change.new, 1)):
            if record and (group := record.detail(NamedGroup)) and group.is_driver:
                key = Key(change.key.namespace, group.name)
                self._drivers[key] += sign
                if not self._drivers[key]:
                    del self._drivers[key]

    def reconcile(self) -> None:
        context = self.context
        with context.records.lock:
            creations, deletions = self._creations(), self._deletions()
        context.writes.want("podgroup", creations)
        context.writes.want("podgroup-delete", deletions if context.records.are_current() else {})

    def _creations(self) -> dict[Key, Send]:
        facts = self.context.facts()
        # A driver's request reserves something, and comes last so that it replaces its executors'.
        asked = sorted(self._wanted.items(), key=lambda each: bool(each[1].min_resources))
        groups = {
            Key(pod.namespace, group.name): group
            for pod, group in asked
            if facts.namespace(pod.namespace).is_enabled and self._has_driver(pod.namespace, group)
        }
        fresh = self.context.clock.monotonic() - RECHECK_SECONDS
        self._checked_at = {key: at for key, at in self._checked_at.items() if at > fresh and key in groups}
        return {key: partial(self._create, key, groups[key]) for key in groups if key not in self._checked_at}

    def _deletions(self) -> dict[Key, Send]:
        recent = self.context.clock.monotonic() - FORBIDDEN_SECONDS
        self._forbidden_at = {namespace: at for namespace, at in self._forbidden_at.items() if at > recent}
        groups = (
            Key(namespace, name)
            for namespace, names in self._finished.items()
            if namespace not in self._forbidden_at
            for name in names
        )
        return {key: partial(self._delete, key) for key in groups if self._may_delete(key)}

    def _has_driver(self, namespace: str, group: WantedGroup) -> bool:
        """Says whether a group's driver is unfinished. The executors that one leaves behind get no group."""
        return Key(namespace, group.driver.name) in self.context.records.pods.records

    def _may_delete(self, key: Key) -> bool:
        """A job that is run again under the same app id has the same group, and that then has to stay."""
        return not (key in self._drivers or key in self._creating or key.namespace in self._forbidden_at)

    def _create(self, key: Key, group: WantedGroup) -> bool:
        is_new, lock = True, self.context.records.lock
        with lock:
            if not self._has_driver(key.namespace, group):
                return False
            self._creating.add(key)
        try:
            self.context.install.client.create(paths.POD_GROUPS.path(key.namespace), group.manifest())
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise
            is_new = False
        finally:
            with lock:
                self._creating.discard(key)
        with lock:
            self._checked_at[key] = self.context.clock.monotonic()
        return is_new

    def _delete(self, key: Key) -> bool:
        was_there, lock = True, self.context.records.lock
        with lock:
            if not self._may_delete(key):
                return False
        try:
            self.context.install.client.delete(paths.POD_GROUPS.path(*key))
        except Forbidden as error:  # This is no failed write, as an install need not grant the right.
            with lock:
                self._forbidden_at[key.namespace] = self.context.clock.monotonic()
            extra = {"fields": {"object": str(key), "error": str(error)}}
            log.warning("a finished driver's PodGroup stays; grant delete on podgroups", extra=extra)
            return False
        except NotFound:
            was_there = False
        with lock:
            self._forget(key)
            self._checked_at.pop(key, None)
        return was_there

    def _forget(self, key: Key) -> None:
        names = self._finished.get(key.namespace, {})
        names.pop(key.name, None)
        if not names:
            self._finished.pop(key.namespace, None)


def _group_name(pod: LivePod) -> str:
    """Returns the name of a pod's PodGroup if that is one of podshaper's, and otherwise an empty string."""
    name = (pod.metadata.annotations or {}).get(batch.VOLCANO_GROUP, "")
    return name if _NAME.fullmatch(name) else ""


def _is_executor(pod: LivePod) -> bool:
    return spark.role(pod.metadata.labels or {}) == spark.EXECUTOR


def _reserved_by(annotations: dict[str, str]) -> tuple[tuple[str, str], ...]:
    """Returns what a driver's group is to reserve. A tenant can write that, so it may be anything."""
    text = annotations.get(contract.RESERVATION, "")[:_LONGEST_RESERVATION]
    try:
        return tuple(msgspec.json.decode(text, type=batch.Reservation).min_resources.items())
    except (msgspec.DecodeError, RecursionError):
        return ()
