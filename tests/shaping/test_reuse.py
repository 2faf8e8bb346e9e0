"""A decision is reused for pods that differ to no effect, and for no others."""

import pytest

from tests.builders import container, facts, nodes, pod, policy, pool, shape_once
from webhook.formats import contract
from webhook.kube.names import ANNOTATIONS_LIMIT, annotations_size
from webhook.kube.quota import Quota

SIZING = policy({"memory": {}, "capacity": {}, "metadata": {"annotations": {"team": "data"}}})


def jvm(cpu="1", annotations=None):
    resources = {"requests": {"cpu": cpu, "memory": "1Gi"}, "limits": {"cpu": cpu}}
    return pod(container(heap="1g") | {"resources": resources}, annotations=annotations or {"run": "1"})


def test_pods_that_differ_in_cpu_and_in_other_programs_annotations_share_one_decision():
    shape_once(jvm("3"), SIZING)  # An input is kept when it comes again.
    first, second = shape_once(jvm(), SIZING), shape_once(jvm("2", {"run": "2", "try": "3"}), SIZING)
    assert first.decision is second.decision
    assert second.spec["containers"][0]["resources"]["limits"] == {"cpu": "2", "memory": "2432Mi"}
    assert {"run": "2", "try": "3", "team": "data"}.items() <= second.annotations.items()


def test_an_annotation_that_shaping_reads_or_would_add_still_counts():
    shape_once(jvm(), SIZING)
    assert shape_once(jvm(annotations={"team": "mine"}), SIZING).annotations["team"] == "mine"
    assert shape_once(jvm(annotations={contract.HEAP: "2g"}), SIZING).memory() == (3456, 3456)


@pytest.mark.parametrize(
    "known",
    [facts(nodes=nodes(pool(64, cpu=8))), facts(quotas=(Quota("cpu", {}, others={"requests.cpu": 8000}),))],
)
def test_cpu_counts_where_a_pod_is_held_against_nodes_or_a_quota(known):
    assert [len(shape_once(jvm(cpu), SIZING, known).warnings) for cpu in ("8", "9")] == [0, 1]


@pytest.mark.parametrize("own_bytes", [10, 15_000, 17_000, 100_000])
def test_annotations_that_shaping_does_not_read_still_count_towards_the_limit(own_bytes):
    own = {"notes": "x" * own_bytes}
    for room, is_shaped in ((20_000, True), (0, False)):
        large = {"metadata": {"annotations": {"large": "x" * (ANNOTATIONS_LIMIT - own_bytes - room)}}}
        shaped = shape_once(jvm(annotations=own), policy(large))
        assert ("large" in shaped.annotations, annotations_size(shaped.annotations) <= ANNOTATIONS_LIMIT) == (
            is_shaped,
            True,
        )


def test_pods_that_differ_only_in_their_containers_share_a_placement_unless_their_size_bears_on_it():
    selecting = policy({"memory": {}, "placement": {"nodeSelector": {"a": "b"}}})
    *_, first, second = (shape_once(pod(container(heap=f"{n}g")), selecting).decision for n in (1, 2, 3))
    assert first.spec is second.spec
    pinning, known = policy({"placement": {"nodeName": ["n"]}}), facts(nodes=nodes(pool(4), n=pool(4)))
    pinned = [
        shape_once(pod(container(request=f"{n}Gi")), pinning, known).spec.get("nodeName")
        for n in (1, 2, 3, 5)
    ]
    assert pinned == ["n", "n", "n", None]
