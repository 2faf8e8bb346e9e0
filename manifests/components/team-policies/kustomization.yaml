# Gives podshaper the rights that a policy's teamPolicies need.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: ClusterRole, name: "podshaper(-controller)?"}
    patch: |
      - op: add
        path: /rules/-
        value: {apiGroups: [""], resources: [configmaps], resourceNames: [podshaper-policy], verbs: [list, watch]}
  # The controller creates it by a server-side apply, which RBAC can limit by name.
  - target: {kind: ClusterRole, name: podshaper-controller}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [configmaps]
          resourceNames: [podshaper-status]
          verbs: [list, watch, create, patch]
  # A team's policy is checked when it is applied. Only ConfigMaps of that name are sent.
  - target: {kind: ValidatingWebhookConfiguration}
    patch: |
      - op: replace
        path: /webhooks/0/namespaceSelector/matchExpressions/0
        value: {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}
