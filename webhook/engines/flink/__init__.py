"""Flink, native and standalone: its `labels`, its `heap`, its `memory` model, and its `operator`'s pods."""

from webhook.documents.objects import ManifestObject
from webhook.engines.engine import Engine, Labels, Variables
from webhook.engines.flink import heap, operator
from webhook.engines.flink import labels as flink
from webhook.engines.operators import MadePod
from webhook.jvm.environment import Environment
from webhook.jvm.model import Jvm
from webhook.kube.paths import Resource
from webhook.kube.pod import Container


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

    def recognise(
        self, container: Container, declared: Variables, labels: Labels, is_last: bool
    ) -> str | None:
        return heap.recognise(container, declared, labels)

    def role_of(self, labels: Labels) -> str:
        return labels.get(flink.COMPONENT, "")

    def workload_of(self, labels: Labels, pod_name: str) -> tuple[str | None, str]:
        return labels.get(flink.CLUSTER), self.role_of(labels)

    def app_of(self, labels: Labels, workload: str) -> str:
        return workload.rpartition("/")[0] if workload.startswith("flink/") else workload

    def read(self, kind: str, env: Environment) -> Jvm:
        return heap.read(kind, env)

    def essentials(
        self, kind: str, container: Container, declared: Variables, *, has_files: bool
    ) -> Container | None:
        """Its options may name a mounted file."""
        return None if has_files else heap.essentials(kind, container, declared)

    def unstated_memory(self, jvm: Jvm) -> str:
        return "" if jvm.process else "Flink's managed and network memory"

    def setting_for(self, jvm: Jvm, heap: int, limit: int) -> str:
        return f"{jvm.kind.removeprefix('flink-')}.memory.process.size: {limit}m"

    def pods_of(self, found: ManifestObject, name: str) -> list[MadePod] | None:
        is_ours = (found.group, found.kind) == ("flink.apache.org", "FlinkDeployment")
        return operator.flink_pods(found, name) if is_ours else None


ENGINE = Flink()
