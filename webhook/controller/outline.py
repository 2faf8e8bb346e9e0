"""Outlines a pod: what a rule can match of it, in a few kilobytes at most, however large it is.

The controller keeps one for each held executor, because the policy may change while the executor waits.
"""

from collections.abc import Callable, Iterator

import msgspec

from webhook.budget import OverBudget
from webhook.engines.spark import labels as spark
from webhook.kube.pod import Container, Metadata, Owner, Pod, PodSpec, Resources
from webhook.kube.quantity import QuantityError
from webhook.kube.resources import pod_memory

LABEL_BYTES = ANNOTATION_BYTES = NAME_BYTES = 2048

_SPARKS_OWN = frozenset({spark.ROLE, spark.APP, spark.APP_NAME, spark.EXECUTOR_ID, spark.PROFILE})
_encode = msgspec.json.Encoder().encode
read_outline = msgspec.json.Decoder(Pod).decode  # The same rules match it as the pod that was outlined.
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


def _shortest_entries(entries: dict[str, str], room: int) -> dict[str, str]:
    """Returns the entries that fit. Spark's own come first, as they make the pod an executor."""
    keys = sorted(entries, key=lambda key: (key not in _SPARKS_OWN, len(key) + len(entries[key])))
    return {key: entries[key] for key in _fitting(keys, lambda key: len(_encode((key, entries[key]))), room)}


def _shortest_names(names: set[str]) -> list[str]:
    in_order = sorted(names, key=lambda name: (len(name), name))
    return list(_fitting(in_order, lambda name: len(_encode(name)) + _BYTES_AROUND_A_NAME, NAME_BYTES))


def _fitting(texts: list[str], size_of: Callable[[str], int], room: int) -> Iterator[str]:
    for text in texts:
        if (room := room - size_of(text)) < 0:
            return
        yield text
