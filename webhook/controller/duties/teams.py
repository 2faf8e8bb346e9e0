"""Serves the namespaces that `teamPolicies` names, whose teams have no rights anywhere else.

It publishes each one's status, forgets the history that they ask it to, and reports a refused policy.
"""

import heapq
from collections import defaultdict
from dataclasses import dataclass
from functools import partial

import msgspec
from msgspec.structs import replace

from webhook.controller.duties.usage import UsageDuty
from webhook.controller.manager import Duty, DutyContext
from webhook.controller.writes import Priority, Send
from webhook.formats import contract
from webhook.formats.digest import Digest
from webhook.formats.history import HistoryEntry, forgetting
from webhook.formats.shares import fair_share
from webhook.formats.status import (
    KEY,
    REFRESH_SECONDS,
    NamespaceKnowledge,
    StatusConfigMap,
    TeamStatus,
    checksum,
)
from webhook.formats.usage import AppUsage, UsageReport, report_of
from webhook.kube import paths
from webhook.kube.names import printable
from webhook.kube.owners import reference
from webhook.kube.paths import Key
from webhook.kube.pod import Json
from webhook.policy import Policy
from webhook.policy.excerpt import excerpt_for

REFUSED = "PolicyRefused"

_STATUS, _FORGET = "status", "forget"
_USAGE_SECONDS = 5  # Usage changes with every pod, so that alone leads to a write only this often.
_MOST_APPS = 300
_HISTORY_BYTES = 400 * 1024
_LARGEST_EXCERPT = 256 * 1024  # With the history and the apps, the status then stays within 1 MiB.


@dataclass
class _Published:
    """What the status of one namespace was last made from."""

    news: object = None
    apps: object = None
    checksum: int = 0
    at: float = float("-inf")
    was_stored: bool = False  # The watch showed it at the last pass.


class TeamsDuty(Duty):
    name = "teams"
    interval = 0.5

    def __init__(self, context: DutyContext) -> None:
        super().__init__(context)
        self._published: dict[str, _Published] = {}
        self._chosen_under: tuple[object, object] = None, None  # the policy and the namespaces' facts
        self._apps: dict[str, list[AppUsage]] = {}
        self._counted_at = float("-inf")
        self._errors: dict[str, str] = {}
        self._listed_under: Policy | None = None  # the policy under which all pods were last looked at
        context.writes.declare(_STATUS, paths.CONFIG_MAPS, Priority.ROUTINE)
        context.writes.declare(_FORGET, paths.CONFIG_MAPS, Priority.URGENT)

    def reconcile(self) -> None:
        policy = self.context.policy()
        self._follow_edits(policy)
        self._report_refusals(policy)
        self._choose_namespaces(policy.central)
        due = self._due(policy) if self._published else {}
        for action in (_STATUS, _FORGET):
            self.context.writes.want(action, due.get(action, {}))

    def stand_by(self) -> None:
        self._follow_edits(self.context.policy())
        self._published, self._chosen_under, self._errors = {}, (None, None), {}

    def _follow_edits(self, policy: Policy) -> None:
        """Has a team's pods looked at again after an edit that bears on what the duties keep of them."""
        earlier, self._listed_under = self._listed_under or policy, policy
        for name in earlier.teams.keys() | policy.teams.keys() if earlier.teams is not policy.teams else ():
            old, new = (team.rules if (team := each.teams.get(name)) else () for each in (earlier, policy))
            if old != new and any(
                rule.workload
                or (rule.memory and rule.memory.oom)
                or ((rule.memory or rule.cpu) and policy.measures)
                for rule in (*old, *new)
            ):
                self.context.records.relist_namespace(name)

    def _report_refusals(self, policy: Policy) -> None:
        errors = {name: error for name in policy.teams if (error := policy.for_namespace(name).team_error)}
        for namespace, error in errors.items() - self._errors.items():
            about = reference(paths.CONFIG_MAPS, namespace, contract.POLICY_CONFIG_MAP)
            self.context.events.warn(about, REFUSED, printable(error))
        self._errors = errors

    def _choose_namespaces(self, central: Policy) -> None:
        namespaces, own = self.context.facts().namespaces, self.context.install.namespace
        if self._chosen_under[0] is not central or self._chosen_under[1] is not namespaces:
            self._chosen_under = central, namespaces
            self._published = {
                name: self._published.get(name) or _Published()
                for name, facts in namespaces.items()
                if facts.is_enabled and name != own and central.lets_add_rules(name)
            }

    def _due(self, policy: Policy) -> dict[str, dict[Key, Send]]:
        """Returns writes, by action, for the statuses that hold a request, or are missing or outdated."""
        context, due = self.context, defaultdict[str, dict[Key, Send]](dict)
        facts, now, history = context.facts(), context.clock.monotonic(), defaultdict(list)
        for entry in context.digest.last_good.history:
            history[entry.namespace].append(entry)
        if now >= self._counted_at + _USAGE_SECONDS and (usage := context.duty(UsageDuty)):
            self._apps, self._counted_at = usage.apps_by_namespace(), now
        for name, published in self._published.items():
            stored, apps = facts.of(StatusConfigMap, name).get(contract.STATUS), self._apps.get(name, [])
            own, key = policy.for_namespace(name), Key(name, contract.STATUS)
            if published.was_stored and not stored:
                context.writes.hasten(_STATUS, key)
            published.was_stored = stored is not None
            known = NamespaceKnowledge.of(facts, name)
            news = own.hash, own.team_error, facts.namespace(name).labels, history.get(name, []), known
            is_intact = stored is not None and stored.checksum == published.checksum
            pause = REFRESH_SECONDS if is_intact and apps == published.apps else _USAGE_SECONDS
            is_asked = bool(stored and stored.requests)
            if is_asked or news != published.news or now >= published.at + pause:
                action = _FORGET if is_asked else _STATUS
                due[action][key] = partial(self._publish, name, own, published, apps)
        return due

    def _publish(self, namespace: str, policy: Policy, published: _Published, apps: list[AppUsage]) -> bool:
        """Answers a namespace's requests, and stores its status. It runs on a worker of the write queue."""
        context, path = self.context, paths.CONFIG_MAPS.path(namespace, contract.STATUS)
        stored = context.facts().of(StatusConfigMap, namespace).get(contract.STATUS)
        if requests := stored.requests if stored else {}:
            forget = partial(self._forget, namespace, frozenset().union(*requests.values()))
            if forget(context.digest.last_good) != context.digest.last_good:  # An edit holds up the others'.
                context.digest.edit(forget)
        labels = context.facts().namespace(namespace).labels or {}
        history = [each for each in context.digest.last_good.history if each.namespace == namespace]
        told = set(fair_share(sorted(history, key=lambda each: -each.seen), _HISTORY_BYTES))
        status = TeamStatus(
            version=1,
            labels=labels,
            history=tuple(each for each in history if each in told),
            history_left_out=len(history) - len(told),
            usage=_usage(apps),
            written=context.clock.now(),
            central_hash=policy.central.hash,
            policy_hash=policy.hash,
            policy_error=policy.team_error,
            policy=_excerpt(policy, namespace, labels),
            known=NamespaceKnowledge.of(context.facts(), namespace),
        )
        text = msgspec.json.encode(status).decode()
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": contract.STATUS}}
        context.install.client.apply(path, body | {"data": {KEY: text}})
        if requests:  # Whoever asked is waiting for this, and may then read the status at once.
            context.install.client.patch(path, {"data": dict.fromkeys(requests)})
        published.news, published.apps = (policy.hash, policy.team_error, labels, history, status.known), apps
        published.checksum, published.at = checksum(text), context.clock.monotonic()
        return True

    def _forget(self, namespace: str, workloads: frozenset[str], digest: Digest) -> Digest:
        def is_chosen(entry: HistoryEntry) -> bool:
            return entry.namespace == namespace and entry.workload in workloads and bool(entry.record)

        chosen = set(filter(is_chosen, digest.history))
        return replace(digest, history=forgetting(digest.history, chosen, self.context.clock.now()))


def _excerpt(policy: Policy, namespace: str, labels: dict[str, str]) -> Json | None:
    encoded = msgspec.json.encode(excerpt_for(policy, namespace, labels))
    return msgspec.json.decode(encoded, type=Json) if len(encoded) <= _LARGEST_EXCERPT else None


def _usage(apps: list[AppUsage]) -> UsageReport:
    largest = heapq.nlargest(_MOST_APPS, apps, key=lambda each: each.total.memory)
    in_order = tuple(sorted(largest, key=lambda each: (each.queue, each.app)))
    return replace(report_of(apps), apps=in_order, apps_left_out=len(apps) - len(largest))
