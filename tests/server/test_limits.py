"""The limits on time, bytes and connections, made small, on a real listener with a stand-in application."""

import asyncio
import contextlib
import gc
import queue
import socket
import ssl
import threading

import pytest
import uvloop

from testbed.waiting import eventually
from webhook.https.http import ConnectionStage, HttpResponse
from webhook.https.listener import SECONDS, Connection, HttpListener, Limits
from webhook.tls.directory import ensure_certificate, read_directory
from webhook.tls.identity import Identity

GET = b"GET /3 HTTP/1.1\r\n\r\n"


def upload(length, sent):
    return b"POST /3 HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (length, b" " * sent)


class Rig:
    """This is also the application. It answers with as many bytes as the path says."""

    def __init__(self, folder, stack):
        ensure_certificate(folder, ["127.0.0.1"])
        self.folder, self.stack, self.drops, self.answered = folder, stack, [], 0
        self.socket = stack.enter_context(socket.create_server(("127.0.0.1", 0)))

    def refusal_of_posts(self, _certificate):
        return None

    def respond(self, request):
        self.answered += 1
        return HttpResponse(b"x" * int(request.path[1:]))

    def refused(self, _refusal):
        pass

    def dropped(self, limit):
        self.drops.append(limit)

    def start(self, **limits):
        started = queue.Queue()

        async def serve():
            stop, tls = asyncio.Event(), Identity(*read_directory(self.folder)).context
            listener = HttpListener(self.socket, tls, self, Limits(**limits))
            started.put((listener, stop))
            await stop.wait()
            listener.stop()

        thread = threading.Thread(target=lambda: uvloop.run(serve()))
        thread.start()
        self.listener, stop = started.get(timeout=30)
        self.stack.callback(thread.join)
        self.stack.callback(self.listener.loop.call_soon_threadsafe, stop.set)

    @contextlib.contextmanager
    def one_turn(self):
        """Holds the loop, so that it then finds all that has happened meanwhile at once."""
        is_held, is_over = threading.Event(), threading.Event()
        self.listener.loop.call_soon_threadsafe(lambda: is_held.set() or is_over.wait(30))
        assert is_held.wait(30)
        yield
        is_over.set()

    def dial(self):
        return self.stack.enter_context(socket.create_connection(self.socket.getsockname(), timeout=30))

    def send(self, data=b""):
        context = ssl.create_default_context(cafile=self.folder / "ca.crt")
        connection = self.stack.enter_context(context.wrap_socket(self.dial(), server_hostname="127.0.0.1"))
        connection.sendall(data)
        return connection


@pytest.fixture
def rig(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Rig(tmp_path, stack)


def status(connection):
    return connection.recv(65536)[9:12]


def test_an_idle_connection_outlasts_the_api_servers_and_a_body_its_longest_time_out():
    assert (SECONDS[ConnectionStage.IDLE] > 90, SECONDS[ConnectionStage.BODY] >= 30) == (True, True)


@pytest.mark.parametrize(
    ("stage", "data", "reply", "drops"),
    [
        ("handshake", None, b"", ["time"]),
        ("idle", b"", b"", []),
        ("head", b"POST /3 HT", b"408", ["time"]),
        ("body", upload(10, 5), b"408", ["time"]),
    ],
)
def test_a_connection_that_stays_at_one_stage_is_ended(rig, stage, data, reply, drops):
    rig.start(seconds=dict.fromkeys(SECONDS, 300) | {stage: 0.1})
    assert (status(rig.dial() if data is None else rig.send(data)), rig.drops) == (reply, drops)


def test_a_trickle_does_not_win_a_request_more_time(rig):
    rig.start(seconds=SECONDS | {"body": 0.3})
    connection = rig.send(upload(100_000, 1))
    eventually(lambda: connection.sendall(b" ") or rig.drops, interval=0.01)
    assert status(connection) == b"408"


@pytest.mark.parametrize(("stage", "data"), [("reply", b"GET /30000000 HTTP/1.1\r\n\r\n"), ("closing", b"?")])
def test_a_client_that_neither_reads_nor_closes_is_let_go(rig, stage, data):
    rig.start(seconds=dict.fromkeys(SECONDS, 300) | {stage: 0.5})
    rig.send(data)
    eventually(lambda: not rig.listener.connections)
    assert rig.listener.buffered_bytes == 0


def test_a_client_that_says_a_last_word_and_resets_its_connection_is_let_go_at_once(rig):
    rig.start(seconds=dict.fromkeys(SECONDS, 300))
    connection = rig.send(b"GET /1 HTTP/1.0\r\n\r\n")
    assert status(connection) == b"200"
    with rig.one_turn():
        connection.sendall(b"bye")
        connection.close()  # The server's own goodbye is unread, so this resets the connection.
    eventually(lambda: not rig.listener.connections, timeout=10)


def test_the_replies_of_one_turn_each_go_to_their_own_client(rig):
    rig.start()
    connections = [rig.send() for _ in range(30)]
    with rig.one_turn():
        for size, connection in enumerate(connections):
            connection.sendall(b"GET /%d HTTP/1.1\r\n\r\n" % size)
    assert [len(each.recv(65536).partition(b"\r\n\r\n")[2]) for each in connections] == [*range(30)]


def test_a_client_that_sends_ahead_waits_until_it_reads_and_then_gets_every_reply(rig):
    rig.start()
    connection = rig.send(b"GET /5000000 HTTP/1.1\r\n\r\n" * 9 + b"GET /1 HTTP/1.0\r\n\r\n")
    eventually(lambda: rig.listener.buffered_bytes >= 5_000_000)
    assert rig.answered < 5
    replies = b"".join(iter(lambda: connection.recv(1 << 20), b""))
    assert (replies.count(b" 200 OK"), replies.count(b"xxxxx")) == (10, 9_000_000)


def test_over_the_budget_a_large_stalled_upload_gives_way_to_small_and_to_fresh_ones(rig):
    rig.start(buffered_bytes=1_000_000)
    stalled, small = rig.send(upload(900_001, 900_000)), rig.send(upload(1001, 1000))
    eventually(lambda: rig.listener.buffered_bytes > 901_000)
    fresh = rig.send(upload(950_000, 950_000))
    small.sendall(b" ")
    assert ([status(each) for each in (stalled, small, fresh)], rig.drops) == (
        [b"503", b"200", b"200"],
        ["bytes"],
    )
    eventually(lambda: rig.listener.buffered_bytes == 0)


def test_at_the_most_connections_a_stalled_one_gives_way_before_an_idle_one(rig):
    rig.start(connections=3, seconds=SECONDS | {"idle": 1e6})
    idle, stalled, other = rig.send(), rig.dial(), rig.send()
    assert (status(rig.send(GET)), status(stalled), rig.drops) == (b"200", b"", ["connections"])
    for each in (idle, other):
        each.sendall(GET)
        assert status(each) == b"200"


def test_a_flood_of_silent_connections_spares_one_that_is_kept_alive(rig):
    rig.start(connections=4, seconds=SECONDS | {"handshake": 1e6})
    kept_alive = rig.send(GET)
    assert status(kept_alive) == b"200"
    for _ in range(10):
        rig.dial()
    eventually(lambda: len(rig.drops) == 7)
    kept_alive.sendall(GET)
    assert status(kept_alive) == b"200"


def test_an_error_in_the_application_is_a_500_that_quotes_nothing(rig, caplog):
    rig.start()
    connection = rig.send(b"GET /hunter2 HTTP/1.1\r\n\r\n")
    assert status(connection) == b"500"
    connection.sendall(GET)
    assert status(connection) == b"200"
    assert [each.fields for each in caplog.records] == [{"error": "ValueError"}]


def test_a_closed_connection_leaves_nothing_for_the_garbage_collector(rig):
    rig.start()
    gc.collect()
    gc.disable()
    try:
        for data in (GET, b"?", upload(10, 5), b"GET /1 HTTP/1.0\r\n\r\n"):
            rig.send(data).close()
        rig.dial().close()
        assert status(rig.send(GET)) == b"200"
        eventually(lambda: sum(isinstance(each, Connection) for each in gc.get_objects()) == 1)
        assert sum(type(each).__name__ == "RequestReader" for each in gc.get_objects()) == 1
    finally:
        gc.enable()


def test_a_connection_that_is_dropped_before_its_part_of_a_turn_costs_the_others_nothing(rig, caplog):
    rig.start(buffered_bytes=20_000)
    newer, older, ordinary = rig.send(), rig.send(upload(100_000, 15_000)), rig.send()
    eventually(lambda: rig.listener.buffered_bytes > 15_000 and len(rig.listener.connections) == 3)
    for each in (newer, ordinary):  # The reply shows that the server has finished the handshake.
        each.sendall(GET)
        assert status(each) == b"200"
    with rig.one_turn():
        for each, data in ((newer, upload(100_000, 10_000)), (older, b" "), (ordinary, GET)):
            each.sendall(data)
    assert (status(older), status(ordinary), caplog.records) == (b"503", b"200", [])


def test_a_bug_that_one_connection_meets_ends_only_that_one(rig, monkeypatch):
    rig.start()
    unlucky, ordinary = rig.send(GET), rig.send(GET)
    assert (status(unlucky), status(ordinary)) == (b"200", b"200")
    encode = HttpResponse.encode
    monkeypatch.setattr(
        HttpResponse, "encode", lambda self, *args: encode(self, *args) if self.body else 1 / 0
    )
    with rig.one_turn():
        unlucky.sendall(b"GET /0 HTTP/1.1\r\n\r\n")
        ordinary.sendall(GET)
    assert (status(ordinary), status(unlucky)) == (b"200", b"")
