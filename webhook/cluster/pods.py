"""Changes stored pods, for the controller and for commands: their gates, tolerations and size."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from webhook.cluster import ApiError, ClusterError, Conflict, NotFound
from webhook.cluster.client import JSON_PATCH, STRATEGIC_MERGE_PATCH, Client
from webhook.formats import contract
from webhook.kube import paths
from webhook.kube.paths import Key
from webhook.kube.pod import Json, Pod, Toleration
from webhook.kube.quantity import format_bytes
from webhook.kube.resources import Amounts

_NAMESPACES_AT_ONCE = 16
_WEBHOOK_DENIAL = "admission webhook "  # The API server starts every webhook's denial with these words.


class ResizeRefused(ClusterError):
    """A pod cannot be resized in place, and trying again at once would not help."""


class EvictionRefused(ClusterError):
    """A pod may not be evicted now, as when its disruption budget is used up."""


def is_webhook_denial(error: Exception) -> bool:
    """Says whether an admission webhook said no. It picks the status itself, so that tells nothing."""
    return isinstance(error, ApiError) and error.message.startswith(_WEBHOOK_DENIAL)


def _is_gone_or_changed(error: ApiError) -> bool:
    return isinstance(error, NotFound | Conflict) and not is_webhook_denial(error)


def held_pods(client: Client, namespace: str | None) -> dict[Key, str]:
    """Returns the uid of each pod that has podshaper's scheduling gate, in one namespace or in all."""
    return {key: pod["metadata"]["uid"] for key, pod in _unbound_pods(client, namespace) if _is_held(pod)}


def _unbound_pods(client: Client, namespace: str | None) -> Iterator[tuple[Key, Json]]:
    for pod in client.list(paths.PODS.path(namespace), {"fieldSelector": "spec.nodeName="}):
        yield Key(pod["metadata"]["namespace"], pod["metadata"]["name"]), pod


def _is_held(pod: Json) -> bool:
    return {"name": contract.GATE} in pod["spec"].get("schedulingGates", ())


def add_tolerations(
    client: Client,
    key: Key,
    tolerations: Iterable[Toleration],
    version: str = "",
    *,
    uid: str = "",
    has_some: bool,
) -> bool:
    """Adds tolerations to a pod that `has_some` already, or has none.

    It returns False if the pod is gone, or no longer has the resourceVersion that was given. With a `uid`,
    the API server refuses the patch for another pod of that name.
    """
    conditions = {"resourceVersion": version, "uid": uid}
    ops: list[Json] = [
        {"op": "replace", "path": f"/metadata/{field}", "value": value}
        for field, value in conditions.items()
        if value
    ]
    ops += [] if has_some else [{"op": "add", "path": "/spec/tolerations", "value": []}]
    ops += [{"op": "add", "path": "/spec/tolerations/-", "value": each} for each in tolerations]
    try:
        client.patch(paths.PODS.path(*key), ops, kind=JSON_PATCH)
    except ApiError as error:
        if _is_gone_or_changed(error):
            return False
        raise
    return True


def remove_gate(client: Client, key: Key, uid: str) -> bool:
    """Takes podshaper's gate off a pod, and leaves any others. It returns False if that pod is gone."""
    gate = {"$patch": "delete", "name": contract.GATE}
    body = {"metadata": {"uid": uid}, "spec": {"schedulingGates": [gate]}}
    try:
        client.patch(paths.PODS.path(*key), body, kind=STRATEGIC_MERGE_PATCH)
    except ApiError as error:
        if error.status == 404 or (error.status in (409, 422) and "uid" in error.message.lower()):
            return False
        raise
    return True


def resize_pod(
    client: Client, pod: Pod, sizes: Mapping[str, Amounts], pod_level: Amounts, version: str = ""
) -> bool:
    """Sets the memory of the named containers and of `spec.resources`, or raises ResizeRefused.

    An amount of zero is left as it is. It returns False if the pod is gone, or no longer has the
    resourceVersion that was given.
    """
    metadata = pod.metadata
    spec: Json = {"resources": _resources(pod_level)} if pod_level.larger else {}
    lists = {"initContainers": pod.spec.init_containers, "containers": pod.spec.containers}
    for field, containers in lists.items():
        if names := [each.name for each in containers or () if each.name in sizes]:
            spec[field] = [{"name": name, "resources": _resources(sizes[name])} for name in names]
    conditions = {"uid": metadata.uid} | ({"resourceVersion": version} if version else {})
    path = f"{paths.PODS.path(metadata.namespace, metadata.name)}/resize"
    try:
        client.patch(path, {"metadata": conditions, "spec": spec}, kind=STRATEGIC_MERGE_PATCH)
    except ApiError as error:
        if is_webhook_denial(error):
            raise ResizeRefused(error.message) from None
        if isinstance(error, NotFound) and f'"{metadata.name}"' not in error.message:
            raise ResizeRefused("this cluster has no in-place resize, which Kubernetes 1.33 brings") from None
        if _is_gone_or_changed(error):
            return False
        if error.is_refusal:
            raise ResizeRefused(error.message) from None
        raise
    return True


def _resources(amounts: Amounts) -> Json:
    sides = {"requests": amounts.request, "limits": amounts.limit}
    return {side: {"memory": format_bytes(amount)} for side, amount in sides.items() if amount}


def evict_pod(client: Client, key: Key, uid: str) -> bool:
    """Evicts a pod through the Eviction API, or raises EvictionRefused. It returns False if it is gone."""
    body = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": key.namespace, "name": key.name},
        "deleteOptions": {"preconditions": {"uid": uid}},
    }
    try:
        client.create(f"{paths.PODS.path(*key)}/eviction", body)
    except ApiError as error:
        if _is_gone_or_changed(error):
            return False
        # A budget answers 429, and two budgets answer 500, as does Strimzi's drain cleaner.
        # None of them means that the API server is in trouble.
        is_by_budget = "disruptionbudget" in error.message.lower().replace(" ", "")
        if error.is_refusal or is_by_budget or is_webhook_denial(error):
            raise EvictionRefused(error.message) from None
        raise
    return True


def release_all(
    client: Client, namespace: str | None, tolerations_for: Callable[[Json], list[Toleration]]
) -> tuple[int, dict[Key, ClusterError]]:
    """Takes the gate off every held pod, and adds the tolerations that open its tiers.

    It returns how many pods were released, and why the others were not. A tenant's own webhook can make each
    patch hang, so namespaces are worked on side by side.
    """
    stopping, failures = threading.Event(), dict[Key, ClusterError]()
    by_namespace: dict[str, dict[Key, list[Callable[[], bool]]]] = defaultdict(lambda: defaultdict(list))
    for key, pod in _unbound_pods(client, namespace):
        uid, has_some = pod["metadata"]["uid"], bool(pod["spec"].get("tolerations"))
        if tolerations := tolerations_for(pod):
            opening = partial(add_tolerations, client, key, tolerations, uid=uid, has_some=has_some)
            by_namespace[key.namespace][key].append(opening)
        if _is_held(pod):
            by_namespace[key.namespace][key].append(partial(remove_gate, client, key, uid))

    def release(key: Key) -> bool:
        done = []
        for patch in by_namespace[key.namespace][key]:
            try:
                done.append(not stopping.is_set() and patch())
            except ClusterError as error:
                failures[key] = error
        return key not in failures and all(done)

    with ThreadPoolExecutor(_NAMESPACES_AT_ONCE) as pool:
        try:
            return sum(pool.map(lambda keys: sum(map(release, keys)), by_namespace.values())), failures
        finally:
            stopping.set()  # After Ctrl-C, only the patches in flight are waited for.
