import pytest

from tests.builders import shape
from tests.reports.saved import column, jvm
from webhook.kube.quantity import MIB


def placed(**placement):
    return {"memory": {}, "placement": placement}


def zone(name):
    terms = [{"matchExpressions": [{"key": "zone", "operator": "In", "values": [name]}]}]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return placed(affinity={"nodeAffinity": required})


def annotated(value):
    return {"memory": {}, "metadata": {"annotations": {"team": value}}}


SIZE, ROOMY = {"memory": {}}, {"memory": {"overhead": {"min": "1Gi"}}}
EDITS = {
    "grow": (SIZE, ROOMY, "~ memory request and limit: 4505Mi to 5120Mi"),
    "shrink": (ROOMY, SIZE, "~ memory request and limit: 5120Mi to 4505Mi"),
    "selector": (
        placed(nodeSelector={"pool": "a"}),
        placed(nodeSelector={"pool": "b"}),
        "- nodeSelector set: pool=a\n+ nodeSelector set: pool=b",
    ),
    "toleration": (
        placed(tolerations=[{"key": "spot", "operator": "Exists"}]),
        SIZE,
        "- toleration added: key spot, operator Exists",
    ),
    "node": (placed(nodeName="a"), placed(nodeName="b"), "- nodeName set: a\n+ nodeName set: b"),
    "affinity": (zone("a"), zone("b"), "~ affinity added, with other values"),
    "annotation": (annotated("a"), annotated("b"), "~ annotation added: team, with other values"),
    "renamed": (annotated("a"), annotated("a") | {"name": "other"}, None),
    "same sum": (SIZE, {"memory": {"overhead": {"factor": 0.05}}}, None),
}


@pytest.mark.parametrize("is_shaped", [False, True], ids=["unshaped", "shaped"])
@pytest.mark.parametrize(("old", "new", "text"), EDITS.values(), ids=EDITS)
def test_an_edit_shows_alike_on_shaped_and_unshaped_pods(audit, old, new, text, is_shaped):
    report = audit(shape(jvm(), old).pod if is_shaped else jvm(), rules=[new], against=[old])
    assert column(report["edits"], "text") == ([text] if text else [])
    assert (report["total"]["changed"], report["warnings"]) == (bool(text), [])


def test_before_is_under_the_old_policy(audit):
    total = audit(jvm(), shape(jvm()).pod, rules=[ROOMY], against=[SIZE])["total"]
    assert (total["before"], total["after"]) == (2 * 4505 * MIB, 2 * 5120 * MIB)


def test_a_new_denial_is_an_edit(audit):
    report = audit(jvm(), rules=[{"memory": {"max": "1Gi", "onExceed": "deny"}}], against=[SIZE])
    assert report["edits"][0]["text"].startswith("+ denied: ")
