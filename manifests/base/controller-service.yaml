# For metrics only: nothing calls the controller.
apiVersion: v1
kind: Service
metadata:
  name: podshaper-controller
  labels:
    app.kubernetes.io/component: controller
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: podshaper
    app.kubernetes.io/component: controller
  ports:
    - {name: http, port: 8080, targetPort: http}
