# Repair's copy of the policy on resizing has a name of its own, so that the component resize-pods can be listed too.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../evict-pods
  - ../resize-pods
patches:
  - target: {kind: ValidatingAdmissionPolicyBinding, name: podshaper-resize-pods}
    patch: |
      - {op: replace, path: /spec/policyName, value: podshaper-repair-pods}
  - target: {name: podshaper-resize-pods}
    patch: |
      - {op: replace, path: /metadata/name, value: podshaper-repair-pods}
