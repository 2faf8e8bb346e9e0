# Spark executors on spot capacity while it has room, and on demand when it has none. Drivers are always on demand.
#
# The labels are those of EKS managed node groups. The Cluster Autoscaler ignores preferences when it picks a group to grow,
# so give it the priority expander. The toleration is for a taint that you may have put on spot nodes.
# Any node that lacks the label counts as on demand.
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
              - matchExpressions: [{key: eks.amazonaws.com/capacityType, operator: NotIn, values: [SPOT]}]

  - name: executors-spot-first
    match:
      selector:
        matchLabels: {spark-role: executor}
    exclude: *opted-out
    memory: {}
    placement:
      tiers:
        - name: spot
          nodeSelector: {eks.amazonaws.com/capacityType: SPOT}
          tolerations: [{key: spot, operator: Exists, effect: NoSchedule}]
        - name: on-demand
