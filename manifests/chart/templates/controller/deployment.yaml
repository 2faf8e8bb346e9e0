{{- if include "podshaper.controller" . }}
{{- $prometheus := .Values.controller.prometheus | default dict }}
{{- if and $prometheus.url (not (regexMatch "^https?://[^?]*$" $prometheus.url)) }}
{{- fail "controller.prometheus.url must start with http:// or https://, and have no query" }}{{/* The schema's error would quote it. */}}
{{- end }}
{{- /* What may hold a password reaches the controller as a variable, from a Secret. A tenant's name is none. */}}
{{- $secrets := dict }}
{{- if and (contains "@" (toString $prometheus.url)) (not $prometheus.urlSecret) }}
{{- $_ := set $secrets "PODSHAPER_PROMETHEUS" $prometheus.url }}
{{- end }}
{{- $headers := list }}
{{- range $name, $value := $prometheus.headers }}
{{- $headers = append $headers (printf "%s:%s" $name $value) }}
{{- end }}
{{- range $name, $_ := $prometheus.headers }}
{{- if not (has (lower $name) (list "x-scope-orgid" "thanos-tenant")) }}
{{- $_ = set $secrets "PODSHAPER_PROMETHEUS_HEADER" (join "\n" $headers) }}
{{- end }}
{{- end }}
{{- with $secrets }}
apiVersion: v1
kind: Secret
metadata:
  name: podshaper-prometheus
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "podshaper.labels" $ | nindent 4 }}
data:
  {{- range $name, $value := . }}
  {{ $name }}: {{ b64enc $value }}
  {{- end }}
---
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: podshaper-controller
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "podshaper.labels" . | nindent 4 }}
    app.kubernetes.io/component: controller
spec:
  replicas: {{ .Values.controller.replicas }}
  selector:
    matchLabels:
      {{- include "podshaper.controllerSelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $own := include "podshaper.controllerSelector" . | fromYaml }}
        {{- merge $own .Values.podLabels (dict "sidecar.istio.io/inject" "false") | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict) .Values.podAnnotations (dict "linkerd.io/inject" "disabled") | toYaml | nindent 8 }}
        {{- if $secrets }}
        {{- /* Each upgrade restarts it, as a checksum of the Secret would let a password be guessed. */}}
        podshaper.io/revision: {{ .Release.Revision | quote }}
        {{- end }}
    spec:
      serviceAccountName: podshaper-controller
      enableServiceLinks: false # or the webhook's Service would set PODSHAPER_PORT
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      priorityClassName: {{ coalesce .Values.controller.priorityClassName .Values.priorityClassName "podshaper" | quote }}
      {{- range $field := list "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values.controller $field | default (get $.Values $field) }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "podshaper.controllerSelector" . | nindent 14 }}
      containers:
        - name: controller
          image: {{ include "podshaper.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - controller
            - --policy-configmap=podshaper-policy
            - "--host=::"
            - --port=8080
            {{- if not (include "podshaper.patchPods" .) }}
            - --no-patch-pods
            {{- end }}
            {{- if not (include "podshaper.createPodGroups" .) }}
            - --no-create-podgroups
            {{- end }}
            {{- if .Values.readConfigMaps }}
            - --read-configmaps
            {{- end }}
            {{- if and $prometheus.url (not $prometheus.urlSecret) (not $secrets.PODSHAPER_PROMETHEUS) }}
            - {{ printf "--prometheus=%s" $prometheus.url | quote }}
            {{- end }}
            {{- range $name, $value := $prometheus.labels }}
            - {{ printf "--prometheus-label=%s=%s" $name $value | quote }}
            {{- end }}
            {{- if not $secrets.PODSHAPER_PROMETHEUS_HEADER }}
            {{- range $headers }}
            - {{ printf "--prometheus-header=%s" . | quote }}
            {{- end }}
            {{- end }}
            {{- if $prometheus.tokenSecret }}
            - --prometheus-token-file=/etc/podshaper/prometheus-token/token
            {{- end }}
            {{- if $prometheus.caConfigMap }}
            - --prometheus-ca=/etc/podshaper/prometheus-ca/ca.crt
            {{- end }}
            {{- with include "podshaper.agentNamespace" . }}
            - --agent-namespace={{ . }}
            {{- end }}
            {{- range .Values.controller.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: PODSHAPER_OWN_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            {{- range $name, $_ := $secrets }}
            - name: {{ $name }}
              valueFrom:
                secretKeyRef: {name: podshaper-prometheus, key: {{ $name }}}
            {{- end }}
            {{- with $prometheus.urlSecret }}
            - name: PODSHAPER_PROMETHEUS
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: url}
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {port: http, path: /healthz}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {port: http, path: /readyz}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {port: http, path: /healthz}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6 # listing a large cluster's pods keeps it busy
          resources:
            {{- toYaml .Values.controller.resources | nindent 12 }}
          securityContext:
            runAsGroup: 65532 # the kubelet takes only the user from the image
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $prometheus.tokenSecret }}
            - {name: prometheus-token, mountPath: /etc/podshaper/prometheus-token, readOnly: true}
            {{- end }}
            {{- if $prometheus.caConfigMap }}
            - {name: prometheus-ca, mountPath: /etc/podshaper/prometheus-ca, readOnly: true}
            {{- end }}
      volumes:
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 32Mi}
        {{- with $prometheus.tokenSecret }}
        - name: prometheus-token
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- with $prometheus.caConfigMap }}
        - name: prometheus-ca
          configMap: {name: {{ quote . }}}
        {{- end }}
{{- end }}
