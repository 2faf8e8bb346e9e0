# RBAC cannot limit `patch` to some fields or namespaces. This holds podshaper to what it really does:
# it takes its own scheduling gate off a pod, and adds tolerations to one that waits for a node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: podshaper-patch-pods
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
  matchConditions:
    - name: is-podshaper
      expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:podshaper-(controller|release-gates)$')
  variables:
    - name: isSystem
      expression: request.namespace in ['kube-system', request.userInfo.username.split(':')[2]]
    - name: hasOptedIn
      expression: "!variables.isSystem && namespaceObject.metadata.?labels['podshaper.io/enabled'].orValue('') == 'true'"
    - name: oldGates
      expression: oldObject.spec.?schedulingGates.orValue([]).map(gate, gate.name)
    - name: gates
      expression: object.spec.?schedulingGates.orValue([]).map(gate, gate.name)
    - name: oldTolerations
      expression: oldObject.spec.?tolerations.orValue([])
    - name: tolerations
      expression: object.spec.?tolerations.orValue([])
    # A pod that podshaper has kept waiting must still be let go after its namespace has opted out.
    - name: waitsForUs
      expression: >-
        'podshaper.io/tiers' in oldObject.metadata.?annotations.orValue({}) ||
        ('podshaper.io/max-executors' in variables.oldGates && variables.tolerations == variables.oldTolerations)
  validations:
    - message: podshaper may change pods only in namespaces that have opted in
      reason: Forbidden
      expression: variables.hasOptedIn || (!variables.isSystem && variables.waitsForUs)
    - message: podshaper may not change a pod's metadata
      reason: Forbidden
      expression: >-
        [dyn(object.metadata), dyn(oldObject.metadata)].all(fields, fields.all(key,
        key in ['generation', 'managedFields', 'resourceVersion'] ||
        dyn(object.metadata)[?key] == dyn(oldObject.metadata)[?key]))
    - message: podshaper may change only a pod's scheduling gates and tolerations
      reason: Forbidden
      expression: >-
        [dyn(object.spec), dyn(oldObject.spec)].all(fields, fields.all(key,
        key in ['schedulingGates', 'tolerations'] ||
        dyn(object.spec)[?key] == dyn(oldObject.spec)[?key]))
    - message: podshaper may remove only its own scheduling gate
      reason: Forbidden
      expression: variables.oldGates.all(gate, gate in variables.gates || gate == 'podshaper.io/max-executors')
    - message: podshaper may only add tolerations that name a taint, and only to a pod that has no node
      reason: Forbidden
      expression: >-
        variables.oldTolerations.all(each, each in variables.tolerations) &&
        variables.tolerations.all(each, each in variables.oldTolerations ||
        (each.?key.orValue('') != '' && oldObject.spec.?nodeName.orValue('') == ''))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: podshaper-patch-pods
spec:
  policyName: podshaper-patch-pods
  validationActions: [Deny]
