# Lets podshaper find heaps in ConfigMaps.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: "podshaper(-controller)?"}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --read-configmaps}
  - target: {kind: ClusterRole, name: "podshaper(-controller)?"}
    patch: |
      - op: add
        path: /rules/-
        value: {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
