"""Views of the small objects that podshaper reads beside pods. Those with sums have their own modules."""

from datetime import datetime
from typing import ClassVar, Generic, NamedTuple, TypeVar

from msgspec import field

from webhook.kube import paths
from webhook.kube.pod import Metadata, View

T = TypeVar("T")


class FactKind(View, Generic[T], frozen=True):
    """The base of the views from which cluster facts are made.

    A subclass that is listed in `facts._KINDS` is watched by both processes, listed by the commands
    that read a cluster, and picked out of manifests by those that do not.
    """

    resource: ClassVar[paths.Resource]
    is_optional: ClassVar[bool] = False  # The processes watch it only if told to, and can do without it.
    is_dispensable: ClassVar[bool] = False  # They always watch it, but go on if they may not.
    page_size: ClassVar[int] = 0  # Large objects are listed in smaller pages than usual.
    only_name: ClassVar[str] = ""  # If set, only objects of this name are of the kind.

    def fact(self) -> T:
        """Returns the part of the object that is kept. A change to any other part costs nothing."""
        raise NotImplementedError


class _NamespaceAnnotations(View, frozen=True):
    node_selector: str = field(default="", name="scheduler.alpha.kubernetes.io/node-selector")


class _NamespaceMetadata(View, frozen=True):
    labels: dict[str, str] = field(default_factory=dict)
    annotations: _NamespaceAnnotations = _NamespaceAnnotations()


class NamespaceSettings(NamedTuple):
    """A namespace's labels, and the node selector that the PodNodeSelector plugin enforces."""

    labels: dict[str, str]
    node_selector: dict[str, str]


class Namespace(FactKind[NamespaceSettings], frozen=True):
    resource = paths.NAMESPACES

    metadata: _NamespaceMetadata

    def fact(self) -> NamespaceSettings:
        pairs = (pair.partition("=") for pair in self.metadata.annotations.node_selector.split(","))
        selector = {key.strip(): value.strip() for key, equals, value in pairs if equals}
        return NamespaceSettings(self.metadata.labels, selector)


class _Scheduling(View, frozen=True):
    node_selector: dict[str, str] = field(default_factory=dict)


class RuntimeClass(FactKind[dict[str, str]], frozen=True):
    """Only the node selector of a RuntimeClass is kept: a pod whose own contradicts it is refused."""

    resource = paths.RUNTIME_CLASSES

    scheduling: _Scheduling = field(default_factory=_Scheduling)

    def fact(self) -> dict[str, str]:
        return self.scheduling.node_selector


class ConfigMap(View, frozen=True):
    metadata: Metadata = Metadata()
    data: dict[str, str] | None = None
    binary_data: dict[str, bytes] | None = None

    def entries(self) -> dict[str, bytes]:
        """Returns both kinds of entry as bytes. kubectl puts a file that is not UTF-8 in `binaryData`."""
        return {key: text.encode() for key, text in (self.data or {}).items()} | (self.binary_data or {})


class LeaseSpec(View, frozen=True):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    renew_time: datetime | None = None


class Lease(View, frozen=True):
    """The controller's Lease is also its heartbeat: the webhook takes a fresh one for a live leader."""

    spec: LeaseSpec = LeaseSpec()

    def seconds_left(self, now: datetime) -> float:
        """Returns how long the Lease still holds, if its holder's clock agrees with `now`.

        A renewal that is dated further ahead than the Lease lasts shows that it does not, and gives zero.
        """
        if not (self.spec.holder_identity and self.spec.renew_time):
            return 0
        age, duration = (now - self.spec.renew_time).total_seconds(), self.spec.lease_duration_seconds
        return duration - max(0, age) if abs(age) < duration else 0
