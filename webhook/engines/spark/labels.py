"""The labels that Spark and its operators put on a pod."""

import re
from collections.abc import Mapping

ROLE = "spark-role"
APP = "spark-app-selector"  # an id that is new on each run
APP_NAME = "spark-app-name"
OPERATOR_APP = "spark.operator/spark-app-name"  # the name of a SparkApplication of Apache's operator
EXECUTOR_ID = "spark-exec-id"
PROFILE = "spark-exec-resourceprofile-id"
SCHEDULE = "sparkoperator.k8s.io/scheduled-app-name"  # on each run of a ScheduledSparkApplication
DRIVER, EXECUTOR = "driver", "executor"

_RUN = "(?:-[0-9a-f]{13,32})?"
POD_NAMES = {EXECUTOR: rf"(.+?)({_RUN})-exec-[0-9]+", DRIVER: rf"(.+?)({_RUN})-driver"}
_SPARK_POD = re.compile(r"(.+?)-[0-9a-f]{13,32}-(?:driver|exec-[0-9]+)")


def role(labels: Mapping[str, str]) -> str:
    """Returns `DRIVER`, `EXECUTOR` or, for a pod that is not Spark's, nothing."""
    return labels.get(ROLE, "")


def app_name(labels: Mapping[str, str], pod_name: str) -> str | None:
    """Returns the name of a Spark pod's app.

    Apache's operator leaves Spark's own label at `spark` unless the app is given a name. Spark 2 has no
    label, but starts its pods' names with the app's.
    """
    if name := labels.get(OPERATOR_APP) or labels.get(APP_NAME):
        return name
    found = _SPARK_POD.fullmatch(pod_name[:253])
    return found[1] if found else None


def executor_number(labels: Mapping[str, str]) -> int:
    """Returns a Spark executor's number within its app, and zero for any other pod."""
    text = labels.get(EXECUTOR_ID, "")
    is_number = text.isascii() and text.isdigit() and len(text) < 10
    return int(text) if is_number and role(labels) == EXECUTOR and labels.get(APP) else 0
