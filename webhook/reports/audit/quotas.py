"""Finds the ResourceQuotas that shaping would exhaust, or leave with no room for a rollout."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from webhook.kube import paths
from webhook.kube.names import is_subdomain
from webhook.kube.quota import QuotaInUse, ResourceQuota
from webhook.kube.resources import Amounts
from webhook.offline.surge import Surge, assumed_surge
from webhook.reports.audit.pod import PodAudit
from webhook.reports.audit.report import QuotaUse, RolloutQuota
from webhook.reports.inventory.gather import AuditedPod

_RESOURCES = ("requests.memory", "limits.memory")


class _Workload(NamedTuple):
    name: str  # as in `Deployment/orders`, or `SparkApplication/etl, driver`
    file: str

    @property
    def is_named(self) -> bool:
        """Whether Kubernetes would take the name. If not, a tool has yet to give it, anew in each file."""
        return is_subdomain(self.name.partition("/")[2].partition(",")[0])


@dataclass
class _Use:
    """The bytes that one workload's pods take of one resource."""

    pods: int = 0
    now: int = 0
    before: int = 0
    after: int = 0


@dataclass
class _Budget:
    """One resource of one quota, and the workloads that draw on it."""

    namespace: str
    quota: QuotaInUse
    resource: str
    uses: dict[_Workload, _Use] = field(default_factory=lambda: defaultdict(_Use))

    @property
    def hard(self) -> int:
        return self.quota.quota.hard[self.resource]

    @property
    def heading(self) -> tuple[str, str, str, int]:
        """The first fields of a `QuotaUse`."""
        return self.namespace, self.quota.quota.name, self.resource, self.hard

    def totals(self) -> tuple[int, int]:
        """Returns the use before and after. Of one workload in several environments, the largest counts."""
        ranked = sorted(self.uses.items(), key=lambda each: each[1].after)
        uses = {each.name if each.is_named else each: use for each, use in ranked}.values()
        # The status also counts pods that a saved list leaves out, and RuntimeClass overhead.
        unseen = max(0, self.quota.used.get(self.resource, 0) - sum(each.now for each in uses))
        return unseen + sum(each.before for each in uses), unseen + sum(each.after for each in uses)


class QuotaTotals:
    """The pods' memory under each ResourceQuota."""

    def __init__(self) -> None:
        # Several environments may each have a quota of one name, so one is known by its identity.
        self._budgets: dict[tuple[int, str], _Budget] = {}

    def add(self, audited: AuditedPod, result: PodAudit) -> None:
        """Counts a pod's replicas against every quota that covers them."""
        namespace, pods = audited.pod.metadata.namespace, audited.replicas
        for quota in audited.facts.of(ResourceQuota, namespace).values():
            if not quota.quota.covers(audited.pod.spec):
                continue
            for resource in filter(quota.quota.hard.__contains__, _RESOURCES):
                budget = self._budgets.setdefault((id(quota), resource), _Budget(namespace, quota, resource))
                use = budget.uses[_Workload(audited.controller, audited.origin)]
                use.pods += pods
                use.now += pods * _side(result.now, resource)
                use.before += pods * _side(result.before, resource)
                use.after += pods * _side(result.after, resource)

    def exhausted(self) -> Iterator[QuotaUse]:
        """Yields the quotas that would be used up. One that is full already counts only if its use grows."""
        for budget, before, after in self._grown():
            if after >= budget.hard:
                yield QuotaUse(*budget.heading, before, after)

    def rollouts(self, surges: Mapping[tuple[str, str, str], Surge]) -> Iterator[RolloutQuota]:
        """Yields the rollouts that have room in a quota now, and would lose it though their replicas fit."""
        for budget, before, after in self._grown():
            for (name, file), use in budget.uses.items():
                surge = surges.get((budget.namespace, name, file))
                if surge is None and name.startswith(f"{paths.DEPLOYMENTS.kind}/"):
                    surge = assumed_surge(use.pods)
                if not (surge and use.pods and after < budget.hard):
                    continue
                for extra in filter(None, (surge.least, surge.pods)):
                    peaks = before + extra * use.before // use.pods, after + extra * use.after // use.pods
                    if peaks[0] <= budget.hard < peaks[1]:
                        yield RolloutQuota(
                            *budget.heading,
                            *peaks,
                            workload=name,
                            file=file,
                            pods=use.pods + extra,
                            stalls=extra == surge.least,
                            assumed=surge.is_assumed,
                        )
                        break

    def _grown(self) -> Iterator[tuple[_Budget, int, int]]:
        for budget in sorted(self._budgets.values(), key=lambda each: each.namespace):
            before, after = budget.totals()
            if after > before:
                yield budget, before, after


def _side(amounts: Amounts, resource: str) -> int:
    return amounts.request if resource == "requests.memory" else amounts.limit
