"""A small HTTP server on loopback, whose answers a test gives. It plays a Spark driver, or a proxy."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Request(BaseHTTPRequestHandler):
    body: bytes

    def answer(self, body: object, status: int = 200, **headers: str) -> None:
        """Sends bytes as they are, and anything else as JSON."""
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(data))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextmanager
def http_server(handle: Callable[[Request], None]) -> Iterator[int]:
    """Yields the server's port."""

    def respond(request: Request) -> None:
        with suppress(OSError):  # The client may hang up.
            request.body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
            handle(request)

    with ThreadingHTTPServer(
        ("127.0.0.1", 0), type("Handler", (Request,), {"do_GET": respond, "do_POST": respond})
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
