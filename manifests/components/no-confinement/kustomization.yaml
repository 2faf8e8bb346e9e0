# For Kubernetes 1.28 and 1.29, which have no ValidatingAdmissionPolicy. List it last.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: "ValidatingAdmissionPolicy(Binding)?", labelSelector: app.kubernetes.io/name=podshaper}
    patch: |
      $patch: delete
      kind: any
      metadata: {name: any}
