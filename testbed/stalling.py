"""A tenant's own admission webhook that hangs, as one does whose pods are overloaded."""

import base64
import secrets
import ssl
import threading
from collections.abc import Sequence
from http.server import ThreadingHTTPServer
from pathlib import Path
from typing import Self

from testbed.api import Api, Json
from testbed.neighbours import ReviewHandler
from testbed.waiting import eventually
from webhook.tls.directory import AUTHORITY, CERTIFICATE, KEY, ensure_certificate

_CONFIGURATIONS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
_PROBE = {"metadata": {"name": "probe"}, "spec": {"containers": [{"name": "main", "image": "probe"}]}}


class StallingWebhook(ThreadingHTTPServer):
    """While this context manager is open, every update of a pod in these namespaces hangs.

    With `config_maps`, every write of a ConfigMap does instead.

    The API server gives up on each after `timeout` seconds, and then goes by `failure_policy`.
    """

    request_queue_size = 128

    def __init__(
        self,
        api: Api,
        directory: Path,
        namespaces: Sequence[str],
        *,
        timeout: int = 30,
        failure_policy: str = "Fail",
        config_maps: bool = False,
    ) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.stalled: list[str] = []  # the namespace of each update that has been made to hang
        self.is_called = False
        self.closing = threading.Event()
        self._api = api
        self._config_maps = config_maps
        self._namespaces = list(namespaces)
        self._name = f"{secrets.token_hex(4)}.tenant.example"
        self._terms = {"timeoutSeconds": timeout, "failurePolicy": failure_policy}
        ensure_certificate(directory, ["127.0.0.1"])
        self._authority = (directory / AUTHORITY).read_bytes()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(directory / CERTIFICATE, directory / KEY)
        self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        self._api.create(_CONFIGURATIONS, {"metadata": {"name": self._name}, "webhooks": [self._webhook()]})
        eventually(
            lambda: self._api.create_pod(self._namespaces[0], _PROBE, dry_run=True) and self.is_called,
            "the API server to call the stalling webhook",
        )
        return self

    def __exit__(self, *_: object) -> None:
        self._api.delete(f"{_CONFIGURATIONS}/{self._name}")
        self.closing.set()
        self.shutdown()
        self.server_close()

    def _webhook(self) -> Json:
        """It is called for new pods too, which it admits at once, so that a probe can tell it is live."""
        names = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": self._namespaces}
        pods = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
        stalled = (
            {"resources": ["configmaps"], "operations": ["*"]}
            if self._config_maps
            else {"operations": ["UPDATE"]}
        )
        return self._terms | {
            "name": self._name,
            "admissionReviewVersions": ["v1"],
            "clientConfig": {
                "url": f"https://127.0.0.1:{self.server_port}",
                "caBundle": base64.b64encode(self._authority).decode(),
            },
            "rules": [pods | {"operations": ["CREATE"]}, pods | stalled],
            "namespaceSelector": {"matchExpressions": [names]},
            "sideEffects": "None",
        }


class _Handler(ReviewHandler):
    server: StallingWebhook

    def admit(self, request: Json) -> Json:
        self.server.is_called = True
        if (request["operation"], request["kind"]["kind"]) != ("CREATE", "Pod"):
            self.server.stalled.append(request["namespace"])
            self.server.closing.wait()
        return {}
