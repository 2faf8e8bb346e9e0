"""Flink, native and standalone: its `labels`, its `heap`, its `memory` model, and its `operator`'s pods."""

from webhook.engines.engine import Engine, Labels
from webhook.engines.flink import heap, operator
from webhook.engines.flink import labels as flink
from webhook.jvm.model import Jvm
from webhook.kube.paths import Resource


class Flink(Engine):
    """Its heap is never rewritten, because that is one part of a sum which its arguments spell out."""

    name = "flink"
    title = "Flink"
    kinds = {"flink-taskmanager": "Flink TaskManager", "flink-jobmanager": "Flink JobManager"}
    marks = {
        flink.TYPE: ("flink-native-kubernetes", "flink-standalone-kubernetes"),
        flink.COMPONENT: (flink.JOBMANAGER, flink.TASKMANAGER),
    }
    pod_names = {flink.TASKMANAGER: r"(.+)-taskmanager-[0-9]+-[0-9]+"}
    states_overhead = True
    resources = ((Resource("flink.apache.org/v1beta1", "FlinkDeployment", "flinkdeployments"), "flinkdep"),)

    def has_made(self, labels: Labels) -> bool:
        return labels.get(flink.TYPE, "").startswith("flink-")

    recognise = staticmethod(heap.recognise)

    def role_of(self, labels: Labels) -> str:
        return labels.get(flink.COMPONENT, "")

    def workload_of(self, labels: Labels, pod_name: str) -> tuple[str | None, str]:
        return labels.get(flink.CLUSTER), self.role_of(labels)

    def app_of(self, labels: Labels, workload: str) -> str:
        return workload.rpartition("/")[0] if workload.startswith("flink/") else workload

    read = staticmethod(heap.read)
    essentials = staticmethod(heap.essentials)

    def unstated_memory(self, jvm: Jvm) -> str:
        return "" if jvm.process else "Flink's managed and network memory"

    def setting_for(self, jvm: Jvm, heap: int, limit: int) -> str:
        return f"{jvm.kind.removeprefix('flink-')}.memory.process.size: {limit}m"

    pods_of = staticmethod(operator.pods_of)


ENGINE = Flink()
