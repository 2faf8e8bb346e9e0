# This holds the right to evict to opted-in namespaces.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: podshaper-evict-pods
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/eviction], operations: [CREATE]}
  matchConditions:
    - name: is-podshaper
      expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:podshaper-(controller|release-gates)$')
  variables:
    - name: isSystem
      expression: request.namespace in ['kube-system', request.userInfo.username.split(':')[2]]
    - name: hasOptedIn
      expression: "!variables.isSystem && namespaceObject.metadata.?labels['podshaper.io/enabled'].orValue('') == 'true'"
  validations:
    - message: podshaper may evict pods only in namespaces that have opted in
      reason: Forbidden
      expression: variables.hasOptedIn
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: podshaper-evict-pods
spec:
  policyName: podshaper-evict-pods
  validationActions: [Deny]
