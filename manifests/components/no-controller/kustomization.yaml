# Leaves the controller out. `podshaper doctor` says what is then unguarded.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {labelSelector: app.kubernetes.io/component=controller}
    patch: |
      $patch: delete
      kind: any
      metadata: {name: any}
