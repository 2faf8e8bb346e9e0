"""Works out the pods that an operator would make for a SparkApplication or a FlinkDeployment.

They have what shaping goes by: sizes, labels, images and placement. Defaults that an operator's own
configuration adds cannot be seen from here.
"""

from webhook.jvm.model import Unknown
from webhook.kube import engines
from webhook.offline.objects import ManifestObject
from webhook.offline.operators.flink import flink_pods
from webhook.offline.operators.pods import MadePod
from webhook.offline.operators.spark import spark_pods

__all__ = ["MadePod", "made_pods"]


def made_pods(found: ManifestObject, name: str) -> list[MadePod] | None:
    """Returns the pods that an operator would make for an object, or None if it is of no such kind."""
    try:
        match found.group, found.kind:
            case "sparkoperator.k8s.io", "SparkApplication":
                return spark_pods(found, name, ("spec",), {})
            case "sparkoperator.k8s.io", "ScheduledSparkApplication":
                return spark_pods(found, name, ("spec", "template"), {engines.SPARK_SCHEDULE: name})
            case "flink.apache.org", "FlinkDeployment":
                return flink_pods(found, name)
    except (ValueError, ArithmeticError, Unknown) as error:
        raise found.error(("spec",), f"its pods cannot be worked out: {error}") from None
    return None
