"""An admission webhook that denies with a status of its own choosing, as Strimzi's drain cleaner does."""

import base64
import secrets
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import ThreadingHTTPServer
from pathlib import Path

from testbed.api import Api, Json
from testbed.neighbours import ReviewHandler
from testbed.waiting import eventually
from webhook.tls.directory import AUTHORITY, CERTIFICATE, KEY, ensure_certificate

_CONFIGURATIONS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
_PROBE = {"metadata": {"name": "probe"}, "spec": {"containers": [{"name": "main", "image": "probe"}]}}


@contextmanager
def denying_webhook(api: Api, directory: Path, namespace: str, status: Json) -> Iterator[None]:
    """Has every eviction and resize of a namespace's pods denied with this status."""
    is_called = threading.Event()

    class Handler(ReviewHandler):
        def admit(self, request: Json) -> Json:
            is_called.set()
            return {"allowed": False, "status": status} if request.get("subResource") else {}

    ensure_certificate(directory, ["127.0.0.1"])
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(directory / CERTIFICATE, directory / KEY)
    name = f"{secrets.token_hex(4)}.tenant.example"
    resources = ["pods", "pods/eviction", "pods/resize"]  # Pods themselves only show that it is in force.
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        webhook = {
            "name": name,
            "admissionReviewVersions": ["v1"],
            "clientConfig": {
                "url": f"https://127.0.0.1:{server.server_port}",
                "caBundle": base64.b64encode((directory / AUTHORITY).read_bytes()).decode(),
            },
            "rules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "resources": resources, "operations": ["*"]}
            ],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "sideEffects": "None",
        }
        api.create(_CONFIGURATIONS, {"metadata": {"name": name}, "webhooks": [webhook]})
        try:
            eventually(lambda: api.create_pod(namespace, _PROBE, dry_run=True) and is_called.is_set(), name)
            yield
        finally:
            api.delete(f"{_CONFIGURATIONS}/{name}")
            server.shutdown()
