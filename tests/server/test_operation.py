import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
import requests
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec

from testbed.api import https_session
from testbed.metrics import Metrics
from testbed.server import Server
from testbed.waiting import eventually
from tests.builders import container, pod, review
from webhook.server import metrics
from webhook.server.admission import Answer
from webhook.shaping import Decision
from webhook.tls.certificates import KeyPair, make_authority
from webhook.tls.directory import ensure_certificate


def post(server, ca=None, **options):
    """On a connection of its own."""
    with https_session(ca or server.ca) as session:
        return session.post(
            f"{server.url}/mutate", json=review(pod(container(heap="1g"))), timeout=30, **options
        )


def test_after_sigterm_it_answers_with_connection_close(tmp_path):
    with Server(tmp_path, args=["--shutdown-delay", "300"]) as server:
        assert "connection" not in post(server).headers
        server.process.terminate()
        eventually(lambda: server.get("/readyz").status_code == 503)
        response = post(server)
        assert (response.headers["connection"], "patch" in response.json()["response"]) == ("close", True)


def test_after_sigterm_it_exits_cleanly_once_the_delay_is_over(tmp_path):
    with Server(tmp_path, args=["--shutdown-delay", "3"]) as server:
        assert post(server).ok
        signalled = time.monotonic()
        server.process.terminate()
        assert server.process.popen.wait(60) == 0
        assert time.monotonic() - signalled >= 3
        assert '"level":"error"' not in server.output()


def test_new_certificate_files_are_served_and_a_mismatched_pair_is_ignored(tmp_path):
    new = tmp_path / "new"
    ensure_certificate(new, ["127.0.0.1"])
    with Server(tmp_path) as server:
        shutil.copy(new / "tls.crt", server.cert_dir)
        eventually(lambda: "certificate files ignored" in server.output())
        assert post(server).ok
        shutil.copy(new / "tls.key", server.cert_dir)
        assert eventually(lambda: post(server, new / "ca.crt").ok, ignoring=(requests.ConnectionError,))


def client_certificate(path, authority, name):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    validity = now - timedelta(hours=1), now + timedelta(hours=1)
    builder = x509.CertificateBuilder(authority.certificate.subject, subject, key.public_key(), 1, *validity)
    pair = KeyPair(builder.sign(authority.key, hashes.SHA256()), key)
    path.write_bytes(pair.certificate_pem + pair.key_pem)
    return str(path)


def test_with_a_client_ca_only_the_named_client_may_send_reviews(tmp_path):
    authority, other = (make_authority(datetime.now(UTC), timedelta(days=1)) for _ in range(2))
    (tmp_path / "clients.crt").write_bytes(authority.certificate_pem)
    with Server(
        tmp_path, args=["--client-ca", str(tmp_path / "clients.crt"), "--client-name", "api"]
    ) as server:
        assert post(server, cert=client_certificate(tmp_path / "a", authority, "api")).status_code == 200
        assert post(server, cert=client_certificate(tmp_path / "b", authority, "node")).status_code == 403
        assert post(server).status_code == 403
        with pytest.raises(requests.ConnectionError):
            post(server, cert=client_certificate(tmp_path / "c", other, "api"))
        assert server.get("/healthz").ok


def test_any_worker_reports_the_sum_of_all(tmp_path):
    with Server(tmp_path, args=["--workers", "3"]) as server, ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda _: post(server).ok, range(60)))
        # A worker may count a review after it has sent the reply.
        eventually(lambda: sum(server.metrics().values("podshaper_reviews_total")) >= 60, "every count")
        for _ in range(6):
            server.session.close()
            scraped = server.metrics()
            assert scraped.values("podshaper_reviews_total") == [60]
            assert scraped.value("podshaper_review_duration_seconds_count") == 60
            assert scraped.value("podshaper_memory_added_bytes_total") == 60 * (2432 << 20)
            assert scraped.value("podshaper_policy_info") == 1


def test_rule_labels_are_bounded():
    counted = metrics.Metrics(list)
    for index in range(metrics.MOST_RULE_LABELS + 50):
        counted.answered([(Answer(b"", Decision(rules=(f"rule-{index}",)), "1", "jobs"), 0.001)])
    scraped = Metrics(counted.render().decode())
    assert len(scraped.samples("podshaper_rule_matches_total")) == metrics.MOST_RULE_LABELS + 1
    assert scraped.value("podshaper_rule_matches_total", rule="(other)") == 50


def test_a_probe_is_answered_only_on_a_dry_run(tmp_path):
    probe = pod(annotations={"podshaper.io/probe": "?"})
    with Server(tmp_path) as server:
        assert "patch" in server.review(review(probe, dryRun=True))
        assert "patch" not in server.review(review(probe))
