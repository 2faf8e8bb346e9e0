"""Works out a Spark job's executors from its driver, as Spark deletes their pods when a run ends."""

import re
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from webhook.engines.spark import labels as spark
from webhook.engines.spark.heap import EXECUTOR_MEMORY
from webhook.engines.spark.operator import spark_memory
from webhook.formats import contract
from webhook.jvm.configuration import ConfigMaps, configuration_of, settings_in
from webhook.jvm.model import Unknown, WorkBudget
from webhook.kube.pod import Container, EnvVar, Owner, Pod, PodSpec, Resources

_PROPERTIES = "*spark.properties"


def executors_of(pod: Pod, config_maps: ConfigMaps) -> Iterator[Pod]:
    """Yields a stand-in for a driver's executors, under each name that theirs may start with.

    It has no size unless the driver's ConfigMap can be read.
    """
    metadata = pod.metadata
    labels = metadata.labels or {}
    if spark.role(labels) != spark.DRIVER:
        return
    container = Container(name="spark-kubernetes-executor", args=("executor",))
    with suppress(Unknown, ValueError, ArithmeticError):
        heap, size = _sizes(pod, config_maps)
        memory: dict[str, str | float] = {"memory": f"{size}Mi"}
        container = replace(
            container, env=(EnvVar(EXECUTOR_MEMORY, f"{heap}m"),), resources=Resources(memory, memory)
        )
    theirs = replace(
        metadata,
        labels=labels | {spark.ROLE: spark.EXECUTOR},
        annotations={
            key: each for key, each in (metadata.annotations or {}).items() if key == contract.WORKLOAD
        },
        owner_references=(Owner(kind="Pod", name=metadata.name),),
    )
    named = re.fullmatch(spark.POD_NAMES[spark.DRIVER], metadata.name[:253])
    for stem in filter(None, {named[1] if named else metadata.name, labels.get(spark.APP_NAME)}):
        yield Pod(replace(theirs, name=f"{stem}-exec-0"), PodSpec((container,)))


def _sizes(driver: Pod, config_maps: ConfigMaps) -> tuple[int, int]:
    """Returns the executors' heap and memory in MiB."""
    budget = WorkBudget()
    for container in driver.containers:
        mounted = configuration_of(container, driver.spec.volumes, config_maps, budget)
        for _, text in mounted.matching([_PROPERTIES], budget):
            # Only sizes are kept of a ConfigMap, so we take one that is given to be in force.
            settings = {"spark.memory.offHeap.enabled": "true"} | settings_in(text)
            return spark_memory(settings, spark.EXECUTOR, "Python" if "pyspark" in text else "")
    raise Unknown("the driver's ConfigMap was not read")
