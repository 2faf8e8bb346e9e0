# Spark executors on spot capacity while it has room, and on demand when it has none. Drivers are always on demand.
#
# The label and the taint are GKE's. Any node that lacks the label counts as on demand.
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
              - matchExpressions: [{key: cloud.google.com/gke-spot, operator: NotIn, values: ["true"]}]

  - name: executors-spot-first
    match:
      selector:
        matchLabels: {spark-role: executor}
    exclude: *opted-out
    memory: {}
    placement:
      tiers:
        - name: spot
          nodeSelector: {cloud.google.com/gke-spot: "true"}
          tolerations: [{key: cloud.google.com/gke-spot, value: "true", effect: NoSchedule}]
        - name: on-demand
