"""Generated pods, rules and cluster facts.

Every value comes from a small pool that all three share, so that they often match and often collide.
"""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from tests import builders
from webhook.formats import contract
from webhook.kube.limitrange import MemoryRange
from webhook.kube.quantity import MIB
from webhook.kube.selectors import PREFERRED, REQUIRED

GIB = 1024 * MIB
UNKNOWN = {"fromTheFuture": {"a/b": [1, None]}}


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


def one(*values):
    return st.sampled_from(values)


def few(elements, most=2, **options):
    return st.lists(elements, min_size=1, max_size=most, **options)


def some(**optional):
    return st.fixed_dictionaries({}, optional=optional)


def rarely(usual, unusual, one_in=8):
    return one(*[usual] * (one_in - 1), unusual).flatmap(lambda chosen: chosen)


def seldom(**optional):
    """Like `some`, for keys that would hide all else if they were common."""
    parts = [rarely(st.just({}), st.fixed_dictionaries({key: value})) for key, value in optional.items()]
    return merged(*parts)


def merged(*mappings):
    return st.tuples(*mappings).map(
        lambda parts: {key: value for part in parts for key, value in part.items()}
    )


def requirement(key, operator, *values):
    return {"key": key, "operator": operator} | ({"values": list(values)} if values else {})


# Scheduling, as both pods and rules write it.

nodes = one("node-a", "node-b", "node-c")
node_selectors = st.dictionaries(one("pool", "example.com/zone"), one("a", "b"), min_size=1)
tolerations = few(
    one(
        {"operator": "Exists"},
        {"key": "example.com/spot", "operator": "Exists"},
        {"key": "pool", "value": "a", "effect": "NoSchedule"},
        {"key": "pool", "operator": "Equal", "value": "a", "effect": "NoSchedule"},
        {"key": "pool", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 0},
    )
)
node_terms = one(
    {"matchExpressions": [requirement("pool", "In", "a")]},
    {"matchExpressions": [requirement("pool", "In", "a"), requirement("gpu", "DoesNotExist")]},
    {"matchExpressions": [requirement("cores", "Gt", "8")]},
    {"matchFields": [requirement("metadata.name", "In", "node-a")]},
)
pod_terms = one(
    *({"topologyKey": key, "labelSelector": {"matchLabels": {"app": "a"}}} for key in ("zone", "rack"))
)
pod_affinities = some(
    **{
        REQUIRED: few(pod_terms),
        PREFERRED: few(pod_terms.map(lambda term: {"weight": 1, "podAffinityTerm": term})),
    }
)
affinities = some(
    nodeAffinity=some(
        **{
            REQUIRED: few(node_terms).map(lambda terms: {"nodeSelectorTerms": terms}),
            PREFERRED: few(node_terms.map(lambda term: {"weight": 1, "preference": term})),
        }
    ),
    podAntiAffinity=pod_affinities,
)
spreads = few(
    st.fixed_dictionaries(
        {
            "maxSkew": one(1, 2),
            "topologyKey": one("zone", "rack"),
            "whenUnsatisfiable": one("DoNotSchedule", "ScheduleAnyway"),
        }
    ),
    unique_by=lambda each: (each["topologyKey"], each["whenUnsatisfiable"]),
)

# Pods.

QUANTITIES = ("0", "256Mi", "1e9", "1181116006400m", "2Gi", "4505Mi", "8Gi")  # ascending; the fourth is 1.1Gi


def _resources(request, limit):
    if request and limit:
        request, limit = sorted((request, limit), key=QUANTITIES.index)
    return {side: {"memory": amount} for side, amount in (("requests", request), ("limits", limit)) if amount}


resources = st.builds(_resources, one(None, None, *QUANTITIES), one(None, None, *QUANTITIES))
programs = one(
    {"command": ["java", "-Xmx1g", "-jar", "app.jar"]},
    {"command": ["java", "-Xmx4g", "-XX:MaxDirectMemorySize=256m", "-jar", "app.jar"]},
    {"command": ["java", "-XX:MaxRAMPercentage=75", "-jar", "app.jar"]},
    {"env": [{"name": "JAVA_TOOL_OPTIONS", "value": "-Xmx300m"}]},
    {"args": ["executor"], "env": [{"name": "SPARK_EXECUTOR_MEMORY", "value": "2g"}]},
    {"command": ["sleep", "1"]},
)
images = one("example.invalid/app:1", "example.invalid/spark:4", "busybox")
containers = merged(programs, st.fixed_dictionaries({"image": images, "resources": resources}))


def _named(prefix):
    return lambda found: [{"name": f"{prefix}-{index}"} | each | UNKNOWN for index, each in enumerate(found)]


labels = st.dictionaries(one("app", "example.com/tier", "team"), one("a", "b"))
annotations = merged(
    some(note=one("a", "b")),
    seldom(
        **{
            contract.HEAP: one("512m", "6Gi", "plenty"),
            contract.OVERHEAD: one("0Mi", "1g"),
            contract.DEFAULT_CONTAINER: one("app-1"),
            contract.LIMIT_RANGER: one("LimitRanger plugin set: cpu, memory limit for container app-0"),
        }
    ),
    rarely(st.just({}), one({contract.VPA: "yes"}, {contract.MIRROR: "1"}), one_in=16),
)
specs = merged(
    st.fixed_dictionaries({"containers": few(containers).map(_named("app"))}),
    some(
        initContainers=few(merged(containers, some(restartPolicy=one("Always")))).map(_named("init")),
        tolerations=tolerations,
        nodeSelector=node_selectors,
        affinity=affinities.map(lambda affinity: affinity | UNKNOWN),
    ),
    seldom(
        topologySpreadConstraints=spreads,
        serviceAccountName=one("spark"),
        volumes=one([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]),
    ),
    rarely(
        st.just({}), st.fixed_dictionaries({"resources": resources | one({"limits": {"cpu": "1"}})}), one_in=4
    ),
    one({}, {}, {}, {"nodeName": "node-a"}, {"schedulingGates": [{"name": "example.com/queue"}]}),
)
pods = st.builds(
    lambda spec, labels, annotations, owner: (
        builders.pod(labels=labels or None, annotations=annotations or None, owner=owner)
        | {"spec": spec | UNKNOWN}
    ),
    specs,
    labels,
    annotations,
    one(None, None, None, "ReplicaSet", "ReplicaSet", "Job", "DaemonSet"),
)

# Rules.

selectors = one(
    {"matchLabels": {"app": "a"}},
    {"matchExpressions": [requirement("example.com/tier", "In", "a", "b")]},
    {"matchExpressions": [requirement("app", "NotIn", "a")]},
    {"matchExpressions": [requirement("app", "Exists")]},
    {"matchExpressions": [requirement("example.com/tier", "DoesNotExist")]},
)
conditions = st.one_of(
    st.fixed_dictionaries({key: values})
    for key, values in {
        "namespaces": few(one("jobs", "j*", "*s", "[jk]obs", "job", "other-?")),
        "selector": selectors,
        "namespaceSelector": selectors,
        "annotations": one({"note": "a"}, {"note": "b"}),
        "images": few(one("example.invalid/*", "*/spark:*", "busybox", "busybox:?")),
        "serviceAccounts": few(one("default", "sp*")),
        "ownerKinds": few(one("ReplicaSet", "Job", "*Set")),
    }.items()
)
blocks = merged(conditions, st.just({}) | conditions)
sizes = one({"atLeast": "3Gi"}, {"below": "3Gi"}, {"atLeast": "1Gi", "below": "6Gi"})
memories = merged(
    some(
        heap=one("256m", "2g"),
        overhead=some(factor=one(0, 0.4), min=one("0Mi", "1Gi")),
        allowShrink=st.booleans(),
        max=one("2Gi", "6Gi"),
    ),
    seldom(
        containers=one(["app-0"], ["*-1", "init-*"]),
        ifNoLimit=one("skip", "set"),
        onExceed=one("deny", "warn"),
    ),
)
_OVERFLOW = {
    "nodeSelector": {"type": "virtual"},
    "after": "2m",
    "tolerations": [{"key": "overflow", "operator": "Exists"}],
}
tiers = few(
    merged(
        some(nodeSelector=node_selectors),
        one({}, {"tolerations": [{"key": "pool", "value": "a"}]}, _OVERFLOW),
    ),
    3,
).map(lambda each: [{"name": f"tier-{index}"} | tier for index, tier in enumerate(each)])
placements = some(
    tolerations=tolerations,
    nodeSelector=node_selectors,
    nodeName=nodes | few(nodes, 3, unique=True),
    pinBy=one("nodeName", "affinity"),
    affinity=affinities,
    topologySpreadConstraints=spreads,
    override=one(["nodeSelector"], ["nodeName"], ["nodeSelector", "nodeName"]),
) | merged(
    st.fixed_dictionaries({"tiers": tiers}),
    some(
        nodeSelector=node_selectors,
        affinity=affinities,
        topologySpreadConstraints=spreads,
        nearDriver=one("preferred", "required"),
    ),
)
rule = merged(
    one({}, {}, {"mode": "audit"}),
    st.one_of(
        merged(st.fixed_dictionaries({"memory": memories}), some(match=blocks), seldom(exclude=few(blocks))),
        st.fixed_dictionaries({"memory": memories}),
        some(match=blocks | st.fixed_dictionaries({"memory": sizes})),
        some(exclude=few(merged(blocks, some(memory=sizes)))),
    ),
    some(
        placement=placements,
        metadata=one(
            {"labels": {"team": "a"}},
            {"labels": {"team": "b", "example.com/cost": "1"}},
            {"annotations": {"example.com/by": "a"}},
        ),
    ),
)
rules = few(rule, 4)

# Cluster facts.

LIMIT_RANGES = (
    (),
    (MemoryRange("bounds", "Container", default_request=256 * MIB, default_limit=2 * GIB),),
    (MemoryRange("bounds", "Container", min=900 * MIB, default_request=900 * MIB),),
    (MemoryRange("bounds", "Container", max=2 * GIB, default_request=2 * GIB, default_limit=2 * GIB),),
    (MemoryRange("bounds", "Pod", min=2 * GIB),),
    (MemoryRange("bounds", "Pod", max=6 * GIB, ratio=4),),
)
facts = st.builds(
    builders.facts,
    labels=st.none() | labels,
    ranges=one(*LIMIT_RANGES),
    node_selector=one({}, {}, {"pool": "a"}),
)
