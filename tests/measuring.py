"""These helpers measure a workload as the controller would, a day at a time, and without a cluster."""

import msgspec

from tests.builders import EXACT, NAMESPACE, container, facts, pod, policy, shape_once
from webhook.evidence.figures import Figures, measured_containers
from webhook.formats import contract
from webhook.formats.history import OwnerSize
from webhook.formats.sizes import (
    Hold,
    MeasuredEntry,
    Peaks,
    ResourceSize,
    SizesConfigMap,
    merge_peaks,
    write_sizes,
)
from webhook.kube.paths import Key
from webhook.kube.pod import Pod
from webhook.kube.quantity import MIB
from webhook.shaping import decide
from webhook.sizing.history import Histories
from webhook.sizing.stepping import Trouble, take_step

DAY = 86400
BOTH = {"memory": {"max": "64Gi", "measure": {"apply": "both"}} | EXACT}


def service(*flags, **fields):
    """Returns a StatefulSet's pod whose JVM has these flags."""
    return pod(container(command=["java", *flags, "-jar", "app.jar"], **fields), owner="StatefulSet")


def with_sizes(data, known=None):
    """Returns facts in which the namespace's ConfigMap has this `data`."""
    fact = msgspec.convert({"data": data}, SizesConfigMap).fact()
    known = known or facts()
    objects = known.with_objects(SizesConfigMap, {Key(NAMESPACE, contract.SIZES): fact}).objects
    return msgspec.structs.replace(known, objects=objects)


def request_entry(came, gets, workload="StatefulSet/app", name="main"):
    """Returns the entry of a container whose CPU request has been moved."""
    return MeasuredEntry(workload, name, OwnerSize(cpu=came), ResourceSize(cpu=gets), keep_until=1 << 39)


def with_request(came, gets, known=None, **whose):
    return with_sizes(write_sizes([request_entry(came, gets, **whose)])[0], known)


class Measured:
    """This is one workload. Each day it gets a new pod, which the webhook's own code shapes."""

    def __init__(self, obj, rule=BOTH, known=None):
        self.obj, self.policy, self.known = obj, policy(rule), known
        self.entry, self.day, self.steps = None, 0, []

    @property
    def facts(self):
        return with_sizes(write_sizes([self.entry] if self.entry else [])[0], self.known)

    def next_pod(self):
        shaped = shape_once(self.obj, self.policy, self.facts)
        assert shape_once(shaped.pod, self.policy, self.facts).decision.patch == ()
        return shaped

    def container(self):
        stored = msgspec.convert(self.next_pod().pod, Pod)
        return measured_containers(
            stored, decide(stored, self.policy, self.facts).demands, self.policy, self.facts
        )[0]

    @property
    def size(self):
        found = self.container()
        return found.heap, found.limit

    def live(self, days, use=None, *, is_tried=True, **figures):
        """Lives through some days. Sizes are in MiB, and `use` gives more from the day's container."""
        for _ in range(days):
            found = self.container()
            given = figures | (use(found) if use else {})
            sizes = {
                key: value * MIB
                for key, value in given.items()
                if key not in ("gc_share", "pool_share", "has_spilled", "stalls", "work")
            }
            peaks = found.peaks(Figures(self.day * DAY, **given | sizes))
            self._step(found, peaks, is_tried=is_tried)
        return self

    def kill(self, limit, heap):
        """A pod that had this cut is killed."""
        found = msgspec.structs.replace(self.container(), step=ResourceSize(heap, limit))
        self._step(found, Peaks(self.day * DAY, heap, hold=Hold.KILLED), is_tried=False)
        return self

    def _step(self, found, peaks, *, is_tried):
        entry, cut = self.entry or MeasuredEntry(*found.key), found.step
        entry = msgspec.structs.replace(entry, peaks=merge_peaks((*entry.peaks, peaks)))
        troubles = [Trouble(peaks.hold, cut)] if cut and peaks.hold.is_trouble else []
        tried = [cut or found.terms.base] if is_tried else []
        history = Histories(self.facts, NAMESPACE, found.workload).of(found.name)
        record = history and history.record_at(found.terms.fault_basis)
        now = self.day * DAY + DAY - 1
        step = take_step(entry, found.terms, now, troubles=troubles, tried=tried, record=record)
        self.entry, self.day = step.entry, self.day + 1
        self.steps += [step] if step.kind else []


def full(beside=200):
    """A JVM with this use fills whatever heap it is given."""
    return lambda found: {"rss": found.heap + beside}
