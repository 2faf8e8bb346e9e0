from concurrent.futures import ThreadPoolExecutor

import pytest

from testbed.waiting import eventually
from webhook.cluster.client import PAGE_SIZE
from webhook.cluster.facts import FactsWatcher
from webhook.kube import paths
from webhook.kube.facts import facts_of
from webhook.kube.limitrange import MemoryRange

GIB = 1 << 30
RUNTIME_CLASSES = "/apis/node.k8s.io/v1/runtimeclasses"


@pytest.fixture
def watcher(client):
    watcher = FactsWatcher(client)
    yield watcher
    for watch in watcher.watches:
        watch.stop()


def synced(watcher):
    for watch in watcher.watches:
        watch.start()
    eventually(lambda: all(watch.synced for watch in watcher.essential), "the first lists", timeout=60)
    return watcher.facts


def limit_range(api, namespace, name, *limits):
    path = f"/api/v1/namespaces/{namespace}/limitranges"
    api.create(path, {"metadata": {"name": name}, "spec": {"limits": limits}})
    return f"{path}/{name}"


def test_nothing_is_known_before_the_first_list(watcher):
    assert not any(watch.synced for watch in watcher.essential)
    assert watcher.facts.namespace("default").labels is None
    assert watcher.facts.nodes is None
    assert not watcher.facts.controller_is_live


def test_only_the_facts_that_decide_whether_a_pod_is_refused_are_essential(watcher):
    essential = ["namespaces", "limitranges", "runtimeclasses", "resourcequotas"]
    assert [watch.name for watch in watcher.essential] == essential
    others = ["horizontalpodautoscalers", "persistentvolumeclaims", "persistentvolumes"]
    others += ["configmaps/podshaper-digest", "leases/podshaper-controller"]
    assert [watch.name for watch in watcher.watches if watch.is_wanted()] == essential + others


def test_a_namespaces_labels_and_node_selector_are_known(watcher, new_namespace):
    name = new_namespace(
        {"team": "a"}, {"scheduler.alpha.kubernetes.io/node-selector": "pool=a, zone = b,c="}
    )
    facts = synced(watcher).namespace(name)
    assert facts.labels["team"] == "a"
    assert facts.node_selector == {"pool": "a", "zone": "b", "c": ""}


def test_a_change_leaves_earlier_snapshots_as_they_were(api, watcher, new_namespace):
    name = new_namespace({"team": "a"})
    before = synced(watcher)
    api.patch(f"/api/v1/namespaces/{name}", {"metadata": {"labels": {"team": "b"}}})
    eventually(lambda: watcher.facts.namespace(name).labels["team"] == "b")
    assert before.namespace(name).labels["team"] == "a"


def test_a_deleted_namespace_is_forgotten(api, watcher, namespace):
    assert namespace in synced(watcher).namespaces
    path = f"/api/v1/namespaces/{namespace}"
    api.delete(path)
    api.replace(f"{path}/finalize", {**api.get(path), "spec": {"finalizers": []}})
    assert eventually(lambda: namespace not in watcher.facts.namespaces)


def test_only_the_memory_items_of_limit_ranges_are_kept(api, watcher, namespace):
    container = {
        "type": "Container",
        "min": {"memory": "1Gi"},
        "defaultRequest": {"memory": "2Gi"},
        "default": {"memory": "3Gi"},
        "max": {"memory": "4Gi"},
        "maxLimitRequestRatio": {"memory": "1.5"},
    }
    limit_range(api, namespace, "a", container, {"type": "PersistentVolumeClaim", "max": {"storage": "1Gi"}})
    limit_range(api, namespace, "b", {"type": "Pod", "max": {"memory": "8G"}})
    limit_range(api, namespace, "cpu", {"type": "Container", "max": {"cpu": "1"}})
    limit_range(api, namespace, "empty")
    assert synced(watcher).namespace(namespace).ranges == (
        MemoryRange("a", "Container", GIB, 4 * GIB, 1.5, default_request=2 * GIB, default_limit=3 * GIB),
        MemoryRange("b", "Pod", max=8 * 10**9),
    )


def test_limit_ranges_come_and_go(api, watcher, namespace):
    before = synced(watcher).namespace(namespace)
    path = limit_range(api, namespace, "a", {"type": "Pod", "max": {"memory": "1Gi"}})
    assert eventually(lambda: watcher.facts.namespace(namespace).ranges)[0].max == GIB
    api.delete(path)
    assert eventually(lambda: watcher.facts.namespace(namespace) == before)


def test_quotas_come_and_go(api, watcher, namespace):
    before = synced(watcher).namespace(namespace)
    path, hard = f"/api/v1/namespaces/{namespace}/resourcequotas", {"hard": {"limits.memory": "1Gi"}}
    api.create(path, {"metadata": {"name": "a"}, "spec": hard})
    assert eventually(lambda: watcher.facts.namespace(namespace).quotas)[0].hard == {"limits.memory": GIB}
    api.delete(f"{path}/a")
    assert eventually(lambda: watcher.facts.namespace(namespace) == before)


def test_runtime_classes_come_and_go(api, watcher, namespace):
    synced(watcher)
    scheduling = {"nodeSelector": {"sandbox": "yes"}}
    api.create(RUNTIME_CLASSES, {"metadata": {"name": namespace}, "handler": "x", "scheduling": scheduling})
    assert eventually(lambda: watcher.facts.runtime_classes.get(namespace)) == {"sandbox": "yes"}
    api.delete(f"{RUNTIME_CLASSES}/{namespace}")
    assert eventually(lambda: namespace not in watcher.facts.runtime_classes)


def test_more_namespaces_than_fit_a_page_are_all_known(api, watcher):
    with ThreadPoolExecutor(4) as pool:
        names = set(pool.map(lambda _: api.create_namespace(), range(PAGE_SIZE + 1)))
    assert names <= synced(watcher).namespaces.keys()


def test_no_more_than_a_name_is_kept_of_what_a_claim_or_an_autoscaler_refers_to(api, namespace):
    long, metadata = "a" * 500_000, {"name": "long"}
    claim = {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1"}},
        "volumeName": long,
    }
    metric = {
        "type": "Resource",
        "resource": {"name": "memory", "target": {"type": "Utilization", "averageUtilization": 1}},
    }
    scaler = {
        "scaleTargetRef": {"apiVersion": "a/v1", "kind": long, "name": long},
        "maxReplicas": 1,
        "metrics": [metric],
    }
    stored = [
        api.create(kind.path(namespace), {"metadata": metadata, "spec": spec})
        for kind, spec in ((paths.VOLUME_CLAIMS, claim), (paths.AUTOSCALERS, scaler))
    ]
    assert 750 < len(repr(facts_of(stored).objects)) < 1500
