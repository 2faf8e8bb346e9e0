apiVersion: v1
kind: ServiceAccount
metadata:
  name: podshaper-controller
  labels:
    app.kubernetes.io/component: controller
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podshaper-controller
  labels:
    app.kubernetes.io/component: controller
rules:
  - apiGroups: [""]
    resources: [pods, nodes]
    verbs: [list, watch]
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podshaper-controller
  labels:
    app.kubernetes.io/component: controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podshaper-controller}
subjects:
  - {kind: ServiceAccount, name: podshaper-controller, namespace: podshaper-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podshaper-controller
  labels:
    app.kubernetes.io/component: controller
rules:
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
  labels:
    app.kubernetes.io/component: controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podshaper-controller}
subjects:
  - {kind: ServiceAccount, name: podshaper-controller, namespace: podshaper-system}
