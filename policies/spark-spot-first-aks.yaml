# Spark executors on spot capacity while it has room, and on demand when it has none. Drivers are always on demand.
#
# The label and the taint are those of an AKS spot pool. Any node that lacks the label counts as on demand.
apiVersion: podshaper.io/v1
kind: Policy
rules:
  - name: drivers-on-demand
    match:
      selector:
        matchLabels: {spark-role: driver}
    exclude: &opted-out
      - selector:
          matchLabels: {podshaper.io/skip: "true"}
    memory: {}
    placement:
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: kubernetes.azure.com/scalesetpriority, operator: NotIn, values: [spot]}]

  - name: executors-spot-first
    match:
      selector:
        matchLabels: {spark-role: executor}
    exclude: *opted-out
    memory: {}
    placement:
      tiers:
        - name: spot
          nodeSelector: {kubernetes.azure.com/scalesetpriority: spot}
          tolerations: [{key: kubernetes.azure.com/scalesetpriority, value: spot, effect: NoSchedule}]
        - name: on-demand
