"""A pod that is admitted and bound without podshaper is so with it. The API server and the scheduler judge.

Each case has its own pod, rule, quota, LimitRange, volume, autoscaler and later webhook, and runs in two
namespaces of which one has opted in. No rule denies. The nodes are at first a random few, and then all that
labels can tell apart, so a pod that still waits has a placement that no node could ever meet. Some pods have
a node of their own, which is smaller than many limits and partly full.

`NO_HARM_SEED` and `NO_HARM_CASES` search further than the default run does.
"""

import copy
import itertools
import json
import os
import random
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

import pytest

from testbed.api import Refused
from testbed.controller import pod_path, run_podshaper
from testbed.neighbours import later_webhook, spark_operator, vertical_pod_autoscaler
from testbed.waiting import eventually
from tests.builders import container, cpu, memory, policy_text
from tests.e2e.test_validity import add_quota
from tests.measuring import request_entry
from tests.strategies import requirement
from webhook.formats import contract
from webhook.formats.sizes import write_sizes
from webhook.kube import paths
from webhook.kube.constraints import HOSTNAME
from webhook.kube.selectors import REQUIRED

SEED, CASES = (int(os.environ.get(f"NO_HARM_{name}", value)) for name, value in (("SEED", 1), ("CASES", 300)))

NODE_LABELS = {"pool": ("a", "b", None), "zone": ("x", "y", None), "cores": ("4", "16")}
NODES = {
    f"node-{index}": {key: value for key, value in zip(NODE_LABELS, values, strict=True) if value}
    for index, values in enumerate(itertools.product(*NODE_LABELS.values()))
}
CAUSES = (
    "too little",
    "no node that it may use",
    "what is left of",
    "room that its nodes",
)  # of a raise that is held back
TAINTED = "tainted"
SELECTORS = [{"pool": "a"}, {"pool": "b"}, {"zone": "x"}, {"cores": "4"}, {"pool": "a", "zone": "y"}]
REQUIREMENTS = [
    requirement("pool", "In", "a"),
    requirement("pool", "In", "a", "b"),
    requirement("pool", "NotIn", "a"),
    requirement("pool", "DoesNotExist"),
    requirement("zone", "In", "y"),
    requirement("zone", "Exists"),
    requirement("zone", "DoesNotExist"),
    requirement("cores", "Gt", "8"),
    requirement("cores", "Lt", "8"),
]
ITS_OWN_KIND = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "a"}}}
SIZES = ["256Mi", "1Gi", "1.1Gi", "2Gi", "4505Mi", "8Gi"]
SCOPES = [
    [],
    [],
    ["NotBestEffort"],
    ["NotBestEffort"],
    ["NotTerminating"],
    ["Terminating"],
    ["CrossNamespacePodAffinity"],
]
HARD = [
    {"pods": "0"},
    {"requests.cpu": "100"},
    {"limits.cpu": "100"},
    {"requests.memory": "3Gi"},
    {"limits.memory": "5Gi"},
    {"memory": "4505Mi", "limits.memory": "1.1Ti"},
]
BOUNDS = [{"min": "900Mi"}, {"max": "1.1Gi"}, {"max": "5Gi"}, {"maxLimitRequestRatio": "2"}]
DEFAULTS = [{"default": "4Gi"}, {"default": "512Mi"}, {"default": "6Gi", "defaultRequest": "256Mi"}]
IN_USE = {"requests.memory": ("40Gi", ("0", "28Gi", "31Gi")), "limits.memory": ("60Gi", ("44Gi", "50Gi"))}
CPU_BOUNDS = [{"min": "400m"}, {"max": "2500m"}, {"maxLimitRequestRatio": "5"}]
OWNER = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "app", "uid": "1"}


class Dice(random.Random):
    def some(self, chance, **makers):
        """Calls each maker with this chance, and returns what they made by their keys."""
        return {key: make() for key, make in makers.items() if self.random() < chance}

    def selector(self):
        return self.choice(SELECTORS)

    def affinity(self):
        terms = [{"matchExpressions": self.sample(REQUIREMENTS, self.randint(1, 2))} for _ in range(2)]
        nodes = {REQUIRED: {"nodeSelectorTerms": terms[: self.randint(1, 2)]}}

        def pods():
            return {REQUIRED: [ITS_OWN_KIND | self.some(0.3, namespaces=lambda: ["default"])]}

        near = self.some(0.15, podAffinity=lambda: {REQUIRED: [ITS_OWN_KIND]})
        # The scheduler lets the first pod of a kind be both near and apart, but no second one.
        return {"nodeAffinity": nodes} | (near or self.some(0.3, podAntiAffinity=pods))

    def spread(self):
        return [ITS_OWN_KIND | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]

    def container(self, name):
        request, limit = (
            self.choice((None, size)) for size in sorted(self.choices(SIZES, k=2), key=SIZES.index)
        )
        built = container(name, heap=self.choice(("1g", "1g", "4g", None)), request=request, limit=limit)
        if self.random() < 0.2:
            built["resources"].setdefault("requests", {})["cpu"] = "100m"
        return built

    def pod(self, port):
        main = self.container("main") | self.some(
            0.1, ports=lambda: [{"containerPort": port, "hostPort": port}]
        )
        spec = {"containers": [main, *self.some(0.2, side=lambda: self.container("side")).values()]}
        spec |= self.some(0.3, nodeSelector=self.selector, affinity=self.affinity)
        spec |= self.some(
            0.1,
            initContainers=lambda: [self.container("init") | self.some(0.5, restartPolicy=lambda: "Always")],
            resources=lambda: self.container("pod")["resources"],
            activeDeadlineSeconds=lambda: 600,
            topologySpreadConstraints=self.spread,
        )
        return {"metadata": {"name": "app", "labels": {"app": "a"}, "ownerReferences": [OWNER]}, "spec": spec}

    def rule(self, nodes):
        sizing = self.some(0.2, allowShrink=lambda: True, headroom=lambda: 0.15, heap=lambda: "2g")
        placement = self.some(0.4, nodeSelector=self.selector, affinity=self.affinity)
        placement |= self.some(0.15, topologySpreadConstraints=self.spread, override=lambda: ["nodeSelector"])
        if self.random() < 0.3:
            placement |= self.some(0.3, pinBy=lambda: "affinity")
            unfit = [] if "pinBy" in placement else [TAINTED, "absent"]
            placement["nodeName"] = self.sample([*nodes, *unfit], 2)
        return {"memory": sizing, "placement": placement}

    def later(self):
        if self.random() < 0.2:
            return {"vpa": self.choice(("300Mi", "1200Mi", "6Gi"))}
        return self.some(
            0.2,
            nodeSelector=self.selector,
            affinity=self.affinity,
            memoryLimit=lambda: self.choice(SIZES),
            spread=self.spread,
            sidecars=lambda: [self.container("proxy")],
        )

    def namespace_objects(self):
        def limit_range():
            bounds = {key: {"memory": amount} for key, amount in self.choice(BOUNDS).items()}
            return {"limits": [bounds | {"type": self.choice(("Container", "Pod"))}]}

        def quota():
            return {"hard": self.choice(HARD), "scopes": self.choice(SCOPES)}

        def defaults():
            given = {key: {"memory": amount} for key, amount in self.choice(DEFAULTS).items()}
            return {"limits": [given | {"type": "Container"}]}

        def in_use():
            resource, (hard, used) = self.choice(sorted(IN_USE.items()))
            return {"hard": {resource: hard}, "used": {resource: self.choice(used)}}

        found = self.some(0.3, limitranges=limit_range, resourcequotas=quota)
        found |= self.some(
            0.25, quota_in_use=in_use, autoscaler=lambda: self.choice(("memory", "memory", "cpu"))
        )
        return found if "limitranges" in found else found | self.some(0.25, defaults=defaults)

    def volume(self, nodes):
        """Returns what a bound volume requires of a node."""
        return self.choice([requirement(HOSTNAME, "In", self.choice(nodes)), *REQUIREMENTS[:6]])

    def small_node(self):
        """Returns a node's size, and what a pod that is on it already requests."""
        return self.choice((("3Gi", "0"), ("6Gi", "0"), ("6Gi", "3Gi"), ("16Gi", "14Gi")))

    def with_cpu(self, case):
        """Gives most cases a stored request for their main container, and bounds that this may break."""
        if self.random() < 0.3 and "small_node" not in case.objects:
            return
        came, limit = self.choice(((0, 0), (500, 0), (500, 0), (500, 2000), (1000, 1000), (2000, 0)))
        limit *= "small_node" not in case.objects
        for side, amount in (("requests", came), ("limits", limit)):
            given = case.pod["spec"]["containers"][0]["resources"].setdefault(side, {})
            given |= {"cpu": f"{amount}m"} if amount else {}
        came = cpu(case.pod["spec"]["containers"][0])[0]
        case.rule["cpu"] = {"measure": {"apply": "both"}, "processors": self.random() < 0.5}
        bounds = {key: {"cpu": amount} for key, amount in self.choice(CPU_BOUNDS).items()}
        case.objects |= self.some(
            0.3,
            cpu_range=lambda: {"limits": [bounds | {"type": self.choice(("Container", "Pod"))}]},
            cpu_in_use=lambda: {"hard": {"cpu": "20"}, "used": {"cpu": self.choice(("13", "16", "17"))}},
        )
        is_tight = case.objects.keys() & {"small_node", "cpu_in_use"}
        case.objects["stored"] = request_entry(
            came, self.choice((3500, 12_000) if is_tight else (20, 300, 3000))
        )


@dataclass
class Case:
    pod: dict
    rule: dict
    later: dict
    objects: dict
    plain: str = ""
    opted_in: str = ""
    stored: dict = field(default_factory=dict)  # without podshaper
    shaped: dict = field(default_factory=dict)
    warnings: str = ""

    def __str__(self):
        return json.dumps(
            [self.pod, self.rule, self.later, self.objects, self.shaped.get("spec")], default=str
        )


@pytest.fixture(scope="module")
def control_plane(own_control_plane):
    """Our own, as every node counts."""
    own_control_plane.start_scheduler()
    return own_control_plane


def furnish(api, namespace, objects):
    if spec := objects.get("limitranges"):
        api.create(
            f"/api/v1/namespaces/{namespace}/limitranges", {"metadata": {"name": "most"}, "spec": spec}
        )
    if spec := objects.get("resourcequotas"):
        add_quota(api, namespace, spec)
    if spec := objects.get("defaults"):
        api.create(paths.LIMIT_RANGES.path(namespace), {"metadata": {"name": "defaults"}, "spec": spec})
    for name, key in (("in-use", "quota_in_use"), ("cpu", "cpu_in_use")):
        if status := objects.get(key):
            quota = {"metadata": {"name": name}, "spec": {"hard": status["hard"]}}
            api.create(paths.RESOURCE_QUOTAS.path(namespace), quota)
            api.patch(paths.RESOURCE_QUOTAS.path(namespace, f"{name}/status"), {"status": status})
    if spec := objects.get("cpu_range"):
        api.create(paths.LIMIT_RANGES.path(namespace), {"metadata": {"name": "cpu"}, "spec": spec})
    if entry := objects.get("stored"):
        sizes = {"metadata": {"name": contract.SIZES}, "data": write_sizes([entry])[0]}
        api.create(paths.CONFIG_MAPS.path(namespace), sizes)
    if resource := objects.get("autoscaler"):
        measured = {"name": resource, "target": {"type": "Utilization", "averageUtilization": 80}}
        target = {key: OWNER[key] for key in ("apiVersion", "kind", "name")}
        spec = {
            "scaleTargetRef": target,
            "maxReplicas": 2,
            "metrics": [{"type": "Resource", "resource": measured}],
        }
        api.create(paths.AUTOSCALERS.path(namespace), {"metadata": {"name": "app"}, "spec": spec})
    if required := objects.get("volume"):
        add_bound_volume(api, namespace, required)
    return namespace


def add_bound_volume(api, namespace, required):
    shared = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    volume = shared | {"capacity": {"storage": "1Gi"}, "local": {"path": "/data"}}
    volume["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [required]}]}}
    api.create(paths.VOLUMES.path(), {"metadata": {"name": namespace}, "spec": volume})
    claim = shared | {"volumeName": namespace, "resources": {"requests": {"storage": "1Gi"}}}
    metadata = {"name": "data", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    api.create(paths.VOLUME_CLAIMS.path(namespace), {"metadata": metadata, "spec": claim})


def give_own_node(plane, case, name, namespace):
    """Adds a small node that only this case's pod may use. The rule's steering would lead away from it."""
    size, taken = case.objects["small_node"]
    taints = [{"key": name, "effect": "NoSchedule"}]
    plane.add_node(name, memory=size, cpu="4", labels={"own": name}, taints=taints)
    resident = {"nodeName": name, "containers": [container(request=taken, cpu=["1"])]}
    plane.api.create_pod(namespace, {"metadata": {"name": name}, "spec": resident})
    for key in ("affinity", "topologySpreadConstraints"):
        case.pod["spec"].pop(key, None)
    case.pod["spec"] |= {"nodeSelector": {"own": name}, "tolerations": [{"key": name, "operator": "Exists"}]}
    case.rule["placement"] = {}


def harm_to_memory(case):
    """Yields any harm to the memory that the pod would have run with, unless a later webhook had a hand."""
    if case.later:
        return
    for before, after in zip(
        case.stored["spec"]["containers"], case.shaped["spec"]["containers"], strict=True
    ):
        (request, limit), (new_request, new_limit) = memory(before), memory(after)
        if case.objects.get("autoscaler") == "memory" and request != new_request:
            yield f"an autoscaler is misled: {case}"
        is_lowered = (new_request or 0) < (request or 0) or (limit and new_limit < limit)
        if is_lowered and not case.rule["memory"].get("allowShrink"):
            yield f"lowered: {case}"


def harm_to_cpu(case):
    (request, limit), (new_request, new_limit) = (
        cpu(each["spec"]["containers"][0]) for each in (case.stored, case.shaped)
    )
    if limit != new_limit or (case.objects.get("autoscaler") == "cpu" and request != new_request):
        yield f"a CPU limit has moved, or an autoscaler is misled: {case}"
    # Under an autoscaler on memory, only the limit is raised to hold a heap.
    may_change = case.later or case.objects.get("autoscaler") == "memory"
    if (
        case.stored["status"]["qosClass"] == "Guaranteed" != case.shaped["status"]["qosClass"]
        and not may_change
    ):
        yield f"no longer Guaranteed: {case}"


def bound(api):
    """Waits until the scheduler has judged every pod, and returns the paths of those that have a node."""

    def judged():
        pods = api.get("/api/v1/pods")["items"]
        return all(each["spec"].get("nodeName") or each["status"].get("conditions") for each in pods) and pods

    return {pod_path(each) for each in eventually(judged, "the scheduler") if each["spec"].get("nodeName")}


def as_the_kubelet_sees_it(shaped):
    """Returns a pod that the scheduler binds exactly if the node that `shaped` was pinned to would run it."""
    spec = copy.deepcopy(shaped["spec"])
    spec["nodeSelector"] = spec.get("nodeSelector", {}) | {"kubernetes.io/hostname": spec.pop("nodeName")}
    spec["affinity"] = {"nodeAffinity": spec.get("affinity", {}).get("nodeAffinity")}
    spec.pop("topologySpreadConstraints", None)
    return {"metadata": {"generateName": "twin-"}, "spec": spec}


@pytest.mark.timeout(300 + CASES)
def test_a_pod_that_is_bound_without_podshaper_is_bound_with_it(
    api, control_plane, new_namespace, scope, tmp_path
):
    dice, cpu_dice = Dice(SEED), Dice(f"cpu {SEED}")
    first_nodes = dice.sample(sorted(NODES), len(NODES) // 2)
    for name in first_nodes:
        control_plane.add_node(name, memory="64Ti", cpu="1000", labels=NODES[name])
    control_plane.add_node(TAINTED, memory="64Ti", taints=[{"key": "reserved", "effect": "NoExecute"}])

    cases, unwatched = [], api.create_namespace()
    for index in range(CASES):
        case = Case(dice.pod(20000 + index), dice.rule(first_nodes), dice.later(), dice.namespace_objects())
        if dice.random() < 0.2:
            case.objects["small_node"] = dice.small_node()
            give_own_node(control_plane, case, f"small-{index}", unwatched)
        elif dice.random() < 0.25:
            case.objects["volume"] = dice.volume(first_nodes)
            case.pod["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
        cpu_dice.with_cpu(case)
        case.plain = furnish(api, new_namespace(enabled=False), case.objects)
        case.opted_in = furnish(api, new_namespace(), case.objects)
        cases.append(case)
    later = {name: case.later for case in cases for name in (case.plain, case.opted_in)}

    def mutate(pod):
        settings = later.get(pod["metadata"]["namespace"], {})
        vertical_pod_autoscaler(pod, settings["vpa"]) if "vpa" in settings else spark_operator(pod, settings)
        if "spread" in settings:
            pod["spec"].setdefault("topologySpreadConstraints", []).extend(settings["spread"])

    policy = policy_text(*(case.rule | {"match": {"namespaces": [case.opted_in]}} for case in cases))
    faults = []
    with (
        run_podshaper(control_plane, tmp_path, policy, scope=scope) as podshaper,
        later_webhook(api, podshaper.server, scope, mutate),
    ):
        for case in cases:
            with suppress(Refused):
                case.stored = api.create_pod(case.plain, case.pod)
        running = bound(api)
        cases = [case for case in cases if case.stored and pod_path(case.stored) in running]
        for case in cases:
            api.delete(pod_path(case.stored))  # It may hold a host port, or a small node's room.
        for case in cases:
            try:
                case.shaped = api.create_pod(case.opted_in, case.pod)
                faults += [*harm_to_memory(case), *harm_to_cpu(case)]
                case.warnings = api.warnings
            except Refused as refusal:
                faults.append(f"refused: {refusal.message}: {case}")
    assert not faults, "\n".join(faults)

    for name in sorted(NODES.keys() - {*first_nodes}):
        control_plane.add_node(name, memory="64Ti", cpu="1000", labels=NODES[name])
    waiting = {}
    for case in cases:
        is_pinned = "nodeName" in case.shaped["spec"]
        judged = api.create_pod(unwatched, as_the_kubelet_sees_it(case.shaped)) if is_pinned else case.shaped
        waiting[pod_path(judged)] = case
    with suppress(TimeoutError):
        eventually(lambda: waiting.keys() <= bound(api), interval=0.5)
    faults = [f"never bound: {waiting[path]}" for path in waiting.keys() - bound(api)]
    assert not faults, "\n".join(faults)

    # Each of these must turn up, or the property says less than it seems to.
    seen = Counter()
    for case in cases:
        before, after = case.stored["spec"], case.shaped["spec"]
        seen.update(key for key in ("nodeSelector", "affinity") if before.get(key) != after.get(key))
        seen.update(key for key in (*case.objects, *case.later))
        seen["memory"] += memory(before["containers"][0]) != memory(after["containers"][0])
        had, has = (cpu(each["containers"][0])[0] for each in (before, after))
        seen.update({"cpu cut": has < had, "cpu raise": has > had})
        seen.update(cause for cause in CAUSES if cause in case.warnings)
        seen["pinned"] += contract.NODE in case.shaped["metadata"].get("annotations", {})
    kinds = (
        "memory",
        "pinned",
        "nodeSelector",
        "affinity",
        "limitranges",
        "resourcequotas",
        "vpa",
        "sidecars",
        "defaults",
        "autoscaler",
        "volume",
        *("cpu cut", "cpu raise", "cpu_range", "cpu_in_use"),
        *CAUSES,
    )
    assert [kind for kind in kinds if seen[kind] < 3] == [], seen
