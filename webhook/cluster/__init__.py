"""Talks to the API server. It is the only package that imports the Kubernetes client.

The errors are defined here so that a command can catch them without loading any HTTP library.
"""

import os
from http import HTTPStatus
from pathlib import Path

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class ClusterError(Exception):
    """The cluster cannot be used: there are no credentials, no connection, or a senseless answer."""


class ApiError(ClusterError):
    """The API server answered with a refusal."""

    def __init__(self, status: int, message: str, reason: str = "", retry_after: float | None = None) -> None:
        super().__init__(f"the API server answered {status}: {message}")
        self.status = status
        self.message = message
        self.reason = reason  # tells AlreadyExists from Conflict, which share a status.
        self.retry_after = retry_after  # the seconds that the server asks us to wait

    @property
    def is_refusal(self) -> bool:
        """Whether the request itself was turned down, and not failed by overload or a fault."""
        return self.status < HTTPStatus.INTERNAL_SERVER_ERROR and self.status != HTTPStatus.TOO_MANY_REQUESTS


class Forbidden(ApiError):
    """A 403."""


class NotFound(ApiError):
    """A 404."""


class Conflict(ApiError):
    """A 409."""


def asked_delay(error: Exception) -> float:
    """Returns the seconds for which an error asks us to stay away, which is zero for most."""
    return (error.retry_after or 0) if isinstance(error, ApiError) else 0


def in_pod() -> bool:
    """Says whether this process runs in a pod that has credentials for its cluster."""
    return bool(os.environ.get("KUBERNETES_SERVICE_HOST")) and (SERVICE_ACCOUNT / "token").exists()
