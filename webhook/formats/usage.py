"""The usage report, in version 1: what each queue and app requests."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate

from msgspec import Struct

from webhook.formats import codec, contract
from webhook.kube.objects import ConfigMap

VERSION = 1
KEY = "usage.json"


class Usage(Struct, frozen=True, gc=False):
    """The requests of some pods, and how many of them are in each state."""

    memory: int = 0  # bytes requested
    cpu: int = 0  # thousandths of a core
    running: int = 0
    pending: int = 0
    held: int = 0

    def plus(self, other: "Usage", sign: int = 1) -> "Usage":
        """Returns the sum of the two or, with a `sign` of -1, their difference."""
        return Usage(
            self.memory + sign * other.memory,
            self.cpu + sign * other.cpu,
            self.running + sign * other.running,
            self.pending + sign * other.pending,
            self.held + sign * other.held,
        )


class QueueUsage(Struct, frozen=True):
    queue: str
    total: Usage  # its own and its children's
    own: Usage


class AppUsage(Struct, frozen=True, omit_defaults=True):
    queue: str
    namespace: str
    app: str
    total: Usage
    name: str = ""  # a Spark app's name, where `app` is the id of one run


class UsageReport(Struct, frozen=True, rename="camel"):
    version: int
    queues: tuple[QueueUsage, ...] = ()
    apps: tuple[AppUsage, ...] = ()
    queues_left_out: int = 0
    apps_left_out: int = 0


def report_of(apps: Sequence[AppUsage]) -> UsageReport:
    """Returns the report of these apps alone, whose queues count nothing else."""
    totals: dict[str, Usage] = defaultdict(Usage)
    own: dict[str, Usage] = defaultdict(Usage)
    for app in apps:
        own[app.queue] = own[app.queue].plus(app.total)
        for queue in accumulate(app.queue.split("."), "{}.{}".format):
            totals[queue] = totals[queue].plus(app.total)
    in_order = sorted(totals, key=lambda name: name.split("."))
    return UsageReport(
        VERSION, tuple(QueueUsage(name, totals[name], own[name]) for name in in_order), tuple(apps)
    )


def read_usage(config_map: ConfigMap) -> UsageReport:
    return codec.decode(contract.USAGE, config_map.entries().get(KEY, b""), UsageReport)


def write_usage(report: UsageReport) -> dict[str, str]:
    return {KEY: codec.encode(report)}
