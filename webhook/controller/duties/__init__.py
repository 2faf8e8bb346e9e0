"""Each module here is one duty of the controller. To add one, subclass `Duty` and list it below."""

from webhook.controller.duties import (
    contested,
    digest,
    evictions,
    gates,
    measure,
    oom,
    podgroups,
    repair,
    teams,
    tiers,
    usage,
)
from webhook.controller.manager import Duty

DUTIES: tuple[type[Duty], ...] = (
    digest.DigestDuty,
    oom.OomDuty,
    repair.RepairDuty,
    measure.MeasureDuty,
    measure.PrometheusDuty,
    measure.SparkDuty,
    evictions.EvictionsDuty,
    contested.ContestedDuty,
    gates.GatesDuty,
    tiers.TiersDuty,
    podgroups.PodGroupsDuty,
    usage.UsageDuty,
    teams.TeamsDuty,
)
