{{- /* After the delete, when nothing can gate another pod. These objects exist only while the hook runs. */}}
{{- define "podshaper.releaseGatesMetadata" -}}
name: podshaper-release-gates
labels:
  {{- include "podshaper.labels" . | nindent 2 }}
  app.kubernetes.io/component: release-gates
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- if include "podshaper.patchPods" . }}
{{- include "podshaper.confinement" (dict "root" . "right" "patch-pods" "metadata" (include "podshaper.releaseGatesMetadata" .)) }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "podshaper.releaseGatesMetadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "podshaper.releaseGatesMetadata" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, patch]
  # What a tier grants comes from the policy. Its last good copy outlives the release.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [podshaper-policy, podshaper-policy-last-good]
    verbs: [get]
  {{- if .Values.teamPolicies }}
  {{- include "podshaper.teamCopies" . | nindent 2 }}
    verbs: [get]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "podshaper.releaseGatesMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podshaper-release-gates}
subjects:
  - {kind: ServiceAccount, name: podshaper-release-gates, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "podshaper.releaseGatesMetadata" . | nindent 2 }}
    helm.sh/hook-weight: "1" # after its account and rights
spec:
  backoffLimit: 3
  activeDeadlineSeconds: 240 # within Helm's default timeout, after which its account is gone
  template:
    metadata:
      labels:
        {{- $own := dict "app.kubernetes.io/name" "podshaper" "app.kubernetes.io/component" "release-gates" }}
        {{- merge $own .Values.podLabels (dict "sidecar.istio.io/inject" "false") | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict) .Values.podAnnotations (dict "linkerd.io/inject" "disabled") | toYaml | nindent 8 }}
    spec:
      restartPolicy: Never
      serviceAccountName: podshaper-release-gates
      enableServiceLinks: false
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $field := list "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with get $.Values.controller $field | default (get $.Values $field) }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: release-gates
          image: {{ include "podshaper.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [release-gates, --own-namespace, {{ .Release.Namespace | quote }}]
          resources:
            {{- toYaml .Values.controller.resources | nindent 12 }}
          securityContext:
            runAsGroup: 65532 # the kubelet takes only the user from the image
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 32Mi}
{{- end }}
