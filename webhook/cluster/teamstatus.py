"""Lets the commands work with rights in one namespace alone, through its podshaper-status."""

import secrets
import time
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from webhook.cluster import ApiError, ClusterError, Forbidden
from webhook.cluster.client import Client
from webhook.cluster.install import Install
from webhook.formats import contract
from webhook.formats.status import (
    FORGET_PREFIX,
    MOST_A_REQUEST,
    REFRESH_SECONDS,
    ForgetRequest,
    TeamStatus,
    read_status,
)
from webhook.kube import paths

_PATIENCE_SECONDS = 15
_POLL_SECONDS = 0.2


def find_status(install: Install, namespace: str, notes: list[str]) -> TeamStatus | None:
    """Returns a namespace's status, if it has one that the user may read. What is amiss is added to `notes`.

    A team can forge it, so a user who may read podshaper's own namespace takes no facts from it.
    """
    if not (status := _read_status(install.client, namespace, notes)):
        return None
    try:
        install.read(paths.CONFIG_MAPS, contract.DIGEST)
    except ApiError:
        return status
    return replace(status, known=None)


def _read_status(client: Client, namespace: str, notes: list[str]) -> TeamStatus | None:
    try:
        found = client.get_or_none(paths.CONFIG_MAPS.path(namespace, contract.STATUS))
        status = read_status(found.get("data", {})) if found else None
    except Forbidden:
        return None
    except ValueError as error:
        notes.append(str(error))
        return None
    if found and found.get("immutable"):
        notes.append(f"{contract.STATUS} is immutable, so it may be outdated; delete it to get a new one")
    if status and status.history_left_out:
        notes.append(f"{contract.STATUS} has no room for {status.history_left_out:,} of the OOM records")
    if status and (age := time.time() - status.written) > 2 * REFRESH_SECONDS:
        notes.append(f"{contract.STATUS} is {age // 60:.0f} minutes old, so the controller may be down")
    return status


def status_instead(client: Client, namespace: str, refusal: Forbidden, notes: list[str]) -> TeamStatus:
    """Returns a namespace's status to a user who was refused podshaper's own objects, or raises."""
    unread: list[str] = []
    if status := _read_status(client, namespace, unread):
        notes += unread
        return status
    raise ClusterError(
        "".join(unread)
        or f"{refusal}\nThe namespace {namespace} has no {contract.STATUS} that you may read either. "
        "The controller writes one where a namespace has opted in and the policy's teamPolicies name it."
    )


def ask_to_forget(client: Client, namespace: str, workloads: Iterable[str]) -> None:
    """Asks the controller to forget the history of a namespace's workloads, and waits until it has."""
    path, names = paths.CONFIG_MAPS.path(namespace, contract.STATUS), sorted(set(workloads))
    requests = {
        FORGET_PREFIX + secrets.token_hex(8): ForgetRequest(1, frozenset(names[at : at + MOST_A_REQUEST]))
        for at in range(0, len(names), MOST_A_REQUEST)
    }
    client.patch(path, {"data": {key: msgspec.json.encode(each).decode() for key, each in requests.items()}})
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while requests.keys() & client.get(path).get("data", {}).keys():
        if time.monotonic() > deadline:
            raise ClusterError(f"the request waits in {contract.STATUS} until a controller answers it")
        time.sleep(_POLL_SECONDS)
