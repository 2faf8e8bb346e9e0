"""Containers from public charts and operators, against the model-labelled truth in their index."""

import json

import pytest

from tests.builders import DATA
from tests.jvm.pods import MIB
from webhook.documents.files import read_documents
from webhook.engines.read import read_jvms
from webhook.kube.resources import Amounts
from webhook.offline.manifests import Place, read_manifests
from webhook.policy import DEFAULT_POLICY, load_policy
from webhook.shaping.input import knowledge_of

FOLDER = DATA / "workloads"
INDEX = json.loads((FOLDER / "index.json").read_text())
POLICY = load_policy(DEFAULT_POLICY)


def cases(wanted):
    return pytest.mark.parametrize("entry", list(filter(wanted, INDEX)), ids=lambda entry: entry["file"])


def site_of(entry):
    (site,) = read_manifests(read_documents([FOLDER / entry["file"]]), Place()).pods
    return site


def read(entry):
    site = site_of(entry)
    jvms = read_jvms(site.pod, knowledge_of(site.pod.metadata.namespace, POLICY, site.facts))
    found = zip(site.pod.containers, jvms, strict=True)
    return next(
        (jvm, Amounts.of(each.resources).limit) for each, jvm in found if each.name == entry["container"]
    )


@cases(lambda entry: entry["is_jvm"])
def test_a_jvm_is_recognised_and_its_heap_is_right_or_unknown(entry):
    jvm, limit = read(entry)
    if entry["knowable_from"] in ("pod", "configmap"):
        assert jvm.heap or jvm.share
    if heap := jvm.heap or jvm.likely_heap:
        assert round(heap / MIB) == entry["true_heap_mib"]
        assert round(jvm.direct / MIB) == (entry["direct_memory_mib"] or 0)
    # The index leaves Keycloak's default open. Bitnami's image sets the variable that makes it 70%.
    if jvm.share and entry["product"] != "Keycloak":
        assert jvm.share.percent == entry["heap_percent_of_limit"]
        assert jvm.heap_in(limit) <= limit


@cases(lambda entry: not entry["is_jvm"])
def test_a_control_is_not_touched(entry):
    assert read(entry)[0] is None
    assert site_of(entry).decide(POLICY).patch == ()
