"""Flink, native and standalone: its `labels`, its `heap`, its `memory` model, and its `operator`'s pods."""

import re
from collections.abc import Iterator
from contextlib import suppress

from webhook.engines.engine import Engine, Labels
from webhook.engines.flink import heap, memory, operator
from webhook.engines.flink import labels as flink
from webhook.formats.history import JvmSizes
from webhook.jvm.model import Jvm, Unknown, WorkBudget
from webhook.jvm.override import Override, override_for
from webhook.jvm.rewrite import HeapSite
from webhook.kube.paths import Resource
from webhook.kube.pod import Container
from webhook.kube.quantity import MIB, ceil_mib

_RELAYED = {
    "flink-taskmanager": re.compile("RemoteTransportException|ProducerFailedException"),
    "flink-jobmanager": re.compile(
        r"Pod terminated|to FAILED|Job(?:Execution)?Exception|CheckpointException|SerializedThrowable"
        r"|taskmanager\.Task|StreamTask"
    ),
}


class Flink(Engine):
    """Only its JVMs' own sizes are rewritten. Its settings stay, so the JobManager accepts the same slots."""

    name = "flink"
    title = "Flink"
    kinds = {"flink-taskmanager": "Flink TaskManager", "flink-jobmanager": "Flink JobManager"}
    marks = {
        flink.TYPE: ("flink-native-kubernetes", "flink-standalone-kubernetes"),
        flink.COMPONENT: (flink.JOBMANAGER, flink.TASKMANAGER),
    }
    pod_names = {flink.TASKMANAGER: r"(.+)-taskmanager-[0-9]+-[0-9]+"}
    states_overhead = True
    least_heap = 512
    settings_note = (
        "with Flink's settings, remove any flink.size and memory.limit-factor; under its operator, give the "
        "process size as the role's memory too, which replaces that setting"
    )
    replaced_kinds = ("flink-taskmanager",)
    silent_kinds = {"flink-taskmanager": "", "flink-jobmanager": "JVM_ARGS"}
    private_variables = ("JVM_ARGS",)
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

    def least_heap_of(self, jvm: Jvm) -> int:
        """Its tasks keep as much beside a larger heap of the framework's as beside the usual one."""
        if jvm.kind != "flink-taskmanager" or not jvm.parts:
            return self.least_heap
        framework = memory.TaskManagerParts(*jvm.parts).framework_heap
        return self.least_heap + max(0, ceil_mib(framework - memory.FRAMEWORK_HEAP))

    def heap_sites(self, container: Container, jvm: Jvm, budget: WorkBudget) -> Iterator[HeapSite]:
        return heap.heap_sites(container, self.least_heap_of(jvm), budget)

    def override_for(self, container: Container, jvm: Jvm) -> Override | None:
        """A `-D` setting would stop Flink if its file, which we may not see, gives another part."""
        if heap.is_native_task_manager(container):
            return None
        least = self.least_heap_of(jvm) if jvm.kind == "flink-taskmanager" and jvm.certain else 0
        return override_for(container, jvm, ceil_mib(jvm.heap or 0), least)

    def likely_heaps(self, container: Container, jvm: Jvm, limit: int) -> tuple[int, int] | None:
        """The process size is taken to be the limit. A TaskManager's heap may have all its managed memory."""
        with suppress(Unknown):
            sizes = heap.by_default(_role(jvm), limit * MIB)
            most = ceil_mib(jvm.likely_heap or sizes.heap + sizes.managed)
            return ceil_mib(jvm.likely_heap or sizes.heap), most
        return ceil_mib(jvm.likely_heap), ceil_mib(jvm.likely_heap)

    def setting_for(self, jvm: Jvm, sizes: JvmSizes, limit: int) -> str:
        if not jvm.parts:
            return f"{_role(jvm)}.memory.process.size: {limit}m"
        has = memory.FlinkMemory(
            jvm.heap or 0, jvm.direct, jvm.process, jvm.metaspace, jvm.managed, jvm.parts
        )
        settings = memory.settings_for(_role(jvm), has, sizes, limit)
        return ", ".join(f"{key}: {value}" for key, value in settings.items())

    def relays_errors(self, kind: str, text: str) -> bool:
        return bool(_RELAYED[kind].search(text))

    pods_of = staticmethod(operator.pods_of)


def _role(jvm: Jvm) -> str:
    return jvm.kind.removeprefix("flink-")


ENGINE = Flink()
