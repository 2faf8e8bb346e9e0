"""Works out the pods of a SparkApplication, as Kubeflow's operator and Spark make them.

The operator passes some fields to spark-submit as settings, and its webhook adds the others to each pod.
"""

import json
import re
from dataclasses import dataclass

from msgspec import field

from webhook.documents.objects import ManifestObject
from webhook.documents.reading import read_metadata, read_view
from webhook.engines import operators
from webhook.engines.operators import MadePod, PodTemplate, Scalar, Settings, as_text, filled, first_of, under
from webhook.engines.spark import labels as spark
from webhook.engines.spark.heap import EXECUTOR_MEMORY
from webhook.formats import batch
from webhook.kube.names import quoted
from webhook.kube.pod import Json, View
from webhook.kube.quantity import MIB

_SIZE = re.compile(r"([0-9]{1,15})(?:([kmgt])b?)?")
_KUEUES_LABELS = "kueue.x-k8s.io/"  # Kueue queues the app as a whole, so these stay off its pods.


class _Gpu(View, frozen=True):
    name: str = ""
    quantity: int = 0


class _Role(View, frozen=True):
    cores: Scalar | None = None
    core_request: Scalar | None = None
    core_limit: Scalar | None = None
    memory: Scalar | None = None
    memory_overhead: Scalar | None = None
    memory_limit: str = ""
    gpu: _Gpu = _Gpu()
    instances: int | None = None
    image: str | None = None
    pod_name: str | None = None
    java_options: str | None = None
    service_account: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    env: tuple[Json, ...] = ()
    env_vars: dict[str, Scalar] = field(default_factory=dict)
    env_from: tuple[Json, ...] = ()
    volume_mounts: tuple[Json, ...] = ()
    node_selector: dict[str, str] = field(default_factory=dict)
    affinity: Json | None = None
    tolerations: tuple[Json, ...] = ()
    scheduler_name: str = ""
    priority_class_name: str = ""
    host_network: bool = False
    init_containers: tuple[Json, ...] = ()
    sidecars: tuple[Json, ...] = ()
    template: PodTemplate = field(default_factory=PodTemplate)


class _DynamicAllocation(View, frozen=True):
    enabled: bool = False
    initial_executors: int = 0
    min_executors: int = 0


class _BatchOptions(View, frozen=True):
    queue: str = ""


class _App(View, frozen=True):
    type: str = ""
    image: str = ""
    memory_overhead_factor: Scalar | None = None
    spark_conf: dict[str, Scalar] = field(default_factory=dict)
    node_selector: dict[str, str] = field(default_factory=dict)
    volumes: tuple[Json, ...] = ()
    batch_scheduler: str = ""
    batch_scheduler_options: _BatchOptions = _BatchOptions()
    dynamic_allocation: _DynamicAllocation = _DynamicAllocation()
    driver: _Role = field(default_factory=_Role)
    executor: _Role = field(default_factory=_Role)

    @property
    def roles(self) -> dict[str, _Role]:
        return {spark.DRIVER: self.driver, spark.EXECUTOR: self.executor}


def spark_pods(found: ManifestObject, name: str, at: tuple[str, ...], extra: Settings) -> list[MadePod]:
    """Returns the driver and the executor of the app at a path, with `extra` labels."""
    _, app = read_view(found, at, _App)
    own = read_metadata(found).labels or {}
    labels = extra | {key: value for key, value in own.items() if not key.startswith(_KUEUES_LABELS)}
    run = _Run(name, app, labels, _settings(app))
    return [run.driver(), run.executor()]


def _settings(app: _App) -> Settings:
    """Returns what spark-submit is given. The operator passes its fields after `sparkConf`, so they win."""
    fields: dict[str, Scalar | None] = {
        "spark.executor.instances": app.executor.instances,
        "spark.kubernetes.driver.pod.name": app.driver.pod_name,
    }
    for role, given in app.roles.items():
        fields |= {
            f"spark.{role}.memory": given.memory,
            f"spark.{role}.memoryOverhead": given.memory_overhead,
            f"spark.{role}.cores": given.cores,
            f"spark.{role}.extraJavaOptions": given.java_options,
            f"spark.kubernetes.{role}.request.cores": given.core_request,
            f"spark.kubernetes.{role}.limit.cores": given.core_limit,
            f"spark.kubernetes.{role}.container.image": given.image or app.image or None,
            f"spark.kubernetes.authenticate.{role}.serviceAccountName": given.service_account,
        }
    # It passes this one first.
    earlier = filled({"spark.kubernetes.memoryOverheadFactor": app.memory_overhead_factor})
    return as_text(earlier | app.spark_conf | {key: each for key, each in fields.items() if each is not None})


@dataclass(frozen=True)
class _Run:
    name: str
    app: _App
    labels: Settings  # for both of its roles
    conf: Settings

    def driver(self) -> MadePod:
        role, folder = spark.DRIVER, "/opt/spark/conf"
        owner = {"apiVersion": "sparkoperator.k8s.io/v1beta2", "kind": "SparkApplication", "name": self.name}
        args = [role, "--properties-file", f"{folder}/spark.properties"]
        pod = self._pod(role, self._driver_name, owner, args, under(self.conf, "spark.kubernetes.driverEnv."))
        heap, _ = spark_memory(self.conf, role, self.app.type)
        file = {"spark.properties": f"spark.driver.memory={heap}m"}
        config_map = operators.mount_config(pod, self._container(role), folder, file)
        return MadePod(role, 1, pod, config_map, is_map_late=True)

    def executor(self) -> MadePod:
        role, owner = spark.EXECUTOR, {"kind": "Pod", "name": self._driver_name}
        heap, _ = spark_memory(self.conf, role, self.app.type)
        options = self.conf.get("spark.executor.extraJavaOptions", "").split()
        env = under(self.conf, "spark.executorEnv.") | {EXECUTOR_MEMORY: f"{heap}m"}
        env |= {f"SPARK_JAVA_OPT_{index}": each.strip("'\"") for index, each in enumerate(options)}
        pod = self._pod(role, f"{self.name}-exec-1", owner, [role], env)
        pod["metadata"]["labels"] |= {spark.EXECUTOR_ID: "1", spark.PROFILE: "0"}
        return MadePod(role, _executors(self.conf, self.app.dynamic_allocation), pod)

    @property
    def _driver_name(self) -> str:
        return self.conf.get("spark.kubernetes.driver.pod.name") or f"{self.name}-driver"

    def _pod(self, role: str, name: str, owner: Json, args: list[str], env: Settings) -> Json:
        app, conf, given = self.app, self.conf, self.app.roles[role]
        own = f"spark.kubernetes.{role}"
        annotations = under(conf, f"{own}.annotation.") | given.annotations
        metadata = {
            "name": name,
            "labels": self._labels(role),
            "annotations": annotations | self._gang_annotations(role),
            "ownerReferences": [owner],
        }
        main = {
            "name": self._container(role),
            "image": first_of(conf, f"{own}.container.image", "spark.kubernetes.container.image"),
            "args": args,
            "env": [*operators.variables(as_text(given.env_vars) | env), *given.env],
            "envFrom": list(given.env_from),
            "volumeMounts": list(given.volume_mounts),
            "resources": {"requests": self._requests(role), "limits": self._limits(role)},
        }
        accounts = (f"spark.kubernetes.authenticate.{who}.serviceAccountName" for who in (role, spark.DRIVER))
        scheduler = first_of(conf, f"{own}.scheduler.name", "spark.kubernetes.scheduler.name")
        selector = under(conf, "spark.kubernetes.node.selector.") | app.node_selector
        mounted = [each.get("name") for each in given.volume_mounts]
        spec = {
            "containers": [filled(main), *given.sidecars],
            "initContainers": list(given.init_containers),
            "volumes": [each for each in app.volumes if each.get("name") in mounted],
            "serviceAccountName": first_of(conf, *accounts),
            "schedulerName": app.batch_scheduler or given.scheduler_name or scheduler,
            "priorityClassName": given.priority_class_name,
            "hostNetwork": given.host_network,
            "nodeSelector": selector | under(conf, f"{own}.node.selector.") | given.node_selector,
            "tolerations": list(given.tolerations),
        }
        pod = operators.built_on(self._template(role), metadata, spec)
        if given.affinity is not None:  # It takes the place of the template's.
            pod["spec"]["affinity"] = given.affinity
        return pod

    def _template(self, role: str) -> Json:
        """Returns a role's template, with a name for Spark's container if it had none."""
        pod = self.app.roles[role].template.as_pod()
        if (containers := operators.containers_in(pod["spec"])) and "name" not in containers[0]:
            named = {"name": self._container(role)} | containers[0]
            pod["spec"] = pod["spec"] | {"containers": [named, *containers[1:]]}
        return pod

    def _container(self, role: str) -> str:
        """Returns the name of Spark's container. It takes a template's first if none has the usual name."""
        usual = f"spark-kubernetes-{role}"
        containers = operators.containers_in(self.app.roles[role].template.spec)
        names = [str(each.get("name", usual)) for each in containers]
        return usual if usual in names or not names else names[0]

    def _labels(self, role: str) -> Settings:
        app, name = self.app, self.name
        labels = under(self.conf, f"spark.kubernetes.{role}.label.") | self.labels | app.roles[role].labels
        if app.batch_scheduler == "yunikorn":
            labels |= filled({"queue": app.batch_scheduler_options.queue})
        return labels | {
            "sparkoperator.k8s.io/app-name": name,
            "sparkoperator.k8s.io/launched-by-spark-operator": "true",
            spark.ROLE: role,
            spark.APP_NAME: name,
            spark.APP: f"spark-{name}",
        }

    def _requests(self, role: str) -> Settings:
        cpu = first_of(self.conf, f"spark.kubernetes.{role}.request.cores", f"spark.{role}.cores")
        return {"cpu": cpu or "1", "memory": f"{spark_memory(self.conf, role, self.app.type)[1]}Mi"}

    def _limits(self, role: str) -> Settings:
        given = self.app.roles[role]
        memory = _as_quantity(given.memory_limit) or self._requests(role)["memory"]
        gpu = {given.gpu.name: str(given.gpu.quantity)} if given.gpu.name and given.gpu.quantity > 0 else {}
        return filled({"cpu": self.conf.get(f"spark.kubernetes.{role}.limit.cores"), "memory": memory}) | gpu

    def _gang_annotations(self, role: str) -> Settings:
        """Returns what makes a pod a member of the gang that the operator sets up under `batchScheduler`."""
        app = self.app
        if app.batch_scheduler == "volcano" and batch.VOLCANO_GROUP not in app.driver.annotations:
            return {batch.VOLCANO_GROUP: f"spark-{self.name}-pg"}
        if app.batch_scheduler != "yunikorn":
            return {}
        groups = {batch.YUNIKORN_GROUPS: json.dumps([self._task_group(each) for each in app.roles])}
        return {batch.YUNIKORN_GROUP: f"spark-{role}"} | (groups if role == spark.DRIVER else {})

    def _task_group(self, role: str) -> Json:
        given = self.app.roles[role]
        group = {
            "name": f"spark-{role}",
            "minMember": 1 if role == spark.DRIVER else _executors(self.conf, self.app.dynamic_allocation),
            "minResource": self._requests(role),
            "nodeSelector": self.app.node_selector | given.node_selector,
            "tolerations": given.tolerations,
            "affinity": given.affinity,
            "labels": given.labels,
        }
        return filled(group)


def spark_memory(conf: Settings, role: str, language: str) -> tuple[int, int]:
    """Returns the heap, and the memory that Spark asks for, in MiB."""

    def mib(key: str, default: str = "0", bare: str = "m") -> int:
        if not (size := _SIZE.fullmatch(conf.get(key, default).strip().lower())):
            raise ValueError(f"{key} is {quoted(conf[key])}, and Spark takes sizes such as 512m or 4g")
        return (int(size[1]) << 10 * "bkmgt".index(size[2] or bare)) // MIB

    heap, usual = mib(f"spark.{role}.memory", "1g"), "0.4" if language in ("Python", "R") else "0.1"
    factor = first_of(conf, f"spark.{role}.memoryOverheadFactor", "spark.kubernetes.memoryOverheadFactor")
    overhead = max(int(float(factor or usual) * heap), mib(f"spark.{role}.minMemoryOverhead", "384"))
    size = heap + mib(f"spark.{role}.memoryOverhead", str(overhead))
    if role == spark.EXECUTOR and conf.get("spark.memory.offHeap.enabled") == "true":
        size += mib("spark.memory.offHeap.size", bare="b")
    if role == spark.EXECUTOR and language == "Python":
        size += mib("spark.executor.pyspark.memory")
    return heap, size


def _as_quantity(size: str) -> str:
    """Returns a size as Kubernetes writes it. The operator also takes Java's `12g`."""
    found = _SIZE.fullmatch(size.lower())
    return f"{found[1]}{found[2].upper()}i" if found and found[2] else size


def _executors(conf: Settings, dynamic: _DynamicAllocation) -> int:
    """Returns how many executors an app starts with. One that starts with none is sure to get one."""
    counts = [int(conf.get("spark.executor.instances", 1))]
    if dynamic.enabled or conf.get("spark.dynamicAllocation.enabled") == "true":
        counts += [dynamic.initial_executors, dynamic.min_executors]
        counts += [int(conf.get(f"spark.dynamicAllocation.{key}Executors", 0)) for key in ("initial", "min")]
    return max(1, *counts)
