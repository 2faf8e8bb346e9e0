"""How a connection's bytes become requests, however they are cut up or spoiled. The fuzzing is seeded."""

import contextlib
import json
import random
import re
from itertools import pairwise

import pytest

from testbed.server import Server
from testbed.uploads import connect
from tests.builders import container, pod, review
from webhook.https.http import CONTINUE, LARGEST_HEAD, HttpRequest, Refusal, RequestReader

POST = b"POST /mutate HTTP/1.1\r\nHost: a\r\n"
LAST = b"GET /healthz HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n"
SPOILERS = (
    *(b"\r", b"\n", b"\0", b" ", b":", b"\xff", b"-1", b"9" * 30, b"0\r\n\r\n", b"%ff", b"//", b"http://["),
    *(
        b"Content-Length: 5\r\n",
        b"Transfer-Encoding: chunked\r\n",
        b"Connection: upgrade\r\nUpgrade: h2c\r\n",
    ),
)


def read(*pieces):
    """Returns what would be answered, which ends with the first refusal."""
    reader, found = RequestReader(), []
    for piece in pieces:
        reader.feed(piece)
        while reader.waiting:
            found.append(reader.waiting.popleft())
            if isinstance(found[-1], Refusal):
                return found
    return found


def cut(data, chance):
    places = sorted(chance.sample(range(1, len(data)), min(len(data) - 1, chance.choice([1, 5, 40]))))
    return [data[start:end] for start, end in pairwise([0, *places, len(data)])]


def framed(body, chance):
    head = POST + chance.choice([b"", b"Expect: 100-continue\r\n"])
    if chance.random() < 0.5:
        return b"%s%s: %d\r\n\r\n%s" % (
            head,
            chance.choice([b"Content-Length", b"content-length"]),
            len(body),
            body,
        )
    chunks = b"".join(
        b"%x%s\r\n%s\r\n" % (len(part), chance.choice([b"", b";a=b"]), part) for part in cut(body, chance)
    )
    trailer = chance.choice([b"", b"Checksum: 1\r\n"])
    return b"%sTransfer-Encoding: chunked\r\n\r\n%s0\r\n%s\r\n" % (head, chunks, trailer)


def spoiled(data, chance):
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(chance.choice([90, len(data)]))
        data = data[:at] + chance.choice([b"", *SPOILERS]) + data[at + chance.randint(0, 2) :]
    return data


def test_requests_are_the_same_however_they_are_framed_and_cut():
    chance = random.Random(1)
    for _ in range(500):
        bodies = [chance.randbytes(chance.randint(2, 300)) for _ in range(chance.randint(1, 4))]
        found = read(*cut(b"".join(framed(body, chance) for body in bodies), chance))
        assert [each for each in found if each != CONTINUE] == [
            HttpRequest(b"POST", b"/mutate", body, False) for body in bodies
        ]


def test_a_spoiled_request_has_the_same_fate_however_it_is_cut():
    chance, refused = random.Random(2), 0
    for _ in range(3000):
        data = spoiled(framed(b'{"kind": "Pod"}', chance), chance) + LAST
        whole, in_pieces = (
            [getattr(each, "status", each) for each in read(*how) if each != CONTINUE]
            for how in ([data], cut(data, chance))
        )
        assert whole == in_pieces, data
        refused += 400 in whole
    assert 1000 < refused < 2900


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (b"hello\r\n\r\n", 400),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400),
        (POST + b"Content-Length: -1\r\n\r\n", 400),
        (POST + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", 400),
        (POST + b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400),
        (POST + b"Content-Length : 1\r\n\r\na", 400),
        (POST + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n", 400),
        (POST + b"Connection: upgrade\r\nUpgrade: h2c\r\nContent-Length: 1\r\n\r\na", 400),
        (POST + b"Expect: 100-continue\r\nContent-Length: 99999999\r\n\r\n", 413),
        (POST + b"A: " + b"a" * LARGEST_HEAD, 431),
        (b"GET /" + b"a" * LARGEST_HEAD, 431),
    ],
    ids=range(11),
)
def test_a_request_that_cannot_be_trusted_is_refused_and_not_answered(data, status):
    assert [each.status for each in read(data)] == [status]


def test_a_trailer_is_not_taken_for_a_header():
    head = POST + b"Expect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n"
    assert read(head, b"0\r\n", *[b"Expect: 100-continue\r\nA: b\r\n"] * 3) == [CONTINUE]


@pytest.mark.parametrize(
    ("start", "more"),
    [(b"0\r\nA: ", b"a"), (b"0\r\n", b"A: b\r\n"), (b"1;a=", b"b")],
    ids=["one trailer", "many", "an extension"],
)
def test_trailers_are_refused_at_the_size_that_headers_are(start, more):
    head, record = POST + b"Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n" + start, more * (16384 // len(more))
    assert read(head, *[record] * 3) == []
    assert [each.status for each in read(head, *[record] * 5)] == [431]


def test_a_length_may_start_with_any_number_of_zeros():
    head = POST + b"Content-Length: " + b"0" * 5000
    assert read(head + b"2\r\n\r\na", b"b") == [HttpRequest(b"POST", b"/mutate", b"ab", False)]
    assert [each.status for each in read(head + b"99999999\r\n\r\n")] == [413]


@pytest.mark.parametrize(
    ("line", "path", "is_last"),
    [
        (b"GET /a?timeout=5s HTTP/1.1", b"/a", False),
        (b"GET https://podshaper:443/a/b?c HTTP/1.1", b"/a/b", False),
        (b"GET /a HTTP/1.1\r\nConnection: close", b"/a", True),
        (b"GET /a HTTP/1.0\r\nConnection: keep-alive", b"/a", True),
    ],
)
def test_the_path_and_the_end_of_the_connection_are_read_from_the_head(line, path, is_last):
    assert read(line + b"\r\n\r\n") == [HttpRequest(b"GET", path, b"", is_last)]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as running:
        yield running


def exchange(server, pieces):
    """Sends each piece as a TLS record of its own, and returns all that comes back."""
    with connect(server) as connection:
        for piece in pieces:
            connection.sendall(piece)
        return b"".join(iter(lambda: connection.recv(65536), b""))


def reviewed(uid):
    return json.dumps(review(pod(container(heap="1g")), uid=uid)).encode()


def test_reviews_and_other_routes_on_one_connection_are_answered_in_order(server):
    chance, probe = random.Random(3), b"GET /readyz HTTP/1.1\r\nHost: a\r\n\r\n"
    for _ in range(40):
        wanted = [chance.choice(["ok", f"r{number}"]) for number in range(6)]
        requests = [probe if each == "ok" else framed(reviewed(each), chance) for each in wanted]
        replies = exchange(server, cut(b"".join(requests) + LAST, chance)).decode()
        assert re.findall(r'(?:"uid":"|\r\n\r\n)(r\d|ok)', replies) == [*wanted, "ok"]


def test_spoiled_requests_get_no_server_error_and_leave_the_worker_as_it_was(server):
    chance, statuses, before = random.Random(4), set(), server.workers()
    for _ in range(300):
        data = spoiled(chance.choice([framed(reviewed("a"), chance), LAST + b" " * 40]), chance)
        with connect(server) as connection:
            for piece in cut(data, chance):
                connection.sendall(piece)
            if any(each != CONTINUE for each in read(data)):  # Otherwise the server rightly waits for more.
                statuses.add(connection.recv(65536)[9:12])
            with contextlib.suppress(OSError):
                connection.sendall(LAST)
    assert {b"200", b"400"} <= statuses <= {b"100", b"200", b"400", b"404", b"405", b"413"}
    assert ("patch" in server.review(review(pod(container(heap="1g")))), server.workers()) == (True, before)
    assert '"level":"error"' not in server.output()


def test_a_client_that_expects_100_continue_gets_it_before_it_sends_its_body(server):
    body = reviewed("patient")
    with connect(server) as connection:
        connection.sendall(POST + b"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n" % len(body))
        assert connection.recv(65536) == CONTINUE
        connection.sendall(body)
        assert b'"uid":"patient"' in connection.recv(65536)


def test_head_gets_the_length_and_no_body(server):
    replies = exchange(server, [b"HEAD /healthz HTTP/1.1\r\nHost: a\r\n\r\n", LAST])
    assert (replies.count(b"content-length: 3\r\n"), replies.count(b"ok\n")) == (2, 1)
