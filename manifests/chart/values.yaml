image:
  repository: podshaper # your own build; a release's packaged chart names that release's image
  tag: "" # default: the chart's appVersion
  digest: "" # sha256:...; wins over the tag
  pullPolicy: IfNotPresent
  pullSecrets: [] # names of Secrets

replicas: 2
workers: 1 # processes in each replica; raise the memory with them

# The CPU request is its share of a busy node.
# No CPU limit: throttling would hold up pod creation just when there is most of it.
resources:
  requests: {cpu: 500m, memory: 384Mi}
  limits: {memory: 384Mi}

# The policy, as YAML or as text. With --set-file policy=FILE, errors give your own line numbers.
policy: # default: the one that is in the cluster, or else one that sizes JVMs
policyFiles: {} # further parts, in either form, such as {spark.policy.yaml: ...}; they follow in name order

# The policy's teamPolicies need this. podshaper may then read the ConfigMap podshaper-policy in any namespace,
# and the controller may write podshaper-status there.
teamPolicies: false

# Also find heaps in ConfigMaps. podshaper may then list them all, and keeps only their memory settings.
readConfigMaps: false

# These narrow the pods that the API server sends. One that is not sent costs nothing, and is not shaped.
namespaceSelector: {} # A namespace must meet this and have the label podshaper.io/enabled=true.
objectSelector: {} # on a pod's labels, such as {matchExpressions: [{key: spark-role, operator: Exists}]}
matchConditions: [] # each with a name and a CEL expression; all must hold

failurePolicy: Ignore # under Fail, an outage aborts running jobs of Spark 4.2 and later
timeoutSeconds: 5

port: 10250
hostNetwork: false # for a control plane that cannot reach pod addresses; needs another port

certificate:
  mode: self-managed # or cert-manager, or secret
  issuerRef: {} # cert-manager: your own issuer; default: a self-signed CA
  secretName: "" # secret: holds tls.crt and tls.key
  caBundle: "" # secret: the CA, in PEM: --set-file certificate.caBundle=ca.crt

# Take reviews only from clients with a certificate. The API server must be set up to send one.
clientAuth:
  caConfigMap: "" # a ConfigMap whose ca.crt signed it; empty turns the check off
  names: [] # common names to accept; default: any

# For podshaper's own pods.
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
topologySpreadConstraints: [] # default: prefer different nodes and zones
priorityClassName: "" # default: the class podshaper, which the chart makes: the highest below Kubernetes' own, and it preempts no pod
podLabels: {}
podAnnotations: {}

extraArgs: [] # for `podshaper serve`, such as --log-level=debug

# Watches pods and nodes, so that a raise fits and a limit that kills is taken back. Most optional sections need it too.
controller:
  # Unset: it only reads, and writes Events and objects in its own namespace.
  # true: it may also patch pods and create Volcano's PodGroups. false: there is none.
  enabled:
  replicas: 2 # one leads
  # Under Volcano, free a gang's reservation when its driver finishes. The controller may then delete any PodGroup.
  deletePodGroups: false
  # An admission policy holds each of the next three rights to opted-in namespaces, and to the fields that it is for.
  patchPods: # maxExecutors and a tier's `after` need this; default: on if `enabled` is true
  resizePods: false # Start held executors at the size that an OOM kill has taught.
  repair: false # memory.oom.repair needs this. It may then resize and evict pods.
  measure: false # memory.measure needs this. It may then write the ConfigMap podshaper-sizes in any namespace.
  # Each `helm upgrade` restarts a controller that uses the Secret podshaper-prometheus. If you only render the chart,
  # restart it yourself when that changes.
  prometheus: # where measured use comes from. Without it or the agent, only Spark and Flink are measured.
    url: "" # one with a user and a password is kept in the Secret podshaper-prometheus
    urlSecret: "" # a Secret of your own, whose key `url` takes the place of that
    labels: {} # those that pick this cluster's series, such as {cluster: prod}
    headers: {} # such as {X-Scope-OrgID: platform}; any but a tenant's name go into that Secret too
    tokenSecret: "" # a Secret whose key `token` is sent as a bearer token
    caConfigMap: "" # a ConfigMap whose ca.crt signed its certificate
  resources: # each replica keeps a small record of every pod in the cluster
    requests: {cpu: 100m, memory: 512Mi}
    limits: {memory: 512Mi}
  # Where one of these is empty, the value of the same name above applies.
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  extraArgs: [] # for `podshaper controller`, such as --lease-duration=30

# Reads each JVM from outside, on every node. It can read any process's memory there: see docs/security.md.
# The controller may then write the ConfigMaps podshaper-jvms and podshaper-sizes in any namespace.
agent:
  enabled: false
  namespace: podshaper-agent # It needs the Pod Security level privileged, so it is not podshaper's own.
  createNamespace: true
  networkPolicy: true # admits only the controller
  resources:
    requests: {cpu: 20m, memory: 128Mi}
    limits: {memory: 128Mi}
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - operator: Exists
  affinity: {}
  priorityClassName: "" # default: that of the other pods
  securityContext: {} # added to its container's, such as {seLinuxOptions: {type: spc_t}}
  extraArgs: [] # for `podshaper agent`, such as --interval=1

monitoring:
  serviceMonitor:
    enabled: false
  rules:
    enabled: false
  dashboard:
    enabled: false
  labels: {} # on those three, for your Prometheus to select them by
