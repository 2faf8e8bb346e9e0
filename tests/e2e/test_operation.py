"""An install left to itself while things change and break, with `failurePolicy: Fail` to hide nothing."""

import base64
import json
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from testbed.api import Refused
from testbed.controlplane import ControlPlane
from testbed.install import BASE, MUTATING, VALIDATING, CommandFailed, Install
from testbed.pods import captured_pod, memory_of
from testbed.tools import tool
from testbed.traffic import is_shaped, steady_pods
from testbed.waiting import eventually
from webhook.formats import contract
from webhook.policy import parse_policy
from webhook.tls.certificates import issue, make_authority

POLICY = (BASE / "policy.yaml").read_text()
ROOMIER = POLICY.replace("memory: {}", "memory: {overhead: {factor: 0.25}}")
BROKEN = POLICY.replace("memory: {}", "memory: {overhed: {factor: 0.25}}")
DAY = timedelta(days=1)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    tool("kubectl")
    with ControlPlane(tmp_path_factory.mktemp("operation")) as plane, Install(plane) as install:
        install.kustomize()
        yield install


@pytest.fixture
def install(shared):
    """With the shipped policy, and whichever replicas the last test left: starting one takes seconds."""
    shared.patch_webhook(MUTATING, {"failurePolicy": "Fail"})
    store_policy(shared, POLICY)
    yield shared
    for replica in shared.webhook.started[-3:]:
        print(replica.output()[-3000:])  # pytest shows it if the test failed


@pytest.fixture
def running(install):
    """With two replicas."""
    if missing := max(0, 2 - len(install.webhook.ready)):
        install.webhook.start(missing)
    install.wait_until_live()
    wait_for_policy(install, POLICY)
    return install


@pytest.fixture
def stopped(install):
    """With no replica, before and after."""
    install.webhook.stop()
    yield install
    install.webhook.stop()


def store_policy(install, text):
    install.api.patch(install.policy, {"data": {contract.POLICY_KEY: text}})


def wait_for_policy(install, text):
    def in_force():
        return {each.metrics().policy_hash() for each in install.webhook.ready}

    eventually(lambda: in_force() == {parse_policy(text.encode()).hash}, "every replica to load the policy")


def encode(data):
    return base64.b64encode(data).decode()


def secret_of(install):
    return {
        key: base64.b64decode(value) for key, value in install.api.get(install.secret).get("data", {}).items()
    }


def bundle_of(install, path=MUTATING):
    return base64.b64decode(install.api.get(path)["webhooks"][0]["clientConfig"].get("caBundle", ""))


def has_converged(install):
    """The Secret, both caBundles and what every replica serves agree."""
    secret = secret_of(install)
    served = {each.certificate() for each in install.webhook.ready}
    bundles = {bundle_of(install), bundle_of(install, VALIDATING)}
    return secret.get("ca.key") and served == {secret["tls.crt"]} and bundles == {secret["ca.crt"]}


def wait_until_converged(install):
    eventually(
        lambda: has_converged(install), "one certificate everywhere", interval=0.2, ignoring=(Refused,)
    )


def create_executor(install):
    return install.api.create_pod(install.opted_in, captured_pod())


def bring_forward(install, key, seconds):
    """Signs the Secret's `tls.crt` or `ca.crt` again, the same but for expiring in so many seconds."""
    secret = secret_of(install)
    old = x509.load_pem_x509_certificate(secret[key])
    validity = old.not_valid_before_utc, datetime.now(UTC) + timedelta(seconds=seconds)
    builder = x509.CertificateBuilder(
        old.issuer,
        old.subject,
        old.public_key(),
        x509.random_serial_number(),
        *validity,
        list(old.extensions),
    )
    new = builder.sign(serialization.load_pem_private_key(secret["ca.key"], None), hashes.SHA256())
    install.api.patch(install.secret, {"data": {key: encode(new.public_bytes(serialization.Encoding.PEM))}})


def test_three_replicas_started_together_share_one_ca_and_rotate_it_unnoticed(stopped):
    """Each certificate is renewed with a third of its life left, and that third is a slow machine's margin.

    So the lifetimes are long, and the test skips the first two thirds of each when it is ready.
    """
    lifetime = 120
    almost_due = lifetime // 3 + 2
    stopped.api.delete(stopped.secret)
    replicas = stopped.webhook.start(3, [f"--cert-lifetime={lifetime}s", f"--ca-lifetime={lifetime}s"])
    wait_until_converged(stopped)
    stopped.wait_until_live()
    [first] = x509.load_pem_x509_certificates(bundle_of(stopped))

    def steps():
        lines = [json.loads(line) for each in replicas for line in each.output().splitlines()]
        return [line["message"] for line in sorted(lines, key=lambda line: line["time"]) if "secret" in line]

    with steady_pods(stopped, reconnect=True) as traffic:
        bring_forward(stopped, "tls.crt", almost_due)
        eventually(lambda: "certificate renewed" in steps(), "a renewal", interval=0.25)
        wait_until_converged(stopped)
        bring_forward(stopped, "ca.crt", almost_due)
        eventually(lambda: "old CA dropped" in steps(), "a whole rotation", timeout=90, interval=0.25)
        wait_until_converged(stopped)

    assert traffic.faults == []
    rotation = [step for step in steps() if step != "certificate renewed"]
    assert rotation[:4] == [
        "new CA trusted",
        "new CA trusted",
        "certificate issued by the new CA",
        "old CA dropped",
    ]
    [last] = x509.load_pem_x509_certificates(bundle_of(stopped))
    assert last.public_key() != first.public_key()


def test_a_replica_that_starts_on_a_secret_for_another_name_replaces_it(stopped):
    stopped.api.delete(stopped.secret)
    secrets = stopped.secret.rpartition("/")[0]
    stopped.api.create(
        secrets, {"metadata": {"name": contract.CERTIFICATE_SECRET}, "data": for_another_name()}
    )

    stopped.webhook.start()

    assert stopped.wait_until_live()


def for_another_name():
    authority = make_authority(datetime.now(UTC), 3650 * DAY)
    leaf = issue(authority, ["another.default.svc"], datetime.now(UTC), 90 * DAY)
    files = {
        "ca.crt": authority.certificate_pem,
        "ca.key": authority.key_pem,
        "tls.crt": leaf.certificate_pem,
        "tls.key": leaf.key_pem,
    }
    return {name: encode(content) for name, content in files.items()}


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda it: it.api.delete(it.secret), id="deleted"),
        pytest.param(lambda it: it.api.patch(it.secret, {"data": None}), id="blanked"),
        pytest.param(lambda it: it.api.patch(it.secret, {"data": for_another_name()}), id="wrongly named"),
    ],
)
def test_a_damaged_secret_is_mended_at_no_cost_to_pods(running, damage):
    with steady_pods(running, reconnect=True) as traffic:
        damage(running)
        wait_until_converged(running)

    assert traffic.faults == []


def test_a_secret_of_a_newer_format_is_served_but_not_overwritten(running):
    wait_until_converged(running)
    key = encode(secret_of(running)["ca.key"])
    # Without the CA's key, a Secret of today's format would be rewritten at once.
    newer = {"metadata": {"annotations": {contract.FORMAT: "2"}}, "data": {"ca.key": None}}
    written = running.api.patch(running.secret, newer)
    try:
        for replica in running.webhook.ready:
            eventually(lambda: "has format '2'" in replica.output(), "the replica to object")  # noqa: B023

        assert running.api.get(running.secret) == written
        assert is_shaped(create_executor(running))
    finally:
        running.api.patch(
            running.secret, {"metadata": {"annotations": {contract.FORMAT: "1"}}, "data": {"ca.key": key}}
        )


@pytest.mark.parametrize("path", [MUTATING, VALIDATING], ids=["mutating", "validating"])
def test_a_wiped_ca_bundle_comes_back(running, path):
    wait_until_converged(running)
    before = running.api.get(path)["webhooks"]

    running.patch_webhook(path, {"clientConfig": {"caBundle": None}})

    assert eventually(lambda: bundle_of(running, path), "the caBundle")
    assert running.api.get(path)["webhooks"] == before


def test_a_policy_edit_takes_effect_at_no_cost_to_pods(running):
    with steady_pods(running) as traffic:
        running.apply_policy(ROOMIER)
        eventually(lambda: memory_of(traffic.shaped[-1]) == ("5Gi", "5Gi"), "the new policy")

    assert traffic.faults == []
    assert memory_of(traffic.shaped[0]) == ("4505Mi", "4505Mi")


def test_applying_a_broken_policy_fails_with_its_line_and_cause(running):
    with pytest.raises(CommandFailed, match=r"policy\.yaml:10: rules\[0\]\.memory.*overhed"):
        running.apply_policy(BROKEN)

    assert running.api.get(running.policy)["data"] == {contract.POLICY_KEY: POLICY}


def test_other_config_maps_are_not_judged(running):
    other = {"metadata": {"name": "other"}, "data": {contract.POLICY_KEY: BROKEN}}

    def is_refused():
        ours = running.api.get(running.policy) | {"data": other["data"]}
        response = running.api.request("PUT", running.policy, ours, params={"dryRun": "All"})
        return not response.ok and "policy.yaml:10" in response.text

    eventually(is_refused, "the policy to be judged")  # this webhook fails open, which would look the same
    assert running.api.create(running.policy.rpartition("/")[0], other, dryRun="All")


def test_replacing_the_replica_that_has_the_pooled_connection_costs_no_pod(running):
    old = running.webhook.ready
    with steady_pods(running) as traffic:
        running.webhook.start()
        for replica in old:
            replica.terminate()
        statuses = {replica.stop(grace=30) for replica in old}

    assert traffic.faults == []
    assert statuses == {0}


def test_admission_and_probes_outlast_the_api_server_and_all_resumes_after_it(running):
    replicas = running.webhook.ready
    running.plane.stop_apiserver()
    try:
        for replica in replicas:
            eventually(lambda: "watch failed" in replica.output(), "the outage to be noticed")  # noqa: B023
            assert replica.get("/healthz")[0] == replica.get("/readyz")[0] == 200
            assert replica.review(captured_pod())["patch"]
    finally:
        running.plane.start_apiserver()

    running.patch_webhook(MUTATING, {"clientConfig": {"caBundle": None}})
    store_policy(running, ROOMIER)
    eventually(
        lambda: memory_of(create_executor(running)) == ("5Gi", "5Gi"), "both to heal", ignoring=(Refused,)
    )


def test_a_replica_that_starts_on_a_broken_policy_uses_the_last_good_one(running):
    store_policy(running, ROOMIER)
    wait_for_policy(running, ROOMIER)  # until then, the copy may be one that an earlier test left
    copy = f"{running.policy}-last-good"
    eventually(lambda: running.api.get(copy)["data"][contract.POLICY_KEY] == ROOMIER, ignoring=(Refused,))
    running.webhook.stop()
    store_policy(running, BROKEN)  # with no replica, nothing refuses it

    [replica] = running.webhook.start()
    try:
        running.wait_until_live()
        assert memory_of(create_executor(running)) == ("5Gi", "5Gi")
        assert replica.metrics().value("podshaper_policy_broken") == 1
    finally:
        replica.stop()


def test_with_no_good_policy_a_replica_stays_unready_and_says_why(stopped):
    stopped.api.delete(f"{stopped.policy}-last-good")
    store_policy(stopped, BROKEN)

    [replica] = stopped.webhook.start(wait=False)
    replica.process.wait_until(lambda: "overhed" in replica.get("/readyz")[1], "the cause")
    assert replica.get("/readyz")[0] == 503
    assert replica.get("/healthz")[0] == 200
    assert "policy.yaml:10" in replica.output()

    stopped.apply_policy(POLICY)
    replica.wait_until_ready()


def test_with_every_replica_down_pods_are_still_created(stopped):
    stopped.kubectl("apply", "-k", BASE)  # back to the shipped failurePolicy

    pod = eventually(lambda: create_executor(stopped), "a pod", ignoring=(Refused,))

    assert not is_shaped(pod)
