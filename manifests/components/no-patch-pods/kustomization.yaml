# Takes away the right to patch pods that the component `controller` gives. List it after that one.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: ClusterRole, name: podshaper-controller}
    patch: |
      - op: test
        path: /rules/1
        value: {apiGroups: [""], resources: [pods], verbs: [patch]}
      - op: remove
        path: /rules/1
  - target: {kind: Deployment, name: podshaper-controller}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --no-patch-pods
  - target: {group: admissionregistration.k8s.io, name: podshaper-patch-pods}
    patch: |
      $patch: delete
      kind: any
      metadata: {name: any}
