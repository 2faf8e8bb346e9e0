{{- if include "podshaper.controller" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: podshaper-controller
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "podshaper.labels" . | nindent 4 }}
    app.kubernetes.io/component: controller
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podshaper-controller
  labels:
    {{- include "podshaper.labels" . | nindent 4 }}
    app.kubernetes.io/component: controller
rules:
  - apiGroups: [""]
    resources: [pods, nodes]
    verbs: [list, watch]
  {{- if include "podshaper.patchPods" . }}
  # To release executors and open tiers. An admission policy confines it to that.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  {{- end }}
  {{- if include "podshaper.createPodGroups" . }}
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [create]
  {{- end }}
  # The webhook's facts, as the controller asks the webhook's code what a pod would get.
  - apiGroups: [""]
    resources: [namespaces, limitranges, resourcequotas, persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # For their uids, by which `kubectl describe` finds an Event.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get]
  - apiGroups: [batch]
    resources: [cronjobs]
    verbs: [get]
  {{- if .Values.readConfigMaps }}
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
  {{- end }}
  {{- if .Values.controller.deletePodGroups }}
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [delete]
  {{- end }}
  {{- if or .Values.controller.resizePods .Values.controller.repair }}
  - apiGroups: [""]
    resources: [pods/resize]
    verbs: [patch]
  {{- end }}
  {{- if .Values.controller.repair }}
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  {{- end }}
  {{- if .Values.controller.measure }}
  # The controller creates it by a server-side apply, which RBAC can limit by name.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [podshaper-sizes]
    verbs: [get, list, watch, create, patch]
  {{- end }}
  {{- if include "podshaper.agentNamespace" . }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [podshaper-jvms, podshaper-sizes]
    verbs: [get, list, watch, create, patch]
  {{- end }}
  {{- if .Values.teamPolicies }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [podshaper-policy]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [podshaper-status]
    verbs: [list, watch, create, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podshaper-controller
  labels:
    {{- include "podshaper.labels" . | nindent 4 }}
    app.kubernetes.io/component: controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podshaper-controller}
subjects:
  - {kind: ServiceAccount, name: podshaper-controller, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podshaper-controller
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "podshaper.labels" . | nindent 4 }}
    app.kubernetes.io/component: controller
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
    verbs: [get]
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
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [podshaper-usage]
    verbs: [update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [podshaper-controller]
    verbs: [get, list, watch, update]
  # RBAC cannot limit this verb by name.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podshaper-controller
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "podshaper.labels" . | nindent 4 }}
    app.kubernetes.io/component: controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podshaper-controller}
subjects:
  - {kind: ServiceAccount, name: podshaper-controller, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
