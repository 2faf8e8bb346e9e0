import json
from unittest.mock import patch

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from webhook.controller import nodes
from webhook.controller.nodes import NAMED_BYTES, POOL_BYTES, summarise
from webhook.kube.nodes import NodePool, NodeRecord, Taint, read_node
from webhook.kube.pod import PodSpec
from webhook.kube.selectors import REQUIRED

GIB = 1 << 30

keys, values = st.sampled_from("abcd"), st.sampled_from("xyz")
pools = st.builds(
    NodePool,
    st.integers(1, 12),
    st.integers(1, 12),
    st.dictionaries(keys, values),
    st.sampled_from([(), (Taint("spot", "", "NoSchedule"),)]),
)
requirements = st.fixed_dictionaries(
    {
        "key": keys,
        "operator": st.sampled_from(["In", "NotIn", "Exists", "DoesNotExist"]),
        "values": st.lists(values, min_size=1, max_size=2),
    }
)


@st.composite
def specs(draw):
    terms = [{"matchExpressions": [each]} for each in draw(st.lists(requirements, max_size=2))]
    spec = {
        "containers": [],
        "nodeSelector": draw(st.dictionaries(keys, values, max_size=1)),
        "tolerations": draw(st.sampled_from([[], [{"key": "spot", "operator": "Exists"}]])),
        "affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}},
    }
    return msgspec.convert(spec, PodSpec)


def records(*each):
    return {f"node-{number}": NodeRecord(pool, "") for number, pool in enumerate(each)}


def node(ready="True", **spec):
    status = {
        "allocatable": {"memory": "16Gi", "cpu": "4"},
        "conditions": [{"type": "Ready", "status": ready}],
    }
    return read_node(msgspec.Raw(json.dumps({"metadata": {}, "spec": spec, "status": status})))


@settings(deadline=None)
@given(st.lists(pools, min_size=1, max_size=20), specs(), st.sampled_from([150, 400, POOL_BYTES]))
def test_however_coarse_the_summary_what_fits_a_node_fits_a_pool(real, spec, budget):
    with patch.object(nodes, "POOL_BYTES", budget):
        summary = summarise(records(*real), {}, ())
    assert summary.pools or budget < POOL_BYTES  # only a tiny budget may leave no pool to check
    usable = [
        pool
        for pool in summary.pools
        if pool.tolerated(spec) and pool.selected(spec, summary.vague.__contains__)
    ]
    for each in real:
        if summary.pools and each.tolerated(spec) and each.selected(spec, lambda _: False):
            assert any(pool.memory >= each.memory and pool.cpu >= each.cpu for pool in usable)


def test_many_sizes_merge_into_one_that_covers_them_all():
    summary = summarise(records(*(NodePool(n, 10 - n) for n in range(1, 10))), {}, ())
    assert summary.pools == (NodePool(9, 9),)


def test_the_summary_stays_small_and_keeps_the_labels_that_name_pools():
    def labels(n):
        return {"pool": str(n % 3), "host": str(n)} | {f"rack-{k}": str(n % k) for k in range(20, 50)}

    many = records(*(NodePool(16 * GIB, 4000, labels(n)) for n in range(1000)))
    summary = summarise(many, {}, many)
    assert len(msgspec.json.encode(summary)) <= POOL_BYTES + NAMED_BYTES + 100
    assert "host" in summary.vague
    assert {pool.labels["pool"] for pool in summary.pools} == {"0", "1", "2"}


def test_daemon_pods_are_subtracted_node_by_node():
    daemons = {"node-0": (2 * GIB, 500), "node-1": (GIB, 100)}
    assert summarise(records(*[NodePool(16 * GIB, 4000)] * 2), daemons, ()).pools == (
        NodePool(15 * GIB, 3900),
    )


def test_the_revision_follows_the_content_and_not_the_order():
    small, large = NodePool(GIB, 1, {"a": "x"}), NodePool(2 * GIB, 1, {"a": "y"})
    first, second, other = (
        summarise(records(*each), {}, ()) for each in ([small, large], [large, small], [small])
    )
    assert first.revision == second.revision != other.revision


@pytest.mark.parametrize(
    ("record", "cause"), [(node(ready="Unknown"), "is not ready"), (node(unschedulable=True), "is cordoned")]
)
def test_a_node_in_trouble_takes_no_pod_now_but_still_counts_as_capacity(record, cause):
    summary = summarise({"a": record}, {}, ["a", "b"])
    assert summary.named == {"a": cause, "b": "does not exist"}
    assert summary.pools == (NodePool(16 * GIB, 4000),)


def test_only_taints_that_last_and_forbid_are_kept():
    taints = [
        {"key": "node.kubernetes.io/memory-pressure", "effect": "NoSchedule"},
        {"key": "soft", "effect": "PreferNoSchedule"},
        {"key": "gpu", "effect": "NoSchedule"},
    ]
    assert node(taints=taints).pool.taints == (Taint("gpu", "", "NoSchedule"),)
