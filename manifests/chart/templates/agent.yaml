{{- if $namespace := include "podshaper.agentNamespace" . }}
{{- if eq $namespace .Release.Namespace }}
{{- fail "agent.namespace must not be podshaper's own, which stays at the Pod Security level restricted" }}
{{- end }}
{{- if not (include "podshaper.controller" .) }}
{{- fail "agent.enabled needs the controller, which collects what the agents see" }}
{{- end }}
{{- $agent := .Values.agent }}
{{- $labels := printf "%s\napp.kubernetes.io/component: agent" (include "podshaper.labels" .) }}
{{- if ne (toString $agent.createNamespace) "false" }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote $namespace }}
  labels:
    {{- $labels | nindent 4 }}
    pod-security.kubernetes.io/enforce: privileged
---
{{- end }}
# The controller's leader puts its certificate here.
apiVersion: v1
kind: ConfigMap
metadata:
  name: podshaper-agent
  namespace: {{ quote $namespace }}
  labels:
    {{- $labels | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podshaper-agent-trust
  namespace: {{ quote $namespace }}
  labels:
    {{- $labels | nindent 4 }}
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
  namespace: {{ quote $namespace }}
  labels:
    {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podshaper-agent-trust}
subjects:
  - {kind: ServiceAccount, name: podshaper-controller, namespace: {{ .Release.Namespace | quote }}}
---
{{- if ne (toString $agent.networkPolicy) "false" }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: podshaper-agent
  namespace: {{ quote $namespace }}
  labels:
    {{- $labels | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "podshaper.agentSelector" . | nindent 6 }}
  policyTypes: [Ingress, Egress] # It calls nothing.
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}}
          podSelector:
            matchLabels:
              {{- include "podshaper.controllerSelector" . | nindent 14 }}
---
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: podshaper-agent
  namespace: {{ quote $namespace }}
  labels:
    {{- $labels | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "podshaper.agentSelector" . | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        {{- $own := include "podshaper.agentSelector" . | fromYaml }}
        {{- merge $own .Values.podLabels (dict "sidecar.istio.io/inject" "false") | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict) .Values.podAnnotations (dict "linkerd.io/inject" "disabled") | toYaml | nindent 8 }}
    spec:
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      priorityClassName: {{ coalesce $agent.priorityClassName .Values.priorityClassName "podshaper" | quote }}
      nodeSelector:
        {{- $agent.nodeSelector | default (dict "kubernetes.io/os" "linux") | toYaml | nindent 8 }}
      tolerations:
        {{- ternary $agent.tolerations (list (dict "operator" "Exists")) (hasKey $agent "tolerations") | toYaml | nindent 8 }}
      {{- with $agent.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      securityContext:
        runAsUser: 0 # Kubernetes gives capabilities to no other user.
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          image: {{ include "podshaper.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - agent
            - "--host=::"
            - --controller-certificate=/etc/podshaper/trust/controller.crt
            - --cgroups=/host/cgroup
            {{- range $agent.extraArgs }}
            - {{ quote . }}
            {{- end }}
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
            {{- $memory := dict "memory" "128Mi" }}
            {{- $agent.resources | default (dict "requests" (merge (dict "cpu" "20m") $memory) "limits" $memory) | toYaml | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [SYS_PTRACE, DAC_READ_SEARCH]}
            {{- with $agent.securityContext }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          volumeMounts:
            - {name: trust, mountPath: /etc/podshaper/trust, readOnly: true}
            - name: cgroup
              mountPath: /host/cgroup
              readOnly: true
              {{- if semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version }}
              recursiveReadOnly: IfPossible # Version 1 has a mount for each controller.
              {{- end }}
      volumes:
        - name: trust
          configMap: {name: podshaper-agent}
        - name: cgroup
          hostPath: {path: /sys/fs/cgroup, type: Directory}
{{- end }}
