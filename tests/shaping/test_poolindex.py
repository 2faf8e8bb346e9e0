"""The index of pools says what asking each pool would."""

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.builders import nodes
from webhook.kube.nodes import NodePool, Taint
from webhook.kube.pod import PodSpec
from webhook.kube.selectors import REQUIRED
from webhook.shaping.poolindex import index_of, pools_in

KEYS, VALUES = st.sampled_from("abc"), st.sampled_from(["1", "2", "x", ""])
EFFECTS = st.sampled_from(["NoSchedule", "NoExecute", "PreferNoSchedule"])
LABELS = st.dictionaries(KEYS, VALUES, max_size=2)
TAINTS = st.lists(st.builds(Taint, KEYS, VALUES, EFFECTS), max_size=2).map(tuple)
OPERATORS = st.sampled_from(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"])
REQUIREMENTS = st.lists(
    st.fixed_dictionaries({"key": KEYS, "operator": OPERATORS, "values": st.lists(VALUES, max_size=2)}),
    max_size=2,
)
TERMS = st.lists(
    st.fixed_dictionaries({}, optional={"matchExpressions": REQUIREMENTS, "matchFields": REQUIREMENTS}),
    max_size=2,
)
TOLERATIONS = st.lists(
    st.fixed_dictionaries({"key": KEYS, "operator": st.sampled_from(["Exists", ""])}), max_size=3
)


@settings(derandomize=True, deadline=None, database=None, max_examples=400)
@given(
    st.lists(st.builds(NodePool, st.just(1), st.just(1), LABELS, TAINTS), max_size=6),
    st.sets(KEYS, max_size=1),
    LABELS,
    TERMS,
    TOLERATIONS,
)
def test_it_finds_the_pools_that_suit_a_pod(pools, vague, selector, terms, tolerations):
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}
    spec = msgspec.convert(
        {"nodeSelector": selector, "affinity": affinity, "tolerations": tolerations}, PodSpec
    )
    index = index_of(nodes(*pools, vague=sorted(vague)))
    assert pools_in(index.selected(spec), pools) == [
        each for each in pools if each.selected(spec, vague.__contains__)
    ]
    assert pools_in(index.tolerated(spec), pools) == [each for each in pools if each.tolerated(spec)]
