{{- if and .Values.hostNetwork (eq (int .Values.port) 10250) }}
{{- fail "with hostNetwork, port 10250 is the kubelet's; set another port" }}
{{- end }}
{{- if and .Values.clientAuth.names (not .Values.clientAuth.caConfigMap) }}
{{- fail "clientAuth.names needs clientAuth.caConfigMap" }}
{{- end }}
{{- $mountedSecret := include "podshaper.mountedSecret" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: podshaper
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "podshaper.labels" . | nindent 4 }}
    app.kubernetes.io/component: webhook
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- if .Values.hostNetwork }}
    # An extra replica would need a node on which the port is free, and there may be none.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels:
      {{- include "podshaper.webhookSelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $own := include "podshaper.webhookSelector" . | fromYaml }}
        {{- merge $own .Values.podLabels (dict "sidecar.istio.io/inject" "false") | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict) .Values.podAnnotations (dict "linkerd.io/inject" "disabled") | toYaml | nindent 8 }}
    spec:
      serviceAccountName: podshaper
      enableServiceLinks: false # or the Service would set PODSHAPER_PORT, which stands for --port
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      priorityClassName: {{ .Values.priorityClassName | default "podshaper" | quote }}
      {{- range $field := list "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "podshaper.webhookSelector" $ | nindent 14 }}
        {{- end }}
        {{- end }}
      containers:
        - name: webhook
          image: {{ include "podshaper.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - "--host=::"
            - --port={{ .Values.port }}
            - --policy-configmap=podshaper-policy
            {{- if $mountedSecret }}
            - --cert-dir=/etc/podshaper/tls
            {{- else }}
            - --cert-secret=podshaper-tls
            {{- end }}
            - --replicas={{ max 1 .Values.replicas }}
            {{- if gt (int .Values.workers) 1 }}
            - --workers={{ .Values.workers }}
            {{- end }}
            {{- if .Values.clientAuth.caConfigMap }}
            - --client-ca=/etc/podshaper/client-ca/ca.crt
            {{- end }}
            {{- range .Values.clientAuth.names }}
            - {{ printf "--client-name=%s" . | quote }}
            {{- end }}
            {{- if .Values.readConfigMaps }}
            - --read-configmaps
            {{- end }}
            {{- with include "podshaper.agentNamespace" . }}
            - --agent-namespace={{ . }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: PODSHAPER_OWN_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          ports:
            - {name: https, containerPort: {{ .Values.port }}}
          startupProbe:
            httpGet: {scheme: HTTPS, port: https, path: /healthz}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /readyz}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /healthz}
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            runAsGroup: 65532 # the kubelet takes only the user from the image
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $mountedSecret }}
            - {name: tls, mountPath: /etc/podshaper/tls, readOnly: true}
            {{- end }}
            {{- if .Values.clientAuth.caConfigMap }}
            - {name: client-ca, mountPath: /etc/podshaper/client-ca, readOnly: true}
            {{- end }}
      volumes:
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 32Mi}
        {{- with $mountedSecret }}
        - name: tls
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- with .Values.clientAuth.caConfigMap }}
        - name: client-ca
          configMap: {name: {{ quote . }}}
        {{- end }}
