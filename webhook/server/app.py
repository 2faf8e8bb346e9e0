"""What a worker serves. It answers `POST /mutate` itself, and hands every other request to Flask."""

import asyncio
import io
import sys
from concurrent.futures import ThreadPoolExecutor
from time import monotonic, perf_counter
from urllib.parse import unquote_to_bytes

import flask

from webhook.budget import REVIEW_BYTES
from webhook.https.http import HttpRequest, HttpResponse, Refusal
from webhook.https.listener import Limit
from webhook.https.stream import Certificate
from webhook.kube.review import NotAReviewError
from webhook.server.admission import admit
from webhook.server.metrics import Metrics, Reporter
from webhook.server.routes import create_routes
from webhook.server.runtime import Runtime
from webhook.shaping.room import Grants

_UNTRUSTED = Refusal(403, "this route needs the API server's client certificate")
_REQUEST_BYTES = 32 * 1024  # A request that waits for a thread counts as this much more than its body.


class App:
    """Each worker has one of these, around its own `Runtime`."""

    def __init__(self, runtime: Runtime, metrics: Metrics) -> None:
        self._runtime = runtime
        self._reporter = Reporter(metrics)
        self._grants = Grants(monotonic, runtime.settings.replicas * runtime.settings.workers)
        routes = create_routes(runtime, metrics.registry)
        # Validating a policy can take seconds, and a probe must not wait behind that.
        self._posts, self._probes = _Threads(routes), _Threads(routes)

    def refusal_of_posts(self, certificate: Certificate | None) -> Refusal | None:
        settings = self._runtime.settings
        if settings.client_ca is None:
            return None
        if not certificate:
            return _UNTRUSTED
        names = {value for part in certificate["subject"] for key, value in part if key == "commonName"}
        return _UNTRUSTED if settings.client_name and names.isdisjoint(settings.client_name) else None

    def respond(self, request: HttpRequest) -> HttpResponse | asyncio.Future[HttpResponse]:
        if request.method != b"POST":
            return self._probes.respond(request)
        if request.path != b"/mutate":
            return self._posts.respond(request)
        runtime, started = self._runtime, perf_counter()
        try:
            answer = admit(request.body, runtime.policy.current, runtime.facts, self._grants)
        except NotAReviewError as error:
            self.refused(Refusal(400, str(error)))
            return HttpResponse.text(400, str(error))
        self._reporter.answered(answer, perf_counter() - started)
        return HttpResponse(answer.reply)

    def refused(self, refusal: Refusal) -> None:
        self._reporter.refused(refusal.status, refusal.cause)

    def dropped(self, limit: Limit) -> None:
        self._reporter.metrics.dropped(limit)

    def drain(self) -> float:
        """Makes `/readyz` fail, and returns for how many seconds to go on answering."""
        self._runtime.is_draining = True
        return self._runtime.settings.shutdown_delay


class _Threads:
    """Threads that run Flask off the event loop. Their queue is bounded, even if its clients have gone."""

    def __init__(self, routes: flask.Flask) -> None:
        self._routes = routes
        self._pool = ThreadPoolExecutor(2, "routes")
        self._waiting_bytes = 0

    def respond(self, request: HttpRequest) -> HttpResponse | asyncio.Future[HttpResponse]:
        if self._waiting_bytes > REVIEW_BYTES:
            return HttpResponse.text(503, "too many requests are waiting")
        size = len(request.body) + len(request.path) + _REQUEST_BYTES

        def release(_: object) -> None:
            self._waiting_bytes -= size

        self._waiting_bytes += size
        response = asyncio.get_running_loop().run_in_executor(self._pool, self._call, request)
        response.add_done_callback(release)
        return response

    def _call(self, request: HttpRequest) -> HttpResponse:
        environ = {
            # Flask would leave out the body whose length the reply to HEAD states.
            "REQUEST_METHOD": "GET" if request.method == b"HEAD" else request.method.decode(),
            "PATH_INFO": unquote_to_bytes(request.path).decode("latin-1"),
            "CONTENT_LENGTH": str(len(request.body)),
            "SERVER_NAME": "podshaper",
            "SERVER_PORT": "443",
            "SERVER_PROTOCOL": "HTTP/1.1",
            "wsgi.url_scheme": "https",
            "wsgi.input": io.BytesIO(request.body),
            "wsgi.errors": sys.stderr,
        }
        reply = flask.Response.from_app(self._routes, environ, buffered=True)
        headers = "".join(f"{name}: {value}\r\n" for name, value in reply.headers if name != "Content-Length")
        return HttpResponse(reply.get_data(), reply.status_code, headers.encode("latin-1"))
