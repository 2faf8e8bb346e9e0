{{/* Object names do not follow the release's: a cluster has one podshaper, and its commands look for these. */}}

{{- define "podshaper.labels" -}}
app.kubernetes.io/name: podshaper
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "podshaper.webhookSelector" -}}
app.kubernetes.io/name: podshaper
app.kubernetes.io/component: webhook
{{- end }}

{{- define "podshaper.controllerSelector" -}}
app.kubernetes.io/name: podshaper
app.kubernetes.io/component: controller
{{- end }}

{{- define "podshaper.agentSelector" -}}
app.kubernetes.io/name: podshaper
app.kubernetes.io/component: agent
{{- end }}

{{/* The agents' namespace, or nothing if there are none. --reuse-values leaves out the defaults of a later release. */}}
{{- define "podshaper.agentNamespace" -}}
{{- with .Values.agent }}{{ if .enabled }}{{ .namespace | default "podshaper-agent" }}{{ end }}{{ end }}
{{- end }}

{{- define "podshaper.image" -}}
{{- with .Values.image }}
{{- if .digest }}{{ .repository }}@{{ .digest }}{{ else }}{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{/* A policy that was given as text or as YAML, as one quoted string. */}}
{{- define "podshaper.policyText" -}}
{{- if kindIs "string" . }}{{ toJson . }}{{ else }}{{ toYaml . | printf "%s\n" | toJson }}{{ end }}
{{- end }}

{{/* Each of these three is empty when it is off. Helm drops a value that is null. */}}
{{- define "podshaper.controller" -}}
{{- if ne (toString .Values.controller.enabled) "false" }}true{{ end }}
{{- end }}

{{- define "podshaper.createPodGroups" -}}
{{- if .Values.controller.enabled }}true{{ end }}
{{- end }}

{{- define "podshaper.patchPods" -}}
{{- with .Values.controller }}
{{- if and (include "podshaper.controller" $) (ternary .patchPods .enabled (kindIs "bool" .patchPods)) }}true{{ end }}
{{- end }}
{{- end }}

{{/* The admission policy that confines a right, with its binding, on clusters that have those kinds. */}}
{{- define "podshaper.confinement" -}}
{{- $capabilities := .root.Capabilities }}
{{- $isServed := $capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy" }}
{{- if or $isServed (semverCompare ">=1.30-0" $capabilities.KubeVersion.Version) }}
{{- range .root.Files.Get (printf "confinement/%s/policy.yaml" .right) | splitList "\n---\n" }}
{{- $object := fromYaml . }}
{{- $_ := set $object "metadata" (fromYaml $.metadata) }}
{{- if $object.spec.policyName }}{{ $_ = set $object.spec "policyName" $object.metadata.name }}{{ end }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
{{- end }}

{{/* The Secret to mount as files. Empty when podshaper manages its own certificate. */}}
{{- define "podshaper.mountedSecret" -}}
{{- if eq .Values.certificate.mode "cert-manager" -}}
podshaper-serving-cert
{{- else if eq .Values.certificate.mode "secret" -}}
{{ required "certificate.mode=secret needs certificate.secretName" .Values.certificate.secretName }}
{{- end }}
{{- end }}

{{- define "podshaper.webhookMetadata" -}}
name: 00-podshaper
labels:
  {{- include "podshaper.labels" . | nindent 2 }}
annotations:
  admissions.enforcer/disabled: "true"
  {{- if eq .Values.certificate.mode "cert-manager" }}
  cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/podshaper
  {{- end }}
{{- end }}

{{/* Absent unless it is the user's: even an empty one would wipe what was injected. */}}
{{- define "podshaper.caBundle" -}}
{{- if eq .Values.certificate.mode "secret" -}}
caBundle: {{ required "certificate.mode=secret needs certificate.caBundle" .Values.certificate.caBundle | b64enc }}
{{- end }}
{{- end }}

{{/* A Role's rule for the ConfigMaps that hold the teams' last good policies, without its verbs. */}}
{{- define "podshaper.teamCopies" -}}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames:
  {{- range until 16 }}
    - podshaper-teams-last-good-{{ printf "%x" . }}
  {{- end }}
{{- end }}
