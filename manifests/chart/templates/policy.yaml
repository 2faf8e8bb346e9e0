{{- /* The default must not replace a policy that was edited in the cluster. */ -}}
{{- $live := lookup "v1" "ConfigMap" .Release.Namespace "podshaper-policy" | default dict | dig "data" "policy.yaml" "" -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: podshaper-policy
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "podshaper.labels" . | nindent 4 }}
data:
  policy.yaml: {{ include "podshaper.policyText" (coalesce .Values.policy $live (.Files.Get "default-policy.yaml")) }}
  {{- range $name, $part := .Values.policyFiles }}
  {{ $name | quote }}: {{ include "podshaper.policyText" $part }}
  {{- end }}
