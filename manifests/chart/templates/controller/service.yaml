{{- if include "podshaper.controller" . }}
# For metrics only: nothing calls the controller.
apiVersion: v1
kind: Service
metadata:
  name: podshaper-controller
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "podshaper.labels" . | nindent 4 }}
    app.kubernetes.io/component: controller
spec:
  clusterIP: None
  selector:
    {{- include "podshaper.controllerSelector" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
{{- end }}
