{{- /* The files under confinement/ are the one source of these objects. The kustomize components include them too. */ -}}
{{- $evicts := and (include "podshaper.controller" .) .Values.controller.repair }}
{{- $rights := dict "patch-pods" (include "podshaper.patchPods" .) "resize-pods" (include "podshaper.resizePods" .) "evict-pods" $evicts }}
{{- $labels := merge (include "podshaper.labels" . | fromYaml) (include "podshaper.controllerSelector" . | fromYaml) }}
{{- range $right, $isGranted := $rights }}
{{- if $isGranted }}
{{- $metadata := dict "name" (printf "podshaper-%s" $right) "labels" $labels | toYaml }}
{{- include "podshaper.confinement" (dict "root" $ "right" $right "metadata" $metadata) }}
{{- end }}
{{- end }}
