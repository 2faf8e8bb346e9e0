# Runs the node agent, in a namespace of its own. It can read any process's memory: see docs/security.md.
# It needs the controller, so do not list no-controller with it.
# A kustomization that sets `namespace` would move it too, so set that only below this component.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - agent.yaml
patches:
  - target: {kind: Deployment, name: "podshaper(-controller)?"}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --agent-namespace=podshaper-agent}
  - target: {kind: ClusterRole, name: podshaper}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [configmaps]
          resourceNames: [podshaper-jvms, podshaper-sizes]
          verbs: [list, watch]
  - target: {kind: ClusterRole, name: podshaper-controller}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [configmaps]
          resourceNames: [podshaper-jvms, podshaper-sizes]
          verbs: [get, list, watch, create, patch]
