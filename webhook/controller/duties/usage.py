"""Adds up what each queue and app requests, and publishes that as a report and as metrics."""

import heapq
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import accumulate
from typing import TypeVar

import msgspec
from prometheus_client.core import GaugeMetricFamily, Metric

from webhook.cluster.store import Change
from webhook.controller.manager import Duty, DutyContext
from webhook.controller.pods import PodRecord
from webhook.documents.values import expand_queue
from webhook.formats import contract
from webhook.formats.usage import VERSION, AppUsage, QueueUsage, Usage, UsageReport, write_usage
from webhook.kube import paths
from webhook.kube.paths import Key

K = TypeVar("K")

MOST_QUEUES = MOST_APPS = 1000
APPS_BYTES = 512 * 1024  # With its queues, the report then stays well within a ConfigMap's 1 MiB.
# The controller may not read the report back, so it writes even an unchanged one this often, in case somebody
# has deleted it. The API server stores nothing for a write that changes nothing.
REWRITE_SECONDS = 10
_NONE = Usage()


class UsageTree:
    """The pods' sums under one set of namespaces and queues. When either changes, a new tree is made."""

    def __init__(
        self, namespaces: frozenset[str], queues: frozenset[str], records: Mapping[Key, PodRecord]
    ) -> None:
        """`queues` are as the policy writes them. A pod in any other counts under its namespace."""
        self.namespaces = namespaces
        self.queues = queues
        self.totals: dict[str, Usage] = {}
        self.own: dict[str, Usage] = {}
        self.apps: dict[tuple[str, str, str], Usage] = {}
        self._names: dict[tuple[str, str, str], str] = {}  # of the apps that have one
        self._report: UsageReport | None = None  # It is worked out again only after a change.
        self._is_known = lru_cache(4096)(lambda namespace, queue: queue in _expanded(queues, namespace))
        for key, record in records.items():
            self.changed(key, None, record)

    def changed(self, key: Key, old: PodRecord | None, new: PodRecord | None) -> None:
        if key.namespace not in self.namespaces:
            return
        self._report = None
        for record, sign in ((old, -1), (new, 1)):
            if record is None:
                continue
            usage = record.usage()
            is_known = record.queue and self._is_known(key.namespace, record.queue)
            queue = record.queue if is_known else key.namespace
            _add(self.own, queue, usage, sign)
            _add(self.apps, app := (queue, key.namespace, record.app), usage, sign)
            if app not in self.apps:
                self._names.pop(app, None)
            elif record.app_name:
                self._names[app] = record.app_name
            while queue:
                _add(self.totals, queue, usage, sign)
                queue = queue.rpartition(".")[0]

    def report(self) -> UsageReport:
        """Returns the largest queues and apps. A parent is no smaller than its child, so it is kept too."""
        self._report = self._report or self._largest()
        return self._report

    def app(self, key: tuple[str, str, str]) -> AppUsage:
        return AppUsage(*key, self.apps[key], self._names.get(key, ""))

    def _largest(self) -> UsageReport:
        totals = self.totals
        queues = heapq.nlargest(MOST_QUEUES, totals, key=lambda name: (totals[name].memory, -len(name)))
        queues.sort(key=lambda name: name.split("."))
        apps = heapq.nlargest(MOST_APPS, self.apps, key=lambda key: self.apps[key].memory)
        sizes = accumulate(len(msgspec.json.encode(self.app(key))) + 1 for key in apps)
        apps = apps[: bisect_right(list(sizes), APPS_BYTES)]
        return UsageReport(
            VERSION,
            tuple(QueueUsage(name, totals[name], self.own.get(name, _NONE)) for name in queues),
            tuple(map(self.app, sorted(apps))),
            len(self.totals) - len(queues),
            len(self.apps) - len(apps),
        )


class UsageDuty(Duty):
    name = "usage"
    interval = 1

    def __init__(self, context: DutyContext) -> None:
        super().__init__(context)
        self._tree = UsageTree(frozenset(), frozenset(), {})
        self._counted_under: tuple[object, object] = None, None  # the policy and the namespaces' facts
        self._published: UsageReport | None = None
        self._rewrite_at = float("-inf")

    def pod_changed(self, change: Change[PodRecord]) -> None:
        self._tree.changed(*change)

    def report(self) -> UsageReport:
        """Returns the usage, counted afresh if the queues or the namespaces that opt in have changed."""
        policy, namespaces = self.context.policy().central, self.context.facts().namespaces
        with self.context.records.lock:
            if self._counted_under[0] is not policy or self._counted_under[1] is not namespaces:
                self._counted_under = policy, namespaces
                enabled = frozenset(name for name, facts in namespaces.items() if facts.is_enabled)
                if (enabled, policy.queues) != (self._tree.namespaces, self._tree.queues):
                    self._tree = UsageTree(enabled, policy.queues, self.context.records.pods.records)
            return self._tree.report()

    def apps_by_namespace(self) -> dict[str, list[AppUsage]]:
        """Returns every app, whether or not the report has room for it."""
        self.report()
        found = defaultdict(list)
        with self.context.records.lock:
            for key in self._tree.apps:
                found[key[1]].append(self._tree.app(key))
        return found

    def reconcile(self) -> None:
        install, report, now = self.context.install, self.report(), self.context.clock.monotonic()
        if report != self._published or now >= self._rewrite_at:
            self._published = None  # If this write fails, we cannot tell which report is stored.
            body = {"metadata": {"name": contract.USAGE}, "data": write_usage(report)}
            install.client.put(paths.CONFIG_MAPS.path(install.namespace), body)
            self._published, self._rewrite_at = report, now + REWRITE_SECONDS

    def stand_by(self) -> None:
        self._published = None  # Another leader may write in the meantime.

    def metrics(self) -> Iterator[Metric]:
        """Only the leader reports usage, so that a sum over the replicas is right."""
        report = self.report() if self.context.is_leader() else UsageReport(VERSION)
        yield from _metrics("queue", ["queue"], [([each.queue], each.total) for each in report.queues])
        apps = [([each.queue, each.namespace, each.app], each.total) for each in report.apps]
        yield from _metrics("app", ["queue", "app_namespace", "app"], apps)


def _metrics(of: str, labels: list[str], rows: list[tuple[list[str], Usage]]) -> Iterator[Metric]:
    memory = GaugeMetricFamily(f"podshaper_{of}_memory_bytes", "Memory requested.", labels=labels)
    cpu = GaugeMetricFamily(f"podshaper_{of}_cpu_cores", "CPU requested.", labels=labels)
    by_state = [*labels, "state"]
    pods = GaugeMetricFamily(f"podshaper_{of}_pods", "Pods that have not finished.", labels=by_state)
    for values, total in rows:
        memory.add_metric(values, total.memory)
        cpu.add_metric(values, total.cpu / 1000)
        for state in ("running", "pending", "held"):
            pods.add_metric([*values, state], getattr(total, state))
    yield from (memory, cpu, pods)


def _expanded(queues: Iterable[str], namespace: str) -> Iterable[str]:
    return (expand_queue(queue, namespace) for queue in queues)


def _add(sums: dict[K, Usage], key: K, usage: Usage, sign: int) -> None:
    """Adds to a sum, and removes it at zero. Every pod counts as one of something, so it then has no pods."""
    sums[key] = sums.get(key, _NONE).plus(usage, sign)
    if sums[key] == _NONE:
        del sums[key]
