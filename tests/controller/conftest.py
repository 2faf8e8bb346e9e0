"""These fixtures put a bench in front of the real API server."""

from contextlib import closing

import pytest

from tests.builders import pod
from tests.controller.bench import Bench
from webhook.cluster.client import Client
from webhook.formats import contract
from webhook.kube import paths
from webhook.kube.facts import Facts, NamespaceFacts


@pytest.fixture
def kubeconfig(control_plane):
    return control_plane.kubeconfig


@pytest.fixture
def bench(kubeconfig, namespace, monkeypatch):
    """podshaper's own objects and the tenant's pods share one namespace."""
    with closing(Client.connect(kubeconfig)) as client:
        bench = Bench(client, namespace, facts=Facts({namespace: NamespaceFacts({contract.ENABLED: "true"})}))
        monkeypatch.setattr(bench.context.records, "staleness", lambda: 0)  # No watch runs.
        yield bench


@pytest.fixture
def create(api, bench, namespace):
    """Stores a pod, and shows it to the bench."""

    def stored(name, *containers, status=None, owners=(), **fields):
        obj = pod(*containers, **fields)
        obj["metadata"] |= {"name": name, "namespace": namespace}
        obj["metadata"].setdefault("ownerReferences", owners)
        obj = api.create(paths.PODS.path(namespace), obj) | ({"status": status} if status else {})
        bench.show(obj)
        return obj

    return stored
