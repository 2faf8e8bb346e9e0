# Lets the controller patch pods and create PodGroups, for maxExecutors, tiers that wait and Volcano's gangs.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - ../../chart/confinement/patch-pods
patches:
  - target: {kind: ClusterRole, name: podshaper-controller}
    patch: |
      - op: add
        path: /rules/1
        value: {apiGroups: [""], resources: [pods], verbs: [patch]}
      - op: add
        path: /rules/2
        value: {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [create]}
  - target: {kind: Deployment, name: podshaper-controller}
    patch: |
      - {op: test, path: /spec/template/spec/containers/0/args/4, value: --no-patch-pods}
      - {op: remove, path: /spec/template/spec/containers/0/args/4}
      - {op: test, path: /spec/template/spec/containers/0/args/4, value: --no-create-podgroups}
      - {op: remove, path: /spec/template/spec/containers/0/args/4}
