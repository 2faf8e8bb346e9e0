image:
  repository: podshaper # no image is published: build the Dockerfile and name your copy here
  tag: "" # default: the chart's appVersion
  digest: "" # sha256:...; wins over the tag
  pullPolicy: IfNotPresent
  pullSecrets: [] # names of Secrets

replicas: 2
workers: 1 # processes in each replica; raise the memory with them

# No CPU limit: throttling would hold up pod creation just when there is most of it.
resources:
  requests: {cpu: 100m, memory: 384Mi}
  limits: {memory: 384Mi}

# The text of a policy file: --set-file policy=FILE. Text, so that errors give your own line numbers.
policy: |
  # The policy that podshaper uses when it is given none.
  # Every JVM gets memory request = limit = heap + max(10%, 384Mi), and never less than it asked for.
  apiVersion: podshaper.io/v1
  kind: Policy
  rules:
    - name: size-jvms
      memory: {}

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
priorityClassName: ""
podLabels: {}
podAnnotations: {}

extraArgs: [] # for `podshaper serve`, such as --log-level=debug

# Watches pods and nodes, for memory.oom, capacity, the checks on nodeName, maxExecutors, Volcano gangs and usage.
controller:
  enabled: false
  replicas: 2 # one leads
  resources: # each replica keeps a small record of every pod in the cluster
    requests: {cpu: 100m, memory: 512Mi}
    limits: {memory: 512Mi}
  # Where one of these is empty, the value of the same name above applies.
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  extraArgs: [] # for `podshaper controller`, such as --lease-duration=30

monitoring:
  serviceMonitor:
    enabled: false
  rules:
    enabled: false
  dashboard:
    enabled: false
  labels: {} # on those three, for your Prometheus to select them by
