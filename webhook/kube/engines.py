"""This module recognises the pods of Spark and Flink by their labels.

Which container of such a pod runs the engine, and with what heap, is for `webhook.jvm` to say.
"""

import re
from collections.abc import Mapping

Labels = Mapping[str, str]

SPARK_ROLE = "spark-role"
SPARK_APP = "spark-app-selector"  # an id that is new on each run
SPARK_APP_NAME = "spark-app-name"
SPARK_OPERATOR_APP = "spark.operator/spark-app-name"  # the name of a SparkApplication of Apache's operator
SPARK_EXECUTOR = "spark-exec-id"
SPARK_PROFILE = "spark-exec-resourceprofile-id"
SPARK_SCHEDULE = "sparkoperator.k8s.io/scheduled-app-name"  # on each run of a ScheduledSparkApplication
DRIVER, EXECUTOR = "driver", "executor"

FLINK_TYPE = "type"
FLINK_CLUSTER = "app"
FLINK_COMPONENT = "component"
JOBMANAGER, TASKMANAGER = "jobmanager", "taskmanager"

RECOGNISED_LABELS = {
    SPARK_ROLE: (DRIVER, EXECUTOR),
    FLINK_TYPE: ("flink-native-kubernetes", "flink-standalone-kubernetes"),
    FLINK_COMPONENT: (JOBMANAGER, TASKMANAGER),
}
"""These values make a pod Spark's or Flink's, so a policy may not write them."""

_SPARK_POD = re.compile(r"(.+?)-[0-9a-f]{13,32}-(?:driver|exec-[0-9]+)")


def spark_role(labels: Labels) -> str:
    """Returns `DRIVER` or `EXECUTOR` for a pod of Spark's, and an empty string for any other."""
    return labels.get(SPARK_ROLE, "")


def spark_app_name(labels: Labels, pod_name: str) -> str | None:
    """Returns the name of a Spark pod's app.

    Apache's operator leaves Spark's own label at `spark` unless the app is given a name. Spark 2 has no
    label, but starts its pods' names with the app's.
    """
    if name := labels.get(SPARK_OPERATOR_APP) or labels.get(SPARK_APP_NAME):
        return name
    found = _SPARK_POD.fullmatch(pod_name[:253])
    return found[1] if found else None


def executor_number(labels: Labels) -> int:
    """Returns a Spark executor's number within its app, and zero for any other pod."""
    text = labels.get(SPARK_EXECUTOR, "")
    is_number = text.isascii() and text.isdigit() and len(text) < 10
    return int(text) if is_number and spark_role(labels) == EXECUTOR and labels.get(SPARK_APP) else 0


def is_flink(labels: Labels) -> bool:
    """Says whether Flink or its operator made this pod."""
    return labels.get(FLINK_TYPE, "").startswith("flink-")
