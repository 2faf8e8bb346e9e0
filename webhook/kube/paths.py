"""Names the kinds of object that podshaper uses, and says where the API server serves each."""

from typing import NamedTuple


class Key(NamedTuple):
    """Identifies one object of a kind. Its namespace is empty for a cluster-wide object."""

    namespace: str
    name: str

    def __str__(self) -> str:
        return "/".join(filter(None, self))


class Resource(NamedTuple):
    """A kind of object, as the API server's paths and RBAC name it."""

    api_version: str
    kind: str
    plural: str
    is_namespaced: bool = True

    @property
    def root(self) -> str:
        """The path of the resource's API group and version."""
        return f"/apis/{self.api_version}" if "/" in self.api_version else f"/api/{self.api_version}"

    def path(self, namespace: str | None = None, name: str = "") -> str:
        """Returns the path of one object or, without a name, of the collection.

        Without a namespace, the collection spans the cluster. A cluster-wide kind ignores the namespace.
        """
        scope = f"/namespaces/{namespace}" if namespace and self.is_namespaced else ""
        return f"{self.root}{scope}/{self.plural}{f'/{name}' if name else ''}"


CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps")
EVENTS = Resource("v1", "Event", "events")
LIMIT_RANGES = Resource("v1", "LimitRange", "limitranges")
NAMESPACES = Resource("v1", "Namespace", "namespaces", is_namespaced=False)
NODES = Resource("v1", "Node", "nodes", is_namespaced=False)
PODS = Resource("v1", "Pod", "pods")
RESOURCE_QUOTAS = Resource("v1", "ResourceQuota", "resourcequotas")
REPLICATION_CONTROLLERS = Resource("v1", "ReplicationController", "replicationcontrollers")
SECRETS = Resource("v1", "Secret", "secrets")
SERVICES = Resource("v1", "Service", "services")
VOLUME_CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
VOLUMES = Resource("v1", "PersistentVolume", "persistentvolumes", is_namespaced=False)

ACCESS_REVIEWS = Resource(
    "authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews", is_namespaced=False
)
AUTOSCALERS = Resource("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers")
CRON_JOBS = Resource("batch/v1", "CronJob", "cronjobs")
DAEMON_SETS = Resource("apps/v1", "DaemonSet", "daemonsets")
DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments")
ENDPOINT_SLICES = Resource("discovery.k8s.io/v1", "EndpointSlice", "endpointslices")
JOBS = Resource("batch/v1", "Job", "jobs")
LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases")
POD_GROUPS = Resource("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups")
REPLICA_SETS = Resource("apps/v1", "ReplicaSet", "replicasets")
RUNTIME_CLASSES = Resource("node.k8s.io/v1", "RuntimeClass", "runtimeclasses", is_namespaced=False)
STATEFUL_SETS = Resource("apps/v1", "StatefulSet", "statefulsets")

DEPLOYMENT_CONFIGS = Resource("apps.openshift.io/v1", "DeploymentConfig", "deploymentconfigs")
ROLLOUTS = Resource("argoproj.io/v1alpha1", "Rollout", "rollouts")


_ADMISSION = "admissionregistration.k8s.io/v1"
MUTATING_WEBHOOKS = Resource(
    _ADMISSION, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations", is_namespaced=False
)
VALIDATING_WEBHOOKS = Resource(
    _ADMISSION, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations", is_namespaced=False
)
