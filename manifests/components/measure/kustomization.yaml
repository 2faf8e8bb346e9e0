# Lets podshaper keep measured sizes in each namespace, for memory.measure.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: ClusterRole, name: podshaper}
    patch: |
      - op: add
        path: /rules/-
        value: {apiGroups: [""], resources: [configmaps], resourceNames: [podshaper-sizes], verbs: [list, watch]}
  # The controller creates it by a server-side apply, which RBAC can limit by name.
  - target: {kind: ClusterRole, name: podshaper-controller}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [configmaps]
          resourceNames: [podshaper-sizes]
          verbs: [get, list, watch, create, patch]
