"""The two webhooks that podshaper is measured against: `python -m loadtest.peers floor|flask`."""

import base64
import copy
import json
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, cast

import click
import flask
import jsonpatch
from gunicorn.app.base import BaseApplication

from loadtest.workloads import SELECTOR, TOLERATION
from webhook.https.http import ConnectionStage
from webhook.https.listener import SECONDS
from webhook.process.settings import listen
from webhook.server.worker import GunicornLogger, WebhookServer
from webhook.tls.certificates import service_names
from webhook.tls.directory import ensure_certificate, read_directory
from webhook.tls.identity import Identity

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

KEEP_ALIVE_SECONDS = SECONDS[ConnectionStage.IDLE]


class _Logger(GunicornLogger):
    access_log_enabled = False  # gunicorn would work this out again for every request.


class Floor:
    """This ASGI application finds the uid without parsing, and returns a constant patch."""

    def __init__(self, patch: str) -> None:
        response = {"uid": "%s", "allowed": True, "patchType": "JSONPatch", "patch": patch}
        self._reply = json.dumps(_envelope(response)).encode()

    async def __call__(self, _scope: Message, receive: Receive, send: Send) -> None:
        message = await receive()
        start = message["body"][:512]
        while message.get("more_body"):
            message = await receive()
        reply = self._reply % start.partition(b'"uid":"')[2].partition(b'"')[0]
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(reply))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": reply})


class StockFlask(BaseApplication):  # type: ignore[misc]
    """The usual way to write one: copy the pod, edit the copy, and diff the two."""

    def __init__(self, port: int, cert_dir: Path, size: str) -> None:
        self._size = size
        self._options = {
            "bind": f"127.0.0.1:{port}",
            "worker_class": "gthread",
            "threads": 8,
            "keepalive": KEEP_ALIVE_SECONDS,
            "certfile": str(cert_dir / "tls.crt"),
            "keyfile": str(cert_dir / "tls.key"),
            "control_socket_disable": True,
        }
        super().__init__()

    def load_config(self) -> None:
        for name, value in self._options.items():
            self.cfg.set(name, value)

    def load(self) -> flask.Flask:
        app = flask.Flask(__name__)
        app.add_url_rule("/readyz", "ready", lambda: "ok")
        app.add_url_rule("/mutate", "mutate", self._mutate, methods=["POST"])
        return app

    def _mutate(self) -> dict[str, Any]:
        request = flask.request.get_json()["request"]
        pod = copy.deepcopy(request["object"])
        for side in ("requests", "limits"):
            pod["spec"]["containers"][0]["resources"].setdefault(side, {})["memory"] = self._size
        pod["spec"]["tolerations"].append(TOLERATION)
        pod["spec"]["nodeSelector"] = SELECTOR
        patch = base64.b64encode(jsonpatch.make_patch(request["object"], pod).to_string().encode()).decode()
        return _envelope({"uid": request["uid"], "allowed": True, "patchType": "JSONPatch", "patch": patch})


def _envelope(response: dict[str, Any]) -> dict[str, Any]:
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}


@click.command()
@click.argument("peer", type=click.Choice(["floor", "flask"]))
@click.option("--port", type=int)
@click.option("--cert-dir", type=click.Path(path_type=Path))
@click.option("--namespace")
@click.option("--answer", help="The floor's patch in base64, or the memory that Flask sets.")
def main(peer: str, port: int, cert_dir: Path, namespace: str, answer: str) -> None:
    ensure_certificate(cert_dir, service_names("podshaper", namespace))
    if peer == "flask":
        StockFlask(port, cert_dir, answer).run()
    else:
        listener = listen("127.0.0.1", port).detach()
        tls = Identity(*read_directory(cert_dir)).context
        options: dict[str, Any] = {
            "worker_class": "asgi",
            "asgi_loop": "uvloop",
            "asgi_lifespan": "off",
            "asgi_disconnect_grace_period": 0,
            "http_parser": "fast",
            "keepalive": KEEP_ALIVE_SECONDS,
            "graceful_timeout": 1,
            "certfile": "/dev/null",  # This only turns TLS on.
            "ssl_context": lambda _config, _default: tls,
            "forwarded_allow_ips": "",
            "logger_class": _Logger,
        }
        WebhookServer(lambda _: cast(Any, Floor(answer)), tls, listener=listener, workers=1, **options).run()


if __name__ == "__main__":
    main()
