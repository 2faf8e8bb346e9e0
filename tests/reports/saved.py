"""Objects as a cluster has them, and lists as kubectl saves them."""

import json

from click.testing import CliRunner

from tests.builders import DATA, NAMESPACE, container, pod
from webhook.cli import main

REPORTS = DATA / "reports"


def run(*args, **options):
    return CliRunner().invoke(main, ["audit", *map(str, args)], catch_exceptions=False, **options)


def report_of(*args, status=0):
    result = run(*args, "-o", "json")
    assert result.exit_code == status, result.output
    return json.loads(result.stdout)


def manifest(kind, name="a", version="v1", **spec):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def deployment(name="orders", heap="2g", limit="1Gi", container=None, **spec):
    """By default, two pods whose heaps exceed their limits."""
    app = {"name": "app", "image": "example/app", "command": ["java", f"-Xmx{heap}", "App"]}
    app |= {"resources": {"limits": {"memory": limit}}} | (container or {})
    spec = {"replicas": 2, "template": {"spec": {"containers": [app]}}} | spec
    return manifest("Deployment", name, "apps/v1", **spec)


def listing(*objects):
    return json.dumps({"apiVersion": "v1", "items": objects, "kind": "List", "metadata": {}}, indent=4)


def jvm(name="app", heap="4g", request="4096Mi", limit="4505Mi", *, namespace=NAMESPACE, **fields):
    """Of the workload `named/<name>`. By default, the policy raises its request by 409Mi."""
    annotations = {"podshaper.io/workload": name} | fields.pop("annotations", {})
    built = pod(container(heap=heap, request=request, limit=limit), annotations=annotations, **fields)
    built["metadata"] |= {"name": name, "namespace": namespace}
    return built


def namespace(name=NAMESPACE, *, enabled=True):
    labels = {"podshaper.io/enabled": "true"} if enabled else {}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def quota(hard, used=None, **spec):
    metadata = {"name": "memory", "namespace": NAMESPACE}
    body = {"spec": {"hard": hard, **spec}, "status": {"used": used or {}}}
    return {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, **body}


def column(rows, *keys):
    return [row[keys[0]] if len(keys) == 1 else tuple(row[key] for key in keys) for row in rows]
