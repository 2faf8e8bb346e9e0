"""Reviews that one tenant can make costly, from traits of its pod, its own rules and its namespace.

Each trait is added in any amount, and they combine, as work multiplies between a pod and its rules.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import msgspec
from msgspec.structs import replace

from testbed.api import Json
from webhook.formats import batch, contract
from webhook.formats.digest import NodeSummary
from webhook.formats.history import OomRecord, OwnerSize
from webhook.kube.facts import Facts, facts_of
from webhook.kube.nodes import NodePool, Taint
from webhook.kube.selectors import PREFERRED, REQUIRED
from webhook.policy import Policy, parse_policy
from webhook.policy.teams import TeamPolicy

NAMESPACE = "team-costly"
CENTRAL = """
apiVersion: podshaper.io/v1
kind: Policy
teamPolicies: {namespaces: ["team-*"]}
rules:
  - name: ceiling
    memory: {max: 32Gi, oom: {growHeap: true}}
  - name: gangs
    match: {selector: {matchLabels: {queued: "true"}}}
    batch: {scheduler: yunikorn, gang: {executors: 2}}
  - name: pinned
    match: {selector: {matchLabels: {pinned: "true"}}}
    placement: {nodeName: [node-0, node-1, node-2]}
  - name: cpu
    match: {selector: {matchLabels: {cpu: "true"}}}
    cpu: {measure: {apply: both}, processors: true}
"""


def _container(name: str) -> Json:
    return {"name": name, "image": "example.invalid/app:1", "command": ["java", "-Xmx1g", "App"]}


@dataclass
class Tenant:
    """All that one namespace has for a review: the pod, the team's rules, and other objects."""

    metadata: Json = field(default_factory=lambda: {"name": "app", "labels": {}, "annotations": {}})
    spec: Json = field(default_factory=lambda: {"containers": [_container("c0")]})
    rules: list[Json] = field(default_factory=list)
    objects: list[Json] = field(default_factory=list)
    pools: int = 0
    was_killed: bool = False

    @classmethod
    def having(cls, traits: Mapping[str, int]) -> "Tenant":
        tenant = cls()
        for name, trait in TRAITS.items():
            if name in traits:
                trait(tenant, traits[name])
        return tenant

    @property
    def pod(self) -> Json:
        return {"apiVersion": "v1", "kind": "Pod", "metadata": self.metadata, "spec": self.spec}

    def review(self) -> bytes:
        request = {"uid": "1", "kind": {"kind": "Pod"}, "operation": "CREATE", "namespace": NAMESPACE}
        head = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        return msgspec.json.encode(head | {"request": request | {"object": self.pod}})

    def policy_text(self) -> str:
        rules = [{"name": f"r{number}"} | each for number, each in enumerate(self.rules)]
        return _compact({"apiVersion": "podshaper.io/v1", "kind": "Policy", "rules": rules})

    def policy(self) -> Policy:
        """Returns the central policy with the team's, whose rules are left out if they are refused."""
        team = TeamPolicy(NAMESPACE).edited({contract.POLICY_KEY: self.policy_text().encode()}, _central())
        return _central().with_teams({NAMESPACE: team})

    def facts(self) -> Facts:
        facts = replace(facts_of(self.objects, NAMESPACE), controller_is_live=True)
        if self.was_killed:
            record = (OomRecord(OwnerSize(heap=1024), killed=3000, exhausted=1024),)
            records = {each["name"]: record for each in self.spec["containers"][:256]}
            facts = replace(facts, oom_history={NAMESPACE: {"named/app": records}})
        if self.pools:
            taints = (Taint("spot", "", "PreferNoSchedule"), Taint("own0", "", "NoSchedule"))
            pools = tuple(
                NodePool(
                    (16 + n % 7) << 30, 8000, {"pool": f"p{n}", "pool0": f"x{n}", "k0": "v"}, taints[: n % 3]
                )
                for n in range(self.pools)
            )
            named: dict[str, NodePool | str] = {f"node-{n}": pools[0] for n in range(3)}
            facts = replace(facts, nodes=NodeSummary(str(self.pools), pools, named=named))
        return facts

    def add_to_containers(self, key: str, items: list[Any]) -> None:
        """Shares the items among the containers."""
        containers = self.spec["containers"]
        for at, each in enumerate(containers):
            each.setdefault(key, []).extend(items[at :: len(containers)])

    def affinity(self, kind: str) -> Json:
        found: Json = self.spec.setdefault("affinity", {}).setdefault(kind, {})
        return found

    def add_object(self, kind: str, name: str, **fields: Any) -> None:
        self.objects.append({"kind": kind, "metadata": {"name": name}, **fields})


@cache
def _central() -> Policy:
    policy = parse_policy(CENTRAL.encode())
    policy.catalogue.load()
    return policy


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


Trait = Callable[[Tenant, int], object]
TRAITS: dict[str, Trait] = {}
MOST: dict[str, int] = {}
"""The amount of each trait past which the API server, or a limit on policies or bodies, refuses it."""


def _trait(name: str, most: int, add: Trait) -> None:
    TRAITS[name], MOST[name] = add, most


def _each(count: int, make: Callable[[int], Any]) -> list[Any]:
    return [make(number) for number in range(count)]


def _entries(count: int, prefix: str) -> dict[str, str]:
    return {f"{prefix}{number}": "v" for number in range(count)}


def _pod_term(number: int) -> Json:
    return {"topologyKey": f"z{number}", "labelSelector": {"matchLabels": {f"a{number}": "x"}}}


def _node_term(number: int, prefix: str = "n", values: int = 1) -> Json:
    listed = _each(values, lambda n: f"v{n}")
    return {"matchExpressions": [{"key": f"{prefix}{number}", "operator": "NotIn", "values": listed}]}


def _spread(number: int, prefix: str) -> Json:
    return {"maxSkew": 1, "topologyKey": f"{prefix}{number}", "whenUnsatisfiable": "DoNotSchedule"}


def _in_a_shell(script: Callable[[int], str]) -> Trait:
    def add(tenant: Tenant, count: int) -> None:
        for each in tenant.spec["containers"]:
            text = script(count // len(tenant.spec["containers"]))
            each["command"] = ["sh", "-c", f"{text} java -Xmx1g -D{each['name']} App"]

    return add


def _variables(name: str, value: Callable[[int], str]) -> Trait:
    return lambda t, n: t.add_to_containers("env", [{"name": name, "value": value(n)}])


def _annotation(key: str, text: Callable[[int], object]) -> Trait:
    def add(tenant: Tenant, count: int) -> None:
        value = text(count)
        tenant.metadata["annotations"][key] = value if isinstance(value, str) else _compact(value)

    return add


def _placing(placement: Callable[[int], Json]) -> Trait:
    return lambda t, n: t.rules.append({"placement": placement(n)})


def _required(terms: list[Json]) -> Json:
    return {REQUIRED: {"nodeSelectorTerms": terms}}


def _killed(tenant: Tenant, _: int) -> None:
    tenant.was_killed = True
    tenant.metadata["annotations"][contract.WORKLOAD] = "app"


def _engine(name: str, argument: str, labels: Mapping[str, str]) -> Trait:
    def add(tenant: Tenant, _: int) -> None:
        tenant.metadata["labels"] |= labels
        tenant.spec["containers"][-1]["name"] = name
        for each in tenant.spec["containers"]:
            each["image"] = "flink"
            each["args"] = [argument, "--properties-file", "file", *each.get("args", ())]
            each.setdefault("env", []).append({"name": "SPARK_EXECUTOR_MEMORY", "value": "1g"})

    return add


def _task_groups(tenant: Tenant, count: int) -> None:
    affinity = {"podAntiAffinity": {REQUIRED: _each(count, _pod_term)}}
    groups = [{"name": name, "minMember": 1, "affinity": affinity} for name in ("driver", "executor")]
    tenant.metadata["annotations"] |= {
        batch.YUNIKORN_GROUP: "driver",
        batch.YUNIKORN_GROUPS: _compact(groups),
    }


def _claims(tenant: Tenant, count: int) -> None:
    for n in range(count):
        volume = {"name": f"claim{n}", "persistentVolumeClaim": {"claimName": f"c{n}"}}
        tenant.spec.setdefault("volumes", []).append(volume)
        tenant.add_object("PersistentVolumeClaim", f"c{n}", spec={"volumeName": f"v{n}"})
        terms = {"nodeSelectorTerms": [_node_term(2 * n, "v"), _node_term(2 * n + 1, "v")]}
        tenant.add_object("PersistentVolume", f"v{n}", spec={"nodeAffinity": {"required": terms}})


def _config_maps(tenant: Tenant, count: int) -> None:
    for n in range(min(count, 300)):
        data = {f"JAVA_OPTS_{n}_{k}": "-Xmx1g" for k in range(40)}
        tenant.add_object("ConfigMap", f"m{n}", data=data)
        tenant.spec.setdefault("volumes", []).append({"name": f"m{n}", "configMap": {"name": f"m{n}"}})
    tenant.add_to_containers("envFrom", _each(count, lambda n: {"configMapRef": {"name": f"m{n}"}}))
    mounts = _each(count, lambda n: {"name": f"m{n}", "mountPath": f"/{n}/config"})
    tenant.add_to_containers("volumeMounts", mounts)


def _paths(tenant: Tenant, count: int) -> None:
    tenant.add_object("ConfigMap", "deep", data={"jvm.options": "-Xmx1g"})
    source = {"name": "deep", "items": [{"key": "jvm.options", "path": "a" * 50 * count}]}
    tenant.spec.setdefault("volumes", []).append({"name": "deep", "configMap": source})
    tenant.add_to_containers("volumeMounts", _each(count, lambda n: {"name": "deep", "mountPath": f"/{n}"}))


def _keys(tenant: Tenant, count: int) -> None:
    for n in range(min(count, 300)):
        tenant.add_object("ConfigMap", f"k{n}", data={f"{k:x}": f"{n}k" for k in range(190)})
    refs = _each(count, lambda n: {"configMapKeyRef": {"name": f"k{n % 300}", "key": "z"}})
    tenant.add_to_containers("env", [{"name": "KEY", "valueFrom": each} for each in refs])


def _objects(kind: str, spec: Callable[[int], Json]) -> Trait:
    def add(tenant: Tenant, count: int) -> None:
        for number in range(count):
            tenant.add_object(kind, f"o{number}", spec=spec(number), status={"used": _USED})

    return add


_USED = {"requests.memory": "1Gi", "requests.cpu": "0"}
_SPARK = {"spark-app-selector": "app", "spark-exec-id": "9", "queued": "true"}
_MEMORY_METRIC = {"resource": {"name": "memory"}}
_CLASSES = {"scopeName": "PriorityClass", "operator": "In", "values": ["a" * 200] * 19}
_RECORD = {"set": "2Gi", "heap": 512, "grown": 1024}

# The pod's containers. The first trait comes first, as the others are shared among them.
_trait("containers", 300, lambda t, n: t.spec.update(containers=_each(n, lambda k: _container(f"c{k}"))))
_trait("sidecars", 300, lambda t, n: t.spec["containers"].extend(_each(n, lambda k: {"name": f"s{k}"})))
_trait("image", 70_000, lambda t, n: t.spec["containers"][0].update(image="a-" * (n // 2)))
_trait(
    "product",
    1,
    lambda t, _: [each.update(image="apache/kafka", command=[]) for each in t.spec["containers"]],
)
_trait(
    "images", 500, lambda t, n: [e.update(image="a-" * (n // 2) + e["name"]) for e in t.spec["containers"]]
)
_trait("variables", 90_000, lambda t, n: t.add_to_containers("env", _each(n, lambda k: {"name": f"V{k}"})))
_trait(
    "names", 10_000, lambda t, n: t.add_to_containers("env", _each(n, lambda k: {"name": f"{k}{'MIN' * 80}"}))
)
_trait(
    "flags",
    30_000,
    lambda t, n: t.add_to_containers("env", _each(n, lambda k: {"name": f"F{k}", "value": "-Xmx1g"})),
)
_trait("text", 3_000_000, _variables("TEXT", lambda n: "-X" * (n // 2)))
_trait("escapes", 600_000, _variables("ESCAPED", lambda n: "\x01" * n))
_trait("wide text", 750_000, _variables("WIDE", lambda n: "\U0001f600" * n))
_trait("options", 20_000, _variables("JAVA_TOOL_OPTIONS", lambda n: "-Xss1m " * n))
_trait("references", 20_000, _variables("JDK_JAVA_OPTIONS", lambda n: "$(V1) " * n))
_trait("properties", 50_000, _variables("FLINK_PROPERTIES", lambda n: "taskmanager.memory.a: 1\n" * n))
_trait("arguments", 200_000, lambda t, n: t.add_to_containers("args", ["-Da=b"] * n))
_trait("argument", 3_000_000, lambda t, n: t.add_to_containers("args", ["-D a=" * (n // 5)]))
_trait("commands", 8000, _in_a_shell(lambda n: "a;" * n))
_trait("words", 12_000, _in_a_shell(lambda n: "echo " + "$A" * n + ";"))
_trait("exports", 2000, _in_a_shell(lambda n: "".join(f"export A{k}=1;" for k in range(n))))
_trait("sums", 2000, _in_a_shell(lambda n: "A=$((1+1));" * n))
_trait("jvms", 2000, _in_a_shell(lambda n: "java A;" * n))
_trait(
    "probes",
    12_000,
    lambda t, n: [
        each.update(livenessProbe={"exec": {"command": ["sh", "-c", "cat " + "$(ls)" * n]}})
        for each in t.spec["containers"][:8]
    ],
)
_trait("ports", 60_000, lambda t, n: t.add_to_containers("ports", _each(n, lambda k: {"containerPort": k})))
_trait(
    "mounts", 40_000, lambda t, n: t.add_to_containers("volumeMounts", _each(n, lambda k: {"name": f"e{k}"}))
)
_trait(
    "volumes",
    30_000,
    lambda t, n: t.spec.update(
        volumes=_each(
            n, lambda k: {"name": f"e{k}", "emptyDir": {"medium": "Memory", "sizeLimit": f"{k + 1}Ki"}}
        )
    ),
)
_trait(
    "resources",
    90_000,
    lambda t, n: t.spec["containers"][0].update(
        resources={"limits": dict.fromkeys(_entries(n, "r"), "1") | {"memory": "1Gi"}}
    ),
)
_trait("pod's resources", 1, lambda t, _: t.spec.update(resources={"limits": {"memory": "2Gi"}}))
_trait("ConfigMaps", 5000, _config_maps)
_trait("paths", 4000, _paths)
_trait("keys", 20_000, _keys)
_trait("driver", 1, _engine("spark-kubernetes-driver", "driver", _SPARK | {"spark-role": "driver"}))
_trait("executor", 1, _engine("spark-kubernetes-executor", "executor", _SPARK | {"spark-role": "executor"}))
_trait("spark-submit", 20_000, _in_a_shell(lambda n: "spark-submit " + "-c spark.driver.memory=1g " * n))
_trait("Flink", 1, _engine("flink-main-container", "taskmanager", {"component": "taskmanager"}))

# Its metadata.
_trait("labels", 90_000, lambda t, n: t.metadata["labels"].update(_entries(n, "l")))
_trait("label", 3_000_000, lambda t, n: t.metadata["labels"].update({"spark-app-name": "a-1" * (n // 3)}))
_trait("annotations", 90_000, lambda t, n: t.metadata["annotations"].update(_entries(n, "n")))
_trait("annotation", 3_000_000, _annotation("note", lambda n: "x" * n))
_trait(
    "owners", 40_000, lambda t, n: t.metadata.update(ownerReferences=_each(n, lambda k: {"kind": f"a{k}"}))
)
_trait("heap", 250_000, _annotation(contract.HEAP, lambda n: "1" * n + "Gi"))
_trait("defaults", 100_000, _annotation(contract.LIMIT_RANGER, lambda n: " memory limit for a;" * n))
_trait(
    "sizing records",
    50_000,
    _annotation(
        contract.MEMORY, lambda n: {"version": 1, "containers": {f"c{k}": _RECORD for k in range(n)}}
    ),
)
_trait(
    "placement record", 80_000, _annotation(contract.PLACEMENT, lambda n: {"version": 1, "terms": [[]] * n})
)
_trait(
    "tier record",
    1100,
    _annotation(
        contract.TIERS,
        lambda n: {
            "version": 1,
            "tiers": [{"name": "x", "tolerations": _each(n, lambda k: {"key": f"k{k}"})}],
        },
    ),
)
_trait("task groups", 3000, _task_groups)

# Its placement.
_trait("selector", 50_000, lambda t, n: t.spec.update(nodeSelector=_entries(n, "s")))
_trait("tolerations", 50_000, lambda t, n: t.spec.update(tolerations=_each(n, lambda k: {"key": f"own{k}"})))
_trait("gates", 50_000, lambda t, n: t.spec.update(schedulingGates=_each(n, lambda k: {"name": f"g{k}"})))
_trait(
    "spreads",
    20_000,
    lambda t, n: t.spec.update(topologySpreadConstraints=_each(n, lambda k: _spread(k, "own"))),
)
_trait("pod affinity", 20_000, lambda t, n: t.affinity("podAffinity").update({REQUIRED: _each(n, _pod_term)}))
_trait(
    "anti-affinity",
    20_000,
    lambda t, n: t.affinity("podAntiAffinity").update({REQUIRED: _each(n, _pod_term)}),
)
_trait("node terms", 20_000, lambda t, n: t.affinity("nodeAffinity").update(_required(_each(n, _node_term))))
_trait(
    "values", 200_000, lambda t, n: t.affinity("nodeAffinity").update(_required([_node_term(0, "pool", n)]))
)
_trait(
    "preferences",
    20_000,
    lambda t, n: t.affinity("nodeAffinity").update(
        {PREFERRED: _each(n, lambda k: {"weight": 1, "preference": _node_term(k)})}
    ),
)
_trait("pinned", 1, lambda t, _: t.metadata["labels"].update(pinned="true"))

# The team's rules.
_trait(
    "rules",
    90,
    lambda t, n: t.rules.extend(
        _each(
            n,
            lambda k: {
                "memory": {"headroom": 0.1},
                "metadata": {"labels": {f"r{k}": "v"}},
                "placement": {"tolerations": [{"key": f"r{k}", "operator": "Exists"}]},
            },
        )
    ),
)
_trait("rules' labels", 3000, lambda t, n: t.rules.append({"metadata": {"labels": _entries(n, "w")}}))
_trait("rules' selector", 32, _placing(lambda n: {"nodeSelector": _entries(n, "k")}))
_trait(
    "rules' spreads",
    48,
    _placing(lambda n: {"topologySpreadConstraints": _each(n, lambda k: _spread(k, "t"))}),
)
_trait(
    "rules' terms",
    50,
    _placing(lambda n: {"affinity": {"nodeAffinity": _required(_each(n, lambda k: _node_term(k, "r")))}}),
)
_trait(
    "rules' anti-affinity",
    50,
    _placing(lambda n: {"affinity": {"podAntiAffinity": {REQUIRED: _each(n, _pod_term)}}}),
)
_trait(
    "tiers",
    8,
    _placing(
        lambda n: {
            "nearDriver": "required",
            "tiers": [
                {"name": "any"},
                *_each(n - 1, lambda k: {"name": f"t{k}", "nodeSelector": _entries(8, f"t{k}-")}),
            ],
        }
    ),
)
_trait(
    "globs",
    500,
    lambda t, n: t.rules.append({"match": {"images": _each(8, lambda k: f"*{'?' * n}[{k}]")}, "memory": {}}),
)
_trait(
    "containers' globs",
    700,
    lambda t, n: t.rules.append({"memory": {"containers": [*_each(n, lambda k: f"*x{k}"), "c*"]}}),
)
_trait(
    "exclusions",
    1000,
    lambda t, n: t.rules.append(
        {"memory": {}, "exclude": _each(n, lambda k: {"annotations": {f"x{k}": "v"}})}
    ),
)
_trait(
    "ordinals", 1900, lambda t, n: t.rules.append({"memory": {}, "exclude": [{"ordinal": {"first": 1}}] * n})
)
_trait(
    "prefixes",
    80,
    lambda t, n: t.rules.extend(
        _each(n, lambda k: {"match": {"ownerKinds": ["a" * (k + 1) + "*"]}, "memory": {}})
    ),
)
_trait("naming", 3000, lambda t, n: t.rules.append({"workload": {"fromLabel": [*_entries(n, "w")]}}))
_trait("assumed heap", 1, lambda t, _: t.rules.append({"memory": {"heap": "1Gi"}}))
_trait("node shapes", 3000, lambda t, n: t.rules.append({"capacity": {"nodeShapes": ["9Gi"] * n}}))
_trait("audit", 1, lambda t, _: t.rules.append({"mode": "audit", "memory": {"headroom": 9}}))

# Its namespace, and the cluster.
_trait("killed", 1, _killed)
_trait("claims", 100, _claims)
_trait("quotas", 3000, _objects("ResourceQuota", lambda k: {"hard": {"requests.memory": f"{6000 + k}Mi"}}))
_trait(
    "quota",
    30_000,
    lambda t, n: t.add_object(
        "ResourceQuota", "wide", spec={"hard": dict.fromkeys(_entries(n, "requests.a/r"), "1")}
    ),
)
_trait(
    "scopes",
    300,
    _objects("ResourceQuota", lambda _: {"scopeSelector": {"matchExpressions": [_CLASSES] * 8}}),
)
_trait(
    "ranges", 3000, _objects("LimitRange", lambda _: {"limits": [{"type": "Pod", "max": {"memory": "9Gi"}}]})
)
_trait(
    "autoscalers",
    5000,
    _objects(
        "HorizontalPodAutoscaler",
        lambda k: {"scaleTargetRef": {"kind": "Kafka", "name": f"k{k}"}, "metrics": [_MEMORY_METRIC]},
    ),
)
_trait("cpu", 1, lambda t, _: t.metadata["labels"].update(cpu="true"))
_trait(
    "autoscalers on CPU",
    5000,
    _objects("HorizontalPodAutoscaler", lambda k: {"scaleTargetRef": {"kind": "Kafka", "name": f"k{k}"}}),
)
_trait("pools", 2000, lambda t, n: setattr(t, "pools", n))
