# This holds the right to resize to opted-in namespaces, and to raising memory.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: podshaper-resize-pods
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/resize], operations: [UPDATE]}
  matchConditions:
    - name: is-podshaper
      expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:podshaper-(controller|release-gates)$')
  variables:
    - name: isSystem
      expression: request.namespace in ['kube-system', request.userInfo.username.split(':')[2]]
    - name: hasOptedIn
      expression: "!variables.isSystem && namespaceObject.metadata.?labels['podshaper.io/enabled'].orValue('') == 'true'"
    # The pod's own resources are held to the same terms, as those of a container with no name.
    - name: containers
      expression: >-
        dyn(object.spec.?initContainers.orValue([]) + object.spec.containers) +
        [{'name': dyn(''), 'resources': dyn(object.spec).?resources.orValue({})}]
    - name: oldContainers
      expression: >-
        dyn(oldObject.spec.?initContainers.orValue([]) + oldObject.spec.containers) +
        [{'name': dyn(''), 'resources': dyn(oldObject.spec).?resources.orValue({})}]
  validations:
    - message: podshaper may resize pods only in namespaces that have opted in
      reason: Forbidden
      expression: variables.hasOptedIn
    - message: podshaper may change only the resources of a pod and its containers
      reason: Forbidden
      expression: >-
        [dyn(object.spec), dyn(oldObject.spec)].all(fields, fields.all(key,
        key in ['containers', 'initContainers', 'resources'] ||
        dyn(object.spec)[?key] == dyn(oldObject.spec)[?key]))
    - message: podshaper may only raise memory
      reason: Forbidden
      expression: |-
        variables.containers.all(new, variables.oldContainers.all(old, old.name != new.name || (
          new.?resizePolicy == old.?resizePolicy &&
          ['requests', 'limits'].all(side,
            [[dyn(new.resources)[?side].orValue({}), dyn(old.resources)[?side].orValue({})]].all(pair,
              pair.all(amounts, amounts.all(name, name in pair[0] && name in pair[1] && (
                name == 'memory' ? !quantity(pair[0][name]).isLessThan(quantity(pair[1][name])) : pair[0][name] == pair[1][name]
              ))))))))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: podshaper-resize-pods
spec:
  policyName: podshaper-resize-pods
  validationActions: [Deny]
