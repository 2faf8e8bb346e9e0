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
  # The teams' last good policies, which podshaper stores in its own namespace.
  - target: {kind: Role, name: "podshaper(-controller)?"}
    patch: |
      - op: add
        path: /rules/0
        value:
          apiGroups: [""]
          resources: [configmaps]
          resourceNames:
            - podshaper-teams-last-good-0
            - podshaper-teams-last-good-1
            - podshaper-teams-last-good-2
            - podshaper-teams-last-good-3
            - podshaper-teams-last-good-4
            - podshaper-teams-last-good-5
            - podshaper-teams-last-good-6
            - podshaper-teams-last-good-7
            - podshaper-teams-last-good-8
            - podshaper-teams-last-good-9
            - podshaper-teams-last-good-a
            - podshaper-teams-last-good-b
            - podshaper-teams-last-good-c
            - podshaper-teams-last-good-d
            - podshaper-teams-last-good-e
            - podshaper-teams-last-good-f
          verbs: [get, patch]
  # A team's policy is checked when it is applied. Only ConfigMaps of that name are sent.
  - target: {kind: ValidatingWebhookConfiguration}
    patch: |
      - op: replace
        path: /webhooks/0/namespaceSelector/matchExpressions/0
        value: {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}
