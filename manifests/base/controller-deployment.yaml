apiVersion: apps/v1
kind: Deployment
metadata:
  name: podshaper-controller
  labels:
    app.kubernetes.io/component: controller
spec:
  replicas: 2 # the standby watches too, so it has seen the kills that a dying leader did not store
  selector:
    matchLabels:
      app.kubernetes.io/name: podshaper
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: podshaper
        app.kubernetes.io/component: controller
        sidecar.istio.io/inject: "false"
      annotations:
        linkerd.io/inject: disabled
    spec:
      serviceAccountName: podshaper-controller
      enableServiceLinks: false # or the webhook's Service would set PODSHAPER_PORT
      priorityClassName: podshaper
      nodeSelector:
        kubernetes.io/os: linux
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
              app.kubernetes.io/name: podshaper
              app.kubernetes.io/component: controller
      containers:
        - name: controller
          image: podshaper:0.3.0
          imagePullPolicy: IfNotPresent
          args:
            - controller
            - --policy-configmap=podshaper-policy
            - "--host=::"
            - --port=8080
            - --no-patch-pods
            - --no-create-podgroups
          env:
            - name: PODSHAPER_OWN_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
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
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 512Mi}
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
