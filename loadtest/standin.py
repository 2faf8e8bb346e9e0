"""This module stands in for an API server, where etcd could not hold so many objects on a small machine."""

import itertools
import json
import queue
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from testbed.api import Json
from webhook.formats.history import PAGES

Collections = Mapping[str, tuple[int, Callable[[int], str]]]
"""Each resource has a count, and a function that makes the JSON of the object with a given number."""

EXPIRED = b'{"type":"ERROR","object":{"code":410}}\n'
_DIGEST = "configmaps", "podshaper-digest"


class StandIn(ThreadingHTTPServer):
    """This is just enough of an API server for podshaper. Objects are made up as they are listed."""

    request_queue_size = 64

    def __init__(self, kubeconfig: Path, collections: Collections) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.kubeconfig = kubeconfig
        self.collections = collections
        self.changes: dict[str, queue.Queue[bytes]] = defaultdict(lambda: queue.Queue(1000))
        self.stored: dict[tuple[str, str], Json] = {}  # the Lease and the ConfigMaps, by kind and name
        self.listed: Counter[str] = Counter()
        self.versions = itertools.count(1)

    @property
    def digest(self) -> str:
        return str(self.stored.get(_DIGEST, {}).get("data", {}).get("digest.json", ""))

    def remembers(self, text: str) -> bool:
        """Says whether any page of the OOM history holds this text."""
        pages = (self.stored.get((_DIGEST[0], name), {}).get("data", {}) for name in PAGES)
        return text in self.digest or any(text in each for page in pages for each in page.values())

    def handle_error(self, *_: object) -> None:
        """podshaper is killed with its watches open, which is no error."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: StandIn

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        query, (*_, parent, kind) = dict(parse_qsl(url.query)), url.path.split("/")
        if "watch" in query:
            self._watch(
                self.server.changes[query.get("fieldSelector", "").partition("metadata.name=")[2] or kind]
            )
        elif "limit" in query:
            # podshaper lists single objects of its own by a field selector, and none is made up.
            listed = "" if "fieldSelector" in query else kind
            self._list(listed, int(query.get("continue", 0)), int(query["limit"]))
        else:
            found = self.server.stored.get((parent, kind))
            self._reply(json.dumps(found or {}), 200 if found else 404)

    def _write(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        kind = self.path.split("/")[-1 if self.command == "POST" else -2]
        key = kind, body["metadata"]["name"] if self.command == "POST" else self.path.rpartition("/")[2]
        metadata = self.server.stored.get(key, {}).get("metadata", {}) | body["metadata"]
        version = str(next(self.server.versions))
        body["metadata"] = metadata | {"namespace": "podshaper-system", "resourceVersion": version}
        self.server.stored[key] = body
        if key[1] in (_DIGEST[1], *PAGES):
            self.server.changes[key[1]].put(json.dumps({"type": "MODIFIED", "object": body}).encode() + b"\n")
        self._reply(json.dumps({"metadata": body["metadata"]}))

    do_POST = do_PUT = do_PATCH = _write

    def _list(self, kind: str, start: int, limit: int) -> None:
        count, make = self.server.collections.get(kind, (0, str))
        end = min(count, start + limit)
        metadata = json.dumps({"resourceVersion": "1", "continue": str(end) if end < count else ""})
        self._reply(f'{{"metadata":{metadata},"items":[{",".join(map(make, range(start, end)))}]}}')
        self.server.listed[kind] += end == count

    def _watch(self, changes: "queue.Queue[bytes]") -> None:
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        lines = b""
        with suppress(queue.Empty):
            while lines != EXPIRED:
                lines = changes.get(timeout=30)
                self.wfile.write(b"%x\r\n%s\r\n" % (len(lines), lines))
        self.wfile.write(b"0\r\n\r\n")

    def _reply(self, text: str, status: int = 200) -> None:
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def stand_in(kubeconfig: Path, collections: Collections) -> Iterator[StandIn]:
    with StandIn(kubeconfig, collections) as server:
        config = {
            "current-context": "replay",
            "clusters": [{"name": "replay", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
            "contexts": [{"name": "replay", "context": {"cluster": "replay"}}],
        }
        kubeconfig.write_text(json.dumps(config))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
