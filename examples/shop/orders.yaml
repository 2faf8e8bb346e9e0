# A service whose limit leaves too little room beside its heap.
apiVersion: apps/v1
kind: Deployment
metadata: {name: orders, namespace: shop}
spec:
  replicas: 3
  selector:
    matchLabels: {app: orders}
  template:
    metadata:
      labels: {app: orders}
    spec:
      containers:
        - name: app
          image: registry.example/orders:1.4
          command: [java, -Xmx2g, -jar, orders.jar]
          resources:
            requests: {memory: 1Gi}
            limits: {memory: 2Gi}
