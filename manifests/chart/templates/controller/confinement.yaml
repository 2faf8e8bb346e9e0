{{- /* The files under confinement/ are the one source of these objects. The kustomize components include them too. */ -}}
{{- $rights := dict }}
{{- if include "podshaper.patchPods" . }}{{ $_ := set $rights "patch-pods" "patch-pods" }}{{ end }}
{{- if include "podshaper.controller" . }}
{{- if .Values.controller.resizePods }}{{ $_ := set $rights "resize-pods" "resize-pods" }}{{ end }}
{{- if .Values.controller.repair }}{{ $_ := merge $rights (dict "repair-pods" "resize-pods" "evict-pods" "evict-pods") }}{{ end }}
{{- end }}
{{- $labels := merge (include "podshaper.labels" . | fromYaml) (include "podshaper.controllerSelector" . | fromYaml) }}
{{- range $name, $right := $rights }}
{{- $metadata := dict "name" (printf "podshaper-%s" $name) "labels" $labels | toYaml }}
{{- include "podshaper.confinement" (dict "root" $ "right" $right "metadata" $metadata) }}
{{- end }}
