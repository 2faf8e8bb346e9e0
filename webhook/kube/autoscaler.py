"""Reads HorizontalPodAutoscalers that scale on utilization, which is a share of the request."""

from collections.abc import Mapping
from typing import NamedTuple

from webhook.budget import spend
from webhook.kube import paths
from webhook.kube.names import LONGEST_NAME
from webhook.kube.objects import FactKind
from webhook.kube.owners import object_behind
from webhook.kube.pod import Json, Metadata, Owner, View

# The pods of these kinds name them, or the ReplicaSet between. Any other may own its pods at any distance.
_TRACEABLE = frozenset({"Deployment", "ReplicaSet", "ReplicationController", "StatefulSet"})
_RESOURCES = ("memory", "cpu")


class ScaleTarget(NamedTuple):
    """The object whose replicas an autoscaler sets."""

    kind: str
    name: str


class Scaling(NamedTuple):
    """What an autoscaler scales, and the resources whose requests it goes by."""

    target: ScaleTarget
    resources: frozenset[str]


class _Target(View, frozen=True):
    average_value: str | float | None = None


class _ResourceMetric(View, frozen=True):
    name: str = ""
    target: _Target = _Target()
    target_average_value: str | float | None = None  # as manifests for autoscaling/v2beta1 have it

    @property
    def is_utilization(self) -> bool:
        # The autoscaler goes by a value wherever one is given, whatever the type says.
        return self.name in _RESOURCES and self.target.average_value is self.target_average_value is None


class _Metric(View, frozen=True):
    resource: _ResourceMetric | None = None
    container_resource: _ResourceMetric | None = None


class _Spec(View, frozen=True):
    scale_target_ref: Owner = Owner()
    metrics: tuple[_Metric, ...] = ()


class HorizontalPodAutoscaler(FactKind[Scaling | None], frozen=True):
    """An autoscaler, of which nothing is kept unless another request would mislead it."""

    resource = paths.AUTOSCALERS
    is_dispensable = True

    spec: _Spec = _Spec()

    def fact(self) -> Scaling | None:
        metrics = (each.resource or each.container_resource for each in self.spec.metrics)
        resources = frozenset(each.name for each in metrics if each and each.is_utilization)
        if not self.spec.metrics:  # That is the default, and all that autoscaling/v1 can do.
            resources = frozenset({"cpu"})
        target = self.spec.scale_target_ref  # The API server lets these be of any length.
        scaled = ScaleTarget(target.kind[:LONGEST_NAME], target.name[:LONGEST_NAME])
        return Scaling(scaled, resources) if resources else None


def autoscaler_made_for(data: Json) -> Json | None:
    """Returns the autoscaler that KEDA would make for a ScaledObject, if it scales on utilization."""
    match data:
        case {
            "kind": "ScaledObject",
            "metadata": {"name": str(name)} as metadata,
            "spec": {"scaleTargetRef": {"name": str(scaled)} as target, "triggers": list(triggers)},
        } if utilized := list(filter(_is_utilization, triggers)):
            return {
                "kind": paths.AUTOSCALERS.kind,
                "metadata": {"name": f"keda-hpa-{name}", "namespace": metadata.get("namespace")},
                "spec": {
                    "scaleTargetRef": {"kind": str(target.get("kind") or "Deployment"), "name": scaled},
                    "metrics": [{"resource": {"name": each["type"]}} for each in utilized],
                },
            }
    return None


def _is_utilization(trigger: object) -> bool:
    match trigger:
        case {"type": name, "metricType": kind} | {"type": name, "metadata": {"type": kind}}:
            return name in _RESOURCES and kind == "Utilization"
    return False


def autoscaler_of(metadata: Metadata, targets: Mapping[str, ScaleTarget]) -> str:
    """Returns the name of an autoscaler that scales this pod, if any.

    A pod does not name a custom resource that owns its StatefulSet or Deployment. Operators name what they
    make after that resource, so its name within the owner's, or as a label's value, is taken for a sign.
    """
    labels, owners = metadata.labels or {}, metadata.owner_references[:8]
    named = {each for owner in owners for each in ((owner.kind, owner.name), object_behind(owner, labels))}
    spend(len(targets) * (2 + len(owners)) // 2)
    values = set(labels.values())
    for autoscaler, target in targets.items():
        if target in named:
            return autoscaler
        if owners and target.kind not in _TRACEABLE:
            names = (f"-{owner.name[:LONGEST_NAME]}-" for owner in owners)
            if target.name in values or any(f"-{target.name}-" in name for name in names):
                return autoscaler
    return ""
