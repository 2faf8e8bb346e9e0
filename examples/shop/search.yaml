# A service whose memory request is far under its limit, and whose heap and CPU are more than it uses.
apiVersion: apps/v1
kind: Deployment
metadata: {name: search, namespace: shop}
spec:
  replicas: 2
  selector:
    matchLabels: {app: search}
  template:
    metadata:
      labels: {app: search}
    spec:
      containers:
        - name: app
          image: registry.example/search:2.0
          command: [java, -Xmx4g, -jar, search.jar]
          resources:
            requests: {memory: 2Gi, cpu: 2}
            limits: {memory: 5Gi}
