apiVersion: apps/v1
kind: Deployment
metadata: {name: billing, namespace: shop}
spec:
  selector:
    matchLabels: {app: billing}
  template:
    metadata:
      labels: {app: billing}
    spec:
      containers:
        - name: app
          image: registry.example/billing:3.1
          command: [java, -Xmx{{ .Values.heap }}, -jar, billing.jar]
          resources:
            limits: {memory: 2Gi}
