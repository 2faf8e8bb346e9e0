"""An outline is what a rule can match of a pod, in a few kilobytes at most, however large the pod is.

The controller keeps one for each held executor, because the policy may change while the executor waits.
"""

import msgspec

from webhook.budget import OverBudget
from webhook.engines.spark import labels as spark
from webhook.kube.pod import Container, Metadata, Owner, Pod, PodSpec, Resources
from webhook.kube.quantity import QuantityError
from webhook.kube.resources import pod_memory

LABEL_BYTES = ANNOTATION_BYTES = NAME_BYTES = 2048

_SPARKS_OWN = frozenset(
    {
        spark.ROLE,
        spark.APP,
        spark.APP_NAME,
        spark.EXECUTOR_ID,
        spark.PROFILE,
    }
)
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Pod).decode
_BYTES_AROUND_A_NAME = 12  # Each image or owner's kind is encoded as an object of its own.


def outline_of(pod: Pod) -> bytes:
    """Returns a pod's labels, annotations, images, owners' kinds, service account and memory request.

    Where a pod has too much of one of those, its longest entries are left out.
    """
    metadata = pod.metadata
    try:
        size = Resources(requests={"memory": str(pod_memory(pod).request)})
    except (QuantityError, OverBudget):
        size = None
    images = _shortest_names({each.image for each in pod.containers})
    kinds = _shortest_names({each.kind for each in metadata.owner_references})
    outline = Pod(
        Metadata(
            namespace=metadata.namespace,
            labels=_shortest_entries(metadata.labels or {}, LABEL_BYTES),
            annotations=_shortest_entries(metadata.annotations or {}, ANNOTATION_BYTES),
            owner_references=tuple(map(Owner, kinds)),
        ),
        PodSpec(
            containers=tuple(Container(image=each) for each in images or [""]),
            resources=size,
            service_account_name=pod.spec.service_account_name,
        ),
    )
    return _encode(outline)


def read_outline(outline: bytes) -> Pod:
    """Returns a pod that the same rules match as the one that was outlined."""
    return _decode(outline)


def _shortest_entries(entries: dict[str, str], room: int) -> dict[str, str]:
    """Returns the entries that fit. Spark's own come first, as they make the pod an executor."""
    kept = {}
    for key in sorted(entries, key=lambda key: (key not in _SPARKS_OWN, len(key) + len(entries[key]))):
        room -= len(_encode((key, entries[key])))
        if room < 0:
            break
        kept[key] = entries[key]
    return kept


def _shortest_names(names: set[str]) -> list[str]:
    kept, room = [], NAME_BYTES
    for name in sorted(names, key=lambda name: (len(name), name)):
        room -= len(_encode(name)) + _BYTES_AROUND_A_NAME
        if room < 0:
            break
        kept.append(name)
    return kept
