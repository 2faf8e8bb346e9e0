apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: podshaper-system
resources:
  - namespace.yaml
  - priority-class.yaml
  - rbac.yaml
  - rbac-certificate.yaml
  - deployment.yaml
  - service.yaml
  - disruption-budget.yaml
  - webhooks.yaml
  - controller-rbac.yaml
  - controller-deployment.yaml
  - controller-service.yaml
labels:
  - pairs:
      app.kubernetes.io/name: podshaper
configMapGenerator:
  - name: podshaper-policy
    files: [policy.yaml]
    options:
      disableNameSuffixHash: true # it is watched by name, so an edit needs no rollout
