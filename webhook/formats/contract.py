"""podshaper's own labels, annotations and object names. Users rely on every one."""

# Users set these.
ENABLED = "podshaper.io/enabled"  # a namespace label
HEAP = "podshaper.io/heap"
OVERHEAD = "podshaper.io/overhead"
WORKLOAD = "podshaper.io/workload"  # names the workload that a pod belongs to
GANG_EXECUTORS = "podshaper.io/gang-executors"  # these four go on a Spark driver
GANG_MEMORY = "podshaper.io/gang-executor-memory"
GANG_OVERHEAD = "podshaper.io/gang-executor-overhead"
GANG_CPU = "podshaper.io/gang-executor-cpu"
PROBE = "podshaper.io/probe"  # on a dry run, podshaper answers by setting it to its policy's hash

# podshaper sets these.
RULES = "podshaper.io/rules"
POLICY = "podshaper.io/policy"
MEMORY = "podshaper.io/memory"
CPU = "podshaper.io/cpu"
NODE = "podshaper.io/node-name"
PLACEMENT = "podshaper.io/placement"
TIERS = "podshaper.io/tiers"
AUDIT = "podshaper.io/audit"
QUEUE = "podshaper.io/queue"  # where no scheduler has a place for it
RESERVATION = "podshaper.io/reservation"
GANG_MEMBER = "podshaper.io/gang-member"  # on executors, by way of their driver's configuration
RECORDS = frozenset(
    {RULES, POLICY, MEMORY, CPU, NODE, PLACEMENT, TIERS, AUDIT, QUEUE, RESERVATION, GANG_MEMBER}
)
GATE = "podshaper.io/max-executors"  # a scheduling gate
FORMAT = "podshaper.io/format-version"  # on the objects in which podshaper stores state

# Kubernetes and its add-ons set these.
DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
LIMIT_RANGER = "kubernetes.io/limit-ranger"
MIRROR = "kubernetes.io/config.mirror"
VPA = "vpaUpdates"
YUNIKORN_PLACEHOLDER = "internal.yunikorn.apache.org/placeholder"

# These steer shaping, so a policy that wrote one would shape a pod differently the second time.
INPUTS = frozenset(
    {HEAP, OVERHEAD, WORKLOAD, PROBE, GANG_EXECUTORS, GANG_MEMORY, GANG_OVERHEAD, GANG_CPU}
    | {DEFAULT_CONTAINER, LIMIT_RANGER, MIRROR, VPA, YUNIKORN_PLACEHOLDER}
)

# The names of an install's objects
NAMESPACE = "podshaper-system"
SERVICE = "podshaper"
WEBHOOK_CONFIGURATION = "00-podshaper"  # mutating webhooks run in name order, and Kueue's must come after
POLICY_CONFIG_MAP = "podshaper-policy"  # the central one, and a team's own in its namespace
POLICY_KEY = "policy.yaml"
POLICY_SUFFIX = ".policy.yaml"  # of the further entries that are part of a policy
TEAM_COPIES = "podshaper-teams-last-good"  # the start of the names of sixteen ConfigMaps
CERTIFICATE_SECRET = "podshaper-tls"
DIGEST = "podshaper-digest"
HISTORY = "podshaper-history"  # the start of the names of the ConfigMaps for what the digest cannot hold
CONTROLLER = "podshaper-controller"  # its Deployment
LEASE = "podshaper-controller"
USAGE = "podshaper-usage"
SIZES = "podshaper-sizes"  # a ConfigMap in each namespace whose pods are measured
JVMS = "podshaper-jvms"  # a ConfigMap in each namespace in which the agents have seen JVMs
AGENT = "podshaper-agent"  # the DaemonSet, and the ConfigMap with the certificate that its pods trust
AGENT_LABELS = {"app.kubernetes.io/name": "podshaper", "app.kubernetes.io/component": "agent"}
AGENT_TRUST_KEY = "controller.crt"
STATUS = "podshaper-status"  # a ConfigMap in each namespace that `teamPolicies` names
