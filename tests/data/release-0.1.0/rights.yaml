# The roles and the validating webhook that the chart of 0.1.0 renders with controller.enabled=true.
---
# Source: podshaper/templates/controller/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podshaper-controller
  labels:
    app.kubernetes.io/name: podshaper
    app.kubernetes.io/instance: "podshaper"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/component: controller
rules:
  - apiGroups: [""]
    resources: [pods, nodes]
    verbs: [list, watch]
  # To take podshaper's scheduling gate off an executor. RBAC cannot limit a patch to one field.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [create]
  # The webhook's facts, as the controller asks the webhook's code what a pod would get.
  - apiGroups: [""]
    resources: [namespaces, limitranges, resourcequotas]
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
# Source: podshaper/templates/rbac-certificate.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podshaper-certificate
  labels:
    app.kubernetes.io/name: podshaper
    app.kubernetes.io/instance: "podshaper"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/managed-by: Helm
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [00-podshaper]
    verbs: [get, list, watch, patch]
---
# Source: podshaper/templates/rbac.yaml
# What decides whether a shaped pod is still valid. The webhook never reads pods or nodes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podshaper
  labels:
    app.kubernetes.io/name: podshaper
    app.kubernetes.io/instance: "podshaper"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/managed-by: Helm
rules:
  - apiGroups: [""]
    resources: [namespaces, limitranges, resourcequotas]
    verbs: [list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
---
# Source: podshaper/templates/controller/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podshaper-controller
  namespace: "default"
  labels:
    app.kubernetes.io/name: podshaper
    app.kubernetes.io/instance: "podshaper"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/managed-by: Helm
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
    resourceNames: [podshaper-digest]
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
# Source: podshaper/templates/rbac-certificate.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podshaper-certificate
  namespace: "default"
  labels:
    app.kubernetes.io/name: podshaper
    app.kubernetes.io/instance: "podshaper"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/managed-by: Helm
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [podshaper-tls]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create] # RBAC cannot limit this verb by name
---
# Source: podshaper/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podshaper
  namespace: "default"
  labels:
    app.kubernetes.io/name: podshaper
    app.kubernetes.io/instance: "podshaper"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/managed-by: Helm
rules:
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
    resourceNames: [podshaper-digest]
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [podshaper-controller]
    verbs: [list, watch]
---
# Source: podshaper/templates/webhooks.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: 00-podshaper
  labels:
    app.kubernetes.io/name: podshaper
    app.kubernetes.io/instance: "podshaper"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/managed-by: Helm
  annotations:
    admissions.enforcer/disabled: "true"
webhooks:
  - name: policy.podshaper.io
    admissionReviewVersions: [v1]
    clientConfig:
      service: {namespace: "default", name: podshaper, path: /validate}
      
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [configmaps]
        operations: [CREATE, UPDATE]
        scope: Namespaced
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: In
          values: ["default"]
    matchConditions:
      - name: is-the-policy
        expression: request.name == 'podshaper-policy'
    failurePolicy: Ignore # a policy must be mendable while no replica is ready
    sideEffects: None
    timeoutSeconds: 5
---
# Source: podshaper/templates/controller/release-gates.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podshaper-release-gates
  labels:
    app.kubernetes.io/name: podshaper
    app.kubernetes.io/instance: "podshaper"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/component: release-gates
  annotations:
    helm.sh/hook: post-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, patch]
