"""Pods, policies and reviews for tests, and the way to shape one with the other."""

import copy
import json
from pathlib import Path
from typing import NamedTuple

import jsonpatch
import msgspec
import yaml

from webhook.formats.digest import NodeSummary
from webhook.kube.facts import NO_FACTS, Facts, NamespaceFacts, facts_of
from webhook.kube.nodes import NodePool, Taint
from webhook.kube.pod import Pod
from webhook.kube.quantity import MIB, parse_bytes
from webhook.kube.resources import cpu_of
from webhook.policy import parse_policy
from webhook.shaping import Decision, decide

ROOT = Path(__file__).parents[1]
DATA = ROOT / "tests" / "data"
NAMESPACE = "jobs"
EXACT = {"overhead": {"min": "384Mi"}}  # With this in `memory`, a first limit is heap + overhead alone.

_FROM_OBJECTS = ("quotas", "cpu_ranges", "scaled_on_memory", "scaled_on_cpu")


def captured(name):
    return json.loads((DATA / "pods" / f"{name}.json").read_text())


def container(name="main", *, heap=None, request=None, limit=None, cpu=(), **fields):
    """With `heap`, a JVM started as `java -Xmx<heap>`. `cpu` has a request, and perhaps a limit."""
    built = {"name": name, "image": "example.invalid/app:1", "resources": {}}
    if heap:
        built["command"] = ["java", f"-Xmx{heap}", "-jar", "app.jar"]
    for side, amount in (("requests", request), ("limits", limit)):
        if amount:
            built["resources"][side] = {"memory": amount}
    for side, amount in zip(("requests", "limits"), cpu, strict=False):
        if amount:
            built["resources"].setdefault(side, {})["cpu"] = amount
    return built | fields


def pod(*containers, labels=None, annotations=None, owner=None, **spec):
    metadata = {"name": "app", "namespace": NAMESPACE, "labels": labels, "annotations": annotations}
    if owner:
        metadata["ownerReferences"] = [{"apiVersion": "apps/v1", "kind": owner, "name": "app", "uid": "1"}]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {key: value for key, value in metadata.items() if value is not None},
        "spec": {"containers": list(containers) or [container()], **spec},
    }


def policy_text(*rules):
    """Rules that have no name are called rule-0, rule-1 and so on."""
    named = [{"name": f"rule-{index}"} | rule for index, rule in enumerate(rules)]
    return yaml.safe_dump(
        {"apiVersion": "podshaper.io/v1", "kind": "Policy", "rules": named}, sort_keys=False
    )


def policy(*rules):
    return parse_policy(policy_text(*rules).encode())


def facts(runtime_classes=None, *, oom_history=None, nodes=None, live=True, **namespace):
    """`oom_history` are by workload and container. With `nodes`, a controller has published them."""
    namespaces = {NAMESPACE: NamespaceFacts(**{"labels": {}} | namespace)}
    arranged = {
        workload: {name: each if isinstance(each, tuple) else (each,) for name, each in records.items()}
        for workload, records in (oom_history or {}).items()
    }
    learned = {NAMESPACE: arranged} if arranged else {}
    return Facts(namespaces, runtime_classes or {}, learned, nodes, controller_is_live=bool(nodes) and live)


def with_objects(known, *objects):
    """Returns the facts with these objects of the cluster, such as quotas or volumes, in `NAMESPACE`."""
    found = facts_of(objects, NAMESPACE)
    taken = {key: getattr(found.namespace(NAMESPACE), key) for key in _FROM_OBJECTS}
    namespace = msgspec.structs.replace(known.namespace(NAMESPACE), **taken)
    return msgspec.structs.replace(known, objects=found.objects, namespaces={NAMESPACE: namespace})


def nodes(*pools, vague=(), **named):
    """Its revision follows its content, as a real one's does."""
    return NodeSummary(repr((pools, vague, named)), pools, frozenset(vague), named)


def pool(gibibytes, cpu=8, taints=(), **labels):
    return NodePool(
        gibibytes << 30, cpu * 1000, labels, tuple(Taint(key, "", effect) for key, effect in taints)
    )


def review(obj, uid="1", **request):
    asked = {
        "uid": uid,
        "kind": {"group": "", "version": "v1", "kind": "Pod"},
        "operation": "CREATE",
        "namespace": NAMESPACE,
        "object": obj,
    }
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": asked | request}


class Shaped(NamedTuple):
    pod: dict
    decision: Decision

    @property
    def spec(self):
        return self.pod["spec"]

    @property
    def annotations(self):
        return self.pod["metadata"].get("annotations", {})

    @property
    def warnings(self):
        return [warning.reason for warning in self.decision.warnings]

    def memory(self, index=0, of="containers"):
        return memory(self.spec[of][index])

    def cpu(self, index=0):
        return cpu(self.spec["containers"][index])


def memory(holder):
    """The request and the limit of a container or a pod spec, in MiB."""
    amounts = (holder.get("resources", {}).get(side, {}).get("memory") for side in ("requests", "limits"))
    return tuple(amount and parse_bytes(amount) / MIB for amount in amounts)


def cpu(holder):
    """The CPU request and limit of a container, in thousandths of a core."""
    return tuple(cpu_of(holder.get("resources", {}).get(side)) for side in ("requests", "limits"))


def shape_once(obj, loaded, known=NO_FACTS, uid="1"):
    decision = decide(msgspec.convert(obj, Pod), loaded, known, uid=uid)
    patch = json.loads(msgspec.json.encode(decision.patch))
    return Shaped(jsonpatch.apply_patch(copy.deepcopy(obj), patch), decision)


def shape(obj, *rules, known=NO_FACTS, uid="1"):
    """Shapes a pod, by the default rule if given none, and checks that a second pass changes nothing."""
    loaded = policy(*rules or [{"memory": {}}])
    shaped = shape_once(obj, loaded, known, uid)
    assert shape_once(shaped.pod, loaded, known, uid="another").decision.patch == ()
    return shaped
