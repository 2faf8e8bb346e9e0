"""What each release stored opens whole. The files are what its own processes left in a cluster."""

import json

import msgspec
import pytest

from tests.builders import DATA, memory, shape_once
from webhook.formats import codec, contract
from webhook.formats.audit import AuditRecord
from webhook.formats.digest import read_digest, write_digest
from webhook.formats.memory import read_records
from webhook.formats.placement import read_record
from webhook.formats.sizes import MeasuredEntry, read_sizes, write_sizes
from webhook.formats.tiers import read_tiers
from webhook.formats.usage import read_usage, write_usage
from webhook.kube.facts import facts_of
from webhook.kube.objects import ConfigMap
from webhook.kube.pod import Pod
from webhook.kube.resources import Amounts
from webhook.policy import load_policy
from webhook.shaping.original import original_pod

READERS = {
    contract.MEMORY: read_records,
    contract.PLACEMENT: read_record,
    contract.TIERS: read_tiers,
    contract.AUDIT: lambda text: codec.decode_or_none(text, AuditRecord),
}


class Release:
    def __init__(self, version):
        folder = DATA / f"release-{version}"
        items = json.loads((folder / "stored.json").read_text())["items"]
        self.policy = load_policy(folder / "policy.yaml")
        self.pods = [each for each in items if each["kind"] == "Pod"]
        self.maps = {each["metadata"]["name"]: each for each in items if each["kind"] == "ConfigMap"}
        self.digest = read_digest(msgspec.convert(self.maps[contract.DIGEST], ConfigMap))
        self.facts = facts_of(self.maps.values()).with_digest(self.digest)


@pytest.fixture(params=["0.1.0", "0.2.0"])
def release(request):
    return Release(request.param)


def parsed(data):
    return {key: json.loads(text) for key, text in data.items()}


def test_the_config_maps_lose_nothing_when_they_are_written_back(release):
    usage = release.maps[contract.USAGE]
    assert parsed(write_digest(release.digest)) == parsed(release.maps[contract.DIGEST]["data"])
    assert parsed(write_usage(read_usage(msgspec.convert(usage, ConfigMap)))) == parsed(usage["data"])


def test_measured_sizes_lose_nothing_when_they_are_written_back():
    data = Release("0.2.0").maps[contract.SIZES]["data"]
    entries, left_out = read_sizes(data, MeasuredEntry)
    assert (len(entries), left_out) == (3, 0)
    assert read_sizes(write_sizes(entries)[0], MeasuredEntry)[0] == entries
    for entry, stored in zip(entries, parsed(data)["sizes.json"]["sizes"], strict=True):
        written = json.loads(codec.encode(entry))
        peaks = zip(written.pop("peaks"), stored.pop("peaks"), strict=True)
        assert (written, all(new[: len(old)] == old for new, old in peaks)) == (stored, True)


def test_the_annotations_lose_nothing_when_they_are_written_back(release):
    found = [
        each for pod in release.pods for each in pod["metadata"]["annotations"].items() if each[0] in READERS
    ]
    assert len(found) >= 6
    for key, text in found:
        assert json.loads(codec.encode(READERS[key](text))) == json.loads(text)


def test_a_pod_goes_back_to_its_owners_and_is_given_again_what_that_release_gave_it(release):
    for stored in release.pods:
        original = original_pod(msgspec.convert(stored, Pod), release.policy, release.facts)
        (main,), spec = original.containers, original.spec
        assert main.command[1] in ("-Xmx4g", "-Xmx4096m")
        assert Amounts.of(main.resources) == Amounts(4 << 30, 4 << 30)
        assert not any((spec.node_selector, spec.affinity, original.metadata.annotations))
        (again,) = shape_once(json.loads(codec.encode(original)), release.policy, release.facts).spec[
            "containers"
        ]
        (given,) = stored["spec"]["containers"]
        assert (memory(again), again["command"]) == (memory(given), given["command"])
