# Lets the controller resize and evict pods, for memory.oom.repair.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - ../../chart/confinement/repair
patches:
  - target: {kind: ClusterRole, name: podshaper-controller}
    patch: |
      - op: add
        path: /rules/-
        value: {apiGroups: [""], resources: [pods/resize], verbs: [patch]}
      - op: add
        path: /rules/-
        value: {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
