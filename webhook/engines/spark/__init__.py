"""Spark, from 2.3 on: its `labels`, its `heap`, the pods that its `operator` makes, and past `executors`."""

import math
import re
from collections.abc import Iterator

from webhook.documents.objects import ManifestObject
from webhook.engines.engine import Engine, Labels
from webhook.engines.operators import MadePod
from webhook.engines.spark import executors, heap, operator
from webhook.engines.spark import labels as spark
from webhook.formats.history import JvmSizes
from webhook.jvm.model import Fault, Jvm, WorkBudget
from webhook.jvm.rewrite import HeapSite
from webhook.kube.paths import Resource
from webhook.kube.pod import Container
from webhook.kube.quantity import ceil_mib
from webhook.kube.status import Termination

_OUT_OF_MEMORY = 52
_JOB_FAILED = 1
_RELAYED = re.compile(r"stage failure|Lost (?:task|executor)|TaskRunner|Caused by: ")
_API = "sparkoperator.k8s.io/v1beta2"


class Spark(Engine):
    name = "spark"
    title = "Spark"
    kinds = {
        "spark-executor": "Spark executor",
        "spark-driver": "Spark driver",
        "spark-client": "Spark driver in client mode",
    }
    marks = {spark.ROLE: (spark.DRIVER, spark.EXECUTOR)}
    runs_to_end = True
    worker_role = spark.EXECUTOR
    ordinal_labels = (spark.APP, spark.EXECUTOR_ID)
    pod_names = spark.POD_NAMES
    states_overhead = True
    pool_reserve = 300
    least_heap = 512  # Spark refuses to start in less than 450 MiB, of which a collector hides a ninth.
    late_kinds = ("spark-driver", "spark-client")
    scripted_kinds = ("spark-client",)
    silent_kinds = dict.fromkeys(late_kinds, "SPARK_SUBMIT_OPTS")
    forking_kinds = ("spark-executor",)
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
        return heap.heap_sites(container, jvm.kind, self.least_heap, budget)

    def likely_heaps(self, container: Container, jvm: Jvm, limit: int) -> tuple[int, int] | None:
        """By default Spark adds a tenth of the heap or, for Python and R, four tenths."""
        if jvm.kind != "spark-driver":
            likely = ceil_mib(jvm.likely_heap)
            return (likely, likely) if jvm.kind == "spark-client" else None
        is_jvms = not any(each.endswith(("PythonRunner", "RRunner")) for each in container.args)
        most, least = (max(0, min(limit - 384, math.ceil(limit / each))) for each in (1.1, 1.4))
        return most if is_jvms else least, most

    def setting_for(self, jvm: Jvm, sizes: JvmSizes, limit: int) -> str:
        return (
            f"spark.{spark.EXECUTOR if jvm.kind == 'spark-executor' else spark.DRIVER}.memory={sizes.heap}m"
        )

    def fault_of(self, kind: str, end: Termination) -> Fault | None:
        if end.exit_code == _JOB_FAILED and kind != "spark-client":
            return Fault.NONE
        return Fault.EXHAUSTED if end.exit_code == _OUT_OF_MEMORY else None

    def relays_errors(self, kind: str, text: str) -> bool:
        return kind != "spark-executor" and bool(_RELAYED.search(text))

    def pods_of(self, found: ManifestObject, name: str) -> list[MadePod] | None:
        match found.group, found.kind:
            case "sparkoperator.k8s.io", "SparkApplication":
                return operator.spark_pods(found, name, ("spec",), {})
            case "sparkoperator.k8s.io", "ScheduledSparkApplication":
                return operator.spark_pods(found, name, ("spec", "template"), {spark.SCHEDULE: name})
        return None

    workers_of = staticmethod(executors.executors_of)


ENGINE = Spark()
