"""Reads what a pod's volumes mean for it: the memory that they take, and the nodes that they tie it to."""

from collections.abc import Mapping, Sequence

import msgspec
from msgspec import field

from webhook.budget import spend
from webhook.kube import paths
from webhook.kube.names import LONGEST_NAME
from webhook.kube.objects import FactKind
from webhook.kube.pod import Container, Json, Metadata, View, Volume
from webhook.kube.quantity import QuantityError, parse_bytes

_ZONE_LABELS = ("topology.kubernetes.io/zone", "topology.kubernetes.io/region")
_MOST_CLAIMS = 64


class _ClaimSpec(View, frozen=True):
    volume_name: str = ""


class PersistentVolumeClaim(FactKind[str | None], frozen=True):
    """A claim, of which the name of its volume is kept once it has one."""

    resource = paths.VOLUME_CLAIMS
    is_dispensable = True

    spec: _ClaimSpec = _ClaimSpec()

    def fact(self) -> str | None:
        return self.spec.volume_name[:LONGEST_NAME] or None  # The API server lets it be of any length.


class _Requirement(View, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class _Term(View, frozen=True):
    match_expressions: tuple[_Requirement, ...] = ()
    match_fields: tuple[_Requirement, ...] = ()


class _Terms(View, frozen=True):
    node_selector_terms: tuple[_Term, ...] = ()


class _NodeAffinity(View, frozen=True):
    required: _Terms = _Terms()


class _VolumeSpec(View, frozen=True):
    node_affinity: _NodeAffinity = field(default_factory=_NodeAffinity)


class PersistentVolume(FactKind[bytes | None], frozen=True):
    """A volume, of which the node selector terms are kept, as JSON, if it has any."""

    resource = paths.VOLUMES
    is_dispensable = True

    metadata: Metadata = Metadata()
    spec: _VolumeSpec = field(default_factory=_VolumeSpec)

    def fact(self) -> bytes | None:
        terms, labels = self.spec.node_affinity.required.node_selector_terms, self.metadata.labels or {}
        # The scheduler also honours these labels, by which older provisioners give a volume's zones.
        zones = [
            _Requirement(key, "In", tuple(labels[key].split("__"))) for key in _ZONE_LABELS if key in labels
        ]
        if zones and not terms:
            terms = (_Term(tuple(zones)),)
        return msgspec.json.encode(terms) if terms else None


def bound_terms(
    volumes: Sequence[Volume], claims: Mapping[str, str | None], stored: Mapping[str, bytes | None]
) -> tuple[list[Json], ...]:
    """Returns, for each of a pod's bound volumes that only some nodes reach, the terms for those nodes."""
    names = [each.persistent_volume_claim.claim_name for each in volumes if each.persistent_volume_claim]
    found = dict.fromkeys(stored.get(claims.get(name) or "") for name in names[:_MOST_CLAIMS])
    return tuple(msgspec.json.decode(each) for each in found if each)


def memory_volumes(volumes: Sequence[Volume]) -> dict[str, str]:
    """Returns the `sizeLimit` of each volume that is kept in memory, which is "0" where it has none."""
    return {
        each.name: str(each.empty_dir.size_limit or 0)
        for each in volumes
        if each.empty_dir and each.empty_dir.medium == "Memory"
    }


def mounted_memory(container: Container, sizes: Mapping[str, str]) -> int | None:
    """Returns the bytes that a container may keep in those volumes, or None if that has no bound."""
    names = sizes.keys() & {each.name for each in container.volume_mounts}
    spend(8 * len(names))
    try:
        mounted = [parse_bytes(sizes[name]) for name in names]
    except QuantityError:
        return None
    return sum(mounted) if all(mounted) else None
