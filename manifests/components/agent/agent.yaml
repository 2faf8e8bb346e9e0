apiVersion: v1
kind: Namespace
metadata:
  name: podshaper-agent
  labels:
    app.kubernetes.io/name: podshaper
    app.kubernetes.io/component: agent
    pod-security.kubernetes.io/enforce: privileged
---
# The controller's leader puts its certificate here.
apiVersion: v1
kind: ConfigMap
metadata:
  name: podshaper-agent
  namespace: podshaper-agent
  labels:
    app.kubernetes.io/name: podshaper
    app.kubernetes.io/component: agent
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podshaper-agent-trust
  namespace: podshaper-agent
  labels:
    app.kubernetes.io/name: podshaper
    app.kubernetes.io/component: agent
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [podshaper-agent]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podshaper-agent-trust
  namespace: podshaper-agent
  labels:
    app.kubernetes.io/name: podshaper
    app.kubernetes.io/component: agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podshaper-agent-trust}
subjects:
  - {kind: ServiceAccount, name: podshaper-controller, namespace: podshaper-system}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: podshaper-agent
  namespace: podshaper-agent
  labels:
    app.kubernetes.io/name: podshaper
    app.kubernetes.io/component: agent
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: podshaper
      app.kubernetes.io/component: agent
  policyTypes: [Ingress, Egress] # It calls nothing.
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: podshaper-system}
          podSelector:
            matchLabels:
              app.kubernetes.io/name: podshaper
              app.kubernetes.io/component: controller
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: podshaper-agent
  namespace: podshaper-agent
  labels:
    app.kubernetes.io/name: podshaper
    app.kubernetes.io/component: agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: podshaper
      app.kubernetes.io/component: agent
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: podshaper
        app.kubernetes.io/component: agent
        sidecar.istio.io/inject: "false"
      annotations:
        linkerd.io/inject: disabled
    spec:
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      priorityClassName: podshaper
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      securityContext:
        runAsUser: 0 # Kubernetes gives capabilities to no other user.
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          image: podshaper:0.3.0
          imagePullPolicy: IfNotPresent
          args:
            - agent
            - "--host=::"
            - --controller-certificate=/etc/podshaper/trust/controller.crt
            - --cgroups=/host/cgroup
          ports:
            - {name: https, containerPort: 10251}
          startupProbe:
            httpGet: {port: https, path: /healthz, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {port: https, path: /healthz, scheme: HTTPS}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 6 # on a busy node it gets little CPU
          resources:
            requests: {cpu: 20m, memory: 128Mi}
            limits: {memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [SYS_PTRACE, DAC_READ_SEARCH]}
          volumeMounts:
            - {name: trust, mountPath: /etc/podshaper/trust, readOnly: true}
            - name: cgroup
              mountPath: /host/cgroup
              readOnly: true
              recursiveReadOnly: IfPossible # Version 1 has a mount for each controller. Remove this before Kubernetes 1.30.
      volumes:
        - name: trust
          configMap: {name: podshaper-agent}
        - name: cgroup
          hostPath: {path: /sys/fs/cgroup, type: Directory}
