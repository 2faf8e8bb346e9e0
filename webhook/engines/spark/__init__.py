"""Spark, from 2.3 on: its `labels`, its `heap`, the pods that its `operator` makes, and past `executors`."""

from collections.abc import Iterator

from webhook.documents.objects import ManifestObject
from webhook.engines.engine import Engine, Labels
from webhook.engines.operators import MadePod
from webhook.engines.spark import executors, heap, operator
from webhook.engines.spark import labels as spark
from webhook.jvm.model import Fault, Jvm, WorkBudget
from webhook.jvm.rewrite import HeapSite, least_heap_beside
from webhook.kube.paths import Resource
from webhook.kube.pod import Container
from webhook.kube.status import Termination

_OUT_OF_MEMORY = 52
_JOB_FAILED = 1
_API = "sparkoperator.k8s.io/v1beta2"


class Spark(Engine):
    name = "spark"
    title = "Spark"
    kinds = {"spark-executor": "Spark executor", "spark-driver": "Spark driver"}
    marks = {spark.ROLE: (spark.DRIVER, spark.EXECUTOR)}
    runs_to_end = True
    worker_role = spark.EXECUTOR
    ordinal_labels = (spark.APP, spark.EXECUTOR_ID)
    pod_names = spark.POD_NAMES
    states_overhead = True
    pool_reserve = 300
    least_heap = 512  # Spark refuses to start in less than 450 MiB, of which a collector hides a ninth.
    late_kinds = ("spark-driver",)
    resources = (
        (Resource(_API, "SparkApplication", "sparkapplications"), "sparkapp"),
        (Resource(_API, "ScheduledSparkApplication", "scheduledsparkapplications"), ""),
    )

    def has_made(self, labels: Labels) -> bool:
        return bool(labels.get(spark.ROLE))

    recognise = staticmethod(heap.recognise)
    role_of = staticmethod(spark.role)

    def workload_of(self, labels: Labels, pod_name: str) -> tuple[str | None, str]:
        app, role = labels.get(spark.SCHEDULE) or spark.app_name(labels, pod_name), spark.role(labels)
        return app, f"{role}/{labels.get(spark.PROFILE, '0')}" if role == spark.EXECUTOR else role

    def app_of(self, labels: Labels, workload: str) -> str:
        return labels.get(spark.APP) or workload

    position_of = staticmethod(spark.executor_number)
    read = staticmethod(heap.read)
    essentials = staticmethod(heap.essentials)

    def unstated_memory(self, jvm: Jvm) -> str:
        return "Spark's overhead, off-heap and Python memory"

    def heap_sites(self, container: Container, jvm: Jvm, budget: WorkBudget) -> Iterator[HeapSite]:
        """The entrypoint gives the same size as -Xms, after all other options, so none of those matters."""
        for index, entry in enumerate(container.env):
            if jvm.kind == "spark-executor" and entry.name == heap.EXECUTOR_MEMORY:
                least = least_heap_beside(container, self.least_heap, budget)
                yield HeapSite("env", index, "", "", least=least)

    def setting_for(self, jvm: Jvm, heap: int, limit: int) -> str:
        return f"spark.{jvm.kind.removeprefix('spark-')}.memory={heap}m"

    def fault_of(self, end: Termination) -> Fault | None:
        return {_OUT_OF_MEMORY: Fault.EXHAUSTED, _JOB_FAILED: Fault.NONE}.get(end.exit_code)

    def pods_of(self, found: ManifestObject, name: str) -> list[MadePod] | None:
        match found.group, found.kind:
            case "sparkoperator.k8s.io", "SparkApplication":
                return operator.spark_pods(found, name, ("spec",), {})
            case "sparkoperator.k8s.io", "ScheduledSparkApplication":
                return operator.spark_pods(found, name, ("spec", "template"), {spark.SCHEDULE: name})
        return None

    workers_of = staticmethod(executors.executors_of)


ENGINE = Spark()
