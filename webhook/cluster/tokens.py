"""Keeps current the credentials that change while a process runs: token files and plugins.

The Kubernetes client reads a kubeconfig's `tokenFile` only once, and goes on as the anonymous user if an exec
plugin fails. So these two are taken out of its hands.
"""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from webhook.cluster import ClusterError
from webhook.kube.pod import Json

_RENEWED_EARLY = timedelta(seconds=30)


class TokenSource:
    """The `refresh_api_key_hook` of a client's configuration, which each request calls."""

    def token(self) -> str:
        """Returns the token to send now, or raises ClusterError."""
        raise NotImplementedError

    def refused(self) -> None:
        """Called when the API server has answered 401."""

    def attach_to(self, configuration: Any) -> None:
        self(configuration)
        configuration.refresh_api_key_hook = self

    def __call__(self, configuration: Any) -> None:
        configuration.api_key["BearerToken"] = f"Bearer {self.token()}"


class TokenFile(TokenSource):
    """Reads its file for every request. While the file is missing or empty, the last token stays."""

    def __init__(self, path: Path, token: str = "") -> None:
        self._path = path
        self._token = token

    def token(self) -> str:
        try:
            self._token, fault = self._path.read_text().strip() or self._token, "is empty"
        except OSError as error:
            fault = f"cannot be read: {error.strerror}"
        if not self._token:
            raise ClusterError(f"the token file {self._path} {fault}")
        return self._token


class ExecPlugin(TokenSource):
    """Runs a credential plugin at once, and again when its token expires or is refused."""

    def __init__(self, settings: Any, folder: Path, cluster: Any) -> None:
        """`settings` and `cluster` are nodes of the client's parsed kubeconfig, which is in `folder`."""
        from kubernetes.config.exec_provider import ExecProvider

        self._name = f"the credential plugin {settings.safe_get('command')}"
        self._provider = ExecProvider(settings, str(folder), cluster)
        self._renew_at: datetime | None = None
        self.status = self._run()

    def token(self) -> str:
        if self._renew_at and self._renew_at <= datetime.now(UTC):
            self.status = self._run()
        if not self.status.get("token"):
            raise ClusterError(f"{self._name} gave no token")
        return str(self.status["token"])

    def refused(self) -> None:
        self._renew_at = datetime.now(UTC)

    def _run(self) -> Json:
        try:
            status = dict(self._provider.run())
            expires = status.get("expirationTimestamp")
            renew_at = datetime.fromisoformat(expires).astimezone(UTC) - _RENEWED_EARLY if expires else None
        except AttributeError:  # The client trips over a plugin that has written its cause to the terminal.
            raise ClusterError(f"{self._name} failed") from None
        except Exception as error:
            cause = error.strerror if isinstance(error, OSError) else str(error).removeprefix("exec: ")
            raise ClusterError(f"{self._name} failed: {cause}") from None
        if not (status.get("token") or (status.get("clientCertificateData") and status.get("clientKeyData"))):
            raise ClusterError(f"{self._name} gave neither a token nor a certificate with its key")
        self._renew_at = renew_at
        return status
