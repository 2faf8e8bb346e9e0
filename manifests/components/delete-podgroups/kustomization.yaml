# Lets the controller delete a finished driver's PodGroup.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: ClusterRole, name: podshaper-controller}
    patch: |
      - op: add
        path: /rules/-
        value: {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [delete]}
