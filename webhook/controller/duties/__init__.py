"""Each module here is one duty of the controller. To add one, subclass `Duty` and list it below."""

from collections.abc import Callable
from functools import partial

from webhook.controller.duties import (
    contested,
    digest,
    evictions,
    gates,
    measure,
    observed,
    oom,
    podgroups,
    poller,
    repair,
    suspects,
    teams,
    tiers,
    unscheduled,
    usage,
)
from webhook.controller.manager import Duty, DutyContext
from webhook.evidence.sources import SOURCES

DUTIES: tuple[Callable[[DutyContext], Duty], ...] = (
    digest.DigestDuty,
    oom.OomDuty,
    suspects.SuspectsDuty,
    repair.RepairDuty,
    unscheduled.UnscheduledDuty,
    observed.ObservedDuty,
    measure.MeasureDuty,
    *(partial(poller.Poller, kind=each) for each in SOURCES),
    evictions.EvictionsDuty,
    contested.ContestedDuty,
    gates.GatesDuty,
    tiers.TiersDuty,
    podgroups.PodGroupsDuty,
    usage.UsageDuty,
    teams.TeamsDuty,
)
