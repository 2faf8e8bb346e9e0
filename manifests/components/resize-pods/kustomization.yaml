# Lets the controller start held executors at their learned size.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - ../../chart/confinement/resize-pods
patches:
  - target: {kind: ClusterRole, name: podshaper-controller}
    patch: |
      - op: add
        path: /rules/-
        value: {apiGroups: [""], resources: [pods/resize], verbs: [patch]}
