apiVersion: v1
kind: ServiceAccount
metadata:
  name: podshaper
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "podshaper.labels" . | nindent 4 }}
---
# What decides whether a shaped pod still runs. The webhook never reads pods or nodes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podshaper
  labels:
    {{- include "podshaper.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [namespaces, limitranges, resourcequotas, persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
  {{- if .Values.readConfigMaps }}
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
  {{- end }}
  {{- if .Values.controller.measure }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [podshaper-sizes]
    verbs: [list, watch]
  {{- end }}
  {{- if include "podshaper.agentNamespace" . }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [podshaper-jvms, podshaper-sizes]
    verbs: [list, watch]
  {{- end }}
  {{- if .Values.teamPolicies }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [podshaper-policy]
    verbs: [list, watch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podshaper
  labels:
    {{- include "podshaper.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podshaper}
subjects:
  - {kind: ServiceAccount, name: podshaper, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podshaper
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "podshaper.labels" . | nindent 4 }}
rules:
  {{- if .Values.teamPolicies }}
  {{- include "podshaper.teamCopies" . | nindent 2 }}
    verbs: [get, patch]
  {{- end }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [podshaper-policy]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [podshaper-policy-last-good]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create] # RBAC cannot limit this verb by name
  # What the controller publishes, and its heartbeat. Without a controller, neither exists.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames:
      - podshaper-digest
      - podshaper-history-1
      - podshaper-history-2
      - podshaper-history-3
      - podshaper-history-4
      - podshaper-history-5
      - podshaper-history-6
      - podshaper-history-7
      - podshaper-history-8
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [podshaper-controller]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podshaper
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "podshaper.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podshaper}
subjects:
  - {kind: ServiceAccount, name: podshaper, namespace: {{ .Release.Namespace | quote }}}
