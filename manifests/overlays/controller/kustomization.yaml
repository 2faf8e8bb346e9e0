# The base, whose controller may also patch pods and create PodGroups.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
components:
  - ../../components/controller
