apiVersion: apps/v1
kind: Deployment
metadata:
  name: podshaper
  labels:
    app.kubernetes.io/component: webhook
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: podshaper
      app.kubernetes.io/component: webhook
  template:
    metadata:
      labels:
        app.kubernetes.io/name: podshaper
        app.kubernetes.io/component: webhook
        # The API server is outside any mesh, and admission should not wait for a mesh to come up.
        sidecar.istio.io/inject: "false"
      annotations:
        linkerd.io/inject: disabled
    spec:
      serviceAccountName: podshaper
      enableServiceLinks: false # or the Service would set PODSHAPER_PORT, which stands for --port
      priorityClassName: podshaper
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      # Preferences only, so that a cluster of one node still runs both replicas.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: podshaper
              app.kubernetes.io/component: webhook
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: podshaper
              app.kubernetes.io/component: webhook
      containers:
        - name: webhook
          image: podshaper:0.3.0
          imagePullPolicy: IfNotPresent
          args:
            - serve
            - "--host=::"
            - --port=10250
            - --policy-configmap=podshaper-policy
            - --cert-secret=podshaper-tls
            - --replicas=2 # keep this equal to spec.replicas
          env:
            - name: PODSHAPER_OWN_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          ports:
            # A private GKE control plane reaches pods only on 443 and 10250.
            - {name: https, containerPort: 10250}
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
          # The CPU request is its share of a busy node.
          # No CPU limit: throttling would hold up pod creation just when there is most of it.
          resources:
            requests: {cpu: 500m, memory: 384Mi}
            limits: {memory: 384Mi}
          securityContext:
            runAsGroup: 65532 # the kubelet takes only the user from the image
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        # In memory, as the TLS key passes through a file on its way into OpenSSL.
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 32Mi}
