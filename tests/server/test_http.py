import http.client
import json
import socket
import ssl
import subprocess
import sys
from contextlib import ExitStack, closing

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec

from testbed.server import Server
from testbed.waiting import eventually
from tests.builders import container, pod, review


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as running:
        yield running


def connect(server):
    context = ssl.create_default_context(cafile=server.ca)
    connection = http.client.HTTPSConnection("127.0.0.1", server.port, context=context, timeout=30)
    connection.connect()
    return closing(connection)


def test_the_generated_certificate_is_ecdsa_and_its_key_private(server):
    certificate = x509.load_pem_x509_certificate((server.cert_dir / "tls.crt").read_bytes())
    assert isinstance(certificate.public_key(), ec.EllipticCurvePublicKey)
    assert (server.cert_dir / "tls.key").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("path", "status"),
    [("/healthz", 200), ("/readyz", 200), ("/mutate", 405), ("/mutate/", 404), ("//readyz", 200)],
)
def test_routes_answer_and_never_redirect(server, path, status):
    response = server.get(path)
    assert (response.status_code, response.history) == (status, [])


def test_a_body_that_is_no_review_gets_400_with_the_cause(server):
    response = server.post(b'{"kind": "Pod"}', "/mutate?timeout=5s")
    assert (response.status_code, "not an AdmissionReview" in response.text) == (400, True)


def test_a_review_of_18_mebibytes_is_answered(server):
    assert "patch" in server.review(review(pod(container(heap="1g"), padding="x" * (18 << 20))))


def test_a_large_review_that_follows_another_at_once_is_answered(server):
    body = json.dumps(review(pod(padding="x" * 200_000))).encode()
    head = b"POST /mutate HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n" % len(body)
    with connect(server) as connection:
        connection.sock.sendall(
            b"%s\r\n%s" % (head, body) * 4 + b"%sConnection: close\r\n\r\n%s" % (head, body)
        )
        assert b"".join(iter(lambda: connection.sock.recv(65536), b"")).count(b'"allowed":true') == 5


def test_an_oversize_body_gets_413_before_it_is_sent(server):
    with connect(server) as connection:
        connection.putrequest("POST", "/mutate")
        connection.putheader("Content-Length", str(1 << 30))
        connection.endheaders()
        assert connection.getresponse().status == 413


@pytest.mark.parametrize(
    "body", [lambda: b" " * (21 << 20), lambda: [b" " * (1 << 20)] * 21], ids=["sized", "chunked"]
)
def test_a_client_that_sends_all_of_an_oversize_body_can_read_the_413(server, body):
    with connect(server) as connection:
        connection.request("POST", "/mutate", body())
        assert connection.getresponse().status == 413


def test_idle_connections_hold_nothing_up_and_stay_usable(server):
    with ExitStack() as stack:
        idle = [stack.enter_context(connect(server)) for _ in range(100)]
        stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
        assert server.review(review(pod()))["allowed"]
        idle[0].request("POST", "/mutate", json.dumps(review(pod())))
        assert idle[0].getresponse().status == 200


def test_logs_are_json_lines_without_environment_values(server):
    env = [{"name": "JAVA_TOOL_OPTIONS", "value": "-Dpassword=hunter2 -Xmx1.5hunter2"}]
    obj = pod(container(command=["java", "App"], env=env))
    obj["metadata"]["name"] = 'forged"\n{"level": "error"}'
    server.review(review(obj, uid="logged"))
    eventually(lambda: '"uid":"logged"' in server.output())
    entries = [json.loads(line) for line in server.output().splitlines()]
    assert entries[-1]["pod"] == obj["metadata"]["name"]
    assert "hunter2" not in server.output()
    assert any("namespace labels do not match" in entry["message"] for entry in entries)
    assert server.metrics().value("podshaper_warnings_total", reason="unknown-heap") == 1


@pytest.mark.parametrize(
    ("flag", "cause"),
    [("--policy", "cannot be read"), ("--kubeconfig", "absent"), ("--port", "cannot listen")],
)
def test_a_server_that_cannot_start_says_why(server, tmp_path, flag, cause):
    value = server.port if flag == "--port" else tmp_path / "absent"
    command = [sys.executable, "-m", "webhook", "serve", "--port", "0", flag, str(value)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, cause in done.stderr, "Traceback" in done.stderr) == (1, True, False)
    assert "internal error" not in done.stderr
